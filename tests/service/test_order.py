"""A larger `top_k` only adds hits, and copies take one place."""

import random

import pytest

import ragward as rw
from tests.service.support import MODES, ByCosine, doc, found, hits
from tests.service.test_ranking import WORDS, VectorsOnly


class ByChecksum:
    def score(self, query, texts):
        return [sum(text.encode()) % 97 for text in texts]


def fill(rag):
    """Forty documents of six chunks, many of which are copies."""
    chance = random.Random(5)
    texts = [" ".join(chance.choices(WORDS, k=chance.randint(6, 8))) for _ in range(150)]
    rag.index("kb", [doc(f"d{n:02}", "\n\n".join(chance.choices(texts, k=6))) for n in range(40)])
    return rag


SMALL = {"max_chunk_characters": 42, "chunk_overlap_characters": 0, "max_top_k": 120}
VARIANTS = [{}, {"distinct": False}, {"fusion": "rrf"}, {"max_per_document": 1}, {"reranker": ByChecksum()}]


def assert_only_adds_hits(rag, **how):
    for query in ("red law", "tax dog jump green"):
        most = hits(rag, query, top_k=120, exact=True, **how)
        keys = [(-hit.score, hit.document_id, hit.chunk_index) for hit in most]
        assert keys == sorted(set(keys))
        assert len(most) == (40 if "max_per_document" in how else 120)
        for top_k in (5, 11, 51):
            assert hits(rag, query, top_k=top_k, exact=True, **how) == most[:top_k]


@pytest.mark.parametrize("how", VARIANTS)
def test_a_larger_top_k_only_adds_hits(connect, how):
    rag = fill(connect(**SMALL))
    for mode in MODES:
        assert_only_adds_hits(rag, mode=mode, **how)


def test_a_larger_top_k_only_adds_hits_without_a_lexical_leg(embedder):
    with rw.Rag(VectorsOnly(), embedder, rw.Options(**SMALL)) as rag, rw.context(tenant="acme"):
        assert_only_adds_hits(fill(rag))


def test_a_chunk_that_only_deeper_legs_find_waits_for_the_eleventh_place(connect):
    rag = connect(ByCosine())
    near = [doc(f"near{n:02}", f"other 0.9{n:02}") for n in range(20)]
    matching = [doc(f"match{n:02}", f"tax tax -0.9{n:02}") for n in range(20)]
    rag.index("kb", [*near, *matching, doc("both", "tax other 0.899")])
    most = hits(rag, "tax", top_k=50)
    assert most[:10] == hits(rag, "tax", top_k=10)
    assert most[10].document_id == "both"
    assert most[10].score < most[9].score


@pytest.mark.parametrize("mode", MODES)
def test_only_readable_copies_count(rag, mode):
    rag.index("kb", [doc("a", "tax", ["boss"]), doc("b", "tax"), doc("c", "tax"), doc("d", "tax law here")])
    assert found(rag, "tax", mode=mode) == ["b", "d", "c"]
    assert found(rag, "tax", ["boss", rw.TENANT], mode=mode) == ["a", "d", "b", "c"]
    assert found(rag, "tax", mode=mode, top_k=2) == ["b", "d"]
    assert found(rag, "tax", mode=mode, top_k=2, distinct=False) == ["b", "c"]


def test_a_passage_over_its_documents_cap_leaves_the_place_to_its_copy(connect):
    rag = connect(max_chunk_characters=12, chunk_overlap_characters=0)
    rag.index("kb", [doc("a", "tax tax tax\n\ntax law"), doc("b", "tax law"), doc("c", "tax a b c d")])
    assert found(rag, "tax", mode="lexical", max_per_document=1) == ["a", "b", "c"]


def test_copies_follow_what_a_reranker_and_neighbours_make_of_the_rest(rag):
    rag.index("kb", [doc("a", "tax"), doc("b", "tax"), doc("c", "tax law")])
    assert found(rag, "tax", reranker=ByChecksum())[2] == "b"
    assert found(rag, "tax", neighbours=1) == ["a", "c", "b"]
