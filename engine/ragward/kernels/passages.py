"""Copies the stored fields of some rows into one buffer, so that Python can decode them all at once."""

import numpy as np

from ragward.kernels.arrays import Bytes, BytesOut, Int64s, TableOut
from ragward.kernels.buffers import BUFFER, is_damaged, verify
from ragward.kernels.chunking import (
    BYTE_END,
    BYTE_START,
    CHUNK_COLUMNS,
    END,
    FIRST_LINE,
    LAST_LINE,
    OWNER,
    START,
)
from ragward.kernels.filtering import PAGE_DOCUMENTS, PAGE_HEADER_INTS, PAGE_KEY_INTS
from ragward.kernels.hits import METADATA
from ragward.kernels.intrinsics import as_array, copy_bytes, load32
from ragward.kernels.jit import brief_kernel, helper
from ragward.kernels.segments import Segments, split_address

_MAX_RECORD_BYTES = 4096


@helper
def _metadata_range(page: Bytes, slot: int) -> tuple[int, int]:
    """Returns where the metadata of a page's document starts and stops. It is the first field of its span."""
    keys, documents = load32(page, 0), load32(page, 8)
    spans = 8 * (PAGE_HEADER_INTS + keys * PAGE_KEY_INTS)
    start = stop = spans + 8 * documents + load32(page, spans + 8 * slot)
    while stop < len(page) and page[stop]:
        stop += 1
    return start, stop


@helper
def _append(buffer: BytesOut, size: int, field: Bytes) -> int:
    """Writes a field and a NUL at `size` if they fit, and returns where they end."""
    if size + len(field) < len(buffer):
        copy_bytes(buffer, size, field, 0, len(field))
        buffer[size + len(field)] = 0
    return size + len(field) + 1


@brief_kernel
def read_passages(segments: Segments, addresses: Int64s, positions: TableOut, buffer: BytesOut) -> int:
    """Writes each row's stored fields, metadata, structure and text to `buffer`, as `Passages` keeps them.

    A long record, such as one with thousands of pages, is not copied: its fields are left empty.
    Returns the number of bytes needed, even if they did not fit, or `~number` of a damaged segment.
    """
    size = 0
    for index in range(len(addresses)):
        number, row = split_address(addresses[index])
        segment = segments[number]
        first_rows = as_array(segment.text.first_rows, np.int64)
        record_offsets = as_array(segment.text.record_offsets, np.int64)
        content_offsets = as_array(segment.text.content_offsets, np.int64)
        chunk = as_array(segment.text.chunks, np.int64)[row * CHUNK_COLUMNS : (row + 1) * CHUNK_COLUMNS]
        verify(segment.file, chunk)
        document, start, stop = chunk[OWNER], chunk[BYTE_START], chunk[BYTE_END]
        if not (
            0 <= document < len(first_rows) - 1 and first_rows[document] <= row < first_rows[document + 1]
        ):
            return ~int(number)
        if not 0 <= start < stop <= content_offsets[document + 1] - content_offsets[document]:
            return ~int(number)
        positions[index, 0] = row - first_rows[document]
        for column, chunk_column in enumerate((START, END, FIRST_LINE, LAST_LINE)):
            positions[index, 1 + column] = chunk[chunk_column]

        records = as_array(segment.text.records, np.uint8)
        stored_record = records[record_offsets[document] : record_offsets[document + 1]]
        content = as_array(segment.text.content, np.uint8)[content_offsets[document] :][start:stop]
        bounds = as_array(segment.text.structure_offsets, np.int64)[row : row + 2]
        structures = as_array(segment.text.structures, np.uint8)
        verify(segment.file, bounds)
        if not 0 <= bounds[0] <= bounds[1] <= len(structures):
            return ~int(number)
        structure = structures[bounds[0] : bounds[1]]
        verify(segment.file, structure)
        verify(segment.file, stored_record)
        verify(segment.file, content)
        if is_damaged(segment.file):
            return ~int(number)
        page = as_array(as_array(segment.filters.pages, BUFFER)[document // PAGE_DOCUMENTS], np.uint8)
        metadata_start, metadata_stop = _metadata_range(page, document % PAGE_DOCUMENTS)
        if len(stored_record) <= _MAX_RECORD_BYTES:
            size = _append(buffer, size, stored_record)
        else:
            for _ in range(METADATA):
                size = _append(buffer, size, stored_record[:0])
        size = _append(buffer, size, page[metadata_start:metadata_stop])
        size = _append(buffer, size, structure)
        size = _append(buffer, size, content)
    return size
