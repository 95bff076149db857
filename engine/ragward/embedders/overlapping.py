"""Keeps several slow calls in flight."""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future
from typing import TypeVar

from ragward.model.context import CancellationToken, CapturedContext, ambient_cancellation
from ragward.model.threads import ThreadPool

Item = TypeVar("Item")
Result = TypeVar("Result")


class _ChildToken(CancellationToken):
    """A token that is also cancelled when its parent is."""

    def __init__(self, parent: CancellationToken | None) -> None:
        self._parent = parent or CancellationToken()

    def check(self) -> None:
        self._parent.check()
        super().check()


def overlapped(
    work: Callable[[Item], Result], items: Sequence[Item], limit: int
) -> Generator[Result, None, None]:
    """Like `map`, with up to `limit` calls at a time, each in the caller's context.

    A failure, or closing the generator, cancels the remaining calls and waits for the running ones.
    """
    if limit == 1 or len(items) <= 1:
        yield from map(work, items)
        return
    cancellation, context = _ChildToken(ambient_cancellation.get()), CapturedContext()
    context.run(ambient_cancellation.set, cancellation)

    def start(item: Item) -> Result:
        cancellation.check()
        return work(item)

    pending: deque[Future[Result]] = deque()
    with ThreadPool(limit, "ragward-embed") as pool:
        try:
            for item in items:
                pending.append(pool.submit(context.variables.copy().run, start, item))
                if len(pending) == 2 * limit:  # a queue behind the workers, so that one slow call idles none
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            cancellation.cancel()
