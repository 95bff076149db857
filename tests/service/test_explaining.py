"""`explain` gives the verdict of the search itself, and the rule behind it."""

import asyncio
import random

import pytest

import ragward as rw
from ragward.testing import FakeEmbedder
from tests.service.several import GUEST, HELP
from tests.service.support import ALL, MODES, ByCosine, doc, hits, paragraphs

DOCUMENTS = [
    doc("best", "travel claim", metadata={"year": 2024}, version="v2"),
    doc("copy", "travel claim"),
    doc("weak", "a claim for the broken window of the canteen", metadata={"year": 2019}),
    doc("other", "holiday calendar"),
    doc("blank", ""),
    doc("hr", "travel pay", ["role:hr"]),
    doc("closed", "travel ban", [rw.NOBODY]),
    doc("cleared", "travel keys", require=[["cleared", "vetted"]]),
    doc("denied", "travel party", deny=["user:eve"]),
]


def why(rag, id, query="travel claim", principals=(rw.TENANT, "user:eve"), collection="kb", **arguments):
    return rag.explain(collection, query, id, principals=principals, **arguments)


@pytest.mark.parametrize(
    ("id", "arguments", "reason", "rule", "detail"),
    [
        ("best", {}, "returned", None, "hit 1"),
        ("unknown", {}, "missing", None, "no document"),
        ("hr", {}, "unreadable", "principals", "role:hr"),
        ("hr", {"where": {"year": 1}}, "unreadable", "principals", "role:hr"),
        ("closed", {}, "unreadable", "principals", "NOBODY"),
        ("cleared", {}, "unreadable", "require", "vetted"),
        ("denied", {}, "unreadable", "deny", "user:eve"),
        ("weak", {"where": {"year": {"$gte": 2022}}}, "filtered", "where", "'year' is 2019"),
        ("other", {"where": {"$or": [{"year": 1}, {"team": "a"}]}}, "filtered", "where", "'team' is not set"),
        ("best", {"ids": ["weak"]}, "filtered", "ids", "not in ids"),
        ("weak", {"must_contain": ["travel"]}, "filtered", "must_contain", "phrase"),
        ("other", {"mode": "lexical"}, "filtered", "mode", "a word of the query"),
        ("blank", {}, "filtered", "content", "no text"),
        ("weak", {"min_similarity": 0.9}, "below_similarity", "min_similarity", "is 0.9"),
        ("weak", {"top_k": 1}, "outranked", "top_k", "ranks 2, and top_k is 1"),
        ("copy", {"top_k": 2}, "outranked", "distinct", "copy of one in 'best'"),
        ("copy", {"top_k": 2, "distinct": False}, "returned", None, "hit 2"),
    ],
)
def test_each_rule_is_named(rag, id, arguments, reason, rule, detail):
    rag.index("kb", DOCUMENTS)
    found = why(rag, id, **arguments)
    assert (found.id, found.reason, found.rule) == (id, reason, rule)
    assert detail in found.detail
    assert (found.version is None) == (reason == "missing")


@pytest.mark.parametrize("mode", MODES)
def test_rank_and_scores_are_those_of_a_deeper_search(rag, mode):
    texts = paragraphs(40)
    rag.index("kb", [doc(f"d{at}", text) for at, text in enumerate(texts)])
    query = " ".join(random.Random(1).choice(text.split()) for text in texts)
    deep = hits(rag, query, mode=mode, top_k=50)
    for rank in 1, 3, 4, 12, len(deep):
        hit = deep[rank - 1]
        found = why(rag, hit.document_id, query, mode=mode, top_k=3)
        assert (found.reason, found.rank) == ("returned" if rank <= 3 else "outranked", rank)
        assert (found.similarity, found.lexical_score) == (hit.similarity, hit.lexical_score)
        assert (found.chunk_index, found.version) == (hit.chunk_index, hit.version)


def test_a_document_far_down_has_its_cosine_and_no_rank(connect):
    rag = connect(ByCosine())
    rag.index("kb", [doc(f"d{at}", f"text {0.9 - at / 1000}") for at in range(230)])
    found = why(rag, "d229", mode="vector")
    assert (found.reason, found.rule, found.rank) == ("outranked", "top_k", None)
    assert found.similarity == pytest.approx(0.671, abs=1e-3)
    assert why(rag, "d229", None, vector=[1, 0], min_similarity=0.7).reason == "below_similarity"
    assert why(rag, "d120", None, vector=[1, 0]).rank == 121


def test_the_rank_is_the_rerankers(rag):
    class Longest:
        def score(self, query, texts):
            return [len(text) for text in texts]

    rag.index("kb", DOCUMENTS)
    found = why(rag, "best", top_k=1, reranker=Longest())
    assert (found.reason, found.rank, found.score) == ("outranked", 3, len("travel claim"))


def test_a_deleted_document_is_missing(rag):
    rag.index("kb", DOCUMENTS)
    rag.delete("kb", ["best"], sequence=5)
    assert why(rag, "best").reason == "missing"


def test_of_several_collections_the_document_that_got_furthest_is_explained(rag):
    rag.index("kb", DOCUMENTS)
    rag.index("more", [doc("hr", "pay slips", metadata={"year": 2000})])
    found = why(rag, "hr", collection=["kb", "more"], where={"year": 2024})
    assert (found.collection, found.reason) == ("more", "filtered")


@pytest.mark.parametrize("collection", ["live", ["live", "more"]])
def test_an_alias_changes_nothing_but_the_collections_name(rag, collection):
    rag.index("kb", DOCUMENTS)
    rag.index("more", [])
    rag.alias("live", "kb")
    for id in "best", "weak", "copy", "hr":
        found = why(rag, id, collection=collection, top_k=1)
        own = why(rag, id, collection="kb" if collection == "live" else ["kb", "more"], top_k=1)
        assert vars(found) == vars(own) | {"collection": "live"}


def test_a_guest_cannot_tell_an_unreadable_document_from_a_missing_one():
    with rw.connect(":memory:", embedder=FakeEmbedder(), shared={"kb": "vendor"}) as rag:
        rag.tenant("vendor").index("kb", [*HELP, doc("internal", "password", ["admin"])])
        hidden, absent = (
            why(rag.tenant("acme"), id, principals=[*GUEST, "admin"]) for id in ("internal", "x")
        )
        assert vars(hidden) | {"id": "x"} == vars(absent)
        assert why(rag.tenant("acme"), "open", "password", GUEST).reason == "returned"
        assert why(rag.tenant("vendor"), "internal").reason == "unreadable"


def test_it_can_be_awaited_and_checks_its_arguments(rag):
    rag.index("kb", DOCUMENTS)
    assert asyncio.run(rw.AsyncRag(rag).explain("kb", "travel claim", "best", principals=ALL)).rank == 1
    for id, arguments in ("", {}), (7, {}), ("best", {"top_k": 0}), ("best", {"principals": []}):
        with pytest.raises(rw.InvalidInputError):
            why(rag, id, **arguments)


def test_a_document_can_be_named_by_its_cited_source(rag):
    sources = {"/share/pay.md": "pay.md", "rows#1": "rows.csv", "rows#2": "rows.csv", "a": "/share/pay.md"}
    rag.index("kb", [rw.Document(id, "text", principals=["other"], source=at) for id, at in sources.items()])
    for name in "pay.md", "/share/pay.md":  # an id goes before a source
        found = why(rag, name)
        assert (found.id, found.reason) == ("/share/pay.md", "unreadable")
    found = why(rag, "rows.csv")
    assert (found.reason, "2 documents. Name one, such as 'rows#1'" in found.detail) == ("missing", True)
