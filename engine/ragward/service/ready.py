"""Documents that come with their vector. Each is one chunk, which is never cut and never embedded.

In place of chunk settings, such a document's record holds a fingerprint of its vector. So a new vector is a
new record, and every store orders and replaces it as it does new text.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ragward.kernels.arrays import Int64s, Matrix, Table
from ragward.kernels.chunking import BYTE_END, BYTE_START, CHUNK_COLUMNS, OWNER, locate
from ragward.kernels.ready import take_vectors
from ragward.model.checks import show
from ragward.model.errors import InvalidInputError
from ragward.text.chunking import READY
from ragward.text.column import allocate, buffers

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)


class VectorColumn(NamedTuple):
    """Where Arrow rows have their vectors, and how wide those must be."""

    name: str
    dimensions: int


class ReadyVectors(NamedTuple):
    """The vectors of some rows. A row that has a fault has no usable vector."""

    unit: Matrix
    fingerprints: Int64s
    faults: dict[int, str]  # by row


def check_vector_type(name: str, kind: pa.DataType) -> None:
    """Raises unless a column of this type can hold vectors."""
    lists = getattr(kind, "storage_type", kind)  # a column of tensors holds lists
    values = lists.value_type if isinstance(lists, _LISTS) else lists
    is_numeric = values != lists and (pa.types.is_floating(values) or pa.types.is_integer(values))
    if not (is_numeric or pa.types.is_null(values)):
        raise InvalidInputError(f"the Arrow column {show(name)} must hold lists of numbers, not {kind}")


def read_vectors(column: pa.Array, dimensions: int) -> ReadyVectors:
    """Checks and normalises a column whose type has passed `check_vector_type`."""
    lists, faults = getattr(column, "storage", column), {}
    if not isinstance(lists.type, _LISTS) or pa.types.is_null(lists.type.value_type):
        lists = lists.cast(pa.large_list(pa.float32()))
    sizes = lists.value_lengths().to_numpy(zero_copy_only=False)  # NaN for a null
    is_sized = sizes == dimensions
    for row in np.flatnonzero(~is_sized).tolist():
        faults[row] = (
            "its vector is null"
            if np.isnan(sizes[row])
            else f"its vector has {int(sizes[row]):,} dimensions, but the embedder has {dimensions:,}"
        )
    values = (lists.filter(is_sized) if faults else lists).flatten().to_numpy(zero_copy_only=False)
    with np.errstate(over="ignore"):  # an infinite vector is refused next
        vectors = np.require(values, np.float32, ["C", "A"]).reshape(-1, dimensions)
    if faults:
        vectors, sized = np.zeros((len(lists), dimensions), np.float32), vectors
        vectors[is_sized] = sized

    unit = allocate(vectors.nbytes).view(np.float32).reshape(vectors.shape)
    fingerprints, unusable = np.empty(len(unit), np.int64), np.empty(len(unit), np.uint8)
    take_vectors(vectors, vectors.ravel().view(np.uint8), unit, fingerprints, unusable)
    for row in np.flatnonzero(unusable).tolist():
        faults.setdefault(
            row,
            "its vector holds a null, a NaN or an infinity" if vectors[row].any() else "its vector is zero",
        )
    return ReadyVectors(unit, fingerprints, faults)


def ready_chunkings(fingerprints: Int64s) -> list[str]:
    """Returns the `Record.chunking` of the documents whose vectors have these fingerprints."""
    return [READY + digits for digits in fingerprints.tobytes().hex(" ", 8).split()]


def ready_text_keys(digests: Sequence[str], chunkings: Sequence[str]) -> Table:
    """Returns keys that depend on text and vector, so that no embedded chunk reuses a ready vector."""
    keys = np.frombuffer(bytes.fromhex("".join(digests)), np.int64).reshape(-1, 2)
    fingerprints = np.frombuffer(bytes.fromhex("".join(chunkings).replace(READY, "")), np.int64)
    return keys ^ fingerprints[:, np.newaxis]


def whole_chunks(content: pa.Array) -> Table:
    """Returns one chunk for each text, none of which is empty, as a `Batch` holds them."""
    data, offsets = buffers(content)
    chunks = np.empty((len(content), CHUNK_COLUMNS), np.int64)
    chunks[:, OWNER] = np.arange(len(content))
    chunks[:, BYTE_START], chunks[:, BYTE_END] = offsets[:-1], offsets[1:]
    locate(data, offsets, chunks)
    chunks[:, BYTE_START : BYTE_END + 1] -= offsets[:-1, np.newaxis]
    return chunks
