import random
import unicodedata
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ragward.model.errors import InvalidInputError
from ragward.text.cleaning import NORMALISED_PIECE_BYTES, clean, clean_column, cleaned_offsets, normalise
from ragward.text.column import from_strings
from tests.text import reference
from tests.text.properties import check_cleaning
from tests.text.strategies import texts


@pytest.mark.parametrize(
    ("raw", "cleaned"),
    [
        ("a\r\nb\rc\r\r\n", "a\nb\nc\n\n"),
        ("\ufeff\ufeffa\ufeff", "a\ufeff"),
        ("a\0b\x1b\x7f\x85\tc£\xa0", "a b   \tc£\xa0"),
        ("e\u0301 \u1100\u1161\u11a8 \uf900 ＸＫ", "é 각 \u8c48 ＸＫ"),
        ("", ""),
    ],
)
def test_line_ends_boms_controls_and_accents_are_cleaned(raw, cleaned):
    assert clean(raw) == cleaned


@settings(max_examples=400)
@given(texts())
def test_cleaning_matches_its_definition(texts):
    check_cleaning(texts)


@settings(max_examples=200)
@given(texts(), st.integers(0, 20))
def test_cleaning_is_the_same_where_a_long_text_is_cut_into_pieces(texts, before_the_cut):
    padding = "\u212b".ljust(
        NORMALISED_PIECE_BYTES - 2 - before_the_cut, "x"
    )  # NFC changes the angstrom sign
    column = from_strings(padded := [padding + "".join(texts), *texts])
    assert clean_column(column).to_pylist() == list(map(reference.clean, padded))


def test_every_character_is_cleaned_as_defined():
    characters = [chr(code) for code in range(0x30000) if not 0xD800 <= code < 0xE000]
    decomposed = [text for char in characters if (text := unicodedata.normalize("NFD", char)) != char]
    marks = [f"\u0345{char}" for char in characters if unicodedata.combining(char)]
    texts = characters + decomposed + marks
    assert clean_column(from_strings(texts)).to_pylist() == list(map(reference.clean, texts))


@pytest.mark.parametrize("dirt", ["\r\n", "\x85", "\x7f", "e\u0301"])
def test_dirt_is_found_at_any_position_in_a_block(dirt):
    check_cleaning(["a" * before + dirt + "b" * 70 for before in range(200)])


@pytest.mark.parametrize("form", ["NFC", "NFKD"])
def test_long_runs_of_marks_are_normalised_exactly(form):
    rng = random.Random(0)
    text = "ệ" + "".join(rng.choices("\u0301\u0323\u0344\u0f73\u0345\u3099ﾞ─a", [30] * 8 + [1], k=3000))
    assert normalise(form, text) == unicodedata.normalize(form, text)


def test_a_million_unordered_marks_are_put_in_order():
    half = 500_000  # `unicodedata` alone would take 10**11 steps
    assert clean("x" + "\u0301\u0323" * half) == "x" + "\u0323" * half + "\u0301" * half


@pytest.mark.parametrize("text", [None, b"bytes", ["a"], "lone \ud800"])
def test_what_is_not_valid_text_is_refused(text):
    with pytest.raises(InvalidInputError):
        clean(text)


def test_page_starts_follow_their_text():
    pages = ["\ufeffone\r\n", "", "cafe\u0301\r\n", "\ufeffthree\0", "four"]
    raw = "".join(pages)
    starts = cleaned_offsets(raw, [len("".join(pages[:number])) for number in range(6)])
    cleaned = [clean(raw)[start:stop] for start, stop in pairwise(starts)]
    assert cleaned == ["one\n", "", "café\n", "\ufeffthree ", "four"]


@pytest.mark.parametrize("whole", ["\r\n", "e\u0323\u0302", "\u1100\u1161\u11a8", "\u0cc6\u0cc2\u0cd5"])
def test_an_offset_inside_what_becomes_one_character_moves_behind_it(whole):
    assert cleaned_offsets(f"{whole}z", range(len(whole) + 2)) == [0] + [1] * len(whole) + [2]
