"""One guarded connection to the catalog, which notices when its files are no longer the store's."""

import os
import sqlite3
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal

from ragward.stores.embedded.guard import Guard

# "frozen" reads the database alone, and takes neither locks nor room. It needs an empty log.
Mode = Literal["write", "read", "frozen"]

_SETTINGS = """
    PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON; PRAGMA cell_size_check = ON;
    PRAGMA wal_autocheckpoint = 16; PRAGMA journal_size_limit = 65536; PRAGMA cache_size = 128;
    PRAGMA temp_store = MEMORY;
"""
_PARAMETERS = {"write": "mode=rw", "read": "mode=ro", "frozen": "immutable=1"}
_CACHED_ANSWERS = 1024
_CACHED_STATEMENTS = 1024  # a few for each of the catalog's tables


class FilesReplacedError(Exception):
    """The database or its log was removed or replaced under an open connection."""


class Sql(sqlite3.Connection):
    """A SQLite connection that can remember answers until the next commit by any process."""

    def follow(self, guard: Guard) -> None:
        self._guard = guard
        self._header: bytes | None = None
        self._answers: dict[tuple[str, str], list[Any]] = {}

    def fetch_cached(self, query: str, parameter: str) -> list[Any]:
        """Returns a query's rows. Call it outside a transaction."""
        header = self._guard.shared_header()  # first, so that no answer is older than its header
        if header is None or header != self._header or len(self._answers) >= _CACHED_ANSWERS:
            self._answers.clear()
            self._header = header
        if (rows := self._answers.get((query, parameter))) is None:
            rows = self._answers[query, parameter] = self.execute(query, (parameter,)).fetchall()
        return rows


class Connection:
    """Use `sql` between `open` and `close`, on one thread at a time."""

    sql: Sql

    def __init__(self, path: Path) -> None:
        self._path, self._guard = path, Guard(path)
        self._database, self._log = str(path), f"{path}-wal"
        self._frozen_at: tuple[int, int] | None = None

    def open(self, mode: Mode, busy_seconds: float) -> None:
        """Opens the database. Call `close` even if this fails."""
        self._guard.open(partial(self._connect, mode, busy_seconds), read_only=mode != "write")

    def is_outdated(self) -> bool:
        """Tells whether it must be opened again to see new commits. Raises `FilesReplacedError`."""
        status = _status(self._database)
        log = _identity(_status(self._log))
        if status is None or _identity(status) != self.identity:
            raise FilesReplacedError
        if self._frozen_at:
            return log is not None or (status.st_mtime_ns, status.st_size) != self._frozen_at
        if log != self._log_identity:
            raise FilesReplacedError
        return self._guard.is_outdated()

    def close(self) -> None:
        sql = vars(self).pop("sql", None)
        self._guard.close(sql.close if sql else lambda: None)

    def __del__(self) -> None:
        if "_guard" in vars(self):
            self.close()

    def _connect(self, mode: Mode, busy_seconds: float) -> None:
        status = self._path.stat()
        self.identity = _identity(status)
        # Without a log there is no writer, and without the right to create one SQLite needs to be told so.
        # The log of a later writer then stays for as long as the guard does, so it cannot be missed.
        if mode == "frozen" or (mode == "read" and _status(self._log) is None):
            mode, self._frozen_at = "frozen", (status.st_mtime_ns, status.st_size)
        uri = f"{self._path.as_uri()}?{_PARAMETERS[mode]}"
        self.sql = Sql(
            uri,
            busy_seconds,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=_CACHED_STATEMENTS,
            uri=True,
        )
        self.sql.follow(self._guard)
        self.sql.executescript(_SETTINGS)  # which reads the schema, and so opens the log
        log = _status(self._log)
        self._log_identity = _identity(log)
        if (
            log and log.st_gid != status.st_gid
        ):  # SQLite gives its files the database's mode, but not its group
            with suppress(OSError):
                for name in (self._log, f"{self._database}-shm"):
                    os.chown(name, -1, status.st_gid)


def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)  # noqa: PTH116  # every search comes here, and `Path.stat` is slower
    except FileNotFoundError:
        return None


def _identity(status: os.stat_result | None) -> tuple[int, int] | None:
    return None if status is None else (status.st_dev, status.st_ino)
