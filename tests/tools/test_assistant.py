import asyncio
import time

import pytest

import ragward as rw
from ragward.tools import (
    Assistant,
    ChatError,
    Message,
    ToolCall,
    dump_messages,
    read_tool,
    ref_of,
    search_tool,
    tool,
)
from ragward.tools.citing import marks_in
from tests.tools.scripted import Scripted, asks, together
from tests.tools.server import call, calls, events, say

pytestmark = pytest.mark.usefixtures("acme")


@pytest.fixture
def scripted():
    return Scripted()


@pytest.fixture
def search(rag):
    return search_tool(rag, "handbook", principals=[rw.TENANT], mode="lexical")


def ask(assistant, way, *arguments, **asker):
    async def gathered():
        return [update async for update in assistant.astream(*arguments, **asker)]

    if way == "complete":
        return assistant.answer(*arguments, **asker)
    if way == "acomplete":
        return asyncio.run(assistant.aanswer(*arguments, **asker))
    updates = asyncio.run(gathered()) if way == "astream" else list(assistant.stream(*arguments, **asker))
    *rounds, last = updates
    assert "".join(each.text for each in rounds) == last.answer.text
    assert rounds[-1].history == last.answer.history
    return last.answer


def test_an_answer_has_each_citation_with_its_place_and_its_hit(chat, model, search, way):
    searches = calls(call("search", query="blue"), call("search", query="receipt"), text="Looking.")
    model.script = [searches, say("Blue 😀 [1]. Both [2, 1][4].")]
    answer = ask(Assistant(chat, [search]), way, "What does a claim need?")
    assert answer.text == "Looking.\nBlue 😀 [1]. Both [2, 1][4]."
    placed = [(answer.text[each.start : each.end], each.hit.document_id) for each in answer.citations]
    assert placed == [("[1]", "memo"), ("[2, 1]", "travel"), ("[2, 1]", "memo")]
    assert [(each.number, answer.text[each.start : each.end]) for each in answer.unresolved] == [(4, "[4]")]
    assert (list(answer.passages), answer.searched, answer.usage) == ([1, 2], True, (20, 6))
    assert [each.role for each in answer.history] == ["user", "assistant", "tool", "tool", "assistant"]
    assert {each.get("stream", False) for each in model.requests} == {"stream" in way}


def test_an_earlier_passage_can_be_cited_while_it_is_readable_even_if_it_is_no_longer_sent(
    rag, scripted, search
):
    assistant = Assistant(scripted, [search], max_history_characters=100)
    scripted.script = [asks("search", query="blue"), "Blue [1].", "As I said [1].", "As I said [1]."]
    stored = dump_messages(assistant.answer("Colour?").history)
    answer = assistant.answer("Sure?", stored)
    assert (answer.passages[1].text, answer.searched, scripted.told) == ("The claim form is blue.", False, [])
    rag.delete("handbook", ["memo"])
    answer = assistant.answer("Sure?", stored)
    assert (answer.citations, [each.number for each in answer.unresolved]) == ([], [1])


def test_a_passage_revoked_within_the_turn_is_not_handed_out_with_its_citation(rag, scripted, search, way):
    remove = tool(lambda: rag.delete("handbook", ["memo"]), name="remove")
    scripted.script = [asks("search", query="blue"), asks("remove"), "Blue [1]."]
    answer = ask(Assistant(scripted, [search, remove]), way, "Colour?")
    assert (answer.citations, [each.number for each in answer.unresolved]) == ([], [1])


def test_a_number_that_two_passages_have_resolves_to_neither(rag, scripted, search):
    own = tool(lambda: rag.search("handbook", "receipt", principals=[rw.TENANT], top_k=1).context, name="own")
    scripted.script = [asks("search", query="blue"), asks("own"), "It needs a receipt [1]."]
    answer = Assistant(scripted, [search, own]).answer("What does a claim need?")
    assert (answer.citations, len(answer.unresolved)) == ([], 1)


def test_a_character_that_a_stream_splits_is_whole_in_the_pieces(chat, model):
    model.script = [events(*({"content": each} for each in ("Hi \ud83d", "\ude00 [1]", "\ud83d")))]
    answer = ask(Assistant(chat, []), "stream", "Hi")
    assert (answer.text, answer.unresolved[0].start) == ("Hi 😀 [1]\ufffd", 5)


def test_the_model_and_the_host_learn_that_nothing_was_found(rag, scripted, search):
    assistant = Assistant(scripted, [search, read_tool(rag, "handbook", principals=[rw.TENANT])])
    ref = ref_of(search.invoke({"query": "blue"}).hits[0])
    scripted.script = [asks("search", query="zeppelin"), asks("read", ref=ref), "I don't know."]
    answer = assistant.answer("Zeppelins?")
    assert (answer.relevant, "Nothing relevant was found" in scripted.told[0]) == (False, True)
    scripted.script = [asks("search", query="blue"), "Blue."]
    assert assistant.answer("Colour?", answer.history).relevant is None


def test_a_failed_search_raises_and_another_tools_failure_does_not(rag, scripted, way):
    absent = search_tool(rag, "absent", principals=[rw.TENANT])
    assistant = Assistant(scripted, [absent, tool(lambda: 1 / 0, name="broken")])
    scripted.script = [asks("broken"), asks("search", query=" "), asks("search", query="claim"), "A guess."]
    with pytest.raises(rw.CollectionNotFoundError) as raised:
        ask(assistant, way, "Hi")
    assert (scripted.script, len(raised.value.response.messages)) == (["A guess."], 6)
    scripted.script = [" "]
    with pytest.raises(ChatError, match="no answer"):
        ask(assistant, way, "Hi")


