"""Writes messages as the OpenAI protocol sends them, and puts replies together from their pieces."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any
from uuid import uuid4

from pydantic import BaseModel, ValidationError

from ragward.tools.chat import ChatResponse, Usage
from ragward.tools.errors import ChatError, ToolError, describe_errors
from ragward.tools.messages import Message, ProviderData, ToolCall

# Only these are echoed, so a stored conversation can set no other field of a request.
_SIGNATURES = {"extra_content", "thought_signature"}
_REASONING_TEXTS = ("reasoning_content", "reasoning")
_ECHOED = {*_SIGNATURES, *_REASONING_TEXTS, "reasoning_details"}
_THINKING = "thinking"  # the reasoning that came, and goes back, as a part of the content


def function(**fields: Any) -> dict[str, Any]:
    return {"type": "function", "function": fields}


def in_openai_format(message: Message) -> dict[str, Any]:
    """Returns a message as every provider takes it."""
    written: dict[str, Any] = {"role": message.role, "content": encodable(message.content)}
    if message.tool_calls:
        written["content"] = written["content"] or None
        written["tool_calls"] = [
            {"id": call.id, **function(name=encodable(call.name), arguments=_well_formed(call))}
            for call in message.tool_calls
        ]
    if message.tool_call_id is not None:
        written["tool_call_id"] = message.tool_call_id
    return written


def on_the_wire(message: Message, provider: str) -> dict[str, Any]:
    """Returns a message for a request. A provider's own fields go back to it alone, as others refuse them."""
    wire, own = in_openai_format(message), message.provider_data
    if own is None or own.provider != provider or message.role != "assistant":
        return wire
    for call in wire.get("tool_calls", ()):
        call |= _among(own.calls.get(call["id"], {}), _SIGNATURES)
    if thinking := own.message.get(_THINKING):
        thought = {"type": _THINKING, _THINKING: [{"type": "text", "text": thinking}]}
        wire["content"] = (
            [thought, {"type": "text", "text": wire["content"]}] if wire["content"] else [thought]
        )
    return wire | _among(own.message, _ECHOED)


def _among(fields: dict[str, Any], names: set[str]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name in names}


def _well_formed(call: ToolCall) -> str:
    """Providers refuse a request with malformed arguments. The call's answer says what was wrong."""
    try:
        return call.arguments if call.values() else "{}"
    except ToolError:
        return "{}"


