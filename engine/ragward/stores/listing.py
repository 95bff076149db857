"""The names in a store: its collections, and the aliases that stand for them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from ragward.model.checks import show
from ragward.model.errors import InvalidInputError
from ragward.stores import protocol
from ragward.stores.records import Collection


@dataclass(frozen=True)
class Listing:
    """A value, of which each change makes another. An alias hides a collection that has the same name."""

    live: dict[str, Collection] = field(default_factory=dict)
    dropped: list[Collection] = field(default_factory=list)  # those whose data may not all be wiped yet
    incarnation: int = 0  # that of a collection which is created now
    aliases: dict[str, str] = field(default_factory=dict)  # each names a live collection
    held: str | None = None  # a name whose writers wait, because it is about to be switched

    @cached_property
    def named(self) -> dict[str, Collection]:
        """What each name stands for."""
        names = {name: name for name in self.live} | self.aliases
        return {name: self.live[own]._replace(known_as=name) for name, own in names.items()}

    def require(self, name: str, incarnation: int, known_as: str | None) -> None:
        """Raises if a collection was dropped, or if the name by which it was found has been switched."""
        if known_as is not None and self.aliases.get(known_as, known_as) != name:
            raise protocol.SwitchedError.of(known_as)
        if name not in self.live or self.live[name].incarnation != incarnation:
            raise protocol.dropped(name)

    def holds(self, known_as: str | None) -> bool:
        return known_as is not None and known_as == self.held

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
            self.require(new.name, new.incarnation, None)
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

    def forgetting(self, wiped: list[Collection]) -> Self:
        return replace(self, dropped=[each for each in self.dropped if each not in wiped])
