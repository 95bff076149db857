"""The vector leg: finds the readable rows with the highest cosine, in three passes.

1. The scan gives rows a probable upper bound on their cosine: the estimate from the 1-bit code, plus a margin
   for that estimate's error. In a segment that has partitions, it reads the nearest of those. In any other,
   it reads every readable row.
2. Rows whose bound could still reach the top k get a tighter bound from their 4-bit (fine) code.
3. Rows whose fine bound could still reach it are scored exactly, from their vector.

So the work follows from the data and the error of the codes, and there is no number of candidates to tune.
"""

import math
from typing import NamedTuple

import numpy as np

from ragward.kernels.arrays import Float32s, Int64s, Table
from ragward.kernels.bounds import QueryForms, fill_forms, scan
from ragward.kernels.buffers import verify
from ragward.kernels.intrinsics import as_array, prefetch
from ragward.kernels.jit import helper, inlined_helper, kernel
from ragward.kernels.partitions import PartitionOrder, order_partitions, partition_count
from ragward.kernels.segments import BLOCK_ROWS, Segments, row_address, split_address
from ragward.kernels.similarity import CACHE_LINE
from ragward.kernels.structs import read_only
from ragward.kernels.top_k import TopK, clear, finish, is_full
from ragward.kernels.visiting import Scanned, visit

MIN_DEPTH = 10  # a shorter top k changes too seldom to show whether more partitions are worth reading

# A search reads at least this many partitions for each square root of their number. It then goes on to a
# multiple of what it had read when its top k last changed. The longer the top k, the less likely it is to
# stand still by chance, so the multiple falls with k. docs/performance.md has the recall that these give.
MIN_PARTITIONS = 3
_PATIENCE_TIMES_K, _MIN_PATIENCE = 60, 3
PARTITION_COST = 2  # of one of their blocks, against a block of rows, which all follow each other in memory


class VectorQuery(NamedTuple):
    vector: Float32s  # of unit length
    min_cosine: int  # in units of 1 / COSINE_UNIT
    rotation: Table  # `rotation_for` its dimensions, or NO_ROTATION to skip the codes and score every row
    scan: int  # a `ScanPath.pointer`


NO_ROTATION = read_only(np.empty((0, 0), np.int64))


class VectorScratch(NamedTuple):
    """The vector leg's working memory. It may be larger than a search needs, and need not be cleared."""

    forms: QueryForms
    order: PartitionOrder
    scanned: Scanned

    @staticmethod
    def allocate(segments: int, blocks: int, dimensions: int) -> "VectorScratch":
        return VectorScratch(
            QueryForms.allocate(segments, dimensions),
            PartitionOrder.allocate(blocks),
            Scanned.allocate(blocks),
        )


@helper
def _scan_rows(
    segments: Segments, number: int, query: VectorQuery, scratch: VectorScratch, first: int
) -> None:
    """Scans a segment's pending rows, as the scanned blocks from `first` on."""
    segment, scanned, padded = segments[number], scratch.scanned, query.rotation.shape[1]
    bitmap = scanned.unvisited[first : first + segment.blocks]
    bounds, block_max = scanned.bounds[first * BLOCK_ROWS :], scanned.block_max[first:]
    for block in range(segment.blocks):
        bitmap[block] = scanned.pending[segment.first_block + block]
        scanned.origins[first + block] = row_address(number, block * BLOCK_ROWS)
    codes, factors = as_array(segment.vectors.codes, np.uint8), as_array(segment.vectors.factors, np.float32)
    if padded and len(codes):
        scan(query.scan, scratch.forms, number, padded, codes, factors, bitmap, bounds, block_max)
    else:
        for block in range(segment.blocks):
            block_max[block] = math.inf
            if bitmap[block]:
                for lane in range(BLOCK_ROWS):
                    bounds[block * BLOCK_ROWS + lane] = math.inf


@inlined_helper
def _blocks_of(segments: Segments, address: int) -> tuple[int, int, int]:
    """Returns a partition's segment number, and where its blocks start and stop there."""
    number, partition = split_address(address)
    first_blocks = as_array(segments[number].vectors.partitions.first_blocks, np.int64)
    return number, first_blocks[partition], first_blocks[partition + 1]


