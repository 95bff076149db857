"""The examples in the docs run, and their tables are the code's."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from dataclasses import fields
from pathlib import Path

from ragward.server import Limits, endpoints
from ragward.service import telemetry
from tests.cli import conftest as cli
from tests.contract.page import run_page
from tests.server.support import PATIENCE, hosted

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/server.md").read_text()
folder = cli.folder


def test_the_shell_examples():
    Path("ragward").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m tests.server.program "$@"\n')
    Path("ragward").chmod(0o755)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    script = "".join(re.findall(r"^```sh\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)).replace("8000", port)
    added = {"PATH": f"{Path.cwd()}:{os.environ['PATH']}", "PYTHONPATH": str(ROOT), "no_proxy": "127.0.0.1"}
    with subprocess.Popen(
        ["sh", "-ec", script],
        env=os.environ | added,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as shell:
        try:
            printed, _ = shell.communicate(timeout=3 * PATIENCE)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    ready, indexed, found, uploaded, streamed = json.loads(f"[{printed.replace('}{', '},{')}]")
    assert (uploaded["id"], uploaded["indexed"]) == ("rates.md", 1)
    assert (ready["status"], indexed["indexed"], streamed["indexed"]) == ("ready", 1, 1)
    assert found["hits"][0]["citation"] == "travel, line 1"


def test_the_mounted_app():
    with hosted(run_page("server.md")["app"]) as api:
        assert api.http.get("/rag/readyz").json() == {"status": "ready"}


def test_the_page_on_langchain():
    assert run_page("langchain.md")["documents"]


def test_every_limit_and_metric_is_listed():
    assert [each.name for each in fields(Limits) if f"| `{each.name}` |" not in PAGE] == []
    metrics = [each for each in vars(telemetry).values() if isinstance(each, telemetry.Metric)]
    assert [each.name for each in [*metrics, endpoints.REQUESTS] if f"`{each.name}`" not in PAGE] == []
