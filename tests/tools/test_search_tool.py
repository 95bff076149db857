import asyncio
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from enum import Enum
from typing import Literal

import pytest

import ragward as rw
from ragward.credentials import MemoryCredentials
from ragward.testing import FakeEmbedder
from ragward.tools import (
    ChatOptions,
    Message,
    OpenAIChat,
    ToolError,
    ToolLoop,
    pack_context,
    passages,
    read_tool,
    ref_of,
    search_tool,
    tool,
)
from tests.tools.conftest import WAYS, arespond, fill, respond
from tests.tools.server import call, calls, say

pytestmark = pytest.mark.usefixtures("acme")


def found(search, **arguments):
    return {hit.document_id for hit in search.invoke({"query": "claim", **arguments}).hits}


def numbers(text):
    return [int(number) for number in re.findall(r'<passage number="(\d+)"', text)]


def test_it_returns_the_context_of_the_plain_search_and_its_hits(rag):
    plain = rag.search("handbook", "travel claim", principals=[rw.TENANT])
    result = search_tool(rag, "handbook", principals=[rw.TENANT]).invoke({"query": "travel claim"})
    assert (result, result.hits, result.truncated) == (plain.context, plain.hits, False)
    assert result.passages == dict(enumerate(plain.hits, 1))


def test_the_model_may_ask_for_exact_phrases(rag):
    search = search_tool(rag, "handbook", principals=[rw.TENANT])
    first = search.invoke({"query": "claim"}).hits[0]
    assert len(found(search)) > 1
    assert found(search, must_contain=[first.text.upper()]) == {first.document_id}
    with pytest.raises(ToolError, match="blank"):
        found(search, must_contain=[" "])


def test_the_model_sees_a_query_a_bounded_count_and_only_the_allowed_keys(rag):
    scope = {"principals": ["role:manager"], "where": {"kind": "policy"}}
    plain = search_tool(rag, "handbook", **scope, max_top_k=3).schema
    assert (list(plain["properties"]), plain["required"]) == (["query", "top_k", "must_contain"], ["query"])
    assert plain["properties"]["top_k"]["anyOf"][0] == {"type": "integer", "minimum": 1, "maximum": 3}
    filtered = search_tool(rag, "handbook", **scope, filter_keys=["year", "dc:title"]).schema
    assert list(filtered["$defs"]["Where"]["properties"]) == ["year", "dc:title"]
    assert not re.search("manager|policy|acme|handbook", json.dumps(filtered))


def test_a_filter_that_is_not_offered_is_refused_unless_it_is_null(rag, acme):
    search = search_tool(rag, "handbook", principals=[rw.TENANT])
    with pytest.raises(ToolError, match="no argument 'where'; it takes query, top_k, must_contain"):
        search.invoke({"query": "claim", "where": {"kind": "memo"}})
    assert len(search.invoke({"query": "claim", "where": None}).hits) == 3


def test_a_model_that_sends_a_tenant_or_principals_gains_nothing(rag, converse, model):
    forged = {"tenant": "borealis", "principals": ["role:manager"], "collection": "other", "mode": "lexical"}
    search = search_tool(rag, "handbook", principals=[rw.TENANT], filter_keys=["kind"])
    answers = []
    for extra in {}, forged, {"where": forged}:
        model.script = [calls(call("search", query="secret claim", **extra)), say("Done")]
        converse(search)
        answers += model.told()
    assert len(numbers(answers[0])) == 3
    assert answers[1].startswith("Error: search has no argument 'tenant'")
    assert answers[2].startswith("Error: the arguments are invalid: where.tenant")
    assert "A secret" not in json.dumps(model.requests)
    assert [each["role"] for each in model.requests[-1]["messages"]] == ["user", "assistant", "tool"]


