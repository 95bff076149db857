"""Finds the best rows of some scanned blocks: it tightens their bounds, and scores those that stay high."""

import math
from typing import NamedTuple

import numpy as np

from ragward.kernels.arrays import Float32s, Float32sOut, Int64sOut
from ragward.kernels.bounds import QueryForms, fine_bound, scale_index
from ragward.kernels.buffers import verify
from ragward.kernels.intrinsics import (
    as_array,
    at_least,
    prefetch,
    shift_left,
    trailing_zeros,
    wide,
    without_lowest_bit,
)
from ragward.kernels.jit import helper, inlined_helper
from ragward.kernels.segments import BLOCK_ROWS, Segments, row_address, row_id, split_address
from ragward.kernels.similarity import CACHE_LINE, cosine, prefetch_vector
from ragward.kernels.top_k import TopK, collect, threshold
from ragward.kernels.vectors import COSINE_UNIT

# A band is how far the floor drops in one round. An empty band costs little, but one that is too wide refines
# many rows before the threshold has risen.
_WIDEST_BAND, _NARROWEST_BAND = 1 / 32, 1 / 128
_LOWEST_COSINE = -1.0
_HIGHEST_FLOOR = 2.0  # a damaged file may give any bound, and bands would never come down from a huge one
_CODES_AHEAD, _VECTORS_AHEAD = 8, 2  # how many rows ahead to prefetch


class Scanned(NamedTuple):
    """The blocks that have been scanned, numbered from 0, and the state of the visit to them."""

    origins: Int64sOut  # by block: the row address, or else the slot address, of its first lane
    unvisited: Int64sOut  # by block: the lanes that no band has reached
    bounds: Float32sOut  # by lane: what the scan found; infinite for a row that has no code
    block_max: Float32sOut  # by block: the highest of those
    pending: Int64sOut  # a bitmap by row id of the readable rows that no partition has led to yet
    queue: Int64sOut  # the addresses of the visited rows that are not yet scored
    queued_bounds: Float32sOut  # their fine bounds

    @staticmethod
    def allocate(blocks: int) -> "Scanned":
        """Makes room for a snapshot's blocks, whose number is a multiple of 64."""
        return Scanned(
            origins=np.empty(blocks, np.int64),
            unvisited=np.empty(blocks, np.int64),
            bounds=np.empty(blocks * BLOCK_ROWS, np.float32),
            block_max=np.empty(blocks, np.float32),
            pending=np.empty(blocks, np.int64),
            queue=np.empty(blocks * BLOCK_ROWS, np.int64),
            queued_bounds=np.empty(blocks * BLOCK_ROWS, np.float32),
        )


@helper
def _queue_band(scanned: Scanned, blocks: int, floor: float, queued: int) -> int:
    """Appends the unvisited lanes whose bound reaches `floor` to the queue, and returns its new length."""
    unvisited = scanned.unvisited
    for first in range(0, blocks, BLOCK_ROWS):
        high_blocks = at_least(scanned.block_max, first, floor)
        while high_blocks:
            block = first + trailing_zeros(high_blocks)
            high_blocks = without_lowest_bit(high_blocks)
            lanes = unvisited[block] and unvisited[block] & at_least(
                scanned.bounds, block * BLOCK_ROWS, floor
            )
            unvisited[block] ^= lanes
            while lanes:
                scanned.queue[queued] = scanned.origins[block] + trailing_zeros(lanes)
                lanes = without_lowest_bit(lanes)
                queued += 1
    return queued


@helper
def _slots_to_rows(segments: Segments, pending: Int64sOut, addresses: Int64sOut) -> int:
    """Replaces slot addresses with those of their rows, keeps the pending ones, and returns their number."""
    kept = 0
    for address in addresses:
        number, slot = split_address(address)
        segment = segments[number]
        row = wide(as_array(segment.vectors.partitions.rows, np.int32)[slot])
        if 0 <= row < len(as_array(segment.postings.lengths, np.int32)):  # not padding, and not damaged
            at = row_id(segment, row)
            addresses[kept] = row_address(number, row)
            kept += pending[at >> 6] >> (at & 63) & 1
            pending[at >> 6] &= ~shift_left(1, at & 63)
    return kept


