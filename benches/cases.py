"""What every system is asked: who is searching, for what, and what the right answer is."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from corpus.workload import LARGE_TENANT, ROLES, Workload

TOP_K = 10


class Query(NamedTuple):
    text: str
    vector: np.ndarray


@dataclass(frozen=True)
class Scope:
    """`roles=None` holds every role: a peer then filters on none, and Ragward is given all twenty."""

    name: str
    tenant: str = LARGE_TENANT
    roles: tuple[str, ...] | None = None
    category: str | None = None

    def readable(self, workload: Workload) -> np.ndarray:
        """The rows in this scope, ascending."""
        table = workload.of_tenant(self.tenant)
        if self.category:
            table = table.filter(pc.field("category") == self.category)
        roles = table["roles"].combine_chunks()
        held = pc.is_in(roles.flatten(), pa.array(self.roles or ROLES))
        return np.unique(table["row"].take(pc.list_parent_indices(roles).filter(held)).to_numpy())


ALL_ROLES = Scope("all roles")
THREE_ROLES = Scope("3 roles", roles=tuple(ROLES[:3]))


def one_category(workload: Workload) -> Scope:
    """Three roles, and the category of the first passage that they can read."""
    rows = THREE_ROLES.readable(workload)
    category = workload.passages["category"][rows[0] if len(rows) else 0].as_py()
    return Scope("3 roles and a category", roles=THREE_ROLES.roles, category=category)


def small_tenant(workload: Workload) -> Scope:
    """The tenant of median size."""
    tenants = workload.tenants()
    return Scope("small tenant", tenants[(len(tenants) - 1) // 2])


class Queries:
    """Deals out the workload's queries, each once."""

    def __init__(self, workload: Workload) -> None:
        self._left = list(map(Query, workload.queries, workload.query_vectors))

    def take(self, count: int) -> list[Query]:
        if count > len(self._left):
            raise SystemExit("The text is too small to give every measurement its own queries")
        taken, self._left = self._left[:count], self._left[count:]
        return taken


def recall(vectors: np.ndarray, readable: np.ndarray, queries: np.ndarray, found: list[list[int]]) -> float:
    """The share of the exact top 10 that was found. A row that ties with the tenth counts."""
    wanted = min(TOP_K, len(readable))
    if not wanted:
        return float(not any(found))
    right, candidates = 0, vectors[readable]
    all_scores = (row for at in range(0, len(queries), 100) for row in queries[at : at + 100] @ candidates.T)
    for scores, rows in zip(all_scores, found, strict=True):
        best = readable[scores >= np.partition(scores, -wanted)[-wanted] - 1e-6]
        right += min(wanted, np.isin(best, rows).sum())
    return right / (wanted * len(queries))
