"""Writes an export into a tenant's collection."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ragward.model.access import decode_rules
from ragward.model.checks import check_file, show
from ragward.model.context import CancellationToken, Context
from ragward.model.errors import EmbedderMismatchError, InvalidInputError, RagError, VersionConflictError
from ragward.model.options import Options
from ragward.model.results import IndexReport
from ragward.service.changing import merge_tombstones
from ragward.service.indexing import count_outcomes, replace_documents
from ragward.service.later_syncs import LaterSyncs
from ragward.service.notes import Note
from ragward.service.renaming import Renamer, refuse_foreign_renamings, take_notes
from ragward.service.transfer_checks import checked_documents, checked_notes, checked_tombstones
from ragward.service.transfer_format import MAX_GROUP_ROWS, header_of, migrated
from ragward.stores.history import History
from ragward.stores.protocol import KnowledgeStore, Scope, require_enforcement
from ragward.stores.records import Batch, Collection, Tombstone


class Importer:
    """One call of `import_parquet`."""

    def __init__(self, store: KnowledgeStore, options: Options, cancellation: CancellationToken) -> None:
        self._store, self._options, self._cancellation = store, options, cancellation
        self._counts = Counter[str]()

    def run(
        self, context: Context, name: str, path: object, from_tenant: str, own_embedder: str | None
    ) -> IndexReport:
        """Reads the file twice, so that one with a fault anywhere changes nothing."""
        source = check_file("path", path)
        try:
            with _reading(source), source.open("rb") as stream:
                file = pq.ParquetFile(stream, page_checksum_verification=True, pre_buffer=False)
                stated, tenant = header_of(file.schema_arrow, name)
                if tenant not in (None, from_tenant):
                    raise InvalidInputError(
                        f"it is an export of tenant {show(tenant)}, not of {show(from_tenant)}; check the "
                        "tenant, or name the file's with --from-tenant (in Python, from_tenant)"
                    )
                if own_embedder not in (None, stated.embedder):
                    raise _mismatch(stated, f"this Rag embeds with {show(own_embedder)}")
                _check_embedder(stated, self._store.collection(name) or stated)
                notes = {key: note for _, _, some in self._pieces(file) for key, note in some.items()}
                collection = self._store.ensure_collection(stated)
                _check_embedder(stated, collection)  # another writer may have been first
                scope = Scope(context, collection, self._cancellation)
                if from_tenant != context.tenant:
                    refuse_foreign_renamings(self._store, scope, notes)
                take_notes(self._store, scope, notes)  # first, so that no document is without its grant
                later, renamer = LaterSyncs(self._store, scope, notes), Renamer(self._store, scope, notes)
                for batch, tombstones, _ in self._pieces(file):
                    current = later.reconcile(batch)
                    self._counts.update(stale=len(batch.entries) - len(current.entries))
                    self._write(scope, current, tombstones, renamer)
        except (RagError, MemoryError) as error:
            vars(error)["report"] = self._report()
            raise
        return self._report()

    def _pieces(self, file: pq.ParquetFile) -> Iterator[tuple[Batch, list[Tombstone], dict[bytes, Note]]]:
        count, options = 0, self._options
        for group in range(file.num_row_groups):
            for rows in map(migrated, file.iter_batches(MAX_GROUP_ROWS, [group], use_threads=False)):
                self._cancellation.check()
                rows.validate(full=True)
                count += len(rows)
                batch, tombstones = checked_documents(rows, options), checked_tombstones(rows, options)
                require_enforcement(self._store, (decode_rules(each.access.rules) for each in batch.entries))
                require_enforcement(self._store, (History.of_tombstone(each).rules for each in tombstones))
                yield batch, tombstones, checked_notes(rows)
        if count != file.metadata.num_rows:
            raise InvalidInputError(f"it holds {count:,} of its {file.metadata.num_rows:,} rows")

    def _write(self, scope: Scope, batch: Batch, tombstones: list[Tombstone], renamer: Renamer) -> None:
        if tombstones:
            merge_tombstones(self._store, scope, tombstones, renamer)
        if batch.entries:
            outcomes = replace_documents(self._store, scope, batch, renamer)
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

    def _report(self) -> IndexReport:
        return IndexReport(**self._counts, failures=[])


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


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (InvalidInputError, OSError, pa.ArrowException, ValueError, RecursionError) as error:
        reason = " ".join(str(getattr(error, "strerror", None) or error).split())
        raise InvalidInputError(f"cannot import {show(str(path))}: {reason}") from error
