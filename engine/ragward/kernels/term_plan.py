"""Finds a query's terms in each segment, and counts the readable rows that hold them.

In each segment a term is frequent or infrequent. An infrequent term has postings, and `frequent_terms`
describes what a frequent one has.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ragward.kernels.arrays import Float64s, Int64s, Int64sOut
from ragward.kernels.bm25 import average_length, term_weight
from ragward.kernels.buffers import is_damaged, verify
from ragward.kernels.filtering import RowSet
from ragward.kernels.hashing import expected_index, lower_bound, lower_bound_near
from ragward.kernels.intrinsics import as_array, popcount, prefetch, shift_right, wide
from ragward.kernels.jit import helper, kernel
from ragward.kernels.segments import BLOCK_ROWS, Segments, SegmentView
from ragward.kernels.structs import array_of, dtype_of, struct
from ragward.kernels.tokens import FREQUENCY_BITS

NOT_FREQUENT = -1
_GUESSES = 3  # each is off by about the square root of the last one's error
_MIN_CACHED_WORK = 128  # postings and bitmap words; a term that is counted sooner would only evict others


@struct
class TermInfo(NamedTuple):
    """Where one segment keeps one term of the query."""

    weight: float  # its `term_weight`, which is the same in every segment
    mean_length: float  # of the readable rows, which BM25 needs wherever it needs the weight
    first_block: int  # where a frequent term starts in the bitmaps, ranks and shares; or NOT_FREQUENT
    start: int  # the range of its frequencies if it is frequent, and otherwise that of its postings
    stop: int


TermInfos = Annotated[NDArray[Any], array_of(TermInfo, writable=True)]

# A row of `TermInfo` for each segment. Its frequent terms come first.
Plan = Annotated[NDArray[Any], array_of(TermInfo, 2, writable=True)]


def allocate_plan(segments: int, terms: int) -> Plan:
    return np.empty((segments, terms), dtype_of(TermInfo))


@helper
def _guess_places(segments: Segments, terms: Int64s, plan: Plan) -> None:
    """Notes in each `start` about where its term is among the segment's infrequent terms.

    Each step of a look-up would miss the cache. So all terms take a step together, and the misses overlap.
    """
    for step in range(_GUESSES):
        for number in range(len(segments)):
            sections, infos = segments[number].postings, plan[number]
            hashes = as_array(sections.infrequent_terms, np.int64)
            for index in range(len(terms)):
                guess = expected_index(hashes, terms[index])
                if step and len(hashes):
                    last = infos[index].start
                    guess = min(max(guess + last - expected_index(hashes, hashes[last]), 0), len(hashes) - 1)
                infos[index].start = guess
                prefetch(hashes, guess)
                if step == _GUESSES - 1:
                    prefetch(as_array(sections.posting_offsets, np.int64), guess)


@helper
def _look_up(segment: SegmentView, term: int, infos: TermInfos, index: int) -> int:
    """Notes in `infos[index]` where a segment keeps a term. Returns how many steps it takes to count it.

    It starts from the guess of `_guess_places`.
    """
    sections, info = segment.postings, infos[index]
    guess = info.start
    info.first_block, info.start, info.stop = NOT_FREQUENT, 0, 0

    frequent_terms = as_array(sections.frequent_terms, np.int64)
    at = lower_bound(frequent_terms, term)
    if at < len(frequent_terms) and frequent_terms[at] == term:
        first, stop = at * segment.blocks, (at + 1) * segment.blocks
        offsets = as_array(sections.frequency_offsets, np.int64)
        info.first_block, info.start, info.stop = first, offsets[at], offsets[at + 1]
        verify(segment.file, as_array(sections.frequent_bitmaps, np.int64)[first:stop])
        verify(segment.file, as_array(sections.frequent_ranks, np.uint32)[first:stop])
        verify(segment.file, as_array(sections.frequent_shares, np.uint8)[first:stop])
        verify(segment.file, as_array(sections.frequencies, np.uint8)[info.start : info.stop])
        return segment.blocks

    infrequent_terms = as_array(sections.infrequent_terms, np.int64)
    at = lower_bound_near(infrequent_terms, term, guess)
    if at < len(infrequent_terms) and infrequent_terms[at] == term:
        offsets = as_array(sections.posting_offsets, np.int64)
        info.start, info.stop = offsets[at], offsets[at + 1]
        prefetch(as_array(sections.postings, np.uint32), offsets[at])
        verify(segment.file, as_array(sections.postings, np.uint32)[offsets[at] : offsets[at + 1]])
    return int(info.stop - info.start)


@helper
def _count(segment: SegmentView, bitmap: Int64s, info: TermInfo) -> int:
    """Returns how many of a segment's rows in `bitmap` hold a term."""
    blocks, readable, doc_freq = segment.blocks, bitmap[segment.first_block :], 0
    if info.first_block != NOT_FREQUENT:
        term_bitmap = as_array(segment.postings.frequent_bitmaps, np.int64)[info.first_block :]
        for block in range(blocks):
            doc_freq += popcount(term_bitmap[block] & readable[block])
        return doc_freq
    postings = as_array(segment.postings.postings, np.uint32)[info.start : info.stop]
    for index in range(len(postings)):
        row = wide(postings[index]) >> FREQUENCY_BITS
        if row < blocks * BLOCK_ROWS:  # the file may be damaged
            doc_freq += readable[row >> 6] >> (row & 63) & 1
    return doc_freq


