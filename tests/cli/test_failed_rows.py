"""A row that fails keeps its old text, and loses every reader that its cells may have shut out."""

from pathlib import Path

import pytest

import ragward as rw
from tests.cli.conftest import opened, write, write_rows

HEADER, GOOD = "id,content,principals,deny\n", "b,other,hr,\n"
SYNC = "index t.csv --principals-separator ;"


def sync(ragward, row, status, flags=""):
    write("t.csv", f"{HEADER}{GOOD}{row}\n")
    report = ragward.json(f"{SYNC} {flags}", status=status)
    assert ragward.found("other", "--principal hr") == ["b"]
    return report


def readers(ragward):
    return [name for name in ("eve", "hr", "new") if "a" in ragward.found("old", f"--principal {name}")]


@pytest.mark.parametrize(
    ("row", "left"),
    [
        ("a,LONG,hr;new,", ["hr"]),
        ("a,LONG,eve;hr,eve", ["hr"]),
        ("a,LONG,eve;hr,", ["eve", "hr"]),
        ("a,old,,", []),
        ("a,old,[hr,", []),
        ("a,old,eve;hr,eve|bob", []),
        ("a,old,with a comma,hr,,too many", []),
        (",old,hr,", []),
        ('a,"old,hr,', []),
    ],
)
def test_a_failed_row_only_loses_readers_until_it_is_mended(ragward, row, left):
    write("ragward.toml", "max_document_bytes = 50\n")
    sync(ragward, "a,old,eve;hr,", 0)
    for _ in range(2):
        sync(ragward, row.replace("LONG", "new " * 20), 1)
        assert readers(ragward) == left
    assert sync(ragward, "a,old,eve;hr,", 0)["embedded"] == 0
    assert readers(ragward) == ["eve", "hr"]


@pytest.mark.parametrize("broken", [{"principals": []}, {"principals": ["hr"], "title": ["not text"]}])
def test_a_numbered_row_opens_again_under_the_number_that_failed(ragward, broken):
    for row, status, left in [
        ({"principals": ["eve", "hr"], "n": 1}, 0, ["eve", "hr"]),
        ({"n": 2} | broken, 1, broken["principals"]),
        ({"principals": ["hr", "new"], "n": 2}, 0, ["hr", "new"]),
    ]:
        write_rows("t.jsonl", {"id": "a", "content": "old"} | row)
        ragward.json("index t.jsonl --access-sequence-column n", status=status)
        assert readers(ragward) == left


def test_a_row_whose_version_conflicts_still_revokes(ragward):
    for status, content, names in [(0, "old", ["eve", "hr"]), (1, "new", ["hr"])]:
        write_rows("t.jsonl", {"id": "a", "content": content, "principals": names, "v": "1"})
        ragward.json("index t.jsonl --version-column v", status=status)
    assert readers(ragward) == ["hr"]


def test_a_failure_undoes_neither_an_update_nor_a_patch(ragward):
    sync(ragward, "a,old,eve;hr,", 0)
    with opened() as rag:
        rag.patch("default", ids=["a"], remove_principals=["eve"])
        rag.rename_principal("default", "hr", "new")
        rag.update("default", ["b"], principals=["hr2"])
    write("t.csv", f"{HEADER}a,old,,\nb,other,,\n")
    planned = ragward.json(f"{SYNC} --dry-run", status=1)["access"]
    assert [(each["id"], each["loses"]) for each in planned] == [("a", ["new"])]
    ragward.json(SYNC, status=1)
    assert ragward.stored("principals") == {"a": [rw.NOBODY], "b": ["hr2"]}
    write("t.csv", f"{HEADER}a,old,eve;hr,\n{GOOD}")
    ragward.json(SYNC)
    assert ragward.stored("principals") == {"a": ["new"], "b": ["hr2"]}


def test_rows_that_take_a_grant_and_those_of_another_table_stay_open(ragward):
    write("t.csv", "id,content\na,old\n")
    ragward.json("index t.csv --principal hr")
    write("t.csv", "id,content\na,old,too many\n")
    write("u.csv", "id,content,principals\na,old,\n")
    assert len(ragward.json("index t.csv u.csv", status=1)["failures"]) == 2
    assert readers(ragward) == ["hr"]


def test_a_table_of_which_no_row_can_be_read_changes_nothing(ragward):
    sync(ragward, "a,old,eve;hr,", 0)
    Path("t.csv").write_text("")
    ragward.json(SYNC, status=1)
    assert readers(ragward) == ["eve", "hr"]


@pytest.mark.parametrize("selection", ["--id a", "--holding eve"])
def test_a_removal_while_a_row_is_closed_holds_when_it_is_mended(ragward, selection):
    sync(ragward, "a,old,eve;hr,", 0)
    sync(ragward, "a,old,,", 1)
    assert ragward.json(f"patch {selection} --remove-principal eve")["changed"] == 0
    sync(ragward, "a,old,eve;hr,", 0)
    assert readers(ragward) == ["hr"]
