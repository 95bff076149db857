"""Changes to documents, on a server whose only atomic step is a conditional change of one point.

1. *Stage* the new points. Readers pass over them, since no head names their write.
2. *Commit* by replacing the head if nobody else has. The loser of a race decides afresh.
3. *Settle*: give the chunks the head's access, delete the writes that it outdates, and mark it.

Anyone may settle any head, at any time and more than once, so whoever next looks a document up finishes what
a failed writer left. Every request selects by the random name of a write or a commit, so it does no harm
however late it arrives, even after `erase` has made the counters start again. No clock is read.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TypeVar

from qdrant_client import models

from ragward.model.access import NOBODY, decode_rules
from ragward.model.checks import show
from ragward.model.errors import InvalidInputError, RagError, StoreError
from ragward.stores.copies import RECORD
from ragward.stores.ordering import (
    AccessChange,
    Outcome,
    resolve_change,
    resolve_deletion,
    resolve_write,
    wiped,
)
from ragward.stores.qdrant.connection import pause
from ragward.stores.qdrant.contents import Upload
from ragward.stores.qdrant.failures import QuotaError
from ragward.stores.qdrant.layout import (
    CHUNK,
    GONE,
    HEAD,
    NOTE,
    PIECE,
    Head,
    access_fields,
    among,
    at_most,
    equals,
    outside,
    permit_payload,
    with_ids,
)
from ragward.stores.qdrant.tenant_index import TenantIndex, groups
from ragward.stores.records import Batch, Entry, Tombstone
from ragward.text.analyzer import Analyzer

Result = TypeVar("Result")
Trait = TypeVar("Trait")

_MAX_RACES = 32
_WRITE_FIELDS = ["document", "write", "stamp"]


def replace(index: TenantIndex, batch: Batch, analyzer: Analyzer) -> list[Outcome]:
    dimensions = index.scope.collection.dimensions
    if batch.vectors.shape[1] != dimensions:
        raise InvalidInputError(
            f"the vectors have {batch.vectors.shape[1]} dimensions, but collection "
            f"{show(index.scope.collection.name)} has {dimensions}"
        )
    outcomes = []
    keys = [entry.key for entry in batch.entries]
    with _withholding(index, keys, lambda at, stored: resolve_write(stored, batch.entries[at]).entry):
        for positions in groups(range(len(keys))):
            outcomes += _Replacement(index, batch.select(positions), analyzer).run()
    return outcomes


class _Replacement:
    def __init__(self, index: TenantIndex, batch: Batch, analyzer: Analyzer) -> None:
        self._index, self._entries, self._upload = index, batch.entries, Upload(index, batch, analyzer)
        self._staged: dict[int, Head] = {}

    def run(self) -> list[Outcome]:
        return _change(self._index, [entry.key for entry in self._entries], self._decide, self._stage)

    def _decide(self, position: int, head: Head) -> tuple[Outcome, Head | None]:
        outcome = resolve_write(head.stored, self._entries[position])
        if not outcome.new_content:
            return outcome, head.successor(entry=outcome.entry) if outcome.new_access else None
        # Points that lost only to a change of access are still good. A rival's content would sweep them.
        staged = self._staged.get(position)
        write = (
            staged.write
            if staged and staged.generation == head.generation + 1
            else self._upload.new_write(position)
        )
        tombstone = head.tombstone and wiped(head.tombstone)
        return outcome, head.successor(
            entry=outcome.entry, write=write, tombstone=tombstone, generation=head.generation + 1
        )

    def _stage(self, proposals: dict[int, Head], current: dict[int, Head]) -> None:
        new = {at: head for at, head in proposals.items() if head.write != current[at].write}
        earlier = {head.write: head for at, head in self._staged.items() if at in current}
        wanted = {head.write for head in (*new.values(), *current.values())}
        self._discard(head for write, head in earlier.items() if write not in wanted)
        self._index.apply(_restating(self._index, [head for head in new.values() if head.write in earlier]))
        fresh = {at: head for at, head in new.items() if head.write not in earlier}
        try:
            # Insert only: a request that timed out may arrive again after the chunks' access has changed.
            self._index.upsert(self._upload.points(fresh), models.UpdateMode.INSERT_ONLY)
        except RagError:
            with suppress(RagError):  # what stays is never served, and the next write sweeps it
                self._discard(fresh.values())
            raise
        self._staged = new
        _permit(self._index, [head.key for at, head in new.items() if not current[at].entry])

    def _discard(self, heads: Iterable[Head]) -> None:
        if names := _write_names(heads):
            self._index.apply([self._index.deleting(among("write", names))])


def update(index: TenantIndex, changes: list[AccessChange]) -> list[Outcome]:
    def decide(position: int, head: Head) -> tuple[Outcome, Head | None]:
        outcome = resolve_change(head.stored, changes[position])
        return outcome, head.successor(entry=outcome.entry) if outcome.new_access else None

    keys = [change.key for change in changes]
    with _withholding(index, keys, lambda at, stored: resolve_change(stored, changes[at]).entry):
        return _change(index, keys, decide)


def delete(index: TenantIndex, deletions: list[Tombstone]) -> int:
    """Deletes documents. Each head stays, without id or content, to hold the tombstone and the counters."""
    absent: set[str] = set()  # a writer may have failed to create them, and left text behind

    def decide(position: int, head: Head) -> tuple[bool, Head | None]:
        removed, tombstone = resolve_deletion(head.stored, deletions[position])
        if head.entry and tombstone and not removed:
            return False, head.successor(entry=head.served, tombstone=tombstone)
        if not (removed or tombstone):
            if not head.entry:
                absent.add(head.key.hex())
            return False, None
        return removed, _emptied(head, tombstone)

    def left(position: int, entry: Entry) -> Entry | None:
        return None if resolve_deletion(entry, deletions[position])[0] else entry

    keys = [deletion.key for deletion in deletions]
    with _withholding(index, keys, left):
        removed = _change(index, keys, decide)
    for group in groups(absent):
        sweep_strays(index, among("document", group))
    return sum(removed)


def sweep_strays(index: TenantIndex, *conditions: models.Condition) -> None:
    """Deletes the writes that no head names. A writer still at work on one has to stage it again."""
    found: defaultdict[bytes, set[str]] = defaultdict(set)
    for record in index.records(among("kind", [CHUNK, PIECE]), *conditions, fields=["document", "write"]):
        assert record.payload
        found[bytes.fromhex(record.payload["document"])].add(record.payload["write"])
    writes = list(found.values())

    def decide(position: int, head: Head) -> tuple[None, Head | None]:
        has_strays = writes[position].difference(_write_names([head]))
        return None, head.successor(entry=head.served, generation=head.generation + 1) if has_strays else None

    _change(index, list(found), decide)


def erase(index: TenantIndex) -> None:
    """Deletes all the tenant's points but the notes of copies, which must not be forgotten while they exist.

    Heads go first, so an interrupted erasure leaves nothing to serve.
    """
    notes = index.records(equals("kind", NOTE), fields=["text"])
    kept = [str(note.id) for note in notes if (note.payload or {})["text"].startswith(RECORD)]
    index.apply(
        [
            index.deleting(among("kind", [HEAD, GONE])),
            index.deleting(*([outside(with_ids(kept))] if kept else [])),
        ]
    )


def settle(index: TenantIndex, heads: list[Head]) -> list[Head]:
    """Finishes the commits of these heads, and returns them as they are afterwards."""
    unsettled = [head for head in heads if not head.settled]
    voided: dict[bytes, Head] = {}
    for group in groups(unsettled):
        incomplete = _incomplete(index, group)
        whole = [head for head in group if head not in incomplete]
        index.apply([*_restating(index, whole), *_sweeping(index, _outdated_writes(index, whole))])
        index.apply(_marking(index, whole))
        if incomplete:
            # Either a later commit has swept the points, and this swap fails; or `erase` took them.
            # A plain deletion's tombstone keeps what the head knew of earlier revocations.
            gone = [
                (head, resolve_deletion(head.stored, Tombstone(head.key, None))[1]) for head in incomplete
            ]
            _swap(index, [_emptied(head, tombstone) for head, tombstone in gone])
            voided |= {
                head.key: head for head in settle(index, index.heads([each.key for each in incomplete]))
            }
    return [voided.get(head.key, head) for head in heads]


def _change(
    index: TenantIndex,
    keys: Sequence[bytes],
    decide: Callable[[int, Head], tuple[Result, Head | None]],
    stage: Callable[[dict[int, Head], dict[int, Head]], None] = lambda proposals, current: None,
) -> list[Result]:
    """Commits, for each key, the head that `decide` proposes from the current one, until that wins."""
    results: dict[int, Result] = {}
    for positions in groups(range(len(keys))):
        heads = dict(zip(positions, index.heads([keys[at] for at in positions]), strict=True))
        open_positions, reopened = positions, []
        for race in range(_MAX_RACES):
            proposals = {}
            for at in open_positions:
                results[at], proposal = decide(at, heads[at])
                if proposal:
                    proposals[at] = proposal
            stage(proposals, {at: heads[at] for at in open_positions})
            _swap(index, proposals.values())
            heads |= zip(proposals, index.heads([keys[at] for at in proposals]), strict=True)
            won = {at: head for at, head in proposals.items() if head.commits[0] in heads[at].commits}
            reopened += [head.key for head in won.values() if head.withheld and head.entry]
            open_positions = [at for at in proposals if at not in won]
            if not open_positions:
                break
            if race:
                pause(min(race - 1, 3), index.scope.cancellation)
                heads |= zip(open_positions, index.heads([keys[at] for at in open_positions]), strict=True)
        else:
            raise StoreError("other writers keep changing the same document; try again", retryable=True)
        _permit(index, reopened)
        settle(index, list(heads.values()))
    return [results[at] for at in range(len(keys))]


@contextmanager
def _withholding(
    index: TenantIndex, keys: list[bytes], afterwards: Callable[[int, Entry], Entry | None]
) -> Iterator[None]:
    """If the block meets the storage quota, closes each document from which it would have taken a reader.

    `afterwards` says what the block would make of the document at a position. A closed document admits
    nobody until its next commit, and loses nothing.
    """
    try:
        yield
    except QuotaError as error:
        closing = [
            index.permit_id(head.key)
            for at, head in enumerate(index.heads(keys))
            if head.served and _loses_readers(head.served, afterwards(at, head.served))
        ]
        index.apply(index.deleting(with_ids(group)) for group in groups(closing))
        if closing:
            raise QuotaError(
                f"{error}. Until then, nobody can read {len(closing):,} of the documents"
            ) from error
        raise


def _loses_readers(before: Entry, after: Entry | None) -> bool:
    if after is None or not {*after.access.principals, NOBODY}.issuperset(before.access.principals):
        return True
    rules = zip(decode_rules(before.access.rules), decode_rules(after.access.rules), strict=True)
    return any(set(new or ()).difference(old or ()) for old, new in rules)


def _permit(index: TenantIndex, keys: list[bytes]) -> None:
    points = (index.point(index.permit_id(key), permit_payload(key)) for key in keys)
    index.upsert(points, models.UpdateMode.INSERT_ONLY)


def _emptied(head: Head, tombstone: Tombstone | None) -> Head:
    tombstone = tombstone or head.tombstone
    return head.successor(entry=None, write=None, tombstone=tombstone, generation=head.generation + 1)


def _swap(index: TenantIndex, proposals: Iterable[Head]) -> None:
    """Writes each head if the stored one is still the one that it follows."""
    for is_first, heads in _by(lambda head: head.revision == 1, proposals):
        points = (index.point(index.head_id(head.key), head.to_payload()) for head in heads)
        if is_first:
            index.upsert(points, models.UpdateMode.INSERT_ONLY)
        else:
            followed = among("commit", [head.commits[1] for head in heads])
            index.upsert(points, models.UpdateMode.UPDATE_ONLY, followed)


def _incomplete(index: TenantIndex, heads: list[Head]) -> list[Head]:
    """Returns the heads whose writes lack points."""
    expected = sum(head.write.chunks + head.write.pieces for head in heads if head.write)
    written = among("write", _write_names(heads))
    if not expected or index.count(written) >= expected:
        return []
    held = Counter((each.payload or {})["write"] for each in index.records(written, fields=["write"]))
    return [
        head for head in heads if head.write and held[head.write.name] < head.write.chunks + head.write.pieces
    ]


def _restating(index: TenantIndex, heads: list[Head]) -> Iterator[models.UpdateOperation]:
    """Gives chunks their head's access. Those of a later revision stay, so a late request does no harm."""
    stated = [head for head in heads if head.write and head.write.chunks and head.revision > 1]
    for (revision, access), same in _by(
        lambda head: (head.revision, head.entry and head.entry.access), stated
    ):
        assert access
        yield index.setting(
            {"revision": revision, **access_fields(access)},
            among("write", _write_names(same)),
            at_most("revision", revision - 1),
        )


