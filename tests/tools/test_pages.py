"""The examples in the docs run."""

import asyncio

import pytest
from mcp import MCPError

from tests.contract.page import run_page
from tests.tools.server import call, calls, say


def test_the_page_on_tools(model, monkeypatch, capsys):
    def reply(request):
        if (last := request["messages"][-1])["role"] == "tool":
            return say(last["content"])
        return calls(call(request["tools"][0]["function"]["name"], city="Oslo", query="claim"))

    model.respond = reply
    monkeypatch.setenv("RAGWARD_CHAT_URL", model.url)
    monkeypatch.setenv("RAGWARD_CHAT_MODEL", "scripted")
    monkeypatch.setenv("RAGWARD__ACME__PRODUCTION__AI__OPENAI__DEFAULT__API_KEY", "acme-key")
    run_page("tools.md")
    assert capsys.readouterr().out == "12 C in Oslo\n12 C in Oslo[1] travel, line 1\n"


def test_the_page_on_mcp():
    search = run_page("mcp.md")["search"]
    with pytest.RaisesGroup(pytest.RaisesExc(MCPError, match="sign in"), flatten_subgroups=True):
        asyncio.run(search("claim"))
