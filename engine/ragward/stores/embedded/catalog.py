"""The store's one mutable file: checksummed records in SQLite.

Records name their children by checksum, so a record that was lost, or that is older than its parent, is
noticed just as a changed byte is.

SQLite leaves copies of rows behind when it rebalances pages, even with `secure_delete`, but only in pages of
the rows' own table. So tenant indexes are spread over 256 tables, and a wipe writes just one of them again.
"""

import sqlite3
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, suppress
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar

from ragward.model.errors import CorruptStoreError, StoreError
from ragward.stores.embedded.database import FAILURES, Database
from ragward.stores.embedded.disk import Disk
from ragward.stores.embedded.format import CATALOG_MAGIC, FORMAT_VERSION, check_version, damaged
from ragward.stores.embedded.permissions import Permissions
from ragward.stores.embedded.salvage import PAGE_BYTES, salvage_rows

Result = TypeVar("Result")
Changes = Mapping[str, bytes | None]  # None removes the record

FORMAT = "format"  # the record that tells another format from a damaged header
COLLECTIONS = "collections"

_CURRENT = b"%d" % FORMAT_VERSION
_SPARED = (FORMAT, COLLECTIONS)  # every tenant needs these, so another table holds a copy on its own page
_COLUMNS = "(key TEXT PRIMARY KEY, checksum INTEGER, body BLOB)"
_TABLES = {f"{byte:02x}": f"entries_{byte:02x}" for byte in range(256)}  # each exists only while it has rows
_OF_COLLECTIONS = f"SELECT checksum FROM entries WHERE key = '{COLLECTIONS}'"
_CHECKSUM = {name: f"SELECT checksum FROM {name} WHERE key = ?" for name in ("entries", *_TABLES.values())}
_CHECKSUMS = {name: f"SELECT checksum, ({_OF_COLLECTIONS}) FROM {name} WHERE key = ?" for name in _CHECKSUM}
# A manifest's key is the least of its tenant index's, and "0" follows "/".
_MANIFESTS = """WITH RECURSIVE found (name) AS (
    SELECT min(key) FROM {table}
    UNION ALL SELECT (SELECT min(key) FROM {table} WHERE key > name || '0') FROM found WHERE name IS NOT NULL
) SELECT name FROM found WHERE name NOT LIKE '%/%'"""


def table_of(key: str) -> str:
    """Names the table that holds a record. The keys of a tenant index start with its name, which is hex."""
    return _TABLES.get(key[:2], "entries")


def checksum_of(key: str, body: bytes) -> int:
    return int.from_bytes(sha256(key.encode() + b"\0" + body).digest()[:8], "little", signed=True)


class Records:
    """The catalog at one moment."""

    def __init__(
        self, path: Path, connection: sqlite3.Connection, table: Callable[[str], str] = table_of
    ) -> None:
        self.path, self._connection, self._table = path, connection, table

    def spares(self) -> "Records":
        """Returns the copies of the records that every tenant needs."""
        return Records(self.path, self._connection, lambda _: "spares")

    def find(self, key: str) -> tuple[int, bytes] | None:
        """Returns a record's checksum and body, or None if there is no such record."""
        rows = _if_table_exists(
            self._fetch, f"SELECT checksum, body FROM {self._table(key)} WHERE key = ?", key
        )
        if not rows:
            return None
        checksum, body = rows[0]
        if not isinstance(body, bytes) or checksum != checksum_of(key, body):
            raise damaged(self.path, f"the record {key} fails its checksum")
        return checksum, body

    def read(self, key: str, checksum: int | None = None) -> bytes:
        """Returns a record that must be there, with this checksum if one is given."""
        found = self.find(key)
        if found is None or checksum not in (None, found[0]):
            raise damaged(self.path, f"the record {key} is missing")
        return found[1]

    def checksum(self, key: str) -> int | None:
        """Returns a record's checksum, unchecked."""
        rows = _if_table_exists(self._fetch, f"SELECT checksum FROM {self._table(key)} WHERE key = ?", key)
        return rows[0][0] if rows else None

    def indexes(self) -> list[str]:
        """Names the tenant indexes that have a manifest, without visiting their other records."""
        return [key for table in self._tables() for (key,) in self._fetch(_MANIFESTS.format(table=table))]

    def keys(self) -> list[str]:
        return [
            (key or b"").decode(errors="replace")
            for table in ("entries", *self._tables())
            for (key,) in self._fetch(f"SELECT CAST(key AS BLOB) FROM {table} NOT INDEXED")
        ]

    def check_structure(self, index: str | None = None) -> None:
        """Raises unless SQLite's own structures, and the records that every tenant needs, are sound.

        Given a tenant index's name, it checks only the tables that this index needs.
        """
        for scope in ("entries", "spares", table_of(index)) if index else (1,):
            for (verdict,) in _if_table_exists(self._fetch, f"PRAGMA integrity_check({scope})"):
                if verdict != "ok":
                    raise damaged(self.path, " ".join(verdict.split()))
        for key in _SPARED:
            self.read(key)

    def _tables(self) -> list[str]:
        present = {name for (name,) in self._fetch("SELECT name FROM sqlite_master")}
        return list(filter(present.__contains__, _TABLES.values()))

    def _fetch(self, query: str, *parameters: str) -> list[Any]:
        return self._connection.execute(query, parameters).fetchall()


