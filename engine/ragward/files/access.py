"""The access of documents for which a run states none: the stored one, or for a new one its folder's."""

import json
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from ragward.files.columns import Item
from ragward.model.access import TENANT, Access, to_json
from ragward.model.document import Document, Metadata
from ragward.model.errors import StoreError
from ragward.model.identity import key_of
from ragward.service.intake import MetadataIfNew, PrincipalsIfNew
from ragward.stores import protocol

_CLOCK = key_of("the number of the last run that gave access")  # no root has this name


class Given(NamedTuple):
    """What the flags state. None is what they leave open."""

    principals: list[str] | None = None
    metadata: Metadata | None = None

    @property
    def stated(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if value is not None}


ROWS_DECIDE = Given(principals=[])  # remembered for a table whose rows state their own: no default


class Roots:
    """What was last given for each named folder or table, in the store's notes under the key of its path."""

    def __init__(self, store: protocol.KnowledgeStore, scope: protocol.Scope) -> None:
        if not isinstance(store, protocol.KeepsNotes):
            raise StoreError("this store cannot remember the access of a folder; index it from Python")
        self._store, self._request = store, protocol.Request(scope)
        self._note = cache(self._read)

    def remember(self, roots: list[Path], given: Given) -> None:
        if roots and (stated := given.stated):
            run = int(self._store.notes(self._request).get(_CLOCK) or 0) + 1
            self._store.set_notes(self._request, {_CLOCK: str(run)})
            for root in roots:
                note = self._read(root) | {name: [run, value] for name, value in stated.items()}
                self._store.set_notes(self._request, {key_of(str(root)): to_json(note)})

    def knows(self, root: Path) -> bool:
        return bool(self._read(root))

    def last_given(self, places: Iterable[Path]) -> Given:
        """For a file at these places. The latest run counts, since it restated every file below its root."""
        notes = [note for path in _enclosing(places) if (note := self._note(path))]
        by_name = ([note[name] for note in notes if name in note] for name in Given._fields)
        return Given(*(max(runs, key=lambda run: run[0])[1] if runs else None for runs in by_name))

    def adopt(self, source: "Roots", ids: Iterable[str]) -> None:
        """Takes over what another collection remembers of the roots of these documents."""
        for path in _enclosing(Path(id) for id in ids if id.startswith("/")):
            if (note := source._read(path)) and not self._read(path):
                self._store.set_notes(self._request, {key_of(str(path)): to_json(note)})
        clocks = [int(roots._store.notes(roots._request).get(_CLOCK) or 0) for roots in (self, source)]
        if clocks[1] > clocks[0]:
            self._store.set_notes(self._request, {_CLOCK: str(clocks[1])})

    def _read(self, root: Path) -> dict[str, Any]:
        key = key_of(str(root).encode(errors="replace").decode())
        note: dict[str, Any] = json.loads(self._store.notes(self._request).get(key) or "{}")
        return note


def _enclosing(places: Iterable[Path]) -> Iterable[Path]:
    return dict.fromkeys(path for place in places for path in (place, *place.parents))


def with_access(item: Item, given: Given, if_new: Given, version: str | None) -> Document:
    """A row's own access wins over the flags, and the flags over what is stored."""
    document = item.document
    principals = document.principals
    if not item.states_principals:
        default = [TENANT] if if_new.principals is None else if_new.principals
        principals = given.principals or PrincipalsIfNew(default)
    metadata = {
        **((if_new.metadata if given.metadata is None else given.metadata) or {}),
        **document.metadata,
    }
    if given.metadata is None and not item.states_metadata:
        metadata = MetadataIfNew(metadata)
    return replace(document, principals=principals, metadata=metadata, version=version)


def is_granted(given: Given, stored: Access) -> bool:
    """Whether stating this would change nothing."""
    return (given.principals is None or set(given.principals) == set(stored.principals)) and (
        given.metadata is None or to_json(given.metadata) == stored.metadata
    )
