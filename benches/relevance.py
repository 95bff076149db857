"""Fits the constants of `SearchResult.relevant` for a model on some BEIR folders, and measures it on others.

A set's own questions are answerable, and those of sets on other subjects are off-topic. Sets whose names
agree up to the first hyphen, such as `xquad-en` and `xquad-de`, have one subject. Each set is searched as a
seeded sample of its documents, and as small collections of a few of those. The measurement uses the
constants in `service/relevance.py`, so copy the fitted ones there and run it again.

The questions of public sets share words with their answers. So a set may also be a file of `paraphrases/`,
whose model-labelled questions use other words and other languages.
"""

import argparse
import random
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

import ragward as rw
from benches.vector_cache import CachedEmbedder
from ragward.embedders.choosing import local_embedder
from ragward.evaluation.beir import read_rows, read_set
from ragward.service.relevance import BACKGROUND_RANK, MIN_COVERAGE, Calibration, match_strength
from ragward.text.identifiers import find_identifiers
from ragward.text.scripts import coverage

CHARACTERS = 210_000  # of each set's documents
QUESTIONS = 200  # of each set, and as many off-topic ones
SMALL_COLLECTIONS, SMALL_DOCUMENTS, SMALL_OFF_TOPIC = 25, 4, 8
DOUBTED = 0.02  # the share of answerable questions that the fit may doubt, which leaves a margin below 3%


class Sample(NamedTuple):
    name: str
    documents: list[rw.Document]
    questions: dict[str, set[str]]  # each with the ids of the documents that answer it


def sample(folder: Path) -> Sample:
    """Draws documents that answer a question, as many as fit `CHARACTERS`, and then their questions."""
    if folder.suffix == ".tsv":
        return paraphrases(folder)
    labelled, chance = read_set(folder, "test"), random.Random(0)
    answers = {
        text: {each for each, grade in labelled.labels[id].items() if grade}
        for id, text in labelled.queries.items()
    }
    answering = set().union(*answers.values())
    rows = [row for row in read_rows(labelled.corpus) if row.id in answering]
    documents, room = [], CHARACTERS
    for row in chance.sample(rows, len(rows)):
        if len(row.text.encode()) <= room:
            room -= len(row.text.encode())
            documents.append(rw.Document(row.id, row.text, title=row.title, principals=[rw.TENANT]))
    answerable = answered_by(documents, answers)
    asked = chance.sample(answerable, min(QUESTIONS, len(answerable)))
    return Sample(folder.name, documents, {text: answers[text] for text in asked})


def paraphrases(path: Path) -> Sample:
    """Reads a file with a one-sentence document on each line, followed by its questions."""
    rows = [line.split("\t") for line in path.read_text("utf-8").splitlines()]
    documents = [rw.Document(str(n), row[0], principals=[rw.TENANT]) for n, row in enumerate(rows)]
    return Sample(path.stem, documents, {text: {str(n)} for n, row in enumerate(rows) for text in row[1:]})


def answered_by(documents: list[rw.Document], questions: dict[str, set[str]]) -> list[str]:
    ids = {document.id for document in documents}
    return [text for text, answers in questions.items() if answers & ids]


class Trial(NamedTuple):
    """One question, put to one collection."""

    set: str
    size: str
    is_answerable: bool
    cosine: float  # the best of any chunk
    background: float  # the cosine at `BACKGROUND_RANK`, or -1
    match: float  # the `match_strength` of the best BM25 score
    has_identifier: bool  # then a chunk that holds it settles the matter, so the fit leaves it out
    relevant: bool | None
    relevant_by_vector: bool | None


