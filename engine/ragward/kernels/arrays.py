"""The parameter types of kernels. Arrays are C-contiguous, and read-only unless named `...Out`."""

from typing import Annotated

import numpy as np
from numba import types
from numpy.typing import NDArray

Bytes = Annotated[NDArray[np.uint8], types.Array(types.uint8, 1, "C", readonly=True)]
Int16s = Annotated[NDArray[np.int16], types.Array(types.int16, 1, "C", readonly=True)]
UInt16s = Annotated[NDArray[np.uint16], types.Array(types.uint16, 1, "C", readonly=True)]
Int32s = Annotated[NDArray[np.int32], types.Array(types.int32, 1, "C", readonly=True)]
UInt32s = Annotated[NDArray[np.uint32], types.Array(types.uint32, 1, "C", readonly=True)]
Int64s = Annotated[NDArray[np.int64], types.Array(types.int64, 1, "C", readonly=True)]
Float32s = Annotated[NDArray[np.float32], types.Array(types.float32, 1, "C", readonly=True)]
Float64s = Annotated[NDArray[np.float64], types.Array(types.float64, 1, "C", readonly=True)]
Table = Annotated[NDArray[np.int64], types.Array(types.int64, 2, "C", readonly=True)]
Matrix = Annotated[NDArray[np.float32], types.Array(types.float32, 2, "C", readonly=True)]
Scores = Annotated[NDArray[np.float64], types.Array(types.float64, 2, "C", readonly=True)]

BytesOut = Annotated[NDArray[np.uint8], types.Array(types.uint8, 1, "C")]
Int16sOut = Annotated[NDArray[np.int16], types.Array(types.int16, 1, "C")]
Int32sOut = Annotated[NDArray[np.int32], types.Array(types.int32, 1, "C")]
UInt32sOut = Annotated[NDArray[np.uint32], types.Array(types.uint32, 1, "C")]
Int64sOut = Annotated[NDArray[np.int64], types.Array(types.int64, 1, "C")]
Float32sOut = Annotated[NDArray[np.float32], types.Array(types.float32, 1, "C")]
Float64sOut = Annotated[NDArray[np.float64], types.Array(types.float64, 1, "C")]
TableOut = Annotated[NDArray[np.int64], types.Array(types.int64, 2, "C")]
MatrixOut = Annotated[NDArray[np.float32], types.Array(types.float32, 2, "C")]
ScoresOut = Annotated[NDArray[np.float64], types.Array(types.float64, 2, "C")]
