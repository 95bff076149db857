"""The documents' stored fields and text, and where each chunk lies in that text."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from ragward.kernels.arrays import Bytes, Int64s, Table
from ragward.kernels.chunking import BYTE_END, BYTE_START, CHUNK_COLUMNS, OWNER
from ragward.kernels.segments import TextSections
from ragward.stores.embedded.format import damaged
from ragward.stores.embedded.segment.component import Build, Component, ComponentWriter, Shape
from ragward.stores.embedded.segment.file import Section, SectionFile
from ragward.stores.embedded.segment.spooling import OffsetSpool
from ragward.stores.records import RECORD_FIELDS, Batch, Entries, Record, parse_record
from ragward.text.column import buffers, from_buffers, slices

# Where each document starts in the rows, in RECORDS and in CONTENT, and where the last one ends.
FIRST_ROWS = Section("first_rows", "<i8")
RECORD_OFFSETS = Section("record_offsets", "<i8")
CONTENT_OFFSETS = Section("content_offsets", "<i8")
CHUNKS = Section("chunks", "<i8")  # for each row, the columns of `kernels.chunking`
RECORDS = Section("records", "u1", early=True)  # UTF-8, as `Entries.records` has them
CONTENT = Section("content", "u1", early=True)  # the cleaned text, in UTF-8
STRUCTURE_OFFSETS = Section("structure_offsets", "<i8")  # where each row starts in STRUCTURES, then the end
STRUCTURES = Section("structures", "u1")  # each row's encoded `text.structure.Structure`, in UTF-8

_FEW_RECORDS = 16  # so many are parsed in less time than a column is checked
# The last two fields of some records, each with the NUL before it.
_NUMBERS = re.compile(rb"(?:\0(?:\d{1,19}(?:,\d{1,19})*+)?\0(?:-?\d{1,19})?)*+")

# A segment is read in batches of this size, unless one document is larger.
BATCH_BYTES, BATCH_DOCUMENTS = 2**24, 2**14


def estimate_bytes(text_bytes: int, rows: int, dimensions: int) -> int:
    """Estimates the bytes that some documents take in a segment."""
    return text_bytes + rows * (4 * dimensions + 8 * CHUNK_COLUMNS)


class TextWriter(ComponentWriter):
    def __init__(self, build: Build) -> None:
        super().__init__(build)
        self._first_rows, self._record_offsets, self._content_offsets = (
            OffsetSpool(self.spools[section]) for section in (FIRST_ROWS, RECORD_OFFSETS, CONTENT_OFFSETS)
        )
        self._structure_offsets = OffsetSpool(self.spools[STRUCTURE_OFFSETS])

    def add(self, batch: Batch, before: Shape) -> None:
        data, offsets = buffers(batch.content)
        records, record_offsets = buffers(Entries.of(batch.entries).records)
        chunks = batch.chunks
        if before.documents:
            chunks = chunks.copy()
            chunks[:, OWNER] += before.documents
        self._first_rows.append(batch.first_rows())
        self._record_offsets.append(record_offsets - record_offsets[0])
        self._content_offsets.append(offsets - offsets[0])
        self.spools[CHUNKS].append(chunks)
        self.spools[RECORDS].append(records[record_offsets[0] : record_offsets[-1]])
        self.spools[CONTENT].append(data[offsets[0] : offsets[-1]])
        data, offsets = buffers(batch.structures)
        self._structure_offsets.append(offsets - offsets[0])
        self.spools[STRUCTURES].append(data[offsets[0] : offsets[-1]])


class Text(Component):
    sections = (
        FIRST_ROWS,
        RECORD_OFFSETS,
        CONTENT_OFFSETS,
        CHUNKS,
        RECORDS,
        CONTENT,
        STRUCTURE_OFFSETS,
        STRUCTURES,
    )
    writer = TextWriter

    def __init__(self, file: SectionFile, shape: Shape) -> None:
        super().__init__(file, shape)
        file.require_length(CHUNKS, shape.rows * CHUNK_COLUMNS)
        file.require_length(STRUCTURE_OFFSETS, shape.rows + 1)
        self.first_rows = file.offsets(FIRST_ROWS, shape.documents, shape.rows).data
        self._record_offsets = file.offsets(RECORD_OFFSETS, shape.documents, file.length(RECORDS)).data
        self._content_offsets = file.offsets(CONTENT_OFFSETS, shape.documents, file.length(CONTENT)).data
        self._records, self._content = file.spans[RECORDS][0], file.spans[CONTENT][0]
        self._by_id: Int64s | None = None  # only pages of a listing need it

    def record(self, document: int) -> Record:
        try:
            return parse_record(self.record_fields(document))
        except ValueError as error:
            raise damaged(self.file.path, "a record is malformed") from error

    def record_fields(self, document: int) -> list[str]:
        """Returns a record's fields as they are encoded."""
        start, stop = self._record_offsets[document], self._record_offsets[document + 1]
        try:
            fields = str(self.file.read(self._records + start, self._records + stop), "utf-8").split("\0")
            if len(fields) != len(Record._fields):
                raise ValueError("it has other fields than a record has")
        except ValueError as error:
            raise damaged(self.file.path, "a record is malformed") from error
        return fields

    def id(self, document: int) -> str:
        return self.record_fields(document)[0]

    def documents_after(self, id: str) -> Int64s:
        """Returns the documents whose ids follow this one, by id. Deleted ones are among them."""
        if self._by_id is None:
            self._by_id = np.array(sorted(range(self.shape.documents), key=self.id), np.int64)
        return self._by_id[bisect_right(self._by_id, id, key=self.id) :]

    def records(self, start: int, stop: int) -> pa.Array:
        """Returns the encoded records of a range of documents."""
        offsets = np.asarray(self._record_offsets[start : stop + 1])
        data, offsets = self.file.slice(RECORDS, offsets[0], offsets[-1]), offsets - offsets[0]
        if stop - start <= _FEW_RECORDS:
            for document in range(start, stop):
                self.record(document)
            return from_buffers(data, offsets)
        try:
            return _checked_records(data, offsets)
        except ValueError as error:
            raise damaged(self.file.path, "a record is malformed") from error

    def content(self, document: int) -> str:
        start, stop = self._content_offsets[document], self._content_offsets[document + 1]
        try:
            return str(self.file.read(self._content + start, self._content + stop), "utf-8")
        except UnicodeDecodeError as error:
            raise damaged(self.file.path, "its content is not UTF-8") from error

    def content_sizes(self) -> Int64s:
        """Returns the bytes of each document's content."""
        return np.diff(self._content_offsets)

    def excerpt(self, document: int, start: int, stop: int) -> str:
        """Returns a range of a document's bytes, which is empty unless `start < stop`."""
        origin, end = self._content_offsets[document], self._content_offsets[document + 1]
        self.file.require(min(start, stop) >= 0 and max(start, stop) <= end - origin, CHUNKS)
        origin += self._content
        try:
            return str(self.file.read(origin + start, origin + stop), "utf-8") if start < stop else ""
        except UnicodeDecodeError as error:
            raise damaged(self.file.path, "its content is not UTF-8") from error

    def chunks(self, start: int, stop: int) -> Table:
        """Returns the chunks of a range of rows. Their values are not checked."""
        return self.file.slice(CHUNKS, start * CHUNK_COLUMNS, stop * CHUNK_COLUMNS).reshape(-1, CHUNK_COLUMNS)

    def structures(self, start: int, stop: int) -> pa.Array:
        """Returns the encoded structures of a range of rows."""
        offsets = self.file.slice(STRUCTURE_OFFSETS, start, stop + 1).view(np.int64)
        bounds = np.concatenate([[0], offsets, [self.file.length(STRUCTURES)]])
        self.file.require((bounds[:-1] <= bounds[1:]).all(), STRUCTURE_OFFSETS)
        structures = from_buffers(self.file.slice(STRUCTURES, offsets[0], offsets[-1]), offsets - offsets[0])
        try:
            structures.validate(full=True)
        except pa.ArrowInvalid as error:
            raise damaged(self.file.path, "a chunk's structure is not UTF-8") from error
        return structures

    def estimated_bytes(self, start: int, stop: int) -> int:
        """Returns about how many bytes a range of documents takes."""
        record, content, rows = (
            offsets[stop] - offsets[start]
            for offsets in (self._record_offsets, self._content_offsets, self.first_rows)
        )
        return estimate_bytes(record + content, rows, self.shape.dimensions)

    def read(self, start: int, stop: int) -> tuple[pa.Array, Table]:
        """Returns the content and the chunks of a range of documents, as a `Batch` holds them."""
        offsets, first_rows = (
            np.asarray(each[start : stop + 1]) for each in (self._content_offsets, self.first_rows)
        )
        data = self.file.slice(CONTENT, offsets[0], offsets[-1])
        try:
            return checked_text(data, offsets, self.chunks(first_rows[0], first_rows[-1]), first_rows, start)
        except ValueError as error:
            raise damaged(self.file.path, str(error)) from error

    def view(self) -> TextSections:
        return TextSections(
            first_rows=self.file.buffer(FIRST_ROWS),
            record_offsets=self.file.buffer(RECORD_OFFSETS),
            records=self.file.lazy_buffer(RECORDS),
            content_offsets=self.file.buffer(CONTENT_OFFSETS),
            content=self.file.lazy_buffer(CONTENT),
            chunks=self.file.lazy_buffer(CHUNKS),
            structure_offsets=self.file.lazy_buffer(STRUCTURE_OFFSETS),
            structures=self.file.lazy_buffer(STRUCTURES),
        )

    def check(self) -> None:
        for start, stop in batch_ranges(self.shape.documents, self.estimated_bytes):
            self.read(start, stop)
            self.structures(self.first_rows[start], self.first_rows[stop])
            self.records(start, stop)


