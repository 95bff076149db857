"""No route lets a token see or change another tenant's data, or do what its scope does not allow."""

import json
import re

import pyarrow as pa
import pytest

import ragward as rw
from ragward.server import AnswerOptions, create_app
from tests.server.support import (
    ADMIN,
    ARROW,
    LINES,
    READ,
    WRITE,
    arrow,
    bearer,
    form,
    lines,
    refused,
    row,
    token,
)
from tests.tools.scripted import Scripted, asks

EVERYONE = [rw.TENANT, rw.PUBLIC, "role:manager"]
OTHERS = ["borealis", "Acme", "../acme", "acme "]
JSON, PLANTED = "application/json", row("travel", "planted", EVERYONE)
CALL = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}

READS = [
    ("search", JSON, json.dumps({"query": "travel claim"})),
    ("/v1/search", JSON, json.dumps({"query": "travel claim", "collections": ["kb"]})),
    ("get", JSON, json.dumps({"id": "travel"})),
    ("facets", JSON, json.dumps({"keys": ["needs"]})),
    ("mcp", JSON, json.dumps(CALL | {"params": {"name": "search", "arguments": {"query": "travel claim"}}})),
    ("/inspector/kb", JSON, json.dumps({"query": "travel claim"})),
]
WRITES = [
    ("index", JSON, json.dumps({"documents": [PLANTED]})),
    ("index", LINES, lines(PLANTED)),
    ("index", ARROW, arrow(pa.Table.from_pylist([PLANTED]))),
    (
        "upload",
        *reversed(form("planted.txt", b"planted", {"id": "travel", "principals": EVERYONE, "sequence": 100})),
    ),
    ("update", JSON, json.dumps({"ids": ["travel", "pay"], "principals": [rw.PUBLIC]})),
    ("delete", JSON, json.dumps({"ids": ["travel", "pay"], "sequence": 99})),
    ("patch", JSON, json.dumps({"ids": ["travel", "pay"], "set_metadata": {"planted": True}})),
    ("rename_principal", JSON, json.dumps({"old": rw.PUBLIC, "new": rw.TENANT})),
    ("delete_where", JSON, json.dumps({"where": {"needs": {"$ne": "nothing"}}})),
]
ADMINISTRATION = [
    ("documents", JSON, "{}"),
    ("explain", JSON, json.dumps({"query": "claim", "id": "travel", "where": {"needs": "nothing"}})),
    ("compact", JSON, "{}"),
    ("erase", JSON, "{}"),
    ("/v1/erase_tenant", JSON, "{}"),
]
WITHOUT_DATA = {"/", "/healthz", "/readyz", "/metrics", "/openapi.json", "/inspector", "/v1/collections"}
WITHOUT_DATA |= {"/.well-known/oauth-protected-resource/v1/collections/kb/mcp", "/inspector/caller"}


def state(rag):
    with rw.context("acme"):
        return [rag.get("kb", each.id, principals=EVERYONE) for each in rag.documents("kb")]


def test_these_tests_cover_every_route(rag):
    covered = {
        route if "/" in route else f"/v1/collections/kb/{route}"
        for route, *_ in READS + WRITES + ADMINISTRATION
    }
    paths = {route.path.format(collection="kb") for route in create_app(rag, ["kb"], dev=True).routes}
    assert paths == covered | WITHOUT_DATA | {"/v1/usage", "/v1/collections/kb/answer"}


def test_no_route_shows_another_tenants_data(api):
    api.call("update", ids=["travel"], metadata={"needs": "receipt"})
    for route, kind, body in READS:
        assert "receipt" in api.send(route, body, kind).text
        for other in OTHERS:
            response = api.send(route, body, kind, token(other, EVERYONE), {"x-tenant": "acme"})
            assert response.status_code == (404 if route == "get" else 200)
            assert "receipt" not in response.text
    for path in WITHOUT_DATA:
        assert not re.search("acme|receipt", api.http.get(path, headers=bearer(token("borealis"))).text)


