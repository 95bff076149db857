"""One call of one tool: what the tool can learn of it, and what the model is told of its outcome."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json

from ragward.model.checks import show
from ragward.model.document import Document
from ragward.model.results import Excerpt, Hit
from ragward.tools.base import ServiceProvider, Tool, ToolArguments
from ragward.tools.chat import ChatOptions
from ragward.tools.errors import ToolError
from ragward.tools.messages import Message, ToolCall, refusal, retrieval_of
from ragward.tools.references import SOURCE, Retrieval
from ragward.tools.running import current_cancellation


@dataclass(kw_only=True, slots=True, eq=False)
class Invocation:
    """What a running tool can learn about its call.

    `messages` end with the one that made the `call`, which is at `index` among its `count` calls.
    `iteration` and `index` start at 0. All calls of one run of the loop share `state`. Set `terminate` to
    end the loop after this round, unless the tool goes on to fail.
    """

    tool: Tool
    call: ToolCall
    options: ChatOptions
    messages: Sequence[Message] = ()
    iteration: int = 0
    index: int = 0
    count: int = 1
    streaming: bool = False
    state: dict[Any, Any] = field(default_factory=dict)
    terminate: bool = False


_current: ContextVar[Invocation | None] = ContextVar("ragward.invocation", default=None)


def current_invocation() -> Invocation | None:
    """Returns the running tool call, or None if no loop or server made it."""
    return _current.get()


@contextmanager
def invoking(invocation: Invocation) -> Iterator[None]:
    reset = _current.set(invocation)
    try:
        yield
    finally:
        _current.reset(reset)


def unknown_tool(call: ToolCall) -> Message:
    return refusal(call, f"there is no tool named {show(call.name)}.")


class Attempt:
    """Runs an invocation. Whatever the tool raises becomes its `answer`."""

    def __init__(
        self, invocation: Invocation, services: ServiceProvider | None = None, detailed_errors: bool = False
    ) -> None:
        self.invocation, self._services, self._detailed_errors = invocation, services, detailed_errors
        self.answer = refusal(invocation.call, "the call was not run, because the conversation ended first.")

    def can_run(self) -> bool:
        """Checks the arguments. If they fail, the call has its answer."""
        with self._running():
            self.invocation.tool.check_arguments(self.invocation.call.values())
        return self.answer.error is None

    def run(self) -> None:
        with self._running():
            self._succeed(self.invocation.tool.invoke(self._arguments()))

    async def arun(self) -> None:
        with self._running():
            self._succeed(await self.invocation.tool.ainvoke(self._arguments()))

    @contextmanager
    def _running(self) -> Iterator[None]:
        with invoking(self.invocation):
            try:
                yield
            except Exception as error:
                self._fail(error)

    def _arguments(self) -> ToolArguments:
        current_cancellation().check()
        return ToolArguments(self.invocation.call.values(), self._services)

    def _succeed(self, result: Any) -> None:
        result = list(result) if isinstance(result, Iterator) else result  # it is read twice
        if result is None:
            content = "Success: the tool completed."
        else:
            content = str(result) if isinstance(result, str) else to_json(result).decode()
        answer = Message("tool", content, tool_call_id=self.invocation.call.id, result=result)
        has_documents = SOURCE in self.invocation.tool.properties or _holds_documents(result)
        self.answer = replace(
            answer, retrieval=retrieval_of(answer) or (Retrieval() if has_documents else None)
        )

    def _fail(self, error: Exception) -> None:
        self.invocation.terminate = False
        if isinstance(error, ToolError):
            reason = str(error)
        else:
            reason = f"the tool failed: {error}" if self._detailed_errors else "the tool failed."
        self.answer = refusal(self.invocation.call, reason, error)


def _holds_documents(value: Any) -> bool:
    """Searches a value that has been written as JSON, and so is neither circular nor very deep."""
    if isinstance(value, Hit | Document | Excerpt):
        return True
    if isinstance(value, Mapping):
        value = list(value.values())
    elif is_dataclass(value):
        value = [getattr(value, each.name, None) for each in fields(value)]
    return isinstance(value, list | tuple | set | frozenset | BaseModel) and any(map(_holds_documents, value))
