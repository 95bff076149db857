"""The search pipeline: validate, embed, ask the store, fuse, refine, and make hits and their context."""

import json
from dataclasses import dataclass
from time import perf_counter
from typing import Literal

from ragward.embedders.protocol import Reranker
from ragward.kernels.fusion import LEXICAL, VECTOR, vector_weight
from ragward.model.access import Filter, check_caller, check_where
from ragward.model.checks import check_choice, check_integer, check_phrases, check_similarity, show
from ragward.model.errors import InvalidInputError
from ragward.model.identity import chunk_id, framed
from ragward.model.options import Options
from ragward.model.packing import cite, pack
from ragward.model.results import Hit, SearchResult
from ragward.service.embedding import Embedders
from ragward.service.identifiers import prioritised
from ragward.service.neighbours import widened
from ragward.service.phrases import search_with_phrases
from ragward.service.ranking import (
    MAX_DEPTH,
    NO_PRIORITIES,
    in_stages,
    plan_stages,
    ranked_by_fusion,
    ranked_by_leg,
    stage_of,
    with_lexical_leg,
)
from ragward.service.refining import ScoredPassage, best_first, followed_by, rescore, thinned
from ragward.stores.protocol import KnowledgeStore, Scope, SearchRequest
from ragward.stores.records import Candidates
from ragward.text.analyzer import Analyzer
from ragward.text.cleaning import clean
from ragward.text.identifiers import find_identifiers
from ragward.text.structure import Structure

Mode = Literal["hybrid", "vector", "lexical"]
Fusion = Literal["auto", "rrf"]

_MAX_NEIGHBOURS = 100
_parse_json = json.JSONDecoder().raw_decode


@dataclass(slots=True)
class Query:
    """The arguments of `Rag.search`, checked and with defaults filled in."""

    text: str
    filter: Filter
    top_k: int
    mode: Mode
    fusion: Fusion
    min_similarity: float | None
    exact: bool
    max_per_document: int | None
    neighbours: int
    reranker: Reranker | None
    distinct: bool
    phrases: tuple[str, ...]


def check_query(
    options: Options,
    text: str,
    principals: object,
    where: object,
    top_k: int | None,
    mode: Mode,
    fusion: Fusion,
    min_similarity: float | None,
    exact: bool,
    max_per_document: int | None,
    neighbours: int,
    reranker: Reranker | None,
    distinct: bool,
    must_contain: object,
) -> Query:
    """Validates the arguments of `Rag.search`. Raises InvalidInputError at the first bad one."""
    if not isinstance(text, str):
        raise InvalidInputError(f"the query must be a string, not {type(text).__name__}")
    if len(text) > options.max_query_characters:
        raise InvalidInputError(
            f"the query has {len(text):,} characters; the limit is {options.max_query_characters:,}"
        )
    if not text or text.isspace():
        raise InvalidInputError("the query is blank")
    if not (text.isascii() and text.isprintable()):
        text = clean(text.encode(errors="replace").decode())
    check_choice("mode", mode, ("hybrid", "vector", "lexical"))
    check_choice("fusion", fusion, ("auto", "rrf"))
    min_similarity = check_similarity(min_similarity)
    if max_per_document is not None:
        max_per_document = check_integer("max_per_document", max_per_document, 1, 2**31 - 1)
    if neighbours != 0:
        neighbours = check_integer("neighbours", neighbours, 0, _MAX_NEIGHBOURS)
    if reranker is not None and not hasattr(reranker, "score"):
        raise InvalidInputError(f"reranker must have score(query, texts), unlike {show(reranker)}")
    return Query(
        text,
        Filter(
            check_caller(principals, options.max_principals),
            check_where(where, options.max_metadata_characters),
        ),
        options.default_top_k if top_k is None else check_integer("top_k", top_k, 1, options.max_top_k),
        mode,
        fusion,
        min_similarity,
        bool(exact),
        max_per_document,
        neighbours,
        reranker,
        bool(distinct),
        ()
        if must_contain is None
        else tuple(map(clean, check_phrases(must_contain, options.max_query_characters))),
    )


def search(
    store: KnowledgeStore, scope: Scope, embedders: Embedders, options: Options, query: Query
) -> SearchResult:
    """Answers a checked query. docs/architecture.md walks through the steps."""
    started = perf_counter()
    if query.mode == "lexical" and not store.lexical:
        raise InvalidInputError('this store has no lexical index; use mode="hybrid" or mode="vector"')
    vector, coverage = None, 1.0
    if query.mode != "lexical" or query.min_similarity is not None:
        embedder = embedders.of(scope.collection)
        vector = embedder.embed_query(query.text)
        if query.mode == "hybrid" and not query.text.isascii():
            coverage = embedder.coverage(query.text)
    elif embedders.is_given:
        embedders.of(scope.collection)  # another embedder is refused in every mode
    scope.cancellation.check()
    embedded = perf_counter()

    text = query.text if query.mode != "vector" and store.lexical else None
    request = SearchRequest(
        scope,
        query.filter,
        0,
        vector,
        query.mode != "lexical",
        text,
        query.min_similarity,
        query.exact,
        query.phrases,
    )
    timings = {"embed": embedded - started, "search": 0.0}
    ranking, copies = _retrieve(store, request, options, query, coverage, timings)
    ranked = perf_counter()
    timings["fuse"] = ranked - embedded - timings["search"]

    if query.reranker is not None:
        scope.cancellation.check()
        ranking = _reranked(ranking, query.reranker, query, options)
        timings["rerank"] = perf_counter() - ranked
        ranked += timings["rerank"]
    if copies:
        ranking = followed_by(ranking, copies[: query.top_k - len(ranking)])
    if query.neighbours:
        ranking = widened(ranking, query.neighbours, store, request)
    hits = _hits(scope, ranking, has_similarity=vector is not None, has_lexical_score=query.mode != "vector")
    context, truncated = pack(hits, options.context_notice, options.max_context_characters)
    finished = perf_counter()
    timings["pack"], timings["total"] = finished - ranked, finished - started
    return SearchResult(hits=hits, context=context, truncated=truncated, timings=timings)


