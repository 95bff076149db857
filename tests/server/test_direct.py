"""A connection that is lent to a thread gets what the event loop would have given it."""

import json
import re
import socket
import struct
import threading
import time
from contextlib import ExitStack
from itertools import count

import psutil
import pytest
from opentelemetry.trace import NoOpTracer

import ragward as rw
from ragward.server import direct, wire
from ragward.service import telemetry
from tests.server.support import PATIENCE, READ, WRITE, answer, head, refused, row, token, until
from tests.server.test_command import started
from tests.server.test_telemetry import scraped

DIRECT = "direct reads"
HELD = token()
_numbers = count()


def request(route="search", body=None, held=HELD, kind="application/json", **headers):
    body = body if isinstance(body, bytes) else json.dumps(body or {"query": "claim"}).encode()
    return head(route, len(body), kind, held, **headers) + body


def exchange(connection, *args, **kwargs):
    connection.sendall(request(*args, **kwargs))
    return answer(connection)


def found(response):
    return [hit["document_id"] for hit in response.json()["hits"]]


def loans():
    return sum(thread.name == DIRECT for thread in threading.enumerate())


def is_any_lent(api):
    assert api.http.get("/healthz").is_success  # by now the loop has decided
    return any(each._loan for each in list(api.connections))


def answering_thread(connection, model):
    """The query is new, since a repeated one may not reach the model."""
    assert exchange(connection, body={"query": f"claim {next(_numbers)}"}).status_code == 200
    return model.threads[-1]


@pytest.fixture
def lent(model, monkeypatch):
    monkeypatch.setattr(direct, "_REST_OF_REQUEST_SECONDS", 1)  # a busy machine must not end the loan
    until(lambda: loans() == 0)
    with ExitStack() as stack:

        def lent(api):
            connection = stack.enter_context(api.connect())
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            assert [answering_thread(connection, model) for _ in range(3)] == ["reads", "reads", DIRECT]
            return connection

        yield lent


def all_answers(connection, sent):
    """Up to the close that a last request asks for, less what differs from one time to the next."""
    connection.sendall(sent + request("get", {"id": "travel"}, connection="close"))
    return steady(b"".join(iter(lambda: connection.recv(2**16), b"")))


def steady(received):
    return re.sub(rb'content-length: \d+|"timings":{.*?}', b"", received)


ANSWERED = {
    "search": request(),
    "options": request(body={"query": "pay", "top_k": 1, "mode": "vector", "where": {"year": [1, 2.5]}}),
    "get": request("get", {"id": "travel"}),
    "inspector": request().replace(b"/v1/collections/kb/search", b"/inspector/kb"),
    "unreadable": request("get", {"id": "pay"}),
    "new token": request(held=token(principals=["role:manager"])),
    "other tenant": request("get", {"id": "travel"}, token("borealis", [rw.TENANT, rw.PUBLIC])),
    "no token": request(held=None),
    "forged token": request(held=HELD[:-4]),
    "expired token": request(held=token(exp=1)),
    "write token": request(held=token(scope=WRITE)),
    "two tokens": request(Authorization=f"Bearer {token('borealis')}"),
    "identity in the body": request(body={"query": "pay", "principals": ["role:manager"]}),
    "blank query": request(body={"query": " "}),
    "not JSON": request(body=b"{"),
    "no body": request(body=b""),
    "failing model": request(body={"query": "fail"}),
    "spelling": request(kind="Application/JSON; charset=utf-8", held=HELD + " \t", connection="Keep-Alive"),
}
GIVEN_BACK = {
    "write": request("delete", {"ids": ["absent"]}),
    "write with a read token": request("delete", {"ids": ["travel"]}, token(scope=READ)),
    "mcp": request("mcp", {"jsonrpc": "2.0", "id": 1, "method": "ping"}),
    "page": b"GET /healthz HTTP/1.1\r\nhost: x\r\n\r\n",
    "method": request().replace(b"POST", b"PUT"),
    "collection": request().replace(b"/kb/", b"/other/"),
    "escaped path": request().replace(b"/kb/", b"/%6bb/"),
    "parameter": request("search?tenant=borealis"),
    "media type": request(kind="text/plain"),
    "compressed": request(**{"content-encoding": "gzip"}),
    "over the limit": request(body={"query": "claim " * 200}),
    "long headers": request(padding="x" * 70_000),
    "chunked": head("search", 0).replace(b"content-length: 0", b"transfer-encoding: chunked")
    + b'12\r\n{"query": "claim"}\r\n0\r\n\r\n',
    "upgrade": request(connection="Upgrade", upgrade="h2c"),
    "close": request(connection="close"),
    "HTTP/1.0": request(connection="keep-alive").replace(b"HTTP/1.1", b"HTTP/1.0"),
    "two lengths": request(**{"Content-Length": 2}),
    "not HTTP": b"hello\r\n\r\n",
}


