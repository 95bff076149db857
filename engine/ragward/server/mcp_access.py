"""What MCP asks of an HTTP server: a check of `Origin`, and directions to a token (RFC 9728)."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from starlette.types import Scope

from ragward.credentials.endpoints import check_http_url
from ragward.model.checks import check_list, check_name, show
from ragward.model.errors import InvalidInputError
from ragward.server.errors import Refusal
from ragward.server.tokens import READ, Tokens
from ragward.server.tool_options import ToolOptions

_ROUTE = "/v1/collections/{collection}/mcp"
METADATA_ROUTE = f"/.well-known/oauth-protected-resource{_ROUTE}"

_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://([\w.-]+|\[[0-9a-f:.]+\])(:\d{1,5})?", re.ASCII | re.IGNORECASE)
_DEFAULT_PORT = re.compile(r"(https://.*):443|(http://.*):80")
_SCOPE = re.compile(r"[!#-\[\]-~]+")  # RFC 6749's scope-token, which needs no escape in a header


@dataclass(frozen=True, kw_only=True)
class McpOptions(ToolOptions):
    """The settings of the `mcp` routes.

    `public_url` is the app's address as clients write it. A request with an `Origin` must come from that
    address or one of `origins`. Clients are told to ask `authorization_servers` for `scopes`, which default
    to the only issuer and the read scope.
    """

    public_url: str | None = None
    origins: Sequence[str] = ()
    authorization_servers: Sequence[str] = ()
    scopes: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.public_url is not None:
            _check_url("the public URL", self.public_url)
        for server in check_list("authorization_servers", self.authorization_servers):
            _check_url("an authorization server", server)
        for origin in check_list("origins", self.origins):
            if not _ORIGIN.fullmatch(check_name("an origin", origin)):
                raise InvalidInputError(f"an origin must look like https://host[:port], not {show(origin)}")
        for scope in check_list("scopes", self.scopes):
            if not _SCOPE.fullmatch(check_name("a scope", scope)):
                raise InvalidInputError(f"the scope {show(scope)} must be ASCII with no space or quote")


class ProtectedResource:
    """Says who may call the `mcp` routes, and how to get a token for them."""

    def __init__(self, options: McpOptions, tokens: Tokens) -> None:
        self._base, origins = None, list(options.origins)
        if options.public_url and (origin := _ORIGIN.match(options.public_url)):
            self._base = _canonical(origin[0]) + options.public_url[origin.end() :].rstrip("/")
            origins.append(origin[0])
        self._origins = {_canonical(each).encode() for each in origins}
        # Several issuers are usually the operator's customers, and this is published without a token.
        only_issuer = tokens.issuers if len(tokens.issuers) == 1 else []
        self._servers = list(options.authorization_servers or filter(_ORIGIN.match, only_issuer))
        self._scopes = list(options.scopes or filter(_SCOPE.fullmatch, tokens.scope_names[READ][:1]))

    def check_origin(self, origin: bytes | None) -> None:
        """Refuses a foreign page. A match with `Host` proves nothing, since DNS rebinding controls both."""
        if origin is not None and origin.lower() not in self._origins:
            message = "this Origin may not call the MCP tools; the server's --mcp-origin lists those that may"
            raise Refusal(403, "forbidden_origin", message)

    def audience(self, request: Scope) -> str | None:
        """Returns the route's URL, if the operator has stated it. `Host` never makes an audience."""
        return self._base and self._base + _path(_ROUTE, request)

    def metadata(self, request: Scope) -> dict[str, Any]:
        """Describes the route of any collection, so as not to tell which are served."""
        described = {
            "resource": self._base_of(request) + _path(_ROUTE, request),
            "authorization_servers": self._servers,
            "scopes_supported": self._scopes,
            "bearer_methods_supported": ["header"],
        }
        return {name: value for name, value in described.items() if value}

    def challenge(self, request: Scope, refusal: Refusal) -> str:
        """Returns the `WWW-Authenticate` header for a token that is missing, refused or lacks the scope."""
        parameters = {
            "error": {"invalid_token": "invalid_token", "forbidden": "insufficient_scope"}.get(refusal.code),
            "resource_metadata": self._base_of(request) + _path(METADATA_ROUTE, request),
            "scope": " ".join(self._scopes),
        }
        return "Bearer " + ", ".join(f'{name}="{value}"' for name, value in parameters.items() if value)

    def _base_of(self, request: Scope) -> str:
        if self._base:
            return self._base
        host = dict(request["headers"]).get(b"host", b"").decode("latin-1")
        if not _ORIGIN.fullmatch(origin := f"{request['scheme']}://{host}"):
            raise Refusal(400, "bad_request", "the Host header is missing or malformed")
        return origin + quote(request.get("root_path", ""))


def _check_url(what: str, url: object) -> None:
    try:
        check_http_url(what, url, require_api_key=True)
    except InvalidInputError:
        raise InvalidInputError(f"{what} must be https://host[:port][/path], or http on loopback") from None


def _canonical(origin: str) -> str:
    """Returns the origin as a browser writes it."""
    match = _DEFAULT_PORT.fullmatch(origin := origin.lower())
    return (match[1] or match[2]) if match else origin


def _path(route: str, request: Scope) -> str:
    return route.format(collection=quote(request["path_params"]["collection"], safe=""))
