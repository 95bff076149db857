"""Checks and normalises vectors, and encodes them at one bit a dimension (RaBitQ) and at four.

A vector x is split into its segment's centre c and a residual r, which is rotated at random. With b
the signs of the rotated residual as a unit vector, and a the cosine between the two,

    <x, q> = <r, q - c> + <r, c> + <c, q>      and      <r, q - c> ~ (|r| / a) <b, rotated(q - c)>

without bias. So a row stores b, the scale |r| / a and the offset <r, c>. Its fine code
rounds the rotated residual to 16 levels, whose step follows from the scale; that errs 7 times less.
"""

import math
from functools import cache
from hashlib import shake_256

import numpy as np

from ragward.kernels.arrays import Bytes, BytesOut, Float32s, Float32sOut, Matrix, MatrixOut, Table
from ragward.kernels.intrinsics import LANES
from ragward.kernels.jit import brief_kernel, helper, kernel, summing_helper

MAX_DIMENSIONS = 16384

# Cosines are whole multiples of 1 / COSINE_UNIT, so that the order of a sum never decides a tie.
COSINE_UNIT = 2**24

# The best step for 16 even levels is 0.3352 standard deviations, and a is close to sqrt(2 / pi).
FINE_STEP = 0.3352 * math.sqrt(2 / math.pi)  # times scale / sqrt(dimensions)

_ROUNDS = 3
_FLOAT32_ROUNDING = 2.0**-24  # the largest relative error


@cache
def rotation_for(dimensions: int) -> Table:
    """For each round and padded dimension, twice its source plus a sign bit. Stored codes depend on it."""
    padded = -(-dimensions // LANES) * LANES
    lots = np.frombuffer(shake_256(b"ragward rotation").digest(8 * _ROUNDS * padded), "<i8")
    lots = lots.reshape(_ROUNDS, padded)
    rotation: Table = np.argsort(lots, axis=1, kind="stable") * 2 + (lots & 1)
    return rotation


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


@helper
def rotate(rotation: Table, source: Float32sOut, target: Float32sOut) -> None:
    """Rotates vectors that lie side by side, dimension by dimension. `source` is overwritten.

    Each round shuffles the dimensions, flips signs, and applies Hadamard transforms of size 64.
    """
    padded = rotation.shape[1]
    width = len(source) // padded
    for turn in range(_ROUNDS):
        for dimension in range(padded):
            origin = rotation[turn, dimension]
            factor = np.float32(0.125 - 0.25 * (origin & 1))
            read, written = source[(origin >> 1) * width :], target[dimension * width :]
            for lane in range(width):
                written[lane] = read[lane] * factor
        span = len(target) // LANES
        while span < len(target):
            for start in range(0, len(target), 2 * span):
                upper, lower = target[start:], target[start + span :]
                for index in range(span):
                    upper[index], lower[index] = upper[index] + lower[index], upper[index] - lower[index]
            span *= 2
        source, target = target, source  # an odd number of rounds ends in the caller's target


@helper
def _level(steps: float) -> int:
    return int(min(max(steps + 8, 0.0), 15.0))


@summing_helper
def fine_dot(code: Bytes, query: Float32s) -> float:
    """The product of a fine code, in steps, and a rotated query."""
    second_half, total = query[len(code) :], np.float32(0)
    for index in range(len(code)):
        low, high = np.float32(np.int32(code[index] & 15)), np.float32(np.int32(code[index] >> 4))
        total += (low - np.float32(7.5)) * query[index] + (high - np.float32(7.5)) * second_half[index]
    return float(total)


@kernel
def encode(
    vectors: Matrix,
    rotation: Table,
    centres: MatrixOut,
    codes: BytesOut,
    factors: Float32sOut,
    fine_codes: BytesOut,
    scratch: MatrixOut,
) -> None:
    """Fills zeroed `codes` and `factors` in the layout of native/scan.h.

    A row of `fine_codes` has the first half of the dimensions in its low nibbles, the rest in the high.
    `centres` gets the padded centre, then the rotated one. `scratch` is two rows of 64 padded vectors.
    """
    rows, dimensions = vectors.shape
    padded = rotation.shape[1]
    centre, plain, rotated = centres[0], scratch[0], scratch[1]
    for row in range(rows):
        for dimension in range(dimensions):
            centre[dimension] += vectors[row, dimension]
    for dimension in range(padded):
        centre[dimension] /= rows
        plain[dimension] = centre[dimension]
    rotate(rotation, plain[:padded], centres[1])
    centre_square = dot(centre, centre)

    for block in range(-(-rows // LANES)):
        scales, offsets = factors[2 * block * LANES :], factors[(2 * block + 1) * LANES :]
        count = min(LANES, rows - block * LANES)
        for index in range(len(plain)):
            plain[index] = 0
        for lane in range(count):
            vector = vectors[block * LANES + lane]
            offsets[lane] = dot(vector, centre) - centre_square
            column = plain[lane % 32 * 2 + lane // 32 :]
            for dimension in range(dimensions):
                column[dimension * LANES] = vector[dimension] - centre[dimension]
        rotate(rotation, plain, rotated)

        squares, magnitudes = plain[:LANES], plain[LANES:]
        for index in range(2 * LANES):
            plain[index] = 0
        for dimension in range(padded):
            values = rotated[dimension * LANES :]
            code = codes[(block * padded + dimension) // 8 * LANES :]
            bit = np.uint8(1 << dimension % 8)
            for at in range(LANES):
                squares[at] += values[at] * values[at]
                magnitudes[at] += abs(values[at])
            for at in range(LANES):
                code[at] |= bit if values[at] > 0 else np.uint8(0)
        for lane in range(count):
            at = lane % 32 * 2 + lane // 32
            if magnitudes[at] > 0:
                scales[lane] = squares[at] * math.sqrt(padded) / magnitudes[at]
                per_step = np.float32(math.sqrt(padded) / (FINE_STEP * scales[lane]))
                fine = fine_codes[(block * LANES + lane) * padded // 2 :]
                low, high = rotated[at:], rotated[len(rotated) // 2 + at :]
                for byte in range(padded // 2):
                    fine[byte] = (
                        _level(low[byte * LANES] * per_step) | _level(high[byte * LANES] * per_step) << 4
                    )
