"""The route that answers a question with the operator's chat model, as server-sent events.

An answer runs on a thread of its own pool, where it mostly waits for the model. Only its searches and
fetches go to the threads that serve reads.
"""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Any, cast

from pydantic_core import to_json
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ragward.model.answers import Citation, ServedAnswer
from ragward.model.checks import check_string
from ragward.model.context import CancellationToken
from ragward.model.errors import InvalidInputError, OperationCancelledError
from ragward.server.endpoints import JSON, Endpoint, Headers, require_media_type
from ragward.server.errors import Refusal, refusal_of
from ragward.server.operations import without_path
from ragward.server.parameters import parse_query
from ragward.server.schemas import AnswerBody, Parser
from ragward.server.service import Service
from ragward.server.tokens import READ, Claims
from ragward.server.tool_options import ToolOptions, search_settings, searched_with
from ragward.service.rag import Rag
from ragward.tools import (
    INSTRUCTIONS,
    Answer,
    Assistant,
    ChatClient,
    cancellable,
    dump_messages,
    read_tool,
    ref_of,
    search_tool,
)
from ragward.tools.openai_wire import encodable

EVENTS = "text/event-stream"

# A client that has left looks like one that has only finished sending, until a write to it fails.
_HEARTBEAT, _HEARTBEAT_SECONDS = b":\n\n", 1.0
_HEADERS = {"content-type": EVENTS, "cache-control": "no-store", "x-accel-buffering": "no"}


@dataclass(frozen=True)
class AnswerOptions(ToolOptions):
    """The operator's chat model, and settings of `Assistant` and `search_tool`. No request changes one."""

    chat: ChatClient
    _: KW_ONLY
    instructions: str = INSTRUCTIONS
    parameters: Mapping[str, Any] = field(default_factory=dict)
    max_history_characters: int = 16_000
    max_rounds: int = 8


class AnswerEndpoint(Endpoint):
    """Keeps no conversation and has no tool that acts, so a client's history can neither open nor approve."""

    def __init__(self, service: Service, options: AnswerOptions | None) -> None:
        super().__init__(service, "answer", READ, "reads")
        self._options, self._parse = options, Parser(AnswerBody)
        if not isinstance(options, AnswerOptions | None):
            raise InvalidInputError("answers must be an AnswerOptions")
        if options:  # so that a bad setting stops the start
            self._assistant(options, service.rag, service.collections[0], principals=lambda _: [])

    async def answer(self, claims: Claims, request: Scope, headers: Headers, receive: Receive) -> Response:
        if self._options is None:
            raise Refusal(404, "no_chat_model", "this server has no chat model; start it with --answer-url")
        parse_query(request["query_string"], ())
        require_media_type(headers, JSON)
        body = await self.body(headers, receive, self.service.limits.max_body_bytes).whole()
        rag = cast(Rag, _PooledReads(self.service, claims.tenant))
        start = partial(self._events, self._options, rag, request["path_params"]["collection"], claims, body)
        stream = _EventStream(self.service, claims.tenant, start)
        await stream.started()
        return stream

    def _events(
        self, options: AnswerOptions, rag: Rag, collection: str, claims: Claims, body: bytes
    ) -> Iterator[bytes]:
        """Raises at once if the request is bad. The events come as they are asked for."""
        asked = self._parse(body)
        question = check_string("question", asked["question"], rag.options.max_query_characters)
        scope = {"principals": claims.principals, "where": asked.get("where")}
        updates = self._assistant(options, rag, collection, **scope).stream(
            question, asked.get("history", [])
        )

        def events() -> Iterator[bytes]:
            with closing(updates):
                for update in updates:
                    if update.text:
                        yield _event("text", {"text": encodable(update.text)})
                    if update.answer:
                        yield _event("answer", _served(update.answer))

        return events()

    def _assistant(self, options: AnswerOptions, rag: Rag, collection: str, **scope: Any) -> Assistant:
        names = searched_with(collection, options, self.service)
        search = search_tool(rag, names, **scope, **search_settings(options, self.service), ref_of=ref_of)
        return Assistant(
            options.chat,
            [search, read_tool(rag, names, **scope)],
            instructions=options.instructions,
            parameters=options.parameters,
            max_history_characters=options.max_history_characters,
            max_rounds=options.max_rounds,
        )