def trials(embedder: rw.Embedder, own: Sample, others: list[Sample]) -> Iterator[Trial]:
    """Searches a set's collections. Questions that the model can't read are left out, as it judges none."""
    chance, subject = random.Random(0), own.name.split("-")[0]

    def covered(questions: list[str]) -> list[str]:
        return [text for text in questions if coverage(text, embedder.scripts) >= MIN_COVERAGE]

    off_topic = covered([q for each in others if each.name.split("-")[0] != subject for q in each.questions])
    collections = [("sample", own.documents, QUESTIONS)]
    if len(own.documents) > SMALL_DOCUMENTS:
        few = [chance.sample(own.documents, SMALL_DOCUMENTS) for _ in range(SMALL_COLLECTIONS)]
        collections += [("small", documents, SMALL_OFF_TOPIC) for documents in few]
    with tempfile.TemporaryDirectory() as folder, rw.connect(folder, embedder=embedder) as store:
        for number, (size, documents, count) in enumerate(collections):
            rag = store.tenant(str(number))
            rag.index("default", documents)
            answerable = covered(answered_by(documents, own.questions))
            for text in answerable + chance.sample(off_topic, min(count, len(off_topic))):
                yield Trial(own.name, size, text in answerable, *observe(rag, text))


def observe(rag: rw.Rag, text: str) -> tuple:
    """Returns the fields of a `Trial` from `cosine` on."""
    hybrid, vector, lexical = (
        rag.search("default", text, principals=[rw.TENANT], top_k=top_k, mode=mode, distinct=False)
        for mode, top_k in (("hybrid", 1), ("vector", BACKGROUND_RANK), ("lexical", 1))
    )
    return (
        vector.hits[0].score,
        vector.hits[-1].score if len(vector.hits) == BACKGROUND_RANK else -1,
        match_strength(lexical.hits[0].score if lexical.hits else 0, text),
        bool(find_identifiers(text, "english")),
        hybrid.relevant,
        vector.relevant,
    )


def fit(found: list[Trial]) -> Calibration:
    """Returns the constants that catch the most off-topic questions, and doubt `DOUBTED` of the others."""
    found = [trial for trial in found if not trial.has_identifier]
    cosines, backgrounds, matches = np.array([(each.cosine, each.background, each.match) for each in found]).T
    is_answerable = np.array([trial.is_answerable for trial in found])
    typical, high = np.quantile(backgrounds[~is_answerable & (backgrounds > -1)], [0.5, 0.99])

    def outcome(low: float, background_weight: float, lexical_weight: float) -> tuple[float, Calibration]:
        by_vector = cosines - background_weight * backgrounds.clip(low, high)
        by_both = by_vector + lexical_weight * matches
        thresholds = [np.quantile(evidence[is_answerable], DOUBTED) for evidence in (by_both, by_vector)]
        constants = (
            round(float(each), 3) for each in (low, high, background_weight, lexical_weight, *thresholds)
        )
        return np.mean(by_both[~is_answerable] < thresholds[0]), Calibration(*constants)

    grid = product(typical - np.arange(0, 0.31, 0.05), np.arange(0, 0.81, 0.1), np.arange(0.02, 0.21, 0.02))
    return max(outcome(*constants) for constants in grid)[1]


def print_rates(found: list[Trial]) -> None:
    groups = defaultdict(list)
    for trial in found:
        groups[trial.set, trial.size].append(trial)
    for trial in found:
        groups["all", trial.size].append(trial)
    print("| Set | Size | Answerable | doubted | by vector alone | Off-topic | caught | by vector alone |")
    print("|---" * 8 + "|")
    for labels, group in groups.items():
        cells = list(labels)
        for is_answerable in (True, False):
            verdicts = [(t.relevant, t.relevant_by_vector) for t in group if t.is_answerable == is_answerable]
            shares = [f"{leg.count(False) / len(leg):.1%}" for leg in zip(*verdicts, strict=True)]
            cells += [str(len(verdicts)), *(shares or ["", ""])]
        print("|", " | ".join(cells), "|")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benches.relevance", description=__doc__)
    parser.add_argument("--fit", nargs="+", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--measure", nargs="+", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--vectors", type=Path, required=True, metavar="DIR", help="keeps what was embedded")
    parser.add_argument("--embedder", help="as for `ragward eval`")
    arguments = parser.parse_args()
    model = local_embedder({"model": arguments.embedder} if arguments.embedder else {}, None)
    embedder = CachedEmbedder(model, arguments.vectors)
    fitted, measured = list(map(sample, arguments.fit)), list(map(sample, arguments.measure))
    print(f"{model.identity!r}: {fit([t for own in fitted for t in trials(embedder, own, fitted)])}\n")
    print_rates([trial for own in measured for trial in trials(embedder, own, fitted + measured)])


if __name__ == "__main__":
    main()
