"""What a search may do with its ranked chunks: spread them over documents, rerank them, and widen them."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from ragward.embedders.protocol import Reranker
from ragward.kernels.arrays import Table
from ragward.kernels.chunking import END, FIRST_LINE, LAST_LINE, START
from ragward.model.access import Filter
from ragward.model.errors import EmbeddingError, RagError
from ragward.model.identity import key_of
from ragward.service.embedding import Embedders
from ragward.stores.protocol import GetRequest, KnowledgeStore, Scope
from ragward.stores.records import Passage, Record
from ragward.text.chunking import split
from ragward.text.column import from_strings
from ragward.text.fitting import Count, fit

Found = tuple[Passage, float, list[float]]
"""A passage, the score that orders it, and its score in each leg."""


def best_first(found: Found) -> tuple[float, str, int]:
    passage, score, _ = found
    return -score, passage.record.id, passage.chunk_index


def spread(ranking: list[Found], max_per_document: int) -> list[Found]:
    seen, kept = Counter[str](), []
    for found in ranking:
        id = found[0].record.id
        seen[id] += 1
        if seen[id] <= max_per_document:
            kept.append(found)
    return kept


def reranked(ranking: list[Found], reranker: Reranker, query: str) -> list[Found]:
    """The reranker sees what the embedder saw: the title, then the chunk."""
    if not ranking:
        return []
    texts = ["\n".join(filter(None, [passage.record.heading, passage.text])) for passage, _, _ in ranking]
    try:
        scores = list(map(float, reranker.score(query, texts)))
    except RagError:
        raise
    except Exception as error:
        raise EmbeddingError(
            f"the reranker failed: {type(error).__name__}: {error}",
            retryable=isinstance(error, ConnectionError | TimeoutError),
        ) from error
    if len(scores) != len(ranking) or not all(map(math.isfinite, scores)):
        raise EmbeddingError(f"the reranker must return one finite number for each of {len(ranking)} texts")
    rescored = [(passage, score, legs) for (passage, _, legs), score in zip(ranking, scores, strict=True)]
    return sorted(rescored, key=best_first)


def widened(
    ranking: list[Found],
    neighbours: int,
    store: KnowledgeStore,
    scope: Scope,
    filter: Filter,
    embedders: Embedders,
) -> list[Found]:
    """Each passage with `neighbours` chunks on either side. Those that then meet become the best of them.

    A passage stays as it is if its document was changed or withdrawn since the search.
    """

    def count(texts: list[str]) -> list[int]:
        return list(embedders.of(scope.collection).count_tokens(texts, "document"))

    by_version = defaultdict[Record, list[Found]](list)
    for found in ranking:
        by_version[found[0].record].append(found)
    result: list[Found] = []
    for record, group in by_version.items():
        scope.cancellation.check()
        stored = store.get(GetRequest(scope, key_of(record.id), filter))
        if stored is None or stored[0].record != record:
            result += group
        else:
            result += _merged(group, neighbours, stored[1], count)
    return sorted(result, key=best_first)


def _merged(group: list[Found], neighbours: int, content: str, count: Count) -> Iterator[Found]:
    group = sorted(group, key=lambda found: found[0].chunk_index)
    windows = _windows([passage for passage, _, _ in group], neighbours, content, count)
    first = 0
    for last, (passage, _, _) in enumerate(group):
        if last + 1 < len(group):
            adjoin = group[last + 1][0].chunk_index - passage.chunk_index <= 2 * neighbours + 1
            if adjoin or windows[last + 1][0, START] < windows[last][:, END].max():
                continue
        run, chunks = group[first : last + 1], np.concatenate(windows[first : last + 1])
        best, score, legs = min(run, key=best_first)
        start, end = int(chunks[:, START].min()), int(chunks[:, END].max())
        lines = int(chunks[:, FIRST_LINE].min()), int(chunks[:, LAST_LINE].max())
        yield Passage(*best[:3], content[start:end], start, end, *lines), score, legs
        first = last + 1


def _windows(passages: list[Passage], neighbours: int, content: str, count: Count) -> list[Table]:
    """The chunks around each passage, cut again with the settings that its record holds.

    Counting tokens is slow, so only nearby chunks are fitted: a cut depends on no text further off.
    """
    record, column = passages[0].record, from_strings([content])
    size, overlap, limit = map(int, record.chunking.split("/"))
    chunks = split(column, size, overlap)
    if limit:
        near = np.unique(
            np.concatenate([_around(chunks, passage, neighbours + 1) for passage in passages]), axis=0
        )
        chunks = fit(column, near, from_strings([record.heading]), size, overlap, limit, count)
    return [_around(chunks, passage, neighbours) for passage in passages]


def _around(chunks: Table, passage: Passage, reach: int) -> Table:
    at = int(np.searchsorted(chunks[:, START], passage.start, "right")) - 1
    return chunks[max(at - reach, 0) : at + reach + 1]
