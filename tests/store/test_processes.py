"""Processes, threads, forks, kills and interrupts."""

import os
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest
from numba.core.compiler_lock import global_compiler_lock

import ragward as rw
from ragward.stores.embedded.store import EmbeddedStore
from ragward.testing import FakeEmbedder
from tests.store.stress.kills import kill_writers
from tests.store.stress.sharing import share_store
from tests.store.support import (
    OPTIONS,
    READER,
    Child,
    PausingDisk,
    Signal,
    document,
    found,
    in_child,
    open_rag,
    segment_files,
)


def in_thread(work, *arguments):
    """Returns a function that waits for the result. A thread that hangs does not hold up the exit."""
    results = []

    def run():
        with rw.context(tenant="acme"):
            results.append(work(*arguments))

    thread = threading.Thread(target=run, daemon=True)
    thread.start()

    def result():
        thread.join(60)
        assert results, "the thread hangs, or failed"
        return results[0]

    return result


def index(folder, id, disk=None):
    with open_rag(folder, disk) as rag:
        return rag.index("kb", [document(id)]).indexed


def test_a_killed_writer_loses_nothing_that_it_acknowledged(folder):
    assert kill_writers(folder, 15)["kills"] == 15


def test_two_writers_and_three_readers_lose_and_leak_nothing(folder):
    assert share_store(folder, seconds=2).keys() >= {"writes", "searches"}


def test_a_reader_that_has_cached_its_answer_sees_every_later_commit(folder):
    def change(principal):
        with open_rag(folder) as writer:
            writer.update("kb", ["a"], principals=[principal])
            if principal.endswith("0"):
                writer.compact("kb")  # which empties the log, so its length repeats

    with open_rag(folder) as reader:
        reader.index("kb", [document("a")])
        for number in range(22):
            in_child(lambda number=number: change(f"user:{number}"))
            for _ in range(2):
                assert found(reader, principals=[f"user:{number}"]) == {"a"}
                assert found(reader, principals=[f"user:{number - 1}"]) == set()


def test_a_revocation_is_seen_though_another_file_took_the_name_of_the_shared_memory(folder):
    with open_rag(folder) as first:
        first.index("kb", [document("a")])
        shared_memory = folder / "catalog.sqlite-shm"
        (folder / "copy").write_bytes(shared_memory.read_bytes())
        (folder / "copy").replace(shared_memory)
        with open_rag(folder) as second:
            assert found(second) == {"a"}
            second.update("kb", ["a"], principals=["other"])
            assert found(second) == found(first) == set()


def test_an_open_reader_sees_another_process_revoke(folder):
    def revoke():
        with open_rag(folder) as other:
            other.update("kb", ["a"], principals=["user:8"])

    go = Signal()
    with Child(lambda: (go.wait(), revoke())) as child, open_rag(folder) as rag:
        rag.index("kb", [document("a", principals=["user:7"])])
        assert found(rag, principals=["user:7"]) == {"a"}
        go.send()
        child.result()
        for mode in ("hybrid", "vector", "lexical"):
            assert rag.search("kb", "common", principals=["user:7"], mode=mode).hits == []
        assert rag.get("kb", "a", principals=["user:7"]) is None


def test_writers_that_create_a_store_at_once_all_succeed(folder):
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda id: in_thread(index, folder, id)(), "abcdef"))
    with open_rag(folder) as rag:
        assert (results, found(rag)) == ([1] * 6, set("abcdef"))


@pytest.mark.parametrize("second", ["index", "compact"])
def test_a_second_writer_waits_its_turn_and_sweeps_nothing_in_flight(folder, second):
    index(folder, "a")
    disk = PausingDisk()
    with Child(index, folder, "b", disk) as first, open_rag(folder) as rag:
        disk.paused.wait()
        in_flight = segment_files(folder)
        with Child(lambda: index(folder, "c") if second == "index" else rag.compact("kb")) as waiting:
            with rw.context(tenant="globex"):  # neither another tenant's writer nor a reader waits
                rag.index("kb", [document("g")])
                rag.compact("kb")
                rag.erase("kb")
            assert (found(rag), rag.verify().damage) == ({"a"}, [])
            assert not waiting.finished(within=0.2)
            assert segment_files(folder) == in_flight
            disk.resume.send()
            first.result()
            waiting.result()
        assert found(rag) == set("abc" if second == "index" else "ab")


def test_the_next_commit_sweeps_a_killed_writers_file(folder):
    disk = PausingDisk()
    with Child(index, folder, "a", disk):
        disk.paused.wait()
    (leftover,) = segment_files(folder)
    index(folder, "b")
    assert not leftover.exists()


