import asyncio
import threading
import time
from contextvars import Context

import pytest

import ragward as rw
from ragward.model.context import current_context
from ragward.model.threads import usable_cores
from ragward.service import telemetry
from ragward.service.batching import answer_all
from ragward.service.query import MAX_QUERIES
from ragward.stores.memory import MemoryStore
from ragward.testing import FakeEmbedder
from tests.service.support import ALL, MODES, Scripted, doc, paragraphs

TEXTS = paragraphs(24)
QUERIES = [*(text[:50] for text in TEXTS[:6]), "größer w17", TEXTS[0][:50]]
DOCUMENTS = [
    doc(f"d{n}", text, ALL if n % 4 else ["hr"], metadata={"odd": n % 2}) for n, text in enumerate(TEXTS)
]


class Watched(MemoryStore):
    """Calls `on_search` with each request, on the thread that makes it."""

    def search(self, request):
        self.on_search(request)
        return super().search(request)


class Distant:
    """An `on_search` that makes the store slow, until a second thread has come. It notes each request."""

    def __init__(self, then=lambda request: None):
        self.requests, self.threads, self.met, self.then = [], set(), threading.Event(), then

    def __call__(self, request):
        self.requests.append(request)
        self.threads.add(threading.get_ident())
        if len(self.threads) > 1:
            self.met.set()
        self.met.wait(0.02)
        self.then(request)


two_cores = pytest.mark.skipif(usable_cores() < 2, reason="needs two cores")


@pytest.fixture
def store():
    return Watched()


@pytest.fixture
def watched(store):
    rag = rw.Rag(store, FakeEmbedder())
    rag.tenant("acme").index("kb", DOCUMENTS)
    return rag


def untimed(results):
    return [(each.hits, each.context, each.truncated, each.relevant, list(each.timings)) for each in results]


def test_each_result_is_what_search_gives(rag, embedder):
    rag.index("kb", DOCUMENTS)
    rag.index("other", DOCUMENTS[::3])
    vectors = embedder.embed(QUERIES, "query")
    for collection, arguments in [
        *(("kb", {"mode": mode}) for mode in MODES),
        ("kb", {"where": {"odd": 1}, "top_k": 12, "fusion": "rrf", "neighbours": 1}),
        (["kb", "other"], {}),
    ]:
        arguments |= {"principals": ALL}
        alone = untimed(rag.search(collection, query, **arguments) for query in QUERIES)
        assert all(hits for hits, *_ in alone[1:4])
        assert untimed(rag.search_many(collection, iter(QUERIES), **arguments)) == alone
        assert untimed(rag.search_many(collection, QUERIES, vectors=vectors, **arguments)) == alone
    by_vector = untimed(rag.search("kb", vector=vector, principals=ALL) for vector in vectors)
    assert untimed(rag.search_many("kb", vectors=vectors, principals=ALL)) == by_vector


def test_queries_are_embedded_together_and_principals_are_read_once(connect):
    calls = []
    rag = connect(Scripted(lambda texts, vectors: calls.append(texts) or vectors))
    rag.index("kb", DOCUMENTS)
    calls.clear()
    assert all(each.hits for each in rag.search_many("kb", QUERIES, principals=iter(ALL)))
    assert calls == [QUERIES[:-1]]


def test_bad_input_is_refused_before_any_search(store, watched):
    rag, good = watched.tenant("acme"), [1.0] * FakeEmbedder().dimensions
    store.on_search = lambda request: pytest.fail("it searched")
    for arguments, cause in [
        ({}, "queries must be a list"),
        ({"queries": "one query"}, "not a bare str"),
        ({"queries": ["fine", " "]}, "query 1 is blank"),
        ({"queries": ["fine", None]}, "query 1 must be a string"),
        ({"queries": ["q"] * (MAX_QUERIES + 1)}, "more than 10,000"),
        ({"vectors": iter(lambda: good, None)}, "more than 10,000"),
        ({"queries": ["a", "b"], "vectors": [good]}, "2 queries, but 1 vectors"),
        ({"vectors": [good, good[1:]]}, "vector 1 has the shape"),
        ({"vectors": [good], "mode": "lexical"}, "need the text"),
        ({"queries": [], "top_k": 0}, "top_k"),
    ]:
        with pytest.raises(rw.InvalidInputError, match=cause):
            rag.search_many("kb", principals=ALL, **arguments)
    assert rag.search_many("kb", [], principals=ALL) == []
    with pytest.raises(rw.CollectionNotFoundError):
        rag.search_many("absent", [], principals=ALL)
    with pytest.raises(rw.MissingContextError):
        Context().run(watched.search_many, "kb", [], principals=ALL)


