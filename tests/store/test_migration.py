"""A store of format 1 is upgraded when it is opened, whatever is cut short and whoever has it open."""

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
from ragward.stores.embedded.disk import Disk
from ragward.stores.embedded.manifest import index_name
from ragward.stores.embedded.store import EmbeddedStore
from ragward.stores.protocol import Request, Scope
from tests.store.format_1 import FOLDER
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


def test_old_values_get_no_history_or_origin_and_segment_files_stay(old):
    with closing(EmbeddedStore(old)) as store:
        revoked, gone = stored(store, ["s9", "gone"])
    assert revoked.access[:5] == (("role:legal",), '{"held":true}', 12, "", "")
    assert (gone.sequence, gone.access_sequence, gone.history) == (8, None, "")
    assert [path.read_bytes() for path in segment_files(old)] == [
        p.read_bytes() for p in segment_files(FOLDER)
    ]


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
