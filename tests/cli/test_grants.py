"""The most specific grant wins, whichever run gave it."""

import json
import os
from pathlib import Path

import pytest

import ragward as rw
from ragward.files import read_documents
from ragward.model.identity import key_of
from tests.cli.conftest import FakeModel, opened, update, write, write_notes, write_rows

STAFF, HR = ["staff"], ["hr"]


@pytest.fixture
def granted(ragward):
    ragward("index docs/hr --principal hr")
    ragward("index docs --principal staff")


def test_a_nightly_run_on_the_outer_folder_leaves_and_names_the_inner_grant(ragward, granted, folder):
    write("docs/hr/pay.md", "pay")
    status, out, err = ragward("index docs --principal all --prune --json")
    assert ragward.stored("principals") == {"travel.md": ["all"], "leave.txt": HR, "pay.md": HR}
    assert (status, f"{folder}/docs/hr: hr" in err) == (0, True)
    assert json.loads(out)["kept_grants"] == [{"path": f"{folder}/docs/hr", "principals": HR}]


def test_a_files_grant_beats_its_folders_and_an_update_beats_both(ragward, granted, folder):
    ragward("index docs/hr/leave.txt --principal boss")
    update("docs/travel.md", principals=["legal"])
    for name in ("docs/hr/leave.txt", "docs/travel.md"):
        write(name, f"edited {name}")
    ragward("index docs/hr docs/travel.md --principal all")
    kept = ragward.json("index docs --principal all")["kept_grants"]
    assert ragward.stored("principals") == {"travel.md": ["legal"], "leave.txt": ["boss"]}
    assert [Path(each["path"]).name for each in kept] == ["leave.txt", "travel.md"]


def test_an_update_to_the_folders_own_principals_still_counts(ragward, granted):
    update("docs/travel.md", principals=STAFF)
    ragward("index docs --principal all")
    assert ragward.stored("principals")["travel.md"] == STAFF


def test_an_update_beats_a_rows_cell_until_it_is_cleared(ragward):
    write("t.csv", "id,content,principals\n1,x,staff\n2,y,hr\n")
    ragward("index t.csv")
    with opened() as rag:
        rag.update("default", ["1"], principals=["boss"])
    write("t.csv", "id,content,principals\n1,edited,staff\n2,y,legal\n")
    assert ragward.json("index t.csv")["kept_grants"] == [{"path": "1", "principals": ["boss"]}]
    assert ragward.stored("principals") == {"1": ["boss"], "2": ["legal"]}
    ragward("index t.csv --principal all --clear-grants")
    assert ragward.stored("principals") == {"1": STAFF, "2": ["legal"]}


def test_a_deleted_file_does_not_return_without_its_revocation(ragward, granted):
    update("docs/travel.md", principals=["boss"])
    ragward("delete docs/travel.md docs/hr/leave.txt")
    assert "travel.md: ragward:nobody" in ragward("index docs").err
    assert ragward.stored("principals") == {"travel.md": [rw.NOBODY], "leave.txt": HR}


def test_clearing_takes_a_flag_and_a_dry_run_shows_who_gains_and_loses(ragward, granted, folder):
    update("docs/travel.md", principals=["boss", "staff"], access_sequence=4)
    lines = ragward("index docs --principal staff --clear-grants --dry-run").out.splitlines()
    assert lines[2:] == [
        f"access  {folder}/docs/hr/leave.txt  gains: staff  loses: hr",
        f"access  {folder}/docs/travel.md  loses: boss",
        "Would add 0, update 2, prune 0; 0 unchanged, 0 failed.",
    ]
    assert ragward.stored("principals")["leave.txt"] == HR
    assert ragward.json("index docs --principal staff --clear-grants")["indexed"] == 2
    write("docs/hr/pay.md", "pay")
    assert "kept_grants" not in ragward.json("index docs --principal all")
    assert list(ragward.stored("principals").values()) == [["all"]] * 3


def test_a_grant_reaches_what_is_broken_gone_or_excluded(ragward):
    write("docs/skipped.md", "skipped")
    write("docs/t.csv", "id,content\n1,x\n2,y\n")
    ragward("index docs --principal staff")
    write("docs/travel.md", b"\xff")
    write("docs/t.csv", b"id,content\n1,\xff\n")
    Path("docs/hr/leave.txt").unlink()
    assert ragward("index docs --principal boss --exclude skipped.md").status == 1
    assert list(ragward.stored("principals").values()) == [["boss"]] * 5


