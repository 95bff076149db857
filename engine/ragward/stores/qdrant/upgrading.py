"""Converts the points of format 1, which are those without a `scope`.

Each point changes in one step, and only if it has not been converted yet. So the work can stop anywhere and
be taken up again, by any number of processes at once. Each of them finishes it before using the collection.
"""

import json
import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from qdrant_client import QdrantClient, models

from ragward.kernels.chunking import BYTE_END, CHUNK_COLUMNS, OWNER
from ragward.model.access import Access
from ragward.model.checks import show
from ragward.model.errors import StoreError
from ragward.model.identity import key_of
from ragward.stores.qdrant.connection import by_majority, send
from ragward.stores.qdrant.layout import (
    CHUNK,
    DENSE,
    GONE,
    HEAD,
    NOTE,
    PAGE,
    PERMIT,
    PIECE,
    SPARSE,
    UNSCOPED,
    Head,
    Payload,
    access_fields,
    among,
    dense_vector,
    equals,
    permit_payload,
    point_id,
    tenant_fields,
    with_ids,
)
from ragward.stores.qdrant.settings import Settings
from ragward.stores.qdrant.sparse import chunk_vectors
from ragward.stores.records import Batch, Entry, Record
from ragward.text.analyzer import Analyzer
from ragward.text.column import buffers, from_strings

Call = Callable[[Callable[[QdrantClient], Any]], Any]  # makes one request, with retries

# The lists of format 1, in their order.
_RECORD = ("id", "version", "title", "source", "heading", "digest", "chunking", "pages", "sequence")
_ACCESS = ("principals", "metadata", "sequence")
_WRITE = ("name", "chunks", "pieces")
_TOMBSTONE = ("sequence", "access_sequence")

_ROW_VERSION = re.compile(r"[0-9a-f]{16}@(/.*)", re.DOTALL)
_COUNTER = "the number of the last run that gave access"  # the one note that is not for a path
_MAX_PASSES = 8
# For a chunk that a failed write left without a document.
_NO_ENTRY = Entry(b"", Record("", "", "", "", "", "", "", None, None), Access((), "{}", None))


def convert_points(call: Call, name: str, settings: Settings, language: str) -> None:
    """Returns once the collection has no point of format 1. That takes one request if it had none."""
    upgrade = _Upgrade(call, name, settings)
    for _ in range(_MAX_PASSES):  # a pass can miss a point that is written meanwhile
        if not upgrade.page([UNSCOPED], False, limit=1):
            return
        upgrade.convert_heads()
        upgrade.convert_chunks(Analyzer(language))
        upgrade.convert_pieces()
        upgrade.convert_notes()
    raise StoreError(
        f"points of format 1 keep appearing in {name}; stop the older Ragward processes, and retry",
        retryable=True,
    )


