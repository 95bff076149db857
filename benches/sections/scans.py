"""Vector search on each scan path that this CPU has, forced with `RAGWARD_SCAN`."""

import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from corpus.workload import Recipe

import ragward as rw
from benches import ours
from benches.cases import ALL_ROLES, THREE_ROLES
from benches.peers.numpy_scan import NumpyScan
from benches.report import Row
from benches.run import Run
from benches.timing import race
from ragward.kernels.scan import scan_paths

QUERIES = 200


def measure(run: Run) -> Iterator[Row]:
    for path in scan_paths():
        with ProcessPoolExecutor(1, get_context("spawn")) as process:  # a process reads the variable once
            yield from process.submit(_measure_path, path.name, run.recipe, run.store).result()


def _measure_path(path: str, recipe: Recipe, store: Path) -> list[Row]:
    os.environ["RAGWARD_SCAN"] = path
    run, rows = Run(recipe, store.parent), []
    scan = NumpyScan(run.workload)
    with rw.connect(store, embedder=run.embedder) as rag:
        for scope in (ALL_ROLES, THREE_ROLES):
            searches = {"Ragward": ours.searcher(rag, "vector", scope), "NumPy": scan.vector(scope)}
            mine, numpy = (
                run.with_recall(trial, scope) for trial in race(searches, run.queries(QUERIES)).values()
            )
            rows.append(Row(f"Vector, {scope.name}, {path}", mine, "NumPy scan", numpy))
    return rows
