"""An app on a loopback port, a client and tokens for it, and a model that can stall."""

import asyncio
import io
import json
import socket
import time
from contextlib import contextmanager
from functools import partial
from http.client import HTTPResponse
from threading import Event, Semaphore, Thread

import httpx2
import jwt
import pyarrow as pa
import uvicorn
import uvloop
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from uvicorn.server import ServerState

import ragward as rw
from ragward.server.connections import Connection
from ragward.testing import FakeEmbedder

SECRET = "a secret that is long enough: 32+"
READ, WRITE, ADMIN = "ragward:read", "ragward:write", "ragward:admin"
LINES, ARROW = "application/x-ndjson", "application/vnd.apache.arrow.stream"
PATIENCE = 60  # only a failing test waits this long
DEFAULT = object()


def claims(tenant="acme", principals=(rw.TENANT,), scope=f"{READ} {WRITE}", **more):
    """A claim given as None is left out."""
    stated = {"aud": "ragward", "exp": time.time() + 3600, "tenant": tenant, "principals": principals}
    return {name: value for name, value in (stated | {"scope": scope} | more).items() if value is not None}


def token(*args, **kwargs):
    return jwt.encode(claims(*args, **kwargs), SECRET)


def row(id, content="some text", principals=(rw.TENANT,), **fields):
    return {"id": id, "content": content, "principals": list(principals), **fields}


def lines(*rows):
    return "".join(json.dumps(each) + "\n" for each in rows).encode()


def arrow(table, rows=None, **options):
    sink = io.BytesIO()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, rows)
    return sink.getvalue()


def form(name, data, fields=None, **more):
    """Returns a body and its Content-Type."""
    fields = {"principals": [rw.TENANT]} if fields is None else fields
    files = {"file": (name, data), "document": (None, json.dumps(fields))} | more
    request = httpx2.Request("POST", "http://localhost", files={k: v for k, v in files.items() if v})
    return request.read(), request.headers["content-type"]


def refused(response, status, code):
    """Checks the one error format, and returns the error."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/json"
    (error,) = response.json().values()
    assert response.json() == {"error": error}
    assert error.keys() - {"report"} == {"code", "message", "retryable"}
    assert (error["code"], error["retryable"]) == (code, status in (408, 429, 503)), error
    assert ("retry-after" in response.headers) == (status in (429, 503))
    return error


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return value


class Api:
    """A client of the collection `kb`, which by default may do anything in the tenant `acme`."""

    def __init__(self, port):
        self.port, self.url = port, f"http://127.0.0.1:{port}"
        self.http = httpx2.Client(base_url=self.url, trust_env=False, verify=False, timeout=PATIENCE)

    def send(self, route, content, kind="application/json", held=DEFAULT, headers=()):
        path = route if route.startswith("/") else f"/v1/collections/kb/{route}"
        return self.http.post(
            path, content=content, headers={"content-type": kind, **bearer(held), **dict(headers)}
        )

    def post(self, route, held=DEFAULT, /, **body):
        return self.send(route, json.dumps(body), held=held)

    def call(self, route, held=DEFAULT, /, **body):
        response = self.post(route, held, **body)
        assert response.status_code == 200, response.text
        return response.json()

    def found(self, query, held=DEFAULT, **body):
        return [hit["document_id"] for hit in self.call("search", held, query=query, **body)["hits"]]

    def tool(self, name, held=DEFAULT, mode="auto", /, **arguments):
        async def call():
            async with self.mcp(held, mode) as client:
                return await client.call_tool(name, arguments)

        return asyncio.run(call())

    def mcp(self, held=DEFAULT, mode="auto"):
        http = httpx2.AsyncClient(headers=bearer(held), trust_env=False, verify=False, timeout=PATIENCE)
        return Client(
            streamable_http_client(f"{self.url}/v1/collections/kb/mcp", http_client=http), mode=mode
        )

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), PATIENCE)

    def begin(self, route, length, kind="application/json", held=DEFAULT):
        """A request without its body yet. It returns once the server has asked for that, or has refused."""
        connection = self.connect()
        connection.sendall(head(route, length, kind, held, accept="*/*", expect="100-continue"))
        go_on = b"HTTP/1.1 100 Continue\r\n\r\n"
        if connection.recv(len(go_on), socket.MSG_PEEK) == go_on:
            connection.recv(len(go_on))
        return connection


def bearer(held=DEFAULT):
    return {} if held is None else {"authorization": f"Bearer {token() if held is DEFAULT else held}"}


def head(route, length, kind="application/json", held=DEFAULT, **more):
    headers = {"host": "localhost", "content-type": kind, "content-length": length, **bearer(held), **more}
    fields = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"POST /v1/collections/kb/{route} HTTP/1.1\r\n{fields}\r\n".encode()


def request(route="search", body=None, held=DEFAULT, **headers):
    encoded = json.dumps(body or {"query": "claim"}).encode()
    return head(route, len(encoded), held=held, **headers) + encoded


def answer(connection):
    with HTTPResponse(connection) as response:
        response.begin()
        return httpx2.Response(response.status, headers=response.getheaders(), content=response.read())


@contextmanager
def hosted(app, receive_seconds=PATIENCE):
    """Serves the app as `ragward serve` does, but on a thread, and without uvicorn's pauses."""
    loop, state = uvloop.new_event_loop(), ServerState()
    config = uvicorn.Config(app, ws="none", log_config=None, access_log=False, proxy_headers=False)
    config.load()
    state.default_headers = [(b"date", b"Thu, 01 Jan 2026 00:00:00 GMT")]
    lifespan = app.router.lifespan_context(app)

    async def start():
        await lifespan.__aenter__()
        return await loop.create_server(
            partial(Connection, config, state, {}, seconds=receive_seconds), "127.0.0.1", 0
        )

    async def drain():
        for connection in list(state.connections):
            connection.shutdown()

    async def stop(server):
        server.close()
        await drain()
        for connection in list(state.connections):
            connection.transport.abort()
        await asyncio.gather(*state.tasks)
        await lifespan.__aexit__(None, None, None)

    def run(work):
        return asyncio.run_coroutine_threadsafe(work, loop).result(PATIENCE)

    thread = Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        server = run(start())
        api = Api(server.sockets[0].getsockname()[1])
        api.open_connections, api.drain = lambda: len(state.connections), lambda: run(drain())
        try:
            with api.http:
                yield api
        finally:
            run(stop(server))
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


class Model(FakeEmbedder):
    """It waits for `go` on a text with "stall", and raises `fault` on one with "fail"."""

    def __init__(self):
        super().__init__()
        self.go, self._stalled, self.fault, self.queries = Event(), Semaphore(0), None, []

    def embed(self, texts, purpose):
        if purpose == "query":
            self.queries += texts
        if any("stall" in text for text in texts):
            self._stalled.release()
            assert self.go.wait(PATIENCE)
        if self.fault and any("fail" in text for text in texts):
            raise self.fault
        return super().embed(texts, purpose)

    def wait_for_stall(self):
        assert self._stalled.acquire(timeout=PATIENCE)
