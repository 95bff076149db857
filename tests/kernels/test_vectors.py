"""Normalising, rotating and encoding against dense linear algebra, and the error bound against its claim."""

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from ragward.kernels.bounds import FineQuery, fill_levels, fine_bound
from ragward.kernels.intrinsics import nibble_dot
from ragward.kernels.scan import ScanQuery, fill_tables, scan_blocks
from ragward.kernels.structs import dtype_of
from ragward.kernels.vectors import FINE_STEP, MAX_DIMENSIONS, encode, normalise, rotate, rotation_for


def rotation_matrix(dimensions):
    rotation = rotation_for(dimensions)
    padded = rotation.shape[1]
    hadamard = np.ones((1, 1))
    for _ in range(6):
        hadamard = np.kron([[1, 1], [1, -1]], hadamard)
    matrix = np.eye(padded)
    for origins in rotation:
        shuffled = matrix[origins >> 1] * (1 - 2 * (origins & 1))[:, None]
        matrix = np.kron(hadamard / 8, np.eye(padded // 64)) @ shuffled
    return matrix[:, :dimensions]


def unit(vectors):
    return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).astype(np.float32)


@numba.njit
def bound(rotation, query, encoded, centred, scan_query, bounds):
    residual, tables = np.empty_like(query), np.empty(4 * len(query), np.uint8)
    rotate(rotation, 1, query, residual)
    residual -= encoded.centroids[1]
    norm, levels, fine = np.sqrt(np.sum(residual**2)), np.empty(len(query), np.int16), centred[0]
    scan_query[0].slope, scan_query[0].intercept = fill_tables(residual, norm, tables)
    fine.slope, fine.intercept, fine.margin, fine.per_alignment = fill_levels(residual, norm, levels)
    blocks, factors = len(encoded.factors) // 128, encoded.factors
    block_max = np.empty(blocks, np.float32)
    scan_blocks(encoded.codes, factors, np.full(blocks, -1), tables, scan_query, bounds[0], block_max)
    for row in range(2 * len(encoded.fine_codes) // len(query)):
        bounds[1, row] = fine_bound(encoded.fine_codes, factors, row, levels, fine, True)


def bounds_of(query, encoded):
    """Returns each row's bound from its 1-bit code, and from its fine code."""
    centred, scan_query = np.zeros(1, dtype_of(FineQuery)), np.zeros(1, dtype_of(ScanQuery))
    centred["centroid_dot"] = scan_query["centroid_dot"] = query @ encoded.centroids[0, : len(query)]
    bounds = np.empty((2, len(encoded.factors) // 2), np.float32)
    padded = np.pad(query, (0, encoded.centroids.shape[1] - len(query)))
    bound(rotation_for(len(query)), padded, encoded, centred, scan_query, bounds)
    return bounds


@given(arrays(np.float32, st.tuples(st.integers(0, 4), st.integers(1, 70))))
def test_rows_become_unit_or_are_counted_as_unusable(vectors):
    usable = np.isfinite(vectors).all(axis=1) & (vectors != 0).any(axis=1)
    result = np.full_like(vectors, 7)
    assert normalise(vectors, result) == np.count_nonzero(~usable)
    assert not result[~usable].any()
    np.testing.assert_allclose(result[usable], unit(vectors[usable].astype(float)), atol=1e-7)


@pytest.mark.parametrize(("rows", "dimensions"), [(1, 1), (64, 64), (65, 3), (130, 384), (70, 1000)])
def test_codes_and_factors_follow_their_definition(rows, dimensions):
    vectors = unit(np.random.default_rng(rows).normal(0.3, 1, (rows, dimensions)))
    matrix = rotation_matrix(dimensions)
    np.testing.assert_allclose(matrix.T @ matrix, np.eye(dimensions), atol=1e-12)
    encoded = encode(vectors, vectors.mean(axis=0, dtype=float))
    centroids, codes, factors = encoded.centroids, encoded.codes, encoded.factors
    fine_codes = encoded.fine_codes.reshape(rows, -1)

    centroid = vectors.mean(axis=0, dtype=float)
    rotated = (vectors - centroid) @ matrix.T
    np.testing.assert_allclose(centroids[0, :dimensions], centroid, atol=1e-6)
    np.testing.assert_allclose(centroids[1], matrix @ centroid, atol=1e-6)
    by_row = codes.reshape(-1, len(matrix) // 8, 32, 2).transpose(0, 3, 2, 1).reshape(-1, len(matrix) // 8)
    bits = np.unpackbits(by_row[:rows], axis=1, bitorder="little")
    assert (bits == (rotated > 0))[abs(rotated) > 1e-6].all()
    scales, offsets = factors.reshape(-1, 2, 64).transpose(1, 0, 2).reshape(2, -1)[:, :rows]
    projections = abs(rotated).sum(axis=1) / np.sqrt(len(matrix))
    np.testing.assert_allclose(scales * projections, (rotated**2).sum(axis=1), atol=1e-5)
    np.testing.assert_allclose(offsets, (vectors - centroid) @ centroid, atol=1e-5)
    levels = np.hstack([fine_codes & 15, fine_codes >> 4]) - 7.5
    steps = FINE_STEP * scales[:, None] / np.sqrt(len(matrix))
    assert (abs(levels * steps - rotated.clip(-8 * steps, 8 * steps)) <= steps / 2 + 1e-6).all()


def test_the_compiled_dot_product_of_nibbles_is_its_definition_at_any_width():
    compiled, random = numba.njit(lambda data, weights: nibble_dot(data, weights)), np.random.default_rng(0)
    for size in (32, 192, MAX_DIMENSIONS // 2):
        data, weights = (
            random.integers(256, size=size, dtype="u1"),
            random.integers(-4095, 4096, 2 * size, "i2"),
        )
        assert compiled(data, weights) == nibble_dot(data, weights)
    assert compiled(np.full(size, 255, "u1"), np.full(2 * size, -4095, "i2")) == -15 * 4095 * MAX_DIMENSIONS


SHAPES = {
    "isotropic": lambda random, shape: random.normal(size=shape),
    "off centre": lambda random, shape: random.normal(3, 1, shape),
    "a few strong dimensions": lambda random, shape: random.normal(size=shape) / (1 + np.arange(shape[1])),
    "sparse": lambda random, shape: (random.random(shape) < 3 / shape[1]) + random.normal(0, 1e-3, shape),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dimensions", [8, 64, 384, 1000, 1536, 5000])
def test_a_bound_rarely_falls_below_the_cosine_and_is_not_slack(dimensions, shape):
    queries, vectors = np.split(unit(SHAPES[shape](np.random.default_rng(7), (680, dimensions))), [40])
    index = encode(vectors, vectors.mean(axis=0, dtype=float))
    coarse, fine = np.stack([bounds_of(query, index) - vectors @ query for query in queries], axis=1)
    assert (coarse < 0).mean() < 0.01
    assert (fine < 0).mean() < 0.001
    assert coarse.mean() < 2.2 / np.sqrt(max(dimensions, 64))
    assert fine.mean() < coarse.mean() / 4


@pytest.mark.parametrize("dimensions", [64, 384])
def test_the_fine_bound_holds_for_a_query_that_equals_the_row(dimensions):
    vectors = unit(np.random.default_rng(7).normal(size=(1280, dimensions)))
    index = encode(vectors, vectors.mean(axis=0, dtype=float))
    fine = np.array([bounds_of(query, index)[1][row] for row, query in enumerate(vectors)])
    assert (fine < 1).mean() < 0.001
