"""The embedded store: it keeps the collections, and routes each request to its tenant index."""

import errno
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache, partial, wraps
from itertools import chain
from pathlib import Path
from typing import ParamSpec, TypeVar

import numpy as np
from numpy.typing import NDArray

from ragward.kernels.chunking import BYTE_END, BYTE_START, END, FIRST_LINE, LAST_LINE, START
from ragward.model.context import Context
from ragward.model.errors import CollectionNotFoundError, CorruptStoreError, StoreError
from ragward.model.results import BackupReport, Tenants, Usage, VerifyReport
from ragward.stores import protocol
from ragward.stores.census import Census
from ragward.stores.embedded.backing_up import Backup
from ragward.stores.embedded.catalog import COLLECTIONS, Catalog, Records
from ragward.stores.embedded.disk import Disk
from ragward.stores.embedded.format import CATALOG_FILE, INDEXES_FOLDER, damaged
from ragward.stores.embedded.locking import while_existing_locked
from ragward.stores.embedded.migration import migrate
from ragward.stores.embedded.permissions import Permissions
from ragward.stores.embedded.protecting import is_shared_with, protect
from ragward.stores.embedded.querying import count_terms, search_snapshot
from ragward.stores.embedded.registry import Registry
from ragward.stores.embedded.removing import Dropper, remove_copy, tenants_by_index
from ragward.stores.embedded.segment.keys import key_directory
from ragward.stores.embedded.tenant_index import TenantIndex
from ragward.stores.embedded.verifying import verify_store
from ragward.stores.embedded.writing import Writer
from ragward.stores.listing import Claim, Listing
from ragward.stores.ordering import Outcome, Stored
from ragward.stores.records import Batch, Candidates, Collection, Entry, Excerpts, Span, Tombstone, spans_at
from ragward.text.analyzer import Analyzer
from ragward.text.scoring import TermCounts

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

