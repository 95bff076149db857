"""`patch`, `rename-principal` and `delete-where`, and what the next sync makes of them."""

import pytest

from ragward.stores.embedded.store import EmbeddedStore
from tests.cli.conftest import move, write, write_rows


def readers(ragward):
    return ragward.stored("principals")


def test_a_dry_run_names_what_would_change_and_writes_nothing(ragward, folder):
    ragward("index docs --principal old --meta year=2020")
    before = ragward.json("list")
    lines = ragward("rename-principal old new --dry-run").out.splitlines()
    assert lines[:3] == ["Would change 2 documents.", *(f"  {each['id']}" for each in before["documents"])]
    assert lines[-1] == f"  {folder / 'docs'}"
    assert ragward.json("patch --where year=2020 --remove-principal old --dry-run")["closed"] == 2
    assert ragward("delete-where --where year=2020 --dry-run").out == "Would delete 2 documents.\n"
    assert ragward.json("index docs --principal old")["unchanged"] == 2
    assert ragward.json("list") == before


def test_the_commands_select_and_edit(ragward):
    ragward("index docs --principal staff --meta year=2020 --meta draft=true")
    assert (
        ragward("patch --id docs/travel.md --set-meta year=2024 --unset-meta draft").out
        == "Changed 1 document.\n"
    )
    assert ragward.json("index docs --principal staff --meta year=2020 --meta draft=true")["indexed"] == 0
    for line in (
        "delete-where",
        "delete-where --where-json {}",
        "patch --add-principal x",
        "patch --holding x",
    ):
        assert ragward(line).status == 2
    assert ragward.json("delete-where --where-json", '{"year": {"$lt": 2022}}') == {"deleted": 1}
    assert ragward.stored("metadata") == {"travel.md": {"year": 2024}}


def test_a_document_at_its_limit_is_named(ragward):
    write_rows("t.jsonl", {"id": "a", "principals": ["x", "y"]}, {"id": "b", "principals": ["x"]})
    write("ragward.toml", "max_principals = 2\n")
    ragward.json("index t.jsonl")
    status, out, err = ragward("patch --holding x --add-principal z")
    assert (status, out) == (1, "Changed 1 document, 1 failed.\n")
    assert err == "failed: 'a': it would have more than 2 principals\n"


@pytest.mark.parametrize("line", ['"docs" = ["{}"]', '"docs/*" = ["{}"]', None])
def test_a_renamed_group_leaves_the_grant_and_the_old_job_is_refused(ragward, line):
    def nightly(group, *more):
        write("grants.toml", (line or "").format(group))
        return ragward("index docs " + ("--grants grants.toml" if line else f"--principal {group}"), *more)

    nightly("old")
    assert len(ragward.json("rename-principal old new")["grants"]) == 1
    write("docs/later.md", "A later file.")
    status, _, err = nightly("old")
    assert (status, "'old' was renamed to 'new'" in err) == (2, True)
    ragward.json("index docs")
    assert list(readers(ragward).values()) == [["new"]] * 3
    assert nightly("new").status == nightly("board").status == 0
    assert list(readers(ragward).values()) == [["board"]] * 3


def test_clear_grants_gives_back_what_a_patch_took(ragward):
    ragward("index docs --principal staff --principal eve")
    ragward.json("patch --holding eve --remove-principal eve")
    for flag in ("--clear-grants", ""):
        ragward.json(f"index docs --principal staff --principal eve {flag}")
        assert list(readers(ragward).values()) == [["eve", "staff"]] * 2


def test_a_patched_file_follows_its_folder_but_for_what_was_removed(ragward):
    ragward("index docs --principal staff --principal eve")
    ragward.json("patch --id docs/travel.md --remove-principal eve")
    write("docs/travel.md", "A claim needs a form.")
    ragward.json("index docs --principal staff --principal eve")
    assert readers(ragward) == {"travel.md": ["staff"], "leave.txt": ["eve", "staff"]}
    ragward.json("index docs --principal board --principal eve")
    assert readers(ragward) == {"travel.md": ["board"], "leave.txt": ["board", "eve"]}


@pytest.mark.parametrize("name", ["docs/travel.md", "docs/hr/trips.md"])
@pytest.mark.parametrize("is_pruned", [False, True])
def test_a_removal_outlasts_a_move_and_a_return(ragward, name, is_pruned):
    ragward("index docs --principal staff --principal eve")
    ragward.json("patch --id docs/travel.md --remove-principal eve")
    move("docs/travel.md", "away.md")
    if is_pruned:
        assert ragward.json("index docs --prune")["pruned"] == 1
    move("away.md", name)
    ragward.json("index docs --prune")
    assert len(readers(ragward)) == 2
    assert ragward.found("claim", "--principal eve") == []
    assert is_pruned or len(ragward.found("claim", "--principal staff")) == 1


def test_cells_cannot_bring_an_old_name_back_and_can_still_revoke(ragward):
    write_rows("t.jsonl", {"id": "a", "principals": ["old", "eve"], "deny": ["old"]})
    ragward.json("index t.jsonl")
    ragward.json("rename-principal old new")
    assert ragward.json("index t.jsonl")["stale"] == 1
    assert readers(ragward) == {"a": ["eve", "new"]}
    write_rows("t.jsonl", {"id": "a", "principals": ["old"], "deny": ["old", "bob"]})
    ragward.json("index t.jsonl")
    assert (readers(ragward), ragward.stored("deny")) == ({"a": ["new"]}, {"a": ["bob", "new", "old"]})
    ragward.json("rename-principal old old")
    ragward.json("index t.jsonl --clear-grants")
    assert readers(ragward) == {"a": ["old"]}


@pytest.mark.parametrize("line", ["rename-principal eng dev", "patch --holding eng --add-principal dev"])
def test_a_file_that_lost_a_group_does_not_get_its_stand_in_from_the_folder(ragward, line):
    ragward("index docs --principal staff --principal eng")
    ragward.json("patch --id docs/travel.md --remove-principal eng")
    assert ragward.json(line)["changed"] == 1
    for _ in range(2):
        ragward.json("index docs")
        assert (readers(ragward)["travel.md"], "dev" in readers(ragward)["leave.txt"]) == (["staff"], True)


@pytest.mark.parametrize(
    ("rival", "left"), [("patch --holding u2 --remove-principal u2", []), ("rename-principal u2 v2", ["v2"])]
)
def test_concurrent_patches_both_hold_in_a_grant(ragward, monkeypatch, rival, left):
    ragward("index docs --principal staff --principal u1 --principal u2")
    set_notes = EmbeddedStore.set_notes

    def after_the_rival(*arguments):
        monkeypatch.setattr(EmbeddedStore, "set_notes", set_notes)
        ragward.json(rival)
        set_notes(*arguments)

    monkeypatch.setattr(EmbeddedStore, "set_notes", after_the_rival)
    ragward.json("patch --holding u1 --remove-principal u1")
    write("docs/later.md", "A later file.")
    ragward.json("index docs")
    assert list(readers(ragward).values()) == [["staff", *left]] * 3
    assert ragward("index docs --principal staff --principal u2").status == 2


def test_a_patch_can_give_a_grant_back_what_another_took(ragward):
    ragward("index docs --principal old")
    ragward.json("rename-principal old new")
    ragward.json("rename-principal new old")
    write("docs/later.md", "A later file.")
    ragward.json("index docs --principal old")
    assert list(readers(ragward).values()) == [["old"]] * 3
