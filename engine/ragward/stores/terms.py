"""Reduces rules and conditions to terms, so that a store needs nothing but an inverted index of strings."""

import json
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Generic, TypeVar

from ragward.model.access import ANYONE, Filter, Rules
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
    unknown,
)
from ragward.model.identity import key_of
from ragward.model.values import Interval, items_of, ordinal_of, term_end, term_of, term_start

Query = TypeVar("Query")
TermGroup = tuple[str, Sequence[str]]  # the start that some terms share, and the end of each

# A term's first character tells its kind. Those of `metadata_terms` start with a bracket.
RULED = "x"  # a document has it if any rule shuts someone out


_parse_json = json.JSONDecoder().raw_decode  # canonical JSON has no white space to skip
_PREFIX_BITS = 6  # so an ordinal has 11 terms, and an interval at most 1,276
_SHIFTS = range(0, 64, _PREFIX_BITS)


def index_terms(metadata: str) -> list[str]:
    """Returns the terms by which a `Translator`'s queries test a document's metadata."""
    terms, ordinals = terms_and_ordinals(metadata)
    return list({*terms, *prefix_terms(ordinals)})


def prefix_terms(ordinals: list[tuple[str, int]]) -> set[str]:
    return {f"{name} {shift} {ordinal >> shift}" for name, ordinal in ordinals for shift in _SHIFTS}


def covering_terms(key: str, intervals: tuple[Interval, ...]) -> list[str]:
    """Returns the `prefix_terms` of which a document has one if a value of this key lies in the intervals."""
    return [term for each in intervals for term in _covering(scale_name(key, each), each.low, each.high)]


def terms_and_ordinals(metadata: str) -> tuple[list[str], list[tuple[str, int]]]:
    """Returns the ordinals apart, each with its `scale_name`, for a store that can find them by range."""
    groups, ordinals = metadata_term_groups(metadata)
    return [start + end for start, ends in groups for end in ends], ordinals


def metadata_term_groups(metadata: str) -> tuple[list[TermGroup], list[tuple[str, int]]]:
    """Does as `terms_and_ordinals` does, without repeating a long key for each item of its list."""
    terms: list[str] = []
    groups: list[TermGroup] = [("", terms)]
    ordinals = []
    for key, value in _parse_json(metadata)[0].items():
        field, items = _field(key), items_of(value)
        terms.append("e" + field)
        groups.append((term_start(key), list(map(term_end, items))))
        for item in items:
            if type(item) is str and "/" in item:
                path = ""
                for name in item.split("/", MAX_PATH_SEPARATORS)[:-1]:
                    terms.append(f"u{field}{path}{name}")
                    path += f"{name}/"
            elif found := ordinal_of(item):
                ordinals.append((found[0] + field, found[1]))
    return groups, ordinals


def scale_name(key: str, interval: Interval) -> str:
    return interval.scale + _field(key)


def _field(key: str) -> str:
    """Returns a key in a form that is short, and that starts no other key's."""
    return f"{len(key)}:{key}" if len(key) <= 32 else f"#{key_of(key).hex()}"


def _covering(name: str, low: int, high: int) -> Iterator[str]:
    """Yields the prefixes of exactly the ordinals from `low` to `high`: long at the ends, short within."""
    mask = (1 << _PREFIX_BITS) - 1
    for shift in _SHIFTS:
        while low <= high and low & mask:
            yield f"{name} {shift} {low}"
            low += 1
        while low <= high and ~high & mask:
            yield f"{name} {shift} {high}"
            high -= 1
        if low > high:
            return
        low, high = low >> _PREFIX_BITS, high >> _PREFIX_BITS


def rule_terms(rules: Rules) -> list[str]:
    """Returns the terms by which `passing_rules` tests a document's rules."""
    return rule_markers(rules) + [start + name for start, names in rule_term_groups(rules) for name in names]


def rule_markers(rules: Rules) -> list[str]:
    """Returns the `rule_terms` that name no principal."""
    return [RULED] * any(rules) + list(map(list_term, range(len(rules.require or ()))))


def rule_term_groups(rules: Rules) -> list[TermGroup]:
    """Returns the other `rule_terms`: a group for `deny`, and then one for each list of `require`."""
    required = [(f"r{position} ", names) for position, names in enumerate(rules.require or ())]
    return [("d", rules.deny or ()), *required]


def list_term(position: int) -> str:
    """Returns the term of the documents whose `require` has a list at this position."""
    return f"r{position}"


def denying_terms(caller: Filter) -> list[str]:
    """Returns the terms of the documents whose `deny` shuts a caller out."""
    return [f"d{name}" for name in (ANYONE, *caller.principals, *caller.denied_as)]


def passing_rules(caller: Filter, lists: int) -> Condition:
    """Selects the documents whose rules allow a caller, if none of them requires more than `lists` lists."""
    required = (
        Or((Not(_any_of([list_term(at)])), _any_of(f"r{at} {name}" for name in caller.principals)))
        for at in range(lists)
    )
    return And((Not(_any_of(denying_terms(caller))), *required))


def _any_of(terms: Iterable[str]) -> AnyOf:
    return AnyOf(frozenset(terms))


class Translator(ABC, Generic[Query]):
    """Turns a condition into a store's own query. The children of a node are translated before the node."""

    @abstractmethod
    def holding(self, terms: Collection[str]) -> Query:
        """Matches the documents that have any of the terms, and so none if there are no terms."""

    @abstractmethod
    def among(self, keys: Collection[bytes]) -> Query:
        """Matches the documents of these keys, and so none if there are no keys."""

    @abstractmethod
    def all_of(self, queries: list[Query]) -> Query:
        """Matches every document if there are no queries."""

    @abstractmethod
    def any_of(self, queries: list[Query]) -> Query:
        """There is at least one query."""

    @abstractmethod
    def negated(self, query: Query) -> Query: ...

    def within(self, key: str, intervals: tuple[Interval, ...]) -> Query:
        """Matches the documents with a value of this key in one of the intervals."""
        return self.holding(covering_terms(key, intervals))

    def translate(self, condition: Condition) -> Query:
        if type(condition) is AnyOf:
            return self.holding(condition.terms)
        if type(condition) is Range:
            return self.within(condition.key, condition.intervals)
        if type(condition) is Exists:
            return self.holding(["e" + _field(condition.key)])
        if type(condition) is Under:
            itself = [term_of(condition.key, condition.path)] if condition.path else []
            return self.holding([f"u{_field(condition.key)}{condition.path}", *itself])
        if type(condition) is Ids:
            return self.among(condition.keys)
        if type(condition) is And and len(condition.conditions) == 1:
            return self.translate(condition.conditions[0])
        if type(condition) is And:
            return self.all_of(list(map(self.translate, condition.conditions)))
        if type(condition) is Or and condition.conditions:
            return self.any_of(list(map(self.translate, condition.conditions)))
        if type(condition) is Not:
            return self.negated(self.translate(condition.condition))
        raise unknown(condition)
