"""A renaming belongs to the tenant's collection, and holds for whatever is written later."""

from dataclasses import replace

import pytest

import ragward as rw
from ragward.stores.memory import MemoryStore
from ragward.testing import FakeEmbedder
from tests.released.adapter import SqliteStore
from tests.service.test_bulk import doc, stored


@pytest.fixture
def rag():
    """The store contract runs a renaming in every store."""
    with rw.connect(":memory:", embedder=FakeEmbedder()) as rag, rw.context("acme"):
        rag.index("kb", [])
        yield rag


def rename(rag, *pairs, collection="kb"):
    for old, new in pairs:
        rag.rename_principal(collection, old, new)


def access(rag, id="n", collection="kb"):
    return tuple(stored(rag, field, collection)[id] for field in ("principals", "require", "deny"))


@pytest.mark.parametrize("numbers", [{}, {"sequence": 3}, {"sequence": 3, "access_sequence": 3}])
def test_a_new_document_and_its_retries_take_the_renamings(rag, numbers, caplog):
    rename(rag, "ab", "bc")
    new = doc("n", "a", "s", require=[["a", "x"]], deny=["a"], **numbers)
    for each in (new, new, replace(new, content="edit")):
        rag.index("kb", [each])
        assert access(rag) == (["c", "s"], [["c", "x"]], ["a", "c"])
    assert "'a' was renamed to 'c'" in caplog.text
    rag.tenant("other").index("kb", [new])
    assert access(rag.tenant("other")) == (["a", "s"], [["a", "x"]], ["a"])


@pytest.mark.parametrize("number", [None, 2])
@pytest.mark.parametrize("how", ["index", "update", "update of a deleted one"])
def test_a_document_that_gains_the_old_name_later_takes_the_renaming(rag, how, number):
    rag.index("kb", [first := doc("n", "s")])
    rename(rag, "ab")
    if how == "index":
        rag.index("kb", [replace(first, deny=["a"], access_sequence=number)])
    else:
        rag.delete("kb", ["n"] * ("deleted" in how))
        rag.update("kb", ["n"], deny=["a"], access_sequence=number)
        rag.index("kb", [first])
    assert access(rag) == (["s"], None, ["a", "b"])


def test_a_retry_with_the_old_name_still_undoes_no_update(rag):
    rag.index("kb", [first := doc("n", "a", "s", deny=["x"])])
    rag.update("kb", ["n"], principals=["s"], deny=["eve"])
    rename(rag, "ab", "xy")
    rag.index("kb", [first])
    assert access(rag) == (["s"], None, ["eve", "x", "y"])


def test_a_name_that_was_given_out_again_admits_nobody_new_until_it_is_released(rag, caplog):
    rag.index("kb", [doc("both", "a", "c"), doc("one", "c"), doc("none", "s")])
    rename(rag, "ab", "ca")
    stale = [doc("both", "a"), doc("none", "s", "a"), doc("n", "a", "s", require=[["a"]], deny=["a"])]
    rag.index("kb", [*stale, doc("one", "a", "s")])
    assert stored(rag) == {"both": [rw.NOBODY], "none": ["s"], "n": ["s"], "one": ["a", "s"]}
    assert access(rag) == (["s"], [[rw.NOBODY]], ["a", "b"])
    assert "'a' may mean 'a' or 'b'" in caplog.text
    assert rag.rename_principal("kb", "a", "a") == rw.PatchReport()
    rag.index("kb", stale)
    assert (stored(rag)["both"], access(rag)) == (["a"], (["a", "s"], [["a"]], ["a"]))


def test_renaming_back_frees_the_name_and_a_dry_run_retires_none(rag):
    rename(rag, "ab", "ba")
    rag.rename_principal("kb", "s", "t", dry_run=True)
    rag.index("kb", [doc("n", "a", "s"), doc("m", "b")])
    assert stored(rag) == {"n": ["a", "s"], "m": ["a"]}


@pytest.mark.parametrize(
    "edit",
    [{"holding": "a", "add_principals": ["x"]}, {"remove_principals": ["a"]}, {"add_principals": ["a"]}],
)
def test_a_patch_that_has_the_old_name_is_refused(rag, edit):
    rename(rag, "ab")
    with pytest.raises(rw.InvalidInputError, match=r"'a' was renamed to 'b'.*revoke.*name 'b'"):
        rag.patch("kb", **edit, ids=None if "holding" in edit else ["n"])


