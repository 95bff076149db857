"""What a write costs, and what many of them leave."""

import resource
import weakref

import ragward as rw
from ragward.stores.embedded import store
from ragward.stores.embedded.catalog import Records
from ragward.stores.embedded.segment import segment
from tests.store.stress.scale import fill_tenants
from tests.store.support import CountingDisk, document, found, in_child, open_rag, segment_files, size_of


def test_100_documents_replaced_50_times_take_at_most_3_times_a_fresh_build(folder):
    def edition(number, ids):
        return [document(f"{id}", f"common edition {number} of {id}. " * 6) for id in ids]

    with open_rag(folder / "fresh") as rag:
        rag.index("kb", edition(49, range(100)))
        fresh_open = size_of(folder / "fresh")
    with open_rag(folder / "worn") as rag:
        for number in range(50):
            for step in range(3):  # each write leaves part of every earlier segment alive
                rag.index(
                    "kb", edition(number, [id for id in range(100) if id // (1 + number % 4) % 3 == step])
                )
            assert size_of(folder / "worn") <= 3 * fresh_open
    assert size_of(folder / "worn") <= 3 * size_of(folder / "fresh")


def test_single_writes_leave_few_segments_and_rewrite_each_byte_few_times(folder):
    disk, most = CountingDisk(), 0
    with open_rag(folder, disk, dimensions=384) as rag:
        for number in range(300):
            rag.index("kb", [document(f"{number}")])
            most = max(most, len(segment_files(folder)))
        assert len(found(rag)) == 300
        assert most <= 7 + 7 + 1  # those that wait in the two smallest tiers, and one above
        assert disk.counts["bytes"] <= 6 * size_of(folder / "segments")
        rag.compact("kb")
        assert (len(segment_files(folder)), len(found(rag))) == (1, 300)


def test_update_and_a_change_of_access_rewrite_no_segment(folder):
    disk = CountingDisk()
    with open_rag(folder, disk) as rag:
        rag.index("kb", [document(f"{n}") for n in range(10)])
        before = segment_files(folder), disk.counts.copy()
        rag.update("kb", [f"{n}" for n in range(10)], principals=["other"], metadata={"key": 1})
        rag.index("kb", [document(f"{n}", principals=["third"]) for n in range(10)])
        assert (segment_files(folder), disk.counts) == before
        assert len(found(rag, principals=["third"])) == 10


def test_catching_up_reads_no_more_records_in_a_larger_collection(folder, monkeypatch):
    read, find = [], Records.find
    monkeypatch.setattr(Records, "find", lambda self, key: read.append(key) or find(self, key))

    def records_read(documents):
        counts = []
        with open_rag(folder / f"{documents}") as writer, open_rag(folder / f"{documents}") as reader:
            writer.index("kb", [document(f"{n}", "common") for n in range(documents)])
            found(reader)
            for write in (
                lambda: None,
                lambda: writer.update("kb", ["1"], principals=["other"]),
                lambda: writer.index("kb", [document("2")]),
                lambda: writer.delete("kb", ["3"], sequence=1),
            ):
                write()
                read.clear()
                found(reader)
                counts.append(len(read))
        return counts

    assert records_read(100) == records_read(5000) == [0, 3, 5, 3]


def test_more_tenants_than_stay_open_all_work(folder, monkeypatch):
    monkeypatch.setattr(store, "OPEN_INDEXES", 16)
    assert fill_tenants(folder, 100)["tenants"] == 100


def test_open_tenants_hold_no_descriptors_and_evicted_ones_no_mappings(folder, monkeypatch):
    monkeypatch.setattr(store, "OPEN_INDEXES", 60)
    files, open_file = weakref.WeakSet(), segment.SectionFile
    monkeypatch.setattr(segment, "SectionFile", lambda *args: (file := open_file(*args), files.add(file))[0])

    def work():
        with open_rag(folder) as rag, (folder.parent / "probe").open("w") as probe:
            resource.setrlimit(resource.RLIMIT_NOFILE, (probe.fileno() + 30,) * 2)
            for number in range(80):
                with rw.context(tenant=f"{number}"):
                    rag.index("kb", [document("a")])
                    assert found(rag) == {"a"}
            return len(files)

    assert in_child(work) == 60


def test_documents_without_chunks_merge_and_compact(folder):
    with open_rag(folder) as rag:
        for number in range(9):
            rag.index("kb", [document(f"{number}", " ")])
            assert found(rag) == set()
        rag.index("kb", [document("a")])
        rag.compact("kb")
        assert (found(rag), len(rag.documents("kb")), rag.verify().damage) == ({"a"}, 10, [])
