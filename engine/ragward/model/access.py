"""Who may read a document, its metadata, and the filter that selects by both."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from ragward.model.checks import (
    INT64_MAX,
    INT64_MIN,
    MAX_NAME_CHARACTERS,
    check_list,
    check_name,
    check_string,
    show,
    unboxed,
)
from ragward.model.conditions import And, AnyOf, Condition, holds, unknown
from ragward.model.errors import InvalidInputError
from ragward.model.values import items_of, term_of

TENANT = "ragward:tenant"
PUBLIC = "ragward:public"
NOBODY = "ragward:nobody"
ANYONE = "ragward:anyone"  # only in `deny`, where it shuts out every caller

MAX_REQUIRED_LISTS = 32
MAX_MERGED_NAMES = 2**16  # a rule that merging would take past this closes its document instead
LOOKS_LIKE_SEVERAL = re.compile(r"[,;|\n]")  # text with one of these may be a list of principals

_REMEMBERED_PRINCIPALS = 64
_PRINCIPAL_BYTES = 32  # between a pointer to a shared string and a string of its own

to_json = json.JSONEncoder(ensure_ascii=False, sort_keys=True, separators=(",", ":"), default=unboxed).encode


class Access(NamedTuple):
    """What can change in a document without embedding it. A store keeps every field as it is given."""

    principals: tuple[str, ...]  # sorted and distinct
    metadata: str  # canonical JSON
    sequence: int | None  # the highest `access_sequence` that was applied
    history: str = ""  # how the other fields were set; `stores.history` decodes it
    origin: str = ""  # the path that a sync reads the document from, unless that is its id
    rules: str = ""  # encoded `Rules`

    @property
    def has_rules(self) -> bool:
        """Whether a rule shuts anyone out."""
        return any(decode_rules(self.rules))


class Rules(NamedTuple):
    """Beyond a principal, a reader needs one of each list in `require`, and none of `deny`.

    Everything is sorted and distinct. None is a rule that was not stated, and () one stated to be empty.
    """

    require: tuple[tuple[str, ...], ...] | None = None
    deny: tuple[str, ...] | None = None

    def encode(self) -> str:
        stated = {name: rule for name, rule in self._asdict().items() if rule is not None}
        return to_json(stated) if stated else ""

    def allow(self, principals: frozenset[str], denied_as: frozenset[str] = frozenset()) -> bool:
        if self.deny and (ANYONE in self.deny or not principals.isdisjoint(self.deny)):
            return False
        if denied_as and not denied_as.isdisjoint(self.deny or ()):
            return False
        return not any(map(principals.isdisjoint, self.require or ()))


@lru_cache(64)
def decode_rules(text: str) -> Rules:
    stated = json.loads(text or "{}")
    return Rules(
        tuple(map(tuple, stated["require"])) if "require" in stated else None,
        tuple(stated["deny"]) if "deny" in stated else None,
    )


class Filter(NamedTuple):
    """Selects the documents that the principals may read, and that meet every condition."""

    principals: frozenset[str]
    conditions: tuple[Condition, ...] = ()
    denied_as: frozenset[str] = frozenset()  # a guest's other principals, which count only for `deny`

    def admits(self, access: Access, key: bytes | None = None) -> bool:
        return (
            not self.principals.isdisjoint(access.principals)
            and (not access.rules or decode_rules(access.rules).allow(self.principals, self.denied_as))
            and meets(access, self.conditions, key)
        )


def bytes_of(accesses: Iterable[Access]) -> int:
    """Estimates the memory that these take. What they share counts once."""
    lists: dict[int, int] = {}
    texts = set()
    for access in {id(each): each for each in accesses}.values():
        lists[id(access.principals)] = len(access.principals)
        texts |= {access.metadata, access.rules, access.history}
    return _PRINCIPAL_BYTES * sum(lists.values()) + sum(map(len, texts))


def readers_of(access: Access) -> frozenset[str]:
    """Returns principals with which the engine itself can read a document, if any can."""
    require, deny = decode_rules(access.rules)
    return frozenset(access.principals).union(*require or ()).difference(deny or ())


def required_terms(conditions: tuple[Condition, ...]) -> list[frozenset[str]]:
    """The terms of each `AnyOf`. Raises on any other kind, since ignoring it would widen the filter."""
    required = []
    for condition in conditions:
        if type(condition) is not AnyOf:
            raise unknown(condition)
        required.append(condition.terms)
    return required


def meets(access: Access, conditions: tuple[Condition, ...], key: bytes | None = None) -> bool:
    """Whether a document meets every condition. One on ids raises unless the document's `key` is given."""
    if not conditions:
        return True
    return holds(And(conditions), json.loads(access.metadata), key)


