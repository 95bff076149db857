"""The loop, over HTTP through the official client. Tests that take `converse` run in all four ways."""

import asyncio
import json
import threading
from dataclasses import asdict
from datetime import date
from typing import Annotated

import pytest

import ragward as rw
from ragward.model.context import current_context
from ragward.tools import (
    CancellationToken,
    ChatClient,
    ChatError,
    ChatOptions,
    ChatResponse,
    Inject,
    Message,
    ToolCall,
    ToolError,
    ToolLoop,
    ToolLoopError,
    cancellable,
    current_invocation,
    tool,
)
from tests.tools.conftest import respond
from tests.tools.server import call, calls, say

PATIENCE = 20  # seconds, waited out only by a test that fails


@tool
def weather(city: str):
    return f"Rain in {city}"


@tool
def broken():
    raise RuntimeError("password=hunter2")


@tool
def finish(then_fail: bool = False):
    current_invocation().terminate = True
    if then_fail:
        raise RuntimeError


def test_calls_are_run_until_the_model_answers(converse, model):
    first = calls(call("weather", city="北京"), call("weather", city="Łódź"), text="Looking…")
    model.script = [first, calls(call("weather", city="Oslo")), say("Take an umbrella ☔")]
    history = [{"role": "user", "content": "Weather?"}]
    response = converse(weather, messages=history)
    assert model.told() == ["Rain in 北京", "Rain in Łódź", "Rain in Oslo"]
    assert " ".join(each.role for each in response.messages) == "assistant tool tool assistant tool assistant"
    assert (response.text, response.finish_reason, response.usage) == ("Take an umbrella ☔", "stop", (30, 9))
    assert (response.messages[0].content, len(history)) == ("Looking…", 1)
    assert model.requests[0]["tools"][0]["function"]["parameters"] == weather.schema


def test_the_server_rejects_an_unanswered_call(chat, way):
    asked = Message("assistant", tool_calls=(ToolCall("1", "weather", "{}"),))
    with pytest.raises(ChatError, match="unanswered calls"):
        respond(chat, way, [asked, Message("user", "Well?")])


def test_a_tool_sees_its_invocation_and_the_services_but_the_model_does_not(converse, model, way):
    @tool(properties={"unit": "kelvin"})
    def look(user: Annotated[str, Inject("user")]):
        seen.append((current_invocation(), user))

    seen, made = [], [call("look"), call("look", user="eve"), call("look", "")]
    model.script = [calls(made[0]), calls(*made[1:]), say("Done")]
    options = {"properties": {"trace": "t-42"}, "parameters": {"temperature": 0}}
    converse(look, options=options, services={"user": "annabel"})
    assert [(i.iteration, i.index, i.count, len(i.messages), i.call.id, user) for i, user in seen] == [
        (0, 0, 1, 2, made[0]["id"], "annabel"),
        (1, 0, 2, 4, made[1]["id"], "annabel"),
        (1, 1, 2, 4, made[2]["id"], "annabel"),
    ]
    last = seen[-1][0]
    assert (last.tool, last.options.properties, last.streaming) == (look, {"trace": "t-42"}, "stream" in way)
    assert (last.call in last.messages[-1].tool_calls, current_invocation()) == (True, None)
    assert not any(secret in json.dumps(model.requests) for secret in ("kelvin", "t-42", "annabel"))
    assert model.requests[-1]["temperature"] == 0


def test_results_reach_the_model_as_text_and_the_host_as_they_are(converse, model):
    results = [None, {"day": date(2024, 5, 1)}, 0, "", "half \ud83d", object()]
    model.script = [calls(*(call("get", at=at) for at in range(6))), say("Done")]
    response = converse(tool(lambda at: results[at], name="get"))
    assert model.told() == [
        "Success: the tool completed.",
        '{"day":"2024-05-01"}',
        "0",
        "",
        "half \ufffd",
        "Error: the tool failed.",
    ]
    assert [each.result for each in response.messages[1:6]] == results[:5]


def test_the_models_own_mistakes_go_back_to_it(converse, model):
    mistakes = {
        '{"city": "Os': "not valid JSON",
        '{"city": NaN}': "not valid JSON",
        '{"city": "\\ud83d"}': "not valid JSON",
        "[" * 300: "not valid JSON",
        '["Oslo"]': "must be a JSON object",
        '{"town": "Oslo"}': "city: Field required",
        '{"city": 7}': "city: Input should be a valid string",
    }
    model.script = [calls(*(call("weather", text) for text in mistakes), call("Weather")), say("Sorry")]
    assert converse(weather).text == "Sorry"
    for told, expected in zip(model.told(), [*mistakes.values(), "no tool named 'Weather'"], strict=True):
        assert told.startswith("Error: ")
        assert expected in told


