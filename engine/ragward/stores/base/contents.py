"""A write's items: made from a batch, and read back into one."""

import secrets
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from ragward.kernels.chunking import BYTE_START, CHUNK_COLUMNS, OWNER, START
from ragward.model.checks import show
from ragward.model.errors import CorruptStoreError, StoreError
from ragward.stores.base.backend import Fields, Item
from ragward.stores.base.clauses import Clause
from ragward.stores.base.heads import TenantIndex
from ragward.stores.base.items import Items
from ragward.stores.base.layout import CHUNK, PIECE, Head, Write, access_fields
from ragward.stores.records import Batch, Span, Tombstone
from ragward.text.analyzer import Analyzer
from ragward.text.column import buffers, from_strings, slices, take

_PIECES_A_PAGE = 64
_ROWS_AT_A_TIME = 4096  # bounds the strings and postings of a huge document
_MAX_REREADS = 32


class Upload:
    """Turns the documents of a batch into items, lazily."""

    def __init__(self, items: Items, batch: Batch, analyzer: Analyzer) -> None:
        self._items, self._batch, self._analyzer = items, batch, analyzer
        self._data, self._offsets = buffers(batch.content)
        self._first_rows = batch.first_rows()
        # Escapes may double a piece.
        self._piece_bytes = min(items.backend.max_text_bytes, items.backend.max_request_bytes // 4)

    def new_write(self, position: int) -> Write:
        chunks = int(self._first_rows[position + 1] - self._first_rows[position])
        return Write(secrets.token_hex(16), chunks, len(self._cuts(position)) - 1)

    def items(self, heads: dict[int, Head]) -> Iterator[Item]:
        """Yields the items of the writes that these heads name, by ascending position in the batch."""
        shared = {position: _shared_fields(head) for position, head in heads.items()}
        for position, fields in shared.items():
            for number, (start, stop) in enumerate(pairwise(self._cuts(position))):
                piece = {**fields, "kind": PIECE, "text": self._data[start:stop].tobytes().decode()}
                yield self._items.item(self._items.id(PIECE, fields["write"], number), piece)
        for position, head in heads.items():
            assert head.entry
            shared[position] |= {"kind": CHUNK, "revision": head.revision, **access_fields(head.entry.access)}
        rows = np.flatnonzero(np.isin(self._batch.chunks[:, OWNER], list(heads)))
        for at in range(0, len(rows), _ROWS_AT_A_TIME):
            yield from self._chunks(rows[at : at + _ROWS_AT_A_TIME].tolist(), shared)

    def _chunks(self, rows: list[int], shared: dict[int, Fields]) -> Iterator[Item]:
        structures = take(self._batch.structures, np.array(rows, np.int64))
        batch = replace(self._batch, chunks=self._batch.chunks[rows], structures=structures)
        texts = slices(self._data, *batch.spans()).to_pylist()
        encoded = self._items.backend.encode_terms(batch.postings(self._analyzer))
        columns = rows, batch.chunks.tolist(), texts, encoded, structures.to_pylist()
        for row, (owner, *span), text, terms, structure in zip(*columns, strict=True):
            fields, number = shared[owner], row - int(self._first_rows[owner])
            text_key = batch.text_keys[row].tobytes().hex()
            chunk = {**fields, "index": number, "span": span, "text": text, "text_key": text_key}
            yield self._items.item(
                self._items.id(CHUNK, fields["write"], number),
                chunk | {"structure": structure} if structure else chunk,
                batch.vectors[row].tolist(),
                terms,
            )

    def _cuts(self, position: int) -> list[int]:
        """Returns where the pieces start, each at a character, and where the last one ends."""
        start, stop = self._offsets[position : position + 2].tolist()
        cuts = np.arange(start, stop, self._piece_bytes)
        for _ in range(3):
            cuts -= self._data[cuts] >> 6 == 0b10
        return [*cuts.tolist(), stop]


def _shared_fields(head: Head) -> Fields:
    assert head.write
    return {"document": head.key.hex(), "write": head.write.name, "stamp": head.generation}


def read_content(index: TenantIndex, head: Head, *clauses: Clause) -> tuple[Head, str] | None:
    """Returns a document's head and content, or None if it no longer matches."""
    for _ in range(_MAX_REREADS):
        if not head.write:
            return None
        if (texts := _texts(index.items, [head.write])) is not None:
            return head, texts[0]
        head = _newer(index, head, *clauses)
    raise _restless(head)


def count_bytes(items: Items, writes: list[Write]) -> int:
    """Returns the size of these writes' content. The pieces that a newer write has removed are left out."""
    ids = (items.id(PIECE, write.name, number) for write in writes for number in range(write.pieces))
    return sum(len(piece.fields["text"].encode()) for piece in items.get(ids, size=_PIECES_A_PAGE) if piece)


def read_spans(items: Items, write: Write, numbers: list[int]) -> dict[int, Span]:
    """Returns the spans of some of a write's chunks. Those that a newer write has removed are left out."""
    chunks = items.get(items.id(CHUNK, write.name, number) for number in numbers if number < write.chunks)
    return {each.fields["index"]: Span(*each.fields["span"][START - BYTE_START :]) for each in chunks if each}


def read_batches(index: TenantIndex, heads: list[Head]) -> Iterator[Batch | list[Tombstone]]:
    """Yields these documents, each whole. One that changes meanwhile comes as it is then."""
    if batch := _batch(index.items, heads):
        yield batch
        return
    for head in heads:
        for _ in range(_MAX_REREADS):
            if batch := _batch(index.items, [head]):
                yield batch
                break
            if not (head := _newer(index, head)).write:
                if head.tombstone:
                    yield [head.tombstone]
                break
        else:
            raise _restless(head)


def _texts(items: Items, writes: list[Write]) -> list[str] | None:
    """Returns the content of each write, or None if a piece is missing."""
    ids = (items.id(PIECE, write.name, number) for write in writes for number in range(write.pieces))
    pieces = []
    for item in items.get(ids, size=_PIECES_A_PAGE):
        if not item:
            return None
        pieces.append(item.fields["text"])
    bounds = np.cumsum([0, *(write.pieces for write in writes)]).tolist()
    return ["".join(pieces[start:stop]) for start, stop in pairwise(bounds)]


def _batch(items: Items, heads: list[Head]) -> Batch | None:
    """Returns the documents of these heads, or None if an item is missing."""
    writes = [head.write for head in heads if head.write]
    if (texts := _texts(items, writes)) is None:
        return None
    counts = [write.chunks for write in writes]
    chunks, text_keys = np.empty((sum(counts), CHUNK_COLUMNS), np.int64), np.empty((sum(counts), 2), np.int64)
    vectors = np.empty((len(chunks), items.scope.collection.dimensions), np.float32)
    chunks[:, OWNER] = np.repeat(np.arange(len(writes)), counts)
    ids = (items.id(CHUNK, write.name, number) for write in writes for number in range(write.chunks))
    structures = []
    for row, item in enumerate(items.get(ids, vectors=True)):
        if not item:
            return None
        chunks[row, BYTE_START:], vectors[row] = item.fields["span"], item.vector
        text_keys[row] = np.frombuffer(bytes.fromhex(item.fields["text_key"]), np.int64)
        structures.append(item.fields.get("structure", ""))
    entries = [head.served for head in heads if head.served]
    return Batch(entries, from_strings(texts), chunks, text_keys, vectors, from_strings(structures))


def _newer(index: TenantIndex, head: Head, *clauses: Clause) -> Head:
    """Returns the newer head that explains why items of this one are missing, or raises if there is none."""
    [newer] = index.heads.read([head.key], *clauses)
    if newer.write != head.write:
        return newer
    assert head.entry
    document = f"document {show(head.entry.record.id)}"
    if index.items.backend.is_consistent:
        raise CorruptStoreError(f"the store has lost a part of {document}; delete it and index it again")
    raise StoreError(f"a part of {document} is not visible yet; try again", retryable=True)


def _restless(head: Head) -> StoreError:
    return StoreError(f"the document with key {head.key.hex()} keeps changing; try again", retryable=True)
