"""Read-only folders, users other than root, and a cache of kernels that cannot be relied on."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numba
import psutil
import pytest

import ragward as rw
from ragward.kernels import cache, jit
from ragward.kernels.warming import prepare_all
from tests.store.support import (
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


@pytest.mark.parametrize("left", ["closed", "with its log"])
def test_a_read_only_store_is_searched_and_refuses_writes(public, left):
    def write():
        unclosed.append(open_rag(public))
        unclosed[0].index("kb", [document("a"), document("b")])
        unclosed[0].update("kb", ["b"], principals=["other"])
        if left == "closed":
            unclosed[0].close()

    def read():
        drop_privileges()
        with open_rag(public) as rag:
            for change in (
                lambda: rag.index("kb", [document("c")]),
                lambda: rag.index("new", [document("c")]),
                lambda: rag.update("kb", ["a"], principals=["other"]),
                lambda: rag.delete("kb", ["a"]),
                lambda: rag.compact("kb"),
                lambda: rag.erase("kb"),
            ):
                with pytest.raises(rw.StoreError) as caught:
                    change()
                assert (caught.type, caught.value.retryable) == (rw.StoreError, False), caught.value
            return found(rag), rag.verify().damage

    unclosed = []
    in_child(write)
    assert (public / "catalog.sqlite-wal").exists() == (left != "closed")
    set_modes(public, 0o444, 0o555)
    assert in_child(read) == ({"a"}, [])


def test_a_read_only_log_without_its_index_is_refused_and_never_ignored(public):
    def read():
        drop_privileges()
        with pytest.raises(rw.StoreError, match="open and close the store once"):
            open_rag(public)

    unclosed = []
    in_child(lambda: unclosed.append(open_rag(public)) or unclosed[0].index("kb", [document("a")]))
    (public / "catalog.sqlite-shm").unlink()
    set_modes(public, 0o444, 0o555)
    in_child(read)


@as_root
@pytest.mark.parametrize("writer_stays_open", [False, True])
def test_a_reader_that_may_not_write_sees_another_user_revoke(public, writer_stays_open):
    searched, revoked, ids = Signal(), Signal(), list("abcd")

    def read():
        drop_privileges()
        with open_rag(public) as rag:  # before the store exists
            seen = []
            for _ in ids:
                searched.send()
                revoked.wait()
                seen.append(sorted(found(rag)))
            searched.send()
            return seen

    with Child(read) as reader:
        searched.wait()
        for id in ids:
            writer = open_rag(public)
            if id == "a":
                writer.index("kb", [document(id) for id in ids])
                set_modes(public, 0o644, 0o755)
            writer.update("kb", [id], principals=["other"])
            if id == "a" or not writer_stays_open:
                writer.close()
            revoked.send()
            searched.wait()
            writer.close()
        assert reader.result() == [ids[1:], ids[2:], ids[3:], []]


def test_a_folder_that_cannot_be_read_is_an_error_and_not_an_empty_store(public):
    def read():
        drop_privileges()
        with pytest.raises(rw.StoreError, match="Permission denied"), open_rag(public) as rag:
            found(rag)

    with open_rag(public) as rag:
        rag.index("kb", [document("a")])
    set_modes(public, 0o644, 0o755)
    set_modes(public / "segments", 0o000, 0o755)
    in_child(read)
    public.chmod(0o000)
    in_child(read)


_FRESH_PROCESS = """
import pathlib, sys
import numba, ragward as rw
from ragward.kernels.characters import character_table
from ragward.kernels.scan import chosen_scan
from tests.store.support import READER, drop_privileges, open_rag

# What loads lazily loads now: the interpreter and the package may be in folders that only root reads.
numba.njit(lambda: 0)(), rw.Rag, rw.context, character_table(), chosen_scan()
drop_privileges()
with open_rag(pathlib.Path(sys.argv[1])) as rag, rw.context(tenant="acme"):
    print(rag.search("kb", "common", principals=READER).hits[0].document_id)
