"""Keeps a store from other users, and out of version control."""

import logging
import os
import stat
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

from ragward.stores.embedded.disk import Disk
from ragward.stores.embedded.format import CATALOG_FILE, IGNORE_FILE, OWN_ENTRIES
from ragward.stores.embedded.permissions import UNCHANGED, Permissions

logger = logging.getLogger("ragward")


def protect(disk: Disk, folder: Path, group: int | None) -> None:
    """Makes all of the store private, or shares it with a group, and adds a `.gitignore`.

    A folder that holds other files too keeps its own mode, and git is told to ignore only the store's.
    """
    entries = list(folder.iterdir())
    own = [path for path in entries if any(fnmatch(path.name, pattern) for pattern in OWN_ENTRIES)]
    is_dedicated = {path.name for path in entries if path not in own} <= {IGNORE_FILE, "lost+found"}
    ignore = folder / IGNORE_FILE
    permissions = Permissions.for_store(group, owner=folder.stat().st_uid)
    if not ignore.exists() or not ignore.stat().st_size:  # a power cut may have emptied it
        patterns = ["*"] if is_dedicated else [f"/{pattern}" for pattern in (IGNORE_FILE, *OWN_ENTRIES)]
        disk.write(ignore, [memoryview("".join(f"{each}\n" for each in patterns).encode())], permissions)
    # The catalog comes last, since its permissions tell whether this was finished.
    own.sort(key=lambda path: path.name == CATALOG_FILE)
    paths = [*([folder, ignore] if is_dedicated else []), *(each for path in own for each in _tree(path))]
    refused = []
    for path in paths:
        try:
            permissions._replace(owner=UNCHANGED).apply(path)
        except FileNotFoundError:  # a writer removed it
            pass
        except PermissionError:
            refused.append(path)
    if refused and refused != [folder]:  # such as a mounted volume, in which the store's files are closed
        logger.warning("Could not set the permissions of %s, since another user owns it.", refused[-1])


def is_shared_with(folder: Path, group: int) -> bool:
    """Tells whether the group may read the store."""
    permissions = Permissions.of(folder / CATALOG_FILE)
    return permissions.group == group and bool(permissions.mode & stat.S_IRGRP)


def _tree(top: Path) -> Iterator[Path]:
    yield top
    for parent, folders, files in os.walk(top):
        yield from (path for name in (*folders, *files) if not (path := Path(parent, name)).is_symlink())
