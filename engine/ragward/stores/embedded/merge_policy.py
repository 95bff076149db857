"""Which segments to rewrite as one. docs/storage.md gives the tiers and the write amplification."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from ragward.kernels.tokens import MAX_ROWS
from ragward.stores.embedded.manifest import SegmentInfo

# Tiers grow by their fan-in. A search spends little on each large segment, and merging those takes long.
SMALL_FAN_IN, LARGE_FAN_IN = 4, 16
LARGE_WEIGHT = 2**24
MAX_WEIGHT = 2**32  # of a merged segment, since wiping one document rewrites all of its segment

_SMALLEST_TIER = 2**14
_MAX_SMALL_SEGMENTS = 8 * SMALL_FAN_IN


def next_merge(segments: Sequence[SegmentInfo], *, large: bool = False) -> list[SegmentInfo]:
    """Returns a segment that is over a third dead, or enough segments of one tier, or none.

    The tiers of large segments count only with `large`.
    """
    tiers: defaultdict[int, list[SegmentInfo]] = defaultdict(list)
    for info in segments:
        if 3 * info.dead_weight > info.weight:
            return [info]
        if not is_large(info) or (large and _live_weight(info) <= MAX_WEIGHT // 2):
            tiers[_tier_limit(_live_weight(info))].append(info)
    for limit, tier in sorted(tiers.items()):
        fan_in = SMALL_FAN_IN if limit <= LARGE_WEIGHT else LARGE_FAN_IN
        if len(tier) >= fan_in and len(chosen := _fitting(tier[:fan_in])) > 1:
            return chosen
    return []


def next_compaction(segments: Sequence[SegmentInfo]) -> list[SegmentInfo]:
    """Returns the segments that hold anything dead, and as many others as are worth merging with them.

    A large segment with nothing dead is rewritten only if it grows by a quarter.
    """
    chosen = _fitting(sorted(segments, key=lambda info: (not info.dead_weight, info.weight)))
    while chosen and not chosen[-1].dead_weight and is_large(chosen[-1]):
        if 4 * sum(map(_live_weight, chosen[:-1])) >= chosen[-1].weight:
            break
        chosen.pop()
    return chosen if len(chosen) > 1 or any(info.dead_weight for info in chosen) else []


def is_backlogged(segments: Sequence[SegmentInfo]) -> bool:
    """Tells whether so many small segments wait to be merged that a writer should add no more."""
    return sum(not is_large(info) for info in segments) > _MAX_SMALL_SEGMENTS


def is_large(info: SegmentInfo) -> bool:
    return _live_weight(info) >= LARGE_WEIGHT


def _fitting(segments: Iterable[SegmentInfo]) -> list[SegmentInfo]:
    """Returns the first segment, and each later one that a single segment still has room for."""
    chosen: list[SegmentInfo] = []
    weight = rows = 0
    for info in segments:
        if not chosen or (weight + _live_weight(info) <= MAX_WEIGHT and rows + info.rows <= MAX_ROWS):
            chosen.append(info)
            weight, rows = weight + _live_weight(info), rows + info.rows
    return chosen


def _tier_limit(weight: int) -> int:
    """Returns the weight at which the next tier starts."""
    limit = _SMALLEST_TIER
    while limit <= weight:
        limit *= SMALL_FAN_IN if limit < LARGE_WEIGHT else LARGE_FAN_IN
    return limit


def _live_weight(info: SegmentInfo) -> int:
    return info.weight - info.dead_weight
