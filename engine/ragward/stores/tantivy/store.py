"""Gives any store a lexical leg. The inner store stays the truth; the index can always be built again."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache, partial
from typing import Protocol, TypeVar, runtime_checkable

import tantivy

from ragward.model.checks import check_folder, check_name, show
from ragward.model.context import Context
from ragward.model.errors import InvalidInputError
from ragward.stores import copies, protocol
from ragward.stores.base.outcomes import restated, rewritten
from ragward.stores.census import index_name
from ragward.stores.ordering import Outcome, Stored
from ragward.stores.records import Candidates, Collection, Entry
from ragward.stores.tantivy import fields, rows
from ragward.stores.tantivy.homes import FolderHome, MemoryHome
from ragward.stores.tantivy.querying import Search
from ragward.stores.tantivy.tenant_index import IndexFault, TenantIndex
from ragward.text.analyzer import Analyzer

Result = TypeVar("Result")

OPEN_INDEXES = 128  # each has a thread of tantivy's, which watches its folder

_FORWARDED = {
    protocol.ReusesVectors: ("stored_vectors",),
    protocol.ReadsSpans: ("spans",),
    protocol.ReadsExcerpts: ("excerpts",),
    protocol.CountsMetadata: ("count_metadata",),
    protocol.ListsPages: ("scan_page",),
    protocol.CountsTerms: ("count_terms",),
    protocol.Dumps: ("dump",),
    protocol.KeepsNotes: ("set_notes",),
    protocol.ListsTombstones: ("tombstones",),
    protocol.Verifies: ("verify",),
    protocol.Administers: ("all_collections", "usage"),
    protocol.ListsTenants: ("tenants",),
    protocol.KeepsAliases: ("aliases", "revisions", "dump_some", "switch"),
    protocol.BacksUp: ("backup",),
}


@runtime_checkable
class _Dropping(protocol.Drops, protocol.Administers, protocol.ListsTenants, Protocol):
    """A store that can tell which copies go with a dropped collection."""


class TantivyStore:
    """One index for each tenant and collection, under `folder`, or in memory if that is None.

    With `phrases`, text in double quotes must occur word for word. `language` names the stemmer, in place
    of the collection's. It has the optional capabilities that `inner` has, and always `compact`.
    """

    lexical = True
    shares_statistics = True  # its BM25 counts every document of the tenant, readable or not

    def __init__(
        self,
        inner: protocol.KnowledgeStore,
        folder: str | os.PathLike[str] | None,
        *,
        phrases: bool = False,
        language: str | None = None,
    ) -> None:
        if not isinstance(phrases, bool):
            raise InvalidInputError(f"phrases must be True or False, not {show(phrases)}")
        self._folder = None if folder is None else check_folder("the index's folder", folder)
        self.inner, self._phrases, self._language = inner, phrases, language
        # Without a dump the index reads documents back by searching, which a rule could prevent.
        self.enforces_rules = getattr(inner, "enforces_rules", False) and isinstance(inner, protocol.Dumps)
        self._analyzer = cache(Analyzer)
        if language is not None:
            self._analyzer(check_name("language", language))
        self._memory: dict[str, MemoryHome] = {}
        self._open_index = lru_cache(OPEN_INDEXES)(self._new_index)
        for capability, methods in _FORWARDED.items():
            if isinstance(inner, capability):
                vars(self).update({method: getattr(inner, method) for method in methods})

        if isinstance(inner, protocol.KeepsNotes):
            self.notes = partial(_notes_but_for_copies, inner)
        if isinstance(inner, _Dropping):
            self.current = inner.current
            self.drop, self.sweep = partial(self._drop, inner), partial(self._sweep, inner)

    def __repr__(self) -> str:
        return f"TantivyStore({type(self.inner).__name__}, {self._folder and str(self._folder)!r})"

    def collection(self, name: str) -> Collection | None:
        """It is never outdated, since a search that finds nothing here would not learn that from `inner`."""
        return getattr(self, "current", self.inner.collection)(name)

    def ensure_collection(self, collection: Collection) -> Collection:
        return self.inner.ensure_collection(collection)

    def collections(self, context: Context) -> list[str]:
        return self.inner.collections(context)

    def lookup(self, request: protocol.LookupRequest) -> list[Stored]:
        return self.inner.lookup(request)

    def get(self, request: protocol.GetRequest) -> tuple[Entry, str] | None:
        return self.inner.get(request)

    def scan(self, request: protocol.ScanRequest) -> Iterator[Entry]:
        return self.inner.scan(request)

    def replace(self, request: protocol.ReplaceRequest) -> Sequence[Outcome]:
        def change(index: TenantIndex) -> Sequence[Outcome]:
            outcomes = self.inner.replace(request)
            new = rewritten(outcomes)
            written = rows.of_batch(request.batch.select(list(new)), list(new.values()))
            index.follow(request.scope, [], written, restated(outcomes))
            return outcomes

        return self._write(request.scope, change)

    def update(self, request: protocol.UpdateRequest) -> list[Outcome]:
        def change(index: TenantIndex) -> list[Outcome]:
            outcomes = self.inner.update(request)
            index.follow(request.scope, [], [], restated(outcomes))
            return outcomes

        return self._write(request.scope, change)

    def delete(self, request: protocol.DeleteRequest) -> int:
        def change(index: TenantIndex) -> int:
            count = self.inner.delete(request)
            keys = [deletion.key for deletion in request.deletions]
            states = zip(keys, self.inner.lookup(protocol.LookupRequest(request.scope, keys)), strict=True)
            index.follow(request.scope, [key for key, left in states if not isinstance(left, Entry)], [], [])
            return count

        return self._write(request.scope, change)

    def search(self, request: protocol.SearchRequest) -> Candidates:
        if request.text is None:
            return self.inner.search(request)
        index = self._index(request.scope)
        phrases = fields.quoted_phrases(request.text) if self._phrases else []
        text = fields.text_query(request.text, index.analyzer, phrases)

        def attempt(searcher: tantivy.Searcher) -> tuple[Candidates, bool]:
            search = Search(self.inner, searcher, request, text)
            return search.run()._replace(matches_quotes=bool(phrases)), search.is_behind

        def after_mending() -> Candidates:
            """Searches with the lock held, when no write through this folder can be half done."""
            with suppress(IndexFault), index.faults():
                found, is_behind = attempt(index.settle(request.scope))
                return attempt(index.settle(request.scope, compare=True))[0] if is_behind else found
            return attempt(index.rebuild(request.scope))[0]

        with suppress(IndexFault), index.faults():
            if searcher := index.searcher():
                found, is_behind = attempt(searcher)
                if not is_behind:
                    return found
        return index.while_locked(after_mending)

    def compact(self, request: protocol.Request) -> list[str]:
        index = self._index(request.scope)

        def compact_both(request: protocol.Request) -> list[str] | None:
            # The inner store goes first, since that may repair what the index must read.
            remaining = self.inner.compact(request) if isinstance(self.inner, protocol.Compacts) else None
            index.while_locked(partial(index.compact, request.scope))
            return remaining

        return copies.compact(self.inner, request, compact_both, own=index.copy_name())

    def erase(self, request: protocol.Request) -> list[str]:
        index = self._index(request.scope)

        def erase_both() -> list[str] | None:
            index.unsettle()
            remaining = self.inner.erase(request)
            index.erase()
            return remaining

        return copies.erase(
            self.inner, request, lambda _: index.while_locked(erase_both), own=index.copy_name()
        )

    def close(self) -> None:
        self._open_index.cache_clear()
        self._memory.clear()
        self.inner.close()

    def _drop(self, inner: _Dropping, request: protocol.StoreRequest, name: str) -> list[str] | None:
        """The inner store removes the copies that it has on record. Here go those that it has not."""
        collections = [each for each in inner.all_collections(request.context) if each.name == name]
        tenants = {request.context.tenant, *inner.tenants(request).names} if collections else set()
        remaining = inner.drop(request, name)
        self._remove_homes(index_name(who, name, each.incarnation) for who in tenants for each in collections)
        return remaining

    def _sweep(self, inner: _Dropping, request: protocol.StoreRequest) -> tuple[list[str], list[str]]:
        tenant, collections = request.context.tenant, inner.all_collections(request.context)
        self._remove_homes(index_name(tenant, each.name, each.incarnation) for each in collections)
        return inner.sweep(request)

    def _remove_homes(self, names: Iterable[str]) -> None:
        for name in names:
            home = FolderHome(self._folder / name) if self._folder else self._memory.get(name)
            try:
                if home and home.exists():
                    home.while_locked(partial(home.keep_only, None))
            except OSError as error:
                raise IndexFault(f"the tantivy index in {home} failed: {error}", retryable=True) from error

    def _write(self, scope: protocol.Scope, change: Callable[[TenantIndex], Result]) -> Result:
        index = self._index(scope)

        def write() -> Result:
            index.settle(scope)
            index.unsettle()
            return change(index)

        return index.while_locked(write)

    def _index(self, scope: protocol.Scope) -> TenantIndex:
        collection = scope.collection
        language = self._language or collection.language
        return self._open_index(scope.context.tenant, collection.name, collection.incarnation, language)

    def _new_index(self, tenant: str, collection: str, incarnation: int, language: str) -> TenantIndex:
        name = index_name(tenant, collection, incarnation)
        home = (
            FolderHome(self._folder / name) if self._folder else self._memory.setdefault(name, MemoryHome())
        )
        return TenantIndex(home, self.inner, self._analyzer(language))


def _notes_but_for_copies(inner: protocol.KeepsNotes, request: protocol.NotesRequest) -> dict[bytes, str]:
    """Leaves out the notes of copies, since `TantivyStore` sees to those itself."""
    return {key: text for key, text in inner.notes(request).items() if not text.startswith(copies.LOCAL)}
