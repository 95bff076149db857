"""The engine's front door."""

import inspect
import os
from collections.abc import Callable
from heapq import nsmallest
from operator import attrgetter
from typing import Self

from ragward.embedders.external import ExternalEmbedder
from ragward.embedders.protocol import Embedder
from ragward.kernels.warming import prepare_all
from ragward.model.access import (
    Filter,
)
from ragward.model.checks import (
    INT64_MAX,
    check_integer,
    check_name,
)
from ragward.model.context import Context
from ragward.model.errors import StoreError
from ragward.model.exhaustion import reporting_exhaustion
from ragward.model.results import (
    DocumentInfo,
    VerifyReport,
    WipeReport,
)
from ragward.model.sharing import share_for_guest
from ragward.model.where import check_where
from ragward.service.methods.administering import AdministeringMethods
from ragward.service.methods.aliasing import AliasingMethods
from ragward.service.methods.base import Where
from ragward.service.methods.editing import EditingMethods
from ragward.service.methods.explaining import ExplainingMethods
from ragward.service.methods.reading import ReadingMethods
from ragward.service.methods.writing import DEFAULT_LANGUAGE, WritingMethods
from ragward.service.telemetry import observed
from ragward.stores import copies, protocol
from ragward.stores.protocol import KnowledgeStore, Request, Scope
from ragward.stores.records import Entry
from ragward.text.chunking import ChunkPolicy


class Rag(
    WritingMethods, ReadingMethods, EditingMethods, ExplainingMethods, AdministeringMethods, AliasingMethods
):
    """Indexes and searches one store, for the tenant of the ambient `context`. Thread-safe.

    `shared` names collections whose owner's documents all other tenants may search and get.
    `audit` is given an `AuditEvent` for each search, read and write, with the query if `audit_queries`.
    """

    def tenant(self, tenant: str, region: str | None = None, environment: str | None = None) -> "Rag":
        """Returns a handle with the same methods that acts for this tenant, whatever the ambient context."""
        from ragward.service.tenant import TenantRag  # it derives from this class

        return TenantRag(self, tenant, region, environment)

    def documents(
        self,
        collection: str,
        *,
        where: Where | None = None,
        after: str | None = None,
        limit: int | None = None,
    ) -> list[DocumentInfo]:
        """The tenant's documents by id, without their text. For indexers: no principal is asked for.

        For a page, give a `limit`, and the last id of the page before as `after`.
        """
        context, after = self._context(), "" if after is None else check_name("after", after)
        limit = INT64_MAX if limit is None else check_integer("limit", limit, 1, INT64_MAX)
        conditions = check_where(where, self.options.max_metadata_characters)
        entries = self._scopes.in_own(
            context,
            collection,
            lambda scope: _page(self._store, protocol.PageRequest(scope, conditions, after, limit)),
        )
        return [entry.to_info() for entry in entries]

    def collections(self) -> list[str]:
        """The collections in which the tenant has a document of its own."""
        return sorted(self._store.collections(self._context()))

    def language(self, collection: str) -> str:
        """Returns the collection's language, such as "english"."""
        return self._scopes.target(self._context(), collection, Filter(frozenset())).scope.collection.language

    def warm_up(self, collection: str) -> None:
        """Loads every kernel and the collection's model, and embeds one query, so that no later call waits.

        For a collection that does not exist, it loads the model that `index` would use, and creates nothing.
        """
        self._context()
        settings = self._scopes.current(check_name("collection", collection))
        prepare_all()
        # Another process may yet create the collection with another model, so the stand-in has no name.
        settings = settings or self._embedders.describe("", DEFAULT_LANGUAGE)
        embedder = self._embedders.of(settings)
        if not isinstance(self._embedder, ExternalEmbedder):
            embedder.embed_anew(["ready"])

    @observed
    def compact(self, collection: str) -> WipeReport:
        """Merges the tenant's data now, and wipes what was deleted or replaced. Says where copies remain."""
        wipe = self._store.compact if isinstance(self._store, protocol.Compacts) else lambda request: None
        return self._wipe(
            self._context(), collection, lambda request: copies.compact(self._store, request, wipe)
        )

    @observed
    def erase(self, collection: str) -> WipeReport:
        """Removes the tenant's data from the collection, tombstones included. Says where copies remain."""
        context = self._context()
        self._embedders.query_cache.forget(context.tenant)
        return self._wipe(
            context, collection, lambda request: copies.erase(self._store, request, self._store.erase)
        )

    @observed
    def export_parquet(
        self, collection: str, path: str | os.PathLike[str], *, overwrite: bool = False
    ) -> int:
        """Writes the tenant's documents, vectors, tombstones and grants to a file, and counts the documents.

        The file holds every document, whoever may read it, and appears whole or not at all. Without
        `overwrite`, it replaces only an export of the same tenant, and never a full one with an empty one.
        """
        from ragward.service.exporting import export_parquet  # Parquet is slow to import

        return export_parquet(
            self._store, self._scope(self._context(), collection), path, overwrite=overwrite
        )

    def verify(self) -> VerifyReport:
        """Checks every stored byte of every tenant. It needs no context, and returns no one's data."""
        self._check_open()
        if not isinstance(self._store, protocol.Verifies):
            raise StoreError("this store has no files to verify")
        return self._store.verify()

    def close(self) -> None:
        self._closed = True
        try:
            self._store.close()
        finally:
            self._embedders.close()
            if self._trail:
                self._trail.close()

    def _wipe(self, context: Context, collection: str, wipe: Callable[[Request], list[str]]) -> WipeReport:
        remaining = self._scopes.in_own(context, collection, lambda scope: wipe(Request(scope)))
        return WipeReport(remaining=remaining + self._hidden_copies(context, collection))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


