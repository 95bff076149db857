"""Recall@10 of the default vector search against an exact NumPy scan, on easy and hard vectors."""

import argparse
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from corpus.vectors import unit
from corpus.workload import LARGE_TENANT, ROLES, Recipe

import ragward as rw
from benches import ours, report
from benches.cases import ALL_ROLES, THREE_ROLES, Query, recall
from benches.timing import Trial
from ragward.embedders.onnx import OnnxEmbedder

QUERIES = 300
PASSAGES = 70_000  # enough for partitions
MODEL_CHARACTERS = 120  # of each passage, so that embedding takes minutes
WIDTHS = (64, 384, 1000, 1536)


def model_vectors(recipe: Recipe) -> np.ndarray:
    """Passages and then queries through the default model. Cached."""
    path = recipe.folder() / "model-vectors.npy"
    if not path.exists():
        workload, embedder = recipe.load(), OnnxEmbedder()
        texts = workload.passages["text"].to_pylist()
        texts = [
            text[:MODEL_CHARACTERS] for text in random.Random(0).sample(texts, min(PASSAGES, len(texts)))
        ]
        np.save(path, embedder.embed(texts + workload.queries[:QUERIES], "document"))
    return np.load(path)


def synthetic_vectors(count: int, width: int) -> Iterator[tuple[str, np.ndarray]]:
    rng = np.random.default_rng(width)

    def noise(rows: int) -> np.ndarray:
        return unit(rng.standard_normal((rows, width), np.float32))

    def around(centres: int, spread: float) -> np.ndarray:
        return unit(noise(centres)[rng.integers(centres, size=count)] + spread * noise(count))

    yield "Uniform on the sphere", noise(count)
    yield "20 tight clusters (cosine 0.99 within)", around(20, 0.1)
    yield "Near-duplicates, 50 of each (cosine 0.9975)", around(count // 50 + 1, 0.05)
    yield (
        "Off centre, with a few dominant axes",
        unit(noise(1) / 4 + noise(count) / np.arange(1, width + 1) ** 0.5),
    )


def measure(name: str, vectors: np.ndarray, scratch: Path) -> list[str]:
    """The last vectors are the queries, and are not stored."""
    texts = [str(row) for row in range(len(vectors))]
    stored = len(vectors) - min(QUERIES, len(vectors) // 2)
    principals = [ROLES[-1:] if row % 3 else ROLES[:1] for row in range(stored)]
    documents = pa.table({"id": texts[:stored], "content": texts[:stored], "principals": principals})
    embedder, queries = (
        ours.LookupEmbedder(texts, vectors),
        list(map(Query, texts[stored:], vectors[stored:])),
    )
    cells = []
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        ours.ingest(Path(folder), embedder, {LARGE_TENANT: documents}, compact=True)
        with rw.connect(folder, embedder=embedder) as rag:
            for scope, rows in ((ALL_ROLES, np.arange(stored)), (THREE_ROLES, np.arange(0, stored, 3))):
                trial = Trial()
                trial.run(ours.searcher(rag, "vector", scope), queries)
                found = recall(vectors, rows, vectors[stored:], trial.answers)
                cells.append(str(report.Timing(trial.median, found)))
    return [name, f"{vectors.shape[1]:,}", f"{stored:,}", *cells]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benches.recall", description=__doc__)
    Recipe.add_arguments(parser)
    recipe = Recipe.of(parser.parse_args())
    rows = [measure("all-MiniLM-L6-v2 on real passages", model_vectors(recipe), recipe.cache)]
    for width in WIDTHS:
        for name, vectors in synthetic_vectors(min(recipe.passages, PASSAGES) + QUERIES, width):
            rows.append(measure(name, vectors, recipe.cache))
    header = ["Vectors", "Dimensions", "Rows", "All readable", "Every third row"]
    print(report.machine(), report.table(header, rows), sep="\n\n")


if __name__ == "__main__":
    main()
