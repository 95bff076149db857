"""The methods of `Rag` that look after tenants and whole collections."""

from contextlib import suppress

from ragward.model.checks import check_name, show
from ragward.model.context import Context
from ragward.model.errors import (
    CollectionNotFoundError,
    CorruptStoreError,
    MissingContextError,
    StoreError,
    TenantNotFoundError,
)
from ragward.model.results import EraseReport, Tenants, Usage, WipeReport
from ragward.service.methods.base import RagBase
from ragward.service.scopes import cancellation
from ragward.service.telemetry import observed
from ragward.stores import copies
from ragward.stores.protocol import Administers, Drops, Request, StoreRequest

_UNCOUNTED = Usage(documents=0, chunks=0, bytes=0)
_OPERATOR = Context(tenant="default")  # whose credential a call without a context logs in with


class AdministeringMethods(RagBase):
    """Lists, measures and erases tenants, and drops collections."""

    def tenants(self) -> Tenants:
        """Names the tenants that have anything stored. It needs no context, and returns no one's data."""
        request = StoreRequest(self._context_if_any() or _OPERATOR, cancellation())
        return self._administered("list its tenants").tenants(request)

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
        erased, remaining = {}, []
        for scope in self._scopes.everywhere(context, store):
            with suppress(CollectionNotFoundError):  # it was dropped just now, and the sweep sees to that
                if usage := _usage_despite_damage(store, Request(scope)):
                    remaining += copies.erase(self._store, Request(scope), self._store.erase)
                    erased[scope.collection.name] = usage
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
        context = self._context_if_any()
        name = self._scopes.own_name(context, collection) if context else check_name("collection", collection)
        if not isinstance(self._store, Drops):
            raise StoreError("this store cannot drop a collection; erase it for each tenant")
        remaining = self._store.drop(StoreRequest(context or _OPERATOR, cancellation()), name)
        if remaining is None:
            raise CollectionNotFoundError(f"there is no collection {show(name)} to drop")
        return WipeReport(remaining=list(dict.fromkeys(remaining)))

    def _context_if_any(self) -> Context | None:
        with suppress(MissingContextError):
            return self._context()
        return None

    def _administered(self, action: str) -> Administers:
        if not isinstance(self._store, Administers):
            raise StoreError(f"this store cannot {action}")
        return self._store


def _usage_despite_damage(store: Administers, request: Request) -> Usage | None:
    with suppress(CorruptStoreError):
        return store.usage(request)
    return _UNCOUNTED
