"""The search pipeline: embed, retrieve, rerank, widen, and make hits and their context."""

from collections.abc import Sequence
from dataclasses import replace
from time import perf_counter

from ragward.embedders.protocol import Reranker
from ragward.kernels.arrays import Float32s
from ragward.model.context import Context
from ragward.model.errors import InvalidInputError
from ragward.model.options import Options
from ragward.model.packing import with_doubt
from ragward.model.results import Hit, SearchResult
from ragward.service.batching import answer_all
from ragward.service.embedding import CheckedEmbedder, Embedders
from ragward.service.federating import Federation
from ragward.service.hits import make_hits
from ragward.service.neighbours import widened
from ragward.service.query import Query, check_vector
from ragward.service.ranking import in_windows, plan_windows
from ragward.service.refining import Ranking, ScoredPassage, best_first, rescore
from ragward.service.retrieving import retrieve
from ragward.service.scopes import Target
from ragward.stores.protocol import KnowledgeStore, SearchRequest
from ragward.stores.records import Collection
from ragward.text.packing import Layout, context_of, pack


def search(
    store: KnowledgeStore,
    targets: list[Target],
    embedders: Embedders,
    options: Options,
    query: Query,
    ready: object,
) -> SearchResult:
    """Answers a checked query from one or more collections, each under its own filter.

    `ready` is the caller's own vector, unchecked, or None. docs/architecture.md walks through the steps.
    """
    started, collection = perf_counter(), targets[0].scope.collection
    federation = _federation(store, targets, query)
    vector, coverage = None, 1.0
    if ready is not None:
        embedders.check_given(collection)
        vector = check_vector("the vector", ready, collection)
    elif embedder := _embedder(embedders, collection, query):
        vector = embedder.embed_query(query.text, query.filter.principals)
        coverage = _coverage(embedder, query)
    return _answer(store, federation, targets[0], options, query, vector, coverage, perf_counter() - started)


def search_many(
    store: KnowledgeStore,
    targets: list[Target],
    embedders: Embedders,
    options: Options,
    settings: Query,
    texts: list[str],
    ready: list[object] | None,
    caller: Context,
) -> list[SearchResult]:
    """Does what `search` does for each text, or each text and its ready vector, with the same `settings`."""
    started, collection = perf_counter(), targets[0].scope.collection
    _federation(store, targets, settings)  # what it refuses is refused before anything is embedded
    queries, coverages = [replace(settings, text=text) for text in texts], [1.0] * len(texts)
    vectors: Sequence[Float32s | None] = [None] * len(texts)
    if ready is not None:
        embedders.check_given(collection)
        vectors = [check_vector(f"vector {at}", vector, collection) for at, vector in enumerate(ready)]
    elif texts and (embedder := _embedder(embedders, collection, settings)):
        vectors = list(embedder.embed_queries(texts, settings.filter.principals))
        coverages = [_coverage(embedder, query) for query in queries]
    seconds = (perf_counter() - started) / max(len(texts), 1)

    def answer(at: int) -> SearchResult:
        federation = _federation(store, targets, settings)  # it keeps the state of one search
        return _answer(
            store, federation, targets[0], options, queries[at], vectors[at], coverages[at], seconds
        )

    return answer_all(answer, len(texts), caller)


def _federation(store: KnowledgeStore, targets: list[Target], query: Query) -> Federation | None:
    """Returns what stands in for the store if there are several targets. Refuses a search that can't be."""
    if query.mode == "lexical" and not store.lexical:
        raise InvalidInputError('this store has no lexical index; use mode="hybrid" or mode="vector"')
    return Federation(store, targets) if len(targets) > 1 else None


def _embedder(embedders: Embedders, collection: Collection, query: Query) -> CheckedEmbedder | None:
    """Returns the embedder, if the query needs a vector."""
    if query.mode != "lexical" or query.min_similarity is not None:
        return embedders.of(collection)
    embedders.check_given(collection)
    return None


def _coverage(embedder: CheckedEmbedder, query: Query) -> float:
    return 1.0 if query.mode == "lexical" or query.text.isascii() else embedder.coverage(query.text)


def _answer(
    store: KnowledgeStore,
    federation: Federation | None,
    first: Target,
    options: Options,
    query: Query,
    vector: Float32s | None,
    coverage: float,
    embed_seconds: float,
) -> SearchResult:
    """Does all that follows embedding."""
    scope, filter = first
    scope.cancellation.check()
    embedded = perf_counter()
    if filter is not query.filter:  # a guest's
        query = replace(query, filter=filter)
    if query.mode == "lexical" and query.min_similarity is None:
        vector = None

    found = retrieve(federation or store, scope, options, query, vector, coverage)
    ranking, relevant, ranked = found.ranking, found.relevant, perf_counter()
    timings = {
        "embed": embed_seconds,
        "search": found.store_seconds,
        "fuse": ranked - embedded - found.store_seconds,
    }

    if query.reranker is not None:
        scope.cancellation.check()
        ranking = _reranked(ranking, query.reranker, query, options)
        timings["rerank"] = perf_counter() - ranked
        ranked += timings["rerank"]
    if found.copies:
        ranking = Ranking.of(ranking).followed_by(Ranking.of(found.copies[: query.top_k - len(ranking)]))
    notice, budget = options.context_notice, query.budget
    notice = with_doubt(notice, budget) if relevant is False else notice
    if federation is None:
        hits, layout = _hits(store, found.request, ranking, query)
        context, truncated = context_of(layout, notice, budget)
    else:
        hits = [
            hit
            for target, passages in federation.separated(ranking, query.text)
            for hit in _hits(store, found.request._replace(**target._asdict()), passages, query)[0]
        ]
        hits.sort(key=lambda hit: (-hit.score, hit.document_id, hit.collection, hit.chunk_index))
        context, truncated = pack(hits, notice, budget, names_collections=True)
    finished = perf_counter()
    timings["pack"], timings["total"] = finished - ranked, finished - embedded + embed_seconds
    return SearchResult(hits=hits, context=context, truncated=truncated, timings=timings, relevant=relevant)


def _reranked(
    ranking: Sequence[ScoredPassage], reranker: Reranker, query: Query, options: Options
) -> Sequence[ScoredPassage]:
    """Returns the reranker's best `top_k`. As in fusion, places are filled in windows."""
    rescored = rescore(ranking, reranker, query.text)
    windows = plan_windows(options.max_candidates, False)
    return in_windows(
        windows, query.top_k, lambda depth, n: Ranking.of(sorted(rescored[:depth], key=best_first)[:n])
    )


def _hits(
    store: KnowledgeStore, request: SearchRequest, ranking: Sequence[ScoredPassage], query: Query
) -> tuple[list[Hit], Layout]:
    """Widens the passages that `request` found in one collection, if the query asks, and makes them hits."""
    if query.neighbours:
        ranking = widened(list(ranking), query.neighbours, store, request._replace(phrases=()))
    return make_hits(Ranking.of(ranking), request.scope, request.vector is not None, query.mode != "vector")
