"""The bodies of requests and answers. No request has a field for a tenant, or for the caller's principals.

Only their shape is checked here. The library checks the values, and owns the defaults.
"""

from codecs import BOM_UTF8
from typing import Annotated, Any, Generic, Literal, Required, TypeVar

from pydantic import ConfigDict, Field, SkipValidation, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

from ragward.model.checks import MAX_COLLECTIONS, MAX_NAME_CHARACTERS, show
from ragward.model.errors import InvalidInputError
from ragward.model.locations import Location
from ragward.model.results import DocumentInfo, PatchReport, Usage

Shape = TypeVar("Shape")

DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE = 1000, 10_000


def _described(description: str | None = None, **keywords: Any) -> Any:
    """Annotates a field in the OpenAPI document, without validating it."""
    return Field(description=description, json_schema_extra=keywords)


Scalar = str | int | float | bool
Name = Annotated[str, _described(minLength=1, maxLength=MAX_NAME_CHARACTERS)]
Ids = SkipValidation[list[Name]]
Principals = Annotated[list[Name], _described(minItems=1, examples=[["ragward:tenant"]])]
Require = Annotated[
    list[Principals], _described("A reader needs one of each list. Null keeps the stored rule.")
]
Deny = Annotated[list[Name], _described("A reader holds none of these. Null keeps the stored rule.")]
Count = Annotated[int, _described(minimum=1)]
Offset = Annotated[int, _described("In characters, as in a hit.", minimum=0)]
Sequence = Annotated[int, _described("A write with a lower one is skipped.", format="int64")]
DryRun = Annotated[bool, _described("Gives the same answer, and writes nothing.")]
Metadata = dict[str, Scalar | list[str]]
Where = Annotated[
    SkipValidation[dict[str, Any] | None],
    _described(
        "Each key has a value, a list of values, or operators: $eq $ne $gt $gte $lt $lte $in $nin $all "
        "$exists $under. $and and $or take lists of filters, and $not takes one.",
        examples=[{"year": {"$gte": 2022}}],
    ),
]

_closed = with_config(ConfigDict(extra="forbid", strict=True))


@_closed
class SearchBody(TypedDict, total=False):
    query: Required[Annotated[str, _described(minLength=1, examples=["What does a travel claim need?"])]]
    where: Where
    ids: Annotated[SkipValidation[list[Name] | None], _described("Search only these documents.")]
    must_contain: Annotated[list[str] | None, _described("Phrases that each hit has, in any case or width.")]
    top_k: Annotated[Count | None, _described("By default 5, and at most 50; both are settings.")]
    mode: Literal["hybrid", "vector", "lexical"]
    fusion: Literal["auto", "rrf"]
    min_similarity: Annotated[float, _described("Of each hit's cosine.", minimum=-1, maximum=1)] | None
    exact: bool
    distinct: Annotated[bool, _described("Copies of one text take one place. True by default.")]
    max_per_document: Count | None
    neighbours: Annotated[int, _described("Chunks on either side of a hit.", minimum=0, maximum=100)]
    rerank: Annotated[bool, _described("By default, whether the server has a reranker.")]
    max_context_characters: Annotated[Count | None, _described("At most the setting of this name.")]


@_closed
class SearchCollectionsBody(SearchBody, total=False):
    collections: Required[
        Annotated[
            SkipValidation[list[Name]],
            _described("Served collections of one embedder.", minItems=1, maxItems=MAX_COLLECTIONS),
        ]
    ]


@_closed
class ExplainBody(SearchBody, total=False):
    id: Required[Name]
    principals: Annotated[
        SkipValidation[Principals], _described("Of the user whose search it is. By default, the token's.")
    ]


@_closed
class AnswerBody(TypedDict, total=False):
    question: Required[Annotated[str, _described(minLength=1, examples=["What does a travel claim need?"])]]
    history: Annotated[list[dict[str, Any]], _described("That of the last answer, in OpenAI's format.")]
    where: Where


@_closed
class FacetsBody(TypedDict, total=False):
    keys: Required[SkipValidation[list[str]]]
    where: Where
    limit: Annotated[Count, _described("Values for each key: by default 100, and at most 10,000.")]


class FacetValue(TypedDict):
    value: Scalar
    documents: int


class Facets(TypedDict):
    facets: dict[str, list[FacetValue]]


