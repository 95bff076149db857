"""Finds a document by the key of its id, and a row by the key of the text that was embedded for it."""

import numpy as np

from ragward.kernels.arrays import Table
from ragward.kernels.hashing import find_keys
from ragward.stores.embedded.segment.component import Build, Component, ComponentWriter, Shape
from ragward.stores.embedded.segment.file import Section, SectionFile
from ragward.stores.embedded.segment.sorting import Run, RunMerger
from ragward.stores.embedded.segment.spooling import Spool
from ragward.stores.records import Batch, Entries

# Each is a `key_directory`. Its positions are documents in the first, and rows in the second.
DOCUMENT_KEYS = Section("document_keys", "<i8")
TEXT_KEYS = Section("text_keys", "<i8")

_KEYS_AT_A_TIME = 2**20


def key_table(keys: list[bytes]) -> Table:
    """Returns a row for each key, with its high and its low half."""
    return np.frombuffer(b"".join(keys), np.int64).reshape(-1, 2)


def key_directory(keys: Table) -> Table:
    """Sorts a `key_table` for searching. Returns three rows: high halves, low halves and former positions."""
    directory = np.empty((3, len(keys)), np.int64)
    directory[2] = order = keys[:, 0].argsort()
    directory[:2] = keys.take(order, axis=0).T
    return directory


def keys_at(directory: Table, start: int, stop: int) -> Table:
    """Returns the `key_table` of a range of a directory's positions."""
    keys = np.zeros((stop - start, 2), np.int64)
    if len(keys) == directory.shape[1]:
        keys[directory[2]] = directory[:2].T
        return keys
    for first in range(0, directory.shape[1], _KEYS_AT_A_TIME):
        highs, lows, positions = directory[:, first : first + _KEYS_AT_A_TIME]
        found = (positions >= start) & (positions < stop)
        rows = positions[found] - start
        keys[rows, 0], keys[rows, 1] = highs[found], lows[found]
    return keys


class KeysWriter(ComponentWriter):
    def __init__(self, build: Build) -> None:
        super().__init__(build)
        self._mergers = {section: RunMerger(build.spill_area) for section in Keys.sections}

    def add(self, batch: Batch, before: Shape) -> None:
        self._add(DOCUMENT_KEYS, Entries.of(batch.entries).key_table, before.documents)
        self._add(TEXT_KEYS, batch.text_keys, before.rows)

    def finish(self, shape: Shape) -> None:
        for section, merger in self._mergers.items():
            lows, positions = Spool(self.build.spill_area), Spool(self.build.spill_area)
            for highs, offsets, values in merger.merged():
                self.spools[section].append(highs.repeat(offsets[1:] - offsets[:-1]))
                lows.append(values[:, 0])
                positions.append(values[:, 1])
            self.spools[section].extend(lows)
            self.spools[section].extend(positions)

    def _add(self, section: Section, keys: Table, first: int) -> None:
        order = keys[:, 0].argsort()
        values = keys.take(order, axis=0)
        highs = values[:, 0].copy()
        values[:, 0], values[:, 1] = values[:, 1], order + first
        self._mergers[section].add(Run(highs, np.arange(len(keys) + 1), values))


class Keys(Component):
    sections = (DOCUMENT_KEYS, TEXT_KEYS)
    writer = KeysWriter

    def __init__(self, file: SectionFile, shape: Shape) -> None:
        super().__init__(file, shape)
        self._directories: dict[Section, Table] = {}

    def find_documents(self, wanted: Table) -> Table:
        """Looks up a `key_directory` of ids. Returns pairs: a found key's position, and its document."""
        return self._find(DOCUMENT_KEYS, wanted)

    def find_texts(self, wanted: Table) -> Table:
        """Looks up a `key_directory` of texts. Returns pairs: a found key's position, and its row."""
        return self._find(TEXT_KEYS, wanted)

    def document_keys(self, start: int, stop: int) -> Table:
        """Returns the keys of a range of documents."""
        return keys_at(self._directory(DOCUMENT_KEYS), start, stop)

    def text_keys(self, start: int, stop: int) -> Table:
        """Returns the keys of a range of rows."""
        return keys_at(self._directory(TEXT_KEYS), start, stop)

    def check(self) -> None:
        for section in self.sections:
            self._directory(section)

    def _find(self, section: Section, wanted: Table) -> Table:
        matches = np.empty((wanted.shape[1], 2), np.int64)
        return matches[: find_keys(self._directory(section), wanted, matches)]

    def _directory(self, section: Section) -> Table:
        if section not in self._directories:
            count = self.shape.rows if section == TEXT_KEYS else self.shape.documents
            self.file.require_length(section, 3 * count)
            directory = self.file.array(section).reshape(3, count)
            self.file.require(not count or 0 <= directory[2].min() <= directory[2].max() < count, section)
            self._directories[section] = directory
        return self._directories[section]
