"""The store behind `":memory:"`: dictionaries, and exhaustive search. It is also the tests' oracle."""

import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from ragward.kernels.fusion import LEXICAL, VECTOR
from ragward.model.access import Access, Filter, meets
from ragward.model.context import Context
from ragward.model.results import Tenants, Usage
from ragward.stores import copies, protocol
from ragward.stores.base.ranking import cosines, rank
from ragward.stores.census import index_name
from ragward.stores.listing import Claim, Listing
from ragward.stores.ordering import Outcome, Stored, resolve_change, resolve_deletion, resolve_write
from ragward.stores.records import (
    NO_CANDIDATES,
    Batch,
    Candidates,
    Collection,
    Entry,
    Span,
    Tombstone,
    spans_at,
)
from ragward.text.analyzer import Analyzer
from ragward.text.scoring import TermCounts, bm25, count_terms


@dataclass
class _TenantIndex:
    documents: dict[bytes, Batch] = field(default_factory=dict)  # of one document each
    tombstones: dict[bytes, Tombstone] = field(default_factory=dict)
    notes: dict[bytes, str] = field(default_factory=dict)
    revision: object = None

    def stored(self, key: bytes) -> Stored:
        return self.documents[key].entries[0] if key in self.documents else self.tombstones.get(key)

    def restate(self, outcome: Outcome) -> Outcome:
        if entry := outcome.entry:
            self.documents[entry.key] = replace(self.documents[entry.key], entries=[entry])
        return outcome


