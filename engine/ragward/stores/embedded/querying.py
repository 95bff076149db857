"""Searches a snapshot: hands the kernel its inputs and scratch, and reads the passages that it found."""

import math
import threading

import numpy as np

from ragward.kernels.intrinsics import LANES
from ragward.kernels.scan import chosen_scan
from ragward.kernels.search import search
from ragward.kernels.segments import ROW_BITS, ROW_MASK
from ragward.kernels.vectors import COSINE_UNIT, rotation_for
from ragward.stores.embedded.format import damaged
from ragward.stores.embedded.snapshot import Snapshot
from ragward.stores.protocol import SearchRequest
from ragward.stores.records import NO_CANDIDATES, Candidates, Passage
from ragward.text.analyzer import Analyzer

EXACT_ROWS = 256  # so few readable rows are all scored

_NO_VECTOR = np.empty(0, np.float32)
_NO_ROTATION = np.empty((0, 0), np.int64)
_NO_TERMS = np.empty(0, np.int64), np.empty(0)


class _Scratch(threading.local):
    """A thread's working memory, 12 bytes for each row of the largest part that it has searched."""

    def __init__(self) -> None:
        self.reserve(0)

    def reserve(self, words: int) -> None:
        self.words = words
        self.for_rows = (
            np.empty(words, np.int64),
            np.empty(words, np.float32),
            np.empty(words * LANES, np.float32),
            np.empty(words * LANES, np.int64),
        )


_scratch = _Scratch()


def search_snapshot(snapshot: Snapshot, analyzer: Analyzer, request: SearchRequest) -> Candidates:
    segments, mask, rows, tokens = snapshot.readable(request.filter)
    if not rows:
        return NO_CANDIDATES
    rotation = rotation_for(request.scope.collection.dimensions)
    if len(mask) > _scratch.words:
        _scratch.reserve(len(mask))
    terms, repeats = _NO_TERMS if request.text is None else analyzer.query(request.text)
    min_similarity = -1 if request.min_similarity is None else request.min_similarity
    room = 2 * min(request.depth, rows)
    places, scores, ranks = np.empty(room, np.int64), np.empty((room, 2)), np.empty((room, 2), np.int64)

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
        *_scratch.for_rows,
        places,
        scores,
        ranks,
    )
    if count < 0:
        raise damaged(snapshot.segments[~count].segment.file.path, "a block fails its checksum")

    def passages(chosen: list[int]) -> list[Passage]:
        found, read = places.tolist(), []
        for at in chosen:
            live = snapshot.segments[found[at] >> ROW_BITS]
            read.append(live.segment.passage(found[at] & ROW_MASK, live.metadata))
        return read

    return Candidates(scores[:count], ranks[:count], passages)
