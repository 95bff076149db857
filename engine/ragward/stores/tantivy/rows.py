"""What the index keeps of each chunk, and where it gets it from."""

import struct
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ragward.kernels.arrays import Float32s
from ragward.model.access import Access, Filter, metadata_terms, to_json
from ragward.model.conditions import AnyOf
from ragward.model.identity import KEY_BYTES, key_of
from ragward.stores.protocol import Dumps, KnowledgeStore, Request, Scope, SearchRequest
from ragward.stores.records import Batch, Entry, Passage, Record

_HEAD = struct.Struct(f"<{KEY_BYTES}s7q")
_FIRST_DEPTH = 256


class Row(NamedTuple):
    """A chunk. A document without any has one row with no text, so that the index knows of it."""

    key: bytes
    fingerprint: int  # of the record that it belongs to
    chunk_index: int = 0
    start: int = 0
    end: int = 0
    first_line: int = 0
    last_line: int = 0
    text: str = ""
    vector: bytes = b""  # float32; empty if the inner store could not hand it back
    structure: str = ""

    def pack(self) -> bytes:
        """Encodes the row with a checksum, since tantivy verifies none when it reads."""
        text = (f"{self.text}\0{self.structure}" if self.structure else self.text).encode()
        body = _HEAD.pack(*self[:7], len(text)) + text + self.vector
        return zlib.crc32(body).to_bytes(4) + body

    @classmethod
    def unpack(cls, packed: bytes) -> "Row":
        if zlib.crc32(packed[4:]).to_bytes(4) != packed[:4]:
            raise ValueError("a stored chunk does not match its checksum")
        *numbers, size = _HEAD.unpack_from(packed, 4)
        rest = packed[4 + _HEAD.size :]
        text, _, structure = rest[:size].decode().partition("\0")
        return cls._make((*numbers, text, rest[size:], structure))

    @classmethod
    def of(cls, entry: Entry, fingerprint: int, passage: Passage, vector: bytes = b"") -> "Row":
        return cls(
            entry.key,
            fingerprint,
            passage.chunk_index,
            *passage[4:8],
            passage.text,
            vector,
            passage.structure,
        )

    def to_passage(self, entry: Entry) -> Passage:
        chunk = self.chunk_index, self.text, *self[3:7], self.structure
        return Passage(entry.record, entry.access.metadata, *chunk)


Indexed = tuple[Entry, list[Row]]  # a document, and its rows


def fingerprint_of(state: Record | Access) -> int:
    """Returns a number that changes with a document's content, or with the access that is indexed."""
    indexed = (
        (state.principals, state.metadata, state.sequence, state.rules)
        if isinstance(state, Access)
        else state
    )
    return int.from_bytes(key_of(to_json(indexed))[:8], signed=True)


def of_batch(batch: Batch, entries: Sequence[Entry]) -> list[Indexed]:
    """Returns the batch's documents, as these entries state them."""
    passages, bounds = list(batch.passages()), batch.first_rows().tolist()
    documents = []
    for entry, start, stop in zip(entries, bounds[:-1], bounds[1:], strict=True):
        fingerprint = fingerprint_of(entry.record)
        rows = [
            Row.of(entry, fingerprint, passages[at], batch.vectors[at].tobytes()) for at in range(start, stop)
        ]
        documents.append((entry, rows or [Row(entry.key, fingerprint)]))
    return documents


def read_back(inner: KnowledgeStore, scope: Scope, wanted: dict[bytes, Entry]) -> Iterator[list[Indexed]]:
    """Yields these documents from the inner store, in pieces."""
    if not wanted:
        return
    if not isinstance(inner, Dumps):
        yield from _read_by_searching(inner, scope, wanted.values())
        return
    for piece in inner.dump(Request(scope)):
        if isinstance(piece, Batch):
            batch = piece.select([at for at, entry in enumerate(piece.entries) if entry.key in wanted])
            yield of_batch(batch, batch.entries)


def search_deeper(
    inner: KnowledgeStore, scope: Scope, filter: Filter, vector: Float32s
) -> Iterator[tuple[list[Passage], list[float]]]:
    """Yields ever longer lists of the nearest passages and their cosines, up to all that are admitted."""
    depth = _FIRST_DEPTH
    while True:
        scope.cancellation.check()
        found = inner.search(SearchRequest(scope, filter, depth, vector, True, None, None, True))
        yield list(found.passages(list(range(len(found.scores))))), found.scores[:, 0].tolist()
        if len(found.scores) < depth:
            return
        depth *= 8


def _read_by_searching(
    inner: KnowledgeStore, scope: Scope, entries: Iterable[Entry]
) -> Iterator[list[Indexed]]:
    """Reads chunks, without their vectors, by a search that is deep enough to find them all."""
    groups = defaultdict(list)
    for entry in entries:
        groups[entry.access.principals[0]].append(entry)
    anywhere = np.eye(1, scope.collection.dimensions, dtype=np.float32)[0]
    for principal, group in groups.items():
        shared = set.intersection(*(metadata_terms(entry.access.metadata) for entry in group))
        filter = Filter(
            frozenset([principal]), tuple(AnyOf(frozenset([term])) for term in sorted(shared)[:8])
        )
        *_, (passages, _) = search_deeper(inner, scope, filter, anywhere)
        passages_of = defaultdict(list)
        for passage in passages:
            passages_of[passage.record].append(passage)
        documents = []
        for entry in group:
            fingerprint = fingerprint_of(entry.record)
            rows = [Row.of(entry, fingerprint, passage) for passage in passages_of[entry.record]]
            documents.append((entry, rows or [Row(entry.key, fingerprint)]))
        yield documents
