"""Reads a tenant's collection back, to fill another collection with it."""

from collections.abc import Iterator

from ragward.model.errors import StoreError
from ragward.service.changing import merge_tombstones
from ragward.service.intake import Restated
from ragward.service.later_syncs import LaterSyncs
from ragward.service.notes import merge_notes, read_notes
from ragward.stores.history import as_copy
from ragward.stores.protocol import Dumps, KnowledgeStore, Request, Scope
from ragward.stores.records import Batch, Tombstone

Pieces = Iterator[Batch | list[Tombstone]]


def dump(store: KnowledgeStore, scope: Scope) -> Pieces:
    if not isinstance(store, Dumps):
        raise StoreError("this store cannot hand back its documents; index them again from their source")
    return store.dump(Request(scope))


def restated(pieces: Pieces, store: KnowledgeStore, source: Scope, target: Scope) -> Iterator[Restated]:
    """Yields the documents of a dump, for `target` to index. Tombstones and grants go straight there."""
    merge_notes(store, target, notes := read_notes(store, source))  # first, for a copy that is cut short
    later_syncs = LaterSyncs(store, target, notes)
    for piece in pieces:
        if isinstance(piece, Batch):
            batch = later_syncs.reconcile(piece)
            for entry, content in zip(batch.entries, batch.content, strict=True):
                access = as_copy(entry.access)
                yield Restated(entry.to_document(content.as_py()), access.history, access.origin)
        else:
            merge_tombstones(store, target, piece)
    merge_notes(store, target, read_notes(store, source))
