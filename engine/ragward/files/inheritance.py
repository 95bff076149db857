"""Tells whether a stored document takes its access from the grants, or has its own.

A sync records the answer in each document that it writes. For one from format 1 or from a program, it has
to be inferred: such a document has its own access if that differs from the grant that was in force.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ragward.files.grants import DEFAULTS, UNDECIDED, Field, Grants
from ragward.files.inventory import Inventory, came_by_link
from ragward.stores.history import Assignment, Setter

Holding = tuple[Path, tuple[str, ...]]  # a file or table, and principals that its documents have


@dataclass(frozen=True)
class Inheritance:
    """The grants before and after a run. `misgranted` holds what got another folder's grant in format 1."""

    before: Grants
    after: Grants
    misgranted: set[Holding] = field(default_factory=set)

    def follows(self, assignment: Assignment, path: Path, name: Field = "principals") -> bool:
        if assignment.setter > Setter.FOLDER or (
            assignment.setter < Setter.FOLDER and assignment.sequence is not None
        ):
            return False
        if (path, assignment.value) in self.misgranted:
            return True
        grant = self.before.find(path, name)
        if grant and grant.value != UNDECIDED:
            return assignment.setter == Setter.FOLDER or assignment.value == grant.value
        return assignment.value in (DEFAULTS[name], self.after.value(path, name))


def misgranted(inventory: Inventory, named: set[Path], before: Grants) -> Iterator[Holding]:
    """Yields the documents whose principals differ from their grant because they took another folder's.

    That is so for those that a link led to. It is also so in a folder that this run grants by name, if a
    later run on an outer folder overwrote them, or if they all match the files around an ungranted folder.
    """
    granted = {tuple(principals) for principals in before.values("principals")}
    inside, directly_in = defaultdict[Path, set[Holding]](set), defaultdict[Path, set[tuple[str, ...]]](set)
    for path in inventory.paths:
        for each in inventory.principals(path):
            if each.setter <= Setter.FOLDER:
                directly_in[path.parent].add(each.value)
            if each.setter == Setter.INDEX:
                if path in inventory.files and came_by_link(inventory.files[path]) and each.value in granted:
                    yield path, each.value
                for root in named.intersection([path, *path.parents]):
                    inside[root].add((path, each.value))
    for root, held in inside.items():
        if before.own(root):
            later = {
                before.own(outer) for outer in root.parents if before.time_of(outer) > before.time_of(root)
            }
            yield from (
                each for each in held if each[1] in later and before.value(each[0]) == before.own(root)
            )
        elif before.find(root) is None and len(values := {principals for _, principals in held}) == 1:
            yield from held if any(values <= directly_in[outer] for outer in root.parents) else ()
