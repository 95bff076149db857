import pytest

from ragward.stores.tantivy import TantivyStore
from ragward.testing import StoreContract
from tests.contract.failing import FallibleMemoryStore
from tests.tantivy.stores import BareStore


class TestInAFolderOverABareStore(StoreContract):
    ORDERED_TIES = KEEPS_STRUCTURE = True

    @pytest.fixture
    def inner(self):
        return BareStore()

    @pytest.fixture
    def store(self, inner, tmp_path):
        return TantivyStore(inner, tmp_path / "tantivy")

    @pytest.fixture
    def outage(self, inner):
        return inner.outage()


class TestInMemory(TestInAFolderOverABareStore):
    ALL_CONDITIONS = True

    @pytest.fixture
    def inner(self):
        return FallibleMemoryStore()

    @pytest.fixture
    def store(self, inner):
        return TantivyStore(inner, None)
