"""A part as one commit left it. Snapshots never change, and share what a commit did not touch."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ragward.kernels.arrays import Int64s, Table
from ragward.kernels.filtering import PAGE_DOCUMENTS, PAGE_WORDS, mark_readable
from ragward.kernels.intrinsics import LANES
from ragward.model.access import Access, Filter, required_terms
from ragward.stores.embedded.building import key_directory, key_table
from ragward.stores.embedded.catalog import Records
from ragward.stores.embedded.format import SEGMENT_SUFFIX, damaged
from ragward.stores.embedded.manifest import Listing, Manifest, read_stamps
from ragward.stores.embedded.pages import Page, metadata_keys, principal_keys
from ragward.stores.embedded.sections import Seal
from ragward.stores.embedded.segment import Segment
from ragward.stores.records import Batch, Entry

_CACHED_FILTERS = 64


class LiveSegment:
    """A segment with its access pages. `earlier` is the same segment in an older snapshot."""

    def __init__(
        self, records: Records, folder: Path, listing: Listing, earlier: "LiveSegment | None"
    ) -> None:
        self.listing = listing
        path = folder / f"{listing.name}{SEGMENT_SUFFIX}"
        self.segment: Segment = earlier.segment if earlier else Segment(path, Seal(*listing[1:3]))
        prefix = f"{folder.name}/{listing.name}"
        self.stamps: tuple[int, ...] = read_stamps(records, f"{prefix}/pages", listing.pages)
        self.pages: list[Page] = []
        try:
            firsts = range(0, self.segment.documents, PAGE_DOCUMENTS)
            for number, (first, stamp) in enumerate(zip(firsts, self.stamps, strict=True)):
                if earlier and earlier.stamps[number] == stamp:
                    self.pages.append(earlier.pages[number])
                else:
                    documents = min(self.segment.documents - first, PAGE_DOCUMENTS)
                    self.pages.append(Page(records.read(f"{prefix}/{number}", stamp), documents))
        except ValueError as error:
            raise damaged(path, "it does not fit its access pages") from error
        self._page_table = np.array([page.extent for page in self.pages], np.int64)
        self.page_addresses = [self._page_table.ctypes.data, self._page_table.nbytes]

    def access(self, document: int) -> Access | None:
        return self.pages[document // PAGE_DOCUMENTS].access(document % PAGE_DOCUMENTS)

    def accesses(self) -> list[Access | None]:
        return [access for page in self.pages for access in page.accesses()]

    def batch(self) -> Batch:
        return self.segment.batch(self.accesses())


class Location(NamedTuple):
    live: LiveSegment
    document: int
    entry: Entry


class Readable(NamedTuple):
    """What a kernel needs to search a snapshot through one filter."""

    segments: Table
    mask: Int64s  # padded to a multiple of 64 words
    rows: int
    tokens: int


class Snapshot:
    def __init__(self, stamp: int | None, manifest: Manifest, segments: list[LiveSegment]) -> None:
        self.stamp, self.manifest, self.segments = stamp, manifest, segments
        self.readable = lru_cache(_CACHED_FILTERS)(
            partial(_readable, lru_cache(1)(partial(_table, segments)))
        )

    def locate(self, keys: list[bytes]) -> list[Location | None]:
        """Where each document is, if it is live."""
        locations: list[Location | None] = [None] * len(keys)
        wanted = key_directory(key_table(keys))
        for live in self.segments:
            found = live.segment.find_documents(wanted)
            for position in np.flatnonzero(found >= 0).tolist():
                document = int(found[position])
                if access := live.access(document):
                    entry = Entry(keys[position], live.segment.record(document), access)
                    locations[position] = Location(live, document, entry)
        return locations

    def accesses(self) -> Iterator[tuple[Segment, int, Access]]:
        for live in self.segments:
            for document, access in enumerate(live.accesses()):
                if access:
                    yield live.segment, document, access


def _table(segments: list[LiveSegment]) -> tuple[Table, int]:
    """The table of kernels/segments.py, and the words that all rows take."""
    rows, words = [], 0
    for live in segments:
        rows.append([*live.segment.addresses, *live.page_addresses, live.segment.words, words])
        words += live.segment.words
    return np.array(rows, np.int64, ndmin=2)[: len(rows)], words


def _readable(table: Callable[[], tuple[Table, int]], filter: Filter) -> Readable:
    keys = sorted(principal_keys(filter.principals))
    groups = [0, len(keys)]
    for terms in required_terms(filter.conditions):
        keys += sorted(metadata_keys(terms))
        groups.append(len(keys))
    segments, words = table()
    mask = np.zeros(words + -words % LANES, np.int64)
    halves = np.array(keys, np.int64).reshape(-1, 2).T.copy()
    rows, tokens = mark_readable(segments, halves, np.array(groups), np.empty(2 * PAGE_WORDS, np.int64), mask)
    return Readable(segments, mask, rows, tokens)
