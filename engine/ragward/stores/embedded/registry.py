"""The store's listing, which is one record of the catalog, and the commits that depend on it.

A switch marks its name as held, and has the lock of `segments/` until it is done. A commit that finds the
mark waits for that lock. So a mark that is still there afterwards is that of a switch which failed or died.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import starmap
from typing import Protocol
from weakref import WeakValueDictionary

from ragward.model.errors import CorruptStoreError
from ragward.stores.embedded.catalog import COLLECTIONS, Catalog, Changes, Records
from ragward.stores.embedded.database import FAILURES
from ragward.stores.embedded.format import INDEXES_FOLDER
from ragward.stores.embedded.locking import FolderBusyError, while_existing_locked
from ragward.stores.listing import Claim, Listing
from ragward.stores.protocol import SwitchedError, SwitchRequest
from ragward.stores.records import Collection


class Mapped(Protocol):
    name: str

    def unmap(self) -> None: ...


class _HeldError(Exception):
    """A commit found its name held."""


def encode_listing(listing: Listing) -> bytes:
    others = {
        name: getattr(listing, name) for name in ("dropped", "incarnation", "aliases", "held", "erasures")
    }
    return json.dumps({"live": list(listing.live.values()), **others}).encode()


def decode_listing(body: bytes) -> Listing:
    """A new catalog has an empty record, and each field then has its default."""
    fields = json.loads(body)
    live, dropped = (list(starmap(Collection, fields.pop(name, ()))) for name in ("live", "dropped"))
    return Listing({each.name: each for each in live}, dropped, **fields)


class Registry:
    """Keeps the listing that was last read, and decodes the record again only when it has changed.

    It then unmaps the tenant indexes that are gone, since no later call may come to find that out.
    """

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self._latest: tuple[int | None, Listing] = None, Listing()
        self.open_indexes = WeakValueDictionary[int, Mapped]()
        self._while_no_switch_runs = partial(while_existing_locked, catalog.path.with_name(INDEXES_FOLDER))

    @property
    def last_read(self) -> Listing:
        return self._latest[1]

    def assume(self, salvaged: bytes) -> None:
        """Takes the listing from a record that was found in a damaged catalog."""
        self._latest = None, decode_listing(salvaged)

    def read(self) -> Listing:
        return self.catalog.read(self._read)[1]

    def change(self, edit: Callable[[Listing], Listing], *, frees_room: bool = False) -> Listing:
        self.catalog.change(
            COLLECTIONS, lambda body: encode_listing(edit(decode_listing(body))), frees_room=frees_room
        )
        return self.read()

    def require(self, records: Records, claim: Claim) -> int | None:
        """Does as `Listing.require` does, and returns the checksum of the listing that passed."""
        checksum, listing = self._read(records)
        listing.require(claim)
        return checksum

    def commit(self, claim: Claim, changes: Changes, drop_under: list[str]) -> None:
        """Commits to a tenant index, unless `require` raises. It first waits for a switch of the name."""

        def check(records: Records) -> None:
            listing = self._read(records)[1]
            listing.require(claim)
            if listing.holds(claim.known_as) or listing.holds(claim.rebuilds):
                raise _HeldError

        release = partial(self.change, lambda listing: listing.holding(None))
        while True:
            with suppress(_HeldError):
                return self.catalog.commit(changes, drop_under, check=check)
            try:  # a copy must not wait, since the switch needs its writer lock
                self._while_no_switch_runs(release, wait=claim.rebuilds is None)
            except FolderBusyError:
                raise SwitchedError.of(str(claim.rebuilds)) from None

    def await_switch(self, claim: Claim) -> None:
        """Waits for a switch of the name, if one is under way, and then does as `Listing.require` does."""
        if (listing := self.read()).holds(claim.known_as):
            listing = self._while_no_switch_runs(self.read)
        listing.require(claim)

    def switch(self, request: SwitchRequest) -> None:
        def hold_and_switch() -> None:
            self.change(lambda listing: listing.holding(request.name))
            request.finish()
            self.change(lambda listing: listing.switching(request))

        self._while_no_switch_runs(hold_and_switch)

    def _read(self, records: Records) -> tuple[int | None, Listing]:
        with suppress(CorruptStoreError, *FAILURES):  # one damaged page must not stop every tenant
            return self._decode(records)
        return self._decode(records.spares())

    def _decode(self, records: Records) -> tuple[int | None, Listing]:
        latest, checksum = self._latest, records.checksum(COLLECTIONS)
        if checksum is None or checksum != latest[0]:
            latest = self._latest = checksum, decode_listing(records.read(COLLECTIONS))
            for reference in self.open_indexes.valuerefs():
                if (index := reference()) and records.checksum(index.name) is None:
                    index.unmap()
        return latest