class Catalog:
    def __init__(self, path: Path, disk: Disk) -> None:
        self.path, self._disk = path, disk
        self._database = Database(path, disk, partial(_check_format, path))

    def create(self, permissions: Permissions, records: Mapping[str, bytes] | None = None) -> None:
        """Writes a new catalog, whole or not at all. The caller locks the folder, and then syncs it."""
        with closing(_in_memory(records or {COLLECTIONS: b"{}"})) as connection:
            image = _image_of(connection)
        draft = self.path.with_suffix(".new")
        self._disk.write(draft, [image], permissions)
        self._disk.sync(draft)
        self._disk.rename(draft, self.path)

    def is_current(self) -> bool:
        """Tells whether the catalog can be opened, and has the current format."""
        try:
            return self._database.read(lambda _: True)
        except StoreError:
            return False

    def checksum(self, key: str) -> int | None:
        """Returns a record's checksum, unchecked."""
        return self._row(_CHECKSUM, key, (None,))[0]

    def checksums(self, key: str) -> tuple[int | None, int | None]:
        """Returns the unchecked checksums of a record and, if that exists, of the collections.

        Each search asks for them, to learn of newer commits and of drops.
        """
        return self._row(_CHECKSUMS, key, (None, None))

    def read(self, work: Callable[[Records], Result], *, without_writers: bool = False) -> Result:
        """Calls `work`, perhaps more than once, in one transaction. It must not use the catalog otherwise.

        A `StoreError` from `work` is passed on only if it recurs while no commit can happen.
        """

        def transaction(connection: sqlite3.Connection) -> Result:
            connection.execute("BEGIN")
            result = work(Records(self.path, connection))
            connection.execute("ROLLBACK")
            return result

        return (self._database.read_without_writers if without_writers else self._database.read)(transaction)

    def commit(
        self,
        changes: Changes,
        drop_under: list[str],
        *,
        frees_room: bool = False,
        check: Callable[[Records], object] = lambda _: None,
    ) -> None:
        """In one transaction, drops the records below these keys, then writes or removes the others.

        `check` is called first, and may raise to prevent it.
        """

        def transaction(connection: sqlite3.Connection) -> None:
            connection.execute("BEGIN IMMEDIATE")
            check(Records(self.path, connection))
            for key in drop_under:
                statement = f"DELETE FROM {table_of(key)} WHERE key > ? AND key < ?"
                _if_table_exists(connection.execute, statement, (f"{key}/", f"{key}0"))  # "0" follows "/"
            _apply(connection, changes)
            self._disk.commit(connection)

        self._database.write(transaction, frees_room=frees_room)

    def change(self, key: str, edit: Callable[[bytes], bytes], *, frees_room: bool = False) -> None:
        """In one transaction, reads a record and writes what `edit` makes of it."""

        def transaction(connection: sqlite3.Connection) -> None:
            connection.execute("BEGIN IMMEDIATE")
            _apply(connection, {key: edit(Records(self.path, connection).read(key))})
            self._disk.commit(connection)

        self._database.write(transaction, frees_room=frees_room)

    def wipe(self, *indexes: str, remove: bool = False) -> None:
        """Leaves nothing of any removed record in the log, nor of these tenant indexes' in free space.

        With `remove`, their manifests go in the same transaction, so an unfinished wipe can be found again.
        """
        tables = sorted(set(map(table_of, indexes)))

        def rewrite(connection: sqlite3.Connection) -> None:
            connection.execute("BEGIN IMMEDIATE")
            _apply(connection, dict.fromkeys(indexes) if remove else {})
            # `secure_delete` zeroes each page that a table gives up.
            for table in tables:
                if not _if_table_exists(
                    connection.execute, f"CREATE TEMP TABLE kept AS SELECT * FROM {table}"
                ):
                    continue
                connection.execute(f"DELETE FROM {table}")
                if not connection.execute(f"INSERT INTO {table} SELECT * FROM kept ORDER BY key").rowcount:
                    connection.execute(f"DROP TABLE {table}")
                connection.execute("DROP TABLE kept")
            self._disk.commit(connection)
            query = "SELECT * FROM pragma_freelist_count, pragma_page_count"
            ((free, pages),) = connection.execute(query).fetchall()
            if 4 * free > pages:  # so the room that is given back pays for the work
                connection.execute("VACUUM")
            self._database.empty_log(connection)

        self._database.write(rewrite, frees_room=True)

    def repair(self) -> None:
        """Rebuilds a catalog whose structure is damaged from its sound records. A sound one is left alone.

        A tenant index that lost a record stays damaged, since the record's parent still names it.
        """
        with suppress(CorruptStoreError):
            return self.read(Records.check_structure)
        self._database.close()
        with closing(Database(self.path, self._disk)) as database:
            return database.without_writers(partial(self._rebuild, database))

    def salvage(self, key: str) -> bytes | None:
        """Finds one of the records that every tenant needs in a damaged catalog, without changing it."""
        records = salvage_file(self.path)
        return records.get(key) if records.get(FORMAT) == _CURRENT else None

    def close(self) -> None:
        self._database.close()

    def _row(self, queries: Mapping[str, str], key: str, absent: Result) -> Result:
        query = queries[table_of(key)]
        rows = self._database.read(lambda connection: _if_table_exists(connection.fetch_cached, query, key))
        return rows[0] if rows else absent

    def _rebuild(self, database: Database) -> None:
        records = salvage_records(database, self._disk)
        if records.get(FORMAT) != _CURRENT or COLLECTIONS not in records:
            raise damaged(self.path, "too little of it is left to repair")
        replace_catalog(database, self._disk, records)


