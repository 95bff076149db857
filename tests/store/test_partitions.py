"""Partitioned segments: what they hold, how little a search reads, and its recall against a plain scan."""

import shutil

import numpy as np
import pyarrow as pa
import pytest

import ragward as rw
from ragward.kernels.buffers import Buffer
from ragward.kernels.nearest import VectorQuery, VectorScratch, top_by_vector
from ragward.kernels.scan import scan_paths
from ragward.kernels.segments import FilterSections, SegmentView
from ragward.kernels.structs import dtype_of, read_only
from ragward.kernels.top_k import allocate_top
from ragward.kernels.vectors import COSINE_UNIT, rotation_for
from ragward.stores.embedded.segment import partitions, vectors
from ragward.stores.embedded.segment.checked_file import Seal
from ragward.stores.embedded.segment.clustering import Clustering, as_sample
from ragward.stores.embedded.segment.segment import Segment
from tests.store.support import segment_files

ROWS, WIDTH, TOPICS, QUERIES = 70_000, 64, 300, 60
MODEL = rw.ExternalEmbedder("topics", WIDTH)
random = np.random.default_rng(0)


def unit(array):
    return (array / np.linalg.norm(array, axis=-1, keepdims=True)).astype(np.float32)


def noise(count):
    return unit(random.standard_normal((count, WIDTH)))


CENTRES, TOPIC_OF = noise(TOPICS), random.integers(TOPICS, size=ROWS)
VECTORS = unit(CENTRES[TOPIC_OF] + noise(ROWS))
ASKED = unit(CENTRES[:QUERIES] + noise(QUERIES))
READERS = {
    "all": np.ones(ROWS, bool),
    "a third": random.random(ROWS) < 1 / 3,
    "a few": random.random(ROWS) < 0.02,
    "other topics": TOPIC_OF >= QUERIES,
    "other topics and a few": (TOPIC_OF >= 200) | (random.random(ROWS) < 0.01),
}


def table(ids, embeddings, principals):
    embeddings = pa.FixedSizeListArray.from_arrays(embeddings.ravel(), WIDTH)
    ids = pa.array(ids).cast(pa.string())
    return pa.table({"id": ids, "content": ids, "principals": principals, "embedding": embeddings})


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder, names = tmp_path_factory.mktemp("partitions") / "store", np.array(list(READERS))
    rows, readers = np.column_stack(list(READERS.values())).nonzero()
    principals = pa.ListArray.from_arrays(np.searchsorted(rows, np.arange(ROWS + 1)), names[readers])
    with rw.connect(folder, embedder=MODEL) as rag, rw.context(tenant="acme"):
        rag.index("kb", table(np.arange(ROWS), VECTORS, principals), vector_column="embedding")
        rag.compact("kb")
    return folder


@pytest.fixture
def rag(built, folder):
    with rw.connect(shutil.copytree(built, folder), embedder=MODEL) as rag:
        yield rag


def open_segment(folder):
    (path,) = segment_files(folder)
    return Segment(path, Seal.of(path))


def found(rag, query, reader="all", **options):
    hits = rag.search("kb", vector=query, principals=[reader], **{"top_k": 10} | options).hits
    return [int(hit.document_id) for hit in hits]


def recall(rag, stored, readable, queries=ASKED, reader="all", top_k=10):
    right = 0
    for query in queries:
        rows = found(rag, query, reader, top_k=top_k)
        assert len(set(rows)) == top_k
        assert readable[rows].all()
        scores = stored @ query
        right += np.sum(scores[rows] >= np.partition(scores[readable], -top_k)[-top_k] - 1e-6)
    return right / (top_k * len(queries))


