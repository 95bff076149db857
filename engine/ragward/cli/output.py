"""Results go to stdout and all else to stderr. No text that passes here can steer a terminal."""

import json
import logging
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TextIO

import typer

from ragward.model.results import IndexReport

_UNSAFE = "\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff"
_UNSAFE_IN_TEXT = re.compile(f"[{_UNSAFE}]")
_UNSAFE_IN_LINE = re.compile(f"[{_UNSAFE}\t\n\u2028-\u202e\u2066-\u2069]")  # also what would reorder it


def safe_text(text: str) -> str:
    return _UNSAFE_IN_TEXT.sub(_spelled, text)


def safe_line(text: str) -> str:
    return _UNSAFE_IN_LINE.sub(_spelled, text)


def tell(message: str) -> None:
    write(sys.stderr, safe_line(message))


def answer(as_json: bool, result: object, *lines: str) -> None:
    """Prints the result, or the lines that put it in words."""
    if as_json:
        write(sys.stdout, json.dumps(result, default=_plain))
    elif lines:
        write(sys.stdout, "\n".join(map(safe_line, lines)))


def answer_report(
    as_json: bool,
    report: IndexReport,
    more_counts: Mapping[str, int] = {},
    details: Mapping[str, object] = {},
) -> None:
    """Names each failure, and exits with 1 if there is any. `details` go into the JSON alone."""
    for failure in report.failures:
        tell(f"failed: {failure.error}")
    counts = {"unchanged": report.unchanged, "stale": report.stale, **more_counts}
    counts["failed"] = len(report.failures)
    summary = f"Indexed {counted(report.indexed, 'document')}"
    if report.chunks:
        summary += (
            f" ({counted(report.chunks, 'chunk')}: {report.embedded:,} embedded, {report.reused:,} reused)"
        )
    others = [f"{count:,} {name}" for name, count in counts.items() if count]
    answer(as_json, {**vars(report), **more_counts, **details}, ", ".join([summary, *others]) + ".")
    if report.failures:
        raise typer.Exit(1)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def labelled(rows: Mapping[str, object]) -> Sequence[str]:
    width = max(map(len, rows))
    return [f"{label:{width}}  {value}" for label, value in rows.items()]


def write(stream: TextIO | None, text: str) -> None:
    """Flushes, so that a closed pipe or a full disk is met inside the command."""
    if stream is not None:  # the shell may have closed it
        print(encodable(stream, text), file=stream, flush=True)


def encodable(stream: TextIO, text: str) -> str:
    encoding = stream.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


@contextmanager
def progress_bar(action: str, total: int | None) -> Iterator[Callable[[int, int], None]]:
    """On a terminal only. Call what it yields with the documents done and the chunks embedded."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True, markup=False, highlight=False, emoji=False)
    columns = [
        progress.TextColumn(action),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("documents, {task.fields[chunks]:,} chunks embedded"),
        progress.TimeElapsedColumn() if total is None else progress.TimeRemainingColumn(),
    ]
    hidden = not console.is_terminal
    with progress.Progress(*columns, console=console, transient=True, disable=hidden) as bar:
        task = bar.add_task(action, total=total, chunks=0)
        yield lambda documents, chunks: bar.update(task, completed=documents, chunks=chunks)


@contextmanager
def notices_on_stderr() -> Iterator[None]:
    logger, handler = logging.getLogger("ragward"), _Notices(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell(record.getMessage())


def _spelled(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()


def _plain(value: object) -> Any:
    return str(value) if isinstance(value, Exception) else vars(value)
