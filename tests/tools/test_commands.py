import json
import os

import pytest
from mcp import Client

import ragward as rw
from ragward.cli import main
from ragward.testing import FakeEmbedder
from tests.credentials.conftest import vault  # noqa: F401
from tests.tools.conftest import fill
from tests.tools.server import call, calls, events, say

KEY = "RAGWARD__ACME__PRODUCTION__AI__OPENAI__DEFAULT__API_KEY"
SCOPE = ["--tenant", "acme", "--collection", "handbook", "--mode", "lexical"]


@pytest.fixture
def ask(model, tmp_path, monkeypatch, capsys):
    def ask(*flags, question="What does a claim need?"):
        capsys.readouterr()
        status = main(["ask", question, *SCOPE, "--base-url", model.url, *flags])
        out, err = capsys.readouterr()
        return status, out, "".join(line for line in err.splitlines(True) if "Compiling" not in line)

    for name in [name for name in os.environ if name.startswith("RAGWARD_") and name != "RAGWARD_SCAN"]:
        monkeypatch.delenv(name)
    monkeypatch.setenv(KEY, "acme-key")
    monkeypatch.setenv("RAGWARD_CHAT_MODEL", "scripted")
    monkeypatch.chdir(tmp_path)
    fill(rw.connect(".ragward", embedder=FakeEmbedder())).close()
    return ask


def searches(text=None):
    return calls(*(call("search", query=word) for word in ("blue", "late", "receipt")), text=text)


def test_it_streams_the_answer_and_lists_the_passages_cited(ask, model):
    model.script = [searches("Looking."), say("A receipt \x1b[2J[3].")]
    assert ask() == (0, "Looking.\nA receipt \\x1b[2J[3].\n\n[3] policies/travel.md, line 1\n", "")
    assert {(each["key"], each["model"], each["stream"]) for each in model.requests} == {
        ("acme-key", "scripted", True)
    }
    assert [each["role"] for each in model.requests[-1]["messages"] if "receipt" in str(each["content"])] == [
        "tool"
    ]


@pytest.mark.parametrize(
    ("answer", "cited", "warning"),
    [
        ("So [1, 3].", [1, 3], ""),
        ("So [1-3].", [1, 2, 3], ""),
        ("So【2】[9].", [2], "The answer cites passages that it was never shown: 9.\n"),
        ("So.", [], "The answer cites no passage.\n"),
    ],
)
def test_json_holds_the_answer_and_only_passages_that_were_shown(ask, model, answer, cited, warning):
    model.script = [searches(), say(answer)]
    status, out, err = ask("--json")
    result = json.loads(out)
    assert (status, result["answer"], err) == (0, answer, warning)
    ids = ["memo", "draft", "travel"]
    assert [(p["number"], p["document_id"]) for p in result["passages"]] == [(n, ids[n - 1]) for n in cited]


def test_the_flags_fix_what_the_model_finds(ask, model):
    model.script = [calls(call("search", query="claim")), say("Salaries [1].", "length")] * 2
    _, out, err = ask("--principal", "role:manager", "--no-api-key")
    assert (out.splitlines()[-1], model.requests[-1]["key"]) == ("[1] pay, line 1", "")
    assert "cut short" in err
    assert ask("--where", "kind=memo")[1].splitlines()[-1] == "[1] memo, line 1"


def test_a_failed_search_ends_the_command_before_the_model_can_guess(ask, model):
    model.script = [searches(), say("A guess.")]
    status, out, err = ask("--mode", "vector")  # the collection's embedder is not at hand
    assert (status, out, err.count("\n"), len(model.requests)) == (2, "", 1, 1)
    assert "embedder" in err


@pytest.mark.parametrize(
    ("reply", "shown"), [(say(""), ""), (events({"content": "Half"}, finish_reason=None), "Half\n")]
)
def test_an_answer_that_is_missing_or_breaks_off_is_a_failure(ask, model, reply, shown):
    model.script = [reply]
    status, out, err = ask()
    assert (status, out, err.startswith("error: ")) == (1, shown, True)


def test_nothing_is_sent_without_a_key_a_question_or_a_collection(ask, model, monkeypatch):
    assert [ask(question=" ")[0], ask("--collection", "absent")[0]] == [2, 2]
    monkeypatch.delenv(KEY)
    status, _, err = ask()
    assert (status, KEY in err, model.requests) == (1, True, [])


def test_with_a_vault_the_key_comes_from_it_alone(ask, model, vault, monkeypatch):  # noqa: F811
    monkeypatch.setenv("RAGWARD_VAULT_URL", vault.url)
    monkeypatch.setenv("RAGWARD_VAULT_TOKEN", vault.token)
    path = "ragward/acme/production/AI:openai/default"
    status, _, err = ask()
    assert (status, path in err, model.requests) == (1, True, [])
    vault.secrets.kv.v2.create_or_update_secret(path, {"api_key": "from-vault"})
    model.script = [say("So.")]
    assert (ask()[0], model.requests[0]["key"]) == (0, "from-vault")


@pytest.mark.usefixtures("ask")
@pytest.mark.parametrize("flags", [["--collection", "absent"], ["--principal", rw.NOBODY], ["--mode", "x"]])
def test_the_mcp_server_refuses_to_start_on_bad_settings(flags, capsys):
    assert main(["mcp", *SCOPE, *flags]) == 2
    assert capsys.readouterr().out == ""


def test_json_places_each_citation_in_the_answer_and_takes_none_from_code(ask, model):
    model.script = [searches("Looking."), say("Blue [1], late [7]:\n\n```\ncell = table[3][2]\n```")]
    result = json.loads(ask("--json")[1])
    assert [each["number"] for each in result["passages"]] == [1]
    assert result["citations"] == [{"number": 1, "start": 5, "end": 8}]
    assert result["unresolved"] == [{"number": 7, "start": 15, "end": 18}]


def test_an_answer_that_cites_without_having_searched_is_a_failure(ask, model):
    model.script = [say("A receipt [1].")]
    status, out, err = ask("--json")
    result = json.loads(out)
    assert (status, result["searched"], [each["number"] for each in result["unresolved"]]) == (1, False, [1])
    assert "never shown: 1" in err


def test_it_says_when_the_search_found_nothing(ask, model):
    model.script = [calls(call("search", query="zeppelin")), say("I don't know.")]
    status, out, err = ask("--json")
    assert (status, json.loads(out)["relevant"], "nothing relevant" in err) == (0, False, True)


def test_the_flags_refine_the_search_of_ask_and_mcp(ask, model, monkeypatch):
    text = "\n\n".join(f"Zebra {at}. {'Filler. ' * 120}" for at in range(4))
    with rw.connect(".ragward", embedder=FakeEmbedder()) as rag:
        rag.tenant("acme").index("handbook", [rw.Document("long", text, principals=[rw.TENANT])])
    told = []

    async def search(server):
        async with Client(server) as client:
            told.append((await client.call_tool("search", {"query": "zebra"})).content[0].text)

    monkeypatch.setattr("ragward.integrations.mcp.serve_stdio", search)
    for flags in [], ["--max-per-document", "1"], ["--max-per-document", "1", "--neighbours", "3"]:
        model.script = [calls(call("search", query="zebra")), say("So.")]
        assert (ask(*flags)[0], main(["mcp", *SCOPE, *flags])) == (0, 0)
        assert model.told() == told[-1:]
    assert [(each.count("<passage "), "Zebra 0" in each and "Zebra 3" in each) for each in told] == [
        (4, True),
        (1, False),
        (1, True),
    ]
    assert [each["function"]["name"] for each in model.requests[0]["tools"]] == ["search", "read"]
