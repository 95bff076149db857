import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings, strategies

from ragward.model.errors import InvalidInputError
from ragward.text.analyzer import Analyzer
from ragward.text.column import buffers, from_strings
from tests.text import reference
from tests.text.properties import check_analysis
from tests.text.strategies import texts


def terms(text, language="english"):
    return set(Analyzer(language).query(text)[0].tolist())


@settings(max_examples=200)
@given(texts())
def test_terms_and_postings_match_their_definition(texts):
    check_analysis(texts)


def test_stored_terms_change_only_with_the_version():
    assert Analyzer.version == 2
    assert sum(terms("C++ getUser v2.4.1 a@b.org résumé 發票 إجازة")) == 53946147476928180842
    assert Analyzer().query("Running")[0].tolist() == [6194970109266891043]


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("claims", "Claiming"),
        ("strasse", "Straße"),
        ("lodz oresund dong", "Łódź, Øresund, Đồng"),
        ("cafe", "cafe\u0301"),
        ("zazolc", "ZAŻÓŁĆ"),
        ("istanbul isik", "İSTANBUL ışık"),
        ("книга елка замок", "Книгами, Ёлки, за\u0301мок"),
        ("ΟΔΟΣ ανθρωπος", "οδός ανθρώπων"),
        ("كتاب احمد", "الكِتَـــاب أحمد"),
        ("كتاب فارسي", "کتاب فارسی"),
        ("שלום", "שָׁלוֹם"),
        ("किताब", "यह किताब है।"),
        ("தமிழ்", "இது தமிழ் நூல்"),
        ("servers сервер", "Server и серверы"),
        ("finance", "ﬁn\xadance"),
        ("xk", "ＸＫ"),
        ("ガス", "ｶﾞｽ"),
        ("\u1100\u1161\u11a8", "각도"),
        ("发票", "出差需要提交发票"),
        ("票", "出差需要提交发票"),
        ("XK-42", "型号XK-42停产"),
        ("xk42", "型号XK-42停产"),
        ("maxsize size", "max_size"),
        ("ภาษี", "การเสียภาษีเงินได้"),
        ("pending invoice", "cancelPendingInvoice(id)"),
        ("cancel_pending_invoice cancelpendinginvoice", "api.cancelPendingInvoice"),
        ("http server urls", "HTTPServer getURLs"),
        ("данные", "получитьДанные"),
        ("2.4.1", "v2.4.1rc1"),
        ("nodejs", "a Node.js-based gateway"),
        ("email wifi", "E-mail by Wi\u2011Fi"),
        ("max_size", "config.max_size"),
        ("E-4410", "see E-4410.Then stop"),
        ("c++ c#", "Ｃ＋＋17 or C♯"),
        ("notepad", "Notepad++"),
        ("10.0.0.1", "root@10.0.0.1:8080"),
        ("a.b@example.org", "mailto:A.B@Example.org."),
        ("缴纳电费 这里 干燥 说明 借口", "繳納電費，這裡，乾燥，説明，藉口"),
        ("north south", "north" + "\0" * 12_000 + "south"),
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_a_text_holds_all_terms_of_another_spelling(query, text):
    assert set() < terms(query) <= terms(text)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("天气", "出差需要提交发票"),
        ("й", "и"),
        ("ї", "і"),
        ("ѓ", "г"),
        ("が", "か"),
        ("दिन", "दान"),
        ("क", "किताब"),
        ("3.14", "314"),
        ("C", "C++ C#"),
        ("C++", "C#"),
        ("F#", "F"),
    ],
)
def test_other_words_share_no_term(one, other):
    assert terms(one).isdisjoint(terms(other))


@pytest.mark.parametrize(
    "query", ["", " ", "*", "(++", "\ud800" * 99 + "\u0344", "😀"], ids=lambda q: ascii(q[:3])
)
def test_a_query_without_words_has_no_terms(query):
    assert terms(query) == set()


def test_the_language_selects_the_stemmer():
    assert terms("Häuser", "german") == terms("Haus", "german")
    assert terms("Häuser") != terms("Haus")
    with pytest.raises(InvalidInputError, match="english"):
        Analyzer("klingon")


@pytest.mark.parametrize(
    "language", ["english", "russian", "serbian", "greek", "arabic", "hindi", "turkish", "thai"]
)
def test_each_script_is_stemmed_once_whatever_the_language(language):
    text = "Running книгами Ёлки ѓавол ανθρώπων والكتابات مسؤول किताबें wi-fi_сети IŞIK İl"
    assert terms(text, language) == set(reference.terms(text, language))


@settings(max_examples=200)
@given(strategies.lists(strategies.text("aCé1.-+@:#．", max_size=24), max_size=4))
def test_compounds_match_their_definition(texts):
    check_analysis(texts)


@pytest.mark.parametrize("unit", ["1a.1-", "aaBb1.1a-a@", "a+ ", "1:1.", "发"])
def test_a_text_that_is_dense_in_tokens_is_indexed_whole(unit):
    check_analysis([unit * 200])


def test_a_word_with_two_terms_weighs_no_more_in_a_query():
    assert Analyzer("polish").query("kosztów")[1].tolist() == [0.5, 0.5]


def test_frequencies_stop_at_255_but_lengths_do_not():
    check_analysis(["spam " * 200 + "egg", "spam " * 300])


def test_words_of_any_length_and_position_are_told_apart():
    check_analysis([" " * length + "a" * length + " " + "a" * length + "1_b" for length in range(140)])


def test_plain_words_are_found_like_any_others_at_every_offset():
    sentence = "Plain words (and more), end. Then aHump, 1.5 a.b C++ x# e-mail naïve. (f(x)) 中 a,b ends."
    check_analysis(["a" * length + " " + sentence for length in range(130)])


def test_a_vocabulary_larger_than_the_first_hash_table_is_indexed():
    words = [str(number) for number in range(40_000)]
    data, offsets = buffers(from_strings(words))
    index = Analyzer().postings(data, offsets[:-1], offsets[1:], from_strings([""]), 0 * offsets[1:])
    assert len(index.terms) == len(index.postings) == len(words)
    row_of_term = dict(zip(index.terms.tolist(), (index.postings >> 8).tolist(), strict=True))
    assert all(row_of_term[reference.terms_of(words[row]).pop()] == row for row in range(0, len(words), 97))


def test_a_word_with_a_huge_run_of_marks_is_one_term():
    assert terms("a" + "\u0301\u0323" * 200_000) == terms("a")
    assert len(terms("ｶ" + "\u0301ﾞ" * 200_000)) == 1


def test_threads_get_the_same_terms_while_the_cache_overflows():
    queries = [" ".join(f"w{n}x{word}" for word in range(200)) for n in range(500)]  # 100,000 distinct words
    queries = [query for query in queries for _ in range(2)]
    shared = Analyzer()
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda query: shared.query(query)[0].tolist(), queries))
    assert found[::2] == found[1::2] == [shared.query(query)[0].tolist() for query in queries[::2]]
    assert found[::50] == [sorted(reference.terms(query)) for query in queries[::50]]


def test_the_cache_of_query_words_stops_growing():
    shared = Analyzer()
    shared.query("warm")
    tracemalloc.start()
    try:
        for n in range(300):
            shared.query(" ".join(f"w{n}x{word}" for word in range(1000)))
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 300_000 * 40  # a word takes over 100 bytes
