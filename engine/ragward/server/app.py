"""Builds the ASGI app from its routes."""

from collections.abc import Collection
from functools import cache
from typing import Any

from fastapi import FastAPI, Request
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.routing import Route

from ragward.embedders.protocol import Reranker
from ragward.model.checks import check_list, check_name, show
from ragward.model.context import context
from ragward.model.errors import InvalidInputError
from ragward.server import openapi, prometheus
from ragward.server.answering import AnswerEndpoint, AnswerOptions
from ragward.server.endpoints import Endpoint, OperationEndpoint
from ragward.server.errors import Refusal, refusal_of
from ragward.server.gate import LocalOnly
from ragward.server.inspector import inspector_routes
from ragward.server.limits import Limits
from ragward.server.mcp import McpEndpoint
from ragward.server.mcp_access import METADATA_ROUTE, McpOptions
from ragward.server.parameters import has_free_text
from ragward.server.request_ids import RequestIds
from ragward.server.routes import ROUTES, method_of
from ragward.server.service import Service
from ragward.server.tokens import Tokens
from ragward.service.rag import Rag
from ragward.service.tenant import TenantRag


def create_app(
    rag: Rag,
    collections: Collection[str],
    *,
    tokens: Tokens | None = None,
    dev: bool = False,
    limits: Limits | None = None,
    reranker: Reranker | None = None,
    mcp: McpOptions | None = None,
    answers: AnswerOptions | None = None,
    tenant: str = "default",
    region: str | None = None,
    environment: str | None = None,
    ocr: str = "",
) -> FastAPI:
    """Returns an ASGI app that serves these collections, to run or to mount. The caller closes `rag`.

    It needs `tokens`, or `dev=True`, which accepts any token and answers only on loopback. The credentials
    of `tenant` warm the app and check its store. In development, a request without a token acts for it.
    `ocr` names the languages to recognise in uploaded scans, such as "eng+deu". `answers` has the chat model.
    """
    if not isinstance(rag, Rag) or not isinstance(limits, Limits | None):
        raise InvalidInputError("rag must be a Rag, and limits a Limits")
    if not isinstance(mcp, McpOptions | None):
        raise InvalidInputError("mcp must be an McpOptions")
    if isinstance(rag, TenantRag):
        raise InvalidInputError(
            "a handle from `rag.tenant` would serve its tenant to every token; pass the Rag"
        )
    if not ((isinstance(tokens, Tokens) and dev is False) or (tokens is None and dev is True)):
        raise InvalidInputError("give either tokens=Tokens(...), or dev=True for development on loopback")
    with context(tenant, region, environment) as home:
        service = Service(rag, reranker, _checked_names(collections), tokens, limits or Limits(), home, ocr)
    prometheus.start_recording()

    app = FastAPI(
        lifespan=service.lifespan,
        docs_url=None,  # these two pages load scripts from elsewhere
        redoc_url=None,
        openapi_url=None,
        redirect_slashes=False,
        exception_handlers={HTTPException: _no_route, Refusal: _refused},
        telemetry={
            "logs": False,  # its logs quote error messages
            "metrics": False,
            "operation_spans": False,
            "exclude": lambda request: has_free_text(request.get("query_string", b"")),  # spans show it
        },
    )
    app.state.service = service
    app.openapi = cache(openapi.document)  # type: ignore[method-assign]
    if dev:
        app.add_middleware(LocalOnly)
    app.add_middleware(RequestIds)  # outermost, so that every reply has one
    tools = McpEndpoint(service, mcp or McpOptions())
    endpoints: list[Endpoint] = [tools, AnswerEndpoint(service, answers)]
    app.router.routes += [
        *(
            Route(path, OperationEndpoint(service, each), methods=[method_of(each)])
            for path, each in ROUTES.items()
        ),
        *(Route(f"/v1/collections/{{collection}}/{each.name}", each, methods=["POST"]) for each in endpoints),
        Route(METADATA_ROUTE, tools.describe),
        *inspector_routes(service),
    ]
    _add_pages(app, service)
    return app


def _add_pages(app: FastAPI, service: Service) -> None:
    @app.get("/v1/collections")
    async def collections(request: Request) -> Response:
        await service.gate.admit(dict(request.scope["headers"]).get(b"authorization"))
        return JSONResponse({"collections": service.collections})

    @app.api_route("/healthz", methods=["GET", "HEAD"])
    async def health() -> Response:
        return JSONResponse({"status": "alive"})

    @app.api_route("/readyz", methods=["GET", "HEAD"])
    async def readiness() -> Response:
        try:
            await service.check_ready()
        except Exception as error:
            return Refusal(503, "not_ready", f"not ready: {refusal_of(error).code}").response()
        return JSONResponse({"status": "ready"})

    @app.get("/metrics")
    def metrics() -> Response:
        return Response(prometheus.exposition(), media_type=prometheus.MEDIA_TYPE)

    @app.get("/openapi.json")
    def description() -> Response:
        return JSONResponse(app.openapi())

    @app.get("/")
    async def home() -> Response:
        return RedirectResponse("inspector")


def _checked_names(collections: object) -> list[str]:
    names = [check_name("a collection", name) for name in check_list("collections", collections)]
    if not names:
        raise InvalidInputError("name at least one collection to serve")
    for name in names:
        if "/" in name or name in (".", ".."):
            raise InvalidInputError(f"collection {show(name)} cannot be one segment of a URL's path")
    return list(dict.fromkeys(names))


async def _no_route(_: Request, error: Any) -> Response:
    code = "method_not_allowed" if error.status_code == 405 else "not_found"
    response = Refusal(error.status_code, code, f"{error.detail}; /openapi.json lists the routes").response()
    response.headers.update(error.headers or {})
    return response


async def _refused(_: Request, refusal: Refusal) -> Response:
    return refusal.response()
