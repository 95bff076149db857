"""A batch's chunks and vectors as rows of binary COPY, made a column at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from ragward.kernels.arrays import Bytes, Int64s
from ragward.kernels.chunking import OWNER
from ragward.model.identity import KEY_BYTES
from ragward.stores.records import Batch
from ragward.text.analyzer import Postings
from ragward.text.column import buffers

HEADER, TRAILER = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"

_BIGINT_OID = 20
PIECE_BYTES = 2**23


def chunk_rows(scope: bytes, salt: int, batch: Batch, postings: Postings) -> Iterator[Bytes]:
    """Yields the rows of `chunks`, each with its own terms and their frequencies."""
    forward = postings.by_row()
    offsets, terms, frequencies = forward.offsets, forward.terms ^ salt, forward.frequencies
    counts = np.diff(offsets)
    addresses = _row_addresses(scope, batch, columns=13)
    structures, structure_offsets = buffers(batch.structures)
    structure_sizes = np.diff(structure_offsets)

    for rows in _pieces(len(counts), 128 + int((13 * counts + structure_sizes).max(initial=0))):
        bounds = offsets[rows.start : rows.stop + 1]
        held, bounds = slice(bounds[0], bounds[-1]), bounds - bounds[0]
        count = counts[rows]
        numbers = [
            _field(_encoded(each, ">i4")) for each in (*batch.chunks[rows, 1:].T, postings.lengths[rows])
        ]
        # An array's size, rank, flags, element type, length and lower bound.
        array = np.stack(np.broadcast_arrays(20 + 12 * count, 1, 0, _BIGINT_OID, count, 1), axis=1)
        fixed = np.hstack([addresses[rows], *numbers, _encoded(array, ">i4")])
        steps = np.arange(len(bounds))
        joined = pc.binary_join_element_wise(
            _column(fixed, steps * fixed.shape[1]),
            _column(_field(_encoded(terms[held], ">i8")), 12 * bounds),
            _column(_encoded(count, ">i4"), 4 * steps),
            _column(frequencies[held], bounds),
            _column(_encoded(structure_sizes[rows], ">i4"), 4 * steps),
            _column(structures, structure_offsets[rows.start : rows.stop + 1]),
            pa.scalar(b"", pa.large_binary()),
        )
        data, ends = buffers(joined)
        yield data[: ends[-1]]


def vector_rows(scope: bytes, batch: Batch, graphed: bool) -> Iterator[Bytes]:
    """Yields the rows of a collection's table of vectors."""
    dimensions = batch.vectors.shape[1]
    addresses = _row_addresses(scope, batch, columns=6)
    for rows in _pieces(len(addresses), 128 + 4 * dimensions):
        count = rows.stop - rows.start
        text_keys = [_repeated(scope, count), _encoded(batch.text_keys[rows], "=i8")]
        vectors = [_repeated(dimensions.to_bytes(2) + bytes(2), count), _encoded(batch.vectors[rows], ">f4")]
        fields = [np.hstack(text_keys), _repeated(bytes([graphed]), count), np.hstack(vectors)]
        yield np.hstack([addresses[rows], *map(_field, fields)]).ravel()


def _row_addresses(scope: bytes, batch: Batch, columns: int) -> Bytes:
    """Returns how both kinds of row start: the number of columns, the scope, the key and the chunk."""
    owners = batch.chunks[:, OWNER]
    keys = np.frombuffer(b"".join(entry.key for entry in batch.entries), np.uint8).reshape(-1, KEY_BYTES)
    indices = np.arange(len(owners)) - batch.first_rows()[owners]
    fields = [_repeated(scope, len(owners)), keys[owners], _encoded(indices, ">i4")]
    return np.hstack([_repeated(columns.to_bytes(2), len(owners)), *map(_field, fields)])


def _pieces(rows: int, row_bytes: int) -> list[slice]:
    step = max(PIECE_BYTES // row_bytes, 1)
    return [slice(start, min(start + step, rows)) for start in range(0, rows, step)]


def _encoded(values: ArrayLike, dtype: str) -> Bytes:
    """Returns a row of bytes for each value, or for each row of values."""
    array: NDArray[Any] = np.ascontiguousarray(values, dtype)
    return (array[:, np.newaxis] if array.ndim == 1 else array).view(np.uint8)


def _repeated(value: bytes, rows: int) -> Bytes:
    return np.broadcast_to(np.frombuffer(value, np.uint8), (rows, len(value)))


def _field(values: Bytes) -> Bytes:
    return np.hstack([_repeated(values.shape[1].to_bytes(4), len(values)), values])


def _column(data: Bytes, offsets: Int64s) -> pa.Array:
    parts = [None, pa.py_buffer(offsets), pa.py_buffer(data.ravel())]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, parts)
