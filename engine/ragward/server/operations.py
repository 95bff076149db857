"""What each route asks of the library. These run on a lane's thread, inside the caller's tenant."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from typing import Any, Literal, NamedTuple

from ragward.embedders.protocol import Reranker
from ragward.model.checks import show
from ragward.model.document import Document
from ragward.model.errors import CollectionNotFoundError
from ragward.model.results import IndexProgress, SearchResult, UpdateReport
from ragward.server import schemas
from ragward.server.errors import Refusal, invalid, plain_report
from ragward.server.tokens import READ, WRITE
from ragward.service.rag import Rag
from ragward.text.analyzer import Analyzer
from ragward.text.highlighting import Highlighter

MAX_FAILURES = 1000


class Call(NamedTuple):
    rag: Rag
    reranker: Reranker | None
    collection: str
    principals: list[str]
    on_error: Literal["raise", "collect"]


class Operation(NamedTuple):
    """The docstring of `run` describes the route in the OpenAPI document."""

    run: Callable[[Call, Any], object]
    scope: str
    lane: Literal["reads", "changes", "index calls"]
    body: Any
    answer: Any

    @property
    def name(self) -> str:
        return self.run.__name__


def search(call: Call, body: dict[str, Any]) -> SearchResult:
    """The best passages that the token's principals may read, and the same packed for a language model."""
    rerank = body.pop("rerank", None)
    if rerank and call.reranker is None:
        raise invalid("this server has no reranker; leave out `rerank`, or start it with --reranker")
    reranker = None if rerank is False else call.reranker
    return call.rag.search(call.collection, principals=call.principals, reranker=reranker, **body)


def get(call: Call, body: schemas.GetBody) -> object:
    """One document. An unreadable one and a missing one both give 404."""
    document = call.rag.get(call.collection, body["id"], principals=call.principals)
    if document is None:
        raise Refusal(404, "document_not_found", f"there is no readable document {show(body['id'])}")
    return asdict(document)


def index(call: Call, body: schemas.IndexBody) -> object:
    """States each document whole, access included. Atomic for each document, not for the request."""
    return index_stream(call, (Document(**fields) for fields in body["documents"]))


def index_stream(call: Call, documents: Iterable[Any]) -> object:
    report = call.rag.index(call.collection, documents, on_error=call.on_error, progress=_bound_failures)
    return plain_report(report)


def update(call: Call, body: schemas.UpdateBody) -> UpdateReport:
    """Replaces the principals or metadata of documents, without embedding. This is how to revoke access."""
    return call.rag.update(call.collection, **body)


def delete(call: Call, body: schemas.DeleteBody) -> schemas.DeleteReport:
    """Removes documents. With a `sequence`, older writes of them stay dead."""
    return {"deleted": call.rag.delete(call.collection, **body)}


def inspect(call: Call, body: dict[str, Any]) -> object:
    """A search, with the spans in each hit that the lexical leg would match."""
    result = search(call, body)
    settings = call.rag._store.collection(call.collection)
    if settings is None:
        raise CollectionNotFoundError(f"there is no collection {show(call.collection)}")
    spans = Highlighter(Analyzer(settings.language), body["query"]).spans
    return vars(result) | {"hits": [vars(hit) | {"marks": spans(hit.text)} for hit in result.hits]}


def _bound_failures(progress: IndexProgress) -> None:
    """Failures are kept for the report, so a long stream of them would fill the memory."""
    if len(failures := progress.report.failures) > MAX_FAILURES:
        refusal = invalid(f"more than {MAX_FAILURES:,} documents failed, so indexing stopped")
        refusal.report = replace(progress.report, failures=failures[:MAX_FAILURES])
        raise refusal


INDEX = Operation(index, WRITE, "index calls", schemas.IndexBody, schemas.IndexReport)
API = [
    Operation(search, READ, "reads", schemas.SearchBody, SearchResult),
    Operation(get, READ, "reads", schemas.GetBody, schemas.DocumentBody),
    INDEX,
    Operation(update, WRITE, "changes", schemas.UpdateBody, UpdateReport),
    Operation(delete, WRITE, "changes", schemas.DeleteBody, schemas.DeleteReport),
]
INSPECT = Operation(inspect, READ, "reads", schemas.SearchBody, None)
