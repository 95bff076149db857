"""Tells whose each tenant index is, and which collection it belongs to, in a store that keys them by hash.

Format 1 recorded only that hash. A name that is known from any one tenant index explains all of its tenant's.
"""

from collections.abc import Callable, Iterable, Mapping
from hashlib import sha256

from ragward.model.checks import show
from ragward.model.identity import framed
from ragward.model.results import Tenants
from ragward.stores.records import Collection


def index_name(tenant: str, collection: str, incarnation: int = 0) -> str:
    """Returns the name of a tenant index, and of each copy of it, in 32 hex digits."""
    parts = (tenant, collection, str(incarnation)) if incarnation else (tenant, collection)
    return sha256(framed(*parts)).hexdigest()[:32]


class Census:
    """A store's tenant indexes, by name, each with its recorded tenant or None."""

    def __init__(
        self,
        indexes: Mapping[str, str | None],
        collections: Iterable[Collection],
        guesses: Iterable[str] = (),
    ) -> None:
        """`collections` include the dropped ones, and `guesses` are tenants that may have an index too."""
        self._indexes, self._tenants = indexes, set(filter(None, indexes.values()))
        self._candidates = self._tenants.union(guesses)
        self._unnamed = {name for name, tenant in indexes.items() if tenant is None}
        for collection in filter(_may_be_of_format_1, collections):
            if self._unnamed:
                self._unnamed -= self._known_in(collection)

    def to_tenants(self) -> Tenants:
        return Tenants(sorted(self._tenants), len(self._unnamed))

    def revisions(
        self, collections: list[Collection], revision_of: Callable[[str], object]
    ) -> dict[str, list[object]]:
        """Answers `KeepsAliases.revisions`, given a function from a tenant index's name to its revision."""
        revisions = {}
        for tenant in sorted(self._tenants):
            names = [index_name(tenant, each.name, each.incarnation) for each in collections]
            if any(name in self._indexes for name in names):
                revisions[tenant] = [revision_of(name) if name in self._indexes else None for name in names]
        return revisions

    def of_dropped(self, dropped: Collection, live: Iterable[Collection]) -> tuple[list[str], list[str]]:
        """Returns the tenant indexes that go with a dropped collection, and a sentence if more may be its.

        The unnamed ones go with the last collection that they could belong to.
        """
        own = self._known_in(dropped)
        if not (self._unnamed and _may_be_of_format_1(dropped)):
            return sorted(own), []
        if not any(map(_may_be_of_format_1, live)):
            return sorted(own | self._unnamed), []
        return sorted(own), [
            f"Data of {show(dropped.name)} may remain in unnamed tenant indexes ({len(self._unnamed):,}), "
            "where no call reads it. Once their tenants have written or compacted, the next drop removes it."
        ]

    def _known_in(self, collection: Collection) -> set[str]:
        names = (index_name(tenant, collection.name, collection.incarnation) for tenant in self._candidates)
        return self._indexes.keys() & names


def _may_be_of_format_1(collection: Collection) -> bool:
    """An upgrade gives all later collections a higher incarnation."""
    return collection.incarnation == 0
