"""Rewrites segments as one, while other writers go on.

A merge holds the merge lock of its tenant index, which is the lock on the folder where it builds the new
segment. It takes the writer lock only to commit, and then carries over the updates and deletes that landed
meanwhile. The merge lock is always taken first.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial

from ragward.kernels.filtering import PAGE_DOCUMENTS
from ragward.model.access import Access, bytes_of
from ragward.model.context import CancellationToken
from ragward.model.errors import OperationCancelledError
from ragward.stores.embedded.commit import Commit, sweep
from ragward.stores.embedded.disk import Disk
from ragward.stores.embedded.draft import Draft
from ragward.stores.embedded.locking import (
    FolderBusyError,
    FolderGoneError,
    while_existing_locked,
    while_locked,
)
from ragward.stores.embedded.manifest import ABSENT, Manifest, SegmentInfo
from ragward.stores.embedded.merge_policy import is_backlogged, is_large, next_compaction, next_merge
from ragward.stores.embedded.removing import finish_merge
from ragward.stores.embedded.segment.text import BATCH_BYTES, BATCH_DOCUMENTS
from ragward.stores.embedded.snapshot import LiveSegment, Snapshot
from ragward.stores.embedded.tenant_index import TenantIndex
from ragward.stores.records import Batch, Entries
from ragward.text.analyzer import Analyzer

Policy = Callable[[Snapshot], list[SegmentInfo]]

_POLL_SECONDS = 0.01


class Merger:
    """Merges one tenant index. The caller holds neither of its locks."""

    def __init__(
        self, disk: Disk, index: TenantIndex, analyzer: Analyzer, cancellation: CancellationToken
    ) -> None:
        self._disk, self._index, self._analyzer, self._cancellation = disk, index, analyzer, cancellation
        self._made_large_segment = False

    def merge_if_due(self, manifest: Manifest, *, after_adding: bool) -> None:
        """Does the merges that a commit made due, unless another thread or process is merging.

        Only a write that added a segment rewrites large ones, so a deletion stays quick. It also waits for
        the other merge if segments pile up, so that writers cannot outrun merges. Large segments merge only
        once a merge has added to them, or for partitions. So a bulk load of ordinary size is written once.
        """

        def choose(manifest: Manifest) -> list[SegmentInfo]:
            segments = [info for info in manifest.segments if after_adding or not is_large(info)]
            return next_merge(segments, large=self._made_large_segment)

        if choose(manifest):
            with suppress(FolderBusyError):
                wait = after_adding and is_backlogged(manifest.segments)
                self._with_merge_lock(partial(self._merge_all, lambda now: choose(now.manifest)), wait=wait)

    def rebuild_terms(self) -> None:
        """Rewrites each segment whose terms another analyzer made, or waits while another caller does.

        Only the wait can be cancelled. Otherwise searches with a short deadline would never get it done.
        """

        def choose(snapshot: Snapshot) -> list[SegmentInfo]:
            return snapshot.outdated(self._analyzer)[:1]

        merger = Merger(self._disk, self._index, self._analyzer, CancellationToken())
        while choose(self._index.snapshot()):
            with suppress(FolderBusyError):
                return self._with_merge_lock(partial(merger._merge_all, choose), wait=False)
            self._cancellation.check()
            time.sleep(_POLL_SECONDS)
        return None

    def compact(self) -> None:
        """Merges the segments, and leaves none that holds anything dead by now. Later ones are left."""

        def compact_present() -> None:
            present = {info.name for info in self._index.snapshot().manifest.segments}
            self._merge_all(
                lambda now: next_compaction([s for s in now.manifest.segments if s.name in present])
            )

        finish_merge(self._disk, self._index.folder)  # it may hold documents that were deleted since it began
        if next_compaction(self._index.snapshot().manifest.segments):
            self._with_merge_lock(compact_present, wait=True)

    def _with_merge_lock(self, work: Callable[[], None], *, wait: bool) -> None:
        def work_and_tidy() -> None:
            try:
                self._remove_drafts()  # first, since the merge may need the room
                work()
            finally:
                self._remove_merge_folder()

        while_locked(self._disk, self._index.merge_folder, work_and_tidy, wait=wait)

    def _merge_all(self, choose: Policy) -> None:
        snapshot = self._index.snapshot()
        for _ in snapshot.segments:  # a bound, or other writers could keep this one merging
            if self._cancellation.cancelled or not (chosen := choose(snapshot)):
                return
            sources = [_Source(live) for live in snapshot.segments if live.info in chosen]
            batches = _joined(self._batches_of(sources))
            try:
                draft = Draft(self._disk, self._index.merge_folder, batches, self._analyzer, partitions=True)
            except OperationCancelledError:
                return
            self._made_large_segment |= is_large(draft.info(pages_checksum=ABSENT))
            with suppress(FolderGoneError):  # the index was erased
                while_existing_locked(self._index.folder, partial(self._commit, sources, draft))
            snapshot = self._index.snapshot()

    def _batches_of(self, sources: list["_Source"]) -> Iterator[Batch]:
        for number, source in enumerate(sources):
            for batch in source.live.batches():
                self._cancellation.check()
                yield batch
                for read in sources[: number + 1]:  # the writer may still have been reading an earlier one
                    read.live.segment.file.release()

    def _commit(self, sources: list["_Source"], draft: Draft) -> None:
        snapshot = self._index.snapshot()
        commit = Commit(self._disk, self._index, snapshot)
        current = {live.info.name: live for live in snapshot.segments}
        first = 0
        for source in sources:
            changes, dead_bytes = source.changes_in(current.get(source.name))
            draft.set_accesses({first + position: access for position, access in changes.items()}, dead_bytes)
            first += source.live.info.live_documents
            if source.name in current:
                commit.drop(source.name)
        if draft.live_documents:
            commit.add(partial(self._move_in, draft))
        if manifest := commit.apply():
            sweep(self._disk, self._index.folder, manifest)  # at once, so that compaction needs little room

    def _move_in(self, draft: Draft, prepare_folder: Callable[[], None]) -> Draft:
        prepare_folder()
        self._disk.rename(draft.path, path := self._index.folder / draft.path.name)
        draft.path = path
        return draft

    def _remove_drafts(self) -> None:
        for path in list(self._index.merge_folder.iterdir()):
            self._disk.remove(path)

    def _remove_merge_folder(self) -> None:
        self._remove_drafts()
        self._disk.remove_folder(self._index.merge_folder)


def _joined(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Joins small batches, so that a merge of small segments needs no temporary file."""
    held: list[Batch] = []
    estimated_bytes = documents = 0
    for batch in batches:
        size = batch.content.nbytes + batch.chunks.nbytes + batch.vectors.nbytes
        size += bytes_of(Entries.of(batch.entries).accesses)
        if held and (
            estimated_bytes + size > BATCH_BYTES or documents + len(batch.entries) > BATCH_DOCUMENTS
        ):
            yield held.pop() if len(held) == 1 else Batch.concatenate(held)
            held, estimated_bytes, documents = [], 0, 0
        held.append(batch)
        estimated_bytes, documents = estimated_bytes + size, documents + len(batch.entries)
    yield held.pop() if len(held) == 1 else Batch.concatenate(held)


class _Source:
    """A segment as it was when its merge began. A position counts its live documents."""

    def __init__(self, live: LiveSegment) -> None:
        self.name, self.live = live.info.name, live

    def changes_in(self, now: LiveSegment | None) -> tuple[dict[int, Access | None], int]:
        """Returns each access that has changed since, by position, and the bytes of those deleted.

        `now` is None if the segment is gone, which under the merge lock means that all of it was deleted.
        """
        changes: dict[int, Access | None] = {}
        position = dead_bytes = 0
        for number, page in enumerate(self.live.pages):
            if now and now.page_checksums[number] == self.live.page_checksums[number]:
                position += page.live_documents()
                continue
            after = now.pages[number].accesses() if now else [None] * page.documents
            for slot, (before, access) in enumerate(zip(page.accesses(), after, strict=True)):
                if before and access != before:
                    changes[position] = access
                    dead_bytes += 0 if access else self.live.estimated_bytes(number * PAGE_DOCUMENTS + slot)
                position += before is not None
        return changes, dead_bytes
