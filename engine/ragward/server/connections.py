"""What uvicorn leaves open: the time and size of headers, the rest of a refused body, and upgrades."""

import asyncio
from typing import Any

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from ragward.server import wire
from ragward.server.bodies import too_slow
from ragward.server.errors import Refusal

_MAX_HEADER_BYTES = 2**18  # a token may name thousands of principals


class Connection(HttpToolsProtocol):
    """A request whose headers come in one piece, as nearly all do, sets no timer."""

    _timer: asyncio.TimerHandle | None = None
    _in_headers, _header_bytes = True, 0

    def __init__(self, *args: Any, seconds: float, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._seconds = seconds
        self._routes, self.app = self.app, self._answer

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._start_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        if self.pipeline:  # uvicorn tells only the last request, not the one that is being answered
            self._running.disconnected = True
        super().connection_lost(exc)
        self.app = self._routes  # frees the connection now, not at the next collection

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        try:
            self._parse(data)
        except (HttpParserError, HttpParserUpgrade):
            self._refuse(Refusal(400, "bad_request", "the request is not valid HTTP/1.1"))
            return
        self._header_bytes += len(data) * self._in_headers
        is_waiting = self.cycle is None or self.cycle.response_complete
        if self._header_bytes > _MAX_HEADER_BYTES:
            self._refuse(Refusal(431, "too_large", f"the headers are over {_MAX_HEADER_BYTES:,} bytes"))
        elif is_waiting and not (self._timer or self.timeout_keep_alive_task):
            self._start_timer()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._unset_keepalive_if_required()
        self._in_headers = True

    def on_headers_complete(self) -> None:
        self._stop_timer()
        self._in_headers, self._header_bytes = False, 0
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        super().on_message_complete()
        if self.cycle and self.cycle.response_complete:  # the rest of a refused body has come
            self._stop_timer()
            self.timeout_keep_alive_task = self.loop.call_later(
                self.timeout_keep_alive, self.timeout_keep_alive_handler
            )

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._running = cycle
        super()._start_asgi_task(cycle, app)

    def _parse(self, data: bytes) -> None:
        """Java's client offers HTTP/2 by default, and the parser would then drop the request's body."""
        try:
            self.parser.feed_data(data)
        except HttpParserUpgrade as upgrade:
            head = [b"%s %s HTTP/1.1" % (self.parser.get_method(), self.url)]
            head += [b"%s: %s" % pair for pair in self.headers if pair[0] != b"upgrade"]
            self.parser = HttpRequestParser(self)
            self.parser.feed_data(b"\r\n".join([*head, b"", data[upgrade.args[0] :]]))

    def _should_upgrade(self) -> bool:
        return True  # so that uvicorn leaves a request that offers one to `_parse`

    async def _answer(self, request: Any, receive: Any, send: Any) -> None:
        try:
            await self._routes(request, receive, send)
        except asyncio.CancelledError:  # the time for draining is over
            self._refuse(Refusal(503, "shutting_down", "the server stopped before the work was done"))
            self.cycle.disconnected = True

    def _start_timer(self) -> None:
        self._timer = self.loop.call_later(self._seconds, self._expire)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _expire(self) -> None:
        if self._in_headers and self._header_bytes:
            self._refuse(too_slow(f"the headers must arrive in {self._seconds:g} seconds"))
        self.transport.close()

    def _refuse(self, refusal: Refusal) -> None:
        if self.transport.is_closing():
            return
        response = refusal.response()
        response.headers["connection"] = "close"
        self.transport.write(wire.response(b"", response))
        self.transport.close()
