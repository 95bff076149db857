"""A pool that wakes the thread which worked last, since its stack and its memory are still in the cache."""

from collections import deque
from queue import SimpleQueue
from threading import Lock, Thread
from typing import Protocol


class Job(Protocol):
    """Neither method may raise."""

    def run(self) -> None: ...

    def report(self) -> None:
        """Called once the thread is free, so that the job which follows from this one gets it."""


Inbox = SimpleQueue[Job | None]


class Threads:
    def __init__(self, name: str, size: int) -> None:
        self.waiting = deque[Job]()
        self._name, self._size, self._lock = name, size, Lock()
        self._started: dict[Thread, Inbox] = {}
        self._idle: list[Inbox] = []

    def submit(self, job: Job) -> None:
        with self._lock:
            if self._idle:
                self._idle.pop().put(job)
            elif len(self._started) < self._size:
                thread = Thread(target=self._serve, args=[inbox := Inbox()], name=self._name, daemon=True)
                thread.start()
                self._started[thread] = inbox
                inbox.put(job)
            else:
                self.waiting.append(job)

    def close(self) -> list[Thread]:
        """Returns the threads, each of which ends after the job in hand."""
        for inbox in self._started.values():
            inbox.put(None)
        return list(self._started)

    def _serve(self, inbox: Inbox) -> None:
        while job := inbox.get():
            job.run()
            with self._lock:
                if self.waiting:
                    inbox.put(self.waiting.popleft())
                else:
                    self._idle.append(inbox)
            job.report()
            del job  # an idle thread must not keep a body alive
