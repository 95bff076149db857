"""Embeds with a local ONNX model."""

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import PurePath
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ragward.embedders.hub import failing_to, locate
from ragward.embedders.onnx_files import DEFAULT_MODEL, ModelFiles, find_files
from ragward.embedders.protocol import Purpose
from ragward.model.checks import check_choice, check_integer, check_label, check_name, show
from ragward.model.errors import EmbeddingError, InvalidInputError
from ragward.model.threads import ThreadPool
from ragward.text.scripts import scripts_of_vocabulary

_PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}


class OnnxEmbedder:
    """A sentence model from the Hugging Face hub or from a folder, loaded on first need.

    `file` names the weights within the model; the default is the int8 file where there is one. On a GPU
    name the float file, since onnxruntime runs int8 operators on the CPU. `threads` defaults to the
    usable cores.

    Each text gets a model call of its own, on one thread. An int8 model scales its activations for each
    call, so in a batch a vector would depend on its neighbours; and nothing is spent on padding.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = DEFAULT_MODEL,
        *,
        file: str | None = None,
        pooling: Literal["mean", "cls"] = "mean",
        query_prefix: str = "",
        document_prefix: str = "",
        max_tokens: int | None = None,
        device: Literal["cpu", "cuda"] = "cpu",
        threads: int | None = None,
    ) -> None:
        with _arguments():
            check_name("model", os.fspath(model) if isinstance(model, os.PathLike) else model)
            check_choice("pooling", pooling, ("mean", "cls"))
            check_choice("device", device, tuple(_PROVIDERS))
            self._file = None if file is None else _check_file(file)
            self._prefixes = {
                "query": check_label("query_prefix", query_prefix),
                "document": check_label("document_prefix", document_prefix),
            }
            self._limit = None if max_tokens is None else check_integer("max_tokens", max_tokens, 1, 2**31)
            self._threads = _usable_cores() if threads is None else check_integer("threads", threads, 1, 4096)
        self._model = os.fspath(model)
        with self._failing_to("find"):
            self._model = locate(model)
        self._pooling = pooling
        self._device = device
        self._files: ModelFiles | None = None
        self._dimensions: int | None = None
        self._scripts: frozenset[str] | None = None
        self._reset()
        _embedders.add(self)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._pool: ThreadPool | None = None
        self._tokenizer: Any = None
        self._session: Any = None

    @property
    def recipe(self) -> dict[str, str]:
        return {
            "model": self._model,
            "file": self._find().file,
            "pooling": self._pooling,
            "query_prefix": self._prefixes["query"],
            "document_prefix": self._prefixes["document"],
            "max_tokens": str(self.max_tokens),
        }

    @property
    def identity(self) -> str:
        prefixes = [f"{purpose} prefix {prefix!r}" for purpose, prefix in self._prefixes.items() if prefix]
        return ", ".join([self._find().fingerprint, f"{self._pooling} pooling", *prefixes])

    @property
    def max_tokens(self) -> int:
        return self._find().max_tokens

    @property
    def dimensions(self) -> int:
        if self._dimensions is None:  # a graph need not state its width, so ask it
            with self._failing_to("run"):
                self._dimensions = len(self._run(self._load_tokenizer().encode("a").ids))
        return self._dimensions

    @property
    def scripts(self) -> frozenset[str]:
        if self._scripts is None:
            with self._failing_to("tokenise for"):
                self._scripts = scripts_of_vocabulary(self._load_tokenizer())
        return self._scripts

    def count_tokens(self, texts: list[str], purpose: Purpose) -> list[int]:
        with self._failing_to("tokenise for"):
            return [len(encoding) for encoding in self._encode(texts, purpose)]

    def embed(self, texts: list[str], purpose: Purpose) -> NDArray[np.float32]:
        if not texts:
            return np.empty((0, self.dimensions), np.float32)
        with self._failing_to("run"):
            inputs = [encoding.ids for encoding in self._encode(texts, purpose)]
            if (longest := max(map(len, inputs))) > self.max_tokens:
                raise EmbeddingError(
                    f"A text has {longest:,} tokens, and the model reads {self.max_tokens:,}; split it"
                )
            if len(inputs) == 1:  # on the caller's thread, so that a query never waits for a bulk job
                return self._run(inputs[0])[np.newaxis]
            # Longest first, so that the threads finish together.
            order = sorted(range(len(inputs)), key=lambda row: -len(inputs[row]))
            with self._lock:
                self._pool = self._pool or ThreadPool(self._threads, "ragward-embed")
                vectors = self._pool.map(self._run, [inputs[row] for row in order])
            return np.stack(list(vectors))[np.argsort(order)]

    def close(self) -> None:
        """Frees the model and the threads, once running calls end. A later call loads them again."""
        with self._lock:
            pool, self._pool = self._pool, None
        if pool is not None:
            pool.shutdown()
        self._session = self._tokenizer = None

    def _encode(self, texts: list[str], purpose: Purpose) -> Iterator[Any]:
        # The tokenizer's batch call has a thread pool of its own, which does not survive fork.
        tokenizer, prefix = self._load_tokenizer(), self._prefixes[purpose]
        return (tokenizer.encode(prefix + text) for text in texts)

    def _run(self, tokens: list[int]) -> NDArray[np.float32]:
        session = self._load_session()
        ids = np.array([tokens], np.int64)
        known = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        feed = {given.name: known[given.name] for given in session.get_inputs() if given.name in known}
        output = session.run([session.get_outputs()[0].name], feed)[0][0].astype(np.float32, copy=False)
        if output.ndim == 2:  # otherwise the graph has pooled already
            output = output.mean(axis=0) if self._pooling == "mean" else output[0]
        vector: NDArray[np.float32] = output / (np.linalg.norm(output) or 1)
        return vector

    def _find(self) -> ModelFiles:
        with self._lock:
            if self._files is None:
                with self._failing_to("find"):
                    self._files = find_files(self._model, self._file, self._limit)
            return self._files

    def _load_tokenizer(self) -> Any:
        with self._lock:
            if self._tokenizer is None:
                from tokenizers import Tokenizer

                tokenizer = Tokenizer.from_file(str(self._find().tokenizer))
                tokenizer.no_padding()
                tokenizer.no_truncation()
                self._tokenizer = tokenizer
            return self._tokenizer

    def _load_session(self) -> Any:
        with self._lock:
            if self._session is None:
                self._session = _open_session(self._find(), _PROVIDERS[self._device])
            return self._session

    def _failing_to(self, action: str) -> AbstractContextManager[None]:
        return failing_to(action, self._model, "whole ONNX weights and a tokenizer.json")


def _open_session(files: ModelFiles, provider: str) -> Any:
    # Read on import. Otherwise onnxruntime keeps usage events in the home folder and sends them off.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    if provider in onnxruntime.get_available_providers():
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        session = onnxruntime.InferenceSession(files.weights, options, providers=[provider])
        if provider in session.get_providers():  # it falls back to the CPU when a driver is missing
            session.disable_fallback()
            return session
    raise EmbeddingError(
        f"onnxruntime cannot use its {provider}; install onnxruntime-gpu in its place, with the CUDA "
        'libraries that it needs, or pass device="cpu"'
    )


@contextmanager
def _arguments() -> Iterator[None]:
    try:
        yield
    except InvalidInputError as error:
        raise EmbeddingError(f"OnnxEmbedder: {error}") from error


def _check_file(file: str) -> str:
    path = PurePath(check_name("file", file))
    if path.suffix != ".onnx" or path.is_absolute() or ".." in path.parts:
        raise InvalidInputError(f"file must name an .onnx file within the model, not {show(file)}")
    return file


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _after_fork() -> None:
    """Resets each embedder, since a thread that the child lacks may have held its lock or its session's."""
    for embedder in _embedders:
        embedder._reset()


_embedders: weakref.WeakSet[OnnxEmbedder] = weakref.WeakSet()
os.register_at_fork(after_in_child=_after_fork)
