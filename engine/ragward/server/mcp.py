"""The MCP tools over streamable HTTP, behind the same tokens and limits as the other routes."""

import asyncio
import logging
from contextvars import ContextVar
from typing import Any

from mcp.server.context import ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Message, Receive, Scope, Send

from ragward.integrations.mcp import Caller, mcp_server
from ragward.server.endpoints import Endpoint
from ragward.server.service import Service
from ragward.server.tokens import READ, Identity
from ragward.server.wire import Headers

_CALLER = "ragward.caller"
_answering = ContextVar("ragward.mcp", default=False)


class McpEndpoint(Endpoint):
    """Stateless: any worker can take any request, and no session outlives the token that opened it."""

    def __init__(self, service: Service) -> None:
        super().__init__(service, "mcp", READ, "reads")
        for name in list(logging.root.manager.loggerDict):  # a logger does not inherit filters
            if name.startswith(("mcp.server.", "mcp.shared.", mcp_server.__module__)):
                logging.getLogger(name).addFilter(_only_types)
        self._servers = {name: mcp_server(service.rag, name, _caller) for name in service.collections}

    async def answer(
        self, identity: Identity, request: Scope, headers: Headers, receive: Receive, send: Send
    ) -> int:
        limit, home = self.service.limits.max_body_bytes, self.service.home
        unread = [{"type": "http.request", "body": await self.body(headers, receive, limit).whole()}]
        answer: list[Message] = []

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        async def keep(message: Message) -> None:  # so that a timeout can still be answered
            answer.append(message)

        caller = Caller(
            tenant=identity.tenant,
            principals=identity.principals,
            region=home.region,
            environment=home.environment,
        )
        # A manager holds nothing but a task group. One for each request works without a lifespan.
        manager = StreamableHTTPSessionManager(
            self._servers[request["path_params"]["collection"]],
            json_response=True,
            stateless=True,
            max_request_body_size=limit,
        )
        outside = _answering.set(True)
        try:
            async with asyncio.timeout(self.lane.seconds), manager.run():
                await manager.handle_request({**request, _CALLER: caller}, replay, keep)
        except TimeoutError:
            raise self.lane.timed_out() from None
        finally:
            _answering.reset(outside)
        for message in answer:
            await send(message)
        return int(answer[0]["status"]) if answer else 400  # the client has left


def _only_types(record: logging.LogRecord) -> bool:
    """A service's log is read by others than the caller, whose query an error's message may quote."""
    if _answering.get():
        if isinstance(arguments := record.args, tuple):
            record.args = tuple(
                type(each).__name__ if isinstance(each, Exception) else each for each in arguments
            )
        if record.exc_info:
            record.msg, record.exc_info = f"{record.msg}: {type(record.exc_info[1]).__name__}", None
    return True


def _caller(asked: ServerRequestContext[Any, Any]) -> Caller:
    request: Any = asked.request
    caller: Caller = request.scope[_CALLER]
    return caller
