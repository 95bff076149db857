"""Caches the terms of tokens, so that few are stemmed twice, and finds the boosts of a query's terms.

A row of `spans` says where a token starts in `text`, and where it stops. Each token has two terms, which are
nearly always the same one. A slot of a cache holds a checksum and then a token's terms.
"""

from ragward.kernels.arrays import Bytes, Float64sOut, Int64s, Int64sOut, Table, TableOut
from ragward.kernels.hashing import xxh64
from ragward.kernels.intrinsics import multiply_add, wide
from ragward.kernels.jit import brief_kernel, helper

CACHE_COLUMNS = 3

_HYPHEN, _ZERO, _NINE, _FULL_STOP, _UNDERSCORE, _AT_SIGN = b"-09._@"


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


@brief_kernel
def boost_terms(
    text: Bytes, spans: Table, terms: Int64s, order: Int64s, distinct: Int64sOut, boosts: Float64sOut
) -> int:
    """Writes the distinct terms in ascending order, with their boosts, and returns how many there are.

    Token i has the terms at 2i and 2i + 1, which share its boost. `order` sorts `terms`.
    """
    count = 0
    for position in order:
        if count == 0 or distinct[count - 1] != terms[position]:
            distinct[count], boosts[count] = terms[position], 0
            count += 1
        boosts[count - 1] += _token_boost(text[spans[position // 2, 0] : spans[position // 2, 1]]) / 2
    return count
