"""The vector leg, in three sieves: 1-bit codes, 4-bit codes, and the vectors themselves.

Each code gives an upper bound on a row's cosine, and a row goes on only while its bound could still win.
So the work follows from the estimators' error, and there is no number of candidates to tune.
"""

import math

import numpy as np

from ragward.kernels.arrays import (
    Bytes,
    BytesOut,
    Float32s,
    Float32sOut,
    Int64s,
    Int64sOut,
    Matrix,
    MatrixOut,
    Table,
    TableOut,
)
from ragward.kernels.intrinsics import (
    LANES,
    at_least,
    call_c,
    prefetch,
    trailing_zeros,
    view,
    without_lowest_bit,
)
from ragward.kernels.jit import helper
from ragward.kernels.ranking import SCORE, offer
from ragward.kernels.scan import fill_tables, scan_blocks
from ragward.kernels.segments import (
    CENTRES,
    CODES,
    FACTORS,
    FINE_CODES,
    FIRST_WORD,
    ROW_BITS,
    ROW_MASK,
    VECTORS,
    WORDS,
    verify,
)
from ragward.kernels.vectors import COSINE_UNIT, FINE_STEP, dot, fine_dot, rotate

# Sixteen levels lose this share of a residual's variance, and shrink it by as much. A fine bound is cheap
# to keep wide, so it lies four standard deviations above its estimate and adds next to no misses.
_FINE_LOSS = 0.01154
_FINE_MARGIN = 4 * math.sqrt(_FINE_LOSS * 2 / math.pi)
_ROUNDING_SLACK = 1e-5

# After the centred query, a segment's row of `centred` holds its length and <c, q>.
_LENGTH, _SHIFT = -2, -1

_CACHE_LINE = 64
# An empty band costs little. A wider one would leap from a few close rows into the mass of all the others.
_WIDEST_BAND, _FINEST_BAND = 1 / 32, 1 / 128
_BELOW_ANY_COSINE = -1.0


@helper
def cosine(segments: Table, place: int, query: Float32s) -> int:
    """A row's exact similarity, in units of 1 / COSINE_UNIT."""
    segment, size = segments[place >> ROW_BITS], 4 * len(query)
    address = segment[VECTORS] + (place & ROW_MASK) * size
    verify(segment, address, size)
    similarity = dot(view(address, size, np.float32), query)
    return math.floor((min(similarity, 1.0) if similarity > -1 else -1.0) * COSINE_UNIT + 0.5)


@helper
def prefetch_row(segments: Table, place: int, column: int, size: int) -> None:
    """Rows that are worth a look lie far apart, so fetch the next ones while one is scored."""
    address = segments[place >> ROW_BITS, column] + (place & ROW_MASK) * size
    for offset in range(0, size, _CACHE_LINE):
        prefetch(address + offset)


@helper
def bound_rows(
    segments: Table,
    mask: Int64s,
    query: Float32s,
    rotation: Table,
    scan: int,
    centred: MatrixOut,
    tables: BytesOut,
    bounds: Float32sOut,
    peaks: Float32sOut,
) -> None:
    """Bounds each row's cosine by its 1-bit code, and notes each word's highest bound in `peaks`.

    The bound is infinite in a segment without codes, and everywhere if `rotation` is empty. `scan` is
    the C function, or 0. `centred` has a row for each segment and two more, of a padded vector and 2 values.
    """
    padded = centred.shape[1] + _LENGTH
    line, rotated = centred[-2][:padded], centred[-1][:padded]
    if len(rotation):
        for index in range(padded):
            line[index] = query[index] if index < len(query) else 0
        rotate(rotation, line, rotated)
    for number in range(len(segments)):
        segment = segments[number]
        first, words = segment[FIRST_WORD], segment[WORDS]
        readable = mask[first : first + words]
        row_bounds, word_peaks = bounds[first * LANES : (first + words) * LANES], peaks[first : first + words]
        if len(rotation) and segment[CODES + 1]:
            centres = view(segment[CENTRES], segment[CENTRES + 1], np.float32)
            residual, rotated_centre = centred[number][:padded], centres[padded:]
            for index in range(padded):
                residual[index] = rotated[index] - rotated_centre[index]
            length = centred[number, _LENGTH] = math.sqrt(dot(residual, residual))
            line[2] = centred[number, _SHIFT] = dot(query, centres) + _ROUNDING_SLACK
            fill_tables(residual, length, tables, line)
            codes = view(segment[CODES], segment[CODES + 1], np.uint8)
            factors = view(segment[FACTORS], segment[FACTORS + 1], np.float32)
            if scan:
                call_c(
                    scan, codes, factors, readable, words, padded // 8, tables, line, row_bounds, word_peaks
                )
            else:
                scan_blocks(codes, factors, readable, tables, line, row_bounds, word_peaks)
        else:
            for word in range(words):
                word_peaks[word] = math.inf
                if readable[word]:
                    for lane in range(LANES):
                        row_bounds[word * LANES + lane] = math.inf


