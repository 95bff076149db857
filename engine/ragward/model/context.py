"""The ambient context: whose data a call touches, and whether it is still wanted."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from types import EllipsisType
from typing import NamedTuple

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


class _Block(NamedTuple):
    """A `with context(...)` that has not ended."""

    mark: object
    context: Context | None  # None once it is in doubt


_blocks: ContextVar[tuple[_Block, ...]] = ContextVar("ragward.context", default=())
ambient_cancellation: ContextVar[CancellationToken | None] = ContextVar("ragward.cancellation", default=None)


@contextmanager
def context(
    tenant: str | EllipsisType = ..., region: str | None = None, environment: str | None = None
) -> Iterator[Context]:
    """Scopes the calls inside it to a tenant. What is left out comes from the enclosing context.

    `tenant=None` is refused, not inherited: a failed look-up must never select another's data.
    """
    tenant = current_context().tenant if tenant is ... else check_name("tenant", tenant)
    outer = next(filter(None, (block.context for block in reversed(_blocks.get()))), Context(tenant=tenant))
    inner = Context(
        tenant=tenant,
        region=outer.region if region is None else check_name("region", region),
        environment=outer.environment if environment is None else check_name("environment", environment),
    )
    mark, abandoned = object(), False
    _blocks.set((*_blocks.get(), _Block(mark, inner)))
    try:
        yield inner
    except GeneratorExit:
        abandoned = True
        raise
    finally:
        _blocks.set(_without(_blocks.get(), mark, abandoned))


def current_context() -> Context:
    blocks = _blocks.get()
    if not blocks:
        raise MissingContextError("no tenant is set; make the call inside `with ragward.context(tenant=...)`")
    if (current := blocks[-1].context) is None:
        raise MissingContextError(
            "the tenant is in doubt, because a generator was suspended inside `with ragward.context(...)` "
            "while another such block began or ended; leave the block before each `yield`"
        )
    return current


def _without(blocks: tuple[_Block, ...], mark: object, abandoned: bool) -> tuple[_Block, ...]:
    """Generators can end blocks in any order or task, and `ContextVar.reset` would revive an old tenant.

    The blocks begun after an abandoned generator's are its caller's, and stay. After any other, they may be
    either the running code's or a suspended generator's, so they name no tenant.
    """
    for at, block in enumerate(blocks):
        if block.mark is mark:
            later = blocks[at + 1 :]
            if abandoned or not later:
                return blocks[:at] + later
            kept = (*blocks[:at], *(_Block(each.mark, None) for each in later))
            return kept if any(each.context for each in kept) else kept[-1:]  # some never end in this task
    return blocks
