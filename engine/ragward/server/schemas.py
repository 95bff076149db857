"""The bodies of requests and answers. No request has a field for a tenant, or for the caller's principals.

Only their shape is checked here. The library checks the values, and owns the defaults.
"""

from typing import Annotated, Any, Generic, Literal, Required, TypeVar

from pydantic import ConfigDict, Field, SkipValidation, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

from ragward.model.checks import show
from ragward.server.errors import invalid

Shape = TypeVar("Shape")

Scalar = str | int | float | bool
Ids = SkipValidation[list[str]]
Principals = Annotated[list[str], Field(min_length=1, examples=[["ragward:tenant"]])]
Metadata = dict[str, Scalar | list[str]]

_closed = with_config(ConfigDict(extra="forbid", strict=True))


@_closed
class SearchBody(TypedDict, total=False):
    query: Required[Annotated[str, Field(examples=["What does a travel claim need?"])]]
    where: SkipValidation[dict[str, Scalar | list[Scalar]] | None]
    top_k: int | None
    mode: Literal["hybrid", "vector", "lexical"]
    fusion: Literal["auto", "rrf"]
    min_similarity: float | None
    exact: bool
    max_per_document: int | None
    neighbours: int
    rerank: Annotated[bool, Field(description="By default, whether the server has a reranker.")]


@_closed
class DocumentBody(TypedDict, total=False):
    id: Required[SkipValidation[str]]
    content: Required[SkipValidation[str]]
    principals: Required[SkipValidation[Principals]]
    title: SkipValidation[str]
    source: SkipValidation[str]
    metadata: SkipValidation[Metadata]
    version: SkipValidation[str | None]
    sequence: SkipValidation[int | None]
    access_sequence: SkipValidation[int | None]
    pages: SkipValidation[list[int] | None]


@_closed
class IndexBody(TypedDict):
    documents: Annotated[list[DocumentBody], Field(fail_fast=True)]


@_closed
class GetBody(TypedDict):
    id: str


@_closed
class UpdateBody(TypedDict, total=False):
    ids: Required[Ids]
    principals: SkipValidation[Principals | None]
    metadata: SkipValidation[Metadata | None]
    access_sequence: int | None


@_closed
class DeleteBody(TypedDict, total=False):
    ids: Required[Ids]
    sequence: int | None


class DeleteReport(TypedDict):
    deleted: int


class Collections(TypedDict):
    collections: list[str]


class Status(TypedDict):
    status: str


class Error(TypedDict):
    code: str
    message: str
    retryable: bool


class IndexFailure(TypedDict):
    id: str | None
    error: Error


class IndexReport(TypedDict):
    indexed: int
    unchanged: int
    stale: int
    chunks: int
    embedded: int
    reused: int
    failures: list[IndexFailure]


class ErrorWithReport(Error, total=False):
    report: Annotated[IndexReport, Field(description="From `index`: what was done before the error.")]


class Failure(TypedDict):
    error: ErrorWithReport


class Parser(Generic[Shape]):
    """Pydantic's parser refuses deep nesting and lone surrogates by itself."""

    def __init__(self, shape: type[Shape]) -> None:
        self._validate = TypeAdapter(shape).validator.validate_json

    def __call__(self, text: bytes, what: str = "the body") -> Shape:
        try:
            parsed: Shape = self._validate(text)
        except ValidationError as error:
            first: Any = error.errors(include_url=False, include_context=False, include_input=False)[0]
            place = f", at {show('.'.join(map(str, first['loc'])))}" if first["loc"] else ""
            raise invalid(f"{what}{place}: {first['msg']}") from None
        return parsed
