"""Patches and deletes many documents: it finds their keys, and then writes them in bounded batches.

The store decides about each document again inside its transaction, so a scan that is out of date by then
undoes nothing.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ragward.model.access import NOBODY, to_json
from ragward.model.checks import check_flag, show
from ragward.model.conditions import Condition
from ragward.model.errors import InvalidInputError, RagError, StoreError
from ragward.model.identity import KEY_BYTES
from ragward.model.patch import Patch
from ragward.model.results import PatchFailure, PatchReport
from ragward.service.notes import (
    WITHDRAWN,
    Note,
    granted,
    merge_notes,
    next_time,
    read_notes,
    regranted,
    value_of,
    withdrawal_key,
)
from ragward.service.renaming import Renamer, note_renaming, refuse_renamed
from ragward.stores.history import History, digest_of
from ragward.stores.ordering import (
    AccessChange,
    ConditionalDeletion,
    Outcome,
    TombstonePatch,
    resolve_change,
    resolve_deletion,
)
from ragward.stores.protocol import (
    DeleteRequest,
    KnowledgeStore,
    ListsTombstones,
    LookupRequest,
    Request,
    ScanRequest,
    Scope,
    UpdateRequest,
)
from ragward.stores.records import Tombstone

BATCH_DOCUMENTS = 2048
_NO_LIMIT = 2**30
_LISTED = 100  # ids and failures in a report


def patch_documents(
    store: KnowledgeStore, scope: Scope, patch: Patch, keys: list[bytes] | None, dry_run: bool
) -> PatchReport:
    """Patches the documents of these keys, or else those that the patch selects.

    A document that would pass a limit stays as it is, and raises once all the others are done.
    """
    tally, dry_run = _Tally(counts_missing=keys is not None), check_flag("dry_run", dry_run)
    try:
        scope.cancellation.check()
        if patch.holding and patch.new_name:  # first, so that no write after the scan keeps the old name
            note_renaming(store, scope, patch.holding, patch.new_name, dry_run=dry_run)
            if patch.holding == patch.new_name:
                return tally.report()
        else:
            refuse_renamed(Renamer(store, scope).read(), [patch.holding, *patch.added, *patch.removed])
        if keys is None and not dry_run:
            _patch_tombstones(store, scope, patch, _scan_tombstones(store, scope, patch))
        if patch.holding is not None:  # first, so that a sync that starts meanwhile gives the new principals
            _patch_grants(store, scope, patch, tally, dry_run)
        found = _scan(store, scope, patch.conditions, patch) if keys is None else b"".join(keys)
        for batch in _batches(scope, found):
            if dry_run:
                states = store.lookup(LookupRequest(scope, batch))
                tally.add(map(resolve_change, states, _changes(batch, patch)))
            else:
                tally.add(_patch_keys(store, scope, patch, batch))
        if failures := tally.failures:
            raise InvalidInputError(
                f"{show(failures[0].id)} cannot be patched: {failures[0].reason}. "
                f"In all, {tally.counts['failed']:,} failed, which does not stop the others"
            )
    except (RagError, MemoryError) as error:
        vars(error)["report"] = tally.report()
        raise
    return tally.report()


def delete_matching(
    store: KnowledgeStore,
    scope: Scope,
    conditions: tuple[Condition, ...],
    sequence: int | None,
    dry_run: bool,
) -> int:
    """Deletes the documents that meet the conditions when their turn comes, and counts them."""
    count, dry_run = 0, check_flag("dry_run", dry_run)
    for batch in _batches(scope, _scan(store, scope, conditions)):
        deletions: list[Tombstone] = [ConditionalDeletion.of(key, sequence, conditions) for key in batch]
        if dry_run:
            states = store.lookup(LookupRequest(scope, batch))
            count += sum(is_removed for is_removed, _ in map(resolve_deletion, states, deletions))
        else:
            count += store.delete(DeleteRequest(scope, deletions))
    return count


class _Tally:
    def __init__(self, counts_missing: bool) -> None:
        self._counts_missing = counts_missing
        self.counts = Counter[str]()
        self.ids: list[str] = []
        self.grants: list[str] = []
        self.failures: list[PatchFailure] = []

    def add(self, outcomes: Iterable[Outcome]) -> None:
        for outcome in outcomes:
            if outcome.entry is None:
                self.counts["missing"] += self._counts_missing
            elif outcome.patched is None:
                raise StoreError(
                    "this store cannot patch: its `update` must return the outcomes of `resolve_change`"
                )
            elif outcome.patched.failure:
                self.fail(outcome.entry.record.id, outcome.patched.failure)
            elif outcome.patched.changes:
                self.counts.update(changed=1, closed=outcome.patched.closes)
                if len(self.ids) < _LISTED:
                    self.ids.append(outcome.entry.record.id)
            else:
                self.counts["unchanged"] += outcome.patched.is_selected

    def fail(self, id: str, reason: str) -> None:
        self.counts["failed"] += 1
        if len(self.failures) < _LISTED:
            self.failures.append(PatchFailure(id=id, reason=reason))

    def report(self) -> PatchReport:
        counts = {name: int(count) for name, count in self.counts.items()}
        return PatchReport(**counts, ids=sorted(self.ids), grants=sorted(self.grants), failures=self.failures)


def _scan(
    store: KnowledgeStore, scope: Scope, conditions: tuple[Condition, ...], patch: Patch | None = None
) -> bytearray:
    """Returns the keys of the selected documents, joined. A store need not take writes during a scan."""
    keys = bytearray()
    for entry in store.scan(ScanRequest(scope, conditions, is_read_at_once=True)):
        scope.cancellation.check()
        if (
            patch is None
            or patch.holding is None
            or patch.selects(entry.access)
            or _has_lost(entry.key, entry.access.history, patch)
            or (patch.removes_held and (NOBODY in entry.access.principals or NOBODY in entry.access.rules))
        ):
            keys += entry.key
    return keys


def _batches(scope: Scope, keys: bytes | bytearray) -> Iterator[list[bytes]]:
    size = BATCH_DOCUMENTS * KEY_BYTES
    for start in range(0, len(keys), size):
        scope.cancellation.check()
        batch = bytes(keys[start : start + size])
        yield [batch[at : at + KEY_BYTES] for at in range(0, len(batch), KEY_BYTES)]


def _changes(keys: list[bytes], patch: Patch) -> list[AccessChange]:
    return [AccessChange(key, History(), patch=patch) for key in keys]


def _patch_keys(store: KnowledgeStore, scope: Scope, patch: Patch, keys: list[bytes]) -> list[Outcome]:
    """Patches each key's document, or else its tombstone."""
    outcomes = store.update(UpdateRequest(scope, _changes(keys, patch)))
    if missing := [key for key, outcome in zip(keys, outcomes, strict=True) if outcome.entry is None]:
        _patch_tombstones(store, scope, patch, b"".join(missing))
        again = store.update(UpdateRequest(scope, _changes(missing, patch)))  # some may have come meanwhile
        outcomes = [outcome for outcome in outcomes if outcome.entry] + again
    return outcomes


