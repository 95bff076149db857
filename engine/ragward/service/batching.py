"""Answers many queries of one caller, on every core."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from ragward.model.context import CapturedContext, Context
from ragward.model.threads import ThreadPool, usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_on_all_cores(work: Callable[[Item], Result], items: Sequence[Item], context: Context) -> list[Result]:
    """Returns what `work` makes of each item. It runs in `context`, on this thread and on others.

    The first item is done alone, so that the others find what it has cached, such as the caller's mask. After
    a failure no further item is begun. No work outlasts the call.
    """
    results = dict(enumerate(map(work, items[:1])))
    waiting = list(range(len(items) - 1, 0, -1))

    def serve() -> None:
        try:
            while waiting:
                try:
                    index = waiting.pop()
                except IndexError:  # another thread took the last
                    return
                results[index] = work(items[index])
        finally:
            waiting.clear()

    helpers = min(usable_cores(), len(waiting)) - 1
    with ThreadPool(helpers, "ragward-search") as pool:
        try:
            futures = [pool.submit(CapturedContext(context).run, serve) for _ in range(helpers)]
            serve()
        finally:
            waiting.clear()
    for future in futures:
        future.result()
    return [results[index] for index in range(len(items))]
