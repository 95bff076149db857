"""Answers a busy connection's reads on the thread that receives them.

The way through the event loop, to a lane's thread and back, costs nearly as much as a search. So the loop
lends a connection that keeps reading to a thread, which gives it back at the first request of another kind.
Tokens, lanes and work are the endpoints' own; only the carrying of bytes differs.

A loan also ends when its read would have to queue. Threads that feed themselves would starve the loop of the
GIL, and with it every other connection.
"""

import select
import socket
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, copy_context
from functools import lru_cache
from threading import Lock, Semaphore, Thread
from time import perf_counter
from typing import NamedTuple

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ragward.model.context import CancellationToken, ambient_cancellation
from ragward.server import wire
from ragward.server.endpoints import JSON, OperationEndpoint, media_type
from ragward.server.errors import refusal_of
from ragward.server.operations import Call
from ragward.server.service import Service
from ragward.server.threads import Busy
from ragward.service import telemetry

_MAX_LOANS = 64
_MAX_REQUEST_BYTES = 2**16
_REMEMBERED_TENANTS = 2048
_IDLE_SECONDS = 30
_REST_OF_REQUEST_SECONDS = 0.05  # many clients write the headers and the body apart

# Called on the loop, with the end of an answer that was not sent, and the bytes that were not answered.
GiveBack = Callable[[bytes, bytes], None]


class Read(NamedTuple):
    endpoint: OperationEndpoint
    collection: str


class DirectReads:
    """What the loans of one server share. `routes` has the reads by their request's target."""

    def __init__(self, service: Service, routes: dict[bytes, Read]) -> None:
        self.gate, self.lane, self._routes = service.gate, service.lanes["reads"], routes
        self.places = Semaphore(_MAX_LOANS)

        @lru_cache(_REMEMBERED_TENANTS)
        def variables_of(tenant: str) -> Context:
            """To be copied, which is quicker than entering the tenant anew."""
            with service.acting_for(tenant):
                return copy_context()

        self.variables_of = variables_of

    def read_of(self, target: bytes, headers: wire.Headers) -> Read | None:
        return self._routes.get(target) if media_type(headers) == JSON else None

    def lend(self, owner: HttpToolsProtocol, give_back: GiveBack) -> "Loan | None":
        """None if there is no room. Else `owner` must leave its transport alone until `give_back`."""
        if self.lane.is_crowded or telemetry.tracer() or not self.places.acquire(blocking=False):
            return None
        try:
            return Loan(self, owner, give_back)
        except OSError:  # out of descriptors
            self.places.release()
            return None


