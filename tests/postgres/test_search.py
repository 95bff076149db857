import random
import re

import numpy as np
import pytest

import ragward as rw
from ragward.stores.memory import MemoryStore
from ragward.stores.postgres import copying, querying, tenant_index
from ragward.testing import FakeEmbedder
from tests.postgres import corpus

EVERYONE = {"principals": [rw.TENANT]}


def rag_on(store, dimensions=24):
    return rw.Rag(store, FakeEmbedder(dimensions), corpus.OPTIONS)


def plain(id, content, principal=rw.TENANT):
    return rw.Document(id, content, principals=[principal])


@pytest.fixture
def graph_walks(monkeypatch):
    """How many rows each walk of the HNSW graph gave."""
    walks, run = [], tenant_index.TenantIndex.run

    def counted(self, statement, **values):
        cursor = run(self, statement, **values)
        if re.search(r"::(vector|halfvec)\(\d+\)", statement):  # the expression that the graph indexes
            walks.append(cursor.rowcount)
        return cursor

    monkeypatch.setattr(tenant_index.TenantIndex, "run", counted)
    return walks


@pytest.mark.parametrize("few_documents", [0, 1000], ids=["joined by hash", "fetched by key"])
def test_results_equal_those_of_a_store_with_only_the_readable_documents(
    open_store, monkeypatch, few_documents
):
    monkeypatch.setattr(querying, "FEW_DOCUMENTS", few_documents)
    monkeypatch.setattr(copying, "PIECE_BYTES", 5000)
    ours, oracle = rag_on(open_store()), rag_on(MemoryStore())
    documents = corpus.documents(120)
    ours.index("kb", [plain(f"hidden{n}", "word0 word1 " * n, "role:other") for n in range(20)])
    ours.index("kb", corpus.documents(150, seed=1))
    ours.delete("kb", [each.id for each in corpus.documents(150, seed=1)])
    with rw.context("globex"):
        ours.index("kb", corpus.documents(30, seed=2))
    for rag in (ours, oracle):
        rag.index("kb", documents)
        rag.update("kb", [each.id for each in documents[::7]], principals=["role:c"])

    hits = 0
    for search in corpus.searches(10):
        for mode in ("vector", "lexical", "hybrid"):
            found = ours.search("kb", mode=mode, **search).hits
            assert found == oracle.search("kb", mode=mode, **search).hits
            hits += len(found)
    assert hits > 100


def test_a_tenant_joins_the_graph_once_it_is_large_and_keeps_its_recall(open_store, graph_walks):
    rag, rng = rag_on(open_store(hnsw_above=200)), random.Random(0)
    documents = [plain(str(number), corpus.text(rng, 8)) for number in range(400)]
    queries = [corpus.text(rng, 4) for _ in range(10)]

    def found(**arguments):
        results = [
            rag.search("kb", query, mode="vector", top_k=10, **EVERYONE, **arguments) for query in queries
        ]
        return {(number, hit.id) for number, result in enumerate(results) for hit in result.hits}

    rag.index("kb", documents[:200])
    assert len(found()) == 100
    rag.index("kb", documents[200:])
    exact = found(exact=True)
    assert graph_walks == []
    assert len(found() & exact) >= 98
    assert graph_walks == [26] * 10  # each walk filled its limit, so none gave way to an exact scan


def test_a_walk_that_gives_up_among_unreadable_rows_costs_no_hits(postgres, open_store, graph_walks):
    postgres.administer("LOAD 'vector'", "ALTER ROLE app SET hnsw.max_scan_tuples = 1")
    try:
        rag = rag_on(open_store(hnsw_above=20, ef_search=1))
        rag.index(
            "kb", [plain(f"near{n}", f"merger merger merger plan{n}", "role:board") for n in range(300)]
        )
        rag.index("kb", [plain(f"far{n}", f"lunch menu{n}") for n in range(40)])
        hits = rag.search("kb", "merger", mode="vector", top_k=30, **EVERYONE).hits
    finally:
        postgres.administer("ALTER ROLE app RESET hnsw.max_scan_tuples")
    assert graph_walks[0] < 30
    assert hits == rag.search("kb", "merger", mode="vector", top_k=30, exact=True, **EVERYONE).hits
    assert len(hits) == 30


