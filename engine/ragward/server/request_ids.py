"""Gives each request an id, which its reply, its log lines and its audit events repeat."""

import logging
import os
from time import perf_counter

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ragward.model.acting import Actor, ambient_actor

HEADER = "x-request-id"

access_log = logging.getLogger("ragward.server.access")


def new_request_id() -> str:
    return os.urandom(16).hex()


def name_subject(subject: str | None) -> None:
    """Says who makes the current request, for the rest of it."""
    ambient_actor.set(Actor(subject, ambient_actor.get().request_id))


class RequestIds:
    """Middleware. It ignores a caller's own id, with which one request could pose as another."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, request: Scope, receive: Receive, send: Send) -> None:
        if request["type"] != "http":
            return await self._app(request, receive, send)
        id, started = new_request_id(), perf_counter()

        async def send_with_id(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), (HEADER.encode(), id.encode())]
                route, seconds = _route(request), perf_counter() - started
                access_log.info("request %s: %s %d in %.4f s", id, route, message["status"], seconds)
            await send(message)

        outside = ambient_actor.set(Actor(None, id))
        try:
            await self._app(request, receive, send_with_id)
        finally:
            ambient_actor.reset(outside)


def _route(request: Scope) -> str:
    """Returns a name that the server chose, since the path that a caller wrote may hold anything."""
    endpoint, route = request.get("endpoint"), request.get("route")
    return getattr(endpoint, "name", "") or getattr(route, "path", "") or getattr(endpoint, "__name__", "-")
