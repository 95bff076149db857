"""From a request's headers to an identity with the scope that it needs."""

import time
from collections.abc import Callable
from threading import Lock
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from ragward.credentials.endpoints import is_loopback
from ragward.server.errors import Refusal
from ragward.server.lanes import Lane
from ragward.server.tokens import Identity

_REMEMBERED_TOKENS = 2048
_REMEMBERED_SECONDS = 60  # how long a token outlives the withdrawal of its key


class Gate:
    """A signature can take as long as a search, so a verified token is remembered for a while."""

    def __init__(self, verify: Callable[[str], Identity], lane: Lane, anonymous: Identity | None) -> None:
        self._verify, self._lane, self._anonymous = verify, lane, anonymous
        self._verified: dict[bytes | None, Identity] = {}
        self._lock = Lock()

    async def admit(self, authorization: bytes | None, scope: str | None) -> Identity:
        return _holding(scope, self.known(authorization) or await self._lane.run(self._check(authorization)))

    def admit_here(self, authorization: bytes | None, scope: str) -> Identity:
        """For a thread other than the loop's. It may raise `Busy`."""
        return _holding(scope, self.known(authorization) or self._lane.run_here(self._check(authorization)))

    def known(self, authorization: bytes | None) -> Identity | None:
        identity = self._anonymous if authorization is None else self._verified.get(authorization)
        return identity if identity and identity.expires > time.time() else None

    def _check(self, authorization: bytes | None) -> Callable[[], Identity]:
        """The slow part, for a lane. A request with no token waits for none."""
        scheme, _, token = (authorization or b"").decode("latin-1").partition(" ")
        if scheme.lower() != "bearer":
            raise Refusal(401, "missing_token", "send the header `Authorization: Bearer TOKEN`")
        return lambda: self._remember(authorization, self._verify(token.strip()))

    def _remember(self, authorization: bytes | None, identity: Identity) -> Identity:
        until = min(identity.expires, time.time() + _REMEMBERED_SECONDS)
        with self._lock:
            if len(self._verified) >= _REMEMBERED_TOKENS:
                del self._verified[next(iter(self._verified))]
            self._verified[authorization] = identity._replace(expires=until)
        return identity


def _holding(scope: str | None, identity: Identity) -> Identity:
    if scope and scope not in identity.scopes:
        raise Refusal(403, "forbidden", f"this needs a token with the scope {scope}")
    return identity


class LocalOnly:
    """Guards a development server, which any page in a browser on this machine could otherwise call."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or _is_local(scope):
            await self._app(scope, receive, send)
        else:
            message = "a development server answers only on loopback, as localhost or by its address"
            await Refusal(403, "forbidden_host", message).response()(scope, receive, send)


def _is_local(scope: Scope) -> bool:
    headers = Headers(scope=scope)
    host, peer = headers.get("host", ""), scope.get("client")
    try:
        name = urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return False
    same_origin = headers.get("origin") in (None, f"{scope['scheme']}://{host}")
    return is_loopback(name) and "@" not in host and same_origin and (not peer or is_loopback(peer[0]))
