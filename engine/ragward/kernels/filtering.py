"""Evaluates a filter into the bitmap of a snapshot's readable rows."""

from typing import NamedTuple

import numpy as np

from ragward.kernels.arrays import Int64s, Int64sOut
from ragward.kernels.buffers import BUFFER
from ragward.kernels.hashing import find_key
from ragward.kernels.intrinsics import as_array, shift_left, shift_right, trailing_zeros
from ragward.kernels.jit import helper, kernel
from ragward.kernels.segments import BLOCK_ROWS, Segments, SegmentView

# An access page starts with its numbers of keys and of documents, as int64. Then come the high halves of its
# sorted keys, their low halves, and a bitmap of documents for each key. A key stands for a principal or for
# a metadata term. Then come the spans and the text that `stores/embedded/segment/filters.py` describes.
PAGE_DOCUMENTS = 256
PAGE_BITMAP_INTS = PAGE_DOCUMENTS // 64
PAGE_HEADER_INTS, PAGE_KEY_INTS = 2, 2 + PAGE_BITMAP_INTS


class RowSet(NamedTuple):
    """The rows of a snapshot that pass a filter, with the totals that BM25 needs."""

    bitmap: Int64s  # by row id, so one int64 for each block; padded to a multiple of 64 blocks
    rows: int
    tokens: int


class Clauses(NamedTuple):
    """A filter in conjunctive form: a document passes if it holds some key of every clause."""

    highs: Int64s  # the high halves of the keys, sorted within each clause
    lows: Int64s
    offsets: Int64s  # where each clause starts, and where the last one ends


class FilterScratch(NamedTuple):
    """Two bitmaps over the documents of the page at hand, of PAGE_BITMAP_INTS each."""

    passes_clause: Int64sOut
    passes_all: Int64sOut


@helper
def _filter_page(page: Int64s, clauses: Clauses, scratch: FilterScratch) -> None:
    """Sets `scratch.passes_all` to the documents of a page that pass."""
    keys, index = page[0], page[PAGE_HEADER_INTS:]
    highs, lows, bitmaps = index[:keys], index[keys:], index[2 * keys :]
    passes_clause, passes_all = scratch.passes_clause, scratch.passes_all
    for clause in range(len(clauses.offsets) - 1):
        start, stop = clauses.offsets[clause], clauses.offsets[clause + 1]
        wanted_highs, wanted_lows = clauses.highs[start:stop], clauses.lows[start:stop]
        for part in range(PAGE_BITMAP_INTS):
            passes_clause[part] = 0
        for at in range(min(keys, stop - start)):  # look the smaller set up in the larger
            if keys > stop - start:
                key = find_key(highs, lows, wanted_highs[at], wanted_lows[at])
            else:
                key = at if find_key(wanted_highs, wanted_lows, highs[at], lows[at]) >= 0 else -1
            if key >= 0:
                for part in range(PAGE_BITMAP_INTS):
                    passes_clause[part] |= bitmaps[key * PAGE_BITMAP_INTS + part]
        for part in range(PAGE_BITMAP_INTS):
            passes_all[part] = passes_clause[part] & passes_all[part] if clause else passes_clause[part]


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
    segments: Segments, clauses: Clauses, scratch: FilterScratch, bitmap: Int64sOut
) -> tuple[int, int]:
    """Marks the rows of the documents that pass, and returns the number of those rows and of their tokens.

    `bitmap` starts as zeros, and there is at least one clause.
    """
    rows = tokens = 0
    for number in range(len(segments)):
        segment = segments[number]
        pages = as_array(segment.filters.pages, BUFFER)
        for page in range(len(pages)):
            _filter_page(as_array(pages[page], np.int64), clauses, scratch)
            for part in range(PAGE_BITMAP_INTS):
                first = page * PAGE_DOCUMENTS + part * 64
                new_rows, new_tokens = _mark_documents(segment, first, scratch.passes_all[part], bitmap)
                rows, tokens = rows + new_rows, tokens + new_tokens
    return rows, tokens
