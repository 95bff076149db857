"""How a patch holds against sources that catch up, copies, and updates that wait."""

import pytest

import ragward as rw
from ragward.model.access import Access
from ragward.model.patch import Patch, check_selection
from tests.service.test_bulk import doc, stored


def restate(rag, *principals, **fields):
    rag.index("kb", [doc("a", *principals, **fields)])
    return stored(rag)["a"]


@pytest.mark.parametrize("numbers", [[None] * 3, [1, 2, 3], [1, 1, 1]])
def test_a_source_that_has_caught_up_can_take_back_what_a_patch_added(rag, numbers):
    restate(rag, "s", sequence=numbers[0], metadata={"status": "draft"})
    rag.patch("kb", ids=["a"], add_principals=["guest"], set_metadata={"status": "live"})
    restate(rag, "s", "guest", sequence=numbers[1], metadata={"status": "live"})
    assert restate(rag, "s", sequence=numbers[2], metadata={"status": "draft"}) == ["s"]
    assert stored(rag, "metadata") == {"a": {"status": "draft"}}


def test_a_source_that_has_caught_up_in_part_can_take_it_back_too(rag):
    restate(rag, "s", "eve")
    rag.patch("kb", ids=["a"], add_principals=["guest"], remove_principals=["eve"])
    assert restate(rag, "s", "eve", "guest") == ["guest", "s"]
    assert restate(rag, "s", "eve") == ["s"]


@pytest.mark.parametrize(("numbers", "readers"), [([None] * 3, [rw.NOBODY]), ([1, 2, 3], ["old"])])
def test_a_return_to_the_name_before_a_renaming_shuts_out_the_new_one(rag, numbers, readers):
    restate(rag, "old", sequence=numbers[0])
    rag.rename_principal("kb", "old", "new")
    rag.rename_principal("kb", "old", "old")
    restate(rag, "new", sequence=numbers[1])
    assert restate(rag, "old", sequence=numbers[2]) == readers


@pytest.mark.parametrize(
    ("first", "renamings", "stated", "denied"),
    [
        ("a", ["ab"], "ab", ["a", "b"]),
        ("ac", ["ab", "ca"], "acx", ["a", "b", "c", "x"]),
        ("a", ["ab", "ba"], "ax", ["a", "x"]),
        ("ac", ["ab", "ca", "ad"], "ax", ["a", "b", "d", "ragward:anyone", "x"]),
    ],
)
def test_a_denied_name_stays_beside_its_heir(rag, first, renamings, stated, denied):
    restate(rag, "s", deny=list(first))
    for old, new in renamings:
        rag.rename_principal("kb", old, new)
    restate(rag, "s", deny=list(stated))
    assert stored(rag, "deny") == {"a": denied}


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_removed_group_does_not_return_under_its_new_name(rag, is_deleted):
    restate(rag, "s", "eng", require=[["eng", "s"]])
    rag.patch("kb", ids=["a"], remove_principals=["eng"])
    rag.delete("kb", ["a"] * is_deleted)
    assert rag.rename_principal("kb", "eng", "dev") == rw.PatchReport()
    assert restate(rag, "s", "dev", require=[["dev", "s"]]) == ["s"]
    assert stored(rag, "require") == {"a": [["s"]]}


@pytest.mark.parametrize("number", [None, 1])
@pytest.mark.parametrize("is_source_patched", [False, True])
def test_a_repeated_copy_undoes_no_patch_in_its_target(rag, number, is_source_patched):
    restate(rag, "s", "u7", "x", "y", "z", deny=["temps"], access_sequence=number)
    rag.reindex("kb", "copy")
    rag.patch("copy", holding="u7", remove_principals=["u7"])
    rag.rename_principal("copy", "temps", "contractors")
    for name in "vw":  # so that the source counts more revisions than the copy
        rag.update("kb", ["a"], principals=["s", "u7", name])
    rag.update("kb", ["a"], principals=["s", "u7", "x", "y", "z"])
    for left in ("yz", "z", ""):
        if is_source_patched:
            rag.patch("kb", ids=["a"], remove_principals=sorted(set("xyz") - set(left)))
        else:
            restate(rag, "s", "u7", *left, deny=["temps", f"not {left}"])
        rag.reindex("kb", "copy")
        assert stored(rag, collection="copy") == {"a": ["s", *left]}
        assert "contractors" in stored(rag, "deny", "copy")["a"]
    rag.rename_principal("kb", "u7", "u8")
    rag.reindex("kb", "copy")
    assert stored(rag, collection="copy") == {"a": ["s"]}
    restate(rag, "u8", access_sequence=2)
    rag.reindex("kb", "copy")
    assert stored(rag, collection="copy") == {"a": ["u8"]}


def test_a_repeated_copy_undoes_no_update_in_its_target_and_still_revokes(rag):
    restate(rag, "s", "t", "u7")
    rag.reindex("kb", "copy")
    rag.update("copy", ["a"], principals=["s", "t"])
    for stated, readers in [("stx", ["s", "t"]), ("sty", ["s", "t"]), ("s", ["s"]), ("x", [rw.NOBODY])]:
        restate(rag, "u7", *stated)
        rag.reindex("kb", "copy")
        assert stored(rag, collection="copy") == {"a": readers}


def test_an_update_that_waits_is_patched(rag):
    rag.index("kb", [doc("other", "s")])
    rag.update("kb", ["a"], principals=["s", "u7"], deny=["temps"], access_sequence=5)
    rag.patch("kb", holding="s", remove_principals=["s"], dry_run=True)
    rag.rename_principal("kb", "temps", "contractors")
    rag.patch("kb", holding="u7", remove_principals=["u7"])
    assert restate(rag, "s", deny=["contractors"], access_sequence=4) == ["s"]
    assert stored(rag, "deny")["a"] == ["contractors"]


