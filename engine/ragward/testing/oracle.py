"""What the manual says of access and filters, in the plainest Python. It shares no code with the stores."""

import operator
import random
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from datetime import UTC, date, datetime
from typing import Any

from ragward.model.document import Document

_COMPARISONS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}

_NUMBERS = [
    -(2**63),
    -65,
    -1.5,
    -1,
    0,
    0.25,
    1,
    1.0,
    63,
    64,
    4096,
    2**53,
    2**53 + 1,
    2**63 - 1,
    2.0**63,
    -1e30,
]
_TIMES = [
    "1969-12-31",
    "2024-03-01",
    "2024-03-01T01:00+01:00",
    "2024-03-01 00:00:00.000001",
    "2024-02-29T23:30-01",
]
_PATHS = ["/hr", "/hr/", "/hr/pay/uk", "/hrx", "hr/pay", "/", "//hr"]
_OTHERS = [True, False, "", "1", "2024-13-01"]
_POOLS: dict[str, list[Any]] = {"n": _NUMBERS, "t": _TIMES, "p": _PATHS}


def may_read(document: Document, held: Collection[str]) -> bool:
    def holds_one(names: Collection[str]) -> bool:
        return any(name in held for name in names)

    denied = document.deny or []
    is_denied = holds_one(denied) or "ragward:anyone" in denied
    return holds_one(document.principals) and all(map(holds_one, document.require or [])) and not is_denied


def matches(metadata: Mapping[str, Any], where: Mapping[str, Any] | None) -> bool:
    def passes(key: str, test: Any) -> bool:
        if key == "$not":
            return not matches(metadata, test)
        if key in ("$and", "$or"):
            return (all if key == "$and" else any)(matches(metadata, each) for each in test)
        return _passes(
            key in metadata,
            _listed(metadata.get(key, [])),
            test if isinstance(test, dict) else {"$in": _listed(test)},
        )

    return all(passes(key, test) for key, test in (where or {}).items())


def names(document: Document) -> set[str]:
    """Returns every principal that the document names."""
    return set(document.principals).union(document.deny or [], *document.require or [])


def patched(document: Document, **patch: Any) -> Document:
    """Returns a selected document as `patch` leaves it."""
    removed, holding = set(patch.get("remove_principals", [])), patch.get("holding")
    principals = set(document.principals) - removed - {"ragward:nobody"}
    if holding is None or holding in document.principals:
        principals |= set(patch.get("add_principals", []))
    kept = {
        key: value for key, value in document.metadata.items() if key not in patch.get("unset_metadata", [])
    }
    return replace(
        document,
        principals=sorted(principals) or ["ragward:nobody"],
        require=document.require and _lists(set(each) - removed for each in document.require),
        metadata=kept | patch.get("set_metadata", {}),
    )


def renamed(document: Document, old: str, new: str) -> Document:
    def rename(some: Iterable[str]) -> list[str]:
        return sorted({new if name == old else name for name in some})

    return replace(
        document,
        principals=rename(document.principals),
        require=document.require and _lists(map(rename, document.require)),
        deny=document.deny and rename(document.deny),
    )


def count(documents: Iterable[Document], key: str) -> dict[tuple[bool, Any], int]:
    """Returns how many documents have each value, which is paired with whether it is a boolean."""
    held = [{_typed(value) for value in _listed(each.metadata.get(key, []))} for each in documents]
    return {value: sum(value in each for each in held) for values in held for value in values}


def random_metadata(chance: random.Random) -> dict[str, Any]:
    def value(key: str) -> Any:
        if key != "n" and chance.random() < 0.3:
            return chance.choices(_POOLS[key], k=chance.randint(0, 3))
        return _random_value(chance, key)

    return {key: value(key) for key in _POOLS if chance.random() < 0.8}


def random_where(chance: random.Random, depth: int = 2) -> dict[str, Any]:
    key = chance.choice([*_POOLS, *["$and", "$or", "$not"] * bool(depth)])
    if key == "$not":
        return {key: random_where(chance, depth - 1)}
    if key in ("$and", "$or"):
        return {key: [random_where(chance, depth - 1) for _ in range(chance.randint(1, 2) + (key == "$or"))]}
    one, some = _random_value(chance, key), [_random_value(chance, key) for _ in range(chance.randint(0, 3))]
    general = [one, some, {"$eq": one}, {"$ne": one}, {"$in": some}, {"$nin": some}, {"$all": some[:2]}]
    if chance.random() < 0.4:
        return {key: chance.choice([*general, {"$exists": chance.random() < 0.5}])}
    if key == "p":
        return {key: {"$under": chance.choice([*_PATHS, "hr", "/hr/pay"])}}
    bounds = _POOLS[key] + [date(2024, 3, 1), datetime(2024, 3, 1, 0, 30, tzinfo=UTC)] * (key == "t")
    return {
        key: {
            name: chance.choice(bounds) for name in chance.sample(sorted(_COMPARISONS), chance.randint(1, 2))
        }
    }


def _lists(required: Iterable[Iterable[str]]) -> list[list[str]]:
    return sorted(map(list, {tuple(sorted(each)) or ("ragward:nobody",) for each in required}))


def _random_value(chance: random.Random, key: str) -> Any:
    return chance.choice(_POOLS[key] if chance.random() < 0.8 else [*_OTHERS, *_NUMBERS[5:8], _TIMES[1]])


def _passes(exists: bool, values: list[Any], tests: dict[str, Any]) -> bool:
    def has(wanted: Any) -> bool:
        return _typed(wanted) in map(_typed, values)

    def is_under(value: Any, folder: str) -> bool:
        names = folder.rstrip("/").split("/")
        return isinstance(value, str) and value != "" and value.split("/")[: len(names)] == names

    def is_within(value: Any) -> bool:
        pairs = [(name, _ordered(value), _ordered(tests[name])) for name in _COMPARISONS if name in tests]
        return all(
            ours[0] == bound[0] and _COMPARISONS[name](ours[1], bound[1]) for name, ours, bound in pairs
        )

    meanings: dict[str, Any] = {
        "$eq": has,
        "$ne": lambda wanted: not has(wanted),
        "$in": lambda wanted: any(map(has, wanted)),
        "$nin": lambda wanted: not any(map(has, wanted)),
        "$all": lambda wanted: wanted and all(map(has, wanted)),
        "$exists": lambda wanted: exists == wanted,
        "$under": lambda wanted: any(is_under(value, wanted) for value in values),
        **dict.fromkeys(_COMPARISONS, lambda _: any(map(is_within, values))),
    }
    return all(meanings[name](wanted) for name, wanted in tests.items())


def _ordered(value: Any) -> tuple[str, Any]:
    if type(value) in (int, float):
        return "number", value
    try:
        moment = datetime.fromisoformat(str(value))
    except ValueError:
        return "unordered", None
    return "time", moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _typed(value: Any) -> tuple[bool, Any]:
    return isinstance(value, bool), value


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
