"""Copies out all that some hits need, so that Python decodes it in one go."""

import numpy as np

from ragward.kernels.arrays import BytesOut, Int64s, Table, TableOut
from ragward.kernels.chunking import BYTE_END, BYTE_START, CHUNK_COLUMNS, OWNER, START
from ragward.kernels.filtering import PAGE_DOCUMENTS, PAGE_HEADER_WORDS, PAGE_TERM_WORDS
from ragward.kernels.intrinsics import copy_bytes, load32, view
from ragward.kernels.jit import brief_kernel
from ragward.kernels.segments import (
    CHUNKS,
    CONTENT,
    CONTENT_OFFSETS,
    FIRST_ROWS,
    PAGES,
    RECORD_OFFSETS,
    RECORDS,
    ROW_BITS,
    ROW_MASK,
    VERIFIED,
    verify,
)

POSITION_COLUMNS = 1 + CHUNK_COLUMNS - START


@brief_kernel
def read_passages(segments: Table, places: Int64s, positions: TableOut, text: BytesOut) -> int:
    """For each row, writes its record, metadata and chunk to `text`, with a NUL after each.

    `positions` gets its chunk index, then its columns from START on. Returns the bytes needed, even if they
    did not fit; or the complement of a damaged segment's number.
    """
    size = 0
    for index in range(len(places)):
        number, row = int(places[index] >> ROW_BITS), places[index] & ROW_MASK
        segment = segments[number]
        first_rows = view(segment[FIRST_ROWS], segment[FIRST_ROWS + 1], np.int64)
        records = view(segment[RECORD_OFFSETS], segment[RECORD_OFFSETS + 1], np.int64)
        contents = view(segment[CONTENT_OFFSETS], segment[CONTENT_OFFSETS + 1], np.int64)
        address = segment[CHUNKS] + row * CHUNK_COLUMNS * 8
        verify(segment, address, CHUNK_COLUMNS * 8)
        chunk = view(address, CHUNK_COLUMNS * 8, np.int64)
        owner, start, stop = chunk[OWNER], chunk[BYTE_START], chunk[BYTE_END]
        if not (0 <= owner < len(first_rows) - 1 and first_rows[owner] <= row < first_rows[owner + 1]):
            return ~number
        if not 0 <= start < stop <= contents[owner + 1] - contents[owner]:
            return ~number
        positions[index, 0] = row - first_rows[owner]
        for column in range(START, CHUNK_COLUMNS):
            positions[index, 1 + column - START] = chunk[column]

        pages = view(segment[PAGES], segment[PAGES + 1], np.int64)[owner // PAGE_DOCUMENTS * 2 :]
        page = view(pages[0], pages[1], np.uint8)
        spans = 8 * (PAGE_HEADER_WORDS + load32(page, 0) * PAGE_TERM_WORDS)
        first = last = spans + 8 * load32(page, 8) + load32(page, spans + owner % PAGE_DOCUMENTS * 8)
        while last < len(page) and page[last]:
            last += 1

        record = segment[RECORDS] + records[owner], records[owner + 1] - records[owner]
        content = segment[CONTENT] + contents[owner] + start, stop - start
        verify(segment, record[0], record[1])
        verify(segment, content[0], content[1])
        if view(segment[VERIFIED], segment[VERIFIED + 1], np.uint8)[-1]:
            return ~number
        for address, count in (record, (pages[0] + first, last - first), content):
            if size + count < len(text):
                if count:
                    copy_bytes(text, size, view(address, count, np.uint8), 0, count)
                text[size + count] = 0
            size += count + 1
    return size
