"""BM25's statistics of the chunks that a caller may read.

Qdrant reports no document frequency. But a chunk's score for one term is the term's IDF times the value that
the chunk stores for it, and the IDF is ln((rows + 1) / (doc_freq + 0.5)).
"""

import math
from typing import Any

from qdrant_client import models

from ragward.stores.protocol import TermsRequest
from ragward.stores.qdrant.layout import CHUNK, SPARSE, admitted_by, equals
from ragward.stores.qdrant.sparse import MEAN_LENGTH, term_vector
from ragward.stores.qdrant.tenant_index import TenantIndex
from ragward.text.scoring import TermCounts


def count_terms(index: TenantIndex, request: TermsRequest) -> TermCounts:
    readable = [equals("kind", CHUNK), *admitted_by(request.filter)]
    if not (rows := index.count(*readable)):
        return TermCounts(0, 0, {})
    corpus, vectors = index.where(*readable), {term: term_vector(term) for term in request.terms.tolist()}
    params = models.SearchParams(idf=models.IdfCorpusParams(corpus=corpus))
    queries = [
        models.QueryRequest(
            query=vector,
            using=SPARSE,
            filter=corpus,
            params=params,
            limit=1,
            with_payload=False,
            with_vector=[SPARSE],
        )
        for vector in vectors.values()
    ]
    doc_freqs = {}
    for (term, vector), points in zip(vectors.items(), index.query(queries), strict=True):
        for point in points:
            stored: Any = point.vector
            value = stored[SPARSE].values[stored[SPARSE].indices.index(vector.indices[0])]
            doc_freqs[term] = min(round((rows + 1) / math.exp(point.score / value) - 0.5), rows)
    return TermCounts(rows, rows * MEAN_LENGTH, doc_freqs)
