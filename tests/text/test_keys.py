"""Keys and postings are the same however many texts are worked on at once."""

import os
import random

import numpy as np

from ragward.model.identity import key_of
from ragward.text import analyzer
from ragward.text.column import blanks, buffers, from_strings
from ragward.text.keys import hex_of, keys_of_texts


def test_texts_of_every_length_get_their_keys():
    chance = random.Random(0)
    sizes = [*range(260), *range(2040, 2052)]
    chance.shuffle(sizes)
    texts = ["".join(chance.choices("ab\0\x7f", k=size)) for size in sizes] + ["é发" * 9]
    for start in (0, 3, len(texts) - 2):
        assert hex_of(keys_of_texts(from_strings(texts)[start:])) == [
            key_of(each).hex() for each in texts[start:]
        ]


def test_many_cores_give_the_postings_that_one_gives(monkeypatch):
    chance = random.Random(0)
    words = [f"Word{n}ing" for n in range(400)] + ["a@b.example", "x@y@z.example", "cafés"]
    texts = [" ".join(chance.choices(words, k=chance.randrange(30))) for _ in range(100)]
    data, offsets = buffers(from_strings(texts))
    rows = data, offsets[:-1], offsets[1:], blanks(1), np.zeros(len(texts), np.int64)
    expected = analyzer.Analyzer().postings(*rows)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(analyzer, "SHARD_BYTES", 100)
    for actual, wanted in zip(analyzer.Analyzer().postings(*rows), expected, strict=True):
        assert actual.dtype == wanted.dtype
        assert actual.tolist() == wanted.tolist()
