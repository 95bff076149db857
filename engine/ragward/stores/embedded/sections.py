"""Writes and maps a segment's file: named arrays, called sections, with a checksum for every 4 KiB."""

import os
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ragward.kernels.arrays import Bytes, Int64s
from ragward.kernels.buffers import Buffer, LazyBuffer, MappedFile, buffer_of, verify_range
from ragward.kernels.hashing import CHECKSUM_BLOCK, checksum_blocks
from ragward.kernels.records import dtype_of
from ragward.stores.embedded.disk import Disk
from ragward.stores.embedded.format import SEGMENT_MAGIC, SEGMENT_VERSION, check_version, damaged

# The sections, in their order in the file, with their element types. docs/storage.md describes each.
SECTIONS = {
    "shape": "<i8",
    "first_rows": "<i8",
    "record_offsets": "<i8",
    "content_offsets": "<i8",
    "token_offsets": "<i8",
    "document_keys": "<i8",
    "text_keys": "<i8",
    "chunks": "<i8",
    "records": "u1",
    "content": "u1",
    "lengths": "<i4",
    "rare_terms": "<i8",
    "posting_offsets": "<i8",
    "postings": "<u4",
    "frequent_terms": "<i8",
    "frequent_bitmaps": "<i8",
    "frequent_frequencies": "u1",
    "centroids": "<f4",
    "codes": "u1",
    "factors": "<f4",
    "fine_codes": "u1",
    "vectors": "<f4",
}

_HEADER = struct.Struct(f"<8sQ16s{len(SECTIONS)}Q")  # magic, format, the file's name, section sizes
_ALIGNMENT = 64
_VERIFIED_AT_OPEN_BYTES = 2**23  # about a millisecond's work


class Seal(NamedTuple):
    """The size and first checksum by which the catalog recognises a segment's file."""

    size: int  # without the checksums at its end
    first_checksum: int


def write_sections(disk: Disk, path: Path, arrays: Mapping[str, NDArray[Any]]) -> Seal:
    """Writes the file, but does not sync it."""
    sections = [
        np.ascontiguousarray(arrays[name], kind).ravel().view(np.uint8) for name, kind in SECTIONS.items()
    ]
    header = _HEADER.pack(SEGMENT_MAGIC, SEGMENT_VERSION, bytes.fromhex(path.stem), *map(len, sections))
    pieces = []
    for piece in (np.frombuffer(header, np.uint8), *sections):
        pieces += [piece, np.zeros(-len(piece) % _ALIGNMENT, np.uint8)]
    checksums = np.concatenate([_checksums(run) for run in _in_whole_blocks(pieces)])
    disk.write(path, [piece.data for piece in (*pieces, checksums)])
    return Seal(sum(map(len, pieces)), int(checksums[0]))


def _in_whole_blocks(pieces: list[Bytes]) -> Iterator[Bytes]:
    """Yields the same bytes, cut only between checksum blocks. Large pieces are not copied."""
    small: list[Bytes] = []
    for piece in pieces:
        if len(piece) > 16 * CHECKSUM_BLOCK:
            start = -sum(map(len, small)) % CHECKSUM_BLOCK
            stop = len(piece) - (len(piece) - start) % CHECKSUM_BLOCK
            yield np.concatenate([*small, piece[:start]])
            yield piece[start:stop]
            small = [piece[stop:]]
        else:
            small.append(piece)
    yield np.concatenate(small)


def _checksums(data: Bytes) -> Int64s:
    checksums = np.empty(-(-len(data) // CHECKSUM_BLOCK), np.int64)
    checksum_blocks(data, checksums)
    return checksums


class SectionFile:
    """A mapped segment file. It holds no descriptor, and verifies each checksum on first use."""

    def __init__(self, path: Path, seal: Seal) -> None:
        self.path, self._size = path, seal.size
        try:
            with pa.memory_map(os.fsencode(path)) as file:
                self._buffer = file.read_buffer()
        except OSError as error:
            error.filename = path
            raise
        self._bytes = memoryview(self._buffer).cast("B")
        blocks = -(-seal.size // CHECKSUM_BLOCK)
        if len(self._bytes) != seal.size + 8 * blocks or seal.size < _HEADER.size:
            raise damaged(path, f"it has {len(self._bytes):,} bytes, not {seal.size + 8 * blocks:,}")
        self._verified, self._damaged = bytearray(blocks), np.zeros(1, np.uint8)
        self.mapped = MappedFile(
            body=Buffer(self._buffer.address, seal.size),
            checksums=Buffer(self._buffer.address + seal.size, 8 * blocks),
            verified=buffer_of(np.frombuffer(self._verified, np.uint8)),
            damaged=buffer_of(self._damaged),
        )
        self._mapped_array = np.array([self.mapped], dtype_of(MappedFile))

        checked = self.read(0, seal.size if seal.size <= _VERIFIED_AT_OPEN_BYTES else _HEADER.size)
        magic, version, _, *sizes = _HEADER.unpack_from(checked)
        if (
            magic != SEGMENT_MAGIC
            or struct.unpack_from("<q", self._bytes, seal.size)[0] != seal.first_checksum
        ):
            raise damaged(path, "it is not the file that the catalog lists")
        check_version(path, version, SEGMENT_VERSION)
        self.spans: dict[str, tuple[int, int]] = {}
        stop = _HEADER.size
        for (name, kind), size in zip(SECTIONS.items(), sizes, strict=True):
            start = stop + -stop % _ALIGNMENT
            self.spans[name] = start, (stop := start + size)
            if stop > seal.size or size % np.dtype(kind).itemsize:
                raise damaged(path, f"its section {name} is misplaced")

    def read(self, start: int, stop: int) -> memoryview:
        """Returns a range of the file's bytes, once their checksums have matched."""
        if not 0 <= start <= stop <= self._size:
            raise damaged(self.path, "an offset points outside it")
        blocks = start // CHECKSUM_BLOCK, (stop - 1) // CHECKSUM_BLOCK + 1
        if self._verified.find(0, *blocks) >= 0:
            verify_range(self._mapped_array, start, stop)
            if self._verified.find(0, *blocks) >= 0:  # damage elsewhere must not stop a revocation
                raise damaged(self.path, "a block fails its checksum")
        return self._bytes[start:stop]

    def array(self, name: str) -> NDArray[Any]:
        """Returns a whole section, verified."""
        return np.frombuffer(self.read(*self.spans[name]), SECTIONS[name])

    def unverified(self, name: str) -> NDArray[Any]:
        """Returns a whole section. Only the bytes that have gone through `read` may be trusted."""
        start, stop = self.spans[name]
        return np.frombuffer(self._bytes[start:stop], SECTIONS[name])

    def buffer(self, name: str) -> Buffer:
        """Returns a whole section for a kernel, verified."""
        self.read(*self.spans[name])
        return self.lazy_buffer(name)

    def lazy_buffer(self, name: str) -> LazyBuffer:
        """Returns a whole section for a kernel that verifies what it reads."""
        start, stop = self.spans[name]
        return Buffer(self.mapped.body.pointer + start, stop - start)

    def check_all(self) -> None:
        self.read(0, self._size)
