"""Times systems in turns, so that a noisy neighbour slows them alike."""

import gc
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from benches.cases import Query

ROUNDS = 5
WARMING_SECONDS = 2


@dataclass
class Trial:
    """One system's answers to the timed queries, and the seconds that each took."""

    queries: list[Query] = field(default_factory=list)
    answers: list[list[int]] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)

    def run(self, search: Callable[[Query], list[int]], queries: list[Query]) -> None:
        for query in queries:
            start = time.perf_counter()
            answer = search(query)
            self.seconds.append(time.perf_counter() - start)
            self.answers.append(answer)
        self.queries += queries

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


def warm(search: Callable[[Query], list[int]], queries: list[Query]) -> None:
    """Searches for a while, so that a system which maps its files has the pages that a running server has."""
    deadline = time.perf_counter() + WARMING_SECONDS
    for query in queries:
        if time.perf_counter() < deadline:
            search(query)


def race(searches: Mapping[str, Callable[[Query], list[int]]], queries: list[Query]) -> dict[str, Trial]:
    """Gives each system the same queries, a block at a time.

    The first fifth of a block is not timed: it refills the CPU's caches after the other systems' turns.
    """
    trials = {name: Trial() for name in searches}
    for turn in range(ROUNDS):
        block = queries[turn::ROUNDS]
        for name, search in searches.items():
            Trial().run(search, block[: len(block) // 5])
            trials[name].run(search, block[len(block) // 5 :])
    return trials


def seconds_of(work: Callable[[], object]) -> float:
    gc.collect()
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def median_seconds(works: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    turns = [{name: seconds_of(work) for name, work in works.items()} for _ in range(rounds)]
    return {name: statistics.median(turn[name] for turn in turns) for name in works}
