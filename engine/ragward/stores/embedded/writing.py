"""The writes to a tenant index. Each commits under its writer lock, for which readers never wait."""

import dataclasses
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from ragward.model.context import CancellationToken
from ragward.model.errors import CollectionNotFoundError, CorruptStoreError, StoreError
from ragward.stores.embedded.commit import Commit, sweep, unlisted_files
from ragward.stores.embedded.disk import Disk
from ragward.stores.embedded.draft import Draft
from ragward.stores.embedded.locking import FolderGoneError, while_existing_locked, while_locked
from ragward.stores.embedded.manifest import Manifest
from ragward.stores.embedded.merging import Merger
from ragward.stores.embedded.removing import erase_index, remove_if_stray
from ragward.stores.embedded.snapshot import Location, Snapshot
from ragward.stores.embedded.tenant_index import TenantIndex, files_in
from ragward.stores.embedded.tombstones import Tombstones
from ragward.stores.ordering import (
    AccessChange,
    AllNew,
    Outcome,
    resolve_change,
    resolve_deletion,
    resolve_write,
    wiped,
)
from ragward.stores.protocol import SwitchedError
from ragward.stores.records import Batch, Entries, Tombstone
from ragward.text.analyzer import Analyzer

Result = TypeVar("Result")
Locations = list[Location | None]

logger = logging.getLogger("ragward")

_TIDYING_FAILED = "Could not merge or sweep segments; a later write tries again: %s"


