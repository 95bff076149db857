"""A cap for each document, neighbouring chunks, and rerankers."""

import random
from collections import Counter
from itertools import pairwise

import pytest

import ragward as rw
from ragward.service import indexing
from ragward.stores.memory import MemoryStore
from ragward.testing import FakeEmbedder
from ragward.text.chunking import split
from tests.service.support import ALL, MODES, doc, found, hits, paragraphs
from tests.service.test_ranking import VectorsOnly

LINES = [f"Line w{number} says little." for number in range(12)]
SMALL = {"max_chunk_characters": 25, "chunk_overlap_characters": 0}


def crowd(rag):
    """One document with 300 chunks that beat all others."""
    rag.index("kb", [doc("big", "tax tax tax tax tax tax\n\n" * 300), doc("secret", "tax tax", ["boss"])])
    rag.index("kb", [doc(f"d{n}", f"tax a{n} b{n} c{n} d{n}") for n in range(4)])
    return rag


@pytest.mark.parametrize("mode", MODES)
def test_the_cap_applies_before_the_cut_however_deep_the_other_documents_lie(connect, mode):
    rag = crowd(connect(**SMALL))
    assert found(rag, "tax", mode=mode, distinct=False) == ["big"] * 5
    capped = hits(rag, "tax", mode=mode, max_per_document=2, distinct=False)
    assert [(hit.document_id, hit.chunk_index) for hit in capped[:2]] == [("big", 0), ("big", 1)]
    assert sorted(Counter(hit.document_id for hit in capped).values()) == [1, 1, 1, 2]
    everything = found(rag, "tax", mode=mode, max_per_document=1, top_k=50)
    assert sorted(everything) == ["big", "d0", "d1", "d2", "d3"]
    assert found(rag, "tax", ["stranger"], mode=mode, max_per_document=1) == []


@pytest.mark.parametrize(("chunks", "expected"), [(9_999, ["big", "d0"]), (10_000, ["big"])])
def test_the_cap_looks_at_no_more_than_ten_thousand_chunks(connect, chunks, expected):
    rag = connect(max_chunk_characters=12, chunk_overlap_characters=0)
    assert (
        rag.index("kb", [doc("big", "tax tax tax\n" * chunks), doc("d0", "tax law act")]).chunks == chunks + 1
    )
    assert found(rag, "tax", mode="lexical", max_per_document=1) == expected


def test_the_options_work_on_a_store_with_vectors_alone():
    with rw.Rag(VectorsOnly(), FakeEmbedder(), rw.Options(**SMALL)) as rag, rw.context(tenant="acme"):
        result = hits(crowd(rag), "tax", max_per_document=1, neighbours=1, reranker=ByLength())
    assert sorted(hit.document_id for hit in result) == ["big", "d0", "d1", "d2", "d3"]
    assert result[0].text.count("tax") == 12


@pytest.mark.parametrize("make_store", [MemoryStore, VectorsOnly])
def test_neighbours_are_the_chunks_that_another_chunker_stored(make_store, monkeypatch):
    """The record's settings would give other chunks, and most neighbours lie deep in a search."""
    lines = [f"Line w{number} says little." for number in range(600)]
    with rw.Rag(make_store(), FakeEmbedder()) as rag, rw.context(tenant="acme"):
        with monkeypatch.context() as patch:
            patch.setattr(indexing, "split", lambda content, *_: split(content, 25, 0))
            rag.index("kb", [doc("a", "\n".join(lines))])
        for at in (0, 300, 599):
            (hit,) = hits(rag, lines[at], mode="vector", top_k=1, neighbours=3)
            assert hit.text == "\n".join(lines[max(at - 3, 0) : at + 4])


def test_hits_widen_and_those_that_meet_become_the_best_of_them(connect):
    rag = connect(**SMALL)
    rag.index("kb", [doc("a", "\n".join(LINES))])
    query = "w0 w5 w8 w8"
    narrow = hits(rag, query, mode="lexical")
    result = rag.search("kb", query, principals=ALL, mode="lexical", neighbours=1)
    assert [hit.text for hit in result.hits] == ["\n".join(LINES[4:10]), "\n".join(LINES[:2])]
    assert [hit.citation for hit in result.hits] == ["a, lines 5-10", "a, lines 1-2"]
    assert [(hit.id, hit.score) for hit in result.hits] == [(hit.id, hit.score) for hit in narrow[:2]]
    assert [result.context.count(line) for line in LINES] == [1, 1, 0, 0, 1, 1, 1, 1, 1, 1, 0, 0]


