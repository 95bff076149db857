"""What a store holds, and hands back."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple, Protocol, overload

import numpy as np
import pyarrow as pa

from ragward.kernels.arrays import Bytes, Int64s, Matrix, Scores, Table
from ragward.kernels.chunking import BYTE_END, BYTE_START, END, FIRST_LINE, LAST_LINE, OWNER, START
from ragward.model.access import Access, decode_rules
from ragward.model.citations import decode_locations
from ragward.model.document import Document
from ragward.model.identity import KEY_BYTES
from ragward.model.results import DocumentInfo
from ragward.text.analyzer import Analyzer, Postings
from ragward.text.cleaning import clean_column
from ragward.text.column import blanks, buffers, byte_count, from_strings, slices, take
from ragward.text.names import with_name
from ragward.text.structure import Structure, leads_of

_CACHED_PAGE_LISTS = 16


class Collection(NamedTuple):
    """A collection's settings. All tenants share them, and they never change."""

    name: str
    embedder: str  # its identity
    dimensions: int
    language: str  # of the analyzer
    recipe: dict[str, str] | None  # how to load the embedder, if it is a local model
    chunk_size: int = 0  # in characters; 0 if the collection records none
    chunk_overlap: int = 0
    incarnation: int = 0  # set by a store that can drop, to tell this from any dropped one of the same name
    known_as: str | None = None  # set by a store with aliases: the name by which it was asked for
    rebuilds: str | None = None  # set while it is filled with a copy: the name that is to be switched to it

    @property
    def label(self) -> str:
        """The name that the caller knows it by."""
        return self.known_as or self.name

    def settings(self) -> dict[str, object]:
        """Returns the fields that mean the same in any store."""
        return {name: getattr(self, name) for name in SETTINGS}


SETTINGS = Collection._fields[: Collection._fields.index("incarnation")]


class Record(NamedTuple):
    """The fields that describe a document's content, and that `sequence` orders. No string holds a NUL."""

    id: str
    version: str
    title: str
    source: str
    heading: str  # the title as the embedder and the lexical index see it
    digest: str  # of the cleaned content
    chunking: str  # the settings and the chunker that cut it: an encoded `text.chunking.Chunking`
    pages: tuple[int, ...] | None
    sequence: int | None
    locations: str = ""  # as `encode_locations` gives them


RECORD_FIELDS = len(Record._fields)


class Entry(NamedTuple):
    """A document's stored state."""

    key: bytes  # `key_of(record.id)`
    record: Record
    access: Access

    def to_info(self) -> DocumentInfo:
        _, record, access = self
        require, deny = decode_rules(access.rules)
        return DocumentInfo(
            id=record.id,
            version=record.version,
            title=record.title,
            source=record.source,
            principals=list(access.principals),
            metadata=json.loads(access.metadata),
            sequence=record.sequence,
            access_sequence=access.sequence,
            require=None if require is None else list(map(list, require)),
            deny=None if deny is None else list(deny),
        )

    def to_document(self, content: str) -> Document:
        pages = None if self.record.pages is None else list(self.record.pages)
        locations = list(decode_locations(self.record.locations)[0]) if self.record.locations else None
        return Document(content=content, pages=pages, locations=locations, **vars(self.to_info()))


