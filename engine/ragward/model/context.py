"""The ambient context: whose data a call touches, and whether the call is still wanted."""

import inspect
import sys
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from functools import lru_cache, partial, wraps
from types import EllipsisType, FrameType
from typing import Any, TypeVar, cast

from ragward.model import blocks
from ragward.model.blocks import Block, generator_blocks, open_blocks
from ragward.model.checks import check_name
from ragward.model.errors import InvalidInputError, MissingContextError, OperationCancelledError
from ragward.model.frames import call_as_root, callers

Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])

_NO_TENANT = (
    "no tenant is set; make the call inside `with ragward.context(tenant=...)`, or on `rag.tenant(...)`"
)
_IN_DOUBT = (
    "the {} is in doubt, because this code may have been started by a generator that yields inside "
    "`with ragward.context(...)`, or because such blocks ended out of order; make the call on "
    "`rag.tenant(...)`, or leave the block before each `yield`"
)


@dataclass(frozen=True, kw_only=True)
class Context:
    """Whom a call is for. The tenant alone scopes data; all three fields select credentials."""

    tenant: str
    region: str | None = None
    environment: str = "production"


class CancellationToken:
    """A flag that any thread may set once. Long work calls `check` between its steps."""

    cancelled = False

    def cancel(self) -> None:
        self.cancelled = True

    def check(self) -> None:
        if self.cancelled:
            raise OperationCancelledError("the call was cancelled")


ambient_cancellation: ContextVar[CancellationToken | None] = ContextVar("ragward.cancellation", default=None)


def context(
    tenant: str | EllipsisType = ..., region: str | None = None, environment: str | None = None
) -> "ContextBlock":
    """Scopes the calls inside a `with` block to a tenant. What is left out comes from the enclosing block.

    `tenant=None` is refused, not inherited: a failed look-up must never select another's data. A block in a
    generator is in force only while that generator runs.
    """
    return ContextBlock(tenant, region, environment)


def current_context() -> Context:
    """Returns the context of the innermost block, or raises `MissingContextError` if that is not certain."""
    stack = open_blocks.get()
    if stack and stack[-1].is_certain and not generator_blocks:
        certain: Context = stack[-1].value
        return certain
    found = blocks.candidates()
    if found == [None]:
        raise MissingContextError(_NO_TENANT)
    contexts = {None if each is None or each.in_doubt else each.value for each in found}
    if len(contexts) > 1 or (agreed := contexts.pop()) is None:
        raise MissingContextError(_IN_DOUBT.format("tenant"))
    return cast(Context, agreed)


def _inherited(field: str) -> Any:
    """Returns the enclosing block's region or environment, which may be certain where its tenant is not."""
    stack = open_blocks.get()
    if not generator_blocks and (not stack or stack[-1].is_certain):
        return getattr(stack[-1].value if stack else Context, field)
    contexts = [each.value if each else Context for each in blocks.candidates()]
    if None in contexts or len(values := {getattr(each, field) for each in contexts}) > 1:
        raise MissingContextError(_IN_DOUBT.format(field))
    return values.pop()


@lru_cache(1024)  # a server enters a block for each request, and a frozen dataclass is slow to make
def _context_of(tenant: str, region: str | None, environment: str) -> Context:
    return Context(tenant=tenant, region=region, environment=environment)


class ContextBlock:
    """What `context` returns: a context manager for one use, or a decorator."""

    frame: FrameType | None = None
    task: Any = None
    _block: Block[Context] | None = None
    _ender: blocks.EndWhenFreed | None = None

    def __init__(self, tenant: str | EllipsisType, region: str | None, environment: str | None) -> None:
        self._arguments = tenant, region, environment

    def __enter__(self) -> Context:
        if self._block is not None:
            raise InvalidInputError("this block is already open; call `ragward.context` for each `with`")
        tenant, region, environment = self._arguments
        inner = _context_of(
            current_context().tenant if tenant is ... else check_name("tenant", tenant),
            _inherited("region") if region is None else check_name("region", region),
            _inherited("environment") if environment is None else check_name("environment", environment),
        )
        self._block = blocks.begin(inner, self, sys._getframe(1))
        return inner

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if (block := self._block) is None:
            return
        if (
            block.is_generator
            and self.frame
            and not block.frame
            and self.frame not in callers(sys._getframe())
        ):
            # The garbage collector is closing a wrapper before the generator that uses it. The block
            # stays, in doubt, until that generator is freed, lest its clean-up get the collector's tenant.
            block.in_doubt = True
            self.frame.f_locals[f"ragward block {block.serial}"] = self._ender or blocks.EndWhenFreed(block)
        else:
            blocks.end(block, abandoned=kind is GeneratorExit)
        self._block = self._ender = self.frame = self.task = None

    def __del__(self) -> None:
        """Sees to it that a block that is never left ends, as when an event loop closes on its generator.

        The garbage collector may call this before it closes the generator, whose clean-up needs the block.
        """
        if self._block is not None:
            self._ender = blocks.EndWhenFreed(self._block)

    def __call__(self, function: Function) -> Function:
        """Runs the body of a function, coroutine function or generator function inside a block."""
        if inspect.isasyncgenfunction(function):
            raise InvalidInputError("an async generator needs `with ragward.context(...)` in its body")
        block = partial(ContextBlock, *self._arguments)

        def call(*args: Any, **kwargs: Any) -> Any:
            with block():
                return function(*args, **kwargs)

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            with block():
                return await function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Any:
            with block():
                return (yield from function(*args, **kwargs))

        wrapper = generate if inspect.isgeneratorfunction(function) else call
        return cast(
            Function, wraps(function)(call_async if inspect.iscoroutinefunction(function) else wrapper)
        )


class CapturedContext:
    """A copy of the context variables that keeps one tenant: the given one, else the caller's at this moment.

    Use it in place of `copy_context` to hand work to a thread or task, since a bare copy cannot tell whether
    a generator's block was in force. If the caller has no certain tenant, neither has the work.
    """

    def __init__(self, given: Context | None = None) -> None:
        self.variables = copy_context()
        try:
            kept: tuple[Block[Any], ...] = (Block(given or current_context()),)
        except MissingContextError:
            kept = () if blocks.candidates() == [None] else (Block(None, is_certain=False),)
        self.variables.run(open_blocks.set, kept)

    def run(self, function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Result:
        """Calls the function in the captured context, on one thread at a time."""
        return self.variables.run(call_as_root, function, *args, **kwargs)
