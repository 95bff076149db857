"""What a sync would change, and which documents are gone from their files."""

from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import numpy as np

from ragward.files import sync, versions
from ragward.files.failures import Failure
from ragward.files.listing import Listing, is_gone, resolve
from ragward.model.context import CancellationToken
from ragward.model.document import Document
from ragward.model.identity import key_of
from ragward.model.options import Options
from ragward.service.intake import checker
from ragward.stores.ordering import resolve_write
from ragward.stores.protocol import KnowledgeStore, ScanRequest, Scope
from ragward.stores.records import Entry, Record


@dataclass
class Plan:
    add: list[str] = field(default_factory=list)
    update: list[str] = field(default_factory=list)
    unchanged: int = 0


def plan(job: sync.Job, target: sync.Target | None, options: Options) -> tuple[Plan, sync.Result]:
    """Reads what a run would read, and writes nothing. Without a `target` the collection is new."""
    planned, result, check = Plan(), sync.Result(), checker(options)
    stated: list[Entry] = []

    def compare() -> None:
        states = target.lookup([entry.record.id for entry in stated]) if target else [None] * len(stated)
        for stored, entry in zip(states, stated, strict=True):
            if isinstance(stored, Entry):  # the heading follows from the title and the chunking
                entry = entry._replace(record=entry.record._replace(heading=stored.record.heading))
            outcome = resolve_write(stored, entry)
            if outcome.new_content or outcome.new_access or outcome.conflict:
                (planned.update if isinstance(stored, Entry) else planned.add).append(entry.record.id)
            else:
                planned.unchanged += 1
        stated.clear()

    for outcome, _, _ in sync.read(job, target, options, result, CancellationToken()):
        if isinstance(outcome, Document):
            (id, version, title, source, pages, sequence), _, access = check(outcome)
            digest, chunking = versions.digest_of(outcome.content), target.chunking if target else ""
            record = Record(id, version or "", title, source, "", digest, chunking, pages, sequence)
            stated.append(Entry(key_of(id), record, access))
            if len(stated) == sync.LOOKUP_KEYS:
                compare()
        elif isinstance(outcome, Failure):
            result.failures.append(outcome)
        else:
            planned.unchanged += 1
    compare()
    return planned, result


def gone(store: KnowledgeStore, scope: Scope, listing: Listing, result: sync.Result) -> list[str]:
    """The ids that came from below the roots, and are there no more. `result` must have no failure."""
    roots, rows = set(listing.roots), np.sort(np.frombuffer(result.rows, np.uint64))

    @lru_cache(1024)
    def is_settled(origin: str) -> bool:
        """Whether all that this file holds now is known: it was read, or it is gone."""
        path = Path(origin)
        if path in listing.files:
            return True
        # A link in its place leads to another id.
        return not roots.isdisjoint(path.parents) and (is_gone(path) or resolve(path) != path)

    def was_read(entry: Entry) -> bool:
        key = np.uint64(sync.short_key(entry.key))
        at = rows.searchsorted(key)
        return bool(at < len(rows) and rows[at] == key) or Path(entry.record.id) in listing.files

    return sorted(
        entry.record.id
        for entry in store.scan(ScanRequest(scope, ()))
        if (origin := versions.origin_of(entry.record)) and is_settled(origin) and not was_read(entry)
    )
