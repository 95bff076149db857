"""The methods of `Rag` that keep aliases, and switch them from one collection to another."""

from functools import partial

from ragward.embedders.protocol import Embedder
from ragward.model.checks import check_flag, show
from ragward.model.errors import CollectionNotFoundError, InvalidInputError, StoreError
from ragward.model.results import IndexReport, SwitchReport
from ragward.service import copying
from ragward.service.embedding import Embedders
from ragward.service.indexing import Indexer
from ragward.service.methods.base import RagBase
from ragward.service.notes import read_notes
from ragward.service.renaming import Renamer
from ragward.service.switching import Switch
from ragward.service.telemetry import observed
from ragward.stores.protocol import KeepsAliases, Scope, Switches, SwitchRequest
from ragward.text.chunking import Chunking, ChunkPolicy


class AliasingMethods(RagBase):
    """Aliases hold for all tenants, so these methods need no context."""

    def aliases(self) -> dict[str, str]:
        """Returns each alias with the name of its collection."""
        context = self._store_request().context
        return self._store.aliases(context) if isinstance(self._store, KeepsAliases) else {}

    @observed
    def alias(
        self, name: str, collection: str | None, *, embedder: Embedder | None = None, copy: bool = True
    ) -> SwitchReport:
        """Makes `name` stand for a collection, for all tenants and processes at once. None removes the alias.

        If `name` stood for another one, each revocation, deletion and document that the new one lacks is
        first carried over, and embedded as `reindex` would. With `copy=False` no document is copied.
        """
        request, store, name = self._store_request(), self._store, self._unshared_name(name)
        own = name if collection is None else self._unshared_name(collection)
        check_flag("copy", copy)
        if not isinstance(store, Switches):
            raise StoreError("this store cannot keep aliases; point your callers at the new collection")

        aliases = store.aliases(request.context)
        live = {each.name: each for each in store.all_collections(request.context)}
        old, new = live.get(aliases.get(name, name)), live.get(own)
        if own != name and own in aliases:
            raise InvalidInputError(f"{show(own)} is an alias; name its collection, {show(aliases[own])}")
        if collection is None and name not in aliases:
            raise CollectionNotFoundError(f"there is no alias {show(name)}")
        if collection is None and new:
            raise InvalidInputError(
                f"the alias {show(name)} hides a collection; switch back to that, or drop it"
            )
        if collection is not None and new is None:
            raise CollectionNotFoundError(f"there is no collection {show(own)} to switch to")

        if old and new and old != new:
            embedders = self._embedders if embedder is None else Embedders(embedder, self.options)
            fill = partial(self._fill, embedders) if copy else None
            return Switch(store, request, name, old, new, fill).run()
        store.switch(SwitchRequest(*request, name, old, new, finish=lambda: None))
        return SwitchReport(previous=old and old.name)

    def _fill(self, embedders: Embedders, old: Scope, new: Scope, pieces: copying.Pieces) -> IndexReport:
        """Indexes the documents of a dump with the new collection's own model and chunk sizes."""
        store, settings, embedder = self._store, new.collection, embedders.of(new.collection)
        sizes = settings.chunk_size, settings.chunk_overlap
        if not settings.chunk_size:
            sizes = self.options.max_chunk_characters, self.options.chunk_overlap_characters
        policy = ChunkPolicy(Chunking.current(*sizes, embedder.max_tokens or 0), False)
        indexer = Indexer(store, new, embedder, self.options, policy, collect=False, progress=None)
        indexer.renamer = Renamer(store, new, read_notes(store, old))
        return indexer.run(copying.restated(pieces, store, old, new, indexer.renamer))
