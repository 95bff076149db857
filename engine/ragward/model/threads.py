"""The thread pool that indexing and `search_many` use.

The standard pool refuses work, and cannot even be imported, once the main thread has ended. A program may
well go on indexing after that, on another thread or in an exit handler.
"""

import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from threading import Lock, Thread, current_thread
from typing import Any, TypeVar

from ragward.model.fairness import RoundRobin

Result = TypeVar("Result")
_Call = tuple[Future[Any], Callable[[], object]]


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class ThreadPool(Executor):
    """Runs calls in the order of their submission, on up to `size` threads.

    A thread ends as soon as no call is waiting, so an idle pool never delays the program's exit. With
    `is_shared`, each tenant's calls keep their order, and tenants take turns.
    """

    def __init__(self, size: int, name: str, *, is_shared: bool = False) -> None:
        self._size, self._name = size, name
        self._lock = Lock()
        self._waiting: deque[_Call] | RoundRobin[_Call] = RoundRobin() if is_shared else deque()
        self._threads: set[Thread] = set()

    def submit(self, function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        """Queues a call. If Python refuses to start a thread and none is running, makes the call at once."""
        future: Future[Result] = Future()
        with self._lock:
            self._waiting.append((future, partial(function, *args, **kwargs)))
            if len(self._threads) < self._size:
                self._start_thread()
            is_served = bool(self._threads)
        if not is_served:
            self._work()
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._lock:
            threads = list(self._threads)
            if cancel_futures:
                for future, _ in self._waiting:
                    future.cancel()
        if wait:
            for thread in threads:
                thread.join()

    def _start_thread(self) -> None:
        thread = Thread(target=self._work, name=self._name, daemon=False)
        try:
            thread.start()
        except RuntimeError:  # in an exit handler from Python 3.12 on, or at the system's limit
            return
        self._threads.add(thread)

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    self._threads.discard(current_thread())
                    return
                future, call = self._waiting.popleft()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(call())
                except BaseException as error:
                    future.set_exception(error)
