"""An external merge sort by hash, for the components whose order is not that of the rows."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ragward.kernels.arrays import Int64s
from ragward.stores.embedded.segment.spooling import KeptArray, SpillArea
from ragward.text.column import buffers, offsets_of, slices

_BUCKET_BITS = 10
_BUCKET_STARTS = np.arange(-(2 ** (_BUCKET_BITS - 1)), 2 ** (_BUCKET_BITS - 1)) << (64 - _BUCKET_BITS)
_STEP_BYTES = 2**21  # of the runs that are merged at a time, unless one bucket has more


class Run(NamedTuple):
    """Ascending hashes with their values. Hash i has `values[offsets[i]:offsets[i + 1]]`."""

    hashes: Int64s
    offsets: Int64s
    values: NDArray[Any]


class BucketedRun(Protocol):
    """A run that is read by bucket, which is a range of hashes."""

    bytes_before: Int64s  # about how many bytes come before each bucket, and in all

    def read(self, first_bucket: int, stop_bucket: int) -> list[Run]:
        """Returns these buckets as runs that have no hash in common."""


def bucket_offsets(hashes: Int64s) -> Int64s:
    """Returns where each bucket starts in sorted hashes, and where the last one ends."""
    return np.append(np.searchsorted(hashes, _BUCKET_STARTS), len(hashes))


class _KeptRun:
    """A run that was put aside."""

    def __init__(self, spill_area: SpillArea, run: Run) -> None:
        self._firsts = bucket_offsets(run.hashes)
        self.bytes_before = 16 * self._firsts + run.offsets[self._firsts] * run.values[:1].nbytes
        self._arrays: list[KeptArray] = list(map(spill_area.keep, run))

    def read(self, first_bucket: int, stop_bucket: int) -> list[Run]:
        hashes, all_offsets, values = self._arrays
        start, stop = self._firsts[first_bucket], self._firsts[stop_bucket]
        offsets = all_offsets[start : stop + 1]
        return [Run(hashes[start:stop], offsets - offsets[0], values[offsets[0] : offsets[-1]])]


class RunMerger:
    """Merges one or more runs. Hashes are spread evenly, so it takes a range of them at a time."""

    def __init__(self, spill_area: SpillArea) -> None:
        self._spill_area = spill_area
        self._kept: list[BucketedRun] = []
        self._last: list[Run] = []  # most segments have one run, which then needs no work

    def add(self, run: Run) -> None:
        self._keep_last()
        self._last = [run]

    def add_bucketed(self, run: BucketedRun) -> None:
        """Adds a run that is stored elsewhere. It is not read before `merged`."""
        self._keep_last()
        self._kept.append(run)

    def merged(self) -> Iterator[Run]:
        """Yields the merged run in pieces. The values of equal hashes stay in the order they were added."""
        if not self._kept:
            yield from self._last
            return
        self._keep_last()
        runs = self._kept
        steps = np.sum([run.bytes_before for run in runs], axis=0)[:-1] // _STEP_BYTES
        cuts = np.unique(steps, return_index=True)[1]
        for first, stop in pairwise([*cuts, len(_BUCKET_STARTS)]):
            yield _merge([piece for run in runs for piece in run.read(first, stop)])

    def _keep_last(self) -> None:
        if self._last:
            self._kept.append(_KeptRun(self._spill_area, self._last.pop()))


def _merge(runs: list[Run]) -> Run:
    hashes = np.concatenate([run.hashes for run in runs])
    values = np.concatenate([run.values for run in runs])
    sizes = np.concatenate([np.diff(run.offsets) for run in runs])
    order = np.argsort(hashes, kind="stable")
    byte_offsets = offsets_of(sizes) * values[:1].nbytes
    gathered, _ = buffers(slices(values.ravel().view(np.uint8), byte_offsets[order], byte_offsets[order + 1]))
    hashes, is_first = hashes[order], np.ones(len(order), bool)
    is_first[1:] = hashes[1:] != hashes[:-1]
    firsts = np.flatnonzero(is_first)
    offsets = offsets_of(sizes[order])[np.append(firsts, len(order))]
    return Run(hashes[firsts], offsets, gathered.view(values.dtype).reshape(values.shape))
