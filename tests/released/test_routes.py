"""The HTTP routes, their fields and error codes, the MCP tools, and the names of the metrics."""

import json
import time

import pyarrow as pa
import pytest

import ragward as rw
from ragward.testing import FakeEmbedder
from tests.embedders.needs import need
from tests.released.names import RESULTS

jwt, testclient, server = need("jwt"), need("fastapi.testclient"), need("ragward.server")

SECRET = "0123456789abcdef" * 2
DOCUMENT = {
    "id": "a",
    "content": "A claim needs a receipt.",
    "principals": ["staff"],
    "title": "Travel",
    "source": "travel.md",
    "metadata": {"year": 2024},
    "version": "1",
    "sequence": 1,
    "access_sequence": 1,
    "pages": [0],
}
SEARCH = {
    "query": "claim",
    "where": {"year": 2024},
    "top_k": 1,
    "mode": "hybrid",
    "fusion": "rrf",
    "min_similarity": -1,
    "exact": True,
    "max_per_document": 1,
    "neighbours": 1,
    "rerank": False,
}
POSTS = {  # each with a body that has every field, and the fields of its answer
    "index": ({"documents": [DOCUMENT]}, RESULTS["ragward:IndexReport"]),
    "search": (SEARCH, RESULTS["ragward:SearchResult"]),
    "get": ({"id": "a"}, " ".join(DOCUMENT)),
    "update": (
        {"ids": ["a"], "principals": ["hr"], "metadata": {}, "access_sequence": 2},
        RESULTS["ragward:UpdateReport"],
    ),
    "delete": ({"ids": ["a"], "sequence": 2}, "deleted"),
}
OPEN_PAGES = ["/healthz", "/readyz", "/metrics", "/openapi.json", "/inspector"]
STREAM_TYPES = ["application/x-ndjson", "application/jsonl", "application/vnd.apache.arrow.stream"]
MCP_TOOLS = {"search": {"query", "top_k"}, "read": {"ref", "direction", "characters"}}
METRICS = """operation_duration_seconds errors_total search_stage_duration_seconds search_hits_total
    search_empty_total search_truncated_total index_documents_total index_chunks_total
    http_request_duration_seconds"""
KB = "/v1/collections/kb"


def bearer(**claims):
    usual = {"aud": "ragward", "exp": time.time() + 600, "tenant": "acme", "principals": ["staff"]}
    token = jwt.encode(usual | (claims or {"scope": "ragward:read ragward:write"}), SECRET)
    return {"Authorization": f"Bearer {token}"}


@pytest.fixture
def http():
    options = rw.Options(max_context_characters=160)  # so that a search is truncated
    with rw.connect(":memory:", embedder=FakeEmbedder(), options=options) as rag:
        app = server.create_app(rag, ["kb"], tokens=server.Tokens(secret=SECRET))
        with testclient.TestClient(app) as http:
            http.post(f"{KB}/index", json={"documents": [DOCUMENT]}, headers=bearer()).raise_for_status()
            yield http


@pytest.mark.parametrize("route", POSTS)
def test_a_route_takes_and_gives_its_released_fields(http, route):
    body, fields = POSTS[route]
    assert set(fields.split()) <= http.post(f"{KB}/{route}", json=body, headers=bearer()).json().keys()


def test_a_hit_has_its_released_fields(http):
    (hit,) = http.post(f"{KB}/search", json=SEARCH, headers=bearer(scp=["ragward:read"])).json()["hits"]
    assert set(RESULTS["ragward:Hit"].split()) <= hit.keys()


def test_the_pages_answer(http):
    assert {page: http.get(page).status_code for page in OPEN_PAGES} == dict.fromkeys(OPEN_PAGES, 200)
    assert http.get("/v1/collections", headers=bearer()).json()["collections"] == ["kb"]


@pytest.mark.parametrize("kind", STREAM_TYPES)
def test_index_takes_a_stream(http, kind):
    row = {"id": "b", "content": "Leave", "principals": ["staff"]}
    table, sink = pa.Table.from_pylist([row]), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write(table)
    body = sink.getvalue().to_pybytes() if "arrow" in kind else json.dumps(row)
    answer = http.post(
        f"{KB}/index?on_error=collect", content=body, headers=bearer() | {"Content-Type": kind}
    )
    assert answer.json()["indexed"] == 1


def test_the_mcp_route_has_its_released_tools(http):
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    answer = http.post(f"{KB}/mcp", json=request, headers=bearer() | {"Accept": "application/json"})
    tools = {each["name"]: each["inputSchema"]["properties"] for each in answer.json()["result"]["tools"]}
    assert all(arguments <= tools[name].keys() for name, arguments in MCP_TOOLS.items())
    assert tools["read"]["direction"]["default"] == "around"


@pytest.mark.parametrize(
    ("path", "body", "headers", "status", "code"),
    [
        (f"{KB}/get", {"id": "a"}, dict, 401, "missing_token"),
        (f"{KB}/get", {"id": "a"}, lambda: bearer(aud="other"), 401, "invalid_token"),
        (f"{KB}/delete", {"ids": ["a"]}, lambda: bearer(scope="ragward:read"), 403, "forbidden"),
        ("/nowhere", {}, bearer, 404, "not_found"),
        (f"{KB}/get", {"id": "b"}, bearer, 404, "document_not_found"),
        ("/v1/collections/other/get", {"id": "a"}, bearer, 404, "collection_not_found"),
        ("/healthz", {}, dict, 405, "method_not_allowed"),
        (f"{KB}/index", {"documents": [DOCUMENT | {"content": "x"}]}, bearer, 409, "version_conflict"),
        (f"{KB}/get", {"id": "a" * 2**20}, bearer, 413, "too_large"),
        (f"{KB}/index", {}, lambda: bearer() | {"Content-Type": "text/csv"}, 415, "unsupported_media_type"),
        (f"{KB}/search", {"query": " "}, bearer, 422, "invalid_input"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_error_has_its_released_status_and_code(http, path, body, headers, status, code):
    answer = http.post(path, json=body, headers=headers())
    assert (answer.status_code, answer.json()["error"]["code"]) == (status, code)
    assert {"message", "retryable"} <= answer.json()["error"].keys()


def test_the_metrics_have_their_released_names(http):
    for body in SEARCH, SEARCH | {"where": {"year": 0}}, {"query": " "}:
        http.post(f"{KB}/search", json=body, headers=bearer())
    page = http.get("/metrics").text
    assert [name for name in METRICS.split() if f"\nragward_{name}" not in page] == []
