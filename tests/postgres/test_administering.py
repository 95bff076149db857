"""Switches, drops and erasures of tenants, with what they leave in the server's files."""

from uuid import uuid4

import pytest

import ragward as rw
from ragward.stores.postgres import wiping
from ragward.stores.postgres.querying import Search
from ragward.testing import FakeEmbedder
from tests.postgres.test_wiping import in_files, marked, rag_on
from tests.switching import check_switches_under_load


def test_no_search_fails_and_no_write_is_lost_across_switches(open_store):
    """The writers that wait have no more connections than the switch must share with them."""
    server, operator = (
        rw.Rag(open_store(pool_size=size), FakeEmbedder(16), other_embedders=[FakeEmbedder(24)])
        for size in (2, 3)
    )
    check_switches_under_load(server, operator)


def test_a_switch_copies_a_last_document_with_the_smallest_pool(open_store, monkeypatch):
    store = open_store(pool_size=2, timeout=2)
    rag, switch = rw.Rag(store, FakeEmbedder(16)), store.switch
    rag.index("kb", [marked("first")])
    rag.rename_principal("kb", "old", "new")  # with any note, a copy looks documents up while it reads
    rag.reindex("kb", "kb-2")
    monkeypatch.setattr(store, "switch", lambda request: (rag.index("kb", [marked("last")]), switch(request)))
    assert rag.alias("kb", "kb-2").copied == 1


def test_a_switch_logs_in_only_for_the_tenants_of_its_collections(postgres, open_store):
    everyone, operator = (
        rw.Rag(open_store(credentials=postgres.credentials(*tenants)), FakeEmbedder(16))
        for tenants in (["acme", "globex"], ["acme"])
    )
    everyone.tenant("globex").index("other", [marked("text")])
    operator.index("kb", [marked("text")])
    operator.reindex("kb", "kb-2")
    assert operator.alias("kb", "kb-2").previous == "kb"


def test_a_search_that_a_drop_overtakes_finds_no_collection(open_store, monkeypatch):
    server, operator = (rw.Rag(open_store(timeout=1), FakeEmbedder(16)) for _ in range(2))
    server.index("kb", [marked("text")])
    run = Search.run

    def drop_first(*arguments):
        operator.drop("kb")
        return run(*arguments)

    monkeypatch.setattr(Search, "run", drop_first)
    with pytest.raises(rw.CollectionNotFoundError):
        server.search("kb", "budget", principals=[rw.TENANT])


@pytest.mark.parametrize("is_interrupted", [False, True])
@pytest.mark.parametrize("removal", ["erase_tenant", "drop"])
def test_a_tenants_name_and_text_leave_the_files(postgres, open_store, monkeypatch, removal, is_interrupted):
    tenant, text, kept = (uuid4().hex for _ in range(3))
    rag = rag_on(open_store(credentials=postgres.credentials("acme", tenant)))
    rag.index("other", [marked(kept)])
    rag.tenant(tenant).index("kb", [marked(text)])
    postgres.administer("ANALYZE")
    remove = rag.tenant(tenant).erase_tenant if removal == "erase_tenant" else lambda: rag.drop("kb")

    def interrupt(*_):
        raise KeyboardInterrupt

    if is_interrupted:
        monkeypatch.setattr(wiping.Rewrite, "run", interrupt)
        with pytest.raises(KeyboardInterrupt):
            remove()
        monkeypatch.undo()
    assert (in_files(postgres, tenant.encode()), in_files(postgres, text.encode())) == (True, True)

    assert remove().remaining == [wiping.BEYOND_REACH]
    assert [in_files(postgres, each.encode()) for each in (tenant, text, kept)] == [False, False, True]
    assert rag.tenants() == rw.Tenants(["acme"], unnamed=0)
    with pytest.raises((rw.TenantNotFoundError, rw.CollectionNotFoundError)):
        remove()


def test_another_process_follows_a_collection_that_is_made_anew(open_store):
    server, operator = (rw.Rag(open_store(), FakeEmbedder(16)) for _ in range(2))
    server.index("kb", [marked("old")])
    assert server.get("kb", "old", principals=[rw.TENANT])
    operator.drop("kb")
    operator.index("kb", [marked("new")])
    assert {hit.document_id for hit in server.search("kb", "budget", principals=[rw.TENANT]).hits} == {"new"}
