"""An embedder that needs no model."""

import re
from functools import lru_cache
from hashlib import shake_128

import numpy as np
from numpy.typing import NDArray

from ragward.embedders.protocol import Purpose
from ragward.model.checks import check_integer
from ragward.model.errors import EmbeddingError

_CJK = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"[{_CJK}]|[^\W{_CJK}]+")


class FakeEmbedder:
    """A hashed bag of words: texts that share words are near, in every process and on every machine.

    With `max_tokens`, each whitespace-separated word counts as a token, and a longer input is an error.
    `embedded` lists the document texts embedded so far.
    """

    def __init__(self, dimensions: int = 64, *, max_tokens: int | None = None) -> None:
        self.dimensions = check_integer("dimensions", dimensions, 1, 65_536)
        self.identity = f"fake bag of words, {dimensions} dimensions"
        self.max_tokens = None if max_tokens is None else check_integer("max_tokens", max_tokens, 1, 2**31)
        self.embedded: list[str] = []

    def count_tokens(self, texts: list[str], purpose: Purpose) -> list[int]:
        return [len(text.split()) for text in texts]

    def embed(self, texts: list[str], purpose: Purpose) -> NDArray[np.float32]:
        if self.max_tokens is not None:
            longest = max(self.count_tokens(texts, purpose), default=0)
            if longest > self.max_tokens:
                raise EmbeddingError(f"A text has {longest:,} tokens; the limit is {self.max_tokens:,}")
        vectors = np.empty((len(texts), self.dimensions), np.float32)
        for vector, text in zip(vectors, texts, strict=True):
            words = _WORD.findall(text.casefold()) or [""]
            noise = b"".join([_noise(word, self.dimensions) for word in words])
            # A signed byte averages -0.5, which would make all long texts alike.
            vector[:] = np.frombuffer(noise, np.int8).reshape(len(words), -1).sum(axis=0) + len(words) // 2
        vectors += 0.5  # never zero
        if purpose == "document":
            self.embedded.extend(texts)
        unit: NDArray[np.float32] = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        return unit


@lru_cache(maxsize=16_384)
def _noise(word: str, dimensions: int) -> bytes:
    return shake_128(word.encode()).digest(dimensions)
