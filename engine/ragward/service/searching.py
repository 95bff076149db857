"""The search pipeline: validate, embed, ask the store, fuse, refine, and make hits and their context."""

import json
from dataclasses import dataclass
from itertools import starmap
from time import perf_counter
from typing import Literal

import numpy as np

from ragward.embedders.protocol import Reranker
from ragward.kernels.fusion import LEXICAL, VECTOR, fuse, vector_weight
from ragward.model.access import Filter, check_caller, check_where
from ragward.model.checks import check_choice, check_integer, check_similarity, show
from ragward.model.errors import InvalidInputError
from ragward.model.identity import chunk_id, framed
from ragward.model.options import Options
from ragward.model.packing import cite, pack
from ragward.model.results import Hit, SearchResult
from ragward.service.embedding import Embedders
from ragward.service.neighbours import widened
from ragward.service.refining import ScoredPassage, best_first, cap_per_document, reranked
from ragward.stores.protocol import KnowledgeStore, Scope, SearchRequest
from ragward.stores.records import Candidates, postings_of_passages
from ragward.text.analyzer import Analyzer
from ragward.text.cleaning import clean
from ragward.text.scoring import bm25
from ragward.text.structure import Structure

Mode = Literal["hybrid", "vector", "lexical"]
Fusion = Literal["auto", "rrf"]

_MIN_DEPTH = 20
_DEPTH_GROWTH, _MAX_DEPTH = 4, 10_000  # the cost of a leg grows with the square of its depth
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

    # `depth` is how many candidates each leg finds, and `wanted` how many of them survive fusion.
    depth = wanted = query.top_k
    if query.mode == "hybrid" or query.reranker is not None:
        depth = max(query.top_k, min(max(2 * query.top_k, _MIN_DEPTH), options.max_candidates))
        if query.reranker is not None:
            wanted = depth
        if query.mode == "hybrid" and (query.fusion == "rrf" or not store.lexical):
            # Ranks say nothing of a chunk that a leg did not find, so RRF needs deep legs; scores do not.
            depth = max(query.top_k, options.max_candidates)
    by_vector, text = (
        query.mode != "lexical",
        query.text if query.mode != "vector" and store.lexical else None,
    )
    request = SearchRequest(
        scope, query.filter, depth, vector, by_vector, text, query.min_similarity, query.exact
    )
    candidates = store.search(request)
    searched = perf_counter()

    if query.max_per_document is None:
        ranking = _rank(candidates, request, query, coverage, wanted)
    else:
        while True:  # search deeper until the cap leaves enough passages, or there are no more to find
            count = len(candidates.scores)
            ranking = _rank(candidates, request, query, coverage, count)
            ranking = cap_per_document(ranking, query.max_per_document)[:wanted]
            if len(ranking) == wanted or count < request.depth or request.depth >= _MAX_DEPTH:
                break
            scope.cancellation.check()
            request = request._replace(depth=min(_DEPTH_GROWTH * request.depth, _MAX_DEPTH))
            candidates = store.search(request)
    ranked = perf_counter()
    timings = {"embed": embedded - started, "search": searched - embedded, "fuse": ranked - searched}

    if query.reranker is not None:
        scope.cancellation.check()
        ranking = reranked(ranking, query.reranker, query.text)[: query.top_k]
        timings["rerank"] = perf_counter() - ranked
        ranked += timings["rerank"]
    if query.neighbours:
        ranking = widened(ranking, query.neighbours, store, scope, query.filter, embedders)
    hits = _hits(scope, ranking, has_similarity=vector is not None, has_lexical_score=query.mode != "vector")
    context, truncated = pack(hits, options.context_notice, options.max_context_characters)
    finished = perf_counter()
    timings["pack"], timings["total"] = finished - ranked, finished - started
    return SearchResult(hits=hits, context=context, truncated=truncated, timings=timings)


def _rank(
    candidates: Candidates, request: SearchRequest, query: Query, coverage: float, count: int
) -> list[ScoredPassage]:
    """Fuses the legs, and returns the best `count` passages. `coverage` is the model's, of the query."""
    if query.mode == "hybrid" and len(candidates.scores):
        by_rank = query.fusion == "rrf"
        if request.text is None:
            analyzer = Analyzer(request.scope.collection.language)
            candidates, by_rank = _with_lexical_leg(candidates, analyzer, query.text), True
        fused, order = np.empty(len(candidates.scores)), np.empty(len(candidates.scores), np.int64)
        weight = vector_weight(query.text, coverage)
        kept = order[: fuse(candidates.scores, candidates.ranks, by_rank, weight, count, fused, order)]
        chosen, scores, by_leg = (
            kept.tolist(),
            fused[kept].tolist(),
            candidates.scores.take(kept, 0).T.tolist(),
        )
    else:
        by_leg = candidates.scores.T.tolist()
        scores = by_leg[VECTOR if query.mode == "vector" else LEXICAL]
        chosen = list(range(len(scores)))
    columns = candidates.passages(chosen), scores, by_leg[VECTOR], by_leg[LEXICAL]
    ranking = list(starmap(ScoredPassage, zip(*columns, strict=True)))
    if len(set(scores)) < len(scores):  # otherwise they are in order already
        ranking.sort(key=best_first)
    del ranking[count:]
    return ranking


def _with_lexical_leg(candidates: Candidates, analyzer: Analyzer, text: str) -> Candidates:
    """Stands in for the lexical leg of a store that has none, by scoring its candidates with BM25."""
    passages = candidates.passages(list(range(len(candidates.scores))))
    matches = bm25(postings_of_passages(analyzer, passages), *analyzer.query(text))
    order = sorted(
        np.flatnonzero(matches),
        key=lambda at: (-matches[at], passages[at].record.id, passages[at].chunk_index),
    )
    scores, ranks = candidates.scores.copy(), candidates.ranks.copy()
    scores[:, LEXICAL], ranks[order, LEXICAL] = matches, np.arange(len(order)) + 1
    return Candidates(scores, ranks, lambda chosen: [passages[at] for at in chosen])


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
