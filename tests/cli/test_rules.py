"""Rules from tables and from `update`. A sync drops none."""

from pathlib import Path

import pytest

from tests.cli.conftest import move, write, write_rows


def test_cells_state_rules_and_only_an_empty_cell_lifts_one(ragward):
    flags = "index t.csv --deny-column blocked --principals-separator ;"
    write(
        "t.csv",
        'id,content,principals,Require,blocked\na,row,all,uk;eu,eve;bob\nb,row,all,"[[""x""],[""y""]]",\n',
    )
    ragward.json(flags)
    assert ragward.stored("require") == {"a": [["eu", "uk"]], "b": [["x"], ["y"]]}
    assert ragward.stored("deny") == {"a": ["bob", "eve"], "b": []}
    assert ragward.json(flags)["unchanged"] == 2
    assert "[all] and [eu, uk] not [bob, eve]" in ragward("list").out
    write("t.csv", "id,content,principals,require\na,row,all,\nb,row,all,x\n")
    assert ragward(flags).status == 1
    ragward.json("index t.csv")
    assert ragward.stored("require") == {"a": [], "b": [["x"]]}
    assert ragward.found("row", "--principal all") == ["a"]
    assert ragward.found("row", "--principal all --principal eve") == []


def test_a_cell_adds_to_a_rule_that_an_update_set(ragward):
    write_rows("t.jsonl", {"id": "a", "principals": ["all"]})
    ragward.json("index t.jsonl")
    ragward.json("update a --deny eve")
    write_rows("t.jsonl", {"id": "a", "principals": ["all"], "deny": ["bob"]})
    ragward.json("index t.jsonl")
    assert ragward.stored("deny") == {"a": ["bob", "eve"]}


def test_update_replaces_only_what_it_names(ragward):
    ragward("index docs --principal staff")
    assert (
        ragward.json("update docs/travel.md --deny eve --require hr --require", '["uk","eu"]')["updated"] == 1
    )
    ragward.json("update docs/travel.md --principal all --clear-deny")
    assert "[all] and [eu, uk] and [hr]\n" in ragward("list").out
    assert ragward("update docs/travel.md").status == ragward("update docs/travel.md --require [").status == 2


def rotate():
    move("docs/travel.md", "docs/trips.md")
    write("docs/travel.md", "Other text.")


CHANGES = {
    "none": lambda ragward: None,
    "edit": lambda ragward: write("docs/travel.md", "A claim needs a form."),
    "rename": lambda ragward: move("docs/travel.md", "docs/hr/trips.md"),
    "overwrite": lambda ragward: move("docs/travel.md", "docs/hr/leave.txt"),
    "rotate": lambda ragward: rotate(),
}


@pytest.mark.parametrize("flags", ["--principal staff --prune", "--principal staff --clear-grants"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_file_keeps_its_rules_through_a_sync(ragward, change, flags):
    ragward("index docs --principal staff")
    ragward("update docs/travel.md --deny eve")
    CHANGES[change](ragward)
    ragward.json(f"index docs {flags}")
    assert len(ragward.found("claim", "--principal staff")) == 1
    assert ragward.found("claim", "--principal staff --principal eve") == []


@pytest.mark.parametrize("name", ["docs/travel.md", "docs/trips.md"])
def test_a_pruned_file_that_had_rules_returns_closed(ragward, name):
    ragward("index docs --principal staff")
    ragward("update docs/travel.md --deny eve")
    move("docs/travel.md", "away.md")
    assert ragward.json("index docs --prune")["pruned"] == 1
    move("away.md", name)
    ragward("index docs")
    assert Path(name).name in ragward.stored("id")
    assert ragward.found("claim", "--principal staff --principal eve") == []


def test_a_hard_link_to_a_file_that_has_rules_is_refused(ragward):
    ragward("index docs --principal staff")
    ragward("update docs/travel.md --deny eve")
    Path("docs/link.md").hardlink_to("docs/travel.md")
    assert "hard link" in ragward("index docs").err
    assert ragward.found("claim", "--principal staff --principal eve") == []
