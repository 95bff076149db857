"""Turns the server's errors back into the library's."""

from typing import Any

from ragward.model import errors
from ragward.model.errors import RagError
from ragward.model.results import IndexFailure, IndexReport


class AccessError(RagError):
    """The token is missing or refused, or lacks the scope."""


class ServiceError(RagError):
    """The server was out of reach, overloaded or too slow, or gave an answer that is not its own."""


BY_CODE: dict[str, type[RagError]] = {
    "invalid_input": errors.InvalidInputError,
    "too_large": errors.InvalidInputError,
    "shared_collection": errors.SharedCollectionError,
    "tenant_not_found": errors.TenantNotFoundError,
    "version_conflict": errors.VersionConflictError,
    "collection_not_found": errors.CollectionNotFoundError,
    "corrupt_store": errors.CorruptStoreError,
    "store_error": errors.StoreError,
    "embedding_error": errors.EmbeddingError,
    "embedder_mismatch": errors.EmbedderMismatchError,
    "credential_error": errors.CredentialError,
    "audit_error": errors.AuditError,
    "out_of_memory": errors.OutOfMemoryError,
    **dict.fromkeys(["missing_token", "invalid_token", "forbidden", "forbidden_host"], AccessError),
}


def error_of(described: dict[str, Any]) -> RagError:
    """Returns the error that the server described, without its report."""
    kind = BY_CODE.get(described["code"], ServiceError)
    error = kind(described["message"], retryable=described["retryable"])
    error.code = described["code"]
    return error


def index_report_of(fields: dict[str, Any]) -> IndexReport:
    counts = {name: fields[name] for name in vars(IndexReport()) if name != "failures"}
    failures = [IndexFailure(id=each["id"], error=error_of(each["error"])) for each in fields["failures"]]
    return IndexReport(**counts, failures=failures)
