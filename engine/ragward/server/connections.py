"""What uvicorn leaves unbounded: the time and size of headers, and the rest of a refused body."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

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

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._start_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self.transport.is_closing() or not (self.cycle is None or self.cycle.response_complete):
            return
        self._header_bytes += len(data) * self._in_headers
        if self._header_bytes > _MAX_HEADER_BYTES:
            self._refuse(Refusal(431, "too_large", f"the headers are over {_MAX_HEADER_BYTES:,} bytes"))
        elif self._timer is None:
            self._start_timer()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._in_headers = True

    def on_headers_complete(self) -> None:
        self._stop_timer()
        self._in_headers, self._header_bytes = False, 0
        super().on_headers_complete()

    def send_400_response(self, msg: str) -> None:
        self._refuse(Refusal(400, "bad_request", "the request is not valid HTTP/1.1"))

    def _start_timer(self) -> None:
        self._timer = self.loop.call_later(self._seconds, self._expire)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _expire(self) -> None:
        if self._in_headers and self._header_bytes and not self.transport.is_closing():
            self._refuse(too_slow(f"the headers must arrive in {self._seconds:g} seconds"))
        self.transport.close()

    def _refuse(self, refusal: Refusal) -> None:
        response = refusal.response()
        response.headers["connection"] = "close"
        headers = [b"%s: %s\r\n" % pair for pair in response.raw_headers]
        self.transport.write(b"".join([STATUS_LINE[refusal.status], *headers, b"\r\n", response.body]))
        self.transport.close()