def test_access_narrows_before_anything_is_embedded(ragward, granted, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    write("docs/a.md", "new")
    monkeypatch.setattr(FakeModel, "embed", interrupt)
    assert ragward("index docs --principal boss").status == 130
    assert ragward.stored("principals") == {"travel.md": ["boss"], "leave.txt": HR}


def test_a_grant_given_during_a_run_reaches_that_runs_new_files(ragward, monkeypatch):
    ragward("index docs --principal staff")
    write("docs/hr/pay.md", "pay")
    embed = FakeModel.embed

    def grant_and_embed(self, texts, purpose):
        monkeypatch.setattr(FakeModel, "embed", embed)
        ragward("index docs/hr --principal hr --exclude pay.md")
        return embed(self, texts, purpose)

    monkeypatch.setattr(FakeModel, "embed", grant_and_embed)
    ragward("index docs --principal staff")
    assert ragward.stored("principals") == {"travel.md": STAFF, "leave.txt": HR, "pay.md": HR}


@pytest.mark.parametrize("target", ["../docs/hr", "../docs/hr/leave.txt", ".private/pay.md"])
def test_links_that_leave_the_named_paths_are_skipped_and_counted(ragward, granted, target):
    write("pub/news.md", "news")
    write("pub/.private/pay.md", "pay")
    Path("pub/shortcut.md").symlink_to(target)
    assert "Skipping 1 link" in ragward("index pub --principal all").err
    assert ragward.stored("principals") == {"travel.md": STAFF, "leave.txt": HR, "news.md": ["all"]}
    assert [Path(each.id).name for each in read_documents("pub", principals=["all"])] == ["news.md"]


def test_a_link_inside_the_named_paths_gives_its_target_no_other_access(ragward, granted):
    Path("docs/a").symlink_to("hr")
    write("docs/hr/pay.md", "pay")
    ragward("index docs --principal staff")
    assert ragward("index docs/a docs/travel.md --principal staff").status == 2  # as `index docs/*` has it
    assert ragward.stored("principals") == {"travel.md": STAFF, "leave.txt": HR, "pay.md": HR}


@pytest.mark.parametrize("copy", ["import", "reindex"])
def test_grants_travel(ragward, granted, copy):
    write("t.csv", "id,content\n1,x\n")
    ragward("index t.csv --principal sales")
    update("docs/travel.md", principals=["boss"])
    ragward("export kb.parquet")
    ragward("import kb.parquet --collection next" if copy == "import" else "reindex next")
    write("docs/hr/pay.md", "pay")
    write("t.csv", "id,content\n1,x\n2,y\n")
    ragward("index docs t.csv --collection next")
    assert ragward.stored("principals", "--collection next") == {
        "travel.md": ["boss"],
        "leave.txt": HR,
        "pay.md": HR,
        "1": ["sales"],
        "2": ["sales"],
    }


def test_an_old_export_does_not_undo_a_newer_grant(ragward, granted):
    ragward("export old.parquet")
    ragward("index docs/hr --principal boss")
    ragward("import old.parquet")
    assert ragward.stored("principals")["leave.txt"] == ["boss"]
    write("docs/hr/pay.md", "pay")
    ragward("index docs")
    assert ragward.stored("principals") == {"travel.md": STAFF, "leave.txt": ["boss"], "pay.md": ["boss"]}


def test_in_a_store_of_format_1_a_document_that_differs_from_its_folder_has_its_own_grant(ragward, folder):
    write("docs/board.md", "board")
    with opened() as rag:  # format 1 keeps no history, and neither does an unnumbered `index`
        for path, principals in (("docs/travel.md", STAFF), ("docs/hr", HR), ("docs/board.md", ["boss"])):
            rag.index("default", read_documents(path, principals=principals))
    notes = {
        f"{folder}/docs": '{"principals":[1,["staff"]]}',
        f"{folder}/docs/hr": '{"principals":[2,["hr"]]}',
    }
    write_notes({key_of(path): note for path, note in notes.items()} | {key_of("counter"): "2"})
    write("docs/hr/pay.md", "pay")
    for principal in ("boss", "all"):
        ragward(f"index docs --principal {principal}")
        expected = {"travel.md": [principal], "board.md": ["boss"], "leave.txt": HR, "pay.md": HR}
        assert ragward.stored("principals") == expected


def test_where_restricted_documents_have_no_grant_new_ones_wait_for_one(ragward):
    write("docs/t.csv", "id,content\n1,x\n")
    with opened() as rag:  # as after an import of format 1
        rag.index("default", read_documents("docs", principals=STAFF, exclude=["hr"]))
        rag.index("default", read_documents("docs/hr", principals=HR))
    for name in ("docs/new.md", "docs/hr/deep/pay.md"):
        write(name, name)
    write("docs/t.csv", "id,content\n1,x\n2,y\n")
    assert len(ragward.json("index docs", status=1)["failures"]) == 3
    failures = ragward.json("index docs --principal staff", status=1)["failures"]
    assert [Path(each["id"]).name for each in failures] == ["pay.md"]
    ragward("index docs/hr --principal hr")
    ragward("index docs --principal all")
    assert ragward.stored("principals") == {
        **dict.fromkeys(["travel.md", "new.md", "1", "2"], ["all"]),  # noqa: RUF024
        "leave.txt": HR,
        "pay.md": HR,
    }


GRANTS = """
"docs" = ["staff"]
"docs/hr" = ["hr"]
"docs/**/secret-*" = ["boss"]
"""


def test_grants_come_from_a_file_and_stay_in_force_without_it(ragward):
    write("grants.toml", GRANTS)
    ragward("index docs --grants grants.toml")
    for name in ("docs/a/Secret-1.md", "docs/secret-plans/b.md", "docs/hr/pay.md"):
        write(name, name)
    ragward("index docs")
    expected = {"travel.md": STAFF, "leave.txt": HR, "pay.md": HR, "Secret-1.md": ["boss"], "b.md": ["boss"]}
    assert ragward.stored("principals") == expected

    write("grants.toml", GRANTS.replace('"docs/hr" = ["hr"]', '"docs/hr/*.md" = ["payroll"]'))
    changes = ragward.json("index docs --grants grants.toml --dry-run")["access"]
    assert [(each["gains"], each["loses"]) for each in changes] == [(STAFF, HR), (["payroll"], HR)]
    ragward("index docs --grants grants.toml")
    assert ragward.stored("principals") == expected | {"leave.txt": STAFF, "pay.md": ["payroll"]}


def test_a_mistyped_path_in_the_file_opens_nothing(ragward):
    write("grants.toml", GRANTS)
    ragward("index docs --grants grants.toml")
    write("grants.toml", GRANTS.replace("docs/hr", "docs/rh"))
    status, _, err = ragward("index docs --grants grants.toml")
    assert (status, "docs/rh" in err, ragward.stored("principals")["leave.txt"]) == (2, True, HR)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("docs = 'staff'", "must be a list"),
        ("docs = []", "principals is empty"),
        ("a.md = ['x']", "double quotes"),
        ("docs = ['a']\n'./docs/' = ['b']", "same path"),
        ("docs staff", "line 1"),
    ],
)
def test_a_faulty_grants_file_is_refused_before_any_write(ragward, text, cause):
    write("grants.toml", text)
    status, _, err = ragward("index docs --grants grants.toml")
    assert (status, cause in err, Path(".ragward").exists()) == (2, True, False)


def test_an_empty_mount_point_is_not_pruned(ragward, granted):
    Path("docs").rename("unmounted")
    Path("docs/lost+found").mkdir(parents=True)
    status, _, err = ragward("index docs --prune")
    assert (status, "--forget" in err, len(ragward.stored("id"))) == (2, True, 2)
    assert ragward.json("index docs --prune --forget docs")["pruned"] == 2


def test_a_bare_mount_point_inside_the_folder_is_not_pruned(ragward, folder, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "ismount", lambda path: path == folder / "docs/hr")
        ragward("index docs")
    Path("docs/hr/leave.txt").unlink()
    write_rows("docs/hr/placeholder.jsonl", {"id": "not mounted"})
    assert (ragward("index docs --prune").status, len(ragward.stored("id"))) == (2, 2)


def test_only_what_is_gone_can_be_forgotten(ragward, granted):
    assert (ragward("index docs --forget docs/hr").status, len(ragward.stored("id"))) == (2, 2)
