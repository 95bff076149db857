from contextlib import closing, contextmanager

import pytest

from ragward.stores.postgres import PostgresStore, querying
from ragward.testing import StoreContract


@contextmanager
def refusing_connections(postgres):
    postgres.administer(
        "ALTER DATABASE kb ALLOW_CONNECTIONS false",
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = 'app'",
        database="postgres",
    )
    try:
        yield
    finally:
        postgres.administer("ALTER DATABASE kb ALLOW_CONNECTIONS true", database="postgres")


class TestPostgresStore(StoreContract):
    PRIVATE_STATISTICS = ORDERED_TIES = True

    @pytest.fixture
    def store(self, postgres):
        with closing(PostgresStore(postgres.url, credentials=postgres.credentials(*self.TENANTS))) as store:
            yield store

    @pytest.fixture
    def outage(self, postgres):
        return refusing_connections(postgres)


class TestWithThePlansOfALargeTenant(TestPostgresStore):
    ORDERED_TIES = False  # HNSW finds some of many equal vectors

    @pytest.fixture
    def store(self, open_store, monkeypatch):
        monkeypatch.setattr(querying, "FEW_DOCUMENTS", 0)
        return open_store(hnsw_above=0)
