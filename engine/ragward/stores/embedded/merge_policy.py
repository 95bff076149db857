"""Which segments to rewrite as one. docs/storage.md gives the tiers and the write amplification."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from ragward.kernels.tokens import MAX_ROWS
from ragward.stores.embedded.manifest import SegmentInfo
from ragward.stores.embedded.segment.partitions import MIN_PARTITIONED_ROWS

LARGE_BYTES = 2**24
MAX_BYTES = 2**32  # of a merged segment, since wiping one document rewrites all of its segment

# Where each tier ends, and how many of its segments are merged. A tiny merge is nearly all overhead, so it
# takes more. A search spends little on each large segment, and merging those takes long.
FAN_INS = {2**15: 8, 2**18: 8, 2**20: 4, 2**22: 4, LARGE_BYTES: 4, 2**28: 16, MAX_BYTES: 16}

# Bulk loads write large segments without partitions. Up to this many rows, a scan costs too little to pay for
# writing them again.
MAX_UNPARTITIONED_ROWS = 2**18

_MAX_SMALL_SEGMENTS = 32  # the small tiers hold at most 23 while merges keep up


def next_merge(segments: Sequence[SegmentInfo], *, large: bool = False) -> list[SegmentInfo]:
    """Returns a segment that is over a third dead, a full tier, the many rows that lack partitions, or none.

    The tiers of large segments count only with `large`.
    """
    tiers: defaultdict[int, list[SegmentInfo]] = defaultdict(list)
    for info in segments:
        if 3 * info.dead_bytes > info.estimated_bytes:
            return [info]
        if not is_large(info) or (large and _live_bytes(info) <= MAX_BYTES // 2):
            tiers[_tier_limit(_live_bytes(info))].append(info)
    for limit, tier in sorted(tiers.items()):
        fan_in = FAN_INS[limit]
        if len(tier) >= fan_in and len(chosen := _fitting(tier[:fan_in])) > 1:
            return chosen
    unpartitioned = [info for info in segments if is_large(info) and not info.is_partitioned]
    if _rows(unpartitioned) > MAX_UNPARTITIONED_ROWS and _gain_partitions(chosen := _fitting(unpartitioned)):
        return chosen
    return []


def next_compaction(segments: Sequence[SegmentInfo]) -> list[SegmentInfo]:
    """Returns the segments that hold anything dead, and as many others as are worth merging with them.

    A large segment with nothing dead is rewritten only if it grows by a quarter, or gains partitions.
    """
    chosen = _fitting(sorted(segments, key=lambda info: (not info.dead_bytes, info.estimated_bytes)))
    while chosen and not chosen[-1].dead_bytes and is_large(chosen[-1]):
        grows = 4 * sum(map(_live_bytes, chosen[:-1])) >= chosen[-1].estimated_bytes
        if grows or _gain_partitions(chosen[-1:]):
            break
        chosen.pop()
    is_due = len(chosen) > 1 or any(info.dead_bytes for info in chosen) or _gain_partitions(chosen)
    return chosen if is_due else []


def is_backlogged(segments: Sequence[SegmentInfo]) -> bool:
    """Tells whether so many small segments wait to be merged that a writer should add no more."""
    return sum(not is_large(info) for info in segments) > _MAX_SMALL_SEGMENTS


def is_large(info: SegmentInfo) -> bool:
    return _live_bytes(info) >= LARGE_BYTES


def _gain_partitions(segments: Sequence[SegmentInfo]) -> bool:
    """Tells whether these lack partitions, and would have them once they were rewritten as one."""
    return _rows(segments) >= MIN_PARTITIONED_ROWS and not any(info.is_partitioned for info in segments)


def _rows(segments: Sequence[SegmentInfo]) -> int:
    return sum(info.rows for info in segments)


def _fitting(segments: Iterable[SegmentInfo]) -> list[SegmentInfo]:
    """Returns the first segment, and each later one that a single segment still has room for."""
    chosen: list[SegmentInfo] = []
    estimated_bytes = rows = 0
    for info in segments:
        if not chosen or (estimated_bytes + _live_bytes(info) <= MAX_BYTES and rows + info.rows <= MAX_ROWS):
            chosen.append(info)
            estimated_bytes, rows = estimated_bytes + _live_bytes(info), rows + info.rows
    return chosen


def _tier_limit(estimated_bytes: int) -> int:
    """Returns the size at which the next tier starts."""
    return next(limit for limit in FAN_INS if estimated_bytes < limit)


def _live_bytes(info: SegmentInfo) -> int:
    return info.estimated_bytes - info.dead_bytes
