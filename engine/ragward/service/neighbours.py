"""Widens passages by the chunks around them."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ragward.kernels.arrays import Table
from ragward.kernels.chunking import END, FIRST_LINE, LAST_LINE, START
from ragward.model.access import Filter
from ragward.model.identity import key_of
from ragward.service.embedding import Embedders
from ragward.service.refining import ScoredPassage, best_first
from ragward.stores.protocol import GetRequest, KnowledgeStore, Scope
from ragward.stores.records import Passage, Record
from ragward.text.chunking import Chunking, split
from ragward.text.column import from_strings
from ragward.text.fitting import fit
from ragward.text.placing import Outline
from ragward.text.tokens import Count


def widened(
    ranking: list[ScoredPassage],
    neighbours: int,
    store: KnowledgeStore,
    scope: Scope,
    filter: Filter,
    embedders: Embedders,
) -> list[ScoredPassage]:
    """Extends each passage by `neighbours` chunks on either side.

    Passages that then touch or overlap are merged, and keep the highest score. A passage stays as it is if
    its document has changed since the search, or the caller has lost access to it.
    """

    def count(texts: list[str]) -> list[int]:
        return list(embedders.of(scope.collection).count_tokens(texts, "document"))

    by_version = defaultdict[Record, list[ScoredPassage]](list)
    for scored in ranking:
        by_version[scored.passage.record].append(scored)
    result: list[ScoredPassage] = []
    for record, group in by_version.items():
        scope.cancellation.check()
        stored = store.get(GetRequest(scope, key_of(record.id), filter))
        entry, content = stored or (None, "")
        is_unchanged = entry is not None and entry.record == record
        result += _merged(group, neighbours, content, count) if is_unchanged else group
    return sorted(result, key=best_first)


def _merged(
    group: list[ScoredPassage], neighbours: int, content: str, count: Count
) -> Iterator[ScoredPassage]:
    """Widens the passages of one document, and yields one passage for each run of them that touch."""
    group = sorted(group, key=lambda scored: scored.passage.chunk_index)
    passages = [scored.passage for scored in group]
    windows = _windows(passages, neighbours, content, count)
    first = 0
    for last, passage in enumerate(passages):
        if last + 1 < len(passages):
            adjoin = passages[last + 1].chunk_index - passage.chunk_index <= 2 * neighbours + 1
            if adjoin or windows[last + 1][0, START] < windows[last][:, END].max():
                continue
        best, chunks = min(group[first : last + 1], key=best_first), np.concatenate(windows[first : last + 1])
        start, end = int(chunks[:, START].min()), int(chunks[:, END].max())
        merged = best.passage._replace(
            text=content[start:end],
            start=start,
            end=end,
            first_line=int(chunks[:, FIRST_LINE].min()),
            last_line=int(chunks[:, LAST_LINE].max()),
        )
        yield replace(best, passage=merged)
        first = last + 1


def _windows(passages: list[Passage], neighbours: int, content: str, count: Count) -> list[Table]:
    """Returns the chunks around each passage, by cutting the text again with its record's settings.

    Counting tokens is slow, so only nearby chunks are fitted. A cut depends on no text further off.
    """
    record, column = passages[0].record, from_strings([content])
    size, overlap, limit, _ = Chunking.parse(record.chunking)
    chunks, blocks = split(column, size, overlap)
    if limit:
        near = np.unique(
            np.concatenate([_around(chunks, passage, neighbours + 1) for passage in passages]), axis=0
        )
        chunks = fit(
            Outline(column, blocks, from_strings([record.heading]), limit, count),
            near,
            size,
            overlap,
            limit,
            count,
        )
    return [_around(chunks, passage, neighbours) for passage in passages]


def _around(chunks: Table, passage: Passage, reach: int) -> Table:
    at = int(np.searchsorted(chunks[:, START], passage.start, "right")) - 1
    return chunks[max(at - reach, 0) : at + reach + 1]
