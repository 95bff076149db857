"""The protocols of an embedding model and of a reranker."""

from collections.abc import Callable, Sequence
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

Purpose = Literal["document", "query"]


class Embedder(Protocol):
    """Turns texts into vectors, which the engine normalises. It may be called from several threads.

    An embedder may also have:

    - `max_batch_size: int`, the most texts that one call takes;
    - `max_concurrency: int`, how many calls `index` keeps in flight, each in the caller's context;
    - `max_tokens: int` and `count_tokens(texts, purpose) -> Sequence[int]`, which counts all that the
      model would see, prefix and special tokens included. No input is then over the limit;
    - `scripts: Collection[str]`, its coverage beside plain Latin, such as "accented", "cyrillic" or
      "cjk". Hybrid search then leans on the lexical leg for a query in any other;
    - `recipe: dict[str, str]`, the arguments with which `connect` loads a local model again;
    - `for_recipe(recipe) -> Embedder`, which is tried when a collection has another identity.
    """

    @property
    def identity(self) -> str:
        """A string that changes with all that affects a vector: model, quantisation, pooling and prefixes."""

    @property
    def dimensions(self) -> int: ...

    def embed(self, texts: list[str], purpose: Purpose) -> NDArray[np.float32]:
        """Returns one row of `dimensions` values for each text."""


EmbedderLoader = Callable[[dict[str, str] | None], Embedder]
"""Returns the local model that a recipe names, or the default model for None."""


class Reranker(Protocol):
    """Scores candidate texts against a query. It may be called from several threads."""

    def score(self, query: str, texts: list[str]) -> Sequence[float]:
        """Returns one finite number for each text, higher for a better answer."""
