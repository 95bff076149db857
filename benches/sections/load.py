"""Hybrid search of the large tenant at 3 roles under load, against Ragward at rest.

The writer is another process. It aims at 20 calls a second, each of one document, in the same tenant. Two
processes share no interpreter, so they show the most that two threads could reach on this machine.
"""

import gc
import itertools
import random
import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import get_context
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path

import numpy as np
from corpus.workload import LARGE_TENANT, ROLES, Recipe

import ragward as rw
from benches import ours
from benches.cases import ALL_ROLES, THREE_ROLES, TOP_K, Query, Scope
from benches.report import Row, Timing
from benches.run import Run
from benches.timing import ROUNDS, Trial, median_seconds

WRITES_A_SECOND = 20


def measure(run: Run) -> Iterator[Row]:
    store = shutil.copytree(run.store, run.scratch / "written")
    with rw.connect(store, embedder=run.embedder) as rag:
        search = ours.searcher(rag, "hybrid", THREE_ROLES)
        Trial().run(search, run.queries(200))
        yield _new_principals(run, rag)
        yield from _two_cores(run, rag, search, store)
        yield from _beside_a_writer(run, search, store)


def _new_principals(run: Run, rag: rw.Rag) -> Row:
    """Each set of three roles searches twice."""
    unseen = [roles for roles in itertools.combinations(ROLES, 3) if roles != THREE_ROLES.roles]
    random.Random(0).shuffle(unseen)
    first, second = Trial(), Trial()
    for roles, one, other in zip(unseen, run.queries(300), run.queries(300), strict=False):
        search = ours.searcher(rag, "hybrid", Scope("new", roles=roles))
        first.run(search, [one])
        second.run(search, [other])
    return Row(
        "A new principal set", Timing(first.median), "a cached one", Timing(second.median), is_cost=True
    )


def _two_cores(run: Run, rag: rw.Rag, search, store: Path) -> Iterator[Row]:
    blocks = [run.queries(400) for _ in range(3 * ROUNDS)]
    count = len(blocks[0])
    # The other processes have not seen these queries either.
    warming, *their_blocks = blocks[: 1 + ROUNDS]
    pipes, readers = zip(*(_spawn(_read, run.recipe, store) for _ in range(2)), strict=True)

    def on_threads(threads: int) -> None:
        block = blocks.pop()
        list(pool.map(lambda first: Trial().run(search, block[first::threads]), range(threads)))

    def in_processes(block: list[Query]) -> None:
        for first, pipe in enumerate(pipes):
            pipe.send([query.text for query in block[first::2]])
        assert sum(pipe.recv() for pipe in pipes) == len(block)

    def as_a_batch() -> None:
        texts, principals = [query.text for query in blocks.pop()], list(THREE_ROLES.roles)
        with rw.context(tenant=LARGE_TENANT):
            results = rag.search_many(ours.COLLECTION, texts, principals=principals, top_k=TOP_K)
        assert len(results) == count

    in_processes(warming)
    works = {
        "one thread": lambda: on_threads(1),
        "Throughput on 2 threads": lambda: on_threads(2),
        "Throughput in 2 processes": lambda: in_processes(their_blocks.pop()),
        "Throughput of `search_many`": as_a_batch,
    }
    with ThreadPoolExecutor(2) as pool:
        seconds = median_seconds(works, ROUNDS)
    for pipe, reader in zip(pipes, readers, strict=True):
        pipe.send(None)
        reader.join()
    timings = {
        name: Timing(total / count, note=f"{count / total:,.0f} a second") for name, total in seconds.items()
    }
    one = timings.pop("one thread")
    return (Row(name, timing, "one thread", one) for name, timing in timings.items())


def _spawn(target: Callable[..., None], *arguments: object) -> tuple[Connection, BaseProcess]:
    """Starts a process whose first argument is a pipe. Returns the other end, and the process."""
    processes = get_context("spawn")
    orders, theirs = processes.Pipe()
    process = processes.Process(target=target, args=(theirs, *arguments), daemon=True)
    process.start()
    theirs.close()
    return orders, process


def _read(orders: Connection, recipe: Recipe, store: Path) -> None:
    """Searches for each list of texts that it is sent, and answers with how many there were."""
    with rw.connect(store, embedder=Run(recipe, store.parent).embedder) as rag:
        search = ours.searcher(rag, "hybrid", THREE_ROLES)
        gc.freeze()
        while texts := orders.recv():
            Trial().run(search, [Query(text, None) for text in texts])
            orders.send(len(texts))


def _beside_a_writer(run: Run, search, store: Path) -> Iterator[Row]:
    orders, writer = _spawn(_write, run.recipe, store)
    orders.recv()
    idle, busy = Trial(), {"documents": Trial(), "ACL changes": Trial()}
    rates = {kind: [] for kind in busy}
    for _ in range(ROUNDS):
        Trial().run(search, run.queries(10))  # catches up on the last write
        idle.run(search, run.queries(1000))
        for kind, trial in busy.items():
            orders.send(kind)
            trial.run(search, run.queries(1000))
            orders.send("stop")
            rates[kind].append(orders.recv())
    orders.send(None)
    writer.join()
    for kind, trial in busy.items():
        timing = Timing(np.percentile(trial.seconds, 99), note=f"{np.mean(rates[kind]):.0f} writes a second")
        yield Row(
            f"p99 beside a writer of {kind}",
            timing,
            "idle p99",
            Timing(np.percentile(idle.seconds, 99)),
            is_cost=True,
        )


def _write(orders: Connection, recipe: Recipe, store: Path) -> None:
    """Writes the kind of change that it is told until it is stopped, then sends the rate that it reached."""
    run, rng = Run(recipe, store.parent), random.Random(0)
    passages, rows = run.workload.passages, ALL_ROLES.readable(run.workload).tolist()
    ids = itertools.count(len(passages))

    def write(kind: str) -> None:
        roles = rng.sample(ROLES, 3)
        if kind == "documents":
            text = rng.choice(run.workload.queries)
            rag.index(ours.COLLECTION, [rw.Document(str(next(ids)), text, principals=roles)])
        else:
            rag.update(ours.COLLECTION, [str(rng.choice(rows))], principals=roles)

    with rw.connect(store, embedder=run.embedder) as rag, rw.context(tenant=LARGE_TENANT):
        write("documents")
        write("ACL changes")
        orders.send("ready")
        while kind := orders.recv():
            start = time.perf_counter()
            for writes in itertools.count(1):
                write(kind)
                elapsed = time.perf_counter() - start
                if orders.poll(max(writes / WRITES_A_SECOND - elapsed, 0)):
                    break
            orders.recv()
            orders.send(writes / max(elapsed, writes / WRITES_A_SECOND))
