"""Finds the citations in a model's Markdown, such as [1], [2, 3] and [4-6]. Code holds none."""

import re
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple

_NUMBER = r"[0-9]{1,15}"
_RANGE = re.compile(rf"({_NUMBER})(?: *[–-] *({_NUMBER}))?")
_RANGES = rf"(?P<ranges>{_RANGE.pattern}(?: *[,，;、] *{_RANGE.pattern}){{0,99}})"
_CITATION = re.compile(rf"[\[【](?:\^|[Pp]assages?)? *{_RANGES}(?:†[^\[\]【】\n]{{0,80}}| *)[\]】]")
_ADJOINING = re.compile(rf"(?:{_CITATION.pattern})+")
_FENCE = re.compile(r"[ \t>]*(?:(?:[-+*]|[0-9]{1,9}[.)]) +)?(`{3,}(?=[^`]*$)|~{3,})(.*)", re.DOTALL)
_ITEM = re.compile(r" {0,3}(?:[-+*]|[0-9]{1,9}[.)])\s")
_BACKTICKS = re.compile("`+")


class Mark(NamedTuple):
    """A pair of brackets in the text, and the ranges of numbers in it."""

    start: int
    end: int
    ranges: list[tuple[int, int]]


def marks_in(text: str) -> Iterator[Mark]:
    for paragraph in _paragraphs(text):
        for start, end in _outside_code_spans(text, *paragraph):
            for adjoining in _ADJOINING.finditer(text, start, end):
                marks = [
                    Mark(*each.span(), [(int(a), int(b or a)) for a, b in _RANGE.findall(each["ranges"])])
                    for each in _CITATION.finditer(text, *adjoining.span())
                ]
                # No passage has the number 0, so rows[0][2] is an index even where it is not marked as code.
                is_attached = text[adjoining.start() - 1 : adjoining.start()].strip()
                if not (is_attached and any(first == 0 for mark in marks for first, _ in mark.ranges)):
                    yield from marks


def _paragraphs(text: str) -> Iterator[tuple[int, int]]:
    """Yields the runs of lines that are neither blank nor in a fenced or indented block of code."""
    start = end = 0
    fence, is_in_list = "", False
    for line in text.splitlines(keepends=True):
        marker, is_indented = _FENCE.match(line), line.startswith(("    ", "\t"))
        if fence:
            is_prose = False
            fence = "" if marker and marker[1].startswith(fence) and not marker[2].strip() else fence
        elif marker:
            is_prose, fence = False, marker[1]
        else:
            is_prose = bool(line.strip()) and not (is_indented and start == end and not is_in_list)
        if is_prose and (_ITEM.match(line) or (start == end and not line[0].isspace())):
            is_in_list = bool(_ITEM.match(line))
        if not is_prose:
            yield start, end
            start = end + len(line)
        end += len(line)
    yield start, end


def _outside_code_spans(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """A span of code lies between two runs of as many backticks. A run without a partner is text."""
    runs = [each.span() for each in _BACKTICKS.finditer(text, start, end)]
    ends = defaultdict[int, deque[int]](deque)  # of the runs still to come, by length
    for first, last in runs:
        ends[last - first].append(last)
    for first, last in runs:
        (partners := ends[last - first]).popleft()
        if first >= start and partners:
            yield start, first
            start = partners[0]
    yield start, end
