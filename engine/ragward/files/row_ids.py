"""Which table of a run had which row ids, in 12 bytes a row."""

from array import array

import numpy as np
from numpy.typing import NDArray

from ragward.files.kinds import File


class RowIds:
    """Holds `sync.short_key`s in sorted runs, merged so that there are few however many tables there are."""

    def __init__(self) -> None:
        self._tables: list[File] = []
        self._runs: list[tuple[NDArray[np.uint64], NDArray[np.uint32]]] = []  # keys, and the table of each

    def add(self, table: File, keys: "array[int]") -> int:
        """Returns how many of these keys repeat one another."""
        merged = np.sort(np.frombuffer(keys, np.uint64))
        repeats = int(np.count_nonzero(merged[1:] == merged[:-1]))
        owners = np.full(len(merged), len(self._tables), np.uint32)
        self._tables.append(table)
        while self._runs and len(self._runs[-1][0]) <= 2 * len(merged):
            earlier, their_owners = self._runs.pop()
            order = (merged := np.concatenate([earlier, merged])).argsort(kind="stable")
            merged, owners = merged[order], np.concatenate([their_owners, owners])[order]
        self._runs.append((merged, owners))
        return repeats

    def table_of(self, key: int) -> File | None:
        for keys, owners in self._runs:
            if (at := keys.searchsorted(np.uint64(key))) < len(keys) and keys[at] == np.uint64(key):
                return self._tables[int(owners[at])]
        return None
