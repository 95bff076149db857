"""Builds the OpenAPI document from the operations and schemas that the routes use."""

from importlib.metadata import version
from typing import Any

from pydantic import TypeAdapter

from ragward.server import bulk, schemas
from ragward.server.administration import ADMINISTRATION
from ragward.server.endpoints import JSON
from ragward.server.operations import API, INDEX, SEARCH_COLLECTIONS, Operation

_FAILURES = {
    "400": "The request is not valid HTTP.",
    "401": "The token is missing or refused.",
    "403": "The token lacks the scope, or another tenant shares the collection only for search and get.",
    "404": "The collection is not served or has never been indexed, or the document is not there.",
    "408": "The request arrived too slowly.",
    "409": "A document names its stored version, but has other content.",
    "413": "The body, a line or a batch is too large.",
    "415": "The Content-Type is not one of those listed.",
    "422": "The input breaks a rule or a limit.",
    "429": "This tenant has too many requests in progress.",
    "500": "The store, the embedder or the server failed, and a retry will not help.",
    "503": "Overload, a timeout or an outage. Try again.",
}
_ON_ERROR = {
    "name": "on_error",
    "in": "query",
    "description": "`collect` puts a document's own fault into the report, and goes on.",
    "schema": {"type": "string", "enum": ["raise", "collect"], "default": "raise"},
}


def document() -> dict[str, Any]:
    """Returns the OpenAPI document. It names no collection, since it is served without a token."""
    shapes = {schemas.Failure, schemas.Collections, schemas.Status}
    shapes |= {
        shape
        for operation in (*API, *ADMINISTRATION, SEARCH_COLLECTIONS)
        for shape in (operation.body, operation.answer)
    }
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
        return {"operationId": name, "description": description or name, "responses": responses}

    def posted(operation: Operation) -> dict[str, Any]:
        bodies, failures = content(operation.body), [each for each in _FAILURES if each != "409"]
        parameters: list[Any] = [
            {"name": "collection", "in": "path", "required": True, "schema": {"type": "string"}}
        ]
        if operation is INDEX:
            binary = {"schema": {"type": "string", "format": "binary"}}
            bodies |= dict.fromkeys((*bulk.JSON_LINES, bulk.ARROW), binary)
            parameters, failures = [*parameters, _ON_ERROR], list(_FAILURES)
        return route(operation.name, operation.run.__doc__, operation.answer, *failures) | {
            "parameters": parameters,
            "requestBody": {"required": True, "content": bodies},
            "security": [{"token": [operation.permission]}],
        }

    listing = route("collections", "The collections that are served.", schemas.Collections, "401", "503")
    paths = {
        f"/v1/collections/{{collection}}/{each.name}": {"post": posted(each)}
        for each in (*API, *ADMINISTRATION)
    } | {
        "/v1/search": {"post": posted(SEARCH_COLLECTIONS) | {"parameters": []}},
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
