"""Does the work that it is told to on its standard input, and prints the CPU seconds of each unit.

It runs under both versions, so it uses only the interface that they share.
"""

import gzip
import json
import shutil
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

import ragward as rw

# Each tenant's rows, and the rows of each write. A tenant that is written at once is then compacted.
TENANTS = {"tiny": (200, 200), "small": (1000, 1000), "grown": (1995, 5), "large": (100_000, 100_000)}
ROLES = [f"role:{number}" for number in range(10)]
_PASSAGE_WORDS, _STRIDE, _QUERIES_A_TURN = 60, 10, 25


class ReadyVectors:
    """Stands in for a model, with vectors that cluster around 500 topics."""

    identity, dimensions = "ready", 384

    def __init__(self, texts: list[str]) -> None:
        random = np.random.default_rng(0)
        topics = random.standard_normal((500, self.dimensions), np.float32)
        self._vectors = random.standard_normal((len(texts), self.dimensions), np.float32)
        self._vectors += topics[random.integers(0, len(topics), len(texts))]
        self._rows = {text: row for row, text in enumerate(texts)}

    def embed(self, texts: list[str], purpose: str) -> np.ndarray:
        return self._vectors.take([self._rows.get(text, 0) for text in texts], axis=0)


class Worker:
    def __init__(self, data: Path, folder: Path) -> None:
        is_new = not folder.exists()
        words = " ".join(_texts(data / "corpus.jsonl.gz")).split()
        starts = np.random.default_rng(0).permutation(100_000)[: None if is_new else 20_000] * _STRIDE
        passages = [" ".join(words[start : start + _PASSAGE_WORDS]) for start in starts]
        self._folder, self._queries = folder, _texts(data / "queries.jsonl.gz")
        self._embedder, rows = ReadyVectors(self._queries + passages), range(len(passages))
        self._table = pa.table(
            {
                "id": list(map(str, rows)),
                "content": passages,
                "principals": [[ROLES[row // 7 % 10]] for row in rows],
                "metadata": [{"category": f"c{row % 5}"} for row in rows],
            }
        )
        self._documents = [rw.Document(**fields) for fields in self._table.slice(0, 5000).to_pylist()]
        self._rag = rw.connect(folder / "store", embedder=self._embedder)
        for tenant, (count, step) in TENANTS.items() if is_new else ():
            with rw.context(tenant=tenant):
                for start in range(0, count, step):
                    self._rag.index("kb", self._table.slice(start, step))
                if step == count:
                    self._rag.compact("kb")
        self.ingest("documents", 0)  # loads the kernels

    def search(self, tenant: str, mode: str, is_filtered: bool, turn: int) -> float:
        limits = (
            {"principals": ROLES[:3], "where": {"category": "c1"}} if is_filtered else {"principals": ROLES}
        )
        queries = np.roll(self._queries, -turn * _QUERIES_A_TURN)[:_QUERIES_A_TURN].tolist()
        with rw.context(tenant=tenant):
            self._rag.search("kb", queries[-1], top_k=10, mode=mode, **limits)
            start = time.thread_time()
            results = [self._rag.search("kb", query, top_k=10, mode=mode, **limits) for query in queries]
            return (time.thread_time() - start) / len(results)

    def ingest(self, kind: str, turn: int) -> float:
        calls = {
            "arrow": [self._table.slice(0, 20_000)],
            "documents": [self._documents],
            "singly": [[document] for document in self._documents[:100]],
        }[kind]
        with rw.connect(self._folder / "ingest", embedder=self._embedder) as rag, rw.context(tenant="acme"):
            start = time.process_time()
            indexed = sum(rag.index("kb", documents).indexed for documents in calls)
            seconds = time.process_time() - start
        shutil.rmtree(self._folder / "ingest")
        return seconds / indexed


def _texts(path: Path) -> list[str]:
    with gzip.open(path) as lines:
        return [json.loads(line)["text"] for line in lines]


if __name__ == "__main__":
    worker = Worker(*map(Path, sys.argv[1:]))
    print("ready", flush=True)
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(getattr(worker, method)(*arguments), flush=True)
