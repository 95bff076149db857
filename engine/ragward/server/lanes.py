"""Bounded pools of threads. Each kind of work has its own, so that none waits behind another."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from threading import Lock, Thread
from typing import Any, Generic, TypeVar
from weakref import WeakValueDictionary

from ragward.model.context import CancellationToken, ambient_cancellation
from ragward.server.errors import Refusal
from ragward.server.threads import Threads

Result = TypeVar("Result")


class _Job(Generic[Result]):
    """It wakes the loop directly. An executor's pair of chained futures costs a quarter of a search."""

    started = False
    _outcome: tuple[Callable[[Any], None], object] | None = None

    def __init__(self, work: Callable[[], Result]) -> None:
        self.cancellation = CancellationToken()
        self._work, self._context = work, copy_context()
        self._context.run(ambient_cancellation.set, self.cancellation)
        self.loop = asyncio.get_running_loop()
        self.future: asyncio.Future[Result] = self.loop.create_future()

    def run(self) -> None:
        self.started = True
        if self.cancellation.cancelled:
            return
        try:
            self._outcome = self.future.set_result, self._context.run(self._work)
        except Exception as error:
            self._outcome = self.future.set_exception, error

    def report(self) -> None:
        if self._outcome:
            with suppress(RuntimeError):  # the loop has closed
                self.loop.call_soon_threadsafe(self.settle, *self._outcome)

    def settle(self, setter: Callable[[Any], None], outcome: object) -> None:
        if not self.future.done():
            setter(outcome)


class Lane:
    """Work has to end within `seconds`."""

    def __init__(self, name: str, threads: int, capacity: int, seconds: float) -> None:
        self.seconds = seconds
        self._name, self._size, self._capacity = name, threads, capacity
        self._threads = Threads(name, threads)
        self._held: dict[str, int] = {}
        self._total, self._lock = 0, Lock()

    def enter(self, tenant: str) -> None:
        """Takes a place, before the body is read. `leave` gives it back."""
        with self._lock:
            held = self._held.get(tenant, 0)
            if 2 * held >= self._capacity:
                raise Refusal(429, "too_many_requests", f"this tenant has {held:,} {self._name} in progress")
            if self._total >= self._capacity:
                raise self._overloaded()
            self._held[tenant] = held + 1
            self._total += 1

    def leave(self, tenant: str) -> None:
        with self._lock:
            self._total -= 1
            if (held := self._held.pop(tenant)) > 1:
                self._held[tenant] = held - 1

    @property
    def is_crowded(self) -> bool:
        """Whether over half of the threads are spoken for, so that work may soon have to wait."""
        return self._total > max(self._size // 2, 1)

    def run_here(self, work: Callable[..., Result], *args: object) -> Result:
        """For a thread other than the loop's, which must see to the time itself. It may raise `Busy`."""
        return self._threads.run_here(work, *args)

    async def run(self, work: Callable[[], Result], tenant: str = "") -> Result:
        if len(self._threads.waiting) >= self._capacity:  # jobs that timed out stay while the threads hang
            raise self._overloaded()
        job = _Job(work)
        timer = job.loop.call_later(self.seconds, self._expire, job)
        try:
            self._threads.submit(job)  # last, since the thread will want the GIL
            return await job.future
        finally:
            timer.cancel()
            job.cancellation.cancel()  # work that is still going stops at its next step

    def timed_out(self) -> Refusal:
        return Refusal(503, "timeout", f"the work was not done in {self.seconds:g} seconds")

    def close(self) -> list[Thread]:
        """Returns the threads, which are ending. Later work gets new ones."""
        closing, self._threads = self._threads, Threads(self._name, self._size)
        return closing.close()

    def _expire(self, job: _Job[Any]) -> None:
        job.settle(job.future.set_exception, self.timed_out())

    def _overloaded(self) -> Refusal:
        return Refusal(503, "overloaded", f"the server has too many {self._name} in progress")


class BulkLane(Lane):
    """Its work may last hours. So it only has to start in time, and a tenant gets half of the threads."""

    def __init__(self, name: str, threads: int, capacity: int, seconds: float) -> None:
        super().__init__(name, threads, capacity, seconds)
        self._shares = WeakValueDictionary[str, asyncio.Semaphore]()

    async def run(self, work: Callable[[], Result], tenant: str = "") -> Result:
        share = self._shares.setdefault(tenant, asyncio.Semaphore(max(self._size // 2, 1)))
        try:
            async with asyncio.timeout(self.seconds):
                await share.acquire()
        except TimeoutError:
            raise self.timed_out() from None
        try:
            return await super().run(work)
        finally:
            share.release()

    def timed_out(self) -> Refusal:
        return Refusal(503, "timeout", f"no thread was free to start the work in {self.seconds:g} seconds")

    def _expire(self, job: _Job[Any]) -> None:
        if not job.started:
            super()._expire(job)
