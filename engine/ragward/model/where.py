"""Parses `where` and `ids` into conditions."""

from collections.abc import Collection, Mapping
from datetime import date
from typing import Any

from ragward.model.access import check_scalar
from ragward.model.checks import check_list, check_name, check_string, show, unboxed
from ragward.model.conditions import (
    MAX_PATH_SEPARATORS,
    And,
    AnyOf,
    Condition,
    Exists,
    Ids,
    Not,
    Or,
    Range,
    Under,
)
from ragward.model.errors import InvalidInputError
from ragward.model.identity import key_of
from ragward.model.values import TIME, Interval, beyond, numbers_beyond, term_of, time_of

MAX_DEPTH, MAX_CONDITIONS, MAX_RANGES, MAX_IDS = 16, 1024, 64, 10_000

_BOUNDS = {
    "$gt": (True, True),
    "$gte": (True, False),
    "$lt": (False, True),
    "$lte": (False, False),
}  # lower, strict
_OPERATORS = ("$eq", "$ne", *_BOUNDS, "$in", "$nin", "$all", "$exists", "$under")
_CONNECTIVES = ("$and", "$or", "$not")


class _Whole(dict[str, Any]):
    """A filter that was stated on its own, so that any string is a key in it."""


def both(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a filter that requires two others, each with the meaning that it has alone."""
    return {"$and": [_Whole(first), _Whole(second)]}


def check_where(where: object, limit: int) -> tuple[Condition, ...]:
    """Returns conditions that must all hold. The keys and values may take `limit` characters in all.

    A `where` of only `key: value` and `key: [values]` gives only `AnyOf`, which every store can apply.
    """
    return () if where is None else tuple(_Parser(limit).conditions(where, 0))


def check_ids(ids: object) -> Ids:
    return Ids(frozenset(key_of(check_name("an id", id)) for id in check_list("ids", ids, MAX_IDS)))


def is_collection(value: object) -> bool:
    return not isinstance(value, str | bytes | Mapping) and isinstance(unboxed(value), Collection)


def _check_key(key: str, value: Any, *, is_nested: bool) -> None:
    """Refuses a malformed operator. As a key it would match nothing, and so everything under `$not`."""
    if key in _CONNECTIVES and (is_nested or (is_collection(value) and not len(value))):
        wanted = "a filter" if key == "$not" else "a list of one or more filters"
        raise InvalidInputError(f"{key} in where takes {wanted}, not {show(value)}")
    if key in _OPERATORS and is_nested:
        raise InvalidInputError(f'{key} in where needs a key, as in {{"year": {{"{key}": ...}}}}')


class _Parser:
    """Counts as it goes, so that it refuses a huge or circular filter after a bounded amount of work."""

    def __init__(self, limit: int) -> None:
        self._limit = self._room = limit
        self._conditions = self._ranges = 0

    def conditions(self, where: object, depth: int) -> list[Condition]:
        if not isinstance(where, Mapping):
            raise InvalidInputError(f"where must be a mapping, not {type(where).__name__}")
        if depth > MAX_DEPTH:
            raise InvalidInputError(f"where is nested more than {MAX_DEPTH} deep")
        found: list[Condition] = []
        for stated, value in where.items():
            key = check_string("a key of where", stated, self._limit)
            if key == "$not" and isinstance(value, Mapping):
                found.append(Not(self._one(value, depth + 1)))
            elif not (isinstance(value, list | tuple) and value and isinstance(value[0], Mapping)):
                _check_key(key, value, is_nested=depth > 0 and not isinstance(where, _Whole))
                if isinstance(value, Mapping):
                    found += self._operators(key, value)
                else:
                    found.append(self._any_of(key, value if is_collection(value) else [value]))
            elif key == "$and":
                found += [each for one in value for each in self._one(one, depth + 1).conditions]
            elif key == "$or":
                found.append(Or(tuple(self._one(one, depth + 1) for one in value)))
            else:
                raise InvalidInputError(
                    f"where has a list of filters under {show(key)}; only $and and $or take one"
                )
        return found

    def _one(self, where: object, depth: int) -> And:
        self._count("")
        return And(tuple(self.conditions(where, depth)))

    def _operators(self, key: str, stated: Mapping[Any, Any]) -> list[Condition]:
        if not stated:
            raise InvalidInputError(f"where {show(key)} is an empty mapping; give an operator, such as $eq")
        found: list[Condition] = []
        for operator, value in stated.items():
            if operator not in _OPERATORS:
                raise InvalidInputError(
                    f"where {show(key)} has the unknown operator {show(operator)}; "
                    f"use one of {', '.join(_OPERATORS)}"
                )
            if is_collection(value) != (takes_list := operator in ("$in", "$nin", "$all")):
                wanted = "a list" if takes_list else "one value"
                raise InvalidInputError(f"{operator} in where {show(key)} takes {wanted}, not {show(value)}")
            if operator in ("$eq", "$in", "$ne", "$nin"):
                condition = self._any_of(key, value if takes_list else [value])
                found.append(Not(condition) if operator in ("$ne", "$nin") else condition)
            elif operator == "$all":
                found += [self._any_of(key, [item]) for item in value] or [self._any_of(key, [])]
            elif operator == "$exists":
                found.append(self._exists(key, unboxed(value)))
            elif operator == "$under":
                found.append(self._under(key, value))
        if bounds := {operator: unboxed(stated[operator]) for operator in _BOUNDS if operator in stated}:
            found.append(self._range(key, bounds))
        return found

    def _any_of(self, key: str, values: Collection[object]) -> AnyOf:
        self._count("" if len(values) else key)
        terms = set()
        for value in map(unboxed, values):
            self._spend(len(key) + check_scalar("where", key, value, self._limit))
            terms.add(term_of(key, value))
        return AnyOf(frozenset(terms))

    def _exists(self, key: str, value: object) -> Condition:
        if not isinstance(value, bool):
            raise InvalidInputError(f"$exists in where {show(key)} takes true or false, not {show(value)}")
        self._count(key)
        return Exists(key) if value else Not(Exists(key))

    def _under(self, key: str, value: object) -> Under:
        stated = check_string(f"$under in where {show(key)}", value, self._limit)
        self._count(key + stated)
        if not stated or (path := stated.rstrip("/")).count("/") >= MAX_PATH_SEPARATORS:
            raise InvalidInputError(
                f"$under in where {show(key)} takes a path with under {MAX_PATH_SEPARATORS} slashes, "
                f"not {show(value)}"
            )
        return Under(key, path)

    def _range(self, key: str, bounds: dict[str, Any]) -> Range:
        self._count(key)
        self._ranges += 1
        if self._ranges > MAX_RANGES:
            raise InvalidInputError(f"where has more than {MAX_RANGES} ranges")
        sides = [self._side(key, operator, bound) for operator, bound in bounds.items()]
        if len({side[0].scale for side in sides}) > 1:
            raise InvalidInputError(f"the range in where {show(key)} mixes a number with a time")
        intervals = (
            Interval(same[0].scale, max(each.low for each in same), min(each.high for each in same))
            for same in zip(*sides, strict=True)
        )
        return Range(key, tuple(each for each in intervals if each.low <= each.high))

    def _side(self, key: str, operator: str, bound: Any) -> list[Interval]:
        if isinstance(bound, str | date) and (time := time_of(bound)) is not None:
            return [beyond(TIME, time, *_BOUNDS[operator])]
        if not isinstance(bound, int | float) or isinstance(bound, bool):
            raise InvalidInputError(
                f"{operator} in where {show(key)} takes a number, or a date or time "
                f"such as 2024-03-01T09:30Z, not {show(bound)}"
            )
        check_scalar("where", key, bound, self._limit)
        return numbers_beyond(bound, *_BOUNDS[operator])

    def _count(self, text: str) -> None:
        self._spend(len(text))
        self._conditions += 1
        if self._conditions > MAX_CONDITIONS:
            raise InvalidInputError(f"where has more than {MAX_CONDITIONS:,} conditions")

    def _spend(self, characters: int) -> None:
        self._room -= characters
        if self._room < 0:
            raise InvalidInputError(f"where is over the limit of {self._limit:,} characters")
