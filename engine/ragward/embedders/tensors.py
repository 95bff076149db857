"""Maps the tensors of a safetensors file from disk.

The `safetensors` library copies a tensor to read it, and needs torch for bfloat16.
"""

import json
import math
import mmap
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

_LENGTH_BYTES = 8
_FLOATS = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}  # numpy has no bfloat16

Tensors = dict[str, NDArray[Any]]
"""Read-only arrays by name, in the type in which they are stored. Pass them through `as_float32`."""


def map_tensors(path: Path) -> Tensors:
    """Returns the file's floating-point tensors. Only the pages that are used are ever read."""
    with path.open("rb") as stream:
        data = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
    start = _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES], "little")
    if start > len(data):
        raise ValueError(f"{path.name} is not a safetensors file")
    return {
        name: np.frombuffer(
            data, _FLOATS[entry["dtype"]], math.prod(entry["shape"]), start + entry["data_offsets"][0]
        ).reshape(entry["shape"])
        for name, entry in json.loads(data[_LENGTH_BYTES:start]).items()
        if name != "__metadata__" and entry["dtype"] in _FLOATS
    }


def as_float32(stored: NDArray[Any]) -> NDArray[np.float32]:
    """Converts a mapped tensor, or some of its rows."""
    if stored.dtype == np.uint16:  # a bfloat16 is the upper half of a float32
        return (stored.astype(np.uint32) << 16).view(np.float32)
    return stored.astype(np.float32)