@inlined_helper
def _prefetch_partition(segments: Segments, address: int, padded: int) -> None:
    """Starts loading a partition's first block. The scan itself fetches each of the others ahead."""
    number, start, _ = _blocks_of(segments, address)
    partitions, code_bytes = segments[number].vectors.partitions, padded // 8 * BLOCK_ROWS
    for byte in range(0, code_bytes, CACHE_LINE):
        prefetch(as_array(partitions.codes, np.uint8), start * code_bytes + byte)
    for index in range(0, 2 * BLOCK_ROWS, CACHE_LINE // 4):
        prefetch(as_array(partitions.factors, np.float32), start * 2 * BLOCK_ROWS + index)


@inlined_helper
def _scan_partition(
    segments: Segments, address: int, query: VectorQuery, scratch: VectorScratch, first: int
) -> None:
    """Scans all of a partition's slots, as the scanned blocks from `first` on."""
    number, start, stop = _blocks_of(segments, address)
    file, partitions = segments[number].file, segments[number].vectors.partitions
    scanned, padded = scratch.scanned, query.rotation.shape[1]
    low, high = start * BLOCK_ROWS, stop * BLOCK_ROWS
    codes = as_array(partitions.codes, np.uint8)[low * padded // 8 : high * padded // 8]
    factors = as_array(partitions.factors, np.float32)[2 * low : 2 * high]
    verify(file, codes)
    verify(file, factors)
    verify(file, as_array(partitions.rows, np.int32)[low:high])
    bitmap = scanned.unvisited[first : first + stop - start]
    for block in range(stop - start):
        bitmap[block], scanned.origins[first + block] = -1, row_address(number, low + block * BLOCK_ROWS)
    bounds, block_max = scanned.bounds[first * BLOCK_ROWS :], scanned.block_max[first:]
    scan(query.scan, scratch.forms, number, padded, codes, factors, bitmap, bounds, block_max)


@helper
def _limits(segments: Segments, readable: Int64s) -> tuple[float, float]:
    """Returns the fewest blocks of partitions to read, and how many cost as much as scanning their rows."""
    fewest, readable_blocks = 0.0, 0
    for number in range(len(segments)):
        segment = segments[number]
        if partition_count(segment):
            blocks = as_array(segment.vectors.partitions.first_blocks, np.int64)[-1]
            fewest += MIN_PARTITIONS * blocks / math.sqrt(partition_count(segment))
            for bits in readable[segment.first_block : segment.first_block + segment.blocks]:
                readable_blocks += bits != 0
    return fewest, readable_blocks / PARTITION_COST


@helper
def _search_partitions(
    segments: Segments, readable: Int64s, query: VectorQuery, scratch: VectorScratch, top: TopK
) -> tuple[bool, int, int]:
    """Reads partitions, nearest first, until `top` has stood still for long enough.

    It gives up, or does not start, if scanning the readable rows is the quicker way. That happens under a
    narrow filter, and where the nearest rows are spread evenly. Returns whether it finished, the blocks that
    it scanned and the rows that it visited.
    """
    padded, addresses, forms = query.rotation.shape[1], scratch.order.addresses, scratch.forms
    goal, budget = _limits(segments, readable)  # like all amounts here, in blocks
    if not 0 < goal <= budget:
        return False, 0, 0
    count = order_partitions(segments, forms, padded, scratch.order)
    patience = max(_PATIENCE_TIMES_K / len(top), _MIN_PATIENCE)
    at, read, visited, step = 0, 0, 0, goal / patience
    while read < goal <= budget and at < count:
        blocks = 0
        while blocks < step and at < count:
            _, start, stop = _blocks_of(segments, addresses[at])
            if stop - start > budget:  # many rows have the same vector
                return False, read + blocks, visited
            _prefetch_partition(segments, addresses[min(at + 1, count - 1)], padded)
            _scan_partition(segments, addresses[at], query, scratch, blocks)
            at, blocks = at + 1, blocks + stop - start
        new, collected = visit(segments, query.vector, forms, padded, scratch.scanned, blocks, True, top)
        if collected or not is_full(top):
            goal = max(goal, patience * (read + blocks / 2))
        read, visited = read + blocks, visited + new
        step = min(read / 4, goal - read)
    return read >= goal, read, visited


@kernel
def top_by_vector(
    segments: Segments, readable: Int64s, query: VectorQuery, scratch: VectorScratch, top: TopK
) -> tuple[int, int]:
    """Fills `top` with the nearest rows in the bitmap `readable`. Give it room for at least MIN_DEPTH.

    Returns how many blocks it put through the scan, and how many rows it visited after that.
    """
    clear(top, query.min_cosine)
    padded = query.rotation.shape[1]
    for block in range(len(readable)):
        scratch.scanned.pending[block] = readable[block]
    partitions_sufficed, read, visited = False, 0, 0
    if padded:
        fill_forms(segments, query.vector, query.rotation, scratch.forms)
        partitions_sufficed, read, visited = _search_partitions(segments, readable, query, scratch, top)
    blocks = 0
    for number in range(len(segments)):
        if not (partitions_sufficed and partition_count(segments[number])):
            _scan_rows(segments, number, query, scratch, blocks)
            blocks += segments[number].blocks
    new, _ = visit(segments, query.vector, scratch.forms, padded, scratch.scanned, blocks, False, top)
    finish(segments, top)
    return read + blocks, visited + new
