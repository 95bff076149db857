"""A collection's language, and models that cannot read its script."""

import numpy as np
import pytest

import ragward as rw
from ragward.text.scripts import coverage
from tests.service.support import ByCosine, Scripted, doc, found, hits

CHINESE = ["出差需要提交发票", "年假按工龄计算", "型号XK-42停产"]


def test_a_collection_keeps_its_language_and_refuses_another(connect):
    connect().index("kb", [doc("a", "Die Häuser")], language="german")
    rag = connect()
    rag.index("kb", [doc("b", "Zwei Häusern")])
    assert found(rag, "Haus", mode="lexical") == ["a", "b"]
    with pytest.raises(rw.InvalidInputError, match="stems german, not french"):
        rag.index("kb", [], language="french")


def test_reindexing_changes_the_language(rag):
    rag.index("old", [doc("a", "Die Häuser")])
    rag.reindex("old", "kb", language="german")
    assert found(rag, "Haus", mode="lexical") == ["a"]


def test_an_unknown_language_founds_no_collection(rag):
    with pytest.raises(rw.InvalidInputError, match="english"):
        rag.index("kb", [], language="klingon")
    with pytest.raises(rw.CollectionNotFoundError):
        hits(rag, "text")


@pytest.mark.parametrize(
    ("text", "scripts", "share"),
    [
        ("it’s ＸＫ-42 — 😀", [], 1),
        ("発票", [], 0),
        ("発票", ["cjk"], 1),
        ("nginx прокси", [], 5 / 11),
        ("nasıl yap", [], 3 / 8),
        ("nasıl yap", ["accented"], 1),
        ("…", [], 1),
    ],
)
def test_a_word_is_readable_if_all_its_letters_are(text, scripts, share):
    assert coverage(text, scripts) == pytest.approx(share)


@pytest.mark.parametrize(("scripts", "first"), [([], "words"), (["cyrillic"], "near"), (None, "near")])
def test_the_vector_leg_yields_when_the_model_cannot_read_the_query(connect, scripts, first):
    embedder = ByCosine()
    embedder.scripts = scripts
    rag = connect(embedder)
    rag.index("kb", [doc("words", "налог 0.1"), doc("near", "отпуск 0.9"), doc("far", "отпуск 0.2")])
    assert found(rag, "налог")[0] == first
    assert found(rag, "зарплата") == ["near", "far", "words"]


def test_a_chance_match_does_not_overrule_a_clear_meaning_but_a_rare_code_does(connect):
    rag = connect(ByCosine())
    others = [doc(f"d{n}", f"{'the' if n % 3 else 'a'} note 0.3") for n in range(40)]
    rag.index("kb", [doc("near", "holiday rules 0.6"), doc("code", "part XK-42 0.3"), *others])
    assert found(rag, "the vacation")[0] == "near"
    assert found(rag, "XK-42")[0] == "code"


def test_a_model_whose_cosines_crowd_together_fuses_the_same(connect):
    rag, cosines = connect(ByCosine()), np.array([0.1, 0.7, 0.4])
    scores = []
    for crowded in (cosines, 0.8 + 0.2 * cosines):
        words = zip(["tax", "law", "tax tax"], crowded, strict=True)
        rag.index("kb", [doc(text, f"{text} {cosine:.3f}") for text, cosine in words])
        scores.append({hit.document_id: hit.score for hit in hits(rag, "tax")})
    assert scores[0] == pytest.approx(scores[1], abs=1e-4)


@pytest.mark.parametrize(
    ("scripts", "texts", "warnings"),
    [
        ([], CHINESE, 1),
        (["cjk"], CHINESE, 0),
        (None, CHINESE, 0),
        ([], ["Mostly English. " * 999, *CHINESE], 0),
    ],
)
def test_a_corpus_that_the_model_cannot_read_gets_one_warning(connect, caplog, scripts, texts, warnings):
    rag = connect(Scripted(scripts=scripts))
    for text in texts:
        rag.index("kb", [doc(text[:9], text)])
    assert sum("cannot read (cjk)" in message for message in caplog.messages) == warnings
