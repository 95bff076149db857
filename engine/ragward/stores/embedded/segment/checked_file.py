"""Writes and maps a file that ends with a checksum for every 4 KiB of it."""

import ctypes
import mmap
import os
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from ragward.kernels.arrays import Bytes, Int64s
from ragward.kernels.buffers import Buffer, MappedFile, buffer_of, verify_range
from ragward.kernels.hashing import CHECKSUM_BLOCK, checksum_blocks
from ragward.kernels.structs import dtype_of
from ragward.stores.embedded.disk import Disk
from ragward.stores.embedded.format import damaged
from ragward.stores.embedded.segment.spooling import in_multiples

_CHECKSUM = struct.Struct("<q")
_SMALL_FILE_BYTES = 2**16
_RUN_BYTES = 2**22  # the disk takes one while the next is hashed and copied
_madvise = ctypes.CDLL(None).madvise  # `mmap.mmap` has it too, but holds a descriptor for each file


class Seal(NamedTuple):
    """The size and first checksum by which the catalog recognises a segment's file."""

    size: int  # without the checksums at its end
    first_checksum: int

    @classmethod
    def of(cls, path: Path) -> Self:
        """Returns the seal that a file claims to have."""
        total = path.stat().st_size
        size = max(total - _CHECKSUM.size * -(-total // (CHECKSUM_BLOCK + _CHECKSUM.size)), 0)
        with path.open("rb") as file:
            file.seek(size)
            return cls(size, int.from_bytes(file.read(_CHECKSUM.size), "little", signed=True))


def write_checked(disk: Disk, path: Path, pieces: Iterable[Bytes]) -> Seal:
    """Writes the pieces as they come, and then their checksums. It does not sync the file."""
    checksums: list[Int64s] = []
    size = 0

    def with_checksums() -> Iterator[memoryview]:
        nonlocal size
        runs = in_multiples(pieces, CHECKSUM_BLOCK)
        for run in (each[at : at + _RUN_BYTES] for each in runs for at in range(0, len(each), _RUN_BYTES)):
            checksums.append(np.empty(-(-len(run) // CHECKSUM_BLOCK), np.int64))
            checksum_blocks(run, checksums[-1])
            size += len(run)
            yield run.data
        yield from (each.data for each in checksums)

    disk.write(path, with_checksums())
    return Seal(size, int(checksums[0][0]))


class CheckedFile:
    """A mapped file. It holds no descriptor, and verifies each checksum on first use."""

    def __init__(self, path: Path, seal: Seal) -> None:
        self.path, self.size = path, seal.size
        try:
            with pa.memory_map(os.fsencode(path)) as file:
                self._buffer = file.read_buffer()
        except OSError as error:
            error.filename = path
            raise
        self._bytes = memoryview(self._buffer).cast("B")
        blocks = -(-seal.size // CHECKSUM_BLOCK)
        if len(self._bytes) != (total := seal.size + _CHECKSUM.size * blocks) or not blocks:
            raise damaged(path, f"it has {len(self._bytes):,} bytes, not {total:,}")
        if _CHECKSUM.unpack_from(self._bytes, seal.size) != (seal.first_checksum,):
            raise damaged(path, "it is not the file that the catalog lists")
        self._verified, self._damaged = bytearray(blocks), np.zeros(1, np.uint8)
        self.mapped = MappedFile(
            body=Buffer(self._buffer.address, seal.size),
            checksums=Buffer(self._buffer.address + seal.size, total - seal.size),
            verified=buffer_of(np.frombuffer(self._verified, np.uint8)),
            damaged=buffer_of(self._damaged),
        )
        self._mapped_array = np.array([self.mapped], dtype_of(MappedFile))

    def read(self, start: int, stop: int) -> memoryview:
        """Returns a range of the file's bytes, once their checksums have matched."""
        if not 0 <= start <= stop <= self.size:
            raise damaged(self.path, "an offset points outside it")
        blocks = start // CHECKSUM_BLOCK, (stop - 1) // CHECKSUM_BLOCK + 1
        if self._verified.find(0, *blocks) >= 0:
            verify_range(self._mapped_array, start, stop)
            # Only this range counts, so that access can still be revoked in a segment with other damage.
            if self._verified.find(0, *blocks) >= 0:
                raise damaged(self.path, "part of it fails its checksum")
        return self._bytes[start:stop]

    def release(self) -> None:
        """Takes the pages read so far of a large file out of resident memory. They stay readable."""
        if self.size > _SMALL_FILE_BYTES:
            _madvise(ctypes.c_void_p(self._buffer.address), ctypes.c_size_t(self.size), mmap.MADV_DONTNEED)
