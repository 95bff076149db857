"""Embeds with a local model that onnxruntime runs."""

import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path, PurePath
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ragward.embedders.cache import cached, checksum
from ragward.embedders.declared import Pooling
from ragward.embedders.encoder import Encoder, Linear
from ragward.embedders.hub import ModelSource, failing_to
from ragward.embedders.onnx_files import MINILM, ModelFiles, find_files
from ragward.embedders.protocol import Purpose
from ragward.embedders.runtime import PROVIDERS, Lazy, ModelThreads, load_tokenizer, open_session, tokenise
from ragward.embedders.tensors import map_tensors
from ragward.model.checks import check_choice, check_integer, check_label, check_name, show
from ragward.model.errors import EmbeddingError, InvalidInputError
from ragward.text.scripts import scripts_of_vocabulary

_KIND = "whole ONNX or safetensors weights and a tokenizer.json"
_RECORDED = ("file", "pooling", "query_prefix", "document_prefix", "revision")

Network = Callable[[Any], NDArray[np.float32]]
"""Maps a `tokenizers.Encoding` to a vector, or to a state for each token."""


class OnnxEmbedder:
    """A sentence model from the Hugging Face hub or from a folder, loaded on first need.

    It runs an ONNX file as it is, and a BERT or RoBERTa encoder in safetensors as an int8 graph. `file`
    names the weights within the model; the default is an int8 ONNX file where there is one. On a GPU name
    a float ONNX file, since onnxruntime runs int8 operators on the CPU.

    The pooling, the prefixes and `max_tokens` default to what the model's files declare. `revision` is a
    commit on the hub, and `threads` defaults to the usable cores.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = MINILM,
        *,
        file: str | None = None,
        pooling: Pooling | None = None,
        query_prefix: str | None = None,
        document_prefix: str | None = None,
        max_tokens: int | None = None,
        revision: str | None = None,
        device: Literal["cpu", "cuda"] = "cpu",
        threads: int | None = None,
    ) -> None:
        given: dict[str, Any] = {}
        with _arguments():
            check_name("model", os.fspath(model) if isinstance(model, os.PathLike) else model)
            check_choice("device", device, tuple(PROVIDERS))
            if file is not None:
                given["file"] = _check_file(file)
            if pooling is not None:
                check_choice("pooling", pooling, ("mean", "cls"))
                given["pooling"] = pooling
            for name, prefix in (("query_prefix", query_prefix), ("document_prefix", document_prefix)):
                if prefix is not None:
                    given[name] = check_label(name, prefix)
            if max_tokens is not None:
                given["max_tokens"] = check_integer("max_tokens", max_tokens, 1, 2**31)
            self._threads = ModelThreads(
                None if threads is None else check_integer("threads", threads, 1, 4096)
            )
            with failing_to("find", os.fspath(model), _KIND):
                self._source = source = ModelSource(model, revision)

        # The loaders do not refer to the embedder, so that dropping it frees the model at once.
        @failing_to("find", source.name, _KIND)
        def find() -> ModelFiles:
            return find_files(source, given)

        self._chosen: dict[str, Any] = (
            given | {"device": device, "threads": threads} | ({"revision": revision} if revision else {})
        )
        self._files = files = Lazy(find)
        self._tokenizer = Lazy(lambda: load_tokenizer(files.get().tokenizer))
        self._network = Lazy(lambda: _load_network(files.get(), device))
        self._dimensions: int | None = None
        self._scripts: frozenset[str] | None = None

    @property
    def recipe(self) -> dict[str, str]:
        files = self._files.get()
        return {
            "model": self._source.name,
            "file": files.file,
            "pooling": files.pooling,
            "query_prefix": files.prefixes["query"],
            "document_prefix": files.prefixes["document"],
            "max_tokens": str(files.max_tokens),
            **self._source.recipe,
        }

    @property
    def identity(self) -> str:
        files = self._files.get()
        prefixes = [f"{purpose} prefix {prefix!r}" for purpose, prefix in files.prefixes.items() if prefix]
        return ", ".join([files.fingerprint, f"{files.pooling} pooling", *prefixes])

    @property
    def max_tokens(self) -> int:
        return self._files.get().max_tokens

    @property
    def dimensions(self) -> int:
        if self._dimensions is None:  # a graph need not state its width, so ask it
            with self._failing_to("run"):
                self._dimensions = len(self._run(self._tokenizer.get().encode("a")))
        return self._dimensions

    @property
    def scripts(self) -> frozenset[str]:
        if self._scripts is None:
            with self._failing_to("tokenise for"):
                # Going through a multilingual vocabulary takes most of a second.
                key = (
                    checksum(self._files.get().tokenizer),
                    checksum(Path(inspect.getfile(scripts_of_vocabulary))),
                )
                names = cached(
                    "scripts", key, lambda: " ".join(scripts_of_vocabulary(self._tokenizer.get())).encode()
                )
            self._scripts = frozenset(names.decode().split())
        return self._scripts

    def for_recipe(self, recipe: dict[str, str]) -> "OnnxEmbedder":
        """Returns this model with the arguments that its caller left out taken from a recipe of it."""
        if recipe.get("model") != self._source.name:
            return self
        recorded: dict[str, Any] = {name: recipe[name] for name in _RECORDED if name in recipe}
        return OnnxEmbedder(self._source.name, **recorded | self._chosen)

    def count_tokens(self, texts: list[str], purpose: Purpose) -> list[int]:
        with self._failing_to("tokenise for"):
            return self._threads.map(lambda text: len(self._encode(text, purpose)), texts)

    def embed(self, texts: list[str], purpose: Purpose) -> NDArray[np.float32]:
        if not texts:
            return np.empty((0, self.dimensions), np.float32)

        def embed_text(text: str) -> NDArray[np.float32]:
            if len(encoding := self._encode(text, purpose)) > self.max_tokens:
                raise EmbeddingError(
                    f"A text has {len(encoding):,} tokens, and the model reads {self.max_tokens:,}; split it"
                )
            return self._run(encoding)

        with self._failing_to("run"):
            return np.array(self._threads.map(embed_text, texts))

    def close(self) -> None:
        """Frees the model and the threads, once running calls end. A later call loads them again."""
        self._threads.close()
        self._network.drop()
        self._tokenizer.drop()

    def _encode(self, text: str, purpose: Purpose) -> Any:
        files = self._files.get()
        text = files.prefixes[purpose] + text
        if files.encoder:  # as sentence-transformers prepares it
            text = text.strip().lower() if files.encoder.is_lower_case else text.strip()
        return tokenise(self._tokenizer.get(), text)

    def _run(self, encoding: Any) -> NDArray[np.float32]:
        output = self._network.get()(encoding)
        vector: NDArray[np.float32] = output / (np.linalg.norm(output) or 1)
        return vector

    def _failing_to(self, action: str) -> AbstractContextManager[None]:
        return failing_to(action, self._source.name, _KIND)


def _load_network(files: ModelFiles, device: str) -> Network:
    if files.encoder is None:
        states_of, layers = _load_graph(files.weights, device), []
    else:
        states_of = Encoder(files.encoder.config, files.weights, files.pooling == "cls", device)
        layers = [
            Linear.named(map_tensors(each.weights), "linear", each.has_tanh)
            for each in files.encoder.dense_layers
        ]

    def run(encoding: Any) -> NDArray[np.float32]:
        output = states_of(encoding)
        if output.ndim == 2:  # otherwise the graph has pooled already
            output = output.mean(axis=0) if files.pooling == "mean" else output[0]
        for layer in layers:
            output = layer(output)
        return output

    return run


def _load_graph(path: Path, device: str) -> Network:
    session = open_session(path, device)

    def run(encoding: Any) -> NDArray[np.float32]:
        ids = np.array([encoding.ids], np.int64)
        known = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        feed = {given.name: known[given.name] for given in session.get_inputs() if given.name in known}
        return np.asarray(session.run([session.get_outputs()[0].name], feed)[0][0], np.float32)

    return run


@contextmanager
def _arguments() -> Iterator[None]:
    try:
        yield
    except InvalidInputError as error:
        raise EmbeddingError(f"OnnxEmbedder: {error}") from error


def _check_file(file: str) -> str:
    path = PurePath(check_name("file", file))
    if path.suffix not in (".onnx", ".safetensors") or path.is_absolute() or ".." in path.parts:
        raise InvalidInputError(
            f"file must name an .onnx or .safetensors file within the model, not {show(file)}"
        )
    return file
