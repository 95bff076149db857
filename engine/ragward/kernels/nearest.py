"""The vector leg: finds the readable rows with the highest cosine, in three passes.

1. The scan gives every readable row a probable upper bound on its cosine: the estimate from its 1-bit code,
   plus a margin for that estimate's error.
2. Rows whose bound could still reach the top k get a tighter bound from their 4-bit (fine) code.
3. Rows whose fine bound could still reach it are scored exactly, from their vector.

So the work follows from the error of the codes, and there is no number of candidates to tune.
"""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ragward.kernels.arrays import Bytes, BytesOut, Float32s, Float32sOut, Int64s, Int64sOut, MatrixOut, Table
from ragward.kernels.buffers import verify
from ragward.kernels.intrinsics import (
    as_array,
    at_least,
    call_c,
    prefetch,
    trailing_zeros,
    without_lowest_bit,
)
from ragward.kernels.jit import helper, kernel
from ragward.kernels.scan import TABLE_BYTES, ScanQueries, ScanQuery, fill_tables, scan_blocks
from ragward.kernels.segments import BLOCK_ROWS, Segments, SegmentView, row_address, row_id, split_address
from ragward.kernels.similarity import CACHE_LINE, cosine, prefetch_vector
from ragward.kernels.structs import array_of, dtype_of, read_only, struct
from ragward.kernels.top_k import TopK, clear, collect, finish, threshold
from ragward.kernels.vectors import COSINE_UNIT, FINE_STEP, dot, fine_dot, padded_dimensions, rotate

# The mean squared error of the best uniform quantiser with 16 levels, for a unit Gaussian. Estimates shrink
# by that share, which `fine_bound` undoes. A wide fine bound costs little, so it lies four standard
# deviations above its estimate and adds next to no misses.
_FINE_LOSS = 0.01154
_FINE_MARGIN = 4 * math.sqrt(_FINE_LOSS * 2 / math.pi)
_ROUNDING_SLACK = 1e-5

# A band is how far the floor drops in one round. An empty band costs little, but one that is too wide refines
# many rows before the threshold has risen.
_WIDEST_BAND, _NARROWEST_BAND = 1 / 32, 1 / 128
_LOWEST_COSINE = -1.0
_CODES_AHEAD, _VECTORS_AHEAD = 8, 2  # how many rows ahead to prefetch


@struct
class CentredQuery(NamedTuple):
    """What a fine bound needs to know of the query and one segment's centroid, besides their difference."""

    norm: np.float32  # of the query's residual
    centroid_dot: np.float32  # the dot product of the query and the centroid


class VectorQuery(NamedTuple):
    vector: Float32s  # of unit length
    min_cosine: int  # in units of 1 / COSINE_UNIT
    rotation: Table  # `rotation_for` its dimensions, or NO_ROTATION to skip the codes and score every row
    scan: int  # a `ScanPath.pointer`


NO_ROTATION = read_only(np.empty((0, 0), np.int64))


