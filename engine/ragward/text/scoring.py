"""Scores every row of a small inverted index. The embedded store's kernel gives the same scores."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ragward.kernels.arrays import Float64s, Int64s
from ragward.kernels.bm25 import BM25_UNIT, average_length, term_score, term_weight
from ragward.kernels.tokens import FREQUENCY_BITS, MAX_FREQUENCY
from ragward.text.analyzer import Postings


class TermCounts(NamedTuple):
    """The statistics that BM25 needs of some rows."""

    rows: int
    tokens: int
    doc_freqs: Mapping[int, int]  # by term; one that no row holds may be left out


def count_terms(index: Postings, terms: Int64s) -> TermCounts:
    held = np.isin(index.terms, terms)
    doc_freqs = zip(index.terms[held].tolist(), np.diff(index.offsets)[held].tolist(), strict=True)
    return TermCounts(len(index.lengths), int(index.lengths.sum()), dict(doc_freqs))


def bm25(index: Postings, terms: Int64s, boosts: Float64s, counts: TermCounts | None = None) -> Float64s:
    """Returns each row's BM25 score, with these statistics, or else with those of these rows alone."""
    rows, tokens = counts[:2] if counts else (len(index.lengths), int(index.lengths.sum()))
    mean_length = average_length(tokens, max(rows, 1))
    scores = np.zeros(len(index.lengths))
    for at, term, boost in zip(np.searchsorted(index.terms, terms), terms, boosts, strict=True):
        if at < len(index.terms) and index.terms[at] == term:
            postings = index.postings[index.offsets[at] : index.offsets[at + 1]]
            row_ids, frequencies = postings >> FREQUENCY_BITS, postings & MAX_FREQUENCY
            weight = term_weight(boost, counts.doc_freqs.get(term, 0) if counts else len(row_ids), rows)
            scores[row_ids] += np.floor(term_score(weight, frequencies, index.lengths[row_ids], mean_length))
    return scores / BM25_UNIT
