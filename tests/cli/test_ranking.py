"""The search command's phrases, copies and doubts."""

from ragward.service.relevance import CALIBRATIONS
from tests.cli.conftest import write


def test_search_takes_phrases_and_can_keep_copies_together(ragward):
    for name, text in {"a.txt": "net tax", "old/a.txt": "net tax", "c.txt": "tax on the net amount"}.items():
        write(f"copies/{name}", text)
    ragward("index copies")
    assert ragward.found("tax", "--top-k 2") == ["a.txt", "c.txt"]
    assert ragward.found("tax", "--top-k 2 --no-distinct") == ["a.txt", "a.txt"]
    assert ragward.found("tax", "--must-contain AMOUNT --must-contain net") == ["c.txt"]


def test_search_says_when_nothing_relevant_was_found(ragward, monkeypatch):
    monkeypatch.setitem(CALIBRATIONS, "judge", next(iter(CALIBRATIONS.values())))
    write("plan.txt", "budget plan")
    ragward("index plan.txt --embedder judge")
    assert "Nothing relevant was found" in ragward("search glacier").err
    assert ragward.json("search glacier")["relevant"] is False
    assert ragward("search budget").err == ""
