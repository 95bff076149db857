"""While some tenants' calls hang, another's are answered. Nothing is timed: the slow calls wait at a gate."""

import asyncio
import json
import time
from contextlib import ExitStack
from threading import Event
from types import SimpleNamespace

import pytest

import ragward as rw
from ragward.server import Limits, costs, pools
from tests.server.support import PATIENCE, answer, refused, row, token

LIMITS = Limits()
TOOL_CALL = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}


@pytest.fixture
def flood(api, model):
    """Sends a request many times for a tenant, and returns the connections once each has been admitted."""
    with ExitStack() as stack:

        def flood(tenant, route, body, count):
            encoded, held = json.dumps(body).encode(), token(tenant)
            connections = [
                stack.enter_context(api.begin(route, len(encoded), held=held)) for _ in range(count)
            ]
            for connection in connections:
                connection.sendall(encoded)
            return connections

        yield flood
        model.go.set()


@pytest.fixture
def slow_updates(rag, model, monkeypatch):
    def update(collection, ids, **fields):
        model.embed(ids, "document")
        return rw.Rag.update(rag, collection, ids, **fields)

    monkeypatch.setattr(rag, "update", update)


def finish(model, connections):
    model.go.set()
    assert {answer(each).status_code for each in connections} == {200}


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("search", {"query": "stall"}),
        ("mcp", TOOL_CALL | {"params": {"name": "search", "arguments": {"query": "stall"}}}),
    ],
)
def test_forty_slow_searches_hold_up_no_other_tenant(api, model, flood, route, body):
    slow = flood("busy", route, body, 40)
    for _ in range(LIMITS.read_threads):
        model.wait_for_stall()
    for number in range(5):
        assert api.found(f"claim {number}") == ["travel"]
    assert model.queries.count("stall") == LIMITS.read_threads
    finish(model, slow)


def test_slow_updates_of_several_tenants_hold_up_no_revocation(api, model, flood, slow_updates):
    body, slow = {"ids": ["stall"], "metadata": {}}, []
    for tenant, count, threads in ("first", 30, 4), ("second", 17, 2), ("third", 9, 1):
        slow += flood(tenant, "update", body, count)
        for _ in range(threads):
            model.wait_for_stall()
    refused(api.post("update", token("second"), **body), 429, "too_many_requests")
    assert api.call("update", ids=["travel"], principals=[rw.NOBODY])["updated"] == 1
    assert api.found("claim") == []
    finish(model, slow)


def test_loads_that_hold_every_thread_hold_up_no_third_tenant(api, model, flood):
    slow = []
    for tenant in "first", "second":
        for number in range(3):
            slow += flood(tenant, "index", {"documents": [row(f"d{number}", f"stall {number}")]}, 1)
        for _ in range(LIMITS.write_threads // 2):
            model.wait_for_stall()
    assert api.call("index", documents=[row("a")])["indexed"] == 1
    finish(model, slow)


def test_hanging_tenants_take_a_bounded_number_of_threads(serve, model, meanwhile):
    api = serve(limits={"read_threads": 1, "work_seconds": 0.5})
    answers = [meanwhile(api.post, "search", token(f"t{each}"), query="stall") for each in range(8)]
    for each in answers:
        refused(each.result(), 503, "timeout")
    assert 1 <= model.queries.count("stall") <= 4


def compute():
    end = time.thread_time() + 0.03
    while time.thread_time() < end:
        pass


def running_after(earlier):
    """Does the earlier work of each tenant, and counts the threads of 8 that the tenant "busy" then gets."""
    pool, go = pools.WorkerPool("reads", 8, 100, PATIENCE), Event()

    async def flood():
        for tenant, work in earlier:
            await pool.run(work, tenant)
        slow = [asyncio.create_task(pool.run(go.wait, "busy")) for _ in range(20)]
        await asyncio.sleep(0)  # each now has its thread, or waits for one
        running = len(pool.close())
        for task in slow:
            task.cancel()
        await asyncio.gather(*slow, return_exceptions=True)
        return running

    try:
        return asyncio.run(flood())
    finally:
        go.set()


@pytest.mark.parametrize(("other", "at_once"), [(None, 8), (lambda: time.sleep(0.03), 2), (compute, 8)])
def test_requests_that_compute_get_few_threads_while_they_are_in_anothers_way(monkeypatch, other, at_once):
    monkeypatch.setattr(costs, "COSTLY_SECONDS", 0.02)
    monkeypatch.setattr(pools, "usable_cores", lambda: 8)
    assert running_after([("busy", compute)] + ([("other", other)] if other else [])) == at_once


@pytest.mark.parametrize(("other", "cores", "at_once"), [(None, 4, 8), ("other", 4, 2), ("other", 32, 8)])
def test_many_requests_that_compute_a_little_get_half_the_cores(monkeypatch, other, cores, at_once):
    monkeypatch.setattr(costs, "BUSY_CORES", 0.02)
    monkeypatch.setattr(costs, "time", SimpleNamespace(monotonic=lambda: 0))  # so that no load fades
    monkeypatch.setattr(pools, "usable_cores", lambda: cores)
    assert running_after([("busy", compute)] + ([(other, int)] if other else [])) == at_once


def test_a_tenant_is_busy_only_while_its_requests_add_up(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(costs, "time", clock)
    known = costs.Costs()
    for step in range(300):  # for 3 seconds, half a core and a tenth of one
        now = step / 100
        known.note("busy", 0.005)
        known.note("light", 0.001)
    assert [known.is_busy_among_others(each) for each in ("busy", "light", "new")] == [True, False, False]
    now += 1
    assert not known.is_busy_among_others("busy")


def test_a_tenant_is_in_the_way_only_of_a_recent_one_and_only_while_it_is_costly(monkeypatch):
    known = costs.Costs()
    known.note("other", 0.001)
    known.note("busy", 0.001)
    known.note("busy", 0.2)  # one slow request among quick ones
    assert not known.is_in_the_way("busy")
    known.note("busy", 1)
    assert [known.is_in_the_way(each) for each in ("busy", "other", "new")] == [True, False, False]
    later = time.monotonic() + 61
    monkeypatch.setattr(time, "monotonic", lambda: later)
    known.note("busy", 1)
    assert not known.is_in_the_way("busy")
