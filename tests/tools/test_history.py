import gc
import json
from dataclasses import asdict, dataclass, replace

import pytest

import ragward as rw
from ragward.testing import FakeEmbedder
from ragward.tools import (
    ChatOptions,
    DelegatingTool,
    Message,
    ToolLoop,
    dump_messages,
    load_messages,
    pack_context,
    passages,
    read_tool,
    ref_of,
    search_tool,
    tool,
)
from ragward.tools.history import MOST_PASSAGES
from ragward.tools.messages import ProviderData
from ragward.tools.references import Fetched
from tests.tools.conftest import respond
from tests.tools.scripted import Scripted, asks, numbers, together
from tests.tools.server import call, calls, say

pytestmark = pytest.mark.usefixtures("acme")

# Every part of it that a model could be shown has the word "hush".
SECRET = rw.Document(
    "hush-id",
    "# Hush heading\n\nThe bonus is hush money.",
    principals=["role:manager"],
    title="Hush title",
    source="hush.md",
    metadata={"kind": "policy"},
)
OPEN = rw.Document("open", "A bonus is paid in May.", principals=[rw.TENANT], metadata={"kind": "policy"})
KEEPINGS = {
    "memory": lambda history: history,
    "json": lambda history: load_messages(json.dumps(dump_messages(history))),
    "dicts": dump_messages,
    "asdict": lambda history: json.loads(json.dumps([asdict(replace(m, result=None)) for m in history])),
}


class Chat:
    """One conversation, which a test drives turn by turn."""

    def __init__(self, rag, **settings):
        self.model, self.history, self.way = Scripted(), [], "complete"
        self.loop, self.roles = ToolLoop(self.model, **settings), [rw.TENANT, "role:manager"]
        scope = {"principals": lambda i: i.options.properties["roles"], "where": {"kind": "policy"}}
        self.tools = [
            search_tool(rag, "kb", **scope, mode="lexical", ref_of=ref_of),
            read_tool(rag, "kb", **scope),
        ]

    @property
    def options(self):
        return ChatOptions(tools=self.tools, properties={"roles": self.roles})

    def turn(self, *script):
        self.model.script = [*script, "Done."]
        self.history = [*self.history, Message("user", "And?")]
        self.history += respond(self.loop, self.way, self.history, self.options).messages
        return self.model.sent.lower()


@pytest.fixture
def rag():
    with rw.connect(":memory:", embedder=FakeEmbedder()) as rag:
        rag.tenant("acme").index("kb", [SECRET, OPEN])
        yield rag


@pytest.fixture
def talk(rag):
    return Chat(rag)


def thinking(message, thought):
    data = ProviderData("scripted", {"reasoning_content": thought, "reasoning": thought})
    return replace(message, provider_data=data)


def see_the_secret(talk, rag):
    """The model finds it, reads it, and quotes it in its reasoning and in a call."""
    ref = ref_of(rag.search("kb", "money", principals=["role:manager"], mode="lexical").hits[0])
    talk.tools.append(tool(lambda words: "Noted.", name="note"))
    sent = talk.turn(
        asks("search", query="bonus"),
        thinking(asks("read", ref=ref), "It says hush money."),
        asks("note", words="hush money"),
    )
    assert all(f"hush{part}" in sent for part in ("-id", " heading", " money", " title", ".md"))


def replaced(rag, **changes):
    rag.delete("kb", [SECRET.id])
    rag.index("kb", [replace(SECRET, **changes)])


CLOSINGS = {
    "revoked": lambda rag, talk: rag.index("kb", [replace(SECRET, principals=["role:board"])]),
    "denied": lambda rag, talk: rag.index("kb", [replace(SECRET, deny=["role:manager"])]),
    "deleted": lambda rag, talk: rag.delete("kb", [SECRET.id]),
    "edited": lambda rag, talk: replaced(rag, content=f"{SECRET.content} No more."),
    "filtered": lambda rag, talk: replaced(rag, metadata={"kind": "draft"}),
    "another user": lambda rag, talk: talk.roles.remove("role:manager"),
}