OPEN_INDEXES = 512  # the least recently used one is unmapped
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

    The store is private to its owner, unless `group` is the id of a group to share it with.

    `copies` is where a lexical index that is not in use may have left a copy of each tenant index, under its
    name. Wiping a tenant index removes its copy, which is built again when it is next used.
    """

    lexical = enforces_rules = True

    @_typed_errors
    def __init__(
        self, folder: Path, disk: Disk | None = None, *, copies: Path | None = None, group: int | None = None
    ) -> None:
        if folder.exists() and not folder.is_dir():
            raise StoreError(f"{folder} is a file; a store is a folder")
        folder = folder.absolute()
        self._folder, self._disk, self._copies = folder, disk or Disk(), copies
        self._group = group
        self._catalog = Catalog(folder / CATALOG_FILE, self._disk)
        self._registry = Registry(self._catalog)
        self._open_index = lru_cache(OPEN_INDEXES)(partial(TenantIndex, self._registry))
        self._analyzer = cache(Analyzer)
        try:
            self._read_listing()
        except CorruptStoreError:  # open it all the same, so that it can be verified, erased and repaired
            if not (self._catalog.path.exists() and (body := self._catalog.salvage(COLLECTIONS))):
                raise
            self._registry.assume(body)
        if group is not None and self._catalog.path.exists() and not is_shared_with(folder, group):
            protect(self._disk, folder, group)

    @_typed_errors
    def collection(self, name: str) -> Collection | None:
        return self._registry.last_read.named.get(name) or self._read_listing().named.get(name)

    @_typed_errors
    def ensure_collection(self, collection: Collection) -> Collection:
        while (found := self._read_listing().named.get(collection.name)) is None:  # it may be dropped at once
            for folder in reversed((self._folder, *self._folder.parents)):
                if not folder.exists():
                    self._disk.make_folder(folder, Permissions.for_store(self._group))
            while_existing_locked(self._folder, self._create)
            self._registry.change(lambda listing: listing.adding(collection))
        return found

    @_typed_errors
    def collections(self, context: Context) -> list[str]:
        def has_documents(collection: Collection) -> bool:
            with suppress(CollectionNotFoundError):  # it was dropped just now
                return bool(self._index_of(context.tenant, collection).snapshot().segments)
            return False

        named = self._read_listing().named
        return [name for name, each in named.items() if has_documents(each._replace(known_as=None))]

    @_typed_errors
    def lookup(self, request: protocol.LookupRequest) -> list[Stored]:
        snapshot, tombstones = self._index(request.scope).snapshot_and_tombstones(request.keys)
        locations = snapshot.locate(request.keys)
        if not tombstones.found:
            return [location and location.entry for location in locations]
        located = zip(request.keys, locations, strict=True)
        return [location.entry if location else tombstones.found.get(key) for key, location in located]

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
        snapshot = self._index(request.scope).snapshot()
        if request.text is not None and snapshot.outdated(analyzer):
            snapshot = self._writer(request.scope).rebuild_terms()
        return search_snapshot(snapshot, analyzer, request)

    @_typed_errors
    def get(self, request: protocol.GetRequest) -> tuple[Entry, str] | None:
        (location,) = self._index(request.scope).snapshot().locate([request.key])
        if location is None or not request.filter.admits(location.entry.access, request.key):
            return None
        return location.entry, location.live.segment.text.content(location.document)

    @_typed_errors
    def scan(self, request: protocol.ScanRequest) -> Iterator[Entry]:
        return self._index(request.scope).snapshot().scan(request.conditions, request.scope.cancellation)

    @_typed_errors
    def scan_page(self, request: protocol.PageRequest) -> list[Entry]:
        scope, conditions, after, limit = request
        return self._index(scope).snapshot().page(conditions, after, limit, scope.cancellation)

    @_typed_errors
    def erase(self, request: protocol.Request) -> None:
        self._writer(request.scope).erase()
        self._remove_copy(request.scope)

    def close(self) -> None:
        self._open_index.cache_clear()
        self._catalog.close()

    @_typed_errors
    def stored_vectors(self, request: protocol.VectorsRequest) -> NDArray[np.bool_]:
        wanted = key_directory(request.text_keys)
        filled = np.zeros(len(request.text_keys), bool)
        for live in self._index(request.scope).snapshot().segments:
            if len(matches := live.segment.keys.find_texts(wanted)):
                matches = matches[~filled[matches[:, 0]]]
                positions, rows = matches[matches[:, 1].argsort()].T  # so that runs of rows are read at once
                if len(rows):
                    request.vectors[positions], filled[positions] = live.segment.vectors.take(rows), True
        return filled

    @_typed_errors
    def spans(self, request: protocol.SpansRequest) -> dict[int, Span]:
        (location,) = self._index(request.scope).snapshot().locate([request.key])
        if location is None or not request.is_met_by(location.entry):
            return {}
        text, document = location.live.segment.text, location.document
        return spans_at(text.chunks(*text.first_rows[document : document + 2]), request.chunk_indexes)

    @_typed_errors
    def excerpts(self, request: protocol.SpansRequest) -> Excerpts | None:
        (location,) = self._index(request.scope).snapshot().locate([request.key])
        if location is None or not request.is_met_by(location.entry):
            return None
        text, document = location.live.segment.text, location.document
        chunks = text.chunks(*text.first_rows[document : document + 2])
        spans, bytes_at = {}, {}
        indexes = [index for index in request.chunk_indexes if index < len(chunks)]
        for index, chunk in zip(indexes, chunks.take(indexes, 0).tolist(), strict=True):
            spans[index] = Span(chunk[START], chunk[END], chunk[FIRST_LINE], chunk[LAST_LINE])
            bytes_at[chunk[START]], bytes_at[chunk[END]] = chunk[BYTE_START], chunk[BYTE_END]
        return Excerpts(spans, lambda start, end: text.excerpt(document, bytes_at[start], bytes_at[end]))

    @_typed_errors
    def count_metadata(self, request: protocol.CountRequest) -> Iterator[tuple[str, int]]:
        return (
            self._index(request.scope).snapshot().count_metadata(request.filter, request.scope.cancellation)
        )

    @_typed_errors
    def count_terms(self, request: protocol.TermsRequest) -> TermCounts:
        snapshot = self._index(request.scope).snapshot()
        if snapshot.outdated(self._analyzer(request.scope.collection.language)):
            snapshot = self._writer(request.scope).rebuild_terms()
        return count_terms(snapshot, request)

    @_typed_errors
    def compact(self, request: protocol.Request) -> None:
        self._writer(request.scope).compact()
        self._remove_copy(request.scope)

    @_typed_errors
    def tombstones(self, request: protocol.Request) -> Iterator[Tombstone]:
        return iter(self._index(request.scope).snapshot_and_tombstones(None)[1].found.values())

    @_typed_errors
    def dump(self, request: protocol.Request) -> Iterator[Batch | list[Tombstone]]:
        snapshot, tombstones = self._index(request.scope).snapshot_and_tombstones(None)
        stored = list(tombstones.found.values())
        revived = snapshot.locate([tombstone.key for tombstone in stored])
        gone = [tombstone for tombstone, location in zip(stored, revived, strict=True) if not location]
        return chain(
            (batch for live in snapshot.segments for batch in live.batches()), [gone] if gone else []
        )

    @_typed_errors
    def notes(self, request: protocol.NotesRequest) -> dict[bytes, str]:
        index, keys = self._index(request.scope), request.keys
        notes = index.notes() if keys is None else index.some_notes([key.hex() for key in keys])
        return {bytes.fromhex(key): text for key, text in notes.items()}

    @_typed_errors
    def set_notes(self, request: protocol.Request, notes: Mapping[bytes, str]) -> None:
        self._writer(request.scope).set_notes({key.hex(): text for key, text in notes.items()})

    @_typed_errors
    def verify(self) -> VerifyReport:
        if not self._exists():
            raise StoreError(f"there is no store in {self._folder}")
        return verify_store(self._catalog, self._folder / INDEXES_FOLDER)

    @_typed_errors
    def all_collections(self, context: Context) -> list[Collection]:
        with suppress(CorruptStoreError):
            return list(self._read_listing().live.values())
        self._catalog.repair()  # damage must not prevent an erasure
        return list(self._read_listing().live.values())

    @_typed_errors
    def usage(self, request: protocol.Request) -> Usage | None:
        return self._index(request.scope).snapshot().usage()

    @_typed_errors
    def tenants(self, request: protocol.StoreRequest) -> Tenants:
        if not self._is_there():
            return Tenants([], unnamed=0)
        indexes, listing = self._catalog.read(tenants_by_index), self._registry.read()
        return Census(indexes, [*listing.live.values(), *listing.dropped]).to_tenants()

    @_typed_errors
    def current(self, name: str) -> Collection | None:
        with suppress(CorruptStoreError):  # damage must not prevent an erasure or a repair
            return self._read_listing().named.get(name)
        return self.collection(name)

    @_typed_errors
    def drop(self, request: protocol.StoreRequest, name: str) -> list[str] | None:
        self._open_index.cache_clear()  # a mapped file keeps its room on the disk
        return Dropper(self._disk, self._registry, request).drop(name) if self._is_there() else None

    @_typed_errors
    def sweep(self, request: protocol.StoreRequest) -> tuple[list[str], list[str]]:
        return Dropper(self._disk, self._registry, request).sweep() if self._is_there() else ([], [])

    @_typed_errors
    def aliases(self, context: Context) -> dict[str, str]:
        return dict(self._read_listing().aliases)

    @_typed_errors
    def revisions(
        self, request: protocol.StoreRequest, collections: list[Collection]
    ) -> dict[str, list[object]]:
        def read(records: Records) -> dict[str, list[object]]:
            for collection in collections:
                self._registry.require(records, Claim.of(collection))
            return Census(tenants_by_index(records), ()).revisions(collections, records.checksum)

        return self._catalog.read(read)

    @_typed_errors
    def dump_some(self, request: protocol.LookupRequest) -> Iterator[Batch]:
        return self._index(request.scope).snapshot().batches_of(request.keys)

    @_typed_errors
    def switch(self, request: protocol.SwitchRequest) -> None:
        self._registry.switch(request)

    @_typed_errors
    def backup(self, request: protocol.StoreRequest, folder: Path) -> BackupReport:
        if not self._is_there():
            raise StoreError(f"there is no store in {self._folder}")
        return Backup(self._disk, self._catalog, folder, request.cancellation).run()

    def _create(self) -> None:
        """Makes whatever is missing of an empty store, durably. The caller holds the folder's lock."""
        permissions = Permissions.for_store(self._group, owner=self._folder.stat().st_uid)
        if not self._exists():
            protect(self._disk, self._folder, self._group)
            self._catalog.create(permissions)
        self._disk.make_folder(self._folder / INDEXES_FOLDER, permissions)
        for folder in (self._folder, *self._folder.parents):  # whoever made them may not have synced them
            if os.access(folder, os.R_OK | os.W_OK, effective_ids=True):
                self._disk.sync(folder)

    def _remove_copy(self, scope: protocol.Scope) -> None:
        if self._copies and (copy := self._copies / self._index(scope).name).is_dir():
            remove_copy(self._disk, copy)

    def _index(self, scope: protocol.Scope) -> TenantIndex:
        return self._index_of(scope.context.tenant, scope.collection)

    def _index_of(self, tenant: str, collection: Collection) -> TenantIndex:
        # Every search comes here, so the `Claim` is made only when the index is opened.
        claim = collection.name, collection.incarnation, collection.known_as, collection.rebuilds
        return self._open_index(tenant, claim, collection.dimensions)

    def _writer(self, scope: protocol.Scope) -> Writer:
        return Writer(
            self._disk, self._index(scope), self._analyzer(scope.collection.language), scope.cancellation
        )

    def _exists(self) -> bool:
        has_indexes = next(
            (self._folder / INDEXES_FOLDER).glob("*"), None
        )  # first: they come after the catalog
        if self._catalog.path.exists():
            return True
        if has_indexes:
            raise damaged(self._catalog.path, "it is missing")
        return False

    def _read_listing(self) -> Listing:
        return self._registry.read() if self._is_there() else Listing()

    def _is_there(self) -> bool:
        """Tells whether the store has been created, and upgrades it if it has an older format."""
        if not self._registry.last_read.live:
            if not self._exists():
                return False
            if not self._catalog.is_current():
                migrate(self._folder, self._disk, self._group)
        return True
