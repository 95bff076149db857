"""The embedded store against the memory store, at a size where its fast paths run.

There are frequent and rare terms, several segments with several access pages each, dead rows, long runs
of equal scores, and enough readable rows for the 1-bit scan.
"""

import random
import tracemalloc
from dataclasses import replace
from threading import Event, Semaphore, Thread

import pytest

import ragward as rw
from ragward.stores.embedded.format import SEGMENT_SUFFIX
from ragward.testing import FakeEmbedder
from tests.service.support import EFFORT, MODES, doc, hits

OPTIONS = rw.Options(max_chunk_characters=80, chunk_overlap_characters=10)
WORDS = [f"w{n}" for n in range(800)]
WEIGHTS = [1 / (n + 1) for n in range(800)]
ROLES = [f"role:{n}" for n in range(6)]


def words(chance, most):
    return " ".join(chance.choices(WORDS, WEIGHTS, k=chance.randint(1, most)))


def documents(chance, numbers):
    return [
        doc(
            f"d{n}",
            chance.choice(["w0 w1 w2", "w3 " * 20, words(chance, 15), words(chance, 60), words(chance, 60)]),
            chance.sample(ROLES, chance.randint(1, 2)),
            title=chance.choice(["", "", "w5 w700"]),
            metadata={"shard": n % 40, "kind": chance.choice("xy")},
        )
        for n in numbers
    ]


def random_search(chance):
    return {
        "query": chance.choice(["w0 w1 w2", "w3", words(chance, 3), words(chance, 12), words(chance, 12)]),
        "principals": chance.sample(ROLES, chance.choice([1, 3, 6])),
        "where": chance.choice([None, None, {"kind": "x"}, {"kind": "y", "shard": [1, 2, 39]}]),
        "top_k": chance.choice([1, 10, 50]),
        "fusion": chance.choice(["auto", "rrf"]),
        "min_similarity": chance.choice([None, None, -0.1, 0.3, 0.7]),
    }


@pytest.fixture(scope="module", params=range(max(round(EFFORT), 1)))
def stores(request, tmp_path_factory):
    chance, folder = random.Random(request.param), tmp_path_factory.mktemp("large")
    embedder = FakeEmbedder([100, 64, 384, 7][request.param % 4])
    numbers = chance.sample(range(2700), 2700)
    batches = [
        documents(chance, numbers[a:b]) for a, b in [(0, 1500), (1400, 2300), (2250, 2690), (2685, 2700)]
    ]
    deleted, moved = ([f"d{n}" for n in chance.sample(numbers, 150)] for _ in range(2))
    with (
        rw.connect(folder, embedder=embedder, options=OPTIONS) as embedded,
        rw.connect(":memory:", embedder=embedder, options=OPTIONS) as memory,
    ):
        for rag in (embedded, memory):
            with rw.context(tenant="acme"):
                for batch in batches:
                    rag.index("kb", batch)
                rag.delete("kb", deleted)
                rag.update("kb", moved, principals=ROLES[:1], metadata={"kind": "x"})
        assert len(list(folder.rglob(f"*{SEGMENT_SUFFIX}"))) >= 3
        yield embedded, memory, embedder, request.param


@pytest.fixture(autouse=True)
def tenant():
    with rw.context(tenant="acme"):
        yield


def test_exact_results_equal_the_oracles(stores):
    embedded, memory, _, seed = stores
    chance, compared = random.Random(seed), 0
    assert embedded.documents("kb") == memory.documents("kb")
    for _ in range(40):
        search = random_search(chance)
        for mode in MODES:
            expected = hits(memory, mode=mode, **search)
            assert hits(embedded, mode=mode, exact=True, **search) == expected, (mode, search)
            compared += len(expected)
    assert compared > 1000


def test_the_approximate_scan_loses_no_count_and_hardly_a_neighbour(stores):
    embedded, _, _, seed = stores
    chance, recalled, wanted = random.Random(seed), 0, 0
    for _ in range(300):
        search = random_search(chance)
        exact = hits(embedded, mode="vector", exact=True, **search)
        quick = hits(embedded, mode="vector", **search)
        if search["min_similarity"] is None:
            assert len(quick) == len(exact), search
        recalled += sum(hit in exact for hit in quick)
        wanted += len(exact)
    assert recalled >= 0.99 * wanted


def test_results_equal_those_of_a_store_with_only_the_readable_documents(stores, tmp_path):
    embedded, memory, embedder, seed = stores
    chance, principals = random.Random(seed), ROLES[1:3]
    readable = (memory.get("kb", info.id, principals=principals) for info in memory.documents("kb"))
    with rw.connect(tmp_path, embedder=embedder, options=OPTIONS) as fresh:
        fresh.index("kb", [replace(each, principals=principals) for each in readable if each])
        for _ in range(150):
            search = random_search(chance) | {"principals": principals, "exact": True}
            for mode in MODES:
                assert hits(embedded, mode=mode, **search) == hits(fresh, mode=mode, **search), (mode, search)


def test_threads_that_take_turns_share_one_working_memory(tmp_path):
    rows, searched, done = 30_000, Semaphore(0), Event()

    def search_and_stay():
        with rw.context("turns"):
            rag.search("kb", "w1", principals=ROLES)
        searched.release()
        done.wait(60)

    with rw.connect(tmp_path, embedder=FakeEmbedder(8)) as rag, rw.context("turns"):
        rag.index("kb", (doc(str(n), WORDS[n % 800], ROLES) for n in range(rows)))
        rag.search("kb", "w1", principals=ROLES)
        tracemalloc.start()
        try:
            for _ in range(8):
                Thread(target=search_and_stay).start()
                assert searched.acquire(timeout=60)
            held, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
            done.set()
    assert held < 8 * 12 * rows / 2
