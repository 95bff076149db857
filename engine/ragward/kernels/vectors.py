"""Checks and normalises vectors, and encodes them at one bit a dimension (RaBitQ) and at four.

A vector x is split into its segment's centroid c and a residual r, which is rotated at random. With b
the signs of the rotated residual as a unit vector, and a the cosine between the two,

    <x, q> = <r, q - c> + <r, c> + <c, q>      and      <r, q - c> ~ (|r| / a) <b, rotated(q - c)>

without bias. So a row stores b as its code, and two factors: the scale |r| / a and the offset <r, c>. Its
fine code rounds the rotated residual to 16 levels, whose step follows from the scale. Its standard error
is a seventh of the 1-bit code's.
"""

import math
from functools import cache
from hashlib import shake_256
from typing import NamedTuple

import numpy as np

from ragward.kernels.arrays import (
    BytesOut,
    Float32s,
    Float32sOut,
    Float64s,
    Matrix,
    MatrixOut,
    Table,
)
from ragward.kernels.jit import brief_kernel, helper, inlined_helper, kernel, summing_helper
from ragward.kernels.segments import BLOCK_ROWS
from ragward.kernels.structs import read_only

MAX_DIMENSIONS = 16384

# Cosines are whole multiples of 1 / COSINE_UNIT, so that the order of a sum never decides a tie.
COSINE_UNIT = 2**24

# The best step for 16 even levels is 0.3352 standard deviations, and a is close to sqrt(2 / pi).
FINE_STEP = 0.3352 * math.sqrt(2 / math.pi)  # times scale / sqrt(dimensions)

_ROUNDS, _HADAMARD_SIZE = 3, 64
_FLOAT32_ROUNDING = 2.0**-24  # the largest relative error


class Codes(NamedTuple):
    """The sections of a segment that are derived from its vectors."""

    centroids: MatrixOut  # two rows: the padded centroid, and the rotated one
    codes: BytesOut  # laid out as in native/scan.h, like `factors`
    factors: Float32sOut
    fine_codes: BytesOut  # a row's low nibbles hold the first half of its dimensions, the high ones the rest


class EncodeScratch(NamedTuple):
    """The block at hand. Its vectors lie side by side, a dimension at a time, in the order of the codes."""

    residuals: Float32sOut  # 64 padded vectors, which `rotate` uses up
    rotated: Float32sOut
    squares: Float32sOut  # for each vector, the sum of its squares
    magnitudes: Float32sOut  # for each vector, the sum of its absolute values
    per_step: Float32sOut  # for each vector, the steps of its fine code in one unit
    fine_codes: BytesOut


