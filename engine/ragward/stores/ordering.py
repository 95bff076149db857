"""Decides what a write does to what is stored. Every store calls these inside its transaction."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ragward.model.access import NOBODY, Access, meets
from ragward.model.conditions import Condition
from ragward.model.errors import InvalidInputError
from ragward.model.patch import Patch
from ragward.stores.history import NO_RULE, UNKNOWN, History, Setter
from ragward.stores.precedence import (
    Content,
    merge,
    only_narrowed,
    patched,
    with_removals_extended,
    with_removals_noted,
)
from ragward.stores.records import Entry, Record, Tombstone
from ragward.stores.renamed import Renamings, merge_renamed

Stored = Entry | Tombstone | None


class AccessChange(NamedTuple):
    """New values for some fields of the access, for a document whose content stays."""

    key: bytes
    stated: History
    origin: str = ""  # empty keeps the stored one
    record: Record | None = None  # the content that came with it, if any did
    only_for: Record | None = None  # access stated for this content must not land on another writer's
    patch: Patch | None = None  # in place of `stated`: a change relative to what is stored
    renamings: Renamings | None = None  # of the collection, to apply afterwards
    # Set for a row that failed, which may only take readers away: the fields whose cells could not be read.
    illegible: tuple[str, ...] | None = None
    verbatim: Access | None = None  # in place of `stated`: what a mirror stores, whatever was there


class RenamedAccess(Access):
    """Stated access that has an old name or a new one. Its value is what a new document gets."""

    stated: Access
    renamings: Renamings

    @classmethod
    def of(cls, entry: Entry, renamings: Renamings) -> "RenamedAccess":
        key, record, stated = entry
        content = Content(record.digest, sequence=record.sequence)
        history, is_renamed = merge_renamed(key, History(), History.of(stated), content, renamings)
        access = cls(*(history.to_access(stated.origin) if is_renamed else stated))
        access.stated, access.renamings = stated, renamings
        return access


class RenamedTombstone(Tombstone):
    """A tombstone to merge, after which the collection's renamings apply."""

    renamings: Renamings

    @classmethod
    def of(cls, tombstone: Tombstone, renamings: Renamings | None) -> Tombstone:
        if not renamings:
            return tombstone
        tombstone = cls(*tombstone)
        tombstone.renamings = renamings
        return tombstone


class ConditionalDeletion(Tombstone):
    """A deletion that does nothing unless the stored document meets the conditions."""

    conditions: tuple[Condition, ...]

    @classmethod
    def of(cls, key: bytes, sequence: int | None, conditions: tuple[Condition, ...]) -> "ConditionalDeletion":
        deletion = cls(key, sequence)
        deletion.conditions = conditions
        return deletion


class VerbatimTombstone(Tombstone):
    """What a mirror stores for a key, whatever was there."""


class BlankTombstone(VerbatimTombstone):
    """Clears a key for the newer copy that a mirror is about to write."""


class TombstonePatch(Tombstone):
    """Applies a patch to what waits in a tombstone. It deletes nothing."""

    patch: Patch

    @classmethod
    def of(cls, key: bytes, patch: Patch) -> "TombstonePatch":
        change = cls(key, None)
        change.patch = patch
        return change


class Patched(NamedTuple):
    """What a patch found in a document."""

    is_selected: bool = True
    changes: bool = False  # a value, and not only what the document remembers of patches
    closes: bool = False  # it took the last name of the principals, or of a required list
    failure: str = ""  # why nothing was written


class Outcome(NamedTuple):
    entry: Entry | None  # the document afterwards, if there is one
    new_content: bool = False
    new_access: bool = False
    stale: bool = False  # the content, or some of the access, was skipped as out of date
    conflict: bool = False  # nothing was written: the stated version is stored with other content
    patched: Patched | None = None  # set if the change was a patch


