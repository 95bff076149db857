"""The search pipeline: embed, retrieve, rerank, widen, and make hits and their context."""

import json
from dataclasses import replace
from time import perf_counter

from ragward.embedders.protocol import Reranker
from ragward.model.errors import InvalidInputError
from ragward.model.identity import chunk_id, framed
from ragward.model.options import Options
from ragward.model.packing import cite, pack, with_doubt
from ragward.model.results import Hit, SearchResult
from ragward.service.embedding import Embedders
from ragward.service.federating import Federation
from ragward.service.neighbours import widened
from ragward.service.query import Query
from ragward.service.ranking import in_windows, plan_windows
from ragward.service.refining import ScoredPassage, best_first, followed_by, rescore
from ragward.service.retrieving import retrieve
from ragward.service.scopes import Target
from ragward.stores.protocol import KnowledgeStore, Scope, SearchRequest
from ragward.text.structure import Structure

_parse_json = json.JSONDecoder().raw_decode
_HIT_DEFAULTS: dict[str, object] = {name: getattr(Hit, name, None) for name in Hit.__annotations__}


def search_targets(
    store: KnowledgeStore, targets: list[Target], embedders: Embedders, options: Options, query: Query
) -> SearchResult:
    """Answers a checked query from one or more collections, each under its own filter."""
    first, federation = targets[0], Federation(store, targets) if len(targets) > 1 else None
    return search(store, first.scope, embedders, options, replace(query, filter=first.filter), federation)


def search(
    store: KnowledgeStore,
    scope: Scope,
    embedders: Embedders,
    options: Options,
    query: Query,
    federation: Federation | None = None,
) -> SearchResult:
    """Answers a checked query. docs/architecture.md walks through the steps.

    With a `federation` it searches all of that one's collections, and `scope` is that of the first.
    """
    started = perf_counter()
    if query.mode == "lexical" and not store.lexical:
        raise InvalidInputError('this store has no lexical index; use mode="hybrid" or mode="vector"')
    vector, coverage = None, 1.0
    if query.mode != "lexical" or query.min_similarity is not None:
        embedder = embedders.of(scope.collection)
        vector = embedder.embed_query(query.text)
        if query.mode != "lexical" and not query.text.isascii():
            coverage = embedder.coverage(query.text)
    elif embedders.is_given:
        embedders.of(scope.collection)  # raises if the given embedder did not build this collection
    scope.cancellation.check()
    embedded = perf_counter()

    found = retrieve(federation or store, scope, options, query, vector, coverage)
    ranking, relevant, ranked = found.ranking, found.relevant, perf_counter()
    timings = {
        "embed": embedded - started,
        "search": found.store_seconds,
        "fuse": ranked - embedded - found.store_seconds,
    }

    if query.reranker is not None:
        scope.cancellation.check()
        ranking = _reranked(ranking, query.reranker, query, options)
        timings["rerank"] = perf_counter() - ranked
        ranked += timings["rerank"]
    if found.copies:
        ranking = followed_by(ranking, found.copies[: query.top_k - len(ranking)])
    if federation is None:
        hits = _hits(store, found.request, ranking, query)
    else:
        hits = [
            hit
            for target, passages in federation.separated(ranking, query.text)
            for hit in _hits(store, found.request._replace(**target._asdict()), passages, query)
        ]
        hits.sort(key=lambda hit: (-hit.score, hit.document_id, hit.collection, hit.chunk_index))
    notice, budget = options.context_notice, options.max_context_characters
    notice = with_doubt(notice, budget) if relevant is False else notice
    context, truncated = pack(hits, notice, budget, names_collections=federation is not None)
    finished = perf_counter()
    timings["pack"], timings["total"] = finished - ranked, finished - started
    return SearchResult(hits=hits, context=context, truncated=truncated, timings=timings, relevant=relevant)


def _reranked(
    ranking: list[ScoredPassage], reranker: Reranker, query: Query, options: Options
) -> list[ScoredPassage]:
    """Returns the reranker's best `top_k`. As in fusion, places are filled in windows."""
    rescored = rescore(ranking, reranker, query.text)
    windows = plan_windows(options.max_candidates, False)
    return in_windows(windows, query.top_k, lambda depth, n: sorted(rescored[:depth], key=best_first)[:n])


def _hits(
    store: KnowledgeStore, request: SearchRequest, ranking: list[ScoredPassage], query: Query
) -> list[Hit]:
    """Widens the passages that `request` found in one collection, if the query asks, and makes them hits."""
    if query.neighbours:
        ranking = widened(ranking, query.neighbours, store, request._replace(phrases=()))
    has_similarity, has_lexical_score = request.vector is not None, query.mode != "vector"
    collection = request.scope.collection.name
    id_prefix = framed(request.scope.context.tenant, collection)
    # One call of the parser is several times faster than one for each passage.
    all_metadata, _ = _parse_json(f"[{','.join([scored.passage.metadata for scored in ranking])}]")
    hits, defaults = [], _HIT_DEFAULTS | {"collection": collection}
    for scored, metadata in zip(ranking, all_metadata, strict=True):
        passage = scored.passage
        record, chunk_index, start, end = passage.record, passage.chunk_index, passage.start, passage.end
        id, version, source = record.id, record.version, record.source
        # A frozen dataclass's constructor sets each field by a call, which adds a tenth to a small search.
        fields = defaults.copy()
        fields["id"] = chunk_id(id_prefix, id, version, chunk_index)
        fields["document_id"], fields["version"], fields["chunk_index"] = id, version, chunk_index
        fields["text"], fields["start"], fields["end"] = passage.text, start, end
        fields["title"], fields["source"], fields["metadata"] = record.title, source, metadata
        lines = passage.first_line, passage.last_line
        fields["citation"], fields["score"] = (
            cite(source or id, record.pages, start, end, lines),
            scored.score,
        )
        if has_similarity:
            fields["similarity"] = scored.similarity
        if has_lexical_score:
            fields["lexical_score"] = scored.lexical_score
        if passage.structure:
            structure = Structure.decode(passage.structure)
            fields["section"], fields["table_header"] = structure.section, structure.table_header
        hit = object.__new__(Hit)
        object.__setattr__(hit, "__dict__", fields)
        hits.append(hit)
    return hits
