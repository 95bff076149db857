"""Finds the rows of a snapshot that pass a filter, and remembers them for each segment."""

import sys
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ragward.kernels.filtering import (
    AMONG,
    AND,
    HOLDING,
    NOT,
    OR,
    PAGE_BITMAP_INTS,
    WITHIN,
    Program,
    RowSet,
    mark_readable,
    select_documents,
)
from ragward.kernels.segments import Segments
from ragward.kernels.structs import read_only
from ragward.model.access import Filter
from ragward.model.conditions import Condition
from ragward.model.values import Interval
from ragward.stores.embedded.manifest import SegmentInfo
from ragward.stores.embedded.segment.filters import NO_RULES
from ragward.stores.embedded.segment.keys import key_directory, key_table
from ragward.stores.embedded.segment.term_table import Key, principal_keys, term_key, term_keys
from ragward.stores.terms import Translator, passing_rules, scale_name

if TYPE_CHECKING:
    from ragward.stores.embedded.snapshot import LiveSegment

CACHE_BYTES = 2**26
_BLOCKS_PER_DOC_FREQ = 8  # so a mask's cache of document frequencies takes a quarter of what its bitmap does

# Estimates of what Python's objects take.
_ENTRY_BYTES, _SEGMENT_BYTES, _KEY_BYTES, _STEP_BYTES = 1024, 512, 112, 400


class _Mask(NamedTuple):
    """A filter's result in one snapshot. A later snapshot reuses that of each segment that is unchanged."""

    infos: tuple[SegmentInfo, ...]
    first_blocks: list[int]
    totals: list[list[int]]  # each segment's rows and tokens
    readable: RowSet
    size: int


class MaskCache:
    """The masks last used, within about `CACHE_BYTES`. It takes no lock, so a fork leaves none held.

    Masks that are used join the newer of two generations. When that is full, the older one is dropped.
    """

    def __init__(self) -> None:
        self.newer: dict[tuple[str, Filter], _Mask] = {}
        self.older: dict[tuple[str, Filter], _Mask] = {}
        self._newer_bytes = 0

    def put(self, key: tuple[str, Filter], mask: _Mask) -> None:
        replaced = self.newer.get(key)
        self._newer_bytes += mask.size - (replaced.size if replaced else 0)
        if self._newer_bytes > CACHE_BYTES // 2:
            self.older, self.newer, self._newer_bytes = self.newer, {}, mask.size
        self.newer[key] = mask


_cache = MaskCache()  # for all tenants and stores of the process


