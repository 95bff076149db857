"""Counts the values of metadata keys over the documents that a filter admits."""

import heapq
import json
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from typing import Any

from ragward.model.access import Filter
from ragward.model.results import FacetValue
from ragward.stores.protocol import CountRequest, CountsMetadata, KnowledgeStore, ScanRequest, Scope

MAX_KEYS, DEFAULT_VALUES, MAX_VALUES = 64, 100, 10_000

_PARSED_AT_ONCE = 256


def facets(
    store: KnowledgeStore, scope: Scope, filter: Filter, keys: list[str], limit: int
) -> dict[str, list[FacetValue]]:
    """Returns each key's `limit` commonest values. In a tie booleans precede numbers, and those strings."""
    counts = {key: Counter[tuple[int, Any]]() for key in keys}
    counted = iter(_counted_metadata(store, scope, filter))
    while batch := list(islice(counted, _PARSED_AT_ONCE)):
        scope.cancellation.check()
        texts, documents = zip(*batch, strict=True)
        parsed = json.loads(f"[{','.join(texts)}]")
        for key, counter in counts.items():
            for metadata, count in zip(parsed, documents, strict=True):
                if type(value := metadata.get(key)) is list:
                    for item in set(value):
                        counter[_comparable(item)] += count
                elif value is not None:
                    counter[_comparable(value)] += count
    return {key: _commonest(counter, limit) for key, counter in counts.items()}


def _commonest(counter: Counter[tuple[int, Any]], limit: int) -> list[FacetValue]:
    ranked = heapq.nsmallest(limit, ((-count, value) for value, count in counter.items()))
    return [FacetValue(value, -negated) for negated, (_, value) in ranked]


def _counted_metadata(store: KnowledgeStore, scope: Scope, filter: Filter) -> Iterable[tuple[str, int]]:
    if isinstance(store, CountsMetadata):
        yield from store.count_metadata(CountRequest(scope, filter))
        return
    caller = Filter(filter.principals)
    for entry in store.scan(ScanRequest(scope, filter.conditions)):
        scope.cancellation.check()
        if caller.admits(entry.access):
            yield entry.access.metadata, 1


def _comparable(value: Any) -> tuple[int, Any]:
    """Tells True from 1, and gives equal numbers one spelling."""
    if isinstance(value, bool | str):
        return 0 if isinstance(value, bool) else 2, value
    return 1, int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**63 else value
