"""The ambient context: whose data a call touches, and whether it is still wanted."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from types import EllipsisType

from ragward.model.checks import check_name
from ragward.model.errors import MissingContextError, OperationCancelledError


@dataclass(frozen=True, kw_only=True)
class Context:
    """Data is scoped by `tenant` alone."""

    tenant: str
    region: str | None = None
    environment: str = "production"


class CancellationToken:
    """Set once, from any thread. Long work calls `check` between its steps."""

    cancelled = False

    def cancel(self) -> None:
        self.cancelled = True

    def check(self) -> None:
        if self.cancelled:
            raise OperationCancelledError("the call was cancelled")


_context: ContextVar[Context | None] = ContextVar("ragward.context", default=None)
ambient_cancellation: ContextVar[CancellationToken | None] = ContextVar("ragward.cancellation", default=None)


@contextmanager
def context(
    tenant: str | EllipsisType = ..., region: str | None = None, environment: str | None = None
) -> Iterator[Context]:
    """Scopes the calls inside it to a tenant. What is left out comes from the enclosing context.

    `tenant=None` is refused, not inherited: a failed look-up must never select another's data.
    """
    tenant = current_context().tenant if tenant is ... else check_name("tenant", tenant)
    outer = _context.get() or Context(tenant=tenant)
    inner = Context(
        tenant=tenant,
        region=outer.region if region is None else check_name("region", region),
        environment=outer.environment if environment is None else check_name("environment", environment),
    )
    token = _context.set(inner)
    try:
        yield inner
    finally:
        _context.reset(token)


def current_context() -> Context:
    current = _context.get()
    if current is None:
        raise MissingContextError("no tenant is set; make the call inside `with ragward.context(tenant=...)`")
    return current
