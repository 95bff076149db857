"""Query vectors are cached for each caller, and many queries are embedded together."""

import os
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ragward as rw
from ragward.service.embedding import Embedders
from ragward.stores.memory import MemoryStore
from ragward.testing import FakeEmbedder
from tests.service.support import doc, hits

CALLER = frozenset(["reader"])


class Recording(FakeEmbedder):
    def __init__(self, **attributes):
        super().__init__()
        self.calls = []
        vars(self).update(attributes)

    def embed(self, texts, purpose):
        if purpose == "query":
            self.calls.append(list(texts))
        return super().embed(texts, purpose)


@pytest.fixture
def embedder():
    return Recording()


@pytest.fixture(autouse=True)
def as_acme():
    with rw.context(tenant="acme"):
        yield


def filled(embedder, shared=None, **options):
    rag = rw.Rag(MemoryStore(), embedder, rw.Options(**options), shared=shared)
    rag.index("kb", [doc("a", "red fox", [rw.TENANT, rw.PUBLIC]), doc("b", "tax law")])
    return rag


def checked(embedder, **options):
    embedders = Embedders(embedder, rw.Options(**options))
    return embedders.of(embedders.describe("kb", "english"))


def test_a_repeated_query_calls_no_model_and_still_checks_access(embedder):
    rag = filled(embedder)
    assert hits(rag, "tax law") == hits(rag, "tax law") != []
    rag.update("kb", ["a", "b"], principals=["others"])
    assert hits(rag, "tax law") == []
    assert embedder.calls == [["tax law"]]


def test_one_user_cannot_tell_what_another_has_asked(embedder):
    rag = filled(embedder)
    for user in ["user:a", "user:b"] * 2:
        rag.search("kb", "fox", principals=[rw.TENANT, user])
        rag.search_many("kb", ["law"], principals=[user, rw.TENANT])
    assert embedder.calls == [["fox"], ["law"]] * 2


@pytest.mark.parametrize("other", [{"tenant": "globex"}, {"region": "eu"}, {"environment": "staging"}])
def test_a_vector_serves_only_the_context_that_asked(embedder, other):
    rag = filled(embedder)
    hits(rag, "fox")
    with rw.context(**other):
        hits(rag, "fox")
        hits(rag, "fox")
    assert embedder.calls == [["fox"]] * 2


def test_guests_share_no_vector_with_the_owner_or_each_other(embedder):
    rag = filled(embedder, shared={"kb": "acme"})
    for tenant in ["acme", "globex", "initech"] * 2:
        assert hits(rag.tenant(tenant), "fox", [rw.PUBLIC])
    assert embedder.calls == [["fox"]] * 3


def test_erase_forgets_the_queries_of_that_tenant_alone(embedder):
    rag = filled(embedder)
    for _ in range(2):
        hits(rag, "ours")
        hits(rag.tenant("globex"), "theirs")
        rag.erase("kb")
    assert embedder.calls == [["ours"], ["theirs"], ["ours"]]


def test_erase_reaches_queries_of_any_age(embedder):
    rag = filled(embedder, max_query_cache_bytes=4000)
    for query in "abc":
        hits(rag, query)
    rag.erase("kb")
    for query in "acb":
        hits(rag, query)
    assert len(embedder.calls) == 6


def test_a_size_of_zero_keeps_nothing(embedder):
    rag = filled(embedder, max_query_cache_bytes=0)
    assert hits(rag, "fox") == hits(rag, "fox")
    assert embedder.calls == [["fox"]] * 2


def test_a_query_in_use_outlasts_the_others(embedder):
    model = checked(embedder, max_query_cache_bytes=5000)
    for number in [*range(20), 0]:
        model.embed_query("often", CALLER)
        model.embed_query(f"once {number}", CALLER)
    assert (embedder.calls.count(["often"]), embedder.calls.count(["once 0"])) == (1, 2)


@pytest.mark.parametrize("padding", ["", "\N{FOX FACE}" * 2000])
def test_memory_stays_within_the_bound(padding):
    class Constant:
        identity, dimensions = "constant", 384

        def embed(self, texts, purpose):
            return np.ones((len(texts), 384), np.float32)

    model = checked(Constant(), max_query_cache_bytes=200_000)
    model.embed_query("warm", CALLER)
    tracemalloc.start()
    try:
        for number in range(400):
            model.embed_query(f"{number}{padding}", CALLER)
        assert 50_000 < tracemalloc.get_traced_memory()[0] < 200_000
    finally:
        tracemalloc.stop()


def test_a_caller_cannot_change_a_cached_vector(embedder):
    model, expected = checked(embedder), checked(embedder).embed_query("fox", CALLER)
    for _ in range(2):
        model.embed_query("fox", CALLER)[:] = 0
        model.embed_queries(["fox"], CALLER)[:] = 0
    assert np.array_equal(model.embed_query("fox", CALLER), expected)


def test_threads_get_their_own_vectors_from_a_full_cache(embedder):
    model, queries = checked(embedder, max_query_cache_bytes=5000), [f"w{n % 11}" for n in range(300)]

    def ask(tenant):
        with rw.context(tenant=tenant):
            return [model.embed_query(query, CALLER) for query in queries]

    with ThreadPoolExecutor(4) as pool:
        for vectors in pool.map(ask, "aabb"):
            assert np.array_equal(vectors, checked(embedder).embed_queries(queries, CALLER))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_reads_and_fills_its_cache(embedder):
    model = checked(embedder)
    model.embed_query("fox", CALLER)
    if (child := os.fork()) == 0:
        try:
            for query in ["fox", "hen", "hen"]:
                model.embed_query(query, CALLER)
        finally:
            os._exit(len(embedder.calls))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2


@pytest.mark.parametrize(("declared", "option"), [(2, 64), (None, 2)])
def test_many_queries_are_cut_and_embedded_in_batches_each_once(declared, option):
    def count_tokens(texts, purpose):
        return [len(text.split()) for text in texts]

    one, many = (Recording(max_batch_size=declared, max_tokens=2, count_tokens=count_tokens) for _ in "12")
    queries, model = ["a", "known", "b", "a", "far too long"], checked(many, embedding_batch_size=option)
    model.embed_query("known", CALLER)
    assert np.array_equal(
        model.embed_queries(queries, CALLER), [checked(one).embed_query(each, CALLER) for each in queries]
    )
    model.embed_query("b", CALLER)
    assert many.calls == [["known"], ["a", "b"], ["far too"]]
    assert model.embed_queries([], CALLER).shape == (0, many.dimensions)
