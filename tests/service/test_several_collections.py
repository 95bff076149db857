"""A list of collections is searched as if it were one."""

import pytest

import ragward as rw
from ragward.factory import open_store
from ragward.service import relevance
from ragward.stores.memory import MemoryStore
from ragward.testing import FakeEmbedder
from tests.service.several import NAMES, assert_alike, check_ranks_as_one_collection, corpus, ranking, split
from tests.service.support import ALL, MODES, Scripted, doc


class WithoutCounts:
    def __init__(self, lexical):
        self.store, self.lexical = MemoryStore(), lexical

    def __getattr__(self, name):
        if name == "count_terms":
            raise AttributeError(name)
        return getattr(self.store, name)


class Shortest:
    def score(self, query, texts):
        return [-len(text) for text in texts]


def places(result):
    return [(hit.collection, hit.document_id, hit.chunk_index) for hit in result.hits]


def test_scores_are_those_of_one_collection_without_the_unreadable_documents(tmp_path):
    check_ranks_as_one_collection(MemoryStore())
    check_ranks_as_one_collection(open_store(tmp_path, None, None))


@pytest.mark.parametrize(
    "how",
    [
        {"fusion": "rrf"},
        {"top_k": 40},
        {"where": {"n": {"$lt": 9}}},
        {"ids": ["d001", "d020", "d021"]},
        {"must_contain": ["worda worda"]},
        {"min_similarity": 0.3, "mode": "lexical"},
        {"reranker": Shortest()},
        {"max_per_document": 1, "neighbours": 1, "exact": True},
    ],
    ids=lambda how: next(iter(how)),
)
def test_each_argument_acts_as_in_one_collection(rag, how):
    split(rag, corpus(40))
    assert_alike(*(ranking(rag, each, "worda wordk", **how) for each in (NAMES, "whole")))


def test_a_small_collection_does_not_lose_because_its_subject_is_common_in_it(rag):
    rag.index("small", [doc(f"s{n}", f"refund refund policy {n}") for n in range(2)])
    rag.index("large", [*corpus(50), doc("aside", "a long aside on many things, of which one is a refund")])
    apart = {name: ranking(rag, name, "refund", mode="lexical")[0][1] for name in NAMES}
    assert apart["small"] < apart["large"]
    assert [each[0] for each in ranking(rag, NAMES, "refund", mode="lexical")] == ["s0", "s1", "aside"]


@pytest.mark.parametrize("store", [MemoryStore, lambda: WithoutCounts(True), lambda: WithoutCounts(False)])
def test_more_hits_keep_their_order_even_where_collections_disagree_on_what_is_rare(store):
    rag = rw.Rag(store(), FakeEmbedder(), rw.Options(max_top_k=200)).tenant("acme")
    # "small" itself puts its 45 pears before its apples, though apples are the rarer overall.
    rag.index("small", [doc(f"s{n}", f"{'pear' if n < 45 else 'apple'} x{n}") for n in range(110)])
    rag.index("large", [doc(f"l{n}", f"pear y{n} z") for n in range(150)])
    for mode in MODES if isinstance(store(), MemoryStore) or store().lexical else MODES[:2]:
        longest = ranking(rag, NAMES, "apple pear", mode=mode, top_k=120)
        assert len({id for id, *_ in longest}) == 120
        assert longest == sorted(longest, key=lambda each: (-each[1], each[0]))
        for top_k in (1, 10, 21, 51):
            assert ranking(rag, NAMES[::-1], "apple pear", mode=mode, top_k=top_k) == longest[:top_k]
        if mode == "lexical":
            assert len({score for id, _, score in longest if id[0] == "s" and int(id[1:]) >= 45}) == 1


@pytest.mark.parametrize("lexical", [True, False])
def test_a_store_that_cannot_count_still_scores_equal_texts_alike(lexical):
    rag = rw.Rag(WithoutCounts(lexical), FakeEmbedder()).tenant("acme")
    rag.index("small", [doc("a", "refund policy")])
    rag.index("large", [*corpus(50), doc("b", "refund policy")])
    first, second, *_ = ranking(rag, NAMES, "refund", distinct=False)
    assert (first[0], second[0], first[2]) == ("a", "b", second[2])
    assert first[2] > 0


