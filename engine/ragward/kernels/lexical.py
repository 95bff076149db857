"""The lexical leg: BM25 over the readable rows, with statistics from those rows alone.

Rare terms have postings, and are added up term by term. Common ("dense") terms have a bitmap, which
counts their readable rows at once, and a frequency for every row, which is read only for rows that could
still win (MaxScore).
"""

import numpy as np

from ragward.kernels.arrays import Float32s, Float64s, Float64sOut, Int64s, Int64sOut, Table, TableOut
from ragward.kernels.bm25 import term_score, term_weight
from ragward.kernels.hashing import lower_bound
from ragward.kernels.intrinsics import (
    LANES,
    popcount,
    prefetch,
    shift_left,
    trailing_zeros,
    view,
    wide,
    without_lowest_bit,
)
from ragward.kernels.jit import helper
from ragward.kernels.nearest import cosine
from ragward.kernels.ranking import SCORE, offer
from ragward.kernels.segments import (
    DENSE_BITMAPS,
    DENSE_FREQUENCIES,
    DENSE_TERMS,
    FIRST_WORD,
    LENGTHS,
    POSTING_OFFSETS,
    POSTINGS,
    ROW_BITS,
    TERMS,
    WORDS,
    verify,
)
from ragward.kernels.tokens import FREQUENCY_BITS, MAX_FREQUENCY
from ragward.kernels.vectors import COSINE_UNIT

# A plan has an entry for each segment and query term: the term's position in the query, and either its
# range of postings or, with STOP at DENSE, its number among the dense terms.
TERM, START, STOP = range(3)
DENSE = -1

_POSTINGS_AHEAD = 12  # a rare term's rows lie far apart, so each would miss the cache


@helper
def _contribution(weight: float, frequency: int, length: int, mean_length: float) -> int:
    return int(term_score(weight, frequency, length, mean_length))


@helper
def weigh_terms(
    segments: Table,
    mask: Int64s,
    rows: int,
    terms: Int64s,
    repeats: Float64s,
    plan: TableOut,
    weights: Float64sOut,
) -> None:
    """Fills in the plan, each segment's dense terms first and heaviest first.

    A term's weight, from a zeroed array, is the most that it can add to a score.
    """
    for number in range(len(segments)):
        segment = segments[number]
        words = segment[WORDS]
        readable = mask[segment[FIRST_WORD] :]
        dense_terms = view(segment[DENSE_TERMS], segment[DENSE_TERMS + 1], np.int64)
        rare_terms = view(segment[TERMS], segment[TERMS + 1], np.int64)
        offsets = view(segment[POSTING_OFFSETS], segment[POSTING_OFFSETS + 1], np.int64)
        for term in range(len(terms)):
            start = stop = holders = 0
            at = lower_bound(dense_terms, terms[term])
            if at < len(dense_terms) and dense_terms[at] == terms[term]:
                start, stop = at, DENSE
                verify(segment, segment[DENSE_FREQUENCIES] + at * words * LANES, words * LANES)
                bitmap = view(segment[DENSE_BITMAPS] + at * words * 8, words * 8, np.int64)
                for word in range(words):
                    holders += popcount(bitmap[word] & readable[word])
            else:
                at = lower_bound(rare_terms, terms[term])
                if at < len(rare_terms) and rare_terms[at] == terms[term]:
                    start, stop = offsets[at], offsets[at + 1]
                    verify(segment, segment[POSTINGS] + 4 * start, 4 * (stop - start))
                    for posting in view(segment[POSTINGS] + 4 * start, 4 * (stop - start), np.uint32):
                        row = min(wide(posting) >> FREQUENCY_BITS, words * LANES - 1)
                        holders += readable[row >> 6] >> (row & 63) & 1
            entry = plan[number * len(terms) + term]
            entry[TERM], entry[START], entry[STOP] = term, start, stop
            weights[term] += holders
    for term in range(len(terms)):
        weights[term] = term_weight(repeats[term], int(weights[term]), rows)

    for number in range(len(segments)):
        entries = plan[number * len(terms) : (number + 1) * len(terms)]
        placed = 0
        for index in range(len(entries)):
            if entries[index, STOP] == DENSE:
                term, start = entries[index, TERM], entries[index, START]
                at, free = placed, index
                while True:
                    for column in range(3):
                        entries[free, column] = entries[at, column]
                    free, at = at, at - 1
                    if at < 0 or weights[entries[at, TERM]] >= weights[term]:
                        break
                entries[free, TERM], entries[free, START], entries[free, STOP] = term, start, DENSE
                placed += 1


