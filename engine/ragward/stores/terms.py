"""Reduces rules and conditions to terms, so that a store needs nothing but an inverted index of strings."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from typing import Generic, TypeVar

from ragward.model.access import ANYONE, Rules
from ragward.model.conditions import And, AnyOf, Condition, Not, Or, unknown

Query = TypeVar("Query")

# A term's first character tells its kind. Those of `metadata_terms` start with a bracket.
RULED = "x"  # a document has it if any rule shuts someone out


def rule_terms(rules: Rules) -> list[str]:
    """Returns the terms by which `passing_rules` tests a document's rules."""
    terms = [RULED] * any(rules) + [f"d{name}" for name in rules.deny or ()]
    for position, names in enumerate(rules.require or ()):
        terms += [list_term(position), *(f"r{position} {name}" for name in names)]
    return terms


def list_term(position: int) -> str:
    """Returns the term of the documents whose `require` has a list at this position."""
    return f"r{position}"


def denying_terms(principals: Collection[str]) -> list[str]:
    """Returns the terms of the documents whose `deny` shuts a caller out."""
    return [f"d{name}" for name in (ANYONE, *principals)]


def passing_rules(principals: Collection[str], lists: int) -> Condition:
    """Selects the documents whose rules allow a caller, if none of them requires more than `lists` lists."""
    required = (
        Or((Not(_any_of([list_term(at)])), _any_of(f"r{at} {name}" for name in principals)))
        for at in range(lists)
    )
    return And((Not(_any_of(denying_terms(principals))), *required))


def _any_of(terms: Iterable[str]) -> AnyOf:
    return AnyOf(frozenset(terms))


class Translator(ABC, Generic[Query]):
    """Turns a condition into a store's own query. The children of a node are translated before the node."""

    @abstractmethod
    def holding(self, terms: Collection[str]) -> Query:
        """Matches the documents that have any of the terms, and so none if there are no terms."""

    @abstractmethod
    def all_of(self, queries: list[Query]) -> Query:
        """Matches every document if there are no queries."""

    @abstractmethod
    def any_of(self, queries: list[Query]) -> Query:
        """There is at least one query."""

    @abstractmethod
    def negated(self, query: Query) -> Query: ...

    def translate(self, condition: Condition) -> Query:
        if type(condition) is AnyOf:
            return self.holding(condition.terms)
        if type(condition) is And:
            return self.all_of(list(map(self.translate, condition.conditions)))
        if type(condition) is Or and condition.conditions:
            return self.any_of(list(map(self.translate, condition.conditions)))
        if type(condition) is Not:
            return self.negated(self.translate(condition.condition))
        raise unknown(condition)
