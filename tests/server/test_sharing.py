"""Several collections, and shared ones, over HTTP and in LangChain."""

import pytest

import ragward as rw
from ragward.server.operations import API
from tests.embedders.needs import need
from tests.server.support import WRITE, refused, row, token
from tests.service.several import GUEST, HELP

BODIES = {
    "facets": {"keys": ["k"]},
    "index": {"documents": [row("open")]},
    "update": {"ids": ["open"], "principals": ["x"]},
    "delete": {"ids": ["open"]},
    "patch": {"ids": ["open"], "add_principals": ["x"]},
    "delete_where": {"where": {"k": 1}},
    "rename_principal": {"old": "x", "new": "y"},
}


@pytest.fixture
def rag(model):
    with rw.connect(":memory:", embedder=model, shared={"kb": "vendor"}) as rag:
        rag.tenant("vendor").index("kb", HELP)
        for name in ("docs", "unserved"):
            rag.tenant("acme").index(name, [rw.Document("open", "our password", principals=[rw.TENANT])])
        yield rag


@pytest.fixture
def api(serve):
    return serve(collections=["kb", "docs"])


def test_one_search_covers_the_served_collections_that_it_names(api):
    guest = token(principals=[*GUEST, "admin"])
    result = api.call("/v1/search", guest, query="password", collections=["kb", "docs"])
    found = {(hit["collection"], hit["document_id"]) for hit in result["hits"]}
    assert found == {("kb", "open"), ("kb", "banned"), ("docs", "open")}
    refused(api.post("/v1/search", query="x", collections=["docs", "unserved"]), 404, "collection_not_found")
    refused(api.post("/v1/search", token(scope=WRITE), query="x", collections=["docs"]), 403, "forbidden")
    for body in ({}, {"collections": []}, {"collections": "kb"}, {"collections": [["kb"]]}):
        refused(api.post("/v1/search", query="x", **body), 422, "invalid_input")
    refused(
        api.post("/v1/search", query="x", collections=["docs"], shared={"docs": "b"}), 422, "invalid_input"
    )


def test_a_guest_with_every_scope_can_only_search_and_get(api):
    guest = token(principals=GUEST)
    assert set(api.found("password", guest)) == {"open", "banned"}
    assert api.call("/inspector/kb", guest, query="password")["hits"][0]["marks"]["text"]
    assert "reset a password" in api.tool("search", guest, query="password").content[0].text
    document = api.call("get", guest, id="open")
    assert (document["principals"], "deny" in document) == ([rw.PUBLIC], False)
    refused(api.post("get", guest, id="internal"), 404, "document_not_found")
    for name in {each.name for each in API} - {"search", "get"}:
        refused(api.post(name, guest, **BODIES[name]), 403, "shared_collection")
    assert api.call("delete", token("vendor"), ids=["open"]) == {"deleted": 1}


def test_the_langchain_retriever_takes_a_list(rag):
    need("langchain_core")
    from ragward.integrations.langchain import RagwardRetriever

    retriever = RagwardRetriever(rag=rag.tenant("acme"), collection=["kb", "docs"], principals=GUEST)
    assert sorted(each.metadata["collection"] for each in retriever.invoke("password")) == [
        "docs",
        "kb",
        "kb",
    ]
