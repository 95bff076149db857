"""Computes XXH64, for terms and for checksums, and searches sorted hashes."""

from ragward.kernels.arrays import Bytes, Int64s, Int64sOut, Table, TableOut
from ragward.kernels.intrinsics import load32, load64, multiply_add, rotate_left, shift_right, wide
from ragward.kernels.jit import helper, kernel

CHECKSUM_BLOCK = 4096  # the bytes of a file that one checksum covers

_PRIME_1 = 0x9E3779B185EBCA87 - 2**64
_PRIME_2 = 0xC2B2AE3D27D4EB4F - 2**64
_PRIME_3 = 0x165667B19E3779F9
_PRIME_4 = 0x85EBCA77C2B2AE63 - 2**64
_PRIME_5 = 0x27D4EB2F165667C5


@helper
def _round(state: int, word: int) -> int:
    return multiply_add(rotate_left(multiply_add(word, _PRIME_2, state), 31), _PRIME_1, 0)


@helper
def xxh64(data: Bytes, at: int, stop: int, seed: int) -> int:
    size = stop - at
    if size >= 32:
        b = multiply_add(1, seed, _PRIME_2)
        a, c, d = multiply_add(1, b, _PRIME_1), seed, multiply_add(-1, _PRIME_1, seed)
        while at + 32 <= stop:
            a, b = _round(a, load64(data, at)), _round(b, load64(data, at + 8))
            c, d = _round(c, load64(data, at + 16)), _round(d, load64(data, at + 24))
            at += 32
        state = multiply_add(1, rotate_left(a, 1), rotate_left(b, 7))
        state = multiply_add(1, state, multiply_add(1, rotate_left(c, 12), rotate_left(d, 18)))
        for lane in (a, b, c, d):
            state = multiply_add(state ^ _round(0, lane), _PRIME_1, _PRIME_4)
    else:
        state = multiply_add(1, seed, _PRIME_5)
    state = multiply_add(1, state, size)
    while at + 8 <= stop:
        state = multiply_add(rotate_left(state ^ _round(0, load64(data, at)), 27), _PRIME_1, _PRIME_4)
        at += 8
    if at + 4 <= stop:
        state ^= multiply_add(load32(data, at), _PRIME_1, 0)
        state = multiply_add(rotate_left(state, 23), _PRIME_2, _PRIME_3)
        at += 4
    while at < stop:
        state = multiply_add(rotate_left(state ^ multiply_add(wide(data[at]), _PRIME_5, 0), 11), _PRIME_1, 0)
        at += 1
    state = multiply_add(state ^ shift_right(state, 33), _PRIME_2, 0)
    state = multiply_add(state ^ shift_right(state, 29), _PRIME_3, 0)
    return state ^ shift_right(state, 32)


@kernel
def checksum_blocks(data: Bytes, checksums: Int64sOut) -> None:
    for block in range(len(checksums)):
        start = block * CHECKSUM_BLOCK
        checksums[block] = xxh64(data, start, min(start + CHECKSUM_BLOCK, len(data)), 0)


@helper
def lower_bound(hashes: Int64s, wanted: int) -> int:
    """Returns the first index in sorted `hashes` that is not below `wanted`.

    Hashes are spread evenly, so the search starts where `wanted` should be and gallops from there.
    """
    return lower_bound_near(hashes, wanted, expected_index(hashes, wanted))


@helper
def expected_index(hashes: Int64s, wanted: int) -> int:
    """Returns where a hash would be if sorted `hashes` were evenly spaced."""
    return ((wanted >> 33) + (1 << 30)) * len(hashes) >> 31


@helper
def lower_bound_near(hashes: Int64s, wanted: int, guess: int) -> int:
    """Returns `lower_bound`, in fewer steps the nearer it is to a guess from 0 to `len(hashes)`."""
    low = high = guess
    step = 4
    while low > 0 and hashes[low - 1] >= wanted:
        low, high = max(low - step, 0), low
        step *= 2
    while high < len(hashes) and hashes[high] < wanted:
        low, high = high, min(high + step, len(hashes))
        step *= 2
    while low < high:
        middle = (low + high) >> 1
        if hashes[middle] < wanted:
            low = middle + 1
        else:
            high = middle
    return low


@helper
def find_key(highs: Int64s, lows: Int64s, high: int, low: int) -> int:
    """Returns the index of a 128-bit key among keys sorted by their high halves, or -1."""
    index = lower_bound(highs, high)
    while index < len(highs) and highs[index] == high:
        if lows[index] == low:
            return index
        index += 1
    return -1


@kernel
def find_keys(directory: Table, wanted: Table, matches: TableOut) -> int:
    """Joins two key directories: rows of sorted high halves, low halves and values.

    Each wanted key that is there gets a row of `matches`: its value in `wanted`, then in `directory`. Returns
    how many did.
    """
    highs, lows = directory[0], directory[1]
    walk = 16 * wanted.shape[1] > len(highs)  # cheaper than a search for each of so many
    count = at = 0
    for index in range(wanted.shape[1]):
        high = wanted[0, index]
        if walk:
            while at < len(highs) and highs[at] < high:
                at += 1
        else:
            at = lower_bound(highs, high)
        match = at
        while match < len(highs) and highs[match] == high:
            if lows[match] == wanted[1, index]:
                matches[count, 0], matches[count, 1] = wanted[2, index], directory[2, match]
                count += 1
                break
            match += 1
    return count
