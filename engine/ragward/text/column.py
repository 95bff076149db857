"""Columns of text, and their buffers as kernels take them.

A column is a `large_string` array of valid UTF-8 without nulls. It may be a slice of another.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from ragward.kernels.arrays import Bytes, Int64s
from ragward.kernels.characters import NEWLINE
from ragward.kernels.chunking import gather
from ragward.model.checks import to_utf8
from ragward.model.errors import InvalidInputError

_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view(), pa.null())


def buffers(column: pa.Array) -> tuple[Bytes, Int64s]:
    """Returns a column's bytes and the offsets of its texts in them. Nothing is copied."""
    if not len(column):
        return np.empty(0, np.uint8), np.zeros(1, np.int64)
    _, offsets, data = column.buffers()
    return (
        np.frombuffer(data or b"", np.uint8),
        np.frombuffer(offsets, np.int64, len(column) + 1, 8 * column.offset),
    )


def byte_count(column: pa.Array) -> int:
    """Returns the total size of a column's texts."""
    offsets = buffers(column)[1]
    return int(offsets[-1] - offsets[0])


def sizes_of(column: pa.Array) -> Int64s:
    """Returns the size of each text."""
    offsets = buffers(column)[1]
    return offsets[1:] - offsets[:-1]


def from_buffers(data: Bytes, offsets: Int64s) -> pa.Array:
    """Makes a column of the arrays that `buffers` returns."""
    parts = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, parts)


def from_strings(texts: Iterable[str]) -> pa.Array:
    texts = texts if isinstance(texts, list) else list(texts)
    encoded: Sequence[str | bytes] = texts
    if all(map(str.isascii, texts)):  # each has as many bytes as characters
        data = "".join(texts).encode()
    else:
        try:
            encoded = pieces = list(map(str.encode, texts))
        except UnicodeEncodeError:
            encoded = pieces = [to_utf8("a text", text) for text in texts]  # which says what is wrong
        data = b"".join(pieces)
    sizes = np.fromiter(map(len, encoded), np.int64, len(encoded))
    return from_buffers(np.frombuffer(data, np.uint8), offsets_of(sizes))


def blanks(count: int) -> pa.Array:
    """Returns a column of empty texts."""
    return from_buffers(np.empty(0, np.uint8), np.zeros(count + 1, np.int64))


def offsets_of(sizes: Int64s) -> Int64s:
    """Returns where things of these sizes start when laid end to end, and where the last one ends."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.add.accumulate(sizes, dtype=np.int64, out=offsets[1:])
    return offsets


def allocate(size: int) -> Bytes:
    """Allocates from Arrow's pool, because fresh pages would cost as much as the copy that fills them."""
    return np.frombuffer(pa.allocate_buffer(size), np.uint8)


def slices(data: Bytes, starts: Int64s, stops: Int64s) -> pa.Array:
    """Copies each `data[start:stop]` into a new column. The bounds are not checked."""
    offsets = offsets_of(stops - starts)
    gathered = allocate(offsets[-1])
    gather(data, np.ascontiguousarray(starts, np.int64), offsets[1:] - offsets[:-1], offsets, gathered)
    return from_buffers(gathered, offsets)


def take(column: pa.Array, rows: Int64s) -> pa.Array:
    """Copies these rows into a new column."""
    data, offsets = buffers(column)
    return slices(data, offsets[rows], offsets[rows + 1]) if len(data) else blanks(len(rows))


def joined_lines(firsts: pa.Array, data: Bytes, starts: Int64s, stops: Int64s) -> pa.Array:
    """Returns each of `firsts` and then its `data[start:stop]`, with a newline between if both have text."""
    first_data, first_offsets = buffers(firsts)
    first_sizes, sizes = np.diff(first_offsets), stops - starts
    offsets = offsets_of(first_sizes + ((first_sizes > 0) & (sizes > 0)) + sizes)
    joined = np.full(offsets[-1], NEWLINE, np.uint8)
    gather(first_data, first_offsets[:-1], first_sizes, offsets, joined)
    gather(data, np.ascontiguousarray(starts), sizes, offsets[1:] - sizes, joined)
    return from_buffers(joined, offsets)


def replace_rows(column: pa.Array, rows: Int64s, replacements: pa.Array) -> pa.Array:
    """Returns a column with other texts at some rows, which are distinct and ascending."""
    if len(rows) == len(column):
        return replacements
    (data, offsets), (new_data, new_offsets) = buffers(column), buffers(replacements)
    sizes, new_sizes = np.diff(offsets), np.diff(new_offsets)
    sizes[rows] = new_sizes
    targets = offsets_of(sizes)
    merged = allocate(targets[-1])
    sizes[rows] = 0
    gather(data, offsets[:-1], sizes, targets, merged)
    gather(new_data, new_offsets[:-1], new_sizes, targets[rows], merged)
    return from_buffers(merged, targets)


def as_column(array: object) -> pa.Array:
    """Validates any Arrow array of text, and returns it as one `large_string` array. Nulls are kept."""
    if not isinstance(array, pa.Array | pa.ChunkedArray):
        raise InvalidInputError(f"expected an Arrow array of strings, not {type(array).__name__}")
    is_encoded = pa.types.is_dictionary(array.type)
    if (array.type.value_type if is_encoded else array.type) not in _TEXT_TYPES:
        raise InvalidInputError(f"expected an Arrow array of strings, not of {array.type}")
    if isinstance(array, pa.ChunkedArray):
        parts = [as_column(part) for part in array.chunks]
        return parts[0] if len(parts) == 1 else pa.concat_arrays([from_strings([]), *parts])
    try:
        array.validate(full=True)
    except pa.ArrowException as error:
        raise InvalidInputError(f"the Arrow array of strings is malformed: {error}") from error
    if is_encoded:
        return array.dictionary.cast(pa.large_string()).take(array.indices)
    return array if array.type == pa.large_string() else array.cast(pa.large_string())
