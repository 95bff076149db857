"""Searches a snapshot: runs the kernel of each leg, scores the candidates, and reads their passages."""

import math
from functools import partial

import numpy as np

from ragward.kernels.arrays import Int64s
from ragward.kernels.candidates import score_candidates
from ragward.kernels.hits import PASSAGE_FIELDS, POSITION_COLUMNS, TEXT
from ragward.kernels.identifiers import find_held
from ragward.kernels.lexical import LexicalScratch, top_by_terms
from ragward.kernels.nearest import NO_ROTATION, VectorQuery, VectorScratch, top_by_vector
from ragward.kernels.passages import read_passages
from ragward.kernels.scan import chosen_scan
from ragward.kernels.segments import BLOCK_ROWS, ROW_BITS
from ragward.kernels.structs import read_only
from ragward.kernels.term_plan import allocate_plan, count_doc_freqs
from ragward.kernels.top_k import allocate_top
from ragward.kernels.vectors import COSINE_UNIT, rotation_for
from ragward.stores.embedded.format import damaged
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
    """The working memory of one search. It reserves 20 bytes a row, but seldom touches the queue's 8."""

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
    segments, depth = snapshot.views(), min(request.depth, readable.rows)
    dimensions = request.scope.collection.dimensions
    vector = _NO_VECTOR if request.vector is None else request.vector
    min_similarity = -1 if request.min_similarity is None else request.min_similarity
    min_cosine = math.ceil(min_similarity * COSINE_UNIT)
    eligible = readable.bitmap
    if request.phrases and request.depth > _SHALLOW_DEPTH:
        eligible = _with_phrases(snapshot, eligible, request)
    scratch = _take_scratch(len(segments), len(readable.bitmap), dimensions)

    nearest = _NO_ROWS
    if request.by_vector:
        nearest = allocate_top(depth)
        rotation = NO_ROTATION if request.exact or readable.rows <= EXACT_ROWS else rotation_for(dimensions)
        query = VectorQuery(read_only(vector), min_cosine, rotation, chosen_scan().pointer)
        top_by_vector(segments, eligible, query, scratch.vector, nearest)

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
        raise damaged(snapshot.segments[~count].segment.file.path, "part of it fails its checksum")
    held = partial(_find_held, snapshot, readable.bitmap, addresses[:count])
    return Candidates(scores[:count], ranks[:count], partial(_passages, snapshot, addresses), False, held)


def count_terms(snapshot: Snapshot, request: TermsRequest) -> TermCounts:
    readable, terms = snapshot.readable(request.filter), request.terms
    if not readable.rows:
        return TermCounts(0, 0, {})
    segments, doc_freqs = snapshot.views(), np.empty(len(terms), np.int64)
    plan = allocate_plan(len(segments), len(terms))
    if (status := count_doc_freqs(segments, readable, terms, plan, doc_freqs)) < 0:
        raise damaged(snapshot.segments[~status].segment.file.path, "part of it fails its checksum")
    return TermCounts(
        readable.rows, readable.tokens, dict(zip(terms.tolist(), doc_freqs.tolist(), strict=True))
    )


def _find_held(snapshot: Snapshot, *arguments: Int64s) -> int:
    if (rare := find_held(snapshot.views(), *arguments)) < 0:
        raise damaged(snapshot.segments[~rare].segment.file.path, "part of it fails its checksum")
    return rare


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
    return Passages(fields, positions, encoded)
