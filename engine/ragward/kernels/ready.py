"""Normalises and fingerprints the vectors that callers bring."""

from ragward.kernels.arrays import Bytes, BytesOut, Int64sOut, Matrix, MatrixOut
from ragward.kernels.hashing import xxh64
from ragward.kernels.jit import kernel
from ragward.kernels.vectors import normalise


@kernel
def take_vectors(
    vectors: Matrix, as_bytes: Bytes, unit: MatrixOut, fingerprints: Int64sOut, unusable: BytesOut
) -> None:
    """Does what `normalise` does, and writes each row's hash, and 1 for each row that is unusable.

    The hash is of the row as it came, since the last bits of a unit vector may depend on the CPU.
    """
    size = 4 * vectors.shape[1]
    for row in range(len(vectors)):
        fingerprints[row] = xxh64(as_bytes, row * size, (row + 1) * size, 0)
        unusable[row] = normalise(vectors[row : row + 1], unit[row : row + 1])
