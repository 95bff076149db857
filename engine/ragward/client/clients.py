"""Sends the requests of each call, with or without asyncio."""

import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import update_wrapper
from inspect import Parameter, Signature, isawaitable, signature
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, get_args

import httpx

from ragward.client import answering, reading, writing
from ragward.client.errors import ServiceError
from ragward.client.wire import REQUEST_ID, Exchange, Request
from ragward.model.answers import ServedAnswer
from ragward.model.errors import InvalidInputError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Method = TypeVar("Method", bound=Callable[..., Any])

_TOKEN = re.compile(r"[\w.~+/=-]+", re.ASCII)
_CONNECT_SECONDS = 10
_last_request_id = ContextVar[str | None]("ragward.last_request_id", default=None)


def last_request_id() -> str | None:
    """Returns the server's id of the last request of this thread or task, or None if it got no reply."""
    return _last_request_id.get()


def _described_as(call: Callable[..., Any]) -> Callable[[Method], Method]:
    """Gives a method the call's name and docstring, and the signature that `help` should show."""

    def describe(method: Any) -> Any:
        own, plain = Parameter("self", Parameter.POSITIONAL_ONLY), signature(call)
        result = get_args(plain.return_annotation)[-1]
        method.__signature__ = Signature([own, *plain.parameters.values()], return_annotation=result)
        return update_wrapper(method, call, updated=())

    return describe