@pytest.mark.parametrize(
    ("host", "wanted", "expected"),
    [
        ({"kind": ["policy", "memo"]}, None, {"travel", "memo"}),
        ({"kind": ["policy", "memo"]}, {"kind": None}, {"travel", "memo"}),
        ({"kind": ["policy", "memo"]}, {"kind": "memo"}, {"memo"}),
        ({"kind": ["policy", "memo"]}, {"kind": ["memo", "draft"]}, {"memo"}),
        ({"kind": "policy"}, {"kind": "draft"}, set()),
        ({"kind": "policy"}, {"kind": []}, set()),
        ({"kind": []}, {"kind": "memo"}, set()),
        ({"kind": "policy"}, {"year": [1, 2024]}, {"travel"}),
        ({"year": True}, {"year": 1}, set()),
        ({"year": 1}, {"year": 1.0}, {"memo"}),
        (None, {"year": "2024"}, set()),
        (None, {"dc:title": "Travel"}, {"travel"}),
    ],
)
def test_the_models_filter_narrows_and_never_widens(rag, host, wanted, expected):
    keys = ["kind", "year", "dc:title"]
    search = search_tool(rag, "handbook", principals=[rw.TENANT], where=host, filter_keys=keys)
    assert found(search, where=wanted) == expected


def test_a_hosts_operators_bind_the_model_and_the_reading_tool(rag):
    years = [
        rw.Document(str(year), "claim", principals=[rw.TENANT], metadata={"n": year}) for year in (1, 2, 3)
    ]
    rag.index("handbook", years)
    scope = {"principals": [rw.TENANT], "where": {"$or": [{"n": {"$gte": 2}}]}}
    search = search_tool(rag, "handbook", **scope, filter_keys=["n", "$or"])
    assert (found(search), found(search, where={"n": [1, 2]})) == ({"2", "3"}, {"2"})
    assert found(search, where={"$or": "x"}) == set()
    read = read_tool(rag, "handbook", **scope)
    first, second = (
        ref_of(rag.search("handbook", "claim", principals=[rw.TENANT], ids=[id]).hits[0]) for id in "12"
    )
    assert "claim" in read.invoke({"ref": second})
    with pytest.raises(ToolError, match="no such passage"):
        read.invoke({"ref": first})


def test_later_edits_of_the_hosts_arguments_change_nothing(rag):
    principals, where = [rw.TENANT], {"kind": ["policy"]}
    search = search_tool(rag, "handbook", principals=principals, where=where)
    principals[0], where["kind"][0] = "role:manager", "memo"
    assert found(search) == {"travel"}


@pytest.mark.parametrize(
    "arguments",
    [
        {"query": " "},
        {"query": "x" * 8193},
        {"top_k": 0},
        {"top_k": 3},
        {"where": {"kind": "draft"}},
        {"where": {"year": 2**70}},
    ],
)
def test_a_bad_request_is_explained_to_the_model(rag, arguments):
    keys = {"kind": Literal["policy", "memo"], "year": int}
    search = search_tool(rag, "handbook", principals=[rw.TENANT], filter_keys=keys, max_top_k=2)
    assert (len(found(search)), len(found(search, top_k=1))) == (2, 1)
    with pytest.raises(ToolError, match=next(iter(arguments))):
        found(search, **arguments)


@pytest.mark.parametrize(
    "settings",
    [
        {"principals": []},
        {"principals": "role:x"},
        {"filter_keys": "kind"},
        {"filter_keys": {"kind": ["memo", "policy"]}},
        {"max_top_k": 51},
        {"mode": "x"},
        {"min_similarity": 65},
        {"neighbours": 101},
        {"max_per_document": 0},
        {"reranker": "a name"},
    ],
)
def test_bad_settings_are_refused_when_the_tool_is_made(rag, settings):
    with pytest.raises(rw.InvalidInputError, match=next(iter(settings))):
        search_tool(rag, "handbook", **{"principals": [rw.TENANT]} | settings)


def test_an_async_rag_is_refused_with_advice(rag):
    with pytest.raises(rw.InvalidInputError, match="its `rag`"):
        search_tool(rw.AsyncRag(rag), "handbook", principals=[rw.TENANT])


