"""An older copy of a collection undoes nothing that a sync has done since."""

import pytest

from tests.cli.conftest import move, opened, write
from tests.cli.returning import HR, NIGHTLY, PAY, access, grant, prune


@pytest.fixture(autouse=True)
def _granted(ragward, folder):
    grant(ragward)


def restore(ragward, by):
    if by == "command":
        return ragward.json("import old.parquet")["stale"]
    with opened() as rag:
        return rag.import_parquet("default", "old.parquet").stale


@pytest.mark.parametrize("by", ["command", "method"])
@pytest.mark.parametrize("how", ["moved", "pruned first", "name taken", "edited afterwards"])
def test_an_old_export_does_not_bring_a_moved_file_back(ragward, by, how):
    ragward("export old.parquet")
    prune(ragward, "docs/travel.md") if how == "pruned first" else move("docs/travel.md", "away")
    move("away", "docs/hr/travel.md")
    if how == "name taken":
        write("docs/travel.md", "next year's")
    ragward.json(NIGHTLY)
    if how == "edited afterwards":
        write("docs/hr/travel.md", "no receipts")
        ragward.json(NIGHTLY)
    before = access(ragward)
    assert [restore(ragward, by) for _ in range(2)] == [1, 1]
    assert (access(ragward), ragward.found("receipts", "--principal staff")) == (before, [])


@pytest.mark.parametrize("what", ["table", "pruned table", "row"])
def test_an_old_export_does_not_put_rows_back_under_their_old_grant(ragward, what):
    write("docs/pay.csv", PAY)
    ragward(NIGHTLY)
    ragward("export old.parquet")
    if what == "row":
        write("docs/pay.csv", "id,content\n2,Bob earns 80\n")
        write("docs/hr/pay.csv", "id,content\n1,Ann earns 90\n")
    else:
        prune(ragward, "docs/pay.csv") if what == "pruned table" else move("docs/pay.csv", "away")
        move("away", "docs/hr/pay.csv")
    ragward.json(NIGHTLY)
    restore(ragward, "command")
    assert access(ragward)["1"] == HR


def test_reindexing_again_from_the_old_collection_does_not_bring_a_moved_file_back(ragward):
    ragward("reindex new")
    move("docs/travel.md", "docs/hr/travel.md")
    ragward.json(f"{NIGHTLY} --collection new")
    ragward("reindex new")
    assert ragward.found("receipts", "--principal staff --collection new") == []
    assert ragward.found("receipts", "--principal hr --collection new") == ["travel.md"]


def test_a_newer_export_brings_the_file_that_took_a_moved_one_s_name(ragward):
    move("docs/travel.md", "docs/hr/travel.md")
    for text in ("first", "second"):
        write("docs/travel.md", text)
        ragward.json(NIGHTLY)
        ragward("export new.parquet")
        ragward.json("import new.parquet --store copy")
        assert ragward.found(text, "--principal staff --store copy") == ["travel.md"]


def test_the_method_restores_no_file_under_a_grant_that_has_changed_since(ragward):
    ragward("export old.parquet")
    prune(ragward, "docs/hr/review.md")
    ragward("index docs/hr --principal board")
    restore(ragward, "method")
    assert ragward.found("bonus", "--principal hr") == []
    ragward.json("index docs")
    assert access(ragward)["docs/hr/review.md"] == ["board"]
