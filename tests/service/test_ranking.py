"""Scores against their textbook formulas, and a store that has nothing but vectors."""

import math
import random
from statistics import fmean

import pytest

import ragward as rw
from ragward.embedders.choosing import DEFAULT_MODEL
from ragward.stores.memory import MemoryStore
from ragward.testing import FakeEmbedder
from tests.service.support import counts, doc, found, hits

WORDS = ["red", "green", "blue", "fox", "cat", "dog", "run", "jump", "tax", "law"]  # their own stems
QUERIES = ["fox", "red law law", "tax dog unknown", "unknown"]
DEPTH = 12
_chance = random.Random(3)
TEXTS = {
    f"d{n:03}": " ".join(_chance.choices(WORDS, range(10, 0, -1), k=_chance.randint(1, 20)))
    for n in range(150)
}


def bm25(texts, query, k1=1.2, b=0.75):
    rows = {id: text.split() for id, text in texts.items()}
    mean_length = fmean(map(len, rows.values()))
    scores = dict.fromkeys(rows, 0.0)
    for term in query.split():
        holders = sum(term in row for row in rows.values())
        idf = math.log(1 + (len(rows) - holders + 0.5) / (holders + 0.5))
        for id, row in rows.items():
            tf = row.count(term)
            scores[id] += idf * tf * (k1 + 1) / (tf + k1 * (1 - b + b * len(row) / mean_length))
    return scores


def cosines(query):
    wanted, *vectors = FakeEmbedder().embed([query, *TEXTS.values()], "query").tolist()
    return {
        id: math.fsum(x * y for x, y in zip(vector, wanted, strict=True))
        for id, vector in zip(TEXTS, vectors, strict=True)
    }


def best(scores, count, above=-math.inf):
    return sorted((id for id in scores if scores[id] > above), key=lambda id: (-scores[id], id))[:count]


def rrf(*rankings):
    ids = {id for ranking in rankings for id in ranking}
    return {id: sum(1 / (61 + ranking.index(id)) for ranking in rankings if id in ranking) for id in ids}


def auto(query, near, matches, ids, scale=3.5):
    mean, weight = fmean(near[id] for id in ids), scale * math.sqrt(len(query)) * 1.02
    return {id: matches[id] + weight * (near[id] - mean) / (1 - mean) for id in ids}


def assert_ranked(result, scores, above=-math.inf):
    expected = best(scores, 10, above)
    assert [hit.document_id for hit in result] == expected
    assert [hit.score for hit in result] == pytest.approx([scores[id] for id in expected], abs=1e-5)


def fill(rag):
    rag.index("kb", [doc(id, text) for id, text in TEXTS.items()])
    rag.index("kb", [doc("hidden", "fox law " * 40, ["boss"])])
    return rag


@pytest.mark.parametrize("query", QUERIES)
def test_each_mode_and_fusion_follows_its_formula(connect, query):
    rag = fill(connect(max_candidates=DEPTH))
    near, matches = cosines(query), bm25(TEXTS, query)
    assert_ranked(hits(rag, query, top_k=10, mode="vector"), near)
    assert_ranked(hits(rag, query, top_k=10, mode="lexical"), matches, above=0)

    legs = best(near, DEPTH), best(matches, DEPTH, above=0)
    assert_ranked(hits(rag, query, top_k=10, fusion="rrf"), rrf(*legs))

    fused = hits(rag, query, top_k=10)
    assert_ranked(fused, auto(query, near, matches, {*legs[0], *legs[1]}))
    for hit in fused:
        expected = near[hit.document_id], matches[hit.document_id]
        assert (hit.similarity, hit.lexical_score) == pytest.approx(expected, abs=1e-6)


def test_the_default_model_has_a_fusion_weight_of_its_own(connect):
    embedder = FakeEmbedder()
    embedder.identity = f"{DEFAULT_MODEL.partition('/')[2]} float32"
    rag, query = fill(connect(embedder, max_candidates=DEPTH)), "red law law"
    near, matches = cosines(query), bm25(TEXTS, query)
    ids = {*best(near, DEPTH), *best(matches, DEPTH, above=0)}
    assert_ranked(hits(rag, query, top_k=10), auto(query, near, matches, ids, scale=5))


class VectorsOnly:
    """The least that an adapter provides."""

    lexical = False

    def __init__(self):
        self._inner = MemoryStore()
        required = (
            "collection ensure_collection collections lookup replace update delete get scan erase close"
        )
        for name in required.split():
            setattr(self, name, getattr(self._inner, name))

    def search(self, request):
        assert request.text is None
        return self._inner.search(request)


@pytest.fixture
def plain():
    options = rw.Options(max_candidates=DEPTH)
    with rw.Rag(VectorsOnly(), FakeEmbedder(), options) as rag, rw.context(tenant="acme"):
        yield fill(rag)


@pytest.mark.parametrize("query", QUERIES)
def test_without_a_lexical_leg_hybrid_fuses_bm25_of_the_candidates_by_rank(plain, query):
    nearest = best(cosines(query), DEPTH)
    matches = bm25({id: TEXTS[id] for id in nearest}, query)
    result = hits(plain, query, top_k=10)
    assert_ranked(result, rrf(nearest, best(matches, DEPTH, above=0)))
    expected = [matches[hit.document_id] for hit in result]
    assert [hit.lexical_score for hit in result] == pytest.approx(expected, abs=1e-6)
    assert found(plain, query, ["stranger"]) == []


def test_without_a_lexical_leg_lexical_mode_raises(plain):
    with pytest.raises(rw.InvalidInputError, match="no lexical index"):
        hits(plain, "fox", mode="lexical")


def test_the_optional_capabilities_may_be_missing(plain):
    assert counts(plain.index("kb", [doc("copy", TEXTS["d000"])])) == {
        "indexed": 1,
        "chunks": 1,
        "embedded": 1,
    }
    plain.compact("kb")
    assert found(plain, TEXTS["d000"], mode="vector", distinct=False)[:2] == ["copy", "d000"]
    with pytest.raises(rw.StoreError, match="verify"):
        plain.verify()
