"""`ragward serve` and `ragward token`, the first also as real processes."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import jwt
import psutil
import pytest

import ragward as rw
from ragward.server import running
from tests.cli import conftest as cli
from tests.server.support import (
    LINES,
    PATIENCE,
    READ,
    SECRET,
    Api,
    answer,
    form,
    hosted,
    lines,
    refused,
    request,
    row,
    token,
    until,
)
from tests.server.test_tokens import OTHER_SECRET, pem, private

ROOT = Path(__file__).parents[2]
folder, ragward = cli.folder, cli.ragward


@contextmanager
def started(flags, workers=1, secret=SECRET):
    """Yields a client, the process, and a function that gives what it has printed."""
    command = [sys.executable, "-m", "tests.server.program", "serve", "--port", "0", "--collection", "kb"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | ({"RAGWARD_JWT_SECRET": secret} if secret else {})
    with Path("log").open("w") as log:
        command += [*flags.split(), "--workers", str(workers)]
        process = subprocess.Popen(command, env=environment, stdout=log, stderr=log, start_new_session=True)
    printed = Path("log").read_text
    try:
        until(lambda: printed().count("is ready") == workers or process.poll() is not None)
        api = Api(int(re.search(r"127\.0\.0\.1:(\d+)", printed())[1]))
        assert process.poll() is None, printed()
        until(lambda: listens(api))
        with api.http:
            yield api, process, printed
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def listens(api):
    with suppress(ConnectionError), api.connect():
        return True


@pytest.fixture
def apps(monkeypatch):
    """The apps that `serve` would have run."""
    made = []
    monkeypatch.setattr(running, "run", lambda make_app, *_: made.append(make_app()))
    return made


@pytest.mark.parametrize(
    ("flags", "secret", "named"),
    [
        ("", None, "no key to verify tokens with"),
        ("", "", "32 bytes"),
        ("--dev", SECRET, "--dev checks no key"),
        ("--dev --host 0.0.0.0", None, "only on loopback"),
        ("--dev --host ::", None, "only on loopback"),
        ("--jwks-url https://example.com/keys", SECRET, "exactly one"),
        ("--jwks-url https://example.com/keys", None, "--jwt-issuer"),
        ("--jwt-public-key docs/travel.md", None, "PEM"),
        ("--jwt-public-key missing.pem", None, "missing.pem"),
        ("--dev --limit reads=1", None, "no limit 'reads'"),
        ("--dev --limit max_reads=many", None, "max_reads must be an integer"),
    ],
)
def test_it_refuses_to_start_unsafely(ragward, apps, monkeypatch, flags, secret, named):
    if secret is not None:
        monkeypatch.setenv("RAGWARD_JWT_SECRET", secret)
    ending = ragward(f"serve --port 0 {flags}")
    assert (ending.status, apps) == (2, [])
    assert named in ending.err


def test_a_port_in_use_is_named(ragward, apps):
    with socket.create_server(("127.0.0.1", 0)) as other:
        ending = ragward(f"serve --dev --port {other.getsockname()[1]}")
    assert (ending.status, "cannot listen" in ending.err) == (1, True)


def test_a_minted_token_opens_what_it_names(ragward, apps, monkeypatch):
    assert "RAGWARD_JWT_SECRET" in ragward("token").err
    monkeypatch.setenv("RAGWARD_JWT_SECRET", OTHER_SECRET)
    reader = ragward("token --tenant acme --principal role:a --expires-in 600").out.strip()
    stated = jwt.decode(reader, OTHER_SECRET, ["HS256"], audience="ragward")
    assert (stated["tenant"], stated["principals"], stated["scope"]) == ("acme", ["role:a"], READ)
    assert stated["exp"] <= time.time() + 600
    operator = ragward.json("token --scope admin --subject ada")["token"]
    stated = jwt.decode(operator, OTHER_SECRET, ["HS256"], audience="ragward")
    assert (stated["scope"], stated["sub"]) == ("ragward:admin", "ada")
    assert ragward("token --scope owner").status == 2

    monkeypatch.setenv("RAGWARD_JWT_PREVIOUS_SECRET", OTHER_SECRET)
    monkeypatch.setenv("RAGWARD_JWT_SECRET", SECRET)
    monkeypatch.setenv("RAGWARD_LANGUAGE", "german")
    writer = ragward.json("token --tenant acme --scope write")["token"]
    assert ragward("serve --port 0 --collection kb --limit max_body_bytes=99").status == 0
    with hosted(*apps) as api:
        api.call("index", writer, documents=[row("a", "Häuser", ["role:a"])])
        assert api.found("Haus", reader, mode="lexical") == ["a"]
        refused(api.post("delete", reader, ids=["a"]), 403, "forbidden")
        refused(api.post("search", reader, query="x" * 99), 413, "too_large")
        refused(api.post("search", ragward("token --dev").out.strip(), query="x"), 401, "invalid_token")


def test_a_public_key_from_a_file(ragward, apps):
    Path("key.pem").write_text(pem(private("ES256")), "utf-8-sig")
    ragward("index docs --collection kb")
    flags = "--jwt-public-key key.pem --jwt-audience search --tenant-claim org --principals-claim groups"
    assert ragward(f"serve --port 0 --collection kb {flags}").status == 0
    stated = {
        "aud": "search",
        "exp": time.time() + 600,
        "org": "default",
        "groups": [rw.TENANT],
        "scope": READ,
    }
    with hosted(*apps) as api:
        assert len(api.found("claim", jwt.encode(stated, private("ES256"), "ES256"))) == 2


@pytest.mark.parametrize(("flags", "variable"), [("--jwt-issuer a --jwt-issuer b", ""), ("", "a b")])
def test_several_issuers(ragward, apps, monkeypatch, flags, variable):
    monkeypatch.setenv("RAGWARD_JWT_SECRET", SECRET)
    monkeypatch.setenv("RAGWARD_JWT_ISSUER", variable)
    assert ragward(f"serve --port 0 --collection kb {flags}").status == 0
    with hosted(*apps) as api:
        statuses = [api.post("index", token(iss=each), documents=[]).status_code for each in "abc"]
    assert statuses == [200, 200, 401]


@pytest.mark.parametrize("workers", [1, 2])
def test_a_model_that_hangs_does_not_keep_the_server_from_exiting(workers):
    with started("--limit work_seconds=2", workers) as (api, process, printed), api.connect() as connection:
        api.call("index", documents=[row("a")])
        connection.sendall(request(body={"query": "hang"}))
        until(lambda: "hangs" in printed())
        process.terminate()
        assert answer(connection).status_code == 503
        assert process.wait(PATIENCE) == 0


def test_on_sigterm_it_answers_what_ends_in_time_and_gives_the_rest_a_503():
    body = lines(row("late"))
    with started(f"--limit work_seconds=3 --limit receive_seconds={PATIENCE}") as (api, process, printed):
        upload, kind = form("a.txt", b"text")
        upload = upload.replace(b"Content-Disp", b"Content-Transfer-Encoding: hunter2\r\nContent-Disp", 1)
        assert api.send("upload", upload, kind).is_success
        with api.begin("index", len(body), LINES) as ending, api.begin("index", 999, LINES) as endless:
            process.terminate()
            until(lambda: not listens(api))
            ending.sendall(body)
            assert answer(ending).json()["indexed"] == 1
            refused(answer(endless), 503, "shutting_down")
        assert process.wait(PATIENCE) == 0
    assert "Traceback" not in printed()
    assert "hunter2" not in printed()


def test_workers_share_one_store_add_up_their_metrics_and_drain():
    flags = f"--limit receive_seconds={PATIENCE} --audit trail --audit-queries --access-log"
    with started(flags, workers=2) as (api, process, printed):
        workers = [psutil.Process(int(pid)) for pid in re.findall(r"Process (\d+) is ready", printed())]
        first, second = (Api(api.port) for _ in workers)
        for client, other in (first, workers[1]), (second, workers[0]):
            other.suspend()  # so that the client's kept connection is to the one that is awake
            assert client.http.get("/readyz").status_code == 200
            other.resume()

        first.call("index", documents=[row("a", "claim")])
        second.call("index", documents=[row("b", "claim")])
        assert first.found("claim") == second.found("claim") == ["a", "b"]
        second.call("update", ids=["a"], principals=[rw.NOBODY])
        assert first.found("claim") == ["b"]
        assert "ragward_search_hits_total 5.0" in first.http.get("/metrics").text
        events = list(map(json.loads, Path("trail").read_text().splitlines()))
        assert [each["query"] or each["operation"] for each in events] == [
            *("index", "index", "claim", "claim", "update", "claim")
        ]
        assert all(printed().count(f"request {each['request_id']}") == 1 for each in events)

        body = lines(row("late"))
        with api.begin("index", len(body), LINES) as upload:
            process.terminate()
            until(lambda: not listens(api))
            upload.sendall(body)
            assert answer(upload).json()["indexed"] == 1
        assert process.wait(PATIENCE) == 0
        assert not any(each.is_running() for each in workers)
