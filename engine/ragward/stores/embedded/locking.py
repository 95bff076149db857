"""The lock on a folder, by which writers take turns.

It is an `flock`, so it excludes threads too, survives the closing of other descriptors, and is released by
death. The functions take a callback because a context manager written in Python could be interrupted on its
way out, and keep the lock.
"""

import errno
import fcntl
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from ragward.stores.embedded.disk import Disk

Result = TypeVar("Result")

_opening = threading.Lock()
_descriptors: set[int] = set()


class FolderGoneError(FileNotFoundError):
    """The folder to lock is not there, or was removed during the wait."""


class FolderBusyError(BlockingIOError):
    """Another holds the lock, and the caller would not wait."""


def while_locked(disk: Disk, folder: Path, work: Callable[[], Result], *, wait: bool = True) -> Result:
    """Makes the folder, takes its lock, and calls `work`."""
    while True:
        disk.make_folder(folder)
        try:
            return while_existing_locked(folder, work, wait=wait)
        except FolderGoneError as error:
            if error.filename != folder or folder.is_symlink():
                raise


def while_existing_locked(folder: Path, work: Callable[[], Result], *, wait: bool = True) -> Result:
    """Takes the folder's lock, and calls `work`. Raises `FolderGoneError` if there is no such folder."""
    try:
        with _opening:
            _descriptors.add(descriptor := os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
    except FileNotFoundError as error:
        raise FolderGoneError(error.errno, error.strerror, folder) from None
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise FolderBusyError(error.errno, error.strerror, folder) from None
        if not _is_named(descriptor, folder):
            raise FolderGoneError(errno.ENOENT, os.strerror(errno.ENOENT), folder)
        return work()
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        _descriptors.remove(descriptor)
        os.close(descriptor)


def _is_named(descriptor: int, folder: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), folder.stat())
    except FileNotFoundError:
        return False


def _release_in_child() -> None:
    """Closes the inherited descriptors, which would hold the parent's locks after the parent's death."""
    while _descriptors:
        os.close(_descriptors.pop())
    _opening.release()


os.register_at_fork(
    before=_opening.acquire, after_in_parent=_opening.release, after_in_child=_release_in_child
)