class MemoryStore:
    lexical = enforces_rules = True

    def __init__(self) -> None:
        self._lock, self._switch_lock = threading.Condition(), threading.Lock()
        self._listing = Listing()
        self._indexes: dict[tuple[str, str], _TenantIndex] = {}

    def collection(self, name: str) -> Collection | None:
        return self._listing.named.get(name)

    def ensure_collection(self, collection: Collection) -> Collection:
        with self._lock:
            self._listing = self._listing.adding(collection)
            return self._listing.named[collection.name]

    def collections(self, context: Context) -> list[str]:
        with self._lock:
            return [
                name
                for name, each in self._listing.named.items()
                if (index := self._indexes.get((context.tenant, each.name))) and index.documents
            ]

    def lookup(self, request: protocol.LookupRequest) -> list[Stored]:
        with self._lock:
            return list(map(self._index(request.scope).stored, request.keys))

    def replace(self, request: protocol.ReplaceRequest) -> list[Outcome]:
        outcomes = []
        with self._lock:
            index = self._index_to_write(request.scope)
            for position, entry in enumerate(request.batch.entries):
                outcome = resolve_write(index.stored(entry.key), entry)
                if outcome.new_content:  # a copy, so that it does not keep the whole batch alive
                    index.documents[entry.key] = Batch.concatenate([request.batch.select([position])])
                    index.tombstones.pop(entry.key, None)
                outcomes.append(index.restate(outcome))
        return outcomes

    def update(self, request: protocol.UpdateRequest) -> list[Outcome]:
        with self._lock:
            index = self._index_to_change(request.scope)
            return [index.restate(resolve_change(index.stored(each.key), each)) for each in request.changes]

    def delete(self, request: protocol.DeleteRequest) -> int:
        count = 0
        with self._lock:
            index = self._index_to_change(request.scope)
            for deletion in request.deletions:
                removed, tombstone = resolve_deletion(index.stored(deletion.key), deletion)
                if removed:
                    del index.documents[deletion.key]
                if tombstone:
                    index = self._index_to_write(request.scope)
                    index.tombstones[deletion.key] = tombstone
                count += removed
        return count

    def search(self, request: protocol.SearchRequest) -> Candidates:
        meets(Access((), "{}", None), request.filter.conditions, b"")  # raises on an unknown condition
        readable = self._readable(request.scope, request.filter)
        if not readable:
            return NO_CANDIDATES
        batch = Batch.concatenate(readable)

        scores = np.zeros((len(batch.chunks), 2))
        if request.vector is not None:
            scores[:, VECTOR] = cosines(batch.vectors, request.vector)
        if request.text is not None:
            analyzer = Analyzer(request.scope.collection.language)
            scores[:, LEXICAL] = bm25(batch.postings(analyzer), *analyzer.query(request.text))
        return rank(list(batch.passages()), scores, request)

    def get(self, request: protocol.GetRequest) -> tuple[Entry, str] | None:
        with self._lock:
            document = self._index(request.scope).documents.get(request.key)
        if document is None or not request.filter.admits(document.entries[0].access, request.key):
            return None
        return document.entries[0], document.content[0].as_py()

    def scan(self, request: protocol.ScanRequest) -> Iterator[Entry]:
        def is_wanted(entry: Entry) -> bool:
            request.scope.cancellation.check()
            return meets(entry.access, request.conditions, entry.key)

        return filter(is_wanted, (document.entries[0] for document in self._documents(request.scope)))

    def erase(self, request: protocol.Request) -> None:
        with self._lock:
            self._index_to_change(request.scope)
            self._indexes.pop(self._key(request.scope), None)

    def close(self) -> None:
        pass

    def stored_vectors(self, request: protocol.VectorsRequest) -> NDArray[np.bool_]:
        found = np.zeros(len(request.text_keys), bool)
        if documents := self._documents(request.scope):
            keys = np.concatenate([document.text_keys for document in documents])
            vectors = np.concatenate([document.vectors for document in documents])
            row_of = {key.tobytes(): row for row, key in enumerate(keys)}
            rows = np.array([row_of.get(key.tobytes(), -1) for key in request.text_keys], np.int64)
            found = rows >= 0
            request.vectors[found] = vectors[rows[found]]
        return found

    def count_terms(self, request: protocol.TermsRequest) -> TermCounts:
        readable = self._readable(request.scope, request.filter)
        if not readable:
            return TermCounts(0, 0, {})
        analyzer = Analyzer(request.scope.collection.language)
        return count_terms(Batch.concatenate(readable).postings(analyzer), request.terms)

    def spans(self, request: protocol.SpansRequest) -> dict[int, Span]:
        with self._lock:
            document = self._index(request.scope).documents.get(request.key)
        if document is None or not request.is_met_by(document.entries[0]):
            return {}
        return spans_at(document.chunks, request.chunk_indexes)

    def dump(self, request: protocol.Request) -> Iterator[Batch | list[Tombstone]]:
        with self._lock:
            index = self._index(request.scope)
            documents = list(index.documents.values())
            tombstones = list(index.tombstones.values())
        if documents:
            yield Batch.concatenate(documents)
        if tombstones:
            yield tombstones

    def tombstones(self, request: protocol.Request) -> Iterator[Tombstone]:
        with self._lock:
            return iter(list(self._index(request.scope).tombstones.values()))

    def notes(self, request: protocol.NotesRequest) -> dict[bytes, str]:
        with self._lock:
            notes = self._index(request.scope).notes
            return {key: notes[key] for key in request.keys or notes if key in notes}

    def set_notes(self, request: protocol.Request, notes: Mapping[bytes, str]) -> None:
        with self._lock:
            self._index_to_write(request.scope).notes.update(notes)

    def all_collections(self, context: Context) -> list[Collection]:
        return list(self._listing.live.values())

    def usage(self, request: protocol.Request) -> Usage | None:
        with self._lock:
            if (index := self._indexes.get(self._key(request.scope))) is None:
                return None
            documents = list(index.documents.values())
        sizes = (len(each.content[0].as_py().encode()) for each in documents)
        return Usage(len(documents), sum(len(each.chunks) for each in documents), sum(sizes))

    def tenants(self, request: protocol.StoreRequest) -> Tenants:
        with self._lock:
            return Tenants(sorted({tenant for tenant, _ in self._indexes}), unnamed=0)

    def current(self, name: str) -> Collection | None:
        return self.collection(name)

    def drop(self, request: protocol.StoreRequest, name: str) -> list[str] | None:
        with self._lock:
            if (collection := self._listing.live.get(name)) is None:
                return None
            self._listing = self._listing.dropping(name).forgetting([collection])
            gone = {key[0]: self._indexes.pop(key) for key in list(self._indexes) if key[1] == name}
        return [
            sentence
            for tenant, index in gone.items()
            for sentence in copies.drop(
                index_name(tenant, name, collection.incarnation), index.notes.values()
            )
        ]

    def sweep(self, request: protocol.StoreRequest) -> tuple[list[str], list[str]]:
        return [], []

    def aliases(self, context: Context) -> dict[str, str]:
        return dict(self._listing.aliases)

    def revisions(
        self, request: protocol.StoreRequest, collections: list[Collection]
    ) -> dict[str, list[object]]:
        revisions: dict[str, list[object]] = {}
        with self._lock:
            for at, collection in enumerate(collections):
                self._listing.require(Claim.of(collection))
                for (tenant, name), index in self._indexes.items():
                    if name == collection.name:
                        revisions.setdefault(tenant, [None] * len(collections))[at] = index.revision
        return revisions

    def dump_some(self, request: protocol.LookupRequest) -> Iterator[Batch]:
        with self._lock:
            stored = self._index(request.scope).documents
            documents = [stored[key] for key in request.keys if key in stored]
        if documents:
            yield Batch.concatenate(documents)

    def switch(self, request: protocol.SwitchRequest) -> None:
        with self._switch_lock:
            try:
                self._change(lambda listing: listing.holding(request.name))
                request.finish()
                self._change(lambda listing: listing.switching(request))
            finally:
                self._change(lambda listing: listing.holding(None))

    def _change(self, edit: Callable[[Listing], Listing]) -> None:
        with self._lock:
            self._listing = edit(self._listing)
            self._lock.notify_all()

    def _key(self, scope: protocol.Scope) -> tuple[str, str]:
        """Returns the key of a tenant index, unless its collection is outdated. The caller holds the lock."""
        self._listing.require(Claim.of(scope.collection))
        return scope.context.tenant, scope.collection.name

    def _index(self, scope: protocol.Scope) -> _TenantIndex:
        return self._indexes.get(self._key(scope)) or _TenantIndex()

    def _index_to_change(self, scope: protocol.Scope) -> _TenantIndex:
        """Waits for a switch of the name. If there is no tenant index, it returns one that is not kept."""
        self._lock.wait_for(lambda: not self._listing.holds(scope.collection.known_as))
        if self._listing.holds(rebuilt := scope.collection.rebuilds):
            raise protocol.SwitchedError.of(rebuilt)
        index = self._index(scope)
        index.revision = object()
        return index

    def _index_to_write(self, scope: protocol.Scope) -> _TenantIndex:
        index = self._index_to_change(scope)
        return self._indexes.setdefault(self._key(scope), index)

    def _readable(self, scope: protocol.Scope, filter: Filter) -> list[Batch]:
        return [
            document
            for document in self._documents(scope)
            if len(document.chunks) and filter.admits(document.entries[0].access, document.entries[0].key)
        ]

    def _documents(self, scope: protocol.Scope) -> list[Batch]:
        with self._lock:
            return list(self._index(scope).documents.values())
