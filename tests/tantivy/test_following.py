"""The index follows the inner store, whatever happens to either."""

import multiprocessing
import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import tantivy

import ragward as rw
from ragward.model.context import CancellationToken, Context
from ragward.stores.embedded.store import EmbeddedStore
from ragward.stores.memory import MemoryStore
from ragward.stores.protocol import ScanRequest, Scope
from ragward.stores.tantivy import TantivyStore, fields
from ragward.stores.tantivy.homes import FolderHome
from ragward.stores.tantivy.tenant_index import TenantIndex
from tests.postgres import corpus
from tests.tantivy.stores import EVERYONE, BareStore, found, plain, rag_on

either_inner = pytest.mark.parametrize("make_inner", [MemoryStore, BareStore])


def embedded(folder):
    return rag_on(TantivyStore(EmbeddedStore(folder), folder / "tantivy"))


def in_a_child(work):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join()
    return child.exitcode


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


@either_inner
def test_data_that_the_inner_store_already_has_is_indexed(make_inner):
    documents, inner = corpus.documents(150), make_inner()
    rag_on(inner).index("kb", documents)
    ours, fresh = rag_on(TantivyStore(inner, None)), rag_on(TantivyStore(MemoryStore(), None))
    fresh.index("kb", documents)
    for search in corpus.searches(6):
        hits, expected = (rag.search("kb", mode="lexical", **search).hits for rag in (ours, fresh))
        assert [(hit.id, hit.text, hit.citation, hit.similarity) for hit in hits] == [
            (hit.id, hit.text, hit.citation, hit.similarity) for hit in expected
        ]


@either_inner
def test_a_new_process_reads_back_only_what_changed_behind_its_back(make_inner, tmp_path, monkeypatch):
    inner = make_inner()
    first = rag_on(TantivyStore(inner, tmp_path))
    first.index(
        "kb", [*(plain(id, "budget") for id in "abc"), plain("d", "budget", "role:x"), plain("blank", " ")]
    )
    direct = rag_on(inner)
    direct.index("kb", [plain("b", "lunch"), plain("e", "budget")])
    direct.delete("kb", ["c"])
    direct.update("kb", ["d"], **EVERYONE)

    written, to_documents = [], fields.to_documents

    def recording(documents, analyzer):
        written.extend(entry.record.id for entry, _ in documents)
        return to_documents(documents, analyzer)

    monkeypatch.setattr(fields, "to_documents", recording)
    for _ in range(2):
        assert found(rag_on(TantivyStore(inner, tmp_path)), "budget") == ["a", "d", "e"]
    assert sorted(written) == ["b", "d", "e"]


@pytest.mark.parametrize("can_catch_up", [True, False])
def test_a_stale_index_leaks_nothing_and_costs_no_hits(monkeypatch, can_catch_up):
    inner = MemoryStore()
    rag, direct = rag_on(TantivyStore(inner, None)), rag_on(inner)
    best = [f"best{number}" for number in range(80)]
    rag.index("kb", [plain(id, "budget budget", shelf=1) for id in best])
    rag.index("kb", [plain(id, "the budget is late", shelf=1) for id in "abc"])
    scope = Scope(Context(tenant="acme"), inner.collection("kb"), CancellationToken())
    stale = list(inner.scan(ScanRequest(scope, ())))
    direct.update("kb", best[:20], principals=["role:board"])
    direct.update("kb", best[20:40], metadata={"shelf": 2})
    direct.index("kb", [plain(id, "lunch", shelf=1) for id in best[40:60]])
    direct.delete("kb", best[60:])
    if not can_catch_up:
        monkeypatch.setattr(inner, "scan", lambda _: iter(stale))
    assert found(rag, "budget", where={"shelf": 1}, top_k=2) == ["a", "b"]
    assert found(rag, "lunch") == (sorted(best[40:60]) if can_catch_up else [])


@pytest.mark.parametrize(
    ("owner", "step"), [(TenantIndex, "follow"), (fields, "to_documents"), (FolderHome, "write_state")]
)
def test_a_running_reader_catches_up_after_a_writer_is_killed(tmp_path, owner, step):
    reader = embedded(tmp_path)
    reader.index("kb", [plain("a", "budget")])
    assert found(reader, "budget lunch") == ["a"]

    def write_and_die():
        original = getattr(owner, step)

        def dying(*arguments):
            if getattr(arguments[-1], "settled", True):
                os.kill(os.getpid(), signal.SIGKILL)
            return original(*arguments)

        setattr(owner, step, dying)
        embedded(tmp_path).index("kb", [plain("b", "lunch")])

    assert in_a_child(write_and_die) == -signal.SIGKILL
    assert found(reader, "lunch") == ["b"]
    reader.index("kb", [plain("c", "lunch")])
    assert found(reader, "lunch") == ["b", "c"]


def test_processes_on_one_host_write_in_turns_and_see_each_others_commits(tmp_path):
    reader = embedded(tmp_path)
    reader.index("kb", [plain("first", "budget")])

    def write(name):
        rag = embedded(tmp_path)
        for number in range(4):
            rag.index("kb", [plain(f"{name}{number}", "budget")])
        rag.compact("kb")

    writers = [multiprocessing.get_context("fork").Process(target=write, args=name) for name in "xy"]
    for writer in writers:
        writer.start()
    while any(writer.is_alive() for writer in writers):
        assert "first" in found(reader, "budget")
    assert [writer.exitcode for writer in writers] == [0, 0]
    assert len(found(reader, "budget")) == 9


