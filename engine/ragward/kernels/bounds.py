"""Probable upper bounds on a row's cosine: a loose one from its code, and a tight one from its fine code."""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ragward.kernels.arrays import (
    Bytes,
    BytesOut,
    Float32s,
    Float32sOut,
    Int16s,
    Int16sOut,
    Int64s,
    Table,
)
from ragward.kernels.intrinsics import as_array, call_c, nibble_dot, wide
from ragward.kernels.jit import helper, inlined_helper
from ragward.kernels.scan import TABLE_BYTES, ScanQueries, ScanQuery, fill_tables, scan_blocks
from ragward.kernels.segments import BLOCK_ROWS, Segments
from ragward.kernels.structs import array_of, dtype_of, struct
from ragward.kernels.vectors import FINE_STEP, dot, padded_dimensions, rotate

# The mean squared error of the best uniform quantiser with 16 levels, for a unit Gaussian. Estimates shrink
# by that share, which `fine_bound` undoes. A wide fine bound costs little, so it lies four standard
# deviations above its estimate and adds next to no misses.
_FINE_LOSS = 0.01154
_FINE_MARGIN = 4 * math.sqrt(_FINE_LOSS * 2 / math.pi)
_ROUNDING_SLACK = 1e-5
_TABLES_BYTES = TABLE_BYTES // 4  # for each dimension, since a table covers four
_MAX_LEVEL = 4095  # so that `nibble_dot` stays within 32 bits at any width


@struct
class FineQuery(NamedTuple):
    """What turns the `nibble_dot` of a row and the query into a bound, in one segment."""

    slope: np.float32
    intercept: np.float32
    margin: np.float32
    per_alignment: np.float32  # what turns an estimate into the cosine of the two residuals
    centroid_dot: np.float32  # the dot product of the query and the segment's centroid


class QueryForms(NamedTuple):
    """The forms that a query takes, to be compared with codes. They may be larger than it needs."""

    floats: Float32sOut  # room for the rotated query, and for its residual in one segment
    # The others have an element or a range for each segment that has codes.
    tables: BytesOut
    scan_queries: ScanQueries
    levels: Int16sOut  # the rotated residual, in whole steps
    fine_queries: Annotated[NDArray[Any], array_of(FineQuery, writable=True)]

    @staticmethod
    def allocate(segments: int, dimensions: int) -> "QueryForms":
        padded = padded_dimensions(dimensions)
        return QueryForms(
            floats=np.empty(2 * padded, np.float32),
            tables=np.empty(segments * padded * _TABLES_BYTES, np.uint8),
            scan_queries=np.empty(segments, dtype_of(ScanQuery)),
            levels=np.empty(segments * padded, np.int16),
            fine_queries=np.empty(segments, dtype_of(FineQuery)),
        )


@helper
def fill_levels(residual: Float32s, norm: float, levels: Int16sOut) -> tuple[float, float, float, float]:
    """Quantises a query's rotated residual. Returns the first four fields of a `FineQuery`."""
    largest, total = np.float32(1e-30), 0
    for value in residual:
        largest = max(largest, abs(value))
    half, quarter = len(residual) // 2, len(residual) // 4
    for nibble in range(4):  # in the order in which `nibble_dot` reads a fine code
        values, target = residual[nibble % 2 * half + nibble // 2 :], levels[nibble * quarter :]
        for index in range(quarter):
            target[index] = np.rint(values[2 * index] * (_MAX_LEVEL / largest))
            total += wide(target[index])
    root = math.sqrt(len(residual))
    slope = float(largest) / _MAX_LEVEL * FINE_STEP / (1 - _FINE_LOSS) / root
    per_alignment = 1 / (norm * math.sqrt(2 / math.pi)) if norm > 0 else 0.0
    return slope, -7.5 * total * slope, _FINE_MARGIN * norm / root, per_alignment


@helper
def fill_forms(segments: Segments, query: Float32s, rotation: Table, forms: QueryForms) -> None:
    padded = rotation.shape[1]
    rotated, residual = forms.floats[:padded], forms.floats[padded : 2 * padded]
    for index in range(padded):
        residual[index] = query[index] if index < len(query) else 0
    rotate(rotation, 1, residual, rotated)
    for number in range(len(segments)):
        centroids = as_array(segments[number].vectors.centroids, np.float32)
        if len(centroids):
            for index in range(padded):
                residual[index] = rotated[index] - centroids[padded + index]
            norm = math.sqrt(dot(residual, residual))
            scan_query, fine = forms.scan_queries[number], forms.fine_queries[number]
            tables = forms.tables[number * padded * _TABLES_BYTES :][: padded * _TABLES_BYTES]
            levels = forms.levels[number * padded :]
            scan_query.slope, scan_query.intercept = fill_tables(residual, norm, tables)
            fine.slope, fine.intercept, fine.margin, fine.per_alignment = fill_levels(residual, norm, levels)
            scan_query.centroid_dot = fine.centroid_dot = dot(query, centroids) + _ROUNDING_SLACK


@inlined_helper
def scan(
    pointer: int,
    forms: QueryForms,
    number: int,
    padded: int,
    codes: Bytes,
    factors: Float32s,
    bitmap: Int64s,
    bounds: Float32sOut,
    block_max: Float32sOut,
) -> None:
    """Bounds some blocks of a segment's codes, with the scan of a `ScanPath`. See native/scan.h."""
    tables = forms.tables[number * padded * _TABLES_BYTES :][: padded * _TABLES_BYTES]
    query = forms.scan_queries[number:]
    if pointer:
        call_c(pointer, codes, factors, bitmap, len(bitmap), padded // 8, tables, query, bounds, block_max)
    else:
        scan_blocks(codes, factors, bitmap, tables, query, bounds, block_max)


@inlined_helper
def fine_bound(
    fine_codes: Bytes, factors: Float32s, row: int, levels: Int16s, fine: FineQuery, margin: bool
) -> float:
    """Returns an upper bound on the cosine of one row of some `Codes`, or without `margin` an estimate.

    The 16 levels clip a row's largest values, which are those that count for a query that points the same
    way. `alignment` estimates the cosine of the two residuals. The margin grows with its fourth power, to
    twice the usual size at 1. That curve is empirical: it keeps the recall of near-duplicates.
    """
    size, at = len(levels) // 2, scale_index(row)
    residual_dot = nibble_dot(fine_codes[row * size : (row + 1) * size], levels) * fine.slope + fine.intercept
    if margin:
        alignment = max(float(residual_dot), 0.0) * fine.per_alignment
        residual_dot += fine.margin * math.sqrt(1 + 3 * alignment**4)
    return float(factors[at] * residual_dot + factors[at + BLOCK_ROWS] + fine.centroid_dot)


@inlined_helper
def scale_index(row: int) -> int:
    """Returns where a row's scale is among the factors. Each block has its 64 scales, then its 64 offsets."""
    return row + (row & -BLOCK_ROWS)
