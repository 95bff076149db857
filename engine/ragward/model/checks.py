"""Checks of single values. Each raises an error that names the value, or returns it as a plain built-in.

Keep what is returned: an enum's member is written out as its name, and a NumPy number is no JSON.
"""

import os
import reprlib
from collections.abc import Iterable, Mapping
from itertools import islice
from numbers import Real
from pathlib import Path
from typing import Any

from ragward.model.errors import InvalidInputError

MAX_COLLECTIONS = 32  # in one search
MAX_NAME_CHARACTERS = 4096
MAX_PHRASES = 32
INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1

_brief = reprlib.Repr()
_brief.maxstring = 200


def show(value: object) -> str:
    """A value as a message quotes it: escaped, and short however large it is."""
    if isinstance(value, int) and value.bit_length() > 128:
        return "a huge integer"
    return _brief.repr(value)


def unboxed(value: Any) -> Any:
    """A NumPy number or boolean, as a data frame's row holds them, as Python's. Anything else as it is."""
    if type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0 and value.dtype.kind in "biuf":
        return value.item()
    return value


def check_string(what: str, value: object, limit: int) -> str:
    """A string of at most `limit` characters that can be written as UTF-8."""
    if type(value) is not str:
        if not isinstance(value, str):
            found = "null" if value is None else type(value).__name__
            raise InvalidInputError(f"{what} must be a string, not {found}")
        value = str.__str__(value)
    if len(value) > limit:
        raise InvalidInputError(f"{what} has {len(value):,} characters; the limit is {limit:,}")
    if not value.isascii():
        to_utf8(what, value)
    return value


def to_utf8(what: str, value: str) -> bytes:
    try:
        return value.encode()
    except UnicodeEncodeError as error:
        raise InvalidInputError(
            f"{what} has a lone surrogate at character {error.start}; decode its source correctly"
        ) from error


def check_label(what: str, value: object) -> str:
    """A short string without NUL, which not every store can hold."""
    label = check_string(what, value, MAX_NAME_CHARACTERS)
    if "\0" in label:
        raise InvalidInputError(f"{what} must not contain NUL")
    return label


def check_name(what: str, value: object) -> str:
    """A label that is not blank. Names are compared exactly, and never normalised."""
    is_plain = type(value) is str and value.isprintable() and len(value) <= MAX_NAME_CHARACTERS
    name: str = value if is_plain else check_label(what, value)  # type: ignore[assignment]
    if not name or name.isspace():
        raise InvalidInputError(f"{what} must not be blank")
    return name


def check_folder(what: str, value: object) -> Path:
    """As an absolute path. It need not exist."""
    path = check_name(what, os.fspath(value) if isinstance(value, os.PathLike) else value)
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111 (no error without a home)


def check_file(what: str, value: object) -> Path:
    """Returns the resolved path of a plain file, which need not exist."""
    name = check_name(what, os.fspath(value) if isinstance(value, os.PathLike) else value)
    resolved = os.path.realpath(os.path.expanduser(name))  # noqa: PTH111 (no error without a home)
    if os.path.exists(resolved) and not os.path.isfile(resolved):  # noqa: PTH110, PTH113 (these never raise)
        raise InvalidInputError(f"{show(name)} is not a plain file; name one, such as backup.parquet")
    return Path(resolved)


def check_integer(what: str, value: object, low: int, high: int) -> int:
    if type(value) is not int:
        value = unboxed(value)
    if not isinstance(value, int) or isinstance(value, bool) or not low <= value <= high:
        raise InvalidInputError(f"{what} must be an integer from {low:,} to {high:,}, not {show(value)}")
    return int(value)


def check_sequence(what: str, value: object) -> int | None:
    return None if value is None else check_integer(what, value, INT64_MIN, INT64_MAX)


def check_similarity(value: float | None) -> float | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, Real) or not -1 <= value <= 1:
        raise InvalidInputError(f"min_similarity must be a number from -1 to 1, not {show(value)}")
    return float(value)


def check_choice(what: str, value: object, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InvalidInputError(f"{what} must be one of {', '.join(choices)}, not {show(value)}")


def check_flag(what: str, value: object) -> bool:
    if not isinstance(flag := unboxed(value), bool):
        raise InvalidInputError(f"{what} must be True or False, not {show(value)}")
    return flag


def check_list(what: str, values: object, limit: int | None = None) -> list[Any]:
    """Any iterable as a list, except those whose items are never what the caller meant."""
    if type(values) is not list and (
        isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable)
    ):
        found = "null" if values is None else f"a bare {type(values).__name__}"
        raise InvalidInputError(f"{what} must be a list, not {found}")
    items = list(islice(values, None if limit is None else limit + 1))
    if limit is not None and len(items) > limit:
        raise InvalidInputError(f"{what} has more than {limit:,} items")
    return items


def check_collections(collections: object) -> list[str]:
    """Returns the distinct names in a collection's name or a list of them, sorted."""
    if isinstance(collections, str | bytes) or not isinstance(collections, Iterable):
        return [check_name("collection", collections)]
    names = check_list("the list of collections", collections, MAX_COLLECTIONS)
    if not names:
        raise InvalidInputError("the list of collections is empty; name at least one")
    return sorted({check_name("a collection", name) for name in names})


def check_phrases(must_contain: object, max_characters: int) -> list[str]:
    """Returns the phrases of `must_contain`. A blank one would admit every chunk, so it is refused."""
    phrases = [
        check_string("a phrase of must_contain", phrase, max_characters)
        for phrase in check_list("must_contain", must_contain, MAX_PHRASES)
    ]
    if not all(any(map(str.isprintable, "".join(phrase.split()))) for phrase in phrases):
        raise InvalidInputError("a phrase of must_contain is blank")
    return phrases
