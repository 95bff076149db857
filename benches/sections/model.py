"""With a real model: indexing from connecting to closing, and a search from a new process.

The first two rows use MiniLM, which has a float32 ONNX file to compare with. The plain loop embeds the same
chunks with that file on all cores, in padded batches of 64, and stores nothing. Both sides load their model
inside the timing. Time in the model is the time for which at least one `embed` call was running. The other
rows use the default model. That of version 0.1.0 was MiniLM in int8, which runs here as it did there, behind
today's chunker and store. Once loaded, the two take turns on the same text, each cut to its own token limit.
"""

import os
import random
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from corpus.vectors import load_model, mean_pooled
from huggingface_hub import hf_hub_download

import ragward as rw
from benches.report import Row, Timing
from benches.run import Run
from benches.timing import ROUNDS, median_seconds, seconds_of
from ragward.embedders.choosing import DEFAULT_MODEL
from ragward.embedders.onnx import OnnxEmbedder
from ragward.embedders.onnx_files import MINILM
from ragward.embedders.runtime import load_tokenizer, open_session

BATCH = 64
QUESTION = "how do I run a subprocess with a timeout"
BARE_SCRIPT = """
import os, sys
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import huggingface_hub, numba, numpy, onnxruntime, pyarrow, rich, Stemmer, tokenizers, typer
from ragward.embedders.onnx import OnnxEmbedder
OnnxEmbedder(sys.argv[1]).embed([sys.argv[2]], "query")
"""


class WatchedEmbedder(OnnxEmbedder):
    def __init__(self) -> None:
        super().__init__()
        self.texts: list[str] = []
        self._calls: list[tuple[float, float]] = []

    def embed(self, texts, purpose):
        start = time.perf_counter()
        vectors = super().embed(texts, purpose)
        self._calls.append((start, time.perf_counter()))
        self.texts += texts
        return vectors

    def busy_seconds(self) -> float:
        total = covered = 0.0
        for start, end in sorted(self._calls):
            total += max(end - max(start, covered), 0)
            covered = max(covered, end)
        return total


class ReleasedEmbedder:
    """The default of version 0.1.0. The caller tokenises, and each text runs on one thread, longest first."""

    identity, dimensions, max_tokens = "MiniLM as in 0.1.0", 384, 256

    def __init__(self) -> None:
        self._tokenizer = load_tokenizer(Path(hf_hub_download(MINILM, "tokenizer.json")))
        self._session = open_session(Path(hf_hub_download(MINILM, "onnx/model_quantized.onnx")), "cpu")
        self._pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))

    def count_tokens(self, texts, purpose):
        return [len(self._tokenizer.encode(text)) for text in texts]

    def embed(self, texts, purpose):
        inputs = [np.array([self._tokenizer.encode(text).ids]) for text in texts]
        order = np.argsort([-ids.size for ids in inputs])
        return np.stack(list(self._pool.map(self._run, [inputs[row] for row in order])))[np.argsort(order)]

    def _run(self, ids: np.ndarray) -> np.ndarray:
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        return self._session.run(None, feed)[0][0].mean(axis=0)


def measure(run: Run) -> Iterator[Row]:
    documents = _sample(run.recipe.manuals(), 500_000 if run.is_full_size else 25_000)
    _index(
        run.scratch / "warm-model", OnnxEmbedder(), [rw.Document("0", QUESTION * 99, principals=[rw.TENANT])]
    )
    load_model()  # downloads it
    OnnxEmbedder(DEFAULT_MODEL).embed([QUESTION], "query")  # downloads it, and builds its graph

    store, embedder = run.scratch / "model", WatchedEmbedder()
    whole = seconds_of(lambda: _index(store, embedder, documents))
    plain = seconds_of(lambda: _plain_loop(embedder.texts))
    mine, theirs = (
        Timing(total, note=f"{len(embedder.texts) / total:.0f} chunks/s") for total in (whole, plain)
    )
    yield Row(f"Indexing {len(embedder.texts):,} chunks", mine, "plain float32 loop", theirs)
    yield Row(
        "Time in the model", Timing(embedder.busy_seconds()), "all of indexing", Timing(whole), is_cost=True
    )
    rounds = ROUNDS if run.is_full_size else 1
    yield from _against_the_release(run.scratch, documents, rounds)
    yield _one_off_search(run.scratch / "default", rounds)


def _against_the_release(scratch: Path, documents: list[rw.Document], rounds: int) -> Iterator[Row]:
    makers = {"default": partial(OnnxEmbedder, DEFAULT_MODEL), "released": ReleasedEmbedder}
    embedders, seconds = {}, dict.fromkeys(makers, 0.0)

    def load(name: str) -> None:
        embedders[name] = makers[name]()
        embedders[name].embed([QUESTION], "query")

    loading = [Timing(seconds_of(partial(load, name))) for name in makers]
    for turn in range(rounds):
        for name, embedder in embedders.items():
            seconds[name] += seconds_of(partial(_index, scratch / name, embedder, documents[turn::rounds]))
    mine, theirs = map(Timing, seconds.values())
    yield Row("Indexing with the default model", mine, "0.1.0's default", theirs)
    yield Row("Loading the default model", loading[0], "0.1.0's default", loading[1], is_cost=True)


def _sample(texts: list[str], characters: int) -> list[rw.Document]:
    documents = []
    for number, text in enumerate(random.Random(0).sample(texts, len(texts))):
        if characters > 0:
            documents.append(rw.Document(str(number), text[:characters], principals=[rw.TENANT]))
            characters -= len(text)
    return documents


def _index(store: Path, embedder: rw.Embedder, documents: list[rw.Document]) -> None:
    with rw.connect(store, embedder=embedder) as rag, rw.context(tenant="default"):
        rag.index("default", documents)


def _plain_loop(texts: list[str]) -> None:
    session, tokenizer = load_model()
    tokenizer.enable_padding()
    for start in range(0, len(texts), BATCH):
        batch = tokenizer.encode_batch(texts[start : start + BATCH])
        mean_pooled(
            session, np.array([row.ids for row in batch]), np.array([row.attention_mask for row in batch])
        )


def _one_off_search(store: Path, rounds: int) -> Row:
    command = [Path(sysconfig.get_path("scripts"), "ragward"), "search", QUESTION, "--store", store]
    script = [sys.executable, "-c", BARE_SCRIPT, DEFAULT_MODEL, QUESTION]
    works = {
        "command": lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL),
        "script": lambda: subprocess.run(script, check=True),
    }
    median_seconds(works, 1)
    mine, bare = map(Timing, median_seconds(works, rounds).values())
    return Row("A one-off `ragward search`", mine, "imports and one embedding", bare, is_cost=True)
