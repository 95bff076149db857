"""Requests and answers, without the sending of them.

Each call is written once, as a generator that yields its requests and is sent their answers. `clients` runs
it with or without asyncio.
"""

import json
from collections.abc import Callable, Generator, Iterable, Mapping
from datetime import date
from functools import cache
from typing import Any, NamedTuple, TypeVar, cast
from urllib.parse import quote

import httpx
from pydantic import TypeAdapter

from ragward.client.errors import ServiceError, error_of, index_report_of
from ragward.model.checks import check_name, show, unboxed
from ragward.model.errors import InvalidInputError, RagError
from ragward.model.results import PatchReport

Result = TypeVar("Result")

REQUEST_ID = "x-request-id"
_TRANSIENT = (408, 429, 502, 503, 504)
_SCALARS = (str, int, float, type(None))
_BOUNDS = ("$gt", "$gte", "$lt", "$lte")


class Request(NamedTuple):
    method: str
    path: str
    content: bytes | None = None
    kind: str | None = None
    parameters: dict[str, str] | None = None
    files: dict[str, Any] | None = None


Exchange = Generator[Request, httpx.Response, Result]


def path_of(collection: str, route: str) -> str:
    if "/" in check_name("collection", collection) or collection in (".", ".."):
        raise InvalidInputError(f"collection {show(collection)} cannot be one segment of a URL's path")
    return f"v1/collections/{quote(collection, safe='')}/{route}"


def stated(**fields: Any) -> dict[str, Any]:
    """Returns the fields that are not None, so that the server's defaults hold for the others."""
    return {name: value for name, value in fields.items() if value is not None}


def encode(value: object) -> bytes:
    try:
        return json.dumps(_plain(value), ensure_ascii=False).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInputError(f"an argument cannot be sent as JSON: {error}") from error


def reusable(value: Result) -> Result:
    """Returns an argument in a form for several requests, since an iterator in it can be read only once."""
    decoded: Result = json.loads(encode(value))
    return decoded


def post(path: str, shape: type[Result], /, **fields: Any) -> Exchange[Result]:
    """Sends the fields that are not None as JSON, and returns the answer as a `shape`."""
    return send(as_json(path, fields), parser(shape))


def as_json(path: str, fields: dict[str, Any]) -> Request:
    return Request("POST", path, encode(stated(**fields)), "application/json")


def send(request: Request, parse: Callable[[Any], Result]) -> Exchange[Result]:
    return parsed((yield request), parse)


def parsed(response: httpx.Response, parse: Callable[[Any], Result]) -> Result:
    """Returns what `parse` makes of the answer's JSON, or raises the error that the answer describes."""
    try:
        body = response.json()
        if response.status_code == 200:
            return parse(body)
        error = _failure(body["error"])
    except (ValueError, LookupError, TypeError):  # such as a proxy's page
        error = ServiceError(
            f"the answer has the status {response.status_code}, and is not Ragward's; check the address",
            retryable=response.status_code in _TRANSIENT,
        )
    error.request_id = response.headers.get(REQUEST_ID)
    raise error


def parser(shape: type[Result]) -> Callable[[Any], Result]:
    """Returns what makes a result of JSON data. It ignores fields that a newer server adds."""
    parse: Callable[[Any], Result] = _adapter(cast(Any, shape)).validate_python
    return parse


@cache
def _adapter(shape: Any) -> TypeAdapter[Any]:
    return TypeAdapter(shape)


def _failure(described: dict[str, Any]) -> RagError:
    error = error_of(described)
    if report := described.get("report"):
        error.report = index_report_of(report) if "indexed" in report else parser(PatchReport)(report)
    return error


def _plain(value: object, key: str = "") -> object:
    """Returns JSON data for any mapping or iterable, for NumPy's numbers, and for a time that is a bound."""
    if isinstance(value := unboxed(value), _SCALARS):
        return value
    if isinstance(value, Mapping):
        if not all(isinstance(name, str) for name in value):  # `json` would make a string of it
            raise TypeError("it holds a key that is not a string")
        return {name: _plain(each, name) for name, each in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, bytes | bytearray):
        return list(map(_plain, value))
    if isinstance(value, date) and key in _BOUNDS:  # elsewhere the server would compare it as text
        return value.isoformat()
    raise TypeError(f"it holds a value of the type {type(value).__name__}")
