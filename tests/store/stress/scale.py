"""Many tenants, and many small writes."""

import random
import resource
import statistics
import sys
import time

import ragward as rw
from ragward.stores.embedded import store
from tests.store.support import READER, document, found, in_child, open_rag, segment_files, size_of

_OPEN_FILES = 1024
_MAX_GROWTH_MIB = 16


def fill_tenants(folder, tenants, seed=0):
    return in_child(_fill_tenants, folder, tenants, seed, within=120 + tenants)


def _fill_tenants(folder, tenants, seed):
    resource.setrlimit(resource.RLIMIT_NOFILE, (_OPEN_FILES, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    with open_rag(folder) as rag:
        for number in range(tenants):
            with rw.context(tenant=f"tenant {number}"):
                rag.index("kb", [document(f"{number}", "common")])
                assert found(rag) == {f"{number}"}
            if number == min(2 * store.OPEN_INDEXES, tenants - 1):
                early = _peak_mib()
        for number in random.Random(seed).sample(range(tenants), tenants):
            with rw.context(tenant=f"tenant {number}"):
                assert found(rag) == {f"{number}"}
        growth = _peak_mib() - early
        assert growth <= _MAX_GROWTH_MIB, f"memory grew by {growth:.0f} MiB"
        report = rag.verify()
    assert (report.segments, report.damage) == (tenants, [])
    return {"tenants": tenants, "MiB of peak memory gained after the cache filled": round(growth, 1)}


def _peak_mib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def compare_with_bulk(folder, writes, seed=0):
    """Times the two stores in turns, so that noise falls on both."""
    chance = random.Random(seed)

    def words(count):
        return " ".join(f"w{int(5000 ** chance.random())}" for _ in range(count))

    documents = [document(f"{number}", words(9)) for number in range(writes)]
    with (
        rw.context(tenant="acme"),
        open_rag(folder / "single", dimensions=384) as single,
        open_rag(folder / "bulk", dimensions=384) as bulk,
    ):
        for each in documents:
            single.index("kb", [each])
        bulk.index("kb", documents)
        figures = {"writes": writes, "segments": len(segment_files(folder / "single"))}
        figures["size ratio"] = round(size_of(folder / "single") / size_of(folder / "bulk"), 2)
        for mode in ("hybrid", "vector", "lexical"):
            seconds = {single: [], bulk: []}
            for _ in range(500):
                query = words(4)
                for rag in chance.sample([single, bulk], 2):
                    start = time.perf_counter()
                    rag.search("kb", query, principals=READER, mode=mode, top_k=10)
                    seconds[rag].append(time.perf_counter() - start)
            slow, fast = map(statistics.median, seconds.values())
            figures[f"{mode} slowdown"] = round(slow / fast, 2)
    return figures
