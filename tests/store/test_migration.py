"""A store of format 1 is upgraded when it is opened, whatever is cut short and whoever has it open."""

import errno
import json
import os
import shutil
import signal
import sqlite3
from contextlib import ExitStack, closing
from itertools import count

import pytest

import ragward as rw
from ragward.cli import main
from ragward.model.context import CancellationToken, Context
from ragward.stores.census import index_name
from ragward.stores.embedded.catalog import checksum_of
from ragward.stores.embedded.disk import Disk
from ragward.stores.embedded.store import EmbeddedStore
from ragward.stores.protocol import Request, Scope
from ragward.stores.records import Collection
from ragward.text.analyzer import Analyzer
from tests.store.format_1 import FOLDER, OPTIONS, HashEmbedder
from tests.store.simulated import Node, SimulatedDisk, restore
from tests.store.support import Child, Signal, drop_privileges, in_child, segment_files, set_modes, stored

ACME, GLOBEX = index_name("acme", "kb"), index_name("globex", "kb")

# Every statement with which a process of format 1 reads or writes a record.
OLD_STATEMENTS = [
    ("SELECT checksum FROM records WHERE key = ?", (ACME,)),
    ("SELECT checksum, body FROM records WHERE key = ?", (ACME,)),
    ("SELECT CAST(key AS BLOB) FROM records NOT INDEXED", ()),
    ("DELETE FROM records WHERE key > ? AND key < ?", ("x/", "x0")),
    ("DELETE FROM records WHERE key = ?", ("x",)),
    (
        "INSERT INTO records VALUES (?, ?, ?) "
        "ON CONFLICT (key) DO UPDATE SET checksum = excluded.checksum, body = excluded.body",
        ("x", 0, b""),
    ),
]


def old_connection(folder):
    return closing(sqlite3.connect(folder / "catalog.sqlite", isolation_level=None))


def contents(store, tenant):
    scope = Scope(Context(tenant=tenant), store.collection("kb"), CancellationToken())
    return [
        piece if isinstance(piece, list) else (list(piece.entries), piece.vectors.tobytes())
        for piece in store.dump(Request(scope))
    ]


def state_of(folder):
    with closing(EmbeddedStore(folder)) as store:
        return contents(store, "acme"), contents(store, "globex"), store.verify().damage


@pytest.fixture
def old(folder):
    return shutil.copytree(FOLDER, folder)


@pytest.fixture
def upgraded(tmp_path):
    return state_of(shutil.copytree(FOLDER, tmp_path / "upgraded"))


def test_old_values_get_no_history_or_origin(old):
    with closing(EmbeddedStore(old)) as store:
        revoked, gone = stored(store, ["s9", "gone"])
    assert revoked.access[:5] == (("role:legal",), '{"held":true}', 12, "", "")
    assert (gone.sequence, gone.access_sequence, gone.history) == (8, None, "")


class KillingDisk(Disk):
    """Kills the process before or after one of its changes."""

    def __init__(self, at):
        steps = count()

        def step():
            if next(steps) == at:
                os.kill(os.getpid(), signal.SIGKILL)

        def killing(change):
            return lambda *arguments: (step(), change(*arguments), step())[1]

        for name in filter(lambda name: not name.startswith("_"), vars(Disk)):
            setattr(self, name, killing(getattr(self, name)))


@pytest.mark.parametrize("first_page", ["sound", "zeroed"])
def test_a_kill_at_any_step_leaves_a_store_that_the_next_open_upgrades(tmp_path, upgraded, first_page):
    for at in count():
        folder = shutil.copytree(FOLDER, tmp_path / f"{at}")
        if first_page == "zeroed":
            Disk().overwrite_start(folder / "catalog.sqlite", bytes(4096))
        with Child(lambda *arguments: EmbeddedStore(*arguments).close(), folder, KillingDisk(at)) as child:
            try:
                child.result()
            except EOFError:
                assert state_of(folder) == upgraded, at
                assert not any(path.stat().st_mode & 0o077 for path in (folder, *folder.rglob("*"))), at
            else:
                break
    assert at >= 10


