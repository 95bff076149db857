"""Filters over many pages and segments, and the cache of their masks."""

import random
import tracemalloc
from dataclasses import replace

import pytest

import ragward as rw
from ragward.stores.embedded import masks
from ragward.testing import FakeEmbedder, oracle


@pytest.fixture
def rag(tmp_path):
    with rw.connect(tmp_path, embedder=FakeEmbedder(4), options=rw.Options(max_top_k=2000)) as rag:
        yield rag.tenant("acme")


def found(rag, held=("all",), **how):
    hits = rag.search("kb", "text", principals=held, mode="lexical", top_k=2000, **how).hits
    return {hit.document_id: hit.lexical_score for hit in hits}


def test_cached_filters_follow_every_commit(rag):
    chance, documents = random.Random(3), {}

    def add(count):
        ids = [str(chance.randrange(10**6)) for _ in range(count)]
        new = [
            rw.Document(id, f"text {id}", principals=["all"], metadata=oracle.random_metadata(chance))
            for id in ids
        ]
        rag.index("kb", new)
        documents.update({each.id: each for each in new})

    def change(**fields):
        ids = chance.sample(list(documents)[-300:], 30)
        rag.update("kb", ids, **fields)
        documents.update({id: replace(documents[id], **fields) for id in ids})

    def delete():
        rag.delete("kb", [documents.pop(id).id for id in chance.sample(list(documents)[:600], 50)])

    add(600)
    searches = [{"where": oracle.random_where(chance)} for _ in range(12)] + [{"ids": list(documents)[::7]}]
    steps = [lambda: add(70), lambda: change(deny=["eve"]), delete, lambda: change(metadata={"n": 64})]
    for step in [*steps, lambda: change(require=[["uk"]]), lambda: rag.compact("kb")]:
        step()
        for how in searches:
            assert found(rag, ["all", "eve"], **how).keys() == {
                id
                for id, each in documents.items()
                if oracle.may_read(each, ["all", "eve"])
                and oracle.matches(each.metadata, how.get("where"))
                and id in how.get("ids", documents)
            }


def test_a_mask_that_is_partly_reused_gives_the_scores_of_a_new_one(rag):
    rag.index("kb", [rw.Document(str(n), "text " + "word " * n, principals=["all"]) for n in range(100)])
    found(rag)
    rag.index("kb", [rw.Document("new", "other text", principals=["all"])])
    assert found(rag) == found(rag, ["all", "unused"])


def test_the_cache_is_bounded_in_bytes_over_all_tenants(rag, monkeypatch):
    monkeypatch.setattr(masks, "CACHE_BYTES", 2**19)
    tenants = [rag.tenant(str(number)) for number in range(3)]
    for tenant in tenants:
        tenant.index("kb", [rw.Document("a", "text", principals=["all"])])
        found(tenant)
    tracemalloc.start()
    try:
        for number in range(150):  # 3 MB of filters
            found(tenants[number % 3], where={"k": f"{number:020000}"})
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 2**20


def test_a_search_by_ids_finds_no_document_whose_number_is_a_position_among_them(rag):
    rag.index("kb", [rw.Document(str(n), f"text {n}", principals=["all"]) for n in range(9)])
    assert found(rag, ids=["7", "8"]).keys() == {"7", "8"}
