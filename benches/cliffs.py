"""Checks that a search's options cost what their job needs, as ratios of CPU time to a plainer search."""

import argparse
import random
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import accumulate, product
from statistics import median
from string import ascii_lowercase
from typing import Any

import numpy as np

import ragward as rw

WORDS = ["w" + "".join(letters) for letters in product(ascii_lowercase, repeat=3)]
ODDS = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
MANUAL_CHARACTERS, PAGES = 10_000_000, 5_000

Row = tuple[str, float, float]  # what is compared, then the seconds of the plainer search and of this one


class NoiseEmbedder:
    """Costs next to nothing, so that it hides no part of a search. Its vectors span few axes."""

    identity, dimensions = "noise", 384

    def __init__(self) -> None:
        self._chance = np.random.default_rng(0)
        self._axes = self._chance.standard_normal((24, self.dimensions), np.float32)

    def embed(self, texts: list[str], purpose: str) -> np.ndarray:
        return self._chance.standard_normal((len(texts), len(self._axes)), np.float32) @ self._axes


def sentence(chance: random.Random, words: int) -> str:
    return " ".join(chance.choices(WORDS, cum_weights=ODDS, k=words))


def seconds(rag: rw.Rag, collection: str, trials: int, **options: Any) -> float:
    """Returns the median CPU time of hybrid searches, after one pass that is not counted."""
    chance, times = random.Random(1), []
    for query in 2 * [sentence(chance, 8) for _ in range(trials)]:
        started = time.process_time()
        rag.search(collection, query, principals=["all"], **options)
        times.append(time.process_time() - started)
    return median(times[trials:])


def top_k_rows(rag: rw.Rag, trials: int) -> Iterator[Row]:
    chance = random.Random(0)
    rag.index("notes", [rw.Document(str(n), sentence(chance, 40), principals=["all"]) for n in range(30_000)])
    rag.compact("notes")
    times = {top_k: seconds(rag, "notes", trials, top_k=top_k) for top_k in (10, 100, 1000)}
    for top_k in (10, 100):
        yield f"`top_k={10 * top_k}`, against {top_k}", times[top_k], times[10 * top_k]


def large_document_rows(rag: rw.Rag, trials: int) -> Iterator[Row]:
    chance = random.Random(0)
    text = ".\n".join(sentence(chance, 20) for _ in range(MANUAL_CHARACTERS // 101))
    pages = range(0, len(text), len(text) // PAGES)[:PAGES]
    rag.index("plain", [rw.Document("manual", text, principals=["all"])])
    rag.index("paged", [rw.Document("manual", text, principals=["all"], pages=list(pages))])
    for collection, name in ("plain", "one 10 MB document"), ("paged", f"the same with {PAGES:,} pages"):
        plain = seconds(rag, collection, trials)
        for option in "max_per_document", "neighbours":
            yield f"`{option}=1`, {name}", plain, seconds(rag, collection, trials, **{option: 1})

    # Here the cap has other documents to find, and they lie among the large one's chunks.
    rag.index("plain", [rw.Document(str(n), sentence(chance, 150), principals=["all"]) for n in range(100)])
    name = "`max_per_document=1`, one 10 MB document and 100 short ones"
    yield name, seconds(rag, "plain", trials), seconds(rag, "plain", trials, max_per_document=1)


SECTIONS: list[Callable[[rw.Rag, int], Iterator[Row]]] = [top_k_rows, large_document_rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=15, help="searches for each figure (%(default)s)")
    trials = parser.parse_args().trials
    print("| Search | Plainer, ms | This, ms | Ratio |\n|---|---|---|---|")
    with (
        tempfile.TemporaryDirectory() as folder,
        rw.connect(folder, embedder=NoiseEmbedder(), options=rw.Options(max_top_k=1000)) as rag,
        rw.context(tenant="bench"),
    ):
        for section in SECTIONS:
            for name, plainer, this in section(rag, trials):
                print(
                    f"| {name} | {1e3 * plainer:.2f} | {1e3 * this:.2f} | {this / plainer:.1f} |", flush=True
                )


if __name__ == "__main__":
    main()