@helper
def fine_bound(code: Bytes, scale: float, offset: float, centred: Float32s) -> float:
    """A bound on a row's cosine from its fine code, its factors, and its segment's centred query.

    The levels clip a residual's largest values, which are those that count for a query along it. There the
    error is larger and skewed, so the margin doubles.
    """
    estimate = fine_dot(code, centred) * (FINE_STEP / (1 - _FINE_LOSS))
    length, root = centred[_LENGTH], math.sqrt(2 * len(code))
    along = estimate / (length * root * math.sqrt(2 / math.pi)) if estimate > 0 and length > 0 else 0.0
    square = along * along
    residual = scale * (estimate + _FINE_MARGIN * length * math.sqrt(1 + 3 * square * square)) / root
    return float(residual + offset + centred[_SHIFT])


@helper
def _take_band(
    segments: Table, bounds: Float32s, peaks: Float32s, floor: float, rows_of: Int64sOut, queue: Int64sOut
) -> int:
    """Moves the marked rows whose bound reaches `floor` to the queue, and returns how many."""
    count = number = 0
    for first in range(0, len(peaks), LANES):
        words = at_least(peaks, first, floor)
        while words:
            word = first + trailing_zeros(words)
            words = without_lowest_bit(words)
            rows = at_least(bounds, word * LANES, floor) & rows_of[word] if rows_of[word] else 0
            rows_of[word] ^= rows
            while rows:
                while word >= segments[number, FIRST_WORD] + segments[number, WORDS]:
                    number += 1
                row = (word - segments[number, FIRST_WORD]) * LANES + trailing_zeros(rows)
                queue[count] = number << ROW_BITS | row
                rows = without_lowest_bit(rows)
                count += 1
    return count


@helper
def rank_nearest(
    segments: Table,
    query: Float32s,
    centred: Matrix,
    bounds: Float32sOut,
    peaks: Float32s,
    pending: Int64sOut,
    queue: Int64sOut,
    ranking: TableOut,
) -> None:
    """Works down the `pending` rows in bands of bounds, until no bound reaches the ranking.

    A row's first turn replaces its bound by the fine one. It then waits at the front of `queue`, which has
    room for every row, and is scored once the bands have come down to it. `pending` and `peaks` are padded
    to a multiple of 64 words.
    """
    code_bytes = (centred.shape[1] + _LENGTH) // 2
    floor = _BELOW_ANY_COSINE
    for word in range(len(peaks)):
        if pending[word] and floor < peaks[word] < math.inf:
            floor = peaks[word]
    band, waiting = _WIDEST_BAND, 0
    while True:
        floor = max(floor - band, ranking[-1, SCORE] / COSINE_UNIT)
        if floor <= _BELOW_ANY_COSINE:
            floor = -math.inf
        taken = _take_band(segments, bounds, peaks, floor, pending, queue[waiting:])
        band *= 2 if taken < len(ranking) else 0.5 if taken > 8 * len(ranking) else 1
        band = min(max(band, _FINEST_BAND), _WIDEST_BAND)

        # Refine the new rows, and swap all that are due to the back of the queue.
        due = stop = waiting + taken
        for index in range(stop - 1, -1, -1):
            place = queue[index]
            segment, row = segments[place >> ROW_BITS], place & ROW_MASK
            at = segment[FIRST_WORD] * LANES + row
            if index >= waiting and bounds[at] < math.inf:
                prefetch_row(segments, queue[max(index - 8, 0)], FINE_CODES, code_bytes)
                address = segment[FINE_CODES] + row * code_bytes
                verify(segment, address, code_bytes)
                factors = view(segment[FACTORS], segment[FACTORS + 1], np.float32)[row + (row & -LANES) :]
                code = view(address, code_bytes, np.uint8)
                bounds[at] = fine_bound(code, factors[0], factors[LANES], centred[place >> ROW_BITS])
            if bounds[at] >= floor:
                due -= 1
                queue[index], queue[due] = queue[due], place
        waiting = due

        for index in range(due, stop):
            prefetch_row(segments, queue[min(index + 2, stop - 1)], VECTORS, 4 * len(query))
            place = queue[index]
            bound = bounds[segments[place >> ROW_BITS, FIRST_WORD] * LANES + (place & ROW_MASK)]
            if ranking[-1, SCORE] < -COSINE_UNIT or bound * COSINE_UNIT >= ranking[-1, SCORE]:
                score = cosine(segments, place, query)
                if score >= ranking[-1, SCORE]:
                    offer(segments, ranking, score, place)
        if floor <= ranking[-1, SCORE] / COSINE_UNIT:
            return
