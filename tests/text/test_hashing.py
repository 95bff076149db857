"""The hashes against `xxhash`, and each compiled intrinsic against its Python body."""

import numpy as np
import pytest
import xxhash
from hypothesis import given
from hypothesis import strategies as st
from numba import njit

from ragward.kernels import intrinsics as i
from ragward.kernels.hashing import CHECKSUM_BLOCK, checksum_blocks, lower_bound, xxh64
from ragward.kernels.tokens import hash_lines

DATA = np.random.default_rng(0).integers(0, 256, 3 * CHECKSUM_BLOCK, np.uint8)
words = st.integers(-(2**63), 2**63 - 1) | st.sampled_from([0, -1, -(2**63), 2**63 - 1])


def expected(data, seed=0):
    return int.from_bytes(xxhash.xxh64_digest(bytes(data), seed % 2**64), signed=True)


@njit
def call_xxh64(data, at, stop, seed):
    return xxh64(data, at, stop, seed)


@njit
def call_lower_bound(hashes, wanted):
    return lower_bound(hashes, wanted)


def arithmetic(a, b, c, by):
    bits = (i.popcount(a), i.trailing_zeros(a), i.without_lowest_bit(a), i.multiply_add(a, b, c))
    return (*bits, i.shift_left(a, by), i.shift_right(a, by), i.rotate_left(a, max(by, 1)))


def memory(data, values, at, low, high, target):
    i.copy_bytes(target, 1, data, at, low)
    loads = (i.wide(data[at]), i.load32(data, at), i.load64(data, at))
    bitmaps = (i.bytes_between(data, at, low, high), i.bytes_equal(data, at, 0))
    return (*loads, *bitmaps, i.at_least(values, at, float(low)))


def lanes(values, bitmap, amount):
    i.add_where(values, bitmap, amount)
    return i.highest(values, 0), i.highest(values, 1)


compiled_lanes = njit(lanes)
compiled_arithmetic, compiled_memory = njit(arithmetic), njit(memory)


@pytest.mark.parametrize("seed", [0, 1, -1, 2**63 - 1, -(2**63)])
def test_xxh64_is_right_at_every_length(seed):
    for size in range(130):
        assert call_xxh64(DATA, 3, 3 + size, seed) == expected(DATA[3 : 3 + size], seed)


@pytest.mark.parametrize("size", [0, 1, CHECKSUM_BLOCK, 2 * CHECKSUM_BLOCK + 37])
def test_each_block_has_its_own_checksum(size):
    blocks = [DATA[:size][at : at + CHECKSUM_BLOCK] for at in range(0, size, CHECKSUM_BLOCK)]
    checksums = np.empty(len(blocks), np.int64)
    checksum_blocks(DATA[:size], checksums)
    assert checksums.tolist() == list(map(expected, blocks))


def test_each_line_has_its_own_hash():
    lines = [b"", b"one", b"", "报销".encode() * 9, b""]
    hashes = np.empty(len(lines), np.int64)
    hash_lines(np.frombuffer(b"\n".join(lines), np.uint8), 0, hashes)
    assert hashes.tolist() == list(map(expected, lines))


@given(st.lists(words, max_size=60), words)
def test_lower_bound_agrees_with_binary_search_however_hashes_are_spread(values, other):
    hashes = np.sort(np.array(values * 2, np.int64))
    for wanted in [*values, other]:
        assert call_lower_bound(hashes, wanted) == np.searchsorted(hashes, wanted)


@given(words, words, words, st.integers(0, 63))
def test_compiled_arithmetic_is_as_defined(a, b, c, by):
    assert compiled_arithmetic(a, b, c, by) == arithmetic(a, b, c, by)


@given(st.integers(0, 1000), st.tuples(st.integers(0, 255), st.integers(0, 255)).map(sorted))
def test_compiled_loads_and_copies_are_as_defined(at, bounds):
    values = np.where(DATA % 7 == 0, np.nan, DATA).astype(np.float32)
    targets = np.zeros((2, 300), np.uint8)
    assert compiled_memory(DATA, values, at, *bounds, targets[0]) == memory(
        DATA, values, at, *bounds, targets[1]
    )
    assert targets[0].tolist() == targets[1].tolist()


@given(words, st.integers(-300, 300), st.sampled_from([0.5, -7.0, 1e12, -np.inf]))
def test_compiled_sums_and_maxima_are_as_defined(bitmap, shift, amount):
    ours, theirs = np.tile(DATA[:65].astype(np.float32) + shift, (2, 1))
    assert compiled_lanes(ours, bitmap, np.float32(amount)) == lanes(theirs, bitmap, np.float32(amount))
    assert ours.tolist() == theirs.tolist()
