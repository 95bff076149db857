"""Reads documents from an Arrow stream, a bounded slice at a time."""

from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Any

import pyarrow as pa

from ragward.model.checks import show
from ragward.model.errors import InvalidInputError

_REQUIRED = ("id", "content", "principals")
_WHEN_ABSENT: dict[str, object] = {"title": "", "source": "", "metadata": {}}
_SLICE_ROWS, _SLICE_BYTES = 4096, 2**23


def arrow_rows(data: object, fields: list[str]) -> Iterator[tuple[Any, ...]]:
    """The values of `fields` in each row. A null in an optional column counts as absent."""
    try:
        reader = pa.RecordBatchReader.from_stream(data)
        _check_columns(reader.schema.names, fields)
        for batch in reader:
            batch.validate(full=True)
            for piece in _slices(batch):
                yield from zip(*(_values(piece, name) for name in fields), strict=False)
    except pa.ArrowException as error:
        raise InvalidInputError(f"the Arrow data could not be read: {error}") from error


def _check_columns(names: list[str], fields: list[str]) -> None:
    for name in _REQUIRED:
        if name not in names:
            raise InvalidInputError(f"the Arrow data has no column {name!r}; it has {show(names)}")
    for name in fields:
        if names.count(name) > 1:
            raise InvalidInputError(f"the Arrow data has two columns named {name!r}")


def _slices(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    rows = max(min(_SLICE_ROWS, _SLICE_BYTES * len(batch) // (batch.get_total_buffer_size() + 1)), 1)
    return (batch.slice(start, rows) for start in range(0, len(batch), rows))


def _values(batch: pa.RecordBatch, name: str) -> Iterable[Any]:
    absent = _WHEN_ABSENT.get(name)
    if name not in batch.schema.names:
        return repeat(absent)
    column = batch.column(name)
    values: list[Any] = column.to_pylist()
    if name == "metadata" and (pa.types.is_struct(column.type) or pa.types.is_map(column.type)):
        pairs = dict.items if pa.types.is_struct(column.type) else iter
        return [{key: value for key, value in pairs(row or {}) if value is not None} for row in values]
    return [absent if value is None else value for value in values] if column.null_count else values
