"""Collects the best rows of a leg, ordered by score, then document id, then chunk index.

A leg calls `clear`, offers rows to `collect` while it watches `threshold`, and ends with `finish`.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ragward.kernels.buffers import verify
from ragward.kernels.chunking import CHUNK_COLUMNS, OWNER
from ragward.kernels.intrinsics import as_array
from ragward.kernels.jit import helper, inlined_helper
from ragward.kernels.segments import NO_ROW, Segments, SegmentView, split_address
from ragward.kernels.structs import array_of, dtype_of, struct


@struct
class ScoredRow(NamedTuple):
    score: int
    address: int


# A binary heap with the worst row first, until `finish` sorts it with the best row first. It is always full.
TopK = Annotated[NDArray[Any], array_of(ScoredRow, writable=True)]


def allocate_top(k: int) -> TopK:
    return np.empty(k, dtype_of(ScoredRow))


@helper
def _document_of(segment: SegmentView, row: int) -> int:
    chunk = as_array(segment.text.chunks, np.int64)[row * CHUNK_COLUMNS : (row + 1) * CHUNK_COLUMNS]
    verify(segment.file, chunk)
    documents = len(as_array(segment.text.first_rows, np.int64)) - 1
    return min(max(int(chunk[OWNER]), 0), documents - 1)  # the file may be damaged


@helper
def _record_range(segment: SegmentView, document: int) -> tuple[int, int]:
    """Returns where a document's record starts and stops in the section `records`."""
    offsets = as_array(segment.text.record_offsets, np.int64)
    start, stop = offsets[document], offsets[document + 1]
    verify(segment.file, as_array(segment.text.records, np.uint8)[start:stop])
    return start, stop


@helper
def _loses_tie(segments: Segments, address: int, rival: int) -> bool:
    """Returns whether a row comes after its rival. Records start with the id and a NUL, so sort by id."""
    if min(address, rival) == NO_ROW or address == rival:
        return True
    (number, row), (rival_number, rival_row) = split_address(address), split_address(rival)
    document = _document_of(segments[number], row)
    rival_document = _document_of(segments[rival_number], rival_row)
    if number != rival_number or document != rival_document:
        start, stop = _record_range(segments[number], document)
        ours = as_array(segments[number].text.records, np.uint8)[start:stop]
        start, stop = _record_range(segments[rival_number], rival_document)
        theirs = as_array(segments[rival_number].text.records, np.uint8)[start:stop]
        for index in range(min(len(ours), len(theirs))):
            if ours[index] != theirs[index]:
                return bool(ours[index] > theirs[index])
    return address > rival


@inlined_helper
def _ranks_below(segments: Segments, score: int, address: int, rival: ScoredRow) -> bool:
    if score == rival.score:
        return _loses_tie(segments, address, rival.address)
    return score < rival.score


@helper
def _replace_worst(segments: Segments, heap: TopK, score: int, address: int) -> None:
    at = 0
    while 2 * at + 1 < len(heap):
        left, right = 2 * at + 1, min(2 * at + 2, len(heap) - 1)
        child = right if _ranks_below(segments, heap[right].score, heap[right].address, heap[left]) else left
        if _ranks_below(segments, score, address, heap[child]):
            break
        heap[at].score, heap[at].address = heap[child].score, heap[child].address
        at = child
    heap[at].score, heap[at].address = score, address


@helper
def clear(top: TopK, min_score: int) -> None:
    """Fills `top` with placeholders, whose address is NO_ROW and which any row with `min_score` beats."""
    for index in range(len(top)):
        top[index].score, top[index].address = min_score - 1, NO_ROW


@inlined_helper
def threshold(top: TopK) -> int:
    """Returns a score below which no row gets in: the k-th best so far, or `min_score - 1` before k rows."""
    return int(top[0].score)


@inlined_helper
def is_full(top: TopK) -> bool:
    """Tells whether k rows have been collected."""
    return bool(top[0].address != NO_ROW)


@helper
def collect(segments: Segments, top: TopK, score: int, address: int) -> bool:
    """Offers a row that has not been offered yet. Returns whether it got in, in place of the worst one."""
    if _ranks_below(segments, score, address, top[0]):
        return False
    _replace_worst(segments, top, score, address)
    return True


@helper
def finish(segments: Segments, top: TopK) -> None:
    """Sorts `top` with the best row first and the placeholders last. It takes no more rows after that."""
    for size in range(len(top) - 1, 0, -1):
        score, address = top[size].score, top[size].address
        top[size].score, top[size].address = top[0].score, top[0].address
        _replace_worst(segments, top[:size], score, address)


@helper
def position_of(segments: Segments, top: TopK, score: int, address: int) -> int:
    """Returns where a row with this score is in a finished `top`, or -1 if it is not there."""
    low, high = 0, len(top)
    while low < high:
        middle = (low + high) >> 1
        if top[middle].address == address:
            return middle
        if _ranks_below(segments, score, address, top[middle]):
            low = middle + 1
        else:
            high = middle
    return -1
