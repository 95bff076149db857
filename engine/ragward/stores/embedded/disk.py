"""Every change that the store makes to the file system, so that tests can fail or forget each one."""

import fcntl
import os
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO

from ragward.model.threads import ThreadPool
from ragward.stores.embedded.permissions import Permissions

_RESERVE_PIECE = 2**20
_EARLY_SYNC_BYTES = 2**22  # of a smaller file, one sync takes less time than two
_FULL_SYNC = getattr(fcntl, "F_FULLFSYNC", None)  # on macOS, fsync leaves the data in the drive's cache


class Disk:
    """Nothing is durable until its file, and the folder that names it, have been synced."""

    def make_folder(self, path: Path, permissions: Permissions | None = None) -> None:
        """Makes a folder unless it exists, by default with its parent's permissions."""
        with suppress(FileExistsError):  # `exist_ok` would fail if another process removed it just now
            path.mkdir(0o700)
            with suppress(FileNotFoundError, PermissionError):  # some file systems have no permissions
                (permissions or Permissions.of(path.parent)).apply(path)

    def write(self, path: Path, pieces: Iterable[memoryview], permissions: Permissions | None = None) -> None:
        """Writes a whole file. It takes its folder's permissions by default, whatever the umask.

        Another thread syncs a large file as it grows, so that `sync` has little left to wait for.
        """
        with (
            _open(path, "wb", permissions or Permissions.of(path.parent)) as file,
            ThreadPool(1, "ragward-sync") as pool,
        ):
            syncs: list[Future[None]] = []
            unsynced = 0
            for piece in pieces:
                unsynced += file.write(piece)
                # One may wait behind the one that runs, and will cover all that is written until it starts.
                if unsynced >= _EARLY_SYNC_BYTES and (len(syncs) < 2 or syncs[-2].done()):
                    syncs.append(pool.submit(os.fsync, file.fileno()))
                    unsynced = 0
            for sync in syncs:
                sync.result()  # the system reports a failed write only once

    def temporary_file(self, folder: Path) -> IO[bytes]:
        """Opens a file without a name, which vanishes when it is closed or its process dies."""
        return tempfile.TemporaryFile(dir=folder)

    def reserve(self, path: Path, size: int, permissions: Permissions) -> None:
        """Gives a file this size, or as much as fits, in bytes that no file system can compress."""
        with suppress(FileNotFoundError):
            if path.stat().st_size == size:
                return
        with _open(path, "ab", permissions) as file:
            file.truncate(min(file.tell(), size))
            for start in range(file.tell(), size, _RESERVE_PIECE):
                file.write(os.urandom(min(_RESERVE_PIECE, size - start)))

    def overwrite_start(self, path: Path, data: memoryview) -> None:
        with path.open("r+b") as file:
            file.write(data)

    def sync(self, path: Path) -> None:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            if _FULL_SYNC:
                fcntl.fcntl(descriptor, _FULL_SYNC)
            else:
                os.fsync(descriptor)
        finally:
            os.close(descriptor)

    def rename(self, source: Path, target: Path) -> None:
        source.rename(target)

    def remove(self, path: Path) -> None:
        path.unlink(missing_ok=True)

    def remove_folder(self, path: Path) -> None:
        path.rmdir()

    def commit(self, connection: sqlite3.Connection) -> None:
        """Commits durably. If it raises, the transaction may or may not have happened."""
        connection.execute("COMMIT")

    def restore(self, source: sqlite3.Connection, connection: sqlite3.Connection) -> None:
        """Replaces all of `connection`'s database with `source`'s. It is one transaction, like `commit`."""
        source.backup(connection)


@contextmanager
def _open(path: Path, mode: str, permissions: Permissions) -> Iterator[IO[bytes]]:
    with open(path, mode, opener=partial(os.open, mode=0o600)) as file:
        with suppress(PermissionError):  # another member of the group made it, or there are no permissions
            permissions.apply(file.fileno())
        yield file
