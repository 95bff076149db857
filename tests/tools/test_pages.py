"""The examples in the docs run."""

import asyncio

import pytest
from mcp import MCPError

from tests.contract.page import run_page
from tests.tools.server import call, calls, say


@pytest.fixture(autouse=True)
def environment(model, monkeypatch, tmp_path):
    monkeypatch.setenv("RAGWARD_CHAT_URL", model.url)
    monkeypatch.setenv("RAGWARD_CHAT_MODEL", "scripted")
    monkeypatch.setenv("RAGWARD__ACME__PRODUCTION__AI__OPENAI__DEFAULT__API_KEY", "acme-key")
    monkeypatch.chdir(tmp_path)


def test_the_page_on_answers(model, capsys):
    model.script = [calls(call("search", query="claim")), say("A receipt [1]."), say("It doesn't say.")]
    run_page("answers.md")
    assert capsys.readouterr().out == "[1] travel, line 1\nIt doesn't say."


def test_the_page_on_conversations(model, capsys):
    model.script = [calls(call("search", query="claim")), say("See [1]."), say("Yes [1].")]
    model.script += [calls(call("refund", amount=40)), say("Done.")]
    run_page("conversations.md")
    assert ["receipt" in str(each) for each in model.requests[:3]] == [False, True, False]
    assert (model.told(), capsys.readouterr().out) == (["Paid 40."], "Done.\n")


def test_the_page_on_tools(model, capsys):
    def reply(request):
        if (last := request["messages"][-1])["role"] == "tool":
            return say(last["content"])
        name = request["tools"][0]["function"]["name"]
        return calls(call(name, query="claim") if name == "search" else call(name, city="Oslo"))

    model.respond = reply
    run_page("tools.md")
    assert capsys.readouterr().out == "12 C in Oslo\n12 C in Oslo[1] travel, line 1\n"


def test_the_page_on_mcp():
    search = run_page("mcp.md")["search"]
    with pytest.RaisesGroup(pytest.RaisesExc(MCPError, match="sign in"), flatten_subgroups=True):
        asyncio.run(search("claim"))
