"""A move is recognised, and a granted path that vanishes opens nothing."""

import shutil
from pathlib import Path

import pytest

import ragward as rw
from ragward.stores.embedded.store import EmbeddedStore
from tests.cli.conftest import FakeModel, move, update, write

STAFF, HR = ["staff"], ["hr"]


@pytest.fixture(autouse=True)
def granted(ragward, folder):
    write("docs/hr/deep/pay.md", "pay bands for all our grades")
    ragward("index docs/hr --principal hr")
    ragward("index docs --principal staff")


def access(ragward):
    documents = ragward.json("list")["documents"]
    return {each["id"].removeprefix(f"{Path.cwd()}/"): each["principals"] for each in documents}


@pytest.mark.parametrize("flags", ["", "--principal staff --prune"])
def test_a_renamed_folder_keeps_its_grant_and_embeds_nothing(ragward, flags):
    move("docs/hr", "docs/people")
    assert len(ragward.json(f"index docs {flags} --dry-run")["move"]) == 2
    result = ragward.json(f"index docs {flags}")
    assert (result["embedded"], result["moved"], result["pruned"]) == (0, 2, 0)
    for name in ("docs/people/new.md", "docs/news.md"):
        write(name, name)
    ragward.json(f"index docs {flags}")
    assert access(ragward) == {
        **{f"docs/people/{name}": HR for name in ("leave.txt", "deep/pay.md", "new.md")},
        "docs/travel.md": STAFF,
        "docs/news.md": STAFF,
    }
    ragward("index docs/people --principal boss")
    assert access(ragward)["docs/people/leave.txt"] == ["boss"]


def test_files_that_are_edited_or_added_in_a_renamed_folder_stay_restricted(ragward):
    update("docs/hr/leave.txt", principals=["boss"])
    move("docs/hr", "docs/people")
    write("docs/people/leave.txt", "edited")
    write("docs/people/new.md", "new")
    ragward.json("index docs --principal staff")
    assert access(ragward) == {
        "docs/people/leave.txt": ["boss"],
        "docs/people/new.md": HR,
        "docs/people/deep/pay.md": HR,
        "docs/travel.md": STAFF,
    }


def test_a_renamed_root_takes_its_grants_along(ragward):
    move("docs", "drive")
    assert ragward.json("index drive")["embedded"] == 0
    assert access(ragward) == {"drive/hr/deep/pay.md": HR, "drive/hr/leave.txt": HR, "drive/travel.md": STAFF}


@pytest.mark.parametrize("how", ["named", "update", "numbered update"])
def test_a_renamed_file_keeps_its_own_grant_and_embeds_nothing(ragward, how):
    write("docs/plan.txt", "no heading, so the title is the name")
    ragward("index docs/plan.txt --principal boss" if how == "named" else "index docs")
    if how != "named":
        update("docs/plan.txt", principals=["boss"], access_sequence=3 if how == "numbered update" else None)
    for old, new in (("plan", "merger"), ("merger", "plan")):
        move(f"docs/{old}.txt", f"docs/{new}.txt")
        assert ragward.json("index docs --principal staff")["embedded"] == 0
        assert (access(ragward)[f"docs/{new}.txt"], ragward.stored("title")[f"{new}.txt"]) == (["boss"], new)
        assert f"docs/{old}.txt" not in access(ragward)
    ragward("export kb.parquet")
    assert ragward.json("import kb.parquet --store copy")["indexed"] == 4


def test_a_file_in_another_encoding_is_recognised(ragward):
    write("docs/old.txt", "Zażółć".encode("cp1250"))
    ragward("index docs/old.txt --encoding cp1250 --principal boss")
    move("docs/old.txt", "docs/older.txt")
    ragward.json("index docs")
    assert ragward.found("zażółć", "--principal boss") == ["older.txt"]


@pytest.mark.parametrize("root", ["docs", "docs/hr"])
def test_a_public_file_that_moves_into_a_granted_folder_takes_its_grant(ragward, root):
    move("docs/travel.md", "docs/hr/travel.md")
    ragward.json(f"index {root}")
    assert access(ragward) == dict.fromkeys(
        ["docs/hr/deep/pay.md", "docs/hr/leave.txt", "docs/hr/travel.md"], HR
    )


@pytest.mark.parametrize(("old", "new"), [("hr/deep/pay.md", "pay.md"), ("hr/deep", "deep")])
def test_what_leaves_a_granted_folder_keeps_its_access_and_is_named(ragward, old, new):
    move(f"docs/{old}", f"docs/{new}")
    assert f"docs/{new}: hr" in ragward("index docs --principal staff").err
    assert ragward.found("bands", "--principal hr") == ["pay.md"]
    ragward(f"index docs/{new} --principal staff")
    assert ragward.found("bands", "--principal staff") == ["pay.md"]


