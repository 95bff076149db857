"""The catalog's SQLite file, as threads and processes share it.

This process may lose SQLite's locks at any moment (see `guard`), so nothing rests on them alone. Writers
take turns by the lock on the store's folder. A reader whose lock was lost may meet pages of a later commit,
which fail the records' checksums; so a read fails only if it also fails while no writer runs.
"""

import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from ragward.model.errors import StoreError
from ragward.stores.embedded.connection_pool import ConnectionPool
from ragward.stores.embedded.disk import Disk
from ragward.stores.embedded.format import RESERVE_FILE, damaged
from ragward.stores.embedded.guarded_connection import Connection, FilesReplacedError, Mode, Sql
from ragward.stores.embedded.locking import FolderGoneError, while_existing_locked
from ragward.stores.embedded.permissions import Permissions

Result = TypeVar("Result")
Work = Callable[[Sql], Result]

BUSY_SECONDS = 60.0
FAILURES = (sqlite3.Error, UnicodeDecodeError)  # SQLite's messages quote a damaged schema

_READERS = 8
_LOCK_FREE_READS = 2  # a second try gets past a commit that raced the first, without waiting for a writer
_RESERVE_STEP = 2**16
_SIGNS_OF_DAMAGE = (
    *(sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR),
    *(sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_TOOBIG),
)
_SIGNS_OF_A_FULL_DISK = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN)


class Database:
    """Lends connections, and turns SQLite's failures into `StoreError`. `check` vets each new connection."""

    def __init__(self, path: Path, disk: Disk, check: Work[None] = lambda _: None) -> None:
        self.path, self._disk, self._check = path, disk, check
        self._log, self._reserve = path.with_name(f"{path.name}-wal"), path.with_name(RESERVE_FILE)
        self._readers, self._writer = ConnectionPool(_READERS), ConnectionPool(1)
        self._identity: object = None
        self._replaced = False

    @property
    def read_only(self) -> bool:
        return not all(os.access(path, os.W_OK, effective_ids=True) for path in (self.path, self.path.parent))

    def read(self, work: Work[Result]) -> Result:
        """Calls `work`, perhaps more than once. It must not use the database in any other way."""
        for _ in range(_LOCK_FREE_READS):
            try:
                return self._use(self._readers, work)
            except StoreError:
                continue
        deadline = time.monotonic() + BUSY_SECONDS
        while True:
            try:
                return self.read_without_writers(work)
            except StoreError as error:
                # A reader that may not write must wait while a writer rebuilds SQLite's shared memory.
                if _code_of(error.__cause__) != sqlite3.SQLITE_READONLY or time.monotonic() > deadline:
                    raise
            self._readers.close()  # with no other process there, SQLite then does without that memory
            time.sleep(0.01)

    def read_without_writers(self, work: Work[Result]) -> Result:
        """Is like `read`, but no commit happens meanwhile, so damage that `work` sees is real."""

        def attempt() -> Result:
            try:
                return self._use(self._readers, work)
            except StoreError as error:
                if not _may_lack_room(error) or (self._log.exists() and self._log.stat().st_size):
                    raise
            pool = ConnectionPool(1)  # there is no room for SQLite's shared memory, and no need of it
            try:
                return self._use(pool, work, "frozen")
            finally:
                pool.close()

        return self.without_writers(attempt)

    def write(self, work: Work[Result], *, frees_room: bool = False) -> Result:
        """Lends the writing connection to `work`, once other writers have had their turn."""
        return self.without_writers(partial(self.write_in_turn, work, frees_room=frees_room))

    def write_in_turn(self, work: Work[Result], *, frees_room: bool = False) -> Result:
        """Is `write` for a caller within `without_writers`.

        A write that `frees_room` is repeated with the reserve's room if the disk is full. The reserve is a
        file as large as the log that rewriting the whole database takes.
        """
        try:
            return self._use(self._writer, work)
        except StoreError as error:
            if not (frees_room and _may_lack_room(error) and self._reserve.exists()):
                raise
            self._disk.remove(self._reserve)
            return self._use(self._writer, work)
        finally:
            with suppress(OSError):  # the next write tries again
                size = self.path.stat().st_size
                steps = 3 + (size + size // 32) // _RESERVE_STEP
                self._disk.reserve(self._reserve, steps * _RESERVE_STEP, Permissions.of(self.path))

    def without_writers(self, work: Callable[[], Result]) -> Result:
        """Calls `work` with the writers' lock, which is not reentrant."""
        try:
            return while_existing_locked(self.path.parent, work)
        except FolderGoneError as error:
            raise self._replacement() from error

    def empty_log(self, connection: sqlite3.Connection) -> None:
        """Moves the log's pages into the database, and cuts the log to nothing."""
        deadline = time.monotonic() + BUSY_SECONDS
        # SQLite waits for readers and writers, but gives up at once if another checkpoint is running.
        while connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            if time.monotonic() > deadline:
                message = f"could not empty the log of {self.path}, which is being read; try again"
                raise StoreError(message, retryable=True)
            time.sleep(0.01)
        self._sync_log()

    def close(self) -> None:
        """Closes the connections. New ones are opened if the database is used again."""
        self._readers.close()
        self._writer.close()

    def _use(self, pool: ConnectionPool, work: Work[Result], mode: Mode | None = None) -> Result:
        if self._replaced:
            raise self._replacement()
        try:
            return pool.use(self.path, partial(self._open, mode), work)
        except FilesReplacedError as error:
            self._replaced = True
            raise self._replacement() from error
        except FAILURES as error:
            code = _code_of(error)
            if code in _SIGNS_OF_DAMAGE:
                raise damaged(self.path, str(error)) from error
            if code == sqlite3.SQLITE_CANTOPEN and self.read_only and self._log.exists():
                raise StoreError(
                    f"could not use {self.path}: {error}. To read it without the right to write, its -wal "
                    "and -shm files must both be readable; or open and close the store once as its owner"
                ) from error
            retryable = code not in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM)
            raise StoreError(f"could not use {self.path}: {error}", retryable=retryable) from error

    def _open(self, mode: Mode | None, connection: Connection) -> None:
        if self._identity and not self.path.exists():
            raise FilesReplacedError
        mode = mode or ("read" if self.read_only else "write")
        connection.open(mode, BUSY_SECONDS)
        self._identity = self._identity or connection.identity
        if connection.identity != self._identity:
            raise FilesReplacedError
        self._check(connection.sql)
        if mode == "write":
            self._sync_log()  # opening may have recovered a commit whose writer died before syncing it

    def _replacement(self) -> StoreError:
        return StoreError(f"{self.path} or its log was removed or replaced while it was open; connect again")

    def _sync_log(self) -> None:
        with suppress(FileNotFoundError):
            self._disk.sync(self._log)


def _code_of(error: BaseException | None) -> int:
    return getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF


def _may_lack_room(error: StoreError) -> bool:
    return _code_of(error.__cause__) in _SIGNS_OF_A_FULL_DISK
