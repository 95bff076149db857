"""Decides whose data a call reaches under a collection's name."""

from dataclasses import replace
from typing import NamedTuple

from ragward.model.access import Filter
from ragward.model.checks import check_collections, check_name, show
from ragward.model.context import CancellationToken, CapturedContext, Context, ambient_cancellation
from ragward.model.document import Document
from ragward.model.errors import CollectionNotFoundError
from ragward.model.sharing import Shared, check_shared, refuse_guest, share_for_guest
from ragward.stores.protocol import GetRequest, KnowledgeStore, Scope

_NEVER_CANCELLED = CancellationToken()


class Target(NamedTuple):
    """A collection to read, with the tenant and the filter under which the caller reads it."""

    scope: Scope
    filter: Filter


class Scopes:
    """Makes the scopes of a `Rag`. Only `target` leads to another tenant's data, and `own` refuses guests."""

    def __init__(self, store: KnowledgeStore, shared: Shared | None) -> None:
        self._store, self.shares = store, check_shared(shared)

    def own_name(self, context: Context, collection: str) -> str:
        """Checks a collection's name, and refuses one in which the tenant is a guest."""
        collection = check_name("collection", collection)
        if self.shares:
            refuse_guest(self.shares, context.tenant, collection)
        return collection

    def own(self, context: Context, collection: str) -> Scope:
        settings = self._store.collection(self.own_name(context, collection))
        if settings is None:
            raise CollectionNotFoundError(f"there is no collection {show(collection)}; `index` creates one")
        return Scope(context, settings, cancellation())

    def target(self, context: Context, collection: str, filter: Filter) -> Target:
        share = share_for_guest(self.shares, context.tenant, check_name("collection", collection))
        if share is None:
            return Target(self.own(context, collection), filter)
        owner = replace(context, tenant=share.owner)
        # A remote store picks the credential for a collection's settings by the ambient context.
        return Target(CapturedContext(owner).run(self.own, owner, collection), share.guest_filter(filter))

    def targets(self, context: Context, collections: object, filter: Filter) -> list[Target]:
        """Returns a target for a collection's name, or for each of a list of names."""
        if type(collections) is str and collections not in self.shares:
            return [Target(self.own(context, collections), filter)]
        return [self.target(context, name, filter) for name in check_collections(collections)]

    def document(self, context: Context, collection: str, key: bytes, filter: Filter) -> Document | None:
        """Returns a readable document. A guest sees no rules, and only the principals that admitted it."""
        scope, filter = self.target(context, collection, filter)
        found = self._store.get(GetRequest(scope, key, filter))
        document = found and found[0].to_document(found[1])
        if document and scope.context.tenant != context.tenant:
            held = sorted(filter.principals.intersection(document.principals))
            return replace(document, principals=held, require=None, deny=None)
        return document


def cancellation() -> CancellationToken:
    return ambient_cancellation.get() or _NEVER_CANCELLED
