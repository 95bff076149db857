"""Several collections, and shared ones, on the command line."""

import pytest

import ragward as rw
from tests.cli.conftest import write

HELD = f"--principal {rw.TENANT} --principal {rw.PUBLIC}"
BOTH = f"--collection help --collection default {HELD}"


@pytest.fixture(autouse=True)
def _indexed(ragward):
    assert ragward("index docs").status == 0
    for name, principal in {"open": rw.PUBLIC, "internal": rw.TENANT, "pro": "plan:pro"}.items():
        write(f"help/{name}.md", f"How to claim: {name}.")
        assert (
            ragward(f"index help/{name}.md --tenant vendor --collection help --principal {principal}").status
            == 0
        )


def test_a_search_takes_several_collections_and_shares_by_flag_variable_or_file(ragward, monkeypatch):
    assert ragward.found("claim", BOTH) == ["travel.md"]
    assert ragward.found("claim", f"{BOTH} --shared help=vendor") == ["open.md", "travel.md"]
    write("ragward.toml", 'shared = ["help=vendor"]\nshared_principals = ["plan:pro"]')
    assert ragward.found("claim", f"{BOTH} --principal plan:pro") == ["open.md", "pro.md", "travel.md"]
    assert ragward.found("claim", f"--collection help {HELD} --id help/open.md") == ["open.md"]
    assert ". help: open.md, line 1" in ragward(f"search claim {BOTH}").out
    monkeypatch.setenv("RAGWARD_SHARED", "faq=vendor, help=other")
    assert ragward.found("claim", BOTH) == ["travel.md"]


def test_a_bad_share_or_a_missing_collection_is_bad_input(ragward):
    for flags in (
        "--shared help",
        "--shared =a",
        "--shared help=a --shared help=b",
        f"{BOTH} --collection no",
    ):
        assert ragward(f"search claim {flags}").status == 2


def test_other_commands_refuse_a_guest(ragward):
    write("ragward.toml", 'shared = ["help=vendor"]')
    assert ragward("export ours.parquet").status == 0
    for line in (
        *("index docs", "index docs --dry-run", "update a --principal b", "delete a", "list", "facets k"),
        *("export theirs.parquet", "import ours.parquet", "reindex copy", "compact", "erase --yes"),
    ):
        ending = ragward(f"{line} --collection help")
        assert (ending.status, "shared by another tenant" in ending.err) == (2, True), line
    assert ragward("info --collection help").status == 0
    assert len(ragward.stored("id", "--tenant vendor --collection help")) == 3
