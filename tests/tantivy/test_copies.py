"""The inner store records each index, so that a process without it can wipe it or say where it is."""

import shutil
import socket
import stat

import pytest

import ragward as rw
from ragward.stores.embedded.store import EmbeddedStore
from ragward.stores.memory import MemoryStore
from ragward.stores.tantivy import TantivyStore
from tests.postgres.conftest import open_store, postgres, schema  # noqa: F401
from tests.qdrant.conftest import front, shared_store  # noqa: F401
from tests.tantivy.stores import found, plain, rag_on

either_wipe = pytest.mark.parametrize("wipe", ["compact", "erase"])


@pytest.fixture(params=["memory", "embedded", "postgres", "qdrant"])
def inner(request, tmp_path):
    return {
        "memory": MemoryStore,
        "embedded": lambda: EmbeddedStore(tmp_path / "kb"),
        "postgres": lambda: request.getfixturevalue("open_store")(),
        "qdrant": lambda: request.getfixturevalue("shared_store"),
    }[request.param]()


@pytest.fixture(autouse=True)
def tenant(request):
    with rw.context("globex" if "postgres" in request.node.name else request.node.name):
        yield


def holds_text(folder):
    return any(b"uixotic" in path.read_bytes() for path in folder.rglob("*") if path.is_file())


def about_tantivy(report):
    return [sentence for sentence in report.remaining if "tantivy" in sentence]


def indexed(inner, folder):
    rag = rag_on(TantivyStore(inner, folder))
    rag.index("kb", [plain("a", "Quixotic budget"), plain("kept", "budget")])
    rag_on(inner).delete("kb", ["a"])
    assert holds_text(folder)
    return rag


@either_wipe
def test_a_process_without_the_folder_removes_the_index(inner, tmp_path, wipe):
    wrapped = indexed(inner, tmp_path / "index")
    for _ in range(2):  # the index that is built again is recorded again
        assert about_tantivy(getattr(rag_on(inner), wipe)("kb")) == []
        assert list((tmp_path / "index").iterdir()) == []
        assert found(wrapped, "budget") == (["kept"] if wipe == "compact" else [])
        indexed(inner, tmp_path / "index")


@either_wipe
def test_an_index_on_another_host_is_named_until_it_is_wiped_there(inner, tmp_path, monkeypatch, wipe):
    with monkeypatch.context() as patch:
        patch.setattr(socket, "gethostname", lambda: "far")
        indexed(inner, tmp_path / "index")
    (tmp_path / "index").rename(tmp_path / "unmounted")
    for store in (inner, TantivyStore(inner, tmp_path / "mine")):
        [sentence] = about_tantivy(getattr(rag_on(store), wipe)("kb"))
        assert str(tmp_path / "index") in sentence
        assert "on host far" in sentence

    (tmp_path / "unmounted").rename(tmp_path / "index")  # a shared volume is known under any host's name
    for _ in range(2):
        assert about_tantivy(getattr(rag_on(inner), wipe)("kb")) == []
    assert not holds_text(tmp_path / "index")


@either_wipe
def test_an_index_that_only_a_search_built_is_wiped_through_another_folder(tmp_path, wipe):
    inner = MemoryStore()
    writer = indexed(inner, tmp_path / "writer")
    writer.index("kb", [plain("b", "Quixotic plan")])
    assert found(rag_on(TantivyStore(inner, tmp_path / "reader")), "quixotic") == ["b"]
    writer.delete("kb", ["b"])
    assert getattr(writer, wipe)("kb").remaining == []
    assert not holds_text(tmp_path)


def test_a_folder_that_has_moved_is_named(tmp_path):
    indexed(inner := MemoryStore(), tmp_path / "index")
    shutil.move(tmp_path / "index", tmp_path / "moved")
    [sentence] = rag_on(inner).erase("kb").remaining
    assert "if that was moved" in sentence


def test_other_tenants_keep_their_indexes(tmp_path):
    indexed(inner := MemoryStore(), tmp_path)
    with rw.context("other"):
        rag_on(inner).erase("kb")
    assert holds_text(tmp_path)


@pytest.mark.parametrize(("parent", "closed"), [(0o755, 0o077), (0o775, 0o007)])
def test_an_index_in_an_open_folder_is_closed_to_others(tmp_path, parent, closed):
    tmp_path.chmod(parent)
    indexed(MemoryStore(), tmp_path)
    [folder] = tmp_path.iterdir()
    assert stat.S_IMODE(folder.stat().st_mode) & closed == 0
