"""The lexical leg: finds the readable rows with the highest BM25 score, with statistics from those alone.

In each segment a term is frequent or infrequent. Infrequent terms have postings, which are scored a term at a
time. A frequent term has a bitmap of its rows and a frequency for every row. The bitmap gives its document
frequency and an upper bound. The frequencies are read only for rows that could reach the top k (MaxScore).
"""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ragward.kernels.arrays import Float32s, Float64s, Int64s, Int64sOut
from ragward.kernels.bm25 import average_length, term_score, term_weight
from ragward.kernels.buffers import is_damaged, verify
from ragward.kernels.filtering import RowSet
from ragward.kernels.hashing import lower_bound
from ragward.kernels.intrinsics import (
    as_array,
    popcount,
    prefetch,
    shift_left,
    trailing_zeros,
    wide,
    without_lowest_bit,
)
from ragward.kernels.jit import helper, kernel
from ragward.kernels.segments import BLOCK_ROWS, Segments, SegmentView, row_address, row_id
from ragward.kernels.similarity import cosine
from ragward.kernels.structs import array_of, dtype_of, struct
from ragward.kernels.tokens import FREQUENCY_BITS, MAX_FREQUENCY
from ragward.kernels.top_k import TopK, clear, collect, finish, threshold
from ragward.kernels.vectors import COSINE_UNIT

_POSTINGS_AHEAD = 12  # an infrequent term's rows lie far apart, so each would miss the cache
_NOT_FREQUENT = -1


@struct
class TermInfo(NamedTuple):
    """Where one segment keeps one term of the query."""

    weight: float  # its `term_weight`, which is the same in every segment
    mean_length: float  # of the readable rows, which BM25 needs wherever it needs the weight
    frequent_index: int  # its number among the segment's frequent terms, or _NOT_FREQUENT
    postings_start: int  # the range of its postings, which is empty unless it is infrequent
    postings_stop: int


TermInfos = Annotated[NDArray[Any], array_of(TermInfo, writable=True)]

# A row of `TermInfo` for each segment. Its frequent terms come first, in order of falling weight.
Plan = Annotated[NDArray[Any], array_of(TermInfo, 2, writable=True)]


def allocate_plan(segments: int, terms: int) -> Plan:
    return np.empty((segments, terms), dtype_of(TermInfo))


class LexicalScratch(NamedTuple):
    """The lexical leg's working memory. It may be larger than a search needs, and need not be cleared."""

    has_infrequent_term: Int64sOut  # a bitmap of the readable rows that hold an infrequent term of the query
    infrequent_scores: (
        Int64sOut  # by row id: what the infrequent terms add to the score; set only for those rows
    )

    @staticmethod
    def allocate(blocks: int) -> "LexicalScratch":
        return LexicalScratch(
            has_infrequent_term=np.empty(blocks, np.int64),
            infrequent_scores=np.empty(blocks * BLOCK_ROWS, np.int64),
        )


@helper
def _look_up(segment: SegmentView, bitmap: Int64s, term: int, infos: TermInfos, index: int) -> int:
    """Notes in `infos[index]` where a segment keeps a term. Returns how many readable rows there hold it."""
    sections, blocks, info = segment.postings, segment.blocks, infos[index]
    readable = bitmap[segment.first_block :]
    info.frequent_index, info.postings_start, info.postings_stop = _NOT_FREQUENT, 0, 0
    doc_freq = 0

    frequent_terms = as_array(sections.frequent_terms, np.int64)
    at = lower_bound(frequent_terms, term)
    if at < len(frequent_terms) and frequent_terms[at] == term:
        info.frequent_index = at
        frequencies = as_array(sections.frequent_frequencies, np.uint8)
        verify(segment.file, frequencies[at * blocks * BLOCK_ROWS : (at + 1) * blocks * BLOCK_ROWS])
        term_bitmap = as_array(sections.frequent_bitmaps, np.int64)[at * blocks :]
        for block in range(blocks):
            doc_freq += popcount(term_bitmap[block] & readable[block])
        return doc_freq

    infrequent_terms = as_array(sections.infrequent_terms, np.int64)
    at = lower_bound(infrequent_terms, term)
    if at < len(infrequent_terms) and infrequent_terms[at] == term:
        offsets = as_array(sections.posting_offsets, np.int64)
        info.postings_start, info.postings_stop = offsets[at], offsets[at + 1]
        postings = as_array(sections.postings, np.uint32)[offsets[at] : offsets[at + 1]]
        verify(segment.file, postings)
        for posting in postings:
            row = min(wide(posting) >> FREQUENCY_BITS, blocks * BLOCK_ROWS - 1)  # the file may be damaged
            doc_freq += readable[row >> 6] >> (row & 63) & 1
    return doc_freq


