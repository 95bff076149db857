"""FAISS: HNSW over the large tenant. It gets its filter as a ready bitmap, and returns ids alone."""

from pathlib import Path

import faiss
import numpy as np
from corpus.workload import Workload

from benches.cases import ALL_ROLES, TOP_K, Query, Scope

EF = 512


def build(workload: Workload, folder: Path) -> None:
    index = faiss.IndexHNSWFlat(workload.vectors.shape[1], 16, faiss.METRIC_INNER_PRODUCT)
    index.hnsw.efConstruction = 200
    index.add(workload.vectors[ALL_ROLES.readable(workload)])
    faiss.write_index(index, str(folder / "index"))


class Faiss:
    def __init__(self, folder: Path, workload: Workload) -> None:
        self._index = faiss.read_index(str(folder / "index"))
        self._workload = workload
        self._rows = ALL_ROLES.readable(workload)

    def vector(self, scope: Scope):
        allowed = np.isin(self._rows, scope.readable(self._workload))
        params = faiss.SearchParametersHNSW(efSearch=EF)
        if not allowed.all():
            selector = faiss.IDSelectorBitmap(np.packbits(allowed, bitorder="little"))
            params = faiss.SearchParametersHNSW(efSearch=EF, sel=selector)

        def search(query: Query) -> list[int]:
            found = self._index.search(query.vector[np.newaxis], TOP_K, params=params)[1][0]
            return self._rows[found[found >= 0]].tolist()

        return search
