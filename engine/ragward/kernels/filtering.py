"""Turns a filter into the bitmap of a snapshot's readable rows."""

import numpy as np

from ragward.kernels.arrays import Int64s, Int64sOut, Table
from ragward.kernels.hashing import find_key
from ragward.kernels.intrinsics import LANES, shift_left, shift_right, trailing_zeros, view
from ragward.kernels.jit import kernel
from ragward.kernels.segments import FIRST_ROWS, FIRST_WORD, PAGES, TOKEN_OFFSETS

# An access page starts with its numbers of terms and of documents. Then come the high halves of the terms'
# sorted keys, the low halves, and a bitmap for each; then each document's span in the text that ends it.
PAGE_DOCUMENTS = 256
PAGE_WORDS = PAGE_DOCUMENTS // LANES
PAGE_HEADER_WORDS, PAGE_TERM_WORDS = 2, 2 + PAGE_WORDS


@kernel
def mark_readable(
    segments: Table, keys: Table, groups: Int64s, scratch: Int64sOut, mask: Int64sOut
) -> tuple[int, int]:
    """Marks, in zeroed `mask`, the rows of documents that hold a term from every group.

    `keys` has the terms' high and low halves, sorted within each group; `groups` has the groups' offsets.
    `scratch` is two page bitmaps. Returns the number of those rows, and of their tokens.
    """
    rows = tokens = 0
    admitted, held = scratch[:PAGE_WORDS], scratch[PAGE_WORDS:]
    for number in range(len(segments)):
        segment = segments[number]
        pages = view(segment[PAGES], segment[PAGES + 1], np.int64)
        first_rows = view(segment[FIRST_ROWS], segment[FIRST_ROWS + 1], np.int64)
        token_offsets = view(segment[TOKEN_OFFSETS], segment[TOKEN_OFFSETS + 1], np.int64)
        readable = mask[segment[FIRST_WORD] :]
        for page in range(len(pages) // 2):
            body = view(pages[2 * page], pages[2 * page + 1] & -8, np.int64)
            terms, index = body[0], body[PAGE_HEADER_WORDS:]
            highs, lows, bitmaps = index[:terms], index[terms:], index[2 * terms :]
            for group in range(len(groups) - 1):
                start, stop = groups[group], groups[group + 1]
                wanted_highs, wanted_lows = keys[0][start:stop], keys[1][start:stop]
                for word in range(PAGE_WORDS):
                    held[word] = 0
                for at in range(min(terms, stop - start)):  # look the smaller set up in the larger
                    if terms > stop - start:
                        term = find_key(highs, lows, wanted_highs[at], wanted_lows[at])
                    else:
                        term = at if find_key(wanted_highs, wanted_lows, highs[at], lows[at]) >= 0 else -1
                    if term >= 0:
                        for word in range(PAGE_WORDS):
                            held[word] |= bitmaps[term * PAGE_WORDS + word]
                for word in range(PAGE_WORDS):
                    admitted[word] = held[word] & admitted[word] if group else held[word]

            for word in range(PAGE_WORDS):
                documents, document = admitted[word], page * PAGE_DOCUMENTS + word * LANES
                while documents:  # a run of documents is a run of rows
                    gap = trailing_zeros(documents)
                    documents = shift_right(documents, gap)
                    run = trailing_zeros(~documents)
                    documents = shift_right(documents, run) if run < LANES else 0
                    start = min(document + gap, len(first_rows) - 1)
                    document = min(start + run, len(first_rows) - 1)
                    tokens += token_offsets[document] - token_offsets[start]
                    row, stop = first_rows[start], first_rows[document]
                    rows += stop - row
                    while row < stop:
                        width = min(stop - row, LANES - (row & 63))
                        readable[row >> 6] |= shift_left(shift_right(-1, LANES - width), row & 63)
                        row += width
    return rows, tokens
