"""Serves the page, and the two calls that only the page makes."""

from base64 import b64encode
from hashlib import sha256
from html import escape
from importlib.resources import files
from string import Template

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from ragward.server.endpoints import OperationEndpoint
from ragward.server.errors import json_response
from ragward.server.inspector.inspecting import INSPECT
from ragward.server.service import Service
from ragward.server.tokens import ADMIN

_SCRIPTS = ("text.js", "asking.js", "showing.js", "form.js")  # each uses only those before it
_SPARE_SECONDS = 5  # so that the server's own timeout arrives before the page gives up


def inspector_routes(service: Service) -> list[Route]:
    html, policy = _page(service)

    async def inspector(_: Request) -> Response:
        return HTMLResponse(html, headers={"content-security-policy": policy})

    async def caller(request: Request) -> Response:
        """Tells a token's holder what the server makes of it, and what there is to search."""
        claims = await service.gate.admit(dict(request.scope["headers"]).get(b"authorization"))
        who = {"tenant": claims.tenant, "subject": claims.subject, "principals": claims.principals}
        offer = {"collections": service.collections, "reranks": service.reranker is not None}
        response = json_response(who | {"is_admin": ADMIN in claims.scopes} | offer)
        response.headers["cache-control"] = "no-store"
        return response

    return [
        Route("/inspector", inspector),
        Route("/inspector/caller", caller),
        Route("/inspector/{collection}", OperationEndpoint(service, INSPECT), methods=["POST"]),
    ]


def _page(service: Service) -> tuple[str, str]:
    """Returns the page, and a content security policy that allows only its own style and script."""
    style, script = _read("page.css"), "\n".join(['"use strict";', *map(_read, _SCRIPTS)])
    settings = f'data-seconds="{service.limits.work_seconds + _SPARE_SECONDS}"'
    if service.tokens is None:
        settings += f' data-dev-tenant="{escape(service.home.tenant)}"'
    policy = (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; connect-src 'self'; "
        "img-src data:; form-action 'none'; base-uri 'none'; frame-ancestors 'none'"
    )
    return Template(_read("page.html")).substitute(style=style, script=script, settings=settings), policy


def _read(name: str) -> str:
    return files("ragward.server.inspector").joinpath(name).read_text("utf-8")


def _digest(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"