class Masks:
    """The readable rows of one snapshot's segments."""

    def __init__(self, segments: list["LiveSegment"], views: Segments) -> None:
        self._segments, self._views = segments, views
        self._infos = tuple(live.info for live in segments)
        self._folder = str(segments[0].segment.file.path.parent) if segments else ""
        self._required_lists = max((live.required_lists for live in segments), default=NO_RULES)
        self._unknown_totals = np.full((len(segments), 2), -1)
        self._first_blocks = [0]
        for live in segments:
            self._first_blocks.append(self._first_blocks[-1] + live.segment.blocks)

    def readable(self, filter: Filter) -> RowSet:
        key = self._folder, filter
        mask = _cache.newer.get(key)
        if mask and mask.infos is self._infos:
            return mask.readable
        mask = mask or _cache.older.get(key)
        mask = (
            mask._replace(infos=self._infos)
            if mask and mask.infos == self._infos
            else self._mark(filter, mask)
        )
        _cache.put(key, mask)
        return mask.readable

    def passing(
        self, caller: Filter | None, conditions: tuple[Condition, ...]
    ) -> Iterator[tuple["LiveSegment", int, list[int]]]:
        """Yields each page's segment and number, and the slots of its live documents that pass.

        Unlike a mask, these include documents that have no rows. Without a caller, access is not tested.
        """
        program = _Compiler(self._segments).compile(caller, conditions, self._required_lists)
        stack = np.empty(len(program.steps) * PAGE_BITMAP_INTS, np.int64)
        bitmap = stack[:PAGE_BITMAP_INTS].view(np.uint8)
        for number, live in enumerate(self._segments):
            for page in range(len(live.pages)):
                select_documents(self._views, number, page, program, stack)
                yield live, page, np.flatnonzero(np.unpackbits(bitmap, bitorder="little")).tolist()

    def _mark(self, filter: Filter, earlier: _Mask | None) -> _Mask:
        firsts, compiler = self._first_blocks, _Compiler(self._segments)
        program = compiler.compile(filter, filter.conditions, self._required_lists)
        bitmap = np.zeros(firsts[-1] + -firsts[-1] % 64, np.int64)  # the vector leg tests 64 blocks at once
        totals = self._unknown_totals.copy()
        if earlier:
            numbers = {info: number for number, info in enumerate(earlier.infos)}
            for number, info in enumerate(self._infos):
                if (was := numbers.get(info)) is not None:
                    start, stop = earlier.first_blocks[was : was + 2]
                    bitmap[firsts[number] : firsts[number + 1]] = earlier.readable.bitmap[start:stop]
                    totals[number] = earlier.totals[was]
        stack = np.empty(len(program.steps) * PAGE_BITMAP_INTS, np.int64)
        mark_readable(self._views, program, stack, bitmap, totals)
        counts, rows, tokens = totals.tolist(), 0, 0
        for new_rows, new_tokens in counts:
            rows, tokens = rows + new_rows, tokens + new_tokens
        doc_freqs = np.zeros((len(bitmap) // _BLOCKS_PER_DOC_FREQ, 2), np.int64)
        size = _ENTRY_BYTES + bitmap.nbytes + doc_freqs.nbytes + _SEGMENT_BYTES * len(counts) + compiler.size
        return _Mask(self._infos, firsts, counts, RowSet(read_only(bitmap), rows, tokens, doc_freqs), size)


class _Compiler(Translator[None]):
    """Appends the steps of a program as it translates. `size` estimates the memory that the filter takes.

    A translated condition is a bitmap on the program's stack, so each `None` here stands for one of those.
    """

    def __init__(self, segments: list["LiveSegment"]) -> None:
        self._segments = segments
        self._steps: list[int] = []  # three for each step
        self._keys: list[Key] = []
        self.size = 0

    def compile(
        self, caller: Filter | None, conditions: tuple[Condition, ...], required_lists: int
    ) -> Program:
        if caller is None:
            self.all_of([])
        else:
            self.size += sum(map(sys.getsizeof, (*caller.principals, *caller.denied_as)))
            self._push(HOLDING, principal_keys(caller.principals))
            if required_lists != NO_RULES:
                conditions = (*conditions, passing_rules(caller, required_lists))
        if conditions:
            self.all_of([None, *map(self.translate, conditions)])  # the first is that of the principals
        self.size += _KEY_BYTES * len(self._keys) + _STEP_BYTES * len(self._steps) // 3
        highs, lows = zip(*self._keys, strict=True) if self._keys else ((), ())
        numbers, count = read_only(np.array([*highs, *lows, *self._steps], np.int64)), len(highs)
        return Program(numbers[2 * count :].reshape(-1, 3), numbers[:count], numbers[count : 2 * count])

    def holding(self, terms: Collection[str]) -> None:
        self.size += sum(map(sys.getsizeof, terms))
        self._push(HOLDING, term_keys(terms))

    def within(self, key: str, intervals: tuple[Interval, ...]) -> None:
        self.size += sys.getsizeof(key)
        self.holding(())  # for a range without intervals
        for each in intervals:
            high, _ = term_key(scale_name(key, each))
            self._push(WITHIN, [(high, each.low), (high, each.high)])
        self.any_of([None] * (1 + len(intervals)))

    def among(self, keys: Collection[bytes]) -> None:
        self.size += _KEY_BYTES * len(keys)
        wanted, documents = key_directory(key_table(list(keys))), []
        for number, live in enumerate(self._segments):
            found = live.segment.keys.find_documents(wanted)
            documents += [(number, document) for document in found[:, 1].tolist()]
        self._push(AMONG, documents)

    def all_of(self, queries: list[None]) -> None:
        if queries:
            self._steps += AND, 0, len(queries)
        else:
            self.holding(())
            self.negated(None)

    def any_of(self, queries: list[None]) -> None:
        self._steps += OR, 0, len(queries)

    def negated(self, query: None) -> None:
        self._steps += NOT, 0, 0

    def _push(self, operation: int, keys: list[Key]) -> None:
        self._steps += operation, len(self._keys), len(self._keys) + len(keys)
        self._keys += sorted(keys)
