"""Each leg's kernel on its own, over one segment, against NumPy and the plain BM25."""

import random

import numpy as np
import pytest

import ragward as rw
from ragward.kernels.bm25 import BM25_UNIT
from ragward.kernels.buffers import Buffer
from ragward.kernels.filtering import RowSet
from ragward.kernels.lexical import LexicalScratch, top_by_terms
from ragward.kernels.nearest import VectorQuery, VectorScratch, top_by_vector
from ragward.kernels.scan import chosen_scan
from ragward.kernels.segments import NO_ROW, FilterSections, SegmentView
from ragward.kernels.structs import dtype_of, read_only
from ragward.kernels.term_plan import allocate_plan
from ragward.kernels.tokens import FREQUENCY_BITS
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
from ragward.text.scoring import TermCounts, bm25

ROWS, BLOCKS, K = 8192, 128, 10  # the lexical leg adds up postings in two windows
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
    return segment, views, row_set(np.ones(ROWS, bool), batch.postings(ANALYZER).lengths)


def row_set(is_readable, lengths):
    bitmap = read_only(np.packbits(is_readable, bitorder="little").view(np.int64))
    one_slot = np.zeros((1, 2), np.int64)  # so that terms evict each other from the cache
    return RowSet(bitmap, int(is_readable.sum()), int(lengths[is_readable].sum()), one_slot)


@pytest.mark.parametrize("closeness", [0.6, 0.7, 0.8, 0.9, 0.99])
def test_a_few_close_rows_do_not_make_the_vector_leg_visit_all_the_others(closeness, batch, tmp_path):
    vectors = np.random.default_rng(0).standard_normal((ROWS + 1, 384), np.float32)
    vectors[:3] = closeness * vectors[-1] + (1 - closeness**2) ** 0.5 * vectors[:3]
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    batch = Batch(batch.entries, batch.content, batch.chunks, batch.text_keys, vectors[:-1])
    _segment, views, readable = open_segment(tmp_path, batch)

    query = VectorQuery(read_only(vectors[-1]), -COSINE_UNIT, rotation_for(384), chosen_scan().pointer)
    top, scratch = allocate_top(K), VectorScratch.allocate(1, BLOCKS, 384)
    _, visited = top_by_vector(views, readable.bitmap, query, scratch, top)
    assert set(top["address"][:3]) == {0, 1, 2}
    np.testing.assert_allclose(top["score"] / COSINE_UNIT, vectors[top["address"]] @ vectors[-1], atol=1e-6)
    assert K <= visited < ROWS / 2


@pytest.fixture(scope="module")
def lexical_leg(batch, tmp_path_factory):
    """Returns a function that runs the leg, and returns its top k and how many rows it scored."""
    segment, views, _ = open_segment(tmp_path_factory.mktemp("lexical"), batch)
    scratch, no_vector = LexicalScratch.allocate(BLOCKS), np.empty(0, np.float32)

    def search(readable, text, k):
        (terms, boosts), top = ANALYZER.query(text), allocate_top(k)
        plan, bitmap = allocate_plan(1, len(terms)), readable.bitmap
        scored = top_by_terms(
            views, readable, bitmap, terms, boosts, no_vector, -COSINE_UNIT, plan, scratch, top
        )
        return top, scored

    yield search
    del segment  # it kept the file mapped


# Callers whose mean length is that of the segment, far above it, and far below it.
@pytest.mark.parametrize("lengths", [range(21), [1, 19, 20], [1, 2, 3]])
@pytest.mark.parametrize("k", [1, K, 1000])
def test_the_lexical_leg_ranks_as_scoring_every_readable_row_does(k, lengths, batch, lexical_leg):
    index, ids = batch.postings(ANALYZER), [entry.record.id for entry in batch.entries]
    is_readable = np.isin(index.lengths, lengths)
    readable = row_set(is_readable, index.lengths)
    doc_freqs = np.add.reduceat(is_readable[index.postings >> FREQUENCY_BITS], index.offsets[:-1], dtype=int)
    counts = TermCounts(
        readable.rows, readable.tokens, dict(zip(index.terms.tolist(), doc_freqs, strict=True))
    )

    chance = random.Random(k)
    texts = ["w0", "w400", "w0 w1 w2 w2", "w3 w0 w450 w20 w499 w1 absent", "absent", "?", "w400", "w400"]
    texts += [" ".join(f"w{int(500 ** chance.random())}" for _ in range(n % 9 + 1)) for n in range(20)]
    for text in texts:
        top, _ = lexical_leg(readable, text, k)
        scores = bm25(index, *ANALYZER.query(text), counts) * is_readable
        ranked = sorted((-score, ids[row], row) for row, score in enumerate(scores.tolist()) if score)
        best = [row for *_, row in ranked[:k]]
        assert top["address"].tolist() == best + [NO_ROW] * (k - len(best))
        assert (top["score"][: len(best)] / BM25_UNIT).tolist() == scores[best].tolist()


def test_common_words_do_not_make_the_lexical_leg_score_most_rows(batch, lexical_leg):
    readable = row_set(np.ones(ROWS, bool), batch.postings(ANALYZER).lengths)
    _, scored = lexical_leg(readable, "w0 w1 w2 w5 w9 w30 w70 w300", K)
    assert K <= scored < ROWS / 20


def test_the_lexical_leg_counts_a_term_once_for_each_mask(batch, lexical_leg):
    readable = row_set(np.ones(ROWS, bool), batch.postings(ANALYZER).lengths)
    first, _ = lexical_leg(readable, "w1", K)
    (term,), _ = ANALYZER.query("w1")
    doc_freq = np.count_nonzero(bm25(batch.postings(ANALYZER), *ANALYZER.query("w1")))
    assert readable.doc_freqs.tolist() == [[term ^ doc_freq, doc_freq]]

    readable.doc_freqs[0] = term ^ 1, 1
    assert (lexical_leg(readable, "w1", K)[0]["score"] > first["score"]).all()
    readable.doc_freqs[0] = term ^ 1, 2  # as two threads could leave it
    assert lexical_leg(readable, "w1", K)[0].tolist() == first.tolist()
