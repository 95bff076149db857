"""Reads the model-labelled questions, and finds their answers in a manual's text.

A line of `questions.tsv` has a question, then a file and a label for each place that answers it. A label
is a few words of the answer, or `first words … last words`. Where those words repeat in the file, it
starts with `earlier words > `. Case, spacing and punctuation don't count, so a label fits any reader's text.

Each manual has 30 questions. Its files' text was joined in the order of their names and cut into 30 equal
parts, and each question asks about a statement at or just after the middle of one part, or just before
it at the end of a file. No search was run until all were written. Don't change one to suit a result.

`off_topic.txt` has questions that no manual answers: 20 about everyday life, 20 more that share a word
with the manuals, and 20 about other software.
"""

import re
from pathlib import Path
from typing import NamedTuple

QUESTIONS, OFF_TOPIC = Path(__file__).with_name("questions.tsv"), Path(__file__).with_name("off_topic.txt")
HALVES = {"development": slice(0, None, 2), "test": slice(1, None, 2)}
"""The lines of both files alternate between the halves. Tune on the development half only."""


class Span(NamedTuple):
    file: str
    start: int
    end: int


class Question(NamedTuple):
    text: str
    labels: list[tuple[str, str]]  # each a file and a label


def read_questions() -> list[Question]:
    rows = [line.split("\t") for line in QUESTIONS.read_text("utf-8").splitlines()]
    return [Question(row[0], list(zip(row[1::2], row[2::2], strict=True))) for row in rows]


def read_off_topic() -> list[str]:
    return OFF_TOPIC.read_text("utf-8").splitlines()


def resolve(file: str, label: str, text: str) -> Span:
    """Returns the span of `text` that the label names.

    The label's first phrase must occur exactly once, and each later phrase means its next occurrence.
    Any other label raises ValueError.
    """
    anchor, _, answer = label.rpartition(" > ")
    first, *others = map(_pattern, filter(None, [anchor, *answer.split(" … ")]))
    matches = list(first.finditer(text))
    if len(matches) != 1:
        raise ValueError(f"{file} has {len(matches)} places for the start of {label!r}")
    for pattern in others:
        if not (match := pattern.search(text, matches[-1].end())):
            raise ValueError(f"{file} lacks the rest of {label!r}")
        matches.append(match)
    return Span(file, matches[1 if anchor else 0].start(), matches[-1].end())


def _pattern(phrase: str) -> re.Pattern[str]:
    return re.compile(r"[\W_]*".join(re.findall(r"[^\W_]+", phrase)), re.IGNORECASE)
