"""Which segments to rewrite as one."""

from collections import defaultdict
from collections.abc import Sequence

from ragward.stores.embedded.manifest import Listing

FAN_IN = 4
_LOWEST_TIER_BITS = 14

# A search spends so little on each segment of this weight that merging them would gain nothing.
SETTLED_WEIGHT = 2**24
_MAX_COMPACTED_WEIGHT = 2**27  # a merge holds its documents in memory


def next_merge(listings: Sequence[Listing]) -> list[Listing]:
    """A segment that is over a third dead, or enough of one tier; or none."""
    tiers: defaultdict[int, list[Listing]] = defaultdict(list)
    for listing in listings:
        if 3 * listing.dead_weight > listing.weight:
            return [listing]
        if (weight := _live_weight(listing)) < SETTLED_WEIGHT:
            tier = tiers[((weight >> _LOWEST_TIER_BITS).bit_length() + 1) // 2]
            tier.append(listing)
            if len(tier) == FAN_IN:
                return tier
    return []


def next_compaction(listings: Sequence[Listing]) -> list[Listing]:
    """Some of the segments that hold anything dead or are small; none once that would change nothing."""
    chosen: list[Listing] = []
    room = _MAX_COMPACTED_WEIGHT
    for listing in sorted(listings, key=lambda listing: (not listing.dead_weight, listing.weight)):
        if (listing.dead_weight or listing.weight < SETTLED_WEIGHT) and (
            not chosen or _live_weight(listing) <= room
        ):
            chosen.append(listing)
            room -= _live_weight(listing)
    return chosen if len(chosen) > 1 or any(listing.dead_weight for listing in chosen) else []


def _live_weight(listing: Listing) -> int:
    return listing.weight - listing.dead_weight
