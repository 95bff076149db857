"""Runs the official OpenAI client with each tenant's key, retries it, and translates its errors."""

import random
import time
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from typing import TypeVar

from ragward.credentials.clients import Clients
from ragward.credentials.endpoints import check_http_url, check_timeout, is_loopback
from ragward.credentials.protocol import CredentialResolver
from ragward.model.checks import check_integer, check_name
from ragward.model.context import CancellationToken, Context, ambient_cancellation, current_context
from ragward.model.errors import CredentialError, RagError
from ragward.model.extras import needs_extra

with needs_extra("openai"):
    import httpx2
    import openai

Reply = TypeVar("Reply")

_FIRST_PAUSE, _LONGEST_PAUSE, _LONGEST_RETRY_AFTER = 0.5, 8.0, 120.0  # seconds
_LONGEST_THROTTLED_PAUSE = 81.0  # five that triple from a second last over a minute, even when halved
_DASHSCOPE_THROTTLE = "error-code#token-limit"  # the page to which its message points
_CANCELLATION_POLL = 0.1
_QUOTED_CHARACTERS = 400


class OpenAIClients:
    """Clients of one endpoint, keyed by the credential `AI:<provider_id>`.

    A refused key is a `CredentialError`, and any other error has the type `failure`. Nothing is taken from
    `OPENAI_*` variables, and redirects are not followed. A 429 `insufficient_quota` means that the credit is
    spent, unless `quota_is_throttle` is set or the message is DashScope's for its limit by the minute.
    """

    def __init__(
        self,
        base_url: str,
        *,
        credentials: CredentialResolver | None,
        provider_id: str,
        credential_name: str = "default",
        require_api_key: bool = True,
        timeout: float = 60,
        max_retries: int = 5,
        failure: type[RagError],
        quota_is_throttle: bool = False,
    ) -> None:
        host = check_http_url("base_url", base_url, require_api_key=require_api_key)
        self._base_url, self._failure, self._quota_is_throttle = base_url, failure, quota_is_throttle
        self._max_retries = check_integer("max_retries", max_retries, 0, 100)
        self._clients = Clients(
            credentials=credentials,
            provider=f"AI:{check_name('provider_id', provider_id)}",
            credential_name=credential_name,
            fields=("api_key",),
            required=require_api_key,
            open=partial(_open, base_url, check_timeout(timeout), is_loopback(host)),
            close=openai.OpenAI.close,
        )

    @contextmanager
    def lease(self, context: Context | None = None) -> Iterator[openai.OpenAI]:
        """Lends the client of the context, by default the current one. Read any stream inside the block."""
        context = context or current_context()
        with self._clients.lease(context) as client:
            try:
                yield client
            except (openai.OpenAIError, httpx2.HTTPError) as error:
                told = "".join(traceback.format_exception(error))  # a server may echo the key
                cause = error if self._clients.redacted(told) == told else None
                raise self._translated(error, context) from cause

    def retrying(
        self,
        request: Callable[[], Reply],
        cancellation: CancellationToken | None = None,
        *,
        is_bulk: bool = False,
        final_statuses: Collection[int] = (),
    ) -> Reply:
        """Repeats a request after transient failures, pausing as `Retry-After` asks. Call it inside `lease`.

        With `is_bulk`, pauses after a 429 outlast a limit by the minute. `final_statuses` are not retried.
        The client's own retries are off: they can't be cancelled, and would also retry an exhausted quota.
        """
        cancellation = cancellation or ambient_cancellation.get() or CancellationToken()
        for attempt in range(self._max_retries):
            cancellation.check()
            try:
                return request()
            except openai.APIError as error:
                pause, status = _retry_after(error), getattr(error, "status_code", None)
                is_final = status in final_statuses or (pause or 0) > _LONGEST_RETRY_AFTER
                if is_final or not self._is_transient(error):
                    raise
            if is_bulk and status == 429:
                pause = max(pause or 0, min(3**attempt, _LONGEST_THROTTLED_PAUSE) * random.uniform(0.5, 1))
            elif pause is None:
                pause = min(_FIRST_PAUSE * 2**attempt, _LONGEST_PAUSE) * random.uniform(0.5, 1)
            _wait(pause, cancellation)
        cancellation.check()
        return request()

    def close(self) -> None:
        self._clients.close()

    def _translated(self, error: Exception, context: Context) -> RagError:
        if not isinstance(error, openai.APIStatusError):
            detail = self._quoted(f"{error} {error.__cause__ or ''}")
            return self._failure(
                f"the request to {self._base_url} failed: {detail}", retryable=self._is_transient(error)
            )
        body = error.body.get("message", error.body) if isinstance(error.body, dict) else error.body
        answer = f"HTTP {error.status_code}, {self._quoted(str(body or ''))}"
        if error.status_code == 404:  # most often base_url lacks its /v1
            answer += f", for the path {error.request.url.path}"
        if error.status_code in (401, 403):
            return CredentialError(f"{self._base_url} refused {self._clients.key(context)}: {answer}")
        return self._failure(f"{self._base_url} answered {answer}", retryable=self._is_transient(error))

    def _is_transient(self, error: Exception) -> bool:
        if not isinstance(error, openai.APIStatusError):
            return isinstance(error, openai.APIConnectionError | httpx2.TransportError)
        status = error.status_code
        if "insufficient_quota" in (error.type, error.code):
            return status == 429 and (self._quota_is_throttle or _DASHSCOPE_THROTTLE in error.message)
        return status in (408, 409, 424, 429) or status >= 500  # 424: TEI's model failed

    def _quoted(self, text: str) -> str:
        return repr(self._clients.redacted(text).strip()[:_QUOTED_CHARACTERS])


class _Client(openai.OpenAI):
    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        """Leaves out the organisation, project and custom headers that the SDK finds in the environment."""
        json = "application/json"
        return {"Accept": json, "Content-Type": json, "User-Agent": self.user_agent}


def _open(base_url: str, timeout: float, is_local: bool, fields: Mapping[str, str] | None) -> openai.OpenAI:
    http = openai.DefaultHttpxClient(
        follow_redirects=False,
        trust_env=not is_local,  # a proxy would read what is meant for loopback
        verify=base_url.lower().startswith("https:"),  # loading the authorities is slow
        event_hooks={"request": [] if fields else [_drop_key]},
    )
    return _Client(
        api_key=fields["api_key"] if fields else "none",  # given none, the SDK takes the process's
        admin_api_key="",
        base_url=base_url,
        timeout=timeout,
        max_retries=0,
        http_client=http,
    )


def _drop_key(request: httpx2.Request) -> None:
    del request.headers["Authorization"]


def _retry_after(error: openai.APIError) -> float | None:
    """Returns the seconds to wait that the server gave, as a number or as a date."""
    if not isinstance(error, openai.APIStatusError):
        return None
    headers = error.response.headers
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if (seconds := float(headers[name]) * unit) >= 0:
                return seconds
    date = parsedate_tz(headers.get("retry-after", ""))
    return None if date is None else mktime_tz(date) - time.time()


def _wait(seconds: float, cancellation: CancellationToken) -> None:
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        cancellation.check()
        time.sleep(min(left, _CANCELLATION_POLL))