class _Upgrade:
    def __init__(self, call: Call, name: str, settings: Settings) -> None:
        self._call, self._name, self._settings = call, name, settings

    def convert_chunks(self, analyzer: Analyzer) -> None:
        """Writes each chunk again, with its dense vector and the terms that its text and metadata give."""
        for page in self._pages([UNSCOPED, equals("kind", CHUNK)], True, with_vectors=[DENSE]):
            batch = self._as_documents(page)
            by_revision = defaultdict(list)
            for record, entry, terms in zip(
                page, batch.entries, chunk_vectors(batch.postings(analyzer)), strict=True
            ):
                payload = _payload(record)
                payload = payload | access_fields(entry.access) | {"readers": payload["readers"]}
                vectors = {DENSE: dense_vector(record), SPARSE: terms}
                by_revision[payload["revision"]].append(
                    _point(payload["tenant"], _id(record), payload, vectors)
                )
            for revision, chunks in by_revision.items():
                self._upsert(chunks, models.UpdateMode.UPDATE_ONLY, UNSCOPED, equals("revision", revision))

    def convert_pieces(self) -> None:
        for page in self._pages([UNSCOPED, equals("kind", PIECE)], ["tenant"]):
            self._send(_setting(tenant, {}, map(_id, same)) for tenant, same in _by_tenant(page).items())

    def convert_heads(self) -> None:
        """Commits each head anew, so that a commit of format 1 that is under way either wins or fails."""
        for page in self._pages([UNSCOPED, among("kind", [HEAD, GONE])], True):
            permits, by_revision = [], defaultdict(list)
            for record in page:
                tenant, head = _payload(record)["tenant"], _head_of_format_1(_payload(record))
                if head.entry:
                    permits.append(
                        _point(tenant, point_id(tenant, PERMIT, head.key.hex()), permit_payload(head.key))
                    )
                converted = head.successor(settled=head.settled).to_payload()
                by_revision[head.revision].append(_point(tenant, _id(record), converted))
            self._upsert(permits, models.UpdateMode.INSERT_ONLY)
            for revision, heads in by_revision.items():
                self._upsert(heads, models.UpdateMode.UPDATE_ONLY, UNSCOPED, equals("revision", revision))

    def convert_notes(self) -> None:
        """Gives each note its key, of which format 1 kept only a hash, by trying the tenant's paths."""
        notes = [
            record for page in self._pages([UNSCOPED, equals("kind", NOTE)], ["tenant"]) for record in page
        ]
        for tenant, same in _by_tenant(notes).items():
            unmatched = set(map(_id, same))
            for key in map(key_of, self._note_subjects(tenant)):
                if (id := point_id(tenant, NOTE, key.hex())) in unmatched:
                    self._send([_setting(tenant, {"key": key.hex()}, [id])])
                    unmatched.remove(id)
                    if not unmatched:
                        break
            if unmatched:
                logging.getLogger("ragward").warning(
                    "%d of the grants of tenant %s in %s are for paths that hold no document, and cannot be "
                    "carried over; give them again before you add files there",
                    *(len(unmatched), show(tenant), self._name),
                )
            for id in unmatched:
                self._send([_setting(tenant, {}, [id])])

    def page(
        self, conditions: list[models.Condition], fields: list[str] | bool, **options: Any
    ) -> list[models.Record]:
        def read(client: QdrantClient, consistency: models.ReadConsistencyType) -> list[models.Record]:
            where = models.Filter(must=conditions)
            return client.scroll(self._name, where, with_payload=fields, consistency=consistency, **options)[
                0
            ]

        return list(self._call(partial(by_majority, read)))

    def _pages(
        self, conditions: list[models.Condition], fields: list[str] | bool, **options: Any
    ) -> Iterator[list[models.Record]]:
        last = None
        while page := [
            each
            for each in self.page(conditions, fields, limit=PAGE, offset=last, **options)
            if each.id != last
        ]:
            yield page
            last = page[-1].id

    def _as_documents(self, points: list[models.Record]) -> Batch:
        """Returns each chunk as a document of its own, with its head's entry, which adds to its terms."""
        ids = [point_id(each["tenant"], HEAD, each["document"]) for each in map(_payload, points)]
        entry_of = {}
        for record in self.page([with_ids(set(ids))], True, limit=len(ids)):
            payload = _payload(record)
            head = Head.from_payload(payload) if "scope" in payload else _head_of_format_1(payload)
            entry_of[_id(record)] = head.entry
        texts = from_strings([_payload(point)["text"] for point in points])
        chunks = np.zeros((len(points), CHUNK_COLUMNS), np.int64)
        chunks[:, OWNER], chunks[:, BYTE_END] = np.arange(len(points)), np.diff(buffers(texts)[1])
        entries = [entry_of.get(id) or _NO_ENTRY for id in ids]
        return Batch(entries, texts, chunks, chunks[:, :0], np.empty((len(points), 0), np.float32))

    def _note_subjects(self, tenant: str) -> Iterator[str]:
        """Yields what a note can be for: the counter, each file and table, and each folder above them."""
        yield _COUNTER
        for page in self._pages([equals("scope", tenant), equals("kind", HEAD)], ["state"]):
            records = [json.loads(_payload(each)["state"])["record"] for each in page]
            tables = (row[1] for record in records if (row := _ROW_VERSION.fullmatch(record["version"])))
            ids = (each[name] for each in records for name in ("id", "source") if each[name].startswith("/"))
            paths = map(PurePosixPath, {*tables, *ids})
            yield from {str(each) for path in paths for each in (path, *path.parents)}

    def _upsert(
        self, points: list[models.PointStruct], mode: models.UpdateMode, *guard: models.Condition
    ) -> None:
        """Sends the points in as many requests as their size needs."""
        where = models.Filter(must=list(guard)) if guard else None
        listed = models.PointsList(points=points, update_mode=mode, update_filter=where)
        if (
            len(points) > 1
            and len(listed.model_dump_json().encode()) > self._settings.max_request_bytes - 1024
        ):
            for half in (points[::2], points[1::2]):
                self._upsert(half, mode, *guard)
        elif points:
            self._send([models.UpsertOperation(upsert=listed)])

    def _send(self, operations: Iterable[models.UpdateOperation]) -> None:
        self._call(partial(send, self._name, self._settings, list(operations)))


def _head_of_format_1(payload: Payload) -> Head:
    entry, write, tombstone, commits = json.loads(payload["state"])
    state = {
        "record": entry and dict(zip(_RECORD, entry[0], strict=True)),
        "access": entry and dict(zip(_ACCESS, entry[1], strict=True)),
        "write": write and dict(zip(_WRITE, write, strict=True)),
        "tombstone": tombstone and dict(zip(_TOMBSTONE, tombstone, strict=True)),
        "commits": commits,
    }
    return Head.from_state(state, payload)


def _point(
    tenant: str, id: str, payload: Payload, vectors: dict[str, Any] | None = None
) -> models.PointStruct:
    return models.PointStruct(id=id, vector=vectors or {}, payload=payload | tenant_fields(tenant))


def _setting(tenant: str, payload: Payload, ids: Iterable[str]) -> models.UpdateOperation:
    where = models.Filter(must=[with_ids(ids)])
    return models.SetPayloadOperation(
        set_payload=models.SetPayload(payload=payload | tenant_fields(tenant), filter=where)
    )


def _by_tenant(records: list[models.Record]) -> dict[str, list[models.Record]]:
    grouped = defaultdict(list)
    for record in records:
        grouped[_payload(record)["tenant"]].append(record)
    return grouped


def _id(record: models.Record) -> str:
    return str(record.id)


def _payload(record: models.Record) -> Payload:
    return record.payload or {}
