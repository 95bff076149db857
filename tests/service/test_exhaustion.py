"""A lack of memory is a typed error, after which the store is whole and usable."""

import inspect
import resource
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest

import ragward as rw
from ragward.stores.embedded.disk import Disk
from ragward.stores.memory import MemoryStore
from ragward.stores.records import Batch
from ragward.testing import FakeEmbedder
from tests.store.support import READER, document, found, in_child, open_rag, segment_files


def exhaust(*_, **__):
    return np.empty(2**60, np.uint8)


@pytest.fixture(autouse=True)
def acme():
    with rw.context(tenant="acme"):
        yield


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_calls_under_a_real_limit_say_what_ran_out_and_the_store_goes_on(tmp_path):
    def work():
        text, messages = "common\r\n" * 2**24, []
        with open_rag(tmp_path) as rag:
            rag.index("kb", [document("a")])
            assert (found(rag), rw.clean("a\r\n"), len(rw.chunk(["a"]))) == ({"a"}, "a\n", 1)
            mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (mapped + 2**26, resource.RLIM_INFINITY))
            for call in (
                lambda: rag.index("kb", [document("a", text)]),
                lambda: rw.clean(text),
                lambda: rw.chunk([text]),
            ):
                with pytest.raises(rw.OutOfMemoryError) as caught:
                    call()
                messages.append(str(caught.value).partition(" ran out of memory")[0])
            rag.index("kb", [document("b")])
            return messages, found(rag), rag.verify().damage

    with open_rag(tmp_path / "warm") as rag:  # so that the child compiles nothing
        rag.index("kb", [document("a")])
        found(rag)
    assert in_child(work) == (["`index`", "`clean`", "`chunk`"], {"a", "b"}, [])


def test_every_public_method_names_itself(monkeypatch):
    rag = rw.Rag(store := MemoryStore(), FakeEmbedder(8))
    for name in ("collection", "collections", "verify", "close"):
        monkeypatch.setattr(store, name, exhaust, raising=False)
    calls = {
        "index": lambda: rag.index("kb", []),
        "search": lambda: rag.tenant("other").search("kb", "a", principals=READER),
        "documents": lambda: rag.documents("kb"),
        "collections": rag.collections,
        "erase": lambda: rag.erase("kb"),
        "close": rag.close,
    }
    for name, call in calls.items():
        with pytest.raises(MemoryError, match=f"`{name}` ran out of memory .Unable to allocate") as caught:
            call()
        assert caught.type is rw.OutOfMemoryError
    wrappers = {
        each.__code__ for name, each in inspect.getmembers(rw.Rag, inspect.isfunction) if name[0] != "_"
    }
    assert wrappers == {rw.connect.__code__}


def test_the_embedder_is_not_blamed_the_report_stays_and_the_memory_is_let_go():
    class Greedy(FakeEmbedder):
        def embed(self, texts, purpose):
            held.append(weakref.ref(large := np.empty(100)))
            return exhaust(large)

    held = []
    with pytest.raises(rw.OutOfMemoryError) as caught:
        rw.Rag(MemoryStore(), Greedy(8)).index("kb", [document("a")])
    assert (caught.value.report.indexed, held[0]()) == (0, None)


def test_a_patch_keeps_its_report(monkeypatch):
    rag = rw.Rag(store := MemoryStore(), FakeEmbedder(8))
    rag.index("kb", [document("a")])
    monkeypatch.setattr(store, "update", exhaust)
    with pytest.raises(rw.OutOfMemoryError) as caught:
        rag.patch("kb", ids=["a"], add_principals=["other"])
    assert isinstance(caught.value.report, rw.PatchReport)


def test_a_merge_that_runs_out_does_not_fail_the_write_that_was_committed(tmp_path, caplog):
    class NoRoomToMerge(Disk):
        def make_folder(self, path, permissions=None):
            exhaust() if path.suffix == ".merge" else super().make_folder(path, permissions)

    with open_rag(tmp_path, NoRoomToMerge()) as rag:
        assert [rag.index("kb", [document(f"{n}")]).indexed for n in range(9)] == [1] * 9
        assert (len(found(rag)), len(segment_files(tmp_path)), rag.verify().damage) == (9, 9, [])
    assert "Unable to allocate" in caplog.text


def test_an_encoding_thread_that_runs_out_leaves_no_part_of_its_segment(tmp_path, monkeypatch):
    with open_rag(tmp_path) as rag:
        rag.index("kb", [document("first")])
        before = segment_files(tmp_path)
        monkeypatch.setattr(Batch, "postings", exhaust)
        with pytest.raises(rw.OutOfMemoryError):
            rag.index("kb", [document(f"{n}") for n in range(256)])
        assert (len(found(rag)), segment_files(tmp_path)) == (1, before)
