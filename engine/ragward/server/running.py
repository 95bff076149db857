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
from typing import Any

import uvicorn
from fastapi import FastAPI
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from ragward.credentials.endpoints import is_loopback
from ragward.model.errors import InvalidInputError, RagError
from ragward.server.lending import LendingConnection
from ragward.server.limits import Limits
from ragward.server.prometheus import SHARED_FOLDER
from ragward.server.shortcuts import Shortcuts

_KEEP_ALIVE_SECONDS = 75  # longer than the usual 60 of a proxy, which would else send on a closing connection
_WORKER_SILENCE_SECONDS = 60  # a worker that loads a model may be slow to answer its supervisor
_SWITCH_SECONDS = 2e-4
_ALLOCATIONS_BETWEEN_COLLECTIONS = 10_000


def bind(host: str, port: int, loopback_only: bool) -> socket.socket:
    """It does not listen yet, so a connection is refused until a worker is warm."""
    if loopback_only and not is_loopback(host):
        raise InvalidInputError("--dev believes any token, so it serves only on loopback; leave out --host")
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except (OSError, TypeError) as error:
        listener.close()
        raise RagError(f"cannot listen on {host}, port {port}: {error}; see --host and --port") from error
    return listener


def run(make_app: Callable[[], FastAPI], listener: socket.socket, workers: int, limits: Limits) -> None:
    """Returns after SIGTERM, once the requests in hand are answered. `make_app` must pickle."""
    settings: dict[str, Any] = {
        "http": partial(LendingConnection, seconds=limits.receive_seconds),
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
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # uvicorn raises it again after draining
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
        for listener in self.sockets:  # else it would queue connections that no worker will take
            listener.close()
        super().terminate_all()


def _warm(make_app: Callable[[], FastAPI]) -> Shortcuts:
    """Before uvicorn starts, which would report a failure as a traceback."""
    app = make_app()
    app.state.service.warm_up()
    # A search takes the GIL back after each kernel. By default, indexing would keep it for 5 ms each time.
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.freeze()  # so that a full collection does not walk all that the imports made
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    print(f"Process {os.getpid()} is ready.", file=sys.stderr, flush=True)
    return Shortcuts(app)


def _in_worker(make_app: Callable[[], FastAPI]) -> Shortcuts:
    try:
        return _warm(make_app)
    except Exception as error:  # any other exit status would have it started again, for ever
        logging.getLogger("ragward.server").error("error: %s", error)
        sys.exit(STARTUP_FAILURE)
