"""Too much, too deep, too slow and too many each get their status, and leave the server as it was."""

import json

import pytest

import ragward as rw
from ragward.server import Limits
from tests.server.support import LINES, answer, head, lines, refused, row, token, until

QUERY = b'{"query": "claim"}'


@pytest.mark.parametrize("route", ["search", "get", "update", "delete", "mcp", "index"])
def test_a_large_body_is_refused_unread_or_as_it_passes_the_limit(serve, route):
    api = serve(limits={"max_body_bytes": 100, "max_index_bytes": 200})
    limit = 200 if route == "index" else 100
    with api.connect() as connection:
        connection.sendall(head(route, limit + 1))
        assert f"{limit} bytes" in refused(answer(connection), 413, "too_large")["message"]
    refused(api.send(route, iter([b" " * limit, b" "])), 413, "too_large")
    assert api.send(route, b" " * limit).status_code in (400, 422)


def test_a_body_is_not_awaited_without_a_token(api):
    with api.connect() as connection:
        connection.sendall(head("index", 1000, held=None))
        refused(answer(connection), 401, "missing_token")


def test_deep_nesting_is_refused(api):
    for depth in 150, 100_000:
        nested = "[" * depth + "]" * depth
        document = f'{{"id": "a", "content": "x", "principals": ["a"], "metadata": {{"k": {nested}}}}}'
        refused(api.send("search", f'{{"query": "x", "where": {{"k": {nested}}}}}'), 422, "invalid_input")
        refused(api.send("delete", f'{{"ids": {nested}}}'), 422, "invalid_input")
        refused(api.send("index", f'{{"documents": [{document}]}}'), 422, "invalid_input")
        refused(api.send("index", document, LINES), 422, "invalid_input")
        assert api.send("mcp", nested).status_code == 400


def test_a_busy_tenant_gets_429_and_a_full_server_503(serve):
    api = serve(limits={"max_reads": 4})
    waiting = [api.begin("search", len(QUERY)) for _ in range(2)]
    refused(api.send("search", QUERY), 429, "too_many_requests")
    refused(api.send("mcp", "{}"), 429, "too_many_requests")
    assert api.found("claim", token("borealis")) == []

    waiting.append(api.begin("search", len(QUERY), held=token("borealis")))
    refused(api.send("search", QUERY, held=token("borealis")), 429, "too_many_requests")
    waiting.append(api.begin("search", len(QUERY), held=token("third")))
    refused(api.send("search", QUERY, held=token("fourth")), 503, "overloaded")
    assert api.call("delete", ids=["pay"]) == {"deleted": 1}
    assert api.http.get("/readyz").status_code == 200

    for connection in waiting:
        with connection:
            connection.sendall(QUERY)
            assert answer(connection).status_code == 200
    assert api.found("claim") == ["travel"]


@pytest.mark.parametrize(("route", "kind"), [("search", "application/json"), ("index", LINES)])
def test_a_client_that_leaves_gives_its_slot_back(serve, route, kind):
    api = serve(limits={"max_reads": 2, "max_writes": 2})
    with api.begin(route, 1000, kind):
        refused(api.send(route, "x", kind), 429, "too_many_requests")
    until(lambda: api.send(route, "x", kind).status_code == 422)


def test_work_that_takes_too_long_is_a_503(serve, model):
    api = serve(limits={"work_seconds": 0.3})
    held = token()
    until(lambda: api.post("search", held, query="claim").is_success)
    refused(api.post("search", held, query="stall"), 503, "timeout")
    call = {"method": "tools/call", "params": {"name": "search", "arguments": {"query": "stall"}}}
    refused(api.send("mcp", json.dumps({"jsonrpc": "2.0", "id": 1, **call}), held=held), 503, "timeout")


def test_a_read_that_timed_out_keeps_its_thread_and_one_that_waited_never_runs(serve, model):
    api, held = serve(limits={"work_seconds": 0.5, "read_threads": 1, "max_reads": 2}), token()
    until(lambda: api.post("search", held, query="claim").is_success)
    for query in "stall", "waited", "waited too":  # each gets the tenant's one slot
        refused(api.post("search", held, query=query), 503, "timeout")
    model.go.set()
    until(lambda: api.post("search", held, query="later").is_success)
    assert [each for each in model.queries if "waited" in each] == []


def test_indexing_only_has_to_start_in_time(serve, model, meanwhile):
    api = serve(limits={"work_seconds": 1, "write_threads": 1})
    first = meanwhile(api.call, "index", documents=[row("first", "stall")])
    second = meanwhile(api.call, "index", token("second"), documents=[row("second", "stall")])
    for _ in first, second:  # the one thread, and the one beyond it
        model.wait_for_stall()
    late = [meanwhile(api.post, "index", token(each), documents=[row("late")]) for each in ("acme", "other")]
    for each in late:
        refused(each.result(), 503, "timeout")
    model.go.set()
    assert first.result()["indexed"] == second.result()["indexed"] == 1
    assert api.call("index", token("other"), documents=[row("late")])["indexed"] == 1


def test_bulk_writes_hold_up_no_search_no_revocation_and_no_other_tenant(api, model, meanwhile):
    loads = [
        meanwhile(api.send, "index", lines(row(f"bulk{each}", f"stall {each}")), LINES) for each in range(8)
    ]
    for _ in range(Limits().write_threads // 2):
        model.wait_for_stall()
    assert api.found("claim") == ["travel"]
    assert api.call("update", ids=["travel"], principals=[rw.NOBODY])["updated"] == 1
    assert api.found("claim") == []
    assert api.call("index", token("borealis"), documents=[row("a")])["indexed"] == 1
    assert not any(each.done() for each in loads)
    model.go.set()
    assert [each.result().json()["indexed"] for each in loads] == [1] * 8


@pytest.mark.parametrize(
    "limit", [{"max_reads": 0}, {"max_reads": 1.5}, {"read_threads": 10**6}, {"work_seconds": float("nan")}]
)
def test_a_senseless_limit_is_refused(limit):
    with pytest.raises(rw.InvalidInputError, match=next(iter(limit))):
        Limits(**limit)
