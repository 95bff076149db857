"""What `erase_tenant` and `drop` leave in a folder, also when they are cut short or others are at work."""

import asyncio
import gc
import shutil
import sys
from contextlib import suppress
from contextvars import Context
from itertools import count
from pathlib import Path

import pytest

import ragward as rw
from ragward.model.identity import key_of
from ragward.stores.census import index_name
from ragward.testing import FakeEmbedder
from tests.embedders.needs import need
from tests.store import format_1
from tests.store.support import OPTIONS, READER, InterruptedDisk, document, found, holds, open_rag

LEAVER = "tenantmarker"
SECRET = document("idmarker", "common textmarker", metadata={"key": "valuemarker"})


def fill(rag):
    """The leaver has a document in "kb", and only a tombstone and a renaming in "old"."""
    leaver = rag.tenant(LEAVER)
    rag.index("kb", [document("kept")])
    for collection in "kb", "old":
        leaver.index(collection, [SECRET])
        leaver.rename_principal(collection, "reader", "principalmarker")
        leaver.search(collection, "common", principals=["principalmarker"])
    leaver.delete("old", ["idmarker"], sequence=3)
    return leaver


def traces(folder):
    """The leaver's text, and the hashes that stand for it, in the files and in their names."""
    markers = [b"marker", key_of("idmarker"), *(index_name(LEAVER, name).encode() for name in ("kb", "old"))]
    return [
        (path.name, marker)
        for path in folder.rglob("*")
        for marker in markers
        if marker in path.name.encode() + (path.read_bytes() if path.is_file() else b"")
    ]


@pytest.fixture(params=[None, "tantivy"])
def rag(request, folder):
    if request.param:
        need(request.param)
    with rw.connect(folder, embedder=FakeEmbedder(16), options=OPTIONS, lexical=request.param) as rag:
        yield rag


@pytest.fixture
def released(folder):
    shutil.copytree(format_1.FOLDER, folder)
    with rw.connect(folder, embedder=format_1.HashEmbedder(), options=format_1.OPTIONS) as rag:
        yield rag


def test_no_byte_of_an_erased_tenant_remains(rag, folder):
    leaver = fill(rag)
    assert (rag.tenants().names, leaver.collections()) == (["acme", LEAVER], ["kb"])
    assert holds(folder, LEAVER)

    report = leaver.erase_tenant()

    assert report == rw.EraseReport(erased={"kb": rw.Usage(1, 1, 17), "old": rw.Usage(0, 0, 0)}, remaining=[])
    assert traces(folder) == []
    assert (found(rag), rag.verify().damage) == ({"kept"}, [])


def test_calls_that_store_nothing_do_not_record_a_tenant(rag, folder):
    rag.index("kb", [document("kept")])
    stranger = rag.tenant(LEAVER)
    assert (found(stranger), stranger.usage(), stranger.index("kb", []).indexed) == (set(), {}, 0)
    stranger.compact("kb")
    stranger.erase("kb")
    assert found(stranger) == set()
    assert (rag.tenants().names, holds(folder, LEAVER)) == (["acme"], False)
    with pytest.raises(rw.TenantNotFoundError, match=LEAVER):
        stranger.erase_tenant()


def test_no_byte_of_a_dropped_collection_remains(rag, folder):
    fill(rag)
    assert [rag.drop(name).remaining for name in ("kb", "old")] == [[], []]
    assert (traces(folder), holds(folder, "acme"), rag.tenants()) == ([], False, rw.Tenants([], unnamed=0))
    assert [*folder.glob("segments/*"), *folder.glob("tantivy/*")] == []
    assert rag.verify().damage == []


@pytest.mark.parametrize(
    ("remove", "is_gone"),
    [
        (lambda rag: rag.tenant(LEAVER).erase_tenant(), rw.TenantNotFoundError),
        (lambda rag: rag.drop("kb"), rw.CollectionNotFoundError),
    ],
    ids=["erase_tenant", "drop"],
)
def test_a_second_call_finishes_one_that_failed_at_any_step(tmp_path, remove, is_gone):
    with open_rag(tmp_path / "filled") as rag:
        fill(rag).erase("old")
        rag.index("old", [document("kept")])

    for failing_step in count():
        folder, steps = shutil.copytree(tmp_path / "filled", tmp_path / f"{failing_step}"), count()

        def fail(steps=steps, failing_step=failing_step):
            if next(steps) == failing_step:
                raise KeyboardInterrupt

        try:
            with open_rag(folder, InterruptedDisk(fail)) as rag:
                remove(rag)
            break
        except KeyboardInterrupt:
            pass
        with open_rag(folder) as rag:
            assert rag.verify().damage == []
            with suppress(is_gone):
                remove(rag)
            assert traces(folder) == [], failing_step
            assert rag.get("old", "kept", principals=READER)
    assert failing_step > 5


