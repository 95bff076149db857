"""Looks in new and changed files for content that left another path, so that it does not open on the way.

Content that is surely the same keeps its access, as in a move. Where that is a guess, or the access cannot be
given back, the file is refused.
"""

import heapq
from collections.abc import Container
from functools import lru_cache
from pathlib import Path

from ragward.files import fingerprints
from ragward.files.arrivals import Arrivals
from ragward.files.departures import Departure, Departures
from ragward.files.fingerprints import Fingerprint
from ragward.files.grants import note_key, with_parents
from ragward.files.inheritance import Inheritance
from ragward.files.inventory import Inventory, table_of
from ragward.files.job import Target
from ragward.files.kinds import File
from ragward.files.moves import is_open, is_wider, keeps_principals
from ragward.model.access import NOBODY

Principals = tuple[str, ...]

_COMPARED_FILES = 16  # of those with the same readers, to tell a letterhead from a restricted text


class Returns:
    def __init__(
        self,
        target: Target,
        inventory: Inventory,
        inheritance: Inheritance,
        arrivals: Arrivals,
        departures: Departures,
    ) -> None:
        self._target, self._inventory, self._inheritance = target, inventory, inheritance
        self._grants, self._arrivals, self._departures = inheritance.after, arrivals, departures
        self._stored = with_parents(inventory.paths)
        self._stored_content, self._peers_content = (
            lru_cache(1)(self._read_stored),
            lru_cache(1)(self._read_peers),
        )
        self.kept: dict[Path, Principals] = {}  # of the new files that keep what they had
        self.refused: dict[Path, str] = {}  # with the reason

    def follow(self, files: list[File], named: Container[Path]) -> None:
        """Fills `kept` and `refused`, and grants returned tables and folders. It leaves `named` paths."""
        for file in filter(self._may_matter, files):
            same, similar = self._matches(file)
            for each in same:
                self._grants.note_moved(each.key)
            if file.path not in named:
                self._decide(file, same, similar)

    def _may_matter(self, file: File) -> bool:
        """Says whether anything left a path with other access. Only then is the file parsed for this."""
        path, grants = file.path, self._grants
        if file.is_table and grants.rows_decide(path):
            return False
        return any(
            self._held(each, path)
            or (
                path not in self._stored
                and each.grant_path
                and grants.value(each.grant_path) != grants.value(path)
            )
            for each in self._departures.one_of_each_grant(file)
        )

    def _matches(self, file: File) -> tuple[list[Departure], list[Departure]]:
        """Returns the departures that the file surely holds, and those that it may hold in edited form."""
        found = self._arrivals.fingerprint(file, self._departures.rows)
        left = {
            each: self._unreadable(each.fingerprint, file) for each in self._departures.found_in(file, found)
        }
        same = [each for each in left if left[each].is_in(found)]
        similar = [each for each in left if left[each].is_mostly_in(found)]
        return same, similar + ([] if file.path in self._stored else self._departures.namesakes(file))

    def _unreadable(self, left: Fingerprint, file: File) -> Fingerprint:
        """Leaves out what this file's readers have already, and which is thus no secret from them."""
        return left.without(self._stored_content(file.path)).without(
            self._peers_content(self._offered(file.path), file.path.parent)
        )

    def _read_stored(self, path: Path) -> Fingerprint:
        if path in self._inventory.tables:
            rows = (each.record for each in self._target.scan() if table_of(each) == str(path))
            return fingerprints.of_rows(((row.id, row.digest) for row in rows), self._departures.rows)
        entry = self._inventory.files.get(path)
        return Fingerprint(pieces=fingerprints.pieces_of([self._target.content(entry)] if entry else []))

    def _read_peers(self, principals: Principals, folder: Path) -> Fingerprint:
        """Returns the marks of all files with these principals, and the pieces of a few near the folder."""
        peers = {
            path: each
            for path, each in self._inventory.files.items()
            if each.access.principals == principals and not each.access.has_rules
        }
        nearest = heapq.nsmallest(_COMPARED_FILES, peers, lambda path: path.parent != folder)
        return Fingerprint(
            frozenset(each.record.digest for each in peers.values()),
            fingerprints.pieces_of(self._target.content(peers[path]) for path in nearest),
        )

    def _decide(self, file: File, same: list[Departure], similar: list[Departure]) -> None:
        path, folder, grants = file.path, file.path.parent, self._grants
        stricter = {each: held for each in same + similar if (held := self._held(each, path))}
        if not stricter:
            return
        first, held = next(iter(stricter.items()))
        is_sure = first in same and len(set(stricter.values())) == 1 and path not in self._stored
        is_in_new_folder = file.root in folder.parents and folder not in self._stored
        if not is_sure or (file.is_table and (first.grant_path is None or grants.own(path) is not None)):
            self.refused[path] = _reason(file, first.grant_path, held)
        elif first.grant_path and is_in_new_folder and grants.own(folder) is None:
            grants.give(folder, "principals", held)  # its other files came the same way
        elif file.is_table:
            grants.give(path, "principals", held)
        else:
            self.kept[path] = held

    def _held(self, departure: Departure, path: Path) -> Principals | None:
        """Returns the principals that departed content keeps at this path, or None if it takes the path's."""
        if (at := departure.grant_path) is None:
            return (NOBODY,)
        held, offered = self._grants.value(at) or (NOBODY,), self._offered(path)
        if is_open(held) or is_wider(held, offered):
            return None
        if offered != self._grants.value(path):  # the file here has a grant of its own
            return None if held == offered else held
        is_own = note_key(at) == departure.key and held != offered  # a table's
        keeps = keeps_principals(held, at.parent if is_own else at, path, self._grants, is_own=is_own)
        return held if keeps else None

    def _offered(self, path: Path) -> Principals:
        offered: Principals = self._grants.value(path)
        for each in self._inventory.principals(path) if path in self._inventory.files else ():
            offered = offered if self._inheritance.follows(each, path) else each.value
        return offered


def _reason(file: File, grant_path: Path | None, held: Principals) -> str:
    source = f"{grant_path}, which is for {', '.join(held)}" if grant_path else "a path with its own access"
    flags = "--principal or --principals-column" if file.is_table else "--principal"
    return f"it may have been moved from {source}; to say who may read it, index it by name with {flags}"
