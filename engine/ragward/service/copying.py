"""Reads a tenant's collection back, to fill another collection with it."""

from collections.abc import Iterator
from contextlib import contextmanager

from ragward.embedders.external import ExternalEmbedder
from ragward.model.checks import show
from ragward.model.errors import EmbeddingError, InvalidInputError, StoreError
from ragward.service import fingerprints
from ragward.service.arrow_input import Ready
from ragward.service.changing import merge_tombstones
from ragward.service.intake import Restated
from ragward.service.later_syncs import LaterSyncs
from ragward.service.notes import read_notes
from ragward.service.renaming import Renamer, take_notes
from ragward.stores.history import as_copy
from ragward.stores.protocol import Dumps, KnowledgeStore, Request, ScanRequest, Scope, Switches
from ragward.stores.records import Batch, Tombstone
from ragward.text.chunking import READY

Pieces = Iterator[Batch | list[Tombstone]]


def dump(store: KnowledgeStore, scope: Scope) -> Pieces:
    if not isinstance(store, Dumps):
        raise StoreError("this store cannot hand back its documents; index them again from their source")
    return store.dump(Request(scope))


@contextmanager
def for_a_switch(store: KnowledgeStore, source: Scope, target: Scope) -> Iterator[None]:
    """Surrounds a copy. If the target has nothing of its own, a later switch may bring it up to date."""

    def fingerprint() -> int:
        return fingerprints.fingerprint_of(store.scan(ScanRequest(target, (), is_read_at_once=True)))

    if is_mere_copy := (
        isinstance(store, Switches)
        and store.usage(Request(source)) is not None
        and fingerprints.is_untouched(store, source, target, fingerprint())
    ):
        fingerprints.note(store, source, target, None)
    yield
    if is_mere_copy:
        fingerprints.note(store, source, target, fingerprint())


def check_model(store: KnowledgeStore, source: Scope, embedder: object, *, is_named: bool) -> None:
    """Raises if the default model would replace external vectors, or if `embedder` cannot fill a copy."""
    built = source.collection
    if not is_named and built.recipe is None and any(_are_ready(store, source)):
        raise InvalidInputError(
            f"collection {show(built.name)} holds ready vectors of {show(built.embedder)}, so name the "
            "target's embedder: a model to embed the text with, or, to keep the vectors, in Python "
            f"ExternalEmbedder({show(built.embedder)}, {built.dimensions})"
        )
    if isinstance(embedder, ExternalEmbedder) and not (
        embedder == ExternalEmbedder(built.embedder, built.dimensions) and all(_are_ready(store, source))
    ):
        raise EmbeddingError(
            f"{show(embedder.identity)} runs elsewhere, so it cannot embed the text of {show(built.name)}; "
            "reindex with a model that runs here, or index the new vectors into the target yourself"
        )


def _are_ready(store: KnowledgeStore, scope: Scope) -> Iterator[bool]:
    return (entry.record.chunking.startswith(READY) for entry in store.scan(ScanRequest(scope, ())))


def restated(
    pieces: Pieces, store: KnowledgeStore, source: Scope, target: Scope, renamer: Renamer
) -> Iterator[Restated | Ready]:
    """Yields the documents of a dump, for `target` to index. Tombstones and grants go straight there.

    A document that came with its vector keeps it, unless the target has another model.
    """
    is_same_model = (
        len({(each.collection.embedder, each.collection.dimensions) for each in (source, target)}) == 1
    )
    take_notes(store, target, notes := read_notes(store, source))  # first, for a copy that is cut short
    later_syncs = LaterSyncs(store, target, notes)
    for piece in pieces:
        if isinstance(piece, Batch):
            batch = later_syncs.reconcile(piece)
            ready = []  # they go together, since a change of kind costs a commit
            for entry, content, row in zip(
                batch.entries, batch.content, batch.first_rows()[:-1], strict=True
            ):
                access = as_copy(entry.access)
                document = Restated(entry.to_document(content.as_py()), access.history, access.origin)
                if is_same_model and entry.record.chunking.startswith(READY):
                    ready.append(Ready(document, batch.vectors[row], entry.record.chunking))
                else:
                    yield document
            yield from ready
        else:
            merge_tombstones(store, target, piece, renamer)
    take_notes(store, target, read_notes(store, source))
