"""The store's one mutable file: checksummed records in SQLite.

A record's checksum is also its stamp. Records name their children by stamp, so a record that was lost, or
that is older than its parent, is noticed just as a changed byte is.
"""

import os
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from hashlib import sha256
from pathlib import Path

from ragward.model.errors import StoreError
from ragward.stores.embedded.connections import ConnectionPool
from ragward.stores.embedded.disk import Disk
from ragward.stores.embedded.format import CATALOG_MAGIC, FORMAT_VERSION, check_version, damaged

BUSY_SECONDS = 60.0
_READERS = 4
_SETTINGS = """
    PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON; PRAGMA cell_size_check = ON;
    PRAGMA wal_autocheckpoint = 16; PRAGMA journal_size_limit = 65536; PRAGMA cache_size = 128;
"""
_FAILURES = (sqlite3.Error, UnicodeDecodeError)  # SQLite's messages quote a damaged schema
_SIGNS_OF_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


def stamp_of(key: str, body: bytes) -> int:
    return int.from_bytes(sha256(key.encode() + b"\0" + body).digest()[:8], "little", signed=True)


class Records:
    """The catalog at one moment."""

    def __init__(self, path: Path, connection: sqlite3.Connection) -> None:
        self.path, self._connection = path, connection

    def find(self, key: str) -> tuple[int, bytes] | None:
        """A record's stamp and body."""
        rows = self._connection.execute("SELECT checksum, body FROM records WHERE key = ?", (key,)).fetchall()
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
        return [str(key) for (key,) in self._connection.execute("SELECT key FROM records NOT INDEXED")]

    def check_structure(self) -> None:
        (verdict,) = self._connection.execute("PRAGMA integrity_check(1)").fetchone()
        if verdict != "ok":
            raise damaged(self.path, " ".join(verdict.split()))


class Catalog:
    def __init__(self, path: Path, disk: Disk) -> None:
        self.path, self._disk = path, disk
        self._read_only = path.exists() and not all(os.access(each, os.W_OK) for each in (path, path.parent))
        self._opened_at: object = None
        self._readers = ConnectionPool(_READERS, partial(_connect, path, self._read_only))
        self._writer = ConnectionPool(1, partial(_connect, path, self._read_only))

    def create(self, records: Mapping[str, bytes]) -> None:
        """The file appears whole or not at all. The caller holds the folder's lock."""
        with closing(sqlite3.connect(":memory:", isolation_level=None)) as connection:
            connection.executescript(f"""
                PRAGMA application_id = {CATALOG_MAGIC}; PRAGMA user_version = {FORMAT_VERSION};
                CREATE TABLE records (key TEXT PRIMARY KEY, checksum INTEGER, body BLOB);
            """)
            _apply(connection, records)
            image = bytearray(connection.serialize())
        image[18:20] = 2, 2  # the header's mark of WAL mode, which a database in memory cannot take
        draft = self.path.with_suffix(".new")
        self._disk.write(draft, [memoryview(image)])
        self._disk.sync(draft)
        self._disk.rename(draft, self.path)
        self._disk.sync(self.path.parent)

    def stamp(self, key: str) -> int | None:
        """A record's stamp, unchecked. Each query asks this to learn of newer commits."""
        if self._read_only:
            self._reopen_if_written()
        try:
            connection = self._readers.take()
            try:
                rows = connection.execute("SELECT checksum FROM records WHERE key = ?", (key,)).fetchall()
            finally:
                self._readers.give_back(connection)
        except _FAILURES as error:
            raise self._translated(error) from error
        return rows[0][0] if rows else None

    @contextmanager
    def reading(self) -> Iterator[Records]:
        """Holds one of a few connections, so do not read the catalog again inside it."""
        if self._read_only:
            self._reopen_if_written()
        with self._connection(self._readers) as connection:
            connection.execute("BEGIN")
            yield Records(self.path, connection)
            connection.execute("ROLLBACK")

    def commit(self, changes: Mapping[str, bytes | None], drop_under: list[str]) -> None:
        """In one transaction, drops the records below these keys, then writes or removes the others."""
        with self._connection(self._writer) as connection:
            connection.execute("BEGIN IMMEDIATE")
            ranges = [(f"{key}/", f"{key}0") for key in drop_under]  # "0" follows "/"
            connection.executemany("DELETE FROM records WHERE key > ? AND key < ?", ranges)
            _apply(connection, changes)
            self._disk.commit(connection)

    def wipe(self) -> None:
        """Leaves nothing of removed records in free space or in the log."""
        with self._connection(self._writer) as connection:
            connection.execute("VACUUM")
            deadline = time.monotonic() + BUSY_SECONDS
            # SQLite waits for readers and writers, but gives up at once if another checkpoint is running.
            while connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                if time.monotonic() > deadline:
                    message = f"could not empty the log of {self.path}, which is being read; try again"
                    raise StoreError(message, retryable=True)
                time.sleep(0.01)

    def close(self) -> None:
        self._readers.close()
        self._writer.close()

    @contextmanager
    def _connection(self, pool: ConnectionPool) -> Iterator[sqlite3.Connection]:
        try:
            connection = pool.take()
            try:
                yield connection
            except BaseException:
                pool.discard(connection)
                raise
            pool.give_back(connection)
        except _FAILURES as error:
            raise self._translated(error) from error

    def _reopen_if_written(self) -> None:
        """A connection that took the file for immutable would never see another user's commits."""
        status = self.path.stat()
        state = (status.st_mtime_ns, status.st_size, _log_of(self.path).exists())
        if state != self._opened_at:
            self._readers.close()
            self._opened_at = state

    def _translated(self, error: Exception) -> StoreError:
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
        if code in _SIGNS_OF_DAMAGE:
            return damaged(self.path, str(error))
        retryable = code not in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM)
        return StoreError(f"could not use {self.path}: {error}", retryable=retryable)


def _log_of(path: Path) -> Path:
    return path.with_name(f"{path.name}-wal")


def _connect(path: Path, read_only: bool) -> sqlite3.Connection:
    # Without a log there is no writer, and without the right to create one SQLite needs to be told so.
    mode = "mode=rw" if not read_only else "mode=ro" if _log_of(path).exists() else "immutable=1"
    connection = sqlite3.connect(
        f"{path.as_uri()}?{mode}", BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
    )
    try:
        if connection.execute("PRAGMA application_id").fetchone()[0] != CATALOG_MAGIC:
            raise damaged(path, "it is not a Ragward catalog")
        check_version(path, connection.execute("PRAGMA user_version").fetchone()[0])
        connection.executescript(_SETTINGS)
    except BaseException:
        connection.close()
        raise
    return connection


def _apply(connection: sqlite3.Connection, changes: Mapping[str, bytes | None]) -> None:
    connection.executemany(
        "INSERT INTO records VALUES (?, ?, ?) "
        "ON CONFLICT (key) DO UPDATE SET checksum = excluded.checksum, body = excluded.body",
        [(key, stamp_of(key, body), body) for key, body in changes.items() if body is not None],
    )
    removed = [(key,) for key, body in changes.items() if body is None]
    connection.executemany("DELETE FROM records WHERE key = ?", removed)
