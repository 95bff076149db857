from typing import NamedTuple

import numba
import numpy as np
import pytest

from ragward.kernels.buffers import Buffer, buffer_of
from ragward.kernels.intrinsics import as_array
from ragward.kernels.structs import dtype_of, struct


@struct
class Column(NamedTuple):
    factor: np.float32
    values: Buffer


def weighted_sum(columns):
    total = 0.0
    for index in range(len(columns)):
        for value in as_array(columns[index].values, np.int32):
            total += columns[index].factor * value
    return total


@pytest.mark.parametrize("function", [weighted_sum, numba.njit(weighted_sum)], ids=["plain", "compiled"])
def test_nested_structs_are_read_by_field(function):
    first, second = np.array([1, 2, 3], np.int32), np.array([10], np.int32)
    columns = [Column(factor=0.5, values=buffer_of(first)), Column(factor=2, values=buffer_of(second))]
    assert function(np.array(columns, dtype_of(Column))) == 23


def test_a_field_that_plain_python_would_misread_is_refused():
    class Sized(NamedTuple):
        size: int

    with pytest.raises(TypeError, match="size"):
        struct(Sized)
