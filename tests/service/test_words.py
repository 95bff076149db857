"""Which spellings of a word find which, in a lexical search."""

import pytest

import ragward as rw
from tests.service.support import doc, found, hits

LANGUAGES = ["Written in C.", "Written in C++.", "Written in C#.", "Written in F#.", "Written in F."]
VERSIONS = ["Release v2.4.1 is out.", "Release v1.4.2 is out.", "Get tool-4.1.2.tar.gz", "Python3.11", "11.3"]
ADDRESSES = [
    "Ask north.sales@example.org at any time of the day.",
    "sales@north.example.org",
    "northsales@example.org",
    "The gateway listens on 10.0.1.2:8080 and on fe80::1:2.",
    "10.0.2.1 fe80::2:1",
]


@pytest.mark.parametrize(
    ("texts", "queries"),
    [
        (LANGUAGES, {"C": 0, "c++": 1, "C#": 2, "F#": 3}),
        (["Blood type A", "Blood type A+ only"], {"A+": 1, "type A": 0}),
        (["cancelPendingInvoice(id)", "Cancel a pending invoice."], {"cancelPendingInvoice": 0}),
        (["function cancelPendingInvoice(id)", "An invoice."], {"pending invoices": 0}),
        (VERSIONS, {"2.4.1": 0, "v1.4.2": 1, "V4.1.2": 2, "3.11": 3}),
        (["It runs on Node.js.", "A node runs JS."], {"nodejs": 0, "Node.js": 0, "NodeJS": 0}),
        (["It runs on nodejs and wifi.", "Other"], {"Node.js": 0, "Wi-Fi": 0}),
        (ADDRESSES, {"north.sales@example.org": 0, "10.0.1.2": 3, "fe80::1:2": 3, "fe80::2:1": 4}),
        (["請於月底前繳納電費。", "軟件的費用", "员工离职须办理手续。"], {"缴纳电费": 0, "離職": 2}),
    ],
)
def test_each_query_puts_its_text_first(rag, texts, queries):
    rag.index("kb", [doc(str(number), text) for number, text in enumerate(texts)])
    for query, number in queries.items():
        first, *rest = hits(rag, query, mode="lexical")
        assert first.document_id == str(number), query
        assert all(hit.score < first.score for hit in rest), query


@pytest.mark.parametrize(
    ("language", "text", "queries"),
    [
        ("polish", "Zwrot kosztów", ["koszty", "kosztów", "kosztow"]),
        ("polish", "Zwrot kosztow", ["kosztów"]),
        ("french", "Demandes refusées", ["refuser", "refusé", "refusees"]),
        ("spanish", "La información", ["informaciones", "informacion"]),
        ("turkish", "KİTAPLARIMIZ", ["kitap", "kitaplarimiz"]),
        ("english", "A résumé", ["resume", "résumés"]),
        ("arabic", "طلب الإجازة", ["الاجازه", "اجازة"]),
        ("arabic", "طلب الاجازه", ["الإجازة"]),
        ("english", "إلى المستشفى", ["المستشفي", "الي"]),
        ("arabic", "المصرى", ["المصري"]),
        ("vietnamese", "Hóa đơn", ["don", "hoá"]),
        ("chinese", "提交發票", ["发票"]),
    ],
)
def test_endings_and_everyday_spellings_match(rag, language, text, queries):
    rag.index("kb", [doc("a", text), doc("b", "other")], language=language)
    assert {query: found(rag, query, mode="lexical") for query in queries} == {
        query: ["a"] for query in queries
    }


@pytest.mark.parametrize("language", ["none", "japanese", "thai", "ukrainian", "slovak", "bengali"])
def test_a_language_without_a_stemmer_is_kept_and_stems_nothing(connect, language):
    connect().index("kb", [doc("a", "Running книгами")], language=language)
    rag = connect()
    assert rag.language("kb") == language
    assert (found(rag, "RUNNING", mode="lexical"), found(rag, "run книга", mode="lexical")) == (["a"], [])


@pytest.mark.parametrize("language", ["englsh", "German", "de", "", 7])
def test_what_names_no_language_is_refused(rag, language):
    with pytest.raises(rw.InvalidInputError, match="or none"):
        rag.index("kb", [], language=language)
