"""Turns a query into look-up tables, and scans 1-bit codes with them: see native/scan.h."""

import ctypes
import math
import os
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from ragward.kernels.arrays import Bytes, BytesOut, Float32s, Float32sOut, Int64s
from ragward.kernels.intrinsics import LANES, wide
from ragward.kernels.jit import helper
from ragward.model.checks import check_choice

# How many standard deviations of the estimator's error a bound lies above the estimate. A row that
# just belongs in the result is missed with probability 0.6%, and a better one less often.
CONFIDENCE = 2.5

_CODE_VARIANCE = 1 - 2 / math.pi  # what the signs of a randomly rotated unit vector leave unexplained
_TABLE_BYTES = 16


class ScanPath(NamedTuple):
    name: str
    address: int  # of the C function; 0 for the numba twin


def scan_paths() -> list[ScanPath]:
    """The scans that this machine can run, fastest first."""
    paths = []
    library = files("ragward.kernels") / "_scan.so"
    if library.is_file():
        find = ctypes.CDLL(str(library)).ragward_scan
        find.restype = ctypes.c_void_p
        paths = [ScanPath(name, find(name.encode())) for name in ("avx512", "avx2", "neon")]
    return [*(path for path in paths if path.address), ScanPath("numba", 0)]


@cache
def chosen_scan() -> ScanPath:
    paths = {path.name: path for path in scan_paths()}
    name = os.environ.get("RAGWARD_SCAN") or next(iter(paths))
    check_choice("RAGWARD_SCAN, on this machine,", name, tuple(paths))
    return paths[name]


@helper
def fill_tables(query: Float32s, length: float, tables: BytesOut, line: Float32sOut) -> None:
    """Quantises a centred and rotated query of this length, and sets `line[:2]`."""
    padded = len(query)
    largest = 1e-30
    for index in range(padded):
        largest = max(largest, abs(query[index]))
    step = largest / min(15, 0xFFFF // padded)
    per_step = 1 / step

    # An entry adds the levels of the dimensions in which a code's sign agrees with the query's.
    levels, lost = 0, 0.0
    for nibble in range(padded // 4):
        entries = gains = 0  # entries 0 to 7, a byte each, and what the fourth bit adds to each
        for bit, pattern in enumerate((0x0100010001000100, 0x0101000001010000, 0x0101010100000000, 0)):
            value = np.float64(query[4 * nibble + bit])
            level = min(int(abs(value) * per_step + 0.5), 15)
            levels += level
            lost += (abs(value) - level * step) ** 2
            gains = level if value > 0 else -level
            entries += gains * pattern + (0 if value > 0 else level * 0x0101010101010101)
        table = tables[nibble * _TABLE_BYTES :]
        for code in range(8):
            table[code] = entries >> 8 * code & 0xFF
            table[8 + code] = (entries >> 8 * code & 0xFF) + gains
    root = math.sqrt(padded)
    line[0] = 2 * step / root
    line[1] = (CONFIDENCE * math.sqrt(_CODE_VARIANCE * length**2 + lost) - levels * step) / root


@helper
def scan_blocks(
    codes: Bytes,
    factors: Float32s,
    mask: Int64s,
    tables: Bytes,
    line: Float32s,
    bounds: Float32sOut,
    peaks: Float32sOut,
) -> None:
    """The twin of the C scans, for machines without one."""
    code_bytes = len(tables) // (2 * _TABLE_BYTES)
    for block in range(len(mask)):
        peak = -math.inf
        if mask[block]:
            code = codes[block * code_bytes * LANES :]
            scales, offsets = factors[2 * block * LANES :], factors[(2 * block + 1) * LANES :]
            for lane in range(LANES):
                column = code[lane % 32 * 2 + lane // 32 :]
                total = 0
                for index in range(code_bytes):
                    byte = wide(column[index * LANES])
                    total += wide(tables[32 * index + (byte & 15)]) + wide(
                        tables[32 * index + 16 + (byte >> 4)]
                    )
                bound = (np.float32(total) * line[0] + line[1]) * scales[lane] + offsets[lane] + line[2]
                bounds[block * LANES + lane] = bound
                peak = max(peak, bound)
        peaks[block] = peak