def _retrieve(
    store: KnowledgeStore,
    request: SearchRequest,
    options: Options,
    query: Query,
    coverage: float,
    timings: dict[str, float],
) -> tuple[list[ScoredPassage], list[ScoredPassage]]:
    """Returns the passages that go on to the reranker or the hits, and the copies that were set aside.

    It searches deeper until enough are left, or there are no more to find. All come from the last search, and
    so from one snapshot. The store's time is added to `timings`.
    """
    is_hybrid = query.mode == "hybrid"
    by_rank = is_hybrid and (query.fusion == "rrf" or request.text is None)
    stages = plan_stages(options.max_candidates, by_rank)
    wanted = query.top_k
    if query.reranker is not None:
        wanted = stage_of(plan_stages(options.max_candidates, False), query.top_k).depth
    language, priorities = request.scope.collection.language, NO_PRIORITIES
    identifiers = find_identifiers(query.text, language) if is_hybrid and query.fusion == "auto" else []

    def ask(request: SearchRequest) -> Candidates:
        started = perf_counter()
        candidates = search_with_phrases(store, request) if request.phrases else store.search(request)
        timings["search"] += perf_counter() - started
        return candidates

    count = wanted
    while True:
        depth = stage_of(stages, count).depth if is_hybrid else count
        if depth > request.depth:
            request = request._replace(depth=depth)
            candidates = ask(request)
            if is_hybrid and request.text is None:
                candidates = with_lexical_leg(candidates, Analyzer(language), query.text, stages)
            if identifiers:
                candidates, priorities = prioritised(ask, request, candidates, identifiers, stages[0].depth)
        if is_hybrid:
            ranking = ranked_by_fusion(
                candidates, priorities, stages, by_rank, vector_weight(query.text, coverage), count
            )
        else:
            ranking = ranked_by_leg(candidates, VECTOR if request.by_vector else LEXICAL, count)
        is_last = len(ranking) < count or count >= MAX_DEPTH
        ranking, copies = thinned(ranking, query.distinct, query.max_per_document)
        if is_last or len(ranking) >= wanted:
            return ranking[:wanted], copies
        request.scope.cancellation.check()
        count = stage_of(stages, count + 1).places


def _reranked(
    ranking: list[ScoredPassage], reranker: Reranker, query: Query, options: Options
) -> list[ScoredPassage]:
    """Returns the reranker's best `top_k`. As in fusion, places are filled in stages."""
    rescored = rescore(ranking, reranker, query.text)
    stages = plan_stages(options.max_candidates, False)
    return in_stages(stages, query.top_k, lambda depth, n: sorted(rescored[:depth], key=best_first)[:n])


def _hits(
    scope: Scope, ranking: list[ScoredPassage], has_similarity: bool, has_lexical_score: bool
) -> list[Hit]:
    id_prefix = framed(scope.context.tenant, scope.collection.name)
    # One call of the parser is several times faster than one for each passage.
    all_metadata, _ = _parse_json(f"[{','.join([scored.passage.metadata for scored in ranking])}]")
    hits = []
    for scored, metadata in zip(ranking, all_metadata, strict=True):
        passage = scored.passage
        record, chunk_index, start, end = passage.record, passage.chunk_index, passage.start, passage.end
        id, version, source = record.id, record.version, record.source
        structure = Structure.decode(passage.structure)
        fields = {
            "id": chunk_id(id_prefix, id, version, chunk_index),
            "document_id": id,
            "version": version,
            "chunk_index": chunk_index,
            "text": passage.text,
            "start": start,
            "end": end,
            "title": record.title,
            "source": source,
            "metadata": metadata,
            "citation": cite(source or id, record.pages, start, end, (passage.first_line, passage.last_line)),
            "score": scored.score,
            "similarity": scored.similarity if has_similarity else None,
            "lexical_score": scored.lexical_score if has_lexical_score else None,
            "section": structure.section,
            "table_header": structure.table_header,
        }
        # A frozen dataclass's constructor sets each field by a call, which adds a tenth to a small search.
        hit = object.__new__(Hit)
        object.__setattr__(hit, "__dict__", fields)
        hits.append(hit)
    return hits
