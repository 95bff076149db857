"""Turns every failure into an answer of one format, and logs the server's own."""

import logging
import re
from dataclasses import asdict
from pathlib import Path
from traceback import walk_tb
from typing import Any

from pydantic_core import to_json
from starlette.responses import Response

from ragward.model import errors
from ragward.model.acting import ambient_actor
from ragward.model.results import IndexReport, PatchReport
from ragward.tools.errors import ChatError, ToolLoopError

_log = logging.getLogger("ragward.server")

_TRANSIENT = (408, 429, 503)
_HEADERS = {
    401: {"www-authenticate": "Bearer"},
    408: {"connection": "close"},
    429: {"retry-after": "1"},
    503: {"retry-after": "1"},
}
_CALLERS_FAULTS: dict[type[Exception], tuple[int, str]] = {
    errors.InvalidInputError: (422, "invalid_input"),
    errors.SharedCollectionError: (403, "shared_collection"),
    errors.TenantNotFoundError: (404, "tenant_not_found"),
    errors.VersionConflictError: (409, "version_conflict"),
    errors.CollectionNotFoundError: (404, "collection_not_found"),
}
# These get a fixed message, because their own may name the server's files, hosts and settings.
_OUR_FAULTS: dict[type[Exception], tuple[str, str]] = {
    errors.CorruptStoreError: ("corrupt_store", "stored data is damaged; `ragward verify` names it"),
    errors.StoreError: ("store_error", "the store failed"),
    errors.EmbeddingError: ("embedding_error", "the embedder failed"),
    errors.EmbedderMismatchError: ("embedder_mismatch", "the collection was built with another embedder"),
    errors.CredentialError: ("credential_error", "the server lacks a working credential for this tenant"),
    errors.AuditError: ("audit_error", "the audit trail cannot be written; a write may have been done"),
    ChatError: ("chat_error", "the chat model failed"),
    ToolLoopError: ("chat_error", "the chat model kept making calls that failed"),
    MemoryError: ("out_of_memory", "the server ran out of memory; send or ask for less at a time"),
    Exception: ("internal_error", "the server failed"),
}
_PROVIDERS_CODE = re.compile(r"[A-Za-z][A-Za-z_.]{0,63}")  # such as model_not_found, and never free text


class Refusal(Exception):
    """An error with an HTTP status and a code. Its message goes to the caller, and is never logged."""

    report: IndexReport | PatchReport | None = None

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code
        self.headers: dict[str, str] = {}

    def described(self) -> dict[str, Any]:
        described = {"code": self.code, "message": str(self), "retryable": self.status in _TRANSIENT}
        return described if self.report is None else described | {"report": plain_report(self.report)}

    def response(self) -> Response:
        response = json_response({"error": self.described()}, self.status)
        response.headers.update(self.headers)
        return response


def json_response(content: object, status: int = 200) -> Response:
    """Encodes plain data or dataclasses, and adds the headers that the status calls for."""
    return Response(to_json(content, inf_nan_mode="null"), status, _HEADERS.get(status), "application/json")


def invalid(message: str) -> Refusal:
    return Refusal(422, "invalid_input", message)


def too_large(what: str, limit: int, advice: str) -> Refusal:
    return Refusal(413, "too_large", f"{what} is over the limit of {limit:,} bytes; {advice}")


def refusal_of(error: Exception) -> Refusal:
    """Returns the answer to any error, with the report of an `index` or a patch that it interrupted."""
    if isinstance(error, Refusal):
        return error
    refusal = _translated(error)
    if isinstance(report := getattr(error, "report", None), IndexReport | PatchReport):
        refusal.report = report
    return refusal


def _translated(error: Exception) -> Refusal:
    """Maps an error to its status, and logs it if the server is at fault.

    It leaves out the error's report, which may list this very error.
    """
    kind = next(kind for kind in type(error).__mro__ if kind in _CALLERS_FAULTS or kind in _OUR_FAULTS)
    if kind in _CALLERS_FAULTS:
        return Refusal(*_CALLERS_FAULTS[kind], str(error))
    retryable = isinstance(error, errors.RagError) and error.retryable
    refusal = Refusal(503 if retryable else 500, *_OUR_FAULTS[kind])
    log_failure(refusal.code, error)
    return refusal


def log_failure(code: str, error: Exception) -> None:
    request = ambient_actor.get().request_id
    _log.error("%s: %s%s", code, _without_messages(error), f" (request {request})" if request else "")


def plain_report(report: IndexReport | PatchReport) -> dict[str, Any]:
    """Returns the report as JSON data, with each failure in the format of an error."""
    if isinstance(report, PatchReport):
        return asdict(report)
    failures = [{"id": each.id, "error": _translated(each.error).described()} for each in report.failures]
    return vars(report) | {"failures": failures}


def _without_messages(error: BaseException) -> str:
    """Describes the error and its causes by their types and where they were raised."""
    chain: list[str] = []
    link: BaseException | None = error
    while link is not None and len(chain) < 8:
        frames = [
            f"{'/'.join(Path(frame.f_code.co_filename).parts[-2:])}:{line}"
            for frame, line in walk_tb(link.__traceback__)
        ]
        chain.append(f"{type(link).__name__}{_codes_of(link)} at {' < '.join(frames[:-4:-1]) or 'no line'}")
        link = link.__cause__
    return ", from ".join(chain)


def _codes_of(error: BaseException) -> str:
    """Returns the system's error number, or the status and the codes with which a provider refused."""
    if isinstance(error, OSError) and error.errno:
        return f" (errno {error.errno})"
    if not isinstance(status := getattr(error, "status_code", None), int):
        return ""
    codes = (getattr(error, name, None) for name in ("type", "code"))
    named = (each for each in codes if isinstance(each, str) and _PROVIDERS_CODE.fullmatch(each))
    return f" ({', '.join([f'HTTP {status}', *named])})"