class AllNew(Sequence[Outcome]):
    """The outcomes of writing entries of which nothing was stored, made only if they are asked for."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._entries = entries

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, at: Any) -> Any:
        return AllNew(self._entries[at]) if isinstance(at, slice) else resolve_write(None, self._entries[at])


def resolve_write(stored: Stored, stated: Entry) -> Outcome:
    """Decides whether a write replaces a document's content, its access, or both.

    Content is skipped if its sequence is below the stored one, or not above a deletion's. Content with no
    sequence applies, and keeps the stored sequence. `precedence.merge` decides the access.
    """
    if stored is None:
        if isinstance(stated.access, RenamedAccess):  # so that what is stored never counts as stated
            stated = stated._replace(access=Access(*stated.access))
        return Outcome(stated, True, True)
    if isinstance(stored, Tombstone):
        return _revive(stored, stated)
    record, old = stated.record, stored.record
    stale_content = _is_below(record.sequence, old.sequence)
    if stale_content:
        record = old
    elif old.version == record.version and old.digest != record.digest:
        return Outcome(stored, conflict=True)
    elif record.sequence is None and old.sequence is not None:
        record = record._replace(sequence=old.sequence)
    access, stale_access = (
        (stored.access, False) if stated.access == stored.access else _changed(stored, change_to(stated))
    )
    entry = Entry(stated.key, record, access)
    return Outcome(entry, record != old, access != stored.access, stale_content or stale_access)


def resolve_change(stored: Stored, change: AccessChange) -> Outcome:
    """Decides what a change does to a document's access. Without a document it does nothing."""
    if not isinstance(stored, Entry):
        return Outcome(None)
    if change.verbatim:
        return Outcome(stored._replace(access=change.verbatim), new_access=change.verbatim != stored.access)
    if change.patch:
        return _resolve_patch(stored, change.patch)
    if change.only_for not in (None, stored.record):
        return Outcome(stored)
    access, stale = _changed(stored, change)
    return Outcome(stored._replace(access=access), False, access != stored.access, stale)


def resolve_deletion(stored: Stored, deletion: Tombstone) -> tuple[bool, Tombstone | None]:
    """Decides whether a document is removed, and which tombstone to write, if any.

    A `deletion` without a history is a call of `delete`. One with a history is a tombstone to merge: from
    another store, or made by `tombstone_of`. It removes a document only if it records a later deletion.
    """
    if isinstance(deletion, VerbatimTombstone):
        return isinstance(stored, Entry), None if deletion == stored else Tombstone(*deletion)
    if isinstance(deletion, TombstonePatch):
        return False, _patch_tombstone(stored, deletion.patch) if isinstance(stored, Tombstone) else None
    if isinstance(deletion, ConditionalDeletion) and not (
        isinstance(stored, Entry) and meets(stored.access, deletion.conditions)
    ):
        return False, None
    stated, is_plain = History.of_tombstone(deletion), deletion.sequence is None and not deletion.history
    if isinstance(stored, Entry):
        before = History.of(stored.access).applied().wiped(deletion.key)
        if is_plain:
            stated = stated._replace(deletions=before.deletions + 1)
        is_later = deletion.sequence is not None and not _is_below(deletion.sequence, stored.record.sequence)
        if not (is_later or stated.deletions > before.deletions):
            return False, None
    elif stored:
        before = History.of_tombstone(stored)
    elif is_plain:
        return False, None
    else:
        before = History()
    renamings = deletion.renamings if isinstance(deletion, RenamedTombstone) else None
    after, _ = _merged(before, AccessChange(deletion.key, stated, renamings=renamings), Content())
    is_removed = isinstance(stored, Entry)
    return is_removed, after.to_tombstone(deletion.key) if is_removed or after != before else None


def change_to(stated: Entry, only_for: Record | None = None) -> AccessChange:
    """Returns what a stated document asks of the access of the stored one."""
    access, renamings = stated.access, None
    if isinstance(access, RenamedAccess):
        renamings, access = access.renamings, access.stated
    return AccessChange(
        stated.key, History.of(access), access.origin, stated.record, only_for, None, renamings
    )


def tombstone_of(change: AccessChange) -> Tombstone:
    """Returns the tombstone that keeps a change until its document comes. It deletes nothing."""
    tombstone = History().having(change.stated.assignments).to_tombstone(change.key)
    return RenamedTombstone.of(tombstone, change.renamings)


def wiped(tombstone: Tombstone) -> Tombstone:
    """Returns what a store may keep of a tombstone once its document has come: no value that waited."""
    history = History.of_tombstone(tombstone)
    after = history.wiped(tombstone.key)
    return tombstone if after == history else after.to_tombstone(tombstone.key)


