"""A switch, as other connections and running writers meet it."""

import itertools
import random
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pyarrow as pa
import pytest

import ragward as rw
from ragward.service import gathering, indexing
from ragward.stores.embedded.store import EmbeddedStore
from ragward.testing import FakeEmbedder
from ragward.testing.contract.switching import Interrupting
from tests.embedders.needs import need
from tests.store import format_1
from tests.store.support import OPTIONS, READER, InterruptedDisk, document, found, holds
from tests.switching import check_switches_under_load

OLD, NEW = FakeEmbedder(16), FakeEmbedder(24)


def connect(folder, embedder=OLD, **arguments):
    return rw.connect(folder, embedder=embedder, other_embedders=[OLD, NEW], options=OPTIONS, **arguments)


@pytest.mark.parametrize("lexical", [None, "tantivy"])
def test_no_search_fails_and_no_write_is_lost_across_switches(folder, lexical):
    if lexical:
        need(lexical)
    with connect(folder, lexical=lexical) as server, connect(folder, lexical=lexical) as operator:
        check_switches_under_load(server, operator)


def test_a_search_that_found_nothing_follows_the_switch_too(folder):
    need("tantivy")
    with connect(folder, lexical="tantivy") as server, connect(folder, lexical="tantivy") as operator:
        server.index("kb", [document("a")])
        assert found(server, "novel") == set()
        operator.reindex("kb", "kb-2", embedder=NEW)
        operator.alias("kb", "kb-2")
        operator.index("kb", [document("b", "novel")])
        assert found(server, "novel") == {"b"}


@pytest.mark.parametrize("overlap", [1, 2048], ids=["in the background", "in turn"])
@pytest.mark.parametrize("switch_at", [1, 9, 12, 20])
def test_an_index_that_a_switch_overtakes_goes_on_in_the_new_collection(
    folder, monkeypatch, overlap, switch_at
):
    monkeypatch.setattr(indexing, "MIN_DOCUMENTS_TO_OVERLAP", overlap)
    monkeypatch.setattr(gathering, "MAX_GROUP_DOCUMENTS", 4)
    ids = [f"{number:02}" for number in range(20)]

    def documents():
        for count, id in enumerate(ids, 1):
            yield document(id, principals=READER if count != 10 else [])
            if count == switch_at:
                operator.alias("kb", "kb-2")

    with connect(folder) as server, connect(folder) as operator:
        server.index("kb", [document("a")])
        operator.reindex("kb", "kb-2", embedder=NEW)
        report = server.index("kb", documents(), on_error="collect")
        assert (report.indexed + report.unchanged, [each.id for each in report.failures]) == (19, ["09"])
        assert [each.id for each in server.documents("kb-2")] == [*ids[:9], *ids[10:], "a"]


def test_ready_vectors_never_follow_a_switch(folder):
    def batches():
        operator.alias("kb", "kb-2")
        yield from table.to_batches()

    table = pa.table({"id": ["b"], "content": ["text"], "principals": [READER], "vector": [[1.0] * 16]})
    with connect(folder) as server, connect(folder) as operator:
        server.index("kb", [document("a")])
        operator.reindex("kb", "kb-2", embedder=NEW)
        with pytest.raises(rw.StoreError, match="was switched") as raised:
            server.index(
                "kb", pa.RecordBatchReader.from_batches(table.schema, batches()), vector_column="vector"
            )
        assert (raised.value.retryable, raised.value.report.indexed, found(server)) == (True, 0, {"a"})


def test_only_documents_that_changed_need_the_new_model(folder):
    with rw.connect(folder, embedder=OLD, options=OPTIONS) as rag:
        rag.index("kb", [document("a"), document("b")])
        rag.reindex("kb", "kb-2", embedder=NEW)
        rag.delete("kb", ["a"])
        rag.index("kb", [document("c")])
        with pytest.raises(rw.EmbedderMismatchError):
            rag.alias("kb", "kb-2")
        assert (rag.aliases(), found(rag)) == ({}, {"b", "c"})
        assert rag.alias("kb", "kb-2", embedder=NEW).copied == 1
        rag.update("kb", ["b"], principals=["other"])
        assert rag.alias("kb", "kb").updated == 1
        assert found(rag) == {"c"}


