"""The access of documents for which a run states none: the stored one, or for a new one its folder's."""

import json
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ragward.files.readers import Item
from ragward.model.access import NOBODY, TENANT, Access, to_json
from ragward.model.document import Document, Metadata
from ragward.model.errors import StoreError
from ragward.model.identity import key_of
from ragward.stores import protocol
from ragward.stores.ordering import Outcome
from ragward.stores.records import Entry

# Among a document's principals, these tell `KeepsAccess` that the principals or the metadata are only
# for a new document. They travel with it through the pipeline, and never reach a store.
MARKS = _KEEP_PRINCIPALS, _KEEP_METADATA = "\x01keep principals", "\x01keep metadata"
_CLOCK = key_of("the number of the last run that gave access")  # no root has this name


class Given(NamedTuple):
    """What the flags state. None is what they leave open."""

    principals: list[str] | None
    metadata: Metadata | None


class Roots:
    """What was last given for each root, kept in the store's notes under the key of its path."""

    def __init__(self, store: protocol.KnowledgeStore, scope: protocol.Scope) -> None:
        if not isinstance(store, protocol.KeepsNotes):
            raise StoreError("this store cannot remember the access of a folder; index it from Python")
        self._store, self._request = store, protocol.Request(scope)
        self._note = cache(self._read)

    def remember(self, roots: list[Path], given: Given) -> None:
        if stated := {name: value for name, value in given._asdict().items() if value is not None}:
            run = int(self._store.note(self._request, _CLOCK) or 0) + 1
            self._store.set_note(self._request, _CLOCK, str(run))
            for root in roots:
                note = self._read(root) | {name: [run, value] for name, value in stated.items()}
                self._store.set_note(self._request, key_of(str(root)), to_json(note))

    def last_given(self, places: Iterable[Path]) -> Given:
        """For a file at these places. The latest run counts, since it restated every file below its root."""
        notes = [note for path in _enclosing(places) if (note := self._note(path))]
        by_name = ([note[name] for note in notes if name in note] for name in Given._fields)
        return Given(*(max(runs, key=lambda run: run[0])[1] if runs else None for runs in by_name))

    def adopt(self, source: "Roots", ids: Iterable[str]) -> None:
        """Takes over what another collection remembers of the roots of these documents."""
        for path in _enclosing(Path(id) for id in ids if id.startswith("/")):
            if (note := source._read(path)) and not self._read(path):
                self._store.set_note(self._request, key_of(str(path)), to_json(note))
        clocks = [int(roots._store.note(roots._request, _CLOCK) or 0) for roots in (self, source)]
        if clocks[1] > clocks[0]:
            self._store.set_note(self._request, _CLOCK, str(clocks[1]))

    def _read(self, root: Path) -> dict[str, Any]:
        key = key_of(str(root).encode(errors="replace").decode())
        note: dict[str, Any] = json.loads(self._store.note(self._request, key) or "{}")
        return note


def _enclosing(places: Iterable[Path]) -> Iterable[Path]:
    return dict.fromkeys(path for place in places for path in (place, *place.parents))


def with_access(item: Item, given: Given, last_given: Given) -> Document:
    """A row's own access wins over the flags, and the flags over what is stored."""
    document = item.document
    principals = list(document.principals)
    if not item.states_principals:
        principals = given.principals or [*(last_given.principals or [TENANT]), _KEEP_PRINCIPALS]
    if given.metadata is None and not item.states_metadata:
        principals = [*principals, _KEEP_METADATA]
    shared = last_given.metadata if given.metadata is None else given.metadata
    return replace(document, principals=principals, metadata={**(shared or {}), **document.metadata})


class KeepsAccess:
    """A store for one run of `index`, which fills in the stored access as each write is made.

    Reading it any earlier would undo a revocation that came while the documents were being embedded.
    """

    def __init__(self, store: protocol.KnowledgeStore) -> None:
        self._store = store

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    def replace(self, request: protocol.ReplaceRequest) -> list[Outcome]:
        entries = request.batch.entries
        states = self._store.lookup(protocol.LookupRequest(request.scope, [entry.key for entry in entries]))
        settled = [
            entry._replace(
                access=_settled(entry.access, stored.access if isinstance(stored, Entry) else None)
            )
            for entry, stored in zip(entries, states, strict=True)
        ]
        return self._store.replace(request._replace(batch=replace(request.batch, entries=settled)))

    def update(self, request: protocol.UpdateRequest) -> list[Outcome]:
        changes = []
        for change in request.changes:
            marked = change.principals or ()
            principals = None if _KEEP_PRINCIPALS in marked else _unmarked(marked)
            metadata = None if _KEEP_METADATA in marked else change.metadata
            changes.append(change._replace(principals=principals, metadata=metadata))
        return self._store.update(request._replace(changes=changes))

    def stored_vectors(self, request: protocol.VectorsRequest) -> NDArray[np.bool_]:
        if isinstance(self._store, protocol.ReusesVectors):
            return self._store.stored_vectors(request)
        return np.zeros(len(request.vectors), bool)

    def close(self) -> None:
        """The store is its session's to close."""


def _settled(stated: Access, stored: Access | None) -> Access:
    marked = stated.principals
    return Access(
        stored.principals if stored and _KEEP_PRINCIPALS in marked else _unmarked(marked),
        stored.metadata if stored and _KEEP_METADATA in marked else stated.metadata,
        stated.sequence,
    )


def _unmarked(principals: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name for name in principals if name not in MARKS) or (NOBODY,)
