"""The embedded store's face: collections, and each request routed to its tenant's part."""

import errno
import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, lru_cache, partial, wraps
from itertools import chain
from pathlib import Path
from typing import ParamSpec, TypeVar

import numpy as np
from numpy.typing import NDArray

from ragward.model.access import meets
from ragward.model.context import Context
from ragward.model.errors import StoreError
from ragward.model.results import VerifyReport
from ragward.stores import protocol
from ragward.stores.embedded.building import key_directory
from ragward.stores.embedded.catalog import Catalog
from ragward.stores.embedded.disk import Disk
from ragward.stores.embedded.format import CATALOG_FILE, PARTS_FOLDER, damaged
from ragward.stores.embedded.locking import while_locked
from ragward.stores.embedded.manifest import part_name
from ragward.stores.embedded.migration import migrate
from ragward.stores.embedded.part import Part
from ragward.stores.embedded.querying import search_snapshot
from ragward.stores.embedded.verifying import verify_store
from ragward.stores.embedded.writing import Writer
from ragward.stores.ordering import Outcome, Stored
from ragward.stores.records import Batch, Candidates, Collection, Entry, Tombstone
from ragward.text.analyzer import Analyzer

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

OPEN_PARTS = 512  # the least recently used one is unmapped
_COLLECTIONS = "collections"
_LASTING_ERRORS = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST, errno.ENAMETOOLONG)


