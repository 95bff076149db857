"""Places chunks in their documents' outlines, and decides how much of that the model sees."""

import re
from typing import Self

import numpy as np
import pyarrow as pa

from ragward.kernels.arrays import Int64s, Table
from ragward.kernels.chunking import BYTE_END, BYTE_START, CHUNK_COLUMNS, OWNER
from ragward.kernels.outline import FROM, HEADING, KIND, LABEL_FROM, LABEL_TO, LEVEL, TABLE, TO
from ragward.model.packing import SECTION_SEPARATOR
from ragward.text.chunking import split
from ragward.text.column import blanks, buffers, from_strings, slices, take
from ragward.text.structure import Structure, leads_of, plain_heading
from ragward.text.tokens import Count, count_all, cut_to_tokens

_NOMINAL_CHARACTERS = 1200  # stands in for the limit of a model that states none
_CLOSING_MARKS = re.compile(r"\s(?:#+|=+|\{#[^{}\s]*\})$|¶$")

Place = tuple[int, int, int]
"""A document, the last heading above a chunk, and the table that the chunk continues; -1 stands for none."""


class Outline:
    """The headings and tables of a column of documents.

    A title takes at most a quarter of the model's limit. So does a section, whose outermost headings are
    dropped first. A table's header takes what they leave of one half.
    """

    def __init__(
        self, content: pa.Array, blocks: Table, titles: pa.Array, limit: int | None, count: Count
    ) -> None:
        self.content, self.blocks, self._titles = content, blocks, titles
        self._limit, self._count = (limit, count) if limit else (_NOMINAL_CHARACTERS, _count_characters)
        self._headings, self._tables = (blocks[blocks[:, KIND] == kind] for kind in (HEADING, TABLE))
        self._sections, self._headers = self._all_sections(), self._labels(self._tables)
        self._encoded: dict[Place, str] = {}

    @classmethod
    def of(cls, text: str, name: str) -> Self:
        """Outlines one cleaned text, whose path or URL may tell its markup."""
        content = from_strings([text])
        _, blocks = split(content, _NOMINAL_CHARACTERS, 0, [name])
        return cls(content, blocks, blanks(1), None, _count_characters)

    def structures_of(self, spans: list[tuple[int, int]]) -> list[Structure]:
        """Returns the `Structure` of each span of bytes in the first document."""
        chunks = np.zeros((len(spans), CHUNK_COLUMNS), np.int64)
        chunks[:, [BYTE_START, BYTE_END]] = spans
        return list(map(Structure.decode, self.structures(chunks).to_pylist()))

    def structures(self, chunks: Table) -> pa.Array:
        """Returns the encoded `Structure` of each chunk."""
        if not (self._sections or self._headers):
            return blanks(len(chunks))
        places = list(zip(*(column.tolist() for column in self._places(chunks)), strict=True))
        numbers = {place: number for number, place in enumerate(dict.fromkeys(places))}
        self._encode([place for place in numbers if place not in self._encoded])
        distinct = from_strings([self._encoded[place] for place in numbers])
        return take(distinct, np.array([numbers[place] for place in places], np.int64))

    def leads(self, chunks: Table) -> pa.Array:
        """Returns what the embedder sees in front of each chunk."""
        return leads_of(self._titles, chunks[:, OWNER], self.structures(chunks))

    def _places(self, chunks: Table) -> tuple[Int64s, Int64s, Int64s]:
        owners, starts = chunks[:, OWNER], chunks[:, BYTE_START]
        # The only headings inside a chunk are those that open it.
        headings = np.searchsorted(self._headings[:, FROM], chunks[:, BYTE_END]) - 1
        headings[np.append(self._headings[:, FROM], -1)[headings] < buffers(self.content)[1][owners]] = -1
        tables = np.searchsorted(self._tables[:, LABEL_TO], starts, "right") - 1
        tables[np.append(self._tables[:, TO], -1)[tables] <= starts] = -1
        return np.where((headings < 0) & (tables < 0), -1, owners), headings, tables

    def _labels(self, blocks: Table) -> list[str]:
        if not len(blocks):
            return []
        labels = slices(buffers(self.content)[0], blocks[:, LABEL_FROM], blocks[:, LABEL_TO])
        return [label.strip() for label in labels.to_pylist()]

    def _all_sections(self) -> list[tuple[str, ...]]:
        """Returns, for each heading, the section that it opens."""
        owners = np.searchsorted(buffers(self.content)[1], self._headings[:, FROM], "right").tolist()
        levels, sections, last_owner = self._headings[:, LEVEL].tolist(), [], -1
        above: list[tuple[int, str]] = []
        for owner, level, label in zip(owners, levels, self._labels(self._headings), strict=True):
            above = [each for each in above if each[0] < level] if owner == last_owner else []
            above.append((level, plain_heading(_CLOSING_MARKS.sub("", label))))
            sections.append(tuple(name for _, name in above if name))
            last_owner = owner
        return sections

    def _encode(self, places: list[Place]) -> None:
        titles = [self._titles[owner].as_py() if owner >= 0 else "" for owner, _, _ in places]
        sections = [self._sections[heading] if heading >= 0 else () for _, heading, _ in places]
        # A title that is also the first heading is seen once.
        seen = [each[each[:1] == (title,) :] for title, each in zip(titles, sections, strict=True)]
        texts = list(dict.fromkeys(SECTION_SEPARATOR.join(each) for each in seen if each))
        tokens = dict(zip(texts, count_all(texts, self._count), strict=True))
        for place, title, section, headings in zip(places, titles, sections, seen, strict=True):
            prefix = SECTION_SEPARATOR.join(headings)
            if prefix and tokens[prefix] > self._limit // 4:
                prefix = self._innermost(headings)
            header = self._headers[place[2]] if place[2] >= 0 else ""
            if header:
                prefix = "\n".join(filter(None, [prefix, self._fitted_header(header, title, prefix)]))
            self._encoded[place] = Structure(prefix, section, header).encode()

    def _innermost(self, headings: tuple[str, ...]) -> str:
        """Drops the outermost headings until the rest fits. The last one is cut instead."""
        for first in range(1, len(headings) - 1):
            if self._count([text := SECTION_SEPARATOR.join(headings[first:])])[0] <= self._limit // 4:
                return text
        return cut_to_tokens(headings[-1], self._limit // 4, self._count).rstrip()

    def _fitted_header(self, header: str, title: str, prefix: str) -> str:
        above = "".join(f"{line}\n" for line in (title, prefix) if line)

        def count(texts: list[str]) -> list[int]:
            return list(self._count([f"{above}{text}\n" for text in texts]))

        return cut_to_tokens(header, self._limit // 2, count).rstrip()


def _count_characters(texts: list[str]) -> list[int]:
    return list(map(len, texts))
