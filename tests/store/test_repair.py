"""`erase` and `compact` get past a lost page of the catalog, and `erase` and reads past a full disk."""

import os
import resource
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing, suppress
from functools import partial

import pytest

import ragward as rw
from ragward.stores.census import index_name
from ragward.stores.embedded.catalog import table_of
from ragward.stores.embedded.disk import Disk
from ragward.stores.tantivy import Tantivy
from ragward.testing import FakeEmbedder
from tests.store.support import OPTIONS, Child, Signal, document, found, holds, in_child, open_rag

PAGE = 4096
SIZES = {"acme": 300, "globex": 3, "initech": 40}
TABLE = table_of(index_name("acme", "kb"))


def fill(folder, sizes=SIZES):
    with open_rag(folder) as rag:
        for tenant, size in sizes.items():
            with rw.context(tenant=tenant):
                ids = [f"{number}" for number in range(size)]
                rag.index(
                    "kb", [document(id, f"common {tenant}text", metadata={f"{tenant}key": id}) for id in ids]
                )
                rag.index("kb", [document("gone", f"common {tenant}gone")])
                rag.update("kb", ["1"], principals=["other"])
                rag.delete("kb", ["0", "gone"], sequence=1)
    return folder


def answers(rag, tenant, sizes=SIZES):
    """Whether the tenant can be searched. The answer must then be right."""
    with rw.context(tenant=tenant):
        try:
            assert found(rag, "common", ["other"]) == {"1"}
            assert {info.id for info in rag.documents("kb")} == {f"{n}" for n in range(1, sizes[tenant])}
        except rw.CorruptStoreError:
            return False
    return True


def zero(folder, page):
    with (folder / "catalog.sqlite").open("r+b") as file:
        os.pwrite(file.fileno(), bytes(PAGE), page * PAGE)


@pytest.mark.parametrize(
    "sizes", [SIZES, {"acme": 3, "globex": 3}], ids=["many pages", "one page of records"]
)
@pytest.mark.parametrize("first", ["compact", "erase"])
def test_no_zeroed_page_blocks_erase_or_compact(tmp_path, sizes, first):
    original, lost = fill(tmp_path / "original", sizes), set()
    pages = (original / "catalog.sqlite").stat().st_size // PAGE
    for page in range(pages):
        zero(folder := shutil.copytree(original, tmp_path / f"{page}"), page)
        with open_rag(folder) as rag:
            healthy = {tenant for tenant in sizes if answers(rag, tenant, sizes)}
            if first == "compact":
                for tenant in sorted(healthy):
                    with rw.context(tenant=tenant):
                        rag.compact("kb")
                    assert answers(rag, tenant, sizes), page
                    assert not holds(folder, f"{tenant}gone"), page
            for tenant in sorted(sizes, reverse=first == "erase"):
                assert answers(rag, tenant, sizes) or tenant not in healthy, page
                lost |= set() if answers(rag, tenant, sizes) else {page}
                with rw.context(tenant=tenant):
                    rag.erase("kb")
                assert not holds(folder, f"{tenant}text"), page
                assert not holds(folder, f"{tenant}key"), page
            rag.index("kb", [document("new")])
            assert (found(rag), rag.verify().damage) == ({"new"}, []), page
    assert 0 < len(lost) < pages


def root_page(folder, name):
    with closing(sqlite3.connect(folder / "catalog.sqlite")) as catalog:
        return catalog.execute("SELECT rootpage - 1 FROM sqlite_master WHERE name = ?", [name]).fetchone()[0]


@pytest.mark.parametrize("lost", ["header", "entries", "spares", TABLE, f"sqlite_autoindex_{TABLE}_1"])
def test_a_repair_loses_nothing_to_a_page_without_tenants_records_and_other_processes_follow_it(folder, lost):
    searched, repaired = Signal(), Signal()

    def read():
        with open_rag(folder) as rag:
            before = answers(rag, "acme")
            searched.send()
            repaired.wait()
            return before, [answers(rag, tenant) for tenant in SIZES]

    zero(fill(folder), 0 if lost == "header" else root_page(folder, lost))
    with Child(read) as reader, open_rag(folder) as rag:
        searched.wait()
        assert rag.verify().damage
        assert rag.compact("kb").remaining == []
        assert not rag.verify().damage
        repaired.send()
        assert reader.result() == (lost in ("entries", "spares"), [True] * 3)