def test_a_file_that_is_renamed_while_its_folder_narrows_is_narrowed(ragward):
    move("docs/travel.md", "docs/trips.md")
    ragward("index docs --principal boss")
    assert access(ragward)["docs/trips.md"] == ["boss"]


def test_restricted_text_that_replaces_a_public_file_stays_restricted(ragward):
    move("docs/hr/deep/pay.md", "docs/travel.md")
    ragward.json("index docs")
    assert access(ragward) == {"docs/travel.md": HR, "docs/hr/leave.txt": HR}


def test_a_restricted_file_that_is_set_aside_for_a_new_one_stays_restricted(ragward):
    update("docs/travel.md", principals=["boss"])
    move("docs/travel.md", "docs/travel-old.md")
    write("docs/travel.md", "next year's")
    ragward.json("index docs")
    assert access(ragward)["docs/travel.md"] == access(ragward)["docs/travel-old.md"] == ["boss"]


def test_a_folder_that_was_pruned_and_returns_elsewhere_stays_restricted(ragward):
    move("docs/hr", "away")
    assert ragward.json("index docs --prune")["pruned"] == 2
    move("away", "docs/people")
    write("docs/news.md", "news")
    ragward.json("index docs --prune")
    assert ragward.found("bands leave news", "--principal staff") == ["news.md"]
    assert ragward.found("bands leave news", "--principal hr") == ["leave.txt", "pay.md"]


@pytest.mark.parametrize("flags", ["", "--principal staff --prune"])
@pytest.mark.parametrize("vanished", ["docs/hr", "docs/travel.md"])
def test_new_files_are_refused_while_a_granted_path_has_vanished(ragward, flags, vanished):
    update("docs/travel.md", principals=["boss"])
    shutil.rmtree(vanished) if Path(vanished).is_dir() else Path(vanished).unlink()
    write("docs/people/edited.md", "moved and edited")
    write("docs/t.csv", "id,content\n1,moved and edited\n")
    for _ in range(2):
        failures = ragward.json(f"index docs {flags}", status=1)["failures"]
        assert [f"--forget {Path.cwd()}/{vanished}" in each["error"] for each in failures] == [True, True]
        assert len(access(ragward)) == 3
    ragward.json("index docs/people --principal hr")
    assert ragward.json(f"index docs {flags} --forget {vanished}")["pruned"] > 0
    assert (access(ragward)["docs/people/edited.md"], access(ragward)["1"]) == (HR, STAFF)


def test_a_move_that_is_killed_before_the_old_id_goes_is_finished_by_the_next_run(ragward, monkeypatch):
    def fail(*_):
        raise rw.StoreError("killed")

    move("docs/travel.md", "docs/hr/travel.md")
    with monkeypatch.context() as patch:
        patch.setattr(EmbeddedStore, "delete", fail)
        assert ragward("index docs").status == 1
    assert ragward.json("index docs")["moved"] == 1
    assert ragward.found("claim", "--principal staff") == []


def test_a_revocation_during_a_move_follows_the_file(ragward, monkeypatch):
    move("docs/travel.md", "docs/trips.md")
    write("docs/a.md", "something to embed")
    embed = FakeModel.embed

    def revoke_and_embed(self, texts, purpose):
        update("docs/travel.md", principals=["boss"])
        return embed(self, texts, purpose)

    monkeypatch.setattr(FakeModel, "embed", revoke_and_embed)
    ragward.json("index docs")
    assert access(ragward)["docs/trips.md"] == ["boss"]


def test_a_copy_of_a_file_that_only_another_machine_has_removes_nothing(ragward):
    write("share/a.md", "common text")
    write("share/b.md", "only there")
    ragward("index share --principal staff")
    shutil.rmtree("share")
    write("docs/a.md", "common text")
    ragward.json("index docs")
    assert {"share/a.md", "share/b.md", "docs/a.md"} <= access(ragward).keys()


@pytest.mark.parametrize("new", ["docs/salaries.csv", "docs/people/pay.csv"])
def test_a_renamed_table_keeps_its_grant_and_its_rows(ragward, new):
    write("docs/pay.csv", "id,content\n1,x\n2,y\n")
    ragward("index docs/pay.csv --principal boss")
    Path("docs/pay.csv").unlink()
    write(new, "id,content\n1,x\n3,z\n")
    result = ragward.json("index docs --principal staff --prune")
    assert (result["embedded"], result["moved"], result["pruned"]) == (1, 1, 1)
    assert (access(ragward)["1"], access(ragward)["3"]) == (["boss"], ["boss"])


