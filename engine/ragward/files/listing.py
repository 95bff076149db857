"""Finds the files under the paths that a user names."""

import errno
import os
import stat
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from ragward.files.readers import READERS, File, failure, kind_of
from ragward.model.checks import check_name, show
from ragward.model.errors import InvalidInputError
from ragward.model.results import IndexFailure

_LEADS_NOWHERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
KINDS = ", ".join(sorted(READERS))


@dataclass
class Listing:
    roots: list[Path] = field(default_factory=list)  # resolved
    files: dict[Path, tuple[Path, File]] = field(default_factory=dict)  # each once, with where it was met
    failures: list[IndexFailure] = field(default_factory=list)
    others: int = 0  # files of a kind that has no reader


def resolve(path: str | os.PathLike[str]) -> Path:
    """The same for every spelling of a path, whether or not it exists."""
    return Path(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111 (no error without a home)


def list_files(paths: Iterable[str], store: Path | None) -> Listing:
    """In the order of the paths, then by name. Raises if a path is not there."""
    listing = Listing()
    for path in paths:
        root = resolve(check_name("a path", path))
        try:
            status = root.stat()
        except OSError as error:
            raise InvalidInputError(f"cannot index {show(path)}: {error.strerror}") from error
        check_name(f"the path {show(path)}", str(root))
        listing.roots.append(root)
        kind = kind_of(path) or kind_of(root.name)
        if stat.S_ISDIR(status.st_mode):
            _walk(listing, root, store)
        elif kind and stat.S_ISREG(status.st_mode):
            listing.files.setdefault(root, (root, File(root, root.name, kind)))
        else:
            listing.failures.append(failure(root, InvalidInputError(f"it is not a file of {KINDS}")))
    return listing


def is_gone(path: Path) -> bool:
    """Whether there is surely no file here. A failure to look is not a sign of that."""
    try:
        return not stat.S_ISREG(path.stat().st_mode)
    except OSError as error:
        return error.errno in _LEADS_NOWHERE


def _walk(listing: Listing, root: Path, store: Path | None) -> None:
    visited = {root, *root.parents, store}  # a link upwards is a loop too
    pending = [(root, root)]  # each folder as it was met, and resolved
    while pending:
        folder, resolved = pending.pop()
        try:
            names = sorted(child.name for child in resolved.iterdir() if not child.name.startswith("."))
        except OSError as error:
            listing.failures.append(failure(folder, error))
            continue
        inner = []
        for name in names:
            met, path = folder / name, resolved / name
            try:
                if stat.S_ISLNK((status := path.lstat()).st_mode):
                    status, path = path.stat(), resolve(path)
            except OSError as error:
                if error.errno not in _LEADS_NOWHERE:
                    listing.failures.append(failure(met, error))
                continue
            if stat.S_ISDIR(status.st_mode):
                if path not in visited and path not in resolved.parents:
                    visited.add(path)
                    inner.append((met, path))
            elif stat.S_ISREG(status.st_mode) and (kind := kind_of(name)):
                source = (path if path.is_relative_to(root) else met).relative_to(root)
                listing.files.setdefault(path, (met, File(path, source.as_posix(), kind)))
            else:
                listing.others += 1
        pending += reversed(inner)
