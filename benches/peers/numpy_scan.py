"""An exact float32 scan of the tenant's vectors with a ready mask, returning ids alone."""

import numpy as np
from corpus.workload import Workload

from benches.cases import ALL_ROLES, TOP_K, Query, Scope


class NumpyScan:
    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._rows = ALL_ROLES.readable(workload)
        self._vectors = workload.vectors[self._rows]

    def vector(self, scope: Scope):
        readable = scope.readable(self._workload)
        positions = np.searchsorted(self._rows, readable)
        # Under a narrow filter, gathering the readable rows costs less than scoring them all.
        gather = len(positions) < len(self._rows) / 8

        def search(query: Query) -> list[int]:
            scores = (
                self._vectors[positions] @ query.vector
                if gather
                else (self._vectors @ query.vector)[positions]
            )
            best = np.argpartition(scores, -TOP_K)[-TOP_K:] if len(scores) > TOP_K else np.arange(len(scores))
            return readable[best[np.argsort(-scores[best])]].tolist()

        return search
