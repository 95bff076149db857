import multiprocessing
import random

import pytest

import ragward as rw
from ragward.model.context import CancellationToken, current_context
from ragward.stores.postgres import PostgresStore, copying, writing
from ragward.stores.postgres.schema import TENANT_TABLES, vectors_table_name
from ragward.stores.protocol import NotesRequest, Request, Scope
from ragward.testing import FakeEmbedder
from tests.postgres.corpus import OPTIONS

EVERYONE = {"principals": [rw.TENANT]}
WRITERS, ROUNDS, IDS = 3, 6, [f"doc{number}" for number in range(8)]


def rag_on(store):
    return rw.Rag(store, FakeEmbedder(16), OPTIONS)


def version(id, sequence):
    return rw.Document(
        id, f"Budget number{sequence} is here.\n\n" * (sequence % 7 + 1), sequence=sequence, **EVERYONE
    )


def race(url, credentials, schema, writer, start):
    """Each writer has sequences of its own, and takes them and the ids in an order of its own."""
    rng = random.Random(writer)
    with rag_on(PostgresStore(url, credentials=credentials, schema=schema)) as rag, rw.context("acme"):
        start.wait()
        for sequence in rng.sample(range(writer, WRITERS * ROUNDS, WRITERS), ROUNDS):
            rag.index("kb", [version(id, sequence) for id in rng.sample(IDS, len(IDS))])
            rag.update("kb", rng.sample(IDS, len(IDS)), metadata={"at": sequence}, access_sequence=sequence)
            rag.delete("kb", rng.sample(IDS, 3), sequence=sequence - 1)
        rag.index(f"own{writer}", [version("a", 1)])


def test_processes_that_create_the_schema_and_write_the_same_ids_at_once_all_succeed(
    postgres, open_store, schema
):
    rw.Rag(open_store(schema=f"{schema}_warm"), FakeEmbedder(16)).index(
        "kb", [version("a", 1)]
    )  # load kernels
    processes = multiprocessing.get_context("fork")
    start = processes.Barrier(WRITERS)
    arguments = postgres.url, postgres.credentials("acme"), schema
    writers = [processes.Process(target=race, args=(*arguments, n, start)) for n in range(WRITERS)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert [writer.exitcode for writer in writers] == [0] * WRITERS

    rag, last = rag_on(open_store()), WRITERS * ROUNDS - 1
    assert rag.collections() == ["kb", "own0", "own1", "own2"]
    assert [(info.id, info.sequence, info.access_sequence) for info in rag.documents("kb")] == [
        (id, last, last) for id in IDS
    ]
    hits = rag.search("kb", "budget", top_k=50, **EVERYONE).hits
    assert {hit.document_id for hit in hits} == set(IDS)
    assert all(f"number{last} " in hit.text for hit in hits)


def test_a_forked_child_leaves_its_parents_connections_alone(open_store):
    rag = rag_on(open_store())
    rag.index("kb", [version("a", 1)])

    def write_and_close():
        rag.index("kb", [version("b", 1)])
        rag.close()

    child = multiprocessing.get_context("fork").Process(target=write_and_close)
    child.start()
    child.join()
    assert [info.id for info in rag.documents("kb")] == ["a", "b"]


@pytest.mark.parametrize("interrupted", [False, True])
def test_a_write_that_fails_in_its_last_copy_leaves_the_old_version(
    postgres, open_store, monkeypatch, interrupted
):
    rag = rag_on(open_store())
    rag.index("kb", [version("a", 1)])
    before, vector_rows = rag.search("kb", "budget", **EVERYONE).hits, copying.vector_rows

    def failing(*arguments):
        yield from vector_rows(*arguments)
        if interrupted:
            raise KeyboardInterrupt
        postgres.administer(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = 'app'"
        )

    with monkeypatch.context() as patch:
        patch.setattr(copying, "vector_rows", failing)
        with pytest.raises(KeyboardInterrupt if interrupted else rw.StoreError) as caught:
            rag.index("kb", [version("a", 2)])
    assert interrupted or caught.value.retryable
    assert rag.search("kb", "budget", **EVERYONE).hits == before
    assert rag.index("kb", [version("a", 2)]).indexed == 1


def test_a_writer_that_hangs_loses_its_turn(open_store, monkeypatch):
    hanging, other = rag_on(open_store(timeout=1)), rag_on(open_store())
    other.index("kb", [version("a", 1)])
    monkeypatch.setattr(writing, "erase", lambda index: other.update("kb", ["a"], metadata={"done": True}))
    with pytest.raises(rw.StoreError) as caught:
        hanging.erase("kb")
    assert caught.value.retryable
    assert other.documents("kb")[0].metadata == {"done": True}


def test_erasing_leaves_no_row_and_notes_are_the_tenants_own(postgres, open_store, schema):
    store = open_store(hnsw_above=0)
    rag = rag_on(store)
    rag.index("kb", [version("a", 1)])
    rag.delete("kb", ["b"], sequence=1)
    request = Request(Scope(current_context(), store.collection("kb"), CancellationToken()))
    for text in ("first", "second\0 笔记"):
        store.set_notes(request, {b"key": text})
    assert store.notes(NotesRequest(request.scope)) == {b"key": "second\0 笔记"}
    with rw.context("globex") as other:
        assert store.notes(NotesRequest(request.scope._replace(context=other))) == {}

    tables = [*TENANT_TABLES, vectors_table_name(request.scope.collection)]
    held = "SELECT " + ", ".join(f"EXISTS (SELECT FROM {schema}.{table})" for table in tables)
    assert all(postgres.administer(held)[0])
    rag.erase("kb")
    assert not any(postgres.administer(held)[0])


def test_reading_creates_nothing(postgres, open_store, schema):
    rag = rag_on(open_store())
    assert rag.collections() == []
    with pytest.raises(rw.CollectionNotFoundError):
        rag.search("kb", "budget", **EVERYONE)
    assert postgres.administer(f"SELECT 1 FROM pg_namespace WHERE nspname = '{schema}'") == []


def test_another_schema_version_is_refused(postgres, open_store, schema):
    rag_on(open_store()).index("kb", [version("a", 1)])
    postgres.administer(f"UPDATE {schema}.schema_version SET version = 3")
    rag = rag_on(open_store())
    for call in (rag.collections, lambda: rag.documents("kb"), lambda: rag.index("new", [])):
        with pytest.raises(rw.StoreError, match="has version 3, not 2"):
            call()


def test_a_database_without_pgvector_names_the_cure(postgres):
    store = PostgresStore(postgres.url.replace("/kb", "/postgres"), credentials=postgres.credentials("acme"))
    with (
        rag_on(store) as rag,
        rw.context("acme"),
        pytest.raises(rw.StoreError, match="CREATE EXTENSION vector"),
    ):
        rag.index("kb", [version("a", 1)])


def test_names_are_never_sql(open_store):
    name = "x'; DROP TABLE documents; -- \"%s {0} \\" + "长" * 3000
    rag = rag_on(open_store(schema=name[:40]))
    rag.index(name, [rw.Document(name, "budget", principals=[name], metadata={name: name})])
    [hit] = rag.search(name, f"budget {name}", principals=[name], where={name: name}).hits
    assert (hit.document_id, rag.collections()) == (name, [name])
