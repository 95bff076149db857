"""Tells whether a tenant's collection holds only what was copied from another one.

Only then may a switch overwrite it. The copy gets a note with the fingerprint of its documents, under a key
that names its source. The note belongs to this store, and is never exported.
"""

from collections.abc import Iterable
from operator import attrgetter
from typing import cast

from ragward.model.access import to_json
from ragward.model.identity import key_of
from ragward.stores.protocol import KeepsNotes, KnowledgeStore, NotesRequest, Request, ScanRequest, Scope
from ragward.stores.records import Entry, Record

_CONTENT = attrgetter(*(name for name in Record._fields if name not in ("heading", "chunking")))


def entries_of(store: KnowledgeStore, scope: Scope) -> dict[bytes, Entry]:
    return {entry.key: entry for entry in store.scan(ScanRequest(scope, (), is_read_at_once=True))}


def content_of(entry: Entry) -> tuple[object, ...]:
    """Returns what a copy keeps of a document's record, whatever its model and its chunks."""
    return _CONTENT(entry.record)


def values_of(entry: Entry) -> tuple[object, ...]:
    """Returns what a caller can see of a document: its content and its access, but not how that was set."""
    return content_of(entry), entry.access.principals, entry.access.rules, entry.access.metadata


def fingerprint_of(entries: Iterable[Entry]) -> int:
    """Returns the sum of a hash of each document's values, so the fingerprints of parts add up."""
    return sum(int.from_bytes(key_of(ascii(values_of(each)))) for each in entries)


def is_untouched(store: KnowledgeStore, source: Scope, copy: Scope, fingerprint: int) -> bool:
    """Tells whether `copy`, with this fingerprint, is as it was when either was copied from the other."""
    noted = _noted(store, source, copy)
    return (
        not fingerprint or noted == _text(None) or _text(fingerprint) in (noted, _noted(store, copy, source))
    )


def note(store: KnowledgeStore, source: Scope, copy: Scope, fingerprint: int | None) -> None:
    """Records a copy's fingerprint. With None, it counts as untouched until the next, whatever is written."""
    if _noted(store, source, copy) != (text := _text(fingerprint)):
        cast(KeepsNotes, store).set_notes(Request(copy), {_key(source): text})


def _text(fingerprint: int | None) -> str:
    return "fingerprint to come" if fingerprint is None else f"fingerprint {fingerprint:x}"


def _noted(store: KnowledgeStore, source: Scope, copy: Scope) -> str | None:
    key = _key(source)
    return cast(KeepsNotes, store).notes(NotesRequest(copy, [key])).get(key)


def _key(source: Scope) -> bytes:
    return key_of(to_json(["copy of", source.collection.name, source.collection.incarnation]))
