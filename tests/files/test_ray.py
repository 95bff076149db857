"""Runs on_ray.py in a session of its own, so that a stuck Ray can be ended whole."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest

import ragward as rw
from ragward.integrations.ray_tasks import on_worker
from tests.files.samples import needs
from tests.postgres.conftest import postgres  # noqa: F401

ROOT = Path(__file__).parents[2]
LIMIT_SECONDS = 300

# Every Python process of the run loads this. It notes the process, and refuses and notes any other host.
WATCH = """
import os, sys

def note(kind, what):
    with open(os.path.join(os.path.dirname(__file__), kind), "a") as log:
        print(what, file=log)

def watch(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in (None, "127.0.0.1", "::1", "localhost"):
        note("hosts", host)
        raise OSError("not loopback")

note("processes", sys.orig_argv[1:3])
sys.addaudithook(watch)
"""


def alive_in(session):
    found = []
    for status in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, _, _, its_session = status.read_bytes().rpartition(b")")[2].split()[:4]
            if int(its_session) == session and state != b"Z":
                found.append(int(status.parent.name))
    return found


def run_whole(command, variables, log):
    """The exit status, or None after the limit; and the processes that outlived it, which are killed."""
    with log.open("wb") as out:
        process = subprocess.Popen(
            command, cwd=ROOT, env=os.environ | variables, stdout=out, stderr=out, start_new_session=True
        )
    try:
        with suppress(subprocess.TimeoutExpired):
            process.wait(LIMIT_SECONDS)
            deadline = time.monotonic() + 10
            while alive_in(process.pid) and time.monotonic() < deadline:
                time.sleep(0.1)
        return process.returncode, alive_in(process.pid)
    finally:
        process.kill()
        for pid in alive_in(process.pid):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        process.wait()


def test_a_real_ray_equals_one_process_asks_no_other_host_and_ends_whole(postgres, tmp_path):  # noqa: F811
    needs("ray")
    (tmp_path / "sitecustomize.py").write_text(WATCH)
    (tmp_path / "hosts").touch()
    with tempfile.TemporaryDirectory(dir="/tmp") as short:  # for Ray's sockets
        variables = {
            "TEST_POSTGRES": json.dumps({key: getattr(postgres, key) for key in ("url", "user", "password")}),
            "PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT)]),
            "RAY_TMPDIR": short,
        }
        command = [sys.executable, "-m", "pytest", "-x", "--durations=5", "tests/files/on_ray.py"]
        ending = run_whole([*command, f"--basetemp={tmp_path}/inner"], variables, tmp_path / "log")
    print((tmp_path / "log").read_text())
    assert ending == (0, [])
    assert "dashboard.py" in (tmp_path / "processes").read_text()  # the one that holds the usage module
    assert (tmp_path / "hosts").read_text() == ""


def test_a_worker_opens_once_and_retries_only_what_may_succeed(monkeypatch):
    def work(context):
        if errors:
            raise errors.pop(0)
        return context.tenant

    monkeypatch.setattr("time.sleep", lambda _: None)
    errors = [rw.StoreError("busy", retryable=True), rw.StoreError("refused")]
    with pytest.raises(rw.StoreError, match="refused"):
        on_worker("job", lambda: rw.context("first"), work)
    assert [on_worker(job, lambda: rw.context("second"), work) for job in ("job", "next")] == [
        "first",
        "second",
    ]
