"""The tree of conditions that a filter is made of.

Filters are cache keys, so every kind of condition is a frozen dataclass. Named tuples of two kinds would be
equal whenever their fields are.
"""

from dataclasses import dataclass

from ragward.model.errors import StoreError


@dataclass(frozen=True)
class AnyOf:
    """The document has at least one of these terms."""

    terms: frozenset[str]


@dataclass(frozen=True)
class And:
    conditions: tuple["Condition", ...]


@dataclass(frozen=True)
class Or:
    conditions: tuple["Condition", ...]


@dataclass(frozen=True)
class Not:
    condition: "Condition"


Condition = AnyOf | And | Or | Not


def unknown(condition: object) -> StoreError:
    """Returns the error for a condition that cannot be applied. Ignoring it would widen the filter."""
    return StoreError(f"this store cannot apply a {type(condition).__name__} condition")
