"""`must_contain` as a filter."""

import pytest

import ragward as rw
from ragward.text.phrases import phrase_test
from tests.service.support import MODES, doc, found, hits, paragraphs


@pytest.mark.parametrize(
    ("phrase", "text", "expected"),
    [
        ("straße", "HAUPTSTRASSE 1", True),
        ("ｶﾞｲﾄﾞ", "ユーザーガイドを読む", True),
        ("提交发票", "出差需要提交发票。", True),
        ("ΟΔΟΣ", "η οδος μας", True),
        (" net  30 ", "Net\u00a030 days", True),
        ("a.c (x", "a.c (x)", True),
        ("a.c", "abc", False),
        ("cafe", "café", False),
        ("net 30", "net30", False),
    ],
)
def test_a_phrase_is_folded_in_case_width_and_white_space_alone(phrase, text, expected):
    assert phrase_test([phrase])(text) is expected


@pytest.mark.parametrize("mode", MODES)
def test_the_hits_are_the_best_with_the_phrase_and_keep_their_scores(connect, mode):
    rag = connect(max_top_k=700)
    texts = [f"tax {text}" + " Net 30" * (n % 97 == 0) for n, text in enumerate(paragraphs(700))]
    for part in (range(400), range(400, 700)):
        rag.index("kb", [doc(str(n), texts[n], [rw.TENANT if n != 97 else "boss"]) for n in part])
    everything = [hit for hit in hits(rag, "tax", mode=mode, top_k=700, exact=True) if "Net 30" in hit.text]
    filtered = hits(rag, "tax", mode=mode, top_k=10, must_contain=["net 30"])
    assert len(filtered) == 7

    def legs(found):
        by_id = [(hit.id, hit.similarity, hit.lexical_score) for hit in found]
        return sorted(by_id) if mode == "hybrid" else by_id

    assert legs(filtered) == legs(everything)


def test_no_phrases_are_no_filter(rag):
    rag.index("kb", [doc("a")])
    assert found(rag, "text", must_contain=[]) == ["a"]


@pytest.mark.parametrize("bad", ["text", [""], [" \n"], ["\0"], [1], [None], ["\ud800"], ["a"] * 33, 5])
def test_bad_phrases_are_refused(rag, bad):
    rag.index("kb", [doc("a")])
    with pytest.raises(rw.InvalidInputError, match="must_contain"):
        hits(rag, "text", must_contain=bad)
