"""Which segments to rewrite as one."""

from collections import defaultdict
from collections.abc import Sequence

from ragward.stores.embedded.manifest import SegmentInfo

FAN_IN = 4
_LOWEST_TIER_BITS = 14
_MAX_UNSETTLED = 8 * FAN_IN

# A search spends so little on each segment of this weight that merging them would gain nothing.
SETTLED_WEIGHT = 2**24
_MAX_COMPACTED_WEIGHT = 2**27  # a merge holds its documents in memory


def next_merge(segments: Sequence[SegmentInfo]) -> list[SegmentInfo]:
    """Returns a segment that is over a third dead, or enough segments of one tier, or none."""
    tiers: defaultdict[int, list[SegmentInfo]] = defaultdict(list)
    for info in segments:
        if 3 * info.dead_weight > info.weight:
            return [info]
        if (weight := _live_weight(info)) < SETTLED_WEIGHT:
            tier = tiers[((weight >> _LOWEST_TIER_BITS).bit_length() + 1) // 2]
            tier.append(info)
            if len(tier) == FAN_IN:
                return tier
    return []


def next_compaction(segments: Sequence[SegmentInfo]) -> list[SegmentInfo]:
    """Returns some segments that hold anything dead or are small; none if that would change nothing."""
    chosen: list[SegmentInfo] = []
    room = _MAX_COMPACTED_WEIGHT
    for info in sorted(segments, key=lambda info: (not info.dead_weight, info.weight)):
        if (info.dead_weight or info.weight < SETTLED_WEIGHT) and (not chosen or _live_weight(info) <= room):
            chosen.append(info)
            room -= _live_weight(info)
    return chosen if len(chosen) > 1 or any(info.dead_weight for info in chosen) else []


def is_backlogged(segments: Sequence[SegmentInfo]) -> bool:
    """Tells whether so many segments wait to be merged that a writer should add no more."""
    return sum(_live_weight(info) < SETTLED_WEIGHT for info in segments) > _MAX_UNSETTLED


def _live_weight(info: SegmentInfo) -> int:
    return info.weight - info.dead_weight
