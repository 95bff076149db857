"""Decides whose data a call reaches under a collection's name."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeVar, cast

from ragward.model.access import Filter
from ragward.model.checks import check_collections, check_name, show
from ragward.model.context import CancellationToken, CapturedContext, Context, ambient_cancellation
from ragward.model.document import Document
from ragward.model.errors import CollectionNotFoundError, EmbedderMismatchError, InvalidInputError
from ragward.model.sharing import Shared, check_shared, refuse_guest, share_for_guest
from ragward.stores.protocol import Administers, Drops, GetRequest, KnowledgeStore, Scope, SwitchedError
from ragward.stores.records import Collection

Result = TypeVar("Result")

_NEVER_CANCELLED = CancellationToken()
_NO_FILTER = Filter(frozenset())


class Target(NamedTuple):
    """A collection to read, with the tenant and the filter under which the caller reads it."""

    scope: Scope
    filter: Filter


class Scopes:
    """Makes the scopes of a `Rag`. Only `target` leads to another tenant's data, and `own` refuses guests."""

    def __init__(self, store: KnowledgeStore, shared: Shared | None) -> None:
        self._store, self.shares = store, check_shared(shared)
        self._can_drop = isinstance(store, Drops)

    def current(self, name: str) -> Collection | None:
        """Returns a collection's settings as they are now. `store.collection` may give outdated ones."""
        return cast(Drops, self._store).current(name) if self._can_drop else self._store.collection(name)

    def own_name(self, context: Context, collection: str) -> str:
        """Checks a collection's name, and refuses one in which the tenant is a guest."""
        collection = check_name("collection", collection)
        if self.shares:
            refuse_guest(self.shares, context.tenant, collection)
        return collection

    def own(self, context: Context, collection: str, *, cached: bool = False) -> Scope:
        name = self.own_name(context, collection)
        settings = self._store.collection(name) if cached else self.current(name)
        if settings is None:
            raise CollectionNotFoundError(f"there is no collection {show(collection)}; `index` creates one")
        return Scope(context, settings, cancellation())

    def in_own(self, context: Context, collection: str, work: Callable[[Scope], Result]) -> Result:
        """Does as `read` does, with the tenant's own scope. So a switch that overtakes it repeats `work`."""
        name = self.own_name(context, collection)
        return self.read(context, name, _NO_FILTER, lambda targets: work(targets[0].scope))

    def everywhere(self, context: Context, store: Administers) -> list[Scope]:
        """Returns the tenant's own scope in each collection, by name. A guest may have written earlier."""
        collections = sorted(store.all_collections(context), key=lambda each: each.name)
        return [Scope(context, each, cancellation()) for each in collections]

    def target(self, context: Context, collection: str, filter: Filter, *, cached: bool = False) -> Target:
        share = share_for_guest(self.shares, context.tenant, check_name("collection", collection))
        if share is None:
            return Target(self.own(context, collection, cached=cached), filter)
        owner = replace(context, tenant=share.owner)
        # A remote store picks the credential for a collection's settings by the ambient context.
        scope = CapturedContext(owner).run(self.own, owner, collection, cached=cached)
        return Target(scope, share.guest_filter(filter))

    def targets(
        self, context: Context, collections: object, filter: Filter, *, cached: bool = False
    ) -> list[Target]:
        """Returns a target for a collection's name, or for each of a list of names."""
        if type(collections) is str and collections not in self.shares:
            return [Target(self.own(context, collections, cached=cached), filter)]
        return [self.target(context, name, filter, cached=cached) for name in check_collections(collections)]

    def read(
        self, context: Context, collections: object, filter: Filter, work: Callable[[list[Target]], Result]
    ) -> Result:
        """Calls `work` with the targets, from cached settings, and again if it fails for outdated ones.

        So a read pays nothing to learn that its name was switched, or its collection dropped and made anew.
        """
        if type(collections) is not str:
            collections = check_collections(collections)  # an iterator can be read only once
        targets = self.targets(context, collections, filter, cached=True)
        try:
            return work(targets)
        except SwitchedError:
            current = self.targets(context, collections, filter)
        except (CollectionNotFoundError, EmbedderMismatchError, InvalidInputError):
            if (current := self.targets(context, collections, filter)) == targets:
                raise
        return work(current)

    def document(self, context: Context, collection: str, key: bytes, filter: Filter) -> Document | None:
        """Returns a readable document. A guest sees no rules, and only the principals that admitted it."""
        name = check_name("collection", collection)
        return self.read(context, name, filter, lambda targets: self._document(context, key, *targets[0]))

    def _document(self, context: Context, key: bytes, scope: Scope, filter: Filter) -> Document | None:
        found = self._store.get(GetRequest(scope, key, filter))
        document = found and found[0].to_document(found[1])
        if document and scope.context.tenant != context.tenant:
            held = sorted(filter.principals.intersection(document.principals))
            return replace(document, principals=held, require=None, deny=None)
        return document


def cancellation() -> CancellationToken:
    return ambient_cancellation.get() or _NEVER_CANCELLED
