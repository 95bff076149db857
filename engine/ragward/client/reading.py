"""The calls that read. The caller's principals are those of its token."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, Literal, TypeVar, Unpack

from typing_extensions import TypedDict

from ragward.client.wire import Exchange, Request, as_json, parser, path_of, post, reusable, send
from ragward.model.checks import INT64_MAX, check_integer, check_list
from ragward.model.document import FIELDS, Document
from ragward.model.errors import RagError
from ragward.model.explanation import Explanation
from ragward.model.locations import Location
from ragward.model.results import DocumentInfo, Excerpt, FacetValue, SearchResult, Usage

Result = TypeVar("Result")
Where = Mapping[str, Any]

_PAGE_SIZE = 10_000  # the server's largest, since with some stores each page costs a scan


class SearchOptions(TypedDict, total=False):
    """The keywords of `Rag.search` that a request may have. `rerank` stands in for `reranker`."""

    where: Where | None
    ids: Collection[str] | None
    must_contain: Collection[str] | None
    top_k: int | None
    mode: Literal["hybrid", "vector", "lexical"]
    fusion: Literal["auto", "rrf"]
    min_similarity: float | None
    exact: bool
    distinct: bool
    max_per_document: int | None
    neighbours: int
    rerank: bool | None
    max_context_characters: int | None


class _Facets(TypedDict):
    facets: dict[str, list[FacetValue]]


class _Page(TypedDict):
    documents: list[DocumentInfo]
    next: str | None


def search(
    collection: str | Collection[str], query: str, **options: Unpack[SearchOptions]
) -> Exchange[SearchResult]:
    """Returns the best chunks that the token may read, in one collection or a list of them."""
    if isinstance(collection, str):
        return post(path_of(collection, "search"), SearchResult, query=query, **options)
    return post("v1/search", SearchResult, collections=collection, query=query, **options)


def search_many(
    collection: str | Collection[str], queries: Iterable[str], **options: Unpack[SearchOptions]
) -> Exchange[list[SearchResult]]:
    """Sends a search for each query, one after another."""
    collection, options, results = reusable(collection), reusable(options), []
    for query in check_list("queries", queries):
        results.append((yield from search(collection, query, **options)))
    return results


def explain(
    collection: str,
    query: str,
    id: str,
    *,
    principals: Collection[str] | None = None,
    **options: Unpack[SearchOptions],
) -> Exchange[Explanation]:
    """Tells why a search by these principals, by default the token's, does or does not return a document."""
    path = path_of(collection, "explain")
    return post(path, Explanation, query=query, id=id, principals=principals, **options)


def get(collection: str, id: str) -> Exchange[Document | None]:
    """Returns the document, or None if it is missing or unreadable."""
    return _unless_missing(send(as_json(path_of(collection, "get"), {"id": id}), _document_of))


def excerpt(
    collection: str, id: str, *, page: int | None = None, start: int | None = None, end: int | None = None
) -> Exchange[Excerpt | None]:
    """Returns one page or slide, or the characters from `start` to `end`. It is None where `get` is."""
    start = 0 if page is None and start is None else start
    return _unless_missing(post(path_of(collection, "get"), Excerpt, id=id, page=page, start=start, end=end))


def facets(
    collection: str, keys: Collection[str], *, where: Where | None = None, limit: int | None = None
) -> Exchange[dict[str, list[FacetValue]]]:
    """Counts each key's commonest values in the readable documents that match."""
    answer = yield from post(path_of(collection, "facets"), _Facets, keys=keys, where=where, limit=limit)
    return answer["facets"]


def documents(
    collection: str, *, where: Where | None = None, after: str | None = None, limit: int | None = None
) -> Exchange[list[DocumentInfo]]:
    """Lists the tenant's documents by id, in as many requests as that takes. They share no snapshot."""
    limit = INT64_MAX if limit is None else check_integer("limit", limit, 1, INT64_MAX)
    where, found = reusable(where), list[DocumentInfo]()
    while True:
        size = min(limit - len(found), _PAGE_SIZE)
        page = yield from post(path_of(collection, "documents"), _Page, where=where, after=after, limit=size)
        found += page["documents"]
        if (after := page["next"]) is None or len(found) == limit:
            return found


def collections() -> Exchange[list[str]]:
    """Returns the collections that the server serves."""
    return send(Request("GET", "v1/collections"), lambda body: parser(list[str])(body["collections"]))


def usage() -> Exchange[dict[str, Usage]]:
    """Counts what the tenant has in each collection."""
    return send(Request("GET", "v1/usage"), lambda body: parser(dict[str, Usage])(body["usage"]))


def _document_of(fields: dict[str, Any]) -> Document:
    fields["locations"] = fields["locations"] and parser(list[Location])(fields["locations"])
    return Document(**{name: fields[name] for name in FIELDS if name in fields})


def _unless_missing(exchange: Exchange[Result]) -> Exchange[Result | None]:
    try:
        return (yield from exchange)
    except RagError as error:
        if error.code != "document_not_found":
            raise
    return None
