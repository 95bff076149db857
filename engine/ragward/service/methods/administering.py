"""The methods of `Rag` that look after tenants, whole collections and the store."""

import os
from contextlib import suppress

from ragward.model.checks import check_folder, show
from ragward.model.context import Context
from ragward.model.errors import (
    CollectionNotFoundError,
    CorruptStoreError,
    InvalidInputError,
    StoreError,
    TenantNotFoundError,
)
from ragward.model.results import BackupReport, EraseReport, Tenants, Usage, WipeReport
from ragward.service.methods.base import RagBase
from ragward.service.scopes import cancellation
from ragward.service.telemetry import observed
from ragward.stores import copies
from ragward.stores.protocol import (
    Administers,
    BacksUp,
    Drops,
    KeepsAliases,
    ListsTenants,
    Request,
    StoreRequest,
)

_UNCOUNTED = Usage(documents=0, chunks=0, bytes=0)


class AdministeringMethods(RagBase):
    """Lists, measures and erases tenants, drops collections, and backs up the store."""

    def tenants(self) -> Tenants:
        """Names the tenants that have anything stored. It needs no context, and returns no one's data."""
        request = self._store_request()
        if not isinstance(self._store, ListsTenants):
            raise StoreError(
                "this store cannot list its tenants, since each of its requests reaches only one"
            )
        return self._store.tenants(request)

    def usage(self) -> dict[str, Usage]:
        """Counts what the tenant has in each collection, also where only grants or tombstones are left."""
        context, store, counted = self._context(), self._administered("count a tenant's usage"), {}
        for scope in self._scopes.everywhere(context, store):
            with suppress(CollectionNotFoundError):  # it was dropped just now
                if usage := store.usage(Request(scope)):
                    counted[scope.collection.name] = usage
        return counted

    @observed
    def erase_tenant(self) -> EraseReport:
        """Erases the tenant from every collection. If it is interrupted, call it again.

        It raises `TenantNotFoundError` if the tenant has nothing stored. In a shared collection it removes
        only what the tenant itself wrote.
        """
        context, store = self._context(), self._administered("erase a whole tenant")
        self._embedders.query_cache.forget(context.tenant)
        erased, remaining = dict[str, Usage](), []
        # A switch may copy the tenant from a collection that is still to be erased into one that has been.
        for _ in range(2 if isinstance(store, KeepsAliases) else 1):
            for scope in self._scopes.everywhere(context, store):
                with suppress(CollectionNotFoundError):  # it was dropped just now, and the sweep sees to that
                    if usage := _usage_despite_damage(store, Request(scope)):
                        remaining += copies.erase(self._store, Request(scope), self._store.erase)
                        erased.setdefault(scope.collection.name, usage)
        if isinstance(store, Drops):
            dropped, sentences = store.sweep(StoreRequest(context, cancellation()))
            erased, remaining = dict.fromkeys(dropped, _UNCOUNTED) | erased, remaining + sentences
        if not erased:
            raise TenantNotFoundError(
                f"nothing is stored for tenant {show(context.tenant)}; it is mistyped or erased already"
            )
        return EraseReport(erased=erased, remaining=list(dict.fromkeys(remaining)))

    @observed
    def drop(self, collection: str) -> WipeReport:
        """Removes a collection with all tenants' data in it. If it is interrupted, call it again.

        It needs no context, but refuses that of a guest. The name is then free for another model.
        """
        request, store, name = self._store_request(), self._store, self._unshared_name(collection)
        if not isinstance(store, Drops):
            raise StoreError("this store cannot drop a collection; erase it for each tenant")
        if (remaining := store.drop(request, name)) is not None:
            return WipeReport(remaining=list(dict.fromkeys(remaining)))
        if isinstance(store, KeepsAliases) and (own := store.aliases(request.context).get(name)):
            raise InvalidInputError(f"{show(name)} is only an alias of {show(own)}, and `drop` follows none")
        raise CollectionNotFoundError(f"there is no collection {show(name)} to drop")

    @observed
    def backup(self, folder: str | os.PathLike[str]) -> BackupReport:
        """Copies one state of an embedded store, with all tenants, while writers run. It needs no context.

        The new folder opens with `connect`. It appears only once it is whole, durable and verified.
        """
        request = self._store_request()
        if not isinstance(self._store, BacksUp):
            raise StoreError("this store cannot back itself up; use its server's tools, or `export`")
        return self._store.backup(request, check_folder("the backup's folder", folder))

    def _hidden_copies(self, context: Context, name: str) -> list[str]:
        """Returns a sentence if the tenant has data in a collection that an alias of this name hides."""
        store = self._store
        if (
            isinstance(store, KeepsAliases)
            and isinstance(store, Administers)
            and name in store.aliases(context)
        ):
            for scope in self._scopes.everywhere(context, store):
                if scope.collection.name == name and _usage_despite_damage(store, Request(scope)):
                    return [f"Text remains in the collection that the alias {show(name)} hides; drop it."]
        return []

    def _administered(self, action: str) -> Administers:
        if not isinstance(self._store, Administers):
            raise StoreError(f"this store cannot {action}")
        return self._store


def _usage_despite_damage(store: Administers, request: Request) -> Usage | None:
    with suppress(CorruptStoreError):
        return store.usage(request)
    return _UNCOUNTED
