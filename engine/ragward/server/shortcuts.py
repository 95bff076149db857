"""The app as `ragward serve` runs it, less the layers that have nothing to add to a request."""

from urllib.parse import quote

from fastapi import FastAPI
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from ragward.server.direct import DirectReads, Read
from ragward.server.endpoints import Endpoint, OperationEndpoint
from ragward.service import telemetry


class Shortcuts:
    """There are none for a trace, or past middleware such as that of a development server."""

    def __init__(self, app: FastAPI) -> None:
        self._app, service = app, app.state.service
        self._endpoints = {
            route.path.format(collection=name): (route.endpoint, name)
            for route in app.routes
            if isinstance(route, Route) and isinstance(route.endpoint, Endpoint) and not app.user_middleware
            for name in service.collections
        }
        reads = {
            quote(path).encode(): Read(endpoint, name)
            for path, (endpoint, name) in self._endpoints.items()
            if isinstance(endpoint, OperationEndpoint) and endpoint.lane is service.lanes["reads"]
        }
        self.reads = DirectReads(service, reads)

    async def __call__(self, request: Scope, receive: Receive, send: Send) -> None:
        handler: ASGIApp = self._app
        if request.get("method") == "POST" and request["path"] in self._endpoints and not telemetry.tracer():
            handler, collection = self._endpoints[request["path"]]
            request["path_params"] = {"collection": collection}
        await handler(request, receive, send)
