"""`KnowledgeStore` on a Qdrant server."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Self

import numpy as np
from numpy.typing import NDArray
from qdrant_client import models

from ragward.credentials.protocol import CredentialResolver
from ragward.model.context import CancellationToken, Context, current_context
from ragward.stores import protocol
from ragward.stores.ordering import Outcome, Stored
from ragward.stores.qdrant import writing
from ragward.stores.qdrant.catalog import Catalog
from ragward.stores.qdrant.connection import Connection
from ragward.stores.qdrant.contents import read_batches, read_content, read_spans
from ragward.stores.qdrant.counting import count_terms
from ragward.stores.qdrant.failures import QuotaError
from ragward.stores.qdrant.layout import (
    DENSE,
    GONE,
    HEAD,
    NOTE,
    PAGE,
    Head,
    admitted_by,
    among,
    dense_vector,
    equals,
    meeting,
)
from ragward.stores.qdrant.searching import Search
from ragward.stores.qdrant.settings import Address, Settings, split_options
from ragward.stores.qdrant.tenant_index import TenantIndex, groups
from ragward.stores.records import Batch, Candidates, Collection, Entry, Span, Tombstone
from ragward.text.analyzer import Analyzer
from ragward.text.scoring import TermCounts

_DUMPED_CHUNKS = 4096  # in one piece of a dump, unless one document has more

_analyzer = cache(Analyzer)


class QdrantStore:
    """Each collection is one of Qdrant's, shared by all tenants. No socket is opened before the first call.

    `timeout` is in seconds, for one request. `shard_number` and `replication_factor` apply to collections
    that this store creates, and `prefix` starts their names.
    """

    lexical = enforces_rules = True

    def __init__(
        self,
        url: str,
        *,
        credentials: CredentialResolver | None = None,
        provider_id: str = "qdrant",
        credential_name: str = "default",
        require_api_key: bool = True,
        prefix: str = "ragward",
        prefer_grpc: bool = False,
        grpc_port: int = 6334,
        timeout: int = 60,
        retries: int = 3,
        shard_number: int = 1,
        replication_factor: int = 1,
        ordering: str = "strong",
        hnsw_ef: int = 256,
        max_request_bytes: int = 16 * 2**20,
    ) -> None:
        settings = Settings(
            provider_id=provider_id,
            credential_name=credential_name,
            require_api_key=require_api_key,
            prefix=prefix,
            prefer_grpc=prefer_grpc,
            grpc_port=grpc_port,
            timeout=timeout,
            retries=retries,
            shard_number=shard_number,
            replication_factor=replication_factor,
            ordering=ordering,
            hnsw_ef=hnsw_ef,
            max_request_bytes=max_request_bytes,
        )
        self._connection = Connection(Address.parse(url), settings, credentials)
        self._catalog = Catalog(self._connection)

    @classmethod
    def from_url(cls, url: str, credentials: CredentialResolver | None = None) -> Self:
        """Takes the keywords from the query string, as in `qdrant+https://host:6333?prefer_grpc=true`."""
        address, options = split_options(url)
        return cls(address, credentials=credentials, **options)

    def __repr__(self) -> str:
        return f"QdrantStore('qdrant+{self._connection.address}')"

    def collection(self, name: str) -> Collection | None:
        return self._catalog.find(current_context(), name)

    def ensure_collection(self, collection: Collection) -> Collection:
        return self._catalog.ensure(current_context(), collection)

    def collections(self, context: Context) -> list[str]:
        scopes = [protocol.Scope(context, each, CancellationToken()) for each in self._catalog.all(context)]
        return [
            scope.collection.name
            for scope in scopes
            if self._index(scope).page(equals("kind", HEAD), limit=1, fields=[])
        ]

    def lookup(self, request: protocol.LookupRequest) -> list[Stored]:
        """This also finishes interrupted writes, since the caller skips a document that looks unchanged."""
        index = self._index(request.scope)
        heads = index.heads(request.keys)
        with suppress(QuotaError):  # a revocation or a search may be waiting for this answer
            heads = writing.settle(index, heads)
        return [head.stored for head in heads]

    def replace(self, request: protocol.ReplaceRequest) -> list[Outcome]:
        analyzer = _analyzer(request.scope.collection.language)
        return writing.replace(self._index(request.scope), request.batch, analyzer)

    def update(self, request: protocol.UpdateRequest) -> list[Outcome]:
        return writing.update(self._index(request.scope), request.changes)

    def delete(self, request: protocol.DeleteRequest) -> int:
        return writing.delete(self._index(request.scope), request.deletions)

    def search(self, request: protocol.SearchRequest) -> Candidates:
        return Search(self._index(request.scope), request, _analyzer(request.scope.collection.language)).run()

    def count_terms(self, request: protocol.TermsRequest) -> TermCounts:
        return count_terms(self._index(request.scope), request)

    def get(self, request: protocol.GetRequest) -> tuple[Entry, str] | None:
        index, admitted = self._index(request.scope), admitted_by(request.filter)
        [head] = index.heads([request.key], *admitted)
        found = read_content(index, head, *admitted)
        entry = found and found[0].served
        return (
            (entry, found[1]) if found and entry and request.filter.admits(entry.access, entry.key) else None
        )

    def scan(self, request: protocol.ScanRequest) -> Iterator[Entry]:
        groups_of_heads = _heads(
            self._index(request.scope), equals("kind", HEAD), *meeting(request.conditions)
        )
        return (head.served for heads in groups_of_heads for head in heads if head.served)

    def erase(self, request: protocol.Request) -> list[str]:
        writing.erase(self._index(request.scope))
        return self._beyond_reach(request.scope)

    def close(self) -> None:
        self._connection.close()

    def stored_vectors(self, request: protocol.VectorsRequest) -> NDArray[np.bool_]:
        index, found = self._index(request.scope), np.zeros(len(request.text_keys), bool)
        rows_of: dict[str, list[int]] = {}
        for row, key in enumerate(request.text_keys):
            rows_of.setdefault(key.tobytes().hex(), []).append(row)
        for wanted in map(set, groups(rows_of, 4 * PAGE)):
            while wanted:  # asking afresh skips the other copies of a text, however many there are
                records = index.page(among("text_key", wanted), fields=["text_key"], vector=DENSE)
                for record in records:
                    assert record.payload
                    rows = rows_of[record.payload["text_key"]]
                    request.vectors[rows], found[rows] = dense_vector(record), True
                    wanted.discard(record.payload["text_key"])
                if len(records) < PAGE:
                    break
        return found

    def spans(self, request: protocol.SpansRequest) -> dict[int, Span]:
        index = self._index(request.scope)
        [head] = index.heads([request.key])
        if not (head.write and head.served and request.is_met_by(head.served)):
            return {}
        return read_spans(index, head.write, request.chunk_indexes)

    def compact(self, request: protocol.Request) -> list[str]:
        """Deletes the points that failed writers left. Qdrant has no call that wipes a deleted point."""
        writing.sweep_strays(self._index(request.scope))
        return self._beyond_reach(request.scope)

    def dump(self, request: protocol.Request) -> Iterator[Batch | list[Tombstone]]:
        """Qdrant has no snapshot reads: each document is whole, as it was at some moment of the dump."""
        index = self._index(request.scope)
        for heads in _heads(index, among("kind", [HEAD, GONE])):
            live = [head for head in heads if head.write]
            sizes = [head.write.chunks + head.write.pieces for head in live if head.write]
            piece_of = np.cumsum(sizes) // _DUMPED_CHUNKS
            for piece in np.unique(piece_of):
                yield from read_batches(index, [live[at] for at in np.flatnonzero(piece_of == piece)])
            if tombstones := [head.tombstone for head in heads if head.tombstone and not head.entry]:
                yield tombstones

    def tombstones(self, request: protocol.Request) -> Iterator[Tombstone]:
        for heads in _heads(self._index(request.scope), among("kind", [GONE])):
            yield from (head.tombstone for head in heads if head.tombstone)

    def notes(self, request: protocol.NotesRequest) -> dict[bytes, str]:
        index = self._index(request.scope)
        if request.keys is None:
            payloads = index.payloads(equals("kind", NOTE))
        else:
            records = index.fetch(index.id(NOTE, key.hex()) for key in request.keys)
            payloads = (record.payload or {} for record in records if record)
        # The upgrade leaves a note without a key if it cannot tell which path the note is for.
        return {bytes.fromhex(each["key"]): each["text"] for each in payloads if "key" in each}

    def set_notes(self, request: protocol.Request, notes: Mapping[bytes, str]) -> None:
        index = self._index(request.scope)
        points = (
            index.point(index.id(NOTE, key.hex()), {"kind": NOTE, "key": key.hex(), "text": text})
            for key, text in notes.items()
        )
        index.upsert(points, models.UpdateMode.UPSERT)

    def _beyond_reach(self, scope: protocol.Scope) -> list[str]:
        name = self._catalog.qdrant_name(scope.collection.name)
        return [
            f"Deleted points remain in the files of Qdrant's collection {name} until its optimiser rewrites "
            "their segments, and in its write-ahead log and any snapshot or backup."
        ]

    def _index(self, scope: protocol.Scope) -> TenantIndex:
        return TenantIndex(self._connection, self._catalog, scope)


def _heads(index: TenantIndex, *conditions: models.Condition) -> Iterator[list[Head]]:
    return map(index.with_permits, groups(map(Head.from_payload, index.payloads(*conditions))))
