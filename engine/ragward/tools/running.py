"""Carries the ambient context (tenant, invocation, cancellation) between threads, tasks and generators.

Blocking work gets a thread of its own. It waits on models and users' code for seconds, and in a shared pool
a few slow conversations would hold up all others.
"""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from inspect import isawaitable
from typing import Any, TypeVar

from ragward.model.context import CancellationToken, CapturedContext, ambient_cancellation

T = TypeVar("T")

_END: Any = object()
_waiting_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("ragward.loop", default=None)


class _NestedToken(CancellationToken):
    """A token that is also cancelled when the enclosing one is. It never cancels the enclosing one."""

    def __init__(self) -> None:
        self._outer, self._cancelled = ambient_cancellation.get() or CancellationToken(), False

    @property
    def cancelled(self) -> bool:
        return self._cancelled or self._outer.cancelled

    @cancelled.setter
    def cancelled(self, value: bool) -> None:
        self._cancelled = value


@contextmanager
def cancellable() -> Iterator[CancellationToken]:
    """Yields a token that stops the loops, tools and searches begun inside the block, from any thread."""
    outer, token = ambient_cancellation.get(), _NestedToken()
    ambient_cancellation.set(token)
    try:
        yield token
    except GeneratorExit:  # it may be closed much later, inside another block or task
        if (current := ambient_cancellation.get()) is not token:
            outer = current
        raise
    finally:
        ambient_cancellation.set(outer)


def current_cancellation() -> CancellationToken:
    return ambient_cancellation.get() or CancellationToken()


class Captured:
    """Runs a call's work in the context where the call was written, wherever it is awaited or iterated."""

    def __init__(self) -> None:
        with cancellable() as self._cancellation:
            self._context = CapturedContext()

    async def run(self, work: Callable[[], Awaitable[T]]) -> T:
        """Awaits the work. If cancelled, it sets the token, cancels the work and waits for it to end."""

        async def working() -> T:
            return await work()

        task = asyncio.create_task(working(), context=self._context.variables)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            self._cancellation.cancel()
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
            raise

    def iterate(self, items: Generator[T, None, None]) -> Generator[T, None, None]:
        try:
            while (item := self._context.run(next, items, _END)) is not _END:
                yield item
        finally:
            self._context.run(items.close)

    async def aiterate(self, items: AsyncGenerator[T, None]) -> AsyncGenerator[T, None]:
        try:
            while (item := await self.run(partial(anext, items, _END))) is not _END:
                yield item
        finally:
            await self.run(items.aclose)


async def on_thread(work: Callable[[], T]) -> T:
    def once() -> Generator[T, None, None]:
        yield work()  # in a generator a stray StopIteration becomes an error; in a future it would hang

    (result,) = [item async for item in iterate_on_thread(once)]
    return result


async def iterate_on_thread(start: Callable[[], Iterator[T]]) -> AsyncGenerator[T, None]:
    def steps() -> Generator[T, None, None]:
        yield from start()

    loop, thread = asyncio.get_running_loop(), ThreadPoolExecutor(1)
    context, items = CapturedContext(), steps()
    context.run(_waiting_loop.set, loop)
    try:
        while (
            item := await loop.run_in_executor(thread, lambda: context.run(next, items, _END))
        ) is not _END:
            yield item
    finally:
        thread.submit(context.run, items.close)  # after the step in flight, for which no one waits
        thread.shutdown(wait=False)


async def awaited(value: Any) -> Any:
    return await value if isawaitable(value) else value


def blocking_result(value: Any) -> Any:
    """Returns the value, blocking for it if it is awaitable. It runs on the loop that awaits this thread."""
    if not isawaitable(value):
        return value
    context = CapturedContext()
    if asyncio._get_running_loop():  # our caller is blocking this loop, so nothing may be sent to it
        context.run(_waiting_loop.set, None)
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(context.run, asyncio.run, awaited(value)).result()
    if (loop := _waiting_loop.get()) and loop.is_running():
        return context.run(asyncio.run_coroutine_threadsafe, awaited(value), loop).result()
    return context.run(asyncio.run, awaited(value))
