"""Tells whether a tenant's collection holds only what was copied from another one.

Only then may a switch overwrite it. The copy gets a note with the fingerprint of its documents, under a key
that names its source. The note belongs to this store, and is never exported.
"""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import cast

from ragward.model.access import to_json
from ragward.model.identity import key_of
from ragward.stores.protocol import KeepsNotes, KnowledgeStore, NotesRequest, Request, ScanRequest, Scope
from ragward.stores.records import Entry, Record

_UNFINISHED = "fingerprint to come"


def entries_of(store: KnowledgeStore, scope: Scope) -> dict[bytes, Entry]:
    return {entry.key: entry for entry in store.scan(ScanRequest(scope, (), is_read_at_once=True))}


def content_of(entry: Entry) -> Record:
    """Returns what a copy keeps of a document's record, whatever its model and its chunks."""
    return entry.record._replace(heading="", chunking="")


def values_of(entry: Entry) -> tuple[object, ...]:
    """Returns what a caller can see of a document: its content and its access, but not how that was set."""
    return content_of(entry), entry.access.principals, entry.access.rules, entry.access.metadata


def is_untouched(store: KnowledgeStore, source: Scope, copy: Scope, entries: Collection[Entry]) -> bool:
    """Tells whether `copy`, which holds these entries, is as it was when either was copied from the other."""
    if not entries or (noted := _noted(store, source, copy)) == _UNFINISHED:
        return True
    return _fingerprint(entries) in (noted, _noted(store, copy, source))


@contextmanager
def filling(store: KnowledgeStore, source: Scope, copy: Scope) -> Iterator[None]:
    """Surrounds the writes of a copy into an untouched collection. It stays so, also if they fail midway."""
    _note(store, source, copy, _UNFINISHED)
    yield
    _note(store, source, copy, _fingerprint(store.scan(ScanRequest(copy, (), is_read_at_once=True))))


def _fingerprint(entries: Iterable[Entry]) -> str:
    """Returns a hash of the documents' values that does not depend on their order."""
    return f"fingerprint {sum(int.from_bytes(key_of(to_json(values_of(each)))) for each in entries):x}"


def _noted(store: KnowledgeStore, source: Scope, copy: Scope) -> str | None:
    key = _key(source)
    return cast(KeepsNotes, store).notes(NotesRequest(copy, [key])).get(key)


def _note(store: KnowledgeStore, source: Scope, copy: Scope, text: str) -> None:
    cast(KeepsNotes, store).set_notes(Request(copy), {_key(source): text})


def _key(source: Scope) -> bytes:
    return key_of(to_json(["copy of", source.collection.name, source.collection.incarnation]))
