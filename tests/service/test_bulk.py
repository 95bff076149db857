"""`patch`, `rename_principal` and `delete_where`. The store contract has their races."""

import asyncio
import threading
from dataclasses import replace

import pyarrow.parquet as pq
import pytest

import ragward as rw
from ragward.model.context import CancellationToken, ambient_cancellation
from ragward.service import patching
from ragward.stores.memory import MemoryStore
from ragward.stores.ordering import AccessChange
from ragward.testing import FakeEmbedder
from tests.released.adapter import SqliteStore


def doc(id, *principals, content="text", **fields):
    return rw.Document(id, content, principals=list(principals), **fields)


def stored(rag, field="principals", collection="kb"):
    return {info.id: getattr(info, field) for info in rag.documents(collection)}


def test_a_removal_never_touches_deny_and_an_emptied_list_closes(rag):
    rag.index(
        "kb", [doc("p", "g"), doc("d", "all", deny=["g"]), doc("r", "all", require=[["g"], ["g", "h"]])]
    )
    report = rag.patch("kb", holding="g", remove_principals=["g"])
    assert report == rw.PatchReport(changed=2, closed=2, unchanged=1, ids=["p", "r"])
    assert stored(rag) == {"p": [rw.NOBODY], "d": ["all"], "r": ["all"]}
    assert (stored(rag, "deny")["d"], stored(rag, "require")["r"]) == (["g"], [["h"], [rw.NOBODY]])
    assert rag.search("kb", "text", principals=["all", "g", "h"]).hits == []


def test_holding_adds_readers_only_where_the_principal_is_one(rag):
    rag.index("kb", [doc("p", "g"), doc("d", "hr", deny=["g"]), doc("r", "hr", require=[["g"]])])
    rag.patch("kb", holding="g", add_principals=["new"])
    assert stored(rag) == {"p": ["g", "new"], "d": ["hr"], "r": ["hr"]}


def test_a_closed_document_opens_only_to_those_added(rag):
    rag.index("kb", [doc("a", rw.NOBODY)])
    assert rag.patch("kb", ids=["a", "typo", "a"], add_principals=["hr"]) == rw.PatchReport(
        changed=1, missing=1, ids=["a"]
    )
    assert stored(rag) == {"a": ["hr"]}


@pytest.mark.parametrize("numbers", [{}, {"sequence": 3}, {"sequence": 3, "access_sequence": 3}])
def test_a_renaming_holds_against_retries_and_edits_that_have_the_old_name(rag, numbers):
    first = doc("a", "old", "eve", require=[["old", "x"]], deny=["old"], **numbers)
    rag.index("kb", [first])
    rag.rename_principal("kb", "old", "new")
    assert rag.index("kb", [first]).stale == rag.index("kb", [replace(first, content="edit")]).stale == 1
    assert stored(rag) == {"a": ["eve", "new"]}
    rag.index("kb", [replace(first, principals=["old"], deny=["old", "bob"])])
    (info,) = rag.documents("kb")
    assert (info.principals, info.require, info.deny) == (["new"], [["new", "x"]], ["bob", "new", "old"])


def test_two_renamings_compose_and_a_revoked_heir_stays_out(rag):
    rag.index("kb", [doc("a", "g1"), doc("b", "g1")])
    rag.patch("kb", holding="g1", add_principals=["g2"], remove_principals=["g1"])
    rag.rename_principal("kb", "g2", "g3")
    rag.update("kb", ["b"], principals=["hr"])
    rag.index("kb", [doc("a", "g1", "hr"), doc("b", "g1", "hr")])
    assert stored(rag) == {"a": ["g3", "hr"], "b": ["hr"]}


def test_a_source_that_has_caught_up_may_grant_again_and_its_old_retry_may_not(rag):
    rag.index("kb", [first := doc("a", "eve", "hr")])
    rag.patch("kb", ids=["a"], remove_principals=["eve"])
    assert rag.index("kb", [doc("a", "hr")]).stale == 0
    assert (rag.index("kb", [first]).stale, stored(rag)) == (1, {"a": ["hr"]})
    assert (rag.index("kb", [replace(first, content="edit")]).stale, stored(rag)) == (0, {"a": ["eve", "hr"]})


@pytest.mark.parametrize("patch_is_first", [True, False])
def test_a_retry_undoes_neither_a_patch_nor_an_update(rag, patch_is_first):
    rag.index("kb", [first := doc("a", "bob", "eve", "hr")])
    steps = [
        lambda: rag.patch("kb", ids=["a"], remove_principals=["eve"]),
        lambda: rag.update("kb", ["a"], principals=["hr"] if patch_is_first else ["eve", "hr"]),
    ]
    for step in steps if patch_is_first else reversed(steps):
        step()
    assert (rag.index("kb", [first]).stale, stored(rag)) == (1, {"a": ["hr"]})


