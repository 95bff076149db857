"""Prints nDCG@10 on BEIR folders as a table: each leg, both fusions, and a reranker if one is named."""

import argparse
import random
import tempfile
import time
from functools import cache
from pathlib import Path

import ragward as rw
from ragward.embedders.choosing import local_embedder
from ragward.embedders.protocol import Purpose
from ragward.evaluation import evaluate
from ragward.evaluation.beir import read_set
from ragward.kernels.arrays import Matrix

COLLECTION = TENANT = "default"  # as `ragward eval` has them, so that it can share the stores
COLUMNS = {
    "lexical": ("lexical", {}),
    "vector": ("vector", {}),
    "hybrid": ("hybrid", {}),
    "RRF": ("hybrid", {"fusion": "rrf"}),
}


class RemembersQueries:
    """Lets the columns share each query's vector."""

    def __init__(self, model: rw.Embedder) -> None:
        self._model, self._embed_query = model, cache(lambda text: model.embed([text], "query"))

    def __getattr__(self, name: str) -> object:
        return getattr(self._model, name)

    def embed(self, texts: list[str], purpose: Purpose) -> Matrix:
        return self._embed_query(*texts) if purpose == "query" else self._model.embed(texts, purpose)


def sampled(folder: Path, count: int, scratch: Path) -> Path:
    """The same set with the labels of `count` queries, drawn with seed 0."""
    labelled, copy = read_set(folder, "test"), scratch / folder.resolve().name
    copy.mkdir()
    for path in folder.glob("*.jsonl*"):
        (copy / path.name).symlink_to(path.resolve())
    ids = random.Random(0).sample(sorted(labelled.queries), min(count, len(labelled.queries)))
    lines = [f"{id}\t{each}\t{grade}\n" for id in ids for each, grade in labelled.labels[id].items()]
    (copy / "qrels.tsv").write_text("".join(lines), "utf-8")
    return copy


def measure(rag: rw.Rag, folder: Path, columns: dict[str, tuple[str, dict]]) -> list[str]:
    """The cells of a row. The last is empty if the store had every vector already."""
    started, indexing = time.process_time(), []

    def note(progress: rw.IndexProgress) -> None:
        if progress.report.embedded:
            indexing[:] = [f"{progress.report.embedded / (time.process_time() - started):,.0f}"]

    results = [
        evaluate(rag, COLLECTION, folder, modes=[mode], progress=note, **how)[mode]
        for mode, how in columns.values()
    ]
    scores = [f"{result.metrics['ndcg@10']:.3f}" for result in results]
    return [folder.name, f"{len(results[0].queries):,}", *scores, "".join(indexing)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benches.quality", description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument("--stores", type=Path, required=True, help="keeps one for each model and set")
    parser.add_argument("--embedder", help="as for `ragward eval`")
    parser.add_argument("--reranker", help="a cross-encoder")
    parser.add_argument("--sample", type=int, metavar="N", help="use N queries of each set")
    arguments = parser.parse_args()
    embedder = RemembersQueries(
        local_embedder({"model": arguments.embedder} if arguments.embedder else {}, None)
    )
    embedder.embed(["Loading is no part of indexing."], "document")
    model, columns = Path(arguments.embedder or "default").name, dict(COLUMNS)
    if arguments.reranker:
        columns["reranked"] = "hybrid", {"reranker": rw.CrossEncoderReranker(arguments.reranker)}

    print("| Set | Queries |", *(f"{name} |" for name in columns), "Chunks a CPU second |")
    print("|---" * (len(columns) + 3) + "|")
    for folder in arguments.sets:
        with (
            tempfile.TemporaryDirectory() as scratch,
            rw.connect(arguments.stores / f"{model}-{folder.name}", embedder=embedder) as rag,
            rw.context(tenant=TENANT),
        ):
            chosen = sampled(folder, arguments.sample, Path(scratch)) if arguments.sample else folder
            print("|", " | ".join(measure(rag, chosen, columns)), "|", flush=True)


if __name__ == "__main__":
    main()
