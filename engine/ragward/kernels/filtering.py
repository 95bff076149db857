"""Evaluates a filter into the bitmap of a snapshot's readable rows."""

from typing import NamedTuple

import numpy as np

from ragward.kernels.arrays import Int64s, Int64sOut, Table, TableOut
from ragward.kernels.buffers import BUFFER
from ragward.kernels.hashing import find_key
from ragward.kernels.intrinsics import as_array, shift_left, shift_right, trailing_zeros
from ragward.kernels.jit import helper, inlined_helper, kernel
from ragward.kernels.segments import BLOCK_ROWS, Segments, SegmentView

# An access page starts with a header of int64: its numbers of keys and of documents, the most lists that any
# document requires (-1 if none has a rule), and a bitmap of the live documents. Then come the high halves of
# its sorted keys, their low halves, and a bitmap of documents for each key. Then come the spans and the text
# that `stores/embedded/segment/filters.py` describes.
PAGE_DOCUMENTS = 256
PAGE_BITMAP_INTS = PAGE_DOCUMENTS // 64
PAGE_COUNTS = 3
PAGE_HEADER_INTS, PAGE_KEY_INTS = PAGE_COUNTS + PAGE_BITMAP_INTS, 2 + PAGE_BITMAP_INTS

# The operations of a `Program`. The first three push a bitmap of a page's documents, given some keys.
HOLDING = 0  # those that have any of the keys
WITHIN = 1  # those that have a key from the first to the second, whose high halves are equal
AMONG = 2  # those that the keys name, each by its segment's number and its own
AND, OR = 3, 4  # replace some bitmaps by one
NOT = 5


class RowSet(NamedTuple):
    """The rows of a snapshot that pass a filter, with the totals that BM25 needs."""

    bitmap: Int64s  # by row id, so one int64 for each block; padded to a multiple of 64 blocks
    rows: int
    tokens: int
    doc_freqs: TableOut  # a cache that starts as zeros; a slot has a term XOR its count, then the count


class Program(NamedTuple):
    """A filter in postfix form, which leaves one bitmap on the stack."""

    steps: Table  # rows of (operation, first key, stop key), or for AND and OR (operation, 0, operands)
    highs: Int64s  # the high halves of the keys, which are sorted within each step
    lows: Int64s  # AMONG's keys are not hashes: the halves are a segment's number and a document's


@inlined_helper
def _unite(stack: Int64sOut, top: int, bitmaps: Int64s, key: int) -> None:
    for part in range(PAGE_BITMAP_INTS):
        stack[top + part] |= bitmaps[key * PAGE_BITMAP_INTS + part]


@helper
def _first_from(highs: Int64s, lows: Int64s, high: int, low: int) -> int:
    """Returns the index of the first key that is not below this one."""
    start, stop = 0, len(highs)
    while start < stop:
        middle = (start + stop) >> 1
        if highs[middle] < high or (highs[middle] == high and lows[middle] < low):
            start = middle + 1
        else:
            stop = middle
    return start


