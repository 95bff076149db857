"""Orders the partitions of a snapshot by how near their centres are to a query."""

from typing import NamedTuple

import numpy as np

from ragward.kernels.arrays import Float32sOut, Int64sOut
from ragward.kernels.bounds import QueryForms, fine_bound
from ragward.kernels.intrinsics import as_array
from ragward.kernels.jit import helper, inlined_helper
from ragward.kernels.segments import Segments, SegmentView, row_address

_BUCKETS = 1024  # for a counting sort, since centres that score nearly the same may come in any order


class PartitionOrder(NamedTuple):
    addresses: Int64sOut  # nearest first: a partition's number, below its segment's as in a row address
    scores: Float32sOut  # of the centres, as they are stored
    bucket_starts: Int64sOut

    @staticmethod
    def allocate(blocks: int) -> "PartitionOrder":
        """Makes room for a snapshot, which has no more partitions than blocks of rows."""
        return PartitionOrder(
            addresses=np.empty(blocks, np.int64),
            scores=np.empty(blocks, np.float32),
            bucket_starts=np.empty(_BUCKETS + 1, np.int64),
        )


@inlined_helper
def partition_count(segment: SegmentView) -> int:
    return max(len(as_array(segment.vectors.partitions.first_blocks, np.int64)) - 1, 0)


@helper
def order_partitions(segments: Segments, forms: QueryForms, padded: int, order: PartitionOrder) -> int:
    """Fills `order.addresses`, and returns how many partitions there are."""
    scores, starts, count = order.scores, order.bucket_starts, 0
    lowest, highest = 2.0, -2.0
    for number in range(len(segments)):
        codes = as_array(segments[number].vectors.partitions.centre_codes, np.uint8)
        factors = as_array(segments[number].vectors.partitions.centre_factors, np.float32)
        levels = forms.levels[number * padded : (number + 1) * padded]
        for partition in range(partition_count(segments[number])):
            score = fine_bound(codes, factors, partition, levels, forms.fine_queries[number], False)
            scores[count] = score = min(score, 2.0) if score > -2 else -2.0  # the file may be damaged
            lowest, highest, count = min(lowest, score), max(highest, score), count + 1

    per_bucket = (_BUCKETS - 1) / (highest - lowest + 1e-5)
    for bucket in range(_BUCKETS + 1):
        starts[bucket] = 0
    for score in scores[:count]:
        starts[int(max(highest - score, 0) * per_bucket) + 1] += 1
    for bucket in range(_BUCKETS):
        starts[bucket + 1] += starts[bucket]
    at = 0
    for number in range(len(segments)):
        for partition in range(partition_count(segments[number])):
            bucket = int(max(highest - scores[at], 0) * per_bucket)
            order.addresses[starts[bucket]] = row_address(number, partition)
            starts[bucket] += 1
            at += 1
    return count
