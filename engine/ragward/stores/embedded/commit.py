"""One commit to a part: new segment files, synced, and then one transaction in the catalog."""

import json
import secrets
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ragward.kernels.filtering import PAGE_DOCUMENTS
from ragward.model.access import Access
from ragward.stores.embedded.building import Sections
from ragward.stores.embedded.catalog import stamp_of
from ragward.stores.embedded.disk import Disk
from ragward.stores.embedded.format import MARKER_FILE, SEGMENT_SUFFIX
from ragward.stores.embedded.manifest import Listing, Manifest, Tombstones, encode_stamps
from ragward.stores.embedded.pages import PageEncoder
from ragward.stores.embedded.part import Part
from ragward.stores.embedded.sections import write_sections
from ragward.stores.embedded.segment import weight_of
from ragward.stores.embedded.snapshot import LiveSegment, Location, Snapshot
from ragward.stores.records import Tombstone


class Commit:
    """Gathers changes to `snapshot`. The caller holds the part's lock from taking it until `apply` ends."""

    def __init__(self, disk: Disk, part: Part, snapshot: Snapshot) -> None:
        self._disk, self._part, self._snapshot = disk, part, snapshot
        self._manifest = snapshot.manifest
        self._listings = {listing.name: listing for listing in snapshot.manifest.segments}
        self._new_segments: list[tuple[Sections, Sequence[Access]]] = []
        self._edited_pages: dict[LiveSegment, dict[int, list[Access | None]]] = {}
        self._records: dict[str, bytes | None] = {}
        self._encoder = PageEncoder()

    def add(self, sections: Sections, accesses: Sequence[Access]) -> None:
        self._new_segments.append((sections, accesses))

    def drop(self, live: LiveSegment) -> None:
        del self._listings[live.listing.name]

    def set_access(self, location: Location, access: Access | None) -> None:
        """None deletes the document."""
        live, document, _ = location
        number, slot = divmod(document, PAGE_DOCUMENTS)
        pages = self._edited_pages.setdefault(live, {})
        if number not in pages:
            pages[number] = live.pages[number].accesses()
        pages[number][slot] = access
        if access is None:
            listing = self._listings[live.listing.name]
            self._listings[listing.name] = listing._replace(
                live_documents=listing.live_documents - 1,
                dead_weight=listing.dead_weight + live.segment.weight(document),
            )

    def bury(self, tombstones: Tombstones, new: list[Tombstone]) -> None:
        """`tombstones` holds the buckets of the new ones."""
        for tombstone in new:
            tombstones.buckets.setdefault(tombstone.key[0], {})[tombstone.key] = tombstone
        for number in {tombstone.key[0] for tombstone in new}:
            tombstones.stamps[number] = self._put(f"tombstones/{number}", tombstones.encode(number))
        if new:
            stamp = self._put("tombstones", encode_stamps(tombstones.stamps))
            self._manifest = self._manifest._replace(tombstones=stamp)

    def set_notes(self, notes: dict[str, str]) -> None:
        self._manifest = self._manifest._replace(notes=self._put("notes", json.dumps(notes).encode()))

    def apply(self) -> Manifest | None:
        """Makes the changes durable, and returns the new manifest; or None if there were none."""
        self._encode_edited_pages()
        manifest = self._manifest._replace(segments=tuple(self._listings.values()))
        if manifest == self._snapshot.manifest and not self._new_segments:
            return None
        part = self._part
        if not self._snapshot.segments:  # whoever made the folder may not have synced it
            self._disk.sync(part.folder.parent)
        if self._snapshot.stamp is None:  # first, so that files without a manifest can only mean damage
            part.catalog.commit({part.name: Manifest().encode()}, [])
        manifest = manifest._replace(segments=manifest.segments + self._write_segments())
        if not manifest.segments:  # or else damage that hid the manifest would hide its tombstones unnoticed
            self._disk.write(part.folder / MARKER_FILE, [])
        dropped = [each.name for each in self._snapshot.manifest.segments if each.name not in self._listings]
        # If this fails the outcome is unknown, so the new files stay until a later commit sweeps them.
        part.catalog.commit(
            {**self._records, part.name: manifest.encode()}, [f"{part.name}/{n}" for n in dropped]
        )
        return manifest

    def _encode_edited_pages(self) -> None:
        for live, pages in self._edited_pages.items():
            listing = self._listings[live.listing.name]
            if not listing.live_documents:
                self.drop(live)
                continue
            stamps = list(live.stamps)
            for number, accesses in pages.items():
                stamps[number] = self._put(f"{listing.name}/{number}", self._encoder.encode(accesses))
            stamp = self._put(f"{listing.name}/pages", encode_stamps(stamps))
            self._listings[listing.name] = listing._replace(pages=stamp)

    def _write_segments(self) -> tuple[Listing, ...]:
        listings: list[Listing] = []
        paths: list[Path] = []
        try:
            for sections, accesses in self._new_segments:
                name = secrets.token_hex(16)
                paths.append(self._part.folder / f"{name}{SEGMENT_SUFFIX}")
                seal = write_sections(self._disk, paths[-1], sections)
                self._disk.sync(paths[-1])
                stamps = [
                    self._put(
                        f"{name}/{number}", self._encoder.encode(accesses[first : first + PAGE_DOCUMENTS])
                    )
                    for number, first in enumerate(range(0, len(accesses), PAGE_DOCUMENTS))
                ]
                pages = self._put(f"{name}/pages", encode_stamps(stamps))
                weight = weight_of(
                    len(sections["records"]) + len(sections["content"]), *sections["vectors"].shape
                )
                listings.append(Listing(name, *seal, pages, len(accesses), weight, 0))
            if paths:
                self._disk.sync(self._part.folder)
        except OSError:
            for path in paths:  # on a full disk, give the space back
                with suppress(OSError):
                    self._disk.remove(path)
            raise
        return tuple(listings)

    def _put(self, name: str, body: bytes) -> int:
        key = f"{self._part.name}/{name}"
        self._records[key] = body
        return stamp_of(key, body)
