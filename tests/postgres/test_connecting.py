import logging
import shutil
import subprocess
import traceback
from contextlib import closing

import psycopg
import pytest

import ragward as rw
from ragward.credentials import MemoryCredentials
from ragward.model.context import CancellationToken, current_context
from ragward.stores.postgres import PostgresStore
from ragward.stores.postgres.address import parse_address
from ragward.stores.protocol import Request, Scope
from ragward.testing import FakeEmbedder

PROVIDER = "AI.VectorStore:postgres"
SECRET = "hunter2hunter2"
DOCUMENT = rw.Document("a", "budget", principals=[rw.TENANT])


def login(user, password, tenant="acme", into=None):
    resolver = into or MemoryCredentials()
    resolver.set(tenant=tenant, provider=PROVIDER, user=user, password=password)
    return resolver


def collections(url, credentials):
    with closing(PostgresStore.from_url(url, credentials)) as store, rw.context("acme") as context:
        return store.collections(context)


def everything_shown(error):
    return "".join(traceback.format_exception(error)) + repr(error) + repr(vars(error.__cause__ or error))


@pytest.fixture
def no_connections(monkeypatch):
    monkeypatch.setattr(psycopg, "connect", lambda *_, **__: pytest.fail("it tried to connect"))


@pytest.mark.usefixtures("no_connections")
class TestBeforeAnySocket:
    @pytest.mark.parametrize(
        ("url", "cause"),
        [
            (f"postgresql://app:{SECRET}@127.0.0.1/kb", "may not give `password`"),
            (f"postgresql://127.0.0.1/kb?password={SECRET}", "may not give `password`"),
            (f"postgresql://127.0.0.1/kb?%70assword={SECRET}", "may not give `password`"),
            (f"postgresql://app:{SECRET}%zz@127.0.0.1/kb", "malformed"),
            (f"postgresql://app:{SECRET}/x@127.0.0.1/kb", "malformed"),
            ("postgresql://127.0.0.1/kb?passfile=file", "may not give `passfile`"),
            ("postgresql://127.0.0.1/kb?service=other", "may not give `service`"),
            ("postgresql://127.0.0.1/kb?require_auth=gss", "may not give 'require_auth'"),
            ("postgresql://127.0.0.1/kb?pool=3", "may not give 'pool'"),
            ("postgresql://127.0.0.1/kb?pool_size=many", "pool_size must be an integer"),
            ("postgresql://127.0.0.1/kb?schema=a&schema=b", "twice"),
            ("postgresql://127.0.0.1/kb?schema=" + "s" * 64, "63 bytes"),
            ("postgresql://127.0.0.1/kb?require_api_key=0", "True or False"),
            ("postgresql://127.0.0.1/kb?require_api_key=false", "name the role"),
            ("postgresql://app@127.0.0.1/kb", "leave the user out"),
            ("postgresql:///kb", "must name a host"),
            ("postgresql://127.0.0.1", "must name a host and a database"),
            ("postgresql://db.invalid/kb?sslmode=require", "verified TLS"),
            ("postgresql://db.invalid/kb?ssl=true", "verified TLS"),
            ("postgresql://127.0.0.1/kb?host=db.invalid&sslmode=disable", "verified TLS"),
            ("postgresql://localhost/kb?hostaddr=192.0.2.1&sslmode=verify-ca", "verified TLS"),
            ("postgresql://127.0.0.1,db.invalid/kb?sslmode=prefer", "verified TLS"),
            ("postgresql://app@db.invalid/kb?require_api_key=false", "needs a credential"),
        ],
    )
    def test_a_bad_url_is_refused_without_quoting_it(self, url, cause):
        with pytest.raises(rw.InvalidInputError, match=cause) as caught:
            PostgresStore.from_url(url)
        assert SECRET not in everything_shown(caught.value)

    def test_verified_tls_is_the_default_off_loopback(self):
        for url in ("postgresql://db.invalid/kb", "postgresql://localhost/kb?hostaddr=192.0.2.1"):
            assert parse_address(url, require_api_key=True)["sslmode"] == "verify-full"

    def test_a_missing_credential_is_never_made_up_for(self, monkeypatch):
        monkeypatch.setenv("PGUSER", "app")
        monkeypatch.setenv("PGPASSWORD", SECRET)
        for credentials in (None, login("app", SECRET, tenant="globex")):
            with pytest.raises(rw.CredentialError, match="is missing"):
                collections("postgresql://127.0.0.1/kb", credentials)


def test_the_url_carries_the_options(postgres, schema):
    credentials = MemoryCredentials()
    credentials.set(
        tenant="acme", provider="AI.VectorStore:main", name="a b", user="app", password=postgres.password
    )
    url = f"{postgres.url}?provider_id=main&credential_name=a%20b&application_name=mine&schema={schema}"
    with rw.Rag(PostgresStore.from_url(url, credentials), FakeEmbedder()) as rag, rw.context("acme"):
        rag.index("kb", [DOCUMENT])
        assert postgres.administer("SELECT 1 FROM pg_stat_activity WHERE application_name = 'mine'") == [(1,)]
    assert postgres.administer(f"SELECT id FROM {schema}.documents") == [("a",)]


@pytest.mark.parametrize("source", ["PGPASSWORD", "PGPASSFILE", "PGSERVICEFILE"])
def test_libpqs_own_passwords_never_stand_in(postgres, monkeypatch, tmp_path, source):
    file = tmp_path / "file"
    service = f"[mine]\npassword={postgres.password}\n"
    file.write_text(service if source == "PGSERVICEFILE" else f"*:*:*:*:{postgres.password}\n")
    file.chmod(0o600)
    monkeypatch.setenv(source, postgres.password if source == "PGPASSWORD" else str(file))
    if source == "PGSERVICEFILE":
        monkeypatch.setenv("PGSERVICE", "mine")
    psycopg.connect(postgres.url, user="app").close()  # left to itself, libpq does log in
    with pytest.raises(rw.CredentialError, match="no password supplied"):
        collections(f"{postgres.url}?user=app&require_api_key=false", None)


