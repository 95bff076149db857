"""Copies a store as it was at one commit, while its writers go on.

A segment never changes, but a merge may remove it at any time. So segments are copied ahead, and those that
are still lacking are opened in the transaction that reads the catalog. The copy is built beside its folder,
with the catalog last, and is renamed into place once it has passed `verify`.
"""

import shutil
from contextlib import ExitStack, closing, suppress
from functools import partial
from io import BufferedReader
from pathlib import Path
from typing import NamedTuple

from ragward.model.context import CancellationToken
from ragward.model.errors import CorruptStoreError, InvalidInputError
from ragward.model.results import BackupReport
from ragward.stores.embedded.catalog import Catalog, Records
from ragward.stores.embedded.disk import Disk
from ragward.stores.embedded.format import CATALOG_FILE, INDEXES_FOLDER, MARKER_FILE, SEGMENT_SUFFIX, damaged
from ragward.stores.embedded.locking import FolderBusyError, while_locked
from ragward.stores.embedded.manifest import Manifest
from ragward.stores.embedded.permissions import Permissions
from ragward.stores.embedded.protecting import protect
from ragward.stores.embedded.verifying import verify_store

DRAFT_SUFFIX = ".unfinished"

_ROUNDS_AHEAD = 2
_MAX_OPEN_SEGMENTS = 128
_PIECE_BYTES = 2**22


class _State(NamedTuple):
    """The store at one commit. Paths are relative to `segments/`."""

    records: dict[str, bytes]
    segments: set[Path]
    markers: list[Path]
    opened: dict[Path, BufferedReader]  # the segments that are not copied yet


class Backup:
    """One call of `backup`. The copy is private to its owner."""

    def __init__(self, disk: Disk, catalog: Catalog, folder: Path, cancellation: CancellationToken) -> None:
        self._disk, self._catalog, self._cancellation = disk, catalog, cancellation
        self._source, self._folder = catalog.path.with_name(INDEXES_FOLDER), folder.resolve()
        self._draft = self._folder.parent / (self._folder.name + DRAFT_SUFFIX)
        self._target, self._copied = self._draft / INDEXES_FOLDER, set[Path]()
        # It tells a draft from a folder of the user's. With it and no catalog, a draft never opens as empty.
        self._mark = self._target / DRAFT_SUFFIX

    def run(self) -> BackupReport:
        folder, draft, store = self._folder, self._draft, self._source.parent.resolve()
        if folder.is_relative_to(store):
            raise InvalidInputError(f"{folder} is in the store; back up to a folder outside it")
        if folder.exists() and (not folder.is_dir() or folder.is_mount() or any(folder.iterdir())):
            raise InvalidInputError(f"{folder} is in use, and a backup replaces nothing; name a new folder")
        if store.is_relative_to(draft) or (
            not self._mark.exists() and any(map(Path.is_file, draft.rglob("*")))
        ):
            raise InvalidInputError(
                f"{draft} is in use, and the backup would be built there; name a new folder"
            )
        folder.parent.mkdir(parents=True, exist_ok=True)
        self._disk.make_folder(self._draft, Permissions.for_store(None))
        try:  # the lock of the draft itself is its catalog's
            return while_locked(self._disk, self._target, self._build_or_remove, wait=False)
        except FolderBusyError:
            raise InvalidInputError(f"another backup to {folder} is running") from None

    def _build_or_remove(self) -> BackupReport:
        try:
            report = self._build()
            self._disk.rename(self._draft, self._folder)
        except BaseException:
            shutil.rmtree(self._draft, ignore_errors=True)
            raise
        self._disk.sync(self._folder.parent)
        self._disk.remove(self._folder / self._mark.relative_to(self._draft))
        return report

    def _build(self) -> BackupReport:
        self._disk.write(self._mark, [])
        for path in [*self._draft.glob("catalog.*"), *self._folders()]:  # what a killed backup left
            shutil.rmtree(path) if path.is_dir() else self._disk.remove(path)
        protect(self._disk, self._draft, None)
        state = self._copy_segments()
        for path in self._copied - state.segments:  # merged or erased since it was copied
            self._disk.remove(self._target / path)
        for path in state.segments:
            self._cancellation.check()
            self._disk.sync(self._target / path)
        for path in state.markers:
            self._disk.make_folder(self._target / path.parent)
            self._disk.write(self._target / path, [])
        with closing(Catalog(self._draft / CATALOG_FILE, self._disk)) as catalog:
            catalog.create(Permissions.for_store(None), state.records)
            if damage := verify_store(catalog, self._target).damage:
                raise CorruptStoreError(
                    f"no backup was made, since {len(damage):,} of the copied files or records are damaged; "
                    "`ragward verify` lists the store's damage"
                )
        for folder in self._folders():
            self._disk.sync(folder) if any(folder.iterdir()) else self._disk.remove_folder(folder)
        self._disk.sync(self._target)
        self._disk.sync(self._draft)
        size = sum(path.stat().st_size for path in self._draft.rglob("*") if path.is_file())
        return BackupReport(segments=len(state.segments), bytes=size)

    def _folders(self) -> list[Path]:
        return [path for path in self._target.iterdir() if path != self._mark]

    def _copy_segments(self) -> _State:
        """Returns a state of the store all of whose segments are copied."""
        for _ in range(_ROUNDS_AHEAD):
            for path in self._catalog.read(_segments).keys() - self._copied:
                with suppress(FileNotFoundError), (self._source / path).open("rb") as file:
                    self._copy(path, file)
        with ExitStack() as files:
            state = self._catalog.read(partial(self._seize, files))
            for path, file in state.opened.items():
                self._copy(path, file)
        return state

    def _seize(self, files: ExitStack, records: Records) -> _State:
        """Opens the largest of the lacking segments, and copies any others.

        It raises if a merge has just removed one. `Catalog.read` then tries again, at last without writers.
        """
        files.close()
        sizes = _segments(records)
        segments, opened = set(sizes), dict[Path, BufferedReader]()
        try:
            for path in sorted(segments - self._copied, key=lambda path: -sizes[path]):
                if len(opened) < _MAX_OPEN_SEGMENTS:
                    opened[path] = files.enter_context((self._source / path).open("rb"))
                else:
                    with (self._source / path).open("rb") as file:
                        self._copy(path, file)
        except FileNotFoundError as error:
            raise damaged(Path(error.filename), "it is missing") from error
        bare = set(records.indexes()) - {path.parent.name for path in segments}
        markers = [Path(index, MARKER_FILE) for index in bare]
        return _State({key: records.read(key) for key in records.keys()}, segments, markers, opened)  # noqa: SIM118

    def _copy(self, path: Path, file: BufferedReader) -> None:
        def read() -> bytes:
            self._cancellation.check()
            return file.read(_PIECE_BYTES)

        self._disk.make_folder(self._target / path.parent)
        self._disk.write(self._target / path, map(memoryview, iter(read, b"")))
        self._copied.add(path)


def _segments(records: Records) -> dict[Path, int]:
    """Returns the size of each segment."""
    return {
        Path(index, info.name + SEGMENT_SUFFIX): info.size
        for index in records.indexes()
        for info in Manifest.decode(records.read(index)).segments
    }
