"""Finds the hard links that would open a restricted file. Unlike a copy, a link shows later edits too."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ragward.files.grants import Grants
from ragward.files.inventory import Inventory
from ragward.files.moves import is_wider
from ragward.model.access import decode_rules


def refusals(
    arrived: Iterable[Path], listed: Iterable[Path], inventory: Inventory, grants: Grants
) -> Iterator[tuple[Path, str]]:
    """Yields, with the reason, each arrived path that is a new name for a file with other access."""
    linked = {path: inode for path in arrived if (inode := _shared_inode(path))}
    names = defaultdict[tuple[int, int] | None, list[Path]](list)
    for path in sorted({*listed, *inventory.paths}) if linked else ():
        names[_shared_inode(path)].append(path)
    for path, inode in linked.items():
        for other in names[inode]:
            if (
                other != path
                and _is_new_name(path, other, inventory)
                and _opens(path, other, inventory, grants)
            ):
                advice = "to say who may read it, index it by name with --principal"
                yield path, f"it is a hard link to {other}, which has other access; {advice}"


def _shared_inode(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        if (status := path.stat()).st_nlink > 1:
            return status.st_dev, status.st_ino
    return None


def _is_new_name(path: Path, other: Path, inventory: Inventory) -> bool:
    """Two names that are stored with one text were linked before."""
    mine, theirs = inventory.files.get(path), inventory.files.get(other)
    return mine is None or (theirs is not None and mine.record.digest != theirs.record.digest)


def _opens(path: Path, other: Path, inventory: Inventory, grants: Grants) -> bool:
    """Of two grants that cannot be compared, the one that lies inside the other counts as the narrower."""
    offered, held = (
        inventory.files[each].access.principals if each in inventory.files else grants.value(each)
        for each in (path, other)
    )
    own_rules, their_rules = (
        inventory.files[each].access.rules if each in inventory.files else "" for each in (path, other)
    )
    if own_rules != their_rules and any(decode_rules(their_rules)):
        return True
    if offered == held or is_wider(held, offered):
        return False
    mine, theirs = grants.find(path), grants.find(other)
    is_inside = mine and theirs and theirs.value == held and theirs.path in mine.path.parents
    return is_wider(offered, held) or not is_inside