def test_libpqs_environment_redirects_nothing(postgres, monkeypatch, schema):
    for name in ("PGHOSTADDR", "PGPORT", "PGUSER", "PGDATABASE", "PGSSLMODE", "PGOPTIONS"):
        monkeypatch.setenv(name, "nonsense")
    assert collections(f"{postgres.url}?schema={schema}", postgres.credentials("acme")) == []


def test_a_local_role_that_needs_no_password_may_waive_the_credential(postgres, schema):
    url = f"postgresql://app@/kb?host={postgres.folder}&port={postgres.port}&schema={schema}"
    assert collections(f"{url}&require_api_key=false", None) == []


def test_no_secret_shows_in_errors_logs_or_repr(postgres, open_store, caplog):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, "psycopg")
    store = open_store(credentials=login("app", SECRET))
    with pytest.raises(rw.CredentialError, match="authentication failed") as caught:
        store.collection("kb")
    assert not caught.value.retryable
    assert caught.value.__cause__.pgconn is None
    working = open_store()
    rw.Rag(working, FakeEmbedder()).index("kb", [DOCUMENT])
    shown = everything_shown(caught.value) + caplog.text + repr(store) + repr(working) + repr(vars(working))
    assert SECRET not in shown
    assert postgres.password not in shown


def test_tenants_log_in_as_their_own_roles_and_rotate_without_a_restart(postgres, open_store, schema):
    first, second, outsider = (f"{schema}_{name}" for name in ("first", "second", "outsider"))
    postgres.administer(
        f"CREATE ROLE {schema}",
        f"CREATE SCHEMA {schema} AUTHORIZATION {schema}",
        *(f"CREATE ROLE {role} LOGIN PASSWORD '{SECRET}' IN ROLE {schema}" for role in (first, second)),
        f"CREATE ROLE {outsider} LOGIN PASSWORD '{SECRET}'",
    )
    credentials = login(
        first, SECRET, into=login(second, SECRET, "globex", into=login(outsider, SECRET, "Acme"))
    )
    rag = rw.Rag(open_store(credentials=credentials), FakeEmbedder())
    rag.index("kb", [DOCUMENT])
    with rw.context("globex"):
        assert rag.index("kb", [DOCUMENT]).indexed == rag.index("other", [DOCUMENT]).indexed == 1
    sessions = f"SELECT usename FROM pg_stat_activity WHERE usename LIKE '{schema}%' ORDER BY 1"
    assert postgres.administer(sessions) == [(first,), (second,)]
    with rw.context("Acme"):
        for call in (rag.collections, lambda: rag.documents("kb")):
            with pytest.raises(rw.CredentialError, match="permission denied"):
                call()

    login(first, "rotated", into=credentials)
    with pytest.raises(rw.CredentialError):  # so the old connection is no longer used
        rag.documents("kb")
    postgres.administer(f"ALTER ROLE {first} PASSWORD 'rotated'")
    assert len(rag.documents("kb")) == 1


def test_tables_never_land_in_another_schema_when_the_stores_is_closed(postgres, open_store, schema):
    postgres.administer(f"CREATE SCHEMA {schema}", "GRANT CREATE ON SCHEMA public TO app")
    try:
        with pytest.raises(rw.CredentialError, match=f"permission denied for schema {schema}"):
            rw.Rag(open_store(), FakeEmbedder()).index("kb", [DOCUMENT])
    finally:
        postgres.administer("REVOKE CREATE ON SCHEMA public FROM app")


def test_the_pool_is_bounded_and_outlives_dropped_connections(postgres, open_store):
    store = open_store(pool_size=2, timeout=1)
    rag = rw.Rag(store, FakeEmbedder())
    rag.index("kb", [DOCUMENT])
    postgres.administer("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = 'app'")
    dumps = [
        store.dump(Request(Scope(current_context(), store.collection("kb"), CancellationToken())))
        for _ in "ab"
    ]
    for dump in dumps:
        next(dump)
    with pytest.raises(rw.StoreError, match="raise `pool_size`") as caught:
        rag.documents("kb")
    assert caught.value.retryable
    dumps[0].close()
    assert len(rag.documents("kb")) == 1
    dumps[1].close()


def test_off_loopback_the_servers_certificate_and_name_are_verified(postgres, schema):
    """The names are not loopback, but `hostaddr` leads them to our own server."""
    address = f"{postgres.port}/kb?hostaddr=127.0.0.1&schema={schema}"
    credentials, certificate = postgres.credentials("acme"), postgres.folder / "data" / "server.crt"
    trusting = f"{address}&sslrootcert={certificate}"
    with pytest.raises(rw.StoreError, match="does not support SSL"):
        collections(f"postgresql://db.invalid:{trusting}", credentials)

    key = certificate.with_suffix(".key")
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=db.invalid"]
    subprocess.run([*request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    shutil.chown(key, certificate.parent.stat().st_uid)
    with postgres.configured(ssl="on"):
        assert collections(f"postgresql://db.invalid:{trusting}", credentials) == []
        for url in (f"postgresql://db.invalid:{address}", f"postgresql://other.invalid:{trusting}"):
            with pytest.raises(rw.StoreError, match="certificate") as caught:
                collections(url, credentials)
            assert not caught.value.retryable
