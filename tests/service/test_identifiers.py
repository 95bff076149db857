"""A chunk that holds a rare identifier of the query comes first in default hybrid search."""

import pytest

import ragward as rw
from ragward.stores.memory import MemoryStore
from ragward.testing import FakeEmbedder
from ragward.text.identifiers import find_identifiers
from tests.service.support import ByCosine, doc, found, hits, paragraphs

IDENTIFIERS = (
    "E-4410 4410 0x80070005 CVE-2021-44228 v2.4.1 10.0.0.7 max_size getUserById ENOSPC a7f3c9 7731/B "
    "--no-verify 08000 north.sales@example.org /etc/hosts.allow ТК-77 ＸＫ－４２"
)


@pytest.mark.parametrize("word", IDENTIFIERS.split())
def test_a_word_that_is_not_prose_is_an_identifier(word):
    for query in (f"What is {word} for?", f"({word})", f"{word}'s use", f"错误{word}是什么？"):
        assert [each.word for each in find_identifiers(query, "english")] == [word]


@pytest.mark.parametrize(
    "query",
    [
        "Can I take 3 weeks off, and/or a 30-day self-funded leave in 2024?",
        "Is the cap 1/2 of $500, or 1,250 euros on the 21st?",
        "Do U.S. or EU-based labs ship mRNAs, e.g. to NASA?",
        "WHAT IS THE HOTEL CAP",
        "Müller-Lüdenscheidt fragt: Größe?",
        "छुट्टी की नीति क्या है।",
        "出差需要提交发票吗？",
    ],
)
def test_prose_has_none(query):
    assert find_identifiers(query, "english") == []


@pytest.mark.parametrize("word", ["--no-verify", "node.js", "getUser", "ENOSPC"])
def test_an_identifier_of_letters_alone_is_found_in_a_plain_sentence(word):
    assert [
        each.word for each in find_identifiers(f"Well, I can't re-run it. Is {word} gone?", "english")
    ] == [word]


def test_codes_in_a_list_are_identifiers_each():
    assert [each.word for each in find_identifiers("E-4410,E-4411", "english")] == ["E-4410", "E-4411"]


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("approval for an event with 150 people", "nearest"),
        ("error 150 when saving", "code"),
        ("error 1040 when saving", "longer code"),
    ],
)
def test_a_short_number_counts_only_with_the_word_beside_it(connect, query, first):
    rag = connect(ByCosine())
    others = [doc("seats", "The canteen seats 150. 0.0"), doc("nearest", "approval when saving 0.99")]
    rag.index("kb", [*others, doc("code", "Error 150 is fatal. 0.0"), doc("longer code", "Error 1040 0.0")])
    assert found(rag, query)[0] == first


def test_more_identifiers_come_before_fewer_and_a_common_one_counts_for_nothing(connect):
    rag = connect(ByCosine())
    common = [doc(f"common{n}", f"ENOENT h{n} 0.1") for n in range(11)]
    rare = [doc("both", "XK-42 max_size -0.9"), doc("one", "max_size 0.0")]
    rag.index("kb", [doc("nearest", "some 0.99"), *common, *rare])
    assert found(rag, "ENOENT XK-42 max_size")[:3] == ["both", "one", "nearest"]
    assert found(rag, "ENOENT XK-42 max_size", mode="vector")[0] == "nearest"


def test_an_identifier_is_found_behind_many_chunks_that_match_the_other_words(rag):
    words = "washer drum refuses draining after every rinse cycle"
    rag.index("kb", [doc(f"filler{n}", text) for n, text in enumerate(paragraphs(400))])
    rag.index("kb", [doc(f"near{n}", f"{words} n{n}") for n in range(30)])
    rag.index("kb", [doc("holder", f"See E-4410. {paragraphs(1, 7)[0]}")])
    assert "holder" not in found(rag, f"{words} E-4410", mode="lexical", top_k=30)
    most = hits(rag, f"{words} E-4410", top_k=50)
    assert most[0].document_id == "holder"
    assert hits(rag, f"{words} E-4410") == most[:5]
    assert found(rag, f"{words} E-9999")[0].startswith("near")


def test_the_embedded_index_agrees_with_the_passages_themselves(tmp_path):
    texts = [f"{text} " + "COMMON " * (n % 3) for n, text in enumerate(paragraphs(300))]
    stores = rw.connect(tmp_path, embedder=FakeEmbedder()), rw.Rag(MemoryStore(), FakeEmbedder())
    with stores[0] as embedded, stores[1] as memory, rw.context(tenant="acme"):
        for rag in stores:
            for part in (range(200), range(200, 300)):
                rag.index("kb", [doc(str(n), texts[n], [rw.TENANT if n % 7 else "boss"]) for n in part])
        for n in range(0, 280, 20):
            query = " ".join([*texts[n].split()[:2], texts[n + 11].split()[0], "COMMON"])
            assert found(embedded, query, exact=True, top_k=10) == found(memory, query, exact=True, top_k=10)
