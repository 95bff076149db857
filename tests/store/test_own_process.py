"""Whatever the process does with the files of a store that it has open, the store stays sound."""

import gc
import hashlib
import os
import shutil
import signal
import sys
import tarfile
import time
from contextlib import suppress
from threading import Thread

import pytest

import ragward as rw
from ragward.stores.embedded.disk import Disk
from tests.store.support import READER, Child, Signal, document, found, in_child, open_rag

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it takes open file description locks")


def archive(folder):
    with tarfile.open(folder.with_suffix(".tar"), "w") as tar:
        tar.add(folder)


def read_all(folder):
    for path in folder.iterdir():
        with suppress(IsADirectoryError, FileNotFoundError):
            hashlib.sha256(path.read_bytes())


def ids_in(folder):
    with open_rag(folder) as rag:
        assert not rag.verify().damage
        return found(rag)


READINGS = {
    "copytree": lambda folder: shutil.copytree(folder, folder.with_suffix(".copy")),
    "tarfile": archive,
    "hashing": read_all,
    "second connection": ids_in,
}


@linux_only
@pytest.mark.parametrize("reading", READINGS)
def test_writes_after_the_files_were_read_are_visible_and_survive_a_kill(folder, reading):
    wrote, go_on = Signal(), Signal()

    def write():
        rag = open_rag(folder)
        rag.index("kb", [document("a"), document("b")])
        READINGS[reading](folder)
        for change in (
            lambda: rag.update("kb", ["a"], principals=["other"]),
            lambda: rag.index("kb", [document("c")]),
            lambda: os.kill(os.getpid(), signal.SIGKILL),
        ):
            wrote.send()
            go_on.wait()
            change()

    with Child(write) as writer:
        for expected in ("ab", "b", "bc"):
            wrote.wait()
            assert ids_in(folder) == set(expected)
            go_on.send()
        assert writer.finished(within=60)
    assert ids_in(folder) == set("bc")
    if reading == "copytree":
        assert ids_in(folder.with_suffix(".copy")) == set("ab")


def test_reading_the_files_in_the_middle_of_a_commit_lets_no_other_writer_in(folder):
    class Meddler(Disk):
        def commit(self, connection):
            read_all(folder)
            in_commit.send()
            assert not other.finished(within=0.5)
            super().commit(connection)

    def write_other():
        in_commit.wait()
        with open_rag(folder) as rag, rw.context(tenant="globex"):
            rag.index("kb", [document("g")])

    with open_rag(folder) as rag:
        rag.index("kb", [document("a"), document("b")])
    in_commit = Signal()
    with Child(write_other) as other, open_rag(folder, Meddler()) as rag:
        rag.update("kb", ["a"], principals=["other"])
        other.result()
    assert ids_in(folder) == {"b"}
    with rw.context(tenant="globex"):
        assert ids_in(folder) == {"g"}


@linux_only
def test_processes_that_read_the_files_all_the_time_lose_and_leak_nothing(folder):
    def keep_reading():
        while True:
            read_all(folder)

    def work(tenant, reopens):
        Thread(target=keep_reading, daemon=True).start()
        rag, rounds = open_rag(folder), 0
        with rw.context(tenant=tenant):
            rag.index("kb", [document("a")])
            while rounds < 6 or time.monotonic() < deadline:
                rounds += 1
                rag.update("kb", ["a"], principals=READER if rounds % 2 else ["other"])
                assert found(rag) == ({"a"} if rounds % 2 else set())
                if rounds % 3 == 0:
                    rag.compact("kb")
                    assert not rag.verify().damage
                if reopens:
                    rag.close()
                    rag = open_rag(folder)

    deadline = time.monotonic() + 2
    with Child(work, "a", False) as first, Child(work, "b", False) as second, Child(work, "c", True) as third:
        assert [child.result() for child in (first, second, third)] == [None] * 3
    assert ids_in(folder) == set()


@pytest.mark.parametrize("ending", ["closed", "dropped"])
def test_the_last_connection_folds_the_log_into_the_catalog(folder, ending):
    def write():
        rag = open_rag(folder)
        rag.index("kb", [document("a")])
        if ending == "closed":
            rag.close()
        del rag
        gc.collect()

    in_child(write)
    assert [path.name for path in folder.glob("catalog.sqlite*")] == ["catalog.sqlite"]


@pytest.mark.parametrize("replaced", ["folder", "link", "catalog", "log", "removed"])
def test_a_search_never_answers_from_files_that_were_replaced(tmp_path, replaced):
    old, new, link = tmp_path / "old", tmp_path / "new", tmp_path / "link"
    with open_rag(old) as rag:
        rag.index("kb", [document("a")])
    with open_rag(shutil.copytree(old, new)) as rag:
        rag.update("kb", ["a"], principals=["other"])
    link.symlink_to(old)
    with open_rag(link) as stale:
        assert found(stale) == {"a"}
        {
            "folder": lambda: (old.rename(tmp_path / "older"), new.rename(old)),
            "link": lambda: (link.unlink(), link.symlink_to(new)),
            "catalog": lambda: (new / "catalog.sqlite").replace(old / "catalog.sqlite"),
            "log": (old / "catalog.sqlite-wal").unlink,
            "removed": lambda: shutil.rmtree(old),
        }[replaced]()
        for call in (
            found,
            found,
            lambda rag: rag.get("kb", "a", principals=READER),
            lambda rag: rag.erase("kb"),
        ):
            with pytest.raises(rw.StoreError, match="replaced while it was open; connect again"):
                call(stale)
