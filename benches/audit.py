"""Times a search with an audit hook against the same search without one: `python -m benches.audit`."""

import random
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import ragward as rw
from ragward.testing import FakeEmbedder

DOCUMENTS, ROUNDS = 10_000, 4000


def words(source: random.Random, count: int) -> str:
    return " ".join(f"w{source.randrange(5000)}" for _ in range(count))


def medians(rags: dict[str, rw.Rag]) -> dict[str, float]:
    """Gives each query to every `Rag` in a shuffled order, so that all meet the same noise."""
    source, seconds = random.Random(1), {name: list[float]() for name in rags}
    queries = [words(source, 4) for _ in range(50)]
    for at in range(ROUNDS):
        for name in source.sample(list(rags), len(rags)):
            started = perf_counter()
            rags[name].search("kb", queries[at % len(queries)], principals=[rw.TENANT])
            seconds[name].append(perf_counter() - started)
    return {name: median(each) for name, each in seconds.items()}


def main() -> None:
    with TemporaryDirectory() as folder, rw.context("acme"):
        hooks = {"no hook": None, "an empty hook": id, "AuditFile": rw.AuditFile(Path(folder, "audit"))}
        store, source = Path(folder, "store"), random.Random(0)
        rags = {name: rw.connect(store, embedder=FakeEmbedder(), audit=hook) for name, hook in hooks.items()}
        texts = (words(source, 60) for _ in range(DOCUMENTS))
        rags["no hook"].index(
            "kb", (rw.Document(str(at), text, principals=[rw.TENANT]) for at, text in enumerate(texts))
        )
        found = medians(rags)
        for name, seconds in found.items():
            print(f"{name:16}{seconds * 1e6:7.0f} µs {seconds / found['no hook']:6.2f}")
            rags[name].close()


if __name__ == "__main__":
    main()
