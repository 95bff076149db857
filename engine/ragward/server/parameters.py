"""The query parameters. They are for the arguments of routes whose body may be a stream or a file."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from ragward.model.checks import check_choice
from ragward.model.errors import InvalidInputError
from ragward.text.stemming import check_language

_ON_ERROR = ("raise", "collect")


class Parameter(NamedTuple):
    check: Callable[[str], object]
    description: str
    schema: dict[str, Any]


PARAMETERS = {
    "on_error": Parameter(
        lambda value: check_choice("on_error", value, _ON_ERROR),
        "`collect` puts a document's own fault into the report, and goes on.",
        {"type": "string", "enum": list(_ON_ERROR), "default": "raise"},
    ),
    "language": Parameter(
        check_language,
        "Of a new collection, by default english. An existing one refuses any but its own.",
        {"type": "string", "examples": ["english"]},
    ),
}


def parse_query(query: bytes, allowed: Collection[str]) -> dict[str, Any]:
    """Returns the parameters. Raises InvalidInputError for one that is unknown, repeated or malformed."""
    if not query:
        return {}
    given = dict(parse_qsl(query.decode("latin-1"), keep_blank_values=True))
    if len(given) != query.count(b"&") + 1 or given.keys() - allowed:
        only = f" but {' and '.join(allowed)}, once each" if allowed else ""
        raise InvalidInputError(f"this route takes no query parameter{only}")
    for name, value in given.items():
        PARAMETERS[name].check(value)
    return given


def has_free_text(query: bytes) -> bool:
    """Tells whether a query string holds anything but our own words, and so must stay out of a span."""
    try:
        parse_query(query, PARAMETERS)
    except InvalidInputError:
        return True
    return False
