"""After `compact` or `erase`, no file holds what was removed."""

import sqlite3
from contextlib import closing

import pytest

import ragward as rw
from ragward.model.identity import key_of
from ragward.stores.embedded import database
from ragward.testing import FakeEmbedder
from ragward.text.analyzer import Analyzer
from tests.store.support import Child, Signal, document, found, open_rag, segment_files

TEXT = "common textmarker"
ACCESS = {"principals": ["principalmarker"], "metadata": {"keymarker": "valuemarker"}}
DOOMED = document("idmarker", TEXT, title="titlemarker", source="sourcemarker", **ACCESS)


def access_markers():
    words = ("principalmarker", "keymarker", "valuemarker")
    return {word: word.encode() for word in words} | {"principal's key": key_of("pprincipalmarker")[:8]}


def content_markers(folder):
    """Call it while the document is alone in the store."""
    (vector,) = FakeEmbedder(16).embed([f"titlemarker\n{TEXT}"], "document")
    (segment,) = segment_files(folder)
    data = segment.read_bytes()
    stored = data[data.rindex(vector[:1].tobytes()[1:]) - 1 :][:32]  # normalising may change a last bit
    words = ("textmarker", "titlemarker", "sourcemarker")
    terms = Analyzer("english").query("textmarker")[0]
    return {word: word.encode() for word in words} | {"vector": stored, "term": terms.tobytes()}


def on_disk(folder, markers):
    contents = [path.read_bytes() for path in folder.rglob("*") if path.is_file()]
    return {name for name, marker in markers.items() if any(marker in data for data in contents)}


def churn(rag):
    """Spreads copies of the access pages over the catalog's pages and its log."""
    rag.index("kb", [document(f"{n}", metadata={"n": n}) for n in range(300)])
    for n in range(8):
        rag.index("kb", [document(f"late {n}", metadata={"padding": "x" * 90 * n})])


@pytest.fixture
def other_reader(folder):
    """Starts a process that has searched the store, and keeps it open."""
    searched, again = Signal(), Signal()

    def read():
        with open_rag(folder) as rag:
            found(rag)
            searched.send()
            again.wait()
            return found(rag, "textmarker", ["principalmarker"])

    def start():
        children.append(Child(read))
        searched.wait()
        return lambda: (again.send(), children[0].result())[1]

    children = []
    yield start
    children[0].__exit__()


REMOVALS = {
    "delete": lambda rag: (rag.delete("kb", ["idmarker"], sequence=1), rag.compact("kb")),
    "replace": lambda rag: (rag.index("kb", [document("idmarker", "common")]), rag.compact("kb")),
    "update": lambda rag: (rag.update("kb", ["idmarker"], principals=["x"], metadata={}), rag.compact("kb")),
    "erase": lambda rag: rag.erase("kb"),
}


@pytest.mark.parametrize("removal", REMOVALS)
def test_no_file_holds_what_was_removed(folder, other_reader, removal):
    with open_rag(folder) as rag:
        rag.index("kb", [DOOMED])
        content, id = content_markers(folder), {"id": b"idmarker"}
        markers = content | id | access_markers()
        churn(rag)
        with rw.context(tenant="globex"):
            churn(rag)
        search_again = other_reader()
        assert on_disk(folder, markers) == set(markers)

        REMOVALS[removal](rag)

        assert on_disk(folder, markers) == set({"replace": id, "update": content | id}.get(removal, {}))
        assert search_again() == set()
        with rw.context(tenant="globex"):
            assert len(found(rag)) == 308


def test_erase_takes_tombstones_and_stray_files_too(folder):
    with open_rag(folder) as rag:
        rag.index("kb", [DOOMED])
        (segment_files(folder)[0].parent / ".DS_Store").touch()
        rag.delete("kb", ["idmarker"], sequence=9)
        rag.erase("kb")
        assert not list((folder / "segments").iterdir())
        assert on_disk(folder, {"tombstone": key_of("idmarker")}) == set()
        assert rag.index("kb", [document("idmarker", sequence=1)]).indexed == 1


@pytest.mark.parametrize("method", ["compact", "erase"])
def test_wiping_raises_while_a_reader_pins_the_log_and_a_retry_finishes(folder, monkeypatch, method):
    monkeypatch.setattr(database, "BUSY_SECONDS", 0.05)
    with open_rag(folder) as rag:
        rag.index("kb", [DOOMED])
        with closing(sqlite3.connect(folder / "catalog.sqlite", isolation_level=None)) as reader:
            reader.execute("BEGIN")
            reader.execute("SELECT count(*) FROM entries").fetchall()
            rag.delete("kb", ["idmarker"])
            with pytest.raises(rw.StoreError, match="try again") as caught:
                getattr(rag, method)("kb")
        assert caught.value.retryable
        getattr(rag, method)("kb")
        assert on_disk(folder, access_markers()) == set()
