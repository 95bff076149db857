"""Shares something scarce, such as threads or requests in flight, among tenants.

A *turn* is the right to use one unit of it. Work cannot be interrupted, so it is not enough to choose well
who goes next: one tenant's slow calls may hold every turn. A tenant below its share therefore starts at once,
beyond the usual number, and the one above its share starts no more until the excess has drained.
"""

import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Generic, Protocol, TypeVar

from ragward.model.context import current_context
from ragward.model.errors import MissingContextError

Item = TypeVar("Item")


class Waiter(Protocol):
    """An event of `threading` or `asyncio`, which is set when its turn begins."""

    def set(self) -> None: ...
    def is_set(self) -> bool: ...


class FairQueue:
    """Gives out `size` turns, first to the tenant that holds fewest. It is not thread-safe.

    A tenant's share is `size` divided by the tenants present, and at least 1. No tenant holds more than
    `most` gives for it, and all together no more than `overflow` times `size`. One tenant's waiters keep
    their order.
    """

    def __init__(self, size: int, *, most: Callable[[str], int] | None = None, overflow: int = 1) -> None:
        self._size, self._most, self.ceiling = size, most or (lambda _: size), overflow * size
        self._held = Counter[str]()  # has every tenant that holds a turn or waits for one
        self._waiting: dict[str, dict[Waiter, None]] = {}
        self._in_use = 0

    def join(self, tenant: str, waiter: Waiter) -> None:
        self._held.setdefault(tenant, 0)
        self._waiting.setdefault(tenant, {})[waiter] = None
        self._grant()

    def leave(self, tenant: str, waiter: Waiter) -> None:
        """Ends a turn, or the wait for one."""
        line = self._waiting.pop(tenant, {})
        line.pop(waiter, None)
        if waiter.is_set():
            self._held[tenant] -= 1
            self._in_use -= 1
        if line:
            self._waiting[tenant] = line  # at the end, so that tenants who hold equally many alternate
        elif not self._held[tenant]:
            del self._held[tenant]
        self._grant()

    def _grant(self) -> None:
        while self._waiting and self._in_use < self.ceiling:
            share = self._size if self._in_use < self._size else max(self._size // len(self._held), 1)
            below = (each for each in self._waiting if self._held[each] < min(share, self._most(each)))
            if (tenant := min(below, key=self._held.__getitem__, default=None)) is None:
                return
            line = self._waiting[tenant]
            del line[waiter := next(iter(line))]
            if not line:
                del self._waiting[tenant]
            self._held[tenant] += 1
            self._in_use += 1
            waiter.set()


class FairSemaphore:
    """A `FairQueue` for threads, each of which counts for its ambient tenant."""

    def __init__(self, size: int, *, overflow: int = 1) -> None:
        self._queue, self._lock = FairQueue(size, overflow=overflow), threading.Lock()

    @contextmanager
    def turn(self) -> Iterator[None]:
        tenant, waiter = ambient_tenant(), threading.Event()
        try:
            with self._lock:
                self._queue.join(tenant, waiter)
            waiter.wait()
            yield
        finally:
            with self._lock:
                self._queue.leave(tenant, waiter)


class RoundRobin(Generic[Item]):
    """A queue whose items come out by turns of the tenants that put them in. It is not thread-safe."""

    def __init__(self) -> None:
        self._lines: dict[str, deque[Item]] = {}

    def append(self, item: Item) -> None:
        self._lines.setdefault(ambient_tenant(), deque()).append(item)

    def popleft(self) -> Item:
        line = self._lines.pop(tenant := next(iter(self._lines)))
        if len(line) > 1:
            self._lines[tenant] = line
        return line.popleft()

    def __bool__(self) -> bool:
        return bool(self._lines)

    def __iter__(self) -> Iterator[Item]:
        return chain.from_iterable(self._lines.values())


def ambient_tenant() -> str:
    """Returns the context's tenant, or "". So calls outside any context are charged as one tenant."""
    try:
        return current_context().tenant
    except MissingContextError:
        return ""
