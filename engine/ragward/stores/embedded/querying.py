"""Searches a snapshot: hands the kernel its inputs and scratch, and reads the passages that it found."""

import math
import threading
from functools import partial

import numpy as np

from ragward.kernels.arrays import Int64s, Table
from ragward.kernels.intrinsics import LANES
from ragward.kernels.passages import POSITION_COLUMNS, read_passages
from ragward.kernels.scan import chosen_scan
from ragward.kernels.search import search
from ragward.kernels.vectors import COSINE_UNIT, rotation_for
from ragward.stores.embedded.building import parse_record
from ragward.stores.embedded.format import damaged
from ragward.stores.embedded.snapshot import Snapshot
from ragward.stores.protocol import SearchRequest
from ragward.stores.records import NO_CANDIDATES, Candidates, Passage, Record
from ragward.text.analyzer import Analyzer

EXACT_ROWS = 256  # so few readable rows are all scored

_RECORD_FIELDS = len(Record._fields)
_NO_VECTOR = np.empty(0, np.float32)
_NO_ROTATION = np.empty((0, 0), np.int64)
_NO_TERMS = np.empty(0, np.int64), np.empty(0)


class _Scratch:
    """The working memory of one search, 12 bytes for each row of the largest part that it has served."""

    def __init__(self, words: int) -> None:
        self.words = words
        self.for_rows = (
            np.empty(words, np.int64),
            np.empty(words, np.float32),
            np.empty(words * LANES, np.float32),
            np.empty(words * LANES, np.int64),
        )


class _Text(threading.local):
    def __init__(self) -> None:
        self.room = np.empty(2**16, np.uint8)


# Shared, so that there are only as many as searches ever ran at once, however many threads take turns.
_spare_scratch: list[_Scratch] = []
_text = _Text()


def _take_scratch(words: int) -> _Scratch:
    try:
        scratch = _spare_scratch.pop()
    except IndexError:
        return _Scratch(words)
    return scratch if scratch.words >= words else _Scratch(words)


def search_snapshot(snapshot: Snapshot, analyzer: Analyzer, request: SearchRequest) -> Candidates:
    segments, mask, rows, tokens = snapshot.readable(request.filter)
    if not rows:
        return NO_CANDIDATES
    rotation = rotation_for(request.scope.collection.dimensions)
    terms, repeats = _NO_TERMS if request.text is None else analyzer.query(request.text)
    min_similarity = -1 if request.min_similarity is None else request.min_similarity
    room = 2 * min(request.depth, rows)
    places, scores, ranks = np.empty(room, np.int64), np.empty((room, 2)), np.empty((room, 2), np.int64)

    scratch = _take_scratch(len(mask))
    count = search(
        segments,
        mask,
        rows,
        tokens,
        _NO_VECTOR if request.vector is None else request.vector,
        request.by_vector,
        math.ceil(min_similarity * COSINE_UNIT),
        _NO_ROTATION if request.exact or rows <= EXACT_ROWS else rotation,
        chosen_scan().address,
        terms,
        repeats,
        np.empty((len(segments) + 2, rotation.shape[1] + 2), np.float32),
        np.empty(4 * rotation.shape[1], np.uint8),
        np.empty((len(segments) * len(terms), 3), np.int64),
        np.zeros(len(terms)),
        np.empty((room, 2), np.int64),
        *scratch.for_rows,
        places,
        scores,
        ranks,
    )
    _spare_scratch.append(scratch)
    if count < 0:
        raise damaged(snapshot.segments[~count].segment.file.path, "a block fails its checksum")

    return Candidates(scores[:count], ranks[:count], partial(_passages, snapshot, segments, places))


def _passages(snapshot: Snapshot, segments: Table, places: Int64s, chosen: list[int]) -> list[Passage]:
    places, positions = places.take(chosen), np.empty((len(chosen), POSITION_COLUMNS), np.int64)
    text = _text.room
    while (size := read_passages(segments, places, positions, text)) > len(text):
        text = np.empty(size, np.uint8)
    if size < 0:
        raise damaged(snapshot.segments[~size].segment.file.path, "a chunk fails its checks")
    try:
        fields = str(text.data[:size], "utf-8").split("\0")
        passages = []
        for at, (index, start, end, first_line, last_line) in zip(
            range(_RECORD_FIELDS, len(fields), _RECORD_FIELDS + 2), positions.tolist(), strict=True
        ):
            record = parse_record(fields[at - _RECORD_FIELDS : at])
            passage = record, fields[at], index, fields[at + 1], start, end, first_line, last_line
            passages.append(tuple.__new__(Passage, passage))
        return passages
    except ValueError as error:
        raise damaged(snapshot.segments[0].segment.file.path.parent, "a passage is malformed") from error
