"""Caches the terms of tokens, so that few are stemmed twice, and finds the boosts of a query's terms.

A row of `spans` says where a token starts in `text`, and where it stops. Each token has two terms, which are
nearly always the same one. A slot of a cache holds a checksum and then a token's terms.
"""

from ragward.kernels.arrays import Bytes, BytesOut, Float64sOut, Int64s, Int64sOut, Table, TableOut
from ragward.kernels.hashing import xxh64
from ragward.kernels.intrinsics import copy_bytes, multiply_add, wide
from ragward.kernels.jit import brief_kernel, helper

CACHE_COLUMNS = 3

_HYPHEN, _ZERO, _NINE, _FULL_STOP, _UNDERSCORE, _AT_SIGN, _NEWLINE = b"-09._@\n"


@helper
def _checksum(token_hash: int, term: int, second: int) -> int:
    return multiply_add(second, 3, token_hash ^ term)


@brief_kernel
def read_cached_terms(
    cache: Table, seed: int, text: Bytes, spans: Table, hashes: Int64sOut, terms: TableOut, missing: Int64sOut
) -> int:
    """Writes each token's hash, and its terms if the cache has them. Lists the others in `missing`.

    Returns how many are missing. The length of `cache` is a power of two.
    """
    for index in range(len(spans)):  # apart from the look-ups, so that their cache misses overlap
        hashes[index] = xxh64(text, spans[index, 0], spans[index, 1], seed)
    count = 0
    for index in range(len(spans)):
        slot = cache[hashes[index] & (len(cache) - 1)]
        terms[index, 0], terms[index, 1] = slot[1], slot[2]
        if slot[0] != _checksum(hashes[index], terms[index, 0], terms[index, 1]):
            missing[count] = index
            count += 1
    return count


@brief_kernel
def cache_terms(cache: TableOut, hashes: Int64s, terms: Table) -> None:
    """Stores the terms of the tokens with these hashes, in place of whatever their slots held."""
    for index in range(len(hashes)):
        slot, term, second = cache[hashes[index] & (len(cache) - 1)], terms[index, 0], terms[index, 1]
        slot[0], slot[1], slot[2] = _checksum(hashes[index], term, second), term, second


@helper
def _token_boost(token: Bytes) -> float:
    """Returns a half for hyphenated prose, whose words also count one by one, and otherwise 1."""
    is_hyphenated = False
    for byte in token:
        if _ZERO <= byte <= _NINE or wide(byte) in (_FULL_STOP, _UNDERSCORE, _AT_SIGN):
            return 1.0
        is_hyphenated |= byte == _HYPHEN
    return 0.5 if is_hyphenated else 1.0


@helper
def _hash_line(lines: Bytes, start: int) -> tuple[int, int]:
    """Returns the term of the stem on a line, and where the next line starts."""
    stop = start
    while stop < len(lines) and lines[stop] != _NEWLINE:
        stop += 1
    return xxh64(lines, start, stop, 0), stop + 1


@helper
def _sort(terms: Int64sOut, boosts: Float64sOut) -> None:
    """Sorts terms with their boosts, by Shell's method."""
    gap = len(terms)
    while gap > 1:
        gap = gap // 3 + 1 if gap > 2 else 1
        for index in range(gap, len(terms)):
            at, term, boost = index, terms[index], boosts[index]
            while at >= gap and terms[at - gap] > term:
                terms[at], boosts[at] = terms[at - gap], boosts[at - gap]
                at -= gap
            terms[at], boosts[at] = term, boost


@brief_kernel
def find_unstemmed(
    cache: Table, seed: int, text: Bytes, bounds: Int64s, tokens: TableOut, lines: BytesOut
) -> int:
    """Looks up the tokens of a query, and writes each that the cache lacks on a line of its own.

    Token i lies between `bounds[2 * i]` and the next bound. `tokens` gets a row for each, which has its hash
    and its slot of the cache. Returns the number of bytes that the lines need, even if they did not fit.
    """
    for index in range(len(tokens)):  # in a loop of their own, so that their cache misses overlap
        tokens[index, 0] = xxh64(text, bounds[2 * index], bounds[2 * index + 1], seed)
        for column in range(CACHE_COLUMNS):
            tokens[index, 1 + column] = cache[tokens[index, 0] & (len(cache) - 1), column]
    size = 0
    for index in range(len(tokens)):
        if tokens[index, 1] != _checksum(tokens[index, 0], tokens[index, 2], tokens[index, 3]):
            length = bounds[2 * index + 1] - bounds[2 * index]
            if size + length < len(lines):
                copy_bytes(lines, size, text, bounds[2 * index], length)
                lines[size + length] = _NEWLINE
            size += length + 1
    return size


@brief_kernel
def boost_terms(
    cache: TableOut,
    text: Bytes,
    bounds: Int64s,
    tokens: Table,
    stems: Bytes,
    plain_stems: Bytes,
    terms: Int64sOut,
    boosts: Float64sOut,
) -> int:
    """Writes a query's distinct terms in ascending order, with their boosts, and returns how many there are.

    It follows `find_unstemmed`, is given the two stems of each of its lines, and caches their terms. The
    outputs have room for two terms of each token, which share its boost.
    """
    next_stem = next_plain_stem = 0
    for index in range(len(tokens)):
        token_hash, term, second = tokens[index, 0], tokens[index, 2], tokens[index, 3]
        if tokens[index, 1] != _checksum(token_hash, term, second):
            term, next_stem = _hash_line(stems, next_stem)
            second, next_plain_stem = _hash_line(plain_stems, next_plain_stem)
            slot = token_hash & (len(cache) - 1)
            cache[slot, 0], cache[slot, 1], cache[slot, 2] = _checksum(token_hash, term, second), term, second
        terms[2 * index], terms[2 * index + 1] = term, second
        boosts[2 * index] = boosts[2 * index + 1] = (
            _token_boost(text[bounds[2 * index] : bounds[2 * index + 1]]) / 2
        )
    _sort(terms, boosts)
    count = 0
    for index in range(len(terms)):
        if count and terms[count - 1] == terms[index]:
            boosts[count - 1] += boosts[index]
        else:
            terms[count], boosts[count] = terms[index], boosts[index]
            count += 1
    return count
