"""Reads a segment. Checksums catch damage; the checks here keep a forged file from misleading a kernel."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from ragward.kernels.arrays import Int64s, Matrix, Table
from ragward.kernels.chunking import BYTE_END, BYTE_START, CHUNK_COLUMNS, OWNER
from ragward.kernels.hashing import find_keys
from ragward.kernels.segments import (
    BLOCK_ROWS,
    FilterSections,
    PostingSections,
    SegmentView,
    TextSections,
    VectorSections,
)
from ragward.kernels.vectors import MAX_DIMENSIONS, padded_dimensions
from ragward.model.access import Access
from ragward.model.identity import key_of
from ragward.stores.embedded.building import parse_record
from ragward.stores.embedded.format import damaged
from ragward.stores.embedded.sections import Seal, SectionFile
from ragward.stores.records import Batch, Entry, Record
from ragward.text.column import from_buffers

_MAX_COORDINATE = 2.0  # of a mean of unit vectors, with ample room for rounding
_DELETED = Access((), "{}", None)


def weight_of(text_bytes: int, rows: int, dimensions: int) -> int:
    """Estimates the bytes that some documents take in a segment."""
    return text_bytes + rows * (4 * dimensions + 8 * CHUNK_COLUMNS)


class Segment:
    """An immutable group of documents. They are numbered from 0, and so are its rows, one for each chunk."""

    def __init__(self, path: Path, seal: Seal) -> None:
        self.file = SectionFile(path, seal)
        shape = self.file.array("shape").tolist()
        self._require(len(shape) == 3 and min(shape) >= 0 and 0 < shape[2] <= MAX_DIMENSIONS, "shape")
        self.documents, self.rows, self.dimensions = shape
        self.blocks = -(-self.rows // BLOCK_ROWS)
        self._require_length("chunks", self.rows * CHUNK_COLUMNS)
        self._require_length("vectors", self.rows * self.dimensions)
        self._first_rows = self._offsets("first_rows", self.documents, self.rows).data
        self._record_offsets = self._offsets("record_offsets", self.documents, self._length("records")).data
        self._content_offsets = self._offsets("content_offsets", self.documents, self._length("content")).data
        self._records, self._content = self.file.spans["records"][0], self.file.spans["content"][0]
        # Not `cached_property`: before Python 3.12 it takes a lock, which a fork could leave held.
        self._sections: tuple[TextSections, VectorSections, PostingSections] | None = None
        self._directories: dict[str, Table] = {}

    def record(self, document: int) -> Record:
        start, stop = self._record_offsets[document], self._record_offsets[document + 1]
        try:
            encoded = self.file.read(self._records + start, self._records + stop)
            return parse_record(str(encoded, "utf-8").split("\0"))
        except ValueError as error:
            raise damaged(self.file.path, "a record is malformed") from error

    def entry(self, document: int, access: Access) -> Entry:
        record = self.record(document)
        return Entry(key_of(record.id), record, access)

    def content(self, document: int) -> str:
        start, stop = self._content_offsets[document], self._content_offsets[document + 1]
        try:
            return str(self.file.read(self._content + start, self._content + stop), "utf-8")
        except UnicodeDecodeError as error:
            raise damaged(self.file.path, "its content is not UTF-8") from error

    def weight(self, document: int) -> int:
        record, content, rows = (
            offsets[document + 1] - offsets[document]
            for offsets in (self._record_offsets, self._content_offsets, self._first_rows)
        )
        return weight_of(record + content, rows, self.dimensions)

    def find_documents(self, wanted: Table) -> Int64s:
        """Looks up a `key_directory` of ids. Returns each key's document, or -1, in the original order."""
        return _find(self._document_keys, wanted)

    def find_texts(self, wanted: Table) -> Int64s:
        """Looks up a `key_directory` of texts. Returns a row for each key, or -1, in the original order."""
        return _find(self._text_keys, wanted)

    def vectors(self, rows: Int64s) -> Matrix:
        origin, size = self.file.spans["vectors"][0], 4 * self.dimensions
        for run in np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1):
            self.file.read(origin + int(run[0]) * size, origin + (int(run[-1]) + 1) * size)
        vectors: Matrix = self.file.unverified("vectors").reshape(self.rows, self.dimensions)[rows]
        return vectors

    def batch(self, accesses: list[Access | None]) -> Batch:
        """Returns the documents whose access is not None. The batch may share this segment's memory."""
        offsets = np.asarray(self._content_offsets)
        content = from_buffers(self.file.array("content"), offsets)
        try:
            content.validate(full=True)
        except pa.ArrowInvalid as error:
            raise damaged(self.file.path, "its content is not UTF-8") from error
        chunks = self.file.array("chunks").reshape(self.rows, CHUNK_COLUMNS)
        owners = np.repeat(np.arange(self.documents), np.diff(self._first_rows))
        starts, stops = chunks[:, BYTE_START], chunks[:, BYTE_END]
        in_bounds = (
            (chunks[:, OWNER] == owners)
            & (starts >= 0)
            & (starts < stops)
            & (stops <= np.diff(offsets)[owners])
        )
        self._require(in_bounds.all(), "chunks")
        data, cuts = self.file.array("content"), offsets[owners] + [starts, stops]
        self._require((data[cuts[cuts < len(data)]] & 0xC0 != 0x80).all(), "chunks")  # not within a character
        text_keys = np.zeros((self.rows, 2), np.int64)
        text_keys[self._text_keys[2]] = self._text_keys[:2].T
        vectors = self.file.array("vectors").reshape(self.rows, self.dimensions)
        entries = [self.entry(document, access or _DELETED) for document, access in enumerate(accesses)]
        live = [document for document, access in enumerate(accesses) if access]
        return Batch(entries, content, chunks, text_keys, vectors).select(live)

    def view(self, filters: FilterSections, first_block: int) -> SegmentView:
        """Returns this segment as kernels see it, having checked everything that they take on trust."""
        if self._sections is None:
            self._sections = self._text_sections(), self._vector_sections(), self._posting_sections()
        text, vectors, postings = self._sections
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
        self.file.check_all()
        _ = self._vector_sections(), self._posting_sections(), self._document_keys
        self.batch([None] * self.documents)

    def _text_sections(self) -> TextSections:
        """Their sizes and offsets were checked when the segment was opened."""
        return TextSections(
            first_rows=self.file.buffer("first_rows"),
            record_offsets=self.file.buffer("record_offsets"),
            records=self.file.lazy_buffer("records"),
            content_offsets=self.file.buffer("content_offsets"),
            content=self.file.lazy_buffer("content"),
            chunks=self.file.lazy_buffer("chunks"),
        )

    def _vector_sections(self) -> VectorSections:
        padded = padded_dimensions(self.dimensions)
        coded_blocks = self.blocks if self._length("codes") else 0
        self._require_length("centroids", 2 * padded if coded_blocks else 0)
        self._require_length("codes", coded_blocks * BLOCK_ROWS * padded // 8)
        self._require_length("factors", coded_blocks * 2 * BLOCK_ROWS)
        self._require_length("fine_codes", self.rows * padded // 2 if coded_blocks else 0)
        self._require((np.abs(self.file.array("centroids")) <= _MAX_COORDINATE).all(), "centroids")
        return VectorSections(
            vectors=self.file.lazy_buffer("vectors"),
            centroids=self.file.buffer("centroids"),
            codes=self.file.buffer("codes"),
            factors=self.file.buffer("factors"),
            fine_codes=self.file.lazy_buffer("fine_codes"),
        )

    def _posting_sections(self) -> PostingSections:
        self._require_length("lengths", self.rows)
        lengths = self.file.array("lengths")
        self._require(lengths.min(initial=0) >= 0, "lengths")
        self._offsets("token_offsets", self.documents, lengths.sum(dtype=np.int64))
        self._offsets("posting_offsets", self._length("rare_terms"), self._length("postings"))
        frequent_terms = self._length("frequent_terms")
        self._require_length("frequent_bitmaps", frequent_terms * self.blocks)
        self._require_length("frequent_frequencies", frequent_terms * self.blocks * BLOCK_ROWS)
        return PostingSections(
            lengths=self.file.buffer("lengths"),
            token_offsets=self.file.buffer("token_offsets"),
            rare_terms=self.file.buffer("rare_terms"),
            posting_offsets=self.file.buffer("posting_offsets"),
            postings=self.file.lazy_buffer("postings"),
            frequent_terms=self.file.buffer("frequent_terms"),
            frequent_bitmaps=self.file.buffer("frequent_bitmaps"),
            frequent_frequencies=self.file.lazy_buffer("frequent_frequencies"),
        )

    @property
    def _document_keys(self) -> Table:
        return self._directory("document_keys", self.documents)

    @property
    def _text_keys(self) -> Table:
        return self._directory("text_keys", self.rows)

    def _directory(self, name: str, count: int) -> Table:
        if name not in self._directories:
            self._require_length(name, 3 * count)
            directory = self.file.array(name).reshape(3, count)
            self._require(((directory[2] >= 0) & (directory[2] < count)).all(), name)
            self._directories[name] = directory
        return self._directories[name]

    def _offsets(self, name: str, count: int, total: int) -> Int64s:
        self._require_length(name, count + 1)
        offsets = self.file.array(name).view(np.int64)
        self._require(offsets[0] == 0 and offsets[-1] == total and (offsets[:-1] <= offsets[1:]).all(), name)
        return offsets

    def _length(self, name: str) -> int:
        return len(self.file.unverified(name))

    def _require_length(self, name: str, length: int) -> None:
        self._require(self._length(name) == length, name)

    def _require(self, condition: object, name: str) -> None:
        if not condition:
            raise damaged(self.file.path, f"its section {name} does not fit the others")


def _find(directory: Table, wanted: Table) -> Int64s:
    found = np.full(wanted.shape[1], -1)
    find_keys(directory, wanted, found)
    return found
