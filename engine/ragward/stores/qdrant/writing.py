"""Changes to documents, on a server whose only atomic step is a conditional change of one point.

1. *Stage* the new points. Readers pass over them, since no head names their write.
2. *Commit* by replacing the head if nobody else has. The loser of a race decides afresh.
3. *Settle*: give the chunks the head's access, delete the other writes up to its stamp, and mark it.

Anyone may settle any head, at any time and more than once: its filters reach only what that commit outdated.
So whoever next looks a document up finishes what a failed writer left. No clock is read.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

from qdrant_client import models

from ragward.model.checks import show
from ragward.model.errors import InvalidInputError, RagError, StoreError
from ragward.stores.ordering import AccessChange, Outcome, resolve_change, resolve_deletion, resolve_write
from ragward.stores.qdrant.connection import pause
from ragward.stores.qdrant.contents import Upload
from ragward.stores.qdrant.layout import (
    CHUNK,
    GONE,
    HEAD,
    PIECE,
    Head,
    access_fields,
    among,
    at_most,
    equals,
    outside,
    with_ids,
)
from ragward.stores.qdrant.part import Part, groups
from ragward.stores.records import Batch, Tombstone
from ragward.text.analyzer import Analyzer

Result = TypeVar("Result")
Trait = TypeVar("Trait")

_MAX_RACES = 32


def replace(part: Part, batch: Batch, analyzer: Analyzer) -> list[Outcome]:
    dimensions = part.scope.collection.dimensions
    if batch.vectors.shape[1] != dimensions:
        raise InvalidInputError(
            f"the vectors have {batch.vectors.shape[1]} dimensions, but collection "
            f"{show(part.scope.collection.name)} has {dimensions}"
        )
    outcomes = []
    for positions in groups(range(len(batch.entries))):
        outcomes += _Replacement(part, batch.select(positions), analyzer).run()
    return outcomes


class _Replacement:
    def __init__(self, part: Part, batch: Batch, analyzer: Analyzer) -> None:
        self._part, self._entries, self._upload = part, batch.entries, Upload(part, batch, analyzer)
        self._staged: dict[int, Head] = {}

    def run(self) -> list[Outcome]:
        return _change(self._part, [entry.key for entry in self._entries], self._decide, self._stage)

    def _decide(self, position: int, head: Head) -> tuple[Outcome, Head | None]:
        outcome = resolve_write(head.stored, self._entries[position])
        if not outcome.new_content:
            return outcome, head.successor(entry=outcome.entry) if outcome.new_access else None
        # Points that lost only to a change of access are still good. A rival's content would sweep them.
        staged = self._staged.get(position)
        write = (
            staged.write if staged and staged.stamp == head.stamp + 1 else self._upload.new_write(position)
        )
        return outcome, head.successor(entry=outcome.entry, write=write, stamp=head.stamp + 1)

    def _stage(self, proposals: dict[int, Head], current: dict[int, Head]) -> None:
        new = {at: head for at, head in proposals.items() if head.write != current[at].write}
        earlier = {head.write: head for at, head in self._staged.items() if at in current}
        wanted = {head.write for head in (*new.values(), *current.values())}
        self._discard(head for write, head in earlier.items() if write not in wanted)
        self._part.apply(_restating(self._part, [head for head in new.values() if head.write in earlier]))
        fresh = {at: head for at, head in new.items() if head.write not in earlier}
        try:
            # Insert only: a request that timed out may arrive again after the chunks' access has changed.
            self._part.upsert(self._upload.points(fresh), models.UpdateMode.INSERT_ONLY)
        except RagError:
            with suppress(RagError):  # what stays is never served, and the next write sweeps it
                self._discard(fresh.values())
            raise
        self._staged = new

    def _discard(self, heads: Iterable[Head]) -> None:
        if names := _write_names(heads):
            self._part.apply([self._part.deleting(among("write", names))])


def update(part: Part, changes: list[AccessChange]) -> list[Outcome]:
    def decide(position: int, head: Head) -> tuple[Outcome, Head | None]:
        outcome = resolve_change(head.stored, changes[position])
        return outcome, head.successor(entry=outcome.entry) if outcome.new_access else None

    return _change(part, [change.key for change in changes], decide)


def delete(part: Part, deletions: list[Tombstone]) -> int:
    """The head stays, without id or access: if stamps began again, a late sweep could hit a new write."""
    absent: set[str] = set()  # a writer may have failed to create them, and left text behind

    def decide(position: int, head: Head) -> tuple[bool, Head | None]:
        removed, tombstone = resolve_deletion(head.stored, deletions[position])
        if not (removed or tombstone):
            if not head.entry:
                absent.add(head.key.hex())
            return False, None
        tombstone = tombstone or head.tombstone
        return removed, head.successor(entry=None, write=None, tombstone=tombstone, stamp=head.stamp + 1)

    removed = _change(part, [deletion.key for deletion in deletions], decide)
    for group in groups(absent):
        sweep_strays(part, among("document", group))
    return sum(removed)


def sweep_strays(part: Part, *conditions: models.Condition) -> None:
    """Deletes the writes that no head names. A writer still at work on one has to stage it again."""
    found: defaultdict[bytes, set[str]] = defaultdict(set)
    for payload in part.payloads(among("kind", [CHUNK, PIECE]), *conditions, fields=["document", "write"]):
        found[bytes.fromhex(payload["document"])].add(payload["write"])
    writes = list(found.values())

    def decide(position: int, head: Head) -> tuple[None, Head | None]:
        has_strays = writes[position].difference(_write_names([head]))
        return None, head.successor(stamp=head.stamp + 1) if has_strays else None

    _change(part, list(found), decide)


def erase(part: Part) -> None:
    """Heads go first, so that an interrupted erasure leaves nothing that could be served."""
    part.apply([part.deleting(among("kind", [HEAD, GONE])), part.deleting()])


def settle(part: Part, heads: list[Head]) -> list[Head]:
    """Finishes the commits of these heads, and returns them as they are afterwards."""
    unsettled = [head for head in heads if not head.settled]
    voided: dict[bytes, Head] = {}
    for group in groups(unsettled):
        incomplete = _incomplete(part, group)
        whole = [head for head in group if head not in incomplete]
        part.apply([*_restating(part, whole), *_sweeping(part, whole)])
        part.apply(_marking(part, whole))
        if incomplete:
            # Either a later commit has swept the points, and this swap fails; or `erase` took them.
            _swap(part, [head.successor(entry=None, write=None, stamp=head.stamp + 1) for head in incomplete])
            voided |= {head.key: head for head in settle(part, part.heads([each.key for each in incomplete]))}
    return [voided.get(head.key, head) for head in heads]


def _change(
    part: Part,
    keys: Sequence[bytes],
    decide: Callable[[int, Head], tuple[Result, Head | None]],
    stage: Callable[[dict[int, Head], dict[int, Head]], None] = lambda proposals, current: None,
) -> list[Result]:
    """Commits, for each key, the head that `decide` proposes from the current one, until that wins."""
    results: dict[int, Result] = {}
    for positions in groups(range(len(keys))):
        heads = dict(zip(positions, part.heads([keys[at] for at in positions]), strict=True))
        open_positions = positions
        for race in range(_MAX_RACES):
            proposals = {}
            for at in open_positions:
                results[at], proposal = decide(at, heads[at])
                if proposal:
                    proposals[at] = proposal
            stage(proposals, {at: heads[at] for at in open_positions})
            _swap(part, proposals.values())
            heads |= zip(proposals, part.heads([keys[at] for at in proposals]), strict=True)
            open_positions = [
                at for at, head in proposals.items() if head.commits[0] not in heads[at].commits
            ]
            if not open_positions:
                break
            if race:
                pause(min(race - 1, 3), part.scope.cancellation)
                heads |= zip(open_positions, part.heads([keys[at] for at in open_positions]), strict=True)
        else:
            raise StoreError("other writers keep changing the same document; try again", retryable=True)
        settle(part, list(heads.values()))
    return [results[at] for at in range(len(keys))]


def _swap(part: Part, proposals: Iterable[Head]) -> None:
    for revision, heads in _by(lambda head: head.revision, proposals):
        points = (part.point(part.head_id(head.key), head.to_payload()) for head in heads)
        if revision == 1:
            part.upsert(points, models.UpdateMode.INSERT_ONLY)
        else:
            part.upsert(points, models.UpdateMode.UPDATE_ONLY, equals("revision", revision - 1))


def _incomplete(part: Part, heads: list[Head]) -> list[Head]:
    expected = sum(head.write.chunks + head.write.pieces for head in heads if head.write)
    if not expected or part.count(among("write", _write_names(heads))) >= expected:
        return []
    half = len(heads) // 2
    return _incomplete(part, heads[:half]) + _incomplete(part, heads[half:]) if half else heads


def _restating(part: Part, heads: list[Head]) -> Iterator[models.UpdateOperation]:
    """Only chunks of an earlier revision change, so a late request cannot bring old access back."""
    stated = [head for head in heads if head.write and head.write.chunks and head.revision > 1]
    for (revision, access), same in _by(
        lambda head: (head.revision, head.entry and head.entry.access), stated
    ):
        assert access
        yield part.setting(
            {"revision": revision, **access_fields(access)},
            among("write", _write_names(same)),
            at_most("revision", revision - 1),
        )


def _sweeping(part: Part, heads: list[Head]) -> Iterator[models.UpdateOperation]:
    """Old chunks are closed first, so that any that outlive the deletion pass nobody's filter."""
    for stamp, same in _by(lambda head: head.stamp, heads):
        outdated = (
            among("document", [head.key.hex() for head in same]),
            at_most("stamp", stamp),
            outside(among("write", _write_names(same))),
        )
        if stamp > 1:
            yield part.setting({"readers": []}, equals("kind", CHUNK), *outdated)
        yield part.deleting(among("kind", [CHUNK, PIECE]), *outdated)


def _marking(part: Part, heads: list[Head]) -> Iterator[models.UpdateOperation]:
    for revision, same in _by(lambda head: head.revision, heads):
        ids = with_ids(part.head_id(head.key) for head in same)
        yield part.setting({"settled": True}, ids, equals("revision", revision))


def _write_names(heads: Iterable[Head]) -> list[str]:
    return [head.write.name for head in heads if head.write]


def _by(trait: Callable[[Head], Trait], heads: Iterable[Head]) -> Iterable[tuple[Trait, list[Head]]]:
    """Heads that share a trait share an operation."""
    grouped = defaultdict(list)
    for head in heads:
        grouped[trait(head)].append(head)
    return grouped.items()
