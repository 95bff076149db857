"""Runs an app under uvicorn, in this process or in several."""

import gc
import logging
import math
import os
import signal
import socket
import sys
from collections.abc import Callable
from functools import partial
from tempfile import TemporaryDirectory
from threading import Timer
from typing import Any

import uvicorn
from fastapi import FastAPI
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from ragward.credentials.endpoints import is_loopback
from ragward.model.errors import InvalidInputError, RagError
from ragward.server.connections import Connection
from ragward.server.limits import Limits
from ragward.server.prometheus import SHARED_FOLDER

_KEEP_ALIVE_SECONDS = 75  # longer than the usual 60 of a proxy, so that the proxy closes first
_WORKER_SILENCE_SECONDS = 60  # a worker that loads a model may be slow to answer its supervisor
_EXIT_SECONDS = 3
_SWITCH_SECONDS = 2e-4
_ALLOCATIONS_BETWEEN_COLLECTIONS = 10_000


def bind(host: str, port: int, loopback_only: bool) -> socket.socket:
    """Returns a bound socket. It does not listen yet, so connections are refused until a worker is warm."""
    if loopback_only and not is_loopback(host):
        raise InvalidInputError("--dev accepts any token, so it serves only on loopback; leave out --host")
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except (OSError, TypeError) as error:
        listener.close()
        raise RagError(f"cannot listen on {host}, port {port}: {error}; see --host and --port") from error
    return listener


def run(make_app: Callable[[], FastAPI], listener: socket.socket, workers: int, limits: Limits) -> None:
    """Serves until SIGTERM, and then drains the requests in progress. `make_app` must be picklable."""
    settings: dict[str, Any] = {
        "http": partial(Connection, seconds=limits.receive_seconds),
        "loop": "uvloop",
        "ws": "none",
        "lifespan": "on",
        "log_level": "warning",
        "access_log": False,  # it would show whatever a caller puts in a URL
        "proxy_headers": False,
        "server_header": False,
        "timeout_keep_alive": _KEEP_ALIVE_SECONDS,
        "timeout_graceful_shutdown": math.ceil(limits.work_seconds),
        "timeout_worker_healthcheck": _WORKER_SILENCE_SECONDS,
        "workers": workers,
    }
    if workers == 1:
        signal.signal(signal.SIGTERM, _exit)  # uvicorn raises it again after draining
        uvicorn.Server(uvicorn.Config(_warm(make_app), **settings)).run([listener])
        return
    with TemporaryDirectory(prefix="ragward-metrics-") as folder:
        os.environ[SHARED_FOLDER] = folder
        config = uvicorn.Config(partial(_in_worker, make_app), factory=True, **settings)
        supervisor = _Supervisor(config, sockets=[listener])
        supervisor.run()
    if any(worker.exitcode == STARTUP_FAILURE for worker in supervisor.processes):
        raise RagError("a worker failed to start")


class _Supervisor(Multiprocess):
    def terminate_all(self) -> None:
        for listener in self.sockets:  # an open one would queue connections that no worker takes
            listener.close()
        super().terminate_all()


def _exit(*_: object) -> None:
    """Exits with status 0, by force if need be: Python waits for pool threads, and one may hang."""
    forced = Timer(_EXIT_SECONDS, os._exit, [0])
    forced.daemon = True
    forced.start()
    sys.exit(0)


def _warm(make_app: Callable[[], FastAPI]) -> FastAPI:
    """Makes and warms the app before uvicorn starts, which would report a failure as a traceback."""
    app = make_app()
    app.state.service.warm_up()
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # its warnings quote a caller's form
    # A search takes the GIL back after each kernel. By default, indexing would keep it for 5 ms each time.
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.freeze()  # so that a full collection does not walk all that the imports made
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    print(f"Process {os.getpid()} is ready.", file=sys.stderr, flush=True)
    return app


def _in_worker(make_app: Callable[[], FastAPI]) -> FastAPI:
    try:
        return _warm(make_app)
    except Exception as error:  # any other exit status would have it started again, for ever
        logging.getLogger("ragward.server").error("error: %s", error)
        sys.exit(STARTUP_FAILURE)
