"""What the sections of one run share. Each part is made when a section first asks for it."""

import gc
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
from corpus.workload import FULL_SIZE, QUERIES, Recipe, Workload

from benches import ours
from benches.cases import Queries, Query, Scope, recall
from benches.report import Timing
from benches.timing import ROUNDS, Trial


class Run:
    def __init__(self, recipe: Recipe, scratch: Path) -> None:
        self.recipe = recipe
        self.scratch = scratch
        self.is_full_size = recipe.passages >= FULL_SIZE

    @cached_property
    def workload(self) -> Workload:
        return self.recipe.load()

    @cached_property
    def embedder(self) -> ours.LookupEmbedder:
        return ours.LookupEmbedder.of(self.workload)

    @cached_property
    def documents(self) -> dict[str, pa.Table]:
        """By tenant."""
        return {tenant: ours.as_arrow(self.workload.of_tenant(tenant)) for tenant in self.workload.tenants()}

    @cached_property
    def store(self) -> Path:
        ours.ingest(self.scratch / "store", self.embedder, self.documents, compact=True)
        return self.scratch / "store"

    @cached_property
    def _queries(self) -> Queries:
        queries = Queries(self.workload)
        gc.freeze()  # or the collector would walk the whole workload in the middle of a search
        return queries

    @cached_property
    def warming_queries(self) -> list[Query]:
        return self.queries(3000 if self.is_full_size else 100)

    def queries(self, count: int) -> list[Query]:
        """Queries that this run has not used: `count` at full size, and fewer in a small run."""
        share = min(len(self.workload.queries) / QUERIES, 1 if self.is_full_size else 0.15)
        return self._queries.take(max(int(count * share), ROUNDS))

    def with_recall(self, trial: Trial, scope: Scope) -> Timing:
        vectors = np.stack([query.vector for query in trial.queries])
        readable = scope.readable(self.workload)
        return Timing(trial.median, recall(self.workload.vectors, readable, vectors, trial.answers))