def batch_ranges(documents: int, estimated_bytes: Callable[[int, int], int]) -> Iterator[tuple[int, int]]:
    """Cuts a segment's documents into ranges of a batch each. `estimated_bytes` measures a range."""
    start = 0
    while start < documents:
        stops = range(start + 1, min(start + BATCH_DOCUMENTS, documents) + 1)
        count = bisect_right(stops, BATCH_BYTES, key=lambda stop: estimated_bytes(start, stop))
        yield start, start + max(count, 1)
        start += max(count, 1)


def checked_text(
    data: Bytes, offsets: Int64s, chunks: Table, first_rows: Int64s, first_document: int
) -> tuple[pa.Array, Table]:
    """Returns stored text and chunks, counted from the first of their documents.

    Raises ValueError unless every chunk is whole characters of its own document.
    """
    offsets, chunks = offsets - offsets[0], chunks.copy()
    chunks[:, OWNER] -= first_document
    try:
        (content := from_buffers(data, offsets)).validate(full=True)
    except pa.ArrowInvalid as error:
        raise ValueError("its content is not UTF-8") from error
    owners = np.repeat(np.arange(len(content)), np.diff(first_rows))
    starts, stops = chunks[:, BYTE_START], chunks[:, BYTE_END]
    in_bounds = (chunks[:, OWNER] == owners) & (starts >= 0) & (starts < stops)
    if not (in_bounds & (stops <= np.diff(offsets)[owners])).all():
        raise ValueError("a chunk lies outside its document")
    cuts = offsets[owners] + [starts, stops]
    if (data[cuts[cuts < len(data)]] & 0xC0 == 0x80).any():
        raise ValueError("a chunk is cut within a character")
    return content, chunks


def _checked_records(data: Bytes, offsets: Int64s) -> pa.Array:
    """Returns stored records as a column. Raises ValueError unless `parse_record` would take each."""
    (records := from_buffers(data, offsets)).validate(full=True)
    separators = np.flatnonzero(data == 0).reshape(len(records), RECORD_FIELDS - 1)
    if (separators[:, 0] < offsets[:-1]).any() or (separators[:, -1] >= offsets[1:]).any():
        raise ValueError("a record has too many fields")
    if not _NUMBERS.fullmatch(buffers(slices(data, separators[:, -3], separators[:, -1]))[0].data):
        raise ValueError("a record's pages or sequence are not numbers")
    return records
