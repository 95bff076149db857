"""Brings one tenant's new collection up to date with its old one, for a switch."""

from collections import Counter
from collections.abc import Callable, Container, Iterator

from ragward.model.access import Access
from ragward.model.checks import show
from ragward.model.errors import InvalidInputError
from ragward.service import copying, fingerprints
from ragward.service.changing import merge_tombstones
from ragward.service.fingerprints import content_of, entries_of, values_of
from ragward.service.notes import read_notes
from ragward.service.renaming import Renamer, take_notes
from ragward.stores.history import History, Setter, as_copy
from ragward.stores.ordering import AccessChange, VerbatimTombstone
from ragward.stores.protocol import DeleteRequest, LookupRequest, Request, Scope, Switches, UpdateRequest
from ragward.stores.records import Batch, Entry, Tombstone

Fill = Callable[[Scope, Scope, copying.Pieces], object]  # indexes a dump of one scope into the other


class CatchUp:
    """Reads both collections when it is made. What is written to the old one later needs another."""

    def __init__(self, store: Switches, old: Scope, new: Scope) -> None:
        self._store, self._old, self._new = store, old, new
        self._copies, self._originals = entries_of(store, new), entries_of(store, old)
        self._gone = [each for each in store.tombstones(Request(old)) if each.key not in self._originals]

    def refuse_own_documents(self) -> None:
        """Raises if the new collection has anything that a mirror of the old one would destroy."""
        originals, copies = self._originals, self._copies
        tenant, old, new = self._old.context.tenant, self._old.collection.name, self._new.collection.name
        absent = [key for key in copies if key not in originals]
        for key, trace in zip(absent, self._store.lookup(LookupRequest(self._old, absent)), strict=True):
            if trace is None:
                raise InvalidInputError(
                    f"tenant {show(tenant)} has documents in {show(new)} of which {show(old)} has no trace, "
                    f"such as {show(copies[key].record.id)}. If they were erased, erase the tenant in "
                    f"{show(new)} too; if they are meant to be there, switch without copying"
                )
        if fingerprints.is_untouched(self._store, self._old, self._new, copies.values()):
            return
        for key, entry in originals.items():
            if key not in copies or values_of(entry) != values_of(copies[key]):
                raise InvalidInputError(
                    f"tenant {show(tenant)} has written to {show(new)} itself, which differs from "
                    f"{show(old)} in {show(entry.record.id)}. To keep what it wrote, switch without copying; "
                    f"to have it copied anew, erase the tenant in {show(new)}"
                )

    def mirror(self, fill: Fill) -> Counter[str]:
        """Gives the new collection just the old one's documents, access and tombstones. Counts changes."""
        self.refuse_own_documents()
        store, old, new, copies = self._store, self._old, self._new, self._copies
        take_notes(store, new, read_notes(store, old))
        if not (self._originals or self._gone):
            return Counter()
        lacking, changes = set(), []
        for key, entry in self._originals.items():
            if key not in copies or content_of(entry) != content_of(copies[key]):
                lacking.add(key)
            if key in lacking or not _is_same(entry.access, copies[key].access):
                changes.append(AccessChange(key, History(), verbatim=entry.access))
        with fingerprints.filling(store, old, new):
            deleted = self._overwrite(self._gone)
            if lacking:
                # Blank tombstones, so that no number or rule of an earlier version holds a document back.
                self._overwrite([Tombstone(each.key, None) for each in self._stored(lacking)])
                fill(old, new, _only(lacking, copying.dump(store, old)))
            store.update(UpdateRequest(new, changes))
        updated = sum(
            values_of(self._originals[each.key]) != values_of(copies[each.key])
            for each in changes
            if each.key not in lacking
        )
        return Counter(copied=len(lacking), updated=updated, deleted=deleted)

    def merge_edits(self) -> Counter[str]:
        """Applies the old collection's deletions and edits of access as an import does, and counts them."""
        store, new = self._store, self._new
        take_notes(store, new, notes := read_notes(store, self._old))
        renamer = Renamer(store, new, notes)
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

    def _stored(self, keys: set[bytes]) -> Iterator[Entry | Tombstone]:
        return filter(None, self._store.lookup(LookupRequest(self._new, list(keys))))

    def _overwrite(self, tombstones: list[Tombstone]) -> int:
        return self._store.delete(DeleteRequest(self._new, [VerbatimTombstone(*each) for each in tombstones]))


def _is_same(original: Access, copy: Access) -> bool:
    return copy == original or copy == as_copy(original)


def _edits(history: History) -> History:
    """Returns the fields that were set on purpose or with a number, and not just along with the document."""
    return History().having(
        {
            name: each
            for name, each in history.assignments.items()
            if each.setter >= Setter.FILE or each.sequence is not None or each.is_patched
        }
    )


def _only(keys: Container[bytes], pieces: copying.Pieces) -> Iterator[Batch]:
    for batch in (piece for piece in pieces if isinstance(piece, Batch)):
        if positions := [at for at, entry in enumerate(batch.entries) if entry.key in keys]:
            yield batch.select(positions)
