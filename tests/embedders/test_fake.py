import subprocess
import sys

import numpy as np
import pytest

from ragward.model.errors import EmbeddingError
from ragward.testing import FakeEmbedder


@pytest.mark.parametrize(
    ("query", "near", "far"),
    [("Travel claim?", "a travel claim form", "the yearly budget plan"), ("发票", "提交发票", "年假计算")],
)
def test_texts_that_share_words_are_near(query, near, far):
    vectors = FakeEmbedder().embed([query, near, far], "document")
    assert vectors[0] @ vectors[1] > 0.5 > vectors[0] @ vectors[2]


@pytest.mark.parametrize("dimensions", [1, 2, 64])
def test_every_vector_has_unit_length(dimensions):
    texts = ["", "?!", *(f"{a} {b}" for a in range(40) for b in range(40))]
    vectors = FakeEmbedder(dimensions).embed(texts, "document")
    assert (vectors.dtype, vectors.shape) == (np.float32, (len(texts), dimensions))
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, rtol=1e-5)


def test_only_documents_are_recorded():
    embedder = FakeEmbedder()
    embedder.embed(["a", "b"], "document")
    embedder.embed(["c"], "query")
    assert embedder.embedded == ["a", "b"]


def test_an_input_over_the_limit_is_refused():
    embedder = FakeEmbedder(max_tokens=2)
    assert embedder.count_tokens(["a b", "a\nb  c"], "document") == [2, 3]
    with pytest.raises(EmbeddingError, match="3 tokens"):
        embedder.embed(["a b", "a b c"], "document")


def test_another_process_gets_the_same_vector_without_numba():
    script = """
import sys
from ragward.testing import FakeEmbedder
print(FakeEmbedder().embed(["travel claim"], "query").tobytes().hex(), "numba" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert printed == [FakeEmbedder().embed(["travel claim"], "query").tobytes().hex(), "False"]