def metadata_terms(metadata: str) -> set[str]:
    """The terms of a document's canonical metadata."""
    return {term_of(key, item) for key, value in json.loads(metadata).items() for item in items_of(value)}


def check_principals(principals: object, limit: int) -> tuple[str, ...]:
    """A document's principals, sorted and distinct."""
    names = _check_names("principals", principals, limit)
    if not names:
        raise InvalidInputError(
            "principals is empty; name at least one, such as ragward.TENANT for everyone in the tenant"
        )
    for name in names:
        if name.startswith("ragward:") and name not in (TENANT, PUBLIC, NOBODY):
            raise InvalidInputError(f"principal {show(name)} uses the reserved prefix 'ragward:'")
    return tuple(sorted(set(names)))


def _check_names(what: str, values: object, limit: int) -> list[str]:
    names = check_list(what, values, limit)
    # Short printable names pass every check, and testing them together is much cheaper.
    if (
        set(map(type, names)) == {str}
        and max(map(len, names)) <= MAX_NAME_CHARACTERS
        and "".join(names).isprintable()
        and all(map(str.strip, names))
    ):
        return names
    return [check_name("a principal", name) for name in names]


def check_rules(require: object, deny: object, limit: int) -> Rules:
    """A document's rules, each naming at most `limit` principals. None stays None."""
    rules = Rules()
    if require is not None:
        stated = check_list("require", require, MAX_REQUIRED_LISTS)
        if any(isinstance(names, str) for names in stated):
            raise InvalidInputError(
                'each item of require must be a list: [["a", "b"]] needs either, and [["a"], ["b"]] both'
            )
        lists = [check_list("each item of require", names, limit) for names in stated]
        if not all(lists):
            raise InvalidInputError("a list in require is empty, which no caller could meet; leave it out")
        if sum(map(len, lists)) > limit:
            raise InvalidInputError(f"require names more than {limit:,} principals")
        rules = Rules(tuple(sorted({check_principals(names, limit) for names in lists})))
    if deny is not None:
        names = set(_check_names("deny", deny, limit))
        if others := names - {ANYONE}:
            check_principals(others, limit)
        if NOBODY in names:
            raise InvalidInputError("NOBODY in deny would shut out no one; give an empty list")
        rules = rules._replace(deny=tuple(sorted(names)))
    return rules


def stored_rule_limit(max_principals: int) -> int:
    """Returns how many principals a stored rule may name, since it may be several writes' rules in one."""
    return max(max_principals, MAX_MERGED_NAMES)


def check_caller(principals: object, limit: int) -> frozenset[str]:
    if type(principals) is list and len(principals) <= _REMEMBERED_PRINCIPALS:
        try:
            return _remembered_caller(tuple(principals), limit)
        except TypeError:  # something unhashable, which the check will name
            pass
    return _caller(principals, limit)


def _caller(principals: object, limit: int) -> frozenset[str]:
    held = frozenset(check_principals(principals, limit))
    if NOBODY in held:
        raise InvalidInputError("no caller can hold the principal NOBODY")
    return held


_remembered_caller = lru_cache(256)(_caller)


def check_metadata(metadata: object, limit: int) -> str:
    """Metadata as canonical JSON of at most `limit` characters."""
    if not isinstance(metadata, Mapping):
        raise InvalidInputError(f"metadata must be a mapping, not {type(metadata).__name__}")
    room = limit
    for key, value in metadata.items():
        room -= len(check_string("a metadata key", key, limit))
        is_list = isinstance(value, list | tuple)
        for item in value if is_list else [value]:
            if is_list and not isinstance(item, str):
                raise InvalidInputError(f"the list in metadata {show(key)} may hold strings only")
            room -= check_scalar("metadata", key, item, limit)
            if room < 0:
                break
        if room < 0:
            break
    if room < 0 or len(encoded := to_json(dict(metadata))) > limit:
        raise InvalidInputError(f"metadata is over the limit of {limit:,} characters of JSON")
    return encoded


def check_scalar(what: str, key: str, value: object, limit: int) -> int:
    """Returns a lower bound on the value's length as JSON."""
    if isinstance(value, str):
        return len(check_string(f"a value in {what}", value, limit)) + 1
    value = unboxed(value)
    if isinstance(value, int) and INT64_MIN <= value <= INT64_MAX:
        return 1
    if isinstance(value, float) and math.isfinite(value):
        return 1
    raise InvalidInputError(
        f"{what} {show(key)} is {show(value)}; "
        "use a string, a boolean, a finite 64-bit number or a list of strings"
    )
