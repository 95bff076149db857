"""Finds the new files whose access is in doubt, because the grant that was meant for them may be lost."""

from collections.abc import Iterable
from pathlib import Path

from ragward.files.grants import DEFAULTS, UNDECIDED, Grant, Grants, is_below
from ragward.files.inventory import Inventory
from ragward.files.regranting import follows_grants
from ragward.stores.history import Setter


def vanished_grants(inventory: Inventory, explained: set[Path], before: Grants, after: Grants) -> list[Grant]:
    """Returns the granted paths that are missing, though their documents were neither moved nor removed."""
    lost = inventory.gone - explained
    with_documents = {folder for path in inventory.paths for folder in (path, *path.parents)}
    suspects = {folder for path in lost for folder in (path, *path.parents)}
    suspects.update(path for path in after.paths() if path not in with_documents)
    grants = {
        path: grant.value
        for path in suspects
        if (grant := after.find(path)) and grant.path == path and (path in lost or not path.exists())
    }
    for path in lost:
        for principals in inventory.principals(path):
            if not follows_grants(principals, path, "principals", before, after):
                grants[path] = principals.value or UNDECIDED
    return sorted(Grant(path, value) for path, value in grants.items() if value != after.value(path.parent))


def refusal(
    path: Path, vanished: Iterable[Grant], roots: list[Path], stated: list[Path], grants: Grants
) -> str | None:
    """Returns why a new file may not take its folder's grant. `stated` are the paths that this run grants."""
    grant = grants.find(path)
    for lost in vanished:
        if grant is None:
            is_suspect = lost.value != DEFAULTS["principals"]
        elif grant.path in stated and not is_below(lost.path, [grant.path]):
            is_suspect = False
        else:
            is_suspect = lost.value != grant.value and is_below(lost.path, [grant.path, *roots])
        if is_suspect:
            return (
                f"it is new, and may have come from {lost.path}, which had a grant of its own and has "
                "vanished; index its folder by name with --principal, or if that path is gone for good, add "
                f"--forget {lost.path}"
            )
    return None


def mark_undecided(inventory: Inventory, roots: list[Path], before: Grants, after: Grants) -> None:
    """Closes to new files each folder or table whose documents show a grant that this collection never had.

    That is so after an import of format 1, which carries no grants, and for files indexed from Python.
    """
    restricted, plain = set[Path](), set[Path]()
    for path in inventory.paths:
        if not is_below(path, roots) or ((grant := before.find(path)) and grant.value != UNDECIDED):
            continue
        enclosing = [*([path] if path in inventory.tables else []), *path.parents]
        for principals in inventory.principals(path):
            if principals.setter <= Setter.FOLDER:
                follows = follows_grants(principals, path, "principals", before, after)
                (plain if follows else restricted).update(enclosing)
    closed = {path for path in restricted - plain if is_below(path, roots) and not after.own(path)}
    for path in closed:
        if path in inventory.tables:
            after.put(path, "rows_decide", True)
        elif path.parent not in closed:
            after.give(path, "principals", UNDECIDED)
