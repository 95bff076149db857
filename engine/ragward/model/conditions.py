"""The tree of conditions that a filter is made of, and the plain evaluator that every store is held to.

Filters are cache keys, so every kind of condition is a frozen dataclass. Named tuples of two kinds would be
equal whenever their fields are.
"""

import json
from dataclasses import dataclass, field
from typing import Any

from ragward.model.errors import StoreError
from ragward.model.values import Interval, items_of, ordinal_of, term_end, term_start

MAX_PATH_SEPARATORS = 32  # only so many of a path's folders are indexed


@dataclass(frozen=True)
class AnyOf:
    """The document has at least one of these terms."""

    terms: frozenset[str]
    _ends: dict[str, set[str]] = field(default_factory=dict, init=False, repr=False, compare=False)

    def ends_by_key(self) -> dict[str, set[str]]:
        """Returns the `term_end` of each term, by its key, so that no long key has to be repeated."""
        if not self._ends:
            ends: dict[str, set[str]] = {}
            for term in self.terms:
                key = json.loads(term)[0]
                ends.setdefault(key, set()).add(term.removeprefix(term_start(key)))
            self._ends.update(ends)  # at once, for another thread's sake
        return self._ends


@dataclass(frozen=True)
class Range:
    """A value of this key lies in one of the intervals. None of them is empty."""

    key: str
    intervals: tuple[Interval, ...]


@dataclass(frozen=True)
class Exists:
    key: str


@dataclass(frozen=True)
class Under:
    """A value of this key is the path, or starts with it and a slash. The root is the empty path."""

    key: str
    path: str


@dataclass(frozen=True)
class Ids:
    """The key of the document's id is one of these."""

    keys: frozenset[bytes]


@dataclass(frozen=True)
class And:
    conditions: tuple["Condition", ...]


@dataclass(frozen=True)
class Or:
    conditions: tuple["Condition", ...]


@dataclass(frozen=True)
class Not:
    condition: "Condition"


Condition = AnyOf | Range | Exists | Under | Ids | And | Or | Not


def holds(condition: Condition, metadata: dict[str, Any], key: bytes | None) -> bool:
    """Evaluates a condition on a document's metadata, and on its key if that is known.

    It takes no shortcut, so a condition that cannot be applied raises whatever the document.
    """
    if type(condition) is AnyOf:
        return any(
            term_end(item) in ends
            for name, ends in condition.ends_by_key().items()
            for item in items_of(metadata.get(name, []))
        )
    if type(condition) is Range:
        ordinals = filter(None, map(ordinal_of, items_of(metadata.get(condition.key))))
        return any(
            scale == each.scale and each.low <= ordinal <= each.high
            for scale, ordinal in ordinals
            for each in condition.intervals
        )
    if type(condition) is Exists:
        return condition.key in metadata
    if type(condition) is Under:
        paths = (each for each in items_of(metadata.get(condition.key)) if each and isinstance(each, str))
        return any(f"{each}/".startswith(f"{condition.path}/") for each in paths)
    if type(condition) is Ids and key is not None:
        return key in condition.keys
    if type(condition) is And or type(condition) is Or:
        results = [holds(each, metadata, key) for each in condition.conditions]
        return all(results) if type(condition) is And else any(results)
    if type(condition) is Not:
        return not holds(condition.condition, metadata, key)
    raise unknown(condition)


def unknown(condition: object) -> StoreError:
    """Returns the error for a condition that cannot be applied. Ignoring it would widen the filter."""
    return StoreError(f"this store cannot apply a condition of the kind {type(condition).__name__}")
