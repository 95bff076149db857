"""examples/helpdesk.py, over HTTP, with a scripted model behind the real chat client."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

import ragward as rw
from examples import helpdesk
from ragward.embedders import choosing
from tests.cli.conftest import FakeModel
from tests.server.support import READ, SECRET, hosted, token, until
from tests.tools.server import Model, call, calls, say

TENANTS = ["acme", "borealis"]


def reply(request):
    """Searches for the question, or asks for a ticket. Then cites the first passage, without quoting it."""
    last = request["messages"][-1]
    if last["role"] == "tool":
        return say("See [{}].".format(*re.findall(r'number="(\d+)"', last["content"]) or ["the ticket"]))
    if last["content"] == "Get me help.":
        return calls(call("open_ticket", summary="Help"))
    return calls(call("search", query=last["content"], top_k=1))


@pytest.fixture
def llm(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(choosing, "OnnxEmbedder", FakeModel)
    with Model() as llm:
        llm.respond = reply
        for name, value in {"CHAT_URL": llm.url, "CHAT_MODEL": "scripted", "JWT_SECRET": SECRET}.items():
            monkeypatch.setenv(f"RAGWARD_{name}", value)
        for tenant in TENANTS:
            monkeypatch.setenv(f"RAGWARD__{tenant.upper()}__PRODUCTION__AI__OPENAI__DEFAULT__API_KEY", tenant)
        yield llm


@contextmanager
def started():
    """Makes the app anew from its files. Gives a function that takes one turn, and returns the last event."""

    def turn(tenant, user="ann", **body):
        response = api.post("/conversations/first", token(tenant, ["role:staff"], READ, sub=user), **body)
        if response.status_code != 200:
            return response.status_code
        *texts, last = (json.loads(each) for each in re.findall("^data: (.*)", response.text, re.MULTILINE))
        assert len(texts) > 1 or isinstance(last, str) or last["pending"]
        return last

    with hosted(helpdesk.from_environment()) as api:
        yield turn


def test_five_turns_of_two_tenants_with_a_restart_an_approval_and_a_revocation(llm):
    def sent(tenant):
        return [json.dumps(each) for each in llm.requests if each["key"] == tenant]

    def document(id, content):
        return rw.Document(id, content, principals=["role:staff"])

    with rw.connect(".ragward") as rag:
        for tenant in TENANTS:
            handbook = [
                document("bonus", f"The bonus is {tenant}-gold."),
                document("leave", "Leave is long."),
            ]
            rag.tenant(tenant).index("handbook", handbook)

        with started() as turn:
            for tenant in TENANTS:
                assert turn(tenant, question="bonus")["sources"] == {"1": "bonus, line 1"}
                assert turn(tenant, question="leave")["sources"] == {"2": "leave, line 1"}
            pending = {tenant: turn(tenant, question="Get me help.")["pending"][0] for tenant in TENANTS}
        assert (pending["acme"]["name"], pending["acme"]["arguments"]) == ("open_ticket", {"summary": "Help"})
        assert not Path("helpdesk/tickets.jsonl").exists()
        paused = {file: file.read_text() for file in Path("helpdesk").glob("*.json")}
        assert (len(paused), "gold" in "".join(paused.values())) == (2, False)

        with started() as turn:
            yes = {pending["acme"]["id"]: True}
            assert [turn("borealis", decisions=yes), turn("acme", "eve", decisions=yes)] == [422, 422]
            assert turn("acme", decisions=yes)["pending"] == []
            assert turn("borealis", decisions={pending["borealis"]["id"]: False})["pending"] == []
            assert all(
                f"{tenant}-gold" in sent(tenant)[-1] for tenant in TENANTS
            )  # fetched after the restart

            rag.tenant("acme").update("handbook", ["bonus"], principals=["role:board"])
            before = len(sent("acme"))
            for tenant in TENANTS:
                assert turn(tenant, question="leave")["sources"] == {"2": "leave, line 1"}
                assert ("1" in turn(tenant, question="bonus")["sources"]) == (tenant == "borealis")
            assert ["gold" in each for each in sent("acme")[before:]] == [False] * 4
            assert sent("borealis")[-1].count("borealis-gold") == 1

            for file, text in paused.items():  # as if a backup were restored
                file.write_text(text)
            assert turn("acme", decisions=yes) == "ApprovalError"

    assert json.loads(Path("helpdesk/tickets.jsonl").read_text()) == {"tenant": "acme", "summary": "Help"}
    assert not any("borealis" in each for each in sent("acme"))
    assert not any("acme" in each for each in sent("borealis"))


def test_two_turns_at_once_are_both_kept(llm):
    def slow(request):
        time.sleep(0.2)
        return say("Hello to you.")

    llm.respond = slow
    with started() as turn, ThreadPoolExecutor() as pool:
        first = pool.submit(turn, "acme", question="one")
        until(lambda: llm.requests)
        assert turn("acme", question="two") == first.result()
    [file] = Path("helpdesk").glob("*.json")
    assert [each["content"] for each in json.loads(file.read_text())][::2] == ["one", "two"]


def test_only_the_log_says_why_a_turn_failed(llm, caplog):
    with started() as turn:
        assert turn("cirrus", question="leave") == "CredentialError"
    assert "RAGWARD__CIRRUS__PRODUCTION__AI__OPENAI__DEFAULT__API_KEY" in caplog.text
