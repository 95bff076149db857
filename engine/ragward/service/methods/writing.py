"""The methods of `Rag` that write content."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, Protocol

from ragward.embedders.protocol import Embedder
from ragward.model.checks import (
    check_choice,
    check_name,
    show,
)
from ragward.model.context import Context
from ragward.model.document import Document
from ragward.model.errors import InvalidInputError, RagError
from ragward.model.results import (
    IndexProgress,
    IndexReport,
)
from ragward.service import copying
from ragward.service.embedding import Embedders
from ragward.service.indexing import Indexer
from ragward.service.methods.base import RagBase
from ragward.service.notes import read_notes
from ragward.service.renaming import Renamer
from ragward.service.scopes import cancellation
from ragward.service.telemetry import observed
from ragward.stores.protocol import Scope
from ragward.stores.records import Collection as StoredCollection
from ragward.text.chunking import Chunking, ChunkPolicy
from ragward.text.stemming import check_language

DEFAULT_LANGUAGE = "english"


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


class WritingMethods(RagBase):
    """Writes the tenant's documents, and creates collections that are new."""

    @observed
    def index(
        self,
        collection: str,
        documents: Iterable[Document] | ArrowStream,
        *,
        language: str | None = None,
        vector_column: str | None = None,
        on_error: Literal["raise", "collect"] = "raise",
        progress: Callable[[IndexProgress], object] | None = None,
    ) -> IndexReport:
        """States each document whole, access included, and creates the collection if it is new.

        Atomic for each document, not for the call: a raised error carries the `report` so far. With
        `on_error="collect"` a document's own fault goes into the report, and the call goes on.
        `language` is that of a new collection, by default "english". It picks the stemmer, if it has one.
        With `vector_column`, each Arrow row is one chunk, and that column holds the embedder's vector for it.
        A new collection is then created only once a row is valid, so a mistaken width leaves nothing behind.
        """
        with _nothing_done():
            context = self._context()
            if vector_column is not None:
                vector_column = check_name("vector_column", vector_column)
                if not self._embedders.is_given:  # nobody has said that they are the default model's
                    raise InvalidInputError(
                        "vector_column needs the model that made the vectors; connect with that embedder, "
                        "or with embedder=ExternalEmbedder(identity, dimensions)"
                    )
            settings = context, collection, language, None, self._embedders, on_error, progress
            _, indexer = self._indexer(*settings, lazily=bool(vector_column))
        if vector_column is None:  # ready vectors are those of the old collection's model
            indexer.successor = lambda: self._indexer(*settings)[1]
        return indexer.run(documents, vector_column)

    @observed
    def import_parquet(
        self, collection: str, path: str | os.PathLike[str], *, from_tenant: str | None = None
    ) -> IndexReport:
        """Writes an export into the current tenant, without embedding, and creates the collection if new.

        Another tenant's export is refused unless `from_tenant` names that tenant. Newer access and newer
        grants in the collection stay. A faulty file changes nothing.
        """
        from ragward.service.importing import Importer

        with _nothing_done():
            context = self._context()
            collection = self._scopes.own_name(context, collection)
            from_tenant = context.tenant if from_tenant is None else check_name("from_tenant", from_tenant)
            identity = getattr(self._embedder, "identity", None)
            self._scopes.current(collection)  # so that the importer meets no dropped collection's settings
        importer = Importer(self._store, self.options, cancellation())
        return importer.run(context, collection, path, from_tenant, identity)

    @observed
    def reindex(
        self,
        collection: str,
        target: str,
        *,
        embedder: Embedder | None = None,
        language: str | None = None,
        on_error: Literal["raise", "collect"] = "raise",
        progress: Callable[[IndexProgress], object] | None = None,
    ) -> IndexReport:
        """Chunks and embeds one snapshot of `collection` into `target`, keeping all else of each document.

        The source's embedder is not needed. With no `embedder`, `target` gets the one that `index` would use.
        The default model never replaces the ready vectors of a model that is not local: one must be named.
        """
        with _nothing_done():
            context = self._context()
            source = self._scope(context, collection)
            found = self._scopes.current(check_name("target", target))
            if found and found.name == source.collection.name:
                raise InvalidInputError(f"{show(target)} cannot be reindexed into itself; name a new target")
            embedders = self._embedders if embedder is None else Embedders(embedder, self.options)
            model = self._embedder if embedder is None else embedder
            copying.check_model(self._store, source, model, is_named=embedders.is_named)
            pieces = copying.dump(self._store, source)
            scope, indexer = self._indexer(
                context, target, language, source.collection, embedders, on_error, progress
            )
            indexer.renamer = Renamer(self._store, scope, read_notes(self._store, source))
        with copying.for_a_switch(self._store, source, scope):
            return indexer.run(copying.restated(pieces, self._store, source, scope, indexer.renamer))

    def _indexer(
        self,
        context: Context,
        collection: str,
        language: str | None,
        copied: StoredCollection | None,
        embedders: Embedders,
        on_error: str,
        progress: Callable[[IndexProgress], object] | None,
        *,
        lazily: bool = False,
    ) -> tuple[Scope, Indexer]:
        """Creates the collection if it is new; or, with `lazily`, leaves that to the indexer."""

        def create() -> StoredCollection:
            scope, _ = self._indexer(context, collection, language, copied, embedders, on_error, progress)
            return scope.collection

        check_choice("on_error", on_error, ("raise", "collect"))
        if progress is not None and not callable(progress):
            raise InvalidInputError(f"progress must be callable, not {type(progress).__name__}")
        if language is not None:
            check_language(language)
        settings = self._scopes.current(collection := self._scopes.own_name(context, collection))
        is_deferred = lazily and settings is None
        if settings is None:
            stemmer = language or (copied.language if copied else DEFAULT_LANGUAGE)
            size, overlap = self._chunk_sizes(copied)
            new = embedders.describe(collection, stemmer)._replace(chunk_size=size, chunk_overlap=overlap)
            # Another process may yet create the collection with another model, so the stand-in has no name.
            settings = new._replace(name="") if is_deferred else self._store.ensure_collection(new)
        if language not in (None, settings.language):
            raise InvalidInputError(
                f"collection {show(collection)} stems {settings.language}, not {language}; "
                "reindex it into a new collection with that language"
            )
        if copied and copied.name != settings.name and copied.known_as:
            settings = settings._replace(rebuilds=copied.known_as)
        scope, embedder = Scope(context, settings, cancellation()), embedders.of(settings)
        cut = Chunking.current(*self._chunk_sizes(settings), embedder.max_tokens or 0)
        policy, collect = ChunkPolicy(cut, self._states_chunk_sizes), on_error == "collect"
        indexer = Indexer(
            self._store,
            scope,
            embedder,
            self.options,
            policy,
            collect=collect,
            progress=progress,
            create=create if is_deferred else None,
        )
        return scope, indexer

    def _chunk_sizes(self, collection: StoredCollection | None) -> tuple[int, int]:
        """Returns the collection's size and overlap, unless the caller gave options or it records none."""
        if collection and collection.chunk_size and not self._states_chunk_sizes:
            return collection.chunk_size, collection.chunk_overlap
        return self.options.max_chunk_characters, self.options.chunk_overlap_characters


@contextmanager
def _nothing_done() -> Iterator[None]:
    try:
        yield
    except (RagError, MemoryError) as error:
        vars(error)["report"] = IndexReport()
        raise