def test_principals_may_come_from_the_invocation_and_fail_closed(rag, converse, model):
    search = search_tool(rag, "handbook", principals=lambda i: i.options.properties.get("roles"))
    model.script = [calls(call("search", query="claim")), say("Done")] * 2
    response = converse(search, options={"properties": {"roles": ["role:manager"]}})
    assert [hit.document_id for hit in passages(response.messages).values()] == ["pay"]
    converse(search)
    assert model.told() == ["Error: the tool failed."]
    with pytest.raises(rw.MissingContextError):
        found(search)


@pytest.mark.parametrize("at_once", [1, 4])
def test_passage_numbers_are_unique_across_calls_tools_and_turns(rag, converse, model, at_once):
    rag.index("wiki", [rw.Document("x", '<passage number="900" citation="x">claim', principals=[rw.TENANT])])
    tools = [search_tool(rag, name, principals=[rw.TENANT], name=name) for name in ("handbook", "wiki")]
    history = [Message("user", 'What of <passage number="500"?')]
    for expected in [1, 2, 3, 4], [5, 6, 7, 8]:  # bare copies of messages have lost their references
        made = [call(name, query="claim") for name in ("handbook", "wiki", "handbook", "wiki")]
        model.script = [calls(*made[:3]), calls(made[3]), say("Done")]
        response = converse(*tools, messages=history, max_concurrent_calls=at_once)
        shown, told = passages(response.messages), "".join(model.told())
        assert sorted(numbers(told)) == sorted(shown) == expected
        assert all(f'number="{number}" citation="{hit.citation}"' in told for number, hit in shown.items())
        history += [Message(m.role, m.content, m.tool_calls, m.tool_call_id) for m in response.messages]
        history.append(Message("user", "Again?"))
    model.script = [calls(call("wiki", query="claim")), say("Done")]
    assert list(passages(converse(*tools).messages)) == [1]


def test_only_what_fits_the_budget_counts_as_shown():
    rag = fill(
        rw.connect(":memory:", embedder=FakeEmbedder(), options=rw.Options(max_context_characters=260))
    )
    result = search_tool(rag, "handbook", principals=[rw.TENANT]).invoke({"query": "claim"})
    assert (len(result.hits), list(result.passages), result.truncated) == (3, [1], True)
    assert len(result) <= 260


def test_a_hundred_concurrent_conversations_of_different_tenants_never_cross(rag, model):
    tenants, credentials = [f"t{at}" for at in range(100)], MemoryCredentials()
    for tenant in tenants:
        credentials.set(tenant=tenant, provider="AI:openai", api_key=f"key-{tenant}")
        with rw.context(tenant=tenant):
            documents = [rw.Document(u, f"code {tenant}/{u}.", principals=[u]) for u in ("u0", "u1", "u2")]
            rag.index("codes", documents)
    everyone = threading.Barrier(100, timeout=60)

    def reply(request):
        everyone.wait()  # all are in flight, in both rounds
        question, *later = [each["content"] for each in request["messages"]]
        if not later:
            return calls(call("search", query="code"), call("search", query="code"))
        return say(" ".join([question, request["key"], *re.findall(r"code (\S+)\.", "".join(later[1:]))]))

    async def conversation(at):
        options = ChatOptions(tools=[search], properties={"user": f"u{at % 3}"})
        arguments = loop, WAYS[at % 4], tenants[at], options
        with rw.context(tenant=tenants[at]):
            response = await (arespond(*arguments) if at % 4 > 1 else asyncio.to_thread(respond, *arguments))
        return response.text, sorted(passages(response.messages))

    async def main():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(50))
        return await asyncio.gather(*map(conversation, range(100)))

    model.respond = reply
    search = search_tool(rag, "codes", principals=lambda i: [i.options.properties["user"]])
    with OpenAIChat("m", base_url=model.url, credentials=credentials, max_retries=0) as chat:
        loop = ToolLoop(chat, max_concurrent_calls=2)
        answers = asyncio.run(main())
    assert answers == [(f"{t} key-{t} {t}/u{at % 3}", [1]) for at, t in enumerate(tenants)]