@pytest.mark.parametrize("has_searched", [False, True])
def test_a_writer_leaves_alone_a_store_that_was_rebuilt_under_it(folder, has_searched):
    with open_rag(folder) as stale:
        stale.index("kb", [document("old")])
        if has_searched:
            found(stale)
        shutil.rmtree(folder)
        index(folder, "new")
        with pytest.raises(rw.StoreError, match="replaced while it was open"):
            stale.index("kb", [document("late")])
    with open_rag(folder) as rag:
        assert (found(rag), rag.verify().damage) == ({"new"}, [])


def test_embedding_happens_outside_the_write_lock(folder):
    class Meddler(FakeEmbedder):
        def embed(self, texts, purpose):
            assert in_thread(index, folder, "meanwhile")() == 1
            return super().embed(texts, purpose)

    with rw.Rag(EmbeddedStore(folder), Meddler(16), OPTIONS) as rag:
        rag.index("kb", [document("a")])
        assert found(rag) == {"a", "meanwhile"}


def test_a_child_forked_during_a_write_does_not_keep_the_lock_of_its_killed_parent(folder):
    disk, forked, finish = PausingDisk(), Signal(), Signal()

    def write_and_fork():
        writing = in_thread(index, folder, "a", disk)
        disk.paused.wait()
        if not os.fork():
            try:
                forked.send()
                finish.wait()
            finally:
                os._exit(0)
        writing()

    with Child(write_and_fork):
        forked.wait()
    try:
        assert in_thread(index, folder, "b")() == 1
    finally:
        finish.send()


def test_eight_threads_search_alike_in_parent_and_child(folder):
    with open_rag(folder) as rag:
        rag.index("kb", [document(f"{n}", f"common w{n % 7} only{n}") for n in range(400)])

        def search():
            return [rag.search("kb", f"w{n % 7} only{n}", principals=READER).hits for n in range(30)]

        def search_in_threads():
            return [result() for result in [in_thread(search) for _ in range(8)]]

        expected = search()
        with Child(search_in_threads) as child:
            assert search_in_threads() == child.result() == [expected] * 8


def test_two_threads_fork_while_others_search_and_write(folder):
    stop = threading.Event()

    def repeat(work):
        number = 0
        while not stop.is_set():
            work(number := number + 1)
        return number

    def use(id):
        rag.index("kb", [document(id)])
        return found(rag) >= {id, "a"}

    def fork(name):
        return [in_child(use, f"{name} {number}", within=30) for number in range(4)]

    with open_rag(folder) as rag:
        rag.index("kb", [document("a")])
        busy = [in_thread(repeat, lambda _: found(rag)) for _ in range(2)]
        busy.append(in_thread(repeat, lambda n: rag.index("kb", [document("busy", f"common {n}")])))
        try:
            assert [result() for result in [in_thread(fork, name) for name in "xy"]] == [[True] * 4] * 2
        finally:
            stop.set()
            last = [result() for result in busy][-1]
        assert rag.get("kb", "busy", principals=READER).content == f"common {last}"
        assert (len(found(rag)), rag.verify().damage) == (10, [])


def test_a_child_forked_while_a_kernel_loads_can_load_kernels():
    loading = threading.Event()

    def load():
        with global_compiler_lock:
            loading.set()
            threading.Event().wait(0.1)

    loaded = in_thread(load)
    loading.wait()
    assert in_child(lambda: global_compiler_lock.acquire() or True, within=30)
    loaded()


def interrupt(work, at):
    """Raises where CPython looks for signals: as a function starts or resumes, and after a call into C."""
    points = count()

    def profile(frame, event, argument):
        del argument  # a cursor kept by this frame would keep its transaction
        near = "embedded" in frame.f_code.co_filename or "contextlib" in frame.f_code.co_filename
        if near and event in ("call", "c_return") and next(points) == at:
            raise KeyboardInterrupt

    sys.setprofile(profile)
    try:
        work()
    except KeyboardInterrupt as error:
        return error  # with its frames, as an interactive session keeps them
    finally:
        sys.setprofile(None)
    return None


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # in a generator's finaliser
@pytest.mark.parametrize("call", ["search", "update", "erase"])
def test_an_interrupt_at_any_point_leaves_no_lock_or_connection_taken(folder, call):
    store = EmbeddedStore(folder)
    rag = rw.Rag(store, FakeEmbedder(16), OPTIONS)
    rag.index("kb", [document("a")])
    calls = {
        "search": lambda at: found(rag),
        "update": lambda at: rag.update("kb", ["a"], metadata={"at": at}),
        "erase": lambda at: rag.erase("kb"),
    }

    def carry_on(at):
        assert rag.index("kb", [document("a", metadata={"after": at})]).indexed == 1
        assert found(rag, where={"after": at}) == {"a"}
        store.close()  # which waits for every connection
        return True

    for at in count():
        error = interrupt(lambda at=at: calls[call](at), at)
        assert in_thread(carry_on, at)()
        if error is None and at > 20 and not interrupt(lambda at=at: calls[call](-at), at + 1):
            break
    assert at > 50
