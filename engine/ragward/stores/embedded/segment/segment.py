"""Writes and opens a whole segment, by way of its components."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import compress, count
from pathlib import Path
from typing import NamedTuple, TypeVar, cast

import numpy as np

from ragward.kernels.chunking import OWNER
from ragward.kernels.segments import (
    BLOCK_ROWS,
    FilterSections,
    PostingSections,
    SegmentView,
    TextSections,
    VectorSections,
)
from ragward.kernels.vectors import MAX_DIMENSIONS
from ragward.model.access import Access
from ragward.model.identity import key_of
from ragward.model.threads import ThreadPool
from ragward.stores.embedded.disk import Disk
from ragward.stores.embedded.segment.checked_file import Seal
from ragward.stores.embedded.segment.component import Build, Component, ComponentWriter, Shape, Source
from ragward.stores.embedded.segment.file import Section, SectionFile, write_sections
from ragward.stores.embedded.segment.keys import Keys
from ragward.stores.embedded.segment.partitions import FIRST_BLOCKS
from ragward.stores.embedded.segment.postings import Postings
from ragward.stores.embedded.segment.spooling import SpillArea, Spool
from ragward.stores.embedded.segment.text import CONTENT, RECORDS, Text, batch_ranges, estimate_bytes
from ragward.stores.embedded.segment.vectors import Vectors
from ragward.stores.records import Batch, CopiedRows, Entries, Entry
from ragward.text.analyzer import Analyzer

Reader = TypeVar("Reader", bound=Component)
Components = Sequence[type[Component]]

COMPONENTS: Components = (Postings, Text, Keys, Vectors)  # the slowest to write is first
SHAPE = Section("shape", "<i8")  # a `Shape`

_MIN_ROWS_FOR_THREADS = 256
_MIN_COPIED_ROWS = 128  # fewer are analysed again in less time than it takes to read their postings


class Written(NamedTuple):
    seal: Seal
    shape: Shape
    estimated_bytes: int
    is_partitioned: bool


def write_segment(
    disk: Disk,
    path: Path,
    batches: Iterable[Batch],
    analyzer: Analyzer,
    *,
    languages: Sequence[str] = (),
    partitions: bool = False,
    components: Components = COMPONENTS,
    before_writing: Callable[[], None] = lambda: None,
    while_writing: Callable[[], None] = lambda: None,
) -> Written:
    """Writes the documents of one or more batches as a segment. It does not sync the file.

    It holds two batches at a time. If there are several, the sections wait in a temporary file beside `path`.
    `languages` replaces the analyzer's own, for a caller that knows several to give the same terms here.
    `before_writing` is called before the file is made, and `while_writing` once the disk has most of it.
    Other threads go on encoding during both.
    With `partitions`, a segment of enough rows gets those, which takes about as long as all the rest.
    """
    batches = iter(batches)
    batch: Batch | None = next(batches)
    following = next(batches, None)
    with ExitStack() as stack:
        spill_area = SpillArea(stack.enter_context(disk.temporary_file(path.parent)) if following else None)
        spools = {section: Spool(spill_area) for section in _sections_of(components)}
        build = Build(spools, spill_area, analyzer, tuple(languages) or (analyzer.language,), partitions)
        writers = [component.writer(build) for component in components]
        pool, shape = stack.enter_context(ThreadPool(2, "ragward-encode")), Shape(0, 0, 0)
        while batch:
            rows, dimensions = batch.vectors.shape
            before, shape = shape, Shape(shape.documents + len(batch.entries), shape.rows + rows, dimensions)
            # Each `finish_` function does its work, or waits for the thread that does.
            finish_slowest: Callable[[], None] = partial(
                _feed, writers[0], batch, before, None if following else shape
            )
            if has_threads := shape.rows >= _MIN_ROWS_FOR_THREADS:
                finish_slowest = pool.submit(finish_slowest).result
            for writer in writers[1:]:
                writer.add(batch, before)
            if batch := following:
                finish_slowest()
                following = next(batches, None)
        spools[SHAPE].append(np.array(shape))
        finish_others: Callable[[], None] = partial(_finish, writers[1:], shape)
        if has_threads and not spill_area.is_on_disk:  # on this thread, a large merge can be interrupted
            finish_others = pool.submit(finish_others).result

        def sections() -> Iterator[tuple[Section, Spool]]:
            """Each goes to the disk as soon as it is complete, so that the disk works while the CPUs do."""
            others = _sections_of(components[1:])
            yield from ((section, spools[section]) for section in others if section.early)
            while_writing()
            finish_others()
            yield from ((section, spools[section]) for section in others if not section.early)
            finish_slowest()
            yield from ((section, spools[section]) for section in components[0].sections)

        before_writing()
        seal = write_sections(disk, path, sections())
    text_bytes = spools[RECORDS].byte_count + spools[CONTENT].byte_count
    estimated_bytes = estimate_bytes(text_bytes, shape.rows, shape.dimensions)
    return Written(seal, shape, estimated_bytes, spools[FIRST_BLOCKS].byte_count > 0)


def _feed(writer: ComponentWriter, batch: Batch, before: Shape, final: Shape | None) -> None:
    """Adds a batch to a writer. The last batch comes with the `final` shape, and finishes it."""
    writer.add(batch, before)
    if final:
        writer.finish(final)


def _finish(writers: list[ComponentWriter], shape: Shape) -> None:
    for writer in writers:
        writer.finish(shape)


def _sections_of(components: Components) -> list[Section]:
    return [SHAPE, *(section for component in components for section in component.sections)]


class Segment:
    """An immutable group of documents, with a reader for each of its components."""

    def __init__(self, path: Path, seal: Seal, components: Components = COMPONENTS) -> None:
        self.file = SectionFile(path, seal, _sections_of(components))
        shape = self.file.array(SHAPE).tolist()
        self.file.require(len(shape) == 3 and min(shape) >= 0 and 0 < shape[2] <= MAX_DIMENSIONS, SHAPE)
        self.shape = Shape._make(shape)
        self.blocks = -(-self.shape.rows // BLOCK_ROWS)
        self._readers = {component: component(self.file, self.shape) for component in components}
        self.text, self.keys = self.reader(Text), self.reader(Keys)
        self.vectors, self.postings = self.reader(Vectors), self.reader(Postings)
        # Not `cached_property`: before Python 3.12 it takes a lock, which a fork could leave held.
        self._views: tuple[TextSections, VectorSections, PostingSections] | None = None

    def reader(self, component: type[Reader]) -> Reader:
        return cast(Reader, self._readers[component])

    def entry(self, document: int, access: Access) -> Entry:
        record = self.text.record(document)
        return Entry(key_of(record.id), record, access)

    def batches(self, accesses_of: Callable[[int, int], list[Access | None]]) -> Iterator[Batch]:
        """Yields the live documents in bounded batches, which may share this segment's memory.

        `accesses_of` returns the accesses of a range of documents, with None for each deleted one. It may
        return only the first few, and is then asked for the rest.
        """
        for start, stop in batch_ranges(self.shape.documents, self.text.estimated_bytes):
            while start < stop:
                accesses = accesses_of(start, stop)
                if any(accesses):
                    yield self._live_batch(start, accesses)
                start += len(accesses)

    def _live_batch(self, start: int, accesses: list[Access | None]) -> Batch:
        # The entries of deleted documents have no access, but `select` drops them.
        whole = batch = self._batch(start, cast(list[Access], accesses))
        if not all(accesses):
            batch = whole.select(list(compress(count(), accesses)))
        if self.shape.rows < _MIN_COPIED_ROWS:
            return batch
        is_live = np.fromiter(map(bool, accesses), bool, len(accesses))
        row_ids = self.text.first_rows[start] + np.flatnonzero(is_live[whole.chunks[:, OWNER]])
        return replace(batch, copied=[CopiedRows(Source(self.file, self.shape), row_ids)])

    def _batch(self, start: int, accesses: list[Access]) -> Batch:
        stop = start + len(accesses)
        entries = Entries(self.keys.document_keys(start, stop), self.text.records(start, stop), accesses)
        rows = self.text.first_rows[start], self.text.first_rows[stop]
        by_row = self.keys.text_keys(*rows), self.vectors.read(*rows), self.text.structures(*rows)
        content, chunks = self.text.read(start, stop)
        return Batch(entries, content, chunks, *by_row)

    def view(self, filters: FilterSections, first_block: int) -> SegmentView:
        """Returns this segment as kernels see it, having checked everything that they take on trust."""
        if self._views is None:
            self._views = self.text.view(), self.vectors.view(), self.postings.view()
        text, vectors, postings = self._views
        return SegmentView(
            file=self.file.mapped,
            text=text,
            vectors=vectors,
            postings=postings,
            filters=filters,
            first_block=first_block,
            blocks=self.blocks,
        )

    def check_all(self) -> None:
        """Reads the whole segment, and raises CorruptStoreError at the first thing that is wrong."""
        self.file.read(0, self.file.size)
        for reader in self._readers.values():
            reader.check()
