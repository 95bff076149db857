import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ragward.kernels.chunking import END, START
from ragward.model.errors import EmbeddingError
from ragward.text.chunking import split
from ragward.text.fitting import fit, headings, model_inputs
from ragward.text.placing import Outline
from ragward.text.structure import Structure
from ragward.text.tokens import cut_to_tokens
from tests.text import reference
from tests.text.properties import check_chunks, column_of
from tests.text.strategies import prose, sizes_and_overlaps, texts


def count_words(texts):
    return [len(text.split()) + 2 for text in texts]


def count_bytes(texts):
    return [len(text.encode()) + 2 for text in texts]


class Recorded:
    def __init__(self, count):
        self.count, self.calls = count, []

    def __call__(self, texts):
        self.calls.append(texts)
        return self.count(texts)


def fitted(texts, titles, limit, count, size=1200, overlap=120):
    """The chunks and their model inputs, after checking every invariant."""
    content, heads = column_of(texts), headings(titles, limit, count)
    chunks, blocks = split(content, size, overlap)
    outline = Outline(content, blocks, column_of(heads), limit, count)
    chunks = fit(outline, chunks, size, overlap, limit, count)
    spans = check_chunks(texts, content, chunks, size)
    inputs = model_inputs(content, chunks, outline.leads(chunks)).to_pylist()
    prefixes = (Structure.decode(each).prefix for each in outline.structures(chunks).to_pylist())
    assert inputs == [
        "\n".join(filter(None, [head, next(prefixes), text[start:end]]))
        for text, head, own in zip(texts, heads, spans, strict=True)
        for start, end in own
    ]
    return chunks, inputs


def test_the_end_of_a_long_chunk_still_reaches_the_model():
    _, inputs = fitted(["word " * 39 + "zebra"], ["A title of many words"], 16, count_words)
    assert max(count_words(inputs)) <= 16
    assert all(text.startswith("A title\n") for text in inputs)
    assert inputs[-1].endswith("zebra")


@settings(max_examples=300)
@given(texts(), sizes_and_overlaps(), st.integers(8, 60), st.sampled_from([count_words, count_bytes]))
def test_every_input_fits_and_the_invariants_hold(texts, size_and_overlap, limit, count):
    _, inputs = fitted(list(map(reference.clean, texts)), texts[::-1], limit, count, *size_and_overlap)
    assert all(tokens <= limit for tokens in count(inputs))


def test_chunks_that_fit_are_kept_and_counted_once_in_bounded_batches():
    text, count = prose(random.Random(0), "english", 2000), Recorded(count_words)
    chunks, inputs = fitted([text], [""], 100, count, 60, 10)
    assert np.array_equal(chunks, split(column_of([text]), 60, 10)[0])
    assert [text for call in count.calls for text in call] == inputs
    assert max(map(len, count.calls)) <= 1024 < len(inputs)


def test_a_chunk_just_over_the_limit_leaves_no_tiny_tail():
    text = "word " * 97 + "end.\n\nA short tail."
    chunks, _ = fitted([text], [""], 102, count_words, overlap=0)
    assert len(chunks) == 2
    assert (chunks[:, END] - chunks[:, START]).min() > len(text) // 5


def test_an_edit_leaves_the_pieces_of_other_chunks_alone():
    text = prose(random.Random(0), "chinese", 3000)
    before, after = (fitted([version], ["题"], 512, count_bytes)[1] for version in (text, "新句子。" + text))
    assert len(before) > 400
    assert 0 < len(set(after) - set(before)) <= 10


def test_a_fenced_block_that_fits_the_model_is_not_cut():
    block = "```\n" + "a_long_line_of_code_that_is_one_token\n" * 12 + "```"
    _, inputs = fitted([f"{'a b. ' * 30}\n\n{block}\n\n{'c d. ' * 30}"], [""], 20, count_words)
    assert any(block in text for text in inputs)
    assert max(count_words(inputs)) <= 20


def test_a_character_that_cannot_fit_is_an_error():
    with pytest.raises(EmbeddingError, match=r"'😀'.* limit of 5 tokens"):
        fitted(["a 😀 b"], [""], 5, count_bytes)


def test_headings_are_cleaned_and_cut_to_a_quarter_of_the_limit():
    titles = ["cafe\u0301", " \n\0", "", "one two three four"]
    assert headings(titles, None, None) == ["café", "", "", "one two three four"]
    assert headings(titles, 16, count_words) == ["café", "", "", "one two"]
    assert headings(titles, 4, count_words) == [""] * 4


def test_a_query_that_fits_costs_one_count():
    count = Recorded(count_words)
    assert cut_to_tokens("short query ", 4, count) == "short query "
    assert len(count.calls) == 1


@pytest.mark.parametrize(
    ("text", "limit", "prefix"),
    [
        ("alpha beta gamma", 15, "alpha beta"),
        ("alpha beta gamma", 12, "alpha beta"),
        ("a " + "x" * 50, 12, "a xxxxxxxx"),
        ("报销单据", 9, "报销"),
        ("报销单据", 4, ""),
    ],
)
def test_a_long_query_is_cut_at_a_word_unless_that_loses_too_much(text, limit, prefix):
    assert cut_to_tokens(text, limit, count_bytes) == prefix
