"""Threads, and `AsyncRag`. Events order the steps; a timeout only keeps a fault from hanging the run."""

import asyncio
import inspect
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import ragward as rw
from ragward.stores.embedded.store import EmbeddedStore
from ragward.stores.memory import MemoryStore
from tests.service.support import ALL, MODES, Scripted, content, doc, found, hits, stored

PATIENCE = 60


class Gate:
    """An embedder's script that holds any call with "slow" in it until the gate opens."""

    def __init__(self):
        self.reached, self.opened = threading.Event(), threading.Event()

    def __call__(self, texts, vectors):
        if any("slow" in text for text in texts):
            self.reached.set()
            assert self.opened.wait(PATIENCE)
        return vectors


def as_tenant(tenant, work, *arguments):
    with rw.context(tenant=tenant):
        return work(*arguments)


def test_threads_of_many_tenants_share_one_rag(rag):
    def work(tenant):
        for n in range(4):
            rag.index("kb", [doc(f"d{n}", f"plan of {tenant}")])
            assert [hit.text for hit in hits(rag, "plan")] == [f"plan of {tenant}"] * (n + 1)

    with ThreadPoolExecutor(8) as pool:
        for future in [pool.submit(as_tenant, f"t{n}", work, f"t{n}") for n in range(8)]:
            future.result()


def test_readers_see_one_whole_version_while_writers_race(connect):
    rag = connect(max_chunk_characters=12, chunk_overlap_characters=0)

    def write(numbers):
        for n in numbers:
            rag.index("kb", [doc("a", f"plan v{n:03}\n\n" * 3, version=str(n), sequence=n)])

    def read(mode):
        latest = 0
        while not all(writer.done() for writer in writers):
            result = hits(rag, "plan", mode=mode)
            assert int(result[0].version) >= latest
            latest = int(result[0].version)
            assert [hit.text for hit in result] == [f"plan v{latest:03}"] * 3

    write([0])
    with ThreadPoolExecutor(5) as pool:
        writers = [pool.submit(as_tenant, "acme", write, range(first, 21, 2)) for first in (1, 2)]
        for future in writers + [pool.submit(as_tenant, "acme", read, mode) for mode in MODES]:
            future.result()
    assert rag.documents("kb")[0].version == "20"


@pytest.mark.parametrize("meanwhile", ["revoke", "delete"])
def test_a_change_made_during_embedding_is_not_undone(connect, meanwhile):
    gate = Gate()
    rag = connect(Scripted(gate))
    rag.index("kb", [doc("a", "old", sequence=1, access_sequence=1)])
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(
            as_tenant, "acme", rag.index, "kb", [doc("a", "slow", sequence=2, access_sequence=1)]
        )
        assert gate.reached.wait(PATIENCE)
        if meanwhile == "revoke":
            rag.update("kb", ["a"], principals=["ann"], access_sequence=2)
        else:
            rag.delete("kb", ["a"], sequence=3)
        gate.opened.set()
        assert slow.result().stale == 1
    assert content(rag, "a") is None
    assert content(rag, "a", ["ann"]) == ("slow" if meanwhile == "revoke" else None)


def test_access_stated_for_one_text_does_not_land_on_another_writers(connect, monkeypatch):
    rag, other = connect(), connect()
    rag.index("kb", [doc("a", "harmless", ["ann"])])

    def overtaking(update):
        def overtaken(store, request):
            other.index("kb", [doc("a", "secret", ["boss"])])
            return update(store, request)

        return overtaken

    for kind in (MemoryStore, EmbeddedStore):
        monkeypatch.setattr(kind, "update", overtaking(kind.update))
    rag.index("kb", [doc("a", "harmless", ALL)])
    assert (content(rag, "a"), content(rag, "a", ["boss"])) == (None, "secret")


def test_async_rag_has_every_method_with_its_signature():
    for name, method in inspect.getmembers(rw.Rag, inspect.isfunction):
        if not name.startswith("_"):
            ours, theirs = inspect.signature(getattr(rw.AsyncRag, name)), inspect.signature(method)
            assert ours == (theirs.replace(return_annotation="AsyncRag") if name == "tenant" else theirs)


def test_async_calls_give_the_same_results_and_errors(rag):
    async def main():
        async with rw.AsyncRag(rag) as later:
            assert (await later.index("kb", [doc("a"), doc("b"), doc("c")])).indexed == 3
            assert (await later.update("kb", ["b"], principals=["ann"])).updated == 1
            assert await later.delete("kb", ["c"]) == 1
            await later.compact("kb")
            assert (await later.search("kb", "text", principals=ALL)).hits == hits(rag, "text")
            assert (await later.get("kb", "a", principals=ALL)).content == "some text"
            assert await later.documents("kb") == rag.documents("kb")
            with pytest.raises(rw.InvalidInputError, match="blank"):
                await later.search("kb", "", principals=ALL)
            await later.erase("kb")
            assert await later.collections() == []

    asyncio.run(main())
    with pytest.raises(rw.StoreError, match="closed"):
        rag.collections()


def test_the_loop_runs_while_a_call_waits(connect):
    gate = Gate()
    later = rw.AsyncRag(connect(Scripted(gate)))

    async def main():
        await later.index("kb", [doc("a")])
        slow = asyncio.create_task(later.search("kb", "slow text", principals=ALL))
        assert await asyncio.to_thread(gate.reached.wait, PATIENCE)
        assert (await later.search("kb", "text", principals=ALL)).hits
        assert not slow.done()
        gate.opened.set()
        assert (await slow).hits

    asyncio.run(main())


def test_cancelling_stops_at_the_next_batch_and_keeps_whole_documents(connect):
    gate = Gate()
    embedder = Scripted(gate)
    rag = connect(embedder, embedding_batch_size=1)

    async def main():
        documents = [doc("a", "quick"), doc("b", "slow"), doc("c", "never")]
        task = asyncio.create_task(rw.AsyncRag(rag).index("kb", documents))
        assert await asyncio.to_thread(gate.reached.wait, PATIENCE)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        gate.opened.set()

    asyncio.run(main())  # which waits for its threads
    assert (embedder.batches, stored(rag)) == ([["quick"], ["slow"]], ["a", "b"])
    assert rag.index("kb", [doc("c")]).indexed == 1


def test_concurrent_tasks_keep_their_tenants(rag):
    later = rw.AsyncRag(rag)

    async def work(tenant):
        with rw.context(tenant=tenant):
            await later.index("kb", [doc(tenant)])
            return [hit.document_id for hit in (await later.search("kb", "text", principals=ALL)).hits]

    async def main():
        return await asyncio.gather(*(work(f"t{n}") for n in range(8)))

    assert asyncio.run(main()) == [[f"t{n}"] for n in range(8)]


def test_the_tenant_is_the_one_where_the_call_is_written(rag):
    with rw.context(tenant="globex"):
        call = rw.AsyncRag(rag).index("kb", [doc("theirs")])
    asyncio.run(call)
    assert (found(rag, "text"), as_tenant("globex", found, rag, "text")) == ([], ["theirs"])
