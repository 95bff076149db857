"""The engine's front door."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal, Protocol, Self

from ragward.embedders.protocol import Embedder, EmbedderLoader, Reranker
from ragward.kernels.warming import prepare_all
from ragward.model.access import (
    Filter,
    check_caller,
    check_metadata,
    check_principals,
    check_rules,
)
from ragward.model.checks import (
    check_choice,
    check_collections,
    check_integer,
    check_list,
    check_name,
    check_sequence,
    check_string,
    show,
)
from ragward.model.context import Context, current_context
from ragward.model.document import Document, MetadataValue
from ragward.model.errors import InvalidInputError, RagError, StoreError
from ragward.model.identity import key_of
from ragward.model.options import Options
from ragward.model.patch import check_patch, check_renaming, check_selection
from ragward.model.results import (
    DocumentInfo,
    FacetValue,
    IndexProgress,
    IndexReport,
    PatchReport,
    SearchResult,
    UpdateReport,
    VerifyReport,
    WipeReport,
)
from ragward.model.sharing import Shared
from ragward.model.where import check_where
from ragward.service import copying, faceting, patching, searching
from ragward.service.changing import change_access
from ragward.service.embedding import Embedders
from ragward.service.indexing import Indexer
from ragward.service.query import Fusion, Mode, check_query
from ragward.service.scopes import Scopes, cancellation
from ragward.service.telemetry import observed
from ragward.stores import copies, protocol
from ragward.stores.history import History, by_update
from ragward.stores.ordering import AccessChange
from ragward.stores.protocol import KnowledgeStore, Request, Scope
from ragward.stores.records import Collection as StoredCollection
from ragward.stores.records import Tombstone
from ragward.text.chunking import Chunking, ChunkPolicy
from ragward.text.stemming import check_language

Where = Mapping[str, Any]  # a value, a list of values, a mapping of operators, or further filters

_DEFAULT_LANGUAGE = "english"


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


class Rag:
    """Indexes and searches one store, for the tenant of the ambient `context`. Thread-safe.

    `shared` names collections whose owner's documents all other tenants may search and get.
    """

    def __init__(
        self,
        store: KnowledgeStore,
        embedder: Embedder | EmbedderLoader,
        options: Options | None = None,
        *,
        shared: Shared | None = None,
    ) -> None:
        if not hasattr(store, "ensure_collection"):
            raise InvalidInputError("store must be a KnowledgeStore; `connect` opens a folder or an address")
        if not isinstance(options, Options | None):
            raise InvalidInputError(f"options must be an Options, not {type(options).__name__}")
        self.options = options or Options()
        self._states_chunk_sizes = options is not None
        self._store, self._scopes = store, Scopes(store, shared)
        self._embedder, self._embedders = embedder, Embedders(embedder)
        self._closed = False

    def tenant(self, tenant: str, region: str | None = None, environment: str | None = None) -> "Rag":
        """Returns a handle with the same methods that acts for this tenant, whatever the ambient context."""
        from ragward.service.tenant import TenantRag  # it derives from this class

        return TenantRag(self, tenant, region, environment)

    @observed
    def index(
        self,
        collection: str,
        documents: Iterable[Document] | ArrowStream,
        *,
        language: str | None = None,
        on_error: Literal["raise", "collect"] = "raise",
        progress: Callable[[IndexProgress], object] | None = None,
    ) -> IndexReport:
        """States each document whole, access included, and creates the collection if it is new.

        Atomic for each document, not for the call: a raised error carries the `report` so far. With
        `on_error="collect"` a document's own fault goes into the report, and the call goes on.
        `language` is that of a new collection, by default "english". It picks the stemmer, if it has one.
        """
        with _nothing_done():
            context = self._context()
            _, indexer = self._indexer(
                context, collection, language, None, self._embedders, on_error, progress
            )
        return indexer.run(documents)

    @observed
    def search(
        self,
        collection: str | Collection[str],
        query: str,
        *,
        principals: Collection[str],
        where: Where | None = None,
        top_k: int | None = None,
        mode: Mode = "hybrid",
        fusion: Fusion = "auto",
        min_similarity: float | None = None,
        exact: bool = False,
        max_per_document: int | None = None,
        neighbours: int = 0,
        reranker: Reranker | None = None,
        distinct: bool = True,
        must_contain: Collection[str] | None = None,
        ids: Collection[str] | None = None,
    ) -> SearchResult:
        """Returns the best chunks among those that the caller may read and that match `where`.

        A list of collections, which one embedder must have built, is ranked as if it were one collection.
        `ids` limits the search to those documents, so an empty list finds nothing.
        `must_contain` admits only chunks whose text has each of its phrases, folded in case and width.
        With `distinct`, copies of one embedded text take one place, and fill only the places left over.
        That, `max_per_document` and `reranker` act before the cut at `top_k`, and a larger `top_k` only adds
        hits. After the cut, `neighbours` widens each hit by that many chunks on either side, and hits that
        then meet become one.
        """
        context = self._context()
        checked = check_query(
            self.options,
            query,
            principals,
            where,
            top_k,
            mode,
            fusion,
            min_similarity,
            exact,
            max_per_document,
            neighbours,
            reranker,
            distinct,
            must_contain,
            ids,
        )
        if type(collection) is str and collection not in self._scopes.shares:
            scope = self._scopes.own(context, collection)
            return searching.search(self._store, scope, self._embedders, self.options, checked)
        targets = [
            self._scopes.target(context, name, checked.filter) for name in check_collections(collection)
        ]
        return searching.search_targets(self._store, targets, self._embedders, self.options, checked)

    @observed
    def facets(
        self,
        collection: str,
        keys: Collection[str],
        *,
        principals: Collection[str],
        where: Where | None = None,
        limit: int = faceting.DEFAULT_VALUES,
    ) -> dict[str, list[FacetValue]]:
        """Counts each key's `limit` commonest values in the readable documents that match `where`."""
        limit = check_integer("limit", limit, 1, faceting.MAX_VALUES)
        context, room = self._context(), self.options.max_metadata_characters
        names = [check_string("a key", key, room) for key in check_list("keys", keys, faceting.MAX_KEYS)]
        filter = Filter(check_caller(principals, self.options.max_principals), check_where(where, room))
        return faceting.facets(self._store, self._scope(context, collection), filter, names, limit)

    @observed
    def update(
        self,
        collection: str,
        ids: Iterable[str],
        *,
        principals: Collection[str] | None = None,
        require: Collection[Collection[str]] | None = None,
        deny: Collection[str] | None = None,
        metadata: Mapping[str, MetadataValue] | None = None,
        access_sequence: int | None = None,
    ) -> UpdateReport:
        """Replaces the given fields and keeps the others, without embedding. This is how to revoke access.

        A numbered update of a missing document counts as `missing`, and waits for that document.
        """
        context = self._context()
        if principals is None and require is None and deny is None and metadata is None:
            raise InvalidInputError("there is nothing to update; give principals, require, deny or metadata")
        sequence = check_sequence("access_sequence", access_sequence)
        stated = History().stating(
            check_rules(require, deny, self.options.max_principals), by_update, sequence
        )
        if principals is not None:
            checked = check_principals(principals, self.options.max_principals)
            stated = stated._replace(principals=by_update(checked, sequence))
        if metadata is not None:
            encoded = check_metadata(metadata, self.options.max_metadata_characters)
            stated = stated._replace(metadata=by_update(encoded, sequence))
        changes = [AccessChange(key, stated) for key in _keys(ids)]
        outcomes = change_access(self._store, self._scope(context, collection), changes)
        found = [outcome for outcome in outcomes if outcome.entry]
        return UpdateReport(
            updated=sum(outcome.new_access or not outcome.stale for outcome in found),
            stale=sum(outcome.stale for outcome in found),
            missing=len(outcomes) - len(found),
        )

    @observed
    def get(self, collection: str, id: str, *, principals: Collection[str]) -> Document | None:
        """The document, cleaned. None if it is missing or unreadable: the two look alike."""
        context = self._context()
        key, filter = (
            key_of(check_name("id", id)),
            Filter(check_caller(principals, self.options.max_principals)),
        )
        return self._scopes.document(context, collection, key, filter)

    @observed
    def delete(self, collection: str, ids: Iterable[str], *, sequence: int | None = None) -> int:
        """Returns how many documents were removed. With a `sequence`, older writes of them stay dead."""
        context = self._context()
        sequence = check_sequence("sequence", sequence)
        deletions = [Tombstone(key, sequence) for key in _keys(ids)]
        return self._store.delete(protocol.DeleteRequest(self._scope(context, collection), deletions))

    @observed
    def patch(
        self,
        collection: str,
        *,
        ids: Iterable[str] | None = None,
        where: Where | None = None,
        holding: str | None = None,
        add_principals: Collection[str] | None = None,
        remove_principals: Collection[str] | None = None,
        set_metadata: Mapping[str, MetadataValue] | None = None,
        unset_metadata: Collection[str] | None = None,
        dry_run: bool = False,
    ) -> PatchReport:
        """Edits the documents that one of `ids`, `where` and `holding` selects, without embedding.

        It is atomic for each document, and applies to what is stored at that moment. A removed principal also
        leaves `require`, and never `deny`. An error that is raised midway carries the `report` so far.
        """
        context, keys = self._context(), None if ids is None else _keys(ids)
        edits = add_principals, remove_principals, set_metadata, unset_metadata
        patch = check_patch(self.options, keys, where, holding, *edits)
        return patching.patch_documents(self._store, self._scope(context, collection), patch, keys, dry_run)

    @observed
    def rename_principal(self, collection: str, old: str, new: str, *, dry_run: bool = False) -> PatchReport:
        """Patches a principal's new name into all `principals`, `require`, `deny` and grants that name it."""
        context, patch = self._context(), check_renaming(self.options, old, new)
        return patching.patch_documents(self._store, self._scope(context, collection), patch, None, dry_run)

    @observed
    def delete_where(
        self, collection: str, where: Where, *, sequence: int | None = None, dry_run: bool = False
    ) -> int:
        """Does as `delete` does to the documents that match. It refuses a filter that is empty in effect."""
        context, conditions = self._context(), check_selection(where, self.options.max_metadata_characters)
        scope, sequence = self._scope(context, collection), check_sequence("sequence", sequence)
        return patching.delete_matching(self._store, scope, conditions, sequence, dry_run)

    def documents(self, collection: str, *, where: Where | None = None) -> list[DocumentInfo]:
        """The tenant's documents by id, without their text. For indexers: no principal is asked for."""
        context = self._context()
        conditions = check_where(where, self.options.max_metadata_characters)
        entries = self._store.scan(protocol.ScanRequest(self._scope(context, collection), conditions))
        return sorted((entry.to_info() for entry in entries), key=lambda info: info.id)

    def collections(self) -> list[str]:
        """The collections in which the tenant has a document of its own."""
        return sorted(self._store.collections(self._context()))

    def language(self, collection: str) -> str:
        """Returns the collection's language, such as "english"."""
        return self._scopes.target(self._context(), collection, Filter(frozenset())).scope.collection.language

    def warm_up(self, collection: str) -> None:
        """Loads every kernel and the collection's model, and embeds one query, so that no later call waits.

        For a collection that does not exist, it loads the model that `index` would use, and creates nothing.
        """
        self._context()
        settings = self._store.collection(check_name("collection", collection))
        prepare_all()
        # Another process may yet create the collection with another model, so the stand-in has no name.
        settings = settings or self._embedders.describe("", _DEFAULT_LANGUAGE)
        self._embedders.of(settings).embed_query("ready")

    @observed
    def compact(self, collection: str) -> WipeReport:
        """Merges the tenant's data now, and wipes what was deleted or replaced. Says where copies remain."""
        request = Request(self._scope(self._context(), collection))
        wipe = self._store.compact if isinstance(self._store, protocol.Compacts) else lambda request: None
        return WipeReport(remaining=copies.compact(self._store, request, wipe))

    @observed
    def erase(self, collection: str) -> WipeReport:
        """Removes the tenant's data from the collection, tombstones included. Says where copies remain."""
        request = Request(self._scope(self._context(), collection))
        return WipeReport(remaining=copies.erase(self._store, request, self._store.erase))

    @observed
    def export_parquet(
        self, collection: str, path: str | os.PathLike[str], *, overwrite: bool = False
    ) -> int:
        """Writes the tenant's documents, vectors, tombstones and grants to a file, and counts the documents.

        The file holds every document, whoever may read it, and appears whole or not at all. Without
        `overwrite`, it replaces only an export of the same tenant, and never a full one with an empty one.
        """
        from ragward.service.exporting import export_parquet  # Parquet is slow to import

        return export_parquet(
            self._store, self._scope(self._context(), collection), path, overwrite=overwrite
        )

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
        """
        with _nothing_done():
            context = self._context()
            source = self._scope(context, collection)
            if check_name("target", target) == collection:
                raise InvalidInputError(f"{show(target)} cannot be reindexed into itself; name a new target")
            embedders = self._embedders if embedder is None else Embedders(embedder)
            pieces = copying.dump(self._store, source)
            scope, indexer = self._indexer(
                context, target, language, source.collection, embedders, on_error, progress
            )
        return indexer.run(copying.restated(pieces, self._store, source, scope))

    def verify(self) -> VerifyReport:
        """Checks every stored byte of every tenant. It needs no context, and returns no one's data."""
        self._check_open()
        if not isinstance(self._store, protocol.Verifies):
            raise StoreError("this store has no files to verify")
        return self._store.verify()

    def close(self) -> None:
        self._closed = True
        try:
            self._store.close()
        finally:
            self._embedders.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check_open(self) -> None:
        if self._closed:
            raise StoreError("this Rag is closed; connect again")

    def _context(self) -> Context:
        self._check_open()
        return current_context()

    def _scope(self, context: Context, collection: str) -> Scope:
        return self._scopes.own(context, collection)

    def _indexer(
        self,
        context: Context,
        collection: str,
        language: str | None,
        copied: StoredCollection | None,
        embedders: Embedders,
        on_error: str,
        progress: Callable[[IndexProgress], object] | None,
    ) -> tuple[Scope, Indexer]:
        check_choice("on_error", on_error, ("raise", "collect"))
        if progress is not None and not callable(progress):
            raise InvalidInputError(f"progress must be callable, not {type(progress).__name__}")
        if language is not None:
            check_language(language)
        settings = self._store.collection(collection := self._scopes.own_name(context, collection))
        if settings is None:
            stemmer = language or (copied.language if copied else _DEFAULT_LANGUAGE)
            size, overlap = self._chunk_sizes(copied)
            new = embedders.describe(collection, stemmer)._replace(chunk_size=size, chunk_overlap=overlap)
            settings = self._store.ensure_collection(new)
        if language not in (None, settings.language):
            raise InvalidInputError(
                f"collection {show(collection)} stems {settings.language}, not {language}; "
                "reindex it into a new collection with that language"
            )
        scope, embedder = Scope(context, settings, cancellation()), embedders.of(settings)
        cut = Chunking.current(*self._chunk_sizes(settings), embedder.max_tokens or 0)
        policy, collect = ChunkPolicy(cut, self._states_chunk_sizes), on_error == "collect"
        indexer = Indexer(
            self._store, scope, embedder, self.options, policy, collect=collect, progress=progress
        )
        return scope, indexer

    def _chunk_sizes(self, collection: StoredCollection | None) -> tuple[int, int]:
        """Returns the collection's size and overlap, unless the caller gave options or it records none."""
        if collection and collection.chunk_size and not self._states_chunk_sizes:
            return collection.chunk_size, collection.chunk_overlap
        return self.options.max_chunk_characters, self.options.chunk_overlap_characters


def owning_embedder(rag: Rag) -> Rag:
    """For `connect`, when it made the embedder: nobody else could close that one."""
    rag._embedders.owns_given = True
    return rag


def following_collections(rag: Rag) -> Rag:
    """For the command line, when its options name no chunk size: each collection's own then applies."""
    rag._states_chunk_sizes = False
    return rag


def destination(rag: Rag, collection: str) -> tuple[KnowledgeStore, Scope, ChunkPolicy]:
    """For our own indexers: the store, the scope, and how `index` would cut."""
    context = rag._context()
    settings = rag._scope(context, collection).collection
    scope, indexer = rag._indexer(context, collection, None, settings, rag._embedders, "raise", None)
    return rag._store, scope, indexer.policy


@contextmanager
def _nothing_done() -> Iterator[None]:
    try:
        yield
    except RagError as error:
        error.report = IndexReport()
        raise


def _keys(ids: object) -> list[bytes]:
    return list(dict.fromkeys(key_of(check_name("an id", id)) for id in check_list("ids", ids)))
