"""The names in a store: its collections, and the aliases that stand for them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self, TypeGuard

from ragward.model.checks import show
from ragward.model.errors import InvalidInputError
from ragward.stores import protocol
from ragward.stores.records import Collection


class Claim(NamedTuple):
    """The fields of a scope's `Collection` that a drop or a switch can outdate."""

    name: str
    incarnation: int
    known_as: str | None
    rebuilds: str | None

    @classmethod
    def of(cls, collection: Collection) -> Self:
        return cls(collection.name, collection.incarnation, collection.known_as, collection.rebuilds)

    def check(self, incarnation: int | None, aliases: Mapping[str, str]) -> None:
        """Raises if it is outdated, given the incarnation that now has its name."""
        if self.known_as is not None and aliases.get(self.known_as, self.known_as) != self.name:
            raise protocol.SwitchedError.of(self.known_as)
        if self.rebuilds is not None and aliases.get(self.rebuilds, self.rebuilds) == self.name:
            raise protocol.SwitchedError.of(self.rebuilds)
        if incarnation != self.incarnation:
            raise protocol.dropped(self.name)


@dataclass(frozen=True)
class Listing:
    """A value, of which each change makes another. An alias hides a collection that has the same name."""

    live: dict[str, Collection] = field(default_factory=dict)
    dropped: list[Collection] = field(default_factory=list)  # those whose data may not all be wiped yet
    incarnation: int = 0  # that of a collection which is created now
    aliases: dict[str, str] = field(default_factory=dict)  # each names a live collection
    held: str | None = None  # a name whose writers wait, because it is about to be switched
    erasures: int = 0  # of whole tenants. It is counted so that other processes look for what is gone

    @cached_property
    def named(self) -> dict[str, Collection]:
        """What each name stands for."""
        names = {name: name for name in self.live} | self.aliases
        return {name: self.live[own]._replace(known_as=name) for name, own in names.items()}

    def require(self, claim: Claim) -> None:
        found = self.live.get(claim.name)
        claim.check(found and found.incarnation, self.aliases)

    def holds(self, name: str | None) -> TypeGuard[str]:
        return name is not None and name == self.held

    def holding(self, name: str | None) -> Self:
        return replace(self, held=name)

    def adding(self, collection: Collection) -> Self:
        """Adds a collection unless its name is taken."""
        if collection.name in self.named:
            return self
        added = collection._replace(incarnation=self.incarnation, known_as=None)
        return replace(self, live=self.live | {added.name: added})

    def switching(self, request: protocol.SwitchRequest) -> Self:
        name, found, new = request.name, self.named.get(request.name), request.new
        if (found and found._replace(known_as=None)) != request.old:
            raise protocol.SwitchedError.of(name)
        aliases = {alias: own for alias, own in self.aliases.items() if alias != name}
        if new:
            self.require(Claim.of(new))
            aliases |= {} if new.name == name else {name: new.name}
        return replace(self, aliases=aliases, held=None)

    def dropping(self, name: str) -> Self:
        """Takes off the collection that has this as its own name. It never follows an alias."""
        for alias, own in self.aliases.items():
            if own == name:
                raise InvalidInputError(
                    f"collection {show(name)} is in use as {show(alias)}; switch or remove that alias first"
                )
        live = self.live.copy()
        if (collection := live.pop(name, None)) is None:
            return self
        return replace(self, live=live, dropped=[*self.dropped, collection], incarnation=self.incarnation + 1)

    def counting_erasure(self) -> Self:
        return replace(self, erasures=self.erasures + 1)

    def forgetting(self, wiped: list[Collection]) -> Self:
        return replace(self, dropped=[each for each in self.dropped if each not in wiped])
