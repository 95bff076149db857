"""A relative change to the access of many documents, and the selection of those documents."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from ragward.model.access import (
    ANYONE,
    NOBODY,
    Access,
    check_metadata,
    check_principals,
    decode_rules,
    meets,
    to_json,
)
from ragward.model.checks import check_list, check_string, show
from ragward.model.conditions import And, AnyOf, Condition, Not, Or, Range
from ragward.model.errors import InvalidInputError
from ragward.model.options import Options
from ragward.model.where import check_where

Names = tuple[str, ...]
Replacements = Mapping[str, str | None]  # for each name that goes, the one that takes its place, if any


@dataclass(frozen=True, kw_only=True)
class Patch:
    """A checked patch. It selects the documents that meet `conditions` and name `holding`, if that is set."""

    options: Options
    conditions: tuple[Condition, ...] = ()
    holding: str | None = None
    added: Names = ()
    removed: Names = ()
    new_name: str | None = None  # for `holding`
    set_metadata: dict[str, Any] = field(default_factory=dict)
    unset_metadata: Names = ()

    @property
    def removes_held(self) -> bool:
        return self.holding in self.removed

    def selects(self, access: Access) -> bool:
        if self.holding is not None:
            require, deny = decode_rules(access.rules)
            if self.holding not in chain(access.principals, deny or (), *require or ()):
                return False
        return meets(access, self.conditions)

    def stand_ins(self, name: str) -> Names:
        """Returns the names that gain access through the field of this name wherever it has `holding`."""
        if self.holding is None or name not in ("principals", "require"):
            return ()
        return (self.new_name,) if self.new_name else self.added if name == "principals" else ()

    def replacements(self, name: str) -> Replacements:
        """Returns what goes from the field of this name. A removal from `deny` would admit more callers."""
        if name == "metadata":
            return dict.fromkeys(self.unset_metadata)
        if self.holding and self.new_name:
            return {self.holding: self.new_name}
        going: dict[str, str | None] = {} if name == "deny" else dict.fromkeys(self.removed)
        if name == "principals" and self.holding and self.holding in going and len(self.added) == 1:
            going[self.holding] = self.added[0]
        return going

    def apply(self, name: str, value: Any) -> Any:
        """Returns the new value of one field, in the form that `Access` and `Rules` have.

        It raises if the value would grow past a limit.
        """
        if name == "principals":
            return self._principals(value)
        if name == "metadata":
            return self._metadata(value)
        return (replace_in_deny if name == "deny" else replace_in_require)(value, self.replacements(name))

    def _principals(self, before: Names) -> Names:
        after = replace_in_principals(before, self.replacements("principals"))
        # A document that names a group only in a rule is not open to it, so its stand-ins are not added.
        if self.added and (self.holding is None or self.holding in before):
            after = tuple(sorted({*after, *self.added} - {NOBODY}))
        if len(after) > max(limit := self.options.max_principals, len(before)):
            raise InvalidInputError(f"it would have more than {limit:,} principals")
        return after

    def _metadata(self, before: str) -> str:
        if not (self.set_metadata or self.unset_metadata):
            return before
        after = to_json(json.loads(remove_keys(before, self.replacements("metadata"))) | self.set_metadata)
        if len(after) > max(limit := self.options.max_metadata_characters, len(before)):
            raise InvalidInputError(f"its metadata would be over the limit of {limit:,} characters of JSON")
        return after


def replace_in_principals(names: Iterable[str], replacements: Replacements) -> Names:
    return tuple(sorted({new for name in names if (new := replacements.get(name, name))})) or (NOBODY,)


def replace_in_require(lists: Iterable[Names], replacements: Replacements) -> tuple[Names, ...]:
    """A list that loses its last name stays, and closes the document."""
    return tuple(sorted({replace_in_principals(names, replacements) for names in lists}))


def replace_in_deny(names: Iterable[str], replacements: Replacements) -> Names:
    """A name whose replacement is unknown closes the document."""
    return tuple(sorted({replacements.get(name, name) or ANYONE for name in names}))


def remove_keys(metadata: str, keys: Replacements) -> str:
    return to_json({key: value for key, value in json.loads(metadata).items() if key not in keys})


def check_patch(
    options: Options,
    ids: object,
    where: object,
    holding: object,
    add_principals: object,
    remove_principals: object,
    set_metadata: object,
    unset_metadata: object,
) -> Patch:
    """Checks the arguments of `Rag.patch`. Of `ids`, it only checks whether they are given."""
    if sum(each is not None for each in (ids, where, holding)) != 1:
        raise InvalidInputError("give exactly one of ids, where and holding, to say which documents to patch")
    limit = options.max_metadata_characters
    keys = check_list("unset_metadata", [] if unset_metadata is None else unset_metadata, limit)
    patch = Patch(
        options=options,
        conditions=() if where is None else check_selection(where, limit),
        holding=None if holding is None else check_principals([holding], 1)[0],
        added=_check_names("add_principals", add_principals, options.max_principals),
        removed=_check_names("remove_principals", remove_principals, options.max_principals),
        set_metadata={} if set_metadata is None else json.loads(check_metadata(set_metadata, limit)),
        unset_metadata=tuple(check_string("a key of unset_metadata", key, limit) for key in keys),
    )
    if not (patch.added or patch.removed or patch.set_metadata or patch.unset_metadata):
        raise InvalidInputError(
            "there is nothing to patch; add or remove a principal, or set or unset a metadata key"
        )
    if both := set(patch.added).intersection(patch.removed):
        raise InvalidInputError(f"principal {show(min(both))} is both added and removed")
    if both := set(patch.set_metadata).intersection(patch.unset_metadata):
        raise InvalidInputError(f"metadata key {show(min(both))} is both set and unset")
    return patch


def check_renaming(options: Options, old: object, new: object) -> Patch:
    (old_name,), (new_name,) = check_principals([old], 1), check_principals([new], 1)
    if NOBODY in (old_name, new_name):
        raise InvalidInputError("no caller can hold NOBODY, so it can be neither name; use `patch`")
    return Patch(options=options, holding=old_name, new_name=new_name)


def check_selection(where: object, limit: int) -> tuple[Condition, ...]:
    """Does as `check_where` does, and refuses a filter whose form lets every document pass."""
    conditions = check_where(where, limit)
    if _simplified(And(conditions)) is True:
        raise InvalidInputError(
            "where is empty, or has no condition that a document could fail, so it would select them all"
        )
    return conditions


def _check_names(what: str, names: object, limit: int) -> Names:
    listed = [] if names is None else check_list(what, names, limit)
    if NOBODY in (checked := check_principals(listed, limit) if listed else ()):
        raise InvalidInputError(f"{what} cannot name NOBODY, which a document gets when it has no principal")
    return checked


def _simplified(condition: Condition) -> Condition | bool:
    """Folds empty lists and ranges, and a condition beside its own negation, into True or False."""
    if isinstance(condition, AnyOf):
        return condition if condition.terms else False
    if isinstance(condition, Range):
        return condition if condition.intervals else False
    if isinstance(condition, Not):
        return _negated(_simplified(condition.condition))
    if not isinstance(condition, And | Or):
        return condition
    kind, decisive = type(condition), isinstance(condition, Or)
    parts: list[Any] = []
    for each in map(_simplified, condition.conditions):
        parts += each.conditions if isinstance(each, And | Or) and type(each) is kind else [each]
    left: dict[Any, None] = dict.fromkeys(each for each in parts if each is not (not decisive))
    if decisive in left or any(_negated(each) in left for each in left):
        return decisive
    return kind(tuple(left)) if len(left) > 1 else next(iter(left), not decisive)


def _negated(condition: Condition | bool) -> Condition | bool:
    if isinstance(condition, bool):
        return not condition
    return condition.condition if isinstance(condition, Not) else Not(condition)
