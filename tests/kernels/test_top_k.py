"""Each leg's kernel on its own, over one segment, against NumPy and the plain BM25."""

import random

import numpy as np
import pytest

import ragward as rw
from ragward.kernels.bm25 import BM25_UNIT
from ragward.kernels.buffers import Buffer
from ragward.kernels.filtering import RowSet
from ragward.kernels.lexical import LexicalScratch, allocate_plan, top_by_terms
from ragward.kernels.nearest import VectorQuery, VectorScratch, top_by_vector
from ragward.kernels.scan import chosen_scan
from ragward.kernels.segments import NO_ROW, FilterSections, SegmentView
from ragward.kernels.structs import dtype_of, read_only
from ragward.kernels.top_k import allocate_top
from ragward.kernels.vectors import COSINE_UNIT, rotation_for
from ragward.model.context import CancellationToken, Context
from ragward.stores.embedded.disk import Disk
from ragward.stores.embedded.segment.segment import Segment, write_segment
from ragward.stores.memory import MemoryStore
from ragward.stores.protocol import Request, Scope
from ragward.stores.records import Batch
from ragward.testing import FakeEmbedder
from ragward.text.analyzer import Analyzer
from ragward.text.scoring import bm25

ROWS, BLOCKS, K = 4096, 64, 10
ANALYZER = Analyzer()


@pytest.fixture(scope="module")
def batch():
    chance, store = random.Random(0), MemoryStore()
    words, odds = [f"w{n}" for n in range(500)], [1 / (n + 1) for n in range(500)]
    texts = [" ".join(chance.choices(words, odds, k=chance.randint(1, 20))) for _ in range(ROWS)]
    with rw.context(tenant="acme"):
        documents = [rw.Document(f"{n * 7 % ROWS}", text, principals=["p"]) for n, text in enumerate(texts)]
        rw.Rag(store, FakeEmbedder(4)).index("kb", documents)
    scope = Scope(Context(tenant="acme"), store.collection("kb"), CancellationToken())
    return Batch.concatenate(list(store.dump(Request(scope))))


def open_segment(folder, batch):
    """Returns the segment, which keeps the file mapped, the kernels' view of it, and all its rows."""
    path = folder / f"{'0' * 32}.seg"
    segment = Segment(path, write_segment(Disk(), path, [batch], ANALYZER).seal)
    views = np.array([segment.view(FilterSections(pages=Buffer(0, 0)), 0)], dtype_of(SegmentView))
    tokens = int(batch.postings(ANALYZER).lengths.sum())
    return segment, views, RowSet(read_only(np.full(BLOCKS, -1)), ROWS, tokens)


@pytest.mark.parametrize("closeness", [0.6, 0.7, 0.8, 0.9, 0.99])
def test_a_few_close_rows_do_not_make_the_vector_leg_visit_all_the_others(closeness, batch, tmp_path):
    vectors = np.random.default_rng(0).standard_normal((ROWS + 1, 384), np.float32)
    vectors[:3] = closeness * vectors[-1] + (1 - closeness**2) ** 0.5 * vectors[:3]
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    batch = Batch(batch.entries, batch.content, batch.chunks, batch.text_keys, vectors[:-1])
    _segment, views, readable = open_segment(tmp_path, batch)

    query = VectorQuery(read_only(vectors[-1]), -COSINE_UNIT, rotation_for(384), chosen_scan().pointer)
    top, scratch = allocate_top(K), VectorScratch.allocate(1, BLOCKS, 384)
    visited = top_by_vector(views, readable.bitmap, query, scratch, top)
    assert set(top["address"][:3]) == {0, 1, 2}
    np.testing.assert_allclose(top["score"] / COSINE_UNIT, vectors[top["address"]] @ vectors[-1], atol=1e-6)
    assert K <= visited < ROWS / 2


@pytest.mark.parametrize("k", [1, K, 1000])
@pytest.mark.parametrize("text", ["w0", "w400", "w0 w1 w2 w2", "w3 w0 w450 w20 w499 w1 absent"])
def test_the_lexical_leg_ranks_as_scoring_every_row_does(text, k, batch, tmp_path):
    _segment, views, readable = open_segment(tmp_path, batch)
    terms, boosts = ANALYZER.query(text)
    no_vector, top = np.empty(0, np.float32), allocate_top(k)
    plan, scratch = allocate_plan(1, len(terms)), LexicalScratch.allocate(BLOCKS)
    top_by_terms(views, readable, readable.bitmap, terms, boosts, no_vector, -COSINE_UNIT, plan, scratch, top)

    scores = bm25(batch.postings(ANALYZER), terms, boosts)
    ids = [entry.record.id for entry in batch.entries]
    best = sorted(np.flatnonzero(scores).tolist(), key=lambda row: (-scores[row], ids[row]))[:k]
    assert top["address"].tolist() == best + [NO_ROW] * (k - len(best))
    assert (top["score"][: len(best)] / BM25_UNIT).tolist() == scores[best].tolist()