@pytest.mark.parametrize("keeping", KEEPINGS)
@pytest.mark.parametrize("closing", CLOSINGS)
def test_nothing_of_a_closed_document_is_sent_again(rag, talk, keeping, closing):
    see_the_secret(talk, rag)
    talk.history = KEEPINGS[keeping](talk.history)
    assert talk.turn().count("hush money") == 4  # the passage once, both fields of reasoning, and the note
    CLOSINGS[closing](rag, talk)
    sent = talk.turn()
    assert ("hush" in sent, "paid in may" in sent, "no longer available" in sent) == (False, True, True)
    assert [hit.document_id for hit in passages(talk.history, talk.options).values()] == ["open"]
    assert [each["reasoning_content"] for each in talk.model.requests[-1] if "reasoning_content" in each] == [
        ""
    ]


def test_each_way_of_calling_checks_again(rag, talk, way):
    talk.way = way
    see_the_secret(talk, rag)
    assert "hush money" in talk.turn()
    rag.delete("kb", [SECRET.id])
    assert "hush" not in talk.turn()


def test_a_history_opens_nothing_in_another_tenant_or_without_its_tools_or_its_collection(rag, talk):
    rag.index("kb", [replace(SECRET, id="same", version="1")])
    see_the_secret(talk, rag)
    with rw.context(tenant="borealis"):
        rag.index("kb", [replace(SECRET, id="same", version="1", content=SECRET.content.replace("is", "IS"))])
        assert "hush" not in talk.turn()
    tools, talk.tools = talk.tools, []
    assert "hush" not in talk.turn()
    talk.tools = tools
    assert "hush money" in talk.turn()
    rag.drop("kb")
    assert "hush" not in talk.turn()


def test_a_revocation_in_the_middle_of_a_turn_holds_for_its_next_request(rag, talk):
    talk.tools.append(tool(lambda: rag.delete("kb", [SECRET.id]), name="remove"))
    sent = talk.turn(together(asks("search", query="bonus"), asks("remove")))
    assert ("hush" in sent, "paid in may" in sent) == (False, True)


def test_a_store_that_fails_is_an_error_and_not_a_missing_passage(rag, talk, monkeypatch):
    def fail(*_, **__):
        raise rw.StoreError("down")

    talk.turn(asks("search", query="bonus"))
    monkeypatch.setattr(rag, "get", fail)
    with pytest.raises(rw.StoreError, match="down"):
        talk.turn()


def test_a_stored_history_holds_no_text_and_comes_back_whole(rag, talk):
    rows = "".join(f"| bonus {at} | {'ü' * 60} |\n" for at in range(40))
    table = f"# Größe\n\n## Rates\n\n| Column | Sum |\n|---|---|\n{rows}\n# Other\n\nA bonus."
    located = [rw.Location(0, "section")]
    rag.index(
        "kb", [replace(OPEN, id="t.md", content=table), replace(OPEN, content=table + "!", locations=located)]
    )
    wide = search_tool(rag, "kb", principals=[rw.TENANT], neighbours=1, name="wide", mode="lexical")
    talk.tools.append(wide)
    malformed = asks("search")
    malformed = replace(malformed, tool_calls=(replace(malformed.tool_calls[0], arguments="{oops"),))
    talk.turn(thinking(asks("search", query="bonus", top_k=20), "Hm."), asks("wide", query="39"), malformed)
    found, text = passages(talk.history), json.dumps(dump_messages(talk.history), ensure_ascii=False)
    assert {hit.table_header for hit in found.values()} > {""}
    assert [word for word in ("Größe", "Rates", "Column", "ü", "Hush", "money") if word in text] == []
    loaded = load_messages(text)
    assert passages(loaded, talk.options) == found
    assert dump_messages(loaded) == json.loads(text)
    assert [m for m in loaded if not m.retrieval] == [m for m in talk.history if not m.retrieval]
    with pytest.raises(rw.InvalidInputError, match="must be fetched"):
        passages(loaded)
    from_memory, talk.history = talk.turn(), loaded
    assert talk.turn() == from_memory