@pytest.mark.parametrize(("dimensions", "walks"), [(1, 1), (2000, 1), (4000, 1), (16_000, 0)])
def test_every_width_that_pgvector_stores_is_searched(open_store, graph_walks, dimensions, walks):
    ours, oracle = rag_on(open_store(hnsw_above=0), dimensions), rag_on(MemoryStore(), dimensions)
    for rag in (ours, oracle):
        rag.index("kb", [plain(str(number), f"budget word{number}") for number in range(20)])
    search = {"mode": "vector", "top_k": 1, **EVERYONE}
    [hit], [expected] = (rag.search("kb", "budget word7", **search).hits for rag in (ours, oracle))
    assert hit.similarity == expected.similarity
    assert len(graph_walks) == walks


def test_a_greater_width_is_refused(open_store):
    with pytest.raises(rw.InvalidInputError, match="at most 16,000 dimensions"):
        rag_on(open_store(), 16_001).index("kb", [plain("a", "budget")])


def test_a_search_keeps_its_snapshot_while_another_connection_commits(open_store, monkeypatch):
    reader, writer = rag_on(open_store()), rag_on(open_store())
    writer.index("kb", [plain("a", "budget first")])
    run, commits = tenant_index.TenantIndex.run, [plain("a", "a new and longer budget")]

    def commit_after_the_first_read(self, statement, **values):
        cursor = run(self, statement, **values)
        if commits:
            writer.index("kb", [commits.pop()])
        return cursor

    monkeypatch.setattr(tenant_index.TenantIndex, "run", commit_after_the_first_read)
    for expected in ("budget first", "a new and longer budget"):
        assert [hit.text for hit in reader.search("kb", "budget", **EVERYONE).hits] == [expected]


def test_an_export_from_the_embedded_store_gives_the_same_hits_here_and_back(
    open_store, tmp_path, monkeypatch
):
    monkeypatch.setattr(tenant_index, "PIECE_DOCUMENTS", 16)
    documents = corpus.documents(80)
    ours, embedder = rag_on(open_store()), FakeEmbedder(24)
    with (
        rw.connect(tmp_path / "first", embedder=embedder, options=corpus.OPTIONS) as first,
        rw.connect(tmp_path / "last", embedder=embedder, options=corpus.OPTIONS) as last,
    ):
        first.index("kb", documents)
        first.delete("kb", ["gone"], sequence=8)
        first.export_parquet("kb", tmp_path / "there.parquet")
        assert ours.import_parquet("kb", tmp_path / "there.parquet").embedded == 0
        assert ours.export_parquet("kb", tmp_path / "back.parquet") == len(documents)
        last.import_parquet("kb", tmp_path / "back.parquet")

        for search in corpus.searches(10):
            expected = first.search("kb", mode="vector", exact=True, **search).hits
            for rag in (ours, last):
                hits = rag.search("kb", mode="vector", exact=True, **search).hits
                assert [(hit.id, hit.text, hit.citation) for hit in hits] == [
                    (hit.id, hit.text, hit.citation) for hit in expected
                ]
                np.testing.assert_allclose(
                    [hit.score for hit in hits], [hit.score for hit in expected], atol=1e-6
                )
        assert last.documents("kb") == first.documents("kb")
        assert last.index("kb", [rw.Document("gone", "back", sequence=7, **EVERYONE)]).stale == 1
        copies = [rw.Document(f"copy {d.id}", d.content, title=d.title, **EVERYONE) for d in documents]
        assert ours.index("kb", copies).embedded == last.index("kb", copies).embedded == 0