def test_erase_reaches_the_pages_of_a_table_that_the_catalog_no_longer_lists(folder):
    with closing(sqlite3.connect(fill(folder) / "catalog.sqlite", isolation_level=None)) as catalog:
        catalog.execute("PRAGMA writable_schema = ON")
        catalog.execute("DELETE FROM sqlite_master WHERE tbl_name = ?", [TABLE])
    with open_rag(folder) as rag:
        rag.erase("kb")
        assert (holds(folder, "acme"), answers(rag, "globex"), rag.verify().damage) == (False, True, [])


@pytest.mark.parametrize("lexical", [None, "tantivy"])
def test_compact_repairs_the_catalog_and_then_reaches_the_recorded_copies(folder, tmp_path, lexical):
    pytest.importorskip("tantivy")
    connect = partial(rw.connect, fill(folder), embedder=FakeEmbedder(16), options=OPTIONS)
    with connect(lexical=Tantivy(folder=tmp_path / "copies")) as rag:
        assert found(rag)
    zero(folder, root_page(folder, TABLE))
    with connect(lexical=lexical) as rag:
        assert (rag.compact("kb").remaining, rag.verify().damage) == ([], [])
    assert not list((tmp_path / "copies").iterdir())


def test_a_closed_store_is_read_when_no_file_can_grow(folder):
    def read():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
        with open_rag(folder) as rag:
            return [answers(rag, tenant) for tenant in SIZES], rag.verify().damage

    fill(folder)
    assert in_child(read) == ([True] * 3, [])


def test_only_wiping_may_use_the_room_that_the_store_has_reserved(folder):
    class FullDisk(Disk):
        """Has no room for a commit, unless the store has given some back."""

        def commit(self, connection):
            if (folder / "catalog.reserve").exists():
                error = sqlite3.OperationalError("database or disk is full")
                error.sqlite_errorcode = sqlite3.SQLITE_FULL
                raise error
            super().commit(connection)

    with open_rag(fill(folder), FullDisk()) as rag:
        with pytest.raises(rw.StoreError, match="full"):
            rag.index("kb", [document("new")])
        rag.erase("kb")
        assert (holds(folder, "acme"), answers(rag, "globex")) == (False, True)
    assert (folder / "catalog.reserve").stat().st_size > (folder / "catalog.sqlite").stat().st_size


@pytest.fixture
def small_disk(tmp_path):
    command = ["mount", "-t", "tmpfs", "-o", "size=12m", "tmpfs", tmp_path]
    if not shutil.which("mount") or subprocess.run(command, capture_output=True).returncode:
        pytest.skip("it takes the right to mount")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


@pytest.mark.parametrize("left", ["closed", "open", "killed"])
def test_each_tenant_is_read_and_erased_on_a_disk_that_is_really_full(small_disk, left):
    def write_without_closing(tenant):
        unclosed.append(open_rag(folder))
        with rw.context(tenant=tenant):
            unclosed[0].update("kb", ["2"], metadata={})

    unclosed = []
    sizes = {"globex": 3, "acme": 6000, "initech": 40}
    folder = fill(small_disk / "store", sizes)
    rag = open_rag(folder)
    for tenant in sizes:
        if left != "open":
            rag.close()
        if left == "killed":
            (small_disk / "filler").unlink(missing_ok=True)
            in_child(write_without_closing, tenant)
        with suppress(OSError), (small_disk / "filler").open("ab", buffering=0) as filler:
            while True:
                filler.write(bytes(2**16))
        assert shutil.disk_usage(small_disk).free == 0
        rag = rag if left == "open" else open_rag(folder)
        assert answers(rag, tenant, sizes)
        with rw.context(tenant=tenant):
            rag.erase("kb")
            assert (found(rag), holds(folder, tenant), rag.verify().damage) == (set(), False, [])
    rag.close()
