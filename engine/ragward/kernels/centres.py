"""Compares vectors with the centres of partitions, which have unit length.

NumPy's matrix product would do, but its threads wait for each other by spinning. On a busy machine, that
made products of this size take four times as long.
"""

import math
from typing import NamedTuple

import numpy as np

from ragward.kernels.arrays import Float32s, Int64s, Int64sOut, Matrix, MatrixOut, Table, TableOut
from ragward.kernels.jit import inlined_helper, kernel, summing_helper


class Shortlists(NamedTuple):
    """For each vector, the nearest centres so far, nearest first."""

    centres: TableOut  # their numbers, or -1 while there are too few
    products: MatrixOut  # their dot products with the vector

    @staticmethod
    def empty(vectors: int, length: int) -> "Shortlists":
        return Shortlists(np.full((vectors, length), -1), np.full((vectors, length), -np.inf, np.float32))


@inlined_helper
def _offer(lists: Shortlists, row: int, centre: int, product: float) -> None:
    at = lists.products.shape[1] - 1
    if product > lists.products[row, at]:
        while at and product > lists.products[row, at - 1]:
            lists.centres[row, at], lists.products[row, at] = (
                lists.centres[row, at - 1],
                lists.products[row, at - 1],
            )
            at -= 1
        lists.centres[row, at], lists.products[row, at] = centre, product


@summing_helper
def _offer_pair(
    vectors: Matrix, one: int, other: int, centres: Matrix, start: int, stop: int, lists: Shortlists
) -> None:
    """Takes two vectors and four centres at a time, so that each value that is loaded serves several sums."""
    x, y = vectors[one], vectors[other]
    for first in range(start, stop, 4):
        a, b = centres[first], centres[min(first + 1, stop - 1)]
        c, d = centres[min(first + 2, stop - 1)], centres[min(first + 3, stop - 1)]
        xa = xb = xc = xd = ya = yb = yc = yd = np.float32(0)
        for at in range(len(x)):
            xa, xb, xc, xd = xa + x[at] * a[at], xb + x[at] * b[at], xc + x[at] * c[at], xd + x[at] * d[at]
            ya, yb, yc, yd = ya + y[at] * a[at], yb + y[at] * b[at], yc + y[at] * c[at], yd + y[at] * d[at]
        for index in range(min(4, stop - first)):
            _offer(lists, one, first + index, float((xa, xb, xc, xd)[index]))
            if other != one:
                _offer(lists, other, first + index, float((ya, yb, yc, yd)[index]))


@kernel
def shortlist(
    vectors: Matrix, rows: Int64s, centres: Matrix, start: int, stop: int, lists: Shortlists
) -> None:
    """Offers a range of centres to the shortlists of some rows of `vectors`."""
    for index in range(0, len(rows), 2):
        _offer_pair(vectors, rows[index], rows[min(index + 1, len(rows) - 1)], centres, start, stop, lists)


@summing_helper
def _product(left: Float32s, right: Float32s) -> float:
    total = np.float32(0)
    for at in range(len(left)):
        total += left[at] * right[at]
    return float(total)


@kernel
def choose_second_homes(centres: Matrix, lists: Shortlists, chosen: Int64sOut) -> None:
    """Chooses another centre than the nearest for each unit vector, or that one again if there is no other.

    A query misses a vector at its nearest centre if it points along the residual that is left there. So the
    choice minimises the squared distance, plus the square of the new residual's part along the first one
    (SOAR; Sun and others, 2023).
    """
    for row in range(len(chosen)):
        nearest, its_product, least = lists.centres[row, 0], lists.products[row, 0], math.inf
        chosen[row], residual_square = nearest, max(2 - 2 * its_product, 1e-6)
        for index in range(1, lists.centres.shape[1]):
            centre, product = lists.centres[row, index], lists.products[row, index]
            if centre >= 0:
                residuals_dot = 1 - its_product - product + _product(centres[nearest], centres[centre])
                loss = 2 - 2 * product + residuals_dot**2 / residual_square
                if loss < least:
                    chosen[row], least = centre, loss


@kernel
def add_directions(vectors: Matrix, centres: Table, sums: MatrixOut) -> None:
    """Adds each vector, scaled to unit length, to the sum of the first centre in its row of `centres`."""
    for row in range(len(vectors)):
        vector, total = vectors[row], sums[centres[row, 0]]
        factor = np.float32(1 / math.sqrt(max(_product(vector, vector), 1e-30)))
        for at in range(len(vector)):
            total[at] += vector[at] * factor
