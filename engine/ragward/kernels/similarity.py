"""The exact cosine between a query and a stored vector, which both legs of a search need."""

import math

import numpy as np

from ragward.kernels.arrays import Float32s
from ragward.kernels.buffers import verify
from ragward.kernels.intrinsics import as_array, prefetch
from ragward.kernels.jit import helper
from ragward.kernels.segments import Segments, SegmentView, split_address
from ragward.kernels.vectors import COSINE_UNIT, dot

CACHE_LINE = 64


@helper
def cosine(segment: SegmentView, row: int, query: Float32s) -> int:
    """Returns the cosine between a row's vector and the query, in units of 1 / COSINE_UNIT."""
    vector = as_array(segment.vectors.vectors, np.float32)[row * len(query) : (row + 1) * len(query)]
    verify(segment.file, vector)
    similarity = dot(vector, query)
    return math.floor((min(similarity, 1.0) if similarity > -1 else -1.0) * COSINE_UNIT + 0.5)


@helper
def prefetch_vector(segments: Segments, address: int, dimensions: int) -> None:
    """Starts loading a row's vector. The rows that get scored lie far apart, so each would miss the cache."""
    number, row = split_address(address)
    vectors = as_array(segments[number].vectors.vectors, np.float32)
    for dimension in range(0, dimensions, CACHE_LINE // 4):
        prefetch(vectors, row * dimensions + dimension)
