"""Upgrades a store of format 1 in place. No other module knows that format.

Having checked that all files and enough room are there, it takes four steps. After a kill in any of them, the
next open does what is left.

1. Close the store to other users, since format 1 left it readable by all.
2. Rename the catalog's table. Every read and write of a format 1 process names it, so such a process fails
   from then on, and the records no longer change.
3. Write each segment again from its stored text and vectors, and rename the new file over the old one. Its
   documents keep their numbers, so its access pages still fit.
4. Convert the records, and replace the catalog with them in one transaction.
"""

import json
import logging
import shlex
import shutil
import sqlite3
import stat
import struct
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import cache, partial
from hashlib import sha256
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ragward.model.access import Access
from ragward.model.errors import CorruptStoreError, StoreError
from ragward.model.identity import key_of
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
from ragward.stores.embedded.format import (
    CATALOG_FILE,
    FORMAT_VERSION,
    INDEXES_FOLDER,
    SEGMENT_MAGIC,
    SEGMENT_SUFFIX,
    damaged,
)
from ragward.stores.embedded.manifest import (
    ABSENT,
    Manifest,
    SegmentInfo,
    encode_checksums,
)
from ragward.stores.embedded.permissions import Permissions
from ragward.stores.embedded.protecting import protect
from ragward.stores.embedded.registry import encode_listing
from ragward.stores.embedded.segment.checked_file import CheckedFile, Seal
from ragward.stores.embedded.segment.file import HEADER
from ragward.stores.embedded.segment.filters import PageEncoder
from ragward.stores.embedded.segment.keys import keys_at
from ragward.stores.embedded.segment.partitions import FIRST_BLOCKS
from ragward.stores.embedded.segment.segment import Segment, write_segment
from ragward.stores.embedded.segment.text import batch_ranges, checked_text, estimate_bytes
from ragward.stores.embedded.tombstones import DIGITS, write_branch, write_node
from ragward.stores.listing import Listing
from ragward.stores.records import Batch, Collection, Entry, Record, Tombstone
from ragward.text.analyzer import Analyzer

logger = logging.getLogger("ragward")

_TABLE, _RENAMED_TABLE = "records", "records_of_format_1"
_TOMBSTONE = struct.Struct("<16sq?q")  # the key, the sequence, whether an access sequence is set, and that
_PAGE_COUNTS = struct.Struct("<qq")  # terms and documents
_PAGE_TERM_BYTES = 48  # a key and a bitmap
_PAGE_SPAN = struct.Struct("<II")

# A segment's sections, in their order in the file. Each starts on a multiple of 64 bytes.
_SECTIONS = (
    *("shape", "first_rows", "record_offsets", "content_offsets", "token_offsets", "document_keys"),
    *("text_keys", "chunks", "records", "content", "lengths", "rare_terms", "posting_offsets", "postings"),
    *("frequent_terms", "frequent_bitmaps", "frequent_frequencies", "centroids", "codes", "factors"),
    *("fine_codes", "vectors"),
)
_SEGMENT_HEADER = struct.Struct(f"<8sQ16s{len(_SECTIONS)}Q")  # magic, format, name, the sections' sizes
_CHUNK_COLUMNS = 7  # document; start and end in bytes, then in characters; first and last line
_NO_ACCESS = Access((), "{}", None)  # a segment's file holds none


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
        try:
            database.without_writers(partial(_upgrade, database, disk, group))
        except OSError as error:
            raise StoreError(
                f"the store in {folder} could not be upgraded from format 1: {error}. Nothing is lost, and "
                "the next open goes on"
            ) from error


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
    with suppress(CorruptStoreError):
        database.write_in_turn(partial(_check_ready, folder))
    protect(disk, folder, _group_of_writers(folder) if group is None else group)
    with suppress(CorruptStoreError):  # no process of format 1 can open it either
        database.write_in_turn(partial(_lock_out_format_1, disk))
    replace_catalog(database, disk, _Conversion(disk, database.path, _old_records(database, disk)).run())


