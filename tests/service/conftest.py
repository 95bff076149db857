from contextlib import ExitStack

import pytest

import ragward as rw
from ragward.factory import open_store
from ragward.stores.memory import MemoryStore
from ragward.testing import FakeEmbedder


@pytest.fixture
def embedder():
    return FakeEmbedder()


@pytest.fixture(params=["folder", "memory"])
def connect(request, tmp_path, embedder):
    """Opens the same store again on each call. The test runs as the tenant "acme"."""
    memory = MemoryStore()

    def connect(embedder=embedder, **options):
        if request.param == "memory":
            return stack.enter_context(rw.Rag(memory, embedder, rw.Options(**options)))
        if callable(embedder):  # a loader of local models, as when the caller names none
            store = open_store(tmp_path / "kb", None, None)
            return stack.enter_context(rw.Rag(store, embedder, rw.Options(**options)))
        return stack.enter_context(
            rw.connect(tmp_path / "kb", embedder=embedder, options=rw.Options(**options))
        )

    with ExitStack() as stack, rw.context(tenant="acme"):
        yield connect


@pytest.fixture
def rag(connect):
    return connect()