def test_a_patch_keeps_the_number_and_loses_only_to_a_higher_one(rag):
    rag.index("kb", [doc("a", "bob", "eve", "hr", access_sequence=5)])
    rag.patch("kb", ids=["a"], remove_principals=["eve"])
    assert stored(rag, "access_sequence") == {"a": 5}
    rag.update("kb", ["a"], principals=["eve"], access_sequence=4)
    assert stored(rag) == {"a": ["bob", "hr"]}
    rag.update("kb", ["a"], principals=["eve", "hr"], access_sequence=5)
    assert stored(rag) == {"a": ["hr"]}
    rag.index("kb", [doc("a", "eve", access_sequence=6)])
    assert stored(rag) == {"a": ["eve"]}


def test_an_unset_key_stays_out_and_a_set_one_until_the_source_changes(rag):
    rag.index("kb", [first := doc("a", "hr", metadata={"secret": 1, "n": 1})])
    rag.patch("kb", where={"n": 1}, set_metadata={"seen": True}, unset_metadata=["secret"])
    rag.index("kb", [replace(first, content="edit")])
    assert stored(rag, "metadata") == {"a": {"n": 1, "seen": True}}
    rag.index("kb", [replace(first, metadata={"secret": 1, "n": 2})])
    assert stored(rag, "metadata") == {"a": {"n": 2}}


def test_a_patch_outlasts_a_deletion_whose_tombstone_has_no_name(rag, tmp_path):
    documents = [doc("a", "eve", "hr"), doc("b", "hr", deny=["eve"])]
    rag.index("kb", documents)
    rag.rename_principal("kb", "eve", "heiress")
    rag.delete("kb", ["a", "b"])
    rag.export_parquet("kb", tmp_path / "gone.parquet")
    tombstones = [row for row in pq.read_table(tmp_path / "gone.parquet").to_pylist() if row["tombstone"]]
    assert (len(tombstones), "heiress" in str(tombstones)) == (2, False)
    assert rag.index("kb", documents).stale == 2
    assert (stored(rag)["a"], stored(rag, "deny")["b"]) == (["hr"], ["eve", "heiress", "ragward:anyone"])
    rag.index("kb", [doc("a", "heiress"), doc("b", "hr", deny=["heiress"])])
    assert (stored(rag)["a"], stored(rag, "deny")["b"]) == (["heiress"], ["heiress"])


def test_a_patch_goes_along_with_a_copy_and_an_old_export_undoes_none(rag, tmp_path):
    rag.index("kb", [doc("a", "old", "hr")])
    rag.export_parquet("kb", tmp_path / "before.parquet")
    rag.rename_principal("kb", "old", "new")
    rag.export_parquet("kb", tmp_path / "after.parquet")
    rag.import_parquet("kb", tmp_path / "before.parquet")
    rag.import_parquet("imported", tmp_path / "after.parquet")
    rag.reindex("kb", "reindexed")
    for name in ("kb", "imported", "reindexed"):
        assert stored(rag, collection=name) == {"a": ["hr", "new"]}
        rag.index(name, [doc("a", "old")])
        assert stored(rag, collection=name) == {"a": ["new"]}


def test_a_document_over_a_limit_fails_alone_and_may_still_shrink(connect):
    connect().index("kb", [doc("a", "x"), doc("b", "x", "y", "z", metadata={"k": "v" * 40}), doc("c", "x")])
    rag = connect(max_metadata_characters=30, max_principals=1)
    with pytest.raises(rw.InvalidInputError, match=r"'b' cannot be patched: its metadata .* 30 ") as raised:
        rag.patch("kb", holding="x", set_metadata={"n": 1})
    assert (raised.value.report.ids, [each.id for each in raised.value.report.failures]) == (
        ["a", "c"],
        ["b"],
    )
    assert rag.patch("kb", holding="x", remove_principals=["x"]).changed == 3


EMPTY_FILTERS = [
    {},
    {"$and": [{}]},
    {"$or": [{"k": 1}, {}]},
    {"k": {"$nin": []}},
    {"$not": {"k": []}},
    {"$not": {"$not": {}}},
    {"$not": {"k": {"$gt": 2, "$lt": 1}}},
    {"$or": [{"k": {"$exists": True}}, {"$or": [{"k": {"$exists": False}}]}]},
    {"$or": [{"k": 1}, {"k": {"$ne": 1}}], "j": {"$nin": []}},
]