def sound_records(rows: Iterable[tuple[object, object, object]]) -> dict[str, bytes]:
    """Returns the records among these rows that pass their checksums."""
    bodies: dict[str, set[bytes]] = {}
    for key, checksum, body in rows:
        if isinstance(key, str) and isinstance(body, bytes) and checksum == checksum_of(key, body):
            bodies.setdefault(key, set()).add(body)
    # Of two versions of a record, either could be the one from before a revocation.
    return {key: found.pop() for key, found in bodies.items() if len(found) == 1}


def salvage_file(path: Path) -> dict[str, bytes]:
    """Returns the sound records of a damaged catalog's file. It ignores the log, so they may be outdated."""
    return sound_records(salvage_rows(path.read_bytes()))


def salvage_records(database: Database, disk: Disk) -> dict[str, bytes]:
    """Returns the sound records of a damaged catalog. The caller is within `database.without_writers`."""
    try:
        image = database.write_in_turn(sqlite3.Connection.serialize, frees_room=True)
    except CorruptStoreError:  # SQLite refuses the first page, so give it one that lists no tables
        if FORMAT not in salvage_file(database.path):
            raise
        with closing(sqlite3.connect(":memory:")) as blank:
            blank.executescript(f"PRAGMA page_size = {PAGE_BYTES}; PRAGMA application_id = {CATALOG_MAGIC}")
            first_page = _image_of(blank)
        first_page[28:32] = bytes(4)  # the count of pages, which SQLite then takes from the file's size
        disk.overwrite_start(database.path, first_page)
        image = database.write_in_turn(sqlite3.Connection.serialize, frees_room=True)
    return sound_records(salvage_rows(image))