def test_a_first_write_that_a_drop_overtakes_fails_and_leaves_nothing(folder):
    def drop_meanwhile():
        yield SECRET
        other.drop("kb")
        other.tenant("acme").index("kb", [document("new")])

    with open_rag(folder) as rag, open_rag(folder) as other:
        with pytest.raises(rw.CollectionNotFoundError, match="dropped"):
            rag.tenant(LEAVER).index("kb", drop_meanwhile())
        assert (traces(folder), found(rag)) == ([], {"new"})


def test_another_process_never_takes_the_successor_for_the_dropped_collection(folder):
    other_model = FakeEmbedder(16)
    other_model.identity = "another model of the same width"
    with open_rag(folder) as server, rw.connect(folder, embedder=other_model) as operator:
        server.index("kb", [document("old")])
        assert found(server) == {"old"}
        operator.drop("kb")
        operator.index("kb", [document("new")])

        with pytest.raises(rw.EmbedderMismatchError):
            server.search("kb", "common", principals=READER)
        assert [info.id for info in server.documents("kb")] == ["new"]
        operator.drop("kb")
        with pytest.raises(rw.CollectionNotFoundError):
            found(server)


def test_a_released_store_learns_names_as_its_tenants_write(released):
    assert released.tenants() == rw.Tenants([], unnamed=2)
    assert released.usage()["kb"].documents == format_1.SECTIONS + 1
    released.index("kb", [format_1.TRAVEL, document("new")])
    assert released.tenants() == rw.Tenants(["acme"], unnamed=1)
    released.tenant("globex").compact("kb")
    assert released.tenants() == rw.Tenants(["acme", "globex"], unnamed=0)


def test_an_unnamed_tenant_is_erased_and_its_collection_dropped(released, folder):
    assert released.tenant("globex").erase_tenant().erased == {"kb": rw.Usage(1, 1, 11)}
    assert (released.tenants(), holds(folder, "other rules")) == (rw.Tenants([], unnamed=1), False)
    with rw.context("operator"):
        released.index("new", [document("kept")])
        assert released.drop("kb").remaining == []
    assert (released.tenants(), holds(folder, "Claims")) == (rw.Tenants(["operator"], unnamed=0), False)


def test_a_guest_and_a_handle_reach_nothing_of_others(folder):
    with rw.connect(folder, embedder=FakeEmbedder(16), options=OPTIONS, shared={"kb": "acme"}) as rag:
        rag.index("kb", [document("kept")])
        with rw.context("guest"):
            assert rag.usage() == {}
            with pytest.raises(rw.SharedCollectionError):
                rag.drop("kb")
            with pytest.raises(rw.TenantNotFoundError):
                rag.erase_tenant()
        for call in rag.tenant("acme").tenants, lambda: rag.tenant("acme").drop("kb"):
            with pytest.raises(rw.InvalidInputError, match="reaches all tenants"):
                call()
        assert found(rag) == {"kept"}


def test_the_calls_are_awaitable_and_two_need_no_context(folder):
    async def administer(rag):
        leaver = rag.tenant(LEAVER)
        assert await leaver.usage() == (await leaver.erase_tenant()).erased != {}
        assert (await rag.tenants()).names == ["acme"]
        await rag.drop("kb")
        return await rag.tenants()

    with open_rag(folder) as rag:
        fill(rag)
        assert Context().run(asyncio.run, administer(rw.AsyncRag(rag))).names == []


def test_a_store_that_does_not_exist_is_not_created(folder):
    with open_rag(folder) as rag:
        assert (rag.tenants().names, rag.usage()) == ([], {})
        with pytest.raises(rw.TenantNotFoundError):
            rag.erase_tenant()
        with pytest.raises(rw.CollectionNotFoundError):
            rag.drop("kb")
    assert not folder.exists()


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the list of mapped files")
@pytest.mark.parametrize(
    "remove", [lambda rag: rag.drop("gone"), lambda rag: rag.tenant(LEAVER).erase_tenant()]
)
def test_any_call_of_another_process_unmaps_what_was_removed(folder, remove):
    def removed_but_mapped():
        gc.collect()
        mapped = Path("/proc/self/maps").read_text().splitlines()
        return [line for line in mapped if str(folder) in line and line.endswith(".seg (deleted)")]

    with open_rag(folder) as server, open_rag(folder) as operator:
        server.index("kb", [document("kept")])
        server.tenant(LEAVER).index("gone", [SECRET])
        assert server.tenant(LEAVER).search("gone", "common", principals=READER).hits
        remove(operator)
        assert removed_but_mapped()
        assert (found(server), removed_but_mapped()) == ({"kept"}, [])