class VectorScratch(NamedTuple):
    """The vector leg's working memory. It may be larger than a search needs, and need not be cleared."""

    bounds: Float32sOut  # by row id: the tightest upper bound on the cosine so far; infinite without a code
    block_max: Float32sOut  # by block: the highest bound that the scan found
    unvisited: Int64sOut  # a bitmap of the readable rows that no band has reached
    queue: Int64sOut  # the addresses of the visited rows that are not yet scored
    # The forms that the query takes, to be compared with codes:
    padded: Float32sOut  # with zeros after it; `rotate` uses this up
    rotated: Float32sOut
    residuals: MatrixOut  # by segment: the rotated query minus the rotated centroid
    centred: Annotated[NDArray[Any], array_of(CentredQuery, writable=True)]  # by segment
    tables: BytesOut  # the look-up tables for the segment that is being scanned
    scan_query: ScanQueries  # one, for that same segment

    @staticmethod
    def allocate(segments: int, blocks: int, dimensions: int) -> "VectorScratch":
        padded = padded_dimensions(dimensions)
        return VectorScratch(
            bounds=np.empty(blocks * BLOCK_ROWS, np.float32),
            block_max=np.empty(blocks, np.float32),
            unvisited=np.empty(blocks, np.int64),
            queue=np.empty(blocks * BLOCK_ROWS, np.int64),
            padded=np.empty(padded, np.float32),
            rotated=np.empty(padded, np.float32),
            residuals=np.empty((segments, padded), np.float32),
            centred=np.empty(segments, dtype_of(CentredQuery)),
            tables=np.empty(padded // 4 * TABLE_BYTES, np.uint8),
            scan_query=np.empty(1, dtype_of(ScanQuery)),
        )


@helper
def _scan_segments(
    segments: Segments, readable: Int64s, query: Float32s, rotation: Table, scan: int, scratch: VectorScratch
) -> None:
    """Pass 1: fills in the forms of the query, `scratch.bounds` and `scratch.block_max`."""
    padded = rotation.shape[1]
    if padded:
        for index in range(padded):
            scratch.padded[index] = query[index] if index < len(query) else 0
        rotate(rotation, 1, scratch.padded[:padded], scratch.rotated[:padded])
    for number in range(len(segments)):
        segment = segments[number]
        first, blocks = segment.first_block, segment.blocks
        bitmap = readable[first : first + blocks]
        bounds, block_max = scratch.bounds[first * BLOCK_ROWS :], scratch.block_max[first:]
        codes = as_array(segment.vectors.codes, np.uint8)
        if padded and len(codes):
            centroids = as_array(segment.vectors.centroids, np.float32)
            residual, rotated_centroid = scratch.residuals[number][:padded], centroids[padded:]
            for index in range(padded):
                residual[index] = scratch.rotated[index] - rotated_centroid[index]
            norm, centroid_dot = math.sqrt(dot(residual, residual)), dot(query, centroids) + _ROUNDING_SLACK
            scratch.centred[number].norm, scratch.centred[number].centroid_dot = norm, centroid_dot

            tables, scan_query = scratch.tables[: padded // 4 * TABLE_BYTES], scratch.scan_query
            scan_query[0].slope, scan_query[0].intercept = fill_tables(residual, norm, tables)
            scan_query[0].centroid_dot = centroid_dot
            factors = as_array(segment.vectors.factors, np.float32)
            if scan:
                call_c(
                    scan, codes, factors, bitmap, blocks, padded // 8, tables, scan_query, bounds, block_max
                )
            else:
                scan_blocks(codes, factors, bitmap, tables, scan_query, bounds, block_max)
        else:
            for block in range(blocks):
                block_max[block] = math.inf
                if bitmap[block]:
                    for lane in range(BLOCK_ROWS):
                        bounds[block * BLOCK_ROWS + lane] = math.inf


@helper
def fine_bound(code: Bytes, scale: float, offset: float, residual: Float32s, centred: CentredQuery) -> float:
    """Returns an upper bound on a row's cosine, from its fine code and factors and the query's residual.

    The 16 levels clip a row's largest values, which are those that count for a query that points the same
    way. `alignment` estimates the cosine of the two residuals. The margin grows with its fourth power, to
    twice the usual size at 1. That curve is empirical: it keeps the recall of near-duplicates.
    """
    estimate = fine_dot(code, residual) * (FINE_STEP / (1 - _FINE_LOSS))
    norm, root = centred.norm, math.sqrt(2 * len(code))
    alignment = estimate / (norm * root * math.sqrt(2 / math.pi)) if estimate > 0 and norm > 0 else 0.0
    square = alignment * alignment
    residual_dot = scale * (estimate + _FINE_MARGIN * norm * math.sqrt(1 + 3 * square * square)) / root
    return float(residual_dot + offset + centred.centroid_dot)


@helper
def _refine(segment: SegmentView, row: int, residual: Float32s, centred: CentredQuery) -> float:
    """Pass 2: returns the `fine_bound` of a stored row."""
    size = len(residual) // 2
    code = as_array(segment.vectors.fine_codes, np.uint8)[row * size : (row + 1) * size]
    verify(segment.file, code)
    factors = as_array(segment.vectors.factors, np.float32)
    at = row + (row & -BLOCK_ROWS)  # each block has its 64 scales, then its 64 offsets
    return fine_bound(code, factors[at], factors[at + BLOCK_ROWS], residual, centred)


@helper
def _prefetch_fine_code(segments: Segments, address: int, size: int) -> None:
    number, row = split_address(address)
    codes = as_array(segments[number].vectors.fine_codes, np.uint8)
    for byte in range(0, size, CACHE_LINE):
        prefetch(codes, row * size + byte)


@helper
def _visit_band(segments: Segments, blocks: int, scratch: VectorScratch, floor: float, queued: int) -> int:
    """Appends the unvisited rows whose bound reaches `floor` to the queue, and returns its new length."""
    number, unvisited = 0, scratch.unvisited
    for first in range(0, blocks, BLOCK_ROWS):
        high_blocks = at_least(scratch.block_max, first, floor)
        while high_blocks:
            block = first + trailing_zeros(high_blocks)
            high_blocks = without_lowest_bit(high_blocks)
            rows = unvisited[block] and unvisited[block] & at_least(scratch.bounds, block * BLOCK_ROWS, floor)
            unvisited[block] ^= rows
            while rows:
                while block >= segments[number].first_block + segments[number].blocks:
                    number += 1
                row = (block - segments[number].first_block) * BLOCK_ROWS + trailing_zeros(rows)
                scratch.queue[queued] = row_address(number, row)
                rows = without_lowest_bit(rows)
                queued += 1
    return queued


@kernel
def top_by_vector(
    segments: Segments, readable: Int64s, query: VectorQuery, scratch: VectorScratch, top: TopK
) -> int:
    """Fills `top` with the nearest rows in the bitmap `readable`. Returns how many it visited after the scan.

    Rows are visited best bound first, but without a sort. Each round lowers a floor by one band and visits
    the rows whose bound reaches it. A visited row gets its fine bound, and waits in the queue until the floor
    has come down to that too. The search ends when the floor meets the k-th best cosine.
    """
    clear(top, query.min_cosine)
    blocks, padded, bounds, queue = len(readable), query.rotation.shape[1], scratch.bounds, scratch.queue
    for block in range(blocks):
        scratch.unvisited[block], scratch.block_max[block] = readable[block], -math.inf
    _scan_segments(segments, readable, query.vector, query.rotation, query.scan, scratch)

    floor = _LOWEST_COSINE
    for block in range(blocks):
        if scratch.unvisited[block] and floor < scratch.block_max[block] < math.inf:
            floor = scratch.block_max[block]
    band, waiting, visited = _WIDEST_BAND, 0, 0
    while True:
        floor = max(floor - band, threshold(top) / COSINE_UNIT)
        if floor <= _LOWEST_COSINE:
            floor = -math.inf
        queued = _visit_band(segments, blocks, scratch, floor, waiting)
        new = queued - waiting
        visited += new
        band *= 2 if new < len(top) else 0.5 if new > 8 * len(top) else 1
        band = min(max(band, _NARROWEST_BAND), _WIDEST_BAND)

        # Refine the new rows, and swap every row that reaches the floor to the back of the queue.
        first_due = queued
        for index in range(queued - 1, -1, -1):
            address = queue[index]
            number, row = split_address(address)
            at = row_id(segments[number], row)
            if index >= waiting and bounds[at] < math.inf:
                _prefetch_fine_code(segments, queue[max(index - _CODES_AHEAD, 0)], padded // 2)
                residual = scratch.residuals[number][:padded]
                bounds[at] = _refine(segments[number], row, residual, scratch.centred[number])
            if bounds[at] >= floor:
                first_due -= 1
                queue[index], queue[first_due] = queue[first_due], address
        waiting = first_due

        # Pass 3. Until `top` is full, and without `min_cosine`, every row is scored whatever its bound.
        for index in range(first_due, queued):
            prefetch_vector(segments, queue[min(index + _VECTORS_AHEAD, queued - 1)], len(query.vector))
            number, row = split_address(queue[index])
            needed = threshold(top)
            if needed < -COSINE_UNIT or bounds[row_id(segments[number], row)] * COSINE_UNIT >= needed:
                collect(segments, top, cosine(segments[number], row, query.vector), queue[index])
        if floor <= threshold(top) / COSINE_UNIT:
            finish(segments, top)
            return visited
