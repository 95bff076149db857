"""Where a tenant index lives: in a folder, which processes share, or in memory."""

import fcntl
import os
import shutil
import stat
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

import tantivy

from ragward.model.errors import CollectionNotFoundError, RagError
from ragward.stores import copies
from ragward.stores.embedded.disk import Disk
from ragward.stores.embedded.locking import while_locked
from ragward.stores.embedded.permissions import Permissions
from ragward.stores.protocol import KnowledgeStore, Request
from ragward.stores.tantivy.fields import SCHEMA, prepared

Result = TypeVar("Result")


class State(NamedTuple):
    """What running processes tell each other of an index. It is not synced, as a new one checks the index."""

    settings: str  # the format, the analyzer's version and the language; an index of others is rebuilt
    generation: str  # names the index; a rebuilt one has another
    commit: str  # changes with every commit
    settled: bool  # false from before the inner store is changed until the index has followed


class FolderHome:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._recorded: str | None = None  # the name under which the inner store knows this copy

    def __str__(self) -> str:
        return str(self._folder)

    def while_locked(self, work: Callable[[], Result]) -> Result:
        def work_and_share() -> Result:
            try:
                return work()
            finally:
                self._share()

        if _is_shared(self._folder.parent.parent):
            Disk().make_folder(self._folder.parent)
        self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        return while_locked(Disk(), self._folder, work_and_share)

    def copy_name(self) -> str | None:
        return copies.read_name(self._folder)

    def record(self, inner: KnowledgeStore, request: Request) -> None:
        """Notes in the inner store that the folder holds text. Call it with the lock held, before it does."""
        if (name := copies.name_of(self._folder)) != self._recorded:
            self._close_to_others()
            try:
                copies.record(inner, request, self._folder)
            except CollectionNotFoundError:  # the drop does not know of this copy, so it must not be made
                raise
            except RagError:  # a search with a key that may only read, or a revocation on a full server
                return
            self._recorded = name

    def exists(self) -> bool:
        return self._folder.exists()

    def is_locked(self) -> bool:
        descriptor = os.open(self._folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        else:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # a child forked just now would keep it past `close`
            return False
        finally:
            os.close(descriptor)

    def read_state(self) -> State | None:
        with suppress(FileNotFoundError, ValueError):
            settings, generation, commit, settled = (self._folder / "state").read_text("ascii").split()
            if generation.isalnum():
                return State(settings, generation, commit, settled == "True")
        return None

    def write_state(self, state: State) -> None:
        (self._folder / "state.new").write_text(" ".join(map(str, state)), "ascii")
        (self._folder / "state.new").replace(self._folder / "state")

    def create(self, generation: str) -> None:
        Disk().make_folder(self._folder / generation)
        tantivy.Index(SCHEMA, str(self._folder / generation), reuse=False)

    def open(self, generation: str) -> tantivy.Index:
        return prepared(tantivy.Index.open(str(self._folder / generation)))

    def keep_only(self, generation: str | None) -> None:
        """Durably removes all other generations; with None, the whole folder."""
        for path in self._folder.iterdir():
            if path.is_dir() and path.name != generation:
                shutil.rmtree(path)
        if generation is None:
            shutil.rmtree(self._folder)
        Disk().sync(self._folder if generation else self._folder.parent)

    def _share(self) -> None:
        """Opens tantivy's files to the group of a shared folder. It makes some for their owner alone."""
        if _is_shared(self._folder):
            permissions = Permissions.of(self._folder)
            for path in self._folder.rglob("*"):
                with suppress(FileNotFoundError, PermissionError):  # another member of the group owns it
                    permissions.apply(path)

    def _close_to_others(self) -> None:
        """Lets in only the owner, and the group if it may write to the folder above."""
        is_shared = self._folder.parent.stat().st_mode & stat.S_IWGRP
        closed = stat.S_IRWXO | (0 if is_shared else stat.S_IRWXG)
        with suppress(PermissionError):  # another member of the group owns it
            self._folder.chmod(stat.S_IMODE(self._folder.stat().st_mode) & ~closed)


def _is_shared(folder: Path) -> bool:
    """Tells whether a folder has the mode of a store that is shared with a group."""
    return folder.is_dir() and (found := Permissions.of(folder)) == Permissions.for_store(
        found.group, found.owner
    )


class MemoryHome:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._state: State | None = None
        self._indexes: dict[str, tantivy.Index] = {}

    def __str__(self) -> str:
        return "memory"

    def while_locked(self, work: Callable[[], Result]) -> Result:
        with self._lock:
            return work()

    def copy_name(self) -> str | None:
        return None

    def record(self, inner: KnowledgeStore, request: Request) -> None:
        """Does nothing, since this copy ends with the process."""

    def exists(self) -> bool:
        return self._state is not None

    def is_locked(self) -> bool:
        return self._lock.locked()

    def read_state(self) -> State | None:
        return self._state

    def write_state(self, state: State) -> None:
        self._state = state

    def create(self, generation: str) -> None:
        self._indexes[generation] = prepared(tantivy.Index(SCHEMA))

    def open(self, generation: str) -> tantivy.Index:
        if (index := self._indexes.get(generation)) is None:
            raise FileNotFoundError(generation)
        return index

    def keep_only(self, generation: str | None) -> None:
        if generation is None:
            self._state = None
        self._indexes = {name: index for name, index in self._indexes.items() if name == generation}
