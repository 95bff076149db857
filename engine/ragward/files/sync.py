"""Brings a collection up to date with some files: skips what is unchanged, and reads and indexes the rest."""

import logging
from array import array
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ragward.files import readers, versions
from ragward.files.access import ROWS_DECIDE, Given, is_granted, with_access
from ragward.files.ahead import read_ahead
from ragward.files.columns import Columns, Item
from ragward.files.failures import Failure, failure
from ragward.files.kinds import File
from ragward.files.row_ids import RowIds
from ragward.files.tables import TableReader
from ragward.model.checks import show
from ragward.model.context import CancellationToken
from ragward.model.document import Document
from ragward.model.errors import InvalidInputError
from ragward.model.identity import key_of
from ragward.model.options import Options
from ragward.model.results import IndexProgress, IndexReport
from ragward.service.rag import Rag, destination
from ragward.stores.ordering import Stored
from ragward.stores.protocol import KnowledgeStore, LookupRequest, Scope
from ragward.stores.records import Entry

logger = logging.getLogger("ragward")

LOOKUP_KEYS = 256
_MAX_PENDING = 2**17  # several times what the pipeline holds uncommitted
_DOCUMENT_WEIGHT = 1024  # beside its text


@dataclass(frozen=True, kw_only=True)
class Job:
    """Plain data, so that a part of it can go to another process."""

    collection: str
    files: list[tuple[File, Given]]  # each with the access of its new documents
    given: Given
    encoding: str
    columns: Columns
    tracks_rows: bool  # for pruning
    shard: tuple[int, int] = (0, 1)  # of the rows of tables, by id: this one, and how many there are


@dataclass
class Result:
    report: IndexReport = field(default_factory=IndexReport)  # without failures
    failures: list[Failure] = field(default_factory=list)
    rows: "array[int]" = field(default_factory=partial(array, "Q"))  # `short_key` of each that was read
    versioned_rows: int = 0  # which state their own version, and so do not show their table
    tables_with_principals: set[Path] = field(default_factory=set)


class Step(NamedTuple):
    """A document, a failure, or None for an unchanged file."""

    outcome: Document | Failure | None
    file: File
    position: int  # how many bytes of the job have been read


class Progress(NamedTuple):
    position: int
    documents: int
    embedded: int


class Target(NamedTuple):
    """The collection that a job is compared with."""

    store: KnowledgeStore
    scope: Scope
    chunking: str

    def lookup(self, ids: list[str]) -> list[Stored]:
        keys = [key_of(id.encode(errors="replace").decode()) for id in ids]
        return self.store.lookup(LookupRequest(self.scope, keys))


def short_key(key: bytes) -> int:
    return int.from_bytes(key[:8])


def run(rag: Rag, job: Job, progress: Callable[[Progress], object] = lambda _: None) -> Result:
    """The collection must exist. Reading goes on while the documents before are embedded."""
    result, target = Result(), Target(*destination(rag, job.collection))
    pending: deque[tuple[str, File, int]] = deque()  # the latest that were handed over
    handed = skipped = reported = embedded = 0

    def documents(steps: Iterator[Step]) -> Iterator[Document]:
        nonlocal handed, skipped
        for outcome, file, position in steps:
            if isinstance(outcome, Document):
                pending.append((outcome.id, file, position))
                handed += 1
                yield outcome
            elif outcome:
                result.failures.append(outcome)
            else:
                skipped += 1
                if not handed:  # else the bar would run ahead of the embedder
                    progress(Progress(position, handed + skipped, embedded))

    def advance(event: IndexProgress) -> None:
        nonlocal reported, embedded
        report, embedded = event.report, event.report.embedded
        if fresh := report.failures[reported:]:
            files = {id: file for id, file, _ in pending}
            for each in fresh:
                file = files[each.id or ""]
                result.failures.append(Failure(file.met, file.root, each.id, each.error))
            reported = len(report.failures)
        if (done := len(pending) - (handed - event.documents)) > 0:
            progress(Progress(pending[done - 1][2], event.documents + skipped, embedded))
        while len(pending) > _MAX_PENDING:
            pending.popleft()

    with read_ahead(partial(read, job, target, rag.options, result), _weight) as steps:
        report = rag.index(job.collection, documents(steps), on_error="collect", progress=advance)
    progress(Progress(sum(file.size for file, _ in job.files), handed + skipped, report.embedded))
    result.report = replace(report, unchanged=report.unchanged + skipped, failures=[])
    return result


def read(
    job: Job, target: Target | None, options: Options, result: Result, cancellation: CancellationToken
) -> Generator[Step]:
    """Notes in `result` which rows there are."""
    position, reading = 0, _Reading(job, target.chunking if target else "", options, result, cancellation)
    for start in range(0, len(job.files), LOOKUP_KEYS):
        files = job.files[start : start + LOOKUP_KEYS]
        states = target.lookup([str(file.path) for file, _ in files]) if target else [None] * len(files)
        for (file, if_new), stored in zip(files, states, strict=True):
            end = position + file.size
            try:
                if file.is_table:
                    with file.path.open("rb") as stream, closing(reading.rows(file, stream, if_new)) as rows:
                        yield from (Step(row, file, position + stream.tell()) for row in rows)
                else:
                    yield Step(reading.whole(file, if_new, stored), file, end)
            except (InvalidInputError, OSError) as error:
                yield Step(failure(file.met, file.root, error), file, end)
            position = end


