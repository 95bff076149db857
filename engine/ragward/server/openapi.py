"""Builds the OpenAPI document from the operations and schemas that the routes use."""

from importlib.metadata import version
from typing import Any

from pydantic import TypeAdapter

from ragward.model.answers import ServedAnswer
from ragward.server import schemas
from ragward.server.answering import EVENTS
from ragward.server.endpoints import JSON, media_types
from ragward.server.operations import INDEX, Operation
from ragward.server.parameters import PARAMETERS
from ragward.server.routes import ROUTES, method_of
from ragward.server.tokens import READ
from ragward.server.uploads import FORM, UPLOAD

_FAILURES = {
    "400": "The request is not valid HTTP.",
    "401": "The token is missing or refused.",
    "403": "The token lacks the scope, or another tenant shares the collection only for search and get.",
    "404": "The collection is not served or has never been indexed, or the document or tenant is not there.",
    "408": "The request arrived too slowly.",
    "409": "A document names its stored version, but has other content.",
    "413": "The body, a line or a batch is too large.",
    "415": "The Content-Type is not one of those listed.",
    "422": "The input breaks a rule or a limit.",
    "429": "This tenant has too many requests in progress.",
    "500": "The store, the embedder or the server failed, and a retry will not help.",
    "503": "Overload, a timeout or an outage. Try again.",
}
_ANSWERING = (
    "Answers with the server's chat model, or gives 404 without one. Events named `text` each have more "
    "`text`. The last is `answer`, a ServedAnswer, or `error`, a Failure."
)
_COLLECTION = {"name": "collection", "in": "path", "required": True, "schema": {"type": "string"}}
_BINARY = {"type": "string", "format": "binary"}
_HEADERS = {
    "X-Request-Id": {"description": "The log and the audit trail repeat it.", "schema": {"type": "string"}}
}


def document() -> dict[str, Any]:
    """Returns the OpenAPI document. It names no collection, since it is served without a token."""
    shapes = {schemas.Failure, schemas.Collections, schemas.Status, schemas.AnswerBody, ServedAnswer}
    shapes |= {shape for each in ROUTES.values() for shape in (each.body, each.answer) if shape}
    references, definitions = TypeAdapter.json_schemas(
        [(shape, "validation", TypeAdapter(shape)) for shape in shapes],
        ref_template="#/components/schemas/{model}",
    )

    def content(shape: Any) -> dict[str, Any]:
        return {JSON: {"schema": references[shape, "validation"]}}

    def route(name: str, description: str | None, answer: Any, *failures: str) -> dict[str, Any]:
        responses = {"200": {"description": "Done.", "content": content(answer)}} | {
            status: {"description": _FAILURES[status], "content": content(schemas.Failure)}
            for status in failures
        }
        responses = {status: each | {"headers": _HEADERS} for status, each in responses.items()}
        return {"operationId": name, "description": description or name, "responses": responses}

    def body(operation: Operation, kind: str) -> dict[str, Any]:
        if kind != FORM:
            return content(operation.body)[JSON] if kind == JSON else {"schema": _BINARY}
        parts = {"file": _BINARY, "document": references[operation.body, "validation"]}
        return {
            "schema": {"type": "object", "properties": parts, "required": list(parts)},
            "encoding": {"document": {"contentType": JSON}},
        }

    def described(path: str, operation: Operation) -> dict[str, Any]:
        failures = [each for each in _FAILURES if each != "409" or operation in (INDEX, UPLOAD)]
        parameters = [_COLLECTION] if "{collection}" in path else []
        for name in operation.parameters:
            _, description, schema = PARAMETERS[name]
            parameters.append({"name": name, "in": "query", "description": description, "schema": schema})
        fields = route(operation.name, operation.run.__doc__, operation.answer, *failures)
        fields |= {
            "parameters": parameters,
            "security": [{"token": [each]} for each in operation.permissions],
        }
        if bodies := {kind: body(operation, kind) for kind in media_types(operation)}:
            fields["requestBody"] = {"required": True, "content": bodies}
        return {method_of(operation).lower(): fields}

    answering = route("answer", _ANSWERING, ServedAnswer, *(each for each in _FAILURES if each != "409"))
    answering |= {
        "parameters": [_COLLECTION],
        "security": [{"token": [READ]}],
        "requestBody": {"required": True, "content": content(schemas.AnswerBody)},
    }
    answering["responses"]["200"]["content"] = {EVENTS: {"schema": {"type": "string"}}}
    listing = route("collections", "The collections that are served.", schemas.Collections, "401", "503")
    paths = {path: described(path, operation) for path, operation in ROUTES.items()} | {
        "/v1/collections/{collection}/answer": {"post": answering},
        "/v1/collections": {"get": listing | {"security": [{"token": []}]}},
        "/healthz": {"get": route("health", "The process answers.", schemas.Status)},
        "/readyz": {"get": route("readiness", "It is warm, and its store answers.", schemas.Status, "503")},
    }
    token = {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Ragward", "version": version("ragward")},
        "servers": [{"url": "."}],  # wherever it is mounted
        "paths": paths,
        "components": {"schemas": definitions["$defs"], "securitySchemes": {"token": token}},
    }
