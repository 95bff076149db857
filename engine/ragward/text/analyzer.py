"""Turns text into the terms of the lexical index.

A kernel finds the tokens. Each distinct one is then folded and stemmed once, and its term is the XXH64 of
the result. A word whose stem depends on its accents has a second term, for the word typed without them.
Terms are stored, so any change to them must raise `ANALYZER_VERSION`, and migrate PostgreSQL and Qdrant.
"""

import re
import secrets
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ragward.kernels.arrays import Bytes, Float64s, Int32s, Int64s, Table, UInt32s
from ragward.kernels.characters import NEWLINE, character_table
from ragward.kernels.tokens import FREQUENCY_BITS, MAX_FREQUENCY, MAX_ROWS, hash_lines, invert, tokenize
from ragward.kernels.words import BOUNDS_PER_BYTE, find_tokens
from ragward.model.checks import check_integer
from ragward.text.cleaning import normalise
from ragward.text.column import buffers, offsets_of, slices
from ragward.text.stemming import WordStemmer, check_language

ANALYZER_VERSION = 2

_SEED = secrets.randbits(63)  # so that no text can be written to collide in the table of words
_WORDS_AT_A_TIME = 4096  # stemming holds the GIL
_REMEMBERED_STEMS = 2**19
_CACHED_WORDS, _CACHED_WORD_BYTES = 2**16, 64
_HYPHEN, _CODE = ord("-"), re.compile(rb"[0-9._@]")


class ForwardIndex(NamedTuple):
    """The terms of each row. Row i has `terms[offsets[i]:offsets[i + 1]]`, in ascending order."""

    offsets: Int64s
    terms: Int64s
    frequencies: Bytes  # how often each of `terms` occurs in its row


class Postings(NamedTuple):
    """An inverted index of some rows. Term i has `postings[offsets[i]:offsets[i + 1]]`."""

    terms: Int64s  # sorted and distinct
    offsets: Int64s
    postings: UInt32s  # row << 8 | frequency, with a term's rows ascending
    lengths: Int32s  # the tokens of each row, its heading's included

    def by_row(self) -> ForwardIndex:
        """Returns the same postings grouped by row, for stores that build their own inverted index."""
        row_ids = self.postings >> FREQUENCY_BITS
        order = np.argsort(row_ids, kind="stable")
        return ForwardIndex(
            offsets=offsets_of(np.bincount(row_ids, minlength=len(self.lengths))),
            terms=np.repeat(self.terms, np.diff(self.offsets))[order],
            frequencies=(self.postings[order] & MAX_FREQUENCY).astype(np.uint8),
        )


class _Words(NamedTuple):
    spellings: Bytes  # each distinct word, followed by a newline
    tokens: Int32s  # for each token, the number of its word
    offsets: Int64s  # where each span's tokens start


