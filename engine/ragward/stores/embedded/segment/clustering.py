"""Finds centres for a segment's vectors by spherical k-means, and gives each vector two homes among them.

Comparing every vector with every centre would take longer than all the rest of a merge. So the centres come
in groups, which are clusters themselves, and a vector is compared only with those of its nearest groups.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ragward.kernels.arrays import Matrix, Table
from ragward.kernels.centres import Shortlists, add_directions, choose_second_homes, shortlist
from ragward.kernels.vectors import normalise
from ragward.model.threads import ThreadPool, usable_cores

Sample = NDArray[np.int8]  # only the directions of its rows count, so bytes are precise enough

_ROUNDS = 6
_NEAREST_GROUPS, _NEAREST_CENTRES = 8, 24
_SAMPLE_PER_GROUP = 256
_VALUES_AT_A_TIME = 2**19


class Clustering:
    """About `count` centres of unit length, trained on a shuffled sample. It uses every core."""

    def __init__(self, sample: Sample, count: int) -> None:
        group_count = math.isqrt(count)
        groups = _k_means(sample[: group_count * _SAMPLE_PER_GROUP], group_count)
        with _pool() as pool:
            group_of = np.concatenate(
                list(pool.map(lambda piece: _nearest(piece, groups, 1), _pieces(sample)))
            )

            def centres_of(group: int) -> Matrix:
                rows = np.flatnonzero(group_of == group)
                return _k_means(sample[rows], math.ceil(count * len(rows) / len(sample)))

            used = np.unique(group_of)
            by_group = list(pool.map(centres_of, used))
        self.centres: Matrix = np.concatenate(by_group)
        self._groups, self._firsts = groups[used], np.cumsum([0, *map(len, by_group)]).tolist()

    def homes(self, vectors: Matrix) -> Table:
        """Returns the nearest centre of each unit vector, and the one that `choose_second_homes` adds."""
        with _pool() as pool:
            return np.concatenate(list(pool.map(self._homes, _pieces(vectors))))

    def _homes(self, vectors: Matrix) -> Table:
        nearest_groups = _nearest(vectors, self._groups, min(_NEAREST_GROUPS, len(self._groups)))
        is_near = np.zeros((len(self._groups), len(vectors)), bool)
        is_near[nearest_groups.T, np.arange(len(vectors))] = True
        lists, second = Shortlists.empty(len(vectors), _NEAREST_CENTRES), np.empty(len(vectors), np.int64)
        for flags, start, stop in zip(is_near, self._firsts, self._firsts[1:], strict=False):
            shortlist(vectors, np.flatnonzero(flags), self.centres, start, stop, lists)
        choose_second_homes(self.centres, lists, second)
        return np.column_stack([lists.centres[:, 0], second])


def as_sample(vectors: Matrix) -> Sample:
    sample: Sample = np.rint(vectors * (127 / np.abs(vectors).max(axis=1, keepdims=True))).astype(np.int8)
    return sample


def _k_means(sample: Sample, count: int) -> Matrix:
    """Returns `count` centres, starting from the sample's first vectors. One that attracts none stays put."""
    centres = np.empty((count, sample.shape[1]), np.float32)
    normalise(sample[:count].astype(np.float32), centres)
    for _ in range(_ROUNDS):
        sums, moved = np.zeros_like(centres), np.empty_like(centres)
        for piece in _pieces(sample):
            add_directions(piece.astype(np.float32), _nearest(piece, centres, 1), sums)
        normalise(sums, moved)
        centres = np.where(sums.any(axis=1, keepdims=True), moved, centres)
    return centres


def _nearest(vectors: Matrix | Sample, centres: Matrix, count: int) -> Table:
    lists = Shortlists.empty(len(vectors), count)
    shortlist(np.asarray(vectors, np.float32), np.arange(len(vectors)), centres, 0, len(centres), lists)
    return lists.centres


def _pieces(vectors: NDArray[Any]) -> Iterator[NDArray[Any]]:
    rows = _VALUES_AT_A_TIME // vectors.shape[1]
    return (vectors[start : start + rows] for start in range(0, len(vectors), rows))


def _pool() -> ThreadPool:
    return ThreadPool(usable_cores(), "ragward-cluster")
