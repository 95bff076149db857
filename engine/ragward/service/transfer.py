"""Moves a tenant's collection: into a file, out of one, or into another collection."""

import os
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from ragward.model.checks import check_name, show
from ragward.model.context import CancellationToken, Context
from ragward.model.document import Document
from ragward.model.errors import (
    EmbedderMismatchError,
    InvalidInputError,
    RagError,
    StoreError,
    VersionConflictError,
)
from ragward.model.options import Options
from ragward.model.results import IndexReport
from ragward.service.indexing import count_outcomes
from ragward.service.transfer_checks import checked_documents, checked_tombstones
from ragward.service.transfer_format import MAX_GROUP_ROWS, row_groups, schema_for, settings_of
from ragward.stores.protocol import DeleteRequest, Dumps, KnowledgeStore, ReplaceRequest, Request, Scope
from ragward.stores.records import Batch, Collection, Tombstone

Pieces = Iterator[Batch | list[Tombstone]]


def dump(store: KnowledgeStore, scope: Scope) -> Pieces:
    if not isinstance(store, Dumps):
        raise StoreError("this store cannot hand back its documents; index them again from their source")
    return store.dump(Request(scope))


def export_parquet(store: KnowledgeStore, scope: Scope, path: object) -> int:
    schema, documents, target = schema_for(scope.collection), 0, _path(path)
    try:
        with (
            _replacing(target) as file,
            pq.ParquetWriter(
                file,
                schema,
                compression="zstd",
                use_dictionary=False,
                write_statistics=False,
                write_page_checksum=True,
            ) as writer,
        ):
            for piece in dump(store, scope):
                documents += len(piece.entries) if isinstance(piece, Batch) else 0
                for rows in row_groups(piece, schema):
                    scope.cancellation.check()
                    writer.write_table(rows)
    except OSError as error:
        raise StoreError(f"could not export to {show(str(target))}: {error.strerror or error}") from error
    return documents


class Importer:
    """One call of `import_parquet`."""

    def __init__(self, store: KnowledgeStore, options: Options, cancellation: CancellationToken) -> None:
        self._store, self._options, self._cancellation = store, options, cancellation
        self._counts = Counter[str]()

    def run(self, context: Context, name: str, path: object, own_embedder: str | None) -> IndexReport:
        """Reads the file twice, so that one with a fault anywhere changes nothing."""
        source = _path(path)
        try:
            with _reading(source), source.open("rb") as stream:
                file = pq.ParquetFile(stream, page_checksum_verification=True, pre_buffer=False)
                stated = settings_of(file.schema_arrow, name)
                if own_embedder not in (None, stated.embedder):
                    raise _mismatch(stated, f"this Rag embeds with {show(own_embedder)}")
                _check_embedder(stated, self._store.collection(name) or stated)
                for _ in self._pieces(file):
                    pass
                collection = self._store.ensure_collection(stated)
                _check_embedder(stated, collection)  # another writer may have been first
                for batch, tombstones in self._pieces(file):
                    self._write(Scope(context, collection, self._cancellation), batch, tombstones)
        except RagError as error:
            error.report = self._report()
            raise
        return self._report()

    def _pieces(self, file: pq.ParquetFile) -> Iterator[tuple[Batch, list[Tombstone]]]:
        count = 0
        for group in range(file.num_row_groups):
            for rows in file.iter_batches(MAX_GROUP_ROWS, [group], use_threads=False):
                self._cancellation.check()
                rows.validate(full=True)
                count += len(rows)
                yield checked_documents(rows, self._options), checked_tombstones(rows)
        if count != file.metadata.num_rows:
            raise InvalidInputError(f"it holds {count:,} of its {file.metadata.num_rows:,} rows")

    def _write(self, scope: Scope, batch: Batch, tombstones: list[Tombstone]) -> None:
        if batch.entries:
            outcomes = self._store.replace(ReplaceRequest(scope, batch))
            rows = batch.first_rows()
            chunks = int((rows[1:] - rows[:-1])[[outcome.new_content for outcome in outcomes]].sum())
            settled = [outcome for outcome in outcomes if not outcome.conflict]
            self._counts.update(count_outcomes(settled), chunks=chunks, reused=chunks)
            for (_, record, _), outcome in zip(batch.entries, outcomes, strict=True):
                if outcome.conflict:
                    raise VersionConflictError(
                        f"document {show(record.id)}: version {show(record.version)} is stored "
                        "with other content; delete it, or import into another collection"
                    )
        if tombstones:
            self._store.delete(DeleteRequest(scope, tombstones))

    def _report(self) -> IndexReport:
        return IndexReport(**self._counts, failures=[])


def restated(pieces: Pieces, store: KnowledgeStore, target: Scope) -> Iterator[Document]:
    """The documents of a dump, to be indexed into `target`. Its tombstones go straight there."""
    for piece in pieces:
        if isinstance(piece, Batch):
            for entry, content in zip(piece.entries, piece.content, strict=True):
                yield entry.to_document(content.as_py())
        else:
            store.delete(DeleteRequest(target, piece))


def _check_embedder(stated: Collection, collection: Collection) -> None:
    if (stated.embedder, stated.dimensions) != (collection.embedder, collection.dimensions):
        raise _mismatch(
            stated,
            f"collection {show(collection.name)} was built with {show(collection.embedder)} "
            f"({collection.dimensions} dimensions)",
        )


def _mismatch(stated: Collection, here: str) -> EmbedderMismatchError:
    return EmbedderMismatchError(
        f"the file's vectors are from {show(stated.embedder)} ({stated.dimensions} dimensions), but {here}; "
        "import into a new collection without naming an embedder, and reindex that"
    )


def _path(path: object) -> Path:
    name = check_name("path", os.fspath(path) if isinstance(path, os.PathLike) else path)
    resolved = os.path.realpath(os.path.expanduser(name))  # noqa: PTH111 (no error without a home)
    if os.path.exists(resolved) and not os.path.isfile(resolved):  # noqa: PTH110, PTH113 (these never raise)
        raise InvalidInputError(f"{show(name)} is not a plain file; name one, such as backup.parquet")
    return Path(resolved)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (InvalidInputError, OSError, pa.ArrowException, ValueError, RecursionError) as error:
        reason = " ".join(str(getattr(error, "strerror", None) or error).split())
        raise InvalidInputError(f"cannot import {show(str(path))}: {reason}") from error


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is whole and on disk. Only its owner may read it."""
    descriptor, draft = tempfile.mkstemp(".tmp", ".ragward-export-", path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