def test_a_public_table_that_moves_into_a_granted_folder_takes_its_grant(ragward):
    write("docs/t.csv", "id,content\n1,x\n")
    ragward("index docs")
    move("docs/t.csv", "docs/hr/t.csv")
    ragward.json("index docs")
    assert access(ragward)["1"] == HR


@pytest.mark.parametrize("line", ["docs/board-1.md", "docs/**/board-*"])
def test_a_file_that_a_grants_file_restricts_stays_restricted_under_another_name(ragward, line):
    write("docs/board-1.md", "merger")
    write("grants.toml", f'"{line}" = ["board"]\n')
    ragward("index docs --grants grants.toml")
    move("docs/board-1.md", "docs/minutes.md")
    ragward("index docs --grants grants.toml")
    assert access(ragward)["docs/minutes.md"] == ["board"]


def test_a_pruned_public_file_that_turns_up_in_a_granted_folder_takes_its_grant(ragward):
    write("docs/site/prices.md", "prices")
    ragward("index docs/site --principal ragward:public")
    for old, new in [("docs/site/prices.md", "prices.md"), ("prices.md", "docs/hr/prices.md")]:
        move(old, new)
        ragward("index docs --prune")
    assert access(ragward)["docs/hr/prices.md"] == HR


def test_a_pruned_file_does_not_return_with_a_grant_that_was_narrowed_meanwhile(ragward):
    ragward("index docs/hr --principal hr --principal bob")
    move("docs/hr/leave.txt", "leave.txt")
    ragward("index docs --prune")
    ragward("index docs/hr --principal hr")
    move("leave.txt", "docs/hr/leave.txt")
    ragward("index docs --prune")
    assert access(ragward)["docs/hr/leave.txt"] == HR


def test_a_file_that_is_pruned_from_one_root_stays_restricted_in_another(ragward):
    write("misc/menu.md", "soup")
    ragward("index misc")
    move("docs/hr/leave.txt", "misc/leave.txt")
    ragward("index docs --prune")
    ragward("index misc --prune")
    assert access(ragward)["misc/leave.txt"] == HR


def test_an_emptied_folder_does_not_take_its_grant_into_a_granted_one(ragward):
    write("inbox/complaint.md", "complaint")
    ragward("index inbox --principal staff")
    move("inbox/complaint.md", "docs/hr/case/complaint.md")
    write("docs/hr/case/verdict.md", "verdict")
    ragward("index docs/hr")
    assert access(ragward)["docs/hr/case/verdict.md"] == HR


def test_an_inner_grant_moves_with_its_parent_though_all_its_files_were_edited(ragward):
    ragward("index docs/hr/deep --principal board")
    move("docs/hr", "docs/people")
    write("docs/people/deep/pay.md", "new pay bands")
    write("docs/people/deep/bonus.md", "bonus")
    ragward("index docs --principal staff --prune")
    assert [access(ragward)[f"docs/people/deep/{name}.md"] for name in ("pay", "bonus")] == [["board"]] * 2


def test_a_folder_that_is_set_aside_for_a_new_one_stays_restricted(ragward):
    move("docs/hr", "docs/hr-2025")
    write("docs/hr/leave.txt", "Annual leave is 28 days.")
    write("docs/hr-2025/late.md", "late note")
    ragward("index docs --principal staff --prune")
    assert [id for id, principals in access(ragward).items() if principals != HR] == ["docs/travel.md"]


def test_a_move_onto_a_public_file_stays_restricted_after_an_interrupted_run(ragward, monkeypatch):
    def fail(*_, **__):
        raise rw.EmbedderError("the model is down")

    move("docs/hr/leave.txt", "docs/travel.md")
    write("docs/new.md", "news")
    with monkeypatch.context() as patch:
        patch.setattr(FakeModel, "embed", fail)
        assert ragward("index docs --prune").status == 1
    ragward("index docs --prune")
    assert access(ragward)["docs/travel.md"] == HR


def test_an_import_gives_a_file_the_grant_that_its_folder_has_now(ragward):
    ragward("export backup.parquet")
    Path("docs/travel.md").unlink()
    ragward("index docs --prune")
    ragward("index docs --principal board")
    ragward("import backup.parquet")
    assert access(ragward)["docs/travel.md"] == ["board"]