def test_a_reader_waits_for_a_write_only_if_it_meets_that_document(tmp_path, monkeypatch):
    rag = rag_on(TantivyStore(MemoryStore(), tmp_path))
    rag.index("kb", [plain("a", "budget old"), plain("b", "lunch")])
    half_done, go_on = threading.Event(), threading.Event()
    follow, while_locked = TenantIndex.follow, TenantIndex.while_locked

    def pausing(*arguments):
        half_done.set()
        go_on.wait()
        follow(*arguments)

    def write():
        with rw.context("acme"):
            rag.index("kb", [plain("a", "budget new")])

    monkeypatch.setattr(TenantIndex, "follow", pausing)
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        half_done.wait()
        monkeypatch.setattr(
            TenantIndex, "while_locked", lambda *arguments: go_on.set() or while_locked(*arguments)
        )
        try:
            assert found(rag, "lunch") == ["b"]
            assert not go_on.is_set()
            assert [hit.text for hit in rag.search("kb", "budget", mode="lexical", **EVERYONE).hits] == [
                "budget new"
            ]
        finally:
            go_on.set()
        writing.result()


def test_a_write_that_the_inner_store_kept_despite_its_error_is_found(monkeypatch):
    inner = MemoryStore()
    rag, replace = rag_on(TantivyStore(inner, None)), inner.replace

    def timing_out(request):
        replace(request)
        raise rw.StoreError("timed out", retryable=True)

    monkeypatch.setattr(inner, "replace", timing_out)
    with pytest.raises(rw.StoreError, match="timed out"):
        rag.index("kb", [plain("a", "budget")])
    assert found(rag, "budget") == ["a"]


def cut_short(pattern):
    def damage(folder):
        for path in list(folder.rglob(pattern)):
            content = path.read_bytes()
            path.unlink()
            path.write_bytes(content[: len(content) // 2])

    return damage


def change_a_letter(folder):
    [path] = folder.rglob("*.store")
    content = path.read_bytes()
    assert b"Quixotic" in content
    path.unlink()
    path.write_bytes(content.replace(b"Quixotic", b"Quixotik"))


@pytest.mark.parametrize(
    "damage", [shutil.rmtree, *map(cut_short, ["state", "meta.json", "*.idx"]), change_a_letter]
)
def test_a_lost_or_damaged_index_is_built_again(tmp_path, damage):
    inner = BareStore()
    running = rag_on(TantivyStore(inner, tmp_path / "index"))
    running.index("kb", [plain("a", "Quixotic budget")])
    damage(tmp_path / "index")
    for rag in (rag_on(TantivyStore(inner, tmp_path / "index")), running):
        assert [hit.text for hit in rag.search("kb", "budget", mode="lexical", **EVERYONE).hits] == [
            "Quixotic budget"
        ]


def test_a_folder_that_cannot_be_made_is_an_error(tmp_path):
    inner = MemoryStore()
    rag_on(inner).index("kb", [plain("a", "budget")])
    (tmp_path / "file").touch()
    rag = rag_on(TantivyStore(inner, tmp_path / "file"))
    for call in (lambda: found(rag, "budget"), lambda: rag.index("kb", [plain("b", "budget")])):
        with pytest.raises(rw.StoreError, match=r"tantivy index in .*file"):
            call()
    assert len(rag.documents("kb")) == 1


def test_compacting_wipes_what_was_deleted_and_erasing_wipes_all(tmp_path):
    rag = embedded(tmp_path)
    rag.index("kb", [plain("a", "Quixotic budget"), plain("b", "Zymurgy budget"), plain("kept", "budget")])
    rag.delete("kb", ["a"])
    rag.index("kb", [plain("b", "new budget")])

    def traces(folder):
        return {
            word for path in files(folder) for word in (b"uixotic", b"ymurgy") if word in path.read_bytes()
        }

    assert len(traces(tmp_path / "tantivy")) == 2
    rag.compact("kb")
    assert not traces(tmp_path)
    [meta] = tmp_path.rglob("meta.json")
    assert tantivy.Index.open(str(meta.parent)).searcher().doc_freq("words", "quixotic") == 0
    assert found(rag, "budget") == ["b", "kept"]
    rag.erase("kb")
    assert list((tmp_path / "tantivy").iterdir()) == []
    assert found(rag, "budget") == []


@pytest.mark.parametrize(("wipe", "left"), [("compact", ["kept"]), ("erase", [])])
def test_wiping_a_folder_without_tantivy_leaves_no_text_in_its_index(tmp_path, wipe, left):
    wrapped = embedded(tmp_path)
    wrapped.index("kb", [plain("a", "Quixotic budget"), plain("kept", "budget")])
    assert any(b"uixotic" in path.read_bytes() for path in files(tmp_path / "tantivy"))
    with rw.connect(tmp_path) as bare:
        bare.delete("kb", ["a"])
        getattr(bare, wipe)("kb")
    assert not any(b"uixotic" in path.read_bytes() for path in files(tmp_path))
    assert found(wrapped, "budget") == left