def test_no_route_changes_another_tenants_data(api, rag):
    before = state(rag)
    for other in OTHERS:
        for route, kind, body in WRITES:
            assert api.send(route, body, kind, token(other, EVERYONE)).status_code == 200
            assert state(rag) == before
    for route, kind, body in WRITES:
        api.call("index", documents=[row("travel", sequence=100)])
        before = state(rag)
        api.send(route, body, kind)
        assert state(rag) != before


def test_a_write_does_not_tell_what_another_tenant_holds(api):
    held = token("borealis")
    assert api.call("update", held, ids=["travel"], metadata={})["missing"] == 1
    assert api.call("delete", held, ids=["travel"]) == {"deleted": 0}
    report = api.call("index", held, documents=[row("travel", "A travel claim needs a receipt.")])
    assert (report["indexed"], report["embedded"], report["reused"]) == (1, 1, 0)


def test_a_read_token_cannot_write_and_a_write_token_cannot_read(api, rag):
    before = state(rag)
    for requests, scope in (WRITES, READ), (READS, WRITE), (READS + WRITES, "read write ragward:writer"):
        for route, kind, body in requests:
            refused(api.send(route, body, kind, token(scope=scope)), 403, "forbidden")
    assert state(rag) == before


def test_an_administrator_reaches_no_other_tenant_and_a_reader_administers_nothing(api, rag):
    api.call("update", ids=["travel"], metadata={"needs": "receipt"})
    before = state(rag)
    for route, kind, body in ADMINISTRATION:
        refused(api.send(route, body, kind, token(scope=READ)), 403, "forbidden")
        for other in OTHERS:
            api.call("index", token(other), documents=[row("own")])
            response = api.send(route, body, kind, token(other, EVERYONE, f"{READ} {ADMIN}"))
            assert (response.status_code, "receipt" in response.text) == (200, False)
    assert state(rag) == before
    for route, kind, body in ADMINISTRATION[:2]:
        assert "receipt" in api.send(route, body, kind, token(scope=f"{READ} {ADMIN}")).text


def test_an_answer_is_given_only_the_passages_of_the_tokens_tenant(serve):
    api = serve(answers=AnswerOptions(chat := Scripted()))
    for tenant in "acme", *OTHERS:
        chat.script = [asks("search", query="travel claim"), "It says so [1]."]
        reply = api.post("answer", token(tenant, EVERYONE), question="What does a claim need?")
        assert ("event: answer" in reply.text, "receipt" in reply.text) == (True, tenant == "acme")
    refused(api.post("answer", token(scope=WRITE), question="Well?"), 403, "forbidden")
    refused(api.post("answer", None, question="Well?"), 401, "missing_token")


def test_usage_is_that_of_the_tokens_tenant(api):
    def usage(held):
        return api.http.get("/v1/usage", headers=bearer(held))

    for scope in WRITE, ADMIN:
        assert usage(token(scope=scope)).json() == {
            "usage": {"kb": {"documents": 2, "chunks": 2, "bytes": 48}}
        }
    assert [usage(token(other)).json() for other in OTHERS] == [{"usage": {}}] * len(OTHERS)
    refused(usage(token(scope=READ)), 403, "forbidden")
    refused(usage(None), 401, "missing_token")


def test_no_route_to_data_works_without_a_token(api):
    for route, kind, body in READS + WRITES + ADMINISTRATION:
        response = api.send(route, body, kind, None)
        refused(response, 401, "missing_token")
        directions = ' resource_metadata=".+' if route == "mcp" else ""
        assert re.fullmatch(f"Bearer{directions}", response.headers["www-authenticate"])
    refused(api.http.get("/v1/collections"), 401, "missing_token")
    refused(api.post("/v1/collections/unknown/search", None, query="x"), 401, "missing_token")


@pytest.mark.parametrize("stated", [{"tenant": "acme"}, {"principals": EVERYONE}, {"collection": "kb"}])
def test_a_body_cannot_state_an_identity(api, stated):
    held = token("borealis")
    for route, body in ("search", {"query": "pay"}), ("get", {"id": "pay"}), ("delete", {"ids": ["pay"]}):
        refused(api.post(route, held, **body, **stated), 422, "invalid_input")
    refused(api.post("index", held, documents=[row("a")], **stated), 422, "invalid_input")
    for each in held, token():
        result = api.tool("search", each, query="pay", **stated)
        assert (result.is_error, "has no argument" in result.content[0].text) == (True, True)


