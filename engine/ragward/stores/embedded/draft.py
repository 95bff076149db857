"""A new segment that no manifest lists yet."""

import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from ragward.kernels.filtering import PAGE_DOCUMENTS
from ragward.model.access import Access
from ragward.stores.embedded.disk import Disk
from ragward.stores.embedded.format import SEGMENT_SUFFIX
from ragward.stores.embedded.manifest import SegmentInfo
from ragward.stores.embedded.segment.filters import Page, PageEncoder
from ragward.stores.embedded.segment.segment import write_segment
from ragward.stores.records import Batch, Entries
from ragward.text.analyzer import Analyzer


class Draft:
    """Writes one or more batches as a segment in `folder`, and syncs it. The access pages stay in memory."""

    def __init__(
        self,
        disk: Disk,
        folder: Path,
        batches: Iterable[Batch],
        analyzer: Analyzer,
        before_writing: Callable[[], None] = lambda: None,
        *,
        partitions: bool = False,
    ) -> None:
        self.name = secrets.token_hex(16)
        self.path = folder / f"{self.name}{SEGMENT_SUFFIX}"
        self.pages: list[bytes] = []
        self._waiting: list[Access] = []
        try:
            self._written = write_segment(
                disk,
                self.path,
                self._with_pages(batches),
                analyzer,
                partitions=partitions,
                before_writing=before_writing,
                while_writing=lambda: self._encode_pages(len(self._waiting)),
            )
            disk.sync(self.path)
        except (OSError, MemoryError):
            with suppress(OSError):  # give the space back, since the disk may be full
                disk.remove(self.path)
            raise
        self.live_documents, self._dead_bytes = self._written.shape.documents, 0

    def set_accesses(self, accesses: Mapping[int, Access | None], dead_bytes: int) -> None:
        """Changes the access of live documents. None deletes one, and those take `dead_bytes`."""
        edited: dict[int, dict[int, Access | None]] = {}
        for document, access in accesses.items():
            number, slot = divmod(document, PAGE_DOCUMENTS)
            edited.setdefault(number, {})[slot] = access
            self.live_documents -= access is None
        self._dead_bytes += dead_bytes
        encoder = PageEncoder()
        for number, slots in edited.items():
            documents = min(self._written.shape.documents - number * PAGE_DOCUMENTS, PAGE_DOCUMENTS)
            self.pages[number] = encoder.edit(Page(self.pages[number], documents), slots)

    def info(self, pages_checksum: int) -> SegmentInfo:
        """Returns the segment's entry for the manifest, given the checksum of its list of pages."""
        return SegmentInfo(
            name=self.name,
            size=self._written.seal.size,
            first_checksum=self._written.seal.first_checksum,
            pages_checksum=pages_checksum,
            live_documents=self.live_documents,
            estimated_bytes=self._written.estimated_bytes,
            dead_bytes=self._dead_bytes,
            rows=self._written.shape.rows,
            is_partitioned=self._written.is_partitioned,
        )

    def _with_pages(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Passes the batches on. A batch's access pages are encoded when the next comes, or at the end."""
        for batch in batches:
            self._encode_pages(len(self._waiting) - len(self._waiting) % PAGE_DOCUMENTS)
            self._waiting += Entries.of(batch.entries).accesses
            yield batch

    def _encode_pages(self, documents: int) -> None:
        if not documents:
            return
        encoder = PageEncoder()
        for first in range(0, documents, PAGE_DOCUMENTS):
            self.pages.append(encoder.encode(self._waiting[first : first + PAGE_DOCUMENTS]))
        del self._waiting[:documents]
