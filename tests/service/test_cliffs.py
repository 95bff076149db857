"""A cap, neighbours and rare identifiers cost the embedded store what their job needs, with the same hits."""

import tracemalloc

import pytest

import ragward as rw
from ragward.stores.embedded.store import EmbeddedStore
from ragward.stores.memory import MemoryStore
from ragward.testing import FakeEmbedder
from tests.service.support import MODES, doc, hits, paragraphs

SMALL = rw.Options(max_chunk_characters=40, chunk_overlap_characters=10)
MANUAL = "\n".join(f"Tax café w{number} says {'little ' * (number % 3)}here." for number in range(300))
WORDS = "washer drum refuses draining after rinse"


class Counting(EmbeddedStore):
    """Notes the depth of each search, and counts the documents that are read whole."""

    depths, gets = (), 0

    def search(self, request):
        self.depths += (request.depth,)
        return super().search(request)

    def get(self, request):
        self.gets += 1
        return super().get(request)


@pytest.fixture
def compare(tmp_path):
    """Indexes documents, and returns a search that is checked against a store with no shortcuts."""
    store = Counting(tmp_path)
    ours, plain = (rw.Rag(each, FakeEmbedder(), SMALL) for each in (store, MemoryStore()))

    def search(query, **how):
        store.depths, store.gets = (), 0
        found, expected = (hits(rag, query, exact=True, **how) for rag in (ours, plain))
        assert [(hit.id, hit.text, hit.citation) for hit in found] == [
            (hit.id, hit.text, hit.citation) for hit in expected
        ]
        assert [hit.score for hit in found] == pytest.approx([hit.score for hit in expected], abs=1e-3)
        return found, store

    def index(*batches):
        for batch in batches:
            ours.index("kb", batch)
            plain.index("kb", batch)
        return search

    with ours, plain, rw.context(tenant="acme"):
        yield index


@pytest.mark.parametrize("mode", MODES)
def test_a_cap_searches_no_deeper_than_the_last_chunk_that_could_take_a_place(compare, mode):
    search = compare([doc("secret", "tax", ["boss"]), doc("manual", "old")], [doc("manual", MANUAL)])
    for how in {}, {"min_similarity": -0.9}:
        found, store = search("tax w7", mode=mode, max_per_document=2, **how)
        assert (len(found), len(store.depths)) == (2, 1)

    search = compare([doc("far", "Tax, and many other long words, too."), doc("other", "unrelated")])
    found, _ = search("tax w7", mode=mode, max_per_document=1)
    assert len(found) == (2 if mode == "lexical" else 3)


@pytest.mark.parametrize("pages", [None, range(0, len(MANUAL), 5)])
def test_neighbours_read_no_whole_document(compare, pages):
    search = compare([doc("before", "é"), doc("manual", MANUAL, pages=pages and list(pages))])
    for reach in 1, 3:
        found, store = search("w0 w5 w9 w150 w299", mode="lexical", neighbours=reach)
        assert len(found) >= 3
        assert [hit.text for hit in found] == [MANUAL[hit.start : hit.end] for hit in found]
        assert store.gets == 0


def test_the_passages_of_a_document_share_its_pages(tmp_path):
    pages = list(range(0, len(MANUAL), 2))
    with rw.connect(tmp_path, embedder=FakeEmbedder(), options=SMALL) as rag, rw.context(tenant="acme"):
        rag.index(
            "kb", [doc("manual", MANUAL, pages=pages), doc("note", "Tax, and many other long words, too.")]
        )
        hits(rag, "tax", mode="lexical")
        tracemalloc.start()
        try:
            found = hits(rag, "tax café", mode="lexical", max_per_document=1)
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert [hit.document_id for hit in found] == ["manual", "note"]
    assert peak < 300 * len(",".join(map(str, pages))) / 2  # half a copy for each passage


def test_a_rare_identifier_deepens_no_leg(compare):
    fillers = [doc(f"filler{n}", text[:40]) for n, text in enumerate(paragraphs(300))]
    near = [doc(f"near{n}", WORDS, title=f"n{n}") for n in range(40)]
    title = "a long title that says nothing of what the question is about"
    holders = [doc(f"holder{n}", f"See E-4410 x{n}.", title=title) for n in range(2)]
    search = compare([*fillers, holders[0]], [*near, holders[1], doc("secret", "E-4410", ["boss"])])
    found, store = search(f"{WORDS} {WORDS} {WORDS} E-4410")
    assert {hit.document_id for hit in found[:2]} == {"holder0", "holder1"}
    assert store.depths == (20, 11)  # the search, then the identifier alone