class Analyzer:
    """Finds the terms of documents and queries in one language. It is thread-safe."""

    version = ANALYZER_VERSION

    def __init__(self, language: str = "english") -> None:
        check_language(language)
        self.language = language
        self._stemmer = WordStemmer(language)
        self._known: dict[bytes, tuple[int, int]] = {}
        self._stems = _stem_table(language)

    def query(self, text: str) -> tuple[Int64s, Float64s]:
        """Returns the distinct terms of any text, sorted, and what each weighs: 1 for each occurrence.

        A word that has two terms shares its weight between them. Hyphenated words count one by one, so their
        whole weighs only a half, unless a digit or other punctuation makes it a code.
        """
        encoded = normalise("NFC", text).encode(errors="replace")
        tokens = [encoded[start:stop] for start, stop in token_spans(encoded)]
        weights: dict[int, float] = {}
        for token, (term, second) in zip(tokens, self.terms_of(tokens), strict=True):
            weight = 0.5 if _HYPHEN in token and not _CODE.search(token) else 1.0
            if term != second:
                weight /= 2
                weights[second] = weights.get(second, 0.0) + weight
            weights[term] = weights.get(term, 0.0) + weight
        terms = sorted(weights)
        return np.array(terms, np.int64), np.array([weights[term] for term in terms], np.float64)

    def terms_of(self, tokens: list[bytes]) -> list[tuple[int, int]]:
        """Returns the two terms of each token, which are the same unless its stem depends on its accents."""
        known = self._known
        try:
            return [known[token] for token in tokens]
        except KeyError:
            distinct = list(set(tokens))
        found = dict(zip(distinct, map(tuple, self._terms(b"\n".join(distinct)).tolist()), strict=True))
        if len(known) >= _CACHED_WORDS:
            known.clear()
        known.update(pair for pair in found.items() if len(pair[0]) <= _CACHED_WORD_BYTES)
        return [found[token] for token in tokens]

    def postings(
        self, data: Bytes, starts: Int64s, stops: Int64s, headings: pa.Array, heading_of_row: Int64s
    ) -> Postings:
        """Indexes rows of cleaned text. Row i is `headings[heading_of_row[i]]` and a span of `data`."""
        check_integer("the number of rows", len(starts), 0, MAX_ROWS)
        starts, stops, heading_of_row = (
            np.ascontiguousarray(array, np.int64) for array in (starts, stops, heading_of_row)
        )
        body = _tokenize(data, starts, stops)
        heading_data, bounds = buffers(headings)
        head = _tokenize(heading_data, bounds[:-1], bounds[1:])

        body_terms, head_terms = self._all_terms(body.spellings), self._all_terms(head.spellings)
        terms, numbers = _numbered(np.concatenate([body_terms, head_terms]))
        rows = (body.tokens, body.offsets, head.tokens + len(body_terms), head.offsets, heading_of_row)

        sizes = np.zeros(len(terms), np.int64)
        invert(*rows, numbers, np.full(len(terms), -1, np.int32), sizes, np.empty(0, np.uint32))
        offsets = offsets_of(sizes)
        postings = np.empty(offsets[-1], np.uint32)
        invert(*rows, numbers, np.full(len(terms), -1, np.int32), offsets.copy(), postings)

        lengths = np.diff(body.offsets) + np.diff(head.offsets)[heading_of_row]
        used = sizes > 0  # a heading may have no rows
        return Postings(terms[used], offsets_of(sizes[used]), postings, lengths.astype(np.int32))

    def _all_terms(self, spellings: Bytes) -> Table:
        """Returns the two terms of each line. Stemming dominates a small batch, so they are cached."""
        ends = np.flatnonzero(spellings == NEWLINE) + 1
        keys = np.empty(len(ends), np.int64)
        hash_lines(spellings, _SEED, keys)
        slots = keys & (len(self._stems) - 1)
        remembered = self._stems.take(slots, axis=0)
        terms: Table = remembered[:, 1:]
        # A slot that another thread is writing fails the check too.
        unknown = np.flatnonzero(remembered[:, 0] != _checksums(keys, terms))
        starts = np.concatenate([[0], ends])
        if len(unknown) > _WORDS_AT_A_TIME:  # grouped by script, most groups skip most of the folding
            unknown = unknown[np.maximum.reduceat(spellings, starts[:-1])[unknown].argsort(kind="stable")]
        for first in range(0, len(unknown), _WORDS_AT_A_TIME):
            words = unknown[first : first + _WORDS_AT_A_TIME]
            lines = buffers(slices(spellings, starts[words], ends[words]))[0][:-1].tobytes()
            terms[words] = found = self._terms(lines)
            self._stems[slots[words]] = np.column_stack([_checksums(keys[words], found), found])
        return terms

    def _terms(self, lines: bytes) -> Table:
        """Folds, stems and hashes the word on each line."""
        terms = np.empty((2, lines.count(b"\n") + 1), np.int64)
        for stems, hashes in zip(self._stemmer.stems(lines), terms, strict=True):
            hash_lines(np.frombuffer(stems, np.uint8), 0, hashes)
        return terms.T


def token_spans(text: bytes) -> Iterator[tuple[int, int]]:
    """Returns where each token of UTF-8 text starts and stops. Tokens overlap, and are in no order."""
    bounds = np.empty(BOUNDS_PER_BYTE * len(text), np.int64)
    count = find_tokens(character_table(), np.frombuffer(text, np.uint8), 0, len(text), bounds)
    numbers = iter(bounds[:count].tolist())
    return zip(numbers, numbers, strict=True)


@cache
def _stem_table(language: str) -> Table:
    """Returns a language's cache of terms.

    A slot holds a checksum, then a word's two terms. Slots that were never written take no memory.
    """
    return np.zeros((_REMEMBERED_STEMS, 3), np.int64)


def _checksums(keys: Int64s, terms: Table) -> Int64s:
    return (keys ^ terms[:, 0]) + 3 * terms[:, 1]


def _numbered(pairs: Table) -> tuple[Int64s, Int32s]:
    """Returns the distinct terms of these pairs, sorted, and each pair as two positions among them."""
    differing = np.flatnonzero(pairs[:, 0] != pairs[:, 1])  # the rest are sorted only once
    terms, positions = np.unique(np.concatenate([pairs[:, 0], pairs[differing, 1]]), return_inverse=True)
    numbers = positions[: len(pairs)].astype(np.int32).repeat(2)
    numbers[2 * differing + 1] = positions[len(pairs) :]
    return terms, numbers


def _tokenize(data: Bytes, starts: Int64s, stops: Int64s) -> _Words:
    """Splits spans into words. Room that the kernel never writes costs nothing."""
    sizes = stops - starts
    size, bounds = int(sizes.sum()), np.empty(BOUNDS_PER_BYTE * int(sizes.max(initial=0)), np.int64)
    offsets = np.empty(len(starts) + 1, np.int64)
    bits = max(min(size, 2**15), min(size // 32, 2**20), 1).bit_length()
    room = size
    while True:
        slots = np.zeros((1 << bits, 2), np.int64)
        spellings, tokens = np.empty(4 * room, np.uint8), np.empty(room, np.int32)
        words, spelled = tokenize(
            character_table(), data, starts, stops, _SEED, bounds, slots, spellings, tokens, offsets
        )
        if words >= 0:
            return _Words(spellings[:spelled], tokens[: offsets[-1]], offsets)
        bits, room = bits + 2, min(2 * room, 4 * size)  # that is enough for any text
