"""A leg's best rows so far, in order: by score, then document id, then chunk index."""

import numpy as np

from ragward.kernels.arrays import Table, TableOut
from ragward.kernels.intrinsics import view
from ragward.kernels.jit import helper
from ragward.kernels.segments import FIRST_ROWS, RECORD_OFFSETS, RECORDS, ROW_BITS, ROW_MASK, verify

# The columns of a ranking. Its unused entries have the place -1, and a score that any row must beat.
SCORE, PLACE = 0, 1


@helper
def _record(segments: Table, place: int) -> tuple[int, int]:
    """The address and size of a row's record. It starts with the id and a NUL, so it sorts as ids do."""
    segment = segments[place >> ROW_BITS]
    first_rows = view(segment[FIRST_ROWS], segment[FIRST_ROWS + 1], np.int64)
    low, high = 0, len(first_rows) - 1
    while high - low > 1:
        middle = (low + high) >> 1
        if first_rows[middle] <= place & ROW_MASK:
            low = middle
        else:
            high = middle
    offsets = view(segment[RECORD_OFFSETS], segment[RECORD_OFFSETS + 1], np.int64)
    address, size = segment[RECORDS] + offsets[low], offsets[low + 1] - offsets[low]
    verify(segment, address, size)
    return address, size


@helper
def offer(segments: Table, ranking: TableOut, score: int, place: int) -> None:
    """Inserts a row where it belongs, if anywhere."""
    at = len(ranking)
    while at > 0 and score >= ranking[at - 1, SCORE]:
        if score == ranking[at - 1, SCORE]:
            rival = ranking[at - 1, PLACE]
            if rival < 0:
                break
            address, size = _record(segments, place)
            ours = view(address, size, np.uint8)
            address, size = _record(segments, rival)
            theirs = view(address, size, np.uint8)
            index, common = 0, min(len(ours), len(theirs))
            while index < common and ours[index] == theirs[index]:
                index += 1
            if ours[index] > theirs[index] if index < common else place > rival:
                break
        if at < len(ranking):
            ranking[at, SCORE], ranking[at, PLACE] = ranking[at - 1, SCORE], ranking[at - 1, PLACE]
        at -= 1
    if at < len(ranking):
        ranking[at, SCORE], ranking[at, PLACE] = score, place