@pytest.mark.parametrize("keeping", KEEPINGS)
def test_a_passage_keeps_its_number_and_is_sent_once(rag, talk, keeping):
    talk.turn(asks("search", query="may"))
    talk.history = KEEPINGS[keeping](talk.history)
    talk.turn(asks("search", query="bonus"))
    assert talk.model.told[0] == "Shown further on: [1]."
    assert sorted(numbers(talk.model.told[1])) == [1, 2]
    replaced(rag, content="Another bonus.")
    talk.turn(asks("search", query="bonus"))
    found = passages(talk.history, talk.options)
    assert {number: hit.text for number, hit in found.items()} == {1: OPEN.content, 3: "Another bonus."}


def test_a_cited_number_is_not_given_out_again_when_the_history_has_lost_its_passage(talk):
    talk.history = [
        {"id": "m1", "role": "user", "content": "Leave [7]?"},
        {"id": "m2", "role": "assistant", "content": "It is 26 days [1-3], since [2024]."},
    ]
    talk.turn(asks("search", query="may"))
    assert numbers("".join(talk.model.told)) == [4]


def test_fetched_documents_are_freed_with_their_request(talk):
    talk.turn(asks("search", query="bonus"))
    gc.collect()
    gc.disable()
    try:
        assert "hush money" in talk.turn()
        assert [each for each in gc.get_objects() if type(each) is Fetched] == []
    finally:
        gc.enable()


def test_a_passage_inside_a_later_reading_is_not_repeated(rag, talk):
    rag.index("kb", [replace(OPEN, content="Filler words. " * 100 + "\n\nThe needle is here.")])
    [hit] = rag.search("kb", "needle", principals=[rw.TENANT], mode="lexical").hits
    talk.turn(asks("search", query="needle"), asks("read", ref=ref_of(hit)))
    assert (talk.model.told[0], talk.model.sent.count("needle is here")) == ("[1] is part of [2].", 1)


def test_the_budget_drops_old_passages_and_then_old_turns(rag, talk):
    rag.index("kb", [replace(OPEN, id=f"d{at}", content=f"word{at} {'text ' * 100}") for at in range(4)])
    talk.history = [Message("system", "Be brief.")]
    talk.tools.append(tool(lambda: "Sunny.", name="weather"))
    for at in range(4):
        talk.turn(together(asks("search", query=f"word{at}"), asks("weather")))
    history, stages = talk.history, []
    for budget in range(5000, -1, -50):
        talk.loop, talk.history = replace(talk.loop, max_history_characters=budget), history
        talk.turn()  # the scripted model refuses a call without its result
        first, *earlier, last = talk.model.requests[-1]
        assert (first["content"], last["content"]) == ("Be brief.", "And?")
        assert sum(len(each["content"] or "") for each in earlier) <= budget
        stages.append((tuple(numbers("".join(talk.model.told))), talk.model.told.count("Sunny.")))
    with_passages = [((1, 2, 3, 4)[at:], 4) for at in range(4)]
    assert list(dict.fromkeys(stages)) == with_passages + [((), turns) for turns in (4, 3, 2, 1, 0)]