def test_the_name_of_an_unrelated_collection_changes_nothing_in_it(folder):
    with connect(folder) as rag:
        rag.index("kb", [document("a")])
        rag.tenant("globex").index("payroll", [document("b")])
        with pytest.raises(rw.InvalidInputError, match="has no trace"):
            rag.alias("kb", "payroll")
        assert rag.usage().keys() == {"kb"}


@pytest.mark.parametrize(
    "write",
    [
        lambda rag: rag.rename_principal("kb", "reader", "other"),
        lambda rag: rag.delete("kb", ["b"], sequence=9),
    ],
    ids=["renaming", "tombstone"],
)
def test_a_switch_brings_back_nothing_that_was_erased(folder, write):
    with connect(folder) as rag:
        rag.index("kb", [document("a")])
        write(rag)
        rag.reindex("kb", "kb-2", embedder=NEW)
        rag.erase("kb")
        rag.index("kb", [document("a")])
        with pytest.raises(rw.InvalidInputError, match="has no trace"):
            rag.alias("kb", "kb-2")
        rag.erase("kb-2")
        rag.alias("kb", "kb-2")
        rag.index("kb", [document("b", sequence=1)])
        assert found(rag) == {"a", "b"}


def test_a_tenant_that_is_erased_while_a_switch_copies_it_stays_erased(folder):
    with connect(folder) as rag:
        leaver = rag.tenant("leaver")
        rag.index("kb", [document("a")])
        rag.reindex("kb", "kb-2", embedder=NEW)
        leaver.index("kb", [document("secret", "textmarker")])
        rag.alias("kb", "kb-2", embedder=Interrupting(24, leaver.erase_tenant))
        assert (holds(folder, "textmarker"), holds(folder, "leaver"), found(rag)) == (False, False, {"a"})


def test_an_erasure_also_removes_what_a_switch_copied_behind_it(folder, monkeypatch):
    with connect(folder) as rag, connect(folder) as operator:
        rag.index("kb", [document("a")])
        rag.reindex("kb", "archive", embedder=NEW)  # which is erased first
        rag.tenant("leaver").index("kb", [document("secret", "textmarker")])
        erase = EmbeddedStore.erase

        def switch_first(store, request):
            monkeypatch.undo()
            operator.alias("kb", "archive")
            erase(store, request)

        monkeypatch.setattr(EmbeddedStore, "erase", switch_first)
        assert rag.tenant("leaver").erase_tenant().erased.keys() == {"kb", "archive"}
        assert (holds(folder, "textmarker"), holds(folder, "leaver")) == (False, False)


def test_what_a_reindex_writes_during_a_switch_is_compared_too(folder, monkeypatch):
    """The reindex lands its older snapshot just before the writers are held."""
    paused, resumed = threading.Event(), threading.Event()
    slow = Interrupting(24, lambda: (paused.set(), resumed.wait(30)))
    with connect(folder) as rag, ThreadPoolExecutor(1) as pool:
        rag.index("kb", [document("a", "common draft")])
        reindexing = pool.submit(rag.tenant("acme").reindex, "kb", "kb-2", embedder=slow)
        assert paused.wait(30)
        rag.index("kb", [document("a", "common final")])
        switch = EmbeddedStore.switch

        def let_it_finish_first(store, request):
            resumed.set()
            reindexing.result()
            switch(store, request)

        monkeypatch.setattr(EmbeddedStore, "switch", let_it_finish_first)
        rag.alias("kb", "kb-2")
        assert (found(rag, "draft"), found(rag, "final")) == (set(), {"a"})


def test_a_switch_back_without_copying_carries_the_deletion_of_a_document_that_was_deleted_before(folder):
    with connect(folder) as rag:
        rag.index("kb", [document("a"), document("b")])
        rag.delete("kb", ["a"])
        for name in "kb", "kb-2":
            rag.index(name, [document("a"), document("b")])
        rag.alias("kb", "kb-2", copy=False)
        rag.delete("kb", ["a"])
        rag.alias("kb", "kb", copy=False)
        assert found(rag) == {"b"}


def test_a_drop_of_the_old_collection_during_a_switch_is_not_taken_for_an_erasure(folder):
    with connect(folder) as rag:
        rag.index("kb", [document("a")])
        rag.reindex("kb", "kb-2", embedder=NEW)
        rag.index("kb", [document("b")])
        with pytest.raises(rw.CollectionNotFoundError):
            rag.alias("kb", "kb-2", embedder=Interrupting(24, lambda: rag.drop("kb")))
        assert "a" in {each.id for each in rag.documents("kb-2")}


