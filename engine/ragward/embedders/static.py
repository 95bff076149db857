"""Static embeddings through model2vec: a text's vector is the mean of its tokens' stored vectors."""

import os
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ragward.embedders.cache import checksum, fingerprint
from ragward.embedders.hub import ModelSource, failing_to
from ragward.embedders.protocol import Purpose
from ragward.model.extras import needs_extra
from ragward.text.scripts import scripts_of_vocabulary

_KIND = "a model2vec model"
_FILES = ("model.safetensors", "tokenizer.json", "config.json")


class StaticEmbedder:
    """A model2vec model, from the Hugging Face hub or from a folder. It has no token limit."""

    def __init__(self, model: str | os.PathLike[str], *, revision: str | None = None) -> None:
        self._source = ModelSource(model, revision)

    @property
    def recipe(self) -> dict[str, str]:
        with self._failing_to("find"):
            return {"model": f"static:{self._source.name}", **self._source.recipe}

    @cached_property
    def identity(self) -> str:
        return f"model (model2vec, {fingerprint(list(map(checksum, self._files[:2])))})"

    @property
    def dimensions(self) -> int:
        return int(self._model.dim)

    @cached_property
    def scripts(self) -> frozenset[str]:
        return scripts_of_vocabulary(self._model.tokenizer)

    def embed(self, texts: list[str], purpose: Purpose) -> NDArray[np.float32]:
        if not texts:
            return np.empty((0, self.dimensions), np.float32)
        with self._failing_to("run"):
            vectors = np.asarray(self._model.encode(texts, max_length=None), np.float32)
        vectors[~vectors.any(axis=1), -1] = 1  # a text with no known token must still be stored
        return vectors

    @cached_property
    def _files(self) -> list[Path]:
        with self._failing_to("find"):
            return [self._source.first((name,), _KIND)[1] for name in _FILES]

    @cached_property
    def _model(self) -> Any:
        with needs_extra("static"):
            from model2vec import StaticModel

        with self._failing_to("load"):
            return StaticModel.from_pretrained(self._files[0].parent, quantize_to="float32")

    def _failing_to(self, action: str) -> AbstractContextManager[None]:
        return failing_to(action, self._source.name, _KIND)