def _blocking(
    call: Callable[Arguments, Exchange[Result]],
) -> Callable[Concatenate["Client", Arguments], Result]:
    @_described_as(call)
    def method(self: "Client", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        exchange = call(*args, **kwargs)
        try:
            request = next(exchange)
            while True:
                try:
                    arguments = self._authorised(request)
                    with _typed_errors():
                        response = self._http.request(**arguments)
                except BaseException as error:
                    request = exchange.throw(error)  # so that `index` can add its report
                else:
                    request = exchange.send(_noted(response))
        except StopIteration as end:
            result: Result = end.value
            return result

    return method


def _awaitable(
    call: Callable[Arguments, Exchange[Result]],
) -> Callable[Concatenate["AsyncClient", Arguments], Coroutine[Any, Any, Result]]:
    @_described_as(call)
    async def method(self: "AsyncClient", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        exchange = call(*args, **kwargs)
        try:
            request = next(exchange)
            while True:
                try:
                    arguments = await self._authorised(request)
                    with _typed_errors():
                        response = await self._http.request(**arguments)
                except BaseException as error:
                    request = exchange.throw(error)
                else:
                    request = exchange.send(_noted(response))
        except StopIteration as end:
            result: Result = end.value
            return result

    return method


class _Base:
    def __init__(self, url: str, timeout: float | None) -> None:
        try:
            parsed = httpx.URL(url)
        except (httpx.InvalidURL, TypeError):
            parsed = httpx.URL()
        if parsed.scheme not in ("http", "https") or not parsed.host or parsed.userinfo or parsed.query:
            raise InvalidInputError("url must be like https://HOST[:PORT][/PATH], with no password or query")
        self._url = str(parsed.copy_with(fragment=None)).rstrip("/")
        self._timeout = httpx.Timeout(timeout, connect=min(timeout or _CONNECT_SECONDS, _CONNECT_SECONDS))

    def _arguments(self, request: Request, token: object) -> dict[str, Any]:
        _last_request_id.set(None)
        headers = {"content-type": request.kind} if request.kind else {}
        if token is not None:
            if not (isinstance(token, str) and _TOKEN.fullmatch(token.strip())):
                raise InvalidInputError("token must be a string with the token alone, without `Bearer`")
            headers["authorization"] = f"Bearer {token.strip()}"
        return {
            "method": request.method,
            "url": f"{self._url}/{request.path}",
            "params": request.parameters,
            "content": request.content,
            "files": request.files,
            "headers": headers,
            "timeout": self._timeout,
            "follow_redirects": False,
        }


class Client(_Base):
    """Calls a server with the data methods of `Rag`, as the tenant and principals of a token. Thread-safe.

    `token` may be a function, which is called for each request. `timeout` bounds each wait for the server,
    in seconds. `http` is a client of your own, as for a proxy or to share connections. `close` leaves it be.
    """

    def __init__(
        self,
        url: str,
        token: str | Callable[[], str] | None = None,
        *,
        timeout: float | None = 600,
        http: httpx.Client | None = None,
    ) -> None:
        super().__init__(url, timeout)
        self._token, self._http, self._owns_http = token, http or httpx.Client(), http is None

    search = _blocking(reading.search)
    search_many = _blocking(reading.search_many)
    explain = _blocking(reading.explain)
    get = _blocking(reading.get)
    excerpt = _blocking(reading.excerpt)
    facets = _blocking(reading.facets)
    documents = _blocking(reading.documents)
    collections = _blocking(reading.collections)
    usage = _blocking(reading.usage)
    index = _blocking(writing.index)
    upload = _blocking(writing.upload)
    update = _blocking(writing.update)
    delete = _blocking(writing.delete)
    patch = _blocking(writing.patch)
    rename_principal = _blocking(writing.rename_principal)
    delete_where = _blocking(writing.delete_where)
    compact = _blocking(writing.compact)
    erase = _blocking(writing.erase)
    erase_tenant = _blocking(writing.erase_tenant)

    def answer(
        self,
        collection: str,
        question: str,
        history: answering.History = (),
        *,
        where: reading.Where | None = None,
    ) -> Generator[str | ServedAnswer, None, None]:
        """Yields each piece of the chat model's text, and then the answer. Closing it stops the model."""
        arguments = self._authorised(answering.request(collection, question, history, where))
        with _typed_errors(), self._http.stream(**arguments) as response:
            if not answering.is_stream(_noted(response)):
                response.read()
                answering.raise_refusal(response)
            events = answering.Events(response)
            for received in response.iter_bytes():
                yield from events.add(received)
            events.end()

    def close(self) -> None:
        if self._owns_http:
            self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _authorised(self, request: Request) -> dict[str, Any]:
        return self._arguments(request, self._token() if callable(self._token) else self._token)


class AsyncClient(_Base):
    """`Client` for asyncio. Its `token` may also be a coroutine function."""

    def __init__(
        self,
        url: str,
        token: str | Callable[[], str | Awaitable[str]] | None = None,
        *,
        timeout: float | None = 600,
        http: httpx.AsyncClient | None = None,
    ) -> None:
        super().__init__(url, timeout)
        self._token, self._http, self._owns_http = token, http or httpx.AsyncClient(), http is None

    search = _awaitable(reading.search)
    search_many = _awaitable(reading.search_many)
    explain = _awaitable(reading.explain)
    get = _awaitable(reading.get)
    excerpt = _awaitable(reading.excerpt)
    facets = _awaitable(reading.facets)
    documents = _awaitable(reading.documents)
    collections = _awaitable(reading.collections)
    usage = _awaitable(reading.usage)
    index = _awaitable(writing.index)
    upload = _awaitable(writing.upload)
    update = _awaitable(writing.update)
    delete = _awaitable(writing.delete)
    patch = _awaitable(writing.patch)
    rename_principal = _awaitable(writing.rename_principal)
    delete_where = _awaitable(writing.delete_where)
    compact = _awaitable(writing.compact)
    erase = _awaitable(writing.erase)
    erase_tenant = _awaitable(writing.erase_tenant)

    async def answer(
        self,
        collection: str,
        question: str,
        history: answering.History = (),
        *,
        where: reading.Where | None = None,
    ) -> AsyncGenerator[str | ServedAnswer, None]:
        arguments = await self._authorised(answering.request(collection, question, history, where))
        with _typed_errors():
            async with self._http.stream(**arguments) as response:
                if not answering.is_stream(_noted(response)):
                    await response.aread()
                    answering.raise_refusal(response)
                events = answering.Events(response)
                async for received in response.aiter_bytes():
                    for each in events.add(received):
                        yield each
                events.end()

    async def close(self) -> None:
        if self._owns_http:
            await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _authorised(self, request: Request) -> dict[str, Any]:
        token = self._token() if callable(self._token) else self._token
        return self._arguments(request, await token if isawaitable(token) else token)


def _noted(response: httpx.Response) -> httpx.Response:
    _last_request_id.set(response.headers.get(REQUEST_ID))
    return response


@contextmanager
def _typed_errors() -> Iterator[None]:
    try:
        yield
    except httpx.RequestError as error:
        was_sent = not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.PoolTimeout)
        what = "did not answer, and may have done the work" if was_sent else "could not be reached"
        message = f"the server {what}: {type(error).__name__} {error}".rstrip()
        raise ServiceError(message, retryable=True) from error
