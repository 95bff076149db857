"""Turns text into the terms of the lexical index.

A kernel finds the tokens. Each distinct one is then folded and stemmed once, and its term is the XXH64 of
the result. A word whose stem depends on its accents has a second term, for the word typed without them.
Terms are stored, so any change to them must raise `ANALYZER_VERSION`, and migrate PostgreSQL and Qdrant.
"""

import secrets
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ragward.kernels.arrays import Bytes, Float64s, Int32s, Int64s, Table, UInt32s
from ragward.kernels.characters import NEWLINE, character_table
from ragward.kernels.chunking import gather
from ragward.kernels.terms import CACHE_COLUMNS, boost_terms, cache_terms, find_unstemmed, read_cached_terms
from ragward.kernels.tokens import FREQUENCY_BITS, MAX_FREQUENCY, MAX_ROWS, hash_lines, invert, tokenize
from ragward.kernels.words import BOUNDS_PER_BYTE, find_tokens
from ragward.model.checks import check_integer
from ragward.model.threads import ThreadPool, usable_cores
from ragward.text.cleaning import normalise
from ragward.text.column import buffers, offsets_of, slices
from ragward.text.stemming import WordStemmer, check_language

ANALYZER_VERSION = 2
SHARD_BYTES = 2**20  # the least text that is worth a thread

_SEED = secrets.randbits(63)  # so that no text can be written to collide in the table of words
_WORDS_AT_A_TIME = 4096  # stemming holds the GIL
_WORDS_IN_ANY_ORDER = 128
_CACHE_SLOTS = {"document": 2**19, "query": 2**17}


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
    spellings: Bytes  # each distinct word once
    spans: Table  # where each word starts and stops in `spellings`
    tokens: UInt32s  # for each token, the number of its word
    offsets: Int64s  # where each span's tokens start


_NO_WORDS = _Words(
    np.empty(0, np.uint8), np.empty((0, 2), np.int64), np.empty(0, np.uint32), np.zeros(1, np.int64)
)