def test_each_request_gets_the_answer_that_a_new_connection_gets(serve, lent, model):
    api, model.fault = serve(limits={"max_body_bytes": 1000}), ValueError()

    def answer_to(connection, sent):
        connection.sendall(sent)
        response = answer(connection)
        headers = {name: value for name, value in response.headers.items() if name != "content-length"}
        return response.status_code, headers, steady(response.content)

    statuses = set()
    for name, sent in (ANSWERED | GIVEN_BACK).items():
        with lent(api) as connection, api.connect() as new:
            status, headers, _ = got = answer_to(connection, sent)
            assert got == answer_to(new, sent), name
            if headers.get("connection") != "close":
                assert (answering_thread(connection, model) == DIRECT) == (name in ANSWERED), name
        statuses.add(status)
    assert statuses >= {200, 400, 401, 403, 404, 405, 413, 415, 422, 500}


def test_pipelined_requests_are_answered_once_each_and_in_order(api, lent):
    sent = b"".join(ANSWERED[name] for name in ("search", "other tenant", "new token", "get"))
    with api.connect() as new:
        expected = all_answers(new, sent)
    assert re.findall(rb"HTTP/1.1 (\d+)", expected) == [b"200", b"404", b"200", b"200", b"200"]
    assert all_answers(lent(api), sent) == expected


def test_a_connection_is_not_lent_before_a_refused_body_has_come(serve, lent):
    with serve(limits={"max_body_bytes": 100}).connect() as connection:
        exchange(connection)
        smuggled = request("get", {"id": "travel"})
        connection.sendall(head("search", len(smuggled), held=HELD))
        refused(answer(connection), 413, "too_large")
        connection.sendall(smuggled)
        time.sleep(0.1)  # so that the next request is no part of the same piece
        refused(exchange(connection, "get", {"id": "absent"}), 404, "document_not_found")


@pytest.mark.parametrize("cut", [-26, -5, 9999], ids=["headers", "body", "whole"])
def test_a_connection_is_not_lent_while_the_loop_holds_more_of_a_request(api, model, cut):
    following = request(body={"query": "stall claim"}, accept="*/*")
    with api.connect() as connection:
        exchange(connection)
        connection.sendall(request() + following[:cut])
        answer(connection)
        assert not is_any_lent(api)
        connection.sendall(following[cut:])
        model.go.set()
        assert found(answer(connection)) == ["travel"]


def test_a_request_reads_the_same_wherever_it_is_cut():
    reader, sent = wire.RequestReader(), request()
    for cut in range(1, len(sent)):
        reader.unanswered = b""
        assert (reader.feed(sent[:cut]), reader.feed(sent[cut:]), reader.unanswered) == (False, True, sent)
        assert (reader.target, reader.body) == (b"/v1/collections/kb/search", b'{"query": "claim"}')
        assert reader.headers[b"authorization"] == f"Bearer {HELD}".encode()


def test_an_ordinary_client_is_served_directly(api, model, lent):
    for number in range(4):
        assert api.found(f"claim {number}") == ["travel"]  # a new token each time, and the body sent apart
    assert model.threads[-4:] == ["reads", "reads", DIRECT, DIRECT]


def test_a_client_that_asks_first_is_told_to_go_on(api, lent):
    connection, sent = lent(api), request(expect="100-continue")
    connection.sendall(sent[:-18])
    assert connection.recv(25) == b"HTTP/1.1 100 Continue\r\n\r\n"
    connection.sendall(sent[-18:])
    assert found(answer(connection)) == ["travel"]


@pytest.mark.parametrize("cut", [10, -5], ids=["headers", "body"])
def test_a_late_request_is_answered_and_an_abandoned_one_is_a_408(serve, lent, monkeypatch, cut):
    api = serve(limits={"receive_seconds": 1})
    late, abandoned = lent(api), lent(api)
    monkeypatch.setattr(direct, "_REST_OF_REQUEST_SECONDS", 0.01)
    for connection in late, abandoned:
        connection.sendall(request()[:cut])
    until(lambda: loans() == 0)
    late.sendall(request()[cut:])
    assert found(answer(late)) == ["travel"]
    refused(answer(abandoned), 408, "too_slow")


@pytest.mark.parametrize("room", [0, 100])
def test_an_answer_that_overflows_the_socket_arrives_whole(api, lent, monkeypatch, room):
    connection, send = lent(api), socket.socket.send
    whole = exchange(connection, "get", {"id": "travel"}).content

    def cramped(self, data):
        if threading.current_thread().name != DIRECT:
            return send(self, data)
        if not room:
            raise BlockingIOError
        return send(self, data[:room])

    monkeypatch.setattr(socket.socket, "send", cramped)
    assert exchange(connection, "get", {"id": "travel"}).content == whole
    until(lambda: loans() == 0)
    assert found(exchange(connection)) == ["travel"]


