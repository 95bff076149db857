"""Changes access without embedding, and keeps a change that arrives before its document."""

from collections.abc import Iterable

from ragward.model.errors import StoreError
from ragward.service.renaming import Renamer
from ragward.stores.history import History
from ragward.stores.ordering import (
    AccessChange,
    Outcome,
    RenamedTombstone,
    Stored,
    change_to,
    resolve_deletion,
    tombstone_of,
)
from ragward.stores.protocol import (
    DeleteRequest,
    KnowledgeStore,
    LookupRequest,
    Scope,
    UpdateRequest,
    require_enforcement,
)
from ragward.stores.records import Entry, Tombstone
from ragward.stores.renamed import Renamings, names_in

_MAX_RACES = 16


def change_access(
    store: KnowledgeStore, scope: Scope, changes: list[AccessChange], *, keeps_all: bool = False
) -> list[Outcome]:
    """Applies each change to its document. If there is none, the change waits for it in a tombstone.

    The changes must have distinct keys. The outcome of one that waits has no entry. Without `keeps_all`, a
    change that has no number does not wait for an id that was never stored, so a typing error leaves nothing.
    """
    require_enforcement(store, (change.stated.rules for change in changes))
    renamer = Renamer(store, scope)
    if renamings := renamer.read():
        for stated in {id(change.stated): change.stated for change in changes}.values():
            renamer.warn_of(names_in(stated), renamings)
        changes = [change._replace(renamings=renamings) for change in changes]
    outcomes = _change(store, scope, changes, keeps_all)
    catch_up(store, scope, renamer, renamings, changes)
    return outcomes


def catch_up(
    store: KnowledgeStore,
    scope: Scope,
    renamer: Renamer,
    applied: Renamings,
    written: Iterable[Entry | AccessChange | Tombstone],
) -> None:
    """Call it after these were written. A renaming that began meanwhile may have scanned too early."""
    if (renamings := renamer.read()) != applied:
        changes = [AccessChange(each.key, History(), renamings=renamings) for each in written]
        _change(store, scope, changes, keeps_all=False)


def _change(
    store: KnowledgeStore, scope: Scope, changes: list[AccessChange], keeps_all: bool
) -> list[Outcome]:
    outcomes = dict.fromkeys((change.key for change in changes), Outcome(None))
    for _ in range(_MAX_RACES):
        results = store.update(UpdateRequest(scope, changes))
        outcomes.update((change.key, result) for change, result in zip(changes, results, strict=True))
        missing = [change for change in changes if outcomes[change.key].entry is None]
        if not (changes := _keep(store, scope, missing, keeps_all)):
            return list(outcomes.values())
    raise StoreError("other writers keep adding and deleting the same document; try again", retryable=True)


def keep_access_of_stale(store: KnowledgeStore, scope: Scope, entries: Iterable[Entry]) -> None:
    """Keeps the access numbers of writes whose content lost to a deletion.

    Otherwise a write with older access could bring the document back open. The values are not kept, since
    replaying a feed must not store anything of a deleted document again.
    """
    changes = [
        change._replace(stated=change.stated.applied().wiped(change.key))
        for change in map(change_to, entries)
        if change.stated.sequence is not None
    ]
    if changes:
        change_access(store, scope, changes)


def merge_tombstones(
    store: KnowledgeStore, scope: Scope, tombstones: list[Tombstone], renamer: Renamer
) -> int:
    """Writes the tombstones of another collection, and counts the documents that went.

    A document that outlives one still takes its access.
    """
    renamings = renamer.read()
    deleted = store.delete(
        DeleteRequest(scope, [RenamedTombstone.of(each, renamings) for each in tombstones])
    )
    changes = [AccessChange(each.key, History.of_tombstone(each), renamings=renamings) for each in tombstones]
    store.update(UpdateRequest(scope, changes))
    catch_up(store, scope, renamer, renamings, tombstones)
    return deleted


def _keep(
    store: KnowledgeStore, scope: Scope, changes: list[AccessChange], keeps_all: bool
) -> list[AccessChange]:
    """Writes the changes into tombstones, and returns those that a racing writer made miss."""

    def outstanding(changes: list[AccessChange]) -> list[AccessChange]:
        states = store.lookup(LookupRequest(scope, [change.key for change in changes])) if changes else []
        return [
            change
            for change, stored in zip(changes, states, strict=True)
            if _lacks(stored, change, keeps_all)
        ]

    if changes := outstanding(changes):
        store.delete(DeleteRequest(scope, list(map(tombstone_of, changes))))
    return outstanding(changes)


def _lacks(stored: Stored, change: AccessChange, keeps_all: bool) -> bool:
    if isinstance(stored, Entry):
        return True
    if stored is None and change.stated.sequence is None and not keeps_all:
        return False
    return resolve_deletion(stored, tombstone_of(change))[1] is not None