@helper
def add_dense_terms(segment: Int64s, entries: Table, weights: Float64s, mean_length: float, row: int) -> int:
    """What the dense terms among a segment's plan entries add to a row's score."""
    frequencies = view(segment[DENSE_FREQUENCIES], segment[DENSE_FREQUENCIES + 1], np.uint8)
    length = view(segment[LENGTHS], segment[LENGTHS + 1], np.int32)[row]
    score = 0
    for index in range(len(entries)):
        if entries[index, STOP] != DENSE:
            break
        frequency = frequencies[entries[index, START] * segment[WORDS] * LANES + row]
        score += _contribution(weights[entries[index, TERM]], frequency, length, mean_length)
    return score


@helper
def add_rare_terms(
    segment: Int64s,
    mask: Int64s,
    entries: Table,
    weights: Float64s,
    mean_length: float,
    touched: Int64sOut,
    totals: Int64sOut,
) -> None:
    """Marks the readable rows that hold a rare term in `touched`. Only their `totals` mean anything."""
    postings = view(segment[POSTINGS], segment[POSTINGS + 1], np.uint32)
    lengths = view(segment[LENGTHS], segment[LENGTHS + 1], np.int32)
    first_row = segment[FIRST_WORD] * LANES
    for index in range(len(entries)):
        weight = weights[entries[index, TERM]]
        stop = entries[index, STOP]
        for at in range(entries[index, START], stop):
            ahead = wide(postings[min(at + _POSTINGS_AHEAD, stop - 1)]) >> FREQUENCY_BITS
            prefetch(segment[LENGTHS] + 4 * ahead)
            prefetch(totals.ctypes.data + 8 * (first_row + ahead))
            row, frequency = wide(postings[at]) >> FREQUENCY_BITS, wide(postings[at]) & MAX_FREQUENCY
            word, bit = (first_row + row) >> 6, shift_left(1, row & 63)
            if row < len(lengths) and mask[word] & bit:
                score = _contribution(weight, frequency, lengths[row], mean_length)
                totals[first_row + row] = score + (totals[first_row + row] if touched[word] & bit else 0)
                touched[word] |= bit


@helper
def _contenders(
    bitmaps: Int64s, words: int, word: int, entries: Table, weights: Float64s, needed: int
) -> int:
    """The rows of a word whose dense terms, heaviest first in `entries`, might score `needed`.

    Each row is judged by the heaviest term that it holds. If the lighter ones cannot make up the rest, it is
    out; if that term is not enough alone, the row needs another.
    """
    rows = lighter = rest = 0
    for index in range(len(entries) - 1, -1, -1):
        holders, weight = bitmaps[entries[index, START] * words + word], int(weights[entries[index, TERM]])
        rest += weight
        if rest >= needed:
            rows |= holders if weight >= needed else holders & lighter
        lighter |= holders
    return rows


@helper
def rank_matches(
    segments: Table,
    mask: Int64s,
    plan: Table,
    weights: Float64s,
    mean_length: float,
    touched: Int64s,
    totals: Int64s,
    query: Float32s,
    min_cosine: int,
    ranking: TableOut,
) -> None:
    """Ranks the rows that hold a rare term, and then, if they can still win, those with dense terms only."""
    for turn in range(2 * len(segments)):
        number, dense_only = turn % len(segments), turn >= len(segments)
        segment = segments[number]
        entries = plan[number * len(weights) : (number + 1) * len(weights)]
        bitmaps = view(segment[DENSE_BITMAPS], segment[DENSE_BITMAPS + 1], np.int64)
        first, words = segment[FIRST_WORD], segment[WORDS]
        dense = ceiling = 0
        while dense < len(entries) and entries[dense, STOP] == DENSE:
            ceiling += int(weights[entries[dense, TERM]])
            dense += 1
        if dense_only and ceiling < ranking[-1, SCORE]:
            continue
        for word in range(words):
            rows = touched[first + word]
            if dense_only:
                rows = _contenders(bitmaps, words, word, entries[:dense], weights, ranking[-1, SCORE]) & ~rows
                rows &= mask[first + word]
            while rows:
                lane = trailing_zeros(rows)
                rows = without_lowest_bit(rows)
                row = word * LANES + lane
                score = bound = 0 if dense_only else totals[first * LANES + row]
                if score + ceiling < ranking[-1, SCORE]:
                    continue
                for index in range(dense):
                    holds = bitmaps[entries[index, START] * words + word] >> lane & 1
                    bound += holds * int(weights[entries[index, TERM]])
                if bound >= ranking[-1, SCORE]:
                    score += add_dense_terms(segment, entries, weights, mean_length, row)
                    place = number << ROW_BITS | row
                    if score >= ranking[-1, SCORE] and (
                        min_cosine <= -COSINE_UNIT or cosine(segments, place, query) >= min_cosine
                    ):
                        offer(segments, ranking, score, place)
