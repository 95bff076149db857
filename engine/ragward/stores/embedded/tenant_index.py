"""One tenant's index of one collection, as readers see it."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from ragward.model.errors import CollectionNotFoundError, CorruptStoreError
from ragward.stores.census import index_name
from ragward.stores.embedded.catalog import Changes, Records
from ragward.stores.embedded.format import INDEXES_FOLDER, MARKER_FILE, MERGE_SUFFIX, SEGMENT_SUFFIX, damaged
from ragward.stores.embedded.manifest import ABSENT, Manifest, read_notes
from ragward.stores.embedded.registry import Registry
from ragward.stores.embedded.snapshot import LiveSegment, Snapshot
from ragward.stores.embedded.tombstones import Tombstones
from ragward.stores.listing import Claim
from ragward.stores.protocol import SwitchedError

Extra = TypeVar("Extra")


def files_in(folder: Path) -> list[str]:
    """Names the store's files in a tenant index's folder, whether the manifest lists them or not."""
    try:
        names = os.listdir(folder)  # noqa: PTH208  # every commit comes here, and paths are slower
    except FileNotFoundError:
        return []
    return [name for name in names if name.endswith(SEGMENT_SUFFIX) or name == MARKER_FILE]


class TenantIndex:
    """Loads snapshots. Readers take no lock: at worst, two threads load the same commit.

    Once the collection is dropped, or its name is switched to another, each read and commit raises.
    """

    def __init__(self, registry: Registry, tenant: str, claim: tuple[Any, ...], dimensions: int) -> None:
        self.catalog, self.tenant, self._claim = registry.catalog, tenant, Claim(*claim)
        self.name = index_name(tenant, self._claim.name, self._claim.incarnation)
        self.folder = self.catalog.path.with_name(INDEXES_FOLDER) / self.name
        self._registry, self._dimensions = registry, dimensions
        self._listed_in: int | None = None  # the checksum of a record of the collections that has ours
        self._some_notes: tuple[object, dict[str, str]] = None, {}
        self.unmap()
        registry.open_indexes[id(self)] = self

    @property
    def merge_folder(self) -> Path:
        """Where a merge writes its segment. It exists while a merge runs, or after one was killed."""
        return self.folder.with_suffix(MERGE_SUFFIX)

    def unmap(self) -> None:
        """Drops the cached snapshot, and with it the mapped files."""
        self._latest = Snapshot(None, Manifest(), [])

    def require_collection(self, records: Records) -> None:
        try:
            self._listed_in = self._registry.require(records, self._claim)
        except (CollectionNotFoundError, SwitchedError):
            self.unmap()
            raise

    def commit(self, changes: Changes, drop_under: list[str]) -> None:
        self._registry.commit(self._claim, changes, drop_under)

    def await_switch(self) -> None:
        self._registry.await_switch(self._claim)

    def snapshot(self) -> Snapshot:
        """Returns a snapshot that holds every commit that returned before this call."""
        latest = self._latest
        return latest if self._is_current(latest) else self._read(lambda *_: None)[0]

    def snapshot_and_tombstones(self, keys: list[bytes] | None) -> tuple[Snapshot, Tombstones]:
        latest = self._latest
        if latest.manifest.tombstones == ABSENT and self._is_current(latest):
            return latest, Tombstones()
        return self._read(
            lambda records, manifest: Tombstones.read(records, self.name, manifest.tombstones, keys)
        )

    def notes(self) -> dict[str, str]:
        return self._read(lambda records, manifest: read_notes(records, self.name, manifest))[1]

    def some_notes(self, keys: list[str]) -> dict[str, str]:
        """Returns the notes of these keys. All notes are one record, so the last answer is kept."""
        question, notes = self._some_notes
        if question != (checksum := self.snapshot().manifest.notes, keys):
            # They may be newer than the checksum, which then never comes up again.
            stored = {} if checksum == ABSENT else self.notes()
            notes = {key: stored[key] for key in keys if key in stored}
            self._some_notes = (checksum, keys), notes
        return notes

    def _is_current(self, snapshot: Snapshot) -> bool:
        known = snapshot.checksum, self._listed_in
        try:
            return snapshot.checksum is not None and self.catalog.checksums(self.name) == known
        except CorruptStoreError:  # a full read may do without the damaged page
            return False

    def _read(self, also: Callable[[Records, Manifest], Extra]) -> tuple[Snapshot, Extra]:
        return self.catalog.read(partial(self._view, also))

    def _view(self, also: Callable[[Records, Manifest], Extra], records: Records) -> tuple[Snapshot, Extra]:
        """Loads the snapshot. Raises if folder and catalog disagree, and `Catalog.read` then tries again."""
        self.require_collection(records)
        checksum, body = records.find(self.name) or (None, Manifest().encode())
        if checksum is None and files_in(self.folder):
            raise damaged(self.catalog.path, f"the record {self.name} is missing")
        snapshot = self._latest
        if checksum != snapshot.checksum:
            try:
                snapshot = self._latest = self._load(records, checksum, Manifest.decode(body), snapshot)
            except FileNotFoundError as error:
                raise damaged(Path(error.filename), "it is missing") from error
        return snapshot, also(records, snapshot.manifest)

    def _load(
        self, records: Records, checksum: int | None, manifest: Manifest, earlier: Snapshot
    ) -> Snapshot:
        known = {live.info.name: live for live in earlier.segments}
        segments = []
        for info in manifest.segments:
            live = known.get(info.name)
            if live is None or live.info != info:
                live = LiveSegment(records, self.folder, info, live)
                if live.segment.shape.dimensions != self._dimensions:
                    raise damaged(live.segment.file.path, "its vectors do not have the collection's width")
            segments.append(live)
        return Snapshot(checksum, manifest, segments)