"""


def test_search_works_without_root_or_home_on_a_read_only_cache_with_empty_files(public):
    with open_rag(public / "store") as rag:
        rag.index("kb", [document("a")])
    (kernels := public / "cache" / "ragward").mkdir(parents=True)
    for folder in reversed(cache._folders()):
        for path in folder.glob("*.nbc"):
            shutil.copy(path, kernels)
    emptied = list(kernels.glob("*.normalise.*"))  # one small kernel, since compiling all takes long
    for path in emptied:
        path.write_bytes(b"")
    set_modes(public, 0o444, 0o555)

    environment = {"NUMBA_CACHE_DIR": str(kernels.parent), "HOME": str(public / "absent")}
    command = [sys.executable, "-c", _FRESH_PROCESS, public / "store"]
    root = Path(__file__).parents[2]
    done = subprocess.run(command, env=os.environ | environment, cwd=root, capture_output=True, text=True)
    assert (done.stdout, bool(emptied)) == ("a\n", True), done.stderr
    assert "Compiling" in done.stderr


def double(number: int) -> int:
    return 2 * number


@pytest.mark.skipif(numba.config.DISABLE_JIT, reason="nothing is compiled")
def test_a_damaged_stale_or_unwritable_cache_costs_only_a_compilation(tmp_path, monkeypatch):
    monkeypatch.setattr(jit, "entry_points", [])
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def compiles():
        doubling = jit.kernel(double)
        assert doubling(21) == 42
        return bool(doubling.stats.cache_misses)

    assert (compiles(), compiles()) == (True, False)
    (path,) = (tmp_path / "ragward").iterdir()
    data = path.read_bytes()
    for damaged in (b"", data[: len(data) // 2], data[:500] + bytes([data[500] ^ 1]) + data[501:]):
        path.write_bytes(damaged)
        assert (compiles(), compiles()) == (True, False)
    monkeypatch.setitem(cache.SOURCES, "hashing", b"edited")
    assert (compiles(), compiles()) == (True, False)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(path / "below a file"))
    assert (compiles(), compiles()) == (True, True)


@pytest.mark.skipif(numba.config.DISABLE_JIT, reason="nothing is compiled")
def test_a_cached_kernel_goes_stale_with_the_modules_that_it_imports_and_no_others(tmp_path, monkeypatch):
    monkeypatch.setattr(jit, "entry_points", [])
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(double, "__module__", "ragward.kernels.own")
    sources = {
        "own": b"from ragward.kernels.direct import a\nfrom ragward.kernels import (\n    b,\n    listed,\n)",
        "direct": b"import ragward.kernels.indirect",
        "indirect": b"from ragward.kernels import own",
        "listed": b"",
        "unrelated": b"from ragward.kernels.own import double",
    }
    monkeypatch.setattr(cache, "SOURCES", sources)
    jit.kernel(double)(1)
    stale = []
    for name in sources:
        sources[name] += b"\n# edited"
        doubling = jit.kernel(double)
        assert doubling(21) == 42
        stale += [name] * bool(doubling.stats.cache_misses)
    assert stale == ["own", "direct", "indirect", "listed"]


_COLD_PROCESS = """
import os, pathlib, sys, time, psutil
import ragward as rw
from ragward.testing import FakeEmbedder

sys.path[:0] = [".", os.getcwd()]

class Downloading(FakeEmbedder):
    def __getattribute__(self, name):
        if name == "identity":
            helpers = psutil.Process().children()
            if not (worker := os.fork()):
                sys.exit()  # which runs the exit handlers that it inherited
            os.waitpid(worker, 0)
            while helpers and helpers[0].is_running() and not list(pathlib.Path(sys.argv[1]).rglob("*.nbc")):
                time.sleep(0.05)
            print(*(helper.pid for helper in helpers), flush=True)
            os._exit(0)  # which runs none, as when it is killed
        return super().__getattribute__(name)

rw.connect(":memory:", embedder=Downloading()).tenant("acme").index("kb", [])
"""


@pytest.mark.skipif(numba.config.DISABLE_JIT, reason="nothing is compiled")
def test_a_second_process_fills_an_empty_cache_during_the_download_and_ends_with_the_first(tmp_path):
    def helpers(cache_folder):
        command = [sys.executable, "-c", _COLD_PROCESS, cache_folder]
        environment = os.environ | {"NUMBA_CACHE_DIR": str(cache_folder)}
        output = subprocess.check_output(command, env=environment, cwd=tmp_path, timeout=600)
        return list(map(int, output.split()))

    (tmp_path / "sitecustomize.py").write_text("open('ran', 'w').close()")
    (pid,) = helpers(tmp_path / "empty")
    assert not (tmp_path / "ran").exists(), "it must not run what the first process did not"
    assert 0 < len(list(tmp_path.rglob("*.nbc"))) < len(jit.entry_points) / 2
    with suppress(psutil.NoSuchProcess):
        while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.01)
    assert len(list(tmp_path.rglob("*.nbc"))) < len(jit.entry_points) / 2, "it must not have gone on"

    (tmp_path / "file").touch()
    assert helpers(tmp_path / "file" / "unwritable") == []
    (warm := tmp_path / "warm" / "ragward").mkdir(parents=True)
    prepare_all()
    for folder in reversed(cache._folders()):
        for path in folder.glob("*.nbc"):
            shutil.copy(path, warm)
    assert helpers(warm.parent) == []