@helper
def _move_frequent_terms_first(infos: TermInfos) -> None:
    """Orders one segment's terms as `Plan` requires, by insertion."""
    count = 0
    for index in range(len(infos)):
        if infos[index].frequent_index != _NOT_FREQUENT:
            weight, frequent_index = infos[index].weight, infos[index].frequent_index
            infos[index] = infos[count]
            at = count
            while at > 0 and infos[at - 1].weight < weight:
                infos[at] = infos[at - 1]
                at -= 1
            info = infos[at]
            info.weight, info.frequent_index, info.postings_start, info.postings_stop = (
                weight,
                frequent_index,
                0,
                0,
            )
            count += 1


@helper
def _frequent_score(segment: SegmentView, infos: TermInfos, row: int) -> int:
    """Returns what the frequent terms add to a row's score."""
    frequencies = as_array(segment.postings.frequent_frequencies, np.uint8)
    length = wide(as_array(segment.postings.lengths, np.int32)[row])
    score = 0
    for index in range(len(infos)):
        info = infos[index]
        if info.frequent_index == _NOT_FREQUENT:
            break
        frequency = wide(frequencies[info.frequent_index * segment.blocks * BLOCK_ROWS + row])
        score += int(term_score(info.weight, frequency, length, info.mean_length))
    return score


@helper
def _score_infrequent_terms(
    segment: SegmentView, bitmap: Int64s, infos: TermInfos, scratch: LexicalScratch
) -> None:
    """Adds up the postings of one segment's readable rows in `scratch`."""
    postings = as_array(segment.postings.postings, np.uint32)
    lengths = as_array(segment.postings.lengths, np.int32)
    first_id, has_infrequent_term, scores = (
        row_id(segment, 0),
        scratch.has_infrequent_term,
        scratch.infrequent_scores,
    )
    for index in range(len(infos)):
        weight, mean_length, stop = infos[index].weight, infos[index].mean_length, infos[index].postings_stop
        for at in range(infos[index].postings_start, stop):
            ahead = wide(postings[min(at + _POSTINGS_AHEAD, stop - 1)]) >> FREQUENCY_BITS
            prefetch(lengths, ahead)
            prefetch(scores, first_id + ahead)
            row, frequency = wide(postings[at]) >> FREQUENCY_BITS, wide(postings[at]) & MAX_FREQUENCY
            block, bit = (first_id + row) >> 6, shift_left(1, row & 63)
            if row < len(lengths) and bitmap[block] & bit:
                score = int(term_score(weight, frequency, wide(lengths[row]), mean_length))
                scores[first_id + row] = score + (
                    scores[first_id + row] if has_infrequent_term[block] & bit else 0
                )
                has_infrequent_term[block] |= bit


@helper
def _competitive_rows(bitmaps: Int64s, blocks: int, block: int, frequent: TermInfos, needed: int) -> int:
    """Returns a bitmap of the rows of a block whose frequent terms alone might score `needed`.

    Each row is judged by the heaviest term that it holds. The row is out if that term and all lighter ones
    together fall short. If that term falls short by itself, the row must hold a lighter one too.
    """
    rows = has_lighter_term = total_weight = 0
    for index in range(len(frequent) - 1, -1, -1):
        has_term, weight = (
            bitmaps[frequent[index].frequent_index * blocks + block],
            int(frequent[index].weight),
        )
        total_weight += weight
        if total_weight >= needed:
            rows |= has_term if weight >= needed else has_term & has_lighter_term
        has_lighter_term |= has_term
    return rows