@inlined_helper
def _prefetch_fine_code(segments: Segments, address: int, size: int) -> None:
    number, row = split_address(address)
    codes = as_array(segments[number].vectors.fine_codes, np.uint8)
    factors = as_array(segments[number].vectors.factors, np.float32)
    for byte in range(0, size, CACHE_LINE):
        prefetch(codes, row * size + byte)
    prefetch(factors, scale_index(row))
    prefetch(factors, scale_index(row) + BLOCK_ROWS)


@helper
def _refine(
    segments: Segments, forms: QueryForms, padded: int, queue: Int64sOut, bounds: Float32sOut
) -> None:
    """Writes the fine bound of each row in `queue`, or infinity if it has no code or `padded` is 0."""
    size = padded // 2
    for index in range(-_CODES_AHEAD, len(queue)):
        if index + _CODES_AHEAD < len(queue):
            _prefetch_fine_code(segments, queue[index + _CODES_AHEAD], size)
        if index >= 0:
            number, row = split_address(queue[index])
            segment, bounds[index] = segments[number], math.inf
            codes = as_array(segment.vectors.fine_codes, np.uint8)
            if padded and len(codes):
                verify(segment.file, codes[row * size : (row + 1) * size])
                factors = as_array(segment.vectors.factors, np.float32)
                levels = forms.levels[number * padded : (number + 1) * padded]
                bounds[index] = fine_bound(codes, factors, row, levels, forms.fine_queries[number], True)


@helper
def visit(
    segments: Segments,
    query: Float32s,
    forms: QueryForms,
    padded: int,
    scanned: Scanned,
    blocks: int,
    of_slots: bool,
    top: TopK,
) -> tuple[int, int]:
    """Collects the best rows of the first `blocks`. Returns how many it visited, and how many got into `top`.

    `of_slots` says that the blocks are of partitions. `padded` is the width of the codes, or 0 to use none.

    Rows are visited best bound first, but without a sort. Each round lowers a floor by one band and visits
    the rows whose bound reaches it. A visited row gets its fine bound, and waits in the queue until the floor
    has come down to that too. The visit ends when the floor meets the k-th best cosine.
    """
    queue, bounds, floor = scanned.queue, scanned.queued_bounds, _LOWEST_COSINE
    for block in range(blocks):
        if floor < scanned.block_max[block] < _HIGHEST_FLOOR:
            floor = scanned.block_max[block]
    for block in range(blocks, blocks + -blocks % BLOCK_ROWS):  # bands test 64 blocks at once
        scanned.unvisited[block], scanned.block_max[block] = 0, -math.inf
    band, waiting, visited, collected = _WIDEST_BAND, 0, 0, 0
    while True:
        floor = max(floor - band, threshold(top) / COSINE_UNIT)
        if floor <= _LOWEST_COSINE:
            floor = -math.inf
        queued = _queue_band(scanned, blocks, floor, waiting)
        if of_slots:
            queued = waiting + _slots_to_rows(segments, scanned.pending, queue[waiting:queued])
        _refine(segments, forms, padded, queue[waiting:queued], bounds[waiting:])
        new = queued - waiting
        visited += new
        band *= 2 if new < len(top) else 0.5 if new > 8 * len(top) else 1
        band = min(max(band, _NARROWEST_BAND), _WIDEST_BAND)

        # Swap every row that reaches the floor to the back of the queue, and score it from there.
        waiting = queued
        for index in range(queued - 1, -1, -1):
            if bounds[index] >= floor:
                waiting -= 1
                queue[index], queue[waiting] = queue[waiting], queue[index]
                bounds[index], bounds[waiting] = bounds[waiting], bounds[index]
        for index in range(waiting, queued):
            prefetch_vector(segments, queue[min(index + _VECTORS_AHEAD, queued - 1)], len(query))
            number, row = split_address(queue[index])
            needed = threshold(top)
            # Until `top` is full, and without `min_cosine`, every row is scored whatever its bound.
            if needed < -COSINE_UNIT or bounds[index] * COSINE_UNIT >= needed:
                collected += collect(segments, top, cosine(segments[number], row, query), queue[index])
        if floor <= threshold(top) / COSINE_UNIT:
            return visited, collected