class Entries(Sequence[Entry]):
    """Entries kept as columns, so that bulk writes and merges need no objects for each document.

    `key_table` has each key as two int64. `records` has each record's fields as `parse_record` takes them,
    with NULs between. The id is first, so that these texts sort by id.
    """

    def __init__(self, key_table: Table, records: pa.Array, accesses: list[Access]) -> None:
        self.key_table, self.records, self.accesses = key_table, records, accesses
        self._columns: Sequence[Sequence[str]] | None = None

    @staticmethod
    def of(entries: Sequence[Entry]) -> "Entries":
        if isinstance(entries, Entries):
            return entries
        records = [entry.record for entry in entries]
        fields = [list(map(itemgetter(column), records)) for column in range(RECORD_FIELDS)]
        keys = np.frombuffer(b"".join([entry.key for entry in entries]), np.int64).reshape(-1, 2)
        return Entries.of_fields(keys, fields, [entry.access for entry in entries])

    @staticmethod
    def of_fields(key_table: Table, fields: Sequence[list[Any]], accesses: list[Access]) -> "Entries":
        """Takes a list for each field of `Record`."""
        *texts, pages, sequences, locations = fields
        columns = [
            *texts,
            [",".join(map(str, offsets)) if offsets else "" for offsets in pages],
            ["" if sequence is None else str(sequence) for sequence in sequences],
            locations,
        ]
        entries = Entries(key_table, from_strings(map("\0".join, zip(*columns, strict=True))), accesses)
        entries._columns = columns
        return entries

    @staticmethod
    def concatenate(parts: Sequence["Entries"]) -> "Entries":
        return Entries(
            np.concatenate([part.key_table for part in parts]),
            pa.concat_arrays([part.records for part in parts]),
            list(chain.from_iterable(part.accesses for part in parts)),
        )

    @property
    def keys(self) -> list[bytes]:
        keys: list[bytes] = np.frombuffer(self.key_table.tobytes(), f"V{KEY_BYTES}").tolist()
        return keys

    def __len__(self) -> int:
        return len(self.accesses)

    def __iter__(self) -> Iterator[Entry]:
        return map(Entry, self.keys, map(parse_record, zip(*self._fields(), strict=True)), self.accesses)

    @overload
    def __getitem__(self, at: int) -> Entry: ...
    @overload
    def __getitem__(self, at: slice) -> "Entries": ...
    def __getitem__(self, at: int | slice) -> "Entry | Entries":
        if isinstance(at, slice):
            positions = range(len(self))[at]
            return self if positions == range(len(self)) else self.take(positions)
        record = parse_record([column[at] for column in self._fields()])
        return Entry(self.key_table[at].tobytes(), record, self.accesses[at])

    def take(self, positions: Sequence[int]) -> "Entries":
        rows, accesses = np.array(positions, np.int64), list(map(self.accesses.__getitem__, positions))
        return Entries(self.key_table[rows], take(self.records, rows), accesses)

    def field(self, name: str) -> Sequence[Any]:
        """Returns one field of every record."""
        if name in ("pages", "sequence"):
            return [getattr(entry.record, name) for entry in self]
        return self._fields()[Record._fields.index(name)]

    def _fields(self) -> Sequence[Sequence[str]]:
        if self._columns is None:
            fields = "\0".join(self.records.to_pylist()).split("\0") if len(self) else []
            self._columns = [fields[column::RECORD_FIELDS] for column in range(RECORD_FIELDS)]
        return self._columns


# One search converts the pages of a few documents several times, and a document may have thousands.
@lru_cache(_CACHED_PAGE_LISTS)
def encode_pages(pages: tuple[int, ...]) -> str:
    return ",".join(map(str, pages))


@lru_cache(_CACHED_PAGE_LISTS)
def _parse_pages(encoded: str) -> tuple[int, ...]:
    return tuple(map(int, encoded.split(",")))


def parse_record(fields: Sequence[str]) -> Record:
    """Returns the record that has these encoded fields. Raises ValueError if they are malformed."""
    id, version, title, source, heading, digest, chunking, pages, sequence, locations = fields
    offsets = _parse_pages(pages) if pages else None
    number = int(sequence) if sequence else None
    return Record._make((id, version, title, source, heading, digest, chunking, offsets, number, locations))


class Tombstone(NamedTuple):
    """What a store remembers of an id that has no document, so that late writes stay in order."""

    key: bytes
    sequence: int | None  # writes of content up to this number are stale
    access_sequence: int | None = None
    history: str = ""  # as in `Access`


class Passage(NamedTuple):
    """A chunk, with all that a hit needs."""

    record: Record
    metadata: str
    chunk_index: int
    text: str
    start: int
    end: int
    first_line: int
    last_line: int
    structure: str = ""  # an encoded `Structure`

    def model_input(self) -> str:
        """Returns what the embedder saw: the title, the section and a table's header, then the chunk."""
        lines = self.record.heading, Structure.decode(self.structure).prefix, self.text
        return "\n".join(filter(None, lines))


