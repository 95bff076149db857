"""`compact` and `erase` take deleted text out of the server's files, or say that they could not."""

import time
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import numpy as np
import psycopg
import pytest

import ragward as rw
from ragward.testing import FakeEmbedder


def rag_on(store):
    return rw.Rag(store, FakeEmbedder(16))


def marked(marker, id=None, **fields):
    """A document with the marker in its text fields. Its content is long enough for the TOAST table."""
    fields |= {"title": marker, "source": marker}
    return rw.Document(id or marker, f"Budget {marker}.\n\n" * 300, principals=[rw.TENANT], **fields)


def in_files(postgres, text):
    """Whether a file of the server, other than its log, holds these bytes."""
    postgres.administer("CHECKPOINT")
    [(database,)] = postgres.administer("SELECT oid FROM pg_database WHERE datname = 'kb'")
    return any(text in path.read_bytes() for path in (postgres.folder / f"data/base/{database}").iterdir())


def connected(postgres):
    return psycopg.connect(postgres.url, user=postgres.user, password=postgres.password)


def files_of(postgres, schema):
    return postgres.administer(
        f"SELECT relfilenode FROM pg_class WHERE relnamespace = '{schema}'::regnamespace ORDER BY oid"
    )


@pytest.mark.parametrize("removal", ["delete", "replace", "erase"])
def test_removed_text_and_vectors_leave_the_files(postgres, open_store, schema, removal):
    rag, gone, kept = rag_on(open_store(hnsw_above=0)), uuid4().hex, uuid4().hex
    metadata = {"tag": gone} if removal == "erase" else {}  # a tombstone may keep it, to order late writes
    rag.index("kb", [marked(gone, "a", metadata=metadata), rw.Document("b", gone, principals=[rw.TENANT])])
    with rw.context("globex"):
        rag.index("kb", [marked(kept)])
    [(vectors,)] = postgres.administer(f"SELECT 'vectors_' || encode(key, 'hex') FROM {schema}.collections")
    joined = f"{schema}.{vectors} JOIN {schema}.documents USING (scope, key)"
    [(vector,)] = postgres.administer(f"SELECT vector::real[] FROM {joined} WHERE id = 'b'")
    traces = [gone.encode(), np.array(vector, np.float32).tobytes()]
    postgres.administer("ANALYZE")
    if removal == "delete":
        rag.delete("kb", ["a", "b"], sequence=1)
    elif removal == "replace":
        rag.index("kb", [rw.Document(id, "Lunch.", principals=[rw.TENANT]) for id in "ab"])
    assert all(in_files(postgres, trace) for trace in traces)

    [sentence] = (rag.erase("kb") if removal == "erase" else rag.compact("kb")).remaining
    assert "write-ahead log" in sentence
    assert not any(in_files(postgres, trace) for trace in traces)
    assert in_files(postgres, kept.encode())
    with rw.context("globex"):
        assert rag.search("kb", "budget", principals=[rw.TENANT]).hits[0].document_id == kept


def test_rows_that_an_old_snapshot_keeps_are_reported_and_wiped_later(postgres, open_store):
    rag, marker = rag_on(open_store(timeout=1)), uuid4().hex
    rag.index("kb", [marked(marker)])
    with connected(postgres) as old:
        old.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        assert "an older transaction" in rag.erase("kb").remaining[0]
        assert in_files(postgres, marker.encode())
    assert len(rag.compact("kb").remaining) == 1
    assert not in_files(postgres, marker.encode())


def test_a_wipe_that_waits_for_a_table_lets_other_tenants_by(postgres, open_store, schema):
    rag = rag_on(open_store(timeout=4))
    for tenant in ("acme", "globex"):
        with rw.context(tenant):
            rag.index("kb", [marked(tenant)])

    def compact():
        with rw.context("acme"):
            return rag.compact("kb")

    with connected(postgres) as busy, ThreadPoolExecutor(1) as pool, rw.context("globex"):
        busy.execute(f"LOCK {schema}.contents IN ACCESS SHARE MODE")
        compacting = pool.submit(compact)
        while not postgres.administer("SELECT 1 FROM pg_locks WHERE NOT granted"):
            assert not compacting.done()
            time.sleep(0.01)
        assert rag.get("kb", "globex", principals=[rw.TENANT]).title == "globex"
        assert not compacting.done()
        assert "kept them busy" in compacting.result().remaining[0]


def test_a_tenant_that_has_not_written_since_its_last_wipe_rewrites_nothing(postgres, open_store, schema):
    rag = rag_on(open_store())
    rag.index("kb", [marked("a")])
    rag.compact("kb")
    before = files_of(postgres, schema)
    rag.compact("kb")
    assert files_of(postgres, schema) == before
    rag.delete("kb", ["a"])
    rag.compact("kb")
    assert files_of(postgres, schema) != before
