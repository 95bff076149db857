"""Recognises files, tables and folders that were moved, and decides which access goes with them."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from ragward.files.grants import UNDECIDED, Grants, is_below
from ragward.files.inventory import Inventory
from ragward.files.kinds import File
from ragward.files.versions import BLANK_DIGEST
from ragward.model.access import PUBLIC, TENANT
from ragward.stores.history import Assignment, Setter


class Move(NamedTuple):
    old: Path
    new: Path


class Mover:
    """Matches the files that arrived with the stored ones that left. It adds carried grants to `after`."""

    def __init__(self, inventory: Inventory, roots: list[Path], before: Grants, after: Grants) -> None:
        self._inventory, self._roots, self._before, self._after = inventory, roots, before, after
        self._occupied = {
            folder for path in inventory.paths if path not in inventory.gone for folder in path.parents
        }
        self.folders: dict[Path, Path] = {}  # where each moved folder went

    def match(self, arrivals: list[File], digests: Callable[[File], list[str]]) -> Iterator[Move]:
        """Yields a move for each new or changed file that holds text which left another path.

        That path is gone, or now holds other text. The second kind matters only if its access differs.
        """
        stored, by_digest = self._inventory.files, defaultdict(list)
        gone = self._inventory.gone.intersection(stored)
        changed = [file.path for file in arrivals if file.path in stored]
        for path in [*sorted(gone), *changed]:
            by_digest[stored[path].record.digest].append(path)
        displaced = {stored[path].access.principals for path in changed}

        def likeness(old: Path, new: Path) -> tuple[int, bool]:
            """Among copies the nearest name wins, and then access that the new place would not give."""
            return _shared_names(old, new), stored[old].access.principals != self._after.value(new)

        for file in arrivals:
            path = file.path
            here = stored[path].access.principals if path in stored else self._after.value(path)
            if gone or displaced - {here}:
                candidates = [
                    old
                    for digest in digests(file)
                    if path not in by_digest.get(digest, ())
                    for old in by_digest.get(digest, ())
                    if digest != BLANK_DIGEST or old.name == path.name
                ]
                if candidates:
                    yield Move(max(candidates, key=lambda old: likeness(old, path)), path)

    def carry_folders(self, moves: list[Move]) -> None:
        """Gives a new folder the grant of an emptied one whose files it took."""
        sources = defaultdict[Path, set[Path]](set)
        for move in moves:
            for old, new in _folder_pairs(move):
                is_fresh = new not in self._occupied and new not in old.parents and is_below(new, self._roots)
                if is_fresh and old not in self._occupied:
                    sources[new].add(old)
                    self.folders[old] = new
        for new in sorted(sources, key=lambda path: len(path.parts)):  # an outer grant may cover the inner
            self.carry_grant(sorted(sources[new]), new)

    def carry_grant(self, olds: list[Path], new: Path) -> None:
        """Moves the grants of folders or of a table. If they disagree, the new path's is undecided."""
        before, after = self._before, self._after
        kept = {
            value
            for old in olds
            if (grant := after.find(old))
            and self.keeps(
                value := grant.value, Setter.FILE if grant.path == old else Setter.FOLDER, old, new
            )
        }
        if kept and after.own(new) is None:
            after.give(new, "principals", kept.pop() if len(kept) == 1 else UNDECIDED)
        for old in olds:
            if before.own(old, "metadata") is not None and after.own(new, "metadata") is None:
                after.give(new, "metadata", before.own(old, "metadata"))
            if before.get(old, "rows_decide"):
                after.put(new, "rows_decide", True)

    def follow_edits(self, moves: list[Move], new_files: set[Path], gone: set[Path]) -> list[Move]:
        """Returns the moves of files that were edited as well, and went along with their folder."""
        unmatched = gone - {move.old for move in moves}
        free, found = new_files - {move.new for move in moves}, []
        for old in sorted(unmatched):
            folder = next((each for each in old.parents if each in self.folders), None)
            if folder and (new := self.folders[folder] / old.relative_to(folder)) in free:
                found.append(Move(old, new))
        return found

    def keeps(self, principals: tuple[str, ...], setter: Setter, old: Path, new: Path) -> bool:
        """Says whether something that moved keeps its principals, rather than taking its new place's.

        It takes the grant of a folder that it enters, unless it has a grant of its own. Leaving a folder is
        no such decision, so it then keeps its access. Where one of the two is plainly narrower, that counts.
        """
        if setter == Setter.UPDATE:
            return True
        grant, there = self._after.find(new), self._after.value(new)
        around = self._after.value(old.parent)
        if there in (principals, UNDECIDED):
            return setter > Setter.FOLDER or there == UNDECIDED
        if there == around:
            return setter > Setter.FOLDER
        if is_wider(principals, there) or is_wider(there, principals):
            return is_wider(there, principals)
        enters = grant is not None and grant.path not in old.parents
        return not enters or (setter > Setter.FOLDER and principals != around)

    def removes_old(self, move: Move) -> bool:
        """Says whether the old id goes. Outside the roots, a missing folder may be another machine's."""
        old = move.old
        return old in self._inventory.gone and (
            is_below(old, self._roots) or old.parent.is_dir() or old.parent in self.folders
        )


def is_wider(first: tuple[str, ...], second: tuple[str, ...]) -> bool:
    """Says whether the first surely admits more. Of two roles, nothing tells which has more members."""
    is_open = [TENANT in each or PUBLIC in each for each in (first, second)]
    return is_open == [True, False] or set(first) > set(second)


def carried(assignment: Assignment) -> Assignment:
    """Returns a stored document's own principals or metadata, to be stated for its new id."""
    setter = max(assignment.setter, Setter.FILE)
    if assignment.sequence is None:
        return Assignment(assignment.value, setter=setter)
    return Assignment(assignment.value, assignment.sequence, assignment.revision, setter)


def _shared_names(old: Path, new: Path) -> int:
    pairs = zip(reversed(old.parts), reversed(new.parts), strict=False)
    return next((at for at, (first, second) in enumerate(pairs) if first != second), 0)


def _folder_pairs(move: Move) -> Iterator[tuple[Path, Path]]:
    """Yields the folders that correspond, up to the first pair whose names differ."""
    for old, new in zip(move.old.parents, move.new.parents, strict=False):
        if old == new:
            return
        yield old, new
        if old.name != new.name:
            return
