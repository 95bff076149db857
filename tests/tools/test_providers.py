"""Replies as providers write them, and what they want back."""

import json

import pytest

from ragward.tools import Message, OpenAIChat, dump_messages, tool
from tests.tools.conftest import respond
from tests.tools.server import call, calls, events, raw, say

weather = tool(lambda: "Sunny.", name="weather")


def reply(way, whole, *deltas):
    return events(*deltas) if "stream" in way else raw({"choices": [{"message": whole}]})


def thought(text):
    return {"type": "thinking", "thinking": [{"type": "text", "text": text}]}


def test_reasoning_and_signatures_go_back_to_their_provider_alone(converse, model, chat, way):
    signed = call("weather") | {"extra_content": {"google": {"thought_signature": "c2ln"}}}
    block = {"type": "reasoning.text", "index": 0}
    own = {
        "reasoning_content": "Look it up.",
        "reasoning_details": [block | {"text": "ab", "signature": "s"}],
    }
    pieces = [
        {"reasoning_content": "Look ", "reasoning_details": [block | {"text": "a"}]},
        {"reasoning_content": "it up.", "reasoning_details": [block | {"text": "b", "signature": "s"}]},
        {"tool_calls": [signed]},
    ]
    model.own_fields = [*own, "extra_content"]
    model.script = [
        reply(way, own | {"tool_calls": [signed]}, *pieces),
        say("Sunny."),
        say("Yes."),
        say("Yes."),
    ]
    response = converse(weather)
    expected = {"role": "assistant", "content": None, "tool_calls": [signed], **own}
    assert (model.requests[-1]["messages"][1], response.text) == (expected, "Sunny.")

    stored = json.loads(json.dumps(dump_messages([*response.messages, Message("user", "Sure?")])))
    stored[0]["ragward"]["provider_data"]["message"]["role"] = "system"
    respond(chat, way, stored)
    assert model.requests[-1]["messages"][0] == expected
    model.own_fields = ()
    with OpenAIChat("another", base_url=model.url, require_api_key=False) as other:
        assert respond(other, way, stored).text == "Yes."


def test_content_may_be_a_list_of_parts(chat, model, way):
    parts = [
        thought("Which "),
        thought("gate?"),
        {"type": "text", "text": "Gate "},
        {"type": "text", "text": "B."},
    ]
    pieces = [{"content": [part]} for part in parts[:3]]
    model.script = [reply(way, {"content": parts}, *pieces, {"content": "B."}), say("Yes.")]
    response = respond(chat, way, "Where?")
    assert response.text == "Gate B."
    respond(chat, way, [*response.messages, Message("user", "Sure?")])
    echoed = [thought("Which gate?"), {"type": "text", "text": "Gate B."}]
    assert model.requests[-1]["messages"][0]["content"] == echoed


@pytest.mark.parametrize("arguments", ['{"city": "Os', "[1]", "", '{"n": NaN}'])
def test_malformed_arguments_are_not_replayed(converse, model, arguments):
    model.script = [calls(call("weather", arguments)), say("Done.")]
    assert converse(weather).messages[0].tool_calls[0].arguments == arguments
    assert model.requests[-1]["messages"][1]["tool_calls"][0]["function"]["arguments"] == "{}"