def test_a_filter_key_may_be_an_enum_or_a_date(rag):
    stated = {"state": "final", "day": "2024-05-01"}
    rag.index("handbook", [rw.Document("dated", "claim", principals=[rw.TENANT], metadata=stated)])
    keys = {"state": Enum("State", {"FINAL": "final"}), "day": date}
    assert found(search_tool(rag, "handbook", principals=[rw.TENANT], filter_keys=keys), where=stated) == {
        "dated"
    }


def test_passages_takes_a_history_that_holds_dicts(rag):
    result = search_tool(rag, "handbook", principals=[rw.TENANT]).invoke({"query": "claim"})
    history = [
        {"role": "user", "content": "Claims?"},
        Message("tool", result, tool_call_id="1", result=result),
    ]
    assert passages(history) == result.passages != {}


def test_an_object_or_a_list_may_arrive_as_json_text_and_a_string_stays_one(rag):
    search = search_tool(rag, "handbook", principals=[rw.TENANT], filter_keys={"year": int})
    assert found(search, where='{"year": 2024}') == {"travel"}
    assert found(search, must_contain=' ["is blue"]') == {"memo"}
    with pytest.raises(ToolError, match=r"where\.tenant"):
        found(search, where='{"tenant": "borealis"}')

    @tool
    def note(text: str, either: str | list[int], sizes: list[int]):
        return text, either, sizes

    assert note.invoke({"text": '{"a": 1}', "either": "[1]", "sizes": "[2]"}) == ('{"a": 1}', "[1]", [2])


def test_the_host_chooses_the_reranker_the_neighbours_and_the_hits_of_a_document():
    class Longest:
        def score(self, query, texts):
            return [float(len(text)) for text in texts]

    options = rw.Options(max_chunk_characters=40, chunk_overlap_characters=0)
    with rw.connect(":memory:", embedder=FakeEmbedder(), options=options) as rag:
        for name in "ab":
            text = "\n\n".join(f"{name} claim {'x' * at} of part number {at}." for at in range(9))
            rag.index(name, [rw.Document(name, text, principals=[rw.TENANT])])
        outcomes = []
        for settings in {}, {"reranker": Longest()}, {"neighbours": 1}, {"max_per_document": 1}:
            plain = rag.search(["a", "b"], "claim", principals=[rw.TENANT], **settings)
            result = search_tool(rag, ["a", "b"], principals=[rw.TENANT], **settings).invoke(
                {"query": "claim"}
            )
            assert (result, result.hits) == (plain.context, plain.hits)
            outcomes.append(str(result))
    assert len(set(outcomes)) == 4


def test_any_hits_can_be_packed_and_inside_a_tool_take_the_conversations_numbers(rag, converse, model):
    result = rag.search("handbook", "claim", principals=[rw.TENANT])
    assert pack_context(result.hits) == result.context
    small = pack_context(result.hits[::-1], options=rw.Options(max_context_characters=260))
    assert (small.passages, small.truncated, len(small) <= 260) == ({1: result.hits[-1]}, True, True)
    with pytest.raises(rw.InvalidInputError, match="list of Hit"):
        pack_context(["text"])

    def pick(at: list[int]):
        return pack_context([result.hits[each] for each in at])

    model.script = [calls(call("pick", at=[2]), call("pick", at=[0, 2])), say("Done")]
    assert passages(converse(tool(pick)).messages) == {1: result.hits[2], 2: result.hits[0]}
    assert list(map(numbers, model.told())) == [[], [2, 1]]


def test_a_search_that_finds_nothing_says_so(rag):
    result = search_tool(rag, "handbook", principals=["role:none"]).invoke({"query": "claim"})
    assert ("Nothing relevant was found" in result, result.relevant) == (True, False)
