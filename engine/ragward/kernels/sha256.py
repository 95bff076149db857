"""Computes SHA-256 (FIPS 180-4) of many short texts side by side, one in each lane of the CPU's vectors."""

from math import isqrt

import numpy as np

from ragward.kernels.arrays import Bytes, BytesOut, Int64s, Int64sOut, UInt32sOut
from ragward.kernels.intrinsics import copy_bytes, load32, wide
from ragward.kernels.jit import helper, inlined_helper, kernel

LANES, BLOCK_BYTES = 32, 64

# The work array has rows of one word for each lane. A round makes two new words, `a` and `e`, and the other
# six words of the state are those of the three rounds before. The schedule has a word for each round.
_ROUNDS = 64
_A, _E, _SCHEDULE = 0, (4 + _ROUNDS) * LANES, 2 * (4 + _ROUNDS) * LANES
WORK_WORDS = _SCHEDULE + _ROUNDS * LANES


def _cube_root(number: int) -> int:
    root = 0
    for bit in reversed(range(number.bit_length() // 3 + 1)):
        root |= ((root | 1 << bit) ** 3 <= number) << bit
    return root


# The constants are the first 32 bits of the fractions of the roots of the first primes.
_PRIMES = [number for number in range(2, 312) if all(number % each for each in range(2, isqrt(number) + 1))]
_INITIAL = np.array([isqrt(prime << 64) % 2**32 for prime in _PRIMES[:8]], np.uint32)
_ADDENDS = np.array([_cube_root(prime << 96) % 2**32 for prime in _PRIMES], np.uint32)
_STATE_ROWS = np.array([start + row * LANES for start in (_A, _E) for row in (3, 2, 1, 0)])


@inlined_helper
def _rotated(word: int, by: int) -> int:
    return (word >> by | word << 32 - by) & 0xFFFFFFFF


@helper
def _compress(work: UInt32sOut) -> None:
    """Adds to each lane's state the block in the first 16 rows of its schedule."""
    for turn in range(_ROUNDS - 16):
        words = work[_SCHEDULE + turn * LANES :]
        for lane in range(LANES):
            early, late = wide(words[LANES + lane]), wide(words[14 * LANES + lane])
            total = wide(words[lane]) + wide(words[9 * LANES + lane])
            total += _rotated(early, 7) ^ _rotated(early, 18) ^ early >> 3
            total += _rotated(late, 17) ^ _rotated(late, 19) ^ late >> 10
            words[16 * LANES + lane] = total & 0xFFFFFFFF
    for turn in range(_ROUNDS):
        rows, addend = work[turn * LANES :], wide(_ADDENDS[turn])
        for lane in range(LANES):
            at = _A + lane
            a, b, c, d = (
                wide(rows[at + 3 * LANES]),
                wide(rows[at + 2 * LANES]),
                wide(rows[at + LANES]),
                rows[at],
            )
            at = _E + lane
            e, f, g, h = (
                wide(rows[at + 3 * LANES]),
                wide(rows[at + 2 * LANES]),
                wide(rows[at + LANES]),
                rows[at],
            )
            first = wide(h) + addend + wide(rows[_SCHEDULE + lane]) + (g ^ e & (f ^ g))
            first += _rotated(e, 6) ^ _rotated(e, 11) ^ _rotated(e, 25)
            first = wide(np.uint32(first & 0xFFFFFFFF))  # so that the compiler keeps to 32 bits
            second = (_rotated(a, 2) ^ _rotated(a, 13) ^ _rotated(a, 22)) + (a & b | c & (a | b))
            rows[_E + 4 * LANES + lane] = wide(d) + first & 0xFFFFFFFF
            rows[_A + 4 * LANES + lane] = first + second & 0xFFFFFFFF
    for start in (_A, _E):
        state = work[start:]
        for index in range(4 * LANES):
            state[index] = wide(state[index]) + wide(state[_ROUNDS * LANES + index]) & 0xFFFFFFFF


@inlined_helper
def _load_block(block: Bytes, column: UInt32sOut) -> None:
    for index in range(16):
        word = load32(block, 4 * index)
        swapped = (word & 0xFF) << 24 | (word & 0xFF00) << 8 | word >> 8 & 0xFF00 | word >> 24 & 0xFF
        column[_SCHEDULE + index * LANES] = swapped


@kernel
def hash_texts(
    data: Bytes,
    starts: Int64s,
    stops: Int64s,
    work: UInt32sOut,
    texts: Int64sOut,
    positions: Int64sOut,
    padded: BytesOut,
    digests: BytesOut,
) -> None:
    """Writes the first 16 bytes of each text's digest. A lane takes the next text as soon as it is free.

    The rest is scratch: `WORK_WORDS`, each lane's text and position in `data`, and one block.
    """
    for lane in range(LANES):
        texts[lane] = -1
    taken = done = 0
    while done < len(starts):
        for lane in range(LANES):
            column = work[lane:]
            if texts[lane] < 0 and taken < len(starts):
                texts[lane], positions[lane] = taken, starts[taken]
                taken += 1
                for index in range(8):
                    column[_STATE_ROWS[index]] = _INITIAL[index]
            text = texts[lane]
            if text >= 0:
                left = stops[text] - positions[lane]
                if left >= BLOCK_BYTES:
                    _load_block(data[positions[lane] :], column)
                else:
                    for index in range(BLOCK_BYTES):
                        padded[index] = 0
                    if left >= 0:
                        copy_bytes(padded, 0, data, positions[lane], left)
                        padded[left] = 0x80
                    _load_block(padded, column)
                    if left < BLOCK_BYTES - 8:
                        bits = 8 * (stops[text] - starts[text])
                        column[_SCHEDULE + 14 * LANES] = bits >> 32
                        column[_SCHEDULE + 15 * LANES] = bits & 0xFFFFFFFF
                positions[lane] += BLOCK_BYTES
        _compress(work)
        for lane in range(LANES):
            text = texts[lane]
            if text >= 0 and positions[lane] > stops[text] + 8:
                for index in range(16):
                    word = wide(work[(3 - index // 4) * LANES + lane])
                    digests[16 * text + index] = word >> 24 - 8 * (index % 4) & 0xFF
                texts[lane], done = -1, done + 1
