"""Collects the best rows of a leg, ordered by score, then document id, then chunk index."""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ragward.kernels.buffers import verify
from ragward.kernels.intrinsics import as_array
from ragward.kernels.jit import helper
from ragward.kernels.segments import NO_ROW, Segments, SegmentView, split_address
from ragward.kernels.structs import array_of, dtype_of, struct


@struct
class ScoredRow(NamedTuple):
    score: int
    address: int


# The best row is first. The array is always full, so its last score is the threshold that a row must reach.
TopK = Annotated[NDArray[Any], array_of(ScoredRow, writable=True)]


def allocate_top(k: int) -> TopK:
    return np.empty(k, dtype_of(ScoredRow))


@helper
def clear(top: TopK, min_score: int) -> None:
    """Fills `top` with placeholders, whose address is NO_ROW and which any row with `min_score` beats."""
    for index in range(len(top)):
        top[index].score, top[index].address = min_score - 1, NO_ROW


@helper
def _record_range(segment: SegmentView, row: int) -> tuple[int, int]:
    """Returns where the record of a row's document starts and stops in the section `records`."""
    first_rows = as_array(segment.text.first_rows, np.int64)
    low, high = 0, len(first_rows) - 1
    while high - low > 1:
        middle = (low + high) >> 1
        if first_rows[middle] <= row:
            low = middle
        else:
            high = middle
    offsets = as_array(segment.text.record_offsets, np.int64)
    verify(segment.file, as_array(segment.text.records, np.uint8)[offsets[low] : offsets[low + 1]])
    return offsets[low], offsets[low + 1]


@helper
def _loses_tie(segments: Segments, address: int, rival: int) -> bool:
    """Returns whether a row comes after its rival. Records start with the id and a NUL, so sort by id."""
    number, row = split_address(address)
    start, stop = _record_range(segments[number], row)
    ours = as_array(segments[number].text.records, np.uint8)[start:stop]
    number, row = split_address(rival)
    start, stop = _record_range(segments[number], row)
    theirs = as_array(segments[number].text.records, np.uint8)[start:stop]
    for index in range(min(len(ours), len(theirs))):
        if ours[index] != theirs[index]:
            return bool(ours[index] > theirs[index])
    return address > rival


@helper
def collect(segments: Segments, top: TopK, score: int, address: int) -> None:
    """Inserts a row at its rank and drops the last one, unless the row ranks below them all."""
    at = len(top)
    while at > 0 and score >= top[at - 1].score:
        rival = top[at - 1]
        if score == rival.score and (rival.address == NO_ROW or _loses_tie(segments, address, rival.address)):
            break
        if at < len(top):
            top[at].score, top[at].address = rival.score, rival.address
        at -= 1
    if at < len(top):
        top[at].score, top[at].address = score, address
