"""Writes go on while a merge builds its segment, and the merged segment holds what they did."""

import pytest

import ragward as rw
from ragward.stores.embedded import merge_policy
from ragward.stores.embedded.disk import Disk
from ragward.stores.memory import MemoryStore
from ragward.testing import FakeEmbedder
from tests.store.support import (
    OPTIONS,
    READER,
    Child,
    PausingDisk,
    document,
    found,
    holds,
    in_child,
    open_rag,
    segment_files,
)

LARGE = [f"{number}" for number in range(600)]


def fill(rag):
    rag.index("kb", [document(id) for id in LARGE])
    rag.index("kb", [document("x", "common xmarker"), document("y", "common ymarker")])
    rag.delete("kb", ["3", "300"])  # so that documents change their positions


def state_of(rag):
    return (
        rag.documents("kb"),
        found(rag, principals=["other"]),
        found(rag, "xmarker ymarker changed 4 301 599"),
    )


def compact(folder, disk):
    with open_rag(folder, disk) as rag:
        rag.compact("kb")


MEANWHILE = {
    "revoke": lambda rag: rag.update("kb", ["4", "301", "599", "y"], principals=["other"], access_sequence=2),
    "delete": lambda rag: rag.delete("kb", ["4", "599", "x"], sequence=5),
    "delete a segment": lambda rag: rag.delete("kb", ["x", "y"]),
    "delete everything": lambda rag: rag.delete("kb", [*LARGE, "x", "y"]),
    "replace": lambda rag: rag.index("kb", [document("301", "common changed"), document("new")]),
    "delete and write again": lambda rag: (
        rag.delete("kb", ["x"]),
        rag.index("kb", [document("x", "changed")]),
    ),
    "many small writes": lambda rag: [rag.index("kb", [document(f"new {n}")]) for n in range(9)],
}


@pytest.mark.parametrize("write", MEANWHILE)
def test_a_write_does_not_wait_for_a_compaction_and_is_carried_onto_its_segment(folder, write):
    oracle, disk = rw.Rag(MemoryStore(), FakeEmbedder(16), OPTIONS), PausingDisk()
    with open_rag(folder) as rag:
        for each in (oracle, rag):
            fill(each)
        MEANWHILE[write](oracle)
        with Child(compact, folder, disk) as compaction:
            disk.paused.wait()
            in_child(lambda: MEANWHILE[write](rag) and None, within=30)
            assert state_of(rag) == state_of(oracle)
            disk.resume.send()
            compaction.result()
        assert (state_of(rag), rag.verify().damage) == (state_of(oracle), [])
        rag.compact("kb")
        assert state_of(rag) == state_of(oracle)
        assert holds(folder, "xmarker") == bool(found(rag, "xmarker", [*READER, "other"]))


def test_a_revocation_does_not_wait_for_the_merge_that_follows_a_write(folder):
    class Meddler(Disk):
        def sync(self, path):
            super().sync(path)
            if path.parent.suffix == ".merge":
                revoked.append(in_child(revoke, within=30))

    def revoke():
        with open_rag(folder) as other:
            return other.update("kb", ["a"], principals=["other"]).updated

    revoked = []
    with open_rag(folder, Meddler()) as rag:
        for id in "abcdefgh":
            rag.index("kb", [document(id)])
        assert (revoked, len(segment_files(folder)), found(rag)) == ([1], 1, set("bcdefgh"))


WIPES = {
    "erase": lambda rag: rag.erase("kb"),
    "compact": lambda rag: (rag.delete("kb", ["x", "y"]), rag.compact("kb")),
}


@pytest.mark.parametrize("wipe", WIPES)
@pytest.mark.parametrize("merge", ["finishes", "is killed"])
def test_wiping_reaches_the_file_of_a_merge_in_flight(folder, wipe, merge):
    def wipe_and_look():
        WIPES[wipe](rag)
        return holds(folder, "xmarker")

    disk = PausingDisk()
    with open_rag(folder) as rag:
        rag.index("kb", [document("a")])
        rag.index("kb", [document("x", "common xmarker"), document("y")])
        with Child(compact, folder, disk) as compaction:
            disk.paused.wait()
            with Child(wipe_and_look) as wiping:
                assert not wiping.finished(within=0.3)
                disk.resume.send() if merge == "finishes" else compaction.kill()
                assert wiping.result() is False
                if merge == "finishes":
                    compaction.result()
        assert (found(rag), rag.verify().damage) == ({"a"} if wipe == "compact" else set(), [])
        assert len(list((folder / "segments").iterdir())) == (wipe == "compact")


def test_writers_wait_for_a_merge_once_segments_pile_up(folder):
    def write_many():
        for number in range(60):
            rag.index("kb", [document(f"new {number}")])

    disk = PausingDisk()
    with open_rag(folder) as rag:
        fill(rag)
        with Child(compact, folder, disk) as compaction:
            disk.paused.wait()
            with Child(write_many) as writer:
                while len(segment_files(folder)) < 34:
                    assert not writer.finished(within=0.05)
                assert not writer.finished(within=0.5)
                assert len(segment_files(folder)) == 34
                disk.resume.send()
                writer.result()
            compaction.result()
        assert (len(rag.documents("kb")), len(segment_files(folder)) < 10) == (660, True)


def test_a_deletion_leaves_a_large_segment_for_the_next_write_that_adds_one(folder, monkeypatch):
    monkeypatch.setattr(merge_policy, "LARGE_BYTES", 2**10)
    with open_rag(folder) as rag:
        rag.index("kb", [document(id) for id in LARGE])
        (large,) = segment_files(folder)
        rag.delete("kb", LARGE[:300])
        assert large.exists()
        rag.index("kb", [document("new")])
        assert (large.exists(), len(rag.documents("kb"))) == (False, 301)