class Span(NamedTuple):
    """Where a chunk lies in its document's content, in characters and in lines."""

    start: int
    end: int
    first_line: int
    last_line: int

    @classmethod
    def of(cls, passage: Passage) -> "Span":
        return cls(passage.start, passage.end, passage.first_line, passage.last_line)


class Excerpts(NamedTuple):
    """Some chunks of a document, by index, and its text from the start or end of one to that of another."""

    spans: dict[int, Span]
    between: Callable[[int, int], str]  # as a slice of the content would give it


def spans_at(chunks: Table, indexes: Sequence[int]) -> dict[int, Span]:
    """Returns the spans at these indexes of one document's chunks, leaving out any past its end."""
    present = [index for index in indexes if index < len(chunks)]
    columns = chunks[present][:, [START, END, FIRST_LINE, LAST_LINE]]
    return dict(zip(present, map(Span._make, columns.tolist()), strict=True))


class FollowUps(Protocol):
    """Further questions about a search, answered from its snapshot. They spare deeper searches."""

    def has_more(self, count: int, other_than: Sequence[str]) -> bool:
        """Tells whether the legs, at any depth, find more than `count` chunks outside these documents."""

    def with_holders(self, word: str, limit: int) -> "Candidates":
        """Returns the candidates, then any others of the `limit` best matches of a word that hold it whole.

        Those are scored for the whole query, and have no rank in either leg.
        """


class Candidates(NamedTuple):
    """What the legs of a search found, from one snapshot. With one leg they are in its order.

    Both arrays have a row for each candidate and a column for each leg: vector, then lexical.
    """

    scores: Scores  # in every leg that ran, whichever found the candidate; otherwise 0
    ranks: Table  # from 1; 0 where the leg did not find it
    passages: Callable[[list[int]], Sequence[Passage]]  # reads those candidates
    # Set by tantivy if only chunks with the query's quoted phrases have a lexical score. Not `must_contain`.
    matches_quotes: bool = False
    # An optional shortcut: `kernels.identifiers.find_held`, given its first three arguments.
    find_held: Callable[[Int64s, Int64s, Int64s], int] | None = None
    follow_ups: FollowUps | None = None


NO_CANDIDATES = Candidates(np.empty((0, 2)), np.empty((0, 2), np.int64), lambda _: [])


class CopiedRows(NamedTuple):
    """Chunks that were read from a store's own index, which may have done work on them that it can keep."""

    source: object
    row_ids: Int64s  # ascending


