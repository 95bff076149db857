"""Tells which tenants' requests keep the processor from other tenants.

Fair turns are enough for requests that wait. Those that compute slow all others down however the threads
are shared, above all through the GIL, so fewer of them may run at once.
"""

import time
from math import exp
from typing import NamedTuple

COSTLY_SECONDS = 0.1  # of a thread's processor time: far more than a search takes with a usual local model
BUSY_CORES = 0.25  # well under the one core that a single thread can keep, even on a loaded machine
_MEMORY_SECONDS, _LOAD_SECONDS = 60, 1
_NEWEST_WEIGHT = 0.25


class _Cost(NamedTuple):
    mean: float  # the moving mean of a request's processor time
    load: float  # the cores that the requests kept busy, as of `time`
    time: float

    def load_at(self, now: float) -> float:
        return self.load * exp((self.time - now) / _LOAD_SECONDS)


class Costs:
    """Knows the processor time of each recent tenant's requests. It is not thread-safe."""

    def __init__(self) -> None:
        self._recent: dict[str, _Cost] = {}  # the oldest is first

    def note(self, tenant: str, seconds: float) -> None:
        now = time.monotonic()
        last = self._recent.pop(tenant, _Cost(seconds, 0, now))
        mean = last.mean + _NEWEST_WEIGHT * (seconds - last.mean)
        self._recent[tenant] = _Cost(mean, last.load_at(now) + seconds / _LOAD_SECONDS, now)
        while self._recent[oldest := next(iter(self._recent))].time < now - _MEMORY_SECONDS:
            del self._recent[oldest]

    def is_in_the_way(self, tenant: str) -> bool:
        """Says whether the tenant's requests are costly, while those of another recent one are not."""
        is_costly = tenant in self._recent and self._recent[tenant].mean >= COSTLY_SECONDS
        return is_costly and any(each.mean < COSTLY_SECONDS for each in self._recent.values())

    def is_busy_among_others(self, tenant: str) -> bool:
        """Says whether the tenant's requests add up to much work just now, and another is recent."""
        cost = self._recent.get(tenant)
        return cost is not None and len(self._recent) > 1 and cost.load_at(time.monotonic()) >= BUSY_CORES