@dataclass
class _Reading:
    job: Job
    chunking: str
    options: Options
    result: Result
    cancellation: CancellationToken
    ids: RowIds = field(default_factory=RowIds)  # of rows that no sequence puts in order

    def whole(self, file: File, if_new: Given, stored: Stored) -> Document | None:
        """Unchanged bytes keep the encoding that was once named for them, so a mixed folder needs no flag."""
        given, encoding, limit = self.job.given, self.job.encoding, self.options.max_document_bytes
        data = readers.load(file, limit)
        if isinstance(stored, Entry):
            record = stored.record
            earlier = versions.encoding_of(record) if encoding == "utf-8" else encoding
            if record.version == versions.file_version(file, data, earlier, record):
                is_alike = record.source == file.source and record.chunking == self.chunking
                if is_alike and is_granted(given, stored.access):
                    return None
                encoding = earlier
        document = readers.parse(file, data, encoding, limit, self.cancellation)
        version = versions.file_version(file, data, encoding, document)
        return with_access(Item(document), given, if_new, version)

    def rows(self, file: File, stream: BinaryIO, if_new: Given) -> Generator[Document | Failure]:
        job, (shard, shards), keys, rivals = self.job, self.job.shard, array("Q"), set[File]()
        principals = job.given.principals or if_new.principals
        had_own = principals == ROWS_DECIDE.principals
        reader = TableReader(
            file,
            job.encoding,
            job.columns,
            self.options,
            access_is_known=bool(principals),
            had_principals=had_own,
        )
        try:
            with closing(reader.read(stream)) as items:
                for item in items:
                    self.cancellation.check()
                    if isinstance(item, Failure):
                        if shard == 0:
                            yield item
                    elif (key := short_key(key_of(item.document.id))) % shards != shard:
                        continue
                    elif item.document.sequence is not None:
                        yield self._row(item, key, file, if_new)
                    elif rival := self.ids.table_of(key):
                        yield from _clash(item.document.id, file, rival, rivals)
                    else:
                        keys.append(key)
                        yield self._row(item, key, file, if_new)
        finally:
            if reader.has_principals and not had_own:
                self.result.tables_with_principals.add(file.path)
            if self.ids.add(file, keys):
                logger.warning(
                    "%s repeats ids: the last row of each is kept, and written on every run", file.path
                )

    def _row(self, item: Item, key: int, table: File, if_new: Given) -> Document:
        if self.job.tracks_rows:
            self.result.rows.append(key)
        if (version := item.document.version) is None:
            version = versions.row_version(item.document, table.path)
        else:
            self.result.versioned_rows += 1
        return with_access(item, self.job.given, if_new, version)


def _clash(id: str, table: File, earlier: File, reported: set[File]) -> Iterator[Failure]:
    """The earlier table is listed too, once, so that a retry cannot take the id from it."""
    if earlier not in reported:
        reported.add(earlier)
        yield failure(
            earlier.met, earlier.root, InvalidInputError(f"it keeps the ids that {table.met} repeats")
        )
    error = InvalidInputError(
        f"the id {show(id)} is taken by {earlier.met}; "
        "make the ids distinct, give the rows a sequence, or use another --collection"
    )
    yield failure(table.met, table.root, error)._replace(id=id)


def _weight(step: Step) -> int:
    if not isinstance(document := step.outcome, Document):
        return _DOCUMENT_WEIGHT
    labels = 64 * len(document.principals) + (len(str(document.metadata)) if document.metadata else 0)
    return _DOCUMENT_WEIGHT + len(document.content) + labels


def split(job: Job, workers: int) -> list[Job]:
    """Parts that may run at once, and again. Rows with one id stay in one part, and so in order."""
    tables = [each for each in job.files if each[0].is_table]
    others = [each for each in job.files if not each[0].is_table]
    parts = [replace(job, files=tables, shard=(shard, workers)) for shard in range(workers if tables else 0)]
    count = min(len(others), max(4 * workers, len(others) // LOOKUP_KEYS))
    return parts + [replace(job, files=others[start::count]) for start in range(count)]


def merge(results: list[Result]) -> Result:
    merged = Result(total([each.report for each in results]))
    for each in results:
        merged.rows += each.rows
        merged.tables_with_principals |= each.tables_with_principals
        merged.versioned_rows += each.versioned_rows
    # Every shard meets a fault of the whole table.
    distinct = {(fault.id, str(fault.error)): fault for each in results for fault in each.failures}
    merged.failures += distinct.values()
    return merged


def total(reports: list[IndexReport]) -> IndexReport:
    counts = [name for name in vars(IndexReport()) if name != "failures"]
    return IndexReport(
        **{name: sum(getattr(report, name) for report in reports) for name in counts},
        failures=[each for report in reports for each in report.failures],
    )
