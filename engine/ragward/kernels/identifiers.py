"""Finds which candidates hold a query's identifiers whole, and gives those a priority in fusion.

A set of identifiers is an int64, with a bit for each. Identifier i has `terms[offsets[i]:offsets[i + 1]]`.
"""

import numpy as np

from ragward.kernels.arrays import Int64s, Int64sOut, Table, UInt32s
from ragward.kernels.buffers import is_damaged, verify
from ragward.kernels.fusion import is_within
from ragward.kernels.hashing import lower_bound
from ragward.kernels.intrinsics import as_array, popcount, shift_left, wide
from ragward.kernels.jit import brief_kernel, helper
from ragward.kernels.segments import BLOCK_ROWS, Segments, SegmentView, split_address
from ragward.kernels.tokens import FREQUENCY_BITS

MAX_DOC_FREQ = 10  # an identifier is rare if no more candidates hold it: half of the first window's depth


@helper
def _find(terms: Int64s, term: int) -> int:
    """Returns a term's index among sorted terms, or -1."""
    at = lower_bound(terms, term)
    return at if at < len(terms) and terms[at] == term else -1


@helper
def _has_row(postings: UInt32s, row: int) -> bool:
    low, high = 0, len(postings)
    while low < high:
        middle = (low + high) >> 1
        if wide(postings[middle]) >> FREQUENCY_BITS < row:
            low = middle + 1
        else:
            high = middle
    return low < len(postings) and wide(postings[low]) >> FREQUENCY_BITS == row


@helper
def _require_term(
    segment: SegmentView, number: int, bitmap: Int64s, term: int, bit: int, addresses: Int64s, held: Int64sOut
) -> int:
    """Clears `bit` in `held` for the segment's candidates that lack the term.

    Returns how many readable rows of the segment have the term, or any number above MAX_DOC_FREQ.
    """
    sections, readable, doc_freq = segment.postings, bitmap[segment.first_block :], 0
    # At most one of the term's bitmap and its postings is not empty.
    at = _find(as_array(sections.frequent_terms, np.int64), term)
    bitmaps = as_array(sections.frequent_bitmaps, np.int64)
    term_bitmap = bitmaps[max(at, 0) * segment.blocks : (at + 1) * segment.blocks]
    at = _find(as_array(sections.infrequent_terms, np.int64), term)
    offsets = as_array(sections.posting_offsets, np.int64)
    postings = as_array(sections.postings, np.uint32)[offsets[max(at, 0)] : offsets[at + 1]]
    verify(segment.file, term_bitmap)
    verify(segment.file, postings)

    for block in range(len(term_bitmap)):
        doc_freq += popcount(term_bitmap[block] & readable[block])
        if doc_freq > MAX_DOC_FREQ:
            break
    for posting in postings:
        row = min(wide(posting) >> FREQUENCY_BITS, segment.blocks * BLOCK_ROWS - 1)  # the file may be damaged
        doc_freq += readable[row >> 6] >> (row & 63) & 1
        if doc_freq > MAX_DOC_FREQ:
            break

    for index in range(len(addresses)):
        its_number, row = split_address(addresses[index])
        if its_number == number and held[index] & bit:
            has_term = (
                term_bitmap[row >> 6] >> (row & 63) & 1 if len(term_bitmap) else _has_row(postings, row)
            )
            if not has_term:
                held[index] &= ~bit
    return doc_freq


@brief_kernel
def find_held(
    segments: Segments, readable: Int64s, addresses: Int64s, terms: Int64s, offsets: Int64s, held: Int64sOut
) -> int:
    """Writes to `held` the set of identifiers that each row holds.

    Returns the set of those that are rare among the readable rows, judged by their rarest term. One that no
    such row holds is left out. For a damaged segment it returns `~number`.
    """
    rare = 0
    for index in range(len(held)):
        held[index] = shift_left(1, len(offsets) - 1) - 1
    for identifier in range(len(offsets) - 1):
        bit, least = shift_left(1, identifier), MAX_DOC_FREQ + 1
        for term in terms[offsets[identifier] : offsets[identifier + 1]]:
            doc_freq = 0
            for number in range(len(segments)):
                doc_freq += _require_term(segments[number], number, readable, term, bit, addresses, held)
            least = min(least, doc_freq)
        rare |= bit if 0 < least <= MAX_DOC_FREQ else 0
    for number in range(len(segments)):
        if is_damaged(segments[number].file):
            return ~number
    return rare


@brief_kernel
def count_rare(held: Int64s, ranks: Table, depth: int, identifiers: int, priorities: Int64sOut) -> int:
    """Writes how many rare identifiers each candidate holds, judging rarity by the candidates within `depth`.

    Returns the set of identifiers that none of those candidates holds.
    """
    rare = missing = 0
    for identifier in range(identifiers):
        bit, doc_freq = shift_left(1, identifier), 0
        for index in range(len(held)):
            doc_freq += held[index] & bit != 0 and is_within(ranks, index, depth)
        missing |= bit if doc_freq == 0 else 0
        rare |= bit if 0 < doc_freq <= MAX_DOC_FREQ else 0
    for index in range(len(held)):
        priorities[index] = popcount(held[index] & rare)
    return missing