def _outdated_writes(index: TenantIndex, heads: list[Head]) -> list[str]:
    """Returns the names of the writes that these heads have replaced, or have kept from committing."""
    generation_of = {head.key.hex(): head.generation for head in heads}
    others = among("kind", [CHUNK, PIECE]), among("document", generation_of)
    seen, found = set(_write_names(heads)), {}
    # Asking afresh skips the other points of a write, however many it has.
    while heads and (page := index.page(*others, outside(among("write", seen)), fields=_WRITE_FIELDS)):
        for payload in (record.payload or {} for record in page):
            seen.add(payload["write"])
            if payload["stamp"] <= generation_of[payload["document"]]:
                found[payload["write"]] = bytes.fromhex(payload["document"])
    # A head that has changed may have been erased, and then its generation says nothing about newer writes.
    commits = {head.commits[0] for head in heads}
    keys = list(set(found.values()))
    standing = {head.key for head in index.heads(keys) if commits.intersection(head.commits)}
    return [write for write, key in found.items() if key in standing]


def _sweeping(index: TenantIndex, writes: list[str]) -> Iterator[models.UpdateOperation]:
    """Deletes writes. Their chunks are closed first, so any that outlive the deletion pass no filter."""
    for group in groups(writes):
        yield index.setting({"readers": []}, equals("kind", CHUNK), among("write", group))
        yield index.deleting(among("write", group))


def _marking(index: TenantIndex, heads: list[Head]) -> Iterator[models.UpdateOperation]:
    if heads:
        yield index.setting({"settled": True}, among("commit", [head.commits[0] for head in heads]))


def _write_names(heads: Iterable[Head]) -> list[str]:
    return [head.write.name for head in heads if head.write]


def _by(trait: Callable[[Head], Trait], heads: Iterable[Head]) -> Iterable[tuple[Trait, list[Head]]]:
    """Groups heads by a trait, so that those that share it can share an operation."""
    grouped = defaultdict(list)
    for head in heads:
        grouped[trait(head)].append(head)
    return grouped.items()
