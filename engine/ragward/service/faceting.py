"""Counts the values of metadata keys over the documents that a filter admits."""

import json
from collections import Counter
from collections.abc import Iterable
from typing import Any

from ragward.model.access import Filter
from ragward.model.results import FacetValue
from ragward.model.values import items_of
from ragward.stores.protocol import CountRequest, CountsMetadata, KnowledgeStore, ScanRequest, Scope

MAX_KEYS = 64


def facets(
    store: KnowledgeStore, scope: Scope, filter: Filter, keys: list[str]
) -> dict[str, list[FacetValue]]:
    """Returns each key's values, commonest first. In a tie booleans precede numbers, and those strings."""
    counts = {key: Counter[tuple[int, Any]]() for key in keys}
    for metadata, documents in _counted_metadata(store, scope, filter):
        scope.cancellation.check()
        values = json.loads(metadata)
        for key in counts.keys() & values.keys():
            for value in set(map(_comparable, items_of(values[key]))):
                counts[key][value] += documents
    return {
        key: [
            FacetValue(value, count)
            for (_, value), count in sorted(each.items(), key=lambda pair: (-pair[1], pair[0]))
        ]
        for key, each in counts.items()
    }


def _counted_metadata(store: KnowledgeStore, scope: Scope, filter: Filter) -> Iterable[tuple[str, int]]:
    if isinstance(store, CountsMetadata):
        return store.count_metadata(CountRequest(scope, filter))
    entries, caller = store.scan(ScanRequest(scope, filter.conditions)), Filter(filter.principals)
    return ((entry.access.metadata, 1) for entry in entries if caller.admits(entry.access))


def _comparable(value: Any) -> tuple[int, Any]:
    """Tells True from 1, and gives equal numbers one spelling."""
    if isinstance(value, bool | str):
        return 0 if isinstance(value, bool) else 2, value
    return 1, int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**63 else value
