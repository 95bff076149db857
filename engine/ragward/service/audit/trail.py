"""Hands events to the hook, and keeps those of changes until it has taken them."""

import inspect
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import UTC, datetime

from ragward.model.acting import ambient_actor
from ragward.model.audit import AuditedDocument, AuditEvent, AuditHook
from ragward.model.checks import show
from ragward.model.errors import AuditError, InvalidInputError

MAX_DOCUMENTS = 10_000  # of one event


@dataclass
class Call:
    """A call of a method of `Rag` that is in progress."""

    operation: str
    tenants: set[str | None] = field(default_factory=set)  # for whom it has given an event


ambient_call = ContextVar[Call | None]("ragward.audited_call", default=None)


def events(
    operation: str,
    tenant: str | None,
    collections: tuple[str, ...],
    documents: Iterable[AuditedDocument] = (),
    *,
    query: str | None = None,
    error: str | None = None,
) -> Iterator[AuditEvent]:
    """Yields one event, or as many as the documents need, for the ambient subject and request."""
    distinct, (subject, request_id) = tuple(dict.fromkeys(documents)), ambient_actor.get()
    for start in range(0, len(distinct) or 1, MAX_DOCUMENTS):
        yield AuditEvent(
            time=datetime.now(UTC),
            operation=operation,
            tenant=tenant,
            subject=subject,
            request_id=request_id,
            collections=collections,
            documents=distinct[start : start + MAX_DOCUMENTS],
            query=query,
            error=error,
        )


class Trail:
    """The hook, and by tenant the events that it owes to take. It is thread-safe."""

    def __init__(self, hook: AuditHook) -> None:
        if not callable(hook) or inspect.iscoroutinefunction(hook):
            raise InvalidInputError(
                f"audit must be a plain function of an AuditEvent, such as AuditFile(path), not {show(hook)}"
            )
        self._hook, self._lock = hook, threading.Lock()
        self._owed: dict[str | None, deque[AuditEvent]] = {}
        self._settling: dict[str | None, threading.RLock] = {}

    def record(self, event: AuditEvent) -> None:
        """Raises AuditError unless the hook takes the event. For what can still be withheld."""
        try:
            if inspect.isawaitable(result := self._hook(event)):
                getattr(result, "close", lambda: None)()
                raise TypeError("it returned an awaitable, which nothing awaits")
        except Exception as error:
            raise AuditError(f"the audit hook failed: {error!r}", retryable=True) from error

    def record_or_keep(self, event: AuditEvent) -> None:
        """Keeps the event for `settle` unless the hook takes it. For what has been done."""
        is_taken = False
        try:
            if event.tenant not in self._owed:  # else it would overtake
                self.record(event)
                is_taken = True
        except AuditError:
            pass
        finally:
            if not is_taken:
                with self._lock:
                    self._owed.setdefault(event.tenant, deque()).append(event)

    def settle(self, tenant: str | None) -> None:
        """Offers the tenant's kept events again, in order, and raises AuditError if one is still refused."""
        if tenant not in self._owed:
            return
        with self._settling.setdefault(tenant, threading.RLock()):
            while owed := self._owed.get(tenant):
                self.record(owed[0])
                with self._lock:
                    owed.popleft()
                    if not owed:
                        del self._owed[tenant]

    def close(self) -> None:
        """Offers every kept event a last time, and raises AuditError if any is lost."""
        failure = None
        for tenant in list(self._owed):
            try:
                self.settle(tenant)
            except AuditError as error:
                failure = error
        if failure:
            lost = sum(map(len, self._owed.values()))
            raise AuditError(f"{failure}; events of changes that are not recorded: {lost:,}") from failure
