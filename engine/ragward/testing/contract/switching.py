"""Aliases, and what a switch carries from the old collection to the new. A store that cannot must refuse."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np
import pytest
from numpy.typing import NDArray

from ragward.embedders.protocol import Purpose
from ragward.model.access import TENANT
from ragward.model.context import CancellationToken, context, current_context
from ragward.model.errors import CollectionNotFoundError, InvalidInputError, StoreError
from ragward.model.results import SwitchReport
from ragward.service.rag import Rag
from ragward.stores.protocol import Administers, KeepsAliases, SwitchRequest
from ragward.testing.contract.base import DIMENSIONS, OPTIONS, Base, Subject, document
from ragward.testing.embedder import FakeEmbedder


class Interrupting(FakeEmbedder):
    """Calls `meanwhile` when it is first asked for vectors."""

    def __init__(self, dimensions: int, meanwhile: Callable[[], object]) -> None:
        super().__init__(dimensions)
        self._pending = [meanwhile]

    def embed(self, texts: list[str], purpose: Purpose) -> NDArray[np.float32]:
        while self._pending:
            self._pending.pop()()
        return super().embed(texts, purpose)


class Rebuild:
    """A subject, and the name of a collection that rebuilds it with a wider model."""

    def __init__(self, subject: Subject) -> None:
        self.subject, self.old, self.new = subject, subject.name, f"{subject.name}_2"
        subject.rag = self.rag = Rag(
            subject.store, FakeEmbedder(DIMENSIONS + 8), OPTIONS, other_embedders=[subject.embedder]
        )

    def switch(self, **arguments: Any) -> SwitchReport:
        return self.rag.alias(self.old, self.new, **arguments)


class Switching(Base):
    @pytest.fixture
    def rebuild(self, subject: Subject) -> Rebuild:
        subject.index(*(document(id, f"budget {id}", TENANT, "group:hr") for id in "abcde"))
        if not isinstance(subject.store, KeepsAliases):
            with pytest.raises(StoreError, match="this store cannot"):
                subject.rag.alias("another name", subject.name)
            pytest.skip("the store keeps no aliases")
        rebuild = Rebuild(subject)
        rebuild.rag.reindex(rebuild.old, rebuild.new)
        return rebuild

    def test_a_switch_carries_all_that_was_done_during_the_rebuild(self, rebuild: Rebuild) -> None:
        subject, rag, name = rebuild.subject, rebuild.rag, rebuild.old
        rag.update(name, ["a"], principals=["group:hr"])
        rag.delete(name, ["b"])
        subject.index(document("c", "budget c", "group:hr"), document("d", "budget cuts"), document("f"))
        rag.update(name, ["g"], principals=["group:hr"], access_sequence=2)
        rag.rename_principal(name, "group:hr", "group:people")
        with context(self.TENANTS[1]):
            subject.index(document("late"))
        before = rag.documents(name)

        report = rebuild.switch()

        assert (report.previous, report.copied, report.deleted) == (name, 3, 1)
        assert (rag.documents(name), rag.aliases()[name]) == (before, rebuild.new)
        assert subject.found("budget") == ["d", "e", "f"]
        assert subject.found("budget", "group:people") == ["a", "c", "e"]
        assert {hit.collection for hit in subject.hits("budget")} == {name}
        subject.index(document("g", access_sequence=1), document("h", "budget", "group:hr"))
        assert subject.found("budget", "group:people") == ["a", "c", "e", "g", "h"]
        assert rag.get(rebuild.new, "h", principals=["group:people"])
        with context(self.TENANTS[1]):
            assert subject.found("budget") == ["late"]

    def test_a_switch_back_carries_as_much(self, rebuild: Rebuild) -> None:
        subject, rag, name = rebuild.subject, rebuild.rag, rebuild.old
        rebuild.switch()
        rag.update(name, ["a"], deny=["group:hr"])
        rag.delete(name, ["b"])
        subject.index(document("f", "budget", "group:hr"))

        with pytest.raises(InvalidInputError, match="hides a collection"):
            rag.alias(name, None)
        assert rag.alias(name, name) == SwitchReport(previous=rebuild.new, copied=1, updated=1, deleted=1)
        assert (subject.found("budget", "group:hr"), name in rag.aliases()) == (["c", "d", "e", "f"], False)

    def test_a_collection_with_documents_of_its_own_is_never_overwritten(self, rebuild: Rebuild) -> None:
        subject, rag = rebuild.subject, rebuild.rag
        rag.index(rebuild.new, [document("a", "budget a", "group:board"), document("b", "budget anew")])
        rag.update(rebuild.old, ["c"], principals=["group:hr"])
        rag.delete(rebuild.old, ["d"])
        subject.index(document("f"))

        with pytest.raises(InvalidInputError, match="has written to"):
            rebuild.switch()
        assert (subject.found("budget"), len(rag.documents(rebuild.new))) == (["a", "b", "e", "f"], 5)

        assert rebuild.switch(copy=False) == SwitchReport(previous=rebuild.old, updated=1, deleted=1)
        assert subject.texts("budget") == ["budget anew", "budget e"]

    def test_an_erasure_during_the_rebuild_stops_the_switch(self, rebuild: Rebuild) -> None:
        rebuild.rag.erase(rebuild.old)
        with pytest.raises(InvalidInputError, match="has no trace"):
            rebuild.switch()
        rebuild.rag.erase(rebuild.new)
        rebuild.switch()
        assert rebuild.subject.ids() == []

    @pytest.mark.parametrize("slow", ["reindex", "alias"])
    def test_a_copy_that_a_switch_overtakes_undoes_no_later_write(self, rebuild: Rebuild, slow: str) -> None:
        subject, rag = rebuild.subject, rebuild.rag
        subject.index(document("a", "budget draft"))

        def switch_and_write() -> None:
            rebuild.switch()
            rag.tenant(self.TENANTS[0]).index(rebuild.old, [document("a", "budget final", "group:board")])

        with pytest.raises(StoreError, match="was switched"):
            getattr(rag, slow)(
                rebuild.old, rebuild.new, embedder=Interrupting(DIMENSIONS + 8, switch_and_write)
            )
        assert (subject.content("a"), subject.content("a", "group:board")) == (None, "budget final")

    def test_a_drop_never_follows_an_alias(self, rebuild: Rebuild) -> None:
        rag, name = rebuild.rag, rebuild.old
        rebuild.switch()
        assert "hides" in rag.compact(name).remaining[-1]
        rag.drop(name)
        assert not any("hides" in sentence for sentence in rag.compact(name).remaining)
        for refused, reason in (name, "only an alias"), (rebuild.new, "is in use"):
            with pytest.raises(InvalidInputError, match=reason):
                rag.drop(refused)
        assert rebuild.subject.found("budget") == list("abcde")
        assert {name, rebuild.new} <= set(rag.collections())

        assert rag.alias(name, None).previous == rebuild.new
        with pytest.raises(CollectionNotFoundError):
            rebuild.subject.hits("budget")

    def test_a_write_waits_for_a_switch_and_lands_in_the_new_collection(self, rebuild: Rebuild) -> None:
        store, rag, name = rebuild.subject.store, rebuild.rag, rebuild.old
        assert isinstance(store, Administers)
        assert isinstance(store, KeepsAliases)
        live = {each.name: each for each in store.all_collections(current_context())}
        revoke, done = rag.tenant(self.TENANTS[0]).update, threading.Event()

        with ThreadPoolExecutor(1) as pool:

            def finish() -> None:
                revoked = pool.submit(revoke, name, ["a"], principals=["group:hr"])
                revoked.add_done_callback(lambda _: done.set())
                assert not done.wait(0.2)
                assert "a" in rebuild.subject.found("budget")  # readers never wait
                with pytest.raises(StoreError, match="was switched"):  # nor does a copy, which would be late
                    rag.reindex(name, rebuild.new)

            store.switch(
                SwitchRequest(
                    current_context(), CancellationToken(), name, live[name], live[rebuild.new], finish
                )
            )
        assert rag.get(rebuild.new, "a", principals=[TENANT]) is None
        assert rebuild.subject.found("budget") == list("bcde")

    def test_a_switch_that_fails_holds_no_writer_back(self, rebuild: Rebuild) -> None:
        store, name = rebuild.subject.store, rebuild.old
        assert isinstance(store, KeepsAliases)

        def fail() -> None:
            raise KeyboardInterrupt

        with suppress(KeyboardInterrupt):
            store.switch(SwitchRequest(current_context(), CancellationToken(), name, None, None, fail))
        assert rebuild.rag.delete(name, ["a"]) == 1
        assert (len(rebuild.rag.documents(rebuild.new)), name in rebuild.rag.aliases()) == (5, False)
