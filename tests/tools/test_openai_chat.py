import pytest

import ragward as rw
from ragward.credentials import MemoryCredentials
from ragward.tools import ChatError, ChatOptions, OpenAIChat
from tests.tools.conftest import respond
from tests.tools.server import events, raw, say


def fragment(arguments, name=None, **keys):
    return {"tool_calls": [{**keys, "function": {"name": name, "arguments": arguments}}]}


def test_each_request_takes_the_tenants_current_key_and_never_the_processs(model, way, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "process-wide")
    model.respond = lambda request: say("Hi")
    credentials = MemoryCredentials()
    with OpenAIChat("m", base_url=model.url, credentials=credentials, provider_id="local") as chat:
        for tenant, key in ("acme", "a1"), ("borealis", "b1"), ("acme", "a2"):
            credentials.set(tenant=tenant, provider="AI:local", api_key=key)
            with rw.context(tenant=tenant):
                respond(chat, way, "Hello")
        with rw.context(tenant="keyless"), pytest.raises(rw.CredentialError):
            respond(chat, way, "Hello")
        with pytest.raises(rw.MissingContextError):
            respond(chat, way, "Hello")
    assert [request["key"] for request in model.requests] == ["a1", "b1", "a2"]


@pytest.mark.parametrize(
    "deltas",
    [
        [fragment("{}", "f", index=0, id="a"), fragment("[]", "g", index=0, id="b")],
        [fragment("{}", "f", id="a"), fragment("[", "g", id="b"), fragment("]")],
        [
            fragment("{", "f", index=0, id="a"),
            fragment("}", "f", index=0, id="a"),
            fragment("[]", "g", index=1),
        ],
        [fragment("{}", "f", index=0, id=""), fragment("[]", "g", index=1, id="")],
        [fragment("{}", "f", index=0, id="a"), fragment("[]", "g", index=1, id="a")],
    ],
    ids=["one index", "no index", "repeated name", "empty ids", "one id"],
)
def test_calls_are_put_together_however_a_server_sends_them(chat, model, deltas):
    model.script = [events(*deltas)]
    made = respond(chat, "stream", "Hello").messages[0].tool_calls
    assert [(each.name, each.arguments) for each in made] == [("f", "{}"), ("g", "[]")]
    assert len({each.id for each in made} - {""}) == 2


def test_a_refusal_is_the_answer(chat, model):
    model.script = [raw({"choices": [{"message": {"content": None, "refusal": "No."}}]})]
    assert chat.complete("Hello").text == "No."


def test_a_stream_that_breaks_off_is_an_error_and_no_answer(chat, model):
    model.script = [events({"content": "Half"}, finish_reason=None)]
    with pytest.raises(ChatError, match="ended before") as raised:
        respond(chat, "stream", "Hello")
    assert raised.value.retryable


@pytest.mark.parametrize(
    "reply",
    [
        raw("<html>Sign in</html>", kind="text/html"),
        raw("{not json"),
        raw({"choices": []}),
        raw({"choices": [{"message": {"content": 7}}]}),
        raw([1]),
        raw("data: {not json\n\n", kind="text/event-stream"),
        raw('data: {"error": {"message": "overloaded"}}\n\n', kind="text/event-stream"),
        raw({"error": {"message": "no such model"}}, 404),
    ],
)
@pytest.mark.parametrize("way", ["complete", "astream"])
def test_an_unusable_reply_is_a_chat_error(chat, model, way, reply):
    model.script = [reply]
    with pytest.raises(ChatError):
        respond(chat, way, "Hello")


def test_a_404_names_the_path_that_was_called(chat, model):
    model.script = [raw({}, 404)]
    with pytest.raises(ChatError, match=r"HTTP 404.* path /v1/chat/completions"):
        chat.complete("Hello")


def test_a_passing_fault_is_retried_and_a_refused_key_is_not(chat, model, way):
    model.script = [raw({}, 429), raw({}, 503), say("Hi"), raw({}, 401)]
    assert respond(chat, way, "Hello").text == "Hi"
    with pytest.raises(rw.CredentialError):
        respond(chat, way, "Hello")


def test_parameters_cannot_replace_the_conversation(chat):
    with pytest.raises(rw.InvalidInputError, match="messages"):
        chat.complete("Hello", ChatOptions(parameters={"messages": []}))


def test_options_of_another_type_are_refused(chat):
    with pytest.raises(rw.InvalidInputError, match="ChatOptions"):
        chat.complete("Hi", {"temperature": 0})