def test_widened_hits_share_no_text_however_far_chunks_overlap(connect):
    rag = connect(max_chunk_characters=40, chunk_overlap_characters=32)
    rag.index("kb", [doc("a", " ".join(f"w{number}" for number in range(100, 200)))])
    for other in range(121, 150):
        result = hits(rag, f"w120 w{other}", mode="lexical", top_k=20, neighbours=1)
        spans = sorted((hit.start, hit.end) for hit in result)
        assert all(one[1] <= next[0] for one, next in pairwise(spans))
    assert len(spans) == 2


@pytest.mark.parametrize("max_tokens", [None, 20])
def test_neighbours_are_the_stored_chunks_whatever_the_options_are_now(connect, max_tokens):
    embedder, text = FakeEmbedder(max_tokens=max_tokens), "é\n\n".join(paragraphs(9))
    connect(embedder, max_chunk_characters=200, chunk_overlap_characters=40).index(
        "kb", [doc("a", text, title="T t")]
    )
    rag, chance = connect(embedder), random.Random(0)
    chunks = sorted(hits(rag, "any", mode="vector", top_k=50), key=lambda hit: hit.chunk_index)
    assert 10 < len(chunks) < 50
    for chunk in chunks:
        reach = chance.randint(1, 3)
        (hit,) = hits(rag, chunk.text, mode="lexical", top_k=1, neighbours=reach)
        around = chunks[max(hit.chunk_index - reach, 0) : hit.chunk_index + reach + 1]
        assert (hit.start, hit.end) == (around[0].start, max(each.end for each in around))
        assert hit.text == text[hit.start : hit.end]


@pytest.mark.parametrize(
    "change",
    [
        lambda rag: rag.index("kb", [doc("a", "\n".join(LINES).upper())]),
        lambda rag: rag.update("kb", ["a"], principals=["boss"]),
        lambda rag: rag.delete("kb", ["a"]),
    ],
    ids=["replaced", "revoked", "deleted"],
)
@pytest.mark.parametrize("before", ["get", "spans"])
def test_a_document_that_changes_during_the_search_is_not_widened(change, before):
    def racing(self, request):
        change(rag)
        return getattr(MemoryStore, before)(self, request)

    Racing = type("Racing", (MemoryStore,), {before: racing})

    with rw.Rag(Racing(), FakeEmbedder(), rw.Options(**SMALL)) as rag, rw.context(tenant="acme"):
        rag.index("kb", [doc("a", "\n".join(LINES))])
        assert [hit.text for hit in hits(rag, "w5", mode="lexical", neighbours=2)] == [LINES[5]]


class ByLength:
    def __init__(self, answer=lambda texts: map(len, texts)):
        self.answer, self.seen = answer, []

    def score(self, query, texts):
        self.seen += texts
        return self.answer(texts)


@pytest.mark.parametrize("mode", MODES)
def test_a_reranker_orders_readable_candidates_beyond_the_cut(rag, mode):
    rag.index("kb", [doc(f"d{n}", "tax" + " filler" * n, title="T") for n in range(8)])
    rag.index("kb", [doc("secret", "tax secret" * 50, ["boss"])])
    reranker = ByLength()
    result = rag.search("kb", "tax", principals=ALL, mode=mode, top_k=2, reranker=reranker)
    assert [(hit.document_id, hit.score) for hit in result.hits] == [("d7", 54), ("d6", 47)]
    assert sorted(reranker.seen) == ["T\ntax" + " filler" * n for n in range(8)]
    assert "rerank" in result.timings


@pytest.mark.parametrize("answer", [lambda _: [], lambda _: [float("nan")], lambda _: ["x"], lambda _: 1 / 0])
def test_a_faulty_reranker_is_an_error(rag, answer):
    rag.index("kb", [doc("a")])
    with pytest.raises(rw.EmbeddingError, match="reranker"):
        hits(rag, "text", reranker=ByLength(answer))


@pytest.mark.parametrize(
    "bad",
    [
        {"max_per_document": 0},
        {"neighbours": -1},
        {"neighbours": 101},
        {"neighbours": "1"},
        {"reranker": "x"},
    ],
)
def test_bad_options_are_refused(rag, bad):
    with pytest.raises(rw.InvalidInputError, match=next(iter(bad))):
        hits(rag, "text", **bad)


def test_a_passage_that_is_widened_past_its_heading_is_not_labelled_with_it(connect):
    rag = connect(max_chunk_characters=70, chunk_overlap_characters=0)
    text = "# Path\n\nPaths name the files and folders of a disk.\n\n"
    text += "## `join`\n\nIt joins all of the given pieces.\n\n"
    rag.index("kb", [doc("a", text + "## `sep`\n\nIt is the separator of the platform.")])

    def section(**arguments):
        return hits(rag, "separator", mode="lexical", top_k=1, **arguments)[0].section

    assert (section(), section(neighbours=1)) == (("Path", "sep"), ("Path",))