def test_documents_with_one_id_stay_apart(connect):
    rag = connect(max_chunk_characters=20, chunk_overlap_characters=0)
    texts = {"a": "Book early.\n\nKeep receipts.\n\nAdd receipts.", "b<": "Pay later.\n\nScan receipts."}
    for name, text in texts.items():
        rag.index(name, [doc("guide", text, version="1")])
    how = {"principals": ALL, "mode": "lexical"}
    result = rag.search(list(texts), "receipts", **how)
    assert places(result) == [("a", "guide", 1), ("a", "guide", 2), ("b<", "guide", 1)]
    assert result.hits[2].id == rag.search("b<", "receipts", **how).hits[0].id != result.hits[0].id
    assert (
        '<passage number="3" collection="b&lt;" citation="guide, line 3">\nScan receipts.' in result.context
    )
    assert len(rag.search(list(texts), "receipts", **how, ids=["guide"], reranker=Shortest()).hits) == 3
    wide = rag.search(list(texts), "receipts", **how, max_per_document=1, neighbours=1)
    assert {hit.collection: hit.text for hit in wide.hits} == texts
    assert all(text in wide.context for text in texts.values())


def test_a_copy_in_another_collection_takes_no_second_place(rag):
    rag.index("a", [doc("x", "travel claim"), doc("y", "a claim of some other kind")])
    rag.index("b", [doc("x", "travel claim")])
    how = {"principals": ALL, "top_k": 3}
    assert places(rag.search(["b", "a"], "travel claim", **how)) == [
        ("a", "x", 0),
        ("a", "y", 0),
        ("b", "x", 0),
    ]
    assert places(rag.search(["b", "a"], "travel claim", **how, distinct=False))[1] == ("b", "x", 0)


def test_a_rare_identifier_comes_first_from_any_collection(rag):
    rag.index("large", [doc(f"l{n}", f"printer error paper jam {n}") for n in range(60)])
    rag.index("small", [doc("code", "E-4410 is in the table of the appendix, among many others")])
    assert ranking(rag, NAMES, "printer error paper jam E-4410")[0][0] == "code"


def test_each_collection_keeps_its_language(rag):
    rag.index("english", [doc("e", "running dogs")])
    rag.index("german", [doc("g", "die Häuser")], language="german")
    assert {id for id, *_ in ranking(rag, ["english", "german"], "runs Haus", mode="lexical")} == {"e", "g"}


def test_relevance_is_judged_over_all_collections(rag, embedder, monkeypatch):
    calibration = relevance.Calibration(0, 0.1, 0.4, 0.04, threshold=0.8, vector_threshold=0.8)
    monkeypatch.setitem(relevance.CALIBRATIONS, embedder.identity, calibration)
    split(rag, [doc("refund", "refund policy"), *corpus(30)])
    verdicts = [rag.search(each, "refund policy", principals=ALL).relevant for each in (NAMES, "large")]
    assert verdicts == [True, False]
    result = rag.search(NAMES, "zebra stripes", principals=ALL)
    assert (result.relevant, result.context.count("Nothing relevant")) == (False, 1)


def test_the_query_is_embedded_once(connect):
    calls = []
    rag = connect(Scripted(lambda texts, vectors: calls.append(texts) or vectors))
    split(rag, corpus(6))
    rag.search([*NAMES, "whole"], "the query", principals=ALL)
    assert calls.count(["the query"]) == 1


def test_a_list_of_one_is_that_collection_and_an_empty_collection_adds_nothing(rag):
    split(rag, corpus(10))
    rag.index("empty", [])
    alone, listed = (rag.search(each, "worda", principals=ALL) for each in ("large", ("large", "large")))
    assert (listed.hits, listed.context) == (alone.hits, alone.context)
    assert (alone.hits[0].collection, "collection=" in alone.context) == ("large", False)
    assert_alike(ranking(rag, ["empty", "large"], "worda"), ranking(rag, "large", "worda"))
    assert ranking(rag, NAMES, "worda", principals=["stranger"]) == []


def test_bad_lists_are_refused(connect):
    rag = connect()
    rag.index("kb", [doc("a")])
    connect(FakeEmbedder(8)).index("other", [doc("a")])
    for mode in MODES:
        with pytest.raises(
            rw.InvalidInputError, match="'kb' and 'other' were built with different embedders"
        ):
            ranking(rag, ["kb", "other"], "text", mode=mode)
    with pytest.raises(rw.CollectionNotFoundError, match="missing"):
        ranking(rag, ["kb", "missing"], "text")
    for bad in ([], ["kb", None], ["kb", ""], [["kb"]], {"kb": "vendor"}, ["kb"] * 33, None, b"kb"):
        with pytest.raises(rw.InvalidInputError):
            ranking(rag, bad, "text")
