"""What the engine asks of an embedding model."""

from collections.abc import Callable
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

Purpose = Literal["document", "query"]


class Embedder(Protocol):
    """Turns texts into vectors, which the engine normalises. It may be called from several threads.

    An embedder may also have:

    - `max_batch_size: int`, the most texts that one call takes;
    - `max_tokens: int` and `count_tokens(texts, purpose) -> Sequence[int]`, which counts all that the
      model would see, prefix and special tokens included. No input is then over the limit;
    - `recipe: dict[str, str]`, the arguments with which `OnnxEmbedder` loads it again.
    """

    @property
    def identity(self) -> str:
        """All that affects a vector: model, quantisation, pooling and prefixes."""

    @property
    def dimensions(self) -> int: ...

    def embed(self, texts: list[str], purpose: Purpose) -> NDArray[np.float32]:
        """One row of `dimensions` values for each text."""


EmbedderLoader = Callable[[dict[str, str] | None], Embedder]
"""Gives the local model of a recipe, or with None the default one."""
