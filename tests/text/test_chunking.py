import random
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings

from ragward.model.errors import InvalidInputError
from ragward.model.options import Options
from ragward.text.chunking import chunk
from ragward.text.cleaning import clean
from tests.text.properties import check_chunking
from tests.text.strategies import prose, sizes_and_overlaps, texts

CODER = "\U0001f469\u200d\U0001f4bb"


def chunked(text, size, overlap=0):
    return chunk([text], Options(max_chunk_characters=size, chunk_overlap_characters=overlap)).to_pydict()


@settings(max_examples=500)
@given(texts(), sizes_and_overlaps())
def test_chunks_match_their_definition_and_keep_the_invariants(texts, size_and_overlap):
    check_chunking(texts, *size_and_overlap)


@pytest.mark.parametrize("language", ["english", "chinese"])
def test_chunks_of_prose_match_their_definition(language):
    check_chunking([prose(random.Random(0), language, 40)], 300, 40)


@pytest.mark.parametrize(
    "alphabet",
    ["\u1100\u1161\u11a8가각", "👩\u200d🏽\u093ea", "🇩\u0301\u0600 \n", "क\u094d\u200d\u200c\u093e"],
    ids=["hangul", "emoji", "flags", "conjuncts"],
)
def test_every_short_sequence_is_cut_between_graphemes(alphabet):
    check_chunking(list(map("".join, product(alphabet, repeat=4))), 3, 1)


def test_rows_are_slices_of_the_cleaned_input():
    inputs = ["\ufeffcafe\u0301 au\r\nlait", " \n", "", "😀 two\0words"]
    rows = chunk(iter(inputs), Options(max_chunk_characters=8, chunk_overlap_characters=0)).to_pylist()
    assert [(row["document"], row["text"]) for row in rows] == [
        (0, "café au"),
        (0, "lait"),
        (3, "😀 two"),
        (3, "words"),
    ]
    assert all(clean(inputs[row["document"]])[row["start"] : row["end"]] == row["text"] for row in rows)


def test_a_large_input_gives_the_rows_of_its_texts_one_by_one():
    large = ["One more sentence. " * count for count in (150_000, 0, 5, 500_000, 7, 100_000)]
    alone = [row | {"document": at} for at, text in enumerate(large) for row in chunk([text]).to_pylist()]
    assert chunk(large).to_pylist() == alone


def test_text_without_spaces_joins_back():
    assert "".join(chunked("报销单据" * 40, 50)["text"]) == "报销单据" * 40


def test_joined_emoji_stay_whole_if_they_fit():
    assert chunked(CODER * 10, 4)["text"] == [CODER] * 10
    assert chunked(CODER * 10, 1)["text"] == list(CODER * 10)


@pytest.mark.parametrize("unit", ["q", "🇩", "\u0301", "#", "."])
def test_a_huge_run_of_one_character_is_cut_at_the_limit(unit):
    count = 10_000 if unit == "q" else 1_000
    assert chunked(unit * 1000 * count, 1000)["start"] == list(range(0, 1000 * count, 1000))


def test_overlap_holds_without_a_separator():
    rows = chunked("0123456789AB", 6, 2)
    assert (rows["start"], rows["end"]) == ([0, 4, 8], [6, 10, 12])


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_repeated_paragraphs_each_have_their_own_start(newline):
    assert chunked(f"Sign here.{newline * 2}" * 3, 12)["start"] == [0, 12, 24]


@pytest.mark.parametrize(
    ("better", "worse"),
    [
        ("\n\n# ", "\n\n"),
        ("\n\nT\n===\n", "\n\n"),
        ("\n\n", ".\n"),
        (".\n", "\n"),
        ("\n", ". "),
        ('?" ', " "),
        ("。」", "，"),
        ("，", "3.14"),
    ],
)
def test_the_stronger_boundary_wins_even_if_it_comes_earlier(better, worse):
    first = chunked("a" * 105 + better + "b" * 100 + worse + "c" * 30, 210)["text"][0]
    assert first == "a" * 105 + better.partition("\n")[0].rstrip()


def test_a_short_chunk_is_better_than_a_broken_word():
    assert chunked("an " + "x" * 19, 20)["text"] == ["an", "x" * 19]


def test_overlap_starts_at_a_word_but_never_reaches_over_a_heading():
    assert chunked("alpha beta gamma\n\nnext part", 22, 8)["text"][1] == "gamma\n\nnext part"
    assert chunked("alpha beta gamma\n\n# Next part", 22, 8)["text"][1] == "# Next part"


@pytest.mark.parametrize("language", ["english", "chinese"])
@pytest.mark.parametrize("paragraphs", [True, False])
def test_boundaries_fall_back_into_step_after_an_edit(language, paragraphs):
    rng = random.Random(0)
    text = prose(rng, language, 3000 if language == "english" else 15000)
    text = text if paragraphs else text.replace("\n\n", " ")
    before = set(chunk([text])["text"].to_pylist())
    changed = []
    for _ in range(60):
        at, length = rng.randrange(len(text)), rng.randint(1, 400)
        edited = text[:at] + rng.choice([text[:length] + text[at:], text[at + length :]])
        changed.append(len(set(chunk([edited])["text"].to_pylist()) - before))
    assert len(before) > 300
    assert np.median(changed) <= 4
    assert np.percentile(changed, 95) <= 10


@pytest.mark.parametrize("texts", ["bare", b"bare", None, 7, ["a", None], [b"a"], ["\udc00"]])
def test_what_is_not_a_list_of_valid_texts_is_refused(texts):
    with pytest.raises(InvalidInputError):
        chunk(texts)


def test_options_of_another_type_are_refused():
    with pytest.raises(InvalidInputError, match="Options"):
        chunk(["a"], {"max_chunk_characters": 5})
