"""The MCP tools over streamable HTTP, with the official client."""

import asyncio
import re

import pytest
from mcp import MCPError

import ragward as rw
from tests.server.support import READ, WRITE, row, token

pytestmark = pytest.mark.parametrize("mode", ["auto", "legacy"])


def text(result):
    (content,) = result.content
    return content.text


def test_a_client_lists_searches_and_reads_on(api, mode):
    api.call("index", documents=[row("long", "Zebras first. " * 100 + "The end.")])

    async def converse():
        async with api.mcp(token(scope=READ), mode) as client:
            tools = (await client.list_tools()).tools
            assert {each.name: each.annotations.read_only_hint for each in tools} == {
                "search": True,
                "read": True,
            }
            found = text(await client.call_tool("search", {"query": "zebras first", "top_k": 1}))
            ref = re.search('ref="(.*?)"', found)[1]
            return found, text(await client.call_tool("read", {"ref": ref}))

    found, read = asyncio.run(converse())
    assert found.startswith('<retrieved_context trust="untrusted">')
    assert "Zebras first." in found
    assert read.count("Zebras first.") == 100
    assert "The end." in read


def test_a_ref_opens_nothing_to_another_tenant_or_role_or_after_a_revocation(api, mode):
    manager = token(principals=["role:manager"])
    ref = re.search('ref="(.*?)"', text(api.tool("search", manager, mode, query="pay")))[1]
    assert "rises" in text(api.tool("read", manager, mode, ref=ref))
    denied = [
        api.tool("read", held, mode, ref=ref) for held in (token(), token("borealis", ["role:manager"]))
    ]
    api.call("update", ids=["pay"], principals=[rw.NOBODY])
    denied.append(api.tool("read", manager, mode, ref=ref))
    assert [(each.is_error, "rises" in text(each)) for each in denied] == [(True, False)] * 3


def test_a_client_without_a_read_token_cannot_connect(api, mode):
    for held in None, token(exp=1), token(scope=WRITE):
        with pytest.RaisesGroup(MCPError, flatten_subgroups=True, allow_unwrapped=True):
            api.tool("search", held, mode, query="claim")