def _resolve_patch(stored: Entry, patch: Patch) -> Outcome:
    before, is_selected = History.of(stored.access).applied(), patch.selects(stored.access)
    content = Content(stored.record.digest, sequence=stored.record.sequence)
    # A closed field may have had the held name.
    noted = with_removals_noted(stored.key, before, patch) if is_selected or patch.removes_held else before
    try:
        after = patched(stored.key, noted, patch, content) if is_selected else noted
    except InvalidInputError as error:  # raising would undo the other documents of the transaction
        return Outcome(stored, patched=Patched(failure=str(error)))
    found = Patched(is_selected, changes=after != noted, closes=_is_closed(after) and not _is_closed(before))
    if (after := with_removals_extended(stored.key, after, patch)) == before:
        return Outcome(stored, patched=found)
    entry = stored._replace(access=after.to_access(stored.access.origin))
    return Outcome(entry, new_access=True, patched=found)


def _patch_tombstone(stored: Tombstone, patch: Patch) -> Tombstone | None:
    before = after = History.of_tombstone(stored)
    waiting = [
        name for name, each in before.assignments.items() if not each.digest and each.revision != UNKNOWN
    ]
    if patch.holding is None and not patch.conditions:
        after = with_removals_noted(stored.key, before, patch)
    if patch.conditions and "metadata" not in waiting:
        # The document may match once it comes, so it loses the removed names, and gains none.
        patch = Patch(options=patch.options, removed=patch.removed)
    if waiting and patch.selects(before.to_access()):
        edited = patched(stored.key, before, patch, Content())
        after = after.having({name: getattr(edited, name) for name in waiting})
    after = with_removals_extended(stored.key, after, patch)
    return None if after == before else after.to_tombstone(stored.key)


def _is_closed(history: History) -> bool:
    return (NOBODY,) in (history.principals.value, *history.require.value)


def _merged(before: History, change: AccessChange, content: Content) -> tuple[History, bool]:
    if change.renamings:
        return merge_renamed(change.key, before, change.stated, content, change.renamings)
    return merge(change.key, before, change.stated, content)


def _changed(stored: Entry, change: AccessChange) -> tuple[Access, bool]:
    before, content = History.of(stored.access).applied(), Content(stored.record.digest)
    if record := change.record:
        is_retried = record.sequence is not None and record.sequence == stored.record.sequence
        is_stale = _is_below(record.sequence, stored.record.sequence)
        content = Content(
            record.digest, is_stale, is_retried, not is_stale and record.digest != content.digest
        )
    sequence = stored.record.sequence
    if sequence is not None and (record is None or record.sequence in (None, sequence)):
        content = content._replace(sequence=sequence)
    after, stale = _merged(before, change, content)
    if change.illegible is not None:
        after = only_narrowed(stored.key, before, after, change.illegible)
    origin = change.origin if change.origin and not content.is_stale else stored.access.origin
    return stored.access._replace(origin=origin) if after == before else after.to_access(origin), stale


def _revive(tombstone: Tombstone, stated: Entry) -> Outcome:
    """The deleted document's access was wiped, so a write with older access leaves this one closed."""
    record = stated.record
    if record.sequence is None:
        record = record._replace(sequence=tombstone.sequence)
    elif tombstone.sequence is not None and record.sequence <= tombstone.sequence:
        return Outcome(None, stale=True)
    change = change_to(stated)
    before, new = History.of_tombstone(tombstone), change.stated
    # What a sync states for new documents alone is meant for this one.
    principals = new.principals._replace(overrides=max(new.principals.overrides, Setter.ROW))
    metadata = new.metadata._replace(overrides=Setter.UPDATE) if before.metadata.digest else new.metadata
    content = Content(record.digest, sequence=record.sequence)
    # A rule goes with its document if a plain `index` set it and another leaves it out. Any other rule may be
    # newer than this write, so it keeps the document closed until it is stated again.
    is_plain = principals.setter == Setter.INDEX and principals.revision is None and record.sequence is None
    for name, rule in before.stated_rules.items() if is_plain else ():
        if (
            rule.digest
            and rule.setter == Setter.INDEX
            and rule.sequence is None
            and name not in new.stated_rules
        ):
            before = before.having({name: NO_RULE})
    new = new._replace(principals=principals, metadata=metadata)
    after, stale = _merged(before, change._replace(stated=new), content)
    stale |= any(rule.digest for rule in after.stated_rules.values())
    return Outcome(Entry(stated.key, record, after.to_access(stated.access.origin)), True, True, stale)


def _is_below(number: int | None, stored: int | None) -> bool:
    return number is not None and stored is not None and number < stored
