"""Records each call of a `Rag`, with what it showed, before the caller sees its result."""

import inspect
from collections.abc import Callable, Iterator
from functools import wraps
from itertools import tee
from typing import Any

from ragward.model.audit import AuditedDocument, AuditEvent
from ragward.model.checks import MAX_COLLECTIONS, MAX_NAME_CHARACTERS
from ragward.model.document import Document
from ragward.model.errors import AuditError
from ragward.model.explanation import Explanation
from ragward.model.fairness import ambient_tenant
from ragward.model.results import (
    DocumentInfo,
    EraseReport,
    Excerpt,
    Hit,
    IndexReport,
    PatchReport,
    SearchResult,
)
from ragward.service.audit.trail import Call, Trail, ambient_call, events
from ragward.service.query import unwrapped

# These neither show nor change a tenant's data. Any other method is recorded, so a new one is too.
UNRECORDED = ("aliases", "close", "collections", "language", "tenant", "warm_up")
# Their results are withheld if the hook fails. What any other call has done stays, and so its event is kept.
_READS = (
    "documents",
    "excerpt",
    "explain",
    "facets",
    "get",
    "search",
    "search_many",
    "tenants",
    "usage",
    "verify",
)
_FOR_ALL_TENANTS = ("alias", "backup", "drop", "tenants", "verify")  # a context only picks their credential
_NAMING_COLLECTIONS = ("collection", "name", "target")


def record_calls(rag: object, trail: Trail, query_characters: int) -> None:
    """Wraps the public methods of this one `Rag`. Events hold up to `query_characters` of a query."""
    for name, _ in inspect.getmembers(type(rag), inspect.isfunction):
        if not name.startswith("_") and name not in UNRECORDED:
            setattr(rag, name, _recorded(name, getattr(rag, name), trail, query_characters))


def _recorded(operation: str, method: Callable[..., Any], trail: Trail, room: int) -> Callable[..., Any]:
    names = list(inspect.signature(method).parameters)

    @wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        tenant, own = None if operation in _FOR_ALL_TENANTS else ambient_tenant() or None, Call(operation)
        trail.settle(tenant)
        given = dict(zip(names, args, strict=False)) | kwargs
        if room and isinstance(once := given.get("queries"), Iterator):
            passed, given["queries"] = tee(once)
            args = tuple(passed if each is once else each for each in args)
            kwargs = {name: passed if each is once else each for name, each in kwargs.items()}
        collections, outcome = _collections(given), None
        outside = ambient_call.set(own)
        try:
            outcome = method(*args, **kwargs)
        except BaseException as error:
            outcome, query, kind = (
                getattr(error, "report", None),
                _text(given.get("query"), room),
                type(error),
            )
            if not isinstance(error, AuditError):
                failed = events(operation, tenant, collections, query=query, error=kind.__name__)
                _finish(trail, own, list(failed), outcome)
            raise
        finally:
            ambient_call.reset(outside)
        if operation in _READS:
            for event in _of_read(operation, tenant, collections, given, outcome, room):
                trail.record(event)
        else:
            collections = tuple(outcome.erased) if isinstance(outcome, EraseReport) else collections
            if tenant not in own.tenants:
                own.tenants.add(tenant)
                trail.record_or_keep(next(events(operation, tenant, collections)))
            _finish(trail, own, [], outcome)
        return outcome

    return call


def _finish(trail: Trail, call: Call, last: list[AuditEvent], outcome: object) -> None:
    """Raises AuditError, with the call's report, unless the hook has taken all of its events."""
    try:
        for tenant in call.tenants:
            trail.settle(tenant)
        for event in last:
            trail.record(event)
    except AuditError as error:
        error.report = outcome if isinstance(outcome, IndexReport | PatchReport) else None
        raise


def _of_read(
    operation: str,
    tenant: str | None,
    collections: tuple[str, ...],
    given: dict[str, Any],
    result: Any,
    room: int,
) -> Iterator[AuditEvent]:
    results, queries = [result], iter([given.get("query")])
    if operation == "search_many":
        results, queries = result, iter(() if not room or given.get("queries") is None else given["queries"])
    for each in results:
        query = _text(next(queries, None), room)
        yield from events(operation, tenant, collections, _shown(each, collections), query=query)


def _shown(result: object, collections: tuple[str, ...]) -> Iterator[AuditedDocument]:
    found: Any = result.hits if isinstance(result, SearchResult) else result
    for each in found if isinstance(found, list) else [found]:
        if isinstance(each, Document | DocumentInfo):
            yield AuditedDocument(collections[0], each.id, each.version or "", "shown")
        elif isinstance(each, Explanation):
            if each.collection is not None:
                yield AuditedDocument(each.collection, each.id, each.version or "", "shown")
        elif isinstance(each, Hit | Excerpt):
            yield AuditedDocument(each.collection, each.document_id, each.version, "shown")


def _collections(given: dict[str, Any]) -> tuple[str, ...]:
    """Returns the names in a call's arguments, which nothing has checked yet."""
    names: list[object] = []
    for value in map(given.get, _NAMING_COLLECTIONS):
        names += value if isinstance(value, list | tuple | set | frozenset) else [value]
    return tuple(each[:MAX_NAME_CHARACTERS] for each in names[:MAX_COLLECTIONS] if isinstance(each, str))


def _text(query: object, room: int) -> str | None:
    return query[:room] if room and isinstance(query := unwrapped(query), str) else None
