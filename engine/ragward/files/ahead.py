"""Runs a generator on a thread of its own, a bounded way ahead of its consumer."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from typing import Generic, TypeVar

from ragward.model.context import CancellationToken

T = TypeVar("T")

_MAX_WEIGHT = 2**24
_PATIENCE_SECONDS = 1.0  # for a reader that is inside one long call


@contextmanager
def read_ahead(
    source: Callable[[CancellationToken], Generator[T]], weight: Callable[[T], int]
) -> Iterator[Iterator[T]]:
    """What the source raises is raised to the consumer, in its turn. Leaving cancels the source."""
    queue = _Queue(weight)
    thread = threading.Thread(target=queue.fill, args=[source], name="ragward-reader", daemon=True)
    thread.start()
    try:
        yield queue.drain()
    finally:
        queue.cancel()
        thread.join(_PATIENCE_SECONDS)


class _Queue(Generic[T]):
    def __init__(self, weight: Callable[[T], int]) -> None:
        self._weight, self._held, self._items = weight, 0, deque[T]()
        self._changed, self._cancellation = threading.Condition(), CancellationToken()
        self._ended = False
        self._error: BaseException | None = None

    def fill(self, source: Callable[[CancellationToken], Generator[T]]) -> None:
        try:
            with closing(source(self._cancellation)) as items:
                for item in items:
                    with self._changed:
                        self._items.append(item)
                        self._held += self._weight(item)
                        self._changed.notify()
                        while self._held > _MAX_WEIGHT and not self._cancellation.cancelled:
                            self._changed.wait()
                    self._cancellation.check()
        except BaseException as error:
            self._error = error
        with self._changed:
            self._ended = True
            self._changed.notify()

    def drain(self) -> Iterator[T]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._items or self._ended)
                taken, self._items, self._held = self._items, deque(), 0
                self._changed.notify()
            if not taken:
                break
            while taken:
                yield taken.popleft()
        if self._error:
            raise self._error

    def cancel(self) -> None:
        with self._changed:
            self._cancellation.cancel()
            self._changed.notify()
