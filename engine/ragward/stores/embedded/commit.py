"""One commit to a tenant index: at most one new segment file, synced, and then one catalog transaction."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ragward.kernels.filtering import PAGE_DOCUMENTS
from ragward.model.access import Access
from ragward.stores.embedded.catalog import checksum_of
from ragward.stores.embedded.disk import Disk
from ragward.stores.embedded.draft import Draft
from ragward.stores.embedded.format import MARKER_FILE, SEGMENT_SUFFIX
from ragward.stores.embedded.manifest import Manifest, SegmentInfo, encode_checksums
from ragward.stores.embedded.segment.filters import PageEncoder
from ragward.stores.embedded.snapshot import LiveSegment, Location, Snapshot
from ragward.stores.embedded.tenant_index import TenantIndex, files_in
from ragward.stores.embedded.tombstones import Tombstones
from ragward.stores.records import Tombstone

WriteSegment = Callable[[Callable[[], None]], Draft]


class Commit:
    """Gathers changes to `snapshot`. The caller holds the writer lock from taking it until `apply` ends."""

    def __init__(self, disk: Disk, index: TenantIndex, snapshot: Snapshot) -> None:
        self._disk, self._index, self._snapshot = disk, index, snapshot
        self._manifest = snapshot.manifest
        self._segments = {info.name: info for info in snapshot.manifest.segments}
        self._write_segment: WriteSegment | None = None
        self._edited_pages: dict[LiveSegment, dict[int, dict[int, Access | None]]] = {}
        self._records: dict[str, bytes | None] = {}

    def add(self, write_segment: WriteSegment) -> None:
        """Adds a segment. `apply` calls `write_segment`, which puts its synced file in the index's folder.

        It is given a function to call before it does, so that the syncs of that can overlap its own work.
        """
        self._write_segment = write_segment

    def drop(self, name: str) -> None:
        """Removes a segment from the manifest."""
        del self._segments[name]

    def set_access(self, location: Location, access: Access | None) -> None:
        """Changes a document's access. None deletes the document."""
        live = location.live
        number, slot = divmod(location.document, PAGE_DOCUMENTS)
        self._edited_pages.setdefault(live, {}).setdefault(number, {})[slot] = access
        if access is None:
            info = self._segments[live.info.name]
            self._segments[info.name] = info._replace(
                live_documents=info.live_documents - 1,
                dead_bytes=info.dead_bytes + live.estimated_bytes(location.document),
            )

    def add_tombstones(self, stored: Tombstones, new: list[Tombstone]) -> None:
        """Writes the new tombstones. `stored` must have been read for their keys."""
        if new:
            self._manifest = self._manifest._replace(tombstones=stored.write(self._put, new))

    def set_notes(self, notes: dict[str, str]) -> None:
        self._manifest = self._manifest._replace(notes=self._put("notes", json.dumps(notes).encode()))

    def apply(self) -> Manifest | None:
        """Makes the changes durable, and returns the new manifest; or None if there were none."""
        self._encode_edited_pages()
        manifest = self._manifest._replace(segments=tuple(self._segments.values()))
        index = self._index
        is_unnamed = self._snapshot.checksum is not None and manifest.tenant is None
        if manifest == self._snapshot.manifest and not (self._write_segment or is_unnamed):
            return None
        manifest = manifest._replace(tenant=index.tenant)
        if self._write_segment:
            draft = self._write_segment(self._prepare_folder)
            manifest = manifest._replace(segments=(*manifest.segments, self._list(draft)))
        else:
            self._prepare_folder()
        if not manifest.segments:  # or else damage that hid the manifest would hide its tombstones unnoticed
            self._disk.write(index.folder / MARKER_FILE, [])
        dropped = [info.name for info in self._snapshot.manifest.segments if info.name not in self._segments]
        # If this fails the outcome is unknown, so the new file stays until a later commit sweeps it.
        index.commit(
            {**self._records, index.name: manifest.encode()}, [f"{index.name}/{name}" for name in dropped]
        )
        return manifest

    def _prepare_folder(self) -> None:
        index = self._index
        if not self._snapshot.segments:  # whoever made the folder may not have synced it
            self._disk.sync(index.folder.parent)
        if self._snapshot.checksum is None:  # first, so that files without a manifest can only mean damage
            index.commit({index.name: Manifest(tenant=index.tenant).encode()}, [])

    def _encode_edited_pages(self) -> None:
        encoder = PageEncoder()
        for live, pages in self._edited_pages.items():
            info = self._segments[live.info.name]
            if not info.live_documents:
                self.drop(info.name)
                continue
            checksums = list(live.page_checksums)
            for number, accesses in pages.items():
                page = encoder.edit(live.pages[number], accesses)
                checksums[number] = self._put(f"{info.name}/{number}", page)
            checksum = self._put(f"{info.name}/pages", encode_checksums(checksums))
            self._segments[info.name] = info._replace(pages_checksum=checksum)

    def _list(self, draft: Draft) -> SegmentInfo:
        try:
            self._disk.sync(self._index.folder)
        except OSError:
            with suppress(OSError):
                self._disk.remove(draft.path)
            raise
        checksums = [self._put(f"{draft.name}/{number}", page) for number, page in enumerate(draft.pages)]
        return draft.info(self._put(f"{draft.name}/pages", encode_checksums(checksums)))

    def _put(self, name: str, body: bytes) -> int:
        key = f"{self._index.name}/{name}"
        self._records[key] = body
        return checksum_of(key, body)


def unlisted_files(folder: Path, manifest: Manifest) -> set[Path]:
    """Returns the files that a manifest does not need. Under the writer lock, nobody else needs them."""
    listed = {info.name for info in manifest.segments} or {MARKER_FILE}
    return {folder / name for name in files_in(folder) if name.removesuffix(SEGMENT_SUFFIX) not in listed}


def sweep(disk: Disk, folder: Path, manifest: Manifest) -> None:
    """Removes the files that the manifest does not need. The caller holds the writer lock."""
    for path in sorted(unlisted_files(folder, manifest)):
        disk.remove(path)
