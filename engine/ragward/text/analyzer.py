"""Turns text into the terms of the lexical index.

A kernel finds the words. Each distinct one is then folded and stemmed once, and its term is the XXH64
of the result. Terms are stored, so any change to that mapping must raise `ANALYZER_VERSION`.

The collection's language picks the stemmer. Cyrillic, Greek and Arabic words, which a stemmer of another
script would leave alone, get the stemmer of that script's most used language.
"""

import re
import secrets
import threading
import unicodedata
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import Stemmer

from ragward.kernels.arrays import Bytes, Float64s, Int32s, Int64s, Table, UInt32s
from ragward.kernels.characters import NEWLINE, character_table
from ragward.kernels.tokens import FREQUENCY_BITS, MAX_FREQUENCY, MAX_ROWS, hash_lines, invert, tokenize
from ragward.model.checks import check_choice, check_integer
from ragward.text.cleaning import normalise
from ragward.text.column import buffers, offsets_of, slices

ANALYZER_VERSION = 1

_SEED = secrets.randbits(63)  # so that no text can be written to collide in the table of words
_WORDS_AT_A_TIME = 4096  # stemming holds the GIL
_REMEMBERED_STEMS = 2**19
_CACHED_WORDS, _CACHED_WORD_BYTES = 2**16, 64

_INVISIBLE = re.compile("[\u00ad\u034f\u200c\u200d\u2060\ufe00-\ufe0f\U000e0100-\U000e01ef]")
# Marks that writers leave out at will. A leading set scans fastest.
_ACCENTS = re.compile("[\u0300-\u036f](?<=[a-zα-ω].)[\u0300-\u036f]*")
_POINTS = re.compile(
    "[\u0301\u0308\u0591-\u05c7\u0640\u064b-\u0655\u0670]"
    "(?<!(?<![аеиоуыэюя])\u0301)"  # Cyrillic stress, but not the stroke of ѓ
    "(?<!(?<!е)\u0308)"  # the dots of ё, but not of ї
    "(?<![\u0648\u064a\u06c1\u06d2\u06d5]\u0654)"  # hamza on alef alone
)
_PLAIN_LETTERS = dict(zip("łøđðħŧıæœþیک", [*"loddhti", "ae", "oe", "th", *"يك"], strict=True))  # no marks

# A script's letters, and the Snowball languages that are written in it, the default first.
_SCRIPTS = {"а-џ": ("russian", "serbian"), "α-ω": ("greek",), "\u0621-\u064a": ("arabic", "persian")}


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


class _ThreadStemmer(threading.local):
    def __init__(self, language: str) -> None:
        self.stem = Stemmer.Stemmer(language, 0).stemWords
        self._others = [
            (re.compile(f"[{letters}].*"), Stemmer.Stemmer(languages[0], 0).stemWord)
            for letters, languages in _SCRIPTS.items()
            if language not in languages
        ]

    def stem_other_scripts(self, lines: str) -> str:
        """Stems each word from its first letter of such a script on."""
        for words, stem in self._others:
            lines = words.sub(lambda word: stem(word[0]) or word[0], lines)  # noqa: B023 (called at once)
        return lines


def check_language(language: object) -> None:
    check_choice("language", language, tuple(Stemmer.algorithms()))


