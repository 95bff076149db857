"""The commands `tenants`, `usage`, `erase-tenant`, `drop`, `alias`, `aliases` and `backup`."""

import pytest

from tests.cli.conftest import write

USAGE = {"default": {"documents": 1, "chunks": 1, "bytes": 9}}


@pytest.fixture(autouse=True)
def _indexed(ragward):
    write("note.txt", "One note.")
    for tenant in "acme", "globex":
        ragward.json(f"index note.txt --tenant {tenant}")


def test_tenants_are_listed_and_measured(ragward):
    assert ragward("tenants").out == "acme\nglobex\n"
    assert ragward.json("tenants") == {"names": ["acme", "globex"], "unnamed": 0}
    assert ragward.json("usage --tenant acme") == USAGE
    assert "1 document, 1 chunk, 9 bytes" in ragward("usage --tenant acme").out
    assert "Nothing is stored for tenant 'amce'" in ragward("usage --tenant amce").out


def test_a_name_cannot_forge_a_line_of_the_list(ragward):
    ragward.json("index note.txt --tenant", "a\nb\x1b[2J")
    listed = ragward("tenants").out
    assert (len(listed.splitlines()), "\x1b" in listed) == (3, False)


def test_erasing_a_tenant_takes_its_right_name_and_a_yes(ragward):
    assert ragward("erase-tenant --tenant acme").status == 2
    assert ragward("erase-tenant --tenant amce --yes").status == 2
    assert ragward.json("erase-tenant --tenant acme --yes") == {"erased": USAGE, "remaining": []}
    assert ragward("tenants").out == "globex\n"


def test_a_drop_takes_its_right_name_and_a_yes(ragward):
    assert ragward("drop default").status == 2
    assert ragward("drop defualt --yes").status == 2
    assert ragward.json("drop default --yes") == {"dropped": "default", "remaining": []}
    assert ragward.json("tenants")["names"] == []


def test_an_alias_is_switched_listed_and_removed(ragward):
    ragward.json("reindex second --tenant acme")
    assert ragward("alias default").status == 2
    assert ragward("alias default secnod").status == 2
    report = ragward.json("alias default second")
    assert report == {"previous": "default", "copied": 1, "updated": 0, "deleted": 0}
    assert ragward.json("aliases") == {"default": "second"}
    ragward.json("drop default --yes")

    write("later.txt", "A later note.")
    ragward.json("index later.txt --tenant globex")
    assert ragward.json("usage --tenant globex")["second"]["documents"] == 2
    assert "later.txt" in ragward("search later --tenant globex").out
    assert ragward("info --tenant globex").status == 0
    assert "now stands for nothing" in ragward("alias default --remove").out
    assert ragward("aliases").out == "There are no aliases.\n"


def test_a_mistyped_name_cannot_pass_for_a_switch(ragward):
    ragward.json("reindex second --tenant acme")
    assert "is not in use" in ragward("alias defualt second").err
    assert "is in use" in ragward("alias default second --new").err
    assert ragward.json("alias live second --new")["previous"] is None
    assert ragward.json("aliases") == {"live": "second"}


@pytest.mark.parametrize("command", ["drop default --yes", "backup copy", "alias live default --new"])
def test_a_command_for_all_tenants_cannot_seem_to_be_for_one(ragward, command):
    assert ragward(f"{command} --tenant acme").status == 2
    assert (ragward.json("usage --tenant globex"), ragward.json("aliases")) == (USAGE, {})


def test_a_backup_opens_as_a_store(ragward):
    assert ragward.json("backup copy")["segments"] == 2
    assert ragward("backup copy").status == 2
    assert ragward("tenants --store copy").out == "acme\nglobex\n"
