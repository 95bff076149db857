"""Runs both legs over a snapshot and unites their rankings, in one call without the GIL."""

import math

import numpy as np

from ragward.kernels.arrays import (
    BytesOut,
    Float32s,
    Float32sOut,
    Float64s,
    Float64sOut,
    Int64s,
    Int64sOut,
    MatrixOut,
    ScoresOut,
    Table,
    TableOut,
)
from ragward.kernels.bm25 import BM25_UNIT, average_length
from ragward.kernels.fusion import LEXICAL, VECTOR
from ragward.kernels.intrinsics import LANES, view
from ragward.kernels.jit import kernel
from ragward.kernels.lexical import add_dense_terms, add_rare_terms, rank_matches, weigh_terms
from ragward.kernels.nearest import bound_rows, cosine, prefetch_row, rank_nearest
from ragward.kernels.ranking import PLACE, SCORE
from ragward.kernels.segments import FIRST_WORD, ROW_BITS, ROW_MASK, VECTORS, VERIFIED
from ragward.kernels.vectors import COSINE_UNIT


@kernel
def search(
    segments: Table,
    mask: Int64s,
    rows: int,
    tokens: int,
    query: Float32s,
    by_vector: bool,
    min_cosine: int,
    rotation: Table,
    scan: int,
    terms: Int64s,
    repeats: Float64s,
    # Scratch, by the query:
    centred: MatrixOut,
    tables: BytesOut,
    plan: TableOut,
    weights: Float64sOut,
    rankings: TableOut,
    # Scratch, by the snapshot:
    word_bits: Int64sOut,
    peaks: Float32sOut,
    bounds: Float32sOut,
    row_values: Int64sOut,
    # The candidates:
    places: Int64sOut,
    scores: ScoresOut,
    ranks: TableOut,
) -> int:
    """Returns the number of candidates, or the complement of a damaged segment's number.

    `mask` marks the readable rows; `rows` and `tokens` count them. `rankings` and the outputs hold twice
    a leg's depth. A candidate gets its score in both legs, whichever found it.
    """
    depth = len(rankings) // 2
    nearest, matches = rankings[:depth], rankings[depth:]
    for index in range(depth):
        nearest[index, SCORE], matches[index, SCORE] = min_cosine - 1, -1
        nearest[index, PLACE] = matches[index, PLACE] = -1

    if by_vector:
        for word in range(len(mask)):
            word_bits[word], peaks[word] = mask[word], -math.inf
        bound_rows(segments, mask, query, rotation, scan, centred, tables, bounds, peaks)
        rank_nearest(segments, query, centred, bounds, peaks[: len(mask)], word_bits, row_values, nearest)

    mean_length = average_length(tokens, rows)
    if len(terms):
        for word in range(len(mask)):
            word_bits[word] = 0
        weigh_terms(segments, mask, rows, terms, repeats, plan, weights)
        for number in range(len(segments)):
            entries = plan[number * len(terms) : (number + 1) * len(terms)]
            add_rare_terms(segments[number], mask, entries, weights, mean_length, word_bits, row_values)
        rank_matches(
            segments, mask, plan, weights, mean_length, word_bits, row_values, query, min_cosine, matches
        )

    count = 0
    while count < depth and nearest[count, PLACE] >= 0:
        place = places[count] = nearest[count, PLACE]
        number, row = place >> ROW_BITS, place & ROW_MASK
        score = 0
        if len(terms):
            entries = plan[number * len(terms) : (number + 1) * len(terms)]
            score = add_dense_terms(segments[number], entries, weights, mean_length, row)
            row += segments[number, FIRST_WORD] * LANES
            score += row_values[row] if word_bits[row >> 6] >> (row & 63) & 1 else 0
        scores[count, VECTOR], scores[count, LEXICAL] = nearest[count, SCORE] / COSINE_UNIT, score / BM25_UNIT
        ranks[count, VECTOR], ranks[count, LEXICAL] = count + 1, 0
        count += 1
    found_nearest = count
    for index in range(depth):
        place = matches[index, PLACE]
        if place < 0:
            break
        prefetch_row(segments, max(matches[min(index + 2, depth - 1), PLACE], 0), VECTORS, 4 * len(query))
        at = 0
        while at < found_nearest and places[at] != place:
            at += 1
        if at == found_nearest:
            at, count = count, count + 1
            places[at], ranks[at, VECTOR] = place, 0
            scores[at, VECTOR] = cosine(segments, place, query) / COSINE_UNIT if len(query) else 0
        scores[at, LEXICAL], ranks[at, LEXICAL] = matches[index, SCORE] / BM25_UNIT, index + 1

    for number in range(len(segments)):
        if view(segments[number, VERIFIED], segments[number, VERIFIED + 1], np.uint8)[-1]:
            return ~number
    return count
