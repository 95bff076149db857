"""The HTTP service on loopback: what its layer adds to a search, and how it holds up under load.

Run it as `python -m benches.service`, or with `--small` to see only that it works. It exits with 1 if a
request fails. The embedder is a hashed bag of words, so that no model hides the layer's time; `--model` uses
the default model.
"""

import argparse
import asyncio
import json
import multiprocessing
import random
import re
import secrets
import socket
import tempfile
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import accumulate, count, cycle
from statistics import median, quantiles

import psutil
import uvicorn
import uvloop
from fastapi import FastAPI

import ragward as rw
from ragward.server import Limits, Tokens, create_app, running
from ragward.server.tokens import READ, WRITE, Claims, mint
from ragward.testing import FakeEmbedder

TENANT = COLLECTION = "bench"
ROLES = [f"role:{number}" for number in range(4)]
REPLACED, REPLACED_AT_ONCE = 1000, 50
BLOCK, UNTIMED = 100, 20
PATIENCE_SECONDS = 60

_WORDS = [f"w{rank}" for rank in range(10_000)]
_ZIPF = list(accumulate(1 / (rank + 1) for rank in range(len(_WORDS))))
_LENGTH = re.compile(rb"content-length: (\d+)")


def words(source: random.Random, length: int) -> str:
    return " ".join(source.choices(_WORDS, cum_weights=_ZIPF, k=length))


def document(source: random.Random, number: int) -> rw.Document:
    return rw.Document(str(number), words(source, 150), principals=[ROLES[number % len(ROLES)]])


def connect(folder: str, model: bool) -> rw.Rag:
    fake = FakeEmbedder(384)
    fake.embedded = deque(maxlen=0)  # it would remember every text
    return rw.connect(folder, embedder=None if model else fake)


def serve_ours(folder: str, model: bool, secret: str, listener: socket.socket) -> None:
    def app() -> FastAPI:
        return create_app(connect(folder, model), [COLLECTION], tokens=Tokens(secret=secret))

    running.run(app, listener, 1, Limits())


def serve_empty(listener: socket.socket) -> None:
    """Serves an empty FastAPI route, with no body, thread or log, on the same loop and parser as ours."""
    app = FastAPI()

    @app.get("/")
    async def empty() -> None:
        pass

    settings = uvicorn.Config(app, loop="uvloop", http="httptools", log_level="warning", access_log=False)
    settings.timeout_keep_alive = 3600  # it is idle during the others' turns
    uvicorn.Server(settings).run([listener])


@contextmanager
def started(serve: Callable[[socket.socket], None]) -> Iterator[tuple[int, psutil.Process]]:
    with running.bind("127.0.0.1", 0, loopback_only=True) as listener:
        listener.listen()  # so the first request waits for the server
        process = multiprocessing.get_context("spawn").Process(target=serve, args=[listener])
        process.start()
        port = listener.getsockname()[1]
    try:
        yield port, psutil.Process(process.pid)
    finally:
        process.terminate()
        process.join()


def post(route: str, token: str, body: str, kind: str = "application/json") -> bytes:
    head = f"POST /v1/collections/{COLLECTION}/{route} HTTP/1.1\r\nhost: localhost\r\n"
    head += f"authorization: Bearer {token}\r\ncontent-type: {kind}\r\ncontent-length: {len(body)}\r\n"
    return f"{head}\r\n{body}".encode("ascii")


