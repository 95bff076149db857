"""Asking for less: an excerpt of a document, a page of the listing, and a smaller context."""

import pytest

import ragward as rw
from ragward.testing import FakeEmbedder

ALL = [rw.TENANT]
TEXT = "Première page.\nIts second line.\n\nThe 😀 third."
THIRD = TEXT.index("The")


@pytest.fixture(scope="module")
def acme():
    slides = [rw.Location(0, "slide", 2), rw.Location(THIRD, "slide", 5)]
    with rw.connect(":memory:", embedder=FakeEmbedder()) as rag:
        documents = [
            rw.Document("pdf", TEXT, principals=ALL, source="a.pdf", pages=[0, THIRD, THIRD], title="A"),
            rw.Document("deck", TEXT, principals=ALL, locations=slides, metadata={"kind": "slides"}),
            rw.Document("plain", TEXT, principals=ALL),
            rw.Document("secret", TEXT, principals=["role:hr"], pages=[0]),
        ]
        rag.tenant("acme").index("kb", documents)
        yield rag.tenant("acme")


@pytest.mark.parametrize(
    ("id", "place", "text", "citation", "pages"),
    [
        ("pdf", {"page": 1}, TEXT[:THIRD], "a.pdf, page 1", 3),
        ("pdf", {"page": 2}, "", "a.pdf, page 2", 3),
        ("pdf", {"page": 3}, "The 😀 third.", "a.pdf, page 3", 3),
        ("pdf", {"start": 3, "end": THIRD + 1}, TEXT[3 : THIRD + 1], "a.pdf, pages 1-3", 3),
        ("deck", {"page": 2}, TEXT[:THIRD], "deck, slide 2", 5),
        ("deck", {"start": THIRD + 6}, "third.", "deck, slide 5", 5),
        ("plain", {"end": 8}, "Première", "plain, line 1", None),
        ("plain", {"start": 15, "end": 10**12}, TEXT[15:], "plain, lines 2-4", None),
    ],
)
def test_an_excerpt_has_its_text_and_citation(acme, id, place, text, citation, pages):
    found = acme.excerpt("kb", id, principals=ALL, **place)
    assert (found.text, found.citation, found.pages, found.length) == (text, citation, pages, len(TEXT))
    assert TEXT[found.start : found.end] == text
    assert found.end <= len(TEXT)


def test_the_span_of_a_hit_is_that_hit(acme):
    hits = acme.search("kb", "third", principals=ALL, distinct=False).hits
    assert len(hits) == 3
    for hit in hits:
        found = vars(acme.excerpt("kb", hit.document_id, principals=ALL, start=hit.start, end=hit.end))
        assert found.keys() - vars(hit).keys() == {"length", "pages"}
        assert all(found[name] == value for name, value in vars(hit).items() if name in found)


@pytest.mark.parametrize(
    ("id", "place", "message"),
    [
        ("pdf", {"page": 4}, "no page 4; its last is 3"),
        ("deck", {"page": 3}, "no page 3"),
        ("plain", {"page": 1}, "it has none"),
        ("pdf", {"page": 0}, "page must"),
        ("pdf", {"page": 1, "end": 5}, "either"),
        ("pdf", {"start": -1}, "start must"),
        ("pdf", {"start": 5, "end": 5}, "end must"),
        ("pdf", {"start": len(TEXT)}, f"has {len(TEXT)} characters"),
    ],
)
def test_a_place_that_is_not_there_is_refused(acme, id, place, message):
    with pytest.raises(rw.InvalidInputError, match=message):
        acme.excerpt("kb", id, principals=ALL, **place)


def test_an_unreadable_document_does_not_tell_its_length(acme):
    for place in {"page": 1}, {"page": 99}, {"start": 10**6}:
        assert acme.excerpt("kb", "secret", principals=ALL, **place) is None


def test_pages_of_the_listing_add_up_to_it(acme):
    whole = acme.documents("kb")
    assert [each.id for each in whole] == ["deck", "pdf", "plain", "secret"]
    assert acme.documents("kb", limit=3) + acme.documents("kb", after="plain", limit=3) == whole
    assert acme.documents("kb", after="p") == whole[1:]
    assert acme.documents("kb", where={"kind": {"$exists": False}}, limit=1) == whole[1:2]
    with pytest.raises(rw.InvalidInputError, match="limit"):
        acme.documents("kb", limit=0)


def test_a_budget_cuts_the_context_and_no_hit(acme):
    asked = {"principals": ALL, "distinct": False}
    full = acme.search("kb", "third", **asked)
    budget = len(full.context) - 100
    cut = acme.search("kb", "third", max_context_characters=budget, **asked)
    assert (cut.hits, cut.truncated, full.truncated) == (full.hits, True, False)
    assert "third" in cut.context
    assert len(cut.context) <= budget
    assert acme.search_many("kb", ["third"], max_context_characters=budget, **asked)[0].context == cut.context
    for unfit in 20, rw.Options().max_context_characters + 1, "many":
        with pytest.raises(rw.InvalidInputError, match="max_context_characters"):
            acme.search("kb", "third", max_context_characters=unfit, **asked)
