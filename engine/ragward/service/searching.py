"""The search pipeline: validate, embed, ask the store, fuse, refine, and make hits and their context."""

import json
from time import perf_counter
from typing import Literal, NamedTuple, TypeVar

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
from ragward.service.refining import Found, best_first, reranked, spread, widened
from ragward.stores.protocol import KnowledgeStore, Scope, SearchRequest
from ragward.stores.records import Candidates, Passage
from ragward.text.analyzer import Analyzer
from ragward.text.cleaning import clean
from ragward.text.column import buffers, from_strings
from ragward.text.scoring import bm25

Mode = Literal["hybrid", "vector", "lexical"]
Fusion = Literal["auto", "rrf"]

Frozen = TypeVar("Frozen")

_MIN_DEPTH = 20
_DEEPER, _DEEPEST = 4, 10_000  # the cost of a leg grows with the square of its depth
_MAX_NEIGHBOURS = 100
_parse_json = json.JSONDecoder().raw_decode


class Query(NamedTuple):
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
    started = perf_counter()
    text, filter, top_k, mode, fusion, min_similarity, exact, max_per_document, neighbours, reranker = query
    if mode == "lexical" and not store.lexical:
        raise InvalidInputError('this store has no lexical index; use mode="hybrid" or mode="vector"')
    vector, readable = None, 1.0
    if mode != "lexical" or min_similarity is not None:
        embedder = embedders.of(scope.collection)
        vector = embedder.embed_query(text)
        if mode == "hybrid" and not text.isascii():
            readable = embedder.readable_share(text)
    elif embedders.is_given:
        embedders.of(scope.collection)  # another embedder is refused in every mode
    scope.cancellation.check()
    embedded = perf_counter()

    depth = wanted = top_k
    if mode == "hybrid" or reranker is not None:
        depth = max(top_k, min(max(2 * top_k, _MIN_DEPTH), options.max_candidates))
        if reranker is not None:
            wanted = depth
        if mode == "hybrid" and (fusion == "rrf" or not store.lexical):
            # Ranks say nothing of a chunk that a leg did not find, so RRF needs deep legs; scores do not.
            depth = max(top_k, options.max_candidates)
    lexical = text if mode != "vector" and store.lexical else None
    request = SearchRequest(scope, filter, depth, vector, mode != "lexical", lexical, min_similarity, exact)
    candidates = store.search(request)
    searched = perf_counter()

    if max_per_document is None:
        found = _best(candidates, request, query, readable, wanted)
    else:
        while True:  # deeper, until enough documents have had their turn or the legs run dry
            count = len(candidates.scores)
            found = spread(_best(candidates, request, query, readable, count), max_per_document)[:wanted]
            if len(found) == wanted or count < request.depth or request.depth >= _DEEPEST:
                break
            scope.cancellation.check()
            request = request._replace(depth=min(_DEEPER * request.depth, _DEEPEST))
            candidates = store.search(request)
    ranked = perf_counter()
    timings = {"embed": embedded - started, "search": searched - embedded, "fuse": ranked - searched}

    if reranker is not None:
        scope.cancellation.check()
        found = reranked(found, reranker, text)[:top_k]
        timings["rerank"] = perf_counter() - ranked
        ranked += timings["rerank"]
    if neighbours:
        found = widened(found, neighbours, store, scope, filter, embedders)
    prefix = framed(scope.context.tenant, scope.collection.name)
    hits = [
        _hit(prefix, passage, score, None if vector is None else cosine, None if mode == "vector" else match)
        for passage, score, (cosine, match) in found
    ]
    context, truncated = pack(hits, options.context_notice, options.max_context_characters)
    finished = perf_counter()
    timings["pack"], timings["total"] = finished - ranked, finished - started
    return SearchResult(hits=hits, context=context, truncated=truncated, timings=timings)


def _best(
    candidates: Candidates, request: SearchRequest, query: Query, readable: float, count: int
) -> list[Found]:
    """The best `count` in their order. `readable` is the share of the query that the model can read."""
    if query.mode == "hybrid" and len(candidates.scores):
        by_rank = query.fusion == "rrf"
        if request.text is None:
            analyzer = Analyzer(request.scope.collection.language)
            candidates, by_rank = _with_lexical_leg(candidates, analyzer, query.text), True
        fused, order = np.empty(len(candidates.scores)), np.empty(len(candidates.scores), np.int64)
        weight = vector_weight(query.text, readable)
        kept = order[: fuse(candidates.scores, candidates.ranks, by_rank, weight, count, fused, order)]
        chosen, scores, legs = kept.tolist(), fused[kept].tolist(), candidates.scores[kept].tolist()
    else:
        legs, column = candidates.scores.tolist(), VECTOR if query.mode == "vector" else LEXICAL
        chosen, scores = list(range(len(legs))), [leg[column] for leg in legs]
    found = list(zip(candidates.passages(chosen), scores, legs, strict=True))
    if len(set(scores)) < len(scores):
        found.sort(key=best_first)
    del found[count:]
    return found


def _with_lexical_leg(candidates: Candidates, analyzer: Analyzer, text: str) -> Candidates:
    """For a store with vectors only: BM25 over what they found."""
    passages = candidates.passages(list(range(len(candidates.scores))))
    data, offsets = buffers(from_strings([passage.text for passage in passages]))
    headings = from_strings([passage.record.heading for passage in passages])
    postings = analyzer.postings(data, offsets[:-1], offsets[1:], headings, np.arange(len(passages)))
    matches = bm25(postings, *analyzer.query(text))
    order = sorted(
        np.flatnonzero(matches),
        key=lambda at: (-matches[at], passages[at].record.id, passages[at].chunk_index),
    )
    scores, ranks = candidates.scores.copy(), candidates.ranks.copy()
    scores[:, LEXICAL], ranks[order, LEXICAL] = matches, np.arange(len(order)) + 1
    return Candidates(scores, ranks, lambda chosen: [passages[at] for at in chosen])


def _hit(
    prefix: bytes, passage: Passage, score: float, similarity: float | None, lexical_score: float | None
) -> Hit:
    record, metadata, chunk_index, text, start, end, first_line, last_line = passage
    return _frozen(
        Hit,
        {
            "id": chunk_id(prefix, record.id, record.version, chunk_index),
            "document_id": record.id,
            "version": record.version,
            "chunk_index": chunk_index,
            "text": text,
            "start": start,
            "end": end,
            "title": record.title,
            "source": record.source,
            "metadata": _parse_json(metadata)[0],
            "citation": cite(record.source or record.id, record.pages, start, end, (first_line, last_line)),
            "score": score,
            "similarity": similarity,
            "lexical_score": lexical_score,
        },
    )


def _frozen(kind: type[Frozen], fields: dict[str, object]) -> Frozen:
    """A frozen dataclass's own constructor sets each field by a call, which was a fifth of a small search."""
    instance = object.__new__(kind)
    object.__setattr__(instance, "__dict__", fields)
    return instance
