"""The protocol of a client that exchanges messages with a model."""

import re
from collections.abc import AsyncGenerator, Coroutine, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Protocol

from ragward.model.checks import check_list, show
from ragward.model.errors import InvalidInputError
from ragward.tools.approvals import PendingCall
from ragward.tools.base import Tool
from ragward.tools.messages import Message, Messages, check_messages
from ragward.tools.running import Captured, iterate_on_thread, on_thread

TOOL_CHOICES = ("auto", "none", "required")


def check_tool_name(name: object) -> str:
    if not (isinstance(name, str) and re.fullmatch(r"[\w-]{1,64}", name, re.ASCII)):
        raise InvalidInputError(f"a tool's name is 1 to 64 of A-Z, a-z, 0-9, _ and -, not {show(name)}")
    return name


@dataclass(frozen=True, kw_only=True)
class ChatOptions:
    """The tools and settings of a chat call.

    `parameters`, such as `temperature`, go into each request. `properties` are for tools, and never do.
    `tool_choice` is `auto`, `none`, `required` or the name of a tool. `decisions` approve or decline pending
    calls, by id. `subject` names the user; a call that paused for one cannot be decided for another.
    """

    tools: Sequence[Tool] = ()
    tool_choice: str = "auto"
    parameters: Mapping[str, Any] = field(default_factory=dict)
    properties: Mapping[str, Any] = field(default_factory=dict, repr=False)
    subject: str = ""
    decisions: Mapping[str, bool] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "tools", tuple(check_list("tools", self.tools)))
        if not (isinstance(self.parameters, Mapping) and isinstance(self.properties, Mapping)):
            raise InvalidInputError("parameters and properties must be mappings")
        if not isinstance(self.subject, str):
            raise InvalidInputError(f"subject must be a string, not {type(self.subject).__name__}")
        if not (isinstance(self.decisions, Mapping) and {*map(type, self.decisions.values())} <= {bool}):
            raise InvalidInputError("decisions must map the ids of pending calls to True or False")
        object.__setattr__(self, "decisions", dict(self.decisions))
        names: set[str] = set()
        for each in self.tools:
            if not isinstance(each, Tool):
                raise InvalidInputError(f"{show(each)} is not a Tool; make one with `tool(function)`")
            if check_tool_name(getattr(each, "name", None)) in names:
                raise InvalidInputError(f"two tools are named {each.name}; give one another name")
            names.add(each.name)
        if self.tool_choice not in (*TOOL_CHOICES, *names):
            raise InvalidInputError(
                f"tool_choice must be auto, none, required or a tool's name, not {show(self.tool_choice)}"
            )


def check_options(options: ChatOptions | None) -> ChatOptions:
    if not isinstance(options, ChatOptions | None):
        raise InvalidInputError(f"options must be a ChatOptions, not {type(options).__name__}")
    return options or ChatOptions()


class Usage(NamedTuple):
    input_tokens: int = 0
    output_tokens: int = 0


@dataclass(frozen=True, kw_only=True)
class ChatUpdate:
    """A step of a stream: more `text` to show, or `messages` that are now whole, with their `usage`."""

    text: str = ""
    messages: Sequence[Message] = ()
    usage: Usage = field(default_factory=Usage)
    finish_reason: str | None = None
    pending: Sequence[PendingCall] = ()


@dataclass(frozen=True, kw_only=True)
class ChatResponse:
    """The new messages, to add to the conversation, and the calls for which it has paused."""

    messages: Sequence[Message]
    usage: Usage = field(default_factory=Usage)
    finish_reason: str | None = None
    pending: Sequence[PendingCall] = ()

    @property
    def text(self) -> str:
        """The content of the model's last message."""
        return next((each.content for each in reversed(self.messages) if each.role == "assistant"), "")

    @staticmethod
    def of(updates: Iterable[ChatUpdate]) -> "ChatResponse":
        """Gathers the updates of a stream into one response."""
        messages: list[Message] = []
        pending: list[PendingCall] = []
        usage, finish_reason = Usage(), None
        for update in updates:
            messages += update.messages
            pending += update.pending
            usage = Usage(*map(sum, zip(usage, update.usage, strict=True)))
            finish_reason = update.finish_reason or finish_reason
        return ChatResponse(
            messages=messages, usage=usage, finish_reason=finish_reason, pending=tuple(pending)
        )

    def as_update(self, text: str = "") -> ChatUpdate:
        return ChatUpdate(text=text, **vars(self))


class ChatClient(Protocol):
    """A client of a chat model. A subclass needs only `complete`; the async methods run it on a thread.

    Each call uses the context in which it is written, wherever it is awaited or iterated.
    """

    def complete(self, messages: Messages, options: ChatOptions | None = None) -> ChatResponse: ...

    def stream(
        self, messages: Messages, options: ChatOptions | None = None
    ) -> Generator[ChatUpdate, None, None]:
        def whole() -> Generator[ChatUpdate, None, None]:
            response = self.complete(messages, options)
            yield response.as_update(response.text)

        return Captured().iterate(whole())

    def acomplete(
        self, messages: Messages, options: ChatOptions | None = None
    ) -> Coroutine[Any, Any, ChatResponse]:
        return Captured().run(partial(on_thread, partial(self.complete, check_messages(messages), options)))

    def astream(
        self, messages: Messages, options: ChatOptions | None = None
    ) -> AsyncGenerator[ChatUpdate, None]:
        return Captured().aiterate(iterate_on_thread(partial(self.stream, check_messages(messages), options)))
