"""Grants: the access that was given for folders and tables. The one nearest to a file is the one in force.

Each is a note under the key of its path. The grant of a single file is kept in its document instead.
"""

import json
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ragward.model.access import NOBODY, TENANT, check_metadata, check_principals, to_json
from ragward.model.errors import CorruptStoreError, InvalidInputError
from ragward.model.identity import key_of
from ragward.service.notes import Note, next_time

Field = Literal["principals", "metadata"]

FIELDS: tuple[Field, ...] = ("principals", "metadata")
DEFAULTS: dict[Field, Any] = {"principals": (TENANT,), "metadata": "{}"}
UNDECIDED: tuple[str, ...] = ()  # as principals: new files are refused until someone states their access

_NO_LIMIT = 2**31


class Grant(NamedTuple):
    """The principals or the metadata given for a path, in the form that `Access` has."""

    path: Path
    value: Any


class Grants:
    """One tenant's grants in one collection, and what else its syncs remember. It writes nothing itself."""

    def __init__(self, notes: Mapping[bytes, Note]) -> None:
        self._notes, self._time = dict(notes), next_time(notes)
        self._changes: dict[bytes, Note] = {}
        self._found: dict[tuple[Path, Field], Grant | None] = {}
        self._patterns: list[tuple[Path, Any]] | None = None

    def find(self, path: Path, field: Field = "principals") -> Grant | None:
        """Returns the grant of this path, or else of the nearest folder above it that has one."""
        if (path, field) not in self._found:
            value = self.own(path, field)
            if value is None and field == "principals":
                value = self._by_pattern(path)
            inherited = None if value is not None or path.parent == path else self.find(path.parent, field)
            self._found[path, field] = inherited if value is None else Grant(path, value)
        return self._found[path, field]

    def value(self, path: Path, field: Field = "principals") -> Any:
        """Returns what a new document at this path would get."""
        grant = self.find(path, field)
        return DEFAULTS[field] if grant is None else grant.value

    def own(self, path: Path, field: Field = "principals") -> Any:
        """Returns what was given for exactly this path, or None."""
        return _checked(field, self.get(path, field))

    def give(self, path: Path, field: Field, value: Any) -> None:
        """Sets a grant, or clears it with None."""
        if value is not None:
            self.put(path, "path", str(path))
        if self.own(path, field) != value:
            self.put(path, field, _stored(field, value))

    def paths(self) -> Iterator[Path]:
        """Yields the granted paths that should exist. Grants from format 1 do not name theirs."""
        return (Path(path) for path in self.values("path"))

    def values(self, name: str) -> list[Any]:
        """Returns one field of every note that has it set."""
        return [note[name][1] for note in self._notes.values() if name in note and note[name][1] is not None]

    def get(self, subject: Path | str, name: str) -> Any:
        """Returns one field of the note about a path, or about anything else."""
        return self._notes.get(_key(subject), {}).get(name, (0, None))[1]

    def put(self, subject: Path | str, name: str, value: Any) -> None:
        if to_json(self.get(subject, name)) != to_json(value):  # in metadata, 1 is not True
            key, field = _key(subject), {name: [self._time, value]}
            self._notes[key] = self._notes.get(key, {}) | field
            self._changes[key] = self._changes.get(key, {}) | field
            self._found, self._patterns = {}, None

    def take_changes(self) -> dict[bytes, Note]:
        """Returns what has changed since the last call, for the caller to store."""
        changes, self._changes = self._changes, {}
        self._time += 1
        return changes

    def give_pattern(self, pattern: Path, principals: tuple[str, ...] | None) -> None:
        """Grants each path that the pattern matches, now or later, unless that path has its own grant."""
        self.put(f"pattern {pattern}", "pattern", principals and [str(pattern), list(principals)])

    def _by_pattern(self, path: Path) -> tuple[str, ...] | None:
        """Of several patterns, the one with the most plain characters counts. Equal ones must all admit."""
        if self._patterns is None:
            self._patterns = [(Path(glob), _checked("principals", to)) for glob, to in self.values("pattern")]
        matching = [(_plainness(glob), to) for glob, to in self._patterns if matches(glob, path)]
        if not matching:
            return None
        best = [set(to) for plainness, to in matching if plainness == max(matching)[0]]
        return tuple(sorted(set.intersection(*best))) or (NOBODY,)


def is_below(path: Path, folders: Iterable[Path]) -> bool:
    """Says whether the path is one of these, or inside one."""
    return not {path, *path.parents}.isdisjoint(folders)


def matches(pattern: Path, path: Path) -> bool:
    """`*`, `?` and `[…]` match within one name, in any case, and `**` stands for any number of folders."""
    return _matches(_names(pattern), _names(path))


def _matches(globs: list[str], names: list[str]) -> bool:
    reached = {0}  # how many names the globs so far can cover
    for glob in globs:
        if glob == "**":
            reached = set(range(min(reached), len(names) + 1))
        elif not (reached := {at + 1 for at in reached if at < len(names) and fnmatchcase(names[at], glob)}):
            return False
    return len(names) in reached


def _names(path: Path) -> list[str]:
    return unicodedata.normalize("NFC", str(path)).lower().split("/")


def _plainness(pattern: Path) -> int:
    return sum(character not in "*?/" for character in str(pattern))


def _key(subject: Path | str) -> bytes:
    return key_of(str(subject).encode(errors="replace").decode())


def _stored(field: Field, value: Any) -> Any:
    return None if value is None else list(value) if field == "principals" else json.loads(value)


def _checked(field: Field, stored: Any) -> Any:
    """A note may have come from an export, which anyone can write."""
    try:
        if stored is None:
            return None
        if field == "metadata":
            return check_metadata(stored, _NO_LIMIT)
        return UNDECIDED if stored == [] else check_principals(stored, _NO_LIMIT)
    except InvalidInputError as error:
        raise CorruptStoreError(f"a stored grant is malformed: {error}") from error