class Analyzer:
    """Finds the terms of documents and queries in one Snowball language. It is thread-safe."""

    version = ANALYZER_VERSION

    def __init__(self, language: str = "english") -> None:
        check_language(language)
        self.language = language
        self._stemmer = _ThreadStemmer(language)
        self._known: dict[bytes, int] = {}
        self._stems = _stem_table(language)

    def query(self, text: str) -> tuple[Int64s, Float64s]:
        """Returns the distinct terms of any text, sorted, and how often each occurs."""
        encoded = normalise("NFC", text).encode(errors="replace")
        span = np.array((0, len(encoded)))
        words = _tokenize(np.frombuffer(encoded, np.uint8), span[:1], span[1:], len(encoded))
        term_of_word = self._cached_terms(words.spellings.tobytes().split())
        counts = dict.fromkeys(sorted(term_of_word), 0.0)
        for word in words.tokens.tolist():
            counts[term_of_word[word]] += 1
        return np.array([*counts], np.int64), np.array([*counts.values()], np.float64)

    def postings(
        self, data: Bytes, starts: Int64s, stops: Int64s, headings: pa.Array, heading_of_row: Int64s
    ) -> Postings:
        """Indexes rows of cleaned text. Row i is `headings[heading_of_row[i]]` and a span of `data`."""
        check_integer("the number of rows", len(starts), 0, MAX_ROWS)
        starts, stops, heading_of_row = (
            np.ascontiguousarray(array, np.int64) for array in (starts, stops, heading_of_row)
        )
        body = _tokenize(data, starts, stops, int((stops - starts).sum()))
        heading_data, bounds = buffers(headings)
        head = _tokenize(heading_data, bounds[:-1], bounds[1:], int(bounds[-1] - bounds[0]))

        body_terms, head_terms = self._all_terms(body.spellings), self._all_terms(head.spellings)
        terms, term_of_word = np.unique(np.concatenate([body_terms, head_terms]), return_inverse=True)
        rows = (body.tokens, body.offsets, head.tokens + len(body_terms), head.offsets, heading_of_row)
        numbers = term_of_word.astype(np.int32)

        sizes = np.zeros(len(terms), np.int64)
        invert(*rows, numbers, np.full(len(terms), -1, np.int32), sizes, np.empty(0, np.uint32))
        offsets = offsets_of(sizes)
        postings = np.empty(offsets[-1], np.uint32)
        invert(*rows, numbers, np.full(len(terms), -1, np.int32), offsets.copy(), postings)

        lengths = np.diff(body.offsets) + np.diff(head.offsets)[heading_of_row]
        used = sizes > 0  # a heading may have no rows
        return Postings(terms[used], offsets_of(sizes[used]), postings, lengths.astype(np.int32))

    def _cached_terms(self, words: list[bytes]) -> list[int]:
        known = self._known
        try:
            return [known[word] for word in words]
        except KeyError:
            terms: list[int] = self._terms(b"\n".join(words)).tolist()
        if len(known) >= _CACHED_WORDS:
            known.clear()
        known.update(pair for pair in zip(words, terms, strict=True) if len(pair[0]) <= _CACHED_WORD_BYTES)
        return terms

    def _all_terms(self, spellings: Bytes) -> Int64s:
        """Returns the term of each line. Stemming dominates a small batch, so terms are cached by word."""
        ends = np.flatnonzero(spellings == NEWLINE) + 1
        keys = np.empty(len(ends), np.int64)
        hash_lines(spellings, _SEED, keys)
        slots = keys & (len(self._stems) - 1)
        checks, remembered = self._stems.take(slots, axis=0).T
        terms: Int64s = remembered.copy()
        unknown = np.flatnonzero(checks != keys ^ terms)  # true also of a slot that another thread is writing
        starts = np.concatenate([[0], ends])
        for first in range(0, len(unknown), _WORDS_AT_A_TIME):
            words = unknown[first : first + _WORDS_AT_A_TIME]
            terms[words] = self._terms(
                buffers(slices(spellings, starts[words], ends[words]))[0][:-1].tobytes()
            )
            self._stems[slots[words]] = np.column_stack([keys[words] ^ terms[words], terms[words]])
        return terms

    def _terms(self, lines: bytes) -> Int64s:
        """Folds, stems and hashes the word on each line."""
        if lines.isascii():
            folded = lines.lower()
        else:
            folded = self._stemmer.stem_other_scripts(_fold(lines.decode())).encode()
        stems = self._stemmer.stem(folded.translate(None, b"-_").split(b"\n"))
        terms = np.empty(len(stems), np.int64)
        hash_lines(np.frombuffer(b"\n".join(stems), np.uint8), 0, terms)
        return terms


@cache
def _stem_table(language: str) -> Table:
    """Returns a language's cache of terms.

    A slot holds a word's hash XOR its term, then the term. Slots that were never written take no memory.
    """
    return np.zeros((_REMEMBERED_STEMS, 2), np.int64)


def _fold(text: str) -> str:
    """Removes differences of case and width, invisible marks, accents, and optional vowel points."""
    text = normalise("NFKD", _INVISIBLE.sub("", text)).casefold()
    for letter, plain in _PLAIN_LETTERS.items():
        text = text.replace(letter, plain)
    return unicodedata.normalize("NFC", _POINTS.sub("", _ACCENTS.sub("", text)))


def _tokenize(data: Bytes, starts: Int64s, stops: Int64s, size: int) -> _Words:
    """Splits spans of `size` bytes in all into words. Room that the kernel never writes costs nothing."""
    spellings, tokens = np.empty(5 * size, np.uint8), np.empty(size, np.int32)
    offsets = np.empty(len(starts) + 1, np.int64)
    bits = max(min(size, 2**15), min(size // 32, 2**20), 1).bit_length()
    while True:
        slots = np.zeros((1 << bits, 2), np.int64)
        words, spelled = tokenize(
            character_table(), data, starts, stops, _SEED, slots, spellings, tokens, offsets
        )
        if words >= 0:
            return _Words(spellings[:spelled], tokens[: offsets[-1]], offsets)
        bits += 2
