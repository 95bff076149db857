"""Reranks with a cross-encoder. No code that comes with a model is run."""

import math
import os
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from ragward.embedders import declared, encoder
from ragward.embedders.encoder import Encoder, Linear
from ragward.embedders.hub import ModelSource, failing_to
from ragward.embedders.runtime import Lazy, ModelThreads, load_tokenizer, tokenise
from ragward.embedders.transformer import TorchCrossEncoder
from ragward.model.checks import check_name, show
from ragward.model.errors import EmbeddingError

_DEFAULT_MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"
_KIND = "a cross-encoder"
_HEADS = ("ForSequenceClassification", "ForCausalLM")
_SIGMOID, _IDENTITY = "torch.nn.modules.activation.Sigmoid", "torch.nn.modules.linear.Identity"


class CrossEncoderReranker:
    """A cross-encoder, from the Hugging Face hub or from a folder. It cuts a pair that is over its limit.

    On the CPU, a BERT or RoBERTa model in safetensors runs in int8 with no torch. Any other model, and any
    other device, needs the `sentence-transformers` extra.
    """

    def __init__(self, model: str | os.PathLike[str] = _DEFAULT_MODEL, *, device: str = "cpu") -> None:
        self._source = ModelSource(model)
        self._scorer = Lazy(partial(_load, self._source, check_name("device", device)))

    def score(self, query: str, texts: list[str]) -> list[float]:
        with self._failing_to("load"):
            scorer = self._scorer.get()
        with self._failing_to("run"):
            return scorer.score(query, texts)

    def close(self) -> None:
        """Frees the model. A later call loads it again."""
        if scorer := self._scorer.drop():
            scorer.close()

    def _failing_to(self, action: str) -> AbstractContextManager[None]:
        return failing_to(action, self._source.name, _KIND)


class _Int8CrossEncoder:
    """An encoder with the two layers that turn its first token's state into a score."""

    def __init__(self, source: ModelSource, config: dict[str, Any], has_sigmoid: bool) -> None:
        self._tokenizer = load_tokenizer(source.first(("tokenizer.json",), _KIND)[1])
        self._tokenizer.enable_truncation(min(declared.token_limit(source), encoder.position_count(config)))
        weights = source.first((encoder.WEIGHTS,), _KIND)[1]
        self._encoder = Encoder(config, weights, first_token_only=True, device="cpu")
        is_bert, tensors = config["model_type"] == "bert", self._encoder.tensors
        self._pooler = Linear.named(tensors, "pooler.dense" if is_bert else "classifier.dense", True)
        self._classifier = Linear.named(tensors, "classifier" if is_bert else "classifier.out_proj", False)
        if len(self._classifier.weight) != 1:
            raise EmbeddingError(f"{show(source.name)} gives several scores for a pair; choose a reranker")
        self._has_sigmoid = has_sigmoid
        self._threads = ModelThreads()

    def score(self, query: str, texts: list[str]) -> list[float]:
        return self._threads.map(partial(self._run, query), texts)

    def close(self) -> None:
        self._threads.close()

    def _run(self, query: str, text: str) -> float:
        encoding = tokenise(self._tokenizer, (query.strip(), text.strip()))
        logit = float(self._classifier(self._pooler(self._encoder(encoding)[0]))[0])
        return (1 + math.tanh(logit / 2)) / 2 if self._has_sigmoid else logit  # this form cannot overflow


def _load(source: ModelSource, device: str) -> _Int8CrossEncoder | TorchCrossEncoder:
    source.first(("config.json",), _KIND)
    config, settings = source.read_json("config.json"), source.read_json("config_sentence_transformers.json")
    architecture = "".join(config.get("architectures") or [])
    # sentence-transformers would give any other model a random scoring layer.
    if settings.get("model_type") != "CrossEncoder" and not architecture.endswith(_HEADS):
        raise EmbeddingError(
            f"{show(source.name)} is not a cross-encoder; choose a reranker, such as {_DEFAULT_MODEL}"
        )
    activation = (  # where each version of sentence-transformers saves it
        settings.get("activation_fn")
        or config.get("sentence_transformers", {}).get("activation_fn")
        or config.get("sbert_ce_default_activation_function")
        or _SIGMOID
    )
    if (
        device == "cpu"
        and architecture.endswith("ForSequenceClassification")
        and not encoder.unsupported_feature(config)
        and activation in (_SIGMOID, _IDENTITY)
        and not settings.get("default_prompt_name")
        and all(map(source.fetch, ("tokenizer.json", encoder.WEIGHTS)))
    ):
        return _Int8CrossEncoder(source, config, activation == _SIGMOID)
    return TorchCrossEncoder(source, device)
