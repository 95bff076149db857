"""Searches a snapshot: runs the kernel of each leg, scores the candidates, and reads their passages."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ragward.kernels.arrays import Int64s, Int64sOut, Scores, Table
from ragward.kernels.candidates import score_candidates
from ragward.kernels.filtering import RowSet
from ragward.kernels.hits import ID, METADATA, PASSAGE_FIELDS, POSITION_COLUMNS, TEXT
from ragward.kernels.identifiers import find_held
from ragward.kernels.lexical import LexicalScratch, top_by_terms
from ragward.kernels.nearest import MIN_DEPTH, NO_ROTATION, VectorQuery, VectorScratch, top_by_vector
from ragward.kernels.passages import read_passages
from ragward.kernels.scan import chosen_scan
from ragward.kernels.segments import BLOCK_ROWS, ROW_BITS
from ragward.kernels.structs import read_only
from ragward.kernels.term_plan import allocate_plan, count_doc_freqs
from ragward.kernels.top_k import allocate_top
from ragward.kernels.vectors import COSINE_UNIT, rotation_for
from ragward.model.errors import CorruptStoreError
from ragward.model.identity import key_of
from ragward.stores.embedded.format import damaged
from ragward.stores.embedded.segment.keys import key_directory, key_table
from ragward.stores.embedded.snapshot import Snapshot
from ragward.stores.passages import Passages
from ragward.stores.protocol import SearchRequest, TermsRequest
from ragward.stores.records import NO_CANDIDATES, Candidates
from ragward.text.analyzer import Analyzer
from ragward.text.phrases import phrase_test
from ragward.text.scoring import TermCounts

EXACT_ROWS = 256  # with no more readable rows than this, scoring them all is faster than using their codes

# For a common phrase, checking a leg's best rows costs less than reading every row.
_SHALLOW_DEPTH = 256
_ROWS_AT_A_TIME = 1024
_USUAL_PASSAGE_BYTES = 2048  # larger ones are read twice

_NO_VECTOR = np.empty(0, np.float32)
_NO_ROWS, _NO_PLAN = allocate_top(0), allocate_plan(0, 0)


class _Scratch:
    """The working memory of one search. It reserves 24 bytes a row, and seldom touches most of them."""

    def __init__(self, segments: int, blocks: int, dimensions: int) -> None:
        self._segments, self._blocks, self._dimensions = segments, blocks, dimensions
        self.vector = VectorScratch.allocate(segments, blocks, dimensions)
        self.lexical = LexicalScratch.allocate(blocks)

    def grown_to(self, segments: int, blocks: int, dimensions: int) -> "_Scratch":
        """Returns this scratch if it is large enough, or else one that is larger and nowhere smaller."""
        if segments <= self._segments and blocks <= self._blocks and dimensions <= self._dimensions:
            return self
        return _Scratch(
            max(segments, self._segments), max(blocks, self._blocks), max(dimensions, self._dimensions)
        )


# All threads share the spares, so there are only as many as searches have ever run at once.
_spare_scratch: list[_Scratch] = []


def _take_scratch(segments: int, blocks: int, dimensions: int) -> _Scratch:
    try:
        return _spare_scratch.pop().grown_to(segments, blocks, dimensions)
    except IndexError:
        return _Scratch(segments, blocks, dimensions)


def search_snapshot(snapshot: Snapshot, analyzer: Analyzer, request: SearchRequest) -> Candidates:
    """Returns the best `request.depth` readable rows of each leg that the request asks for."""
    readable = snapshot.readable(request.filter)
    if not readable.rows:
        return NO_CANDIDATES
    return _search(snapshot, analyzer, request, readable, readable.bitmap).candidates()


def _search(
    snapshot: Snapshot, analyzer: Analyzer, request: SearchRequest, readable: RowSet, eligible: Int64s
) -> "_Found":
    """Searches the rows in the bitmap `eligible`, with the statistics of all readable rows."""
    segments, depth = snapshot.views(), min(request.depth, readable.rows)
    dimensions = request.scope.collection.dimensions
    vector = _NO_VECTOR if request.vector is None else request.vector
    min_similarity = -1 if request.min_similarity is None else request.min_similarity
    min_cosine = math.ceil(min_similarity * COSINE_UNIT)
    if request.phrases and request.depth > _SHALLOW_DEPTH:
        eligible = _with_phrases(snapshot, eligible, request)
    scratch = _take_scratch(len(segments), len(readable.bitmap), dimensions)

    nearest = _NO_ROWS
    if request.by_vector:
        nearest = allocate_top(max(depth, MIN_DEPTH))
        rotation = NO_ROTATION if request.exact or readable.rows <= EXACT_ROWS else rotation_for(dimensions)
        query = VectorQuery(read_only(vector), min_cosine, rotation, chosen_scan().pointer)
        top_by_vector(segments, eligible, query, scratch.vector, nearest)
        nearest = nearest[:depth]

    matches, plan = _NO_ROWS, _NO_PLAN
    if request.text is not None:
        terms, boosts = analyzer.query(request.text)
        matches, plan = allocate_top(depth), allocate_plan(len(segments), len(terms))
        top_by_terms(
            segments,
            readable,
            eligible,
            terms,
            boosts,
            vector,
            min_cosine,
            plan,
            scratch.lexical,
            matches,
        )

    room = len(nearest) + len(matches)
    addresses, scores, ranks = np.empty(room, np.int64), np.empty((room, 2)), np.empty((room, 2), np.int64)
    count = score_candidates(
        segments, vector, nearest, matches, plan, scratch.lexical, addresses, scores, ranks
    )
    _spare_scratch.append(scratch)
    if count < 0:
        raise _failed_checksum(snapshot, ~count)
    return _Found(snapshot, analyzer, request, readable, addresses[:count], scores[:count], ranks[:count])


@dataclass(slots=True)
class _Found:
    """The rows that a search found. It answers their `FollowUps`."""

    snapshot: Snapshot
    analyzer: Analyzer
    request: SearchRequest
    readable: RowSet
    addresses: Int64s
    scores: Scores
    ranks: Table

    def candidates(self) -> Candidates:
        return Candidates(self.scores, self.ranks, self.passages, False, self.find_held, self)

    def passages(self, chosen: list[int]) -> Passages:
        return _passages(self.snapshot, self.addresses, chosen)

    def find_held(self, terms: Int64s, offsets: Int64s, held: Int64sOut) -> int:
        segments = self.snapshot.views()
        if (rare := find_held(segments, self.readable.bitmap, self.addresses, terms, offsets, held)) < 0:
            raise _failed_checksum(self.snapshot, ~rare)
        return rare

    def has_more(self, count: int, other_than: Sequence[str]) -> bool:
        request, eligible, rows = self.request, self.readable.bitmap.copy(), self.readable.rows
        wanted, first_row_id = key_directory(key_table(list(map(key_of, other_than)))), 0
        for live in self.snapshot.segments:
            for _, document in live.segment.keys.find_documents(wanted).tolist():
                start, stop = live.segment.text.first_rows[document : document + 2]
                rows -= _clear_rows(eligible, first_row_id + start, first_row_id + stop)
            first_row_id += live.segment.blocks * BLOCK_ROWS
        if rows <= count or (request.by_vector and request.min_similarity is None):
            return rows > count
        return len(self._search(request._replace(depth=count + 1), eligible).addresses) > count

    def with_holders(self, word: str, limit: int) -> Candidates:
        lexical = self.request._replace(depth=limit, by_vector=False)
        alone = self._search(lexical._replace(text=word), self.readable.bitmap)
        terms, held = self.analyzer.query(word)[0], np.empty(len(alone.addresses), np.int64)
        alone.find_held(terms, np.array([0, len(terms)]), held)
        eligible = np.zeros(len(self.readable.bitmap), np.uint64)
        for address in set(alone.addresses[held != 0].tolist()).difference(self.addresses.tolist()):
            number, row = divmod(address, 1 << ROW_BITS)
            block = self.snapshot.views()["first_block"][number] + row // BLOCK_ROWS
            eligible[block] |= np.uint64(1 << row % BLOCK_ROWS)
        new = self._search(lexical, eligible.view(np.int64))
        return replace(
            self,
            addresses=np.concatenate([self.addresses, new.addresses]),
            scores=np.concatenate([self.scores, new.scores]),
            ranks=np.concatenate([self.ranks, np.zeros_like(new.ranks)]),
        ).candidates()

    def _search(self, request: SearchRequest, eligible: Int64s) -> "_Found":
        return _search(self.snapshot, self.analyzer, request, self.readable, eligible)


def _clear_rows(bitmap: Int64sOut, start: int, stop: int) -> int:
    """Clears a range of a bitmap's bits, and returns how many of them were set."""
    octets = bitmap.view(np.uint8)[start // 8 : stop // 8 + 1]
    before = int.from_bytes(octets.tobytes(), "little")
    after = before & ~(((1 << stop - start) - 1) << start % 8)
    octets[:] = np.frombuffer(after.to_bytes(len(octets), "little"), np.uint8)
    return (before ^ after).bit_count()


def count_terms(snapshot: Snapshot, request: TermsRequest) -> TermCounts:
    readable, terms = snapshot.readable(request.filter), request.terms
    if not readable.rows:
        return TermCounts(0, 0, {})
    segments, doc_freqs = snapshot.views(), np.empty(len(terms), np.int64)
    plan = allocate_plan(len(segments), len(terms))
    if (status := count_doc_freqs(segments, readable, terms, plan, doc_freqs)) < 0:
        raise _failed_checksum(snapshot, ~status)
    return TermCounts(
        readable.rows, readable.tokens, dict(zip(terms.tolist(), doc_freqs.tolist(), strict=True))
    )


def _failed_checksum(snapshot: Snapshot, number: int) -> CorruptStoreError:
    return damaged(snapshot.segments[number].segment.file.path, "part of it fails its checksum")


def _with_phrases(snapshot: Snapshot, readable: Int64s, request: SearchRequest) -> Int64s:
    """Returns the bitmap of the readable rows whose text contains the request's phrases."""
    has_phrases = phrase_test(request.phrases)
    bits, first_row_id = np.unpackbits(readable.view(np.uint8), bitorder="little"), 0
    for number, live in enumerate(snapshot.segments):
        in_segment = bits[first_row_id : first_row_id + live.segment.blocks * BLOCK_ROWS]
        first_row_id += len(in_segment)
        all_rows = np.flatnonzero(in_segment)
        for start in range(0, len(all_rows), _ROWS_AT_A_TIME):
            request.scope.cancellation.check()
            rows = all_rows[start : start + _ROWS_AT_A_TIME]
            passages = _passages(snapshot, number << ROW_BITS | rows, list(range(len(rows))))
            in_segment[rows] = list(map(has_phrases, passages.fields[TEXT::PASSAGE_FIELDS]))
    return np.packbits(bits, bitorder="little").view(np.int64)


def _passages(snapshot: Snapshot, addresses: Int64s, chosen: list[int]) -> Passages:
    """Reads the candidates at the positions `chosen`."""
    count = len(chosen)
    addresses, positions = (
        addresses[np.array(chosen, np.int64)],
        np.empty((count, POSITION_COLUMNS), np.int64),
    )
    buffer = np.empty(count * _USUAL_PASSAGE_BYTES, np.uint8)
    while (size := read_passages(snapshot.views(), addresses, positions, buffer)) > len(buffer):
        buffer = np.empty(size, np.uint8)
    if size < 0:
        raise damaged(snapshot.segments[~size].segment.file.path, "a chunk fails its checks")
    encoded = buffer[:size]
    try:
        fields = encoded.tobytes().decode().split("\0")
        if fields.pop() or len(fields) != count * PASSAGE_FIELDS:
            raise ValueError("it has other fields than a passage has")
    except ValueError as error:
        raise damaged(snapshot.segments[0].segment.file.path.parent, "a passage is malformed") from error
    if "" not in fields[ID::PASSAGE_FIELDS]:
        return Passages(fields, positions, encoded)
    _share_long_records(snapshot, addresses, fields)
    return Passages(fields, positions)


def _share_long_records(snapshot: Snapshot, addresses: Int64s, fields: list[str]) -> None:
    """Fills in the records that `read_passages` left out. The passages of a document share one copy."""
    records: dict[tuple[int, int], list[str]] = {}
    for at, address in zip(range(0, len(fields), PASSAGE_FIELDS), addresses.tolist(), strict=True):
        if not fields[at + ID]:
            number, row = divmod(address, 1 << ROW_BITS)
            text = snapshot.segments[number].segment.text
            document = bisect_right(text.first_rows, row) - 1
            if (number, document) not in records:
                records[number, document] = text.record_fields(document)
            fields[at : at + METADATA] = records[number, document]
