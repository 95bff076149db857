"""One tenant of a million passages: the others, and C files of Linux. Qdrant Edge is set up as above.

Both sides have their vectors ready. Fully indexed means after `compact`. Qdrant's time includes its graph,
and is cached with it.
"""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

from corpus.workload import LARGE_TENANT, MILLION

import ragward as rw
from benches import ours
from benches.cases import ALL_ROLES, THREE_ROLES
from benches.peers import built, qdrant
from benches.report import Row, Timing
from benches.run import Run
from benches.sections.search import QDRANT, contest
from benches.timing import seconds_of

QUERIES = 1250  # since a few queries cause most of the misses


def measure(run: Run) -> Iterator[Row]:
    run = Run(replace(run.recipe, passages=MILLION), run.scratch)
    workload, store = run.workload, run.scratch / "million"
    folder, build_seconds = built(workload, "qdrant", qdrant.build)
    table = ours.with_vectors(run.documents[LARGE_TENANT], workload)
    ours.ingest_ready(run.scratch / "warm-million", {LARGE_TENANT: table[:70_000]}, compact=True)
    seconds = seconds_of(lambda: ours.ingest_ready(store, {LARGE_TENANT: table}))
    work = f"{len(table):,} passages"
    yield Row(f"{work}, written", Timing(seconds), QDRANT, Timing(build_seconds))

    with closing(qdrant.Qdrant(folder)) as peer, rw.connect(store, embedder=ours.ready_model(table)) as rag:
        for mode in ("vector", "hybrid"):
            for row in contest(run, rag, mode, ALL_ROLES, {QDRANT: peer}, QUERIES):
                yield replace(row, work=f"{row.work}, before `compact`")
        seconds += seconds_of(lambda: rag.tenant(LARGE_TENANT).compact(ours.COLLECTION))
        yield Row(f"{work}, written and fully indexed", Timing(seconds), QDRANT, Timing(build_seconds))
        for mode in ("vector", "hybrid"):
            for scope in (ALL_ROLES, THREE_ROLES):
                yield from contest(run, rag, mode, scope, {QDRANT: peer}, QUERIES)