@pytest.mark.parametrize("how", ["reindex", "import"])
def test_renamings_travel_with_a_copy_and_reach_one_that_lacks_them(rag, tmp_path, how):
    rag.index("kb", [doc("n", "c", deny=["x"])])
    rag.update("kb", ["late"], deny=["x"], access_sequence=5)
    rename(rag, "ab", "ca")
    rag.index("copy", [])
    rename(rag, "xy", collection="copy")
    rag.export_parquet("kb", path := tmp_path / "kb.parquet")
    rag.reindex("kb", "copy") if how == "reindex" else rag.import_parquet("copy", path)
    rag.index("copy", [doc("late", "c")])
    assert access(rag, collection="copy") == access(rag, "late", "copy") == (["a"], None, ["x", "y"])


def test_another_tenants_renaming_never_reaches_a_tenants_own_documents_unasked(rag, tmp_path):
    rag.index("kb", [doc("template", "admins")])
    rename(rag, ("admins", "staff"))
    rag.export_parquet("kb", path := tmp_path / "kb.parquet")
    (other := rag.tenant("other")).index("kb", [own := doc("own", "admins")])
    with pytest.raises(rw.InvalidInputError, match="its tenant renamed 'admins' to 'staff'"):
        other.import_parquet("kb", path, from_tenant="acme")
    other.index("kb", [own])
    assert stored(other) == {"own": ["admins"]}

    assert [other.import_parquet("new", path, from_tenant="acme").indexed for _ in range(2)] == [1, 0]
    rename(other, ("admins", "staff"))
    other.import_parquet("kb", path, from_tenant="acme")
    assert stored(other) == {"own": ["staff"], "template": ["staff"]}


def test_an_export_from_before_a_renaming_does_not_open_to_the_next_holder_of_the_name(rag, tmp_path):
    rag.index("kb", [doc("n", "a", "s")])
    rag.export_parquet("kb", path := tmp_path / "kb.parquet")
    rag.index("copy", [])
    rename(rag, "ab", "aa", collection="copy")
    rag.import_parquet("copy", path)
    assert stored(rag, collection="copy") == {"n": ["s"]}


@pytest.mark.parametrize("method", ["replace", "update", "delete"])
def test_a_renaming_that_overtakes_a_write_reaches_it(method, monkeypatch):
    rag = rw.Rag(store := MemoryStore(), FakeEmbedder()).tenant("acme")
    rag.index("kb", [doc("n", "s")] * (method == "update"))
    write = getattr(store, method)

    def overtaken(request):
        monkeypatch.undo()
        rename(rag, "ab")
        return write(request)

    monkeypatch.setattr(store, method, overtaken)
    if method == "delete":  # which writes the tombstone of an update that waits
        rag.update("kb", ["n"], deny=["a"], access_sequence=5)
    rag.index("kb", [doc("n", "s", deny=["a"])])
    assert stored(rag, "deny") == {"n": ["a", "b"]}


def test_two_renamings_at_once_both_hold(monkeypatch):
    rag = rw.Rag(store := MemoryStore(), FakeEmbedder()).tenant("acme")
    rag.index("kb", [])
    set_notes, calls = store.set_notes, []

    def overtaken(request, notes):
        calls.append(notes)
        if len(calls) == 2:
            rename(rag, "xy")
        set_notes(request, notes)

    monkeypatch.setattr(store, "set_notes", overtaken)
    rename(rag, "ab")
    rag.index("kb", [doc("n", "a", "x")])
    assert stored(rag) == {"n": ["b", "y"]}


def test_a_store_that_could_not_remember_a_renaming_is_refused_it():
    with rw.Rag(SqliteStore(":memory:"), FakeEmbedder()) as rag, rw.context("acme"):
        rag.index("kb", [doc("n", "a")])
        with pytest.raises(rw.StoreError, match="keeps no notes"):
            rename(rag, "ab")
        assert stored(rag) == {"n": ["a"]}


@pytest.mark.parametrize(("first", "later"), ["ac", "ca", "bc"])
def test_a_source_that_only_changes_names_undoes_no_update(rag, first, later):
    rename(rag, *["ab", "bc"] * (first == "c"))
    rag.index("kb", [doc("n", first, "eve", "s", deny=[first])])
    rag.update("kb", ["n"], principals=["s"], deny=[first, "bob"])
    rename(rag, *["ab", "bc"] * (first != "c"))
    for name in (later, first):
        assert rag.index("kb", [doc("n", name, "eve", "s", deny=[name])]).stale == 1
        assert (access(rag)[0], {"bob", "c"} - set(access(rag)[2])) == (["s"], set())


def test_the_old_name_does_not_bring_back_a_new_one_that_a_patch_removed(rag):
    rename(rag, "ab")
    rag.index("kb", [doc("n", "b", "s")])
    rag.patch("kb", ids=["n"], remove_principals=["b"])
    rag.index("kb", [doc("n", "a", "s", "t")])
    assert stored(rag) == {"n": ["s", "t"]}
