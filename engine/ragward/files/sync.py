"""Brings a collection up to date with some files: skips what is unchanged, and reads and indexes the rest."""

from array import array
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from ragward.files import readers, versions
from ragward.files.access import Given, is_granted, with_access
from ragward.files.ahead import read_ahead
from ragward.files.columns import Columns, Item
from ragward.files.failures import Failure, failure
from ragward.files.kinds import File
from ragward.files.tables import TableReader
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

    def cut_alike(self, stored: Stored) -> Entry | None:
        """The stored document, if its chunks were cut with today's settings."""
        return stored if isinstance(stored, Entry) and stored.record.chunking == self.chunking else None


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
    position = 0
    for start in range(0, len(job.files), LOOKUP_KEYS):
        files = job.files[start : start + LOOKUP_KEYS]
        states = target.lookup([str(file.path) for file, _ in files]) if target else [None] * len(files)
        for (file, if_new), stored in zip(files, states, strict=True):
            end = position + file.size
            try:
                if file.is_table:
                    for outcome, offset in _rows(job, file, if_new, options, result, cancellation):
                        yield Step(outcome, file, position + offset)
                else:
                    known = target.cut_alike(stored) if target else None
                    yield Step(_whole(job, file, if_new, known, options, cancellation), file, end)
            except (InvalidInputError, OSError) as error:
                yield Step(failure(file.met, file.root, error), file, end)
            position = end


def _whole(
    job: Job, file: File, if_new: Given, stored: Entry | None, options: Options, token: CancellationToken
) -> Document | None:
    data = readers.load(file, options.max_document_bytes)
    fingerprint = versions.fingerprint(file, data, job.encoding)
    if (
        stored
        and versions.is_read_from(stored.record, file, fingerprint)
        and is_granted(job.given, stored.access)
    ):
        return None
    document = readers.parse(file, data, job.encoding, options.max_document_bytes, token)
    digest = versions.digest_of(document.content)
    version = versions.file_version(fingerprint, digest, document.title, document.source, document.pages)
    return with_access(Item(document), job.given, if_new, version)


def _rows(
    job: Job, file: File, if_new: Given, options: Options, result: Result, token: CancellationToken
) -> Iterator[tuple[Document | Failure, int]]:
    is_known = bool(job.given.principals or if_new.principals)
    reader = TableReader(file, job.encoding, job.columns, options, access_is_known=is_known)
    shard, shards = job.shard
    with file.path.open("rb") as stream, closing(reader.read(stream)) as items:
        for item in items:
            token.check()
            if isinstance(item, Failure):
                if shard == 0:
                    yield item, stream.tell()
            elif (key := short_key(key_of(item.document.id))) % shards == shard:
                if job.tracks_rows:
                    result.rows.append(key)
                if (version := item.document.version) is None:
                    version = versions.row_version(item.document, file.path)
                else:
                    result.versioned_rows += 1
                yield with_access(item, job.given, if_new, version), stream.tell()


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
