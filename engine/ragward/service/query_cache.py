"""Keeps the vectors of recent queries, for each tenant apart."""

import os
import weakref
from collections import OrderedDict
from threading import Lock

QueryKey = tuple[str, str | None, str, str, str]
"""The caller's tenant, region and environment, the collection, and the query.

The first three select a credential, so a vector serves only those who would have paid for it with the same
one. The tenant is the caller's also in a shared collection, since a hit's speed shows that a query was made.
"""

_ENTRY_BYTES = 512  # the key's tuple and names, and the entry in the dictionary


class QueryCache:
    """Holds at most `max_bytes` of queries and vectors, and drops the least recently used first.

    It may be called from several threads. In a forked child it starts empty.
    """

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self.reset()
        _caches.add(self)

    def reset(self) -> None:
        self._lock = Lock()
        self._vectors: OrderedDict[QueryKey, bytes] = OrderedDict()
        self._bytes = 0

    def get(self, key: QueryKey) -> bytes | None:
        if key not in self._vectors:  # a miss needs no lock
            return None
        with self._lock:
            if (vector := self._vectors.get(key)) is not None:
                self._vectors.move_to_end(key)
            return vector

    def put(self, key: QueryKey, vector: bytes) -> None:
        with self._lock:
            vectors = self._vectors
            if vectors.setdefault(key, vector) is vector:
                self._bytes += _size(key, vector)
                while self._bytes > self._max_bytes:
                    self._bytes -= _size(*vectors.popitem(last=False))

    def clear(self) -> None:
        with self._lock:
            self._vectors.clear()
            self._bytes = 0

    def forget(self, tenant: str) -> None:
        with self._lock:
            for key in [key for key in self._vectors if key[0] == tenant]:
                self._bytes -= _size(key, self._vectors.pop(key))


def _size(key: QueryKey, vector: bytes) -> int:
    return _ENTRY_BYTES + len(vector) + 4 * len(key[-1])  # a character takes up to four bytes


def _after_fork() -> None:
    """Resets each cache, since a thread that the child lacks may have been in the middle of a change."""
    for cache in _caches:
        cache.reset()


_caches: weakref.WeakSet[QueryCache] = weakref.WeakSet()
os.register_at_fork(after_in_child=_after_fork)
