"""Prints nDCG@10 on BEIR folders, for one collection and for the same documents in several uneven ones.

"Own statistics" merges each collection's own hits by their scores, as a program would without a list of
collections. "No counts" is a store without `CountsTerms`. "Same ten" is the share of the queries whose first
ten documents are those of the one collection, in the same order.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

import ragward as rw
from benches.vector_cache import CachedEmbedder
from ragward.embedders.choosing import local_embedder
from ragward.evaluation.beir import LabelledSet, read_rows, read_set
from ragward.factory import open_store

SHARES = (0.01, 0.09, 0.9)
CALLER = {"principals": [rw.TENANT], "top_k": 10, "max_per_document": 1}


class WithoutCounts:
    def __init__(self, store: rw.KnowledgeStore) -> None:
        self._store = store

    def __getattr__(self, name: str) -> object:
        if name == "count_terms":
            raise AttributeError(name)
        return getattr(self._store, name)


def splits(documents: list[rw.Document], rag: rw.Rag) -> dict[str, list[rw.Document]]:
    """Orders the documents at random, and by topic: by how near each is to the first."""
    shuffled = [documents[at] for at in np.random.default_rng(0).permutation(len(documents))]
    how = CALLER | {"top_k": len(documents), "mode": "vector", "distinct": False}
    hits = rag.search("whole", documents[0].content[:1000], **how).hits
    place = {hit.document_id: at for at, hit in enumerate(hits)}
    return {"random": shuffled, "topic": sorted(documents, key=lambda each: place.get(each.id, len(place)))}


def ndcg(ids: list[str], labels: dict[str, int]) -> float:
    def gain(grades: list[int]) -> float:
        return sum(grade / np.log2(place + 2) for place, grade in enumerate(grades[:10]))

    return gain([labels.get(id, 0) for id in ids]) / gain(sorted(labels.values(), reverse=True))


def measure(labelled: LabelledSet, rag: rw.Rag, plain: rw.Rag, names: list[str], mode: str) -> list[str]:
    def apart(query: str) -> list[rw.Hit]:
        hits = [hit for name in names for hit in rag.search(name, query, mode=mode, **CALLER).hits]
        return sorted(hits, key=lambda hit: -hit.score)[:10]

    ways: list[Callable[[str], list[rw.Hit]]] = [
        lambda query: rag.search("whole", query, mode=mode, **CALLER).hits,
        lambda query: rag.search(names, query, mode=mode, **CALLER).hits,
        lambda query: plain.search(names, query, mode=mode, **CALLER).hits,
        apart,
    ]
    runs = [
        {id: [hit.document_id for hit in way(query)] for id, query in labelled.queries.items()}
        for way in ways
    ]
    scores = [np.mean([ndcg(ids, labelled.labels[id]) for id, ids in run.items()]) for run in runs]
    same = np.mean([runs[0][id] == runs[1][id] for id in labelled.queries])
    return [*(f"{score:.3f}" for score in scores), f"{same:.0%}"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benches.federation", description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument("--cache", type=Path, required=True, metavar="DIR", help="keeps vectors")
    arguments = parser.parse_args()
    embedder = CachedEmbedder(local_embedder({}, None), arguments.cache)
    options = rw.Options(max_top_k=10**6)

    print(
        "| Set | Split | Mode | One | Several | No counts | Own statistics | Same ten |",
        "|---" * 8 + "|",
        sep="\n",
    )
    for folder in arguments.sets:
        labelled = read_set(folder, "test")
        rows = read_rows(labelled.corpus)
        documents = [rw.Document(row.id, row.text, title=row.title, principals=[rw.TENANT]) for row in rows]
        with tempfile.TemporaryDirectory() as scratch, rw.context("default"):
            store = open_store(scratch, None, None)
            with rw.Rag(store, embedder, options) as rag:
                rag.index("whole", documents)
                plain = rw.Rag(WithoutCounts(store), embedder, options)
                ends = np.rint(np.cumsum([0, *SHARES]) * len(documents)).astype(int)
                for split, ordered in splits(documents, rag).items():
                    names = [f"{split} {share}" for share in SHARES]
                    for name, start, end in zip(names, ends, ends[1:], strict=False):
                        rag.index(name, ordered[start:end])
                    for mode in ("lexical", "hybrid"):
                        cells = measure(labelled, rag, plain, names, mode)
                        print("|", " | ".join([folder.name, split, mode, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
