"""Writes a tenant's collection to an export, and never over a file that would be missed."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from ragward.model.checks import check_file, show
from ragward.model.errors import InvalidInputError, StoreError
from ragward.model.identity import key_of
from ragward.service.copying import dump
from ragward.service.notes import read_notes
from ragward.service.transfer_format import header_of, note_rows, row_groups, schema_for
from ragward.stores.protocol import KnowledgeStore, LookupRequest, Scope
from ragward.stores.records import Batch, Entry

_SAMPLED_IDS = 1024


def export_parquet(store: KnowledgeStore, scope: Scope, path: object, *, overwrite: bool) -> int:
    """Returns the number of documents. Without `overwrite`, only the tenant's own export is replaced."""
    schema, target = schema_for(scope.collection, scope.context.tenant), check_file("path", path)
    documents = 0
    try:
        had_documents = not overwrite and _check_replaceable(store, scope, target)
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
            if had_documents and not documents:
                raise _refusal(
                    target, f"it holds documents, and tenant {show(scope.context.tenant)} has none"
                )
            if notes := read_notes(store, scope):  # last, so that no grant is older than the documents
                writer.write_table(note_rows(notes, schema))
    except OSError as error:
        raise StoreError(f"could not export to {show(str(target))}: {error.strerror or error}") from error
    return documents


def _check_replaceable(store: KnowledgeStore, scope: Scope, path: Path) -> bool:
    """Raises unless the file is absent, empty or this tenant's export. Says whether it holds documents."""
    if not path.exists() or not path.stat().st_size:
        return False
    with path.open("rb") as stream:
        try:
            file = pq.ParquetFile(stream)
            tenant = header_of(file.schema_arrow, scope.collection.name).tenant
            first = next(file.iter_batches(_SAMPLED_IDS, columns=["id"], use_threads=False), None)
        except (InvalidInputError, pa.ArrowException, OSError, ValueError) as error:
            raise _refusal(path, "it is not an export that this release can read") from error
    keys = [key_of(id) for id in first["id"].drop_null().to_pylist()] if first else []
    if tenant not in (None, scope.context.tenant):
        raise _refusal(path, f"it is an export of tenant {show(tenant)}, not of {show(scope.context.tenant)}")
    if tenant is None and keys:
        stored = store.lookup(LookupRequest(scope, keys))
        if 2 * sum(isinstance(each, Entry) for each in stored) <= len(keys):
            raise _refusal(
                path, f"most of its documents are not those of tenant {show(scope.context.tenant)}"
            )
    return bool(keys)


def _refusal(path: Path, reason: str) -> InvalidInputError:
    return InvalidInputError(
        f"will not export over {show(str(path))}: {reason}; check the tenant and the file's name, "
        "or give --overwrite (in Python, overwrite=True)"
    )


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
