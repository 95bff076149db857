"""The store's collections, which are one record of the catalog."""

import json
from collections.abc import Callable
from contextlib import suppress
from itertools import starmap
from typing import NamedTuple, Self

from ragward.model.errors import CorruptStoreError
from ragward.stores import protocol
from ragward.stores.embedded.catalog import COLLECTIONS, Catalog, Records
from ragward.stores.embedded.database import FAILURES
from ragward.stores.records import Collection


class Listing(NamedTuple):
    """The record `collections`. A new catalog has it empty, and each field then has its default."""

    live: dict[str, Collection]
    dropped: list[Collection]  # those whose tenant indexes may not all be wiped yet
    incarnation: int  # that of a collection which is created now

    def encode(self) -> bytes:
        return json.dumps(self._asdict() | {"live": list(self.live.values())}).encode()

    @classmethod
    def decode(cls, body: bytes) -> Self:
        fields = json.loads(body)
        return cls(
            live={each.name: each for each in starmap(Collection, fields.get("live", ()))},
            dropped=list(starmap(Collection, fields.get("dropped", ()))),
            incarnation=fields.get("incarnation", 0),
        )

    def adding(self, collection: Collection) -> Self:
        """Adds a collection unless its name is taken."""
        live = self.live.copy()
        live.setdefault(collection.name, collection._replace(incarnation=self.incarnation))
        return self._replace(live=live)

    def dropping(self, name: str) -> Self:
        live = self.live.copy()
        if (collection := live.pop(name, None)) is None:
            return self
        return self._replace(live=live, dropped=[*self.dropped, collection], incarnation=self.incarnation + 1)

    def forgetting(self, wiped: list[Collection]) -> Self:
        return self._replace(dropped=[each for each in self.dropped if each not in wiped])


class Registry:
    """Keeps the listing that was last read, and decodes the record again only when it has changed."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self._latest: tuple[int | None, Listing] = None, Listing.decode(b"{}")

    @property
    def last_read(self) -> Listing:
        return self._latest[1]

    def assume(self, salvaged: bytes) -> None:
        """Takes the listing from a record that was found in a damaged catalog."""
        self._latest = None, Listing.decode(salvaged)

    def read(self) -> Listing:
        return self.catalog.read(self._read)[1]

    def change(self, edit: Callable[[Listing], Listing], *, frees_room: bool = False) -> Listing:
        self.catalog.change(
            COLLECTIONS, lambda body: edit(Listing.decode(body)).encode(), frees_room=frees_room
        )
        return self.read()

    def require(self, records: Records, name: str, incarnation: int) -> int | None:
        """Raises if this collection was dropped. Returns the checksum of the record that says otherwise."""
        checksum, listing = self._read(records)
        if name not in listing.live or listing.live[name].incarnation != incarnation:
            raise protocol.dropped(name)
        return checksum

    def _read(self, records: Records) -> tuple[int | None, Listing]:
        with suppress(CorruptStoreError, *FAILURES):  # one damaged page must not stop every tenant
            return self._decode(records)
        return self._decode(records.spares())

    def _decode(self, records: Records) -> tuple[int | None, Listing]:
        latest, checksum = self._latest, records.checksum(COLLECTIONS)
        if checksum is None or checksum != latest[0]:
            latest = self._latest = checksum, Listing.decode(records.read(COLLECTIONS))
        return latest