def test_a_connection_is_not_lent_while_the_loop_has_more_to_send(api, lent):
    source = "s" * 4000
    api.call("index", documents=[row(f"{n}", f"report {n}", source=source) for n in range(50)])
    large = request(body={"query": "report", "top_k": 50})
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.settimeout(PATIENCE)
        connection.connect(("127.0.0.1", api.port))
        exchange(connection)
        (served,) = (each for each in api.connections if each.client == connection.getsockname())
        served.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        connection.sendall(large)
        until(served.transport.get_write_buffer_size)
        assert not is_any_lent(api)
        assert len(found(answer(connection))) == 50


def test_nothing_of_one_caller_lasts_to_the_next_on_a_shared_connection(api, lent, model):
    api.call("index", token("borealis"), documents=[row("theirs", "claim")])
    connection = lent(api)
    callers = {HELD: ["travel"], token("borealis"): ["theirs"], token(principals=["role:manager"]): ["pay"]}
    for held in [*callers, *callers]:
        assert found(exchange(connection, held=held)) == callers[held]
        refused(exchange(connection, held=None), 401, "missing_token")
    assert answering_thread(connection, model) == DIRECT


def test_two_reads_of_one_tenant_run_at_once(api, lent, model):
    first, second = lent(api), lent(api)
    first.sendall(request(body={"query": "stall"}))
    model.wait_for_stall()
    assert answering_thread(second, model) == DIRECT


def test_a_revocation_and_an_expiry_count_at_once(api, lent):
    connection, ends = lent(api), int(time.time()) + 2
    brief = token(exp=ends)
    assert found(exchange(connection, held=brief)) == ["travel"]
    api.call("update", ids=["travel"], principals=[rw.NOBODY])
    assert found(exchange(connection)) == []
    until(lambda: time.time() > ends)
    refused(exchange(connection, held=brief), 401, "invalid_token")


def test_a_direct_read_counts_against_its_tenant_and_the_server(serve, lent, model):
    api = serve(limits={"max_reads": 2})
    first, second, third = lent(api), lent(api), lent(api)
    first.sendall(request(body={"query": "stall"}))
    model.wait_for_stall()
    refused(exchange(second), 429, "too_many_requests")
    refused(api.post("search", query="claim"), 429, "too_many_requests")
    with api.begin("search", 10, held=token("borealis")):
        refused(exchange(third, held=token("third")), 503, "overloaded")
    model.go.set()
    assert answer(first).status_code == exchange(second).status_code == 200


def test_with_no_thread_free_a_read_queues_on_the_loop(serve, lent, model):
    api = serve(limits={"read_threads": 1})
    first, second = lent(api), lent(api)
    first.sendall(request(body={"query": "stall"}))
    model.wait_for_stall()
    second.sendall(request(body={"query": "queued claim"}))
    until(lambda: loans() == 1)
    assert api.http.get("/healthz").is_success
    assert model.queries[-1] == "stall"
    model.go.set()
    assert found(answer(second)) == ["travel"]
    assert model.threads[-2:] == [DIRECT, "reads"]


def test_work_that_hangs_is_a_503_and_its_answer_goes_to_no_later_request(serve, lent, model):
    api = serve(limits={"work_seconds": 1, "max_reads": 2})
    connection, before = lent(api), scraped(api)
    time.sleep(0.5)  # so that the watch first wakes too early
    began = time.monotonic()
    refused(exchange(connection, body={"query": "stall"}), 503, "timeout")
    assert time.monotonic() - began >= 1
    assert found(exchange(connection)) == ["travel"]  # the tenant has its one place back
    model.go.set()
    until(lambda: loans() == 0)
    assert (scraped(api) - before)["ragward_errors_total OperationCancelledError search"] == 1
    refused(exchange(connection, "get", {"id": "absent"}), 404, "document_not_found")


@pytest.mark.parametrize("moment", ["idle", "mid-request", "working", "overdue"])
def test_a_client_that_vanishes_leaves_no_thread_or_descriptor(serve, lent, model, moment):
    api = serve(limits={"work_seconds": 1})
    connection = lent(api)
    descriptors = psutil.Process().num_fds
    before = descriptors()
    stalling = request(body={"query": "stall"})
    connection.sendall({"idle": b"", "mid-request": stalling[:-1]}.get(moment, stalling))
    if moment in ("working", "overdue"):
        model.wait_for_stall()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # a reset
    connection.close()
    if moment == "working":
        model.go.set()
    until(lambda: descriptors() <= before - 3)  # the client's, the loop's and the loan's
    model.go.set()
    until(lambda: loans() == 0)


