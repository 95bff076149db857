"""After `compact` or `erase`, no file holds what was removed."""

import random
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

import ragward as rw
from ragward.model.identity import key_of
from ragward.stores.census import index_name
from ragward.stores.embedded import database
from ragward.stores.embedded.catalog import Catalog
from ragward.stores.embedded.disk import Disk
from ragward.stores.embedded.permissions import Permissions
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


def test_no_copy_that_rebalancing_left_outlasts_a_wipe(tmp_path):
    """The tenant indexes share a table, and their records grow and shrink, so SQLite moves them about."""
    chance, names = random.Random(0), [f"ab{number:04}{'e' * 26}" for number in range(60)]
    markers = {name: name.encode() for name in names}
    catalog = Catalog(tmp_path / "catalog.sqlite", Disk())
    catalog.create(Permissions.for_store(None))
    catalog.commit({f"cd{'e' * 30}": bytes(2**21)}, [])  # so that too little gets free for a VACUUM
    for _ in range(30):
        keys = [f"{chance.choice(names)}/{chance.randrange(8)}" for _ in range(100)]
        catalog.commit({key: key.encode() * chance.choice([1, 4, 20, 60, 150]) for key in keys}, [])

    catalog.commit({}, names[:30])
    catalog.close()  # which empties the log
    assert on_disk(tmp_path, markers) > set(names[30:]), "secure_delete alone must miss some"

    catalog.wipe(names[0])
    assert on_disk(tmp_path, markers) == set(names[30:])
    for name in names[30:40]:  # now from a table that wipes have written
        catalog.commit({}, [name])
        catalog.wipe(name)
        assert on_disk(tmp_path, {name: markers[name]}) == set()
    catalog.close()


@pytest.mark.skipif(sys.platform != "linux", reason="it counts bytes in /proc")
@pytest.mark.parametrize("method", ["compact", "erase"])
def test_a_wipe_reads_and_writes_little_of_what_other_tenants_have(folder, method):
    def bytes_moved():
        return sum(int(line.split()[1]) for line in Path("/proc/self/io").read_text().splitlines()[:2])

    with open_rag(folder) as rag:
        rag.index("kb", [DOOMED])
        with closing(Catalog(folder / "catalog.sqlite", Disk())) as catalog:
            catalog.commit({f"{index_name(f'{n}', 'kb')}/notes": bytes(3000) for n in range(4000)}, [])
            catalog.wipe(index_name("0", "kb"))  # so that the log is empty
        rag.delete("kb", ["idmarker"])
        before = bytes_moved()
        getattr(rag, method)("kb")
        assert bytes_moved() - before < (folder / "catalog.sqlite").stat().st_size / 10
        assert on_disk(folder, access_markers()) == set()


def test_the_catalog_shrinks_when_a_large_tenant_is_erased(folder):
    with open_rag(folder) as rag:
        rag.index("kb", [document(f"{n}", metadata={"padding": f"{n:03}" * 300}) for n in range(300)])
        rag.compact("kb")
        before = (folder / "catalog.sqlite").stat().st_size
        rag.erase("kb")
        assert (folder / "catalog.sqlite").stat().st_size < before / 10
