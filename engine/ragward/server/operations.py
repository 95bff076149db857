"""The library call behind each route. Each runs on a worker pool, in the caller's tenant."""

import re
from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from typing import Any, Literal, NamedTuple, TypeVar

from ragward.embedders.protocol import Reranker
from ragward.files.readers import Readers
from ragward.model.checks import check_collections, check_list, show
from ragward.model.document import Document
from ragward.model.explanation import Explanation
from ragward.model.results import (
    DocumentInfo,
    Excerpt,
    Hit,
    IndexProgress,
    PatchReport,
    SearchResult,
    UpdateReport,
)
from ragward.server import schemas
from ragward.server.errors import Refusal, invalid, plain_report
from ragward.server.tokens import READ, WRITE, Claims
from ragward.service.rag import Rag

Versioned = TypeVar("Versioned", Document, DocumentInfo, Excerpt, Explanation, Hit)

MAX_FAILURES = 1000

# A table's row that was synced in format 1 has the table's path in its version, until its next sync.
_VERSION_WITH_PATH = re.compile(r"([0-9a-f]{16})@/")


class Call(NamedTuple):
    """What an operation needs besides the request's body."""

    rag: Rag
    reranker: Reranker | None
    collection: str  # from the path, if the route has one
    claims: Claims
    parameters: dict[str, Any]  # from the query string
    served: list[str]
    readers: Readers


class Operation(NamedTuple):
    """A route that takes and returns JSON. The docstring of `run` describes it in the OpenAPI document."""

    run: Callable[[Call, Any], object]
    permissions: tuple[str, ...]  # OAuth scopes, of which a token needs one
    pool: Literal["reads", "changes", "index calls"]
    body: Any  # None for a GET
    answer: Any
    parameters: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.run.__name__


def search(call: Call, body: dict[str, Any]) -> SearchResult:
    """Returns the best passages that the caller may read, and the same packed for a language model."""
    return _search(call, call.collection, body)


def search_collections(call: Call, body: dict[str, Any]) -> SearchResult:
    """Searches several collections as if they were one. Each hit names its collection."""
    names = check_collections(check_list("collections", body.pop("collections")))
    for name in names:
        check_served(name, call.served)
    return _search(call, names, body)


def check_served(collection: str, served: list[str]) -> None:
    if collection not in served:
        raise Refusal(404, "collection_not_found", f"no collection {show(collection)} is served")


def chosen_reranker(call: Call, rerank: bool | None) -> Reranker | None:
    if rerank and call.reranker is None:
        raise invalid("this server has no reranker; leave out `rerank`, or start it with --reranker")
    return None if rerank is False else call.reranker


def _search(call: Call, collections: str | list[str], body: dict[str, Any]) -> SearchResult:
    reranker = chosen_reranker(call, body.pop("rerank", None))
    result = call.rag.search(collections, principals=call.claims.principals, reranker=reranker, **body)
    return replace(result, hits=[without_path(hit) for hit in result.hits])


def facets(call: Call, body: schemas.FacetsBody) -> object:
    """Counts the values of metadata keys, commonest first, in the documents that the caller may read."""
    counted = call.rag.facets(call.collection, principals=call.claims.principals, **body)
    return {"facets": {key: [each._asdict() for each in values] for key, values in counted.items()}}


def get(call: Call, body: dict[str, Any]) -> object:
    """Returns one document, or a page or a span of it. An unreadable one and a missing one both give 404.

    Unless the token may also write, it shows no rules, and only the principals that the caller holds.
    """
    held, id = call.claims.principals, body.pop("id")
    place = {name: value for name, value in body.items() if value is not None}
    read = call.rag.excerpt if place else call.rag.get
    document = read(call.collection, id, principals=held, **place)
    if document is None:
        raise Refusal(404, "document_not_found", f"there is no readable document {show(id)}")
    if isinstance(document, Excerpt):
        return without_path(document)
    if WRITE not in call.claims.scopes:  # a principal can be a secret, such as the key of a share link
        shared = sorted(set(document.principals).intersection(held))
        document = replace(document, principals=shared, require=None, deny=None)
    fields = asdict(without_path(document)).items()
    return {name: value for name, value in fields if value is not None or name not in ("require", "deny")}


def index(call: Call, body: schemas.IndexBody) -> object:
    """Writes each document whole, with its access. It is atomic for each document, not for the request."""
    return index_stream(call, (Document(**fields) for fields in body["documents"]))


def index_stream(call: Call, documents: Iterable[Any]) -> object:
    report = call.rag.index(call.collection, documents, progress=_bound_failures, **call.parameters)
    return plain_report(report)


def update(call: Call, body: schemas.UpdateBody) -> UpdateReport:
    """Replaces the given fields of documents, without embedding. This is how to revoke access."""
    return call.rag.update(call.collection, **body)


def delete(call: Call, body: schemas.DeleteBody) -> schemas.DeleteReport:
    """Removes documents. With a `sequence`, a write of them with a lower one is skipped from then on."""
    return {"deleted": call.rag.delete(call.collection, **body)}


def patch(call: Call, body: schemas.PatchBody) -> PatchReport:
    """Adds and removes principals and metadata keys, in the documents of `ids`, `where` or `holding`."""
    return call.rag.patch(call.collection, **body)


def rename_principal(call: Call, body: schemas.RenameBody) -> PatchReport:
    """Renames a principal in the `principals`, `require` and `deny` of every document."""
    return call.rag.rename_principal(call.collection, **body)


def delete_where(call: Call, body: dict[str, Any]) -> schemas.DeleteReport:
    """Removes the documents that match a filter, whoever may read them. An empty filter is refused."""
    return {"deleted": call.rag.delete_where(call.collection, **body)}


def without_path(found: Versioned) -> Versioned:
    match = _VERSION_WITH_PATH.match(found.version or "")
    return replace(found, version=match[1]) if match else found


def _bound_failures(progress: IndexProgress) -> None:
    """Stops indexing after too many failures, which are kept for the report and would fill the memory."""
    if len(failures := progress.report.failures) > MAX_FAILURES:
        refusal = invalid(f"more than {MAX_FAILURES:,} documents failed, so indexing stopped")
        refusal.report = replace(progress.report, failures=failures[:MAX_FAILURES])
        raise refusal


INDEX = Operation(
    index, (WRITE,), "index calls", schemas.IndexBody, schemas.IndexReport, ("on_error", "language")
)
API = [
    Operation(search, (READ,), "reads", schemas.SearchBody, SearchResult),
    Operation(get, (READ,), "reads", schemas.GetBody, schemas.DocumentBody | Excerpt),
    Operation(facets, (READ,), "reads", schemas.FacetsBody, schemas.Facets),
    INDEX,
    Operation(update, (WRITE,), "changes", schemas.UpdateBody, UpdateReport),
    Operation(delete, (WRITE,), "changes", schemas.DeleteBody, schemas.DeleteReport),
    # These may run long, so they stay out of the pool in which a revocation would wait behind them.
    Operation(patch, (WRITE,), "index calls", schemas.PatchBody, PatchReport),
    Operation(rename_principal, (WRITE,), "index calls", schemas.RenameBody, PatchReport),
    Operation(delete_where, (WRITE,), "index calls", schemas.DeleteWhereBody, schemas.DeleteReport),
]
SEARCH_COLLECTIONS = Operation(
    search_collections, (READ,), "reads", schemas.SearchCollectionsBody, SearchResult
)
