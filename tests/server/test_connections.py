"""Slow, large, pipelined and broken requests, and how a connection ends."""

import re
import select
import socket
import struct
import time
from contextlib import suppress

import pytest

import ragward as rw
from tests.server.support import LINES, PATIENCE, answer, head, lines, refused, request, row, token, until

QUERY = b'{"query": "claim"}'
STALLING = {"query": "stall claim"}
MAX_HEAD = 2**18
CHUNKED = head("delete", 0).replace(b"content-length: 0", b"transfer-encoding: chunked")


@pytest.fixture(autouse=True)
def no_error_is_logged(caplog):
    yield
    assert [each.getMessage() for each in caplog.get_records("call") if each.levelname == "ERROR"] == []


def statuses(connection):
    """Reads until the server closes, and returns the status of each answer."""
    received = b"".join(iter(lambda: connection.recv(2**16), b""))
    return [int(each) for each in re.findall(rb"HTTP/1.1 (\d+) ", received)]


def head_of_size(size):
    return b"GET /healthz HTTP/1.1\r\nx: ".ljust(size - 4, b"x") + b"\r\n\r\n"


def narrow_connection(api):
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
    connection.settimeout(PATIENCE)
    connection.connect(("127.0.0.1", api.port))
    return connection


@pytest.fixture
def large(rag):
    """A request whose answer is larger than the sockets' buffers."""
    with rw.context("acme"):
        rag.index("kb", [rw.Document("large", "a" + "\n" * 900_000 + "b", principals=[rw.TENANT])])
    return request("get", {"id": "large"})


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        (b"", []),
        (request(), [200]),
        (request("mcp", {"jsonrpc": "2.0", "id": 1, "method": "ping"}, accept="*/*"), [200]),
        (head("index", len(lines(row("a"))), LINES) + lines(row("a")), [200]),
        (request() + request("get", {"id": "pay"}) + request(), [200, 404, 200]),
        (request(connection="Upgrade", upgrade="h2c") * 2, [200, 200]),
        (request()[:20], [400]),
        (request()[:-1], [400]),
        (request() + request()[:-1], [200, 400]),
    ],
    ids=["nothing", "search", "mcp", "stream", "pipelined", "upgrades", "cut head", "cut body", "cut second"],
)
def test_a_client_that_half_closes_gets_its_answers(api, sent, expected):
    with api.connect() as connection:
        connection.sendall(sent)
        connection.shutdown(socket.SHUT_WR)
        assert statuses(connection) == expected


@pytest.mark.parametrize(
    ("junk", "status"),
    [
        (b"junk\r\n\r\n", 400),
        (b"\0" * 10**6, 400),
        (CHUNKED + b"not a size\r\n", 400),
        (head_of_size(2 * MAX_HEAD), 431),
    ],
    ids=["text", "much", "broken chunk", "large head"],
)
def test_a_delete_is_answered_before_the_junk_behind_it_is_refused(api, junk, status):
    with api.connect() as connection:
        connection.sendall(request("delete", {"ids": ["travel"]}) + junk)
        assert statuses(connection) == [200, status]
    assert api.found("claim") == []


def test_nothing_behind_junk_is_applied_nor_a_request_whose_body_breaks(api):
    for sent in (
        b"junk\r\n\r\n" + request("delete", {"ids": ["travel"]}),
        CHUNKED + b'13\r\n{"ids": ["travel"]}\r\nnot a size\r\n',
    ):
        with api.connect() as connection:
            connection.sendall(sent)
            assert statuses(connection) == [400]
    assert api.found("claim") == ["travel"]


def test_a_refused_request_whose_body_then_breaks_gets_no_second_answer(api):
    with api.connect() as connection:
        connection.sendall(CHUNKED.replace(b"Bearer", b"Basic"))
        refused(answer(connection), 401, "missing_token")
        connection.sendall(b"not a size\r\n")
        assert statuses(connection) == []


@pytest.mark.parametrize("cut", [0, 1000, MAX_HEAD - 2])
def test_the_limit_on_a_head_is_exact_however_it_arrives(api, cut):
    with api.connect() as connection:
        for size, status in (MAX_HEAD, 200), (MAX_HEAD, 200), (MAX_HEAD + 1, 431):
            connection.sendall(head_of_size(size)[:cut])
            time.sleep(0.05)
            connection.sendall(head_of_size(size)[cut:])
            response = answer(connection)
            assert response.status_code == status
        refused(response, 431, "too_large")


def test_a_pipelined_head_and_trailers_have_the_limit_too(api):
    trailers = b"0\r\nx: " + b"x" * 2 * MAX_HEAD + b"\r\n\r\n"
    for sent, expected in [(request() + head_of_size(MAX_HEAD + 1), [200, 431]), (CHUNKED + trailers, [431])]:
        with api.connect() as connection:
            connection.sendall(sent)
            connection.shutdown(socket.SHUT_WR)
            assert statuses(connection) == expected


def test_a_body_does_not_count_as_the_next_head(api):
    body = QUERY.ljust(3 * MAX_HEAD)
    with api.connect() as connection:
        connection.sendall(head("search", len(body)) + body + head_of_size(MAX_HEAD - 4096))
        connection.shutdown(socket.SHUT_WR)
        assert statuses(connection) == [200, 200]


