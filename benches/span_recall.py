"""How much of the labelled spans our chunks recall, beside LangChain's, for as many retrieved characters."""

import argparse
import gzip
import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from langchain_text_splitters import RecursiveCharacterTextSplitter

import ragward as rw
from benches.vector_cache import CachedEmbedder
from ragward.embedders.choosing import local_embedder
from ragward.embedders.protocol import Purpose
from ragward.evaluation.beir import read_rows
from ragward.kernels.arrays import Matrix
from ragward.text.tokens import cut_to_tokens

BUDGETS = (1200, 3000, 6000)  # characters
MODES = ("vector", "hybrid")
READER = [rw.TENANT]

Pieces = dict[tuple[str, int], str]
"""Each by the id of its text and its offset there."""


class Question(NamedTuple):
    text: str
    document: str
    wanted: np.ndarray  # the offsets of the labelled characters


class Truncating:
    """The same model as LangChain would run it: it reads the start of a text that is too long."""

    def __init__(self, model: rw.OnnxEmbedder) -> None:
        self._model, self.identity, self.dimensions = model, model.identity, model.dimensions

    def embed(self, texts: list[str], purpose: Purpose) -> Matrix:
        def count(each: list[str]) -> list[int]:
            return self._model.count_tokens(each, purpose)

        cut = [cut_to_tokens(text, self._model.max_tokens, count) for text in texts]
        return self._model.embed(cut, purpose)


def read(folder: Path) -> tuple[dict[str, str], list[Question]]:
    """The cleaned texts, and the labels, which count characters before cleaning, moved to match."""
    raw = {row.id: row.text for row in read_rows(folder / "corpus.jsonl.gz")}
    questions = []
    with gzip.open(folder / "queries.jsonl.gz") as stream:
        for row in map(json.loads, stream):
            spans = [[len(rw.clean(raw[row["doc_id"]][:at])) for at in span] for span in row["spans"]]
            wanted = np.unique(np.concatenate([np.arange(*span) for span in spans]))
            questions.append(Question(row["text"], row["doc_id"], wanted))
    return {id: rw.clean(text) for id, text in raw.items()}, questions


def langchain_pieces(texts: dict[str, str]) -> Pieces:
    size, overlap = rw.Options().max_chunk_characters, rw.Options().chunk_overlap_characters
    splitter, pieces = RecursiveCharacterTextSplitter(chunk_size=size, chunk_overlap=overlap), {}
    for id, text in texts.items():
        start, end = -1, 0
        for piece in splitter.split_text(text):
            start = text.index(piece, max(start + 1, end - overlap))
            pieces[id, start], end = piece, start + len(piece)
    return pieces


def recalls(rag: rw.Rag, name: str, pieces: Pieces, questions: list[Question]) -> np.ndarray:
    """By mode, question and budget."""
    documents = [
        rw.Document(f"{id} {start}", text, principals=READER, metadata={"text": id, "start": start})
        for (id, start), text in pieces.items()
    ]
    rag.index(name, documents)
    result = np.empty((len(MODES), len(questions), len(BUDGETS)))
    for row, mode in enumerate(MODES):
        for column, question in enumerate(questions):
            hits = rag.search(name, question.text, principals=READER, mode=mode, top_k=50).hits
            result[row, column] = [recall(question, hits, budget) for budget in BUDGETS]
    return result


def recall(question: Question, hits: list[rw.Hit], budget: int) -> float:
    """The share of the labelled characters that lie in the first hits, the last one cut to fit."""
    covered = np.zeros(len(question.wanted), bool)
    for hit in hits:
        start, size = hit.metadata["start"] + hit.start, min(len(hit.text), budget)
        budget -= size
        if hit.metadata["text"] == question.document:
            covered |= (start <= question.wanted) & (question.wanted < start + size)
    return float(covered.mean())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benches.span_recall", description=__doc__)
    parser.add_argument("folder", type=Path, help="a gzipped BEIR set whose queries have doc_id and spans")
    parser.add_argument("--cache", type=Path, required=True, help="keeps vectors for the next run")
    parser.add_argument("--embedder", help="as for `ragward eval`")
    arguments = parser.parse_args()
    texts, questions = read(arguments.folder)
    model = local_embedder({"model": arguments.embedder} if arguments.embedder else {}, None)
    with TemporaryDirectory() as store, rw.context(tenant="default"):
        with rw.connect(store, embedder=CachedEmbedder(model, arguments.cache)) as rag:
            ours = recalls(rag, "ragward", {(id, 0): text for id, text in texts.items()}, questions)
        with rw.connect(store, embedder=CachedEmbedder(Truncating(model), arguments.cache)) as rag:
            theirs = recalls(rag, "langchain", langchain_pieces(texts), questions)

    errors = (ours - theirs).std(axis=1, ddof=1) / np.sqrt(len(questions))
    print("| Mode | Characters | Ragward | LangChain | Standard error of the difference |")
    print("|---" * 5 + "|")
    for row, mode in enumerate(MODES):
        for column, budget in enumerate(BUDGETS):
            cells = ours[row, :, column].mean(), theirs[row, :, column].mean(), errors[row, column]
            print(f"| {mode} | {budget:,} |", *(f"{cell:.3f} |" for cell in cells))


if __name__ == "__main__":
    main()