def _typed_errors(method: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    @wraps(method)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            return method(*args, **kwargs)
        except OSError as error:
            retryable = error.errno not in _LASTING_ERRORS
            raise StoreError(f"the store's folder failed: {error}", retryable=retryable) from error

    return call


class EmbeddedStore:
    """Any number of threads and processes may share a folder on a local POSIX file system.

    `copies` is where an index that is not in use may have left a copy of each part, under the part's name.
    Wiping a part removes its copy, which the index builds again when it is next used.
    """

    lexical = True

    @_typed_errors
    def __init__(self, folder: Path, disk: Disk | None = None, *, copies: Path | None = None) -> None:
        if folder.exists() and not folder.is_dir():
            raise StoreError(f"{folder} is a file; a store is a folder")
        folder = folder.absolute()
        self._folder, self._disk, self._copies = folder, disk or Disk(), copies
        self._catalog = Catalog(folder / CATALOG_FILE, self._disk)
        self._open_part = lru_cache(OPEN_PARTS)(partial(_open_part, self._catalog, folder / PARTS_FOLDER))
        self._analyzer = cache(Analyzer)
        self._collections: dict[str, Collection] = {}
        self._read_collections()

    @_typed_errors
    def collection(self, name: str) -> Collection | None:
        return self._collections.get(name) or self._read_collections().get(name)

    @_typed_errors
    def ensure_collection(self, collection: Collection) -> Collection:
        for folder in reversed(self._folder.parents):
            if not folder.exists():
                self._disk.make_folder(folder)
        while_locked(self._disk, self._folder, partial(self._add_collection, collection))
        return self._read_collections()[collection.name]

    @_typed_errors
    def collections(self, context: Context) -> list[str]:
        return [
            name
            for name, collection in self._read_collections().items()
            if self._open_part(context.tenant, name, collection.dimensions).snapshot().segments
        ]

    @_typed_errors
    def lookup(self, request: protocol.LookupRequest) -> list[Stored]:
        snapshot, tombstones = self._part(request.scope).snapshot_and_tombstones(request.keys)
        located = zip(request.keys, snapshot.locate(request.keys), strict=True)
        return [location.entry if location else tombstones.get(key) for key, location in located]

    @_typed_errors
    def replace(self, request: protocol.ReplaceRequest) -> Sequence[Outcome]:
        return self._writer(request.scope).replace(request.batch)

    @_typed_errors
    def update(self, request: protocol.UpdateRequest) -> list[Outcome]:
        return self._writer(request.scope).update(request.changes)

    @_typed_errors
    def delete(self, request: protocol.DeleteRequest) -> int:
        return self._writer(request.scope).delete(request.deletions)

    @_typed_errors
    def search(self, request: protocol.SearchRequest) -> Candidates:
        analyzer = self._analyzer(request.scope.collection.language)
        return search_snapshot(self._part(request.scope).snapshot(), analyzer, request)

    @_typed_errors
    def get(self, request: protocol.GetRequest) -> tuple[Entry, str] | None:
        (location,) = self._part(request.scope).snapshot().locate([request.key])
        if location is None or not request.filter.admits(location.entry.access):
            return None
        return location.entry, location.live.segment.content(location.document)

    @_typed_errors
    def scan(self, request: protocol.ScanRequest) -> Iterator[Entry]:
        return (
            segment.entry(document, access)
            for segment, document, access in self._part(request.scope).snapshot().accesses()
            if meets(access, request.conditions)
        )

    @_typed_errors
    def erase(self, request: protocol.Request) -> None:
        self._writer(request.scope).erase()
        self._remove_copy(request.scope)

    def close(self) -> None:
        self._open_part.cache_clear()
        self._catalog.close()

    @_typed_errors
    def stored_vectors(self, request: protocol.VectorsRequest) -> NDArray[np.bool_]:
        wanted = key_directory(request.text_keys)
        filled = np.zeros(len(request.text_keys), bool)
        for live in self._part(request.scope).snapshot().segments:
            rows = live.segment.find_texts(wanted)
            if len(new := np.flatnonzero((rows >= 0) & ~filled)):
                request.vectors[new], filled[new] = live.segment.vectors(rows[new]), True
        return filled

    @_typed_errors
    def compact(self, request: protocol.Request) -> None:
        self._writer(request.scope).compact()
        self._remove_copy(request.scope)

    @_typed_errors
    def dump(self, request: protocol.Request) -> Iterator[Batch | list[Tombstone]]:
        snapshot, tombstones = self._part(request.scope).snapshot_and_tombstones(None)
        buried = tombstones.all()
        revived = snapshot.locate([tombstone.key for tombstone in buried])
        gone = [tombstone for tombstone, location in zip(buried, revived, strict=True) if not location]
        return chain((live.batch() for live in snapshot.segments), [gone] if gone else [])

    @_typed_errors
    def notes(self, request: protocol.Request) -> dict[bytes, str]:
        return {bytes.fromhex(key): text for key, text in self._part(request.scope).notes().items()}

    @_typed_errors
    def set_notes(self, request: protocol.Request, notes: Mapping[bytes, str]) -> None:
        self._writer(request.scope).set_notes({key.hex(): text for key, text in notes.items()})

    @_typed_errors
    def verify(self) -> VerifyReport:
        if not self._exists():
            raise StoreError(f"there is no store in {self._folder}")
        return verify_store(self._catalog, self._folder / PARTS_FOLDER, _COLLECTIONS)

    def _add_collection(self, collection: Collection) -> None:
        if not self._exists():
            self._catalog.create({_COLLECTIONS: b"[]"})
        known = self._read_collections()
        if collection.name in known:
            return
        self._disk.make_folder(self._folder / PARTS_FOLDER)
        for folder in (self._folder, *self._folder.parents):  # whoever made them may not have synced them
            if os.access(folder, os.R_OK | os.W_OK, effective_ids=True):
                self._disk.sync(folder)
        self._catalog.commit({_COLLECTIONS: json.dumps([*known.values(), collection]).encode()}, [])

    def _remove_copy(self, scope: protocol.Scope) -> None:
        if self._copies and (copy := self._copies / self._part(scope).name).is_dir():
            while_locked(self._disk, copy, partial(shutil.rmtree, copy))
            self._disk.sync(self._copies)

    def _part(self, scope: protocol.Scope) -> Part:
        return self._open_part(scope.context.tenant, scope.collection.name, scope.collection.dimensions)

    def _writer(self, scope: protocol.Scope) -> Writer:
        return Writer(
            self._disk, self._part(scope), self._analyzer(scope.collection.language), scope.cancellation
        )

    def _exists(self) -> bool:
        has_parts = next((self._folder / PARTS_FOLDER).glob("*"), None)  # first: they come after the catalog
        if self._catalog.path.exists():
            return True
        if has_parts:
            raise damaged(self._catalog.path, "it is missing")
        return False

    def _read_collections(self) -> dict[str, Collection]:
        if not self._collections:
            if not self._exists():
                return {}
            migrate(self._folder, self._disk)
        body = self._catalog.read(lambda records: records.read(_COLLECTIONS))
        collections = {fields[0]: Collection(*fields) for fields in json.loads(body)}
        self._collections = collections
        return collections


def _open_part(catalog: Catalog, parts: Path, tenant: str, collection: str, dimensions: int) -> Part:
    return Part(catalog, parts / part_name(tenant, collection), dimensions)
