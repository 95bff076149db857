"""The lock on a folder, by which writers take turns. It excludes threads too, and death releases it."""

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


def while_locked(disk: Disk, folder: Path, work: Callable[[], Result]) -> Result:
    """Makes the folder, waits for its lock, and calls `work`.

    A context manager written in Python could be interrupted on its way out, and keep the lock.
    """
    while True:
        disk.make_folder(folder)
        try:
            with _opening:
                _descriptors.add(descriptor := os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
        except FileNotFoundError:
            if folder.is_symlink():
                raise
            continue
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            if _is_named(descriptor, folder):  # else it was erased meanwhile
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


def _let_go_in_child() -> None:
    """A child that kept these would hold its parent's locks after the parent's death."""
    while _descriptors:
        os.close(_descriptors.pop())
    _opening.release()


os.register_at_fork(
    before=_opening.acquire, after_in_parent=_opening.release, after_in_child=_let_go_in_child
)
