"""The wire format, against a real server and model. The model is too small to give good answers."""

import json

import pytest

import ragward as rw
from ragward.tools import Assistant, ChatError, Message, OpenAIChat, ToolCall, dump_messages, search_tool
from tests.tools.llama import llama_server

# The model was not trained to call tools, but it follows an example.
EXAMPLE = [
    Message("user", "Who signs contracts?"),
    Message("assistant", "", (ToolCall("first", "search", '{"query": "contracts"}'),)),
    Message("tool", "Nothing.", tool_call_id="first"),
    Message("assistant", "I don't know."),
]


@pytest.mark.usefixtures("acme")
def test_a_real_model_searches_and_answers_and_its_stored_conversation_goes_on(rag, tmp_path):
    search = search_tool(rag, "handbook", principals=[rw.TENANT], where={"kind": "policy"})
    settings = {"instructions": "Search first.", "parameters": {"temperature": 0, "max_tokens": 40}}
    with llama_server(tmp_path) as url, OpenAIChat("any", base_url=url, require_api_key=False) as chat:
        assistant = Assistant(chat, [search], max_rounds=1, **settings)
        *updates, last = assistant.stream("What does a travel claim need?", EXAMPLE)
        whole = assistant.answer("What does a travel claim need?", EXAMPLE)
        for answer in last.answer, whole:
            _, asking, found, said = answer.history[len(EXAMPLE) :]
            assert (asking.tool_calls[0].name, "query" in asking.tool_calls[0].values()) == ("search", True)
            assert (found.tool_call_id, found.error) == (asking.tool_calls[0].id, None)
            assert [hit.document_id for hit in found.result.hits] == ["travel"]
            assert said.content.strip()
            assert min(answer.usage) > 0
        assert len([each for each in updates if each.text]) > 1

        # The server refuses malformed arguments, so it shows that they are not replayed.
        stored = json.loads(json.dumps(dump_messages(whole.history)))
        stored[1]["tool_calls"][0]["function"]["arguments"] = '{"query": "contr'
        assert Assistant(chat, [], **settings).answer("Thank you.", stored).text.strip()
        with pytest.raises(ChatError, match="context") as raised:
            assistant.answer("word " * 5000)
        assert not raised.value.retryable
