"""A few SQLite connections, shared by all threads, and never carried across a fork."""

import os
import sqlite3
import weakref
from collections.abc import Callable
from queue import SimpleQueue


class ConnectionPool:
    """`take` waits for a free connection, and opens it on first use. Give it back promptly."""

    def __init__(self, size: int, connect: Callable[[], sqlite3.Connection]) -> None:
        self._size, self._connect = size, connect
        self._idle: SimpleQueue[sqlite3.Connection | None] = SimpleQueue()
        self._turn: SimpleQueue[None] = SimpleQueue()  # two threads that both drain would deadlock
        self._refill()
        _pools.add(self)

    def take(self) -> sqlite3.Connection:
        connection = self._idle.get()
        try:
            return connection or self._connect()
        except BaseException:
            self._idle.put(None)
            raise

    def give_back(self, connection: sqlite3.Connection) -> None:
        self._idle.put(connection)

    def discard(self, connection: sqlite3.Connection) -> None:
        """Gives back a connection whose state is unknown. Closing it ends its transaction."""
        try:
            connection.close()
        finally:
            self._idle.put(None)

    def close(self) -> None:
        """Waits for the connections in use. The pool opens new ones if it is used again."""
        self._drain()
        self._refill()

    def _drain(self) -> None:
        self._turn.get()
        for _ in range(self._size):
            if connection := self._idle.get():
                connection.close()

    def _refill(self) -> None:
        for _ in range(self._size):
            self._idle.put(None)
        self._turn.put(None)


# SQLite tracks its file locks for the whole process, and a child would believe that it held them.
_pools: weakref.WeakSet[ConnectionPool] = weakref.WeakSet()
_drained: list[ConnectionPool] = []


def _before_fork() -> None:
    for pool in list(_pools):
        pool._drain()
        _drained.append(pool)


def _after_fork_in_parent() -> None:
    while _drained:
        _drained.pop()._refill()


def _after_fork_in_child() -> None:
    for pool in _drained:
        pool._idle, pool._turn = SimpleQueue(), SimpleQueue()  # the parent's threads were waiting on these
    _after_fork_in_parent()


os.register_at_fork(
    before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
)
