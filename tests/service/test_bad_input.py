"""Bad input gets a typed error that names its cause, and changes nothing."""

import gc
import math
import weakref
from dataclasses import replace

import pytest

import ragward as rw
from ragward.credentials import MemoryCredentials
from ragward.stores.memory import MemoryStore
from ragward.testing import FakeEmbedder
from tests.service.support import ALL, content, doc, stored

BAD_FIELDS = [
    ({"principals": []}, "principals is empty"),
    ({"principals": "role:a"}, "principals must be a list"),
    ({"principals": None}, "principals must be a list"),
    ({"principals": [7]}, "principal must be a string"),
    ({"principals": [["a"]]}, "principal must be a string"),
    ({"principals": [" "]}, "principal must not be blank"),
    ({"principals": ["ragward:admin"]}, "reserved"),
    ({"principals": list("abcde")}, "more than 4"),
    ({"content": None}, "content must be a string"),
    ({"content": b"bytes"}, "content must be a string"),
    ({"content": "x" * 101}, "limit of 100 bytes"),
    ({"content": "é" * 51}, "limit of 100 bytes"),
    ({"content": "ok \ud800"}, "surrogate"),
    ({"title": None}, "title must be a string"),
    ({"title": "x" * 5000}, "title has 5,000"),
    ({"source": "a\0b"}, "source must not contain NUL"),
    ({"version": ""}, "version must not be blank"),
    ({"version": 2}, "version must be a string"),
    ({"sequence": 2**63}, "sequence must be an integer"),
    ({"sequence": True}, "sequence must be an integer"),
    ({"access_sequence": 1.0}, "access_sequence must be an integer"),
    ({"metadata": None}, "metadata must be a mapping"),
    ({"metadata": {1: "x"}}, "key must be a string"),
    ({"metadata": {"k": None}}, "metadata 'k'"),
    ({"metadata": {"k": {"nested": 1}}}, "metadata 'k'"),
    ({"metadata": {"k": math.nan}}, "metadata 'k'"),
    ({"metadata": {"k": [1]}}, "strings only"),
    ({"metadata": {"k": ["x" * 40] * 2}}, "metadata is over the limit"),
    ({"pages": [3, 1]}, "pages must not decrease"),
    ({"pages": [0, 99]}, "offset in pages"),
    ({"pages": "0"}, "pages must be a list"),
]


def test_a_bad_document_is_named_and_its_stored_version_stays(connect):
    rag = connect(max_document_bytes=100, max_principals=4, max_metadata_characters=60)
    rag.index("kb", [doc("a", "old")])
    before = rag.get("kb", "a", principals=ALL)
    for number, (fields, cause) in enumerate(BAD_FIELDS):
        bad = replace(doc("a", "new text"), **fields)
        with pytest.raises(rw.InvalidInputError, match=f"document 'a': .*{cause}") as raised:
            rag.index("kb", [doc("before", str(number)), bad, doc("later")])
        assert (raised.value.report.indexed, raised.value.retryable) == (1, False)
        assert (content(rag, "before"), content(rag, "later")) == (str(number), None)
        assert rag.get("kb", "a", principals=ALL) == before


@pytest.mark.parametrize("bad", [doc(None), doc(7), {"id": "a"}, "text", None])
def test_a_document_without_a_usable_id_is_named_by_its_position(rag, bad):
    (failure,) = rag.index("kb", [doc("a"), bad, doc("b")], on_error="collect").failures
    assert failure.id is None
    assert str(failure.error).startswith("document at position 1: ")
    assert stored(rag) == ["a", "b"]


def test_a_report_does_not_keep_refused_content_alive(connect):
    class Text(str):
        pass

    text = Text("x" * 101)
    alive = weakref.ref(text)
    report = connect(max_document_bytes=100).index("kb", [doc("a", text)], on_error="collect")
    del text
    gc.collect()
    assert (len(report.failures), alive()) == (1, None)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"documents": doc("a")}, "not one Document"),
        ({"documents": "text"}, "not one str"),
        ({"documents": {"a": doc("a")}}, "not one dict"),
        ({"documents": None}, "documents must be"),
        ({"collection": ""}, "collection must not be blank"),
        ({"on_error": "ignore"}, "on_error"),
        ({"progress": True}, "progress"),
    ],
)
def test_bad_arguments_of_index_raise_even_when_collecting(rag, arguments, cause):
    with pytest.raises(rw.InvalidInputError, match=cause) as raised:
        rag.index(**{"collection": "kb", "documents": [doc("a")], "on_error": "collect"} | arguments)
    assert raised.value.report == rw.IndexReport()
    assert rag.collections() == []


