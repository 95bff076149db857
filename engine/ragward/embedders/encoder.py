"""Runs a BERT or RoBERTa encoder from its safetensors, with no torch and no code of the model's own."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ragward.embedders.cache import cached, checksum
from ragward.embedders.runtime import open_session
from ragward.embedders.tensors import Tensors, as_float32, map_tensors

WEIGHTS = "model.safetensors"
_ROBERTA = ("roberta", "xlm-roberta")
_GRAPH_SOURCE = Path(__file__).with_name("encoder_graph.py")


def unsupported_feature(config: Mapping[str, Any]) -> str | None:
    """Names what keeps `Encoder` from running a model with this `config.json`, or returns None."""
    if config.get("model_type") not in ("bert", *_ROBERTA):
        return f"the architecture {config.get('model_type')}"
    if config.get("auto_map"):
        return "code of its own"
    needed = {"hidden_act": "gelu", "position_embedding_type": "absolute", "is_decoder": False}
    return next(
        (f"{key} {config[key]}" for key in needed if config.get(key, needed[key]) != needed[key]), None
    )


def position_count(config: Mapping[str, Any]) -> int:
    """Returns the most tokens that the encoder has positions for."""
    return int(config["max_position_embeddings"]) - _first_position(config)


def _first_position(config: Mapping[str, Any]) -> int:
    return int(config.get("pad_token_id", 1)) + 1 if config["model_type"] in _ROBERTA else 0


@dataclass(frozen=True)
class Linear:
    """A dense layer in float32, for the few that follow an encoder."""

    weight: NDArray[np.float32]
    bias: NDArray[np.float32] | float
    has_tanh: bool

    @classmethod
    def named(cls, tensors: Tensors, name: str, has_tanh: bool) -> "Linear":
        bias = tensors.get(f"{name}.bias")
        return cls(as_float32(tensors[f"{name}.weight"]), 0 if bias is None else as_float32(bias), has_tanh)

    def __call__(self, vector: NDArray[np.float32]) -> NDArray[np.float32]:
        # Unlike a matrix product, this starts no threads of the linear algebra library.
        result: NDArray[np.float32] = np.einsum("oi,i->o", self.weight, vector) + self.bias
        return np.tanh(result) if self.has_tanh else result


class Encoder:
    """Gives the last layer's states of a text. It may be called from several threads.

    The layers run as an int8 graph, which is built once and cached. The table of token vectors, which is
    most of a multilingual model, stays on disk, and processes share the pages of it that they read.
    """

    def __init__(self, config: Mapping[str, Any], weights: Path, first_token_only: bool, device: str) -> None:
        self.tensors = {_plain_name(name): tensor for name, tensor in map_tensors(weights).items()}
        self._first_position = _first_position(config)

        def build() -> bytes:
            from ragward.embedders.encoder_graph import build_graph  # `onnx` is slow to import

            return build_graph(config, self.tensors, first_token_only)

        key = (checksum(weights), config, first_token_only, checksum(_GRAPH_SOURCE))
        self._session = open_session(cached("graph", key, build), device)

    def __call__(self, encoding: Any) -> NDArray[np.float32]:
        """Returns a row for each token of a `tokenizers.Encoding`, or only the first row if so built."""
        positions = slice(self._first_position, self._first_position + len(encoding))
        word, position, token_type = (
            as_float32(self.tensors[f"embeddings.{table}_embeddings.weight"][rows])
            for table, rows in (
                ("word", encoding.ids),
                ("position", positions),
                ("token_type", encoding.type_ids),
            )
        )
        states: NDArray[np.float32] = self._session.run(None, {"embeddings": word + position + token_type})[0]
        return states


def _plain_name(name: str) -> str:
    """Drops the prefix of a checkpoint that has a head, and updates the names that early ones used."""
    name = name.removeprefix("bert.").removeprefix("roberta.")
    return name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias")
