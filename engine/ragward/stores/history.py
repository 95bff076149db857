"""How a document's principals and metadata were last set, and which of two assignments stands.

Principals and metadata are ordered separately, each by its own `access_sequence`. Stores keep all of this
as the opaque text `history`, which is empty for the usual document: one whose access `index` alone has set.
"""

import json
from collections.abc import Callable, Mapping
from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple

from ragward.model.access import NOBODY, Access, to_json
from ragward.model.identity import key_of
from ragward.stores.records import Tombstone

_CLOSED, _NO_METADATA = (NOBODY,), "{}"
_UNKNOWN = -1  # the revision of a value that was never seen
_REMEMBERED_VALUES = 128


class Setter(IntEnum):
    """What made an assignment, from the least specific to the most. The numbers are stored."""

    NONE = 0
    INDEX = 1
    FOLDER = 2  # a sync, from the grant of a folder or a table
    ROW = 3  # a sync, from the row's own cell
    FILE = 4  # a sync, from the grant of this one file
    UPDATE = 5


class Content(NamedTuple):
    """The content that access belongs to. It can show that access without a number is not new."""

    digest: str = ""
    is_stale: bool = False  # its sequence is below the stored one
    is_retried: bool = False  # its sequence is the stored one
    is_new: bool = False  # it replaces other text
    sequence: int | None = None  # the stored one, if the write states no other


class Assignment(NamedTuple):
    """A value of the principals or of the metadata, with its position among all assignments to them.

    `sequence` and then `revision` give that position. Among equal sequences, `index` has revision 0 and
    `update` 1, so a retried `index` loses. An assignment without a sequence has no revision until it is
    applied: it then keeps the stored sequence, and counts on from 2.
    """

    value: Any
    sequence: int | None = None
    revision: int | None = None
    setter: Setter = Setter.INDEX
    overrides: Setter = Setter.UPDATE  # without a revision, it gives way to any setter above this one
    digest: str = ""  # set once a deletion has wiped the value, which is then NOBODY or no metadata
    replaced: str = ""  # of an update: the digest of the write that it overruled, whose retries must lose
    earlier: str = ""  # digests of the values that `index` stated before, each with its content's sequence

    @property
    def position(self) -> tuple[bool, int, int]:
        return self.sequence is not None, self.sequence or 0, self.revision or 0


NO_PRINCIPALS = Assignment(_CLOSED, revision=_UNKNOWN, setter=Setter.NONE)
NO_METADATA = NO_PRINCIPALS._replace(value=_NO_METADATA)


class History(NamedTuple):
    """The decoded access of a document or of a tombstone."""

    principals: Assignment = NO_PRINCIPALS
    metadata: Assignment = NO_METADATA
    deletions: int = 0  # how often the document was deleted without a sequence
    deleted_at: int | None = None  # the highest sequence of any deletion

    @staticmethod
    def of(access: Access) -> "History":
        if access.history:
            principals, metadata, deletions, deleted_at = _decoded(access.history)
            principals, metadata = (
                principals._replace(value=access.principals),
                metadata._replace(value=access.metadata),
            )
            return History(principals, metadata, deletions, deleted_at)
        return History(
            by_index(access.principals, access.sequence), by_index(access.metadata, access.sequence)
        )

    @staticmethod
    def of_tombstone(tombstone: Tombstone) -> "History":
        if tombstone.history:
            return _decoded(tombstone.history)._replace(deleted_at=tombstone.sequence)
        number = tombstone.access_sequence
        principals, metadata = NO_PRINCIPALS._replace(sequence=number), NO_METADATA._replace(sequence=number)
        return History(principals, metadata, deleted_at=tombstone.sequence)

    @property
    def sequence(self) -> int | None:
        return highest(self.principals.sequence, self.metadata.sequence)

    def having(self, assignments: Mapping[Any, Assignment]) -> "History":
        """Returns this with other assignments for "principals", for "metadata" or for both."""
        return self._replace(
            principals=assignments.get("principals", self.principals),
            metadata=assignments.get("metadata", self.metadata),
        )

    def to_access(self, origin: str = "") -> Access:
        access = Access(self.principals.value, self.metadata.value, self.sequence, "", origin)
        if History.of(access) == self:
            return access
        bare = self._replace(
            principals=self.principals._replace(value=None), metadata=self.metadata._replace(value=None)
        )
        return access._replace(history=to_json(bare))

    def to_tombstone(self, key: bytes) -> Tombstone:
        return Tombstone(key, self.deleted_at, self.sequence, to_json(self))

    def applied(self) -> "History":
        """Gives both assignments a position. Use it on what is stored, and on copies of that."""
        return self._replace(principals=_applied(self.principals), metadata=_applied(self.metadata))

    def wiped(self, key: bytes) -> "History":
        """Replaces each value by its digest, which lets a later write prove that it states the same."""
        return self._replace(
            principals=_wiped(key, self.principals, _CLOSED),
            metadata=_wiped(key, self.metadata, _NO_METADATA),
        )


