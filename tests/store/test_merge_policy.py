"""Which segments merge and when, and what a large merge costs."""

import tracemalloc

import numpy as np
import pyarrow as pa
import pytest

import ragward as rw
from ragward.kernels.tokens import MAX_ROWS
from ragward.stores.embedded.manifest import SegmentInfo
from ragward.stores.embedded.merge_policy import LARGE_BYTES, MAX_BYTES, next_compaction, next_merge
from ragward.stores.embedded.store import EmbeddedStore
from tests.store.support import READER, CountingDisk, segment_files, size_of

MIB = 2**20


def segment(estimated_bytes, dead_bytes=0, rows=1, is_partitioned=True):
    name = f"{np.random.default_rng().random()}"
    return SegmentInfo(name, 0, 0, 0, 1, estimated_bytes, dead_bytes, rows, is_partitioned)


@pytest.mark.parametrize(
    ("estimated_bytes", "writes", "most_rewrites"), [(2**13, 20_000, 7), (2**22, 5000, 3)]
)
def test_equal_writes_are_rewritten_once_for_each_tier(estimated_bytes, writes, most_rewrites):
    segments, rewritten, most = [], 0, 0
    for _ in range(writes):
        segments.append(segment(estimated_bytes))
        while chosen := next_merge(segments, large=True):
            segments = [each for each in segments if each not in chosen]
            segments.append(segment(sum(each.estimated_bytes for each in chosen)))
            rewritten += segments[-1].estimated_bytes
        most = max(most, len(segments))
    assert rewritten <= most_rewrites * estimated_bytes * writes
    assert most <= 40
    assert max(each.estimated_bytes for each in segments) <= MAX_BYTES


@pytest.mark.parametrize("choose", [next_compaction, lambda segments: next_merge(segments, large=True)])
def test_a_merge_stays_within_the_rows_of_a_posting_and_the_largest_size(choose):
    assert len(choose([segment(LARGE_BYTES, rows=MAX_ROWS // 4) for _ in range(16)])) == 4
    assert len(choose([segment(MAX_BYTES // 3) for _ in range(16)])) == 3
    assert choose([segment(LARGE_BYTES, rows=MAX_ROWS) for _ in range(16)]) == []


def test_compaction_rewrites_a_large_segment_only_to_wipe_it_or_to_grow_it():
    large, small, tiny = segment(400 * MIB), segment(MIB), segment(1)
    assert next_compaction([large, small]) == []
    assert next_compaction([large, small, tiny]) == [tiny, small]
    assert large in next_compaction([large, segment(100 * MIB)])
    assert len(next_compaction([segment(MAX_BYTES, dead_bytes=1)])) == 1


def test_the_segments_of_a_bulk_load_gain_partitions_by_compaction_or_by_their_number():
    bulk = [segment(180 * MIB, rows=87_000, is_partitioned=False) for _ in range(4)]
    done, small = segment(900 * MIB, rows=400_000), segment(MIB, rows=400, is_partitioned=False)
    assert next_merge([done, *bulk[:3], small]) == []
    assert next_merge([done, *bulk, small]) == bulk
    assert next_compaction(bulk[:1]) == bulk[:1]
    assert next_compaction([small, bulk[0], done]) == [small, bulk[0]]
    assert next_compaction([done]) == []


def test_segments_that_cannot_gain_partitions_are_not_rewritten_for_them():
    wide = [segment(MAX_BYTES * 3 // 4, rows=50_000, is_partitioned=False) for _ in range(9)]
    assert next_merge(wide) == next_compaction(wide) == []


class Wide:
    """Makes 1,024 rows a large segment."""

    identity, dimensions = "wide", 4096

    def embed(self, texts, purpose):
        return np.stack(
            [np.random.default_rng(list(text.encode())).random(4096, "f") - 0.5 for text in texts]
        )


def load(rag, start, count):
    ids = [f"{n}" for n in range(start, start + count)]
    contents = [f"common w{int(id) % 50} only{id}" for id in ids]
    rag.index("kb", pa.table({"id": ids, "content": contents, "principals": [READER] * count}))


def test_large_segments_merge_in_bounded_memory_but_not_during_a_bulk_load(folder):
    def answers():
        queries = [f"common w{n % 50} only{n}" for n in range(1, 16_000, 997)]
        return [rag.search("kb", query, principals=READER, exact=True).hits for query in queries]

    with rw.Rag(EmbeddedStore(folder, disk := CountingDisk()), Wide()) as rag:
        for number in range(16):
            load(rag, 1030 * number, 1030)
        assert len(segment_files(folder)) == disk.counts["files"] - 2 == 16  # less the catalog and .gitignore
        rag.delete("kb", ["0", "5000"])
        for number in range(3):
            load(rag, 20_000 + 260 * number, 260)
        tracemalloc.start()
        try:
            load(rag, 30_000, 260)  # the four small segments make a large one
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        assert len(segment_files(folder)) == 2
        assert peak < 100 * MIB < size_of(folder) / 3
        before = answers()
        assert [hits[0].document_id for hits in before] == [f"{n}" for n in range(1, 16_000, 997)]
        rag.delete("kb", ["30000"])
        load(rag, 30_000, 1)
        rag.compact("kb")
        assert (answers(), rag.verify().damage) == (before, [])
        best = rag.search("kb", "common w0 only15000", principals=READER, mode="vector").hits[0]
        assert (best.document_id, best.similarity) == ("15000", 1)
