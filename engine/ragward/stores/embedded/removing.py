"""Removes whole tenant indexes: one for `erase`, and all of a collection for `drop`.

A drop first takes the collection off the list, which every read and commit checks. So the tenant indexes that
it finds afterwards are all that there will be. It stays on record as dropped until they are wiped.
"""

import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path

from ragward.model.errors import CorruptStoreError
from ragward.stores import copies
from ragward.stores.census import Census, index_name
from ragward.stores.embedded.catalog import Catalog, Records
from ragward.stores.embedded.disk import Disk
from ragward.stores.embedded.format import INDEXES_FOLDER, MERGE_SUFFIX, TANTIVY_FOLDER
from ragward.stores.embedded.locking import FolderGoneError, while_existing_locked, while_locked
from ragward.stores.embedded.manifest import Manifest, read_notes
from ragward.stores.embedded.registry import Registry
from ragward.stores.embedded.tenant_index import files_in
from ragward.stores.listing import Listing
from ragward.stores.protocol import StoreRequest
from ragward.stores.records import Collection


def erase_index(disk: Disk, catalog: Catalog, folder: Path, tenant: str) -> None:
    """Durably removes and wipes a tenant index's files and records, even damaged ones."""

    def erase() -> None:
        _clear(disk, catalog, folder, tenant)
        catalog.wipe(folder.name, remove=True)
        disk.remove_folder(folder)

    # Making a folder only to remove it would fail on a full disk.
    if catalog.checksum(folder.name) is not None or folder.exists():
        while_locked(disk, folder, erase)
    else:
        catalog.wipe(folder.name)
    finish_merge(disk, folder)  # whose sync also makes the removal of the folder durable


def finish_merge(disk: Disk, folder: Path) -> None:
    """Waits for a tenant index's merge, or removes the files of a killed one. Then syncs `segments/`."""
    _remove_folder(disk, folder.with_suffix(MERGE_SUFFIX))
    disk.sync(folder.parent)


def remove_copy(disk: Disk, copy: Path) -> None:
    """Durably removes the folder of a lexical index, if it is there."""
    with suppress(FolderGoneError):
        while_existing_locked(copy, partial(shutil.rmtree, copy))
        disk.sync(copy.parent)


def remove_if_stray(disk: Disk, folder: Path) -> None:
    """Removes a folder that holds no more than a failed write's drafts. The caller holds its lock."""
    if not files_in(folder):
        _empty(disk, folder)
        disk.remove_folder(folder)


def tenants_by_index(records: Records) -> dict[str, str | None]:
    return {name: Manifest.decode(records.read(name)).tenant for name in records.indexes()}


class Dropper:
    """One call that removes what dropped collections hold. Several may run at once, or be cut short."""

    def __init__(self, disk: Disk, registry: Registry, request: StoreRequest) -> None:
        self._disk, self._registry, self._catalog = disk, registry, registry.catalog
        self._tenant, self._cancellation = request.context.tenant, request.cancellation
        self._indexes = self._catalog.path.with_name(INDEXES_FOLDER)

    def drop(self, name: str) -> list[str] | None:
        listing = self._registry.read()
        if name not in listing.live and all(each.name != name for each in listing.dropped):
            return None
        listing = self._registry.change(lambda now: now.dropping(name), frees_room=True)
        tenants = self._catalog.read(tenants_by_index)
        census = Census(tenants, [*listing.live.values(), *listing.dropped], [self._tenant])
        remaining, finished, cleared = list[str](), list[Collection](), list[str]()
        for collection in listing.dropped:
            indexes, doubts = census.of_dropped(collection, listing.live.values())
            for index in indexes:
                remaining += self._clear_dropped(index, tenants[index])
            remaining, cleared = remaining + doubts, cleared + indexes
            finished += [] if doubts else [collection]
        for folder in list(self._indexes.iterdir()):  # a first write that was killed left no manifest
            if not folder.suffix and folder.name not in tenants and folder.is_dir():
                self._remove_if_stray(folder)
        self._finish(cleared)
        self._registry.change(partial(Listing.forgetting, wiped=finished), frees_room=True)
        return remaining

    def sweep(self) -> tuple[list[str], list[str]]:
        listing, found, remaining = self._registry.read(), {}, []
        for collection in listing.dropped:
            index = index_name(self._tenant, collection.name, collection.incarnation)
            if self._catalog.checksum(index) is not None:
                found[index] = collection.name
                remaining += self._clear_dropped(index, self._tenant)
        # An erasure that was cut short after its wipe leaves no record to find it by.
        for collection in listing.live.values():
            index = index_name(self._tenant, collection.name, collection.incarnation)
            if self._catalog.checksum(index) is None:
                self._remove_leftovers(self._indexes / index)
        self._finish(list(found))
        self._registry.change(Listing.counting_erasure, frees_room=True)
        return list(found.values()), remaining

    def _clear_dropped(self, index: str, tenant: str | None) -> list[str]:
        """Removes all of a tenant index but an empty manifest, and names the copies that remain."""

        def notes(records: Records) -> dict[str, str]:
            found = records.find(index)
            return read_notes(records, index, Manifest.decode(found[1])) if found else {}

        self._cancellation.check()
        try:
            remaining = copies.drop(index, self._catalog.read(notes).values())
        except CorruptStoreError:
            remaining = [copies.UNKNOWN]
        folder = self._indexes / index
        while_locked(self._disk, folder, partial(_clear, self._disk, self._catalog, folder, tenant))
        self._remove_leftovers(folder)
        return remaining

    def _remove_leftovers(self, folder: Path) -> None:
        """Removes a tenant index's copy and its merge's drafts, and its folder if that has no segment."""
        remove_copy(self._disk, self._indexes.with_name(TANTIVY_FOLDER) / folder.name)
        _remove_folder(self._disk, folder.with_suffix(MERGE_SUFFIX))
        self._remove_if_stray(folder)

    def _remove_if_stray(self, folder: Path) -> None:
        with suppress(FolderGoneError):
            while_existing_locked(folder, partial(remove_if_stray, self._disk, folder))

    def _finish(self, cleared: list[str]) -> None:
        self._disk.sync(self._indexes)
        self._catalog.wipe(*cleared, remove=True)


def _clear(disk: Disk, catalog: Catalog, folder: Path, tenant: str | None) -> None:
    """Leaves a tenant index with an empty manifest and an empty folder. The caller holds its lock."""
    catalog.commit({folder.name: Manifest(tenant=tenant).encode()}, [folder.name], frees_room=True)
    _empty(disk, folder)
    disk.sync(folder)


def _remove_folder(disk: Disk, folder: Path) -> None:
    def remove() -> None:
        _empty(disk, folder)
        disk.remove_folder(folder)

    with suppress(FolderGoneError):
        while_existing_locked(folder, remove)


def _empty(disk: Disk, folder: Path) -> None:
    for path in list(folder.iterdir()):
        disk.remove(path)