@helper
def _collect_segment(
    segments: Segments,
    number: int,
    with_infrequent_term: bool,
    bitmap: Int64s,
    infos: TermInfos,
    vector: Float32s,
    min_cosine: int,
    scratch: LexicalScratch,
    top: TopK,
) -> None:
    """Collects either those rows of a segment that hold an infrequent term, or those that hold none."""
    segment = segments[number]
    bitmaps = as_array(segment.postings.frequent_bitmaps, np.int64)
    first, blocks = segment.first_block, segment.blocks
    count = max_frequent_score = 0
    while count < len(infos) and infos[count].frequent_index != _NOT_FREQUENT:
        max_frequent_score += int(infos[count].weight)
        count += 1
    frequent = infos[:count]
    if not with_infrequent_term and max_frequent_score < threshold(top):
        return
    for block in range(blocks):
        rows = scratch.has_infrequent_term[first + block]
        if not with_infrequent_term:
            rows = _competitive_rows(bitmaps, blocks, block, frequent, threshold(top)) & ~rows
            rows &= bitmap[first + block]
        while rows:
            lane = trailing_zeros(rows)
            rows = without_lowest_bit(rows)
            row, needed = block * BLOCK_ROWS + lane, threshold(top)
            score = bound = scratch.infrequent_scores[first * BLOCK_ROWS + row] if with_infrequent_term else 0
            if score + max_frequent_score < needed:
                continue
            for index in range(count):
                has_term = bitmaps[frequent[index].frequent_index * blocks + block] >> lane & 1
                bound += has_term * int(frequent[index].weight)
            if bound >= needed:
                score += _frequent_score(segment, frequent, row)
                if score >= needed and (
                    min_cosine <= -COSINE_UNIT or cosine(segment, row, vector) >= min_cosine
                ):
                    collect(segments, top, score, row_address(number, row))


@kernel
def count_doc_freqs(
    segments: Segments, readable: Int64s, terms: Int64s, plan: Plan, doc_freqs: Int64sOut
) -> int:
    """Writes how many readable rows hold each term. Returns 0, or `~number` for a damaged segment."""
    for index in range(len(terms)):
        doc_freqs[index] = 0
        for number in range(len(segments)):
            doc_freqs[index] += _look_up(segments[number], readable, terms[index], plan[number], index)
    for number in range(len(segments)):
        if is_damaged(segments[number].file):
            return ~number
    return 0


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
) -> None:
    """Fills `top` with the `eligible` rows that match best, among those with `min_cosine` to `vector`.

    `eligible` is a bitmap of some or all readable rows. `terms` are distinct, and `boosts` says what
    each counts for in the query. Afterwards, `plan` and `scratch` hold what `lexical_score` needs.
    """
    clear(top, 0)
    mean_length = average_length(readable.tokens, readable.rows)
    for index in range(len(terms)):
        doc_freq = 0
        for number in range(len(segments)):
            doc_freq += _look_up(segments[number], readable.bitmap, terms[index], plan[number], index)
        weight = term_weight(boosts[index], doc_freq, readable.rows)
        for number in range(len(segments)):
            plan[number, index].weight, plan[number, index].mean_length = weight, mean_length

    for block in range(len(readable.bitmap)):
        scratch.has_infrequent_term[block] = 0
    for number in range(len(segments)):
        _move_frequent_terms_first(plan[number])
        _score_infrequent_terms(segments[number], eligible, plan[number], scratch)

    # Rows with an infrequent term go first. They raise the threshold, so most others are never scored.
    for with_infrequent_term in (True, False):
        for number in range(len(segments)):
            _collect_segment(
                segments,
                number,
                with_infrequent_term,
                eligible,
                plan[number],
                vector,
                min_cosine,
                scratch,
                top,
            )
    finish(segments, top)


@helper
def lexical_score(segment: SegmentView, row: int, infos: TermInfos, scratch: LexicalScratch) -> int:
    """Returns any eligible row's score after `top_by_terms`. `infos` is the segment's row of the plan."""
    at = row_id(segment, row)
    infrequent_score = (
        scratch.infrequent_scores[at] if scratch.has_infrequent_term[at >> 6] >> (at & 63) & 1 else 0
    )
    return infrequent_score + _frequent_score(segment, infos, row)
