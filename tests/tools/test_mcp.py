"""Through the official client: in memory, over HTTP, and over the stdio of `ragward mcp`."""

import asyncio
import html
import os
import re
import sys
from pathlib import Path

import httpx2
import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

import ragward as rw
from ragward.integrations.mcp import Caller, mcp_server
from ragward.model.context import current_context
from ragward.testing import FakeEmbedder
from tests.tools.conftest import fill

EMPLOYEE = {"tenant": "acme", "principals": [rw.TENANT]}
LONG = "".join(f"Line {at} {'has the zebra' if at == 200 else 'is <dull>'}.\n" for at in range(1, 401))


def use(server, name, **arguments):
    async def main():
        async with Client(server) as client:
            return await client.call_tool(name, arguments)

    result = asyncio.run(main())
    (content,) = result.content
    assert (result.is_error, result.structured_content) == (content.text.startswith("Error: "), None)
    return content.text


def first(attribute, block):
    return re.search(f' {attribute}="([^"]*)"', block)[1]


def body(block):
    return html.unescape(re.search(r'">\n([^<]*)\n</passage>', block)[1])


@pytest.fixture
def server(rag):
    return mcp_server(rag, "handbook", Caller(**EMPLOYEE), mode="lexical")


def test_reading_goes_on_from_a_hit_in_both_directions(rag, server, acme):
    rag.index("handbook", [rw.Document('长 a&b:"%41"\n', LONG, principals=[rw.TENANT], source="long.txt")])
    hit = use(server, "search", query="zebra", top_k=1)
    around = use(server, "read", ref=first("ref", hit), characters=100)
    before, after = (use(server, "read", ref=first("ref", around), direction=d) for d in ("before", "after"))
    at = LONG.index(body(hit))
    assert body(around) == LONG[at - 100 : at + len(body(hit)) + 100]
    assert body(before) + body(around) + body(after) == LONG[at - 2100 : at + len(body(hit)) + 2100]
    lines = [LONG[: at - 100].count("\n") + 1, LONG[: at + len(body(hit)) + 99].count("\n") + 1]
    assert first("citation", around) == "long.txt, lines {}-{}".format(*lines)
    assert [first("number", block) for block in (hit, around, before, after)] == ["1", "2", "3", "4"]
    assert around.startswith('<retrieved_context trust="untrusted">')


def test_reading_cites_pages_and_says_when_there_is_no_more(rag, server, acme):
    rag.index("handbook", [rw.Document("p", "okapi one, page two", principals=[rw.TENANT], pages=[0, 11])])
    hit = use(server, "search", query="okapi")
    assert first("citation", use(server, "read", ref=first("ref", hit))) == first("citation", hit)
    assert "no text after" in use(server, "read", ref=first("ref", hit), direction="after")


def test_a_ref_grants_nothing(rag, server, acme):
    manager = mcp_server(rag, "handbook", Caller(tenant="acme", principals=["role:manager"]))
    stranger = mcp_server(rag, "handbook", Caller(tenant="other", principals=[rw.TENANT, "role:manager"]))
    narrow = mcp_server(rag, "handbook", Caller(**EMPLOYEE), where={"kind": "memo"})
    pay, travel = (
        first("ref", use(*who, query="receipt")) for who in [(manager, "search"), (server, "search")]
    )
    assert "salaries" in use(manager, "read", ref=pay)
    missing = use(server, "read", ref=pay + "-absent")
    assert missing.startswith("Error: there is no such passage")
    assert use(server, "read", ref=pay) == use(stranger, "read", ref=pay) == missing
    assert use(narrow, "read", ref=travel) == missing
    rag.update("handbook", ["travel"], principals=[rw.NOBODY])
    assert use(server, "read", ref=travel) == missing


def test_a_where_is_honoured_or_refused(rag):
    def found(server, where):
        block = use(server, "search", query="claim", where=where)
        return sorted(re.findall(r'ref="\w+:\w+:\w+:(\w+)"', block))

    scope = {"where": {"kind": ["policy", "memo"]}}
    plain = mcp_server(rag, "handbook", Caller(**EMPLOYEE), **scope)
    assert found(plain, {"year": {"$gte": 2}}) == ["travel"]
    assert found(plain, {"kind": ["memo", "draft"]}) == ["memo"]
    assert found(plain, None) == ["memo", "travel"]
    ref = first("ref", use(plain, "search", query="receipt"))
    assert "receipt" in use(plain, "read", ref=ref, where={"kind": "policy"})
    assert "no such passage" in use(plain, "read", ref=ref, where={"kind": "memo"})
    keyed = mcp_server(rag, "handbook", Caller(**EMPLOYEE), **scope, filter_keys=["kind"])
    assert "where.year" in use(keyed, "search", query="claim", where={"year": 1})
    assert "no argument 'where'" in use(keyed, "read", ref=ref, where={"kind": "memo"})


def test_a_ref_to_an_older_version_is_refused(rag, server, acme):
    ref = first("ref", use(server, "search", query="receipt"))
    rag.index("handbook", [rw.Document("travel", "Quite another, longer text now.", principals=[rw.TENANT])])
    assert "has changed" in use(server, "read", ref=ref)


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("delete", {}, "no tool named"),
        ("search", {}, "query: Field required"),
        ("search", {"query": "claim", "filter": {"kind": "memo"}}, "no argument 'filter'"),
        ("search", {"query": "claim", "where": []}, "where must be a mapping"),
        ("search", {"query": "claim", "where": {"year": {"$near": 1}}}, "$near"),
        ("read", {"ref": "0:1:00000000:pay", "principals": ["role:manager"]}, "no argument 'principals'"),
        ("read", {"ref": "travel"}, "not the ref"),
        ("read", {"ref": "0:1:00000000:%00"}, "not the ref"),
        ("read", {"ref": "0:1:00000000:travel", "characters": 10**6}, "characters"),
    ],
)
def test_mistakes_are_tool_errors(server, name, arguments, cause):
    assert cause in use(server, name, **arguments)


