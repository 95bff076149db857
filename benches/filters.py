"""Times searches under a filter that is new, one that is repeated, and one repeated after a commit."""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median

import numpy as np

import ragward as rw
from ragward.embedders.protocol import Purpose
from ragward.kernels.arrays import Matrix

TRIALS = 15


class Noise:
    identity = "noise"

    def __init__(self, dimensions: int) -> None:
        self.dimensions, self._generator = dimensions, np.random.default_rng(0)

    def embed(self, texts: list[str], purpose: Purpose) -> Matrix:
        generator = self._generator if purpose == "document" else np.random.default_rng(1)
        return generator.standard_normal((len(texts), self.dimensions), np.float32)


def documents(rows: int) -> Iterator[rw.Document]:
    """Yields documents of one chunk. No two have the same `size`, and it follows no order: the worst case."""
    for number, size in enumerate(np.random.default_rng(0).permutation(rows).tolist()):
        text = f"report w{number % 1009} v{number % 31} n{number}"
        metadata = {"size": size, "year": 2000 + size % 25}
        yield rw.Document(str(number), text, principals=[rw.TENANT], metadata=metadata)


def milliseconds(call: Callable[[], object]) -> float:
    started = time.process_time()
    call()
    return 1000 * (time.process_time() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--dimensions", type=int, default=32)
    parser.add_argument("--store", help="a folder in which to keep the store between runs")
    arguments = parser.parse_args()
    rows = arguments.rows
    with (
        tempfile.TemporaryDirectory() as folder,
        rw.connect(arguments.store or folder, embedder=Noise(arguments.dimensions)) as rag,
        rw.context("bench"),
    ):
        if not rag.collections():
            rag.index("kb", documents(rows))
        search = partial(rag.search, "kb", "report w7 v3", principals=[rw.TENANT])
        search()
        print(
            f"{rows:,} rows of {arguments.dimensions} dimensions; median CPU ms of {TRIALS} hybrid searches"
        )
        print("| Rows that pass | First | Repeated | Ratio | After a commit |\n|---|---|---|---|---|")
        for share in (0.01, 0.1, 0.5, 0.9):
            times = []
            for trial in range(TRIALS):
                filtered = partial(search, where={"size": {"$gte": trial, "$lt": trial + int(share * rows)}})
                first, repeated = milliseconds(filtered), milliseconds(filtered)
                rag.index("kb", [rw.Document("new", f"news {share} {trial}", principals=[rw.TENANT])])
                search()  # which loads the snapshot
                times.append((first, repeated, milliseconds(filtered)))
            first, repeated, later = map(median, zip(*times, strict=True))
            print(f"| {share:.0%} | {first:.1f} | {repeated:.1f} | {first / repeated:.1f} | {later:.1f} |")
        facets = milliseconds(partial(rag.facets, "kb", ["year"], principals=[rw.TENANT]))
        print(f"Facets of one key: {facets:,.0f} ms")


if __name__ == "__main__":
    main()
