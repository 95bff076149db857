"""The messages of a conversation, and how they are read from dicts."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, TypeAdapter, ValidationError
from pydantic_core import from_json

from ragward.model.checks import check_choice, check_list
from ragward.model.errors import InvalidInputError
from ragward.model.packing import holds_context, passage_numbers
from ragward.tools.errors import ToolError, describe_errors
from ragward.tools.references import Count, Reference, Retrieval, Retrieved

EXTENSION = "ragward"  # the key of a stored message that holds what OpenAI's format has no place for
EXTENDED = ("retrieval", "provider_data", "seen", "awaiting")
UNREFERENCED = 0  # among the numbers that a message has `seen`: text of documents that has no reference

# A history cannot tell an undecided call from one whose result was lost in a crash.
_UNANSWERED = (
    "the call needed approval, and the conversation went on without its result. It was not run, unless the "
    "user approved it; then it may have run."
)

# Fields of OpenAI's format, and of its dialects, that say nothing to another request.
_IGNORED = {
    *("name", "refusal", "annotations", "audio", "function_call", "index", "id"),
    *("reasoning", "reasoning_content", "reasoning_details", "extra_content", "thought_signature"),
}


@dataclass(frozen=True)
class ToolCall:
    """A model's request to run a tool. `arguments` is as the model wrote it, and may not be JSON."""

    id: str
    name: str
    arguments: str

    def values(self) -> dict[str, Any]:
        """Returns the arguments as the tool gets them. Raises `ToolError` unless they are a JSON object."""
        try:
            values = from_json(self.arguments.strip().encode() or b"{}", allow_inf_nan=False)
        except ValueError as error:
            raise ToolError(f"the arguments are not valid JSON: {error}") from error
        if not isinstance(values, dict):
            raise ToolError("the arguments must be a JSON object")
        return values


@dataclass(frozen=True)
class ProviderData:
    """What a provider wants back with its message and with each call, by id, such as its reasoning."""

    provider: str
    message: dict[str, Any] = field(default_factory=dict)
    calls: dict[str, dict[str, Any]] = field(default_factory=dict)

    def emptied(self) -> "ProviderData":
        """Returns it without the reasoning. DeepSeek refuses a message from which its field is missing."""
        return ProviderData(self.provider, dict.fromkeys(self.message.keys() & {"reasoning_content"}, ""))


@dataclass(frozen=True)
class Message:
    """One message of a conversation. A tool's `result` and `error` are for the host, and are never sent.

    The loop fills in the other keywords. `retrieval` names the passages of a tool's result. Of the model's
    messages, `seen` has the numbers of the passages that it wrote this one from, and `awaiting` a random
    string for each call that needs approval, by id.
    """

    __pydantic_config__ = ConfigDict(extra="forbid", arbitrary_types_allowed=True, defer_build=True)

    role: Literal["system", "user", "assistant", "tool"]
    content: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    result: Any = field(default=None, repr=False, compare=False, kw_only=True)
    error: Exception | None = field(default=None, repr=False, compare=False, kw_only=True)
    retrieval: Retrieval | None = field(default=None, repr=False, compare=False, kw_only=True)
    provider_data: ProviderData | None = field(default=None, repr=False, compare=False, kw_only=True)
    seen: tuple[Count, ...] = field(default=(), repr=False, compare=False, kw_only=True)
    awaiting: dict[str, str] | None = field(default=None, repr=False, compare=False, kw_only=True)

    def __post_init__(self) -> None:
        check_choice("role", self.role, ("system", "user", "assistant", "tool"))
        if not isinstance(self.content, str):
            raise InvalidInputError(f"a message's content is a string, not {type(self.content).__name__}")


Messages = str | Sequence[Message | Mapping[str, Any]]


