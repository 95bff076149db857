"""How each field of a document's access was last set.

Principals, metadata, `require` and `deny` are ordered separately, each by its own `access_sequence`. Stores
keep all of this as the opaque text `history`, which is empty for the usual document: one whose access `index`
alone has set.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from enum import IntEnum
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

from ragward.model.access import (
    ANYONE,
    MAX_MERGED_NAMES,
    MAX_REQUIRED_LISTS,
    NOBODY,
    Access,
    Rules,
    decode_rules,
    to_json,
)
from ragward.model.identity import key_of
from ragward.model.patch import (
    Replacements,
    remove_keys,
    replace_in_deny,
    replace_in_principals,
    replace_in_require,
)
from ragward.stores.records import Tombstone

CLOSED, _NO_METADATA = (NOBODY,), "{}"
UNKNOWN = -1  # the revision of a value that was never seen
REMEMBERED_NAMES = 4096  # in `Assignment.withdrawn`


class Setter(IntEnum):
    """What made an assignment, from the least specific to the most. The numbers are stored."""

    NONE = 0
    INDEX = 1
    FOLDER = 2  # a sync, from the grant of a folder or a table
    ROW = 3  # a sync, from the row's own cell
    FILE = 4  # a sync, from the grant of this one file
    UPDATE = 5


class Assignment(NamedTuple):
    """A value of one field of the access, with its position among all assignments to that field.

    `sequence` and then `revision` give that position. Among equal sequences, `index` has revision 0 and
    `update` 1, so a retried `index` loses. An assignment without a sequence has no revision until it is
    applied: it then keeps the stored sequence, and counts on from 2.
    """

    value: Any
    sequence: int | None = None
    revision: int | None = None
    setter: Setter = Setter.INDEX
    overrides: Setter = Setter.UPDATE  # without a revision, it gives way to any setter above this one
    digest: str = ""  # set once a deletion has wiped the value, which is then its field's blank
    replaced: str = ""  # of an update: the digest of the write that it overruled, whose retries must lose
    earlier: str = ""  # digests of the values that `index` stated before, each with its content's sequence
    unpatched: str = ""  # the digest of the value that was last stated, if patches have changed it since
    withdrawn: tuple[
        tuple[str, str | None], ...
    ] = ()  # digests of the names that they took, each with its heir
    updates: str = ""  # digests of the latest updates that had no number, which tell what a copy has seen

    @property
    def is_patched(self) -> bool:
        return bool(self.unpatched or self.withdrawn)

    @property
    def position(self) -> tuple[bool, int, int]:
        return self.sequence is not None, self.sequence or 0, self.revision or 0


NO_PRINCIPALS = Assignment(CLOSED, revision=UNKNOWN, setter=Setter.NONE)
NO_METADATA = NO_PRINCIPALS._replace(value=_NO_METADATA)


NO_RULE = NO_PRINCIPALS._replace(value=())


class Field(NamedTuple):
    """What sets one field of the access apart when assignments are merged."""

    blank: Any  # stands for a value that was wiped, and admits nobody
    strictest: Callable[[Any, Any], Any] | None  # admits those whom both values admit; metadata has none
    names: Callable[[Any], Iterable[str]]  # the principals in a value, or its keys
    replace: Callable[[Any, Replacements], Any]
    is_rule: bool = False  # then a value that has no number and gives way is still added to the stored one


def _common(first: tuple[str, ...], second: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(sorted(set(first).intersection(second))) or CLOSED


def _all_denied(first: tuple[str, ...], second: tuple[str, ...]) -> tuple[str, ...]:
    names = tuple(sorted({*first, *second}))
    return names if len(names) <= MAX_MERGED_NAMES or names in (first, second) else (ANYONE,)


def _all_required(first: tuple[Any, ...], second: tuple[Any, ...]) -> tuple[Any, ...]:
    lists = tuple(sorted({*first, *second}))
    fits = len(lists) <= MAX_REQUIRED_LISTS and sum(map(len, lists)) <= MAX_MERGED_NAMES
    return lists if fits or lists in (first, second) else (CLOSED,)


PRINCIPALS = Field(CLOSED, _common, iter, replace_in_principals)
_METADATA = Field(_NO_METADATA, None, json.loads, remove_keys)
DENY = Field((ANYONE,), _all_denied, iter, replace_in_deny, is_rule=True)
FIELDS = {
    "principals": PRINCIPALS,
    "metadata": _METADATA,
    "require": Field((CLOSED,), _all_required, chain.from_iterable, replace_in_require, is_rule=True),
    "deny": DENY,
}


class History(NamedTuple):
    """The decoded access of a document or of a tombstone."""

    principals: Assignment = NO_PRINCIPALS
    metadata: Assignment = NO_METADATA
    deletions: int = 0  # how often the document was deleted without a sequence
    deleted_at: int | None = None  # the highest sequence of any deletion
    require: Assignment = NO_RULE
    deny: Assignment = NO_RULE

    @staticmethod
    def of(access: Access) -> "History":
        rules, sequence = decode_rules(access.rules), access.sequence
        if not access.history:
            history = History(by_index(access.principals, sequence), by_index(access.metadata, sequence))
            return history.stating(rules, by_index, sequence) if access.rules else history
        principals, metadata, deletions, deleted_at, require, deny = _decoded(access.history)
        principals, metadata = (
            principals._replace(value=access.principals),
            metadata._replace(value=access.metadata),
        )
        if not require is deny is NO_RULE:
            require, deny = require._replace(value=rules.require or ()), deny._replace(value=rules.deny or ())
        return History(principals, metadata, deletions, deleted_at, require, deny)

    @staticmethod
    def of_tombstone(tombstone: Tombstone) -> "History":
        if tombstone.history:
            return _decoded(tombstone.history)._replace(deleted_at=tombstone.sequence)
        number = tombstone.access_sequence
        principals, metadata = NO_PRINCIPALS._replace(sequence=number), NO_METADATA._replace(sequence=number)
        return History(principals, metadata, deleted_at=tombstone.sequence)

    @property
    def assignments(self) -> dict[str, Assignment]:
        """The principals, the metadata, and each rule that was ever stated."""
        return {"principals": self.principals, "metadata": self.metadata, **self.stated_rules}

    @property
    def stated_rules(self) -> dict[str, Assignment]:
        if self.require is self.deny is NO_RULE:
            return {}
        rules = ("require", self.require), ("deny", self.deny)
        return {name: rule for name, rule in rules if rule.revision != UNKNOWN}

    @property
    def has_update(self) -> bool:
        """Whether `update` set a value that has not been wiped. In a tombstone, that one waits."""
        return any(each.setter == Setter.UPDATE and not each.digest for each in self.assignments.values())

    @property
    def rules(self) -> Rules:
        return Rules(**{name: rule.value for name, rule in self.stated_rules.items()})

    @property
    def sequence(self) -> int | None:
        of_rules = highest(self.require.sequence, self.deny.sequence)
        return highest(highest(self.principals.sequence, self.metadata.sequence), of_rules)

    def having(self, fields: Mapping[Any, Any]) -> "History":
        """Returns this with other values for some fields, which are given by name."""
        return History._make(map(fields.get, self._fields, self))

    def stating(
        self, rules: Rules, assign: Callable[[Any, int | None], Assignment], sequence: int | None
    ) -> "History":
        """Returns this with an assignment for each of the rules that is not None."""
        stated = rules._asdict().items()
        return self.having({name: assign(rule, sequence) for name, rule in stated if rule is not None})

    def to_access(self, origin: str = "") -> Access:
        rules = self.rules.encode() if self.stated_rules else ""
        access = Access(self.principals.value, self.metadata.value, self.sequence, "", origin, rules)
        if History.of(access) == self:
            return access
        bare = self.having({name: each._replace(value=None) for name, each in self.assignments.items()})
        return access._replace(history=bare._encoded())

    def to_tombstone(self, key: bytes) -> Tombstone:
        return Tombstone(key, self.deleted_at, self.sequence, self._encoded())

    def applied(self) -> "History":
        """Gives every assignment a position. Use it on what is stored, and on copies of that."""
        return self.having({name: positioned(each) for name, each in self.assignments.items()})

    def wiped(self, key: bytes) -> "History":
        """Replaces each value by its digest, which lets a later write prove that it states the same."""
        return self.having(
            {name: _wiped(key, each, FIELDS[name].blank) for name, each in self.assignments.items()}
        )

    def _encoded(self) -> str:
        return to_json(self if self.stated_rules else self[:4])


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


def positioned(assignment: Assignment) -> Assignment:
    revision = assignment.revision
    if revision is not None and assignment.overrides == Setter.UPDATE:
        return assignment
    if revision is None:
        revision = 2 if assignment.setter == Setter.UPDATE else 0
    return assignment._replace(revision=revision, overrides=Setter.UPDATE)


def _wiped(key: bytes, assignment: Assignment, blank: object) -> Assignment:
    if assignment.is_patched:
        withdrawn = tuple((digest, None) for digest, _ in assignment.withdrawn)
        assignment = assignment._replace(unpatched="", withdrawn=withdrawn)
    if assignment.digest or assignment.revision == UNKNOWN or assignment.value == ():
        return assignment
    return assignment._replace(value=blank, digest=digest_of(key, assignment.value))


def digest_of(key: bytes, value: object) -> str:
    return key_of(key.hex() + to_json(value))[:8].hex()


@lru_cache(256)
def _decoded(text: str) -> History:
    principals, metadata, deletions, deleted_at, *rules = json.loads(text)
    return History(
        _assignment(principals), _assignment(metadata), deletions, deleted_at, *map(_assignment, rules)
    )


def _assignment(fields: list[Any]) -> Assignment:
    read = Assignment(*fields)
    return read._replace(
        value=_frozen(read.value),
        setter=Setter(read.setter),
        overrides=Setter(read.overrides),
        withdrawn=tuple((digest, heir) for digest, heir in read.withdrawn),
    )


def _frozen(value: object) -> object:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
