"""A chat client for any endpoint that speaks the OpenAI protocol."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from hashlib import sha256
from json import JSONDecodeError
from typing import Any, Self

from ragward.credentials.protocol import CredentialResolver
from ragward.model.checks import check_name
from ragward.model.errors import InvalidInputError
from ragward.model.identity import framed
from ragward.tools.chat import (
    TOOL_CHOICES,
    ChatClient,
    ChatOptions,
    ChatResponse,
    ChatUpdate,
    check_options,
)
from ragward.tools.errors import ChatError
from ragward.tools.messages import (
    Message,
    Messages,
    check_messages,
    settled,
    without_passages,
    without_private_words,
)
from ragward.tools.openai_wire import Reply, function, on_the_wire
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
        # A digest, since it is stored with conversations. One gateway may lead to several providers' models.
        self._provider = sha256(framed(base_url.rstrip("/"), model)).hexdigest()[:16]

    def complete(self, messages: Messages, options: ChatOptions | None = None) -> ChatResponse:
        reply = Reply(self._provider)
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
        reply = Reply(self._provider)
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
        check_parameters(options.parameters)
        request: dict[str, Any] = {
            "model": self.model,
            "messages": [
                on_the_wire(each, self._provider)
                for each in _without_earlier_passages(check_messages(messages))
            ],
            "extra_body": dict(options.parameters),
        }
        if options.tools:
            request["tools"] = [
                function(name=each.name, description=each.description, parameters=dict(each.schema))
                for each in options.tools
            ]
            if (choice := options.tool_choice) != "auto":
                request["tool_choice"] = choice if choice in TOOL_CHOICES else function(name=choice)
        return request


def check_parameters(parameters: Mapping[str, Any]) -> None:
    if ours := _OUR_PARAMETERS.intersection(parameters):
        raise InvalidInputError(f"parameters cannot set {', '.join(sorted(ours))}")


def _without_earlier_passages(messages: list[Message]) -> Iterator[Message]:
    """Withholds what a loop found in earlier turns, and what may quote it. Only a loop can check access."""
    messages = list(settled(messages))
    asked = max((at for at, each in enumerate(messages) if each.role == "user"), default=0)
    for at, each in enumerate(messages):
        if at < asked and each.retrieval:
            yield without_passages(each, each.retrieval)
        else:
            yield without_private_words(each) if at < asked and each.seen else each
