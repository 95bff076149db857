"""Answers many queries of one caller, on every core."""

from collections.abc import Callable

from ragward.model.context import CapturedContext, Context
from ragward.model.results import SearchResult
from ragward.model.threads import ThreadPool, usable_cores

# Stores and rerankers mostly run without the GIL, and the other stages hold it. Threads slow down searches
# that spend less than this many times as long in the former, as those of a small tenant do.
_MIN_RATIO = 2


def answer_all(answer: Callable[[int], SearchResult], count: int, caller: Context) -> list[SearchResult]:
    """Returns the answer to each number below `count`, using other threads too once that proves worthwhile.

    They work in the `caller`'s context. After a failure no search is begun, and none outlasts the call.
    """
    # The first search makes the caller's mask, which the others share. So its time says little of theirs.
    results = [answer(0)] if count else []
    parallel_seconds = serial_seconds = 0.0
    while len(results) < count and parallel_seconds <= _MIN_RATIO * serial_seconds:
        results.append(answer(len(results)))
        timings = results[-1].timings
        parallel_seconds += timings["search"] + timings.get("rerank", 0)
        serial_seconds += timings["fuse"] + timings["pack"]
    return results + _on_all_cores(answer, range(len(results), count), caller)


def _on_all_cores(
    answer: Callable[[int], SearchResult], numbers: range, caller: Context
) -> list[SearchResult]:
    results: dict[int, SearchResult] = {}
    waiting = list(reversed(numbers))

    def serve() -> None:
        try:
            while True:
                try:
                    number = waiting.pop()
                except IndexError:
                    return
                results[number] = answer(number)
        finally:
            waiting.clear()

    helpers = min(usable_cores(), len(waiting)) - 1
    with ThreadPool(helpers, "ragward-search") as pool:
        try:
            futures = [pool.submit(CapturedContext(caller).run, serve) for _ in range(helpers)]
            serve()
        finally:
            waiting.clear()
    for future in futures:
        future.result()
    return [results[number] for number in numbers]