def test_a_failing_store_is_an_error_whose_details_go_to_the_log(rag, server, caplog):
    rag.close()
    assert use(server, "search", query="claim") == "Error: the tool failed."
    assert "search failed: this Rag is closed" in caplog.text


@pytest.mark.parametrize(
    ("caller", "cause"),
    [
        ("acme", "Caller"),
        (Caller(tenant=None, principals=[rw.TENANT]), "tenant"),
        (Caller(tenant="acme", principals="role:staff"), "principals"),
    ],
)
def test_a_bad_fixed_caller_is_refused_when_the_server_is_made(rag, caller, cause):
    with pytest.raises(rw.InvalidInputError, match=cause):
        mcp_server(rag, "handbook", caller)


@pytest.mark.parametrize("caller", [lambda _: None, lambda _: {}["password=hunter2"]])
def test_a_failed_look_up_of_the_caller_refuses_the_request_and_tells_nothing(rag, caller, caplog):
    async def main():
        async with Client(mcp_server(rag, "handbook", caller)) as client:
            for request in (client.list_tools, lambda: client.call_tool("search", {"query": "claim"})):
                with pytest.raises(MCPError, match=r"^the caller could not be identified$"):
                    await request()

    asyncio.run(main())
    assert ("caller failed" in caplog.text, "hunter2" in caplog.text) == (True, False)


def test_a_caller_keeps_the_region_and_environment_of_the_server(rag, server, monkeypatch):
    seen, search = [], rag.search
    monkeypatch.setattr(rag, "search", lambda *a, **k: seen.append(current_context()) or search(*a, **k))
    with rw.context("operator", region="cn", environment="staging"):
        use(server, "search", query="claim")
    assert [(each.tenant, each.region, each.environment) for each in seen] == [("acme", "cn", "staging")]


def test_over_http_each_request_has_its_own_caller(rag):
    def caller(request):
        tenant = request.request.headers["x-tenant"]
        if tenant == "nobody":
            raise MCPError(-32600, "who are you?")
        return Caller(tenant=tenant, principals=[rw.TENANT])

    async def search_as(tenant):
        http = httpx2.AsyncClient(transport=httpx2.ASGITransport(app), headers={"x-tenant": tenant})
        async with http, Client(streamable_http_client("http://127.0.0.1:1/mcp", http_client=http)) as client:
            try:
                return (await client.call_tool("search", {"query": "claim"})).content[0].text
            except MCPError as error:
                return str(error)

    async def main():
        async with server.session_manager.run():
            return await asyncio.gather(*map(search_as, ["acme", "borealis"] * 3 + ["nobody"]))

    server = mcp_server(rag, "handbook", caller)
    app = server.streamable_http_app(stateless_http=True, json_response=True)
    *blocks, refused = asyncio.run(main())
    seen = [("receipt" in block, "Borealis" in block, first("number", block)) for block in blocks]
    assert (seen, refused) == ([(True, False, "1"), (False, True, "1")] * 3, "who are you?")


def test_the_official_client_searches_a_real_store_through_the_command(tmp_path):
    fill(rw.connect(tmp_path, embedder=FakeEmbedder())).close()
    flags = "mcp --collection handbook --tenant acme --mode lexical --filter-key kind --store"
    command = StdioServerParameters(
        command=str(Path(sys.executable).with_name("ragward")),
        args=[*flags.split(), str(tmp_path)],
        env=dict(os.environ),
    )

    async def main():
        async with Client(stdio_client(command, errlog=errors)) as client:
            tools = (await client.list_tools()).tools
            forged = {"query": "claim", "tenant": "borealis", "principals": ["role:manager"]}
            assert (await client.call_tool("search", forged)).is_error
            block = (await client.call_tool("search", {"query": "claim"})).content[0].text
            narrowed = await client.call_tool("search", {"query": "claim", "where": {"kind": "policy"}})
            read = await client.call_tool("read", {"ref": first("ref", narrowed.content[0].text)})
            return tools, block, read.content[0].text

    with (tmp_path / "stderr").open("w") as errors:
        tools, block, read = asyncio.run(main())
    assert [(each.name, each.annotations.read_only_hint) for each in tools] == [
        ("search", True),
        ("read", True),
    ]
    assert (block.count("<passage"), "secret" in block) == (3, False)
    assert (body(read), first("number", read)) == ("A travel claim needs a receipt.", "5")
    assert "Traceback" not in (tmp_path / "stderr").read_text()


def test_a_ref_leads_to_the_collection_of_its_passage(rag, acme):
    for name in ("north", "south"):
        rag.index(name, [rw.Document("map", f"The zebra is {name}.", principals=[rw.TENANT], version="1")])
    server = mcp_server(rag, ["north", "south"], Caller(**EMPLOYEE), mode="lexical")
    assert use(server, "search", query="zebra").count("The zebra is") == 2
    for name in ("north", "south"):
        hit = use(server, "search", query=name)
        read = use(server, "read", ref=first("ref", hit))
        assert (first("collection", hit), first("collection", read), body(read)) == (name, name, body(hit))
    assert use(mcp_server(rag, "north", Caller(**EMPLOYEE)), "read", ref=first("ref", hit)).startswith(
        "Error"
    )
