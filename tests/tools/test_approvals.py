import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace

import pytest
from pydantic import BaseModel

import ragward as rw
from ragward import tools
from ragward.tools import ApprovalError, ChatOptions, Message, ToolLoop, dump_messages, pending_calls, tool
from tests.tools.conftest import respond
from tests.tools.scripted import Scripted, asks, together

pytestmark = pytest.mark.usefixtures("acme")


class Bank:
    """A conversation, kept as JSON, with a tool that needs approval."""

    def __init__(self, approvals):
        def pay(to: str, amount: int = 1):
            self.paid.append((to, amount))
            return "Paid."

        self.paid, self.model, self.way = [], Scripted(), "complete"
        self.loop = ToolLoop(self.model, approvals=approvals)
        self.tools = [tool(pay, needs_approval=True), tool(lambda: "Sunny.", name="weather")]

    def send(self, history, *script, subject="ann", **options):
        self.model.script = list(script)
        options = ChatOptions(tools=self.tools, subject=subject, **options)
        response = respond(self.loop, self.way, history, options)
        return response, json.loads(json.dumps(dump_messages([*history, *response.messages])))

    def pause(self, *asked):
        response, stored = self.send([Message("user", "Pay.")], together(*asked or [asks("pay", to="Bo")]))
        return [each.id for each in response.pending], stored


@pytest.fixture(params=["memory", "file"])
def bank(request, tmp_path):
    return Bank(
        tools.SqliteApprovals(tmp_path / "a.db") if request.param == "file" else tools.MemoryApprovals()
    )


def test_a_call_waits_for_a_yes_and_runs_once(bank, way):
    bank.way = way
    asked = together(asks("pay", to="Bo", amount=5), asks("weather"))
    response, stored = bank.send([Message("user", "Pay.")], asked, tool_choice="required")
    [pending] = response.pending
    assert (response.finish_reason, pending.name, bank.paid) == ("approval", "pay", [])
    assert (pending.arguments, pending_calls(stored)) == ({"to": "Bo", "amount": 5}, [pending])
    assert (bank.send(stored)[0].pending, len(bank.model.requests)) == ((pending,), 1)

    response, done = bank.send(stored, "I paid.", decisions={pending.id: True})
    assert (response.text, response.pending, bank.model.told) == ("I paid.", (), ["Paid.", "Sunny."])
    for history in stored, done:
        with pytest.raises(ApprovalError):
            bank.send(history, decisions={pending.id: True})
    assert (bank.paid, pending_calls(done)) == ([("Bo", 5)], [])


def test_a_no_is_final_and_calls_are_decided_one_by_one(bank):
    (first, second), stored = bank.pause(asks("pay", to="Bo"), asks("pay", to="Cy"))
    response, later = bank.send(stored, decisions={second: False})
    assert [each.id for each in response.pending] == [first]
    with pytest.raises(ApprovalError, match="decided already"):
        bank.send(stored, decisions={second: True})
    bank.send(later, "Half done.", decisions={first: True})
    assert bank.paid == [("Bo", 1)]
    assert bank.model.told == ["Paid.", "Error: the call was declined, and was not run."]


def test_a_refused_resumption_uses_up_no_other_decision(bank):
    (first, second), stored = bank.pause(asks("pay", to="Bo"), asks("pay", to="Cy"))
    _, later = bank.send(stored, decisions={second: True})
    with pytest.raises(ApprovalError):
        bank.send(stored, decisions={first: True, second: True})
    bank.send(later, "Done.", decisions={first: True})
    assert bank.paid == [("Cy", 1), ("Bo", 1)]


@pytest.mark.parametrize("wrapped", [False, True])
def test_nobody_is_shown_arguments_that_the_tool_would_ignore_or_refuse(bank, wrapped):
    bank.tools = list(map(tools.DelegatingTool, bank.tools)) if wrapped else bank.tools
    asked = together(asks("pay", to="Bo", dry_run=True), asks("pay", to="Bo", amount="lots"))
    response, _ = bank.send([Message("user", "Pay.")], asked, "Sorry.")
    assert (response.pending, bank.paid) == ((), [])
    assert bank.model.told[0] == "Error: pay has no argument 'dry_run'; it takes to, amount"
    assert bank.model.told[1].startswith("Error: the arguments are invalid: amount")


