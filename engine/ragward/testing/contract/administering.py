"""Listing, counting and erasing tenants, and dropping collections. A store that cannot must refuse."""

from collections.abc import Callable
from contextlib import suppress

import pytest

from ragward.model.access import TENANT
from ragward.model.context import CancellationToken, context, current_context
from ragward.model.errors import CollectionNotFoundError, StoreError, TenantNotFoundError
from ragward.model.identity import key_of
from ragward.model.results import Usage
from ragward.service.rag import Rag
from ragward.stores.protocol import Administers, Drops, ListsTenants, LookupRequest, Scope
from ragward.testing.contract.base import DIMENSIONS, OPTIONS, Base, Subject, document, paragraphs
from ragward.testing.embedder import FakeEmbedder


def _refuses(*calls: Callable[[], object]) -> None:
    for call in calls:
        with pytest.raises(StoreError, match="this store cannot"):
            call()


class Administering(Base):
    def test_usage_counts_the_tenants_own_live_documents(self, subject: Subject) -> None:
        text = paragraphs("café", 3)
        subject.index(document("long", text), document("short", "old"), document("gone"))
        if not isinstance(subject.store, Administers):
            _refuses(subject.rag.usage)
            return
        subject.index(document("short", "模型"))
        subject.rag.delete(subject.name, ["gone"])
        with context(self.TENANTS[1]):
            assert subject.name not in subject.rag.usage()
            subject.index(document("other", "four"))
            assert subject.rag.usage()[subject.name] == Usage(documents=1, chunks=1, bytes=4)
        assert subject.rag.usage()[subject.name] == Usage(documents=2, chunks=4, bytes=len(text.encode()) + 6)

    def test_pages_of_a_listing_follow_one_another(self, subject: Subject) -> None:
        ids = ["b", "a b", "\U0001f600", "a", "Z", "\uffe5", "é", "a/", "ab", "gone"]
        for some in ids[::2], ids[1::2], ids[:3]:  # the last write replaces three, and takes them out of "x"
            subject.index(*(document(id, str(some), metadata={"x": len(some) > 3}) for id in some))
        subject.rag.delete(subject.name, [ids.pop()])
        for where, expected in (None, sorted(ids)), ({"x": True}, sorted(ids[3:])):
            for after in None, "a", "aa", "gone", "\U0001f600":
                later = [id for id in expected if id > (after or "")]
                for limit in 1, 4, 100:
                    assert subject.ids(where=where, after=after, limit=limit) == later[:limit]
        assert subject.rag.documents(subject.name, limit=100) == subject.rag.documents(subject.name)
        with context(self.TENANTS[1]):
            assert subject.ids(limit=100) == []

    def test_a_tenant_is_listed_from_its_first_write_until_it_is_erased(self, subject: Subject) -> None:
        subject.index(document("kept"))
        if not isinstance(subject.store, ListsTenants):
            _refuses(subject.rag.tenants)
            return
        with context(self.TENANTS[2]):
            with suppress(TenantNotFoundError):  # what other tests have left
                subject.rag.erase_tenant()
            assert (subject.ids(), subject.rag.delete(subject.name, ["kept"])) == ([], 0)
            others = subject.rag.tenants().names
            assert (self.TENANTS[0] in others, self.TENANTS[2] in others) == (True, False)
            subject.rag.delete(subject.name, ["kept"], sequence=1)
            assert subject.rag.tenants().names == sorted([*others, self.TENANTS[2]])
            subject.rag.erase_tenant()
            assert subject.rag.tenants().names == others

    def test_erasing_a_tenant_takes_all_that_it_has_and_nothing_else(self, subject: Subject) -> None:
        subject.index(document("kept"))
        if not isinstance(subject.store, Administers):
            _refuses(subject.rag.erase_tenant)
            return
        emptied, leaver = Subject(subject.store), self.TENANTS[2]
        with context(leaver):
            with suppress(TenantNotFoundError):  # what other tests have left
                subject.rag.erase_tenant()
            subject.index(document("kept", "four"))
            emptied.index(document("gone", sequence=5))
            emptied.rag.delete(emptied.name, ["gone"], sequence=6)

            erased = subject.rag.erase_tenant().erased
            assert erased == {subject.name: Usage(1, 1, 4), emptied.name: Usage(0, 0, 0)}
            assert (subject.ids(), subject.rag.usage()) == ([], {})
            with pytest.raises(TenantNotFoundError):
                subject.rag.erase_tenant()
            assert emptied.index(document("gone", sequence=1)).indexed == 1  # the tombstone went too
        assert subject.found("budget") == ["kept"]

    def test_a_drop_takes_every_tenants_data_and_frees_the_name(self, subject: Subject) -> None:
        store, name = subject.store, subject.name
        subject.index(document("old", sequence=5))
        if not isinstance(store, Drops):
            _refuses(lambda: subject.rag.drop(name))
            return
        neighbour, dropped = Subject(store), store.collection(name)
        neighbour.index(document("kept"))
        with context(self.TENANTS[1]):
            subject.index(document("old"))

        subject.rag.drop(name)
        for call in (lambda: subject.hits("budget"), subject.ids, lambda: subject.rag.drop(name)):
            with pytest.raises(CollectionNotFoundError):
                call()

        rag = Rag(store, FakeEmbedder(DIMENSIONS + 1), OPTIONS)
        rag.index(name, [document("old", "budget cuts", sequence=1)])
        assert [hit.text for hit in rag.search(name, "budget", principals=[TENANT]).hits] == ["budget cuts"]
        with context(self.TENANTS[1]):
            assert rag.documents(name) == []
        assert dropped
        with pytest.raises(CollectionNotFoundError):  # a call that began before the drop
            store.lookup(
                LookupRequest(Scope(current_context(), dropped, CancellationToken()), [key_of("old")])
            )
        assert neighbour.found("budget") == ["kept"]
