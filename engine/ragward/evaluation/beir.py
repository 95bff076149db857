"""Reads a set in the BEIR layout. Each of its files may be gzipped."""

import gzip
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ragward.model.checks import show
from ragward.model.errors import InvalidInputError


class Row(NamedTuple):
    id: str
    text: str
    title: str


class LabelledSet(NamedTuple):
    corpus: Path
    queries: dict[str, str]  # those with labels, in the file's order
    labels: dict[str, dict[str, int]]  # by query, then by document


def read_set(folder: Path, split: str) -> LabelledSet:
    """Reads the queries and labels. The corpus is left for `read_rows` to stream."""
    corpus, queries_file = _find(folder, "corpus.jsonl"), _find(folder, "queries.jsonl")
    labels_file = _find(folder, f"qrels/{split}.tsv", *(["qrels.tsv"] if split == "test" else []))
    labels = _read_labels(labels_file)
    queries = {row.id: row.text for row in read_rows(queries_file) if row.id in labels}
    if missing := labels.keys() - queries.keys():
        raise InvalidInputError(
            f"{labels_file} labels the query {show(min(missing))}, which {queries_file} lacks"
        )
    if not queries:
        raise InvalidInputError(f"{labels_file} holds no label")
    return LabelledSet(corpus, queries, labels)


def read_rows(path: Path) -> Iterator[Row]:
    seen = set()
    for where, line in _lines(path):
        try:
            fields = json.loads(line)
            id, text, title = fields["_id"], fields["text"], fields.get("title") or ""
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise InvalidInputError(f'{where} must be a JSON object with "_id" and "text"') from error
        if not (type(id) in (str, int) and isinstance(text, str) and isinstance(title, str)):
            raise InvalidInputError(f'{where}: "_id", "text" and "title" must be strings')
        if (id := str(id)) in seen:
            raise InvalidInputError(f"{where} repeats the id {show(id)}")
        seen.add(id)
        yield Row(id, text, title)


def _read_labels(path: Path) -> dict[str, dict[str, int]]:
    labels: dict[str, dict[str, int]] = {}
    for position, (where, line) in enumerate(_lines(path)):
        try:
            query, document, grade = line.rstrip("\n").split("\t")
            if position or not grade.strip().isalpha():  # the header
                labels.setdefault(query, {})[document] = int(grade)
        except ValueError as error:
            raise InvalidInputError(
                f"{where} must hold a query id, a document id and a whole number, separated by tabs"
            ) from error
    return labels


def _find(folder: Path, *names: str) -> Path:
    for path in (folder / f"{name}{suffix}" for name in names for suffix in ("", ".gz")):
        if path.is_file():
            return path
    raise InvalidInputError(
        f"there is no {' or '.join(names)}, plain or .gz, in {folder}; name a BEIR folder"
    )


def _lines(path: Path) -> Iterator[tuple[str, str]]:
    """Yields each line that is not blank, after its location for use in a message."""
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as stream:
            for number, line in enumerate(stream, 1):
                if not line.isspace():
                    yield f"line {number} of {path}", line
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        raise InvalidInputError(f"cannot read {path}: {error}") from error
