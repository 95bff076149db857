"""The client's several families of exceptions, as ours."""

import re
from collections.abc import Callable
from typing import NamedTuple

import grpc  # type: ignore[import-untyped]
from qdrant_client.common.client_exceptions import QdrantException, ResourceExhaustedResponse
from qdrant_client.http.exceptions import ApiException, ResponseHandlingException, UnexpectedResponse

from ragward.model.checks import show
from ragward.model.errors import CollectionNotFoundError, CredentialError, RagError, StoreError

# A ValueError is a reply that is not JSON, or a gRPC channel that is closed.
CLIENT_ERRORS = (ApiException, QdrantException, grpc.RpcError, ValueError)
_NO_REPLY, _FULL = 0, 507
_NAMES_QUOTA = re.compile("quota|insufficient storage", re.IGNORECASE)

_PASSING = {_NO_REPLY, 408, 429, 500, 502, 503, 504}
_HTTP_STATUS = {
    grpc.StatusCode.INVALID_ARGUMENT: 400,
    grpc.StatusCode.FAILED_PRECONDITION: 400,
    grpc.StatusCode.UNAUTHENTICATED: 401,
    grpc.StatusCode.PERMISSION_DENIED: 403,
    grpc.StatusCode.NOT_FOUND: 404,
    grpc.StatusCode.DEADLINE_EXCEEDED: 408,
    grpc.StatusCode.ALREADY_EXISTS: 409,
    grpc.StatusCode.RESOURCE_EXHAUSTED: 429,
    grpc.StatusCode.UNIMPLEMENTED: 501,
    grpc.StatusCode.UNAVAILABLE: 503,
}


class QuotaError(StoreError):
    """The server is at its storage quota, where it takes no write but the deletion of points."""


class Failure(NamedTuple):
    status: int  # as REST would give it
    detail: str
    retry_after: int = 0  # seconds

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        if isinstance(error, ResourceExhaustedResponse):
            return cls(429, error.message, error.retry_after_s)
        if isinstance(error, UnexpectedResponse):
            return cls(error.status_code or _NO_REPLY, error.content.decode(errors="replace"))
        if isinstance(error, grpc.RpcError):
            detail = f"{error.code().name}: {error.details()}"
            is_full = _NAMES_QUOTA.search(detail)  # gRPC has no code of its own for this
            return cls(_FULL if is_full else _HTTP_STATUS.get(error.code(), 500), detail)
        source = error.source if isinstance(error, ResponseHandlingException) else error
        return cls(_NO_REPLY, f"{type(source).__name__}: {source}")

    @property
    def retryable(self) -> bool:
        return self.status in _PASSING

    def to_error(self, address: str, redacted: Callable[[str], str]) -> RagError:
        detail = show(redacted(self.detail))
        if self.status in (401, 403):
            return CredentialError(
                f"Qdrant at {address} refused the key ({detail}); check the tenant's `api_key`"
            )
        if self.status == 404 and "Collection" in self.detail:
            return CollectionNotFoundError(
                f"Qdrant at {address} lacks the collection ({detail}); index again"
            )
        if self.status == _FULL:
            return QuotaError(f"Qdrant at {address} is at its storage quota ({detail}); make room, and retry")
        what = "gave no usable reply" if self.status == _NO_REPLY else f"failed with status {self.status}"
        advice = "try again" if self.retryable else "check the address, and the server's limits and log"
        return StoreError(f"Qdrant at {address} {what} ({detail}); {advice}", retryable=self.retryable)