class Loan:
    """A thread that serves one connection. The loop watches the time, since the work may hang."""

    def __init__(self, reads: DirectReads, owner: HttpToolsProtocol, give_back: GiveBack) -> None:
        self._reads, self._give_back = reads, give_back
        self._loop, self._server = owner.loop, owner.server_state
        self._reader, self._cancellation = wire.RequestReader(), CancellationToken()
        self._in_hand: tuple[OperationEndpoint, float] | None = None
        self._lane_holder: str | None = None  # the tenant, while its request has a place
        self._answering = Lock()  # decides whether the thread or the watch ends a request
        self.recalled = False
        self._postponed: list[Callable[[], None]] = []  # metrics, recorded while the client reads its answer
        # A descriptor of our own: the loop's, once closed, could come to mean another caller's connection.
        self._socket: socket.socket = owner.transport.get_extra_info("socket").dup()
        self._readable = select.poll()
        self._readable.register(self._socket, select.POLLIN)
        self._loop.call_soon(self._start)  # the request that was just answered has yet to leave its lane
        self._timer = self._loop.call_later(reads.lane.seconds, self._watch)

    def recall(self) -> None:
        """Ends the loan after the request in hand. The connection then takes no other."""
        self.recalled = True
        if not self._reader.unanswered:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RD)  # wakes the thread

    def _start(self) -> None:
        try:
            Thread(target=self._serve, name="direct reads", daemon=True).start()
        except RuntimeError:  # out of threads
            self._reads.places.release()
            self._end(b"", b"")

    def _serve(self) -> None:
        unsent = b""
        try:
            while not (unsent or self.recalled) and (read := self._receive()):
                self._in_hand = read.endpoint, (started := perf_counter())
                outcome = self._outcome(read)
                with self._answering:
                    self._leave_lane()
                    if self._cancellation.cancelled:
                        return
                    self._in_hand = None
                if isinstance(outcome, Busy):
                    return
                self._reader.unanswered = b""
                status, unsent = self._reply(outcome)
                read.endpoint.record(status, perf_counter() - started)
                self._record_postponed()
        except (wire.Unusual, OSError):
            pass  # the loop will meet the same, and knows what to do
        finally:
            self._reads.places.release()
            if not self._in_hand:  # else the watch ends the loan
                with suppress(RuntimeError):  # the loop has closed
                    self._loop.call_soon_threadsafe(self._end, unsent, self._reader.unanswered)
            self._record_postponed()

    def _receive(self) -> Read | None:
        """None if the client has left, is idle or slow, or sends anything but a short read."""
        reader = self._reader
        seconds: float = _IDLE_SECONDS
        deadline = None
        while seconds > 0 and self._readable.poll(1000 * seconds):
            data = self._socket.recv(_MAX_REQUEST_BYTES)
            is_whole = reader.feed(data)
            if not data or len(reader.unanswered) > _MAX_REQUEST_BYTES:
                break
            if is_whole:
                read = self._reads.read_of(reader.target, reader.headers)
                return read if read and len(reader.body) <= read.endpoint.max_body_bytes else None
            deadline = deadline or perf_counter() + _REST_OF_REQUEST_SECONDS
            seconds = deadline - perf_counter()
        return None

    def _outcome(self, read: Read) -> bytes | Exception:
        reads, lane = self._reads, self._reads.lane
        try:
            identity = reads.gate.admit_here(self._reader.headers.get(b"authorization"), read.endpoint.scope)
            lane.enter(identity.tenant)
            self._lane_holder = identity.tenant
            variables = reads.variables_of(identity.tenant).copy()
            answer: bytes = lane.run_here(variables.run, self._work, read, identity.principals)
        except Exception as error:
            return error
        return answer

    def _work(self, read: Read, principals: list[str]) -> bytes:
        ambient_cancellation.set(self._cancellation)
        telemetry.postponed.set(self._postponed)
        service = read.endpoint.service
        call = Call(service.rag, service.reranker, read.collection, principals, "raise")
        return read.endpoint.work(call, self._reader.body)

    def _leave_lane(self) -> None:
        if (tenant := self._lane_holder) is not None:
            self._lane_holder = None
            self._reads.lane.leave(tenant)

    def _reply(self, outcome: bytes | Exception) -> tuple[int, bytes]:
        """Returns the status, and what a slow reader has yet to take."""
        lines = wire.header_lines(self._server.default_headers) + b"connection: close\r\n" * self.recalled
        if isinstance(outcome, bytes):
            status, answer = 200, wire.answer(lines, outcome)
        else:
            refusal = refusal_of(outcome)
            status, answer = refusal.status, wire.response(lines, refusal.response())
        try:
            return status, answer[self._socket.send(answer) :]
        except OSError:  # full or broken, and the loop can handle both
            return status, answer

    def _record_postponed(self) -> None:
        while self._postponed:
            self._postponed.pop()()

    def _watch(self) -> None:
        """Wakes only when a request could be overdue, so one that is on time costs the loop nothing."""
        with self._answering:
            endpoint, started = self._in_hand or (None, perf_counter())
            left = started + self._reads.lane.seconds - perf_counter()
            if endpoint is None or left > 0:
                self._timer = self._loop.call_later(left, self._watch)
                return
            self._cancellation.cancel()
            self._leave_lane()
        status, unsent = self._reply(endpoint.lane.timed_out())
        self._end(unsent, b"")
        endpoint.record(status, perf_counter() - started)

    def _end(self, unsent: bytes, unanswered: bytes) -> None:
        self._timer.cancel()
        self._socket.close()
        self._give_back(unsent, unanswered)