class Writer:
    def __init__(
        self, disk: Disk, index: TenantIndex, analyzer: Analyzer, cancellation: CancellationToken
    ) -> None:
        self._disk, self._index, self._analyzer, self._cancellation = disk, index, analyzer, cancellation
        self._merger = Merger(disk, index, analyzer, cancellation)

    def replace(self, batch: Batch) -> Sequence[Outcome]:
        keys = Entries.of(batch.entries).keys

        def decide(commit: Commit, locations: Locations, tombstones: Tombstones) -> Sequence[Outcome]:
            if keys and not any(locations) and not tombstones.found:
                self._add(commit, batch)
                return AllNew(batch.entries)
            outcomes, written, entries = [], [], []
            for position, (entry, location) in enumerate(zip(batch.entries, locations, strict=True)):
                outcome = resolve_write(
                    location.entry if location else tombstones.found.get(entry.key), entry
                )
                outcomes.append(outcome)
                if outcome.entry is None:
                    continue
                if outcome.new_content:
                    written.append(position)
                    entries.append(outcome.entry)
                if location and (outcome.new_content or outcome.new_access):
                    commit.set_access(location, None if outcome.new_content else outcome.entry.access)
            if written:
                self._add(commit, dataclasses.replace(batch.select(written), entries=Entries.of(entries)))
                revived = filter(None, (tombstones.found.get(entry.key) for entry in entries))
                commit.add_tombstones(tombstones, [new for old in revived if (new := wiped(old)) != old])
            return outcomes

        return self._write(keys, decide)

    def update(self, changes: list[AccessChange]) -> list[Outcome]:
        def decide(commit: Commit, locations: Locations, _: Tombstones) -> list[Outcome]:
            outcomes = []
            for change, location in zip(changes, locations, strict=True):
                outcomes.append(outcome := resolve_change(location.entry if location else None, change))
                if location and outcome.entry and outcome.new_access:
                    commit.set_access(location, outcome.entry.access)
            return outcomes

        return self._write([change.key for change in changes], decide)

    def delete(self, deletions: list[Tombstone]) -> int:
        def decide(commit: Commit, locations: Locations, tombstones: Tombstones) -> int:
            count, new_tombstones = 0, []
            for deletion, location in zip(deletions, locations, strict=True):
                stored = location.entry if location else tombstones.found.get(deletion.key)
                removed, tombstone = resolve_deletion(stored, deletion)
                if location and removed:
                    commit.set_access(location, None)
                    count += 1
                if tombstone:
                    new_tombstones.append(tombstone)
            commit.add_tombstones(tombstones, new_tombstones)
            return count

        return self._write([deletion.key for deletion in deletions], decide)

    def set_notes(self, notes: dict[str, str]) -> None:
        self._write([], lambda commit, *_: commit.set_notes(self._index.notes() | notes))

    def rebuild_terms(self) -> Snapshot:
        """Rewrites the segments whose terms another analyzer made, and returns a snapshot without any."""
        problem = f"another analyzer made some terms in {self._index.folder}"
        try:
            self._merger.rebuild_terms()
        except OSError as error:
            raise StoreError(
                f"{problem}, and they could not be rebuilt: {error}. Search or compact this collection once "
                "with the right and the room to write"
            ) from error
        self._cancellation.check()
        if (snapshot := self._index.snapshot()).outdated(self._analyzer):
            raise StoreError(f"{problem}, and goes on writing; stop the older release", retryable=True)
        return snapshot

    def compact(self) -> None:
        """Merges, and wipes all that was deleted or replaced before the call."""
        self._repairing(self._compact)

    def erase(self) -> None:
        """Removes and wipes the whole index, even a damaged one. Readers see all of it, or none."""
        self._repairing(self._erase)

    def _write(self, keys: list[bytes], decide: Callable[[Commit, Locations, Tombstones], Result]) -> Result:
        """Commits what `decide` gathers, given where these documents are, and then merges if that is due."""

        def commit_and_sweep() -> tuple[Result, Manifest, Manifest]:
            snapshot, tombstones = self._index.snapshot_and_tombstones(keys)
            commit = Commit(self._disk, self._index, snapshot)
            result = decide(commit, snapshot.locate(keys), tombstones)
            if manifest := commit.apply():
                self._tidy(partial(sweep, self._disk, self._index.folder, manifest))
            return result, snapshot.manifest, manifest or snapshot.manifest

        result, before, after = self._with_writer_lock(commit_and_sweep)
        old, new = ({info.name: info.live_documents for info in each.segments} for each in (before, after))
        if new != old:  # so a change of access never merges
            self._tidy(partial(self._merger.merge_if_due, after, after_adding=not new.keys() <= old.keys()))
        return result

    def _add(self, commit: Commit, batch: Batch) -> None:
        commit.add(partial(Draft, self._disk, self._index.folder, [batch], self._analyzer))

    def _tidy(self, work: Callable[[], object]) -> None:
        try:
            work()
        except (
            SwitchedError,
            CollectionNotFoundError,
        ):  # the write came first, and the merge is of no use now
            pass
        except (OSError, StoreError, MemoryError) as error:  # the write is durable, and must be reported so
            logger.warning(_TIDYING_FAILED, error)

    def _with_writer_lock(self, work: Callable[[], Result]) -> Result:
        self._index.catalog.checksum(self._index.name)  # raises if the store was replaced
        return while_locked(self._disk, self._index.folder, partial(self._leaving_nothing_if_dropped, work))

    def _leaving_nothing_if_dropped(self, work: Callable[[], Result]) -> Result:
        """Removes the folder that a refused write has made. A drop finds only those that have a manifest."""
        try:
            return work()
        except (CollectionNotFoundError, SwitchedError):
            remove_if_stray(self._disk, self._index.folder)
            raise

    def _repairing(self, work: Callable[[], None]) -> None:
        """Calls `work`, and once more after a repair, since the damage may be another tenant's."""
        index = self._index
        try:
            # Damage can cut off a page or a whole table, which only a repair would then wipe.
            index.catalog.read(lambda records: records.check_structure(index.name))
            if index.catalog.checksum(index.name) is None and files_in(index.folder):
                index.catalog.repair()
            work()
        except CorruptStoreError:
            index.catalog.repair()
            work()

    def _compact(self) -> None:
        index = self._index

        def unlisted() -> set[Path]:
            return unlisted_files(index.folder, index.snapshot().manifest)

        def remove(leftovers: set[Path]) -> None:
            for path in sorted(leftovers & unlisted()):
                self._disk.remove(path)
            self._disk.sync(index.folder)

        if index.snapshot().manifest.tenant is None and index.folder.exists():
            self._tidy(partial(self._write, [], lambda *_: None))  # any commit records the tenant's name
        self._merger.compact()
        self._merger.rebuild_terms()
        self._cancellation.check()
        leftovers: set[Path] = set()
        with suppress(FolderGoneError):
            leftovers = while_existing_locked(index.folder, unlisted)
        index.catalog.wipe(index.name)  # which also settles whether a failed commit lists a leftover
        with suppress(FolderGoneError):
            while_existing_locked(index.folder, partial(remove, leftovers))

    def _erase(self) -> None:
        index = self._index
        index.catalog.read(index.require_collection)
        erase_index(self._disk, index.catalog, index.folder, index.tenant)
        index.unmap()
        index.await_switch()  # whose last look at this index may have come before the erasure
