"""The lexical leg: finds the readable rows with the highest BM25 score, with statistics from those alone.

1. The postings of the infrequent terms are added up for each row.
2. Each block gets an upper bound: the best such sum in it, plus the most that each frequent term adds there.
3. Blocks are visited best bound first, until no bound reaches the top k. In a block, the frequent terms'
   bitmaps give each row a bound of its own. Their frequencies are read only for the rows that are left.
"""

from typing import NamedTuple

import numpy as np

from ragward.kernels.arrays import Float32s, Float32sOut, Float64s, Int64s, Int64sOut
from ragward.kernels.bm25 import average_length, term_score
from ragward.kernels.filtering import RowSet
from ragward.kernels.frequent_terms import Float32, rank_in_block, share_bound
from ragward.kernels.intrinsics import (
    add_where,
    as_array,
    at_least,
    highest,
    prefetch,
    shift_left,
    trailing_zeros,
    wide,
    without_lowest_bit,
)
from ragward.kernels.jit import helper, inlined_helper, kernel
from ragward.kernels.segments import BLOCK_ROWS, Segments, SegmentView, row_address, split_address
from ragward.kernels.similarity import cosine
from ragward.kernels.term_plan import NOT_FREQUENT, Plan, TermInfos, make_plan
from ragward.kernels.tokens import FREQUENCY_BITS, MAX_FREQUENCY
from ragward.kernels.top_k import TopK, clear, collect, finish, threshold
from ragward.kernels.vectors import COSINE_UNIT

_WINDOW_ROWS = 64 * BLOCK_ROWS  # postings are added up for so many rows at a time, which stay in the cache
_POSTINGS_AHEAD = 12  # an infrequent term's rows lie far apart, so each would miss the cache
_BAND, _BANDS = 0.85, 12  # each round lowers the floor by this factor; after so many, it takes all the rest
_QUEUED_ROWS = 32  # rows wait for their frequencies to load until there are so many
_NO_BLOCK = -1
_ROUNDING = 2.0**-22  # covers what float32 loses of a bound, for each term in it
_ABOVE_ZERO = 1e-30


class LexicalScratch(NamedTuple):
    """The lexical leg's working memory. It may be larger than a search needs, and need not be cleared."""

    has_infrequent_term: Int64sOut  # a bitmap of the eligible rows that hold an infrequent term of the query
    infrequent_scores: Int64sOut  # what those terms add to the score of each such row, in the rows' order
    first_scores: Int64sOut  # by block, if it has such a row: where it starts in `infrequent_scores`
    block_bounds: Float32sOut  # by block: no unscored row there has a higher score
    unscored: Int64sOut  # a bitmap of the eligible rows that have not been queued
    queue: Int64sOut  # the addresses of the rows to score next
    window: Int64sOut  # all zeros between searches
    row_bounds: Float32sOut  # of the block that is being visited

    @staticmethod
    def allocate(blocks: int) -> "LexicalScratch":
        return LexicalScratch(
            has_infrequent_term=np.empty(blocks, np.int64),
            infrequent_scores=np.empty(blocks * BLOCK_ROWS, np.int64),
            first_scores=np.empty(blocks, np.int64),
            block_bounds=np.empty(blocks, np.float32),
            unscored=np.empty(blocks, np.int64),
            queue=np.empty(_QUEUED_ROWS + BLOCK_ROWS, np.int64),
            window=np.zeros(_WINDOW_ROWS, np.int64),
            row_bounds=np.empty(BLOCK_ROWS, np.float32),
        )


@helper
def _score_infrequent_terms(
    segment: SegmentView, bitmap: Int64s, infos: TermInfos, scratch: LexicalScratch, count: int
) -> int:
    """Step 1, for one segment. `count` rows have their sums in `scratch` already. Returns the new count."""
    postings = as_array(segment.postings.postings, np.uint32)
    lengths = as_array(segment.postings.lengths, np.int32)
    first, window, scores = segment.first_block, scratch.window, scratch.infrequent_scores
    eligible, has_term = bitmap[first:], scratch.has_infrequent_term[first:]
    for start in range(0, len(lengths), _WINDOW_ROWS):
        stop, blocks = min(start + _WINDOW_ROWS, len(lengths)), 0
        for index in range(len(infos) - 1, -1, -1):
            if infos[index].first_block != NOT_FREQUENT:
                break
            info = infos[index]
            weight, mean_length = info.weight, info.mean_length
            rest, used = postings[info.start : info.stop], 0
            for at in range(len(rest)):
                row, frequency = wide(rest[at]) >> FREQUENCY_BITS, wide(rest[at]) & MAX_FREQUENCY
                if not start <= row < stop:  # only in a damaged file is it below
                    break
                used += 1
                if at + _POSTINGS_AHEAD < len(rest):
                    prefetch(lengths, wide(rest[at + _POSTINGS_AHEAD]) >> FREQUENCY_BITS)
                block, bit = row >> 6, shift_left(1, row & 63)
                if eligible[block] & bit:
                    score = int(term_score(weight, frequency, wide(lengths[row]), mean_length))
                    window[row & (_WINDOW_ROWS - 1)] += score
                    has_term[block] |= bit
                    blocks |= shift_left(1, block & 63)
            info.start += used

        while blocks:
            offset = trailing_zeros(blocks)
            blocks = without_lowest_bit(blocks)
            block = (start >> 6) + offset
            rows, best = has_term[block], 0
            scratch.first_scores[first + block] = count
            while rows:
                at = offset * BLOCK_ROWS + trailing_zeros(rows)
                rows = without_lowest_bit(rows)
                scores[count], best = window[at], max(best, window[at])
                window[at] = 0
                count += 1
            scratch.block_bounds[first + block] = best
    return count


