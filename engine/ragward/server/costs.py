"""Tells which tenants' requests keep the processor from other tenants.

Fair turns are enough for requests that wait. Those that compute slow all others down however the threads
are shared, above all through the GIL, so fewer of them may run at once.
"""

import time

COSTLY_SECONDS = 0.1  # of a thread's processor time: far more than a search takes with a usual local model
_MEMORY_SECONDS = 60
_NEWEST_WEIGHT = 0.25


class Costs:
    """Has a moving mean of the processor time of each recent tenant's requests. It is not thread-safe."""

    def __init__(self) -> None:
        self._recent: dict[str, tuple[float, float]] = {}  # each mean and its expiry, soonest first

    def note(self, tenant: str, seconds: float) -> None:
        now = time.monotonic()
        mean, _ = self._recent.pop(tenant, (seconds, now))
        self._recent[tenant] = mean + _NEWEST_WEIGHT * (seconds - mean), now + _MEMORY_SECONDS
        while self._recent[oldest := next(iter(self._recent))][1] < now:
            del self._recent[oldest]

    def is_in_the_way(self, tenant: str) -> bool:
        """Says whether the tenant's requests are costly, while those of another recent one are not."""
        is_costly = tenant in self._recent and self._recent[tenant][0] >= COSTLY_SECONDS
        return is_costly and any(mean < COSTLY_SECONDS for mean, _ in self._recent.values())
