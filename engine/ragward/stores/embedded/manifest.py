"""The catalog's records for one tenant's part of a collection.

PART                     the manifest, which holds the stamps of the next three
PART/SEGMENT/pages       the stamps of the segment's access pages
PART/tombstones          the stamps of the 256 buckets of tombstones
PART/notes
PART/SEGMENT/N           an access page
PART/tombstones/N        the tombstones whose key starts with the byte N
"""

import json
import struct
from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256
from typing import NamedTuple, Self

from ragward.model.identity import framed
from ragward.stores.embedded.catalog import Records
from ragward.stores.records import Tombstone

BUCKETS = 256
ABSENT = 0  # the stamp of a record that was never needed

# The key; whether each sequence is set, and its value; the size of the history that follows.
_TOMBSTONE = struct.Struct("<16s?q?qI")


def part_name(tenant: str, collection: str) -> str:
    """Names a part's folder and records, so that no user's text does."""
    return sha256(framed(tenant, collection)).hexdigest()[:32]


class Listing(NamedTuple):
    """A live segment."""

    name: str
    size: int
    first_checksum: int
    pages: int  # a stamp
    live_documents: int
    weight: int
    dead_weight: int


class Manifest(NamedTuple):
    segments: tuple[Listing, ...] = ()
    tombstones: int = ABSENT
    notes: int = ABSENT

    def encode(self) -> bytes:
        return json.dumps(self, separators=(",", ":")).encode()

    @classmethod
    def decode(cls, body: bytes) -> Self:
        segments, tombstones, notes = json.loads(body)
        return cls(tuple(map(Listing._make, segments)), tombstones, notes)


def encode_stamps(stamps: Sequence[int]) -> bytes:
    return struct.pack(f"<{len(stamps)}q", *stamps)


def read_stamps(records: Records, key: str, stamp: int) -> tuple[int, ...]:
    body = records.read(key, stamp)
    return struct.unpack_from(f"<{len(body) // 8}q", body)


class Tombstones:
    """Some of a part's buckets of tombstones."""

    def __init__(self, records: Records, part: str, manifest: Manifest, keys: Iterable[bytes] | None) -> None:
        """Reads the buckets of these keys, or with None all."""
        self.stamps = [ABSENT] * BUCKETS
        self.buckets: dict[int, dict[bytes, Tombstone]] = {}
        if manifest.tombstones == ABSENT:
            return
        self.stamps = list(read_stamps(records, f"{part}/tombstones", manifest.tombstones))
        for number in range(BUCKETS) if keys is None else {key[0] for key in keys}:
            if self.stamps[number] != ABSENT:
                body = records.read(f"{part}/tombstones/{number}", self.stamps[number])
                self.buckets[number] = {each.key: each for each in decode_tombstones(body)}

    def get(self, key: bytes) -> Tombstone | None:
        bucket = self.buckets.get(key[0])
        return bucket.get(key) if bucket else None

    def all(self) -> list[Tombstone]:
        return [tombstone for bucket in self.buckets.values() for tombstone in bucket.values()]

    def encode(self, number: int) -> bytes:
        return encode_tombstones(self.buckets[number].values())


def encode_tombstones(tombstones: Iterable[Tombstone]) -> bytes:
    pieces = []
    for each in tombstones:
        history = each.history.encode()
        sequence = each.sequence is not None, each.sequence or 0
        access_sequence = each.access_sequence is not None, each.access_sequence or 0
        pieces += [_TOMBSTONE.pack(each.key, *sequence, *access_sequence, len(history)), history]
    return b"".join(pieces)


def decode_tombstones(body: bytes) -> Iterator[Tombstone]:
    at = 0
    while at < len(body):
        key, has_sequence, sequence, has_access_sequence, access_sequence, size = _TOMBSTONE.unpack_from(
            body, at
        )
        at += _TOMBSTONE.size + size
        yield Tombstone(
            key=key,
            sequence=sequence if has_sequence else None,
            access_sequence=access_sequence if has_access_sequence else None,
            history=body[at - size : at].decode(),
        )


def read_notes(records: Records, part: str, manifest: Manifest) -> dict[str, str]:
    return {} if manifest.notes == ABSENT else json.loads(records.read(f"{part}/notes", manifest.notes))
