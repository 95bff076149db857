"""Changes to a part. The caller holds its lock, so what is read here stays true until the commit."""

from collections.abc import Iterable, Sequence

import numpy as np

from ragward.kernels.arrays import Bytes
from ragward.kernels.chunking import OWNER
from ragward.stores.ordering import AccessChange, Outcome, resolve_change, resolve_deletion, resolve_write
from ragward.stores.postgres import copying
from ragward.stores.postgres.part import ENTRY_COLUMNS, Part
from ragward.stores.postgres.schema import PART_TABLES, graph_type
from ragward.stores.records import Batch, Entry, Tombstone
from ragward.text.analyzer import Analyzer
from ragward.text.column import buffers

_CHOSEN = "WHERE part = %(part)s AND key = ANY(%(keys)b::bytea[])"
_DOCUMENT_TYPES = [
    *("bytea", "int4", "int8", "int8", "bytea[]", "bytea"),
    *["text"] * 7,
    *("int8[]", "int8", "text[]", "text", "int8"),
]


def replace(part: Part, batch: Batch, analyzer: Analyzer, graph_above: int) -> list[Outcome]:
    stored = part.lookup([entry.key for entry in batch.entries])
    outcomes = list(map(resolve_write, stored, batch.entries))
    _restate(part, outcomes)
    written = {at: each.entry for at, each in enumerate(outcomes) if each.new_content and each.entry}
    if written:
        _remove(part, [entry.key for at, entry in written.items() if isinstance(stored[at], Entry)])
        _insert(part, batch.select(list(written)), list(written.values()), analyzer, graph_above)
    return outcomes


def update(part: Part, changes: list[AccessChange]) -> list[Outcome]:
    outcomes = list(map(resolve_change, part.lookup([change.key for change in changes]), changes))
    _restate(part, outcomes)
    return outcomes


def delete(part: Part, deletions: list[Tombstone]) -> int:
    results = list(map(resolve_deletion, part.lookup([each.key for each in deletions]), deletions))
    removed = [deletion.key for deletion, (gone, _) in zip(deletions, results, strict=True) if gone]
    _remove(part, removed)
    if tombstones := [tombstone for _, tombstone in results if tombstone]:
        part.run(f"DELETE FROM tombstones {_CHOSEN}", keys=[tombstone.key for tombstone in tombstones])
        _copy_rows(part, "tombstones", ["bytea", "bytea", "int8", "int8"], (each[:3] for each in tombstones))
    return len(removed)


def erase(part: Part) -> None:
    for table in (*PART_TABLES, "{vectors}"):
        part.run(f"DELETE FROM {table} WHERE part = %(part)s")


def _remove(part: Part, keys: list[bytes]) -> None:
    if keys:
        for table in ("documents", "contents", "chunks", "{vectors}"):
            part.run(f"DELETE FROM {table} {_CHOSEN}", keys=keys)


def _restate(part: Part, outcomes: list[Outcome]) -> None:
    """Rewrites the row of each document whose access alone is new. Its chunks stay as they are."""
    entries = {each.entry.key: each.entry for each in outcomes if each.entry and each[1:3] == (False, True)}
    if entries:
        rows = part.run(
            f"DELETE FROM documents {_CHOSEN} RETURNING key, chunks, tokens, bytes", keys=list(entries)
        )
        _copy_documents(part, [(entries[key], sizes) for key, *sizes in rows])


def _insert(part: Part, batch: Batch, entries: list[Entry], analyzer: Analyzer, graph_above: int) -> None:
    graphed = _joins_graph(part, len(batch.chunks), graph_above)
    postings = batch.postings(analyzer)
    tokens = np.bincount(batch.chunks[:, OWNER], postings.lengths, len(entries)).astype(np.int64)
    data, offsets = buffers(batch.content)
    sizes = np.stack([np.diff(batch.first_rows()), tokens, np.diff(offsets)], axis=1)
    _copy_documents(part, zip(entries, sizes.tolist(), strict=True))
    contents = ((entry.key, data[offsets[at] : offsets[at + 1]].data) for at, entry in enumerate(entries))
    _copy_rows(part, "contents", ["bytea"] * 3, contents)
    _copy_encoded(part, "chunks", copying.chunk_rows(part.key, part.salt, batch, postings))
    _copy_encoded(part, "{vectors}", copying.vector_rows(part.key, batch, graphed))


def _joins_graph(part: Part, added: int, graph_above: int) -> bool:
    """Whether the part's vectors go into HNSW. All do once it is large; small parts never pay for it."""
    if part.is_graphed():
        return True
    if graph_type(part.scope.collection.dimensions) is None:
        return False
    [(held,)] = part.run("SELECT coalesce(sum(chunks), 0) FROM documents WHERE part = %(part)s")
    if held + added <= graph_above:
        return False
    part.run("INSERT INTO graphed_parts VALUES (%(part)s)")
    part.run("UPDATE {vectors} SET graphed = true WHERE part = %(part)s")
    return True


def _copy_documents(part: Part, documents: Iterable[tuple[Entry, list[int]]]) -> None:
    rows = (
        (
            *(*sizes, part.access_keys(access), key),
            *(*record[:-2], None if record.pages is None else list(record.pages), record.sequence),
            *(list(access.principals), access.metadata, access.sequence),
        )
        for (key, record, access), sizes in documents
    )
    _copy_rows(
        part, f"documents (part, chunks, tokens, bytes, access, {ENTRY_COLUMNS})", _DOCUMENT_TYPES, rows
    )


def _copy_rows(part: Part, table: str, types: list[str], rows: Iterable[Sequence[object]]) -> None:
    """Puts the part's key in front of each row."""
    with part.connection.cursor().copy(part.compose(f"COPY {table} FROM STDIN (FORMAT binary)")) as copy:
        copy.set_types(types)
        for row in rows:
            copy.write_row((part.key, *row))


def _copy_encoded(part: Part, table: str, pieces: Iterable[Bytes]) -> None:
    with part.connection.cursor().copy(part.compose(f"COPY {table} FROM STDIN (FORMAT binary)")) as copy:
        copy.write(copying.HEADER)
        for piece in pieces:
            part.scope.cancellation.check()
            copy.write(piece.data)
        copy.write(copying.TRAILER)