def test_a_client_that_stops_reading_holds_no_slot(serve, large):
    api = serve(limits={"max_reads": 2})
    with narrow_connection(api) as connection:
        connection.sendall(large * 20)
        connection.recv(1)
        time.sleep(1)  # the server fills the sockets' buffers
        until(lambda: api.send("search", QUERY).is_success)


@pytest.mark.parametrize("half_closed", [False, True])
def test_a_client_that_stops_reading_is_dropped(serve, large, half_closed):
    api = serve(limits={"receive_seconds": 0.5})
    with narrow_connection(api) as connection:
        connection.sendall(large * 20)
        if half_closed:
            connection.shutdown(socket.SHUT_WR)
        connection.recv(1)
        until(lambda: api.open_connections() == 0)


def test_a_client_that_reads_slowly_gets_everything(serve, large):
    with narrow_connection(serve(limits={"receive_seconds": 2})) as connection:
        connection.sendall(large * 10)
        connection.shutdown(socket.SHUT_WR)
        received = bytearray()
        while piece := connection.recv(2**16):
            received += piece
            time.sleep(0.01)
    assert (received.count(b"HTTP/1.1 200"), received[-1:]) == (10, b"}")


def test_pipelined_requests_are_read_no_faster_than_they_are_answered(api):
    flood, sent, answered = head_of_size(4096) * 64, 0, 0
    with api.connect() as connection:
        connection.setblocking(False)
        while answered < 1000:
            select.select([connection], [connection], [], PATIENCE)
            with suppress(BlockingIOError):
                sent += connection.send(flood[sent % len(flood) :])
            with suppress(BlockingIOError):
                answered += connection.recv(2**16).count(b"alive")
            assert sent < 2**26


@pytest.mark.parametrize(
    "start",
    [b"POST /v1/coll", head("search", 10**5), head("index", 10**5, LINES), head("mcp", 10**5)],
    ids=["headers", "body", "stream", "mcp"],
)
def test_a_trickle_does_not_hold_a_connection(serve, start):
    with serve(limits={"receive_seconds": 0.3}).connect() as connection:
        connection.sendall(start)
        for _ in range(5000):
            if select.select([connection], [], [], 0.02)[0]:
                break
            connection.sendall(b"x")
        else:
            pytest.fail("the server is still listening")
        refused(answer(connection), 408, "too_slow")


def test_a_silent_connection_is_closed(serve):
    with serve(limits={"receive_seconds": 0.1}).connect() as connection:
        assert connection.recv(1) == b""


def test_a_connection_stays_open_once_a_refused_body_has_come(serve):
    with serve(limits={"receive_seconds": 0.3}).connect() as connection:
        connection.sendall(head("search", len(QUERY), held=None))
        refused(answer(connection), 401, "missing_token")
        connection.sendall(QUERY)
        time.sleep(0.6)
        connection.sendall(head("search", len(QUERY)) + QUERY)
        assert answer(connection).status_code == 200
        connection.sendall(b"POST /v1")
        refused(answer(connection), 408, "too_slow")


def test_a_head_that_stops_behind_another_request_is_a_408(serve):
    with serve(limits={"receive_seconds": 0.5}).connect() as connection:
        connection.sendall(request() + b"POST /v1")
        assert statuses(connection) == [200, 408]


@pytest.mark.parametrize("requests", [1, 2])
def test_a_client_that_vanishes_gives_back_its_slot_and_its_connection(serve, model, requests):
    api = serve(limits={"max_reads": 2})
    with api.connect() as connection:
        connection.sendall(request(body=STALLING) * requests)
        model.wait_for_stall()
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # sends a reset
    model.go.set()
    until(lambda: api.open_connections() == 0)
    until(lambda: api.send("search", QUERY).is_success)


def test_nothing_of_one_caller_lasts_to_the_next_on_a_shared_connection(api):
    api.call("index", token("borealis"), documents=[row("theirs", "claim")])
    callers = {token(): "travel", token("borealis"): "theirs", token(principals=["role:manager"]): "pay"}
    with api.connect() as connection:
        for held in [*callers, *callers]:
            connection.sendall(request(held=held))
            assert [hit["document_id"] for hit in answer(connection).json()["hits"]] == [callers[held]]
            connection.sendall(request(held=None))
            refused(answer(connection), 401, "missing_token")


def test_a_refused_body_is_never_taken_for_a_request(serve):
    api, smuggled = serve(limits={"max_body_bytes": 100}), request("delete", {"ids": ["travel"]})
    with api.connect() as connection:
        connection.sendall(head("search", len(smuggled)))
        refused(answer(connection), 413, "too_large")
        connection.sendall(smuggled + request("get", {"id": "travel"}, connection="close"))
        assert answer(connection).json()["id"] == "travel"


def test_on_shutdown_a_request_in_progress_is_answered_and_an_idle_connection_closes(api, model):
    with api.connect() as working, api.connect() as idle:
        idle.sendall(request())
        answer(idle)
        working.sendall(request(body=STALLING))
        model.wait_for_stall()
        api.drain()
        assert idle.recv(1) == b""
        model.go.set()
        response = answer(working)
        assert (response.status_code, response.headers["connection"], working.recv(1)) == (200, "close", b"")
