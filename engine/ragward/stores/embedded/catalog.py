"""The store's one mutable file: checksummed records in SQLite.

A record's checksum is also its stamp. Records name their children by stamp, so a record that was lost, or
that is older than its parent, is noticed just as a changed byte is.
"""

import os
import sqlite3
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from hashlib import sha256
from pathlib import Path
from typing import TypeVar

from ragward.model.errors import StoreError
from ragward.stores.embedded.connections import ConnectionPool
from ragward.stores.embedded.disk import Disk
from ragward.stores.embedded.format import CATALOG_MAGIC, FORMAT_VERSION, check_version, damaged

Result = TypeVar("Result")

BUSY_SECONDS = 60.0
_READERS = 8
_FORMAT = "format"  # a record that tells a newer format from a damaged header
_SETTINGS = """
    PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON; PRAGMA cell_size_check = ON;
    PRAGMA wal_autocheckpoint = 16; PRAGMA journal_size_limit = 65536; PRAGMA cache_size = 128;
"""
_FAILURES = (sqlite3.Error, UnicodeDecodeError)  # SQLite's messages quote a damaged schema
_SIGNS_OF_DAMAGE = (
    *(sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR),
    *(sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_TOOBIG),
)


def stamp_of(key: str, body: bytes) -> int:
    return int.from_bytes(sha256(key.encode() + b"\0" + body).digest()[:8], "little", signed=True)


class Records:
    """The catalog at one moment."""

    def __init__(self, path: Path, connection: sqlite3.Connection) -> None:
        self.path, self._connection = path, connection

    def find(self, key: str) -> tuple[int, bytes] | None:
        """A record's stamp and body."""
        rows = self._connection.execute(
            "SELECT checksum, body FROM records_2 WHERE key = ?", (key,)
        ).fetchall()
        if not rows:
            return None
        stamp, body = rows[0]
        if not isinstance(body, bytes) or stamp != stamp_of(key, body):
            raise damaged(self.path, f"the record {key} fails its checksum")
        return stamp, body

    def read(self, key: str, stamp: int | None = None) -> bytes:
        """A record that must be there, with this stamp if one is given."""
        found = self.find(key)
        if found is None or stamp not in (None, found[0]):
            raise damaged(self.path, f"the record {key} is missing")
        return found[1]

    def keys(self) -> list[str]:
        rows = self._connection.execute("SELECT CAST(key AS BLOB) FROM records_2 NOT INDEXED").fetchall()
        return [(key or b"").decode(errors="replace") for (key,) in rows]

    def check_structure(self) -> None:
        (verdict,) = self._connection.execute("PRAGMA integrity_check(1)").fetchone()
        if verdict != "ok":
            raise damaged(self.path, " ".join(verdict.split()))


