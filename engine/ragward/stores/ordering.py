"""How a write meets what is stored. Every store decides with these, inside its transaction."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ragward.model.access import NOBODY, Access
from ragward.stores.records import Entry, Record, Tombstone

Stored = Entry | Tombstone | None


class KeepsPrincipals(Access):
    """Stated access whose principals are only for a new document: a stored one keeps its own."""

    __slots__ = ()


class KeepsMetadata(Access):
    """Likewise for the metadata."""

    __slots__ = ()


class KeepsBoth(Access):
    __slots__ = ()


class AccessChange(NamedTuple):
    """New principals, new metadata or both; None keeps what is stored."""

    key: bytes
    principals: tuple[str, ...] | None
    metadata: str | None
    sequence: int | None
    only_for: Record | None = None  # access stated for this content must not land on another writer's


class Outcome(NamedTuple):
    entry: Entry | None  # the document afterwards, if there is one
    new_content: bool = False
    new_access: bool = False
    stale: bool = False  # a half was skipped for its sequence
    conflict: bool = False  # nothing was written: the stated version is stored with other content


class AllNew(Sequence[Outcome]):
    """The outcomes of writing entries of which nothing was stored, made only if they are asked for."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._entries = entries

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, at: Any) -> Any:
        return AllNew(self._entries[at]) if isinstance(at, slice) else resolve_write(None, self._entries[at])


def resolve_write(stored: Stored, stated: Entry) -> Outcome:
    """Each half applies unless its number is below the stored one. Without a number it keeps that one."""
    if stored is None:
        return Outcome(stated, True, True)
    key, record, access = stated
    if isinstance(stored, Tombstone):
        if record.sequence is not None and stored.sequence is not None and record.sequence <= stored.sequence:
            return Outcome(None, stale=True)
        # The newer access went with the deleted document, so stale access leaves this one closed.
        old_sequence, old_record = stored.sequence, None
        old_access = Access((NOBODY,), "{}", stored.access_sequence)
    else:
        old_sequence, old_record, old_access = stored.record.sequence, stored.record, stored.access
        if type(access) is not Access:
            access = _applied(change_to(stated), old_access)

    stale_content = _is_below(record.sequence, old_sequence)
    if stale_content and old_record is not None:
        record = old_record
    elif old_record and old_record.version == record.version and old_record.digest != record.digest:
        return Outcome(Entry(key, old_record, old_access), conflict=True)
    elif record.sequence is None and old_sequence is not None:
        record = record._replace(sequence=old_sequence)
    stale_access = _is_below(access.sequence, old_access.sequence)
    if stale_access:
        access = old_access
    elif access.sequence is None and old_access.sequence is not None:
        access = access._replace(sequence=old_access.sequence)
    stale = stale_content or stale_access
    return Outcome(Entry(key, record, access), record != old_record, access != old_access, stale)


def resolve_change(stored: Stored, change: AccessChange) -> Outcome:
    if not isinstance(stored, Entry):
        return Outcome(None)
    if change.only_for not in (None, stored.record):
        return Outcome(stored)
    return resolve_write(stored, stored._replace(access=_applied(change, stored.access)))


def change_to(stated: Entry, only_for: Record | None = None) -> AccessChange:
    """What a stated entry asks of the access of a stored document."""
    key, _, access = stated
    principals = None if isinstance(access, (KeepsPrincipals, KeepsBoth)) else access.principals
    metadata = None if isinstance(access, (KeepsMetadata, KeepsBoth)) else access.metadata
    return AccessChange(key, principals, metadata, access.sequence, only_for)


def resolve_deletion(stored: Stored, deletion: Tombstone) -> tuple[bool, Tombstone | None]:
    """Whether a document is removed, and the tombstone to write, if any."""
    if stored is None:
        sequence = access_sequence = None
    elif isinstance(stored, Tombstone):
        sequence, access_sequence = stored.sequence, stored.access_sequence
    else:
        sequence, access_sequence = stored.record.sequence, stored.access.sequence
    if _is_below(deletion.sequence, sequence):
        return False, None
    if access_sequence is not None and not _is_below(access_sequence, deletion.access_sequence):
        deletion = deletion._replace(access_sequence=access_sequence)
    return isinstance(stored, Entry), None if deletion.sequence is None or deletion == stored else deletion


def _applied(change: AccessChange, stored: Access) -> Access:
    principals = stored.principals if change.principals is None else change.principals
    metadata = stored.metadata if change.metadata is None else change.metadata
    return Access(principals, metadata, change.sequence)


def _is_below(number: int | None, stored: int | None) -> bool:
    return number is not None and stored is not None and number < stored
