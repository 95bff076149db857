"""Tells other processes that a connection is open, in a way that this process cannot undo by accident.

SQLite says so with two POSIX read locks. One on the database keeps a process that closes from deleting the
log, and one on the -shm file keeps a process that opens from emptying that file. But a process loses its
POSIX locks on a file whenever it closes any descriptor of it, as a backup or a hash of the folder does. A
guard holds the same bytes with open file description locks, which only its own descriptors can release. The
bytes are part of SQLite's file format, as is the header of the -shm file: see
https://www.sqlite.org/walformat.html.
"""

import fcntl
import io
import os
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from weakref import WeakValueDictionary


class _Bytes(NamedTuple):
    start: int
    length: int


_DATABASE_IN_USE = _Bytes(2**30 + 2, 510)
_SHARED_MEMORY_IN_USE = _Bytes(128, 1)
_SHARED_HEADER_BYTES = 96  # two copies of the count of transactions, the length of the log and its checksum
_FLOCK = struct.Struct("hhqqi0q")  # Linux's `struct flock`: kind, whence, start, length and process
_SUPPORTED = sys.platform == "linux"


@dataclass(frozen=True)
class _FileId:
    device: int
    inode: int

    @staticmethod
    def of(file: io.FileIO) -> "_FileId":
        status = os.fstat(file.fileno())
        return _FileId(status.st_dev, status.st_ino)


# The -shm file in use for each open database. A process's connections all share the one that the first
# opened, even if another file has since taken its name.
_mapped: WeakValueDictionary[_FileId, _FileId] = WeakValueDictionary()


class Guard:
    """Guards one connection. It does nothing on a system other than Linux.

    Connections open and close in turn, under an `flock` on the database. That covers the moments at which
    only SQLite's own locks are held.
    """

    def __init__(self, database: Path) -> None:
        self._path = database
        self._database: io.FileIO | None = None
        self._shared_memory: io.FileIO | None = None
        self._holds_shared_memory = self._sees_commits = False
        self._mapped: _FileId | None = None

    def open(self, connect: Callable[[], None], *, read_only: bool) -> None:
        """Calls `connect`, which opens the connection and reads. Call `close` even if this fails."""
        if not _SUPPORTED:
            return connect()
        self._database = io.FileIO(self._path)
        fcntl.flock(self._database, fcntl.LOCK_EX)
        _lock(self._database, fcntl.F_RDLCK, _DATABASE_IN_USE)
        connect()
        with suppress(FileNotFoundError, PermissionError):
            self._shared_memory = io.FileIO(f"{self._path}-shm")
        # A lone read-only connection does not use the file, which a crash may have left. If it held the
        # lock, the next writer would trust the file instead of rebuilding it.
        if self._shared_memory and (not read_only or _is_locked(self._shared_memory)):
            _lock(self._shared_memory, fcntl.F_RDLCK, _SHARED_MEMORY_IN_USE)
            self._holds_shared_memory, opened = True, _FileId.of(self._shared_memory)
            self._mapped = _mapped.setdefault(_FileId.of(self._database), opened)
            self._sees_commits = self._mapped == opened
        return fcntl.flock(self._database, fcntl.LOCK_UN)

    def is_outdated(self) -> bool:
        """Tells whether a lone read-only connection has been joined by a writer, and must be opened again."""
        file = self._shared_memory
        return file is not None and not self._holds_shared_memory and _is_locked(file)

    def shared_header(self) -> bytes | None:
        """Returns bytes that every commit changes before it returns, or None if it has no access to them."""
        if self._shared_memory is None or not self._sees_commits:
            return None
        return os.pread(self._shared_memory.fileno(), _SHARED_HEADER_BYTES, 0)

    def close(self, disconnect: Callable[[], None]) -> None:
        """Calls `disconnect`, and releases the locks. It never waits, so a finaliser may call it."""
        database, shared_memory = self._database, self._shared_memory
        self._database = self._shared_memory = self._mapped = None
        try:
            if database:
                # The last connection folds the log into the database. While another opens or closes, this
                # one keeps its lock, so that SQLite does not take it for the last.
                with suppress(BlockingIOError):
                    fcntl.flock(database, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    _lock(database, fcntl.F_UNLCK, _DATABASE_IN_USE)
            disconnect()
        finally:
            for file in (shared_memory, database):
                if file:
                    file.close()


def _lock(file: io.FileIO, kind: int, span: _Bytes) -> None:
    fcntl.fcntl(file, fcntl.F_OFD_SETLKW, _FLOCK.pack(kind, io.SEEK_SET, *span, 0))


def _is_locked(shared_memory: io.FileIO) -> bool:
    request = _FLOCK.pack(fcntl.F_WRLCK, io.SEEK_SET, *_SHARED_MEMORY_IN_USE, 0)
    kind, *_ = _FLOCK.unpack(fcntl.fcntl(shared_memory, fcntl.F_OFD_GETLK, request))
    return bool(kind != fcntl.F_UNLCK)