def replace_catalog(database: Database, disk: Disk, records: Mapping[str, bytes]) -> None:
    """Replaces a database, in one transaction, with a catalog of the current format that has these records.

    It works in place, so open connections follow. The caller is within `database.without_writers`.
    """

    def restore(connection: sqlite3.Connection) -> None:
        (page_bytes,) = connection.execute("PRAGMA page_size").fetchone()
        with closing(_in_memory(records, page_bytes)) as source:
            disk.restore(source, connection)

    database.write_in_turn(restore, frees_room=True)


def _in_memory(records: Mapping[str, bytes], page_bytes: int = PAGE_BYTES) -> sqlite3.Connection:
    """Returns a catalog of the current format with these records."""
    connection = sqlite3.connect(":memory:", isolation_level=None)
    connection.executescript(f"""
        PRAGMA page_size = {page_bytes}; PRAGMA secure_delete = ON;
        PRAGMA application_id = {CATALOG_MAGIC}; PRAGMA user_version = {FORMAT_VERSION};
        CREATE TABLE entries {_COLUMNS}; CREATE TABLE spares {_COLUMNS};
    """)
    _apply(connection, {**records, FORMAT: _CURRENT})
    return connection


def _image_of(connection: sqlite3.Connection) -> memoryview:
    image = bytearray(connection.serialize())
    image[18:20] = 2, 2  # the header's mark of WAL mode, which a database in memory cannot take
    return memoryview(image)


def _check_format(path: Path, connection: sqlite3.Connection) -> None:
    if connection.execute("PRAGMA application_id").fetchone()[0] != CATALOG_MAGIC:
        raise damaged(path, "it is not a Ragward catalog")
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if version != FORMAT_VERSION and _recorded_format(path, connection) == _CURRENT:
        raise damaged(path, f"its header names another format, {version}, than its records have")
    check_version(path, version)
    connection.execute("SELECT key FROM entries LIMIT 0")  # an upgrade that was cut short has no such table


def _recorded_format(path: Path, connection: sqlite3.Connection) -> bytes | None:
    with suppress(StoreError, *FAILURES):
        return Records(path, connection).read(FORMAT)
    return None


def _apply(connection: sqlite3.Connection, changes: Changes) -> None:
    written: dict[str, list[tuple[str, int, bytes]]] = {}
    for key, body in changes.items():
        if body is None:
            _if_table_exists(connection.execute, f"DELETE FROM {table_of(key)} WHERE key = ?", (key,))
            continue
        for table in ("entries", "spares") if key in _SPARED else (table_of(key),):
            written.setdefault(table, []).append((key, checksum_of(key, body), body))
    for table, rows in written.items():
        connection.execute(f"CREATE TABLE IF NOT EXISTS {table} {_COLUMNS}")
        connection.executemany(
            f"INSERT INTO {table} VALUES (?, ?, ?) "
            "ON CONFLICT (key) DO UPDATE SET checksum = excluded.checksum, body = excluded.body",
            rows,
        )


def _if_table_exists(run: Callable[..., Result], *arguments: object) -> Result | tuple[()]:
    """Runs a statement. A table of tenant indexes that is not there counts as one without rows."""
    try:
        return run(*arguments)
    except sqlite3.OperationalError as error:
        if str(error).startswith("no such table: entries_"):  # SQLite has no code for this
            return ()
        raise