def test_a_document_cannot_state_a_tenant(api):
    document = row("a", tenant="acme")
    for kind, body in [
        (JSON, json.dumps({"documents": [document]})),
        (LINES, lines(document)),
        (ARROW, arrow(pa.Table.from_pylist([document]))),
    ]:
        error = refused(api.send("index", body, kind, token("borealis")), 422, "invalid_input")
        assert "tenant" in error["message"]


def test_the_principals_are_the_tokens(api):
    assert api.found("pay") == ["travel"]
    assert api.found("pay", token(principals=["role:manager"])) == ["pay"]
    unreadable = api.post("get", id="pay")
    refused(unreadable, 404, "document_not_found")
    api.call("delete", ids=["pay"])
    assert api.post("get", id="pay").content == unreadable.content


def test_tenants_that_share_threads_keep_their_own_data(serve, meanwhile):
    api, tenants = serve(limits={"read_threads": 2}), [f"tenant{number}" for number in range(8)]

    def converse(tenant):
        held = token(tenant)
        api.call("index", held, documents=[row("same", tenant)])
        return {hit["text"] for _ in range(10) for hit in api.call("search", held, query="x")["hits"]}

    assert [each.result() for each in [meanwhile(converse, t) for t in tenants]] == [{t} for t in tenants]


def test_a_reader_sees_only_the_principals_that_it_holds(api):
    principals = ["link:s3cret", "role:hr", "user:7"]
    api.call("index", documents=[row("travel", "A travel claim needs a receipt.", principals)])
    held = ["user:7", "role:hr", "role:other"]
    reader = token(principals=held, scope=READ)
    assert api.call("get", reader, id="travel")["principals"] == ["role:hr", "user:7"]
    assert api.call("get", token(principals=held), id="travel")["principals"] == principals
    for text in every_read(api, reader):
        assert "s3cret" not in text


def test_no_route_shows_the_path_in_a_rows_version(api):
    digest = "0123456789abcdef"
    document = row("travel", "A travel claim needs a receipt.", version=f"{digest}@/srv/private/faq.csv")
    api.call("index", documents=[document, row("other", version="v2@/my/own")])
    for held in token(), token(scope=READ):
        for text in every_read(api, held):
            assert "private" not in text
    assert api.call("get", id="travel")["version"] == digest
    assert [hit["version"] for hit in api.call("search", query="claim")["hits"]] == [digest, "v2@/my/own"]


def every_read(api, held):
    api.call("update", ids=["travel"], metadata={"needs": "receipt"})  # for facets
    """Returns the text of each way to read the document `travel`."""
    texts = [api.send(route, body, kind, held).text for route, kind, body in READS]
    found = api.tool("search", held, query="travel claim").content[0].text
    texts.append(api.tool("read", held, ref=re.search('ref="(.*?)"', found)[1]).model_dump_json())
    assert all("receipt" in text for text in texts)
    return texts


def test_rules_hold_on_every_route_and_only_a_writer_sees_them(api):
    def reader(*principals):
        return token(principals=["all", *principals], scope=READ)

    api.call("index", documents=[row("a", "a merger", ["all"], require=[["uk"]])])
    columns = {"id": ["b"], "content": ["the merger"], "principals": [["all"]], "require": [[["uk"]]]}
    assert api.send("index", arrow(pa.table(columns)), ARROW).status_code == 200
    assert api.call("update", ids=["a", "b"], deny=["eve"])["updated"] == 2
    assert sorted(api.found("merger", reader("uk"))) == ["a", "b"]
    for held in (reader(), reader("uk", "eve")):
        assert api.found("merger", held) == []
        assert api.post("get", held, id="a").status_code == 404
        assert "merger" not in str(api.tool("search", held, query="merger"))
    assert "merger" in str(api.tool("search", reader("uk"), query="merger"))
    shown = [api.call("get", held, id="a") for held in (reader("uk"), token(principals=["all", "uk"]))]
    assert [(each.get("require"), each.get("deny")) for each in shown] == [(None, None), ([["uk"]], ["eve"])]
