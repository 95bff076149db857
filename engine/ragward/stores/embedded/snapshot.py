"""A tenant index as one commit left it. Snapshots never change, and share what a commit did not touch."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from heapq import merge
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ragward.kernels.buffers import BUFFER, buffer_of
from ragward.kernels.filtering import PAGE_DOCUMENTS, RowSet
from ragward.kernels.segments import FilterSections, Segments, SegmentView
from ragward.kernels.structs import dtype_of
from ragward.model.access import Access, Filter, bytes_of
from ragward.model.conditions import Condition
from ragward.model.context import CancellationToken
from ragward.model.identity import key_of
from ragward.model.results import Usage
from ragward.stores.embedded.catalog import Records
from ragward.stores.embedded.format import SEGMENT_SUFFIX, damaged
from ragward.stores.embedded.manifest import Manifest, SegmentInfo, read_checksums
from ragward.stores.embedded.masks import Masks
from ragward.stores.embedded.segment.checked_file import Seal
from ragward.stores.embedded.segment.filters import NO_RULES, Page
from ragward.stores.embedded.segment.keys import key_directory, key_table
from ragward.stores.embedded.segment.segment import Segment
from ragward.stores.embedded.segment.text import BATCH_BYTES
from ragward.stores.records import Batch, Entry
from ragward.text.analyzer import Analyzer

_LOCATED_AT_ONCE = 250


class LiveSegment:
    """A segment with its access pages. `earlier` is the same segment in an older snapshot."""

    def __init__(
        self, records: Records, folder: Path, info: SegmentInfo, earlier: "LiveSegment | None"
    ) -> None:
        self.info = info
        path = folder / f"{info.name}{SEGMENT_SUFFIX}"
        seal = Seal(size=info.size, first_checksum=info.first_checksum)
        self.segment: Segment = earlier.segment if earlier else Segment(path, seal)
        prefix = f"{folder.name}/{info.name}"
        self.page_checksums: tuple[int, ...] = read_checksums(records, f"{prefix}/pages", info.pages_checksum)
        self.pages: list[Page] = []
        try:
            firsts = range(0, self.segment.shape.documents, PAGE_DOCUMENTS)
            for number, (first, checksum) in enumerate(zip(firsts, self.page_checksums, strict=True)):
                if earlier and earlier.page_checksums[number] == checksum:
                    self.pages.append(earlier.pages[number])
                else:
                    documents = min(self.segment.shape.documents - first, PAGE_DOCUMENTS)
                    self.pages.append(Page(records.read(f"{prefix}/{number}", checksum), documents))
        except ValueError as error:
            raise damaged(path, "it does not fit its access pages") from error
        self.required_lists: int = max((page.required_lists for page in self.pages), default=NO_RULES)
        self._page_buffers = np.array([page.extent for page in self.pages], BUFFER)
        self.filters = FilterSections(pages=buffer_of(self._page_buffers))

    def accesses(self, start: int, stop: int) -> list[Access | None]:
        """Returns the accesses of a range of documents, with None for each deleted one.

        It stops early, after a page, once they take as much memory as a batch should.
        """
        accesses: list[Access | None] = []
        size = 0
        while start < stop and size < BATCH_BYTES:
            number, slot = divmod(start, PAGE_DOCUMENTS)
            more = self.pages[number].accesses(range(slot, min(slot + stop - start, PAGE_DOCUMENTS)))
            accesses += more
            start, size = start + len(more), size + bytes_of(filter(None, more))
        return accesses

    def estimated_bytes(self, document: int) -> int:
        return self.segment.text.estimated_bytes(document, document + 1)

    def batches(self) -> Iterator[Batch]:
        """Yields the live documents in bounded batches."""
        return self.segment.batches(self.accesses)


class Location(NamedTuple):
    live: LiveSegment
    document: int
    entry: Entry


class Snapshot:
    """The segments of one commit. `checksum` is that of its manifest, or None before the first commit."""

    def __init__(self, checksum: int | None, manifest: Manifest, segments: list[LiveSegment]) -> None:
        self.checksum, self.manifest, self.segments = checksum, manifest, segments
        # Only searches need these. Not `cached_property`, whose lock a fork could leave held.
        self._views: Segments | None = None
        self._masks: Masks | None = None
        self._outdated: dict[Analyzer, list[SegmentInfo]] = {}

    def views(self) -> Segments:
        """Returns the segments as kernels see them."""
        if self._views is None:
            self._views = _views(self.segments)
        return self._views

    def readable(self, filter: Filter) -> RowSet:
        """Returns the rows that pass a filter. The answers for the filters last used are remembered."""
        return (self._masks or self._page_filter()).readable(filter)

    def outdated(self, analyzer: Analyzer) -> list[SegmentInfo]:
        """Returns the segments whose terms another analyzer made."""
        if analyzer not in self._outdated:
            unsuited = [live.info for live in self.segments if not live.segment.postings.suit(analyzer)]
            self._outdated[analyzer] = unsuited
        return self._outdated[analyzer]

    def locate(self, keys: list[bytes]) -> list[Location | None]:
        """Returns where the document with each key is, or None if it is absent or deleted."""
        locations: list[Location | None] = [None] * len(keys)
        if not self.segments:
            return locations
        wanted = key_directory(key_table(keys))
        for live in self.segments:
            by_page: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
            for position, document in live.segment.keys.find_documents(wanted).tolist():
                by_page[document // PAGE_DOCUMENTS].append((position, document))
            for number, found in by_page.items():
                accesses = live.pages[number].accesses([document % PAGE_DOCUMENTS for _, document in found])
                for (position, document), access in zip(found, accesses, strict=True):
                    if access:
                        entry = Entry(keys[position], live.segment.text.record(document), access)
                        locations[position] = Location(live, document, entry)
        return locations

    def batches_of(self, keys: list[bytes]) -> Iterator[Batch]:
        """Yields the documents of these keys in bounded batches."""
        wanted: defaultdict[LiveSegment, dict[int, Access]] = defaultdict(dict)
        for live, document, entry in filter(None, self.locate(keys)):
            wanted[live][document] = entry.access
        for live, accesses in wanted.items():
            yield from live.segment.batches(partial(_values_in_range, accesses))

    def scan(self, conditions: tuple[Condition, ...], cancellation: CancellationToken) -> Iterator[Entry]:
        """Yields the live documents that meet the conditions."""
        for live, number, slots in self._meeting(conditions):
            cancellation.check()
            for slot, access in zip(slots, live.pages[number].accesses(slots), strict=True):
                if access:
                    yield live.segment.entry(number * PAGE_DOCUMENTS + slot, access)

    def page(
        self, conditions: tuple[Condition, ...], after: str, limit: int, cancellation: CancellationToken
    ) -> list[Entry]:
        """Returns the first of what `scan` yields by id, after an id. It merges the segments' orders."""
        later = {live: live.segment.text.documents_after(after) for live in self.segments}
        if conditions:
            meets = {live: np.zeros(live.segment.shape.documents, bool) for live in self.segments}
            for live, number, slots in self._meeting(conditions):
                meets[live][number * PAGE_DOCUMENTS :][slots] = True
            later = {live: documents[meets[live][documents]] for live, documents in later.items()}
        ids = merge(*(map(live.segment.text.id, documents) for live, documents in later.items()))
        keys = (key_of(id) for id, _ in groupby(ids))  # a replaced document is in several segments
        page: list[Entry] = []
        while len(page) < limit and (some := list(islice(keys, _LOCATED_AT_ONCE))):
            cancellation.check()
            page += (location.entry for location in self.locate(some) if location)
        return page[:limit]

    def count_metadata(self, filter: Filter, cancellation: CancellationToken) -> Iterator[tuple[str, int]]:
        """Reads only the access pages, and decodes no ACL."""
        for live, number, slots in self._page_filter().passing(filter, filter.conditions):
            cancellation.check()
            yield from live.pages[number].count_metadata(slots)

    def usage(self) -> Usage | None:
        """Counts the live documents. Returns None if the tenant index has no manifest."""
        if self.checksum is None:
            return None
        documents = chunks = size = 0
        for live in self.segments:
            is_live = np.concatenate([page.live_slots() for page in live.pages])
            documents += int(is_live.sum())
            chunks += int(np.diff(live.segment.text.first_rows)[is_live].sum())
            size += int(live.segment.text.content_sizes()[is_live].sum())
        return Usage(documents, chunks, size)

    def _meeting(self, conditions: tuple[Condition, ...]) -> Iterator[tuple[LiveSegment, int, Sequence[int]]]:
        if conditions:
            return self._page_filter().passing(None, conditions)
        # A plain listing loads no kernel.
        return (
            (live, number, range(page.documents))
            for live in self.segments
            for number, page in enumerate(live.pages)
        )

    def _page_filter(self) -> Masks:
        if self._masks is None:
            self._masks = Masks(self.segments, self.views())
        return self._masks


def _values_in_range(accesses: dict[int, Access], start: int, stop: int) -> list[Access | None]:
    return list(map(accesses.get, range(start, stop)))


def _views(segments: list[LiveSegment]) -> Segments:
    views, first_block = [], 0
    for live in segments:
        views.append(live.segment.view(live.filters, first_block))
        first_block += live.segment.blocks
    return np.array(views, dtype_of(SegmentView))
