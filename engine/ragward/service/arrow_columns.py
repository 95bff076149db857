"""Measures Arrow columns and finds their equal rows, without making a Python object of any row."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ragward.kernels.arrays import Int32s, Int64s

_LISTS = (pa.ListArray, pa.LargeListArray)  # a map is one too


def expanded_bytes(column: pa.Array) -> int:
    """Returns about how many bytes a column's values take, counting those that views share each time."""
    if isinstance(column, pa.StructArray):
        return sum(map(expanded_bytes, column.flatten()))
    if isinstance(column, _LISTS):
        items = _items(column)[0]
        return 8 * len(items) + expanded_bytes(items)
    if isinstance(column, pa.StringViewArray) and len(column):
        views = np.frombuffer(column.buffers()[1], np.uint32, 4 * len(column), 16 * column.offset)
        return int(views[::4].sum())  # each starts with its size
    return int(column.nbytes)


def distinct_rows(batch: pa.RecordBatch) -> tuple[pa.RecordBatch, Int64s]:
    """Returns each distinct row once, and for each row of the batch its position among those.

    Raises ArrowNotImplementedError for a type whose values Arrow cannot compare.
    """
    columns = [column.cast(_without_views(column.type)) for column in batch.columns]
    batch, numbers = (
        pa.record_batch(columns, batch.schema.names),
        _numbered_together(list(map(_numbered, columns))),
    )
    _, firsts, positions = np.unique(numbers, return_index=True, return_inverse=True)
    return batch.take(firsts), positions


def _without_views(kind: pa.DataType) -> pa.DataType:
    """Arrow cannot take rows of string views, which is how Polars hands over all text."""
    if isinstance(kind, pa.StructType):
        return pa.struct([field.with_type(_without_views(field.type)) for field in kind])
    if type(kind) in (pa.ListType, pa.LargeListType):
        plain = _without_views(kind.value_type)
        return kind if plain == kind.value_type else pa.large_list(plain)
    return pa.large_string() if kind == pa.string_view() else kind


def _numbered(column: pa.Array) -> Int32s:
    """Returns a number for each value. Values with the same number are equal."""
    if column.null_count == len(column):
        return np.zeros(len(column), np.int32)
    if isinstance(column, pa.StructArray):
        numbers = _numbered_together(
            [_numbered(field) for field in column.flatten()] or [np.zeros(len(column))]
        )
    elif isinstance(column, _LISTS):
        items, offsets = _items(column)
        numbers = _numbered_spans(_numbered(items), offsets)
    else:
        values = column.indices if isinstance(column, pa.DictionaryArray) else column
        numbers = values.dictionary_encode("encode").indices.to_numpy()
    if column.null_count:
        numbers = np.where(column.is_valid().to_numpy(zero_copy_only=False), numbers, np.int32(-1))
    return numbers


def _numbered_together(columns: list[NDArray[Any]]) -> Int32s:
    if len(columns) == 1:
        return columns[0].astype(np.int32)
    numbers = np.stack(columns, axis=1).ravel()
    return _numbered_spans(numbers, np.arange(0, len(numbers) + 1, len(columns)))


def _numbered_spans(numbers: Int32s, offsets: Int64s) -> Int32s:
    parts = [None, pa.py_buffer(offsets * numbers.itemsize), pa.py_buffer(numbers)]
    spans = pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, parts)
    result: Int32s = spans.dictionary_encode().indices.to_numpy()
    return result


def _items(lists: pa.Array) -> tuple[pa.Array, Int64s]:
    """Returns the items of some lists, and where each list starts among them."""
    offsets = lists.offsets.to_numpy().astype(np.int64) if len(lists) else np.zeros(1, np.int64)
    return lists.values[offsets[0] : offsets[-1]], offsets - offsets[0]
