from contextlib import closing, contextmanager

import pytest

from ragward.stores.postgres import PostgresStore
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
    PRIVATE_STATISTICS = ORDERED_TIES = KEEPS_STRUCTURE = ALL_CONDITIONS = True

    @pytest.fixture
    def store(self, postgres):
        with closing(PostgresStore(postgres.url, credentials=postgres.credentials(*self.TENANTS))) as store:
            yield store

    @pytest.fixture
    def outage(self, postgres):
        return refusing_connections(postgres)