def check_messages(messages: Messages) -> list[Message]:
    """Returns a list of `Message`. A string is one message from the user.

    A mapping holds the fields of a `Message`, or is in OpenAI's format.
    """
    if isinstance(messages, str):
        return [Message("user", messages)]
    try:
        return _MESSAGES.validate_python(check_list("messages", messages))
    except ValidationError as error:
        raise InvalidInputError(f"the messages are invalid: {describe_errors(error)}") from None


def _fields_of(given: Any) -> Any:
    """Turns a message in OpenAI's format into the fields of a `Message`, which are validated afterwards."""
    if not isinstance(given, Mapping):
        return given
    fields = {name: value for name, value in given.items() if name not in _IGNORED and value is not None}
    extension = fields.pop(EXTENSION, {})
    if not isinstance(extension, Mapping) or not extension.keys() <= {*EXTENDED}:
        raise ValueError(f"{EXTENSION} is an object with some of {', '.join(EXTENDED)}")
    if fields.get("role") == "developer":
        fields["role"] = "system"
    if isinstance(content := fields.get("content", given.get("refusal") or ""), list):
        content = "".join(map(_text_of, content))
    if isinstance(calls := fields.get("tool_calls"), list):
        fields["tool_calls"] = list(map(_call_of, calls))
    return {**fields, **extension, "content": content}


def _text_of(part: Any) -> str:
    match part:
        case {"type": "text", "text": str(text)} | {"type": "refusal", "refusal": str(text)}:
            return text
        case {"type": "thinking"}:
            return ""
    raise ValueError("a message holds text only")


def _call_of(call: Any) -> Any:
    match call:
        case {"id": id, "function": {"name": name, "arguments": arguments}}:
            return {"id": id, "name": name, "arguments": arguments}
    return call


_MESSAGES = TypeAdapter(
    list[Annotated[Message, BeforeValidator(_fields_of)]], config=ConfigDict(defer_build=True)
)


def retrieval_of(message: Message) -> Retrieval | None:
    """Returns what marks a tool's message as text from documents, also if the host wrote the message."""
    if message.role != "tool":
        return None
    if message.retrieval is None and isinstance(message.result, Retrieved):
        return Retrieval.of(message.result)
    return message.retrieval or (Retrieval() if holds_context(message.content) else None)


def references_in(messages: Iterable[Message]) -> Iterator[Reference]:
    for retrieval in filter(None, map(retrieval_of, messages)):
        yield from retrieval.references


def without_passages(message: Message, retrieval: Retrieval) -> Message:
    """Returns a tool's message with only the numbers of its passages, from which later ones go on."""
    numbers = [each.number for each in retrieval.references] or passage_numbers(message.content)
    empty = "".join(f'\n<passage number="{number}"/>' for number in numbers)
    content = f"The text of this result is not kept. Search again if you need it.{empty}"
    return Message("tool", content, tool_call_id=message.tool_call_id, retrieval=retrieval)


def without_private_words(message: Message) -> Message:
    """Returns the model's message without its reasoning and arguments, which may quote what it has seen."""
    calls = tuple(replace(call, arguments="{}") for call in message.tool_calls)
    emptied = message.provider_data and message.provider_data.emptied()
    return replace(message, tool_calls=calls, provider_data=emptied, seen=())


def refusal(call: ToolCall, reason: str, error: Exception | None = None) -> Message:
    return Message("tool", f"Error: {reason}", tool_call_id=call.id, error=error)


def rounds_of(messages: Iterable[Message]) -> list[list[Message]]:
    """Groups each message with the tools' messages that follow it."""
    rounds: list[list[Message]] = []
    for message in messages:
        if message.role != "tool" or not rounds:
            rounds.append([])
        rounds[-1].append(message)
    return rounds


def settled(messages: Iterable[Message]) -> Iterator[Message]:
    """Yields the messages as providers demand them: calls that awaited approval are answered, in order."""
    for first, *answers in rounds_of(messages):
        yield first
        if first.awaiting:
            by_id = {each.tool_call_id: each for each in answers}
            answers = [by_id.get(call.id) or refusal(call, _UNANSWERED) for call in first.tool_calls]
        yield from answers
