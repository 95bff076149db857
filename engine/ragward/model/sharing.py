"""Collections that the operator shares with all tenants, and what their guests count as.

A guest is a caller of any tenant but the collection's owner.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from ragward.model.access import PUBLIC, TENANT, Filter
from ragward.model.checks import check_list, check_name, show
from ragward.model.errors import InvalidInputError, SharedCollectionError

_GUEST = "ragward:guest"  # no document can name it; it keeps a guest's principals from being empty


@dataclass(frozen=True)
class Share:
    """Opens the `owner` tenant's documents in one collection to the searches of all other tenants.

    Any tenant may give its users a principal such as "admin". So of a guest's principals only `PUBLIC`
    grants access, and those that the operator lists in `principals`.
    """

    owner: str
    principals: Collection[str] = ()

    def __post_init__(self) -> None:
        check_name("the owner of a shared collection", self.owner)
        names = frozenset(check_name("a principal", n) for n in check_list("principals", self.principals))
        for name in names:
            if name.startswith("ragward:") and name != PUBLIC:
                raise InvalidInputError(
                    f"{show(name)} cannot cross tenants; give the documents for guests ragward.PUBLIC"
                )
        object.__setattr__(self, "principals", names)

    def guest_filter(self, filter: Filter) -> Filter:
        """Returns a guest's filter for the owner's documents.

        A principal that grants nothing there can still be denied. `TENANT` means another tenant altogether.
        """
        crossing = filter.principals & {PUBLIC, *self.principals}
        return Filter(crossing | {_GUEST}, filter.conditions, filter.principals - crossing - {TENANT})


Shared = Mapping[str, str | Share]  # by collection; a string names the owner


def check_shared(shared: object) -> dict[str, Share]:
    if not isinstance(shared, Mapping | None):
        raise InvalidInputError(
            f'shared must map collections to their owners, as in {{"help": "vendor"}}, not {show(shared)}'
        )
    return {
        check_name("a shared collection", name): share if isinstance(share, Share) else Share(share)
        for name, share in (shared or {}).items()
    }


def share_for_guest(shares: Mapping[str, Share], tenant: str, collection: str) -> Share | None:
    """Returns the collection's share, if it has one and another tenant owns it."""
    share = shares.get(collection)
    return share if share and share.owner != tenant else None


def refuse_guest(shares: Mapping[str, Share], tenant: str, collection: str) -> None:
    if share_for_guest(shares, tenant, collection):
        raise SharedCollectionError(
            f"collection {show(collection)} is shared by another tenant, so this one can only search it and "
            "get its documents; data of its own under that name is reached by connecting without `shared`"
        )