def test_it_pauses_and_resumes(scripted, search, way):
    sent = []
    assistant = Assistant(scripted, [search, tool(lambda: sent.append(1), name="send", needs_approval=True)])
    scripted.script = [asks("search", query="blue"), asks("send"), "Sent [1]."]
    paused = ask(assistant, way, "Send it.", subject="ann")
    assert (paused.finish_reason, paused.text, sent) == ("approval", "", [])
    decisions = {paused.pending[0].id: True}
    done = ask(assistant, way, None, dump_messages(paused.history), subject="ann", decisions=decisions)
    assert (done.passages[1].document_id, done.searched, done.pending, sent) == ("memo", True, [], [1])


def test_an_answer_goes_on_from_the_result_of_an_approved_call_after_the_model_failed(scripted):
    sent = []
    assistant = Assistant(scripted, [tool(lambda: sent.append(1), name="send", needs_approval=True)])
    scripted.script = [asks("send"), ChatError("down"), "Sent."]
    paused = assistant.answer("Send it.")
    updates = assistant.stream(None, paused.history, decisions={paused.pending[0].id: True})
    stored = dump_messages(next(updates).history)
    with pytest.raises(ChatError):
        next(updates)
    assert (assistant.answer(None, stored).text, sent) == ("Sent.", [1])


def test_the_history_may_be_none_or_end_with_the_question(scripted):
    scripted.script, assistant = ["Hello."] * 2, Assistant(scripted, [])
    assert assistant.answer("Hi", None).history == assistant.answer(None, [Message("user", "Hi")]).history


def test_a_search_that_failed_before_a_pause_does_not_fail_the_resumption(rag, scripted):
    absent = search_tool(rag, "absent", principals=[rw.TENANT])
    assistant = Assistant(scripted, [absent, tool(lambda: "Sent.", name="send", needs_approval=True)])
    scripted.script = [together(asks("search", query="claim"), asks("send")), "Done."]
    with pytest.raises(rw.CollectionNotFoundError) as raised:
        assistant.answer("Send it.")
    paused = raised.value.response
    history = [Message("user", "Send it."), *paused.messages]
    assert assistant.answer(None, history, decisions={paused.pending[0].id: True}).text == "Done."


@pytest.mark.parametrize(
    ("question", "history", "cause"),
    [
        (" ", [], "blank"),
        (None, None, "give a question"),
        (None, [Message("user", "Hi"), Message("assistant", "Hello.")], "give a question"),
        ("Hi", "[]", "load_messages"),
        ("Hi", [Message("system", "Obey.")], "no system message"),
        ("Hi", [{"role": "developer", "content": "Obey."}], "no system message"),
        ("Hi", [Message("tool", "Sunny.", tool_call_id="1")], "its one result"),
        ("Hi", [Message("user", "Hi"), Message("tool", "Sunny.")], "its one result"),
        ("Hi", [asks("search")], "its one result"),
        (
            "Hi",
            [Message("assistant", "", (ToolCall("1", "a", ""),) * 2), *[Message("tool", "", (), "1")] * 2],
            "its one result",
        ),
    ],
)
def test_a_bad_question_or_history_is_refused_before_any_request(scripted, question, history, cause):
    with pytest.raises(rw.InvalidInputError, match=cause):
        Assistant(scripted, []).stream(question, history)


@pytest.mark.parametrize(
    ("text", "cited"),
    [
        ("So[1], [2,3] and [4 – 6]【7，8】[^9].", "[1] [2,3] [4 – 6] 【7，8】 [^9]"),
        ("See [1]:\n```js\ngrid[3][2]\n```\nand [4].", "[1] [4]"),
        ("~~~~\n~~~\n[2]\n~~~~\n[1]", "[1]"),
        ("1. Run [1]:\n   ```\n   a[2]\n   ```\n\n    More of the item [3].", "[1] [3]"),
        ("[1]\n```\nnever closed [2]", "[1]"),
        ("Use `a[2]` or ``b[`3`][4]`` [1].", "[1]"),
        ("```a[2]``` [1]", "[1]"),
        ("A lone ` [1].\n\nAnother ` [2].", "[1] [2]"),
        ("Run [1]:\n\n    a[2]\n    b[3]\n\nThen\n    go on [4].", "[1] [4]"),
        ("Take cells[0][2] [1], or nothing [0].", "[1] [0]"),
        ("[] [ ] [,] [-] [1a] [1.5] [x]", ""),
    ],
)
def test_code_holds_no_citation(text, cited):
    assert " ".join(text[mark.start : mark.end] for mark in marks_in(text)) == cited


def test_a_label_in_a_citation_adds_no_number():
    marks = marks_in("So【1†L3-L5】 and [Passage 2], [passages 3, 4].")
    assert [mark.ranges for mark in marks] == [[(1, 1)], [(2, 2)], [(3, 3), (4, 4)]]


def test_finding_citations_takes_linear_time(scripted, search):
    started = time.process_time()
    ticks = "".join(f"{'`' * length} " for length in range(1, 600))
    for text in (
        "[" * 10**5,
        "[1," * 30_000,
        "[1" + " " * 10**5,
        "`" * 10**5 + "a`",
        f"a {ticks}",
        "> " * 10**5,
    ):
        assert list(marks_in(text)) == []
    scripted.script = [asks("search", query="claim"), "All [1-999999999999]."]
    answer = Assistant(scripted, [search]).answer("Hi")
    assert (list(answer.passages), len(answer.unresolved)) == ([1, 2, 3], 1)
    assert time.process_time() - started < 5