class Analyzer:
    """Finds the terms of documents and queries in one language. It is thread-safe."""

    version = ANALYZER_VERSION

    def __init__(self, language: str = "english") -> None:
        check_language(language)
        self.language = language
        self._stemmer = WordStemmer(language)
        # They are apart, so that the time a query takes says nothing of the words in others' documents.
        self._document_cache = _term_cache(language, "document")
        self._query_cache = _term_cache(language, "query")

    def query(self, text: str) -> tuple[Int64s, Float64s]:
        """Returns the distinct terms of any text, sorted, and the boost of each: 1 for each occurrence.

        A word that has two terms shares its boost between them. `e-mail` gives its two words and the whole.
        Such a whole has a boost of a half, or of 1 if it holds a digit, `.`, `_` or `@`.
        """
        data = np.frombuffer(normalise("NFC", text).encode(errors="replace"), np.uint8)
        cache, bounds = self._query_cache, np.empty(BOUNDS_PER_BYTE * len(data), np.int64)
        room = find_tokens(character_table(), data, 0, len(data), bounds)  # two terms for each token
        tokens, lines = np.empty((room // 2, 1 + CACHE_COLUMNS), np.int64), np.empty(2 * len(data), np.uint8)
        while (size := find_unstemmed(cache, _SEED, data, bounds, tokens, lines)) > len(lines):
            lines = np.empty(size, np.uint8)
        stems = plain_stems = lines
        if size:
            written, plain = self._stemmer.stems(lines[: size - 1].tobytes())
            stems = np.frombuffer(written, np.uint8)
            plain_stems = stems if plain is written else np.frombuffer(plain, np.uint8)
        terms, boosts = np.empty(room, np.int64), np.empty(room)
        count = boost_terms(cache, data, bounds, tokens, stems, plain_stems, terms, boosts)
        return terms[:count], boosts[:count]

    def terms_of(self, text: Bytes, spans: Table) -> Table:
        """Returns the two terms of each of a document's tokens.

        They are the same unless the token's stem depends on its accents.
        """
        return self._cached_terms(self._document_cache, text, spans)

    def postings(
        self, data: Bytes, starts: Int64s, stops: Int64s, headings: pa.Array, heading_of_row: Int64s
    ) -> Postings:
        """Indexes rows of cleaned text. Row i is `headings[heading_of_row[i]]` and a span of `data`."""
        check_integer("the number of rows", len(starts), 0, MAX_ROWS)
        starts, stops, heading_of_row = (
            np.ascontiguousarray(array, np.int64) for array in (starts, stops, heading_of_row)
        )
        body, body_terms = self._words_in_shards(data, starts, stops)
        heading_data, bounds = buffers(headings)
        head = _tokenize(heading_data, bounds[:-1], bounds[1:])

        head_terms = self.terms_of(head.spellings, head.spans) if len(head.spans) else body_terms[:0]
        terms, numbers = _numbered(np.concatenate([body_terms, head_terms]))
        rows = (body.tokens, body.offsets, head.tokens + len(body_terms), head.offsets, heading_of_row)

        sizes = np.zeros(len(terms), np.int64)
        invert(*rows, numbers, np.full(len(terms), -1, np.int32), sizes, np.empty(0, np.uint32))
        offsets = offsets_of(sizes)
        postings = np.empty(offsets[-1], np.uint32)
        invert(*rows, numbers, np.full(len(terms), -1, np.int32), offsets.copy(), postings)

        lengths = body.offsets[1:] - body.offsets[:-1]
        if len(head_terms):
            lengths += np.diff(head.offsets)[heading_of_row]
            terms, offsets = terms[sizes > 0], offsets_of(sizes[sizes > 0])  # a heading may have no rows
        return Postings(terms, offsets, postings, lengths.astype(np.int32))

    def _words_in_shards(self, data: Bytes, starts: Int64s, stops: Int64s) -> tuple[_Words, Table]:
        """Returns the tokens of some spans, and the terms of the words that those are numbers of.

        Much text is tokenized in shards on the cores that are to spare. Each shard numbers its own words.
        """
        worthwhile = int((stops - starts).sum()) // SHARD_BYTES if len(data) > SHARD_BYTES else 0
        if worthwhile < 2 or (shards := min(worthwhile, usable_cores() - 1)) < 2:
            words = _tokenize(data, starts, stops)
            return words, self.terms_of(words.spellings, words.spans)
        tokens, counts, terms = [], [], list[Table]()
        with ThreadPool(shards, "ragward-tokenize") as pool:
            spans = np.array_split(starts, shards), np.array_split(stops, shards)
            for words in pool.map(partial(_tokenize, data), *spans):
                tokens.append(words.tokens + sum(map(len, terms)))
                counts.append(np.diff(words.offsets))
                terms.append(self.terms_of(words.spellings, words.spans))
        joined = _NO_WORDS._replace(tokens=np.concatenate(tokens), offsets=offsets_of(np.concatenate(counts)))
        return joined, np.concatenate(terms)

    def _cached_terms(self, cache: Table, text: Bytes, spans: Table) -> Table:
        hashes, missing = np.empty(len(spans), np.int64), np.empty(len(spans), np.int64)
        terms = np.empty((len(spans), 2), np.int64)
        if not (count := read_cached_terms(cache, _SEED, text, spans, hashes, terms, missing)):
            return terms
        for tokens in _by_script(text, spans, missing[:count]):
            terms[tokens] = found = self._terms(_lines(text, spans.take(tokens, axis=0)))
            cache_terms(cache, hashes[tokens], found)
        return terms

    def _terms(self, lines: bytes) -> Table:
        """Folds, stems and hashes the word on each line."""
        terms = np.empty((2, lines.count(b"\n") + 1), np.int64)
        stems, plain_stems = self._stemmer.stems(lines)
        hash_lines(np.frombuffer(stems, np.uint8), 0, terms[0])
        if plain_stems == stems:
            terms[1] = terms[0]
        else:
            hash_lines(np.frombuffer(plain_stems, np.uint8), 0, terms[1])
        return terms.T.copy()


def token_spans(text: Bytes) -> Table:
    """Returns where each token of UTF-8 text starts and stops. Tokens overlap, and are in no order."""
    bounds = np.empty(BOUNDS_PER_BYTE * len(text), np.int64)
    return bounds[: find_tokens(character_table(), text, 0, len(text), bounds)].reshape(-1, 2)


def _lines(text: Bytes, spans: Table) -> bytes:
    """Returns the tokens with a newline between each two."""
    if len(spans) <= _WORDS_IN_ANY_ORDER:
        view = text.data
        return b"\n".join([view[start:stop] for start, stop in spans.tolist()])
    starts, sizes = spans[:, 0].copy(), spans[:, 1] - spans[:, 0]
    offsets = offsets_of(sizes + 1)
    gather(text, starts, sizes, offsets, lines := np.full(offsets[-1] - 1, NEWLINE, np.uint8))
    return lines.tobytes()


def _by_script(text: Bytes, spans: Table, tokens: Int64s) -> list[Int64s]:
    """Cuts tokens into batches for the stemmer. Those of one script go together, and skip most folding."""
    if len(tokens) <= _WORDS_IN_ANY_ORDER:
        return [tokens]
    data, offsets = buffers(slices(text, *spans[tokens].T))
    highest = np.maximum.reduceat(data, offsets[:-1])
    ascii_words = int(np.count_nonzero(highest < 0x80))
    cuts = [*range(0, ascii_words, _WORDS_AT_A_TIME), *range(ascii_words, len(tokens), _WORDS_AT_A_TIME)]
    return np.split(tokens[highest.argsort(kind="stable")], cuts[1:])


@cache
def _term_cache(language: str, purpose: str) -> Table:
    """Returns a language's cache for one purpose. Slots that were never written take no memory."""
    return np.zeros((_CACHE_SLOTS[purpose], CACHE_COLUMNS), np.int64)


def _numbered(pairs: Table) -> tuple[Int64s, UInt32s]:
    """Returns the distinct terms of these pairs, sorted, and each pair as two positions among them."""
    differing = np.flatnonzero(pairs[:, 0] != pairs[:, 1])  # the rest are sorted only once
    listed = np.concatenate([pairs[:, 0], pairs[differing, 1]])
    order, is_first = listed.argsort(), np.ones(len(listed), bool)
    ordered, positions = listed[order], np.empty(len(listed), np.uint32)
    np.not_equal(ordered[1:], ordered[:-1], out=is_first[1:])
    positions[order] = is_first.cumsum() - 1
    numbers = positions[: len(pairs)].repeat(2)
    numbers[2 * differing + 1] = positions[len(pairs) :]
    return ordered[is_first], numbers


def _tokenize(data: Bytes, starts: Int64s, stops: Int64s) -> _Words:
    """Splits spans into words. Room that the kernel never writes costs nothing."""
    sizes = stops - starts
    if not (size := int(sizes.sum())):
        return _NO_WORDS._replace(offsets=np.zeros(len(starts) + 1, np.int64))
    bounds = np.empty(BOUNDS_PER_BYTE * int(sizes.max()), np.int64)
    keys, offsets = np.empty(len(bounds) // 2, np.int64), np.empty(len(starts) + 1, np.int64)
    bits = max(min(size, 2**15), min(size // 32, 2**20), 1).bit_length()
    room = size
    while True:
        slots = np.zeros((1 << bits, 2), np.int64)
        spellings, tokens = np.empty(4 * room, np.uint8), np.empty(room, np.uint32)
        spans = np.empty((len(slots) // 2, 2), np.int64)
        words = tokenize(
            character_table(),
            data,
            starts,
            stops,
            _SEED,
            bounds,
            keys,
            slots,
            spellings,
            spans,
            tokens,
            offsets,
        )
        if words >= 0:
            return _Words(spellings, spans[:words], tokens[: offsets[-1]], offsets)
        bits, room = bits + 2, min(2 * room, 4 * size)  # that is enough for any text
