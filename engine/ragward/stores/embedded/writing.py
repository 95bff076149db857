"""The writes to a part. Each holds the part's lock, so writers take turns and readers never wait."""

import dataclasses
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar

from ragward.model.context import CancellationToken
from ragward.model.errors import StoreError
from ragward.stores.embedded.building import build_sections
from ragward.stores.embedded.commit import Commit
from ragward.stores.embedded.disk import Disk
from ragward.stores.embedded.format import MARKER_FILE
from ragward.stores.embedded.locking import while_locked
from ragward.stores.embedded.manifest import Listing, Manifest, Tombstones
from ragward.stores.embedded.merging import next_compaction, next_merge
from ragward.stores.embedded.part import Part, files_in
from ragward.stores.embedded.snapshot import Location
from ragward.stores.ordering import (
    AccessChange,
    AllNew,
    Outcome,
    resolve_change,
    resolve_deletion,
    resolve_write,
)
from ragward.stores.records import Batch, Entries, Tombstone
from ragward.text.analyzer import Analyzer

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

logger = logging.getLogger("ragward")


def _locked(
    method: Callable[Concatenate["Writer", Arguments], Result],
) -> Callable[Concatenate["Writer", Arguments], Result]:
    @wraps(method)
    def call(self: "Writer", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        self._part.catalog.check_not_replaced()
        return while_locked(self._disk, self._part.folder, lambda: method(self, *args, **kwargs))

    return call


class Writer:
    def __init__(self, disk: Disk, part: Part, analyzer: Analyzer, cancellation: CancellationToken) -> None:
        self._disk, self._part, self._analyzer, self._cancellation = disk, part, analyzer, cancellation

    @_locked
    def replace(self, batch: Batch) -> Sequence[Outcome]:
        outcomes, written, entries = [], [], []
        keys = Entries.of(batch.entries).keys
        with self._committing(keys) as (commit, locations, tombstones):
            if keys and not any(locations) and not any(map(tombstones.get, keys)):
                self._add(commit, batch)
                return AllNew(batch.entries)
            for position, (entry, location) in enumerate(zip(batch.entries, locations, strict=True)):
                outcome = resolve_write(location.entry if location else tombstones.get(entry.key), entry)
                outcomes.append(outcome)
                if outcome.entry is None:
                    continue
                if outcome.new_content:
                    written.append(position)
                    entries.append(outcome.entry)
                if location and (outcome.new_content or outcome.new_access):
                    commit.set_access(location, None if outcome.new_content else outcome.entry.access)
            if written:
                self._add(commit, dataclasses.replace(batch.select(written), entries=entries))
        return outcomes

    @_locked
    def update(self, changes: list[AccessChange]) -> list[Outcome]:
        outcomes = []
        with self._committing([change.key for change in changes]) as (commit, locations, _):
            for change, location in zip(changes, locations, strict=True):
                outcomes.append(outcome := resolve_change(location.entry if location else None, change))
                if location and outcome.entry and outcome.new_access:
                    commit.set_access(location, outcome.entry.access)
        return outcomes

    @_locked
    def delete(self, deletions: list[Tombstone]) -> int:
        count, buried = 0, []
        with self._committing([deletion.key for deletion in deletions]) as (commit, locations, tombstones):
            for deletion, location in zip(deletions, locations, strict=True):
                stored = location.entry if location else tombstones.get(deletion.key)
                removed, tombstone = resolve_deletion(stored, deletion)
                if location and removed:
                    commit.set_access(location, None)
                    count += 1
                if tombstone:
                    buried.append(tombstone)
            commit.bury(tombstones, buried)
        return count

    @_locked
    def set_notes(self, notes: dict[str, str]) -> None:
        with self._committing([]) as (commit, _, _):
            commit.set_notes(self._part.notes() | notes)

    def compact(self) -> None:
        if self._part.snapshot().stamp is None:
            self._part.catalog.wipe()  # an erasure may have been cut short
        else:
            self._compact()

    def erase(self) -> None:
        """Works on a damaged part too, since it reads nothing. Readers see all of it, or none."""
        self._remove_part()
        self._disk.sync(self._part.folder.parent)
        self._part.forget()
        self._part.catalog.wipe()

    @_locked
    def _compact(self) -> None:
        part = self._part
        manifest = self._merge(part.snapshot().manifest, next_compaction)
        self._cancellation.check()
        part.catalog.wipe()  # which also settles the outcome of any commit that failed
        self._sweep(manifest)
        self._disk.sync(part.folder)
        part.snapshot()  # lets go of the removed files

    @_locked
    def _remove_part(self) -> None:
        part = self._part
        part.catalog.commit({part.name: Manifest().encode()}, [part.name])
        for path in list(part.folder.iterdir()):
            self._disk.remove(path)
        self._disk.sync(part.folder)
        part.catalog.commit({part.name: None}, [])
        self._disk.remove_folder(part.folder)

    @contextmanager
    def _committing(self, keys: list[bytes]) -> Iterator[tuple[Commit, list[Location | None], Tombstones]]:
        snapshot, tombstones = self._part.snapshot_and_tombstones(keys)
        commit = Commit(self._disk, self._part, snapshot)
        yield commit, snapshot.locate(keys), tombstones
        if manifest := commit.apply():
            try:
                self._sweep(manifest)  # first, since the merge may need the room
                self._merge(manifest, next_merge)
            except (OSError, StoreError) as error:  # the write itself is durable, and must be reported so
                logger.warning("Could not merge or sweep segments; the next write tries again: %s", error)

    def _merge(self, manifest: Manifest, choose: Callable[[Sequence[Listing]], list[Listing]]) -> Manifest:
        while not self._cancellation.cancelled and (chosen := choose(manifest.segments)):
            snapshot = self._part.snapshot()
            commit = Commit(self._disk, self._part, snapshot)
            sources = [live for live in snapshot.segments if live.listing in chosen]
            self._add(commit, Batch.concatenate([live.batch() for live in sources]))
            for live in sources:
                commit.drop(live)
            manifest = commit.apply() or manifest
            self._sweep(manifest)  # at once, so that compaction needs little spare room
        return manifest

    def _add(self, commit: Commit, batch: Batch) -> None:
        commit.add(build_sections(batch, self._analyzer), Entries.of(batch.entries).accesses)

    def _sweep(self, manifest: Manifest) -> None:
        """Removes unlisted files. Safe under the lock, which no other writer's file outlives unlisted."""
        listed = {listing.name for listing in manifest.segments} or {MARKER_FILE}
        for path in files_in(self._part.folder):
            if path.stem not in listed:
                self._disk.remove(path)
