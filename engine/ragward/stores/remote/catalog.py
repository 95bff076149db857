"""Our collections as a service's. Each is created together with its settings, so the first creator wins."""

import json
import math
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Generic

from ragward.model.access import to_json
from ragward.model.checks import check_integer, show
from ragward.model.context import CancellationToken, Context, ambient_cancellation
from ragward.model.errors import CollectionNotFoundError, StoreError
from ragward.model.identity import key_of
from ragward.stores.protocol import Scope
from ragward.stores.records import Collection
from ragward.stores.remote.connection import Client, Connection, Reply

FORMAT = 2


class Catalog(ABC, Generic[Client]):
    """Remembers the collections that it has found, since their settings never change."""

    separator: str  # between the words of the service's names
    dimensions: tuple[int, int]  # the least and the most

    def __init__(self, connection: Connection[Client], prefix: str) -> None:
        self.connection, self._known = connection, dict[str, Collection]()
        self._loaded_at: dict[str, float] = {}
        # A service may fold case, so the hash keeps prefixes apart.
        self._start = self.separator.join([*_words(prefix), key_of(prefix).hex()[:8], ""])

    @abstractmethod
    def names(self, client: Client) -> list[str]:
        """Returns the names of all the service's collections."""

    @abstractmethod
    def open(self, name: str, client: Client) -> str | None:
        """Returns the settings that a collection was created with, or None if it is missing."""

    @abstractmethod
    def create(self, name: str, dimensions: int, settings: str, client: Client) -> None:
        """Creates a collection, unless it exists."""

    def service_name(self, name: str) -> str:
        """Returns the service's name for a collection, which is legible, valid and distinct for any name."""
        return self._start + self.separator.join([*_words(name), key_of(name).hex()])

    def find(self, context: Context, name: str) -> Collection | None:
        return self._load(context, self.service_name(name))

    def ensure(self, context: Context, collection: Collection) -> Collection:
        if found := self.find(context, collection.name):
            return found
        what = f"the dimensions of a collection in {self.connection.service.name}"
        dimensions = check_integer(what, collection.dimensions, *self.dimensions)
        settings = to_json({"format": FORMAT, **collection.settings()})
        self._call(context, partial(self.create, self.service_name(collection.name), dimensions, settings))
        if found := self.find(context, collection.name):
            return found
        raise StoreError(
            f"collection {show(collection.name)} was dropped just now; try again", retryable=True
        )

    def all(self, context: Context) -> list[Collection]:
        names = [name for name in self._call(context, self.names) if name.startswith(self._start)]
        return [collection for name in names if (collection := self._load(context, name))]

    def call(self, scope: Scope, request: Callable[[Client], Reply]) -> Reply:
        """Makes a request to the scope's collection, which is forgotten if it has been dropped."""
        try:
            return self.connection.call(scope.context, scope.cancellation, request)
        except CollectionNotFoundError:
            self._known.pop(self.service_name(scope.collection.name), None)
            raise

    def confirm(self, scope: Scope, max_age: float) -> None:
        """Raises if the collection was dropped and made anew with other settings, over `max_age` s ago."""
        name = self.service_name(scope.collection.name)
        if time.monotonic() - self._loaded_at.get(name, -math.inf) >= max_age:
            self._known.pop(name, None)
        if self._load(scope.context, name) != scope.collection:
            raise CollectionNotFoundError(f"collection {show(scope.collection.name)} was dropped; try again")

    def _load(self, context: Context, name: str) -> Collection | None:
        if known := self._known.get(name):
            return known
        if (settings := self._call(context, partial(self.open, name))) is None:
            return None
        try:
            stated = json.loads(settings)
            collection = Collection(**stated) if stated.pop("format") == FORMAT else None
        except (ValueError, TypeError, KeyError, AttributeError):
            collection = None
        if collection is None:
            raise StoreError(
                f"{show(name)} in {self.connection.service.name} is not in Ragward's format {FORMAT}; "
                "upgrade Ragward, or choose another `prefix`"
            )
        self._known[name], self._loaded_at[name] = collection, time.monotonic()
        return collection

    def _call(self, context: Context, request: Callable[[Client], Reply]) -> Reply:
        return self.connection.call(context, ambient_cancellation.get() or CancellationToken(), request)


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z][a-z0-9]*", name.lower()[:32]) or ["x"]