def _check_ready(folder: Path, connection: sqlite3.Connection) -> None:
    """Raises, while format 1 can still use the store, if a segment's file is absent or room is lacking."""
    connection.execute("BEGIN IMMEDIATE")  # so that no merge removes a listed file meanwhile
    if connection.execute("PRAGMA user_version").fetchone() == (1,):
        query = f"SELECT key, checksum, body FROM {_TABLE} NOT INDEXED WHERE key NOT LIKE '%/%'"
        paths = [
            folder / INDEXES_FOLDER / index / f"{name}{SEGMENT_SUFFIX}"
            for index, body in sound_records(connection.execute(query)).items()
            if index not in (COLLECTIONS, FORMAT)
            for name, *_ in json.loads(body)[0]
        ]
        if absent := next((path for path in paths if not path.exists()), None):
            raise StoreError(
                f"the store was not upgraded from format 1, since {absent} is missing. Restore that file. If "
                "it is lost, put an empty file in its place; only its tenant index then stays damaged"
            )
        needed = 2 * max((path.stat().st_size for path in paths), default=0)
        needed += (folder / CATALOG_FILE).stat().st_size
        if shutil.disk_usage(folder).free < needed:
            raise StoreError(f"upgrading the store in {folder} from format 1 needs {needed:,} free bytes")
    connection.execute("ROLLBACK")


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

    It converts the files of the segments that they list on its way. A record that is lost or outdated is left
    out, and its parent goes on naming it. So a damaged tenant index stays damaged, and holds up no other.
    """

    def __init__(self, disk: Disk, path: Path, old: dict[str, bytes]) -> None:
        if COLLECTIONS not in old:
            raise damaged(path, f"the record {COLLECTIONS} is missing")
        self._disk, self._indexes, self._old = disk, path.with_name(INDEXES_FOLDER), old
        self._collections = [Collection(*fields) for fields in json.loads(old[COLLECTIONS])]
        self._analyzer = cache(Analyzer)
        self._new: dict[str, bytes] = {}

    def run(self) -> dict[str, bytes]:
        for key, body in self._old.items():
            if key == COLLECTIONS:
                # Later collections get another incarnation, since no unnamed tenant index can be theirs.
                self._new[key] = encode_listing(
                    Listing({each.name: each for each in self._collections}, incarnation=1)
                )
            elif key != FORMAT and "/" not in key:
                self._new[key] = self._manifest(key, body).encode()
        return self._new

    def _manifest(self, index: str, body: bytes) -> Manifest:
        segments, tombstones, notes = json.loads(body)
        return Manifest(
            segments=tuple(self._segment(index, *fields) for fields in segments),
            tombstones=self._tombstones(index, tombstones),
            notes=self._record(f"{index}/notes", notes, bytes),
        )

    def _tombstones(self, index: str, checksum: int) -> int:
        """Turns the 256 buckets into the third level of a trie, and returns the checksum of its root."""

        def put(name: str, body: bytes) -> int:
            return self._put(f"{index}/{name}", body)

        def bucket(number: int, checksum: int) -> int:
            body = self._sound(f"{index}/tombstones/{number}", checksum)
            return checksum if body is None else write_node(put, f"{number:02x}", _bucket(body))

        if (body := self._sound(f"{index}/tombstones", checksum)) is None:
            return checksum
        buckets = np.array([bucket(*each) for each in _numbered(body)]).reshape(len(DIGITS), -1).tolist()
        return write_branch(put, "", [write_branch(put, *each) for each in zip(DIGITS, buckets, strict=True)])

    def _segment(
        self, index: str, name: str, size: int, first_checksum: int, pages: int, *counts: int
    ) -> SegmentInfo:
        """Converts a segment's file and its access pages."""
        prefix, path = f"{index}/{name}", self._indexes / index / f"{name}{SEGMENT_SUFFIX}"
        try:
            self._convert_file(path, Seal(size, first_checksum))
            segment = Segment(path, seal := Seal.of(path))
            rows, is_partitioned = segment.shape.rows, segment.file.length(FIRST_BLOCKS) > 0
        except (CorruptStoreError, FileNotFoundError) as error:
            logger.warning("A segment could not be upgraded, so its tenant index stays damaged: %s", error)
            seal, rows, is_partitioned = Seal(size, ~first_checksum), 0, False  # a seal that does not match
        live_documents, estimated_bytes, dead_bytes = counts
        pages = self._record(f"{prefix}/pages", pages, partial(self._pages, prefix))
        return SegmentInfo(
            name, *seal, pages, live_documents, estimated_bytes, dead_bytes, rows, is_partitioned
        )

    def _convert_file(self, path: Path, seal: Seal) -> None:
        """Durably replaces a segment's file with one of format 2, unless an earlier attempt did."""
        with path.open("rb") as file:
            header = file.read(HEADER.size)
        if header != HEADER.pack(SEGMENT_MAGIC, FORMAT_VERSION, bytes.fromhex(path.stem)):
            draft = path.with_suffix(".new")
            try:
                old = _OldSegment(path, seal)
                languages = self._languages_of(old)
                analyzer = self._analyzer(languages[0])
                write_segment(
                    self._disk, draft, old.batches(), analyzer, languages=languages, partitions=True
                )
                self._disk.sync(draft)
                self._disk.rename(draft, path)
            finally:
                self._disk.remove(draft)
        self._disk.sync(path.parent)

    def _languages_of(self, old: "_OldSegment") -> list[str]:
        """Returns the language whose terms agree best with a segment's, and any that give the very same.

        Format 1 names a segment's collection only by a hash that includes the tenant, so this is a guess.
        The new segment records it, and a search rebuilds the terms if it was wrong.
        """
        languages = sorted({each.language for each in self._collections if each.dimensions == old.dimensions})
        if not languages:
            raise damaged(old.file.path, "its vectors have the width of no collection")
        if len(languages) == 1:
            return languages
        agreement = dict.fromkeys(languages, 0)
        digests = {language: sha256() for language in languages}
        for batch in old.batches():
            for language in languages:
                postings = batch.postings(self._analyzer(language))
                agreement[language] += 2 * old.count_known(postings.terms) - len(postings.terms)
                for array in postings:
                    digests[language].update(array.data)
        best = digests[max(languages, key=agreement.__getitem__)].digest()
        return [language for language in languages if digests[language].digest() == best]

    def _pages(self, prefix: str, body: bytes) -> bytes:
        """Converts the access pages whose checksums `body` lists, and lists their new ones."""
        return encode_checksums([self._record(f"{prefix}/{n}", each, _page) for n, each in _numbered(body)])

    def _record(self, key: str, checksum: int, convert: Callable[[bytes], bytes]) -> int:
        """Converts a record, and returns the checksum by which its parent names it."""
        body = self._sound(key, checksum)
        return checksum if body is None else self._put(key, convert(body))

    def _sound(self, key: str, checksum: int) -> bytes | None:
        """Returns a record of format 1, unless it is absent, lost or outdated."""
        body = self._old.get(key)
        return (
            body if checksum != ABSENT and body is not None and checksum_of(key, body) == checksum else None
        )

    def _put(self, key: str, body: bytes) -> int:
        self._new[key] = body
        return checksum_of(key, body)


