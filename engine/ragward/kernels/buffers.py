"""Raw memory as kernels see it, and the checksums that guard a mapped file.

A search covers any number of segments in one call, so it cannot be passed their arrays. It gets a `Buffer`
for each, and turns that into an array with `as_array`. Kernels follow pointers only through intrinsics.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ragward.kernels.hashing import CHECKSUM_BLOCK, xxh64
from ragward.kernels.intrinsics import as_array, pointer_to
from ragward.kernels.jit import generic_helper, helper, kernel
from ragward.kernels.structs import array_of, dtype_of, struct


@struct
class Buffer(NamedTuple):
    """A range of memory. Whoever makes it keeps that memory alive, and has checked its size and content."""

    pointer: int
    byte_count: int


LazyBuffer = Annotated[Buffer, "a kernel passes each part that it reads to `verify` first"]
BUFFER = dtype_of(Buffer)


def buffer_of(array: NDArray[Any]) -> Buffer:
    """Returns the memory of a contiguous array."""
    return Buffer(array.ctypes.data, array.nbytes)


@struct
class MappedFile(NamedTuple):
    """A file whose checksums are verified as its bytes are first read."""

    body: Buffer  # the bytes that the checksums cover
    checksums: Buffer  # int64: one for each CHECKSUM_BLOCK bytes of the body
    verified: Buffer  # uint8: for each checksum, 1 once it has matched
    damaged: Buffer  # uint8: a single flag, which is 1 once any checksum has failed


MappedFiles = Annotated[NDArray[Any], array_of(MappedFile)]


@helper
def _verify_bytes(file: MappedFile, start: int, stop: int) -> None:
    verified = as_array(file.verified, np.uint8)
    for index in range(start // CHECKSUM_BLOCK, (stop + CHECKSUM_BLOCK - 1) // CHECKSUM_BLOCK):
        if not verified[index]:
            body = as_array(file.body, np.uint8)
            checksum = xxh64(body, index * CHECKSUM_BLOCK, min((index + 1) * CHECKSUM_BLOCK, len(body)), 0)
            if checksum == as_array(file.checksums, np.int64)[index]:
                verified[index] = 1
            else:
                as_array(file.damaged, np.uint8)[0] = 1


@generic_helper
def verify(file: MappedFile, array: NDArray[Any]) -> None:
    """Verifies the checksums that cover an array in the file, each at most once.

    A mismatch only sets the file's `damaged` flag. The kernel reads on, and its result is thrown away.
    """
    if len(array):
        start = pointer_to(array) - file.body.pointer
        _verify_bytes(file, start, start + len(array) * array.itemsize)


@helper
def is_damaged(file: MappedFile) -> bool:
    return bool(as_array(file.damaged, np.uint8)[0])


@kernel
def verify_range(files: MappedFiles, start: int, stop: int) -> None:
    """Verifies the checksums that cover a range of bytes. `files` holds the one file."""
    _verify_bytes(files[0], start, stop)