def test_openais_format_goes_out_and_comes_in(rag, talk):
    talk.turn(thinking(asks("search", query="bonus"), "hush"))
    plain = dump_messages(talk.history, plain=True)
    id = talk.history[1].tool_calls[0].id
    function = {"name": "search", "arguments": '{"query": "bonus"}'}
    made = {"id": id, "type": "function", "function": function}
    assert plain[1] == {"role": "assistant", "content": None, "tool_calls": [made]}
    assert (plain[2].keys(), "hush" in json.dumps(plain).lower()) == (
        {"role", "content", "tool_call_id"},
        False,
    )
    talk.history = plain
    talk.turn(asks("search", query="may"))
    assert numbers("".join(talk.model.told)) == [3]  # no earlier citation comes to mean another passage

    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    foreign = [
        {"role": "developer", "content": parts},
        {"role": "assistant", "content": None, "refusal": "No.", "tool_calls": None, "annotations": []},
    ]
    assert load_messages(foreign) == [Message("system", "ab"), Message("assistant", "No.")]


@pytest.mark.parametrize(
    "stored",
    [
        "{",
        '"text"',
        "{}",
        [{"role": "user", "content": [{"type": "image_url"}]}],
        [{"role": "user", "contents": "a"}],
        [{"role": "user", "content": 0}],
        [{"role": "user", "ragward": {"role": "system"}}],
        [{"role": "tool", "ragward": {"retrieval": {"references": [{"number": 1}]}}}],
        [{"role": "assistant", "tool_calls": [{"id": "1"}]}],
    ],
)
def test_what_is_no_history_is_refused(stored):
    with pytest.raises(rw.InvalidInputError, match="messages"):
        load_messages(stored)


def test_text_that_cannot_be_checked_lasts_for_its_turn_only(rag, talk):
    @dataclass
    class Ranked:
        rank: int
        hit: rw.Hit

    def find():
        return rag.search("kb", "money", principals=["role:manager"], mode="lexical")

    class Redacting(DelegatingTool):
        def invoke(self, arguments):
            hits = super().invoke(arguments).hits
            return pack_context([replace(hit, text=hit.text.replace("money", "XXXXX")) for hit in hits])

    class Quoting(DelegatingTool):
        def invoke(self, arguments):
            return super().invoke(arguments).hits[0].text

    search = talk.tools[0]
    own = [lambda: find().context, find, lambda: find().hits, lambda: pack_context(find().hits)]
    own += [lambda: {"found": [Ranked(1, hit) for hit in find().hits]}, lambda: iter(find().hits)]
    own += [lambda: rag.excerpt("kb", SECRET.id, principals=["role:manager"], start=0, end=99)]
    for each in *(tool(function, name="search") for function in own), Redacting(search), Quoting(search):
        talk.tools, talk.history = [each], []
        assert "hush" in talk.turn(asks("search", query="money"))
        assert "Hush" not in json.dumps(dump_messages(talk.history))
        assert "hush" not in talk.turn()


@pytest.mark.parametrize("keeping", KEEPINGS)
@pytest.mark.parametrize("part", ["context", "hits"])
def test_reasoning_on_text_that_cannot_be_checked_lasts_for_its_turn_only(rag, talk, keeping, part):
    def find(query: str):
        return getattr(rag.search("kb", query, principals=talk.roles, mode="lexical"), part)

    talk.tools += [tool(find), tool(lambda words: "Noted.", name="note")]
    sent = talk.turn(asks("find", query="money"), thinking(asks("note", words="hush!"), "hush!"))
    assert sent.count("hush!") == 3
    talk.history = KEEPINGS[keeping](talk.history)
    rag.delete("kb", [SECRET.id])
    assert "hush" not in talk.turn(asks("find", query="may"))  # which is passage 1 again


def test_nothing_is_fetched_past_a_wrapper_that_may_refuse(talk):
    class Guarded(DelegatingTool):
        def invoke(self, arguments):
            return super().invoke(arguments)

    talk.turn(asks("search", query="money"))
    search = talk.tools[0]
    for wrapper, is_sent in (DelegatingTool, True), (Guarded, False):
        talk.tools = [DelegatingTool(wrapper(search))]
        assert ("hush" in talk.turn()) == is_sent


