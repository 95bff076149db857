"""Bounded pools of worker threads. Each kind of work has its own, so that no kind waits behind another."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from ragward.model.context import CancellationToken, ambient_cancellation
from ragward.server.errors import Refusal

Result = TypeVar("Result")


class WorkerPool:
    """Runs blocking work on at most `threads` threads, for at most `capacity` requests at a time.

    Work must end within `seconds`, which include its wait for a thread. Call it from the event loop only.
    """

    _timeout_message = "the work was not done in {:g} seconds"

    def __init__(self, name: str, threads: int, capacity: int, seconds: float) -> None:
        self._name, self._threads, self._capacity, self._seconds = name, threads, capacity, seconds
        self._slots_by_tenant = Counter[str]()
        self._slots_taken = self._waiting = 0
        self._unfinished: set[Future[Any]] = set()
        self._open()

    @contextmanager
    def slot(self, tenant: str) -> Iterator[None]:
        """Counts a request as in progress. It is refused if the pool is full, or its tenant has half."""
        taken = self._slots_by_tenant[tenant]
        if 2 * taken >= self._capacity:
            raise Refusal(429, "too_many_requests", f"this tenant has {taken:,} {self._name} in progress")
        if self._slots_taken >= self._capacity:
            raise self._overloaded()
        self._slots_by_tenant[tenant] += 1
        self._slots_taken += 1
        try:
            yield
        finally:
            self._slots_taken -= 1
            self._slots_by_tenant[tenant] -= 1
            if not self._slots_by_tenant[tenant]:
                del self._slots_by_tenant[tenant]

    @asynccontextmanager
    async def deadline(self) -> AsyncIterator[None]:
        """Cancels the block when the pool's time is up, and raises a 503."""
        try:
            async with asyncio.timeout(self._seconds) as timeout:
                yield
        except TimeoutError:
            if not timeout.expired():  # the work raised it
                raise
            raise Refusal(503, "timeout", self._timeout_message.format(self._seconds)) from None

    async def run(self, work: Callable[[], Result], tenant: str = "") -> Result:
        """Returns the result of `work`. After a timeout, work that has started stops at its next step."""
        async with self.deadline():
            await self._reserve_thread()
            return await self._run_on_reserved_thread(work)

    def close(self) -> list[Future[Any]]:
        """Ends the threads, and returns the work that is still running. Later work gets new threads."""
        self._executor.shutdown(wait=False)
        self._open()
        return list(self._unfinished)

    def _open(self) -> None:
        self._executor = ThreadPoolExecutor(self._threads, self._name)
        self._free_threads = asyncio.Semaphore(self._threads)

    async def _reserve_thread(self) -> None:
        """Waits here, since the executor's queue would keep abandoned work while its threads hang."""
        if self._waiting >= self._capacity:
            raise self._overloaded()
        self._waiting += 1
        try:
            await self._free_threads.acquire()
        finally:
            self._waiting -= 1

    async def _run_on_reserved_thread(self, work: Callable[[], Result]) -> Result:
        cancellation, variables = CancellationToken(), copy_context()
        variables.run(ambient_cancellation.set, cancellation)
        try:
            future = self._executor.submit(variables.run, work)
        except RuntimeError:  # the system has no thread to give
            cancellation.cancel()
            self._free_threads.release()
            raise self._overloaded() from None
        self._unfinished.add(future)
        future.add_done_callback(partial(self._finished, asyncio.get_running_loop(), self._free_threads))
        try:
            return await asyncio.wrap_future(future)
        finally:
            cancellation.cancel()

    def _finished(self, loop: asyncio.AbstractEventLoop, free: asyncio.Semaphore, work: Future[Any]) -> None:
        self._unfinished.discard(work)
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(free.release)

    def _overloaded(self) -> Refusal:
        return Refusal(503, "overloaded", f"the server has too many {self._name} in progress")


class IndexingPool(WorkerPool):
    """Runs work that may last hours. It only has to start in time, and a tenant gets half the threads."""

    _timeout_message = "no thread was free to start the work in {:g} seconds"

    def __init__(self, name: str, threads: int, capacity: int, seconds: float) -> None:
        super().__init__(name, threads, capacity, seconds)
        self._shares = WeakValueDictionary[str, asyncio.Semaphore]()

    async def run(self, work: Callable[[], Result], tenant: str = "") -> Result:
        share = self._shares.setdefault(tenant, asyncio.Semaphore(max(self._threads // 2, 1)))
        async with self.deadline():
            await share.acquire()
        try:
            async with self.deadline():
                await self._reserve_thread()
            return await self._run_on_reserved_thread(work)
        finally:
            share.release()
