"""A chat client for any endpoint that speaks the OpenAI protocol."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from json import JSONDecodeError
from typing import Any, Self
from uuid import uuid4

from pydantic import BaseModel, ValidationError

from ragward.credentials.protocol import CredentialResolver
from ragward.model.checks import check_name
from ragward.model.errors import InvalidInputError
from ragward.tools.chat import (
    TOOL_CHOICES,
    ChatClient,
    ChatOptions,
    ChatResponse,
    ChatUpdate,
    Message,
    Messages,
    ToolCall,
    Usage,
    check_messages,
    check_options,
)
from ragward.tools.errors import ChatError, describe_errors
from ragward.tools.running import Captured, current_cancellation

_OUR_PARAMETERS = {"messages", "tools", "tool_choice", "stream", "n"}


class OpenAIChat(ChatClient):
    """A thread-safe chat client. Each request takes the current tenant's credential `AI:<provider_id>`."""

    def __init__(
        self,
        model: str,
        *,
        base_url: str = "https://api.openai.com/v1",
        credentials: CredentialResolver | None = None,
        provider_id: str = "openai",
        credential_name: str = "default",
        require_api_key: bool = True,
        timeout: float = 120,
        max_retries: int = 2,
    ) -> None:
        from ragward.credentials.openai_client import OpenAIClients

        self.model = check_name("model", model)
        self._clients = OpenAIClients(
            base_url,
            credentials=credentials,
            provider_id=provider_id,
            credential_name=credential_name,
            require_api_key=require_api_key,
            timeout=timeout,
            max_retries=max_retries,
            failure=ChatError,
        )

    def complete(self, messages: Messages, options: ChatOptions | None = None) -> ChatResponse:
        reply = _Reply()
        with self._asking(self._request(messages, options)) as completion:
            reply.add(completion, whole=True)
        return reply.response()

    def stream(
        self, messages: Messages, options: ChatOptions | None = None
    ) -> Generator[ChatUpdate, None, None]:
        streamed = {"stream": True, "stream_options": {"include_usage": True}}
        return Captured().iterate(self._updates(self._request(messages, options) | streamed))

    def close(self) -> None:
        self._clients.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _updates(self, request: dict[str, Any]) -> Generator[ChatUpdate, None, None]:
        reply = _Reply()
        with self._asking(request) as chunks, chunks:
            for chunk in chunks:
                current_cancellation().check()
                if text := reply.add(chunk, whole=False):
                    yield ChatUpdate(text=text)
        yield reply.response().as_update()

    @contextmanager
    def _asking(self, request: dict[str, Any]) -> Iterator[Any]:
        with self._clients.lease() as client:
            try:
                yield self._clients.retrying(lambda: client.chat.completions.create(**request))
            except (JSONDecodeError, UnicodeDecodeError) as error:
                raise ChatError("the endpoint's reply is not JSON; check base_url") from error

    def _request(self, messages: Messages, options: ChatOptions | None) -> dict[str, Any]:
        options = check_options(options)
        if ours := _OUR_PARAMETERS.intersection(options.parameters):
            raise InvalidInputError(f"parameters cannot set {', '.join(sorted(ours))}")
        request: dict[str, Any] = {
            "model": self.model,
            "messages": list(map(_on_the_wire, check_messages(messages))),
            "extra_body": dict(options.parameters),
        }
        if options.tools:
            request["tools"] = [
                _function(name=each.name, description=each.description, parameters=dict(each.schema))
                for each in options.tools
            ]
            if (choice := options.tool_choice) != "auto":
                request["tool_choice"] = choice if choice in TOOL_CHOICES else _function(name=choice)
        return request


def _function(**fields: Any) -> dict[str, Any]:
    return {"type": "function", "function": fields}


def _on_the_wire(message: Message) -> dict[str, Any]:
    wire: dict[str, Any] = {"role": message.role, "content": _encodable(message.content)}
    if message.tool_calls:
        wire["content"] = wire["content"] or None
        wire["tool_calls"] = [
            {"id": call.id, **_function(name=_encodable(call.name), arguments=_encodable(call.arguments))}
            for call in message.tool_calls
        ]
    if message.tool_call_id is not None:
        wire["tool_call_id"] = message.tool_call_id
    return wire


def _encodable(text: str) -> str:
    """Joins the surrogate pairs that a stream split, and replaces a lone surrogate."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


# What we read of a completion or a chunk. The SDK checks none of it.
class _Shape(BaseModel, from_attributes=True, defer_build=True):
    pass


class _Function(_Shape):
    name: str | None = None
    arguments: str | None = None


class _Call(_Shape):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None


class _Said(_Shape):
    content: str | None = None
    refusal: str | None = None
    tool_calls: list[_Call] | None = None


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


class _Reply:
    """Puts a reply together from its pieces. One that was not streamed is a single piece."""

    def __init__(self) -> None:
        self._text: list[str] = []
        self._calls: list[_Draft] = []
        self._at_index: dict[int | None, _Draft] = {}
        self._usage = Usage()
        self._finish_reason: str | None = None

    def add(self, received: object, *, whole: bool) -> str:
        """Adds a completion or a chunk, and returns its text."""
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
        self._text.append(said.content or said.refusal or "")
        return self._text[-1]

    def response(self) -> ChatResponse:
        if self._finish_reason is None:
            raise ChatError("the stream ended before the reply did; ask again", retryable=True)
        calls: dict[str, ToolCall] = {}
        for draft in self._calls:  # without an id of its own, a call could not be answered
            id = draft.id if draft.id and draft.id not in calls else f"call_{uuid4().hex[:24]}"
            calls[id] = ToolCall(id, draft.name, _encodable("".join(draft.arguments)))
        message = Message("assistant", _encodable("".join(self._text)), tuple(calls.values()))
        return ChatResponse(messages=[message], usage=self._usage, finish_reason=self._finish_reason)

    def _add_fragment(self, fragment: _Call, whole: bool) -> None:
        """Adds a piece of a tool call. Servers may give all calls one index, or repeat the id and name."""
        draft = self._at_index.get(fragment.index)
        if whole or draft is None or (fragment.id and draft.id and fragment.id != draft.id):
            draft = self._at_index[fragment.index] = _Draft()
            self._calls.append(draft)
        function = fragment.function or _Function()
        draft.id = draft.id or fragment.id or ""
        if function.name != draft.name:
            draft.name += function.name or ""
        draft.arguments.append(function.arguments or "")