BAD_SEARCHES = [
    *(({"query": blank}, "blank") for blank in ("", " \n\t", "\u3000")),
    ({"query": "x" * 8193}, "limit is 8,192"),
    ({"query": None}, "query must be a string"),
    ({"principals": []}, "principals is empty"),
    ({"principals": rw.TENANT}, "must be a list"),
    ({"principals": [rw.TENANT, rw.NOBODY]}, "NOBODY"),
    ({"principals": map(str, range(10**12))}, "more than 4,096"),
    *(({"top_k": bad}, "top_k") for bad in (0, -1, 51, 2.0, True, "5")),
    *(({"min_similarity": bad}, "min_similarity") for bad in (1.1, -2, math.nan, True, "0.5")),
    ({"mode": "semantic"}, "mode"),
    ({"fusion": None}, "fusion"),
    ({"where": "k = 1"}, "where must be a mapping"),
    ({"where": {"k": None}}, "where 'k'"),
    ({"where": {"k": {"$like": 1}}}, "where 'k'"),
    ({"collection": None}, "collection"),
]


def test_a_bad_search_is_refused_also_where_there_is_nothing_to_find():
    with rw.connect(":memory:", embedder=FakeEmbedder()) as rag, rw.context(tenant="acme"):
        rag.index("kb", [])
        for arguments, cause in BAD_SEARCHES:
            with pytest.raises(rw.InvalidInputError, match=cause):
                rag.search(**{"collection": "kb", "query": "text", "principals": ALL} | arguments)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda rag: rag.delete("kb", "a"), "ids must be a list"),
        (lambda rag: rag.delete("kb", ["a", None]), "id must be a string"),
        (lambda rag: rag.delete("kb", ["a"], sequence="1"), "sequence"),
        (lambda rag: rag.update("kb", "a", principals=["x"]), "ids must be a list"),
        (lambda rag: rag.update("kb", ["a"]), "nothing to update"),
        (lambda rag: rag.update("kb", ["a"], principals=[]), "principals is empty"),
        (lambda rag: rag.update("kb", ["a"], principals="x"), "principals must be a list"),
        (lambda rag: rag.update("kb", ["a"], principals=["x"], metadata={"k": b""}), "metadata 'k'"),
        (lambda rag: rag.get("kb", "a", principals=[]), "principals is empty"),
        (lambda rag: rag.get("kb", "a", principals=[rw.NOBODY]), "NOBODY"),
        (lambda rag: rag.get("kb", "\ud800", principals=ALL), "surrogate"),
        (lambda rag: rag.documents("kb", where={"k": None}), "where 'k'"),
    ],
)
def test_bad_arguments_of_the_other_calls_change_nothing(rag, call, cause):
    rag.index("kb", [doc("a")])
    with pytest.raises(rw.InvalidInputError, match=cause):
        call(rag)
    assert content(rag, "a") == "some text"


def test_overlap_must_be_below_the_chunk_size(connect):
    with pytest.raises(rw.InvalidInputError, match="chunk_overlap_characters"):
        connect(max_chunk_characters=120)


@pytest.mark.parametrize(
    ("opening", "cause"),
    [
        (lambda: rw.AsyncRag("kb"), "takes a Rag"),
        (lambda: rw.connect(":memory:", embedder=FakeEmbedder), "must be an object"),
        (lambda: rw.Rag(MemoryStore(), FakeEmbedder), "not a class"),
        (lambda: rw.connect(":memory:", credentials=MemoryCredentials), "not a class"),
        (lambda: rw.connect("dbname=kb password=secret"), "as a URL"),
    ],
)
def test_a_mistake_in_opening_is_named_at_once(opening, cause):
    with pytest.raises(rw.InvalidInputError, match=cause) as caught:
        opening()
    assert "secret" not in str(caught.value)
