"""BM25 over a handful of rows, written plainly. The embedded store's kernel gives the same scores."""

import math

import numpy as np

from ragward.kernels.arrays import Float64s, Int64s
from ragward.kernels.bm25 import BM25_UNIT, K1, B
from ragward.kernels.tokens import FREQUENCY_BITS, MAX_FREQUENCY
from ragward.text.analyzer import Postings


def bm25(index: Postings, terms: Int64s, repeats: Float64s) -> Float64s:
    """Each row's score, with the statistics of these rows alone."""
    rows = len(index.lengths)
    mean_length = max(int(index.lengths.sum()), 1) / rows
    scores = np.zeros(rows)
    for at, term, repeat in zip(np.searchsorted(index.terms, terms), terms, repeats, strict=True):
        if at < len(index.terms) and index.terms[at] == term:
            postings = index.postings[index.offsets[at] : index.offsets[at + 1]]
            holders, frequencies = postings >> FREQUENCY_BITS, postings & MAX_FREQUENCY
            rarity = math.log(1 + (rows - len(holders) + 0.5) / (len(holders) + 0.5))
            weight = repeat * rarity * (K1 + 1) * BM25_UNIT
            saturation = frequencies + K1 * (1 - B) + index.lengths[holders] * (K1 * B / mean_length)
            scores[holders] += np.floor(weight * frequencies / saturation)
    return scores / BM25_UNIT
