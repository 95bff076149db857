"""A pool that wakes the thread which worked last, since its stack and its memory are still in the cache."""

from collections import deque
from collections.abc import Callable
from queue import SimpleQueue
from threading import Lock, Thread
from typing import Protocol, TypeVar

Result = TypeVar("Result")


class Job(Protocol):
    """Neither method may raise."""

    def run(self) -> None: ...

    def report(self) -> None:
        """Called once the thread is free, so that the job which follows from this one gets it."""


Inbox = SimpleQueue[Job | None]


class Busy(Exception):
    """The work would have had to wait."""


class Threads:
    """An inbox stands for its thread: whoever holds one may work, so at most `size` do at once."""

    def __init__(self, name: str, size: int) -> None:
        self.waiting = deque[Job]()
        self._name, self._size, self._lock = name, size, Lock()
        self._started: list[Thread] = []
        self._idle: list[Inbox] = []
        self._closed = False

    def submit(self, job: Job) -> None:
        with self._lock:
            if inbox := self._take():
                inbox.put(job)
            else:
                self.waiting.append(job)

    def run_here(self, work: Callable[..., Result], *args: object) -> Result:
        """Works on the caller's thread while one of ours sleeps, or raises `Busy`."""
        with self._lock:
            inbox = self._take()
        if inbox is None:
            raise Busy
        try:
            return work(*args)
        finally:
            self._release(inbox)

    def close(self) -> list[Thread]:
        """Returns the threads, each of which ends after the work in hand, even if that is `run_here`'s."""
        with self._lock:
            self._closed = True
            while self._idle:
                self._idle.pop().put(None)
        return self._started

    def _take(self) -> Inbox | None:
        """An idle thread, else a new one if there may be more. The caller holds the lock."""
        if self._idle:
            return self._idle.pop()
        if self._closed or len(self._started) == self._size:
            return None
        thread = Thread(target=self._serve, args=[inbox := Inbox()], name=self._name, daemon=True)
        thread.start()
        self._started.append(thread)
        return inbox

    def _release(self, inbox: Inbox) -> None:
        with self._lock:
            if self._closed:
                inbox.put(None)
            elif self.waiting:
                inbox.put(self.waiting.popleft())
            else:
                self._idle.append(inbox)

    def _serve(self, inbox: Inbox) -> None:
        while job := inbox.get():
            job.run()
            self._release(inbox)
            job.report()
            del job  # an idle thread must not keep a body alive
