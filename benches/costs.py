"""Checks that cost follows the job: long ACLs, long metadata, many filters and many tombstones.

Each figure comes from a new process, on a store that another process built. Times are CPU time. Memory is the
process's peak resident size on Linux, which includes the interpreter and the mapped files.
"""

import argparse
import re
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np

import ragward as rw
from ragward.testing import FakeEmbedder

USERS = 20_000
TRIALS = 15

Row = tuple[str, str, str]


class Acls(NamedTuple):
    """ACLs that name `size` users in one field. Unless they are shared, each document draws its own."""

    field: str
    sharing: str
    size: int

    def __str__(self) -> str:
        return f"{self.sharing} `{self.field}`"

    def of(self, document: int, revoked: int = 0) -> dict[str, Any]:
        """Returns a document's fields. The strings are new, as they are when they come from a source."""
        generator = np.random.default_rng(0 if self.sharing == "shared" else document)
        users = generator.choice(USERS, self.size, replace=False).tolist()
        names = [f"user:{user}" for user in users[revoked:]]
        return {"principals": ["staff"], self.field: [names] if self.field == "require" else names}


def _milliseconds(call: Callable[[], object]) -> float:
    started = time.process_time()
    call()
    return 1000 * (time.process_time() - started)


def _peak_megabytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def _plain(id: object, **fields: Any) -> rw.Document:
    return rw.Document(str(id), f"report {id}", **{"principals": ["staff"], **fields})


def _in_store(folder: str, work: Callable[[rw.Rag], Any]) -> Any:
    with rw.connect(folder, embedder=FakeEmbedder(32)) as rag, rw.context(tenant="bench"):
        rag.index("warm", [_plain(0)])
        return work(rag)


def _in_new_process(folder: str, work: Callable[[rw.Rag], Any]) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_in_store, folder, work).result()


class Run(NamedTuple):
    fields: list[str]
    sharing: list[str]
    shrink: int  # divides the sizes
    call: Callable[[str, Callable[[rw.Rag], Any]], Any]

    def measure(self, *steps: Callable[[rw.Rag], Any]) -> Any:
        """Runs the steps on one new store, and returns the result of the last."""
        with tempfile.TemporaryDirectory() as folder:
            return [self.call(folder, step) for step in steps][-1]

    def kinds(self, size: int) -> list[Acls]:
        return [Acls(field, sharing, size) for field in self.fields for sharing in self.sharing]


def _stream(acls: Acls, documents: int, rag: rw.Rag) -> float:
    rag.index("kb", (_plain(n, metadata={"n": n}, **acls.of(n)) for n in range(documents)))
    return _peak_megabytes()


def _revoke(acls: Acls, documents: int, rag: rw.Rag) -> list[float]:
    """Times the removal of a user from one document, in ACLs of 10 users and then of `acls.size`."""
    medians = []
    for each in (acls._replace(size=10), acls):
        _stream(each, documents, rag)
        updates = [partial(rag.update, "kb", [str(n)], **each.of(n, revoked=1)) for n in range(TRIALS)]
        medians.append(median(map(_milliseconds, updates)))
        rag.erase("kb")
    return medians


def _compact(rag: rw.Rag) -> tuple[float, float]:
    before = _peak_megabytes()
    rag.delete("kb", ["0"])
    rag.compact("kb")
    return before, _peak_megabytes()