class Catalog:
    def __init__(self, path: Path, disk: Disk, *, older: bool = False) -> None:
        self.path, self._disk, self._older = path, disk, older
        self._log = path.with_name(f"{path.name}-wal")
        self._readers, self._writer = ConnectionPool(_READERS), ConnectionPool(1)
        self._read_only = False
        self._opened_at: object = None
        self._file: os.stat_result | None = None

    def create(self, records: Mapping[str, bytes]) -> None:
        """The file appears whole or not at all. The caller holds the folder's lock, and syncs the folder."""
        with closing(sqlite3.connect(":memory:", isolation_level=None)) as connection:
            fill(connection, records)
            image = bytearray(connection.serialize())
        image[18:20] = 2, 2  # the header's mark of WAL mode, which a database in memory cannot take
        draft = self.path.with_suffix(".new")
        self._disk.write(draft, [memoryview(image)])
        self._disk.sync(draft)
        self._disk.rename(draft, self.path)

    def stamp(self, key: str) -> int | None:
        """A record's stamp, unchecked. Each query asks this to learn of newer commits."""
        rows = self._query(
            lambda connection: connection.execute(
                "SELECT checksum FROM records_2 WHERE key = ?", (key,)
            ).fetchall()
        )
        return rows[0][0] if rows else None

    def read(self, work: Callable[[Records], Result]) -> Result:
        """Calls `work`, perhaps more than once, in one transaction. It must not use the catalog otherwise."""

        def transaction(connection: sqlite3.Connection) -> Result:
            connection.execute("BEGIN")
            result = work(Records(self.path, connection))
            connection.execute("ROLLBACK")
            return result

        return self._query(transaction)

    def commit(self, changes: Mapping[str, bytes | None], drop_under: list[str]) -> None:
        """In one transaction, drops the records below these keys, then writes or removes the others."""

        def transaction(connection: sqlite3.Connection) -> None:
            connection.execute("BEGIN IMMEDIATE")
            ranges = [(f"{key}/", f"{key}0") for key in drop_under]  # "0" follows "/"
            connection.executemany("DELETE FROM records_2 WHERE key > ? AND key < ?", ranges)
            _apply(connection, changes)
            self._disk.commit(connection)

        self._use(self._writer, transaction)

    def inspect(self, work: Callable[[sqlite3.Connection], Result]) -> Result:
        """Lends a reading connection to a migration."""
        return self._query(work)

    def alter(self, work: Callable[[sqlite3.Connection], None]) -> None:
        """Lends the writing connection to a migration, for one transaction."""

        def transaction(connection: sqlite3.Connection) -> None:
            connection.execute("BEGIN IMMEDIATE")
            work(connection)
            self._disk.commit(connection)

        self._use(self._writer, transaction)

    @property
    def read_only(self) -> bool:
        return self._read_only

    def wipe(self) -> None:
        """Leaves nothing of removed records in free space or in the log."""

        def rewrite(connection: sqlite3.Connection) -> None:
            connection.execute("VACUUM")  # `secure_delete` misses copies that splitting a page leaves
            deadline = time.monotonic() + BUSY_SECONDS
            # SQLite waits for readers and writers, but gives up at once if another checkpoint is running.
            while connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                if time.monotonic() > deadline:
                    message = f"could not empty the log of {self.path}, which is being read; try again"
                    raise StoreError(message, retryable=True)
                time.sleep(0.01)
            self._sync_log()

        self._use(self._writer, rewrite)

    def check_not_replaced(self) -> None:
        """A writer that went by a deleted catalog would sweep away the files of the store in its place."""
        if self._file and not os.path.samestat(self._file, self.path.stat()):
            raise StoreError(f"{self.path} was replaced while it was open; connect again")

    def close(self) -> None:
        self._readers.close()
        self._writer.close()

    def _use(self, pool: ConnectionPool, work: Callable[[sqlite3.Connection], Result]) -> Result:
        try:
            return pool.use(self._connect, work)
        except _FAILURES as error:
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
            if code in _SIGNS_OF_DAMAGE:
                raise damaged(self.path, str(error)) from error
            if code == sqlite3.SQLITE_CANTOPEN and self._read_only and self._log.exists():
                raise StoreError(
                    f"could not use {self.path}: {error}. To read it without the right to write, its -wal "
                    "and -shm files must both be readable; or open and close the store once as its owner"
                ) from error
            retryable = code not in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM)
            raise StoreError(f"could not use {self.path}: {error}", retryable=retryable) from error

    def _query(self, work: Callable[[sqlite3.Connection], Result]) -> Result:
        """A reader that may not write takes no lock while there is no log, so it watches for writers."""
        while True:
            state = self._state() if self._read_only else None
            if state != self._opened_at:
                self._readers.close()
                self._opened_at = state
            try:
                return self._use(self._readers, work)
            except StoreError:
                if not self._read_only or self._state() == state:
                    raise

    def _state(self) -> object:
        status = self.path.stat()
        return status.st_mtime_ns, status.st_size, self._log.exists(), self.path.parent.stat().st_mtime_ns

    def _connect(self) -> sqlite3.Connection:
        if not all(os.access(path, os.W_OK, effective_ids=True) for path in (self.path, self.path.parent)):
            self._read_only = self.path.exists()
        # Without a log there is no writer, and without the right to create one SQLite needs to be told so.
        mode = "mode=rw" if not self._read_only else "mode=ro" if self._log.exists() else "immutable=1"
        connection = sqlite3.connect(
            f"{self.path.as_uri()}?{mode}",
            BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            uri=True,
        )
        try:
            _check_format(self.path, connection, self._older)
            connection.executescript(_SETTINGS)
            self._file = self._file or self.path.stat()
            if not self._read_only:
                self._sync_log()  # opening may have recovered a commit whose writer died before syncing it
        except BaseException:
            connection.close()
            raise
        return connection

    def _sync_log(self) -> None:
        """Safe for the log alone: closing a descriptor of SQLite's other files would drop its locks."""
        with suppress(FileNotFoundError):
            self._disk.sync(self._log)


def _check_format(path: Path, connection: sqlite3.Connection, older: bool) -> None:
    if connection.execute("PRAGMA application_id").fetchone()[0] != CATALOG_MAGIC:
        raise damaged(path, "it is not a Ragward catalog")
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if version != FORMAT_VERSION and _recorded_format(path, connection) == b"%d" % FORMAT_VERSION:
        raise damaged(path, f"its header names another format, {version}, than its records have")
    if not (older and 0 < version < FORMAT_VERSION):
        check_version(path, version)


def _recorded_format(path: Path, connection: sqlite3.Connection) -> bytes | None:
    with suppress(StoreError, *_FAILURES):
        return Records(path, connection).read(_FORMAT)
    return None


def fill(connection: sqlite3.Connection, records: Mapping[str, bytes]) -> None:
    """Makes the database a catalog of the current format, with these records."""
    connection.execute(f"PRAGMA application_id = {CATALOG_MAGIC}")
    connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
    connection.execute("CREATE TABLE records_2 (key TEXT PRIMARY KEY, checksum INTEGER, body BLOB)")
    _apply(connection, {**records, _FORMAT: b"%d" % FORMAT_VERSION})


def _apply(connection: sqlite3.Connection, changes: Mapping[str, bytes | None]) -> None:
    connection.executemany(
        "INSERT INTO records_2 VALUES (?, ?, ?) "
        "ON CONFLICT (key) DO UPDATE SET checksum = excluded.checksum, body = excluded.body",
        [(key, stamp_of(key, body), body) for key, body in changes.items() if body is not None],
    )
    removed = [(key,) for key, body in changes.items() if body is None]
    connection.executemany("DELETE FROM records_2 WHERE key = ?", removed)
