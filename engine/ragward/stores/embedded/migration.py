"""Upgrades a store of format 1 in place. No other module knows that format.

The upgrade is one transaction in the catalog, so a kill leaves either format whole. It drops the table
`records`, which every read and write of a format 1 process names, so such a process fails from then on.
"""

import json
import shlex
import sqlite3
import struct
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from ragward.model.errors import StoreError
from ragward.stores.embedded.catalog import Catalog, fill, stamp_of
from ragward.stores.embedded.disk import Disk
from ragward.stores.embedded.format import CATALOG_FILE
from ragward.stores.embedded.manifest import ABSENT, Listing, Manifest, encode_stamps, encode_tombstones
from ragward.stores.records import Tombstone

_TOMBSTONE = struct.Struct("<16sq?q")  # the key, the sequence, whether an access sequence is set, and that
_PAGE_COUNTS = struct.Struct("<qq")  # terms and documents


def migrate(folder: Path, disk: Disk) -> None:
    """Upgrades the store if it has format 1. Any number of processes may call this at once."""
    with closing(Catalog(folder / CATALOG_FILE, disk, older=True)) as catalog:
        if not catalog.inspect(_has_format_1):
            return
        if catalog.read_only:
            raise StoreError(
                f"the store in {folder} has format 1, and upgrading it takes the right to write. Upgrade a "
                f"copy with `ragward upgrade --store {shlex.quote(str(folder))} --to NEW_FOLDER`"
            )
        catalog.alter(_upgrade_catalog)


def _has_format_1(connection: sqlite3.Connection) -> bool:
    return bool(connection.execute("PRAGMA user_version").fetchone()[0] == 1)


def _upgrade_catalog(connection: sqlite3.Connection) -> None:
    if not _has_format_1(connection):  # another process came first
        return
    rows = connection.execute("SELECT key, checksum, body FROM records")
    old = {key: body for key, checksum, body in rows if checksum == stamp_of(key, body)}
    connection.execute("DROP TABLE records")
    fill(connection, _Conversion(old).run())


class _Conversion:
    """Turns the sound records of format 1 into those of format 2.

    A record that is lost or outdated is left out, and its parent goes on naming it. So a damaged tenant
    index stays damaged, and holds up no other.
    """

    def __init__(self, old: dict[str, bytes]) -> None:
        self._old = old
        self._new: dict[str, bytes] = {}

    def run(self) -> dict[str, bytes]:
        for key, body in self._old.items():
            if key == "collections":
                self._new[key] = body
            elif key != "format" and "/" not in key:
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
    ) -> Listing:
        """Converts a segment's access pages. Its file has the same layout in both formats."""
        prefix = f"{index}/{name}"
        pages = self._record(f"{prefix}/pages", pages, partial(self._children, prefix, _page))
        return Listing(name, size, first_checksum, pages, *counts)

    def _children(self, prefix: str, convert: Callable[[bytes], bytes], body: bytes) -> bytes:
        """Converts the numbered records whose checksums `body` lists, and lists their new ones."""
        checksums = enumerate(checksum for (checksum,) in struct.iter_unpack("<q", body))
        return encode_stamps([self._record(f"{prefix}/{n}", each, convert) for n, each in checksums])

    def _record(self, key: str, checksum: int, convert: Callable[[bytes], bytes]) -> int:
        """Converts a record, and returns the checksum by which its parent names it."""
        if checksum == ABSENT or key not in self._old or stamp_of(key, self._old[key]) != checksum:
            return checksum
        self._new[key] = convert(self._old[key])
        return stamp_of(key, self._new[key])


def _page(body: bytes) -> bytes:
    """Gives each document an empty span for its history and origin."""
    _, documents = _PAGE_COUNTS.unpack_from(body)
    return body + bytes(8 * documents)


def _bucket(body: bytes) -> bytes:
    return encode_tombstones(
        Tombstone(key=key, sequence=sequence, access_sequence=access_sequence if is_set else None)
        for key, sequence, is_set, access_sequence in _TOMBSTONE.iter_unpack(body)
    )