@two_cores
def test_every_thread_works_for_the_callers_tenant_alone(store, watched):
    tenants, queries = set(), QUERIES * 25

    def stream():
        with rw.context(tenant="acme"):
            yield watched.search_many("kb", queries, principals=ALL, mode="vector")

    store.on_search = Distant(
        lambda each: tenants.update([current_context().tenant, each.scope.context.tenant])
    )
    with rw.context(tenant="borealis"):
        (results,) = stream()
    assert (store.on_search.met.is_set(), tenants) == (True, {"acme"})
    alone = [watched.tenant("acme").search("kb", query, principals=ALL, mode="vector") for query in QUERIES]
    assert untimed(results) == untimed(alone) * 25


def test_searches_that_are_mostly_python_stay_on_one_thread():
    def answer(number):
        timings = {"search": 1.0 if number else 1000.0, "fuse": 0.25, "pack": 0.5}
        time.sleep(0.001)
        return rw.SearchResult(
            hits=[], context=threading.current_thread().name, truncated=False, timings=timings
        )

    assert {each.context for each in answer_all(answer, 50, None)} == {threading.current_thread().name}


def test_a_guest_gets_what_its_own_searches_would(store):
    store.on_search = lambda request: None
    rag = rw.Rag(store, FakeEmbedder(), shared={"kb": "acme"})
    rag.tenant("acme").index("kb", [doc("open", TEXTS[0], [rw.PUBLIC]), doc("own", TEXTS[1])])
    guest = rag.tenant("borealis")
    results = guest.search_many("kb", QUERIES, principals=[rw.PUBLIC])
    assert untimed(results) == untimed(guest.search("kb", query, principals=[rw.PUBLIC]) for query in QUERIES)
    assert {hit.document_id for each in results for hit in each.hits} == {"open"}


@two_cores
@pytest.mark.parametrize("on_this_thread", [True, False])
def test_a_failure_on_any_thread_is_raised_and_stops_the_rest(store, watched, on_this_thread):
    here = threading.get_ident()

    def fail(request):
        if store.on_search.met.is_set() and (threading.get_ident() == here) == on_this_thread:
            raise rw.StoreError("down")

    store.on_search = Distant(fail)
    with pytest.raises(rw.StoreError, match="down"):
        watched.tenant("acme").search_many("kb", ["a"] * 5000, principals=ALL, mode="vector")
    assert len(store.on_search.requests) < 5000
    assert "ragward-search" not in {thread.name for thread in threading.enumerate()}


@two_cores
def test_cancelling_the_task_stops_the_searches(store, watched):
    cancelled = threading.Event()
    store.on_search = distant = Distant(lambda request: distant.met.is_set() and cancelled.wait(30))

    async def cancel():
        rag = rw.AsyncRag(watched).tenant("acme")
        task = asyncio.ensure_future(rag.search_many("kb", ["a"] * 999, principals=ALL, mode="vector"))
        assert await asyncio.to_thread(distant.met.wait, 30)
        task.cancel()
        await asyncio.wait([task])
        begun = len(distant.requests)
        cancelled.set()
        return begun

    begun = asyncio.run(cancel())  # which waits for the call's thread
    assert len(distant.requests) < begun + usable_cores() < 999


def test_it_is_recorded_as_one_call_and_many_searches(store, watched, monkeypatch):
    store.on_search, recorded = lambda request: None, []
    monkeypatch.setattr(telemetry, "recorders", [lambda *measurement: recorded.append(measurement)])
    watched.tenant("acme").search_many("kb", QUERIES, principals=ALL, top_k=3)
    assert [labels for metric, _, labels in recorded if metric is telemetry.DURATION] == [("search_many",)]
    assert [value for metric, value, _ in recorded if metric is telemetry.HITS] == [3] * len(QUERIES)