def test_a_filter_that_is_empty_in_effect_is_refused(rag):
    rag.index("kb", [doc("a", "hr", metadata={"k": 1}), doc("b", "hr")])
    for where in [None, *EMPTY_FILTERS]:
        assert len(rag.documents("kb", where=where)) == 2
        with pytest.raises(rw.InvalidInputError, match="where is empty"):
            rag.delete_where("kb", where)
        with pytest.raises(rw.InvalidInputError, match="where"):
            rag.patch("kb", where=where, add_principals=[rw.PUBLIC])
    assert rag.delete_where("kb", {"k": []}) == rag.delete_where("kb", {"$not": {}}) == 0
    assert (rag.delete_where("kb", {"k": {"$ne": 1}, "j": {"$nin": []}}), list(stored(rag))) == (1, ["a"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"holding": None}, "exactly one"),
        ({"ids": []}, "exactly one"),
        ({"holding": None, "ids": "a"}, "ids must be a list"),
        ({"holding": ["hr"]}, "must be a string"),
        ({"add_principals": []}, "nothing to patch"),
        ({"add_principals": "x"}, "add_principals must be a list"),
        ({"add_principals": [rw.NOBODY]}, "NOBODY"),
        ({"remove_principals": ["ragward:anyone"]}, "reserved"),
        ({"remove_principals": ["x"]}, "both added and removed"),
        ({"set_metadata": {"k": None}}, "metadata 'k'"),
        ({"set_metadata": {"k": 1}, "unset_metadata": ["k"]}, "both set and unset"),
        ({"unset_metadata": "k"}, "must be a list"),
        ({"dry_run": "no"}, "True or False"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with rw.connect(":memory:", embedder=FakeEmbedder()) as rag, rw.context("acme"):
        rag.index("kb", [doc("a", "hr")])
        with pytest.raises(rw.InvalidInputError, match=message):
            rag.patch("kb", **{"holding": "hr", "add_principals": ["x"]} | arguments)


def test_a_renaming_cannot_lift_a_denial(rag):
    rag.index("kb", [doc("a", "hr", deny=["eve"]), doc("b", "hr", deny=["ragward:anyone"])])
    for old, new in [
        ("eve", rw.NOBODY),
        ("ragward:anyone", "x"),
        (rw.NOBODY, "x"),
        ("eve", "eve"),
        ("eve", None),
    ]:
        with pytest.raises(rw.InvalidInputError):
            rag.rename_principal("kb", old, new)
    assert stored(rag, "deny") == {"a": ["eve"], "b": ["ragward:anyone"]}


def test_a_guest_changes_nothing_in_a_shared_collection():
    with rw.connect(":memory:", embedder=FakeEmbedder(), shared={"kb": "vendor"}) as rag:
        vendor, guest = rag.tenant("vendor"), rag.tenant("acme")
        vendor.index("kb", [doc("a", rw.PUBLIC, metadata={"k": 1})])
        for call in (
            lambda: guest.patch("kb", ids=["a"], add_principals=["x"], dry_run=True),
            lambda: guest.rename_principal("kb", rw.PUBLIC, "x"),
            lambda: guest.delete_where("kb", {"k": 1}),
        ):
            with pytest.raises(rw.RagError, match="shared"):
                call()
        assert vendor.delete_where("kb", {"k": 1}) == 1


class Watched(MemoryStore):
    """Calls `after` with the size of each update and deletion."""

    def update(self, request):
        outcomes = super().update(request)
        self.after(len(request.changes))
        return outcomes

    def delete(self, request):
        count = super().delete(request)
        self.after(len(request.deletions))
        return count


@pytest.fixture
def many(monkeypatch):
    monkeypatch.setattr(patching, "BATCH_DOCUMENTS", 50)
    acme = rw.Rag(store := Watched(), FakeEmbedder()).tenant("acme")
    acme.index("kb", [doc(f"{n:03}", "old", metadata={"k": 1}) for n in range(120)])
    return acme, store


def test_batches_and_the_report_are_bounded(many):
    (acme, store), sizes = many, []
    store.after = sizes.append
    report = acme.rename_principal("kb", "old", "new")
    assert (report.changed, len(report.ids), acme.delete_where("kb", {"k": 1})) == (120, 100, 120)
    assert sizes == [50, 50, 20] * 2


def test_a_cancelled_patch_reports_what_it_did_and_running_it_again_finishes(many):
    (acme, store), token = many, CancellationToken()
    store.after, before = lambda _: token.cancel(), ambient_cancellation.set(token)
    try:
        with pytest.raises(rw.OperationCancelledError) as raised:
            acme.rename_principal("kb", "old", "new")
    finally:
        ambient_cancellation.reset(before)
    assert (raised.value.report.changed, acme.rename_principal("kb", "old", "new").changed) == (50, 70)


def test_cancelling_a_task_stops_a_deletion_at_its_next_batch(many):
    (acme, store), began, go = many, threading.Event(), threading.Event()
    store.after = lambda _: (began.set(), go.wait(60))

    async def cancel():
        task = asyncio.create_task(rw.AsyncRag(acme).delete_where("kb", {"k": 1}))
        await asyncio.to_thread(began.wait, 60)
        task.cancel()
        await asyncio.wait([task])
        go.set()

    asyncio.run(cancel())
    assert len(acme.documents("kb")) == 70


def test_a_store_that_would_ignore_a_patch_or_a_condition_is_refused():
    class Copying(SqliteStore):
        def update(self, request):
            return super().update(
                request._replace(changes=[AccessChange(*each[:2]) for each in request.changes])
            )

    with rw.Rag(Copying(":memory:"), FakeEmbedder()) as rag, rw.context("acme"):
        rag.index("kb", [doc("a", "eve")])
        with pytest.raises(rw.StoreError, match="cannot patch"):
            rag.patch("kb", holding="eve", remove_principals=["eve"])
        with pytest.raises(rw.StoreError, match="cannot apply a condition"):
            rag.delete_where("kb", {"k": {"$ne": 1}})
        assert stored(rag) == {"a": ["eve"]}
