"""Puts the questions to Ragward. As a program, it takes the manuals' folder and prints the run as JSON.

Another version's interpreter runs this module, so it and its imports use only what a80b234 documents.
"""

import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import ragward as rw
from benches.passages.manuals import read_manuals
from benches.passages.questions import Span, read_questions, resolve
from benches.passages.scoring import DEPTH, Outcome, judge


class Run(NamedTuple):
    chunks: int
    outcomes: list[Outcome]  # in the order of the questions


def run(
    texts: dict[str, str],
    documents: list[rw.Document],
    span_of: Callable[[rw.Hit], Span],
    search_arguments: dict[str, Any],
    **connect_arguments: Any,
) -> Run:
    """Indexes the documents and judges each question's hits, which `span_of` places in `texts`.

    The store is always new, as one that was kept would keep the chunks of older code.
    """
    questions = read_questions()
    answers = [[resolve(file, label, texts[file]) for file, label in each.labels] for each in questions]
    with (
        tempfile.TemporaryDirectory() as folder,
        rw.connect(Path(folder, "store"), **connect_arguments) as rag,
        rw.context(tenant="default"),
    ):
        report = rag.index("manuals", documents)
        if report.failures:
            raise RuntimeError(f"a document was not indexed: {report.failures[0]}")
        outcomes = []
        for question, spans in zip(questions, answers, strict=True):
            result = rag.search(
                "manuals", question.text, principals=[rw.TENANT], top_k=DEPTH, **search_arguments
            )
            outcomes.append(judge(list(map(span_of, result.hits)), spans))
    return Run(report.chunks, outcomes)


def run_ragward(manuals: list[rw.Document], embedder: rw.Embedder | None) -> Run:
    """Uses the default settings, and the default model if `embedder` is None."""
    texts = {manual.id: rw.clean(manual.content) for manual in manuals}
    return run(texts, manuals, lambda hit: Span(hit.document_id, hit.start, hit.end), {}, embedder=embedder)


if __name__ == "__main__":
    json.dump(run_ragward(read_manuals(Path(sys.argv[1])), None)._asdict(), sys.stdout)
