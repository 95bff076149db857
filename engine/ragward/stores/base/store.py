"""`KnowledgeStore` on any service that has a `Backend`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache

import numpy as np
from numpy.typing import NDArray

from ragward.model.access import meets
from ragward.model.context import CancellationToken, Context
from ragward.model.results import Usage
from ragward.stores import protocol
from ragward.stores.base import writing
from ragward.stores.base.backend import PAGE, Backend, QuotaError
from ragward.stores.base.clauses import match
from ragward.stores.base.contents import count_bytes, read_batches, read_content, read_spans
from ragward.stores.base.heads import Heads, SwappedHeads, TenantIndex
from ragward.stores.base.items import Items, groups
from ragward.stores.base.layout import GONE, HEAD, NOTE, admitted_by, meeting
from ragward.stores.base.searching import Search
from ragward.stores.ordering import Outcome, Stored
from ragward.stores.records import Batch, Candidates, Collection, Entry, Span, Tombstone
from ragward.text.analyzer import Analyzer

_DUMPED_CHUNKS = 4096  # in one piece of a dump, unless one document has more

_analyzer = cache(Analyzer)


class BackendStore(ABC):
    """Keeps documents as heads and chunks. A subclass keeps the collections, and gives each a `Backend`."""

    lexical = enforces_rules = True

    @abstractmethod
    def collection(self, name: str) -> Collection | None: ...

    @abstractmethod
    def ensure_collection(self, collection: Collection) -> Collection: ...

    @abstractmethod
    def all_collections(self, context: Context) -> list[Collection]:
        """Returns the collections of all tenants."""

    @abstractmethod
    def backend(self, scope: protocol.Scope) -> Backend:
        """Returns the scope's collection, under its tenant's credential. Every call asks for one."""

    @abstractmethod
    def remaining(self, scope: protocol.Scope) -> list[str]:
        """Returns a sentence for each place where the service keeps copies of deleted items."""

    @abstractmethod
    def close(self) -> None: ...

    def heads(self, items: Items) -> Heads:
        return SwappedHeads(items)

    def tenant_index(self, scope: protocol.Scope) -> TenantIndex:
        items = Items(self.backend(scope), scope)
        return TenantIndex(items, self.heads(items))

    def collections(self, context: Context) -> list[str]:
        scopes = [
            protocol.Scope(context, each, CancellationToken()) for each in self.all_collections(context)
        ]
        return [scope.collection.name for scope in scopes if self.tenant_index(scope).heads.has_document()]

    def lookup(self, request: protocol.LookupRequest) -> list[Stored]:
        """This also finishes interrupted writes, since the caller skips a document that looks unchanged."""
        index = self.tenant_index(request.scope)
        heads = index.heads.read_decided(request.keys)
        with suppress(QuotaError):  # a revocation or a search may be waiting for this answer
            heads = writing.settle(index, heads)
        return [head.stored for head in heads]

    def replace(self, request: protocol.ReplaceRequest) -> list[Outcome]:
        analyzer = _analyzer(request.scope.collection.language)
        return writing.replace(self.tenant_index(request.scope), request.batch, analyzer)

    def update(self, request: protocol.UpdateRequest) -> list[Outcome]:
        return writing.update(self.tenant_index(request.scope), request.changes)

    def delete(self, request: protocol.DeleteRequest) -> int:
        return writing.delete(self.tenant_index(request.scope), request.deletions)

    def search(self, request: protocol.SearchRequest) -> Candidates:
        return Search(
            self.tenant_index(request.scope), request, _analyzer(request.scope.collection.language)
        ).run()

    def get(self, request: protocol.GetRequest) -> tuple[Entry, str] | None:
        index, admitted = self.tenant_index(request.scope), admitted_by(request.filter)
        [head] = index.heads.read([request.key], *admitted)
        found = read_content(index, head, *admitted)
        entry = found and found[0].served
        return (
            (entry, found[1]) if found and entry and request.filter.admits(entry.access, entry.key) else None
        )

    def scan(self, request: protocol.ScanRequest) -> Iterator[Entry]:
        conditions = request.conditions
        listed = self.tenant_index(request.scope).heads.listed([HEAD], *meeting(conditions))
        entries = (head.served for heads in listed for head in heads if head.served)
        return (entry for entry in entries if not conditions or meets(entry.access, conditions, entry.key))

    def erase(self, request: protocol.Request) -> list[str]:
        writing.erase(self.tenant_index(request.scope).items)
        return self.remaining(request.scope)

    def usage(self, request: protocol.Request) -> Usage | None:
        """This reads all of the tenant's text, since no head records its size."""
        index = self.tenant_index(request.scope)
        if not index.items.page(limit=1):
            return None
        writes = [head.write for heads in index.heads.listed([HEAD]) for head in heads if head.write]
        return Usage(len(writes), sum(write.chunks for write in writes), count_bytes(index.items, writes))

    def stored_vectors(self, request: protocol.VectorsRequest) -> NDArray[np.bool_]:
        items, found = self.tenant_index(request.scope).items, np.zeros(len(request.text_keys), bool)
        rows_of: dict[str, list[int]] = {}
        for row, key in enumerate(request.text_keys):
            rows_of.setdefault(key.tobytes().hex(), []).append(row)
        for wanted in map(set, groups(rows_of, 4 * PAGE)):
            while wanted:  # asking afresh skips the other copies of a text, however many there are
                chunks = items.page(match("text_key", wanted), fields=["text_key"], vectors=True)
                for chunk in chunks:
                    rows = rows_of[chunk.fields["text_key"]]
                    request.vectors[rows], found[rows] = chunk.vector, True
                    wanted.discard(chunk.fields["text_key"])
                if len(chunks) < PAGE:
                    break
        return found

    def spans(self, request: protocol.SpansRequest) -> dict[int, Span]:
        index = self.tenant_index(request.scope)
        [head] = index.heads.read([request.key])
        if not (head.write and head.served and request.is_met_by(head.served)):
            return {}
        return read_spans(index.items, head.write, request.chunk_indexes)

    def compact(self, request: protocol.Request) -> list[str]:
        """Deletes the items that failed writers left."""
        writing.sweep_strays(self.tenant_index(request.scope))
        return self.remaining(request.scope)

    def dump(self, request: protocol.Request) -> Iterator[Batch | list[Tombstone]]:
        """This is no snapshot: each document is whole, as it was at some moment of the dump."""
        index = self.tenant_index(request.scope)
        for heads in index.heads.listed([HEAD, GONE]):
            live = [head for head in heads if head.write]
            sizes = [head.write.chunks + head.write.pieces for head in live if head.write]
            piece_of = np.cumsum(sizes) // _DUMPED_CHUNKS
            for piece in np.unique(piece_of):
                yield from read_batches(index, [live[at] for at in np.flatnonzero(piece_of == piece)])
            if tombstones := [head.tombstone for head in heads if head.tombstone and not head.entry]:
                yield tombstones

    def tombstones(self, request: protocol.Request) -> Iterator[Tombstone]:
        for heads in self.tenant_index(request.scope).heads.listed([GONE]):
            yield from (head.tombstone for head in heads if head.tombstone)

    def notes(self, request: protocol.NotesRequest) -> dict[bytes, str]:
        items = self.tenant_index(request.scope).items
        if request.keys is None:
            found = items.whole(match("kind", NOTE))
        else:
            found = filter(None, items.get(items.id(NOTE, key.hex()) for key in request.keys))
        # Qdrant's upgrade leaves a note without a key if it cannot tell which path the note is for.
        return {
            bytes.fromhex(each.fields["key"]): each.fields["text"] for each in found if "key" in each.fields
        }

    def set_notes(self, request: protocol.Request, notes: Mapping[bytes, str]) -> None:
        items = self.tenant_index(request.scope).items
        made = (
            items.item(items.id(NOTE, key.hex()), {"kind": NOTE, "key": key.hex(), "text": text})
            for key, text in notes.items()
        )
        items.put(made, overwrite=True)
