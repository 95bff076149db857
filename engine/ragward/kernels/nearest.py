"""The vector leg: bound every readable row by its 1-bit code, then score those that could still win."""

import math

import numpy as np

from ragward.kernels.arrays import (
    BytesOut,
    Float32s,
    Float32sOut,
    Int64s,
    Int64sOut,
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
    FIRST_WORD,
    ROW_BITS,
    ROW_MASK,
    VECTORS,
    WORDS,
    verify,
)
from ragward.kernels.vectors import COSINE_UNIT, dot, rotate

_CACHE_LINE = 64
_FIRST_BAND = 1 / 64
_BELOW_ANY_COSINE = -1.0


@helper
def vector_address(segments: Table, place: int, query: Float32s) -> int:
    return int(segments[place >> ROW_BITS, VECTORS] + (place & ROW_MASK) * 4 * len(query))


@helper
def cosine(segments: Table, place: int, query: Float32s) -> int:
    """A row's exact similarity, in units of 1 / COSINE_UNIT."""
    address = vector_address(segments, place, query)
    verify(segments[place >> ROW_BITS], address, 4 * len(query))
    similarity = dot(view(address, 4 * len(query), np.float32), query)
    return math.floor((min(similarity, 1.0) if similarity > -1 else -1.0) * COSINE_UNIT + 0.5)


@helper
def bound_rows(
    segments: Table,
    mask: Int64s,
    query: Float32s,
    rotation: Table,
    scan: int,
    scratch: MatrixOut,
    tables: BytesOut,
    bounds: Float32sOut,
    peaks: Float32sOut,
) -> None:
    """Bounds each row's cosine, and notes each word's highest bound in `peaks`.

    The bound is infinite in a segment without codes, and everywhere if `rotation` is empty. `scan` is
    the C function, or 0. `scratch` is two padded vectors.
    """
    line, rotated = scratch[0], scratch[1]
    if len(rotation):
        for index in range(len(line)):
            line[index] = query[index] if index < len(query) else 0
        rotate(rotation, line, rotated)
    for number in range(len(segments)):
        segment = segments[number]
        first, words = segment[FIRST_WORD], segment[WORDS]
        readable = mask[first : first + words]
        row_bounds, word_peaks = bounds[first * LANES : (first + words) * LANES], peaks[first : first + words]
        if len(rotation) and segment[CODES + 1]:
            centres = view(segment[CENTRES], segment[CENTRES + 1], np.float32)
            codes = view(segment[CODES], segment[CODES + 1], np.uint8)
            factors = view(segment[FACTORS], segment[FACTORS + 1], np.float32)
            line[2] = dot(query, centres)
            fill_tables(rotated, centres[len(rotated) :], tables, line)
            if scan:
                code_bytes = len(rotated) // 8
                call_c(
                    scan, codes, factors, readable, words, code_bytes, tables, line, row_bounds, word_peaks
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
def rank_nearest(
    segments: Table,
    query: Float32s,
    bounds: Float32s,
    peaks: Float32s,
    pending: Int64sOut,
    queue: Int64sOut,
    ranking: TableOut,
) -> None:
    """Scores the `pending` rows in bands of falling bounds, until no bound reaches the ranking.

    `pending` and `peaks` are padded to a multiple of 64 words. `queue` has room for every row.
    """
    floor = _BELOW_ANY_COSINE
    for word in range(len(peaks)):
        if pending[word] and floor < peaks[word] < math.inf:
            floor = peaks[word]
    band = _FIRST_BAND
    while True:
        needed = ranking[-1, SCORE] / COSINE_UNIT
        floor = max(floor - band, needed)
        if floor <= _BELOW_ANY_COSINE:
            floor = -math.inf

        count = number = 0
        for first in range(0, len(peaks), LANES):
            words = at_least(peaks, first, floor)
            while words:
                word = first + trailing_zeros(words)
                words = without_lowest_bit(words)
                rows = at_least(bounds, word * LANES, floor) & pending[word] if pending[word] else 0
                pending[word] ^= rows
                while rows:
                    while word >= segments[number, FIRST_WORD] + segments[number, WORDS]:
                        number += 1
                    row = (word - segments[number, FIRST_WORD]) * LANES + trailing_zeros(rows)
                    rows = without_lowest_bit(rows)
                    queue[count] = number << ROW_BITS | row
                    count += 1

        for index in range(count):
            # Vectors lie far apart: touch a page well ahead, and fetch a whole vector just ahead.
            prefetch(vector_address(segments, queue[min(index + 8, count - 1)], query))
            ahead = vector_address(segments, queue[min(index + 2, count - 1)], query)
            for offset in range(0, 4 * len(query), _CACHE_LINE):
                prefetch(ahead + offset)
            place = queue[index]
            bound = bounds[segments[place >> ROW_BITS, FIRST_WORD] * LANES + (place & ROW_MASK)]
            if ranking[-1, SCORE] < -COSINE_UNIT or bound * COSINE_UNIT >= ranking[-1, SCORE]:
                score = cosine(segments, place, query)
                if score >= ranking[-1, SCORE]:
                    offer(segments, ranking, score, place)
        if floor <= ranking[-1, SCORE] / COSINE_UNIT:
            return
        if count < len(ranking):
            band *= 2
