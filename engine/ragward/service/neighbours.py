"""Widens passages by the stored chunks around them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import takewhile

import numpy as np

from ragward.model.identity import key_of
from ragward.service.refining import ScoredPassage, best_first
from ragward.stores.protocol import (
    GetRequest,
    KnowledgeStore,
    ReadsSpans,
    SearchRequest,
    SpansRequest,
)
from ragward.stores.records import Excerpts, Passage, Record, Span
from ragward.text.structure import Structure, plain_heading

Spans = dict[int, Span]  # of some of a document's chunks, by chunk index

_FIRST_DEPTH, _DEPTH_GROWTH = 256, 8


def widened(
    ranking: list[ScoredPassage], neighbours: int, store: KnowledgeStore, request: SearchRequest
) -> list[ScoredPassage]:
    """Extends each passage that `request` found by `neighbours` chunks on either side.

    Passages that then touch or overlap are merged, and keep the highest score. A passage stays as it is if
    its document has changed since the search, or the caller has lost access to it.
    """
    groups = defaultdict[str, list[ScoredPassage]](list)  # one search finds one version of each document
    for scored in ranking:
        groups[scored.passage.record.id].append(scored)
    wanted = [
        SpansRequest(
            request.scope,
            key_of(id),
            request.filter,
            group[0].passage.record,
            sorted({index for scored in group for index in _neighbour_indexes(scored, neighbours)}),
        )
        for id, group in groups.items()
    ]
    result: list[ScoredPassage] = []
    for group, excerpts in zip(groups.values(), _read(store, request, wanted), strict=True):
        is_unchanged = excerpts is not None and all(
            excerpts.spans.get(each.passage.chunk_index) == Span.of(each.passage) for each in group
        )
        result += _merged(group, neighbours, excerpts) if excerpts and is_unchanged else group
    return sorted(result, key=best_first)


def _read(
    store: KnowledgeStore, search: SearchRequest, wanted: list[SpansRequest]
) -> Iterator[Excerpts | None]:
    """Yields the answer to each request, by the shortest way that the store has."""
    if hasattr(store, "excerpts"):  # `isinstance` of `ReadsExcerpts` would add a tenth to the search
        for request in wanted:
            search.scope.cancellation.check()
            yield store.excerpts(request)
        return

    contents, indexes = {}, {}
    for request in wanted:
        search.scope.cancellation.check()
        stored = store.get(GetRequest(request.scope, request.key, request.filter))
        if stored and stored[0].record == request.record:
            contents[request.record], indexes[request.record] = stored[1], request.chunk_indexes
    if isinstance(store, ReadsSpans):
        spans = {each.record: store.spans(each) for each in wanted if each.record in contents}
    else:
        spans = _spans_by_searching(store, search, indexes, contents)
    for record in (request.record for request in wanted):
        yield Excerpts(spans[record], partial(_slice, contents[record])) if record in contents else None


def _slice(content: str, start: int, end: int) -> str:
    return content[start:end]


def _neighbour_indexes(scored: ScoredPassage, neighbours: int) -> range:
    """Returns the chunk indexes around a passage. Some may lie past its document's end."""
    index = scored.passage.chunk_index
    return range(max(index - neighbours, 0), index + neighbours + 1)


def _spans_by_searching(
    store: KnowledgeStore,
    request: SearchRequest,
    wanted: Mapping[Record, list[int]],
    contents: Mapping[Record, str],
) -> dict[Record, Spans]:
    """Finds chunks in a store that cannot read them by index, by searching ever deeper until it has them."""
    found: dict[Record, Spans] = {record: {} for record in wanted}

    def is_complete(record: Record) -> bool:
        text_end = len(contents[record].rstrip())
        last = max((index for index, span in found[record].items() if span.end >= text_end), default=np.inf)
        return all(index in found[record] for index in wanted[record] if index <= last)

    vector = request.vector
    if vector is None:
        vector = np.eye(1, request.scope.collection.dimensions, dtype=np.float32)[0]
    request = request._replace(
        depth=_FIRST_DEPTH, vector=vector, by_vector=True, text=None, min_similarity=None, exact=True
    )
    while not all(map(is_complete, wanted)):
        request.scope.cancellation.check()
        candidates = store.search(request)
        for each in candidates.passages(list(range(len(candidates.scores)))):
            if each.record in found:
                found[each.record][each.chunk_index] = Span.of(each)
        if len(candidates.scores) < request.depth:
            break
        request = request._replace(depth=_DEPTH_GROWTH * request.depth)
    return found


def _merged(group: list[ScoredPassage], neighbours: int, excerpts: Excerpts) -> Iterator[ScoredPassage]:
    """Widens the passages of one document, and yields one passage for each run of them that touch."""
    runs: list[tuple[list[ScoredPassage], Span]] = []
    for scored in sorted(group, key=lambda scored: scored.passage.chunk_index):
        members, span = [scored], _extended(scored, neighbours, excerpts)
        if runs:
            earlier, earlier_span = runs[-1]
            adjoin = scored.passage.chunk_index - earlier[-1].passage.chunk_index <= 2 * neighbours + 1
            if (adjoin and _meet(excerpts, earlier_span, span)) or span.start < earlier_span.end:
                members, span = earlier + members, _covering(runs.pop()[1], span)
        runs.append((members, span))
    for members, span in runs:
        best = min(members, key=best_first)
        structure = best.passage.structure
        if span.start < best.passage.start:
            structure = _structure_from(excerpts.between(span.start, best.passage.end), structure)
        text = excerpts.between(span.start, span.end)
        record, metadata, chunk_index = best.passage[:3]
        passage = Passage(record, metadata, chunk_index, text, *span, structure)
        yield ScoredPassage(passage, best.score, best.similarity, best.lexical_score)


def _structure_from(text: str, encoded: str) -> str:
    """Returns a chunk's structure without the headings that stand inside `text`, which ends with the chunk.

    A passage that begins before a heading is not under it, and its first lines would be wrongly labelled.
    """
    structure = Structure.decode(encoded)
    if not structure.section:
        return encoded
    lines = [line for each in text.splitlines() if (line := plain_heading(each).strip("#= "))]
    later_lines = set(lines[1:])
    above = takewhile(lambda heading: heading.strip("#= ") not in later_lines, structure.section)
    return structure._replace(section=tuple(above)).encode()


def _extended(scored: ScoredPassage, neighbours: int, excerpts: Excerpts) -> Span:
    """Returns a passage's span with its neighbours', up to any blob between them."""
    spans = excerpts.spans
    span, index = Span.of(scored.passage), scored.passage.chunk_index
    for step in (-1, 1):
        for other in range(index + step, index + step * (neighbours + 1), step):
            if other not in spans or not _meet(excerpts, *sorted([span, spans[other]])):
                break
            span = _covering(span, spans[other])
    return span


def _meet(excerpts: Excerpts, earlier: Span, later: Span) -> bool:
    return later.start <= earlier.end or not excerpts.between(earlier.end, later.start).strip()


def _covering(one: Span, other: Span) -> Span:
    return Span(
        min(one.start, other.start),
        max(one.end, other.end),
        min(one.first_line, other.first_line),
        max(one.last_line, other.last_line),
    )
