"""A write's points: made from a batch, and read back into one."""

import secrets
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np
from qdrant_client import models

from ragward.kernels.chunking import BYTE_START, CHUNK_COLUMNS, OWNER, START
from ragward.model.checks import show
from ragward.model.errors import CorruptStoreError, StoreError
from ragward.stores.qdrant.layout import (
    CHUNK,
    DENSE,
    PIECE,
    SPARSE,
    Head,
    Payload,
    Write,
    access_fields,
    dense_vector,
)
from ragward.stores.qdrant.sparse import chunk_vectors
from ragward.stores.qdrant.tenant_index import TenantIndex
from ragward.stores.records import Batch, Span, Tombstone
from ragward.text.analyzer import Analyzer
from ragward.text.column import buffers, from_strings, slices, take

_PIECE_BYTES = 2**18
_PIECES_A_PAGE = 64
_ROWS_AT_A_TIME = 4096  # bounds the strings and postings of a huge document
_MAX_REREADS = 32


class Upload:
    """Turns the documents of a batch into points, lazily."""

    def __init__(self, index: TenantIndex, batch: Batch, analyzer: Analyzer) -> None:
        self._index, self._batch, self._analyzer = index, batch, analyzer
        self._data, self._offsets = buffers(batch.content)
        self._first_rows = batch.first_rows()
        self._piece_bytes = min(_PIECE_BYTES, index.settings.max_request_bytes // 4)  # escapes may double it

    def new_write(self, position: int) -> Write:
        chunks = int(self._first_rows[position + 1] - self._first_rows[position])
        return Write(secrets.token_hex(16), chunks, len(self._cuts(position)) - 1)

    def points(self, heads: dict[int, Head]) -> Iterator[models.PointStruct]:
        """Yields the points of the writes that these heads name, by ascending position in the batch."""
        shared = {position: _shared_fields(head) for position, head in heads.items()}
        for position, fields in shared.items():
            for number, (start, stop) in enumerate(pairwise(self._cuts(position))):
                payload = {**fields, "kind": PIECE, "text": self._data[start:stop].tobytes().decode()}
                yield self._index.point(self._index.id(PIECE, fields["write"], number), payload)
        for position, head in heads.items():
            assert head.entry
            shared[position] |= {"kind": CHUNK, "revision": head.revision, **access_fields(head.entry.access)}
        rows = np.flatnonzero(np.isin(self._batch.chunks[:, OWNER], list(heads)))
        for at in range(0, len(rows), _ROWS_AT_A_TIME):
            yield from self._chunks(rows[at : at + _ROWS_AT_A_TIME].tolist(), shared)

    def _chunks(self, rows: list[int], shared: dict[int, Payload]) -> Iterator[models.PointStruct]:
        structures = take(self._batch.structures, np.array(rows, np.int64))
        batch = replace(self._batch, chunks=self._batch.chunks[rows], structures=structures)
        texts = slices(self._data, *batch.spans()).to_pylist()
        sparse = chunk_vectors(batch.postings(self._analyzer))
        columns = rows, batch.chunks.tolist(), texts, sparse, structures.to_pylist()
        for row, (owner, *span), text, terms, structure in zip(*columns, strict=True):
            fields, number = shared[owner], row - int(self._first_rows[owner])
            text_key = batch.text_keys[row].tobytes().hex()
            payload = {**fields, "index": number, "span": span, "text": text, "text_key": text_key}
            yield self._index.point(
                self._index.id(CHUNK, fields["write"], number),
                payload | {"structure": structure} if structure else payload,
                {DENSE: batch.vectors[row].tolist(), SPARSE: terms},
            )

    def _cuts(self, position: int) -> list[int]:
        """Returns where the pieces start, each at a character, and where the last one ends."""
        start, stop = self._offsets[position : position + 2].tolist()
        cuts = np.arange(start, stop, self._piece_bytes)
        for _ in range(3):
            cuts -= self._data[cuts] >> 6 == 0b10
        return [*cuts.tolist(), stop]


def _shared_fields(head: Head) -> Payload:
    assert head.write
    return {"document": head.key.hex(), "write": head.write.name, "stamp": head.generation}


def read_content(index: TenantIndex, head: Head, *conditions: models.Condition) -> tuple[Head, str] | None:
    """Returns a document's head and content, or None if it no longer meets the conditions."""
    for _ in range(_MAX_REREADS):
        if not head.write:
            return None
        if (texts := _texts(index, [head.write])) is not None:
            return head, texts[0]
        head = _newer(index, head, *conditions)
    raise _restless(head)


def read_spans(index: TenantIndex, write: Write, numbers: list[int]) -> dict[int, Span]:
    """Returns the spans of some of a write's chunks. Those that a newer write has removed are left out."""
    records = index.fetch(index.id(CHUNK, write.name, number) for number in numbers if number < write.chunks)
    payloads = (record.payload for record in records if record and record.payload)
    return {payload["index"]: Span(*payload["span"][START - BYTE_START :]) for payload in payloads}


def read_batches(index: TenantIndex, heads: list[Head]) -> Iterator[Batch | list[Tombstone]]:
    """Yields these documents, each whole. One that changes meanwhile comes as it is then."""
    if batch := _batch(index, heads):
        yield batch
        return
    for head in heads:
        for _ in range(_MAX_REREADS):
            if batch := _batch(index, [head]):
                yield batch
                break
            if not (head := _newer(index, head)).write:
                if head.tombstone:
                    yield [head.tombstone]
                break
        else:
            raise _restless(head)


def _texts(index: TenantIndex, writes: list[Write]) -> list[str] | None:
    """Returns the content of each write, or None if a piece is missing."""
    ids = (index.id(PIECE, write.name, number) for write in writes for number in range(write.pieces))
    pieces = []
    for record in index.fetch(ids, size=_PIECES_A_PAGE):
        if not (record and record.payload):
            return None
        pieces.append(record.payload["text"])
    bounds = np.cumsum([0, *(write.pieces for write in writes)]).tolist()
    return ["".join(pieces[start:stop]) for start, stop in pairwise(bounds)]


def _batch(index: TenantIndex, heads: list[Head]) -> Batch | None:
    """Returns the documents of these heads, or None if a point is missing."""
    writes = [head.write for head in heads if head.write]
    if (texts := _texts(index, writes)) is None:
        return None
    counts = [write.chunks for write in writes]
    chunks, text_keys = np.empty((sum(counts), CHUNK_COLUMNS), np.int64), np.empty((sum(counts), 2), np.int64)
    vectors = np.empty((len(chunks), index.scope.collection.dimensions), np.float32)
    chunks[:, OWNER] = np.repeat(np.arange(len(writes)), counts)
    ids = (index.id(CHUNK, write.name, number) for write in writes for number in range(write.chunks))
    structures = []
    for row, record in enumerate(index.fetch(ids, vector=DENSE)):
        if not (record and record.payload):
            return None
        chunks[row, BYTE_START:], vectors[row] = record.payload["span"], dense_vector(record)
        text_keys[row] = np.frombuffer(bytes.fromhex(record.payload["text_key"]), np.int64)
        structures.append(record.payload.get("structure", ""))
    entries = [head.served for head in heads if head.served]
    return Batch(entries, from_strings(texts), chunks, text_keys, vectors, from_strings(structures))


def _newer(index: TenantIndex, head: Head, *conditions: models.Condition) -> Head:
    """Returns the newer head that explains why points of this one are missing, or raises if there is none."""
    [newer] = index.heads([head.key], *conditions)
    if newer.write == head.write:
        assert head.entry
        raise CorruptStoreError(
            f"Qdrant has lost points of document {show(head.entry.record.id)}; delete it and index it again"
        )
    return newer


def _restless(head: Head) -> StoreError:
    return StoreError(f"the document with key {head.key.hex()} keeps changing; try again", retryable=True)
