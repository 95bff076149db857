"""The notes in which a sync keeps its grants, and how they merge when they travel.

A note is a JSON object. Each of its fields holds the time of its last change and then its value, so that an
old export cannot undo a newer grant. A store's other notes belong to that store, and never travel.
"""

import json
import time
from collections.abc import Mapping
from typing import Any

from ragward.model.access import to_json
from ragward.stores.protocol import KeepsNotes, KnowledgeStore, Request, Scope

Note = dict[str, list[Any]]

MOVED = "moved"  # the field that changes whenever a sync finds that a path's content now lies elsewhere
WITHDRAWN = "withdrawn"  # the field with the principals that patches took from a grant


def read_notes(store: KnowledgeStore, scope: Scope) -> dict[bytes, Note]:
    stored = store.notes(Request(scope)) if isinstance(store, KeepsNotes) else {}
    return {key: json.loads(text) for key, text in stored.items() if text.startswith("{")}


def merge_notes(store: KnowledgeStore, scope: Scope, notes: Mapping[bytes, Note]) -> None:
    """Writes each field that is newer than the stored one. A store that keeps no notes drops them."""
    if not notes or not isinstance(store, KeepsNotes):
        return
    stored, changed = store.notes(Request(scope)), {}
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
