"""A new segment that no manifest lists yet."""

import secrets
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ragward.kernels.filtering import PAGE_DOCUMENTS
from ragward.model.access import Access
from ragward.stores.embedded.building import build_sections
from ragward.stores.embedded.disk import Disk
from ragward.stores.embedded.format import SEGMENT_SUFFIX
from ragward.stores.embedded.manifest import SegmentInfo
from ragward.stores.embedded.pages import PageEncoder
from ragward.stores.embedded.sections import write_sections
from ragward.stores.embedded.segment import weight_of
from ragward.stores.records import Batch, Entries
from ragward.text.analyzer import Analyzer


class Draft:
    """Builds a batch's segment, writes it into `folder` and syncs it. Its access pages stay in memory."""

    def __init__(self, disk: Disk, folder: Path, batch: Batch, analyzer: Analyzer) -> None:
        self.name = secrets.token_hex(16)
        self.path = folder / f"{self.name}{SEGMENT_SUFFIX}"
        sections = build_sections(batch, analyzer)
        try:
            self._seal = write_sections(disk, self.path, sections)
            disk.sync(self.path)
        except OSError:
            with suppress(OSError):  # on a full disk, give the space back
                disk.remove(self.path)
            raise
        text_bytes = len(sections["records"]) + len(sections["content"])
        self._weight, self._dead_weight = weight_of(text_bytes, *sections["vectors"].shape), 0
        self._accesses: list[Access | None] = list(Entries.of(batch.entries).accesses)
        self.live_documents = len(self._accesses)
        self._encoder = PageEncoder()
        self.pages = [self._page(number) for number in range(-(-self.live_documents // PAGE_DOCUMENTS))]

    def set_accesses(self, accesses: Mapping[int, Access | None], dead_weight: int) -> None:
        """Changes the access of live documents. None deletes one, and those weigh `dead_weight`."""
        for document, access in accesses.items():
            self._accesses[document] = access
            self.live_documents -= access is None
        self._dead_weight += dead_weight
        for number in {document // PAGE_DOCUMENTS for document in accesses}:
            self.pages[number] = self._page(number)

    def info(self, pages: int) -> SegmentInfo:
        """Returns the segment's entry for the manifest, given the checksum of its list of pages."""
        return SegmentInfo(
            name=self.name,
            size=self._seal.size,
            first_checksum=self._seal.first_checksum,
            pages=pages,
            live_documents=self.live_documents,
            weight=self._weight,
            dead_weight=self._dead_weight,
        )

    def _page(self, number: int) -> bytes:
        return self._encoder.encode(self._accesses[number * PAGE_DOCUMENTS : (number + 1) * PAGE_DOCUMENTS])
