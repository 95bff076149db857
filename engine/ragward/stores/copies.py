"""Records where a lexical index keeps a copy of a tenant's text, so that any process can wipe it or name it.

Each copy has a note in the store. The copy's folder holds a file with a random name for it, by which it is
recognised from any host that mounts it. A copy can always be built again from the store.
"""

import fcntl
import json
import os
import secrets
import shutil
import socket
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ragward.model.errors import CorruptStoreError, RagError
from ragward.model.identity import key_of
from ragward.stores.census import index_name
from ragward.stores.protocol import KeepsNotes, KnowledgeStore, NotesRequest, Request

LOCAL = "local:"  # starts a note that belongs to this store alone, and is never exported
RECORD = LOCAL + "{"  # starts the note of a copy that may still exist

_NAME_FILE = "copy"
UNKNOWN = "The record of tantivy indexes was damaged, so any in a folder of your own remains."

Wipe = Callable[[Request], list[str] | None]


class Copy(NamedTuple):
    host: str
    parent: str  # the folder that holds the copies of all tenants
    name: str

    @property
    def key(self) -> bytes:
        return key_of(LOCAL + json.dumps([self.host, self.parent]))

    @property
    def note(self) -> str:
        return LOCAL + json.dumps(self._asdict())


def name_of(folder: Path) -> str:
    """Returns the name of the copy in a folder, and gives it one if need be. The caller holds its lock."""
    if not (name := read_name(folder)):
        (folder / _NAME_FILE).write_text(name := secrets.token_hex(16), "ascii")
    return name


def record(store: KnowledgeStore, request: Request, folder: Path) -> None:
    """Notes in the store that this host has a copy in `folder`. The caller holds the folder's lock."""
    copy = Copy(socket.gethostname(), str(folder.parent.resolve()), name_of(folder))
    if isinstance(store, KeepsNotes) and store.notes(NotesRequest(request.scope)).get(copy.key) != copy.note:
        store.set_notes(request, {copy.key: copy.note})


def compact(store: KnowledgeStore, request: Request, wipe: Wipe, *, own: str | None = None) -> list[str]:
    """Removes the recorded copies and calls `wipe`. Returns a sentence for each place where text remains.

    `own` names a copy that `wipe` takes care of.
    """

    def remove_copies() -> list[str]:
        copies = [copy for copy in _recorded(store, request) if copy.name != own]
        return _remove_all(store, request, copies, own)[1]

    try:
        sentences = remove_copies()
    except CorruptStoreError:  # `wipe` repairs what it can, so the notes may be legible after it
        wiped = _sentences(wipe(request))
        with suppress(CorruptStoreError):
            return remove_copies() + wiped
        return [UNKNOWN, *wiped]
    return sentences + _sentences(wipe(request))


def erase(store: KnowledgeStore, request: Request, wipe: Wipe, *, own: str | None = None) -> list[str]:
    """Does as `compact` does, for a `wipe` that also removes the notes.

    The note of a copy that was not reached outlasts the erasure, so that the next one names it again.
    """
    try:
        copies = _recorded(store, request)
    except CorruptStoreError:  # damage must not prevent an erasure
        return [UNKNOWN, *_sentences(wipe(request))]
    unreached, sentences = _remove_all(store, request, copies, own)
    sentences += _sentences(wipe(request))
    for copy in set(copies).difference(unreached):  # a search may have built it again in the meantime
        if copy.host == socket.gethostname():
            _remove(_folder(copy, request), lambda: None)
    if isinstance(store, KeepsNotes) and (lost := set(unreached).difference(_recorded(store, request))):
        store.set_notes(request, {copy.key: copy.note for copy in lost})
    return sentences


def drop(index: str, notes: Iterable[str]) -> list[str]:
    """Removes the copies that the notes of a dropped tenant index record, and names those that remain."""
    sentences = []
    for copy in _among(notes):
        folder = Path(copy.parent, index)
        where = f"the tantivy index in {folder} on host {copy.host}"
        try:
            if copy.host == socket.gethostname() or read_name(folder) == copy.name:
                _remove(folder, lambda: None)
            else:
                sentences.append(f"Text remains in {where}; remove that folder.")
        except OSError as error:
            sentences.append(f"Text remains in {where}, which could not be removed: {error.strerror}.")
    return sentences


def _sentences(result: object) -> list[str]:
    """An adapter that has nothing to say may return anything."""
    return [each for each in result if isinstance(each, str)] if isinstance(result, list) else []


def _recorded(store: KnowledgeStore, request: Request) -> list[Copy]:
    return _among(store.notes(NotesRequest(request.scope)).values() if isinstance(store, KeepsNotes) else ())


def _among(notes: Iterable[str]) -> list[Copy]:
    return sorted(Copy(**json.loads(note.removeprefix(LOCAL))) for note in notes if note.startswith(RECORD))


def _remove_all(
    store: KnowledgeStore, request: Request, copies: list[Copy], own: str | None
) -> tuple[list[Copy], list[str]]:
    """Removes the copies that can be reached from here. Returns the others, and what to tell the caller."""
    unreached, sentences = [], []
    present = {own} | {copy.name for copy in copies if read_name(_folder(copy, request)) == copy.name}
    for copy in copies:
        folder, is_here = _folder(copy, request), copy.host == socket.gethostname()
        where = f"the tantivy index in {folder} on host {copy.host}"

        def forget(copy: Copy = copy) -> None:
            with suppress(
                RagError
            ):  # a store that is full must still be erased, and a stale note is harmless
                assert isinstance(store, KeepsNotes)
                store.set_notes(request, {copy.key: LOCAL})

        if not (is_here or copy.name in present):
            unreached.append(copy)
            sentences.append(f"Text remains in {where}; repeat this call on that host.")
            continue
        try:
            if not _remove(folder, forget):
                forget()
                if copy.name not in present and not folder.parent.is_dir():
                    sentences.append(f"Text remains in {where} if that was moved, for it is no longer there.")
        except OSError as error:
            unreached.append(copy)
            sentences.append(f"Text remains in {where}, which could not be removed: {error.strerror}.")
    return unreached, sentences


def _remove(folder: Path, forget: Callable[[], None]) -> bool:
    """Durably removes a copy, and returns whether there was one. A folder that has no name is not a copy."""
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except FileNotFoundError:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)  # the lock by which the index's writers take turns
        if not (folder / _NAME_FILE).exists():
            return False
        for generation in filter(Path.is_dir, list(folder.iterdir())):
            shutil.rmtree(generation)
        os.fsync(descriptor)
        forget()  # before the folder goes, after which a new copy may be recorded
        shutil.rmtree(folder)
        return True
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # a child forked just now would keep it past `close`
        os.close(descriptor)


def _folder(copy: Copy, request: Request) -> Path:
    """The last name is computed here, so that no note can point a removal at another folder."""
    context, collection, _ = request.scope
    return Path(copy.parent, index_name(context.tenant, collection.name, collection.incarnation))


def read_name(folder: Path) -> str | None:
    """Returns the name of the copy in a folder, if there is one."""
    with suppress(OSError, ValueError):
        return (folder / _NAME_FILE).read_text("ascii")
    return None