def test_arguments_are_checked_in_a_turn_whose_passages_are_over_the_budget(rag, talk):
    see_the_secret(talk, rag)
    rag.index("kb", [replace(OPEN, id="long", content="A long text. " * 60)])
    talk.turn(asks("search", query="long"))
    talk.loop = replace(talk.loop, max_history_characters=400)
    assert ("hush money" in talk.turn(), numbers("".join(talk.model.told))) == (True, [])
    rag.delete("kb", [SECRET.id])
    assert ("hush" in talk.turn(), "Noted." in talk.model.told) == (False, True)


def test_reasoning_counts_towards_the_budget(talk):
    talk.loop = replace(talk.loop, max_history_characters=1000)
    talk.turn(thinking(asks("search", query="may"), "Hm. " * 500))
    assert "hm." not in talk.turn()


def test_a_passage_that_a_later_result_cut_off_is_still_sent_whole():
    document = replace(OPEN, content="Filler & more. " * 200 + "\n\nThe needle is here.")
    options = rw.Options(max_context_characters=2000)
    with rw.connect(":memory:", embedder=FakeEmbedder(), options=options) as rag:
        rag.index("kb", [document])
        [hit] = rag.search("kb", "needle", principals=[rw.TENANT], mode="lexical").hits
        whole = replace(hit, text=document.content, start=0, end=len(document.content))
        talk = Chat(rag)
        talk.tools.append(tool(lambda: pack_context([whole], options=options), name="whole"))
        assert "needle is here" in talk.turn(asks("search", query="needle"), asks("whole"))
        assert numbers("".join(talk.model.told)) == [1, 2]


def test_a_request_fetches_a_bounded_number_of_characters_newest_first(talk, monkeypatch):
    talk.turn(asks("search", query="money"))
    talk.turn(asks("search", query="may"))
    monkeypatch.setattr("ragward.tools.history.MOST_CHARACTERS", len(OPEN.content))
    sent = talk.turn()
    assert ("hush" in sent, "paid in may" in sent) == (False, True)


def test_what_the_host_retrieved_itself_is_sent_in_its_turn_and_fetched_later(rag, talk):
    result = search_tool(rag, "kb", principals=["role:manager"]).invoke({"query": "money"})
    asking = asks("search", query="money")
    answer = Message("tool", result, tool_call_id=asking.tool_calls[0].id, result=result)
    talk.history, talk.model.script = [Message("user", "Hi"), asking, answer], ["Done."]
    talk.loop.complete(talk.history)
    assert talk.model.told == [result]
    assert "hush money" in talk.turn()
    rag.delete("kb", [SECRET.id])
    assert "hush" not in talk.turn()


def test_a_chat_client_without_a_loop_withholds_earlier_passages(rag, converse, chat, model):
    model.script = [calls(call("search", query=each)) for each in ("money", "hush")] + [say("Done.")] * 2
    response = converse(search_tool(rag, "kb", principals=["role:manager"]))
    chat.complete([Message("user", "Hi"), *response.messages, Message("user", "Sum it up.")])
    assert ["hush" in json.dumps(each) for each in model.requests] == [False, True, True, False]


def test_written_references_open_nothing_and_cost_a_bounded_number_of_fetches(rag, talk, monkeypatch):
    talk.turn(asks("search", query="money"))
    stored, fetched, get = dump_messages(talk.history), [], rag.get
    references = stored[2]["ragward"]["retrieval"]["references"]
    rag.index("other", [SECRET])
    references[0]["collection"] = "other"
    references += [
        references[0] | {"collection": "kb", "document_id": f"d{n}", "number": n} for n in range(2, 900)
    ]
    monkeypatch.setattr(rag, "get", lambda *key, **scope: fetched.append(key) or get(*key, **scope))
    talk.history, talk.tools = stored, talk.tools[:1]
    assert "hush" not in talk.turn()
    assert ({name for name, _ in fetched}, len(fetched)) == ({"kb"}, MOST_PASSAGES - 1)
