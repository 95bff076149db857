"""One tenant's part of one collection, as readers see it."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from ragward.model.errors import CorruptStoreError
from ragward.stores.embedded.catalog import Catalog, Records
from ragward.stores.embedded.format import SEGMENT_SUFFIX, damaged
from ragward.stores.embedded.manifest import Manifest, Tombstones, read_notes
from ragward.stores.embedded.snapshot import LiveSegment, Snapshot

Extra = TypeVar("Extra")


class Part:
    """Readers take no lock: at worst, two threads load the same commit."""

    def __init__(self, catalog: Catalog, folder: Path, dimensions: int) -> None:
        self.catalog, self.folder, self.name = catalog, folder, folder.name
        self._dimensions = dimensions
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

    def files(self) -> list[Path]:
        """Every segment file in the folder, listed or not."""
        try:
            return [path for path in self.folder.iterdir() if path.suffix == SEGMENT_SUFFIX]
        except FileNotFoundError:
            return []

    def _read(self, also: Callable[[Records, Manifest], Extra]) -> tuple[Snapshot, Extra]:
        """A writer may change the folder after our view of the catalog began.

        So a folder that disagrees with the catalog is damage only if a fresh view is the same.
        """
        failed_at: list[int | None] = []
        while True:
            with self.catalog.reading() as records:
                stamp, body = records.find(self.name) or (None, Manifest().encode())
                snapshot = self._latest
                problem: CorruptStoreError | None = None
                if stamp is None and self.files():
                    problem = damaged(self.catalog.path, f"the record {self.name} is missing")
                elif stamp != snapshot.stamp:
                    try:
                        snapshot = self._latest = self._load(records, stamp, Manifest.decode(body), snapshot)
                    except FileNotFoundError as error:
                        problem = damaged(self.folder, f"a segment is missing ({error})")
                if problem is None:
                    return snapshot, also(records, snapshot.manifest)
            if failed_at == [stamp]:
                raise problem
            failed_at = [stamp]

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