class _OldSegment:
    """Reads a segment of format 1. Its checksums, keys and text are laid out as format 2 has them."""

    def __init__(self, path: Path, seal: Seal) -> None:
        self.file = CheckedFile(path, seal)
        _, _, _, *sizes = _SEGMENT_HEADER.unpack(self.file.read(0, _SEGMENT_HEADER.size))
        self._spans, stop = {}, _SEGMENT_HEADER.size
        for name, size in zip(_SECTIONS, sizes, strict=True):
            start = stop + -stop % 64
            self._spans[name] = start, (stop := start + size)
        self._documents, _, self.dimensions = self._array("shape").tolist()
        self._offsets = [self._array(name) for name in ("first_rows", "record_offsets", "content_offsets")]

    def batches(self) -> Iterator[Batch]:
        """Yields every document, deleted ones too, in bounded batches."""
        try:
            for start, stop in batch_ranges(self._documents, self._estimated_bytes):
                yield self._batch(start, stop)
                self.file.release()
        except (ValueError, IndexError) as error:  # the checksums passed, so do not give it up as damaged
            raise StoreError(f"{self.file.path} could not be upgraded: {error}") from error

    def count_known(self, terms: NDArray[np.int64]) -> int:
        """Returns how many of these terms the segment has."""
        return sum(
            int((known.searchsorted(terms, "right") - known.searchsorted(terms)).sum())
            for known in map(self._array, ("rare_terms", "frequent_terms"))
        )

    def _estimated_bytes(self, start: int, stop: int) -> int:
        rows, records, content = (int(offsets[stop] - offsets[start]) for offsets in self._offsets)
        return estimate_bytes(records + content, rows, self.dimensions)

    def _batch(self, start: int, stop: int) -> Batch:
        rows, record_offsets, content_offsets = (offsets[start : stop + 1] for offsets in self._offsets)
        records = (_old_record(self._bytes("records", *span)) for span in pairwise(record_offsets.tolist()))
        data = np.frombuffer(self._bytes("content", *content_offsets[[0, -1]]), np.uint8)
        chunks = self._rows("chunks", "<i8", _CHUNK_COLUMNS, rows[0], rows[-1])
        return Batch(
            [Entry(key_of(record.id), record, _NO_ACCESS) for record in records],
            *checked_text(data, content_offsets, chunks, rows, start),
            keys_at(self._array("text_keys").reshape(3, -1), rows[0], rows[-1]),
            self._rows("vectors", "<f4", self.dimensions, rows[0], rows[-1]),
        )

    def _rows(self, name: str, element: str, width: int, start: int, stop: int) -> NDArray[Any]:
        size = width * np.dtype(element).itemsize
        return np.frombuffer(self._bytes(name, start * size, stop * size), element).reshape(-1, width)

    def _bytes(self, name: str, start: int, stop: int) -> memoryview:
        origin, _ = self._spans[name]
        return self.file.read(origin + start, origin + stop)

    def _array(self, name: str) -> NDArray[np.int64]:
        return np.frombuffer(self.file.read(*self._spans[name]), "<i8")


