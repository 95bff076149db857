"""Reads a file as documents. A fault is yielded as a failure, so that it stops nothing else."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from ragward.files import decoding
from ragward.files.titles import markdown_title, rest_title
from ragward.model.access import NOBODY
from ragward.model.checks import check_name, show
from ragward.model.document import Document
from ragward.model.errors import InvalidInputError
from ragward.model.options import Options
from ragward.model.results import IndexFailure
from ragward.service.intake import gather

_FIELDS = [field.name for field in fields(Document)]
_ROW_SLACK = 2**20  # characters for all but a row's content
_SKIP_CHARACTERS = 2**20
_COLOUR_CODE = re.compile("\x1b\\[[0-9;]*m")  # its tail would join the next word


class File(NamedTuple):
    path: Path  # resolved
    source: str  # relative to its root
    kind: str  # a key of READERS


class Item(NamedTuple):
    """A document, and how much of its access the file states. Unstated principals are NOBODY."""

    document: Document
    states_principals: bool = False
    states_metadata: bool = False


Items = Iterator[Item | IndexFailure]


def kind_of(name: str) -> str | None:
    return next(filter(name.lower().endswith, READERS), None)


def read(file: File, encoding: str, options: Options) -> Items:
    try:
        check_name("its path", str(file.path))
        yield from READERS[file.kind](file, encoding, options)
    except (InvalidInputError, OSError) as error:
        yield failure(file.path, error)


def failure(path: Path, cause: Exception) -> IndexFailure:
    error = InvalidInputError(f"{path}: {getattr(cause, 'strerror', None) or cause}")
    error.__cause__ = cause
    return IndexFailure(id=str(path), error=error)


def _read_text(title_of: Callable[[str], str], file: File, encoding: str, options: Options) -> Items:
    limit = options.max_document_bytes
    if (size := file.path.stat().st_size) > limit:
        raise InvalidInputError(
            f"it has {size:,} bytes, and the limit is {limit:,}; split it, or raise max_document_bytes"
        )
    with decoding.open_text(file.path, encoding) as stream:
        text = _decoded(stream, stream.read)
    decoding.check_text(text, stream.encoding)
    if decoding.looks_garbled(text):
        decoding.warn_of_garbling(str(file.path))
    text, name = _COLOUR_CODE.sub("", text), Path(file.source).name
    title = title_of(text.lstrip("\ufeff")) or (name[: -len(file.kind)] if kind_of(name) else name)
    yield Item(Document(str(file.path), text, principals=[NOBODY], title=title, source=file.source))


def _read_lines(file: File, encoding: str, options: Options) -> Items:
    limit, number, warned = options.max_document_bytes + _ROW_SLACK, 0, False
    with decoding.open_text(file.path, encoding) as stream:
        while line := _decoded(stream, partial(stream.readline, limit)):
            number += 1
            row: dict[str, Any] = {}
            try:
                if len(line) == limit and not line.endswith("\n"):
                    _skip_line(stream)
                    raise InvalidInputError(f"it has over {limit:,} characters; raise max_document_bytes")
                decoding.check_text(line, stream.encoding)
                if line := line.lstrip("\ufeff").strip():  # joined files keep their marks
                    row = _parse(line)
                    item = _item(row, options)
                    if not warned and (warned := decoding.looks_garbled(item.document.content)):
                        decoding.warn_of_garbling(f"{file.path}, line {number},")
                    yield item
            except InvalidInputError as error:
                error.args = (f"{file.path}, line {number}: {error}",)
                id = row.get("id")
                yield IndexFailure(id=id if isinstance(id, str) else None, error=error.with_traceback(None))
                if number == 1 and ("\0" in line or line == "["):
                    return  # not JSON Lines at all: every line would fail


def _decoded(stream: TextIO, read: Callable[[], str]) -> str:
    try:
        return read()
    except UnicodeError as error:
        raise decoding.undecodable(stream.encoding) from error


def _skip_line(stream: TextIO) -> None:
    while (piece := _decoded(stream, partial(stream.readline, _SKIP_CHARACTERS))) and piece[-1] != "\n":
        pass


def _parse(line: str) -> dict[str, Any]:
    try:
        row = json.loads(line, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        reason = f"{error.msg}, column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
        raise InvalidInputError(f"it is not JSON ({reason}); write one whole object on each line") from error
    if not isinstance(row, dict):
        raise InvalidInputError(f"it is {show(row)}, not an object; write one object on each line")
    for name in ("id", "sequence", "access_sequence"):  # data frames write 7.0 in a column with gaps
        if isinstance(value := row.get(name), float) and value.is_integer() and abs(value) < 2**53:
            row[name] = int(value)
    if type(row.get("id")) is int:
        row["id"] = str(row["id"])
    return row


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(merged := dict(pairs)) < len(pairs):
        raise InvalidInputError("an object has the same key twice; keep one")
    return merged


def _item(row: dict[str, Any], options: Options) -> Item:
    # Passing over "Principals" or "acl" would leave the row with a wider default.
    if unknown := [name for name in row if name not in _FIELDS]:
        raise InvalidInputError(
            f"the field {show(unknown[0])} is unknown; use {', '.join(_FIELDS)}, and put others in metadata"
        )
    stated = {name: value for name, value in row.items() if value is not None or name == "principals"}
    if missing := [name for name in ("id", "content") if name not in stated]:
        raise InvalidInputError(f"it has no {show(missing[0])}")
    document = Document(**{"principals": [NOBODY], **stated})
    for refused in next(
        gather([document], options, stop_at_failure=True)
    ).failures:  # while its line is known
        raise refused.error
    return Item(document, "principals" in stated, "metadata" in stated)


READERS: dict[str, Callable[[File, str, Options], Items]] = {
    ".rst.txt": partial(_read_text, rest_title),
    ".rst": partial(_read_text, rest_title),
    ".md": partial(_read_text, markdown_title),
    ".markdown": partial(_read_text, markdown_title),
    ".txt": partial(_read_text, markdown_title),
    ".jsonl": _read_lines,
    ".ndjson": _read_lines,
}
ROW_KINDS = frozenset(kind for kind, reader in READERS.items() if reader is _read_lines)
