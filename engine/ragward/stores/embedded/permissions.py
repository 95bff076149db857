"""Who may use a store's files: its owner alone, or a group too."""

import grp
import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from ragward.model.checks import show
from ragward.model.errors import InvalidInputError

UNCHANGED = -1  # as an owner or a group

_PRIVATE = 0o700
_SHARED = 0o770 | stat.S_ISGID
_FILE_BITS = 0o666


class Permissions(NamedTuple):
    """An owner, a group and a folder's mode. A file takes the mode less its execute bits."""

    owner: int
    group: int
    mode: int

    @classmethod
    def of(cls, path: Path) -> Self:
        """Returns the permissions that a file or folder has."""
        status = path.stat()
        return cls(status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode) & ~stat.S_ISVTX)

    @classmethod
    def for_store(cls, group: int | None, owner: int = UNCHANGED) -> Self:
        """Returns the permissions of a store that is private, or shared with this group."""
        return cls(owner, UNCHANGED, _PRIVATE) if group is None else cls(owner, group, _SHARED)

    def apply(self, target: Path | int) -> None:
        """Gives them to a path or a descriptor. Only root changes an owner."""
        status = os.stat(target)  # noqa: PTH116
        owner = self.owner if os.geteuid() == 0 else UNCHANGED
        mode = self.mode if stat.S_ISDIR(status.st_mode) else self.mode & _FILE_BITS
        if owner not in (UNCHANGED, status.st_uid) or self.group not in (UNCHANGED, status.st_gid):
            try:
                os.chown(target, owner, self.group)
            except OSError:  # what was meant for that group must not go to another
                mode &= ~stat.S_IRWXG
        if mode != stat.S_IMODE(status.st_mode):
            os.chmod(target, mode)  # noqa: PTH101


def check_group(group: object) -> int | None:
    """Returns the id of a group, given by name or number, to which this process may give files."""
    if group is None:
        return None
    number = group if type(group) is int else None
    if isinstance(group, str):
        number = int(group) if group.isdecimal() and len(group) < 11 else None
        with suppress(KeyError, ValueError):
            number = grp.getgrnam(group).gr_gid
    if number is None or not 0 <= number < 2**32 - 1:
        raise InvalidInputError(
            f"group must be the name or number of a group of this system, not {show(group)}"
        )
    if os.geteuid() != 0 and number not in (os.getegid(), *os.getgroups()):
        raise InvalidInputError(
            f"this user is not in the group {show(group)}, so it cannot share a store with it"
        )
    return number
