"""What the models that onnxruntime runs have in common: sessions, lazy loading and threads."""

import os
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, TypeVar

from ragward.model.errors import EmbeddingError
from ragward.model.threads import ThreadPool, usable_cores

PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}

Value = TypeVar("Value")


def open_session(graph: Path | bytes, device: str) -> Any:
    """Returns an `onnxruntime.InferenceSession` that runs on its caller's thread."""
    # Read on import. Otherwise onnxruntime keeps usage events in the home folder and sends them off.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    provider = PROVIDERS[device]
    if provider in onnxruntime.get_available_providers():
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        session = onnxruntime.InferenceSession(graph, options, providers=[provider])
        if provider in session.get_providers():  # it falls back to the CPU when a driver is missing
            session.disable_fallback()
            return session
    raise EmbeddingError(
        f"onnxruntime cannot use its {provider}; install onnxruntime-gpu in its place, with the CUDA "
        'libraries that it needs, or pass device="cpu"'
    )


def load_tokenizer(path: Path) -> Any:
    """Returns a `tokenizers.Tokenizer` that neither pads nor truncates."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(path))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def tokenise(tokenizer: Any, text: str | tuple[str, str]) -> Any:
    """Returns the `tokenizers.Encoding` of a text or a pair, without offsets. Other threads run meanwhile."""
    # Only the batch calls release the GIL. A batch of one stays on this thread, and so keeps clear of the
    # library's own thread pool, which does not survive fork.
    return tokenizer.encode_batch_fast([text])[0]


class Lazy(Generic[Value]):
    """A value that is loaded on first need, by one thread. A forked child loads its own."""

    def __init__(self, load: Callable[[], Value]) -> None:
        self._load = load
        self.reset()
        _lazy_values.add(self)

    def reset(self) -> None:
        self.lock = threading.RLock()
        self._value: Value | None = None

    def get(self) -> Value:
        with self.lock:
            if self._value is None:
                self._value = self._load()
            return self._value

    def drop(self) -> Value | None:
        """Forgets the value, and returns it if it was loaded."""
        with self.lock:
            value, self._value = self._value, None
        return value


class ModelThreads:
    """Gives each text a model call of its own, on one thread. `count` defaults to the usable cores.

    An int8 model scales its activations for each call, so in a batch a result would depend on its
    neighbours; and nothing is spent on padding. The texts of several tenants take turns.
    """

    def __init__(self, count: int | None = None) -> None:
        self._pool = Lazy(lambda: ThreadPool(count or usable_cores(), "ragward-embed", is_shared=True))

    def map(self, run: Callable[[str], Value], texts: list[str]) -> list[Value]:
        if len(texts) == 1:  # on the caller's thread, so that a query never waits for a bulk job
            return [run(texts[0])]
        # Longest first, so that the threads finish together.
        order = sorted(range(len(texts)), key=lambda row: -len(texts[row]))
        with self._pool.lock:
            results = self._pool.get().map(run, [texts[row] for row in order])
        by_row = dict(zip(order, results, strict=True))
        return [by_row[row] for row in range(len(order))]

    def close(self) -> None:
        """Ends the threads, once running calls end. A later call starts them again."""
        if (pool := self._pool.drop()) is not None:
            pool.shutdown()


def _after_fork() -> None:
    """Resets each value, since a thread that the child lacks may have held its lock or a session's."""
    for value in _lazy_values:
        value.reset()


_lazy_values: weakref.WeakSet[Lazy[Any]] = weakref.WeakSet()
os.register_at_fork(after_in_child=_after_fork)