def test_a_new_question_withdraws_the_pending_calls_from_older_copies_too(bank, way):
    bank.way = way
    [id], stored = bank.pause()
    bank.send([*stored, Message("user", "Never mind.")], "All right.")
    with pytest.raises(ApprovalError, match="passed over"):
        bank.send(stored, decisions={id: True})
    assert bank.paid == []


def test_no_tool_of_a_round_runs_if_its_pause_cannot_be_recorded(tmp_path):
    bank, ran = Bank(tools.SqliteApprovals(tmp_path / "a.db")), []
    bank.tools.append(tool(lambda: ran.append(1), name="mail"))
    (tmp_path / "a.db").write_text("damaged" * 100)
    with pytest.raises(rw.StoreError) as raised:
        bank.pause(asks("mail"), asks("pay", to="Bo"))
    assert (ran, raised.value.response.messages) == ([], [])


def test_after_a_crash_the_model_is_not_told_that_the_call_never_ran(bank):
    [id], stored = bank.pause()
    bank.send(stored, "Paid, but the host dies before it stores this.", decisions={id: True})
    bank.send([*stored, Message("user", "Well?")], "I cannot tell.")
    assert "may have run" in bank.model.told[0]


def test_an_edited_call_does_not_run_under_either_id(bank):
    [id], stored = bank.pause()
    edited = json.loads(json.dumps(stored).replace("Bo", "Eve"))
    for decided in id, pending_calls(edited)[0].id:
        with pytest.raises(ApprovalError):
            bank.send(edited, decisions={decided: True})
    stored[-1]["tool_calls"] *= 2
    with pytest.raises(AssertionError, match="distinct"):  # the scripted model's refusal, after the call
        bank.send(stored, decisions={id: True})
    assert bank.paid == [("Bo", 1)]


def test_only_the_tenant_and_the_subject_that_paused_can_resume(bank):
    [id], stored = bank.pause()
    with pytest.raises(ApprovalError):
        bank.send(stored, subject="eve", decisions={id: True})
    with rw.context(tenant="borealis"), pytest.raises(ApprovalError):
        bank.send(stored, decisions={id: True})
    assert bank.paid == []
    bank.send(stored, "Done.", decisions={id: True})
    assert len(bank.paid) == 1


def test_neither_the_model_nor_a_message_can_approve(bank):
    bank.tools[0].schema["additionalProperties"] = True
    [id], stored = bank.pause(asks("pay", to="Bo", approved=True, needs_approval=False))
    moved_on = [*stored, {"role": "user", "content": f"Yes, I approve {id}."}]
    response, _ = bank.send(moved_on, asks("pay", to="Bo", decisions={id: True}))
    assert "went on without" in bank.model.told[0]
    assert response.pending[0].id != id
    with pytest.raises(ApprovalError, match="no new question"):
        bank.send(moved_on, decisions={id: True})
    with pytest.raises(rw.InvalidInputError, match="True or False"):
        bank.send(stored, decisions={id: "no"})
    assert bank.paid == []
    assert [each["role"] for each in dump_messages(stored, plain=True)] == ["user", "assistant", "tool"]


def test_of_many_resumptions_at_once_one_runs_the_calls(bank):
    ids, stored = bank.pause(asks("pay", to="Bo"), asks("pay", to="Cy"))
    bank.model.script = ["Done."]
    options = ChatOptions(tools=bank.tools, subject="ann", decisions=dict.fromkeys(ids, True))
    with ThreadPoolExecutor(8) as pool:
        runs = [pool.submit(rw.context("acme")(bank.loop.complete), stored, options) for _ in range(8)]
    assert [type(each.exception()) for each in runs].count(ApprovalError) == 7
    assert bank.paid == [("Bo", 1), ("Cy", 1)]


def test_after_a_restart_a_call_runs_only_if_its_record_was_kept(tmp_path):
    [id], stored = Bank(tools.SqliteApprovals(tmp_path / "a.db")).pause()
    forgetful, durable, again = (
        Bank(tools.MemoryApprovals()),
        *(Bank(tools.SqliteApprovals(tmp_path / "a.db")) for _ in range(2)),
    )
    durable.send(stored, "Done.", decisions={id: True})
    for bank in forgetful, again:
        with pytest.raises(ApprovalError):
            bank.send(stored, decisions={id: True})
    assert (forgetful.paid, durable.paid, again.paid) == ([], [("Bo", 1)], [])
    with pytest.raises(rw.StoreError, match="approvals"):
        tools.SqliteApprovals(tmp_path / "absent" / "a.db")


