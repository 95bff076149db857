"""What the store's tests share."""

import os
import pickle
import select
import signal
import traceback
from collections import Counter

import pytest

import ragward as rw
from ragward.model.context import CancellationToken, Context
from ragward.model.identity import key_of
from ragward.stores.embedded.disk import Disk
from ragward.stores.embedded.store import EmbeddedStore
from ragward.stores.protocol import LookupRequest, Scope
from ragward.testing import FakeEmbedder

OPTIONS = rw.Options(max_chunk_characters=60, chunk_overlap_characters=0, max_top_k=500)
READER = ["reader"]
NOBODY_UID = 65534
_HUNG_SECONDS = 120

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="it takes two users")


def open_rag(folder, disk=None, dimensions=16):
    return rw.Rag(EmbeddedStore(folder, disk), FakeEmbedder(dimensions), OPTIONS)


def document(id, content=None, **fields):
    return rw.Document(id, content or f"common text of {id}", **{"principals": READER, **fields})


def found(rag, query="common", principals=READER, **options):
    """The ids of all documents that hold a word."""
    hits = rag.search("kb", query, principals=principals, mode="lexical", top_k=500, **options).hits
    return {hit.document_id for hit in hits}


def stored(store, ids, tenant="acme"):
    """Each id's entry or tombstone. Tombstones show through no public call."""
    if (collection := store.collection("kb")) is None:
        return [None] * len(ids)
    scope = Scope(Context(tenant=tenant), collection, CancellationToken())
    return store.lookup(LookupRequest(scope, [key_of(id) for id in ids]))


def segment_files(folder):
    return sorted(folder.rglob("*.seg"))


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def set_modes(folder, files, folders):
    for path in (folder, *folder.rglob("*")):
        path.chmod(folders if path.is_dir() else files)


def holds(folder, text):
    """Whether any file of the store holds this text."""
    return any(text.encode() in path.read_bytes() for path in folder.rglob("*") if path.is_file())


def warm_up(folder):
    """Loads every kernel and lazy import, so that forked children need none."""
    with open_rag(folder) as rag, rw.context(tenant="warm"):
        rag.index("kb", [document(f"{number}", "common é " * 20, title="Title") for number in range(100)])
        rag.index("kb", [document("0"), document("1", "common é " * 20, title="Title")])
        rag.search("kb", "common é", principals=READER, where={"key": 1})
        rag.search("kb", "common", principals=READER)
        rag.delete("kb", ["2", "4"], sequence=1)
        rag.compact("kb")
        rag.verify()


def drop_privileges(user=NOBODY_UID, groups=()):
    """Root ignores permissions. For children only."""
    if os.geteuid() == 0:
        os.setgroups(groups)
        os.setgid(user)
        os.setuid(user)


class Child:
    """Runs `work` in a forked process. Use it as a context manager, so that it never outlives its test."""

    def __init__(self, work, *arguments):
        self._reading, writing = os.pipe()
        self.pid = os.fork()
        if not self.pid:
            try:
                try:
                    outcome = pickle.dumps((True, work(*arguments)))
                except BaseException:
                    outcome = pickle.dumps((False, traceback.format_exc()))
                with os.fdopen(writing, "wb") as pipe:
                    pipe.write(outcome)
            finally:
                os._exit(0)
        os.close(writing)

    def finished(self, within=0.0):
        return bool(select.select([self._reading], [], [], within)[0])

    def result(self, within=_HUNG_SECONDS):
        assert self.finished(within), "the child hangs"
        with os.fdopen(self._reading, "rb", closefd=False) as pipe:
            succeeded, value = pickle.load(pipe)
        assert succeeded, value
        return value

    def kill(self):
        os.kill(self.pid, signal.SIGKILL)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        os.waitpid(self.pid, 0)
        os.close(self._reading)


def in_child(work, *arguments, within=_HUNG_SECONDS):
    with Child(work, *arguments) as child:
        return child.result(within)


class Signal:
    """One process sends it, and another waits for it."""

    def __init__(self):
        self._reading, self._writing = os.pipe()

    def send(self):
        os.write(self._writing, b".")

    def wait(self):
        assert select.select([self._reading], [], [], _HUNG_SECONDS)[0], "no signal came"
        os.read(self._reading, 1)

    def __del__(self):
        os.close(self._reading)
        os.close(self._writing)


class PausingDisk(Disk):
    """Stops once, with a new segment written but not yet in the catalog."""

    def __init__(self):
        self.paused, self.resume = Signal(), Signal()
        self._has_paused = False

    def sync(self, path):
        super().sync(path)
        if path.suffix == ".seg" and not self._has_paused:
            self._has_paused = True
            self.paused.send()
            self.resume.wait()


class InterruptedDisk(Disk):
    """Calls `interrupt` before each removal, sync and commit."""

    def __init__(self, interrupt):
        self._interrupt = interrupt

    def remove(self, path):
        self._interrupt()
        super().remove(path)

    def sync(self, path):
        self._interrupt()
        super().sync(path)

    def commit(self, connection):
        self._interrupt()
        super().commit(connection)


class CountingDisk(Disk):
    def __init__(self):
        self.counts = Counter()

    def write(self, path, pieces, permissions=None):
        super().write(path, pieces, permissions)
        self.counts.update(files=1, bytes=path.stat().st_size)
