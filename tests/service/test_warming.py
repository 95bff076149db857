"""`Rag.warm_up` and `Rag.language`."""

import pytest

import ragward as rw
from ragward.stores.memory import MemoryStore
from ragward.testing import FakeEmbedder


def test_warming_runs_the_model_and_creates_no_collection():
    purposes = []

    class Watched(FakeEmbedder):
        def embed(self, texts, purpose):
            purposes.append(purpose)
            return super().embed(texts, purpose)

    with rw.Rag(MemoryStore(), Watched()) as rag, rw.context("acme"):
        rag.warm_up("new")
        assert purposes == ["query"]
        with pytest.raises(rw.CollectionNotFoundError):
            rag.language("new")
        rag.index("new", [], language="german")
        assert rag.language("new") == "german"


def test_warming_refuses_a_model_that_is_not_the_collections():
    store = MemoryStore()
    with rw.context("acme"):
        rw.Rag(store, FakeEmbedder(16)).index("kb", [])
        with pytest.raises(rw.EmbedderMismatchError):
            rw.Rag(store, FakeEmbedder(8)).warm_up("kb")