for _name, _method in inspect.getmembers(Rag, inspect.isfunction):
    if not _name.startswith("_"):
        setattr(Rag, _name, reporting_exhaustion(_method))


def _page(store: KnowledgeStore, request: protocol.PageRequest) -> list[Entry]:
    scope, conditions, after, limit = request
    if limit < INT64_MAX and isinstance(store, protocol.ListsPages):
        return store.scan_page(request)
    later = (each for each in store.scan(protocol.ScanRequest(scope, conditions)) if each.record.id > after)
    by_id = attrgetter("record.id")
    return sorted(later, key=by_id) if limit == INT64_MAX else nsmallest(limit, later, by_id)


def owning_embedders(rag: Rag, embedders: list[Embedder]) -> Rag:
    """For `connect`, with the embedders that it made: nobody else could close those."""
    rag._embedders.owned = embedders
    return rag


def naming_model(rag: Rag) -> Rag:
    """For the command line, when its settings name the model that its loader gives a new collection."""
    rag._embedders.is_named = True
    return rag


def following_collections(rag: Rag) -> Rag:
    """For the command line, when its options name no chunk size: each collection's own then applies."""
    rag._states_chunk_sizes = False
    return rag


def store_behind(rag: Rag) -> KnowledgeStore:
    """For the command line: the store as the `Rag` uses it, so that its own writes are audited too."""
    return rag._store


def is_guest(rag: Rag, collection: str) -> bool:
    """For the server: whether another tenant shares this collection with the ambient one."""
    return share_for_guest(rag._scopes.shares, rag._context().tenant, collection) is not None


def destination(rag: Rag, collection: str) -> tuple[KnowledgeStore, Scope, ChunkPolicy]:
    """For our own indexers: the store, the scope, and how `index` would cut."""
    context = rag._context()
    settings = rag._scope(context, collection).collection
    scope, indexer = rag._indexer(context, collection, None, settings, rag._embedders, "raise", None)
    return rag._store, scope, indexer.policy
