"""The MCP tools over streamable HTTP, behind the same tokens and limits as the other routes."""

import logging
from contextvars import ContextVar
from typing import Any

from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope

from ragward.integrations.mcp import Caller, mcp_server
from ragward.server.endpoints import Endpoint, Headers
from ragward.server.errors import Refusal, json_response
from ragward.server.mcp_access import McpOptions, ProtectedResource
from ragward.server.service import Service
from ragward.server.tokens import READ, Claims
from ragward.server.tool_options import search_settings, searched_with

_CALLER = "ragward.caller"
_answering = ContextVar("ragward.mcp", default=False)


class McpEndpoint(Endpoint):
    """Serves MCP without sessions, so any process can take any request and nothing outlives a token."""

    def __init__(self, service: Service, options: McpOptions) -> None:
        super().__init__(service, "mcp", READ, "reads")
        for name in list(logging.root.manager.loggerDict):  # a logger does not inherit filters
            if name.startswith(("mcp.server.", "mcp.shared.", mcp_server.__module__)):
                logging.getLogger(name).addFilter(_only_types)
        self._servers = {name: self._server(name, options) for name in service.collections}
        self._resource = ProtectedResource(options, service.tokens) if service.tokens else None

    def _server(self, collection: str, options: McpOptions) -> Server[Any]:
        names = searched_with(collection, options, self.service)
        return mcp_server(self.service.rag, names, _caller, **search_settings(options, self.service))

    async def describe(self, request: Request) -> Response:
        """Answers with the route's protected-resource metadata."""
        if self._resource is None:
            raise Refusal(404, "not_found", "a development server needs no token")
        return json_response(self._resource.metadata(request.scope))

    async def admit(self, request: Scope, headers: Headers) -> Claims:
        if self._resource is None:  # in development, where `LocalOnly` has checked the origin
            return await super().admit(request, headers)
        self._resource.check_origin(headers.get(b"origin"))
        try:
            audience = self._resource.audience(request)
            return await self.service.gate.admit(headers.get(b"authorization"), READ, resource=audience)
        except Refusal as refusal:
            if refusal.status in (401, 403):
                refusal.headers["www-authenticate"] = self._resource.challenge(request, refusal)
            raise

    async def answer(self, claims: Claims, request: Scope, headers: Headers, receive: Receive) -> Response:
        limit, home = self.service.limits.max_body_bytes, self.service.home
        unread = [{"type": "http.request", "body": await self.body(headers, receive, limit).whole()}]
        sent: list[Message] = []

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        async def keep(message: Message) -> None:  # held back, so that a timeout can still be answered
            sent.append(message)

        caller = Caller(
            tenant=claims.tenant,
            principals=claims.principals,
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
            async with self.pool.turn(claims.tenant), manager.run():
                await manager.handle_request({**request, _CALLER: caller}, replay, keep)
        finally:
            _answering.reset(outside)
        if not sent:
            raise Refusal(400, "bad_request", "the connection closed before the answer")
        start, *pieces = sent
        response = Response(b"".join(each.get("body", b"") for each in pieces), start["status"])
        response.raw_headers = list(start.get("headers", []))
        return response


def _only_types(record: logging.LogRecord) -> bool:
    """Replaces each error in a log record by its type, since its message may quote the caller's query."""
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