def by_index(value: object, sequence: int | None) -> Assignment:
    return Assignment(value, sequence, None if sequence is None else 0)


def by_update(value: object, sequence: int | None) -> Assignment:
    return Assignment(value, sequence, None if sequence is None else 1, Setter.UPDATE)


@lru_cache(64)
def as_copy(access: Access) -> Access:
    """Returns stored access in the form in which it keeps its position when it is written elsewhere."""
    return History.of(access).applied().to_access(access.origin)


def highest(first: int | None, second: int | None) -> int | None:
    return second if first is None or (second is not None and second > first) else first


def merge(key: bytes, stored: History, stated: History, content: Content) -> tuple[History, bool]:
    """Lays a write's access over the stored access. Also says whether any of the write was stale.

    The result of merging numbered writes depends neither on their order, nor on how often each arrives.
    """
    principals, stale_principals = _merge_readers(key, stored.principals, stated.principals, content)
    metadata, stale_metadata = _merge(key, stored.metadata, stated.metadata, content, None)
    deletions, deleted_at = (
        max(stored.deletions, stated.deletions),
        highest(stored.deleted_at, stated.deleted_at),
    )
    return History(principals, metadata, deletions, deleted_at), stale_principals or stale_metadata


Intersect = Callable[[Any, Any], Any] | None  # None for metadata, of which no value is stricter than another


def _merge_readers(
    key: bytes, stored: Assignment, stated: Assignment, content: Content
) -> tuple[Assignment, bool]:
    """Does as `_merge` does, and catches an `index` that repeats an earlier value under one content sequence.

    A retry and a deliberate return to that value are the same bytes. So it is a tie with the stored value,
    which admits nobody whom either reading would shut out.
    """
    merged, is_stale = _merge(key, stored, stated, content, _common)
    is_numbered = stated.revision is not None or stored.sequence is not None
    if (
        content.sequence is None
        or is_numbered
        or stored.setter != Setter.INDEX
        or merged.value == stored.value
    ):
        return merged, is_stale
    old, new = (
        _digest(key, [each.digest or _digest(key, each.value), content.sequence]) for each in (stored, stated)
    )
    earlier = stored.earlier.split()
    if stated.setter == Setter.INDEX and new != old and new in earlier:
        value = _common(stored.value, stated.value) or _CLOSED
        if value == stored.value:
            return stored, True
        merged, is_stale = merged._replace(value=value), value != stated.value
    if new != old and old not in earlier:
        merged = merged._replace(earlier=" ".join([*earlier, old][-_REMEMBERED_VALUES:]))
    return merged, is_stale


