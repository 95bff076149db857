"""The index pipeline: validate, clean, skip what is unchanged, chunk, reuse or embed, and commit."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ragward.kernels.arrays import Matrix, MatrixOut, Table
from ragward.kernels.chunking import BYTE_END, BYTE_START, OWNER
from ragward.model.access import decode_rules
from ragward.model.checks import show
from ragward.model.context import CapturedContext
from ragward.model.errors import EmbeddingError, RagError, VersionConflictError
from ragward.model.identity import default_version, key_of
from ragward.model.options import Options
from ragward.model.results import IndexFailure, IndexProgress, IndexReport
from ragward.model.threads import ThreadPool
from ragward.service.changing import catch_up, keep_access_of_stale
from ragward.service.embedding import UNUSABLE_VECTOR, CheckedEmbedder
from ragward.service.gathering import Gatherer, Group
from ragward.service.keeping import KeptChunks, as_stored
from ragward.service.ready import VectorColumn, ready_text_keys, whole_chunks
from ragward.service.renaming import Renamer
from ragward.service.vectorising import Vectoriser
from ragward.stores.ordering import AllNew, Outcome, change_to, resolve_write
from ragward.stores.protocol import (
    KnowledgeStore,
    LookupRequest,
    ReplaceRequest,
    Scope,
    SwitchedError,
    UpdateRequest,
    require_enforcement,
)
from ragward.stores.records import Batch, Collection, Entries, Entry
from ragward.text import fitting
from ragward.text.chunking import ChunkPolicy, split
from ragward.text.cleaning import clean_column
from ragward.text.column import allocate, blanks, buffers, from_buffers, from_strings, offsets_of, take
from ragward.text.keys import hex_of, keys_of_strings, keys_of_texts
from ragward.text.placing import Outline

logger = logging.getLogger("ragward")

COMMIT_SECONDS = 5.0  # the most embedding work that a crash may cost, beyond one document
MAX_VECTOR_BYTES = 2**27  # held at a time, unless one document needs more
MIN_DOCUMENTS_TO_OVERLAP = 2048


class _Commit(NamedTuple):
    """A batch that another thread is writing. Nothing else asks the store until it is done."""

    batch: Batch
    embedded: NDArray[np.bool_]  # for each chunk, whether the embedder was called for it
    outcomes: Future[Sequence[Outcome]]


class Indexer:
    """One call of `index`.

    With `create`, the scope's collection is a stand-in until the first valid document needs the real one.
    With `successor`, a call that a switch overtakes goes on in the collection that took over.
    """

    def __init__(
        self,
        store: KnowledgeStore,
        scope: Scope,
        embedder: CheckedEmbedder,
        options: Options,
        policy: ChunkPolicy,
        *,
        collect: bool,
        progress: Callable[[IndexProgress], object] | None,
        create: Callable[[], Collection] | None = None,
    ) -> None:
        self._store, self._scope, self._embedder, self._options = store, scope, embedder, options
        self._collect, self._progress, self._create = collect, progress, create
        self.policy, self._has_warned = policy, False
        self.renamer, self._counts = Renamer(store, scope), Counter[str]()
        self._failures: list[IndexFailure] = []
        self._settled = 0  # documents
        self._committing: _Commit | None = None
        self.successor: Callable[[], Indexer] | None = None
        self._unfinished: list[tuple[Group, pa.Array]] = []  # not wholly committed; with their content
        self._before_them = self._counts.copy(), 0, 0  # the counts, the failures and the settled documents

    def run(self, documents: object, vector_column: str | None = None) -> IndexReport:
        vectors = None if vector_column is None else VectorColumn(vector_column, self._embedder.dimensions)
        try:
            try:
                Gatherer(self._options, self._take, stop_at_failure=not self._collect).run(documents, vectors)
            finally:
                self._following_switch(self._await_commit)
        except RagError as error:
            error.report = self._report()
            raise
        except BaseException as error:  # from the caller's own code, or an interrupt: it keeps its type
            vars(error).setdefault("report", self._report())
            raise
        return self._report()

    def _take(self, group: Group) -> None:
        self._scope.cancellation.check()
        self._following_switch(partial(self._index, group, _cleaned(group), _joined(group.vectors)))

    def _following_switch(self, step: Callable[[], None]) -> None:
        """Takes a step. A switch carries over all that was committed, so only the rest is done again."""
        try:
            return step()
        except SwitchedError:
            if self.successor is None:
                raise
        new, groups, self._unfinished = self.successor(), self._unfinished, []
        self._scope, self._embedder = new._scope, new._embedder
        self.policy, self.renamer = new.policy, new.renamer
        self._counts, failures, self._settled = self._before_them
        del self._failures[failures:]
        for group, content in groups:
            self._index(group, content, None)
        return self._await_commit()

    def _index(self, group: Group, content: pa.Array, vectors: Matrix | None) -> None:
        self._unfinished.append((group, content))
        if group.drafts:  # this much needs no store, so the last group's commit goes on meanwhile
            entries = self._entries(group, content)
        self._await_commit()
        self._raise_failure()
        del self._unfinished[:-1]
        self._before_them = self._counts.copy(), len(self._failures), self._settled
        self._failures += group.failures
        self._settled += len(group.failures)
        if group.drafts:
            require_enforcement(self._store, (decode_rules(each.rules) for each in group.accesses))
            if self._create:
                self._scope, self._create = self._scope._replace(collection=self._create()), None
                self.renamer = Renamer(self._store, self._scope)
            kept = KeptChunks(self._store, self._scope, self.policy)
            wanted = self._settle_without_writing(entries, kept)
            self._offer_moved(entries, group.former_ids, kept)
            if len(wanted) < len(entries):
                rows = np.array(wanted, np.int64)
                entries, content = entries.take(wanted), take(content, rows)
                vectors = None if vectors is None else vectors[rows]
            if ready := kept.ready(entries):
                rows, ready_entries, ready_vectors = ready
                self._write_ready(ready_entries, take(content, rows), ready_vectors, more_follows=False)
                rows = np.delete(np.arange(len(entries)), rows)
                entries, content = entries.take(rows.tolist()), take(content, rows)
            if entries and vectors is not None:
                self._write_ready(entries, content, vectors, group.is_full)
            elif entries:
                self._warn_of_other_sizes()
                self._write(entries, content, kept, group.is_full)
        if not self._committing:
            self._unfinished.clear()
        self._announce(len(self._committing.batch.entries) if self._committing else 0)
        self._raise_failure()

    def _raise_failure(self) -> None:
        if self._failures and not self._collect:
            raise self._failures[-1].error  # each stage stops before an earlier stage's failure

    def _warn_of_other_sizes(self) -> None:
        collection, ours = self._scope.collection, self.policy.chunking
        sizes = collection.chunk_size, collection.chunk_overlap
        if collection.chunk_size and sizes != (ours.size, ours.overlap) and not self._has_warned:
            self._has_warned = True
            logger.warning(
                "Collection %s has chunks of %d characters that overlap by %d, but the options ask for "
                "%d and %d. Documents that were cut otherwise are cut and embedded again.",
                *(show(collection.name), *sizes, ours.size, ours.overlap),
            )

    def _entries(self, group: Group, content: pa.Array) -> Entries:
        ids, versions, titles, sources, pages, sequences, locations = (
            list(map(itemgetter(column), group.drafts)) for column in range(7)
        )
        digests, headings = hex_of(keys_of_texts(content)), titles
        if any(titles):
            distinct, limit = list(set(titles)), None if group.chunkings else self._embedder.max_tokens
            heading_of = dict(zip(distinct, fitting.headings(distinct, limit, self._count), strict=True))
            headings = list(map(heading_of.__getitem__, titles))
        if group.headings:
            headings = list(map(group.headings.get, ids, headings))
        if any(titles) or any(versions):
            stated = zip(versions, digests, titles, strict=True)
            versions = [version or default_version(digest, title) for version, digest, title in stated]
        else:
            versions = digests
        chunkings = group.chunkings or [self.policy.chunking.encode()] * len(ids)
        fields = ids, versions, titles, sources, headings, digests, chunkings, pages, sequences, locations
        return Entries.of_fields(keys_of_strings(ids), fields, group.accesses)

    def _settle_without_writing(self, entries: Entries, kept: KeptChunks) -> Sequence[int]:
        """Deals with documents whose content stays as it is. Returns the positions of the others."""
        wanted, changes, settled, stale_content, deleted = [], [], [], [], []
        states = self._store.lookup(LookupRequest(self._scope, entries.keys))
        if not any(states):
            return range(len(entries))
        stated = self.renamer.stating(entries, renamings := self.renamer.read())
        for position, (stored, entry) in enumerate(zip(states, stated, strict=True)):
            if stored is None:
                wanted.append(position)
                continue
            outcome = resolve_write(
                stored, as_stored(entry, stored.record, self.policy) if isinstance(stored, Entry) else entry
            )
            if outcome.new_content:
                wanted.append(position)
                if isinstance(stored, Entry):
                    kept.offer(entry, stored)
            elif outcome.conflict:
                self._fail_conflict(entry)
                if not self._collect:
                    break
            elif outcome.new_access and outcome.entry:
                only_for = outcome.entry.record if entry.access.sequence is None else None
                changes.append((change_to(entry, only_for), entry))
                stale_content.append(outcome.stale)
            else:
                settled.append(outcome)
                if outcome.entry is None:
                    deleted.append(entry)
        keep_access_of_stale(self._store, self._scope, deleted)
        self._tally(settled)
        if changes:
            outcomes = self._store.update(UpdateRequest(self._scope, [change for change, _ in changes]))
            catch_up(self._store, self._scope, self.renamer, renamings, (change for change, _ in changes))
            keep_access_of_stale(self._store, self._scope, _deleted([each for _, each in changes], outcomes))
            pairs = zip(outcomes, stale_content, strict=True)
            self._tally([outcome._replace(stale=outcome.stale or stale) for outcome, stale in pairs])
        return wanted

    def _offer_moved(self, entries: Entries, former_ids: dict[str, str], kept: KeptChunks) -> None:
        if moved := [entry for entry in entries if entry.record.id in former_ids] if former_ids else []:
            keys = [key_of(former_ids[entry.record.id]) for entry in moved]
            for entry, former in zip(
                moved, self._store.lookup(LookupRequest(self._scope, keys)), strict=True
            ):
                if isinstance(former, Entry):
                    kept.offer(entry, former)

    def _write_ready(self, entries: Entries, content: pa.Array, vectors: Matrix, more_follows: bool) -> None:
        text_keys = ready_text_keys(entries.field("digest"), entries.field("chunking"))
        batch = Batch(entries, content, whole_chunks(content), text_keys, vectors)
        self._replace(batch, np.zeros(len(entries), bool), more_follows)

    def _write(self, entries: Entries, content: pa.Array, kept: KeptChunks, more_follows: bool) -> None:
        data, offsets = buffers(content)
        self._embedder.warn_if_not_covered(self._scope.collection.name, data[offsets[0] : offsets[-1]])
        titles = entries.field("heading")
        headings = from_strings(titles) if any(titles) else blanks(len(titles))
        size, overlap, limit, _ = self.policy.chunking
        names = [
            source or id for source, id in zip(entries.field("source"), entries.field("id"), strict=True)
        ]
        chunks, blocks = split(content, size, overlap, names)
        outline = Outline(content, blocks, headings, limit, self._count)
        if limit:
            chunks = fitting.fit(outline, chunks, size, overlap, limit, self._count)
        entries, chunks, structures = kept.restore(entries, chunks, outline)

        first_rows = np.searchsorted(chunks[:, OWNER], np.arange(len(entries) + 1))
        max_rows = MAX_VECTOR_BYTES // (4 * self._embedder.dimensions)
        start = 0
        while start < len(entries):
            stop = max(int(np.searchsorted(first_rows, first_rows[start] + max_rows, "right")) - 1, start + 1)
            rows = slice(first_rows[start], first_rows[stop])
            run = chunks[rows]
            run[:, OWNER] -= start
            some = entries[start:stop], content[start:stop], run, headings[start:stop], structures[rows]
            if not self._embed_and_commit(*some, more_follows and stop == len(entries)):
                return
            start = stop

    def _embed_and_commit(
        self,
        entries: Entries,
        content: pa.Array,
        chunks: Table,
        headings: pa.Array,
        structures: pa.Array,
        more_follows: bool,
    ) -> bool:
        """Commits whole documents as their vectors arrive, also when it fails. False means stop."""
        work = Vectoriser(
            content, entries.field("digest"), chunks, headings, structures, self._embedder.dimensions
        )
        relative = chunks.copy()
        relative[:, BYTE_START : BYTE_END + 1] -= buffers(content)[1][chunks[:, OWNER], np.newaxis]
        batch = Batch(entries, content, relative, work.text_keys, work.vectors, structures)
        batch_size = min(self._options.embedding_batch_size, self._embedder.max_batch_size or 2**31)
        committed = complete = 0
        deadline = time.monotonic() + COMMIT_SECONDS
        try:
            for rows in work.run(
                self._store, self._scope, self._embed, batch_size, self._embedder.max_concurrency
            ):
                complete = int(chunks[rows, OWNER]) if rows < len(chunks) else len(entries)
                if not self._collect and work.any_unusable:
                    break
                if time.monotonic() > deadline and complete > committed:
                    start, committed = committed, complete
                    self._commit(batch, work, start, complete, False)
                    deadline = time.monotonic() + COMMIT_SECONDS
                self._announce(complete - committed)
            else:
                complete = len(entries)
        finally:
            self._commit(batch, work, committed, complete, more_follows)
        return self._collect or not work.any_unusable

    def _commit(self, batch: Batch, work: Vectoriser, start: int, stop: int, more_follows: bool) -> None:
        owners = batch.chunks[:, OWNER]
        documents: Sequence[int] = range(start, stop)
        if work.any_unusable:
            rows = np.flatnonzero(work.unusable)[::-1]
            first_row = dict(zip(owners[rows].tolist(), rows.tolist(), strict=True))
            faulty = sorted(owner for owner in first_row if owner >= start)
            if self._collect:
                faulty = [owner for owner in faulty if owner < stop]
                documents = sorted(set(documents).difference(faulty))
            else:
                documents, faulty = range(start, min(faulty[0], stop)), faulty[:1]
            for owner in faulty:
                self._fail_embedding(batch.entries[owner], work.refusal(first_row[owner]))
        if not documents:
            return
        is_whole = len(documents) == len(batch.entries)
        embedded = work.embedded if is_whole else work.embedded[np.isin(owners, documents)]
        self._replace(batch.select(documents), embedded, more_follows)

    def _replace(self, batch: Batch, embedded: NDArray[np.bool_], more_follows: bool) -> None:
        """Writes a batch. A large one is written on another thread, while this one reads the next group."""
        write = partial(replace_documents, self._store, self._scope, batch, self.renamer)
        if more_follows and len(batch.entries) >= MIN_DOCUMENTS_TO_OVERLAP:
            outcomes = ThreadPool(1, "ragward-write").submit(CapturedContext().run, write)
            self._committing = _Commit(batch, embedded, outcomes)
        else:
            self._count_written(batch, embedded, write())

    def _await_commit(self) -> None:
        if commit := self._committing:
            commit.outcomes.exception()  # only waits, so that an interrupt leaves it to be awaited again
            self._committing = None
            self._count_written(commit.batch, commit.embedded, commit.outcomes.result())

    def _count_written(self, batch: Batch, embedded: NDArray[np.bool_], outcomes: Sequence[Outcome]) -> None:
        if isinstance(outcomes, AllNew):
            self._tally(outcomes)
        else:  # another writer may have taken a version since the look-up
            self._tally([outcome for outcome in outcomes if not outcome.conflict])
            for outcome in outcomes:
                if outcome.conflict and outcome.entry:
                    self._fail_conflict(outcome.entry)
            embedded = embedded[np.array([each.new_content for each in outcomes])[batch.chunks[:, OWNER]]]
        count = int(embedded.sum())
        self._counts.update(chunks=len(embedded), embedded=count, reused=len(embedded) - count)

    def _embed(self, texts: list[str], unit: MatrixOut) -> None:
        self._scope.cancellation.check()
        self._embedder.embed(texts.copy(), "document", unit)

    def _count(self, texts: list[str]) -> Sequence[int]:
        self._scope.cancellation.check()
        return self._embedder.count_tokens(texts, "document")

    def _fail(self, entry: Entry, kind: type[RagError], message: str) -> RagError:
        error = kind(f"document {show(entry.record.id)}: {message}")
        self._failures.append(IndexFailure(id=entry.record.id, error=error))
        self._settled += 1
        return error

    def _fail_embedding(self, entry: Entry, refusal: EmbeddingError | None) -> None:
        message = f"the embedder refused one of its chunks: {refusal}" if refusal else UNUSABLE_VECTOR
        self._fail(entry, EmbeddingError, message).__cause__ = refusal

    def _fail_conflict(self, entry: Entry) -> None:
        message = f"version {show(entry.record.version)} is stored with other content; give a new version"
        self._fail(entry, VersionConflictError, message)

    def _tally(self, outcomes: Sequence[Outcome]) -> None:
        self._counts.update(count_outcomes(outcomes))
        self._settled += len(outcomes)

    def _announce(self, uncommitted: int) -> None:
        if self._progress:
            self._progress(IndexProgress(documents=self._settled + uncommitted, report=self._report()))

    def _report(self) -> IndexReport:
        return IndexReport(**self._counts, failures=list(self._failures))


def replace_documents(
    store: KnowledgeStore, scope: Scope, batch: Batch, renamer: Renamer
) -> Sequence[Outcome]:
    """Writes the batch. Of a document that loses to a deletion, the order of its access is still kept."""
    if renamings := renamer.read():
        batch = replace(batch, entries=renamer.stating(batch.entries, renamings))
    outcomes = store.replace(ReplaceRequest(scope, batch))
    catch_up(store, scope, renamer, renamings, batch.entries)
    if not isinstance(outcomes, AllNew):
        keep_access_of_stale(store, scope, _deleted(batch.entries, outcomes))
    return outcomes


def _deleted(entries: Sequence[Entry], outcomes: Sequence[Outcome]) -> list[Entry]:
    return [entries[at] for at, outcome in enumerate(outcomes) if outcome.entry is None]


def count_outcomes(outcomes: Sequence[Outcome]) -> dict[str, int]:
    """The document counts of an `IndexReport`."""
    counts = dict.fromkeys(("indexed", "unchanged", "stale"), 0)
    if isinstance(outcomes, AllNew):
        return counts | {"indexed": len(outcomes)}
    for (new_content, new_access, stale), count in Counter(map(itemgetter(1, 2, 3), outcomes)).items():
        counts["indexed"] += count * (new_content or new_access)
        counts["stale"] += count * stale
        counts["unchanged"] += count * (not (new_content or new_access or stale))
    return counts


def _cleaned(group: Group) -> pa.Array:
    contents, offsets = group.contents, offsets_of(np.array(group.content_sizes, np.int64))
    data = np.frombuffer(contents[0] if len(contents) == 1 else b"".join(contents), np.uint8)
    contents.clear()
    return clean_column(from_buffers(data, offsets))


def _joined(pieces: list[Matrix]) -> Matrix | None:
    if len(pieces) < 2:
        return pieces.pop() if pieces else None
    vectors = allocate(sum(piece.nbytes for piece in pieces)).view(np.float32).reshape(-1, pieces[0].shape[1])
    np.concatenate(pieces, out=vectors)
    pieces.clear()
    return vectors
