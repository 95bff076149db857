"""An adapter written from the released page still meets the store contract."""

import sqlite3
from contextlib import contextmanager

import pytest

from ragward.testing import StoreContract
from tests.released.adapter import SqliteStore


class TestSqliteStore(StoreContract):
    ORDERED_TIES = KEEPS_STRUCTURE = True

    @pytest.fixture
    def store(self):
        store = SqliteStore(":memory:")
        yield store
        store.close()

    @pytest.fixture
    def outage(self, store):
        @contextmanager
        def refusing_every_statement():
            store.db.set_authorizer(lambda *_: sqlite3.SQLITE_DENY)
            yield
            store.db.set_authorizer(None)

        return refusing_every_statement()
