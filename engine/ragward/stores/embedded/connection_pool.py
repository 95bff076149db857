"""A few SQLite connections, shared by all threads, and never carried across a fork."""

import os
import threading
import weakref
from collections.abc import Callable
from itertools import cycle
from pathlib import Path
from typing import TypeVar

# A thread may load a kernel while it holds a connection, so a fork must wait for the connections before it
# takes the compiler's lock. Hooks run in the reverse order of their registration.
import ragward.kernels.cache  # noqa: F401
from ragward.stores.embedded.guarded_connection import Connection, Sql

Result = TypeVar("Result")


class _Slot:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.connection: Connection | None = None

    def close(self) -> None:
        connection, self.connection = self.connection, None
        if connection:
            connection.close()


class ConnectionPool:
    def __init__(self, size: int) -> None:
        self._slots = [_Slot() for _ in range(size)]
        self._turns = cycle(self._slots)
        with _forking:
            _slots.update(self._slots)

    def use(self, path: Path, open: Callable[[Connection], None], work: Callable[[Sql], Result]) -> Result:
        """Lends a connection to `work`, which must not ask for another. A new one is first passed to `open`.

        It takes a callback because a context manager written in Python could be interrupted on its way out,
        and keep the connection.
        """
        for slot in self._slots:
            if not slot.lock.locked():
                break
        else:
            slot = next(self._turns)
        with slot.lock:
            try:
                if slot.connection is None or slot.connection.is_outdated():
                    slot.close()
                    slot.connection = Connection(path)
                    open(slot.connection)
                return work(slot.connection.sql)
            except BaseException:
                slot.close()  # which ends its transaction
                raise

    def close(self) -> None:
        """Waits for the connections in use. The pool opens new ones if it is used again."""
        for slot in self._slots:
            with slot.lock:
                slot.close()


# SQLite tracks its file locks for the whole process, and a child would believe that it held them.
_forking = threading.Lock()
_slots: weakref.WeakSet[_Slot] = weakref.WeakSet()
_held: list[_Slot] = []


def _before_fork() -> None:
    _forking.acquire()
    for slot in list(_slots):
        slot.lock.acquire()
        _held.append(slot)
        slot.close()


def _after_fork() -> None:
    while _held:
        _held.pop().lock.release()
    _forking.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
