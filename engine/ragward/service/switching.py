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
from ragward.stores.protocol import Request, Scope, StoreRequest, Switches, SwitchRequest
from ragward.stores.records import Collection


class Switch:
    """One call of `alias` that replaces a collection."""

    def __init__(self, store: Switches, request: StoreRequest, old: Collection, new: Collection) -> None:
        self._store, self._request, self._old, self._new = store, request, old, new
        self._counts = Counter[str]()

    def run(self, name: str, fill: Fill | None) -> SwitchReport:
        """Without `fill`, no document is copied."""
        self._refuse_unnamed()
        if fill:  # first, so that the name of a wrong collection changes nothing in it
            self._visit_tenants(CatchUp.refuse_own_documents, {})
        work = partial(CatchUp.mirror, fill=fill) if fill else CatchUp.merge_edits
        catch_up = partial(self._visit_tenants, work, {})
        catch_up()
        catch_up()  # the first round may have embedded for long, and writers are to wait for a short one
        self._store.switch(SwitchRequest(*self._request, name, self._old, self._new, finish=catch_up))
        return SwitchReport(previous=self._old.name, **self._counts)

    def _visit_tenants(self, work: Callable[[CatchUp], Counter[str] | None], seen: dict[str, object]) -> None:
        """Calls `work` for each tenant whose old collection has changed since its revision in `seen`."""
        for tenant in self._store.tenants(self._request).names:
            context = replace(self._request.context, tenant=tenant)
            old, new = (Scope(context, each, self._request.cancellation) for each in (self._old, self._new))
            revision = self._store.revision(Request(old))
            if tenant not in seen or revision != seen[tenant]:
                as_tenant = CapturedContext(
                    context
                ).run  # a hosted model picks its key by the ambient context
                self._counts.update(as_tenant(work, CatchUp(self._store, old, new)))
                seen[tenant] = revision

    def _refuse_unnamed(self) -> None:
        if self._old.incarnation == 0 and (unnamed := self._store.tenants(self._request).unnamed):
            raise InvalidInputError(
                f"{unnamed:,} tenant indexes from release 0.1 have no tenant's name, so the switch could "
                "leave their writes behind; reindex or compact as each of their tenants first"
            )
