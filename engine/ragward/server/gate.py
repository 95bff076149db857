"""Decides whether a request may enter: by its token, and in development by where it comes from."""

import time
from functools import partial
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from ragward.credentials.endpoints import is_loopback
from ragward.server.errors import Refusal
from ragward.server.pools import WorkerPool
from ragward.server.tokens import Claims, Tokens, unverified

_CACHED_TOKENS = 2048
_CACHED_SECONDS = 60  # how long a token outlives the withdrawal of its key
_PROXY_HEADERS = ("forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-real-ip")


class Gate:
    """Turns an Authorization header into the caller's claims. Without one, it gives `anonymous` if set.

    Without `tokens` it believes any token, which is for development.
    Checking a signature can take as long as a search, so verified tokens are cached for a short time.
    """

    def __init__(self, tokens: Tokens | None, pool: WorkerPool, anonymous: Claims | None) -> None:
        self._verify, self._scope_names = (tokens.verify, tokens.scope_names) if tokens else (unverified, {})
        self._pool, self._anonymous = pool, anonymous
        self._cache: dict[tuple[bytes, str | None], Claims] = {}

    async def admit(self, authorization: bytes | None, *any_of: str, resource: str | None = None) -> Claims:
        """Returns the caller's claims. Raises 401 for a bad token, and 403 without any of the permissions.

        A token may also be for `resource`, the URL that is being called.
        """
        claims = self._anonymous if authorization is None else self._cache.get((authorization, resource))
        if claims is None or claims.expires <= time.time():
            claims = await self._verified(authorization or b"", resource)
        if any_of and claims.scopes.isdisjoint(any_of):
            names = (name for each in any_of for name in self._scope_names.get(each, [each]))
            raise Refusal(403, "forbidden", f"this needs a token with the scope {' or '.join(names)}")
        return claims

    async def _verified(self, authorization: bytes, resource: str | None) -> Claims:
        scheme, _, token = authorization.decode("latin-1").partition(" ")
        if scheme.lower() != "bearer":
            raise Refusal(401, "missing_token", "send the header `Authorization: Bearer TOKEN`")
        claims = await self._pool.run(partial(self._verify, token.strip(), resource))
        if len(self._cache) >= _CACHED_TOKENS:
            del self._cache[next(iter(self._cache))]
        until = min(claims.expires, time.time() + _CACHED_SECONDS)
        self._cache[authorization, resource] = claims._replace(expires=until)
        return claims


class LocalOnly:
    """Keeps other machines, proxies and foreign web pages away from a development server."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or _is_local(scope):
            await self._app(scope, receive, send)
        else:
            message = "a development server answers only on loopback, as localhost, and never through a proxy"
            await Refusal(403, "forbidden_host", message).response()(scope, receive, send)


def _is_local(scope: Scope) -> bool:
    headers = Headers(scope=scope)
    if any(name in headers for name in _PROXY_HEADERS):
        return False
    host, peer = headers.get("host", ""), scope.get("client")
    try:
        name = urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return False
    same_origin = headers.get("origin") in (None, f"{scope['scheme']}://{host}")
    return is_loopback(name) and "@" not in host and same_origin and (not peer or is_loopback(peer[0]))
