"""Points a name at another collection, once that has all that was done to the old one.

Each tenant is caught up while writes go on. The store then holds back the writers of that name, the tenants
that have written meanwhile are caught up once more, and the name is switched.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ragward.model.context import CapturedContext
from ragward.model.errors import InvalidInputError
from ragward.model.results import SwitchReport
from ragward.service.catching_up import CatchUp, Fill
from ragward.stores import copies
from ragward.stores.protocol import Request, Scope, StoreRequest, Switches, SwitchRequest
from ragward.stores.records import Collection

_ROUNDS = 3  # before writers wait. The first may embed for long, and each later one has less to do.


class Switch:
    """One call of `alias` that replaces a collection. Without `fill`, no document is copied."""

    def __init__(
        self,
        store: Switches,
        request: StoreRequest,
        name: str,
        old: Collection,
        new: Collection,
        fill: Fill | None,
    ) -> None:
        self._store, self._request, self._fill = store, request, fill
        self._switch = SwitchRequest(*request, name, old, new, finish=partial(self._catch_up, new))
        # If another switch of the name overtakes this one, the next call with either of these raises.
        self._old, self._new = old._replace(known_as=name), new._replace(rebuilds=name)
        self._seen: dict[str, list[object]] = {}  # each tenant's revisions when it was last compared
        self._counts = Counter[str]()

    def run(self) -> SwitchReport:
        self._refuse_unnamed()
        if self._fill:  # first, so that the name of a wrong collection changes nothing in it
            for tenant in self._store.revisions(self._request, [self._old, self._new]):
                self._visit(tenant, self._new, CatchUp.refuse_own_documents)
        for _ in range(_ROUNDS):
            self._catch_up(self._new)
        self._store.switch(self._switch)
        return SwitchReport(previous=self._old.name, **self._counts)

    def _catch_up(self, new: Collection) -> None:
        """Visits each tenant that has changed since it was last compared."""
        work = partial(CatchUp.mirror, fill=self._fill) if self._fill else CatchUp.merge_edits
        try:
            for tenant, revisions in self._follow_erasures(new).items():
                if revisions != self._seen.get(tenant):
                    self._seen[tenant] = revisions
                    self._counts.update(self._visit(tenant, new, work))
        finally:  # or else a visit could bring back a tenant that was erased during it
            self._follow_erasures(new)

    def _follow_erasures(self, new: Collection) -> dict[str, list[object]]:
        """Erases the copy of each tenant that was erased since its visit, and returns the others' revisions.

        A mirror also watches the new collection, where a `reindex` may still be writing an older snapshot.
        """
        revisions = self._store.revisions(self._request, [self._old, new] if self._fill else [self._old])
        for tenant, (before, *_) in list(self._seen.items()):
            if before is not None and revisions.get(tenant, [None])[0] is None:
                copies.erase(self._store, Request(self._scope(tenant, new)), self._store.erase)
                del self._seen[tenant]
                revisions.pop(tenant, None)
        return revisions

    def _visit(
        self, tenant: str, new: Collection, work: Callable[[CatchUp], Counter[str] | None]
    ) -> Counter[str] | None:
        scopes = self._scope(tenant, self._old), self._scope(tenant, new)
        # A hosted model picks its key by the ambient context.
        return CapturedContext(scopes[0].context).run(work, CatchUp(self._store, *scopes))

    def _scope(self, tenant: str, collection: Collection) -> Scope:
        return Scope(replace(self._request.context, tenant=tenant), collection, self._request.cancellation)

    def _refuse_unnamed(self) -> None:
        """Only a collection of format 1 can have such tenants. Without `fill`, those of the old one stay."""
        matters = self._new.incarnation == 0 or (self._old.incarnation == 0 and self._fill)
        if matters and (unnamed := self._store.tenants(self._request).unnamed):
            raise InvalidInputError(
                f"{unnamed:,} tenant indexes from release 0.1 have no tenant's name, so the switch could "
                "leave their writes behind; reindex or compact as each of their tenants, "
                "or switch without copying"
            )
