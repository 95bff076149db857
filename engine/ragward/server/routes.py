"""The path of each operation of the API."""

from ragward.server.administration import ADMINISTRATION, ERASE_TENANT, USAGE
from ragward.server.operations import API, SEARCH_COLLECTIONS, Operation
from ragward.server.uploads import UPLOAD

ROUTES: dict[str, Operation] = {
    **{f"/v1/collections/{{collection}}/{each.name}": each for each in (*API, UPLOAD, *ADMINISTRATION)},
    "/v1/search": SEARCH_COLLECTIONS,
    "/v1/usage": USAGE,
    "/v1/erase_tenant": ERASE_TENANT,
}


def method_of(operation: Operation) -> str:
    return "POST" if operation.body else "GET"
