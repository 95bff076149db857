"""The routes for indexers and administrators."""

import pytest

import ragward as rw
from tests.server.support import ADMIN, READ, WRITE, refused, row, token

ADMINISTRATOR = token(scope=f"{READ} {ADMIN}")


def test_explain_answers_for_the_principals_that_it_is_given(api):
    asked = {"query": "pay", "id": "pay"}
    found = api.call("explain", ADMINISTRATOR, **asked)
    assert (found["reason"], found["rule"], found["collection"]) == ("unreadable", "principals", "kb")
    found = api.call("explain", ADMINISTRATOR, principals=["role:manager"], **asked)
    assert (found["reason"], found["rank"]) == ("returned", 1)
    assert "May" not in str(found)
    assert api.call("explain", token("globex", scope=ADMIN), principals=["a"], **asked)["reason"] == "missing"
    refused(api.post("explain", token(scope=ADMIN), **asked), 422, "invalid_input")  # it holds no principals
    refused(api.post("explain", token(scope=f"{READ} {WRITE}"), **asked), 403, "forbidden")
    for unfit in {"principals": "role:manager"}, {"principals": []}, {"rerank": True}, {"tenant": "globex"}:
        refused(api.post("explain", ADMINISTRATOR, **asked, **unfit), 422, "invalid_input")


@pytest.mark.parametrize(("held", "status"), [([rw.PUBLIC], 403), ([rw.PUBLIC, "plan:pro"], 200)])
def test_a_guests_administrator_explains_only_for_what_its_token_holds(serve, model, held, status):
    with rw.connect(":memory:", embedder=model, shared={"kb": rw.Share("vendor", ["plan:pro"])}) as rag:
        rag.tenant("vendor").index("kb", [rw.Document("pro", "The code is 7.", principals=["plan:pro"])])
        asked = {
            "query": "code",
            "id": "pro",
            "principals": ["plan:pro", rw.PUBLIC],
            "must_contain": ["is 7"],
        }
        assert (
            serve(rag).post("explain", token("acme", held, f"{READ} {ADMIN}"), **asked).status_code == status
        )


def test_a_guests_administrator_cannot_leave_out_a_denied_principal(serve, model):
    with rw.connect(":memory:", embedder=model, shared={"kb": "vendor"}) as rag:
        barred = rw.Document("code", "The code is 7.", principals=[rw.PUBLIC], deny=["plan:trial"])
        rag.tenant("vendor").index("kb", [barred])
        api, held = serve(rag), token("acme", [rw.PUBLIC, "plan:trial"], f"{READ} {ADMIN}")
        asked = {"query": "code", "id": "code", "must_contain": ["is 7"]}
        assert api.call("explain", held, **asked)["reason"] == "missing"
        refused(api.post("explain", held, principals=[rw.PUBLIC], **asked), 403, "shared_collection")


@pytest.mark.parametrize(
    ("route", "allowed"),
    [
        ("documents", {WRITE, ADMIN}),
        ("compact", {ADMIN}),
        ("erase", {ADMIN}),
        ("/v1/erase_tenant", {ADMIN}),
    ],
)
def test_each_route_needs_its_scope(api, route, allowed):
    statuses = {scope: api.post(route, token(scope=scope)).status_code for scope in (READ, WRITE, ADMIN)}
    assert statuses == {scope: 200 if scope in allowed else 403 for scope in statuses}


def test_pages_of_documents_lead_on_to_the_end(api):
    api.call("index", documents=[row("a", metadata={"k": 1}), row("z", metadata={"k": 1})])
    first = api.call("documents", limit=2)
    assert ([each["id"] for each in first["documents"]], first["next"]) == (["a", "pay"], "pay")
    assert first["documents"][1]["principals"] == ["role:manager"]
    last = api.call("documents", limit=2, after=first["next"])
    assert ([each["id"] for each in last["documents"]], last["next"]) == (["travel", "z"], "z")
    assert api.call("documents", limit=2, after="z") == {"documents": [], "next": None}
    assert api.call("documents", limit=5)["next"] is None
    assert len(api.call("documents", where={"k": 1})["documents"]) == 2
    assert api.call("documents", token("globex")) == {"documents": [], "next": None}
    for limit in 0, 10_001:
        refused(api.post("documents", limit=limit), 422, "invalid_input")


def test_compact_and_erase_wipe_only_the_tokens_tenant(api, tmp_path):
    def is_on_disk(text):
        return any(text in each.read_bytes() for each in tmp_path.rglob("*") if each.is_file())

    api.call("index", token("globex"), documents=[row("theirs", "Globex stays.")])
    assert is_on_disk(b"Pay rises")
    api.call("delete", ids=["pay"])
    assert api.call("compact", ADMINISTRATOR) == {"remaining": []}
    assert (is_on_disk(b"Pay rises"), is_on_disk(b"needs a receipt")) == (False, True)
    refused(api.post("erase", ADMINISTRATOR, tenant="globex"), 422, "invalid_input")
    assert api.call("erase", ADMINISTRATOR) == {"remaining": []}
    assert not is_on_disk(b"needs a receipt")
    assert api.found("stays", token("globex")) == ["theirs"]


def test_a_tenant_is_erased_also_from_collections_that_are_not_served(api, rag):
    rag.tenant("acme").index("unserved", [rw.Document("a", "text", principals=[rw.TENANT])])
    report = api.call("/v1/erase_tenant", ADMINISTRATOR)
    assert {name: each["documents"] for name, each in report["erased"].items()} == {"kb": 2, "unserved": 1}
    assert rag.tenants().names == []
    refused(api.post("/v1/erase_tenant", ADMINISTRATOR), 404, "tenant_not_found")
