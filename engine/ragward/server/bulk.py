"""Reads documents from a streamed body, in bounded memory."""

import struct
from collections.abc import Iterator
from io import BufferedReader
from itertools import count

import numpy as np
import pyarrow as pa

from ragward.model.checks import show
from ragward.model.document import FIELDS, Document
from ragward.model.errors import InvalidInputError
from ragward.server.errors import invalid, too_large
from ragward.server.schemas import DocumentBody, Parser

JSON_LINES = ("application/x-ndjson", "application/jsonl")
ARROW = "application/vnd.apache.arrow.stream"

_parse_line = Parser(DocumentBody)


def json_lines(file: BufferedReader, limit: int) -> Iterator[Document | InvalidInputError]:
    """Yields a document for each line, or the error of a faulty line, for `on_error` to raise or collect."""
    for number in count(1):
        line = file.readline(limit + 1)
        if not line:
            return
        if len(line) > limit:
            raise too_large(f"line {number:,}", limit, "split the document")
        if not line.isspace():
            yield _document(line, number)


def _document(line: bytes, number: int) -> Document | InvalidInputError:
    try:
        return Document(**_parse_line(line, f"line {number:,}"))
    except InvalidInputError as error:
        return InvalidInputError(*error.args)  # without the frames that hold the line


def arrow_batches(file: BufferedReader, limit: int) -> pa.RecordBatchReader:
    """Reads an Arrow IPC stream whose batches have at most `limit` bytes each.

    It refuses compression and dictionaries, with which a batch's size would not bound its memory.
    """
    messages = _messages(_Bounded(file, limit))
    first = next(messages, None)
    if first is None or first.type != "schema":
        raise invalid("the body is not an Arrow IPC stream: it does not start with a schema")
    try:
        schema = pa.ipc.read_schema(first)
        unknown = [name for name in schema.names if name not in FIELDS]
    except (pa.ArrowException, OSError, ValueError) as error:
        raise invalid(f"the Arrow schema could not be read: {error}") from None
    if unknown:
        raise invalid(f"the Arrow data has the unknown column {show(unknown[0])}")
    return pa.RecordBatchReader.from_batches(schema, (_batch(each, schema, limit) for each in messages))


def _messages(file: "_Bounded") -> Iterator[pa.Message]:
    try:
        yield from pa.ipc.MessageReader.open_stream(pa.PythonFile(file, "r"))
    except (pa.ArrowException, OSError) as error:
        raise invalid(f"the body is not a whole Arrow IPC stream: {error}") from None


def _batch(message: pa.Message, schema: pa.Schema, limit: int) -> pa.RecordBatch:
    if message.type != "record batch" or _is_compressed(message.metadata.to_pybytes()):
        raise invalid("send Arrow batches without compression or dictionary encoding")
    try:
        batch = pa.ipc.read_record_batch(message, schema)
        batch.validate()
    except (pa.ArrowException, OSError) as error:
        raise invalid(f"an Arrow batch could not be read: {error}") from None
    if max(batch.num_rows, sum(map(_unpacked_size, batch.columns))) > limit:
        raise too_large("an Arrow batch", limit, "write smaller batches")
    return batch


def _unpacked_size(column: pa.Array) -> int:
    """Estimates what a column takes beyond its buffers: one for each value, plus the bytes of string views.

    A small batch can unpack into a large one, because nulls take no room and views may share their bytes.
    """
    kind, types = column.type, pa.types
    if types.is_struct(kind):
        return len(column) + sum(_unpacked_size(column.field(at)) for at in range(kind.num_fields))
    if types.is_list(kind) or types.is_large_list(kind) or types.is_map(kind):
        return len(column) + _unpacked_size(column.values)
    if types.is_string_view(kind) and len(column):
        lengths = np.frombuffer(column.buffers()[1], np.uint32, 4 * len(column))[::4]
        return len(column) + int(lengths.sum(dtype=np.uint64))
    if types.is_primitive(kind) or kind in (pa.null(), pa.string(), pa.large_string(), pa.string_view()):
        return len(column)
    raise invalid(f"no field of a document has the Arrow type {show(str(kind))}")


def _is_compressed(metadata: bytes) -> bool:
    """Reads `Message.header.compression` from the flatbuffer, which PyArrow verifies but does not expose."""

    def read(form: str, at: int) -> int:
        return int(struct.unpack_from(form, metadata, at)[0])

    def field(table: int, number: int) -> int:
        layout, slot = table - read("<i", table), 4 + 2 * number
        offset = read("<H", layout + slot) if slot < read("<H", layout) else 0
        return offset and table + offset

    header = field(read("<I", 0), 2)
    return bool(header and field(header + read("<I", header), 3))


class _Bounded:
    """A file that refuses reads over `limit`. Arrow asks at once for as many bytes as a message declares."""

    closed = False

    def __init__(self, file: BufferedReader, limit: int) -> None:
        self._file, self._limit, self._reads = file, limit, 0

    def read(self, size: int) -> bytes:
        self._reads += 1
        if not 0 <= size <= self._limit:
            if self._reads <= 3:  # the start of another format was taken for the schema's length
                raise invalid("the body is not an Arrow IPC stream; Arrow's file format is not one")
            raise too_large("an Arrow batch", self._limit, "write smaller batches")
        return self._file.read(size)