class _PooledReads:
    """What the tools need of a `Rag`. Each call counts as a read, and blocks an answer's thread."""

    def __init__(self, service: Service, tenant: str) -> None:
        self._service, self._tenant, self._loop = service, tenant, asyncio.get_running_loop()
        self.options = service.rag.options
        self.search, self.get = partial(self._call, service.rag.search), partial(self._call, service.rag.get)

    def _call(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        pool = self._service.pools["reads"]

        def work() -> Any:
            with self._service.acting_for(self._tenant):
                return method(*args, **kwargs)

        async def in_slot() -> Any:
            with pool.slot(self._tenant):
                return await pool.run(work, self._tenant)

        # The pool has its own deadline. This one is for an event loop that has stopped.
        return asyncio.run_coroutine_threadsafe(in_slot(), self._loop).result(
            self._service.limits.answer_seconds
        )


class _EventStream(Response):
    """Sends the events that a thread makes. The answer keeps its slot until that thread is free again."""

    def __init__(self, service: Service, tenant: str, start: Callable[[], Iterator[bytes]]) -> None:
        super().__init__(headers=_HEADERS)
        del self.headers["content-length"]
        self._service, self._tenant, self._start = service, tenant, start
        self._loop, self._token = asyncio.get_running_loop(), CancellationToken()
        self._queue = asyncio.Queue[bytes | Refusal | None]()  # None ends it
        self._task = asyncio.create_task(self._produce())

    async def started(self) -> None:
        """Returns once the request has been checked, or raises its refusal."""
        try:
            first = await self._queue.get()
        except asyncio.CancelledError:
            self._task.cancel()
            raise
        if isinstance(first, Refusal):
            raise first

    async def __call__(self, request: Scope, receive: Receive, send: Send) -> None:
        watching = asyncio.create_task(self._stop_on_disconnect(receive))
        try:
            with suppress(OSError):  # how some ASGI servers say that the client has left
                await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
                while (event := await self._next()) is not None:
                    await send({"type": "http.response.body", "body": event, "more_body": True})
                await send({"type": "http.response.body"})
            self._token.cancel()
            await self._task
        finally:
            watching.cancel()
            self._task.cancel()

    async def _next(self) -> bytes | None:
        try:
            async with asyncio.timeout(_HEARTBEAT_SECONDS):
                event = await self._queue.get()
        except TimeoutError:
            return _HEARTBEAT
        return _event("error", {"error": event.described()}) if isinstance(event, Refusal) else event

    async def _stop_on_disconnect(self, receive: Receive) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        self._token.cancel()

    async def _produce(self) -> None:
        pool = self._service.pools["answers"]
        try:
            with pool.slot(self._tenant):
                await pool.run(self._work, self._tenant)
        except Exception as error:
            if not (isinstance(error, OperationCancelledError) and self._token.cancelled):
                self._queue.put_nowait(refusal_of(error))
        finally:
            self._queue.put_nowait(None)

    def _work(self) -> None:
        with self._service.acting_for(self._tenant), cancellable() as self._token:
            events = self._start()
            self._loop.call_soon_threadsafe(self._queue.put_nowait, _HEARTBEAT)
            for event in events:
                self._loop.call_soon_threadsafe(self._queue.put_nowait, event)


def _event(name: str, data: object) -> bytes:
    """JSON has no raw line break, so no text can end an event or begin another."""
    return b"event: %s\ndata: %s\n\n" % (name.encode(), to_json(data, inf_nan_mode="null"))


def _served(answer: Answer) -> ServedAnswer:
    def shown(citation: Citation) -> Citation:
        return replace(citation, hit=citation.hit and without_path(citation.hit))

    return ServedAnswer(
        text=answer.text,
        citations=list(map(shown, answer.citations)),
        unresolved=answer.unresolved,
        searched=answer.searched,
        relevant=answer.relevant,
        finish_reason=answer.finish_reason,
        usage=answer.usage._asdict(),
        history=dump_messages(answer.history),
    )