@_closed
class DocumentBody(TypedDict, total=False):
    id: Required[SkipValidation[Name]]
    content: Required[SkipValidation[str]]
    principals: Required[SkipValidation[Principals]]
    title: SkipValidation[str]
    source: SkipValidation[str]
    metadata: SkipValidation[Metadata]
    version: SkipValidation[Name | None]
    sequence: SkipValidation[Sequence | None]
    access_sequence: SkipValidation[Sequence | None]
    pages: SkipValidation[list[int] | None]
    locations: SkipValidation[list[Location] | None]
    require: SkipValidation[Require | None]
    deny: SkipValidation[Deny | None]


@_closed
class IndexBody(TypedDict):
    documents: Annotated[list[DocumentBody], Field(fail_fast=True)]


@_closed
class GetBody(TypedDict, total=False):
    id: Required[Name]
    page: Annotated[Count | None, _described("Only this page or slide. Not with `start` or `end`.")]
    start: Offset | None
    end: Offset | None


@_closed
class UploadBody(TypedDict, total=False):
    """The fields of an uploaded file's document. The file's name is the default `id` and `source`."""

    name: Annotated[Name, _described("In place of the part's filename.")]
    id: SkipValidation[Name]
    principals: Required[SkipValidation[Principals]]
    title: SkipValidation[str]
    source: SkipValidation[str]
    metadata: Annotated[dict[str, Any], _described("Added to the file's own.")]
    version: SkipValidation[Name | None]
    sequence: SkipValidation[Sequence | None]
    access_sequence: SkipValidation[Sequence | None]
    require: SkipValidation[Require | None]
    deny: SkipValidation[Deny | None]
    encoding: Annotated[str, _described("Of text that declares none. By default UTF-8.")]


@_closed
class DocumentsBody(TypedDict, total=False):
    where: Where
    after: Annotated[Name | None, _described("The `next` of the page before.")]
    limit: Annotated[Count, _described(f"By default {DEFAULT_PAGE_SIZE:,}.", maximum=MAX_PAGE_SIZE)]


class DocumentPage(TypedDict):
    documents: list[DocumentInfo]
    next: Annotated[str | None, _described("Null on the last page.")]


@_closed
class EmptyBody(TypedDict):
    pass


@_closed
class UpdateBody(TypedDict, total=False):
    ids: Required[Ids]
    principals: SkipValidation[Principals | None]
    require: SkipValidation[Require | None]
    deny: SkipValidation[Deny | None]
    metadata: SkipValidation[Metadata | None]
    access_sequence: Sequence | None


@_closed
class DeleteBody(TypedDict, total=False):
    ids: Required[Ids]
    sequence: Sequence | None


_PATCH_SHAPE: dict[str, Any] = {
    "oneOf": [{"required": [name]} for name in ("ids", "where", "holding")],
    "anyOf": [
        {"required": [name]}
        for name in ("add_principals", "remove_principals", "set_metadata", "unset_metadata")
    ],
}


@with_config(ConfigDict(extra="forbid", strict=True, json_schema_extra=_PATCH_SHAPE))
class PatchBody(TypedDict, total=False):
    ids: Ids
    where: Where
    holding: SkipValidation[Name]
    add_principals: SkipValidation[Principals]
    remove_principals: SkipValidation[Principals]
    set_metadata: SkipValidation[Metadata]
    unset_metadata: SkipValidation[list[str]]
    dry_run: DryRun


@_closed
class RenameBody(TypedDict, total=False):
    old: Required[Name]
    new: Required[Name]
    dry_run: DryRun


@_closed
class DeleteWhereBody(TypedDict, total=False):
    where: Required[Where]
    sequence: Sequence | None
    dry_run: DryRun


class DeleteReport(TypedDict):
    deleted: int


class UsageReport(TypedDict):
    usage: Annotated[dict[str, Usage], _described("By collection.")]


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


class UploadReport(IndexReport):
    id: str
    warnings: Annotated[list[str], _described("What the reader could not take from the file.")]


class ErrorWithReport(Error, total=False):
    report: Annotated[
        IndexReport | PatchReport, _described("From `index` or a patch: what was done before the error.")
    ]


class Failure(TypedDict):
    error: ErrorWithReport


class Parser(Generic[Shape]):
    """Parses JSON into a shape. Any fault, deep nesting included, is an `InvalidInputError`."""

    def __init__(self, shape: type[Shape]) -> None:
        self._validate = TypeAdapter(shape).validator.validate_json

    def __call__(self, text: bytes, what: str = "the body") -> Shape:
        try:
            parsed: Shape = self._validate(text.removeprefix(BOM_UTF8))
        except ValidationError as error:
            first: Any = error.errors(include_url=False, include_context=False, include_input=False)[0]
            location = f", at {show('.'.join(map(str, first['loc'])))}" if first["loc"] else ""
            raise InvalidInputError(f"{what}{location}: {first['msg']}") from None
        return parsed