@helper
def _doc_freq(segments: Segments, readable: RowSet, term: int, plan: Plan, index: int) -> int:
    """Fills in a term's column of the plan, but for its weight. Returns how many readable rows hold it."""
    work = 0
    for number in range(len(segments)):
        work += _look_up(segments[number], term, plan[number], index)

    # Threads share the cache without a lock. A slot that two of them write at once matches neither term.
    slot = readable.doc_freqs[shift_right(term, 32) * len(readable.doc_freqs) >> 32]
    doc_freq = slot[1]
    if slot[0] ^ doc_freq == term:
        return int(doc_freq)
    doc_freq, is_sound = 0, True
    for number in range(len(segments)):
        doc_freq += _count(segments[number], readable.bitmap, plan[number, index])
        is_sound &= not is_damaged(segments[number].file)
    if is_sound and work >= _MIN_CACHED_WORK:
        slot[0], slot[1] = term ^ doc_freq, doc_freq
    return int(doc_freq)


@helper
def _move_frequent_terms_first(infos: TermInfos) -> None:
    count = 0
    for index in range(len(infos)):
        info = infos[index]
        weight, first_block, start, stop = info.weight, info.first_block, info.start, info.stop
        if first_block != NOT_FREQUENT:
            infos[index] = infos[count]
            info = infos[count]
            info.weight, info.first_block, info.start, info.stop = weight, first_block, start, stop
            count += 1


@helper
def make_plan(segments: Segments, readable: RowSet, terms: Int64s, boosts: Float64s, plan: Plan) -> None:
    """Fills in `plan`, with weights from the readable rows alone."""
    _guess_places(segments, terms, plan)
    mean_length = average_length(readable.tokens, readable.rows)
    for index in range(len(terms)):
        doc_freq = _doc_freq(segments, readable, terms[index], plan, index)
        weight = term_weight(boosts[index], doc_freq, readable.rows)
        for number in range(len(segments)):
            plan[number, index].weight, plan[number, index].mean_length = weight, mean_length
    for number in range(len(segments)):
        _move_frequent_terms_first(plan[number])


@kernel
def count_doc_freqs(
    segments: Segments, readable: RowSet, terms: Int64s, plan: Plan, doc_freqs: Int64sOut
) -> int:
    """Writes how many readable rows hold each term. Returns 0, or `~number` for a damaged segment."""
    _guess_places(segments, terms, plan)
    for index in range(len(terms)):
        doc_freqs[index] = _doc_freq(segments, readable, terms[index], plan, index)
    for number in range(len(segments)):
        if is_damaged(segments[number].file):
            return ~number
    return 0