def encodable(text: str) -> str:
    """Joins the surrogate pairs that a stream split, and replaces a lone surrogate."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


# What we read of a completion or a chunk. The SDK checks none of it.
class _Shape(BaseModel, from_attributes=True, defer_build=True):
    pass


class _Signed(_Shape):
    extra_content: Any = None
    thought_signature: Any = None

    def signatures(self) -> dict[str, Any]:
        return self.model_dump(include=_SIGNATURES, exclude_none=True)


class _Function(_Shape):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class _Call(_Signed):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None


class _Text(_Shape):
    text: str | None = None


class _Part(_Text):
    type: str = "text"
    refusal: str | None = None
    thinking: str | list[_Text] | None = None


class _Said(_Signed):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    tool_calls: list[_Call] | None = None
    reasoning_content: Any = None
    reasoning: Any = None
    reasoning_details: list[dict[str, Any]] | None = None


class _Choice(_Shape):
    message: _Said | None = None
    delta: _Said | None = None
    finish_reason: str | None = None


class _Usage(_Shape):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Piece(_Shape):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None


@dataclass
class _Draft:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    signatures: dict[str, Any] = field(default_factory=dict)


class Reply:
    """Puts a reply together from its pieces. One that was not streamed is a single piece."""

    def __init__(self, provider: str) -> None:
        self._provider = provider
        self._text: list[str] = []
        self._half = ""  # of a surrogate pair, which waits for the next chunk
        self._reasoning = defaultdict[str, list[str]](list)
        self._details: list[dict[str, Any]] = []
        self._signatures: dict[str, Any] = {}
        self._calls: list[_Draft] = []
        self._at_index: dict[int | None, _Draft] = {}
        self._usage = Usage()
        self._finish_reason: str | None = None

    def add(self, received: object, *, whole: bool) -> str:
        """Adds a completion or a chunk, and returns its text, which holds no reasoning."""
        try:
            piece = _Piece.model_validate(received)
        except ValidationError as error:
            raise ChatError(
                f"the reply is not a chat completion ({describe_errors(error)}); check base_url"
            ) from None
        if piece.usage:
            self._usage = Usage(piece.usage.prompt_tokens or 0, piece.usage.completion_tokens or 0)
        choice = piece.choices[0] if piece.choices else _Choice()
        if whole and choice.message is None:
            raise ChatError("the reply holds no message; check base_url and the model's name")
        said = (choice.message if whole else choice.delta) or _Said()
        self._finish_reason = choice.finish_reason or ("stop" if whole else self._finish_reason)
        for fragment in said.tool_calls or []:
            self._add_fragment(fragment, whole)
        for name in _REASONING_TEXTS:
            if isinstance(thought := getattr(said, name), str):
                self._reasoning[name].append(thought)
        self._details += said.reasoning_details or []
        self._signatures |= said.signatures()
        text = "".join(map(self._add_part, said.content)) if isinstance(said.content, list) else said.content
        text = self._half + (text or said.refusal or "")
        is_cut = "\ud800" <= text[-1:] <= "\udbff" and not self._finish_reason
        text, self._half = (text[:-1], text[-1]) if is_cut else (text, "")
        self._text.append(encodable(text))
        return self._text[-1]

    def response(self) -> ChatResponse:
        if self._finish_reason is None:
            raise ChatError("the stream ended before the reply did; ask again", retryable=True)
        own = ProviderData(self._provider, dict(self._signatures))
        own.message.update({name: encodable("".join(each)) for name, each in self._reasoning.items()})
        if self._details:
            own.message["reasoning_details"] = _joined(self._details)
        calls: dict[str, ToolCall] = {}
        for draft in self._calls:  # without an id of its own, a call could not be answered
            id = draft.id if draft.id and draft.id not in calls else f"call_{uuid4().hex[:24]}"
            calls[id] = ToolCall(id, draft.name, encodable("".join(draft.arguments)))
            if draft.signatures:
                own.calls[id] = draft.signatures
        text, kept = "".join(self._text), own if own.message or own.calls else None
        message = Message("assistant", text, tuple(calls.values()), provider_data=kept)
        return ChatResponse(messages=[message], usage=self._usage, finish_reason=self._finish_reason)

    def _add_part(self, part: _Part) -> str:
        if isinstance(part.thinking, str):
            self._reasoning[_THINKING].append(part.thinking)
        elif part.thinking:
            self._reasoning[_THINKING] += (each.text or "" for each in part.thinking)
        return (part.text if part.type == "text" else part.refusal) or ""

    def _add_fragment(self, fragment: _Call, whole: bool) -> None:
        """Adds a piece of a tool call. Servers may give all calls one index, or repeat the id and name."""
        draft = self._at_index.get(fragment.index)
        if whole or draft is None or (fragment.id and draft.id and fragment.id != draft.id):
            draft = self._at_index[fragment.index] = _Draft()
            self._calls.append(draft)
        called = fragment.function or _Function()
        draft.id = draft.id or fragment.id or ""
        if called.name != draft.name:
            draft.name += called.name or ""
        arguments = called.arguments or ""
        draft.arguments.append(arguments if isinstance(arguments, str) else json.dumps(arguments))
        draft.signatures |= fragment.signatures()


def _joined(details: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Joins the pieces into which a stream cuts a block of reasoning, since its signature covers it whole."""
    joined = []
    for (kind, _), run in groupby(details, lambda each: (each.get("type"), each.get("index"))):
        pieces = list(run)
        if kind not in ("reasoning.text", "reasoning.summary"):
            joined += pieces
            continue
        name = str(kind).removeprefix("reasoning.")
        block = {key: value for each in pieces for key, value in each.items() if value not in (None, "")}
        joined.append(block | {name: encodable("".join(str(each.get(name) or "") for each in pieces))})
    return joined