def _old_record(encoded: memoryview) -> Record:
    id, version, title, source, heading, digest, chunking, pages, sequence = str(encoded, "utf-8").split("\0")
    page_offsets = tuple(map(int, pages.split(","))) if pages else None
    number = int(sequence) if sequence else None
    return Record(id, version, title, source, heading, digest, chunking, page_offsets, number)


def _page(body: bytes) -> bytes:
    """Encodes an access page anew from its documents' texts. An empty one is a deleted document's."""
    terms, documents = _PAGE_COUNTS.unpack_from(body)
    rest, spans_size = body[_PAGE_COUNTS.size + terms * _PAGE_TERM_BYTES :], documents * _PAGE_SPAN.size
    spans, texts = list(_PAGE_SPAN.iter_unpack(rest[:spans_size])), rest[spans_size:]
    accesses = {}
    for start, stop in set(spans):
        if start < stop:
            metadata, sequence, *principals = texts[start:stop].decode().split("\0")
            accesses[start, stop] = Access(tuple(principals), metadata, int(sequence) if sequence else None)
    return PageEncoder().encode(list(map(accesses.get, spans)))


def _numbered(checksums: bytes) -> Iterator[tuple[int, int]]:
    return enumerate(checksum for (checksum,) in struct.iter_unpack("<q", checksums))


def _bucket(body: bytes) -> list[Tombstone]:
    return [
        Tombstone(key=key, sequence=sequence, access_sequence=access_sequence if is_set else None)
        for key, sequence, is_set, access_sequence in _TOMBSTONE.iter_unpack(body)
    ]