def test_compact_leaves_no_heir_and_nothing_that_waited(tmp_path, embedder):
    def files_with(name):
        rag.compact("kb")
        return [path for path in tmp_path.rglob("*") if path.is_file() and name in path.read_bytes()]

    with rw.connect(tmp_path / "kb", embedder=embedder) as rag, rw.context("acme"):
        rag.index("kb", [doc("b", "s", "old", deny=["old"])])
        rag.patch("kb", holding="old", add_principals=["heiress"], remove_principals=["old"])
        rag.update("kb", ["a"], principals=["s", "waiter"], access_sequence=5)
        restate(rag, "s", access_sequence=4)
        assert files_with(b"heiress")
        assert files_with(b"waiter")
        rag.update("kb", ["a", "b"], principals=["s"], deny=[])
        assert files_with(b"heiress") == files_with(b"waiter") == []


def test_a_patch_selects_by_both_its_conditions_and_its_principal():
    patch = Patch(options=rw.Options(), conditions=check_selection({"k": 1}, 100), holding="s")
    accesses = [(("s",), '{"k":1}'), (("s",), '{"k":2}'), (("t",), '{"k":1}')]
    assert [patch.selects(Access(*each, None)) for each in accesses] == [True, False, False]


@pytest.fixture(params=["reindex", "import"])
def copy(request, rag, tmp_path):
    def copy():
        if request.param == "reindex":
            return rag.reindex("kb", "copy")
        rag.export_parquet("kb", tmp_path / "kb.parquet")
        return rag.import_parquet("copy", tmp_path / "kb.parquet")

    return copy


@pytest.mark.parametrize("number", [None, 1])
@pytest.mark.parametrize(("ours", "theirs"), [(1, 3), (2, 2), (3, 1)])
def test_where_both_sides_had_updates_a_copy_undoes_those_of_neither(rag, copy, number, ours, theirs):
    restate(rag, "s", "t", "u", deny=[], access_sequence=number)
    copy()
    for name, count, kept in (("kb", ours, "t"), ("copy", theirs, "u")):
        for step in reversed(range(count)):
            rag.update(name, ["a"], principals=["s", kept, *"xyz"[:step]], deny=[name, *"xyz"[:step]])
    for _ in range(2):
        assert copy().stale == 1
        assert (stored(rag, collection="copy"), stored(rag, "deny", "copy")) == (
            {"a": ["s"]},
            {"a": ["copy", "kb"]},
        )


def test_a_copy_does_not_restore_a_deleted_document_over_an_update_that_it_has_not_seen(rag, copy):
    restate(rag, "s", "eve")
    copy()
    rag.update("copy", ["a"], principals=["s"])
    rag.delete("copy", ["a"])
    for name in "xy":
        rag.update("kb", ["a"], principals=["s", "eve", name])
    copy()
    assert stored(rag, collection="copy") == {"a": [rw.NOBODY]}


def test_a_copy_follows_the_updates_of_its_source_while_it_has_none_of_its_own(rag, copy):
    restate(rag, "s")
    for readers in (["t"], ["t", "u"], ["v"]):
        rag.update("kb", ["a"], principals=["x"])
        rag.update("kb", ["a"], principals=readers)
        assert (copy().stale, stored(rag, collection="copy")) == (0, {"a": readers})


@pytest.mark.parametrize(
    ("selection", "metadata", "readers"),
    [
        ({"ids": ["a"]}, None, ["guest", "s"]),
        ({"where": {"k": 1}}, {"k": 1}, ["guest", "s"]),
        ({"where": {"k": 1}}, {"k": 2}, ["eve", "s"]),
        ({"where": {"k": 1}}, None, ["s"]),
        ({"where": {"k": {"$ne": 1}}}, None, ["s"]),
    ],
)
def test_a_patch_by_ids_or_where_reaches_an_update_that_waits(rag, selection, metadata, readers):
    rag.index("kb", [doc("other", "s", metadata={"k": 1})])
    rag.update("kb", ["a"], principals=["s", "eve"], metadata=metadata, access_sequence=5)
    rag.patch("kb", **selection, remove_principals=["s"], dry_run=True)
    rag.patch("kb", **selection, add_principals=["guest"], remove_principals=["eve"])
    assert restate(rag, "s", metadata={"k": 1}, access_sequence=4) == readers


@pytest.mark.parametrize(("number", "readers"), [(None, ["s"]), (1, [rw.NOBODY])])
def test_a_removal_by_id_holds_when_a_deleted_document_returns(rag, number, readers):
    restate(rag, "s", "eve", access_sequence=number)
    rag.delete("kb", ["a"])
    assert rag.patch("kb", ids=["a"], remove_principals=["eve"]) == rw.PatchReport(missing=1)
    assert restate(rag, "s", "eve", access_sequence=number) == readers


@pytest.mark.parametrize("number", [None, 1])
def test_a_removal_in_the_source_reaches_a_copy_that_has_had_more_patches(rag, copy, number):
    restate(rag, "s", "x", "y", "z", access_sequence=number)
    copy()
    for collection, name in [("copy", "x"), ("copy", "y"), ("kb", "z")]:
        rag.patch(collection, ids=["a"], remove_principals=[name])
    copy()
    assert stored(rag, collection="copy") == {"a": ["s"]}
