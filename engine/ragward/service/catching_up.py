"""Brings one tenant's new collection up to date with its old one, for a switch."""

from collections import Counter
from collections.abc import Callable
from functools import cached_property

from ragward.model.access import Access
from ragward.model.checks import show
from ragward.model.errors import InvalidInputError
from ragward.service import copying, fingerprints
from ragward.service.changing import merge_tombstones
from ragward.service.fingerprints import content_of, entries_of, fingerprint_of, values_of
from ragward.service.notes import read_notes
from ragward.service.renaming import Renamer, take_notes
from ragward.stores.history import History, Setter, as_copy
from ragward.stores.ordering import AccessChange, BlankTombstone, VerbatimTombstone
from ragward.stores.protocol import DeleteRequest, LookupRequest, Request, Scope, Switches, UpdateRequest
from ragward.stores.records import Tombstone

Fill = Callable[[Scope, Scope, copying.Pieces], object]  # indexes a dump of one scope into the other


class CatchUp:
    """Reads both collections when it is made. What is written to either one later needs another."""

    def __init__(self, store: Switches, old: Scope, new: Scope) -> None:
        self._store, self._old, self._new = store, old, new
        # The new one comes first, so that all which was copied into it is then found in the old one.
        self._copied_notes, self._copies = read_notes(store, new), entries_of(store, new)
        self._copied_tombstones = {each.key: each for each in store.tombstones(Request(new))}
        self._notes, self._originals = read_notes(store, old), entries_of(store, old)
        self._gone = [each for each in store.tombstones(Request(old)) if each.key not in self._originals]

    def refuse_own_documents(self) -> None:
        """Raises if the new collection has anything that a mirror of the old one would destroy or revive."""
        tenant, old, new = self._old.context.tenant, self._old.collection.name, self._new.collection.name
        if stray := self._stray():
            raise InvalidInputError(
                f"tenant {show(tenant)} has {stray} in {show(new)}, of which {show(old)} has no trace. If it "
                f"was erased, erase the tenant in {show(new)} too; if it is meant to be there, switch "
                "without copying"
            )
        if fingerprints.is_untouched(self._store, self._old, self._new, self._fingerprint):
            return
        for key, entry in self._originals.items():
            if key not in self._copies or values_of(entry) != values_of(self._copies[key]):
                raise InvalidInputError(
                    f"tenant {show(tenant)} has written to {show(new)} itself, which differs from "
                    f"{show(old)} in {show(entry.record.id)}. To keep what it wrote, switch without copying; "
                    f"to have it copied anew, erase the tenant in {show(new)}"
                )

    def mirror(self, fill: Fill) -> Counter[str]:
        """Gives the new collection just the old one's documents, access and tombstones. Counts changes.

        It writes nothing if nothing differs.
        """
        self.refuse_own_documents()
        store, old, new, copies = self._store, self._old, self._new, self._copies
        take_notes(store, new, self._notes)
        if not (self._originals or self._gone):
            return Counter()
        lacking, changes, updated = [], [], 0
        for key, entry in self._originals.items():
            if key not in copies or content_of(entry) != content_of(copies[key]):
                lacking.append(key)
            elif _is_same(entry.access, copies[key].access):
                continue
            else:
                updated += values_of(entry) != values_of(copies[key])
            changes.append(AccessChange(key, History(), verbatim=entry.access))
        gone = [
            each for each in self._gone if each.key in copies or each != self._copied_tombstones.get(each.key)
        ]

        fingerprint, deleted = self._fingerprint, 0
        if changes or gone:
            fingerprints.note(store, old, new, None)
            deleted = self._overwrite([VerbatimTombstone(*each) for each in gone])
            if lacking:
                # Blank tombstones, so that no number or rule of an earlier version holds a document back.
                stored = (key for key in lacking if key in copies or key in self._copied_tombstones)
                self._overwrite([BlankTombstone(key, None) for key in stored])
                fill(old, new, store.dump_some(LookupRequest(old, lacking)))
            outcomes = store.update(UpdateRequest(new, changes))
            keys = [each.key for each in changes] + [each.key for each in gone]
            fingerprint -= fingerprint_of(filter(None, map(copies.get, keys)))
            fingerprint += fingerprint_of(each.entry for each in outcomes if each.entry)
        fingerprints.note(store, old, new, fingerprint)
        return Counter(copied=len(lacking), updated=updated, deleted=deleted)

    def merge_edits(self) -> Counter[str]:
        """Applies the old collection's deletions and edits of access as an import does, and counts them."""
        store, new = self._store, self._new
        take_notes(store, new, self._notes)
        renamer = Renamer(store, new, self._notes)
        renamings = renamer.read()
        changes = [
            AccessChange(key, _edits(History.of(entry.access).applied()), renamings=renamings)
            for key, entry in self._originals.items()
            if key in self._copies and (renamings or entry.access != self._copies[key].access)
        ]
        outcomes = store.update(UpdateRequest(new, changes)) if changes else []
        updated = sum(
            values_of(each.entry) != values_of(self._copies[each.entry.key])
            for each in outcomes
            if each.entry
        )
        deleted = merge_tombstones(store, new, self._gone, renamer) if self._gone else 0
        return Counter(updated=updated, deleted=deleted)

    @cached_property
    def _fingerprint(self) -> int:
        return fingerprint_of(self._copies.values())

    def _stray(self) -> str | None:
        """Names something in the new collection that cannot have come from the old one as it is now."""
        absent = list({*self._copies, *self._copied_tombstones} - self._originals.keys())
        traces = self._store.lookup(LookupRequest(self._old, absent))
        if strays := [key for key, trace in zip(absent, traces, strict=True) if trace is None]:
            ids = [self._copies[key].record.id for key in strays if key in self._copies]
            return f"the document {show(min(ids))}" if ids else "a deletion or an update that waits"
        for key, note in self._copied_notes.items():
            original = self._notes.get(key, {})
            if any(name not in original or time > original[name][0] for name, (time, _) in note.items()):
                return "a grant or a renaming"
        return None

    def _overwrite(self, tombstones: list[Tombstone]) -> int:
        return self._store.delete(DeleteRequest(self._new, tombstones))


def _is_same(original: Access, copy: Access) -> bool:
    return copy == original or copy == as_copy(original)


def _edits(history: History) -> History:
    """Returns the fields that were set on purpose or with a number, and not just along with the document.

    The count of deletions goes along, so that a later deletion outranks the old document in a switch back.
    """
    return History(deletions=history.deletions).having(
        {
            name: each
            for name, each in history.assignments.items()
            if each.setter >= Setter.FILE or each.sequence is not None or each.is_patched
        }
    )
