"""Which segments to rewrite as one. docs/storage.md gives the tiers and the write amplification."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from ragward.kernels.tokens import MAX_ROWS
from ragward.stores.embedded.manifest import SegmentInfo

LARGE_BYTES = 2**24
MAX_BYTES = 2**32  # of a merged segment, since wiping one document rewrites all of its segment

# Where each tier ends, and how many of its segments are merged. A tiny merge is nearly all overhead, so it
# takes more. A search spends little on each large segment, and merging those takes long.
FAN_INS = {2**15: 8, 2**18: 8, 2**20: 4, 2**22: 4, LARGE_BYTES: 4, 2**28: 16, MAX_BYTES: 16}

_MAX_SMALL_SEGMENTS = 32  # the small tiers hold at most 23 while merges keep up


def next_merge(segments: Sequence[SegmentInfo], *, large: bool = False) -> list[SegmentInfo]:
    """Returns a segment that is over a third dead, or enough segments of one tier, or none.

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
    return []


def next_compaction(segments: Sequence[SegmentInfo]) -> list[SegmentInfo]:
    """Returns the segments that hold anything dead, and as many others as are worth merging with them.

    A large segment with nothing dead is rewritten only if it grows by a quarter.
    """
    chosen = _fitting(sorted(segments, key=lambda info: (not info.dead_bytes, info.estimated_bytes)))
    while chosen and not chosen[-1].dead_bytes and is_large(chosen[-1]):
        if 4 * sum(map(_live_bytes, chosen[:-1])) >= chosen[-1].estimated_bytes:
            break
        chosen.pop()
    return chosen if len(chosen) > 1 or any(info.dead_bytes for info in chosen) else []


def is_backlogged(segments: Sequence[SegmentInfo]) -> bool:
    """Tells whether so many small segments wait to be merged that a writer should add no more."""
    return sum(not is_large(info) for info in segments) > _MAX_SMALL_SEGMENTS


def is_large(info: SegmentInfo) -> bool:
    return _live_bytes(info) >= LARGE_BYTES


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
