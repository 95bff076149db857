"""Qdrant Edge: HNSW over int8 vectors with rescoring, BM25 as sparse vectors, payload indexes.

Everything is in memory, in one segment a shard, and the load skips the write-ahead log and flushes once.
The small tenants share a second shard, with a tenant index.
"""

import os
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import qdrant_edge as q
from corpus.workload import LARGE_TENANT, Workload

from benches.cases import TOP_K, Query, Scope

EF = 256
LEG_CANDIDATES = 2 * TOP_K
BATCH = 2000
MEAN_WORDS = 40


def build(workload: Workload, folder: Path) -> None:
    _build_shard(workload, workload.of_tenant(LARGE_TENANT), folder / "large", links=16)
    # Without global links, Qdrant builds a graph only for those tenants that are large enough to need one.
    small = workload.passages.filter(pc.field("tenant") != LARGE_TENANT)
    if len(small):
        _build_shard(workload, small, folder / "shared", links=0)


def _build_shard(workload: Workload, passages: pa.Table, folder: Path, *, links: int) -> None:
    folder.mkdir()
    config = q.EdgeConfig(
        vectors={"dense": q.EdgeVectorParams(workload.vectors.shape[1], q.Distance.Dot)},
        sparse_vectors={"bm25": q.EdgeSparseVectorParams(modifier=q.Modifier.Idf)},
        on_disk_payload=False,
        hnsw_config=q.HnswIndexConfig(
            m=links,
            payload_m=16,
            ef_construct=100,
            full_scan_threshold=10_000,
            max_indexing_threads=os.cpu_count(),
        ),
        quantization_config=q.ScalarQuantizationConfig(q.ScalarType.Int8, always_ram=True),
        optimizers=q.EdgeOptimizersConfig(default_segment_number=1, max_segment_size=10_000_000),
        wal_enabled=False,
    )
    shard = q.EdgeShard.create(str(folder), config)
    # The small tenants' shard needs no graph for a role: every search there names a tenant.
    indexes = dict.fromkeys(("roles", "category"), q.KeywordIndexParams(enable_hnsw=links > 0))
    if not links:
        indexes["tenant"] = q.KeywordIndexParams(is_tenant=True)
    for field, index in indexes.items():
        shard.update(q.UpdateOperation.create_field_index(field, index))
    bm25 = _bm25()
    for batch in passages.to_batches(BATCH):
        points = []
        for payload in batch.to_pylist():
            row = payload.pop("row")
            vectors = {"dense": workload.vectors[row].tolist(), "bm25": bm25.embed_document(payload["text"])}
            points.append(q.Point(row, vectors, payload))
        shard.update(q.UpdateOperation.upsert_points(points))
    shard.optimize()
    shard.flush()
    shard.close()


def _bm25() -> q.Bm25:
    return q.Bm25(q.Bm25Config(language="english", avg_len=MEAN_WORDS))


class Qdrant:
    def __init__(self, folder: Path) -> None:
        self._shards = {path.name: q.EdgeShard.load(str(path)) for path in folder.iterdir() if path.is_dir()}
        self._bm25 = _bm25()
        self._params = q.SearchParams(
            hnsw_ef=EF, quantization=q.QuantizationSearchParams(rescore=True, oversampling=2)
        )

    def vector(self, scope: Scope):
        shard, where = self._route(scope)

        def search(query: Query) -> list[int]:
            dense = q.Query.Nearest(query.vector.tolist(), using="dense")
            request = q.QueryRequest(TOP_K, query=dense, filter=where, params=self._params, with_payload=True)
            return [point.id for point in shard.query(request)]

        return search

    def hybrid(self, scope: Scope):
        shard, where = self._route(scope)

        def search(query: Query) -> list[int]:
            dense = q.Query.Nearest(query.vector.tolist(), using="dense")
            sparse = q.Query.Nearest(self._bm25.embed_query(query.text), using="bm25")
            legs = [
                q.Prefetch(LEG_CANDIDATES, dense, params=self._params, filter=where),
                q.Prefetch(LEG_CANDIDATES, sparse, filter=where),
            ]
            request = q.QueryRequest(TOP_K, query=q.Fusion.Rrf(60), prefetches=legs, with_payload=True)
            return [point.id for point in shard.query(request)]

        return search

    def close(self) -> None:
        for shard in self._shards.values():
            shard.close()

    def _route(self, scope: Scope) -> tuple[q.EdgeShard, q.Filter | None]:
        name = "large" if scope.tenant == LARGE_TENANT else "shared"
        must = []
        if name == "shared":
            must.append(q.FieldCondition("tenant", q.MatchValue(scope.tenant)))
        if scope.roles:
            must.append(q.FieldCondition("roles", q.MatchAny(list(scope.roles))))
        if scope.category:
            must.append(q.FieldCondition("category", q.MatchValue(scope.category)))
        return self._shards[name], q.Filter(must) if must else None
