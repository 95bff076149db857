"""Times one tenant's requests while another keeps many slow ones in progress: `python -m benches.fairness`.

Each case has an idle spell, the onset of the flood, and a busy spell. Name cases to run only those.
"""

import json
import random
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from hashlib import pbkdf2_hmac
from http.client import HTTPConnection
from itertools import count
from socket import create_connection
from tempfile import TemporaryDirectory
from threading import Event, Thread
from timeit import repeat
from typing import Any, NamedTuple

import jwt
import numpy as np
from numpy.typing import NDArray

import ragward as rw
from ragward.embedders.protocol import Purpose
from ragward.server import Limits, Tokens, create_app, running
from ragward.testing import FakeEmbedder

SECRET = "the secret of this benchmark alone"
DOCUMENTS, FEW_DOCUMENTS = 5000, 20  # the second is with the default model
SPELL_SECONDS, ONSET_SECONDS, PAUSE_SECONDS = 4, 2, 0.01
QUERY_SECONDS, SLOW_SECONDS = 0.005, 0.15  # the first is about what a small local model takes

_numbers = count()

Body = Callable[[int], dict[str, Any]]


class Case(NamedTuple):
    route: str
    in_progress: int
    slow: Body
    quick: Body
    has_real_model: bool = False


def search(at: int) -> dict[str, Any]:
    return {"query": f"w{at % 5000} n{at}"}  # never in the cache of query vectors


CASES = {
    "waiting": Case("search", 40, lambda at: {"query": f"wait {at}"}, search),
    "native": Case("search", 40, lambda at: {"query": f"compute {at}"}, search),
    "python": Case("search", 40, lambda at: {"query": f"interpret {at}"}, search),
    "phrases": Case("search", 40, lambda at: {"query": "w1", "must_contain": ["absent"]}, search),
    "long": Case("search", 40, lambda at: {"query": f"{at}" + " a rather long question" * 100}, search, True),
    "updates": Case(
        "update",
        30,
        lambda at: {"ids": list(map(str, range(DOCUMENTS))), "metadata": {"at": at}},
        lambda at: {"ids": ["1"], "principals": [rw.TENANT, f"p{at}"]},
    ),
}


class Model(FakeEmbedder):
    """A query takes `QUERY_SECONDS` without the GIL. The slow kinds take `SLOW_SECONDS`."""

    def __init__(self) -> None:
        super().__init__()
        seconds = min(repeat(lambda: pbkdf2_hmac("sha256", b"", b"", 10_000), number=1, repeat=20))
        self._rounds_a_second = 10_000 / seconds

    def embed(self, texts: list[str], purpose: Purpose) -> NDArray[np.float32]:
        if texts[0].startswith("wait"):
            time.sleep(SLOW_SECONDS)
        elif texts[0].startswith("interpret"):
            end = time.thread_time() + SLOW_SECONDS
            while time.thread_time() < end:
                sum(range(100))
        elif purpose == "query":
            seconds = SLOW_SECONDS if texts[0].startswith("compute") else QUERY_SECONDS
            pbkdf2_hmac("sha256", b"", b"", int(self._rounds_a_second * seconds))
        return super().embed(texts, purpose)


def serve(folder: str, has_real_model: bool) -> None:
    source, documents_each = random.Random(0), FEW_DOCUMENTS if has_real_model else DOCUMENTS
    with rw.connect(folder, embedder=None if has_real_model else Model()) as rag:
        for tenant in "busy", "other":
            texts = (" ".join(f"w{source.randrange(5000)}" for _ in range(60)) for _ in range(documents_each))
            documents = (rw.Document(str(at), text, principals=[rw.TENANT]) for at, text in enumerate(texts))
            rag.tenant(tenant).index("kb", documents)
        listener = running.bind("127.0.0.1", 0, loopback_only=True)
        print(listener.getsockname()[1], flush=True)
        running.run(lambda: create_app(rag, ["kb"], tokens=Tokens(secret=SECRET)), listener, 1, Limits())


def sender(port: int, tenant: str, route: str) -> Callable[[dict[str, Any]], int]:
    """Returns a function that sends a body over one kept connection, and gives the status."""
    claims = {"aud": "ragward", "exp": time.time() + 3600, "tenant": tenant, "principals": [rw.TENANT]}
    token = jwt.encode(claims | {"scope": "ragward:read ragward:write"}, SECRET)
    headers = {"authorization": f"Bearer {token}", "content-type": "application/json"}
    connection = HTTPConnection("127.0.0.1", port)

    def send(body: dict[str, Any]) -> int:
        connection.request("POST", f"/v1/collections/kb/{route}", json.dumps(body), headers)
        with connection.getresponse() as response:
            response.read()
            return response.status

    return send


def measure(port: int, case: Case) -> str:
    send, stop = sender(port, "other", case.route), Event()
    statuses, done = set[int](), list[int]()

    def probe(duration: float) -> list[float]:
        milliseconds, end = [], time.monotonic() + duration
        while (started := time.monotonic()) < end:
            statuses.add(send(case.quick(next(_numbers))))
            milliseconds.append(1000 * (time.monotonic() - started))
            time.sleep(PAUSE_SECONDS)
        return milliseconds

    def flood() -> None:
        send = sender(port, "busy", case.route)
        while not stop.is_set():
            done.append(send(case.slow(next(_numbers))))

    probe(0.3)
    idle, threads = probe(SPELL_SECONDS), [Thread(target=flood) for _ in range(case.in_progress)]
    for thread in threads:
        thread.start()
    onset, done_before = probe(ONSET_SECONDS), len(done)
    busy, rate = probe(SPELL_SECONDS), (len(done) - done_before) / SPELL_SECONDS
    stop.set()
    for thread in threads:
        thread.join()
    (idle_50, idle_99), (busy_50, busy_99) = (np.percentile(each, [50, 99]) for each in (idle, busy))
    return (
        f"p50 {idle_50:.1f} to {busy_50:.1f} ms, p99 {idle_99:.1f} to {busy_99:.1f} ms "
        f"({busy_99 / idle_99:.1f} times, {len(busy)} requests), worst at the onset {max(onset):.0f} ms, "
        f"statuses {sorted(statuses)}; the busy tenant made {rate:.1f} a second"
    )


def main(names: list[str]) -> None:
    for has_real_model in False, True:
        if some := [name for name in names if CASES[name].has_real_model == has_real_model]:
            run_on_one_server(some, has_real_model)


def run_on_one_server(names: list[str], has_real_model: bool) -> None:
    program = f"import sys, benches.fairness as it; it.serve(sys.argv[1], {has_real_model})"
    command = [sys.executable, "-c", program]
    with (
        TemporaryDirectory() as folder,
        subprocess.Popen([*command, folder], stdout=subprocess.PIPE) as server,
    ):
        try:
            assert server.stdout
            port = int(server.stdout.readline())
            while not listens(port):
                time.sleep(0.1)
            for name in names:
                print(f"{name:8}", measure(port, CASES[name]), flush=True)
        finally:
            server.terminate()


def listens(port: int) -> bool:
    with suppress(ConnectionError), create_connection(("127.0.0.1", port)):
        return True
    return False


if __name__ == "__main__":
    main(sys.argv[1:] or list(CASES))
