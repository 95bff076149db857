"""Time and memory at one size and at ten times that size, with a cheap 384-wide embedder.

Each figure comes from a new process. Memory is Linux's RssAnon, which leaves out mapped files.
"""

import argparse
import itertools
import os
import re
import statistics
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, wait
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from corpus.workload import LARGE_TENANT, Recipe

import ragward as rw
from benches import ours, report
from benches.cases import ALL_ROLES, THREE_ROLES, Query
from benches.report import digits
from benches.timing import Trial

GROWTH = 10
WIDTH = 384
DOCUMENT_BYTES_A_PASSAGE = 100  # 20 MB beside 200,000 passages


class CheapEmbedder:
    """The sum of two of 4,096 random vectors, chosen by the text's checksum."""

    identity, dimensions = "cheap", WIDTH
    _parts = np.random.default_rng(0).standard_normal((2, 4096, WIDTH), np.float32)

    def embed(self, texts: list[str], purpose: str) -> np.ndarray:
        sums = np.array([zlib.crc32(text.encode()) for text in texts])
        return self._parts[0, sums % 4096] + self._parts[1, sums // 4096 % 4096] / 2


class Outcome(NamedTuple):
    seconds: float
    chunks: int
    before: int  # bytes held by the warm process before the work
    peak: int


def anonymous_bytes(process: int) -> int:
    return 1024 * int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[1])


def watched(work: Callable[..., tuple[float, int]], workload: Path, *arguments) -> Outcome:
    """Runs the work in a new process, and samples its memory from outside every 5 ms."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        process = pool.submit(_warm_up, workload).result()
        before = peak = anonymous_bytes(process)
        job = pool.submit(work, *arguments)
        while wait([job], 0.005).not_done:
            peak = max(peak, anonymous_bytes(process))
        return Outcome(*job.result(), before, peak)


def _warm_up(workload: Path) -> int:
    """On few passages, so that it leaves no freed memory in which the work could hide."""
    with tempfile.TemporaryDirectory(dir=workload) as folder:
        ours.warm_up(Path(folder), CheapEmbedder(), next(_passages(workload, 1))[:20])
    pa.default_memory_pool().release_unused()
    return os.getpid()


def _passages(workload: Path, copies: int) -> Iterator[pa.Table]:
    """The workload's passages, read as a stream. Each copy ends in its number, so that no text repeats."""
    file = pq.ParquetFile(workload / "passages.parquet", buffer_size=2**20, pre_buffer=False)
    for copy, batch in ((copy, batch) for copy in range(copies) for batch in file.iter_batches(2000)):
        columns = dict(zip(batch.column_names, batch.columns, strict=True))
        columns["row"] = pc.add(columns["row"], copy * file.metadata.num_rows)
        columns["text"] = pc.binary_join_element_wise(columns["text"], str(copy), " ")
        yield ours.as_arrow(pa.table(columns))


def _index(store: Path, documents) -> tuple[float, int]:
    embedder, start = CheapEmbedder(), time.perf_counter()
    with rw.connect(store, embedder=embedder) as rag, rw.context(tenant=LARGE_TENANT):
        chunks = rag.index(ours.COLLECTION, documents).chunks
    return time.perf_counter() - start, chunks


def _index_passages(store: Path, workload: Path, copies: int) -> tuple[float, int]:
    batches = (batch for table in _passages(workload, copies) for batch in table.to_batches())
    first = next(batches)
    return _index(store, pa.RecordBatchReader.from_batches(first.schema, itertools.chain([first], batches)))


def _index_document(store: Path, path: Path) -> tuple[float, int]:
    data = path.read_bytes()
    content = pa.LargeStringArray.from_buffers(1, pa.py_buffer(np.array([0, len(data)])), pa.py_buffer(data))
    return _index(store, pa.table({"id": ["0"], "content": content, "principals": [[rw.TENANT]]}))


def _search(store: Path, texts: list[str]) -> tuple[float, int]:
    queries, trial = [Query(text, None) for text in texts], Trial()
    with rw.connect(store, embedder=CheapEmbedder()) as rag:
        Trial().run(ours.searcher(rag, "hybrid", ALL_ROLES), queries[::2])
        trial.run(ours.searcher(rag, "hybrid", THREE_ROLES), queries[1::2])
    return statistics.median(trial.seconds), 0


def _write_document(path: Path, workload: Path, size: int) -> None:
    with path.open("wb") as stream:
        for table in _passages(workload, size):
            for text in table["content"].to_pylist():
                if stream.tell() >= size:
                    return
                stream.write(f"{text}\n\n".encode())


def _time_row(work: str, small: Outcome, large: Outcome) -> list[str]:
    ratio = large.seconds / small.seconds
    times = str(report.Timing(small.seconds)), f"{report.Timing(large.seconds)} ({digits(ratio)}×)"
    return [work, *times]


def _passage_rows(workload: Path, scratch: Path, queries: list[str]) -> Iterator[list[str]]:
    ingests, searches = [], []
    for copies in (1, GROWTH):
        with tempfile.TemporaryDirectory(dir=scratch) as store:
            ingests.append(watched(_index_passages, workload, Path(store), workload, copies))
            searches.append(watched(_search, workload, Path(store), queries))
    yield ["Passages in one tenant", *(f"{ingest.chunks:,}" for ingest in ingests)]
    yield _time_row("Streaming ingest", *ingests)
    peaks = [ingest.peak for ingest in ingests]
    yield ["Its peak memory, whole process", *(f"{peak / 1e6:,.0f} MB" for peak in peaks)]
    yield _time_row("Hybrid search at 3 roles", *searches)
    held = [
        (search.peak - search.before) / ingest.chunks
        for search, ingest in zip(searches, ingests, strict=True)
    ]
    yield ["A searcher's peak bytes a chunk", *(f"{size:,.0f}" for size in held)]


def _document_rows(workload: Path, scratch: Path, size: int) -> Iterator[list[str]]:
    sizes, outcomes, multiples = (size, GROWTH * size), [], []
    for size in sizes:
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            _write_document(Path(folder, "document"), workload, size)
            outcome = watched(_index_document, workload, Path(folder, "store"), Path(folder, "document"))
        outcomes.append(outcome)
        multiples.append((outcome.peak - outcome.before - 4 * WIDTH * outcome.chunks) / size)
    yield ["One document", *(f"{size / 1e6:g} MB" for size in sizes)]
    yield _time_row("Indexing it", *outcomes)
    yield ["Peak memory beside its vectors, over its size", *(f"{multiple:.1f}×" for multiple in multiples)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benches.growth", description=__doc__)
    Recipe.add_arguments(parser)
    recipe = Recipe.of(parser.parse_args())
    workload = recipe.load()
    rows = [
        *_passage_rows(workload.folder, recipe.cache, workload.queries[:200]),
        *_document_rows(workload.folder, recipe.cache, DOCUMENT_BYTES_A_PASSAGE * recipe.passages),
    ]
    print(report.machine(), report.table(["Work", "Base", "Ten times"], rows), sep="\n\n")


if __name__ == "__main__":
    main()
