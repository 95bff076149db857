"""Hashes by which a file's text or a table's rows are known again after they have left the store."""

import heapq
import re
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple
from zlib import crc32

from ragward.model.identity import key_of

_WORD = re.compile(r"\w{1,12}")  # the bound divides scripts that have no spaces
SAMPLED_MARKS, _SAMPLED_PIECES = 128, 24
FEWEST_SHARED = 3  # fewer pieces or rows are shared by chance


class Fingerprint(NamedTuple):
    """One shared mark shows the same content. Many shared pieces suggest an edited version of it."""

    marks: frozenset[str] = frozenset()  # of a file's whole text, or of each row's id and text
    pieces: frozenset[int] = frozenset()  # of every three words in a row, or of each row's text

    @property
    def hashes(self) -> frozenset[str | int]:
        return self.marks | self.pieces

    def sample(self) -> "Fingerprint":
        """Returns a part that is small enough to keep. The lowest hashes are spread over the content."""
        marks, pieces = (
            heapq.nsmallest(SAMPLED_MARKS, self.marks),
            heapq.nsmallest(_SAMPLED_PIECES, self.pieces),
        )
        return Fingerprint(frozenset(marks), frozenset(pieces))

    def without(self, other: "Fingerprint") -> "Fingerprint":
        return Fingerprint(self.marks - other.marks, self.pieces - other.pieces)

    def is_in(self, whole: "Fingerprint") -> bool:
        return not self.marks.isdisjoint(whole.marks)

    def is_mostly_in(self, whole: "Fingerprint") -> bool:
        return len(self.pieces & whole.pieces) >= max(FEWEST_SHARED, len(self.pieces) / 2)


def pieces_of(texts: Iterable[str]) -> frozenset[int]:
    return frozenset(crc32(phrase.encode()) for phrase in _phrases(texts))


def phrases_of(texts: Iterable[str], pieces: Container[int]) -> list[str]:
    """Returns the words of the texts that these pieces are hashes of."""
    return sorted({phrase for phrase in _phrases(texts) if crc32(phrase.encode()) in pieces})


def _phrases(texts: Iterable[str]) -> Iterator[str]:
    for text in texts:
        words = _WORD.findall(text.casefold())
        yield from map(" ".join, zip(words, words[1:], words[2:], strict=False))


def of_rows(rows: Iterable[tuple[str, str]], among: Fingerprint | None = None) -> Fingerprint:
    """Takes each row's id and digest. With `among`, it keeps only what that has too, and so stays small."""
    marks, pieces = set[str](), set[int]()
    for id, digest in rows:
        mark, piece = key_of(digest + id)[:6].hex(), int(digest[:12], 16)
        if among is None or mark in among.marks:
            marks.add(mark)
        if among is None or piece in among.pieces:
            pieces.add(piece)
    return Fingerprint(frozenset(marks), frozenset(pieces))


def union(fingerprints: list[Fingerprint]) -> Fingerprint:
    return Fingerprint(
        frozenset(mark for each in fingerprints for mark in each.marks),
        frozenset(piece for each in fingerprints for piece in each.pieces),
    )
