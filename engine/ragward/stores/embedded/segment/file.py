"""A segment's file: a header, arrays called sections, and a directory that names and versions them."""

import struct
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ragward.kernels.arrays import Bytes, Int64s
from ragward.kernels.buffers import Buffer, LazyBuffer
from ragward.model.errors import StoreError
from ragward.stores.embedded.disk import Disk
from ragward.stores.embedded.format import FORMAT_VERSION, SEGMENT_MAGIC, damaged
from ragward.stores.embedded.segment.checked_file import CheckedFile, Seal, write_checked

HEADER = struct.Struct("<8sQ16s")  # magic, format, the file's name
DIRECTORY_ENTRY = struct.Struct("<32sQQQ")  # a section's name, version, start and stop
FOOTER = struct.Struct("<Q")  # the number of entries, which come just before it

_ALIGNMENT = 64
_JOINED_BYTES = 2**16  # small pieces are passed on together
_VERIFIED_AT_OPEN_BYTES = 2**23  # about a millisecond's work


class Section:
    """Declares an array of a segment. Raise `version` whenever its layout or its meaning changes.

    `name` has at most 32 bytes, and is distinct within a segment. `element` is a NumPy type. Older segments
    may lack an `optional` section, which then reads as empty. An `early` one is complete once the last batch
    has been added, and is written before the writers finish.
    """

    def __init__(
        self, name: str, element: str, version: int = 1, optional: bool = False, early: bool = False
    ) -> None:
        self.name, self.element, self.version, self.optional = name, np.dtype(element), version, optional
        self.early = early


def write_sections(
    disk: Disk, path: Path, sections: Iterable[tuple[Section, Iterable[NDArray[Any]]]]
) -> Seal:
    """Writes a file of these sections, each given in pieces. It does not sync the file."""

    def pieces() -> Iterator[Bytes]:
        small = bytearray(HEADER.pack(SEGMENT_MAGIC, FORMAT_VERSION, bytes.fromhex(path.stem)))
        directory, stop = [], len(small)
        for section, arrays in sections:
            small += bytes(padding := -stop % _ALIGNMENT)
            start = stop = stop + padding
            for array in arrays:
                piece = np.ascontiguousarray(array, section.element)
                stop += piece.nbytes
                if len(small) + piece.nbytes <= _JOINED_BYTES:
                    small += piece.data
                else:
                    yield from (np.frombuffer(small, np.uint8), piece.ravel().view(np.uint8))
                    small = bytearray()
            directory.append(DIRECTORY_ENTRY.pack(section.name.encode(), section.version, start, stop))
        yield np.frombuffer(b"".join([small, *directory, FOOTER.pack(len(directory))]), np.uint8)

    return write_checked(disk, path, pieces())


class SectionFile(CheckedFile):
    """A segment's mapped file. Raises StoreError if its sections or their versions are not these."""

    def __init__(self, path: Path, seal: Seal, sections: Collection[Section]) -> None:
        super().__init__(path, seal)
        if self.size <= _VERIFIED_AT_OPEN_BYTES:
            self.read(0, self.size)
        magic, version, _ = HEADER.unpack(self.read(0, HEADER.size))
        if magic != SEGMENT_MAGIC:
            raise damaged(path, "it is not a segment")
        if version != FORMAT_VERSION:
            raise _other_version(path, "its layout", version, FORMAT_VERSION)

        end = self.size - FOOTER.size
        (count,) = FOOTER.unpack(self.read(end, self.size))
        entries = DIRECTORY_ENTRY.iter_unpack(self.read(end - count * DIRECTORY_ENTRY.size, end))
        self.spans = _spans(path, end, entries, {section.name: section for section in sections})

    def length(self, section: Section) -> int:
        """Returns the number of a section's elements."""
        start, stop = self.spans[section]
        return (stop - start) // section.element.itemsize

    def array(self, section: Section) -> NDArray[Any]:
        """Returns a whole section, verified."""
        return np.frombuffer(self.read(*self.spans[section]), section.element)

    def slice(self, section: Section, start: int, stop: int) -> NDArray[Any]:
        """Returns a range of a section's elements, verified. The caller has checked the section's length."""
        origin, size = self.spans[section][0], section.element.itemsize
        return np.frombuffer(self.read(origin + start * size, origin + stop * size), section.element)

    def offsets(self, section: Section, count: int, total: int) -> Int64s:
        """Returns a section that must hold where each of `count` things starts, and then `total`."""
        offsets = self.array(section).view(np.int64)
        self.require(len(offsets) == count + 1 and offsets[0] == 0 and offsets[-1] == total, section)
        self.require((offsets[:-1] <= offsets[1:]).all(), section)
        return offsets

    def buffer(self, section: Section) -> Buffer:
        """Returns a whole section for a kernel, verified."""
        self.read(*self.spans[section])
        return self.lazy_buffer(section)

    def lazy_buffer(self, section: Section) -> LazyBuffer:
        """Returns a whole section for a kernel that verifies what it reads."""
        start, stop = self.spans[section]
        return Buffer(self.mapped.body.pointer + start, stop - start)

    def require(self, condition: object, section: Section) -> None:
        """Raises CorruptStoreError, naming the section, unless the condition holds."""
        if not condition:
            raise damaged(self.path, f"its section {section.name} does not fit the others")

    def require_length(self, section: Section, length: int) -> None:
        self.require(self.length(section) == length, section)


def _spans(
    path: Path, end: int, entries: Iterable[tuple[bytes, int, int, int]], known: Mapping[str, Section]
) -> dict[Section, tuple[int, int]]:
    """Returns where each section starts and stops, having compared the directory with what is known."""
    spans = {section: (0, 0) for section in known.values() if section.optional}
    for padded_name, version, start, stop in entries:
        name = padded_name.rstrip(b"\0").decode(errors="replace")
        if (section := known.get(name)) is None:
            raise StoreError(
                f"{path} has the section {name!r}, which this release does not know; upgrade Ragward"
            )
        if version != section.version:
            raise _other_version(path, f"its section {name!r}", version, section.version)
        if not start <= stop <= end or start % _ALIGNMENT or stop % section.element.itemsize:
            raise damaged(path, f"its section {name} is misplaced")
        spans[section] = start, stop
    if missing := [name for name, section in known.items() if section not in spans]:
        raise StoreError(f"{path} is older than the section {missing[0]!r}, which it lacks; {_FOR_OLDER}")
    return spans


_FOR_OLDER = "export it with the release that wrote it, and import that with this one"


def _other_version(path: Path, subject: str, found: int, current: int) -> StoreError:
    age, remedy = ("newer", "upgrade Ragward") if found > current else ("older", _FOR_OLDER)
    return StoreError(
        f"{path} has version {found} of {subject}, {age} than version {current}, which this release reads; "
        f"{remedy}"
    )
