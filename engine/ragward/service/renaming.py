"""Keeps the renamings of principals for a tenant's collection, and hands them to every later write.

Each renaming is a note, so that it travels and no concurrent one overwrites it. One more note lists them
all, so that a write reads only that.
"""

import json
import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import cast

from ragward.model.access import Access, to_json
from ragward.model.checks import show
from ragward.model.errors import InvalidInputError, StoreError
from ragward.model.identity import key_of
from ragward.service.notes import RENAMING, Note, merge_notes, next_time, read_notes
from ragward.stores.history import History
from ragward.stores.ordering import RenamedAccess
from ragward.stores.protocol import KeepsNotes, KnowledgeStore, NotesRequest, Request, ScanRequest, Scope
from ragward.stores.records import Entries, Entry
from ragward.stores.renamed import Renamings, names_in

logger = logging.getLogger("ragward")

Event = tuple[int, str, str]  # a time, the old name and the new one. Two equal names release that name.

_LIST = key_of("renamings")


class Renamer:
    """The renamings for the writes of one call. `copied` are the notes of the collection that it copies."""

    def __init__(
        self, store: KnowledgeStore, scope: Scope, copied: Mapping[bytes, Note] | None = None
    ) -> None:
        self._store, self._request = store, NotesRequest(scope, [_LIST])
        self._known = None if copied is None else set(events_in(copied))
        self._latest: tuple[str, Renamings] = "[]", {}
        self._warned = set[str]()

    def read(self) -> Renamings:
        """Returns the renamings as they are stored now. Several threads may call it."""
        if not hasattr(self._store, "set_notes"):  # `isinstance` would cost more than the read
            return {}
        listed = cast(KeepsNotes, self._store).notes(self._request).get(_LIST, "[]")
        if (latest := self._latest)[0] == listed:
            return latest[1]
        events = [(time, old, new) for time, old, new in json.loads(listed)]
        renamings = replayed(events)
        if self._known is not None:  # a copy has the present names, but for the renamings that it missed
            unused = {name: heirs for name, heirs in renamings.items() if name not in heirs}
            renamings = unused | replayed((e for e in events if e not in self._known), releases=False)
        self._latest = listed, renamings
        return renamings

    def stating(self, entries: Sequence[Entry], renamings: Renamings) -> Sequence[Entry]:
        """Returns the entries with the renamings attached wherever they matter."""
        if not renamings:
            return entries
        columns, affected = Entries.of(entries), dict[int, bool]()
        involved = set(renamings).union(*renamings.values())
        accesses: list[Access] = list(columns.accesses)
        for at, access in enumerate(accesses):
            if id(access) not in affected:  # many documents share one
                self.warn_of(names := names_in(History.of(access)), renamings)
                affected[id(access)] = not involved.isdisjoint(names)
            if affected[id(access)]:
                accesses[at] = RenamedAccess.of(columns[at], renamings)
        return Entries(columns.key_table, columns.records, accesses)

    def warn_of(self, names: set[str], renamings: Renamings) -> None:
        """Warns of each old name among these, once."""
        for name in sorted((renamings.keys() & names) - self._warned):
            self._warned.add(name)
            logger.warning("A write names a principal that has changed: %s", explained(renamings, name))


def events_in(notes: Mapping[bytes, Note]) -> list[Event]:
    fields = (note[RENAMING] for note in notes.values() if RENAMING in note)
    return sorted((time, old, new) for time, (old, new) in fields)


def replayed(events: Iterable[Event], *, releases: bool = True) -> dict[str, frozenset[str]]:
    """Returns what each old name stands for. Without `releases`, a released name has both its meanings."""
    renamings: dict[str, frozenset[str]] = {}
    for _, old, new in events:
        for name in [name for name, meanings in renamings.items() if old in meanings]:
            renamings[name] = renamings[name] - {old} | {new}
        if old != new:
            renamings[old] = renamings.get(old, frozenset()) | {new}
        if new in renamings:
            renamings[new] |= {new}
            if renamings[new] == {new} or (old == new and releases):
                del renamings[new]
    return renamings


def explained(renamings: Renamings, name: str) -> str:
    """Says what became of a name, what to write in its place, and how to use it again."""
    meanings = " or ".join(map(show, sorted(renamings[name])))
    present = " or ".join(map(show, sorted(renamings[name] - {name})))
    cause = (
        f"was renamed to {meanings}"
        if len(renamings[name]) == 1
        else f"may mean {meanings} since it was renamed, so it admits nobody new"
    )
    return (
        f"{show(name)} {cause}; to grant or revoke the access of those who had it, name {present}. To use "
        "it for someone else, rename it to itself once no source has it in its old sense"
    )


def refuse_renamed(renamings: Renamings, names: Collection[str | None]) -> None:
    for name in sorted(renamings.keys() & set(names)):
        raise InvalidInputError(explained(renamings, name))


def note_renaming(store: KnowledgeStore, scope: Scope, old: str, new: str, *, dry_run: bool) -> None:
    """Records a renaming for all later writes, or with two equal names releases that name."""
    if not isinstance(store, KeepsNotes):
        raise StoreError("this store keeps no notes, so it could not hold later writes to a renaming")
    notes = read_notes(store, scope)
    events = events_in(notes)
    # A release that was cut short has its note, and must still reach the list.
    if old == new and not any(old == renamed for _, renamed, _ in events):
        raise InvalidInputError(f"the old and the new name are both {show(old)}, which was never renamed")
    if not dry_run:
        time = next_time(notes)
        merge_notes(store, scope, {key_of(to_json([RENAMING, time, old])): {RENAMING: [time, [old, new]]}})
        list_renamings(store, scope)


def refuse_foreign_renamings(store: KnowledgeStore, scope: Scope, notes: Mapping[bytes, Note]) -> None:
    """Raises if another tenant's notes would bring a renaming to a collection that has documents.

    The same names may be other groups here, so it could hand those documents to other readers.
    """
    if not (in_force := replayed(events := events_in(notes))):
        return
    known = {(old, new) for _, old, new in events_in(read_notes(store, scope))}
    unknown = [(old, new) for _, old, new in events if old in in_force and (old, new) not in known]
    if unknown and any(store.scan(ScanRequest(scope, ()))):
        old, new = map(show, unknown[0])
        raise InvalidInputError(
            f"its tenant renamed {old} to {new}, which would also apply to the documents that are here; "
            "import it into a new collection, or make that renaming here first"
        )


def take_notes(store: KnowledgeStore, scope: Scope, notes: Mapping[bytes, Note]) -> None:
    """Merges the notes of another collection, whose renamings then hold in this one."""
    merge_notes(store, scope, notes)
    if events_in(notes):
        list_renamings(store, scope)


def list_renamings(store: KnowledgeStore, scope: Scope) -> None:
    """Brings the list up to date. Whoever writes it last checks it afterwards, so it misses no renaming."""
    while isinstance(store, KeepsNotes):
        stored = store.notes(NotesRequest(scope, [_LIST])).get(_LIST)
        if (listed := to_json(events_in(read_notes(store, scope)))) == (stored or "[]"):
            return
        store.set_notes(Request(scope), {_LIST: listed})
