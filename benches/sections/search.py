"""Search, top 10: the median of queries that don't repeat, after `compact`.

Each system first answers other queries for two seconds.
Ragward builds its hits and its escaped context; Qdrant Edge, LanceDB and tantivy return the stored text;
FAISS and NumPy return ids alone and are given their filter ready-made. Each peer has an index of the large
tenant alone. Qdrant Edge and LanceDB search with ef 256 over int8 vectors, and FAISS with ef 512.
"""

import statistics
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import ragward as rw
from benches import ours
from benches.cases import ALL_ROLES, THREE_ROLES, Scope, one_category, small_tenant
from benches.peers import built, faiss_hnsw, lance, numpy_scan, qdrant, tantivy_bm25
from benches.report import Row, Timing
from benches.run import Run
from benches.timing import race, warm

QUERIES = 500
FAISS, LANCE, NUMPY, TANTIVY, QDRANT = "FAISS HNSW", "LanceDB", "NumPy scan", "tantivy", "Qdrant Edge"


def measure(run: Run) -> Iterator[Row]:
    workload = run.workload
    narrow, small = one_category(workload), small_tenant(workload)
    # NumPy comes last, since its threads spin on after it returns.
    contests = [
        ("vector", ALL_ROLES, [FAISS, QDRANT, LANCE, NUMPY]),
        ("vector", THREE_ROLES, [FAISS, QDRANT, LANCE, NUMPY]),
        ("vector", narrow, [FAISS, QDRANT, LANCE, NUMPY]),
        ("hybrid", ALL_ROLES, [QDRANT, LANCE]),
        ("hybrid", THREE_ROLES, [QDRANT, LANCE]),
        ("hybrid", small, [QDRANT, LANCE]),
        ("lexical", ALL_ROLES, [TANTIVY]),
        ("lexical", THREE_ROLES, [TANTIVY]),
    ]
    peers = {
        FAISS: faiss_hnsw.Faiss(built(workload, "faiss", faiss_hnsw.build)[0], workload),
        LANCE: lance.Lance(built(workload, "lancedb", lance.build)[0]),
        NUMPY: numpy_scan.NumpyScan(workload),
        QDRANT: qdrant.Qdrant(built(workload, "qdrant", qdrant.build)[0]),
        TANTIVY: tantivy_bm25.Tantivy(built(workload, "tantivy", tantivy_bm25.build)[0]),
    }
    with closing(peers[QDRANT]), rw.connect(run.store, embedder=run.embedder) as rag:
        for mode, scope, rivals in contests:
            yield from contest(run, rag, mode, scope, {name: peers[name] for name in rivals}, QUERIES)


def contest(run: Run, rag: rw.Rag, mode: str, scope: Scope, rivals: dict, queries: int) -> Iterator[Row]:
    searches = {"Ragward": ours.searcher(rag, mode, scope)}
    searches |= {name: getattr(peer, mode)(scope) for name, peer in rivals.items()}
    for search in searches.values():
        warm(search, run.warming_queries)
    readable = scope.readable(run.workload)
    allowed, timings = set(readable.tolist()), {}
    for name, trial in race(searches, run.queries(queries)).items():
        assert all(map(allowed.issuperset, trial.answers)), f"{name} ignored its filter"
        timings[name] = run.with_recall(trial, scope) if mode == "vector" else Timing(trial.median)
        timings[name] = replace(timings[name], mean=statistics.mean(trial.seconds))
    work = f"{mode.capitalize()}, {scope.name} ({len(readable):,} rows)"
    for name in rivals:
        yield Row(work, timings["Ragward"], name, timings[name])
