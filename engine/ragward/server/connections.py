"""Adds to uvicorn's HTTP/1.1 protocol the limits on a connection, and an orderly end to it.

This is the only module that relies on the internals of that protocol. A request's *head* is its request line
and headers, and a *cycle* is uvicorn's record of one request and its answer.
"""

import asyncio
from collections.abc import Callable, Sized
from typing import Any

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from ragward.server.bodies import too_slow
from ragward.server.errors import Refusal
from ragward.server.request_ids import HEADER, access_log, new_request_id

_MAX_HEAD_BYTES = 2**18  # a token may name thousands of principals
_PIECE_BYTES = 2**12


class Connection(HttpToolsProtocol):
    """One client's connection. The client has `seconds` to send a head, and to take more of an answer.

    When the input ends or breaks, the requests that arrived whole are still answered, in order. Only then is
    the rest refused, and the connection closed.
    """

    def __init__(self, *args: Any, seconds: float, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._routes, self.app = self.app, self._answer
        self._read_timer, self._write_timer = _Timer(self.loop, seconds), _Timer(self.loop, seconds)
        self._current: RequestResponseCycle | None = None  # `self.cycle` may be a later, pipelined one
        self._in_head = False
        self._head_bytes = self._piece_bytes = 0
        self._is_ending = self._saw_eof = False
        self._last_refusal: Refusal | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self.flow = _PipelineFlowControl(transport, self.pipeline)
        transport.set_write_buffer_limits(0)  # any byte that the socket does not take calls `pause_writing`
        self._read_timer.start(self._read_timed_out)

    def connection_lost(self, exc: Exception | None) -> None:
        self._read_timer.stop()
        self._write_timer.stop()
        self._disconnect_current()  # uvicorn tells only the last of the pipelined requests
        super().connection_lost(exc)
        self.app = self._routes  # breaks a reference cycle, so that the connection is freed now

    # Reading

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        rest = memoryview(data)
        while rest and not self._is_ending:
            size = min(_PIECE_BYTES, _MAX_HEAD_BYTES - self._head_bytes)
            self._take_piece(rest[:size])
            rest = rest[size:]
        if self._is_idle() and not self.timeout_keep_alive_task:
            self._read_timer.start(self._read_timed_out)

    def eof_received(self) -> bool:  # type: ignore[override]
        """Keeps the connection open for writing, since a client that half-closes still awaits its answers."""
        self._saw_eof = True
        is_cut_short = self._in_head or (self.cycle and self.cycle.more_body)
        self._end(_bad_request("the connection closed before the request ended") if is_cut_short else None)
        return True

    def _take_piece(self, piece: memoryview) -> None:
        """Parses a piece, and counts the bytes since the last head or body byte, which bounds trailers too.

        The parser gives no offsets, so a head that begins inside a piece is charged for all of it.
        """
        self._piece_bytes = len(piece)
        self._head_bytes += len(piece)
        try:
            self._parse(piece)
        except (HttpParserError, HttpParserUpgrade):
            self._end(_bad_request("the request is not valid HTTP/1.1"))
        if self._head_bytes >= _MAX_HEAD_BYTES:
            self._end(Refusal(431, "too_large", f"the headers are over {_MAX_HEAD_BYTES:,} bytes"))

    def _parse(self, piece: memoryview) -> None:
        """Feeds the parser. A request that offers an upgrade is parsed again, without the offer.

        Java's client offers HTTP/2 by default, and the parser would drop the body of such a request.
        """
        try:
            self.parser.feed_data(piece)
        except HttpParserUpgrade as upgrade:
            version = self.parser.get_http_version().encode()
            head = [b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, version)]
            head += [b"%s: %s" % pair for pair in self.headers if pair[0] != b"upgrade"]
            self.parser = HttpRequestParser(self)
            self.parser.feed_data(b"\r\n".join([*head, b"", b""]))
            self._parse(piece[upgrade.args[0] :])

    def _should_upgrade(self) -> bool:
        return True  # so that uvicorn leaves a request that offers one to `_parse`

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._unset_keepalive_if_required()
        self._in_head, self._head_bytes = True, self._piece_bytes

    def on_headers_complete(self) -> None:
        self._read_timer.stop()
        self._in_head, self._head_bytes = False, 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()
        if self.cycle and self.cycle.response_complete:  # the rest of a refused body has come
            self.cycle.more_body = False
            self._read_timer.stop()
            self.timeout_keep_alive_task = self.loop.call_later(
                self.timeout_keep_alive, self.timeout_keep_alive_handler
            )

    def _read_timed_out(self) -> None:
        if self._in_head:
            self._end(too_slow(f"the headers must arrive in {self._read_timer.seconds:g} seconds"))
        else:
            self.transport.close()

    # Answering

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._current = cycle
        super()._start_asgi_task(cycle, app)

    async def _answer(self, request: Any, receive: Any, send: Any) -> None:
        try:
            await self._routes(request, receive, send)
        except asyncio.CancelledError:  # the time for draining is over
            self._refuse(Refusal(503, "shutting_down", "the server stopped before the work was done"))
            self.transport.close()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self._is_ending:
            self._close_once_answered()
        elif self._in_head and self._is_idle():
            self._read_timer.start(self._read_timed_out)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._watch_writing()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._write_timer.stop()

    def _watch_writing(self) -> None:
        """Drops the connection unless the client takes some of what is unsent in time."""
        unsent = self.transport.get_write_buffer_size()

        def check() -> None:
            if self.transport.get_write_buffer_size() < unsent:
                self._watch_writing()
            else:
                self.transport.abort()

        self._write_timer.start(check)

    def _is_idle(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    # Ending

    def _end(self, refusal: Refusal | None) -> None:
        """Takes no more requests. The first refusal, if any, is sent after the answers that are due."""
        if not self._is_ending:
            self._is_ending, self._last_refusal = True, refusal
        self._close_once_answered()

    def _close_once_answered(self) -> None:
        current = self._current
        is_at_work = current and not (current.response_complete or current.more_body)
        if is_at_work or self.transport.is_closing():
            return
        if self._last_refusal:
            self._refuse(self._last_refusal)
            self._last_refusal = None
        if self._saw_eof:
            self.transport.close()
        else:  # closing with input unread would reset the connection, and the client might lose its answers
            self.transport.write_eof()
            self.flow.resume_reading()
            self._read_timer.stop()
            self._read_timer.start(self.transport.close)

    def _refuse(self, refusal: Refusal) -> None:
        """Writes a last answer, unless the request that it concerns already has one."""
        current = self._current
        is_unfinished = current and (current.more_body or not current.response_complete)
        has_answer = current and is_unfinished and (current.response_started or current.disconnected)
        self._disconnect_current()
        if has_answer or self.transport.is_closing():
            return
        response = refusal.response()
        id = new_request_id()
        response.headers.update({"connection": "close", HEADER: id})
        access_log.info("request %s: %s %d", id, refusal.code, refusal.status)
        headers = b"".join(b"%s: %s\r\n" % pair for pair in response.raw_headers)
        self.transport.write(STATUS_LINE[refusal.status] + headers + b"\r\n" + response.body)

    def _disconnect_current(self) -> None:
        """Makes the app stop waiting for the current request's body, and drops what it sends for it."""
        if self._current and not self._current.response_complete:
            self._current.disconnected, self._current.waiting_for_100_continue = True, False
            self._current.message_event.set()


class _PipelineFlowControl(FlowControl):
    """Reads no further while pipelined requests wait, since uvicorn would queue them without bound."""

    def __init__(self, transport: asyncio.Transport, pipeline: Sized) -> None:
        super().__init__(transport)
        self._pipeline = pipeline

    def resume_reading(self) -> None:
        if not self._pipeline:
            super().resume_reading()


class _Timer:
    """Calls back after `seconds`, unless it is stopped. Starting it while it runs changes nothing."""

    def __init__(self, loop: asyncio.AbstractEventLoop, seconds: float) -> None:
        self._loop, self.seconds = loop, seconds
        self._handle: asyncio.TimerHandle | None = None

    def start(self, callback: Callable[[], None]) -> None:
        self._handle = self._handle or self._loop.call_later(self.seconds, self._fire, callback)

    def stop(self) -> None:
        if self._handle:
            self._handle.cancel()
            self._handle = None

    def _fire(self, callback: Callable[[], None]) -> None:
        self._handle = None
        callback()


def _bad_request(message: str) -> Refusal:
    return Refusal(400, "bad_request", message)
