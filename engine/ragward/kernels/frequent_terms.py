"""How a segment keeps a frequent term: its rows' frequencies in order, and three numbers for each block.

- Its bitmap says which of the block's rows hold the term.
- Its rank is how many rows before the block do. With the bitmap, that finds a row's frequency.
- Its share is the most of its weight that the term earns in the block, rounded up to 255ths, if the mean
  length is the segment's own. It bounds the scores of any caller, whose mean is that of the readable rows.
"""

from typing import Annotated

import numpy as np
from numba import types

from ragward.kernels.arrays import BytesOut, Int32s, Int64s, Int64sOut, UInt32s, UInt32sOut
from ragward.kernels.bm25 import term_score
from ragward.kernels.intrinsics import popcount, shift_left, trailing_zeros, wide, without_lowest_bit
from ragward.kernels.jit import inlined_helper, kernel
from ragward.kernels.segments import BLOCK_ROWS
from ragward.kernels.tokens import FREQUENCY_BITS, MAX_FREQUENCY

Float32 = Annotated[np.float32, types.float32]

_WHOLE = 255  # the share that stands for all of the weight, which no row earns


@kernel
def encode_frequent_terms(
    postings: UInt32s,
    starts: Int64s,
    stops: Int64s,
    lengths: Int32s,
    mean_length: float,
    bitmaps: Int64sOut,
    ranks: UInt32sOut,
    shares: BytesOut,
    frequencies: BytesOut,
) -> None:
    """Encodes the terms whose postings have these ranges, one after the other. The outputs start as zeros."""
    blocks, count = (len(lengths) + BLOCK_ROWS - 1) // BLOCK_ROWS, 0
    for term in range(len(starts)):
        first, its_postings = term * blocks, postings[starts[term] : stops[term]]
        its_bitmap, its_shares, its_frequencies = bitmaps[first:], shares[first:], frequencies[count:]
        for at in range(len(its_postings)):
            row, frequency = wide(its_postings[at]) >> FREQUENCY_BITS, wide(its_postings[at]) & MAX_FREQUENCY
            share = int(term_score(_WHOLE, frequency, wide(lengths[row]), mean_length)) + 1
            its_bitmap[row >> 6] |= shift_left(1, row & 63)
            its_shares[row >> 6] = max(wide(its_shares[row >> 6]), share)
            its_frequencies[at] = frequency
        rank = 0
        for block in range(blocks):
            ranks[first + block] = rank
            rank += popcount(its_bitmap[block])
        count += rank


@kernel
def list_rows(bitmaps: Int64s, blocks: int, offsets: Int64s, rows: UInt32sOut) -> None:
    """Writes the rows of some terms' bitmaps. Term i gets `rows[offsets[i]:offsets[i + 1]]`."""
    for term in range(len(offsets) - 1):
        at = offsets[term]
        for block in range(blocks):
            bitmap = bitmaps[term * blocks + block]
            while bitmap and at < offsets[term + 1]:  # the file may be damaged
                rows[at] = block * BLOCK_ROWS + trailing_zeros(bitmap)
                bitmap, at = without_lowest_bit(bitmap), at + 1


@inlined_helper
def rank_in_block(bitmap: int, row: int) -> int:
    """Returns how many rows before this one are set in the bitmap of its block."""
    return popcount(bitmap & ~shift_left(-1, row & 63))


@inlined_helper
def share_bound(weight: Float32, share: Float32, length_ratio: Float32) -> Float32:
    """Returns the most that a term adds in a block where it has this share.

    `length_ratio` is the segment's mean length over the caller's, or 1 if that is less. BM25 gives a row
    1 / (1 + x) of the weight, and the caller's x is at least the segment's times that ratio.
    """
    return weight * share / (share + length_ratio * (np.float32(_WHOLE) - share))
