"""Citations, and the stored form of the locations that they are made from."""

import json
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from operator import attrgetter
from typing import Any, NamedTuple, get_args

from ragward.model.checks import check_integer, check_label, check_list, show
from ragward.model.document import Document
from ragward.model.errors import InvalidInputError
from ragward.model.locations import Location, Unit

MAX_LOCATIONS = 100_000

_CACHED_DOCUMENTS = 16  # one search cites a few documents several times
_COUNTED_BY_LINE = ("row", "line")


class _Point(NamedTuple):
    """Where one character lies."""

    part: str
    unit: Unit
    number: int


def check_locations(stated: object, characters: int) -> list[Location]:
    """Takes each as a `Location`, or as a list or mapping of its fields, for a content of this length."""
    locations = [_checked(each, characters) for each in check_list("locations", stated, MAX_LOCATIONS)]
    if any(earlier.start > later.start for earlier, later in pairwise(locations)):
        raise InvalidInputError("the starts of locations must not decrease")
    return locations


def _checked(stated: Any, characters: int) -> Location:
    try:
        start, unit, number, part = Location(**stated) if isinstance(stated, Mapping) else Location(*stated)
    except TypeError:
        raise InvalidInputError(
            f"a location must have a start and a unit, and may have a number and a part, not {show(stated)}"
        ) from None
    if unit not in get_args(Unit):
        raise InvalidInputError(f"a location's unit must be one of {show(get_args(Unit))}, not {show(unit)}")
    return Location(
        check_integer("a location's start", start, 0, characters),
        unit,
        check_integer("a location's number", number, 0, 2**31 - 1),
        check_label("a location's part", part),
    )


def encode_locations(locations: Sequence[Location], content: str) -> str:
    """Returns the stored form, in which each also has the line of its start, so that citing needs no text."""
    rows, line, counted = [], 1, 0
    for location in locations:
        line, counted = line + content.count("\n", counted, location.start), location.start
        rows.append([line, *location])
    return json.dumps(rows, ensure_ascii=False, separators=(",", ":")) if rows else ""


@lru_cache(_CACHED_DOCUMENTS)
def decode_locations(encoded: str) -> tuple[tuple[Location, ...], tuple[int, ...]]:
    """Returns the locations, and the line of each. Raises ValueError if they are malformed."""
    try:
        rows = json.loads(encoded)
        lines = tuple(check_integer("a location's line", row[0], 1, 2**31) for row in rows)
        if not rows:
            raise InvalidInputError("there are none")
        return tuple(check_locations([row[1:] for row in rows], 2**31)), lines
    except (InvalidInputError, TypeError, LookupError, RecursionError) as error:
        raise ValueError(f"the locations are malformed: {error}") from error


def cite(source: str, pages: Sequence[int] | None, start: int, end: int, lines: tuple[int, int]) -> str:
    """The source with the pages of a span, or without pages, with its first and last line."""
    if pages:
        unit, first, last = "page", bisect_right(pages, start) or 1, bisect_right(pages, end - 1) or 1
    else:
        unit, (first, last) = "line", lines
    return f"{source}, {unit} {first}" if first == last else f"{source}, {unit}s {first}-{last}"


def cite_located(
    source: str, encoded: str, start: int, end: int, lines: tuple[int, int], heading: str = ""
) -> str:
    """Returns the source with the place of a span, such as "rates.xlsx, sheet Hotels, rows 4-9".

    `lines` are the span's first and last, and `heading` is the innermost one above it.
    """
    first, last = _point(encoded, start, lines[0]), _point(encoded, end - 1, lines[1])
    if first[:2] == last[:2]:
        places = [_words(first, last.number, heading)]
    else:
        last = last._replace(part="") if first.part == last.part else last
        places = [_words(first, first.number, heading), _words(last, last.number, "")]
    place = " to ".join(filter(None, places))
    return f"{source}, {place}" if place else source


def cite_span(document: Document, encoded: str, start: int, end: int, heading: str = "") -> str:
    """Returns the citation of any span of a document's content. `encoded` is from `encode_locations`."""
    content, source, end = document.content, document.source or document.id, max(end, start + 1)
    lines = content.count("\n", 0, start) + 1, content.count("\n", 0, end - 1) + 1
    if encoded:
        return cite_located(source, encoded, start, end, lines, heading)
    return cite(source, document.pages, start, end, lines)


def _point(encoded: str, offset: int, line: int) -> _Point:
    """Text before the first location, such as the heading of a sheet, is cited as its start."""
    locations, lines = decode_locations(encoded)
    at = max(bisect_right(locations, offset, key=attrgetter("start")) - 1, 0)
    _, unit, number, part = locations[at]
    return _Point(part, unit, number + max(line - lines[at], 0) if unit in _COUNTED_BY_LINE else number)


def _words(first: _Point, last_number: int, heading: str) -> str:
    part, unit, number = first
    if unit == "section":
        place = heading and f"section {heading}"
    else:
        place = f"{unit} {number}" if number == last_number else f"{unit}s {number}-{last_number}"
    return ", ".join(filter(None, [part, place]))
