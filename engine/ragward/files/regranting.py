"""Brings the access of stored documents in line with the grants, without reading their files."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ragward.files.grants import DEFAULTS, FIELDS, UNDECIDED, Field, Grants, is_below
from ragward.files.inventory import origin_of, table_of
from ragward.stores.history import Assignment, History, Setter
from ragward.stores.ordering import AccessChange, resolve_change
from ragward.stores.records import Entry


def follows_grants(assignment: Assignment, path: Path, field: Field, before: Grants, after: Grants) -> bool:
    """Says whether a stored document takes this from its folder or table, rather than having its own.

    A document that no sync of this format wrote has its own if it differs from the grant that was in force.
    """
    if assignment.setter > Setter.FOLDER or (
        assignment.setter < Setter.FOLDER and assignment.sequence is not None
    ):
        return False
    grant = before.find(path, field)
    if grant and grant.value != UNDECIDED:
        return assignment.setter == Setter.FOLDER or assignment.value == grant.value
    return assignment.value in (DEFAULTS[field], after.value(path, field))


class Regrant(NamedTuple):
    """What happens to one stored document."""

    path: Path
    before: Entry
    after: Entry
    marking: AccessChange | None  # records whether it follows the grants; it must be written before they are
    change: AccessChange | None

    @property
    def alters_access(self) -> bool:
        before, after = self.before.access, self.after.access
        return (before.principals, before.metadata) != (after.principals, after.metadata)


@dataclass(frozen=True)
class Regranter:
    before: Grants
    after: Grants
    files: dict[Path, dict[Field, Any]] = field(default_factory=dict)  # what is given for single files
    cleared: dict[Field, list[Path]] = field(default_factory=dict)  # below these, no document keeps its own
    moved_tables: dict[Path, Path] = field(default_factory=dict)

    def run(self, entries: Iterable[Entry]) -> Iterator[Regrant]:
        """Yields a result for each document that a sync wrote."""
        for entry in entries:
            if origin := origin_of(entry):
                yield self._regrant(entry, Path(origin), is_row=table_of(entry) is not None)

    def _regrant(self, entry: Entry, origin: Path, *, is_row: bool) -> Regrant:
        path, stored = self.moved_tables.get(origin, origin), History.of(entry.access)
        marks, changes = {}, {}
        # A row's cells are laid over its table's metadata, so that changes only when the table is read.
        for name in FIELDS[:1] if is_row else FIELDS:
            assignment, new = getattr(stored, name), self.after.value(path, name)
            follows = follows_grants(assignment, origin, name, self.before, self.after)
            if name in self.files.get(path, {}):
                if assignment.setter < Setter.UPDATE and assignment.sequence is None:
                    changes[name] = Assignment(self.files[path][name], None, None, Setter.FILE, Setter.FILE)
                elif is_below(path, self.cleared.get(name, [])):
                    changes[name] = Assignment(self.files[path][name], setter=Setter.FILE)
                continue
            if new == UNDECIDED:
                continue
            if not (follows or is_row) and is_below(path, self.cleared.get(name, [])):
                changes[name] = Assignment(new, setter=Setter.FOLDER)
                continue
            if assignment.setter <= Setter.FOLDER and assignment.sequence is None:
                setter = Setter.FOLDER if follows else Setter.ROW if is_row else Setter.FILE
                if setter != assignment.setter and new != self.before.value(origin, name):
                    marks[name] = Assignment(assignment.value, None, None, setter, Setter.FOLDER)
            if follows and assignment.value != new and self._is_granted(path, name):
                changes[name] = Assignment(new, None, None, Setter.FOLDER, Setter.FOLDER)

        marking = AccessChange(entry.key, History().having(marks)) if marks else None
        new_origin = str(path) if path != origin else ""
        change = (
            AccessChange(entry.key, History().having(changes), new_origin) if changes or new_origin else None
        )
        after = entry
        for each in filter(None, (marking, change)):
            after = resolve_change(after, each).entry or after
        return Regrant(path, entry, after, marking, change if after != entry else None)

    def _is_granted(self, path: Path, name: Field) -> bool:
        """A document whose grant was withdrawn keeps its principals. They never fall open to the tenant."""
        return bool(name == "metadata" or self.after.find(path) or is_below(path, self.cleared.get(name, [])))