@helper
def _filter_page(page: Int64s, number: int, first: int, program: Program, stack: Int64sOut) -> None:
    """Leaves the live documents that pass at the bottom of the stack.

    The page starts at the document `first` of the segment `number`.
    """
    keys, index = page[0], page[PAGE_HEADER_INTS:]
    highs, lows, bitmaps = index[:keys], index[keys:], index[2 * keys :]
    top = -PAGE_BITMAP_INTS
    for step in range(len(program.steps)):
        operation, start, stop = program.steps[step, 0], program.steps[step, 1], program.steps[step, 2]
        if operation == NOT:
            for part in range(PAGE_BITMAP_INTS):
                stack[top + part] = ~stack[top + part]
        elif operation >= AND:
            for _ in range(stop - 1):
                top -= PAGE_BITMAP_INTS
                for at in range(top, top + PAGE_BITMAP_INTS):
                    other = stack[at + PAGE_BITMAP_INTS]
                    stack[at] = stack[at] & other if operation == AND else stack[at] | other
        else:
            top += PAGE_BITMAP_INTS
            for part in range(PAGE_BITMAP_INTS):
                stack[top + part] = 0
        if operation == HOLDING:
            wanted_highs, wanted_lows = program.highs[start:stop], program.lows[start:stop]
            for at in range(min(keys, stop - start)):  # look the smaller set up in the larger
                if keys > stop - start:
                    key = find_key(highs, lows, wanted_highs[at], wanted_lows[at])
                else:
                    key = at if find_key(wanted_highs, wanted_lows, highs[at], lows[at]) >= 0 else -1
                if key >= 0:
                    _unite(stack, top, bitmaps, key)
        elif operation == WITHIN:
            high, last = program.highs[start], program.lows[start + 1]
            key = _first_from(highs, lows, high, program.lows[start])
            while key < keys and highs[key] == high and lows[key] <= last:
                _unite(stack, top, bitmaps, key)
                key += 1
        elif operation == AMONG:
            numbers, documents = program.highs[start:stop], program.lows[start:stop]
            end = _first_from(numbers, documents, number, first + PAGE_DOCUMENTS)
            for at in range(_first_from(numbers, documents, number, first), end):
                slot = documents[at] - first
                stack[top + (slot >> 6)] |= shift_left(1, slot & 63)
    for part in range(PAGE_BITMAP_INTS):
        stack[part] &= page[PAGE_COUNTS + part]


@helper
def _mark_documents(
    segment: SegmentView, document: int, document_bits: int, bitmap: Int64sOut
) -> tuple[int, int]:
    """Marks the rows of some documents, and returns the number of those rows and of their tokens.

    Bit i of `document_bits` stands for the document `document + i`.
    """
    first_rows = as_array(segment.text.first_rows, np.int64)
    token_offsets = as_array(segment.postings.token_offsets, np.int64)
    rows = tokens = 0
    while document_bits:  # a run of documents is a run of rows
        gap = trailing_zeros(document_bits)
        document_bits = shift_right(document_bits, gap)
        run = trailing_zeros(~document_bits)
        document_bits = shift_right(document_bits, run) if run < 64 else 0
        start = min(document + gap, len(first_rows) - 1)
        document = min(start + run, len(first_rows) - 1)
        tokens += token_offsets[document] - token_offsets[start]
        row, stop = first_rows[start], first_rows[document]
        rows += stop - row
        while row < stop:
            width = min(stop - row, BLOCK_ROWS - (row & 63))
            bitmap[segment.first_block + (row >> 6)] |= shift_left(shift_right(-1, 64 - width), row & 63)
            row += width
    return rows, tokens


@kernel
def mark_readable(
    segments: Segments, program: Program, stack: Int64sOut, bitmap: Int64sOut, totals: TableOut
) -> None:
    """Marks the rows of the live documents that pass, in each segment n with `totals[n, 0] < 0`.

    It sets `totals[n]` to the number of those rows and of their tokens. The segment's share of `bitmap`
    starts as zeros, and `stack` has room for a bitmap of a page for each step.
    """
    for number in range(len(segments)):
        if totals[number, 0] >= 0:
            continue
        segment = segments[number]
        pages = as_array(segment.filters.pages, BUFFER)
        rows = tokens = 0
        for page in range(len(pages)):
            first = page * PAGE_DOCUMENTS
            _filter_page(as_array(pages[page], np.int64), number, first, program, stack)
            for part in range(PAGE_BITMAP_INTS):
                new_rows, new_tokens = _mark_documents(segment, first + part * 64, stack[part], bitmap)
                rows, tokens = rows + new_rows, tokens + new_tokens
        totals[number, 0], totals[number, 1] = rows, tokens


@kernel
def select_documents(segments: Segments, number: int, page: int, program: Program, stack: Int64sOut) -> None:
    """Leaves at the bottom of the stack the bitmap of the live documents of one page that pass."""
    pages = as_array(segments[number].filters.pages, BUFFER)
    _filter_page(as_array(pages[page], np.int64), number, page * PAGE_DOCUMENTS, program, stack)
