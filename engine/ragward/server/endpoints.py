"""The steps of a request: check its token and collection, take a slot, read the body, work, and answer.

The endpoints are plain ASGI, because FastAPI's own handlers read a body before they check a token.
"""

from collections.abc import Callable
from functools import partial
from io import BufferedReader
from time import perf_counter

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ragward.server import bulk
from ragward.server.bodies import Body
from ragward.server.errors import Refusal, json_response, refusal_of
from ragward.server.operations import INDEX, Call, Operation, check_served, index_stream
from ragward.server.parameters import parse_query
from ragward.server.request_ids import name_subject
from ragward.server.schemas import Parser
from ragward.server.service import Service
from ragward.server.tokens import Claims
from ragward.server.uploads import FORM, UPLOAD, read_form
from ragward.service import telemetry

Headers = dict[bytes, bytes]

REQUESTS = telemetry.Metric(
    "ragward.http.request.duration", "seconds", "Requests to a collection.", ("route", "status")
)
JSON = "application/json"


def media_type(headers: Headers) -> str:
    return headers.get(b"content-type", b"").decode("latin-1").partition(";")[0].strip().lower()


def require_media_type(headers: Headers, *kinds: str) -> None:
    if media_type(headers) not in kinds or headers.get(b"content-encoding", b"identity") != b"identity":
        message = f"send an uncompressed body with the Content-Type {' or '.join(kinds)}"
        raise Refusal(415, "unsupported_media_type", message)


def media_types(operation: Operation) -> tuple[str, ...]:
    """Returns those of the bodies that the operation takes."""
    if operation is INDEX:
        return JSON, *bulk.JSON_LINES, bulk.ARROW
    if operation is UPLOAD:
        return (FORM,)
    return (JSON,) if operation.body else ()


class Endpoint:
    """A route to collections. It answers every error itself, since uvicorn would log the message."""

    def __init__(self, service: Service, name: str, permission: str | tuple[str, ...], pool: str) -> None:
        self.service, self.name, self.pool = service, name, service.pools[pool]
        self._permissions = (permission,) if isinstance(permission, str) else permission

    async def __call__(self, request: Scope, receive: Receive, send: Send) -> None:
        started, headers = perf_counter(), dict(request["headers"])
        try:
            claims = await self.admit(request, headers)
            name_subject(claims.subject)
            if (collection := request["path_params"].get("collection")) is not None:
                check_served(collection, self.service.collections)
            with self.pool.slot(claims.tenant):
                response = await self.answer(claims, request, headers, receive)
        except Exception as error:
            response = refusal_of(error).response()
        for record in telemetry.active_recorders():
            record(REQUESTS, perf_counter() - started, (self.name, str(response.status_code)))
        await response(request, receive, send)  # outside the slot, since the client may be slow to read

    async def admit(self, request: Scope, headers: Headers) -> Claims:
        """Returns the caller, or raises a `Refusal` if it may not use this route."""
        return await self.service.gate.admit(headers.get(b"authorization"), *self._permissions)

    async def answer(self, claims: Claims, request: Scope, headers: Headers, receive: Receive) -> Response:
        """Reads the body and does the work of a request that has been admitted."""
        raise NotImplementedError

    def body(self, headers: Headers, receive: Receive, limit: int) -> Body:
        return Body(receive, headers.get(b"content-length"), limit, self.service.limits.receive_seconds)


class OperationEndpoint(Endpoint):
    """Serves an `Operation`. Parsing, the work and encoding all run on its worker pool."""

    def __init__(self, service: Service, operation: Operation) -> None:
        super().__init__(service, operation.name, operation.permissions, operation.pool)
        self._operation, self._kinds = operation, media_types(operation)
        self._parse = operation.body and Parser(operation.body)

    async def answer(self, claims: Claims, request: Scope, headers: Headers, receive: Receive) -> Response:
        service, limits, kind = self.service, self.service.limits, media_type(headers)
        parameters = parse_query(request["query_string"], self._operation.parameters)
        if self._kinds:
            require_media_type(headers, *self._kinds)

        collection = request["path_params"].get("collection", "")
        call = Call(
            service.rag,
            service.reranker,
            collection,
            claims,
            parameters,
            service.collections,
            service.readers,
        )
        work: Callable[[], object]
        if not self._kinds:
            work = partial(self._operation.run, call, None)
        elif kind == JSON:
            limit = limits.max_index_bytes if self._operation is INDEX else limits.max_body_bytes
            work = partial(self._run_json, call, await self.body(headers, receive, limit).whole())
        elif kind == FORM:
            file = self.body(headers, receive, limits.max_upload_bytes).as_file()
            work = partial(self._run_form, call, headers[b"content-type"], file)
        else:
            file = self.body(headers, receive, limits.max_stream_bytes).as_file()
            work = partial(self._run_stream, call, kind, file)
        return await self.pool.run(partial(self._respond, claims.tenant, work), claims.tenant)

    def _run_json(self, call: Call, body: bytes) -> object:
        return self._operation.run(call, self._parse(body))

    def _run_form(self, call: Call, content_type: bytes, file: BufferedReader) -> object:
        return self._operation.run(call, read_form(file, content_type, self.service.limits.max_body_bytes))

    def _run_stream(self, call: Call, kind: str, file: BufferedReader) -> object:
        read = bulk.arrow_batches if kind == bulk.ARROW else bulk.json_lines
        return index_stream(call, read(file, self.service.limits.max_index_bytes))

    def _respond(self, tenant: str, work: Callable[[], object]) -> Response:
        with self.service.acting_for(tenant):
            return json_response(work())
