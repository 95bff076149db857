"""The inverted index of an access page: sorted keys of terms, each with a bitmap of documents."""

import struct
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from functools import reduce
from hashlib import sha256
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ragward.kernels.arrays import Int64s, Table
from ragward.kernels.filtering import PAGE_BITMAP_INTS
from ragward.model.checks import INT64_MIN
from ragward.model.identity import KEY_BYTES, key_of
from ragward.text.column import buffers, slices

BITMAP_BYTES = 8 * PAGE_BITMAP_INTS

# What is hashed starts with one of these. `stores.terms` makes the terms of rules and of metadata.
PRINCIPAL, TERM = "p", "m"

_KEY = struct.Struct("<qq")

Key = tuple[int, int]


def principal_keys(principals: Iterable[str]) -> list[Key]:
    return [_KEY.unpack(key_of(PRINCIPAL + principal)) for principal in principals]


def term_keys(terms: Iterable[str]) -> list[Key]:
    return list(map(term_key, terms))


def term_key(term: str) -> Key:
    return _KEY.unpack(key_of(TERM + term))


class KeysAfter(dict[str, bytes]):
    """Maps each `end` to `key_of(start + end)`. It hashes the start once, however long that is.

    If `labels` is given, it gets each key's `start + end`.
    """

    def __init__(self, start: str, labels: dict[bytes, str] | None) -> None:
        self._start, self._labels = start, labels
        self._digest = sha256(start.encode())

    def __missing__(self, end: str) -> bytes:
        digest = self._digest.copy()
        digest.update(end.encode())
        self[end] = key = digest.digest()[:KEY_BYTES]
        if self._labels is not None:
            self._labels[key] = self._start + end
        return key


class TermTable(NamedTuple):
    """A row for each key that a document has, in the order of the keys. A set of slots is an int of bits."""

    keys: Table  # high and low half
    bitmaps: Table
    labels: bytes  # for each row a NUL, after the text that was hashed if that is kept; empty if none is

    @staticmethod
    def of(slots: Mapping[bytes, int], labels: list[str]) -> "TermTable":
        """Makes a table of each key's slots. `labels` are in the same order, and may be empty."""
        keys = np.frombuffer(b"".join(slots), "<i8").reshape(-1, 2)
        bitmaps = _bitmaps(slots.values())
        order = np.lexsort(keys.T[::-1])
        text = "\0".join([*labels, ""]).encode() if any(labels) else b""
        return TermTable(keys.take(order, 0), bitmaps.take(order, 0), text and _take(text, order))

    def has(self, key: bytes) -> bool:
        high, low = _KEY.unpack(key)
        return bool(low in self.keys[self.keys[:, 0] == high, 1])

    def replacing(self, slots: int, new: "TermTable") -> "TermTable":
        """Returns this with the keys of `new` for these slots. A key that no document has is dropped."""
        keys = np.concatenate([self.keys, new.keys])
        bitmaps = np.concatenate([self.bitmaps & ~_bitmaps([slots]), new.bitmaps])
        rows = _rows_with_bits(bitmaps)
        # As bytes the keys sort in one pass, which for two sorted runs is a merge.
        sortable = (keys.take(rows, 0) ^ INT64_MIN).astype(">i8").view(f"S{KEY_BYTES}").ravel()
        order = sortable.argsort(kind="stable")
        rows, repeats = rows[order], np.flatnonzero(sortable[order[1:]] == sortable[order[:-1]])
        old_rows, new_rows = rows[repeats], rows[repeats + 1]
        bitmaps[old_rows] = bitmaps[new_rows] = bitmaps[old_rows] | bitmaps[new_rows]
        # Of a key's two rows, keep one that has its label.
        labels = (self.labels or bytes(len(self.keys))) + (new.labels or bytes(len(new.keys)))
        is_labelled = np.diff(_label_offsets(labels))[old_rows] > 1
        rows = np.delete(rows, repeats + is_labelled)
        labels = _take(labels, rows) if self.labels or new.labels else b""
        return TermTable(
            keys.take(rows, 0), bitmaps.take(rows, 0), labels if len(labels) > len(rows) else b""
        )

    def names(self, starts: Mapping[int, list[str]]) -> Iterator[list[tuple[str, ...]]]:
        """Yields, for each slot and each of its starts, the sorted ends of its labels that have that start.

        The slots share their strings.
        """
        rows = _rows_with_bits(self.bitmaps & _bitmaps([sum(1 << slot for slot in starts)]))
        labels = _take(self.labels, rows).decode().split("\0")
        order = sorted(range(len(rows)), key=labels.__getitem__)
        labels = [labels[at] for at in order]
        columns = self.bitmaps.take(rows[order], 0).view(np.uint8).T.copy()
        groups = {start: _group(labels, start) for start in set().union(*starts.values())}
        for slot, wanted in starts.items():
            is_held = (columns[slot // 8] & (1 << slot % 8)).astype(bool)
            yield [
                tuple(ends.compress(is_held[span]).tolist()) for span, ends in map(groups.__getitem__, wanted)
            ]


def _bitmaps(sets: Iterable[int]) -> Table:
    data = b"".join([slots.to_bytes(BITMAP_BYTES, "little") for slots in sets])
    return np.frombuffer(data, "<i8").reshape(-1, PAGE_BITMAP_INTS)


def _rows_with_bits(bitmaps: Table) -> Int64s:
    return np.flatnonzero(reduce(np.bitwise_or, bitmaps.T))


def _label_offsets(labels: bytes) -> Int64s:
    return np.concatenate([[0], np.flatnonzero(np.frombuffer(labels, np.uint8) == 0) + 1])


def _take(labels: bytes, rows: Int64s) -> bytes:
    offsets = _label_offsets(labels)
    return buffers(slices(np.frombuffer(labels, np.uint8), offsets[rows], offsets[rows + 1]))[0].tobytes()


def _group(labels: list[str], start: str) -> tuple[slice, NDArray[np.object_]]:
    """Returns where the sorted labels with this start are, and their ends."""
    span = slice(bisect_left(labels, start), bisect_left(labels, start[:-1] + chr(ord(start[-1]) + 1)))
    return span, np.array([label[len(start) :] for label in labels[span]], object)