def test_an_idle_connection_goes_back_and_can_be_lent_again(api, lent, model, monkeypatch):
    connection = lent(api)
    with monkeypatch.context() as patch:
        patch.setattr(direct, "_IDLE_SECONDS", 0.01)
        exchange(connection)
        until(lambda: loans() == 0)
    assert [answering_thread(connection, model) for _ in range(17)][-2:] == ["reads", DIRECT]


def test_loans_are_bounded_and_a_stranger_gets_none(serve, lent, model, monkeypatch):
    monkeypatch.setattr(direct, "_MAX_LOANS", 1)
    api = serve()
    with api.connect() as stranger, api.connect() as other:
        for held in [None, "forged"] * 3:
            assert exchange(stranger, held=held).status_code == 401
        with lent(api):
            assert {answering_thread(other, model) for _ in range(4)} == {"reads"}
        until(lambda: answering_thread(other, model) == DIRECT)


def test_without_a_thread_to_spare_the_loop_goes_on_answering(serve, lent, model, monkeypatch):
    class Unavailable(threading.Thread):
        def start(self):
            raise RuntimeError("can't start new thread")

    monkeypatch.setattr(direct, "_MAX_LOANS", 1)
    with serve().connect() as connection:
        with monkeypatch.context() as patch:
            patch.setattr(direct, "Thread", Unavailable)
            assert {answering_thread(connection, model) for _ in range(4)} == {"reads"}
        until(lambda: answering_thread(connection, model) == DIRECT)


def test_nothing_is_lent_in_a_crowd_or_under_a_trace(serve, lent, model, monkeypatch):
    api = serve(limits={"read_threads": 2})
    with api.connect() as connection:
        with api.begin("search", 10):
            assert {answering_thread(connection, model) for _ in range(4)} == {"reads"}
        with monkeypatch.context() as patch:
            patch.setattr(telemetry, "tracer", NoOpTracer)
            assert {answering_thread(connection, model) for _ in range(4)} == {"reads"}
        until(lambda: answering_thread(connection, model) == DIRECT)


def test_a_development_server_checks_the_host_of_every_request(serve):
    with serve(dev=True).connect() as connection:
        assert {exchange(connection, held=None).status_code for _ in range(4)} == {200}
        refused(exchange(connection, held=None, host="example.com"), 403, "forbidden_host")


def test_the_metrics_are_the_same(api, lent):
    def added_by(connections):
        before = scraped(api)
        for connection, name in zip(connections, ["search", "blank query", "no token", "get"], strict=True):
            connection.sendall(ANSWERED[name])
            answer(connection)
        for connection in connections:
            connection.close()
        until(lambda: loans() == 0)
        return {name: n for name, n in (scraped(api) - before).items() if re.search("_count|_total", name)}

    expected = added_by([api.connect() for _ in range(4)])
    assert expected["ragward_errors_total InvalidInputError search"] == 1
    connection = lent(api)
    settled = "ragward_http_request_duration_seconds_count search 403"
    before = scraped(api)[settled]  # a loan's metrics may be a moment behind its answers
    exchange(connection, held=token(scope=WRITE))
    until(lambda: scraped(api)[settled] > before)
    assert added_by([connection] * 4) == expected


def test_on_shutdown_the_read_in_hand_is_answered_and_an_idle_loan_ends(api, lent, model):
    working, idle = lent(api), lent(api)
    working.sendall(request(body={"query": "stall claim"}))
    model.wait_for_stall()
    api.drain()
    assert idle.recv(1) == b""
    model.go.set()
    response = answer(working)
    assert (found(response), response.headers["connection"], working.recv(1)) == (["travel"], "close", b"")


def test_on_shutdown_a_read_that_has_begun_to_arrive_is_answered(api, lent):
    connection = lent(api)
    (served,) = api.connections
    connection.sendall(request()[:-5])
    until(lambda: served._loan._reader.unanswered)
    api.drain()
    time.sleep(0.1)
    connection.sendall(request()[-5:])
    assert found(answer(connection)) == ["travel"]


def test_the_command_lends_connections_and_does_not_wait_for_them_on_sigterm(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with started("--store store") as (api, process, printed), api.connect() as connection:
        api.call("index", documents=[row("a", "claim")])
        exchange(connection)
        descriptors = psutil.Process(process.pid).num_fds
        before = descriptors()
        assert [found(exchange(connection)) for _ in range(3)] == [["a"]] * 3
        assert descriptors() == before + 1
        process.terminate()
        assert process.wait(direct._IDLE_SECONDS - 5) == 0
    assert "Traceback" not in printed()
