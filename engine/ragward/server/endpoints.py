"""The way of a request: token, collection, a place in a lane, body, work, answer.

These are plain ASGI. FastAPI's own handlers read a body before they check a token, and their dependency
and response machinery costs more than a search.
"""

from collections.abc import Callable, Iterable
from functools import partial
from time import perf_counter
from typing import Any

import orjson
from starlette.types import Receive, Scope, Send

from ragward.model.checks import show
from ragward.server import bulk
from ragward.server.bodies import Body
from ragward.server.errors import Refusal, invalid, refusal_of
from ragward.server.operations import INDEX, Call, Operation, index_stream
from ragward.server.schemas import Parser
from ragward.server.service import Service
from ragward.server.tokens import Identity
from ragward.server.wire import Headers
from ragward.service import telemetry

REQUESTS = telemetry.Metric(
    "ragward.http.request.duration", "seconds", "Requests to a collection.", ("route", "status")
)
JSON = "application/json"
ON_ERROR: dict[bytes, Any] = {b"": "raise", b"on_error=raise": "raise", b"on_error=collect": "collect"}


def media_type(headers: Headers) -> str:
    return headers.get(b"content-type", b"").decode("latin-1").partition(";")[0].strip().lower()


class Endpoint:
    """A route under a collection. No error leaves it, since the server would log the message."""

    def __init__(self, service: Service, name: str, scope: str, lane: str) -> None:
        self.service, self.name, self.scope, self.lane = service, name, scope, service.lanes[lane]

    async def __call__(self, request: Scope, receive: Receive, send: Send) -> None:
        started, headers = perf_counter(), dict(request["headers"])
        try:
            identity = await self.service.gate.admit(headers.get(b"authorization"), self.scope)
            if (collection := request["path_params"]["collection"]) not in self.service.collections:
                raise Refusal(404, "collection_not_found", f"no collection {show(collection)} is served")
            self.lane.enter(identity.tenant)
            try:
                status = await self.answer(identity, request, headers, receive, send)
            finally:
                self.lane.leave(identity.tenant)
        except Exception as error:
            refusal = refusal_of(error)
            await refusal.response()(request, receive, send)
            status = refusal.status
        self.record(status, perf_counter() - started)

    def record(self, status: int, seconds: float) -> None:
        for record in telemetry.listening():
            record(REQUESTS, seconds, (self.name, str(status)))

    async def answer(
        self, identity: Identity, request: Scope, headers: Headers, receive: Receive, send: Send
    ) -> int:
        """Returns the status that it sent."""
        raise NotImplementedError

    def body(self, headers: Headers, receive: Receive, limit: int) -> Body:
        return Body(receive, headers.get(b"content-length"), limit, self.service.limits.receive_seconds)


class OperationEndpoint(Endpoint):
    def __init__(self, service: Service, operation: Operation) -> None:
        super().__init__(service, operation.name, operation.scope, operation.lane)
        self._run, self._parse, self._indexes = operation.run, Parser(operation.body), operation is INDEX
        self._kinds = (JSON, *bulk.JSON_LINES, bulk.ARROW) if self._indexes else (JSON,)
        self.max_body_bytes = (
            service.limits.max_index_bytes if self._indexes else service.limits.max_body_bytes
        )

    async def answer(
        self, identity: Identity, request: Scope, headers: Headers, receive: Receive, send: Send
    ) -> int:
        query, limits = request["query_string"], self.service.limits
        if query and not (self._indexes and query in ON_ERROR):
            raise invalid("the only query parameter is on_error=raise or on_error=collect, for `index`")
        kind = media_type(headers)
        if kind not in self._kinds or headers.get(b"content-encoding", b"identity") != b"identity":
            message = f"send an uncompressed body with the Content-Type {' or '.join(self._kinds)}"
            raise Refusal(415, "unsupported_media_type", message)

        collection, on_error = request["path_params"]["collection"], ON_ERROR[query]
        call = Call(self.service.rag, self.service.reranker, collection, identity.principals, on_error)
        work: Callable[[], bytes]
        if kind == JSON:
            work = partial(self.work, call, await self.body(headers, receive, self.max_body_bytes).whole())
        else:
            file = self.body(headers, receive, limits.max_stream_bytes).as_file()
            reader = bulk.arrow_batches if kind == bulk.ARROW else bulk.json_lines
            work = partial(_index_stream, call, partial(reader, file, limits.max_index_bytes))
        answer = await self.lane.run(partial(self._for_tenant, identity.tenant, work), identity.tenant)

        sent = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(answer))]
        await send({"type": "http.response.start", "status": 200, "headers": sent})
        await send({"type": "http.response.body", "body": answer})
        return 200

    def work(self, call: Call, body: bytes) -> bytes:
        """From JSON to JSON, on a lane and inside the caller's tenant."""
        return orjson.dumps(self._run(call, self._parse(body)))

    def _for_tenant(self, tenant: str, work: Callable[[], bytes]) -> bytes:
        with self.service.acting_for(tenant):
            return work()


def _index_stream(call: Call, read: Callable[[], Iterable[Any]]) -> bytes:
    return orjson.dumps(index_stream(call, read()))