@inlined_helper
def _length_ratio(segment: SegmentView, mean_length: float) -> Float32:
    """Returns the argument of `share_bound` for a caller whose rows have this mean length."""
    tokens = as_array(segment.postings.token_offsets, np.int64)[-1]
    rows = len(as_array(segment.postings.lengths, np.int32))
    return np.float32(min(average_length(tokens, max(rows, 1)) / mean_length, 1.0))


@helper
def _add_frequent_bounds(segment: SegmentView, infos: TermInfos, block_bounds: Float32sOut) -> None:
    """Step 2, for one segment."""
    bounds, blocks = block_bounds[segment.first_block :], segment.blocks
    for index in range(len(infos)):
        info = infos[index]
        if info.first_block == NOT_FREQUENT:
            break
        shares = as_array(segment.postings.frequent_shares, np.uint8)[info.first_block :]
        weight, length_ratio = np.float32(info.weight), _length_ratio(segment, info.mean_length)
        for block in range(blocks):
            bounds[block] += share_bound(weight, np.float32(shares[block]), length_ratio)


@inlined_helper
def _bound_rows(
    segment: SegmentView, block: int, infos: TermInfos, length_ratio: Float32, scratch: LexicalScratch
) -> None:
    """Fills in `scratch.row_bounds` for a block of a segment."""
    bounds = scratch.row_bounds
    for lane in range(BLOCK_ROWS):
        bounds[lane] = 0
    bitmaps = as_array(segment.postings.frequent_bitmaps, np.int64)
    shares = as_array(segment.postings.frequent_shares, np.uint8)
    rows = scratch.has_infrequent_term[segment.first_block + block]
    at = scratch.first_scores[segment.first_block + block]
    while rows:
        bounds[trailing_zeros(rows)] = scratch.infrequent_scores[at]
        rows, at = without_lowest_bit(rows), at + 1
    for index in range(len(infos)):
        info = infos[index]
        if info.first_block == NOT_FREQUENT:
            break
        at = info.first_block + block
        bound = share_bound(np.float32(info.weight), np.float32(shares[at]), length_ratio)
        add_where(bounds, bitmaps[at], bound)


@inlined_helper
def lexical_score(segment: SegmentView, row: int, infos: TermInfos, scratch: LexicalScratch) -> int:
    """Returns any eligible row's score, after step 1. `infos` is the segment's row of the plan."""
    block, bit, score = segment.first_block + (row >> 6), shift_left(1, row & 63), 0
    rows = scratch.has_infrequent_term[block]
    if rows & bit:
        score = scratch.infrequent_scores[scratch.first_scores[block] + rank_in_block(rows, row)]
    sections = segment.postings
    bitmaps, ranks = (
        as_array(sections.frequent_bitmaps, np.int64),
        as_array(sections.frequent_ranks, np.uint32),
    )
    frequencies = as_array(sections.frequencies, np.uint8)
    length = wide(as_array(sections.lengths, np.int32)[row])
    for index in range(len(infos)):
        info = infos[index]
        if info.first_block == NOT_FREQUENT:
            break
        bitmap = bitmaps[info.first_block + (row >> 6)]
        at = info.start + wide(ranks[info.first_block + (row >> 6)]) + rank_in_block(bitmap, row)
        frequency = wide(frequencies[at]) * (bitmap >> (row & 63) & 1) if at < info.stop else 0
        score += int(term_score(info.weight, frequency, length, info.mean_length))
    return int(score)


@inlined_helper
def _needed(top: TopK, terms: int) -> float:
    """Returns the least bound at which a row or a block that holds a term may reach the top k."""
    return max(threshold(top) * (1 - _ROUNDING * (terms + 4)), _ABOVE_ZERO)


