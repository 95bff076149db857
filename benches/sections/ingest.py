"""Ingest of all passages with their vectors ready, from opening an empty store to closing it.

Ragward and LanceDB both get Arrow tables that hold the vectors. A `Document` cannot hold one, so those go
through the chunker and an embedder that looks each vector up. Builds with a graph are slow, so their times
are cached with them; `--rebuild` measures them again.
"""

import shutil
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path

from corpus.workload import LARGE_TENANT

from benches import ours
from benches.peers import built, lance, qdrant
from benches.report import Row, Timing
from benches.run import Run
from benches.timing import seconds_of


def measure(run: Run) -> Iterator[Row]:
    tables = {tenant: ours.with_vectors(table, run.workload) for tenant, table in run.documents.items()}
    objects = {tenant: ours.as_documents(table) for tenant, table in run.documents.items()}
    ours.warm_up(run.scratch / "warm", run.embedder, run.documents[LARGE_TENANT][:2000])
    _seconds(
        lambda folder: ours.ingest_ready(folder, {"warm": tables[LARGE_TENANT][:2000]}),
        run.scratch / "ingest",
    )
    builds = [
        lambda folder: ours.ingest_ready(folder, tables),
        lambda folder: ours.ingest(folder, run.embedder, objects),
        lambda folder: lance.build_without_graph(run.workload, folder),
    ]
    turns = [
        [_seconds(build, run.scratch / "ingest") for build in builds]
        for _ in range(3 if run.is_full_size else 1)
    ]
    arrow, documents, flat = (Timing(statistics.median(times)) for times in zip(*turns, strict=True))

    work = f"Ingest of {len(run.workload.passages):,} passages"
    yield Row(f"{work}, Arrow", arrow, "LanceDB, no vector index", flat)
    for name, folder, build in [
        ("LanceDB with HNSW", "lancedb", lance.build),
        ("Qdrant Edge", "qdrant", qdrant.build),
    ]:
        yield Row(f"{work}, Arrow", arrow, name, Timing(built(run.workload, folder, build)[1]))
    yield Row(f"{work}, Document objects", documents, "LanceDB, no vector index", flat)


def _seconds(build: Callable[[Path], None], folder: Path) -> float:
    seconds = seconds_of(lambda: build(folder))
    shutil.rmtree(folder)
    return seconds
