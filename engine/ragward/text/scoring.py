"""Scores every row of a small inverted index. The embedded store's kernel gives the same scores."""

import numpy as np

from ragward.kernels.arrays import Float64s, Int64s
from ragward.kernels.bm25 import BM25_UNIT, average_length, term_score, term_weight
from ragward.kernels.tokens import FREQUENCY_BITS, MAX_FREQUENCY
from ragward.text.analyzer import Postings


def bm25(index: Postings, terms: Int64s, query_freqs: Float64s) -> Float64s:
    """Returns each row's BM25 score, with the statistics of these rows alone."""
    rows = len(index.lengths)
    mean_length = average_length(int(index.lengths.sum()), rows)
    scores = np.zeros(rows)
    for at, term, query_freq in zip(np.searchsorted(index.terms, terms), terms, query_freqs, strict=True):
        if at < len(index.terms) and index.terms[at] == term:
            postings = index.postings[index.offsets[at] : index.offsets[at + 1]]
            row_ids, frequencies = postings >> FREQUENCY_BITS, postings & MAX_FREQUENCY
            weight = term_weight(query_freq, len(row_ids), rows)
            scores[row_ids] += np.floor(term_score(weight, frequencies, index.lengths[row_ids], mean_length))
    return scores / BM25_UNIT