def exchange(connection: socket.socket, request: bytes) -> None:
    """Sends a request and reads its answer on a bare socket, since an HTTP library would add its own time."""
    connection.sendall(request)
    head, body = b"", b""
    while b"\r\n\r\n" not in head:
        head += _received(connection)
    head, _, body = head.partition(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 200"), (head, body)
    length = int(_LENGTH.search(head)[1])
    while len(body) < length:
        body += _received(connection)


def _received(connection: socket.socket) -> bytes:
    if not (data := connection.recv(2**16)):
        raise ConnectionError("the server closed the connection")
    return data


def overhead(rag: rw.Rag, port: int, reader: Callable[[], str], rounds: int) -> dict[str, tuple[float, ...]]:
    """Times single searches, with a token that the server has seen and with a new one each time.

    Returns for each the seconds in the library, over HTTP and of an empty route, and the seconds that HTTP
    adds. Each is a median over rounds, in which the three take turns.
    """
    source, held = random.Random(1), reader()
    ways = {
        "Added by the HTTP layer": lambda body: post("search", held, body),
        "Added with a new token each time": lambda body: post("search", reader(), body),
    }
    turns = {way: [] for way in ways}
    with started(serve_empty) as (empty_port, _), ExitStack() as stack:
        empty, *ours = (
            stack.enter_context(socket.create_connection(("127.0.0.1", each)))
            for each in [empty_port, *[port] * len(ways)]
        )
        for (way, request), connection in [*zip(ways.items(), ours, strict=True)] * rounds:
            queries = [words(source, 6) for _ in range(BLOCK)]
            requests = [request(json.dumps({"query": query})) for query in queries]
            library = _median_seconds(partial(rag.search, COLLECTION, principals=ROLES[:2]), queries)
            served = _median_seconds(partial(exchange, connection), requests)
            bare = _median_seconds(partial(exchange, empty), [b"GET / HTTP/1.1\r\nhost: x\r\n\r\n"] * BLOCK)
            turns[way].append((library, served, bare, served - library))
    return {way: tuple(map(median, zip(*rows, strict=True))) for way, rows in turns.items()}


def _median_seconds(work: Callable, inputs: list) -> float:
    seconds = []
    for each in inputs:
        start = time.perf_counter()
        work(each)
        seconds.append(time.perf_counter() - start)
    return median(seconds[UNTIMED:])  # the first refill the CPU's caches after the others' turns


@dataclass
class Load:
    seconds: list[float] = field(default_factory=list)  # of each search
    replaced: int = 0
    failures: Counter[str] = field(default_factory=Counter)
    memory: list[int] = field(default_factory=list)

    @property
    def resident(self) -> tuple[float, float]:
        """Returns the median memory over the tenth of the run before its middle, and over its last tenth."""
        middle, tenth = len(self.memory) // 2, max(len(self.memory) // 10, 1)
        return median(self.memory[middle - tenth : middle]), median(self.memory[-tenth:])


async def under_load(
    port: int, server: psutil.Process, token: Callable[..., str], clients: int, seconds: float, stored: int
) -> Load:
    load, end = Load(), time.monotonic() + seconds

    async def client(requests: Iterator[bytes], accept: Callable[[dict, float], bool]) -> None:
        while time.monotonic() < end:
            try:
                await converse(requests, accept)
            except (OSError, EOFError) as error:
                load.failures[type(error).__name__] += 1

    async def converse(requests: Iterator[bytes], accept: Callable[[dict, float], bool]) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        try:
            while time.monotonic() < end:
                writer.write(next(requests))
                start = time.perf_counter()
                async with asyncio.timeout(PATIENCE_SECONDS):
                    head = await reader.readuntil(b"\r\n\r\n")
                    body = await reader.readexactly(int(_LENGTH.search(head)[1]))
                elapsed = time.perf_counter() - start
                if not head.startswith(b"HTTP/1.1 200"):
                    load.failures[f"status {head[9:12].decode()}"] += 1
                elif not accept(json.loads(body), elapsed):
                    load.failures["a wrong answer"] += 1
        finally:
            writer.close()

    def searches(number: int) -> Iterator[bytes]:
        source, held = random.Random(number), token(READ, ROLES[number % len(ROLES)], f"user:{number}")
        while True:
            yield post("search", held, json.dumps({"query": words(source, 6)}))

    def searched(role: int, result: dict, elapsed: float) -> bool:
        load.seconds.append(elapsed)
        return [int(hit["document_id"]) % len(ROLES) for hit in result["hits"]] == [role] * 5

    def replacements() -> Iterator[bytes]:
        source, numbers, held = random.Random(-1000), cycle(range(min(REPLACED, stored))), token(WRITE)
        while True:
            lines = (json.dumps(asdict(document(source, next(numbers)))) for _ in range(REPLACED_AT_ONCE))
            yield post("index", held, "\n".join(lines), "application/x-ndjson")

    def replaced(report: dict, _: float) -> bool:
        load.replaced += report["indexed"]
        return report["indexed"] == REPLACED_AT_ONCE

    async def watch() -> None:
        with suppress(psutil.NoSuchProcess):  # the clients report that
            while time.monotonic() < end:
                load.memory.append(server.memory_info().rss)
                await asyncio.sleep(seconds / 200)

    searchers = (client(searches(each), partial(searched, each % len(ROLES))) for each in range(clients))
    await asyncio.gather(watch(), client(replacements(), replaced), *searchers)
    return load


def table(times: dict[str, tuple[float, ...]], load: Load, seconds: float) -> str:
    middle, last = (each / 2**20 for each in load.resident)
    cuts = quantiles(load.seconds, n=100)
    library, served, empty, *_ = next(iter(times.values()))
    rows = {
        "A search in the library": f"{1e6 * library:,.0f} µs",
        "The same search over HTTP": f"{1e6 * served:,.0f} µs",
        "An empty FastAPI route": f"{1e6 * empty:,.0f} µs",
        **{way: f"{1e6 * added:,.0f} µs" for way, (*_, added) in times.items()},
        "Searches under load": f"{len(load.seconds) / seconds:,.0f} a second",
        "Their median and 99th percentile": f"{1e3 * cuts[49]:,.1f} ms and {1e3 * cuts[98]:,.1f} ms",
        "Documents replaced meanwhile": f"{load.replaced / seconds:,.0f} a second",
        "Failed requests": f"{load.failures.total():,}",
        "Resident memory at half time and at the end": f"{middle:,.0f} MiB and {last:,.0f} MiB",
    }
    return "\n".join(["| Measure | Result |", "|---|---|", *(f"| {a} | {b} |" for a, b in rows.items())])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=10_000, help="each of one chunk; at least 50")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=60, help="of load")
    parser.add_argument("--rounds", type=int, default=50, help=f"of {BLOCK} single requests")
    parser.add_argument("--model", action="store_true")
    parser.add_argument("--small", action="store_true", help="200 documents, 3 seconds and 1 round")
    if parser.parse_args().small:
        parser.set_defaults(documents=200, seconds=3, rounds=1)
    given, secret = parser.parse_args(), secrets.token_hex(32)

    expiries = count(int(time.time()) + 86_400)  # so that no two tokens are the same

    def token(scope: str, *principals: str) -> str:
        claims = Claims(TENANT, list(principals), frozenset([scope]), next(expiries))
        return mint(claims, "ragward", secret)

    with tempfile.TemporaryDirectory() as folder, connect(folder, given.model) as rag, rw.context(TENANT):
        source = random.Random(0)
        rag.index(COLLECTION, (document(source, number) for number in range(given.documents)))
        with started(partial(serve_ours, folder, given.model, secret)) as (port, server):
            times = overhead(rag, port, partial(token, READ, *ROLES[:2]), given.rounds)
            load = uvloop.run(under_load(port, server, token, given.clients, given.seconds, given.documents))
    print(table(times, load, given.seconds))
    if not load.replaced:
        load.failures["nothing was replaced"] += 1
    if load.failures:
        raise SystemExit(f"requests failed: {dict(load.failures)}")


if __name__ == "__main__":
    main()
