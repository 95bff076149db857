"""BM25 as a dot product. A chunk stores each term's saturated frequency, and Qdrant supplies the IDF."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from qdrant_client import models

from ragward.kernels.bm25 import K1, term_score
from ragward.text.analyzer import Analyzer, Postings

# In tokens: about a default chunk of English. A measured mean would carry unreadable text into the scores.
MEAN_LENGTH = 160

_INDEX_BITS = 32  # Qdrant's; terms that agree in these low bits count as one
_INDEX_MASK = 2**_INDEX_BITS - 1


def chunk_vectors(postings: Postings) -> Iterator[models.SparseVector]:
    """Yields a sparse vector for each row."""
    forward = postings.by_row()
    rows = np.repeat(np.arange(len(postings.lengths)), np.diff(forward.offsets))
    cells, cell_of = np.unique(rows << _INDEX_BITS | forward.terms & _INDEX_MASK, return_inverse=True)
    frequencies = np.bincount(cell_of, forward.frequencies, len(cells))
    rows, indices = cells >> _INDEX_BITS, cells & _INDEX_MASK
    values = term_score(K1 + 1, frequencies, postings.lengths[rows], MEAN_LENGTH)
    for start, stop in pairwise(np.searchsorted(rows, np.arange(len(postings.lengths) + 1)).tolist()):
        yield models.SparseVector.model_construct(
            indices=indices[start:stop].tolist(), values=values[start:stop].tolist()
        )


def query_vector(analyzer: Analyzer, text: str) -> models.SparseVector | None:
    """Returns the query's sparse vector, or None if the text has no terms."""
    terms, repeats = analyzer.query(text)
    if not len(terms):
        return None
    indices, index_of = np.unique(terms & _INDEX_MASK, return_inverse=True)
    return models.SparseVector(indices=indices.tolist(), values=np.bincount(index_of, repeats).tolist())


def term_vector(term: int) -> models.SparseVector:
    return models.SparseVector(indices=[term & _INDEX_MASK], values=[1.0])
