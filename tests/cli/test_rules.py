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
    ragward.json("index t.csv --no-deny-column")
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


def test_a_flag_never_takes_several_names_for_one(ragward):
    write_rows("t.jsonl", {"id": "a", "principals": ["all", "x", "y"]})
    ragward.json("index t.jsonl")
    for line in (
        "update a --deny eve,bob",
        "update a --require uk;eu",
        "patch --id a --remove-principal x,y",
    ):
        assert "one principal or several" in ragward(line).err
    ragward.json('update a --deny ["eve","CN=b,OU=c"] --deny bob')
    ragward.json('patch --id a --remove-principal ["x","y"]')
    assert ragward.stored("deny") == {"a": ["CN=b,OU=c", "bob", "eve"]}
    assert ragward.stored("principals") == {"a": ["all"]}


def test_a_deny_cell_with_another_separator_fails(ragward):
    write("t.csv", 'id,content,principals,deny\na,row,all,"eve, bob"\n')
    (failure,) = ragward.json("index t.csv --principals-separator ;", status=1)["failures"]
    assert "another separator" in failure["error"]
    assert ragward.found("row", "--principal all --principal eve") == []


def test_a_bad_number_is_reported_and_does_not_hold_up_its_row_s_revocation(ragward):
    write("t.csv", "id,content,principals,views\na,row,staff,1\n")
    ragward.json("index t.csv --number-column views")
    write("t.csv", "id,content,principals,views\na,row,hr,n/a\n")
    (failure,) = ragward.json("index t.csv --number-column views", status=1)["failures"]
    assert "write a number" in failure["error"]
    assert (ragward.stored("principals"), ragward.stored("metadata")) == (
        {"a": ["hr"]},
        {"a": {"views": "n/a"}},
    )


@pytest.mark.parametrize(("rule", "before"), [("deny", "eve"), ("require", "uk")])
def test_a_row_whose_principals_give_way_lifts_no_rule(ragward, rule, before):
    write("t.csv", f"id,content,principals,{rule}\n1,merger plan,all,{before}\n")
    ragward.json("index t.csv")
    ragward.json("update 1 --principal all --principal audit")
    write("t.csv", f"id,content,principals,{rule}\n1,merger plan final price,board,\n")
    assert ragward.json("index t.csv")["stale"] == 1
    assert ragward.found("price", "--principal all --principal uk") == ["1"]
    assert ragward.found("price", "--principal all --principal eve") == []
    write("t.csv", f"id,content,principals,{rule}\n1,merger plan final price,all;audit,\n")
    ragward.json("index t.csv --principals-separator ;")
    assert ragward.found("price", "--principal all --principal eve") == ["1"]


@pytest.mark.parametrize("rule", ["deny eve", "require uk"])
def test_clearing_grants_lifts_no_rule_that_an_update_set(ragward, rule):
    write("t.csv", "id,content,principals,require,deny\n1,merger plan,all,,\n")
    ragward.json("index t.csv")
    ragward.json(f"update 1 --{rule}")
    ragward.json("index t.csv --clear-grants")
    assert ragward.found("plan", "--principal all --principal uk") == ["1"]
    assert ragward.found("plan", "--principal all --principal eve") == []


@pytest.mark.parametrize("flags", ["", "--clear-grants", "--principal staff"])
@pytest.mark.parametrize("rule", ["require", "deny"])
def test_a_table_that_loses_a_rule_column_fails_until_that_is_meant(ragward, rule, flags):
    write("t.csv", "id,content,principals,other\n1,plan,all,eve\n")
    ragward.json(f"index t.csv --{rule}-column other")
    ragward.json(f"update 1 --{rule} bob")  # so that only the note tells of the column
    write("t.csv", "id,content,principals,other\n1,plan,all,eve\n2,price,all,eve\n")
    for dry in ("--dry-run", ""):
        refused = ragward(f"index t.csv {flags} {dry}")
        assert (refused.status, f"--no-{rule}-column" in refused.err) == (1, True)
    assert list(ragward.stored("id")) == ["1"]
    assert ragward.json(f"index t.csv --no-{rule}-column")["indexed"] == 1
    assert ragward.json("index t.csv")["unchanged"] == 2
    ragward.json(f"index t.csv --{rule}-column other")
    assert ragward("index t.csv").status == 1


def test_a_moved_table_must_keep_its_rule_in_some_row(ragward):
    rows = [{"id": id, "principals": ["all"]} for id in "abcd"]
    write_rows("in/t.jsonl", *rows[:2], rows[2] | {"Deny": ["eve"]})
    ragward.json("index in")
    assert ragward.json("index in")["unchanged"] == 3
    Path("in/t.jsonl").unlink()
    write_rows("in/u.jsonl", *rows[:2], *(row | {"denied": ["eve"]} for row in rows[2:]))
    assert "--deny-column" in ragward("index in").err
    assert sorted(ragward.stored("id")) == ["a", "b", "c"]


def test_a_dry_run_shows_the_rules_that_are_gained_and_lost(ragward):
    write("t.csv", "id,content,principals,require,deny\n1,plan,all,uk,eve\n2,price,all,,eve\n")
    ragward.json("index t.csv")
    write("t.csv", "id,content,principals,require,deny\n1,plan,all,eu,bob\n2,new price,all,,eve\n")
    rules = {
        "gains_require": [["eu"]],
        "loses_require": [["uk"]],
        "gains_deny": ["bob"],
        "loses_deny": ["eve"],
    }
    assert ragward.json("index t.csv --dry-run")["access"] == [{"id": "1", "gains": [], "loses": [], **rules}]
    line = "access  1  now requires: [eu]  no longer requires: [uk]  now denies: bob  no longer denies: eve"
    assert line in ragward("index t.csv --dry-run").out
