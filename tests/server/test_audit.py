"""Each request's events have its token's subject and its reply's id."""

import json

import pytest

import ragward as rw
from tests.server.support import ADMIN, READ, WRITE, refused, row, token
from tests.server.test_isolation import ADMINISTRATION, READS, WRITES
from tests.service.test_audit import Hook


@pytest.fixture
def hook():
    return Hook()


@pytest.fixture
def rag(model, hook):
    with rw.connect(":memory:", embedder=model, audit=hook) as rag:
        rag.tenant("acme").index("kb", [rw.Document(**row("travel", "A travel claim needs a receipt."))])
        yield rag


def test_every_route_to_data_is_recorded(api, hook):
    for number, (route, kind, body) in enumerate(READS + WRITES + ADMINISTRATION):
        api.call("index", documents=[row("travel", "A travel claim.", sequence=100 + number)])
        hook.clear()
        reply = api.send(route, body, kind, token(scope=f"{READ} {WRITE} {ADMIN}", sub=f"user {number}"))
        assert reply.status_code == 200
        assert {(each.tenant, each.subject, each.request_id) for each in hook} == {
            ("acme", f"user {number}", reply.headers["x-request-id"])
        }, route


def test_a_request_has_no_subject_of_an_earlier_one_and_a_probe_gives_no_event(api, hook):
    hook.clear()
    api.call("get", token(sub="ada"), id="travel")
    api.call("get", id="travel")
    assert api.http.get("/readyz").is_success
    assert [each.subject for each in hook] == ["ada", None]


def test_a_page_is_recorded_with_just_the_documents_on_it(api, hook):
    api.call("index", documents=[row("a"), row("b")])
    api.call("documents", limit=2)
    assert [each.id for each in hook[-1].documents] == ["a", "b"]


def test_a_failing_hook_gives_a_503_and_no_hits(api, hook, caplog):
    hook.is_down = True
    for route, kind, body in READS:
        assert "receipt" not in api.send(route, body, kind).text
    reply = api.post("search", query="claim")
    assert "disk" not in json.dumps(refused(reply, 503, "audit_error"))
    assert reply.headers["x-request-id"] in caplog.text
