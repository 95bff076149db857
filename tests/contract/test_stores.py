import sqlite3
from contextlib import closing
from unittest import mock

import pytest

from ragward.stores.embedded.connection_pool import ConnectionPool
from ragward.stores.embedded.store import EmbeddedStore
from ragward.testing import StoreContract
from tests.contract.failing import FallibleMemoryStore
from tests.contract.page import run_page


class TestMemoryStore(StoreContract):
    PRIVATE_STATISTICS = ORDERED_TIES = KEEPS_STRUCTURE = ALL_CONDITIONS = True

    @pytest.fixture
    def store(self):
        return FallibleMemoryStore()

    @pytest.fixture
    def outage(self, store):
        return store.outage()


class TestEmbeddedStore(StoreContract):
    PRIVATE_STATISTICS = ORDERED_TIES = KEEPS_STRUCTURE = ALL_CONDITIONS = True

    @pytest.fixture
    def store(self, tmp_path):
        with closing(EmbeddedStore(tmp_path / "store")) as store:
            yield store

    @pytest.fixture
    def outage(self):
        error = sqlite3.OperationalError("disk I/O error")
        error.sqlite_errorcode, error.sqlite_errorname = sqlite3.SQLITE_IOERR, "SQLITE_IOERR"
        return mock.patch.object(ConnectionPool, "use", side_effect=error)


class TestTheAdapterInTheDocs(run_page("adapters.md")["TestSqliteStore"]):
    pass