def test_each_row_lies_in_two_partitions_with_its_own_code_and_factors(built):
    def by_lane(codes, factors):
        codes = file.array(codes).reshape(-1, WIDTH // 8, 32, 2).transpose(0, 3, 2, 1).reshape(-1, WIDTH // 8)
        return np.hstack([codes, file.array(factors).reshape(-1, 2, 64).transpose(0, 2, 1).reshape(-1, 2)])

    file = open_segment(built).file
    rows, sizes = file.array(partitions.ROWS), 64 * np.diff(file.array(partitions.FIRST_BLOCKS))
    homes, used = np.repeat(np.arange(len(sizes)), sizes), rows >= 0
    assert (np.bincount(np.unique(homes[used] * ROWS + rows[used]) % ROWS, minlength=ROWS) == 2).all()
    assert used.sum() == 2 * ROWS
    slots = by_lane(partitions.CODES, partitions.FACTORS)
    assert (slots[used] == by_lane(vectors.CODES, vectors.FACTORS)[rows[used]]).all()


def test_homes_follow_their_definition():
    clustering = Clustering(as_sample(VECTORS[:4000]), 19)  # so few that a vector tries them all
    residuals = VECTORS[:500, None].astype(float) - clustering.centres
    distances, rows = (residuals**2).sum(axis=2), np.arange(500)
    first = distances.argmin(axis=1)
    losses = distances + np.einsum("rcd,rd->rc", residuals, unit(residuals[rows, first])) ** 2
    losses[rows, first] = np.inf
    assert (clustering.homes(VECTORS[:500]) == np.column_stack([first, losses.argmin(axis=1)])).all()


@pytest.mark.parametrize("path", scan_paths(), ids=lambda path: path.name)
def test_a_search_reads_only_the_near_partitions_unless_a_filter_leaves_less(built, path):
    def blocks_read(bitmap, query):
        query = VectorQuery(read_only(query), -COSINE_UNIT, rotation_for(WIDTH), path.pointer)
        blocks, _ = top_by_vector(views, read_only(bitmap), query, scratch, top)
        return blocks

    segment, top = open_segment(built), allocate_top(10)
    views = np.array([segment.view(FilterSections(pages=Buffer(0, 0)), 0)], dtype_of(SegmentView))
    bitmap = np.packbits(np.arange(ROWS + -ROWS % 4096) < ROWS, bitorder="little").view(np.int64)
    scratch = VectorScratch.allocate(1, len(bitmap), WIDTH)
    assert np.median([blocks_read(bitmap, query) for query in ASKED]) < segment.blocks / 2
    assert top["address"][0] == (VECTORS @ ASKED[-1]).argmax()
    bitmap[200:] = 0
    assert blocks_read(bitmap, ASKED[0]) == segment.blocks  # of which the scan skips the unreadable ones


def test_a_filter_costs_no_hits_and_no_recall(rag):
    for reader, readable in READERS.items():
        assert recall(rag, VECTORS, readable, reader=reader) >= 0.99, reader


def test_recall_holds_for_any_number_of_hits_and_far_from_every_topic(rag):
    for top_k, queries in ((1, ASKED), (50, ASKED[:20]), (10, noise(QUERIES))):
        assert recall(rag, VECTORS, READERS["all"], queries, top_k=top_k) >= 0.99


def test_exact_search_and_a_high_min_similarity_miss_nothing(rag):
    for query in noise(5):
        best = np.argsort(-(VECTORS @ query))[:10].tolist()
        assert found(rag, query, exact=True) == best
        assert found(rag, query, min_similarity=float(VECTORS[best[3:5]].mean(axis=0) @ query)) == best[:4]


def test_writes_show_at_once_and_recall_outlasts_them(rag):
    stored, readable = VECTORS.copy(), READERS["all"].copy()
    nearest = np.argsort(-(ASKED @ VECTORS.T), axis=1)
    deleted, revoked = np.unique(nearest[:, :60]), np.unique(nearest[:, 60:120])
    replaced = random.choice(ROWS, 600, replace=False)
    rag.update("kb", list(map(str, revoked)), principals=["another"])
    rag.delete("kb", list(map(str, deleted)))
    stored[replaced] = unit(CENTRES[random.integers(QUERIES, size=600)] + noise(600))
    rag.index("kb", table(replaced, stored[replaced], [["all"]] * 600), vector_column="embedding")
    readable[deleted] = readable[revoked] = False
    readable[replaced] = True
    assert found(rag, stored[replaced[0]])[0] == replaced[0]
    assert recall(rag, stored, readable) >= 0.99


@pytest.mark.parametrize("section", partitions.PARTITION_SECTIONS, ids=lambda section: section.name)
def test_damage_to_the_partitions_is_noticed(built, folder, section):
    start, stop = open_segment(shutil.copytree(built, folder)).file.spans[section]
    np.memmap(segment_files(folder)[0], mode="r+")[start:stop:1000] ^= 0x7F
    with rw.connect(folder, embedder=MODEL) as rag, pytest.raises(rw.CorruptStoreError):
        found(rag, ASKED[0])


def test_a_flipped_bit_that_makes_a_bound_huge_is_noticed_and_does_not_stall_the_search(built, folder):
    start, stop = open_segment(shutil.copytree(built, folder)).file.spans[partitions.FACTORS]
    factors = np.memmap(segment_files(folder)[0], mode="r+")[start:stop].view("<u4").reshape(-1, 2, 64)
    factors[:, 1, 0] ^= 1 << 30  # the highest bit of the exponent, in each block's first offset
    with rw.connect(folder, embedder=MODEL) as rag, pytest.raises(rw.CorruptStoreError):
        found(rag, ASKED[0])


def test_rows_that_all_have_one_vector_are_still_found(folder):
    count = partitions.MIN_PARTITIONED_ROWS
    same = table(np.arange(count), np.tile(ASKED[0], (count, 1)), pa.repeat(pa.scalar(["all"]), count))
    with rw.connect(folder, embedder=MODEL) as rag:
        rag.index("kb", same, vector_column="embedding")
        rag.compact("kb")
        assert open_segment(folder).file.length(partitions.ROWS) >= count
        assert found(rag, ASKED[0], top_k=3) == found(rag, ASKED[1], top_k=3) == [0, 1, 10]