def test_a_power_cut_at_any_step_leaves_a_store_that_the_next_open_upgrades(old, tmp_path, upgraded):
    def tree_of(path):
        content = (
            {each.name: tree_of(each) for each in path.iterdir()} if path.is_dir() else path.read_bytes()
        )
        return Node(content, type(content)(content))

    images = set()
    disk = SimulatedDisk(old, tree_of(old), lambda *_: images.update(disk.images()))
    EmbeddedStore(old, disk).close()
    assert len(images) >= 8
    for number, image in enumerate(images):
        assert state_of(restore(image, tmp_path / f"{number}")) == upgraded


def test_a_full_disk_stops_the_upgrade_and_damages_nothing(old, upgraded):
    class FullDisk(Disk):
        def sync(self, path):
            if path.suffix == ".new":
                raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(rw.StoreError, match="No space"):
        EmbeddedStore(old, FullDisk())
    assert not list(old.rglob("*.new"))
    assert state_of(old) == upgraded


@pytest.mark.parametrize("lack", ["is missing", "free bytes"])
def test_an_upgrade_does_not_begin_without_a_file_or_the_room(old, upgraded, tmp_path, monkeypatch, lack):
    path, aside, usage = segment_files(old)[0], tmp_path / "aside", shutil.disk_usage(old)
    with monkeypatch.context() as patch:
        if lack == "is missing":
            path.rename(aside)
        else:
            patch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=4096))
        with pytest.raises(rw.StoreError, match=lack):
            EmbeddedStore(old)
    with closing(sqlite3.connect(old / "catalog.sqlite")) as catalog:
        assert catalog.execute("PRAGMA user_version").fetchone() == (1,)
    if aside.exists():
        aside.rename(path)
    assert state_of(old) == upgraded


@pytest.mark.parametrize("damage", ["flipped", "empty"])
def test_a_damaged_segment_stays_damaged_and_holds_up_no_other(old, upgraded, damage):
    path = max(segment_files(old), key=lambda path: path.stat().st_size)
    data = bytearray(path.read_bytes())
    data[-1000] ^= 1
    path.write_bytes(data if damage == "flipped" else b"")
    with closing(EmbeddedStore(old)) as store:
        assert contents(store, "globex") == upgraded[1]
        with pytest.raises(rw.CorruptStoreError, match=path.name):
            contents(store, "acme")


def test_terms_are_built_again_by_the_analyzer_of_the_day(old, monkeypatch):
    postings, query = Analyzer.postings, Analyzer.query
    monkeypatch.setattr(Analyzer, "version", Analyzer.version + 1)
    monkeypatch.setattr(Analyzer, "postings", lambda *a: (new := postings(*a))._replace(terms=new.terms + 1))
    monkeypatch.setattr(Analyzer, "query", lambda *a: ((new := query(*a))[0] + 1, new[1]))
    EmbeddedStore(old).close()
    files = segment_files(old)
    with rw.connect(old, embedder=HashEmbedder(), options=OPTIONS) as rag:
        (hit,) = rag.search("kb", "r042", principals=[rw.TENANT], mode="lexical").hits
    assert (hit.text, segment_files(old)) == ("rules r042 t5", files)


