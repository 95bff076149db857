"""A store is closed to other users, unless it is shared with a group."""

import os
import shutil
import stat
import subprocess
import sys
import time

import pytest

import ragward as rw
from ragward.cli import main
from ragward.testing import FakeEmbedder
from tests.store.format_1 import FOLDER
from tests.store.support import (
    OPTIONS,
    READER,
    Child,
    Signal,
    as_root,
    document,
    drop_privileges,
    found,
    in_child,
    open_rag,
    set_modes,
)

PRIVATE, SHARED = {"drwx------", "-rw-------"}, {"drwxrws---", "-rw-rw----"}
TEAM, ANN, BOB, EVE = 54320, 54321, 54322, 54323


def connect(folder, **arguments):
    return rw.connect(folder, embedder=FakeEmbedder(16), **arguments)


def modes(folder):
    return {stat.filemode(path.stat().st_mode) for path in (folder, *folder.rglob("*"))}


def use(rag):
    for number in range(9):  # enough to merge
        rag.index("kb", [document(f"{number}")])
    with rw.context(tenant="mourner"):
        rag.delete("kb", ["a"], sequence=1)


@pytest.mark.parametrize("umask", [0o000, 0o022, 0o077])
@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("group", [None, os.getegid()])
def test_the_modes_do_not_depend_on_the_umask(folder, umask, exists, group):
    def create():
        os.umask(umask)
        if exists:
            folder.mkdir()
        with connect(folder, group=group) as rag:
            rag.index("kb", [document("first")])
        with connect(folder) as rag:  # the store remembers its group
            use(rag)
            assert (folder / "catalog.sqlite-shm").exists()
            return modes(folder)

    assert in_child(create) == (PRIVATE if group is None else SHARED)


@pytest.mark.skipif(not shutil.which("git"), reason="it takes git")
@pytest.mark.parametrize("store", ["store", "."])
def test_git_ignores_the_store_and_nothing_else(tmp_path, store):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    git = ["git", "-C", tmp_path]
    subprocess.run([*git, "init", "-q"], check=True, env=environment)
    (tmp_path / "notes.txt").touch()
    tmp_path.chmod(0o755)
    with connect(tmp_path / store) as rag:
        use(rag)
        status = subprocess.check_output([*git, "status", "--porcelain"], text=True, env=environment)
    assert (status, stat.S_IMODE(tmp_path.stat().st_mode)) == ("?? notes.txt\n", 0o755)
    assert modes(tmp_path / store / "segments") == PRIVATE


@pytest.mark.parametrize(
    ("files", "folders", "group", "expected"),
    [
        (0o644, 0o755, None, PRIVATE),
        (0o664, 0o775, None, PRIVATE),
        (0o664, 0o2775, None, SHARED),
        (0o644, 0o755, os.getegid(), SHARED),
    ],
)
def test_an_upgrade_closes_the_store_to_all_but_a_chosen_group(folder, files, folders, group, expected):
    set_modes(shutil.copytree(FOLDER, folder), files, folders)
    with connect(folder, group=group):
        assert (modes(folder), (folder / ".gitignore").read_text()) == (expected, "*\n")


def test_the_command_line_shares_an_existing_store(folder, monkeypatch):
    with connect(folder) as rag:
        use(rag)
    monkeypatch.setenv("RAGWARD_GROUP", f"{os.getegid()}")
    assert (main(["verify", "--store", str(folder)]), modes(folder)) == (0, SHARED)


@pytest.mark.parametrize("group", ["no such group", "", "a\0", -1, 2**32, True, 1.5, ["root"]])
def test_a_bad_group_is_refused(folder, group):
    with pytest.raises(rw.InvalidInputError, match="group must be"):
        connect(folder, group=group)


def test_only_a_folder_has_a_group():
    with pytest.raises(rw.InvalidInputError, match="needs a folder"):
        connect(":memory:", group=os.getegid())


@as_root
def test_members_of_the_group_share_the_store_and_others_are_refused(public):
    def write(user, id):
        drop_privileges(user, [TEAM])
        unclosed.append(rag := connect(public / "store", group=TEAM))
        rag.index("kb", [document(id)])
        rag.compact("kb")
        return found(open_rag(public / "store"))

    def intrude():
        drop_privileges(EVE)
        with pytest.raises(rw.StoreError, match="Permission denied"):
            connect(public / "store")
        with pytest.raises(rw.InvalidInputError, match="not in the group"):
            connect(public / "own", group=TEAM)

    unclosed = []
    public.chmod(0o777)
    assert [in_child(write, *each) for each in ((ANN, "a"), (BOB, "b"), (ANN, "c"))][-1] == set("abc")
    in_child(intrude)


@as_root
def test_members_of_the_group_share_a_store_with_tantivy_in_front(public):
    def write(user, id):
        drop_privileges(user, [TEAM])
        os.umask(0o077)
        with connect(public / "store", group=TEAM, lexical="tantivy", options=OPTIONS) as rag:
            rag.index("kb", [document(id)])
            if id == "c":
                rag.compact("kb")
            return found(rag), modes(public / "store")

    pytest.importorskip("tantivy")
    with connect(public / "warm", lexical="tantivy") as rag:  # the children may not be able to import
        use(rag)
    public.chmod(0o777)
    for user, id, expected in ((ANN, "a", "a"), (BOB, "b", "ab"), (ANN, "c", "abc"), (BOB, "d", "abcd")):
        assert in_child(write, user, id) == (set(expected), SHARED)


@as_root
def test_what_root_writes_still_belongs_to_the_stores_owner(public):
    def write(user, tenant, id):
        drop_privileges(user)
        with open_rag(public / "store") as rag, rw.context(tenant=tenant):
            rag.index("kb", [document(id)])
            return found(rag)

    public.chmod(0o777)
    assert [in_child(write, *each) for each in ((ANN, "x", "a"), (0, "y", "b"), (ANN, "y", "c"))][-1] == set(
        "bc"
    )


@as_root
def test_a_read_only_search_waits_for_a_writer_that_is_still_opening(public):
    def read():
        drop_privileges()
        opening.wait()
        with open_rag(public) as reader:
            return found(reader)

    opening = Signal()
    with Child(read) as child, open_rag(public) as rag:
        rag.index("kb", [document("a")])
        set_modes(public, 0o644, 0o755)
        # What a writer's open leaves for an instant: shared memory that is in use, but has no header yet.
        clear = "import sys; open(sys.argv[1], 'r+b').write(bytes(96))"
        subprocess.run([sys.executable, "-c", clear, public / "catalog.sqlite-shm"], check=True)
        opening.send()
        child.finished(within=0.5)
        assert found(rag) == child.result() == {"a"}


@as_root
def test_a_read_only_search_never_fails_while_writers_come_and_go(public):
    def write():
        while time.monotonic() < deadline:
            with open_rag(public) as rag:
                rag.update("kb", ["b"], metadata={"at": time.monotonic()})
                if time.monotonic() % 0.1 < 0.02:
                    rag.compact("kb")

    def read(reopens):
        drop_privileges()
        rag = open_rag(public)
        while True:
            assert {hit.document_id for hit in rag.search("kb", "common", principals=READER).hits} == set(
                "ab"
            )
            if time.monotonic() > deadline:
                return
            if reopens:
                rag.close()
                rag = open_rag(public)

    with open_rag(public) as rag:
        rag.index("kb", [document("a"), document("b")])
    set_modes(public, 0o644, 0o755)
    deadline = time.monotonic() + 3
    with Child(write) as writer, Child(read, False) as steady, Child(read, True) as reopening:
        assert [child.result() for child in (steady, reopening, writer)] == [None] * 3
