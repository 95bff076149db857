"""Asks the store for candidates and ranks them, going deeper until enough passages are left."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from time import perf_counter

from ragward.kernels.arrays import Float32s
from ragward.kernels.fusion import LEXICAL, VECTOR, vector_weight
from ragward.model.options import Options
from ragward.service.identifiers import prioritised
from ragward.service.phrases import Searches, search_with_phrases
from ragward.service.query import Query
from ragward.service.ranking import (
    MAX_DEPTH,
    NO_PRIORITIES,
    plan_windows,
    ranked_by_fusion,
    ranked_by_leg,
    window_of,
    with_lexical_leg,
)
from ragward.service.refining import Ranking, ScoredPassage, thinned
from ragward.service.relevance import BACKGROUND_RANK, CALIBRATIONS, MIN_COVERAGE, is_relevant
from ragward.stores.protocol import Scope, SearchRequest
from ragward.stores.records import Candidates
from ragward.text.analyzer import Analyzer
from ragward.text.identifiers import find_identifiers


@dataclass(slots=True)
class Retrieval:
    ranking: Sequence[ScoredPassage]  # for the reranker if there is one, and otherwise the hits
    copies: list[ScoredPassage]  # for the places left over
    relevant: bool | None
    request: SearchRequest  # the last that the store was given
    store_seconds: float


def retrieve(
    store: Searches,
    scope: Scope,
    options: Options,
    query: Query,
    vector: Float32s | None,
    coverage: float,
) -> Retrieval:
    """Finds a query's passages, given its vector and the model's `coverage` of it.

    All passages come from the last search of the store, and so from one snapshot of each collection.
    """
    is_hybrid, by_vector, language = (
        query.mode == "hybrid",
        query.mode != "lexical",
        scope.collection.language,
    )
    text = query.text if query.mode != "vector" and store.lexical else None
    by_rank = is_hybrid and (query.fusion == "rrf" or text is None)
    windows = plan_windows(options.max_candidates, by_rank)
    identifiers = find_identifiers(query.text, language) if is_hybrid and query.fusion == "auto" else []
    calibration = (
        CALIBRATIONS.get(scope.collection.embedder) if by_vector and coverage >= MIN_COVERAGE else None
    )
    passages_wanted = query.top_k
    if query.reranker is not None:
        passages_wanted = window_of(plan_windows(options.max_candidates, False), query.top_k).depth
    store_seconds = 0.0

    def search(request: SearchRequest) -> Candidates:
        nonlocal store_seconds
        started = perf_counter()
        candidates = search_with_phrases(store, request) if request.phrases else store.search(request)
        store_seconds += perf_counter() - started
        return candidates

    # Each round fills `places` from legs of `depth`. If thinning leaves too few, the next fills more.
    places, depth, priorities = passages_wanted, 0, NO_PRIORITIES
    while True:
        depth_needed = window_of(windows, places).depth if is_hybrid else places
        if depth_needed > depth:
            depth = max(depth_needed, BACKGROUND_RANK) if calibration else depth_needed
            request = SearchRequest(
                scope,
                query.filter,
                depth,
                vector,
                by_vector,
                text,
                query.min_similarity,
                query.exact,
                query.phrases,
            )
            candidates = search(request)
            if is_hybrid and text is None:
                candidates = with_lexical_leg(candidates, Analyzer(language), query.text, windows)
            if identifiers:
                candidates, priorities = prioritised(
                    search, request, candidates, identifiers, windows[0].depth
                )
        if is_hybrid:
            cosine_weight = vector_weight(query.text, scope.collection.embedder, coverage)
            ranking = ranked_by_fusion(candidates, priorities, windows, by_rank, cosine_weight, places)
        else:
            ranking = ranked_by_leg(candidates, VECTOR if by_vector else LEXICAL, places)
        is_last = len(ranking) < places or places >= MAX_DEPTH
        found, (ranking, copies) = ranking, thinned(ranking, query.distinct, query.max_per_document)
        if is_last or len(ranking) >= passages_wanted or _is_rest_capped(candidates, found, ranking, query):
            break
        scope.cancellation.check()
        places = window_of(windows, places + 1).places

    relevant = None
    if calibration:
        # BM25 is left out of the verdict if the store's statistics include unreadable documents.
        by_both_legs = text is not None and not getattr(store, "shares_statistics", False)
        has_rare_identifier = (
            by_both_legs and priorities.any() and not any(i.is_short_number for i in identifiers)
        )
        relevant = bool(has_rare_identifier) or is_relevant(calibration, candidates, query.text, by_both_legs)
    return Retrieval(ranking[:passages_wanted], copies, relevant, request, store_seconds)


def _is_rest_capped(
    candidates: Candidates, found: Sequence[ScoredPassage], kept: Sequence[ScoredPassage], query: Query
) -> bool:
    """Tells whether the store knows that every chunk beyond `found` is of a document with no place left."""
    if query.max_per_document is None or candidates.follow_ups is None:
        return False
    places = Counter(each.passage.record.id for each in kept)
    full = {id for id, count in places.items() if count >= query.max_per_document}
    keys = Ranking.of(found).keys()
    others = sum(id not in full for id, _ in keys)
    return bool(full) and not candidates.follow_ups.has_more(others, list(full))
