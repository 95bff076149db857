"""Upgrades a store of format 1 in place. No other module knows that format.

There are three steps. After a kill in any of them, the next open does what is left.

1. Close the store to other users, since format 1 left it readable by all.
2. Rename the catalog's table. Every read and write of a format 1 process names it, so such a process fails
   from then on, and the records no longer change.
3. Convert the records, and replace the catalog with them in one transaction.
"""

import json
import shlex
import sqlite3
import stat
import struct
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from ragward.model.errors import CorruptStoreError, StoreError
from ragward.stores.embedded.catalog import (
    COLLECTIONS,
    FORMAT,
    checksum_of,
    replace_catalog,
    salvage_file,
    salvage_records,
    sound_records,
)
from ragward.stores.embedded.database import Database
from ragward.stores.embedded.disk import Disk
from ragward.stores.embedded.format import CATALOG_FILE, FORMAT_VERSION, damaged
from ragward.stores.embedded.manifest import (
    ABSENT,
    Manifest,
    SegmentInfo,
    encode_checksums,
    encode_tombstones,
)
from ragward.stores.embedded.permissions import Permissions
from ragward.stores.embedded.protecting import protect
from ragward.stores.records import Tombstone

_TABLE, _RENAMED_TABLE = "records", "records_of_format_1"
_TOMBSTONE = struct.Struct("<16sq?q")  # the key, the sequence, whether an access sequence is set, and that
_PAGE_COUNTS = struct.Struct("<qq")  # terms and documents


def migrate(folder: Path, disk: Disk, group: int | None) -> None:
    """Upgrades the store if it has format 1. Any number of processes may call this at once."""
    with closing(Database(folder / CATALOG_FILE, disk)) as database:
        if not _is_due(database, database.read):
            return
        if database.read_only:
            raise StoreError(
                f"the store in {folder} has format 1, and upgrading it takes the right to write. Upgrade a "
                f"copy with `ragward upgrade --store {shlex.quote(str(folder))} --to NEW_FOLDER`"
            )
        database.without_writers(partial(_upgrade, database, disk, group))


def _is_due(
    database: Database, use: Callable[[Callable[[sqlite3.Connection], bool | None]], bool | None]
) -> bool:
    with suppress(CorruptStoreError):
        if (has_format_1 := use(_has_format_1)) is not None:
            return has_format_1
    return salvage_file(database.path).get(FORMAT) == b"1"


def _has_format_1(connection: sqlite3.Connection) -> bool | None:
    """Tells by the first page, or returns None if that names no format."""
    # One statement, so that an upgrade by another process cannot fall between the two.
    query = "SELECT user_version, name FROM pragma_user_version, sqlite_master WHERE type = 'table'"
    found = set(connection.execute(query))
    if found & {(1, _TABLE), (FORMAT_VERSION, _RENAMED_TABLE)}:
        return True
    return False if found else None


def _upgrade(database: Database, disk: Disk, group: int | None) -> None:
    if not _is_due(database, database.write_in_turn):  # another process came first
        return
    folder = database.path.parent
    protect(disk, folder, _group_of_writers(folder) if group is None else group)
    with suppress(CorruptStoreError):  # no process of format 1 can open it either
        database.write_in_turn(partial(_lock_out_format_1, disk))
    replace_catalog(database, disk, _Conversion(database.path, _old_records(database, disk)).run())


def _old_records(database: Database, disk: Disk) -> dict[str, bytes]:
    query = f"SELECT key, checksum, body FROM {_RENAMED_TABLE} NOT INDEXED"
    try:
        return database.write_in_turn(lambda connection: sound_records(connection.execute(query)))
    except CorruptStoreError:
        return salvage_records(database, disk)


def _group_of_writers(folder: Path) -> int | None:
    """Returns the group for which the store was set up: its folder is setgid, and the group may write."""
    catalog = Permissions.of(folder / CATALOG_FILE)
    return catalog.group if folder.stat().st_mode & stat.S_ISGID and catalog.mode & stat.S_IWGRP else None


def _lock_out_format_1(disk: Disk, connection: sqlite3.Connection) -> None:
    connection.execute("BEGIN IMMEDIATE")
    if connection.execute("PRAGMA user_version").fetchone() == (1,):
        connection.execute(f"ALTER TABLE {_TABLE} RENAME TO {_RENAMED_TABLE}")
        connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
    disk.commit(connection)


class _Conversion:
    """Turns the sound records of format 1 into those of format 2.

    A record that is lost or outdated is left out, and its parent goes on naming it. So a damaged tenant
    index stays damaged, and holds up no other.
    """

    def __init__(self, path: Path, old: dict[str, bytes]) -> None:
        if COLLECTIONS not in old:
            raise damaged(path, f"the record {COLLECTIONS} is missing")
        self._old = old
        self._new: dict[str, bytes] = {}

    def run(self) -> dict[str, bytes]:
        for key, body in self._old.items():
            if key == COLLECTIONS:
                self._new[key] = body
            elif key != FORMAT and "/" not in key:
                self._new[key] = self._manifest(key, body).encode()
        return self._new

    def _manifest(self, index: str, body: bytes) -> Manifest:
        segments, tombstones, notes = json.loads(body)
        return Manifest(
            segments=tuple(self._segment(index, *fields) for fields in segments),
            tombstones=self._record(
                f"{index}/tombstones", tombstones, partial(self._children, f"{index}/tombstones", _bucket)
            ),
            notes=self._record(f"{index}/notes", notes, bytes),
        )

    def _segment(
        self, index: str, name: str, size: int, first_checksum: int, pages: int, *counts: int
    ) -> SegmentInfo:
        """Converts a segment's access pages. Its file has the same layout in both formats."""
        prefix = f"{index}/{name}"
        pages = self._record(f"{prefix}/pages", pages, partial(self._children, prefix, _page))
        return SegmentInfo(name, size, first_checksum, pages, *counts)

    def _children(self, prefix: str, convert: Callable[[bytes], bytes], body: bytes) -> bytes:
        """Converts the numbered records whose checksums `body` lists, and lists their new ones."""
        checksums = enumerate(checksum for (checksum,) in struct.iter_unpack("<q", body))
        return encode_checksums([self._record(f"{prefix}/{n}", each, convert) for n, each in checksums])

    def _record(self, key: str, checksum: int, convert: Callable[[bytes], bytes]) -> int:
        """Converts a record, and returns the checksum by which its parent names it."""
        if checksum == ABSENT or key not in self._old or checksum_of(key, self._old[key]) != checksum:
            return checksum
        self._new[key] = convert(self._old[key])
        return checksum_of(key, self._new[key])


def _page(body: bytes) -> bytes:
    """Gives each document an empty span for its history and origin."""
    _, documents = _PAGE_COUNTS.unpack_from(body)
    return body + bytes(8 * documents)


def _bucket(body: bytes) -> bytes:
    return encode_tombstones(
        Tombstone(key=key, sequence=sequence, access_sequence=access_sequence if is_set else None)
        for key, sequence, is_set, access_sequence in _TOMBSTONE.iter_unpack(body)
    )