def padded_dimensions(dimensions: int) -> int:
    """Returns the number of dimensions after the rotation."""
    return -(-dimensions // _HADAMARD_SIZE) * _HADAMARD_SIZE


@cache
def rotation_for(dimensions: int) -> Table:
    """Returns the fixed random shuffles and signs of `rotate`. Stored codes depend on them.

    For each round and padded dimension, it holds twice the dimension to read from, plus 1 to flip its sign.
    """
    padded = padded_dimensions(dimensions)
    random = np.frombuffer(shake_256(b"ragward rotation").digest(8 * _ROUNDS * padded), "<i8")
    random = random.reshape(_ROUNDS, padded)
    rotation: Table = np.argsort(random, axis=1, kind="stable") * 2 + (random & 1)
    return read_only(rotation)


@summing_helper
def dot(left: Float32s, right: Float32s) -> float:
    total = 0.0
    for index in range(len(left)):
        total += np.float64(left[index]) * np.float64(right[index])
    return total


@brief_kernel
def normalise(vectors: Matrix, unit: MatrixOut) -> int:
    """Scales rows to length 1. A row that is zero or not finite becomes zero. Returns how many did.

    A row that rounding leaves short is lengthened by the most that it can have lost. Stores cap cosines
    at 1, so a row's cosine with itself is exactly 1.
    """
    unusable = 0
    for row in range(len(vectors)):
        source, target = vectors[row], unit[row]
        square = dot(source, source)
        if 0 < square < math.inf:
            factor = 1 / math.sqrt(square)
            for index in range(len(source)):
                target[index] = np.float64(source[index]) * factor
            if dot(target, target) < 1 - 0.25 / COSINE_UNIT:
                for index in range(len(source)):
                    target[index] = np.float64(source[index]) * factor * (1 + _FLOAT32_ROUNDING)
        else:
            for index in range(len(source)):
                target[index] = 0
            unusable += 1
    return unusable


@inlined_helper
def rotate(rotation: Table, width: int, source: Float32sOut, target: Float32sOut) -> None:
    """Rotates `width` vectors that lie side by side, dimension by dimension. `source` is overwritten.

    Each round shuffles the dimensions, flips signs, and applies Hadamard transforms of size 64. It is inlined
    so that the compiler knows the width.
    """
    padded = rotation.shape[1]
    for turn in range(_ROUNDS):
        for dimension in range(padded):
            origin = rotation[turn, dimension]
            factor = np.float32(0.125 - 0.25 * (origin & 1))
            read, written = source[(origin >> 1) * width :], target[dimension * width :]
            for lane in range(width):
                written[lane] = read[lane] * factor
        span = len(target) // _HADAMARD_SIZE
        while span < len(target):
            for start in range(0, len(target), 2 * span):
                upper, lower = target[start:], target[start + span :]
                for index in range(span):
                    upper[index], lower[index] = upper[index] + lower[index], upper[index] - lower[index]
            span *= 2
        source, target = target, source  # an odd number of rounds ends in the caller's target


@helper
def _fill_fine_codes(rotated: Float32s, per_step: Float32s, codes: BytesOut) -> None:
    """Rounds a block's rotated residuals to 16 levels. Its vectors lie side by side in both arrays."""
    lowest, middle, highest = np.float32(0), np.float32(8), np.float32(15)
    for first in range(0, len(codes), BLOCK_ROWS):
        low, high, code = rotated[first:], rotated[len(codes) + first :], codes[first:]
        for at in range(BLOCK_ROWS):
            low_level = np.int32(min(max(low[at] * per_step[at] + middle, lowest), highest))
            high_level = np.int32(min(max(high[at] * per_step[at] + middle, lowest), highest))
            code[at] = low_level | high_level << 4


def encode(vectors: Matrix, centroid: Float64s) -> Codes:
    """Returns the codes and factors of some unit vectors, relative to the centroid of their segment."""
    rotation = rotation_for(vectors.shape[1])
    padded, blocks = rotation.shape[1], -(-len(vectors) // BLOCK_ROWS)
    encoded = Codes(
        centroids=np.zeros((2, padded), np.float32),
        codes=np.zeros(blocks * BLOCK_ROWS * padded // 8, np.uint8),
        factors=np.zeros(blocks * 2 * BLOCK_ROWS, np.float32),
        fine_codes=np.zeros(len(vectors) * padded // 2, np.uint8),
    )
    encoded.centroids[0, : len(centroid)] = centroid
    scratch = EncodeScratch(
        residuals=np.empty(BLOCK_ROWS * padded, np.float32),
        rotated=np.empty(BLOCK_ROWS * padded, np.float32),
        squares=np.empty(BLOCK_ROWS, np.float32),
        magnitudes=np.empty(BLOCK_ROWS, np.float32),
        per_step=np.empty(BLOCK_ROWS, np.float32),
        fine_codes=np.empty(BLOCK_ROWS * padded // 2, np.uint8),
    )
    _encode(vectors, rotation, encoded, scratch)
    return encoded


@helper
def _position(lane: int) -> int:
    """Returns where a block's row lies among its 64, in the order of native/scan.h."""
    return lane % 32 * 2 + lane // 32


@kernel
def _encode(vectors: Matrix, rotation: Table, encoded: Codes, scratch: EncodeScratch) -> None:
    rows, dimensions = vectors.shape
    padded = rotation.shape[1]
    codes, factors, fine_codes = encoded.codes, encoded.factors, encoded.fine_codes
    centroid, residuals, rotated = encoded.centroids[0], scratch.residuals, scratch.rotated
    squares, magnitudes = scratch.squares, scratch.magnitudes
    for dimension in range(padded):
        residuals[dimension] = centroid[dimension]
    rotate(rotation, 1, residuals[:padded], encoded.centroids[1])
    centroid_square = dot(centroid, centroid)

    for block in range(-(-rows // BLOCK_ROWS)):
        scales, offsets = factors[2 * block * BLOCK_ROWS :], factors[(2 * block + 1) * BLOCK_ROWS :]
        count = min(BLOCK_ROWS, rows - block * BLOCK_ROWS)
        for index in range(len(residuals)):
            residuals[index] = 0
        for lane in range(count):
            vector = vectors[block * BLOCK_ROWS + lane]
            offsets[lane] = dot(vector, centroid) - centroid_square
            column = residuals[_position(lane) :]
            for dimension in range(dimensions):
                column[dimension * BLOCK_ROWS] = vector[dimension] - centroid[dimension]
        rotate(rotation, BLOCK_ROWS, residuals, rotated)

        for at in range(BLOCK_ROWS):
            squares[at] = magnitudes[at] = 0
        for dimension in range(padded):
            values = rotated[dimension * BLOCK_ROWS :]
            code = codes[(block * padded + dimension) // 8 * BLOCK_ROWS :]
            bit = np.uint8(1 << dimension % 8)
            for at in range(BLOCK_ROWS):
                squares[at] += values[at] * values[at]
                magnitudes[at] += abs(values[at])
            for at in range(BLOCK_ROWS):
                code[at] |= bit if values[at] > 0 else np.uint8(0)
        for lane in range(BLOCK_ROWS):
            at = _position(lane)
            scratch.per_step[at] = 0
            if lane < count and magnitudes[at] > 0:
                scales[lane] = squares[at] * math.sqrt(padded) / magnitudes[at]
                scratch.per_step[at] = math.sqrt(padded) / (FINE_STEP * scales[lane])
        _fill_fine_codes(rotated, scratch.per_step, scratch.fine_codes)
        for lane in range(count):
            fine = fine_codes[(block * BLOCK_ROWS + lane) * padded // 2 :]
            column_bytes = scratch.fine_codes[_position(lane) :]
            for byte in range(padded // 2):
                fine[byte] = column_bytes[byte * BLOCK_ROWS]