def test_a_switch_that_is_cut_off_at_any_step_holds_no_writer_and_is_finished_by_another(tmp_path):
    with connect(tmp_path / "filled") as rag:
        rag.index("kb", [document(id) for id in "abcd"])
        rag.reindex("kb", "kb-2", embedder=NEW)
        rag.update("kb", ["a"], principals=["other"])
        rag.delete("kb", ["b"])
        rag.index("kb", [document("c", "common novel")])

    for last_step in itertools.count():
        folder, steps = shutil.copytree(tmp_path / "filled", tmp_path / f"{last_step}"), itertools.count()

        def die(steps=steps, last_step=last_step):
            if next(steps) >= last_step:  # so that it can tidy nothing up
                raise KeyboardInterrupt

        with (
            suppress(KeyboardInterrupt),
            rw.Rag(EmbeddedStore(folder, InterruptedDisk(die)), NEW, OPTIONS) as rag,
        ):
            rag.alias("kb", "kb-2")
            break
        with connect(folder) as rag:
            if last_step % 2:
                rag.delete("kb", ["d"])
            before = rag.documents("kb")
            rag.alias("kb", "kb-2")
            assert (rag.documents("kb"), found(rag, "novel"), rag.verify().damage) == (before, {"c"}, [])
            assert found(rag) == ({"c"} if last_step % 2 else {"c", "d"})
    assert last_step > 8


def test_a_guest_follows_the_alias_of_a_shared_collection_and_cannot_switch_it(folder):
    with connect(folder, shared={"kb": "acme"}) as rag:
        rag.index("kb", [document("open", principals=[rw.TENANT]), document("closed", principals=["hr"])])
        guest = rag.tenant("guest")
        before = found(guest, principals=[rw.TENANT, "hr"])
        rag.reindex("kb", "kb-2", embedder=NEW)
        rag.alias("kb", "kb-2")
        assert found(guest, principals=[rw.TENANT, "hr"]) == before
        assert guest.documents("kb-2") == []
        with rw.context("guest"), pytest.raises(rw.SharedCollectionError):
            rag.alias("kb", None)


def test_tenants_without_a_name_are_not_left_behind(folder):
    shutil.copytree(format_1.FOLDER, folder)
    with rw.connect(folder, embedder=format_1.HashEmbedder(), options=format_1.OPTIONS) as rag:
        rag.reindex("kb", "kb-2")
        with pytest.raises(rw.InvalidInputError, match="no tenant's name"):
            rag.alias("kb", "kb-2")
        rag.index("other", [document("a")])
        with pytest.raises(rw.InvalidInputError, match="no tenant's name"):  # it could not be compared
            rag.alias("other", "kb", copy=False)
        rag.tenant("globex").compact("kb")
        assert rag.alias("kb", "kb-2").copied == 1


@pytest.mark.parametrize("seed", range(30))
def test_after_any_writes_and_switches_the_documents_are_those_of_a_plain_collection(seed):
    draw, groups = random.Random(seed), ["g1", "g2", "g3"]
    switched, plain = connect(":memory:"), connect(":memory:")

    def write():
        id, names = draw.choice("abcd"), draw.sample(groups, draw.randint(1, 2))
        number = draw.choice([None, draw.randint(1, 9)]) if seed % 2 else None
        made = document(id, draw.choice(["one", "two"]), principals=names, sequence=number)
        return draw.choice(
            [
                lambda rag: rag.index("kb", [made]),
                lambda rag: rag.index("kb", [made]),
                lambda rag: rag.update("kb", [id], principals=names, access_sequence=number),
                lambda rag: rag.update("kb", [id], deny=names[1:], metadata={"by": names[0]}),
                lambda rag: rag.patch("kb", ids=[id], remove_principals=names[:1]),
                lambda rag: rag.patch("kb", ids=[id], add_principals=names[:1]),
                lambda rag: rag.delete("kb", [id], sequence=number),
            ]
        )

    for rag in switched, plain:
        rag.index("kb", [document("a"), document("b")])
    switched.reindex("kb", "kb-2", embedder=NEW)
    for target in ["kb-2", "kb"] * 3:
        for step in [write() for _ in range(8)]:
            step(switched), step(plain)
        switched.alias("kb", target)
        assert switched.documents("kb") == plain.documents("kb")
