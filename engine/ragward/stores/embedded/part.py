"""One tenant's part of one collection, as readers see it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from ragward.model.errors import CorruptStoreError
from ragward.stores.embedded.catalog import Catalog, Records
from ragward.stores.embedded.format import MARKER_FILE, SEGMENT_SUFFIX, damaged
from ragward.stores.embedded.manifest import Manifest, Tombstones, read_notes
from ragward.stores.embedded.snapshot import LiveSegment, Snapshot

Extra = TypeVar("Extra")


def files_in(folder: Path) -> list[Path]:
    """The store's files in a part's folder, listed or not."""
    try:
        return [
            path for path in folder.iterdir() if path.suffix == SEGMENT_SUFFIX or path.name == MARKER_FILE
        ]
    except FileNotFoundError:
        return []


@dataclass
class _Disagreement:
    stamp: int | None
    error: CorruptStoreError


class Part:
    """Readers take no lock: at worst, two threads load the same commit."""

    def __init__(self, catalog: Catalog, folder: Path, dimensions: int) -> None:
        self.catalog, self.folder, self.name = catalog, folder, folder.name
        self._dimensions = dimensions
        self.forget()

    def forget(self) -> None:
        """Lets go of the mapped files."""
        self._latest = Snapshot(None, Manifest(), [])

    def snapshot(self) -> Snapshot:
        """Holds every commit that returned before this call."""
        latest = self._latest
        if latest.stamp is not None and self.catalog.stamp(self.name) == latest.stamp:
            return latest
        return self._read(lambda *_: None)[0]

    def snapshot_and_tombstones(self, keys: list[bytes] | None) -> tuple[Snapshot, Tombstones]:
        return self._read(lambda records, manifest: Tombstones(records, self.name, manifest, keys))

    def notes(self) -> dict[str, str]:
        return self._read(lambda records, manifest: read_notes(records, self.name, manifest))[1]

    def _read(self, also: Callable[[Records, Manifest], Extra]) -> tuple[Snapshot, Extra]:
        """A writer may change the folder after our view of the catalog began.

        So a folder that disagrees with the catalog is damage only if a fresh view is the same.
        """
        failed_at: list[int | None] = []
        while isinstance(found := self.catalog.read(partial(self._view, also)), _Disagreement):
            if failed_at == [found.stamp]:
                self.catalog.check_not_replaced()
                raise found.error
            failed_at = [found.stamp]
        return found

    def _view(
        self, also: Callable[[Records, Manifest], Extra], records: Records
    ) -> tuple[Snapshot, Extra] | _Disagreement:
        stamp, body = records.find(self.name) or (None, Manifest().encode())
        if stamp is None and files_in(self.folder):
            return _Disagreement(stamp, damaged(self.catalog.path, f"the record {self.name} is missing"))
        snapshot = self._latest
        if stamp != snapshot.stamp:
            try:
                snapshot = self._latest = self._load(records, stamp, Manifest.decode(body), snapshot)
            except FileNotFoundError as error:
                return _Disagreement(stamp, damaged(Path(error.filename), "it is missing"))
        return snapshot, also(records, snapshot.manifest)

    def _load(self, records: Records, stamp: int | None, manifest: Manifest, earlier: Snapshot) -> Snapshot:
        known = {live.listing.name: live for live in earlier.segments}
        segments = []
        for listing in manifest.segments:
            live = known.get(listing.name)
            if live is None or live.listing != listing:
                live = LiveSegment(records, self.folder, listing, live)
                if live.segment.dimensions != self._dimensions:
                    raise damaged(live.segment.file.path, "its vectors do not have the collection's width")
            segments.append(live)
        return Snapshot(stamp, manifest, segments)
