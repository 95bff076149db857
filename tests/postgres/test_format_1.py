"""A schema that the release wrote is upgraded when it is first used."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest

import ragward as rw
from ragward.credentials import MemoryCredentials
from ragward.model.identity import key_of
from tests.postgres.released import NEW_TEXT, OLD_TEXT, check_terms_are_rebuilt, check_whole, rag_on

DUMP = (Path(__file__).parent / "format_1.sql").read_text()


@pytest.fixture(autouse=True)
def _restored(postgres, schema):
    postgres.administer(
        "SET ROLE app", DUMP.replace("ragward.", f"{schema}.").replace("SCHEMA ragward", f"SCHEMA {schema}")
    )


def version(postgres, schema):
    return postgres.administer(f"SELECT version FROM {schema}.schema_version")[0][0]


def columns(postgres, schema):
    return postgres.administer(
        f"""SELECT relname, attname, atttypid, attnotnull, attstorage, attstattarget, attcollation
        FROM pg_attribute JOIN pg_class ON oid = attrelid
        WHERE relnamespace = '{schema}'::regnamespace AND relkind = 'r' ORDER BY relname, attnum"""
    )


def test_it_opens_whole_and_ends_like_a_new_schema(postgres, open_store, schema):
    check_whole(open_store())
    rag_on(open_store(schema=f"{schema}_new")).index("kb", [])
    assert columns(postgres, schema) == columns(postgres, f"{schema}_new")


@pytest.mark.parametrize("blanked", ["id = 'travel'", "true"])
def test_a_document_without_chunks_is_found_by_a_range(postgres, open_store, schema, blanked):
    chosen = f"key IN (SELECT key FROM {schema}.documents WHERE {blanked})"
    postgres.administer(
        f"DELETE FROM {schema}.vectors_{key_of('kb').hex()} WHERE {chosen}",
        f"DELETE FROM {schema}.chunks WHERE {chosen}",
        f"UPDATE {schema}.contents SET content = '' WHERE {chosen}",
        f"UPDATE {schema}.documents SET chunks = 0, tokens = 0, bytes = 0 WHERE {chosen}",
    )
    with rw.context("acme"):
        found = rag_on(open_store()).documents("kb", where={"year": {"$lt": 2025}})
    assert [info.id for info in found] == ["travel"]


def test_the_terms_are_rebuilt_from_the_stored_text(postgres, open_store, schema):
    postgres.administer(f"UPDATE {schema}.contents SET content = '{NEW_TEXT}' WHERE content = '{OLD_TEXT}'")
    check_terms_are_rebuilt(open_store())


@pytest.mark.parametrize("finished", [0, 1])
def test_an_upgrade_that_is_killed_goes_on_where_it_stopped(postgres, open_store, schema, finished):
    """The server ends the connection when the upgrade reaches the first or the second tenant."""
    scopes = postgres.administer(f"SELECT part, count(*) FROM {schema}.documents GROUP BY part ORDER BY part")
    postgres.administer(
        f"UPDATE {schema}.chunks SET terms = ARRAY(SELECT ~unnest(terms))",
        f"""CREATE FUNCTION {schema}.die() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
        AS 'BEGIN PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(9); END'""",
        f"""CREATE TRIGGER die AFTER UPDATE ON {schema}.documents FOR EACH ROW
        WHEN (NEW.part = '\\x{scopes[finished][0].hex()}') EXECUTE FUNCTION {schema}.die()""",
    )
    with pytest.raises(rw.StoreError, match="terminat"):
        open_store().collection("kb")
    left = sum(count for _, count in scopes[finished:])
    assert postgres.administer(f"SELECT count(*) FROM {schema}.stale_terms") == [(left,)]
    assert version(postgres, schema) not in (1, 2)

    postgres.administer(f"DROP TRIGGER die ON {schema}.documents")
    check_whole(open_store())


def test_the_statements_of_version_1_fail_on_every_table(postgres, open_store, schema):
    having = f"""SELECT table_name FROM information_schema.columns
        WHERE table_schema = '{schema}' AND column_name = 'part'"""
    assert len(postgres.administer(having)) == 7
    open_store().collection("kb")
    assert (postgres.administer(having), version(postgres, schema)) == ([], 2)


def test_several_processes_may_upgrade_at_once(open_store):
    def count(store):
        with rw.context("acme"):
            return len(rag_on(store).documents("kb"))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count, [open_store() for _ in range(4)])) == [4] * 4
    check_whole(open_store())


def test_an_upgrade_that_cannot_finish_changes_nothing(postgres, open_store, schema):
    before = columns(postgres, schema)
    with psycopg.connect(postgres.url, user=postgres.user, password=postgres.password) as reader:
        reader.execute(f"SELECT FROM {schema}.notes")
        with pytest.raises(rw.StoreError, match="lock timeout") as raised:
            open_store(timeout=1).collection("kb")
    assert (raised.value.retryable, columns(postgres, schema)) == (True, before)
    check_whole(open_store())


def test_a_role_that_may_not_upgrade_is_told_who_may(postgres, open_store, schema):
    postgres.administer(
        f"CREATE ROLE {schema} LOGIN PASSWORD 'secret'",
        f"GRANT USAGE ON SCHEMA {schema} TO {schema}",
        f"GRANT ALL ON ALL TABLES IN SCHEMA {schema} TO {schema}",
    )
    credentials = MemoryCredentials()
    credentials.set(tenant="acme", provider="AI.VectorStore:postgres", user=schema, password="secret")
    guest = rag_on(open_store(credentials=credentials))
    with pytest.raises(rw.CredentialError, match=r"may not upgrade it.* as app"):
        guest.documents("kb")
    assert version(postgres, schema) == 1

    open_store().collection("kb")
    assert guest.delete("kb", ["budget"]) == 1
    assert "does not own the tables" in guest.compact("kb").remaining[0]


def test_tenants_get_their_names_as_they_write_and_a_drop_takes_the_unnamed_too(postgres, open_store, schema):
    rag = rag_on(open_store())
    assert rag.tenants() == rw.Tenants([], unnamed=2)
    assert rag.usage()["kb"].documents == len(rag.documents("kb")) > 0
    rag.compact("kb")
    assert rag.tenants() == rw.Tenants(["acme"], unnamed=1)
    assert len(rag.drop("kb").remaining) == 1
    assert rag.tenants() == rw.Tenants([], unnamed=0)
    for table in "documents", "contents", "chunks", "tombstones", "notes":
        assert postgres.administer(f"SELECT count(*) FROM {schema}.{table}") == [(0,)]
