"""Keeps the vectors of recent queries, for each caller apart."""

QueryKey = tuple[str, str | None, str, int, str, str]
"""The caller's tenant, region and environment, a hash of their principals, the collection, and the query.

The first three select a credential, so a vector serves only those who would have paid for it with the same
one. A hit's speed shows that a query was made, so it serves no other tenant or user either.
"""

_ENTRY_BYTES = 512  # the key's tuple and names, and the entry in the dictionary


class QueryCache:
    """Holds at most `max_bytes` of queries and vectors, in two generations of half that size.

    A full young generation replaces the old one, and a hit in the old one is copied to the young.
    Each change is one operation on a dictionary, so threads and forks need no lock: a race can only lose
    entries, or pass the size by one entry for each thread.
    """

    def __init__(self, max_bytes: int) -> None:
        self._generation_bytes = max_bytes // 2
        self.clear()

    def clear(self) -> None:
        self._young: dict[QueryKey, bytes] = {}
        self._old: dict[QueryKey, bytes] = {}
        self._room = self._generation_bytes

    def get(self, key: QueryKey) -> bytes | None:
        vector = self._young.get(key)
        if vector is None and (vector := self._old.get(key)) is not None:
            self.put(key, vector)
        return vector

    def put(self, key: QueryKey, vector: bytes) -> None:
        size = _ENTRY_BYTES + len(vector) + 4 * len(key[-1])  # a character takes up to four bytes
        if size > self._room:
            if size > self._generation_bytes:
                return
            self._old, self._young, self._room = self._young, {}, self._generation_bytes
        self._room -= size
        self._young[key] = vector

    def forget(self, tenant: str) -> None:
        for generation in self._young, self._old:  # in this order, since the young one may become the old
            for key in generation.copy():
                if key[0] == tenant:
                    generation.pop(key, None)