@pytest.mark.parametrize("detailed", [False, True])
def test_a_failure_is_hidden_unless_it_is_a_tool_error_or_details_are_asked_for(converse, model, detailed):
    @tool
    def refuses():
        raise ToolError("no such city")

    model.script = [calls(call("broken"), call("refuses")), say("Sorry")]
    response = converse(broken, refuses, **{"detailed_errors": True} if detailed else {})
    hidden = "Error: the tool failed: password=hunter2" if detailed else "Error: the tool failed."
    assert model.told() == [hidden, "Error: no such city"]
    assert isinstance(response.messages[1].error, RuntimeError)


def test_errors_in_a_row_end_the_loop_and_a_clean_round_resets_their_count(converse, model):
    names = ["broken"] * 3 + ["weather"] + ["broken"] * 4
    model.script = [*(calls(call(name, city="Oslo")) for name in names), say("Never")]
    with pytest.raises(ToolLoopError) as raised:
        converse(weather, broken)
    assert (len(model.requests), type(raised.value.__cause__)) == (8, RuntimeError)
    assert converse(messages=raised.value.response.messages).text == "Never"


def test_with_no_errors_allowed_the_first_round_raises_them_all(converse, model):
    model.script = [calls(call("absent")), calls(call("broken"), call("weather"))]
    with pytest.raises(ToolLoopError) as raised:
        converse(weather, broken, max_consecutive_errors=0)
    assert [type(each) for each in raised.value.__cause__.exceptions] == [RuntimeError, ToolError]


def test_after_the_last_round_the_model_gets_no_tools_and_its_calls_are_only_answered(converse, model):
    ran = []
    model.respond = lambda request: calls(call("count"))
    counter = tool(lambda: ran.append(1), name="count")
    response = converse(counter, max_rounds=2, options={"tool_choice": "required"})
    assert [("tools" in each, each.get("tool_choice")) for each in model.requests] == [
        (True, "required"),
        (True, None),
        (False, None),
    ]
    assert (len(ran), response.finish_reason, response.messages[-1].role) == (2, "max_rounds", "tool")
    assert converse(messages=response.messages, max_rounds=1).messages


def test_a_named_tool_is_forced_once_and_none_runs_nothing(converse, model):
    model.script = [calls(call("weather", city="Oslo")), say("Rain")] * 2
    converse(weather, options={"tool_choice": "weather"})
    forced = {"type": "function", "function": {"name": "weather"}}
    assert [each.get("tool_choice") for each in model.requests] == [forced, None]
    converse(weather, options={"tool_choice": "none"})
    assert model.told() == ["Error: no tool may be called now."]


@pytest.mark.parametrize(("at_once", "last"), [(1, "was not run"), (2, "Rain in Rome")])
def test_a_tool_ends_the_loop_and_every_call_is_still_answered(converse, model, at_once, last):
    model.script = [calls(call("weather", city="Oslo"), call("finish"), call("weather", city="Rome"))]
    response = converse(weather, finish, max_concurrent_calls=at_once)
    assert (response.finish_reason, len(model.requests)) == ("terminated", 1)
    model.script = [say("Resumed")]
    stored = json.loads(json.dumps([asdict(each) for each in response.messages]))
    assert converse(messages=[*stored, Message("user", "Go on")]).text == "Resumed"
    assert model.told()[0] == "Rain in Oslo"
    assert last in model.told()[2]


def test_a_tool_that_fails_does_not_end_the_loop(converse, model):
    model.script = [calls(call("finish", then_fail=True)), say("Still here")]
    assert converse(finish).text == "Still here"


def test_concurrent_calls_keep_their_own_invocation_and_tenant_and_their_order(converse, model):
    together = threading.Barrier(8, timeout=PATIENCE)

    def where():
        return f"{current_invocation().index} {current_context().tenant}"

    @tool
    def blocking(tenant: str):
        inherited = current_context().tenant
        with rw.context(tenant=tenant):
            together.wait()
            return f"{where()} {inherited}"

    @tool
    async def awaiting(tenant: str):
        return await blocking.ainvoke({"tenant": tenant})

    made = [call(["blocking", "awaiting"][at % 2], tenant=f"t{at}") for at in range(8)]
    model.script = [calls(*made), say("Done")]
    converse(blocking, awaiting, max_concurrent_calls=8)
    assert model.told() == [f"{at} t{at} acme" for at in range(8)]


@pytest.mark.parametrize("limit", [1, 2])
def test_no_more_calls_run_at_once_than_allowed(converse, model, limit):
    @tool
    async def work():
        running.append(1)
        await asyncio.sleep(0.01)
        peaks.append(len(running))
        running.pop()

    running, peaks = [], []
    model.script = [calls(*(call("work") for _ in range(5))), say("Done")]
    converse(work, **{"max_concurrent_calls": limit} if limit > 1 else {})
    assert (len(peaks), max(peaks) <= limit) == (5, True)


def test_a_cancelled_token_stops_the_loop_before_the_next_call(converse, model):
    model.script = [calls(call("cancel"), call("other")), say("Never")]
    ran = []
    with cancellable() as token, pytest.raises(rw.OperationCancelledError):
        converse(tool(token.cancel), tool(lambda: ran.append(1), name="other"))
    assert (len(model.requests), ran) == (1, [])


