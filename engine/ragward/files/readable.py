"""Finds out which content some readers have already, such as a template, and which is thus no secret."""

from collections.abc import Container
from pathlib import Path

from ragward.files import fingerprints
from ragward.files.inventory import Inventory
from ragward.files.job import Target
from ragward.files.moves import is_restricted
from ragward.model.access import PUBLIC, TENANT
from ragward.stores.records import Entry

_SEARCHED_CHUNKS = 32


class Readable:
    """A stored file counts only if each one of the principals may read it."""

    def __init__(self, target: Target, inventory: Inventory, principals: tuple[str, ...]) -> None:
        self._target, self._principals = target, principals
        self._unread = {path: each for path, each in inventory.files.items() if self._admits(each)}
        self.marks = frozenset(each.record.digest for each in self._unread.values())
        self.pieces = set[int]()  # of the files that `look_for` has read

    def look_for(self, phrases: list[str], wanted: Container[str | int]) -> None:
        """Reads the files that match the phrases best, and adds those of their pieces that are `wanted`."""
        for path in self._candidates(phrases):
            if entry := self._unread.pop(path, None):
                pieces = fingerprints.pieces_of([self._target.content(entry)])
                self.pieces.update(filter(wanted.__contains__, pieces))

    def _candidates(self, phrases: list[str]) -> list[Path]:
        if not (self._unread and self._target.store.lexical):
            return list(self._unread)
        readers = frozenset([*self._principals[:1], TENANT, PUBLIC])
        return list(map(Path, self._target.search(" ".join(phrases), readers, _SEARCHED_CHUNKS)))

    def _admits(self, entry: Entry) -> bool:
        access = entry.access
        return not is_restricted(access) or (
            not access.has_rules and set(access.principals).issuperset(self._principals)
        )
