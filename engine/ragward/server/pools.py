"""Bounded pools of worker threads. No kind of work waits behind another, and no tenant behind another."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import copy_context
from functools import partial
from time import thread_time
from typing import Any, TypeVar

from ragward.model.context import CancellationToken, ambient_cancellation
from ragward.model.fairness import FairQueue
from ragward.model.threads import usable_cores
from ragward.server.costs import Costs
from ragward.server.errors import Refusal

Result = TypeVar("Result")
EndTurn = Callable[[], None]


class WorkerPool:
    """Runs blocking work for at most `capacity` requests at a time, on `threads` that a `FairQueue` shares.

    Work must end within `seconds`, which include its wait for a thread. Call it from the event loop only.
    """

    _timeout_message = "the work was not done in {:g} seconds"
    _overflow = 4

    def __init__(self, name: str, threads: int, capacity: int, seconds: float) -> None:
        self._name, self._threads, self._capacity, self._seconds = name, threads, capacity, seconds
        self._costs, self._cores = Costs(), usable_cores()
        self._slots_by_tenant = Counter[str]()
        self._slots_taken = self._waiting = 0
        self._unfinished: set[Future[Any]] = set()
        self._open()

    @contextmanager
    def slot(self, tenant: str) -> Iterator[None]:
        """Counts a request as in progress. It is refused if its tenant holds as many slots as are free.

        So one tenant gets half of them, and each further busy one leaves half of the rest.
        """
        taken, free = self._slots_by_tenant[tenant], self._capacity - self._slots_taken
        if taken >= max(free, 1):
            raise Refusal(429, "too_many_requests", f"this tenant has {taken:,} {self._name} in progress")
        if not free:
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
            return await self._run_in_turn(work, tenant, await self._begin_turn(tenant))

    @asynccontextmanager
    async def turn(self, tenant: str) -> AsyncIterator[None]:
        """Counts the block as one of the tenant's threads, under the deadline, for work that has its own."""
        async with self.deadline():
            end_turn = await self._begin_turn(tenant)
            try:
                yield
            finally:
                end_turn()

    def close(self) -> list[Future[Any]]:
        """Ends the threads, and returns the work that is still running. Later work gets new threads."""
        self._executor.shutdown(wait=False)
        self._open()
        return list(self._unfinished)

    def _open(self) -> None:
        self._queue = FairQueue(self._threads, most=self._threads_of, overflow=self._overflow)
        self._executor = ThreadPoolExecutor(self._queue.ceiling, self._name)

    def _threads_of(self, tenant: str) -> int:
        if self._costs.is_in_the_way(tenant):
            return max(min(self._threads, self._cores) // 4, 1)
        if self._costs.is_busy_among_others(tenant):
            return max(min(self._threads, self._cores // 2), 1)
        return self._threads

    async def _begin_turn(self, tenant: str) -> EndTurn:
        """Waits here, since the executor's queue would keep abandoned work while its threads hang."""
        if self._waiting >= self._capacity:
            raise self._overloaded()
        waiter = asyncio.Event()
        end_turn = partial(self._queue.leave, tenant, waiter)
        self._queue.join(tenant, waiter)
        self._waiting += 1
        try:
            await waiter.wait()
        except BaseException:
            end_turn()
            raise
        finally:
            self._waiting -= 1
        return end_turn

    async def _run_in_turn(self, work: Callable[[], Result], tenant: str, end_turn: EndTurn) -> Result:
        """Ends the turn when the thread is free again, which may be long after a timeout."""
        cancellation, variables = CancellationToken(), copy_context()
        variables.run(ambient_cancellation.set, cancellation)
        seconds = 0.0

        def timed() -> Result:
            nonlocal seconds
            started = thread_time()
            try:
                return variables.run(work)
            finally:
                seconds = thread_time() - started

        def end() -> None:
            self._costs.note(tenant, seconds)
            end_turn()

        try:
            future = self._executor.submit(timed)
        except RuntimeError:  # the system has no thread to give
            cancellation.cancel()
            end_turn()
            raise self._overloaded() from None
        self._unfinished.add(future)
        future.add_done_callback(partial(self._finished, asyncio.get_running_loop(), end))
        try:
            return await asyncio.wrap_future(future)
        finally:
            cancellation.cancel()

    def _finished(self, loop: asyncio.AbstractEventLoop, end_turn: EndTurn, work: Future[Any]) -> None:
        self._unfinished.discard(work)
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(end_turn)

    def _overloaded(self) -> Refusal:
        return Refusal(503, "overloaded", f"the server has too many {self._name} in progress")


class IndexingPool(WorkerPool):
    """Runs work that may last hours. It only has to start in time, and a tenant gets half the threads."""

    _timeout_message = "no thread was free to start the work in {:g} seconds"
    _overflow = 2  # each thread may hold two groups of documents, or a reader's process

    async def run(self, work: Callable[[], Result], tenant: str = "") -> Result:
        async with self.deadline():
            end_turn = await self._begin_turn(tenant)
        return await self._run_in_turn(work, tenant, end_turn)

    def _threads_of(self, tenant: str) -> int:
        return max(self._threads // 2, 1)


class WaitingPool(WorkerPool):
    """Runs work that mostly waits. Its processor time is spread so thin that it is in nobody's way."""

    _overflow = 1

    def _threads_of(self, tenant: str) -> int:
        return self._threads