@pytest.mark.parametrize("language", ["english", "german"])
def test_each_segment_gets_the_terms_of_its_collections_language(old, language):
    """The fixture's terms are English. Calling its collection German makes the upgrade guess wrongly."""
    with old_connection(old) as connection:
        (body,) = connection.execute("SELECT body FROM records WHERE key = 'collections'").fetchone()
        kb = Collection(*json.loads(body)[0])._replace(language=language)
        others = [kb._replace(name=each, language=each) for each in ("danish", "english", "german")]
        body = json.dumps([kb, *others]).encode()
        update = "UPDATE records SET body = ?, checksum = ? WHERE key = 'collections'"
        connection.execute(update, (body, checksum_of("collections", body)))
    EmbeddedStore(old).close()
    files = segment_files(old)
    with rw.connect(old, embedder=HashEmbedder(), options=OPTIONS) as rag:
        assert len(rag.search("kb", "rules", principals=[rw.TENANT], mode="lexical", top_k=9).hits) == 9
    assert (segment_files(old) == files) == (language == "english")


def test_a_catalog_that_another_build_of_sqlite_wrote_is_upgraded(old, upgraded):
    with old_connection(old) as connection:
        connection.executescript(
            "PRAGMA journal_mode = DELETE; PRAGMA page_size = 1024; VACUUM; PRAGMA journal_mode = WAL"
        )
        assert connection.execute("PRAGMA page_size").fetchone() == (1024,)
    assert state_of(old) == upgraded


def test_processes_that_open_it_at_once_all_succeed(old, upgraded):
    with ExitStack() as stack:
        children = [stack.enter_context(Child(state_of, old)) for _ in range(6)]
        assert [child.result() for child in children] == [upgraded] * 6


def test_a_process_of_format_1_that_has_it_open_can_neither_read_nor_write(old):
    with old_connection(old) as connection:
        connection.execute("BEGIN")
        for statement in OLD_STATEMENTS:  # which also leaves them prepared
            connection.execute(*statement).fetchall()
        connection.execute("ROLLBACK")
        EmbeddedStore(old).close()
        for statement in OLD_STATEMENTS:
            with pytest.raises(sqlite3.OperationalError, match="no such table"):
                connection.execute(*statement).fetchall()
        assert connection.execute("PRAGMA user_version").fetchone() == (2,)


def test_a_commit_of_format_1_that_is_in_flight_is_kept(old):
    erase_globex = f"BEGIN IMMEDIATE; DELETE FROM records WHERE key >= '{GLOBEX}' AND key < '{GLOBEX}0'"
    shutil.rmtree(old / "segments" / GLOBEX)
    begun = Signal()
    with Child(lambda: (begun.wait(), state_of(old))[1]) as upgrader, old_connection(old) as connection:
        connection.executescript(erase_globex)
        begun.send()
        assert not upgrader.finished(within=0.3)
        connection.execute("COMMIT")
        assert upgrader.result()[1:] == ([], [])


def test_a_damaged_tenant_stays_damaged_and_holds_up_no_other(old, upgraded):
    with old_connection(old) as connection:
        connection.execute("UPDATE records SET checksum = 1 WHERE key GLOB ?", (f"{ACME}/*/0",))
    with closing(EmbeddedStore(old)) as store:
        assert contents(store, "globex") == upgraded[1]
        with pytest.raises(rw.CorruptStoreError):
            contents(store, "acme")


def test_a_read_only_store_is_refused_with_the_command_that_upgrades_a_copy(public, upgraded, capsys):
    def refusal():
        drop_privileges()
        with pytest.raises(rw.StoreError) as caught:
            EmbeddedStore(source)
        assert (caught.type, caught.value.retryable) == (rw.StoreError, False)
        return str(caught.value)

    source, copy = shutil.copytree(FOLDER, public / "source"), public / "copy"
    set_modes(source, 0o444, 0o555)
    program, *arguments = in_child(refusal).split("`")[1].replace("NEW_FOLDER", str(copy)).split()
    assert (program, main([*arguments, "--json"])) == ("ragward", 0)
    assert json.loads(capsys.readouterr().out) == {"store": str(copy), "format": 2}
    assert state_of(copy) == upgraded
    assert (source / "catalog.sqlite").read_bytes() == (FOLDER / "catalog.sqlite").read_bytes()
    assert main(arguments) == main(["upgrade", "--store", str(public / "absent")]) == 2