@dataclass(frozen=True)
class Batch:
    """Whole documents with distinct ids, and their chunks in the same order."""

    entries: Sequence[Entry]
    content: pa.Array  # cleaned
    chunks: Table  # the columns of `kernels.chunking`; bytes count from the start of the document
    text_keys: Table  # for each chunk, the key of what the embedder saw, as two int64
    vectors: Matrix  # of unit length
    structures: pa.Array = None  # for each chunk, an encoded `Structure`; by default all are empty
    copied: Sequence[
        CopiedRows
    ] = ()  # where all of the chunks were read from, in order, if they are unchanged

    def __post_init__(self) -> None:
        if self.structures is None:
            object.__setattr__(self, "structures", blanks(len(self.chunks)))

    def first_rows(self) -> Int64s:
        """Where each document's chunks start, and where the last one's end."""
        return np.searchsorted(self.chunks[:, OWNER], np.arange(len(self.entries) + 1))

    def spans(self) -> tuple[Int64s, Int64s]:
        """Where each chunk starts and stops in `buffers(content)[0]`."""
        origins = buffers(self.content)[1][self.chunks[:, OWNER]]
        return origins + self.chunks[:, BYTE_START], origins + self.chunks[:, BYTE_END]

    def postings(self, analyzer: Analyzer) -> Postings:
        entries, data = Entries.of(self.entries), buffers(self.content)[0]
        headings, sources, owners = entries.field("heading"), entries.field("source"), self.chunks[:, OWNER]
        return postings_of(analyzer, headings, sources, owners, self.structures, data, *self.spans())

    def passages(self) -> Iterator[Passage]:
        texts = slices(buffers(self.content)[0], *self.spans()).to_pylist()
        first_rows, structures = self.first_rows().tolist(), self.structures.to_pylist()
        for row, (owner, _, _, *position) in enumerate(self.chunks.tolist()):
            _, record, access = self.entries[owner]
            chunk = row - first_rows[owner], texts[row], *position, structures[row]
            yield Passage(record, access.metadata, *chunk)

    def select(self, documents: Sequence[int]) -> "Batch":
        """The documents at these ascending positions. A run of them shares this batch's text and vectors."""
        if len(documents) == len(self.entries):
            return self
        rows: slice | Int64s
        if len(documents) and documents[-1] - documents[0] + 1 == len(documents):
            rows = slice(*np.searchsorted(self.chunks[:, OWNER], [documents[0], documents[-1] + 1]))
            content = self.content.slice(documents[0], len(documents))
            structures = self.structures[rows]
        else:
            rows = np.flatnonzero(np.isin(self.chunks[:, OWNER], documents))
            data, offsets = buffers(self.content)
            chosen = np.array(documents, np.int64)
            content = slices(data, offsets[chosen], offsets[chosen + 1])
            structures = take(self.structures, rows)
        chunks = self.chunks[rows].copy()
        chunks[:, OWNER] = np.searchsorted(documents, chunks[:, OWNER])
        entries: Sequence[Entry]
        if isinstance(self.entries, Entries) and len(documents) > 1:
            entries = self.entries.take(documents)
        else:
            entries = [self.entries[document] for document in documents]
        return Batch(entries, content, chunks, self.text_keys[rows], self.vectors[rows], structures)

    @staticmethod
    def concatenate(batches: Sequence["Batch"]) -> "Batch":
        chunks = np.concatenate([batch.chunks for batch in batches])
        earlier = np.cumsum([0, *(len(batch.entries) for batch in batches[:-1])])
        chunks[:, OWNER] += np.repeat(earlier, [len(batch.chunks) for batch in batches])
        return Batch(
            Entries.concatenate([Entries.of(batch.entries) for batch in batches]),
            pa.concat_arrays([batch.content for batch in batches]),
            chunks,
            np.concatenate([batch.text_keys for batch in batches]),
            np.concatenate([batch.vectors for batch in batches]),
            pa.concat_arrays([batch.structures for batch in batches]),
            [each for batch in batches for each in batch.copied]
            if all(each.copied for each in batches)
            else (),
        )


def postings_of(
    analyzer: Analyzer,
    headings: Sequence[str],
    sources: Sequence[str],
    owners: Int64s,
    structures: pa.Array,
    data: Bytes,
    starts: Int64s,
    stops: Int64s,
) -> Postings:
    """Indexes chunks by all that the embedder saw of them, and by the name of their document's source.

    `headings` and `sources` are by document, and the other arrays by chunk. The embedder never sees the name,
    so that a renamed file keeps its vectors.
    """
    titles = from_strings(headings) if any(headings) else blanks(len(headings))
    if any(sources):
        titles = clean_column(from_strings(map(with_name, headings, sources)))
    if byte_count(structures):
        titles, owners = leads_of(titles, owners, structures), np.arange(len(owners))
    return analyzer.postings(data, starts, stops, titles, owners)


def postings_of_passages(passages: Sequence[Passage], analyzer: Analyzer) -> Postings:
    """Does what `Batch.postings` does, for chunks that a store has handed back."""
    data, offsets = buffers(from_strings([each.text for each in passages]))
    labels = [each.record.heading for each in passages], [each.record.source for each in passages]
    structures = from_strings([each.structure for each in passages])
    return postings_of(
        analyzer, *labels, np.arange(len(passages)), structures, data, offsets[:-1], offsets[1:]
    )