def _scan_tombstones(store: KnowledgeStore, scope: Scope, patch: Patch) -> bytearray:
    """Returns the joined keys of the tombstones that the patch may change."""
    keys, name = bytearray(), to_json(patch.holding)
    for each in store.tombstones(Request(scope)) if isinstance(store, ListsTombstones) else ():
        scope.cancellation.check()
        if (
            History.of_tombstone(each).has_update
            if patch.holding is None
            else name in each.history or _has_lost(each.key, each.history, patch)
        ):
            keys += each.key
    return keys


def _patch_tombstones(store: KnowledgeStore, scope: Scope, patch: Patch, keys: bytes | bytearray) -> None:
    """Patches the updates that wait for their documents, and the removals that deleted ones remember."""
    # An error would undo the whole batch, and a name that stayed in a tombstone would return.
    unlimited = replace(patch.options, max_principals=_NO_LIMIT, max_metadata_characters=_NO_LIMIT)
    patch = replace(patch, options=unlimited)
    for batch in _batches(scope, keys):
        store.delete(DeleteRequest(scope, [TombstonePatch.of(key, patch) for key in batch]))


def _has_lost(key: bytes, history: str, patch: Patch) -> bool:
    """Says whether an earlier patch may have taken the held name, for which this one has stand-ins."""
    return bool(history and patch.stand_ins("principals")) and digest_of(key, patch.holding) in history


def _patch_grants(store: KnowledgeStore, scope: Scope, patch: Patch, tally: _Tally, dry_run: bool) -> None:
    """Patches the grants of folders, tables and patterns, since new files take their principals from those.

    Each name that a grant loses gets a note, which holds even if a concurrent patch overwrites the grant.
    """
    notes, heirs = read_notes(store, scope), patch.replacements("principals")
    time, changes = next_time(notes), dict[bytes, Note]()
    for key, note in notes.items():
        path, before = granted(note)
        if patch.holding not in before:
            continue
        try:
            after = list(patch.apply("principals", tuple(before)))
        except InvalidInputError as error:
            tally.fail(path, str(error))
            continue
        if after == before:
            continue
        for name in set(before).difference(after, [NOBODY]):
            changes[withdrawal_key(key, name)] = {WITHDRAWN: [time, heirs.get(name) or True]}
        for name in set(after).difference(before):
            if withdrawal_key(key, name) in notes:
                changes[withdrawal_key(key, name)] = {WITHDRAWN: [time, None]}
        changes[key] = regranted(note, after, time)
        tally.grants.append(path)
    if dry_run or not changes:
        return
    for key, note in notes.items():  # so that a name which goes is not kept as an heir
        if isinstance(heir := value_of(note, WITHDRAWN), str) and heir in heirs:
            changes.setdefault(key, {WITHDRAWN: [time, heirs[heir] or True]})
    if patch.stand_ins("principals"):  # before any sync can give them to a document that lost the held name
        entries = store.scan(ScanRequest(scope, (), is_read_at_once=True))
        lost = (each for each in entries if _has_lost(each.key, each.access.history, patch))
        for batch in _batches(scope, b"".join(each.key for each in lost if not patch.selects(each.access))):
            store.update(UpdateRequest(scope, _changes(batch, patch)))
    merge_notes(store, scope, changes)
