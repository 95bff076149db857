"""Turns a query into look-up tables, and scans 1-bit codes with them. native/scan.h has the layout."""

import ctypes
import math
import os
from functools import cache
from importlib.resources import files
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ragward.kernels.arrays import Bytes, BytesOut, Float32s, Float32sOut, Int64s
from ragward.kernels.intrinsics import wide
from ragward.kernels.jit import helper
from ragward.kernels.segments import BLOCK_ROWS
from ragward.kernels.structs import array_of, struct
from ragward.model.checks import check_choice

# How many standard deviations of the estimator's error a bound lies above the estimate. A row that
# just belongs in the result is missed with probability 0.6%, and a better one less often.
CONFIDENCE = 2.5

_CODE_VARIANCE = 1 - 2 / math.pi  # what the signs of a randomly rotated unit vector leave unexplained
TABLE_BYTES = 16


@struct
class ScanQuery(NamedTuple):
    """What turns a row's sum of table entries into its bound. It is `scan_query` in native/scan.h."""

    slope: np.float32
    intercept: np.float32
    centroid_dot: np.float32


ScanQueries = Annotated[NDArray[Any], array_of(ScanQuery, writable=True)]


class ScanPath(NamedTuple):
    """One implementation of the scan."""

    name: str
    pointer: int  # to the C function; 0 for `scan_blocks`


def scan_paths() -> list[ScanPath]:
    """Returns the scans that this machine can run, fastest first."""
    paths = []
    library = files("ragward.kernels") / "_scan.so"
    if library.is_file():
        find = ctypes.CDLL(str(library)).ragward_scan
        find.restype = ctypes.c_void_p
        paths = [ScanPath(name, find(name.encode())) for name in ("avx512", "avx2", "neon")]
    return [*(path for path in paths if path.pointer), ScanPath("numba", 0)]


@cache
def chosen_scan() -> ScanPath:
    """Returns the scan that RAGWARD_SCAN names, or else the fastest."""
    paths = {path.name: path for path in scan_paths()}
    name = os.environ.get("RAGWARD_SCAN") or next(iter(paths))
    check_choice("RAGWARD_SCAN, on this machine,", name, tuple(paths))
    return paths[name]


@helper
def fill_tables(query: Float32s, norm: float, tables: BytesOut) -> tuple[float, float]:
    """Quantises a query's rotated residual into tables. Returns the slope and intercept of a `ScanQuery`."""
    padded = len(query)
    largest = 1e-30
    for index in range(padded):
        largest = max(largest, abs(query[index]))
    step = largest / min(15, 0xFFFF // padded)
    per_step = 1 / step

    # A level is a dimension's quantised magnitude. A table covers four dimensions, and its entry n adds the
    # levels of those whose sign in the query agrees with their bit of n. Entries 0 to 7 are summed at once,
    # as the bytes of one integer; `pattern` has a 1 in each byte whose index has the dimension's bit.
    levels, lost = 0, 0.0
    for nibble in range(padded // 4):
        entries = signed_level = 0
        for bit, pattern in enumerate((0x0100010001000100, 0x0101000001010000, 0x0101010100000000, 0)):
            value = np.float64(query[4 * nibble + bit])
            level = min(int(abs(value) * per_step + 0.5), 15)
            levels += level
            lost += (abs(value) - level * step) ** 2
            signed_level = level if value > 0 else -level
            entries += signed_level * pattern + (0 if value > 0 else level * 0x0101010101010101)
        table = tables[nibble * TABLE_BYTES :]
        for code in range(8):
            table[code] = entries >> 8 * code & 0xFF
            table[8 + code] = (entries >> 8 * code & 0xFF) + signed_level  # that of the fourth dimension
    root = math.sqrt(padded)
    margin = CONFIDENCE * math.sqrt(_CODE_VARIANCE * norm**2 + lost)
    return 2 * step / root, (margin - levels * step) / root


@helper
def scan_blocks(
    codes: Bytes,
    factors: Float32s,
    bitmap: Int64s,
    tables: Bytes,
    scan_query: ScanQueries,
    bounds: Float32sOut,
    block_max: Float32sOut,
) -> None:
    """Does what the C scans do, for machines that have none. `scan_query` has one element."""
    query = scan_query[0]
    code_bytes = len(tables) // (2 * TABLE_BYTES)
    for block in range(len(bitmap)):
        highest = -math.inf
        if bitmap[block]:
            code = codes[block * code_bytes * BLOCK_ROWS :]
            scales, offsets = factors[2 * block * BLOCK_ROWS :], factors[(2 * block + 1) * BLOCK_ROWS :]
            for lane in range(BLOCK_ROWS):
                column = code[lane % 32 * 2 + lane // 32 :]
                total = 0
                for index in range(code_bytes):
                    byte = wide(column[index * BLOCK_ROWS])
                    total += wide(tables[32 * index + (byte & 15)]) + wide(
                        tables[32 * index + 16 + (byte >> 4)]
                    )
                residual_dot = (np.float32(total) * query.slope + query.intercept) * scales[lane]
                bound = residual_dot + offsets[lane] + query.centroid_dot
                bounds[block * BLOCK_ROWS + lane] = bound
                highest = max(highest, bound)
        block_max[block] = highest