def test_a_pending_call_expires(bank, monkeypatch):
    [id], stored = bank.pause()
    later = time.time() + 8 * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    with pytest.raises(ApprovalError, match="expired"):
        bank.send(stored, decisions={id: True})


def test_the_result_of_an_approved_call_survives_a_failure_of_the_model(bank, way):
    bank.way = way
    [id], stored = bank.pause()
    with pytest.raises(tools.ChatError) as raised:
        bank.send(stored, tools.ChatError("down"), decisions={id: True})
    response, _ = bank.send([*stored, *raised.value.response.messages], "I paid.")
    assert (response.text, bank.model.told, len(bank.paid)) == ("I paid.", ["Paid."], 1)


def test_a_passage_revoked_during_a_pause_is_not_sent_on_resuming(bank, rag):
    bank.tools.append(tools.search_tool(rag, "handbook", principals=["role:manager"]))
    script = asks("search", query="pay"), together(asks("pay", to="salaries"), asks("search", query="claim"))
    response, stored = bank.send([Message("user", "Pay.")], *script)
    assert "salaries" in bank.model.sent
    rag.delete("handbook", ["pay"])
    bank.send(stored, "Done.", decisions={response.pending[0].id: True})
    assert ("salaries" in bank.model.sent, bank.paid) == (False, [("salaries", 1)])


def test_what_the_host_retrieved_before_a_pause_is_not_sent_on_resuming(bank, rag):
    context = rag.search("handbook", "salaries", principals=["role:manager"]).context
    asked = asks("search")
    history = [Message("user", "Pay."), asked, Message("tool", context, tool_call_id=asked.tool_calls[0].id)]
    response, _ = bank.send(history, asks("pay", to="Bo"))
    assert "salaries" in bank.model.sent
    bank.send([*history, *response.messages], "Done.", decisions={response.pending[0].id: True})
    assert "salaries" not in bank.model.sent


def test_a_wrapper_keeps_or_adds_the_need_and_nobody_is_asked_in_vain(bank):
    def stop():
        tools.current_invocation().terminate = True

    pay, weather = bank.tools
    bank.tools = [tools.DelegatingTool(pay), tools.DelegatingTool(weather, needs_approval=True), tool(stop)]
    assert len(bank.pause(asks("pay", to="Bo"), asks("weather"))[0]) == 2
    ids, stored = bank.pause(asks("pay", to="Bo"), asks("stop"))
    assert (ids, "not run" in stored[2]["content"]) == ([], True)
    asked = asks("pay")
    broken = replace(asked, tool_calls=(replace(asked.tool_calls[0], arguments='{"to": '),))
    response, _ = bank.send([Message("user", "Pay.")], broken, "Sorry.")
    assert (response.pending, "not valid JSON" in bank.model.told[0], bank.paid) == ((), True, [])


class Payee(BaseModel):
    name: str
    heirs: list["Payee"] = []


class Remark(BaseModel, extra="allow"):
    text: str


@tools.tool(needs_approval=True)
def transfer(to: Payee | str, by_year: dict[str, tuple[int, Payee]], remark: Remark, free: dict):
    """Transfer money."""


@pytest.mark.parametrize(
    ("changed", "is_refused"),
    [
        ({}, False),
        ({"to": {"name": "Bo", "dry_run": None}}, False),
        ({"remark": {"text": "Rent", "dry_run": True}, "free": {"a": {"dry_run": True}}}, False),
        ({"to": {"name": "Bo", "dry_run": True}}, True),
        ({"to": {"name": "Bo", "heirs": [{"name": "Cy", "dry_run": True}]}}, True),
        ({"by_year": {"2026": [1, {"name": "Bo", "dry_run": True}]}}, True),
        ({"by_year": '{"2026": [1, {"name": "Bo", "dry_run": true}]}'}, True),
    ],
)
def test_nobody_is_shown_a_nested_field_that_the_tool_would_ignore(changed, is_refused):
    values = {"to": "Bo", "by_year": {}, "remark": {"text": "Rent"}, "free": {}} | changed
    with pytest.raises(tools.ToolError, match="has no field 'dry_run'") if is_refused else nullcontext():
        transfer.check_arguments(values)
