"""Every change that the store makes to the file system, so that tests can fail or forget each one."""

import fcntl
import os
import sqlite3
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


class Disk:
    """Nothing is durable until its file, and the folder that names it, have been synced."""

    def make_folder(self, path: Path) -> None:
        with suppress(FileExistsError):  # `exist_ok` would fail if another process removed it just now
            path.mkdir()

    def write(self, path: Path, pieces: Iterable[memoryview]) -> None:
        with path.open("wb") as file:
            file.writelines(pieces)

    def sync(self, path: Path) -> None:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            if hasattr(fcntl, "F_FULLFSYNC"):  # on macOS, fsync leaves the data in the drive's cache
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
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
        """Durable once it returns. If it raises, the transaction may or may not have happened."""
        connection.execute("COMMIT")