@pytest.mark.parametrize("streaming", [False, True])
def test_cancelling_the_task_cancels_the_token_of_a_blocking_tool(chat, model, streaming):
    @tool
    def wait(token: CancellationToken):
        tokens.append(token)
        started.set()
        released.wait(PATIENCE)

    async def conversation():
        loop, options = ToolLoop(chat), ChatOptions(tools=[wait])
        await (anext(loop.astream("Hi", options)) if streaming else loop.acomplete("Hi", options))

    async def main():
        task = asyncio.create_task(conversation())
        await asyncio.to_thread(started.wait, PATIENCE)
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled(), tokens[0].cancelled

    tokens, started, released = [], threading.Event(), threading.Event()
    model.script = [calls(call("wait"))]
    with cancellable() as outer:
        assert (asyncio.run(main()), outer.cancelled) == ((True, True), False)
    released.set()


def stream_of(loop, way, *arguments):
    """Either kind of stream as a plain iterator."""
    updates = getattr(loop, way)(*arguments)

    def drive():
        with asyncio.Runner() as runner:
            try:
                while update := runner.run(step()):
                    yield update
            finally:
                runner.run(close())

    async def step():
        return await anext(updates, None)

    async def close():
        await updates.aclose()

    return updates if way == "stream" else drive()


@pytest.mark.parametrize("way", ["stream", "astream"])
def test_text_is_passed_on_before_the_reply_ends_and_calls_only_with_their_answers(chat, model, way):
    seen, arrived_early = threading.Event(), []
    first = calls(call("weather", city="Oslo"), text="Let me see. ")
    model.script = [
        first | {"before_the_end": lambda: arrived_early.append(seen.wait(PATIENCE))},
        say("Rain."),
    ]
    text = ""
    for update in stream_of(ToolLoop(chat), way, "Hi", ChatOptions(tools=[weather])):
        seen.set()
        text += update.text
        roles = [each.role for each in update.messages]
        assert roles in ([], ["assistant", "tool"]) or not update.messages[0].tool_calls
    assert (text, arrived_early) == ("Let me see. Rain.", [True])


@pytest.mark.parametrize("way", ["stream", "astream"])
def test_a_stream_keeps_the_tenant_where_it_was_made_and_stops_when_closed(chat, model, way):
    tenants = []
    note = tool(lambda: tenants.append(current_context().tenant), name="note")
    model.respond = lambda request: calls(call("note"), text="Hm")
    with rw.context(tenant="borealis"):
        updates = stream_of(ToolLoop(chat), way, "Hi", ChatOptions(tools=[note]))
    assert [next(updates).text for _ in range(3)] == ["Hm", "", "Hm"]
    assert (current_context().tenant, current_invocation()) == ("acme", None)
    updates.close()
    assert (tenants, len(model.requests)) == (["borealis"], 2)


def test_a_stream_left_open_ends_quietly_with_its_event_loop(chat, model, caplog):
    async def main():
        streams = [ToolLoop(chat).astream("Hi") for _ in range(5)]
        return streams, [(await anext(each)).text for each in streams]

    model.respond = lambda request: say("One two three")
    assert (asyncio.run(main())[1], caplog.text) == (["One"] * 5, "")


def test_a_client_needs_nothing_but_complete(way):
    class Echo(ChatClient):
        def complete(self, messages, options=None):
            if messages[-1].role == "tool":
                return ChatResponse(messages=[Message("assistant", messages[-1].content)])
            made = ToolCall("1", "weather", '{"city": "Oslo"}')
            return ChatResponse(messages=[Message("assistant", tool_calls=(made,))])

    assert respond(ToolLoop(Echo()), way, "Hi", ChatOptions(tools=[weather])).text == "Rain in Oslo"


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: ChatOptions(tools=[weather, weather]), "two tools"),
        (lambda: ChatOptions(tools=[print]), "not a Tool"),
        (lambda: ChatOptions(tools=[weather], tool_choice="news"), "tool_choice"),
        (lambda: ToolLoop(ChatClient, max_rounds=0), "max_rounds"),
        (lambda: ToolLoop(ChatClient).complete([{"role": "wizard"}]), "0.role"),
        (lambda: ToolLoop("a model's name"), "ChatClient"),
        (lambda: ToolLoop(ChatClient, services=[date]), "services"),
        (lambda: ChatOptions(parameters=None), "mappings"),
        (lambda: Message("wizard", "Hi"), "role"),
        (lambda: Message("user", None), "content"),
        (lambda: ToolLoop(ChatClient).stream("Hi", [weather]), "ChatOptions"),
    ],
)
def test_bad_settings_are_refused_at_once(make, cause):
    with pytest.raises(rw.InvalidInputError, match=cause):
        make()


def test_closing_an_abandoned_generator_revives_no_cancelled_token():
    def work():
        with cancellable():
            yield

    with cancellable() as old:
        next(generator := work())
    old.cancel()
    generator.close()
    with cancellable() as new:
        assert not new.cancelled
