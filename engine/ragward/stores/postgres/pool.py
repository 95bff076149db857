"""The connections of one credential.

psycopg_pool connects in background threads, and tells the caller of a wrong password or a server that is
down only by a timeout. This pool connects in the caller's thread, so that the cause arrives at once.
"""

import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import Any

import psycopg
from psycopg import sql
from psycopg.conninfo import make_conninfo

from ragward.model.errors import StoreError

Connection = psycopg.Connection[tuple[Any, ...]]


class Pool:
    def __init__(self, parameters: Mapping[str, str], size: int, wait_seconds: float) -> None:
        self._parameters, self._wait_seconds = parameters, wait_seconds
        self._slots = threading.Semaphore(size)
        self._idle: list[Connection] = []

    @contextmanager
    def transaction(self, begin: sql.Composed) -> Iterator[Connection]:
        """Runs `begin`, and commits unless the block raises. A failed connection is never used again."""
        with self._slot():
            connection = self._begin(begin)
            try:
                yield connection
                connection.execute("COMMIT")
            except BaseException:
                connection.close()
                raise
            self._idle.append(connection)

    @contextmanager
    def session(self) -> Iterator[Connection]:
        """Opens a connection for statements that no transaction may hold. It is never used again."""
        with self._slot(), closing(self._connect()) as connection:
            yield connection

    def close(self) -> None:
        while connection := self._take_idle():
            connection.close()

    @contextmanager
    def _slot(self) -> Iterator[None]:
        if not self._slots.acquire(timeout=self._wait_seconds):
            raise StoreError("all connections to PostgreSQL stayed busy; raise `pool_size`", retryable=True)
        try:
            yield
        finally:
            self._slots.release()

    def _connect(self) -> Connection:
        # Without prepared statements, each plan is made for the tenant and the filter at hand.
        return psycopg.connect(make_conninfo("", **self._parameters), autocommit=True, prepare_threshold=None)

    def _begin(self, begin: sql.Composed) -> Connection:
        while True:
            idle = self._take_idle()
            connection = idle or self._connect()
            try:
                connection.execute(begin)
            except BaseException as error:
                connection.close()
                # The server may have dropped an idle one.
                if not (idle and isinstance(error, psycopg.OperationalError)):
                    raise
            else:
                return connection

    def _take_idle(self) -> Connection | None:
        with suppress(IndexError):
            return self._idle.pop()
        return None
