"""Where a segment's writers put arrays aside, so that a large segment is built in bounded memory."""

import threading
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray


class SpilledArray:
    """An array in the spill file. Slicing it along its first axis reads those elements back."""

    def __init__(self, file: IO[bytes], lock: threading.Lock, array: NDArray[Any]) -> None:
        self._file, self._lock = file, lock
        self._shape, self._dtype = array.shape, array.dtype
        self._element_bytes = array[:1].nbytes
        with lock:
            self._origin = file.seek(0, 2)
            file.write(np.ascontiguousarray(array).ravel().data)
            file.flush()  # or a forked child would write the buffer again

    def __getitem__(self, wanted: slice) -> NDArray[Any]:
        start, stop, _ = wanted.indices(self._shape[0])
        with self._lock:
            self._file.seek(self._origin + start * self._element_bytes)
            data = self._file.read((stop - start) * self._element_bytes)
        return np.frombuffer(data, self._dtype).reshape(stop - start, *self._shape[1:])


KeptArray = NDArray[Any] | SpilledArray
ReadAgain = Callable[[], Iterator[NDArray[Any]]]


class SpillArea:
    """Keeps arrays in a temporary file, or without one in memory. It is thread-safe."""

    def __init__(self, file: IO[bytes] | None) -> None:
        self._file, self._lock = file, threading.Lock()
        self.is_on_disk = file is not None

    def keep(self, array: NDArray[Any]) -> KeptArray:
        """Puts aside an array, which must not change afterwards. Slice the result to get it back."""
        return array if self._file is None else SpilledArray(self._file, self._lock, array)


class Spool:
    """A long array that is appended to, and read back, a piece at a time."""

    def __init__(self, spill_area: SpillArea) -> None:
        self._spill_area = spill_area
        self._pieces: list[KeptArray | ReadAgain] = []
        self.byte_count = 0

    def append(self, array: NDArray[Any]) -> None:
        self._pieces.append(self._spill_area.keep(array))
        self.byte_count += array.nbytes

    def append_stored(self, read: ReadAgain, byte_count: int) -> None:
        """Appends what is stored elsewhere, and so need not be put aside. Each pass calls `read` for it."""
        self._pieces.append(read)
        self.byte_count += byte_count

    def extend(self, other: "Spool") -> None:
        """Appends the pieces of another spool, without copying them."""
        self._pieces += other._pieces
        self.byte_count += other.byte_count

    def __iter__(self) -> Iterator[NDArray[Any]]:
        for piece in self._pieces:
            if callable(piece):
                yield from piece()
            else:
                yield piece[:]


class OffsetSpool:
    """Writes to a spool where each of some things starts, and where the last one ends."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._total: int | None = None

    def append(self, offsets: NDArray[np.int64]) -> None:
        """Adds more things, given their own offsets from 0."""
        self._spool.append(offsets if self._total is None else offsets[1:] + self._total)
        self._total = (self._total or 0) + int(offsets[-1])


def in_multiples(pieces: Iterable[NDArray[Any]], multiple: int) -> Iterator[NDArray[Any]]:
    """Yields the same elements, cut only at multiples of a length. Large pieces are not copied."""
    held: list[NDArray[Any]] = []
    count = 0
    for piece in pieces:
        if count + len(piece) > 16 * multiple:
            start = -count % multiple
            stop = len(piece) - (len(piece) - start) % multiple
            yield np.concatenate([*held, piece[:start]])
            yield piece[start:stop]
            held, count, piece = [], 0, piece[stop:].copy()
        held.append(piece)
        count += len(piece)
    yield np.concatenate(held)
