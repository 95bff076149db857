"""The notes in which a sync keeps its grants, and how they merge when they travel.

A note is a JSON object. Each of its fields holds the time of its last change and then its value, so that an
old export cannot undo a newer grant. A store's other notes belong to that store, and never travel.
"""

import json
import time
from collections.abc import Mapping
from typing import Any

from ragward.model.access import NOBODY, to_json
from ragward.model.identity import key_of
from ragward.stores.protocol import KeepsNotes, KnowledgeStore, NotesRequest, Request, Scope

Note = dict[str, list[Any]]

MOVED = "moved"  # the field that changes whenever a sync finds that a path's content now lies elsewhere
# The field of a note about one principal that a patch took from one grant: its heir, or else True. A store
# writes a note whole, so only removals that have a note each can never undo one another.
WITHDRAWN = "withdrawn"
RENAMING = "renaming"  # the field of a note about one renaming: the old name and the new one


def read_notes(store: KnowledgeStore, scope: Scope) -> dict[bytes, Note]:
    """Returns the notes. No grant in them has a principal that is withdrawn from it."""
    stored = store.notes(NotesRequest(scope)) if isinstance(store, KeepsNotes) else {}
    notes = {key: json.loads(text) for key, text in stored.items() if text.startswith("{")}
    withdrawals = {key: note[WITHDRAWN][1] for key, note in notes.items() if value_of(note, WITHDRAWN)}
    for key, note in notes.items() if withdrawals else ():
        if names := granted(note)[1]:
            heirs = (withdrawals.get(withdrawal_key(key, name), name) for name in names)
            left = {
                name
                for name in heirs
                if isinstance(name, str) and withdrawal_key(key, name) not in withdrawals
            }
            if left != set(names):
                note |= regranted(note, sorted(left) or [NOBODY])
    return notes


def withdrawal_key(grant: bytes, principal: str) -> bytes:
    return key_of(f"withdrawn {grant.hex()} {principal}")


def value_of(note: Note, name: str) -> Any:
    return note.get(name, (0, None))[1]


def granted(note: Note) -> tuple[str, list[str]]:
    """Returns the path or pattern that a note grants, and its principals. A malformed grant has none."""
    match value_of(note, "pattern") or [value_of(note, "path"), value_of(note, "principals")]:
        case [path, [*names]] if all(isinstance(name, str) for name in names):
            return path or "a path that is gone", names
    return "", []


def regranted(note: Note, principals: list[str], time: int | None = None) -> Note:
    """Returns the field that gives a grant other principals. Without a time, it keeps the stored one."""
    pattern = value_of(note, "pattern")
    name, value = ("pattern", [pattern[0], principals]) if pattern else ("principals", principals)
    return {name: [time or note[name][0], value]}


def merge_notes(store: KnowledgeStore, scope: Scope, notes: Mapping[bytes, Note]) -> None:
    """Writes each field that is newer than the stored one. A store that keeps no notes drops them."""
    if not notes or not isinstance(store, KeepsNotes):
        return
    stored, changed = store.notes(NotesRequest(scope)), {}
    for key, note in notes.items():
        old = json.loads(text) if (text := stored.get(key, "")).startswith("{") else {}
        if newer := {
            name: field for name, field in note.items() if name not in old or field[0] > old[name][0]
        }:
            changed[key] = to_json(old | newer)
    if changed:
        store.set_notes(Request(scope), changed)


def next_time(notes: Mapping[bytes, Note]) -> int:
    """Returns the time in microseconds, or a later one if the clock is behind any of these notes."""
    latest: int = max((field[0] for note in notes.values() for field in note.values()), default=0)
    return max(time.time_ns() // 1000, latest + 1)
