"""LanceDB: full-text and scalar indexes with prefiltering, and HNSW-SQ on the large tenant's table.

The small tenants share a table, where scanning one tenant's rows beats a graph.
"""

from pathlib import Path

import lancedb
import pyarrow as pa
import pyarrow.compute as pc
from corpus.workload import LARGE_TENANT, Workload
from lancedb.index import FTS, Bitmap, HnswSq, LabelList

from benches.cases import TOP_K, Query, Scope

EF = 256


def build_without_graph(workload: Workload, folder: Path) -> None:
    vectors = pa.FixedSizeListArray.from_arrays(workload.vectors.ravel(), workload.vectors.shape[1])
    passages = workload.passages.append_column("vector", vectors)
    database = lancedb.connect(folder)
    large = pc.field("tenant") == LARGE_TENANT
    for name, rows in {"large": large, "shared": ~large}.items():
        table = database.create_table(name, passages.filter(rows))
        table.create_index("text", config=FTS())
        table.create_index("roles", config=LabelList())
        table.create_index("category", config=Bitmap())
        if name == "shared":
            table.create_index("tenant", config=Bitmap())


def build(workload: Workload, folder: Path) -> None:
    build_without_graph(workload, folder)
    table = lancedb.connect(folder).open_table("large")
    table.create_index("vector", config=HnswSq(distance_type="dot", num_partitions=1))


class Lance:
    def __init__(self, folder: Path) -> None:
        database = lancedb.connect(folder)
        self._tables = {name: database.open_table(name) for name in ("large", "shared")}

    def vector(self, scope: Scope):
        table, where = self._route(scope)
        return lambda query: _rows(table.search(query.vector), where, ["row", "text", "_distance"])

    def hybrid(self, scope: Scope):
        table, where = self._route(scope)

        def search(query: Query) -> list[int]:
            request = (
                table.search(query_type="hybrid").vector(query.vector).text(query.text.replace('"', " "))
            )
            return _rows(request, where, ["row", "text"])

        return search

    def _route(self, scope: Scope) -> tuple[lancedb.table.Table, str]:
        name = "large" if scope.tenant == LARGE_TENANT else "shared"
        conditions = []
        if name == "shared":
            conditions.append(f"tenant = {scope.tenant!r}")
        if scope.roles:
            conditions.append(f"array_has_any(roles, {list(scope.roles)})")
        if scope.category:
            conditions.append(f"category = {scope.category!r}")
        return self._tables[name], " AND ".join(conditions)


def _rows(request, where: str, columns: list[str]) -> list[int]:
    request = request.distance_type("dot").ef(EF).select(columns).limit(TOP_K)
    return (request.where(where, prefilter=True) if where else request).to_arrow()["row"].to_pylist()