def _long_metadata(characters: int, rag: rw.Rag) -> tuple[float, float, float]:
    """Half of the characters are a key, and the rest its list."""
    metadata = {"k" * (characters // 2): [f"{n:04x}" for n in range(characters // 14)]}
    indexing = _milliseconds(partial(rag.index, "kb", [_plain(0, metadata=metadata), _plain(1)]))
    updates = [partial(rag.update, "kb", ["1"], principals=[f"user:{n}"]) for n in range(3)]
    return indexing, median(map(_milliseconds, updates)), _peak_megabytes()


def _filter(tenants: int, searches: int, rag: rw.Rag) -> float:
    """Returns the megabytes that stay allocated after searches whose callers each hold 1,000 new groups."""
    for tenant in range(tenants):
        with rw.context(tenant=str(tenant)):
            rag.index("kb", map(_plain, range(100)))
            rag.search("kb", "report", principals=["staff"])
    tracemalloc.start()
    held = 0
    for search in range(tenants * searches):
        with rw.context(tenant=str(search % tenants)):
            rag.search("kb", "report", principals=["staff", *(f"group:{search}:{n}" for n in range(1000))])
        held = max(held, tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    return held / 1e6


def _add_tombstones(count: int, rag: rw.Rag) -> None:
    rag.index("kb", [_plain(0)])
    rag.delete("kb", [f"gone {n}" for n in range(count)], sequence=1)


def _index_500(rag: rw.Rag) -> float:
    calls = ([_plain(f"{trial} {n}") for n in range(500)] for trial in range(5))
    return median(_milliseconds(partial(rag.index, "kb", documents)) for documents in calls)


def revocation(run: Run) -> Iterator[Row]:
    for acls in run.kinds(2000):
        short, long = run.measure(partial(_revoke, acls, max(512 // run.shrink, TRIALS)))
        yield (
            f"One revocation among ACLs of 10, then 2,000 users: {acls}",
            f"{short:.1f} ms",
            f"{long:.1f} ms",
        )


def compaction(run: Run) -> Iterator[Row]:
    documents = 20_000 // run.shrink
    for acls in run.kinds(1000):
        before, peak = run.measure(partial(_stream, acls, documents), _compact)
        work = f"Before, then during `compact` of {documents:,} ACLs of 1,000: {acls}"
        yield work, f"{before:,.0f} MB", f"{peak:,.0f} MB"


def streaming(run: Run) -> Iterator[Row]:
    few, many = 3000 // run.shrink, 30_000 // run.shrink
    for acls in run.kinds(500):
        first, second = (f"{run.measure(partial(_stream, acls, count)):,.0f} MB" for count in (few, many))
        yield f"Streaming {few:,}, then {many:,} ACLs of 500: {acls}", first, second


def metadata(run: Run) -> Iterator[Row]:
    short, long = 16_000 // run.shrink, 64_000 // run.shrink
    figures = zip(*(run.measure(partial(_long_metadata, size)) for size in (short, long)), strict=True)
    works = f"Indexing a long key and list of {short:,}, then {long:,} characters", "A neighbour's update"
    for work, unit, (first, second) in zip((*works, "Peak memory"), ("ms", "ms", "MB"), figures, strict=True):
        yield work, f"{first:,.1f} {unit}", f"{second:,.1f} {unit}"


def filters(run: Run) -> Iterator[Row]:
    searches = max(64 // run.shrink, 1)
    first, second = (f"{run.measure(partial(_filter, tenants, searches)):,.0f} MB" for tenants in (10, 30))
    yield f"The filter cache over 10, then 30 tenants of {searches} callers", first, second


def tombstones(run: Run) -> Iterator[Row]:
    few, many = 100_000 // run.shrink, 1_000_000 // run.shrink
    first, second = (f"{run.measure(partial(_add_tombstones, n), _index_500):,.0f} ms" for n in (few, many))
    yield f"Indexing 500 documents beside {few:,}, then {many:,} tombstones", first, second


CASES = {case.__name__: case for case in (revocation, compaction, streaming, metadata, filters, tombstones)}
FIELDS = ["principals", "require", "deny"]
SHARING = ["shared", "distinct"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benches.costs", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--fields", nargs="+", choices=FIELDS, default=FIELDS)
    parser.add_argument("--sharing", nargs="+", choices=SHARING, default=SHARING)
    parser.add_argument("--small", action="store_true", help="tiny sizes in one process, to see that it runs")
    arguments = parser.parse_args()
    run = Run(
        arguments.fields, arguments.sharing, *((200, _in_store) if arguments.small else (1, _in_new_process))
    )
    print("| Work | First | Then |\n|---|---|---|")
    for case in arguments.cases:
        for row in CASES[case](run):
            print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