@inlined_helper
def _prefetch_block(segment: SegmentView, block: int, infos: TermInfos) -> None:
    """Starts loading what `_bound_rows` reads of a block, and has not read of the blocks near it."""
    bitmaps = as_array(segment.postings.frequent_bitmaps, np.int64)
    for index in range(len(infos)):
        if infos[index].first_block == NOT_FREQUENT:
            break
        prefetch(bitmaps, infos[index].first_block + block)


@inlined_helper
def _prefetch_row(segment: SegmentView, row: int, infos: TermInfos) -> None:
    """Starts loading what `lexical_score` reads first of a row."""
    prefetch(as_array(segment.postings.lengths, np.int32), row)
    ranks = as_array(segment.postings.frequent_ranks, np.uint32)
    for index in range(len(infos)):
        if infos[index].first_block == NOT_FREQUENT:
            break
        prefetch(ranks, infos[index].first_block + (row >> 6))


@helper
def _queue_band(
    segments: Segments, floor: float, plan: Plan, scratch: LexicalScratch, start: int
) -> tuple[int, int]:
    """Queues the unscored rows whose bound reaches `floor`, from the block `start` on, until enough wait.

    This is step 3. It returns how many it queued, and the block to go on from. A block's bound falls to
    that of its other rows.
    """
    queued, block_bounds, unscored = 0, scratch.block_bounds, scratch.unscored
    for number in range(len(segments)):
        segment, infos = segments[number], plan[number]
        stop = segment.first_block + segment.blocks
        if start >= stop:
            continue
        length_ratio = _length_ratio(segment, infos[0].mean_length)
        for first in range(start & -64, stop, 64):
            blocks = at_least(block_bounds, first, floor) & shift_left(-1, max(start - first, 0))
            while blocks:
                at = first + trailing_zeros(blocks)
                blocks = without_lowest_bit(blocks)
                if at >= stop:
                    break
                if queued >= _QUEUED_ROWS:
                    return queued, at
                block = at - segment.first_block
                _prefetch_block(segment, block + trailing_zeros(blocks) - (at - first), infos)
                _bound_rows(segment, block, infos, length_ratio, scratch)
                rows = at_least(scratch.row_bounds, 0, floor) & unscored[at]
                unscored[at] &= ~rows
                add_where(scratch.row_bounds, ~unscored[at], np.float32(-np.inf))
                block_bounds[at] = highest(scratch.row_bounds, 0)
                while rows:
                    row = block * BLOCK_ROWS + trailing_zeros(rows)
                    rows = without_lowest_bit(rows)
                    _prefetch_row(segment, row, infos)
                    scratch.queue[queued] = row_address(number, row)
                    queued += 1
        start = stop
    return queued, _NO_BLOCK


@kernel
def top_by_terms(
    segments: Segments,
    readable: RowSet,
    eligible: Int64s,
    terms: Int64s,
    boosts: Float64s,
    vector: Float32s,
    min_cosine: int,
    plan: Plan,
    scratch: LexicalScratch,
    top: TopK,
) -> int:
    """Fills `top` with the `eligible` rows that match best, among those with `min_cosine` to `vector`.

    `eligible` is a bitmap of some or all readable rows. `terms` are distinct, and `boosts` says what
    each counts for in the query. Afterwards, `plan` and `scratch` hold what `lexical_score` needs.
    Returns how many rows it scored in full.
    """
    clear(top, 0)
    make_plan(segments, readable, terms, boosts, plan)
    bounds, unscored, count = scratch.block_bounds, scratch.unscored, 0
    scratch.has_infrequent_term[: len(eligible)] = 0
    bounds[: len(eligible)] = 0
    for number in range(len(segments)):
        count = _score_infrequent_terms(segments[number], eligible, plan[number], scratch, count)
        _add_frequent_bounds(segments[number], plan[number], bounds)
    for block in range(len(eligible)):
        unscored[block] = eligible[block]
    for block in range(len(eligible)):
        bounds[block] *= np.float32(eligible[block] != 0)

    floor, scored = 0.0, 0
    for first in range(0, len(eligible), 64):
        floor = max(floor, highest(bounds, first))
    for band in range(_BANDS + 1):
        if floor < _needed(top, len(terms)):
            break
        floor, start = floor * _BAND if band < _BANDS else 0.0, 0
        while start != _NO_BLOCK:
            queued, start = _queue_band(segments, max(floor, _needed(top, len(terms))), plan, scratch, start)
            scored += queued
            for address in scratch.queue[:queued]:
                number, row = split_address(address)
                score = lexical_score(segments[number], row, plan[number], scratch)
                if score >= threshold(top) and (
                    min_cosine <= -COSINE_UNIT or cosine(segments[number], row, vector) >= min_cosine
                ):
                    collect(segments, top, score, address)
    finish(segments, top)
    return scored
