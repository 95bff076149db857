"""Finds the new files whose access is in doubt, because the grant that was meant for them may be lost."""

from pathlib import Path

from ragward.files.grants import DEFAULTS, UNDECIDED, Grant, is_below, with_parents
from ragward.files.inheritance import Inheritance
from ragward.files.inventory import Inventory
from ragward.stores.history import Setter


class Doubts:
    """`explained` holds the missing paths that were moved or forgotten, and `named` those granted by name."""

    def __init__(
        self,
        inventory: Inventory,
        explained: set[Path],
        inheritance: Inheritance,
        roots: set[Path],
        named: set[Path],
    ) -> None:
        self._grants, self._roots, self._named = inheritance.after, roots, named
        self._vanished = _vanished_grants(inventory, explained, inheritance)
        self._reasons: dict[Grant | None, str | None] = {}

    def about(self, path: Path) -> str | None:
        """Returns why a new file or table may not take the grant that is in force for it."""
        grant = self._grants.find(path)
        if grant not in self._reasons:
            self._reasons[grant] = self._reason(grant)
        return self._reasons[grant]

    def _reason(self, grant: Grant | None) -> str | None:
        if grant and grant.value == UNDECIDED and (old := self._grants.get(grant.path, "came_from")):
            return (
                f"{grant.path} shares some content with {old}, which had other readers, and may or may not "
                "have taken its place; index it by name with --principal"
            )
        if grant and grant.value == UNDECIDED:
            return (
                f"nothing says who may read new files in {grant.path}, whose other documents are restricted; "
                "index that folder by name with --principal"
            )
        for lost in self._vanished:
            if self._may_hold(grant, lost):
                return (
                    f"it is new, and may have come from {lost.path}, which had a grant of its own and has "
                    "vanished; if so, index its new path by name with --principal; then add "
                    f"--forget {lost.path}"
                )
        return None

    def _may_hold(self, grant: Grant | None, lost: Grant) -> bool:
        """Says whether new files under a grant may have come from a vanished path with other principals."""
        if grant is None:
            return bool(lost.value != DEFAULTS["principals"])
        if lost.value == grant.value:
            return False
        is_inside = is_below(lost.path, [grant.path])
        return is_inside or (grant.path not in self._named and is_below(lost.path, self._roots))


def _vanished_grants(inventory: Inventory, explained: set[Path], inheritance: Inheritance) -> list[Grant]:
    """Returns the granted paths that are missing, though their documents were neither moved nor removed."""
    lost, grants = inventory.gone - explained, inheritance.after
    suspects = with_parents(lost) | (set(grants.paths()) - with_parents(inventory.paths))
    vanished = {
        path: grant.value
        for path in suspects
        if (grant := grants.find(path)) and grant.path == path and (path in lost or not path.exists())
    }
    for path in lost:
        for principals in inventory.principals(path):
            if not inheritance.follows(principals, path):
                vanished[path] = principals.value or UNDECIDED
    return sorted(
        Grant(path, value) for path, value in vanished.items() if value != grants.value(path.parent)
    )


def mark_undecided(inventory: Inventory, roots: set[Path], inheritance: Inheritance) -> None:
    """Closes to new files each folder or table whose documents show a grant that this collection never had.

    That is so after an import of format 1, which carries no grants, and for files indexed from Python.
    """
    restricted, plain, grants = set[Path](), set[Path](), inheritance.after
    for path in inventory.paths:
        if not is_below(path, roots) or ((grant := inheritance.before.find(path)) and grant.value):
            continue
        enclosing = [*([path] if path in inventory.tables else []), *path.parents]
        for principals in inventory.principals(path):
            if principals.setter <= Setter.FOLDER:
                (plain if inheritance.follows(principals, path) else restricted).update(enclosing)
    closed = {path for path in restricted - plain if is_below(path, roots) and not grants.own(path)}
    for path in closed:
        if path in inventory.tables:
            grants.set_rows_decide(path, True)
        elif path.parent not in closed:
            grants.give(path, "principals", UNDECIDED)