def _merge(
    key: bytes, stored: Assignment, stated: Assignment, content: Content, intersect: Intersect
) -> tuple[Assignment, bool]:
    if stated.setter == Setter.UPDATE and not stated.replaced and stored.revision != _UNKNOWN:
        overruled = (
            stored.replaced
            if stored.setter == Setter.UPDATE
            else _digest(key, [stored.value, content.digest])
        )
        stated = stated._replace(replaced=overruled)
    if stated.revision == _UNKNOWN and stated.position <= stored.position:
        return stored, False
    if stored.revision == _UNKNOWN and stored.sequence is None:
        return _applied(stated), False
    is_older = stated.sequence is not None and stated.position[:2] < stored.position[:2]
    if stored.digest and not (stated.digest or is_older) and stored.digest == _digest(key, stated.value):
        stored = stored._replace(value=stated.value, digest="")
    if content.is_stale and stated.setter == stored.setter == Setter.INDEX and stored.sequence is None:
        return _reassign(stored, stated, True, intersect)  # the stored access came with later content
    if stated.revision is not None and stated.position > stored.position:
        return stated, False

    if stated.sequence is not None:
        if stated.position < stored.position:
            return stored, is_older or stated.value != stored.value
        if stated.digest and stated.digest == (stored.digest or _digest(key, stored.value)):
            return stored, False
        # Two values under one number have no order, so only those whom both name may read.
        value = (intersect(stored.value, stated.value) or _CLOSED) if intersect else stated.value
        return stored._replace(value=value, digest=""), value != stated.value

    if stated.revision is not None:  # a copy from another store, which is not ahead of this one
        if stated.digest:
            return stored, False
        if stated.position == stored.position == (False, 0, 0):
            return stated, False
        return _reassign(stored, stated, True, intersect)
    if stated.setter == Setter.INDEX:
        if stored.replaced and stored.replaced == _digest(key, [stated.value, content.digest]):
            return stored, stated.value != stored.value
        is_for_others = intersect and content.is_new and not intersect(stored.value, stated.value)
        if is_for_others and stored.setter == Setter.INDEX and stored.sequence is not None:
            # Those whom it names may not be added, and those whom it omits must not read the new text.
            return stored._replace(value=_CLOSED, revision=max(stored.revision or 0, 1) + 1), True
        is_replay = content.is_stale or (content.is_retried and stored.setter == Setter.UPDATE)
        return _reassign(stored, stated, is_replay, intersect)
    if stored.setter > stated.overrides or content.is_stale:
        return stored, False
    return _reassign(stored, stated, False, intersect)


def _reassign(
    stored: Assignment, stated: Assignment, is_replay: bool, intersect: Intersect
) -> tuple[Assignment, bool]:
    """Applies an assignment that has no number. One that may be old can only take principals away."""
    is_deliberate = stated.setter > Setter.INDEX and stated.overrides == Setter.UPDATE
    is_numbered = stored.sequence is not None and stored.setter != Setter.FOLDER
    value, source = stated.value, stated
    if is_replay or (intersect and is_numbered and not is_deliberate):
        value, source = (intersect and intersect(stored.value, value)) or stored.value, stored
        if value == stored.value:
            return stored, value != stated.value
    revision, setter = max(stored.revision or 0, 1), source.setter
    is_same = value == stored.value and not stored.digest and setter in (Setter.INDEX, stored.setter)
    if is_same and (setter != Setter.UPDATE or revision > 1):  # an update must outrank its number's retries
        return stored, False
    applied = Assignment(
        value, stored.sequence, revision + 1, setter, replaced=source.replaced, earlier=stored.earlier
    )
    return applied, value != stated.value


def _common(first: tuple[str, ...], second: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(sorted(set(first).intersection(second)))


def _applied(assignment: Assignment) -> Assignment:
    revision = assignment.revision
    if revision is None:
        revision = 2 if assignment.setter == Setter.UPDATE else 0
    return assignment._replace(revision=revision, overrides=Setter.UPDATE)


def _wiped(key: bytes, assignment: Assignment, blank: object) -> Assignment:
    if assignment.digest or assignment.revision == _UNKNOWN:
        return assignment
    return assignment._replace(value=blank, digest=_digest(key, assignment.value))


def _digest(key: bytes, value: object) -> str:
    return key_of(key.hex() + to_json(value))[:8].hex()


@lru_cache(256)
def _decoded(text: str) -> History:
    principals, metadata, deletions, deleted_at = json.loads(text)
    return History(_assignment(principals), _assignment(metadata), deletions, deleted_at)


def _assignment(fields: list[Any]) -> Assignment:
    read = Assignment(*fields)
    value = tuple(read.value) if isinstance(read.value, list) else read.value
    return read._replace(value=value, setter=Setter(read.setter), overrides=Setter(read.overrides))
