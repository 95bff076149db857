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
from collections.abc import Iterable, Sequence
from hashlib import sha256
from typing import NamedTuple, Self

from ragward.model.identity import framed
from ragward.stores.embedded.catalog import Records
from ragward.stores.records import Tombstone

BUCKETS = 256
ABSENT = 0  # the stamp of a record that was never needed

_TOMBSTONE = struct.Struct("<16sq?q")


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
                self.buckets[number] = {
                    key: Tombstone(key, sequence, access_sequence if has_access_sequence else None)
                    for key, sequence, has_access_sequence, access_sequence in _TOMBSTONE.iter_unpack(body)
                }

    def get(self, key: bytes) -> Tombstone | None:
        bucket = self.buckets.get(key[0])
        return bucket.get(key) if bucket else None

    def all(self) -> list[Tombstone]:
        return [tombstone for bucket in self.buckets.values() for tombstone in bucket.values()]

    def encode(self, number: int) -> bytes:
        return b"".join(
            _TOMBSTONE.pack(key, sequence, access_sequence is not None, access_sequence or 0)
            for key, sequence, access_sequence, _ in self.buckets[number].values()
        )


def read_notes(records: Records, part: str, manifest: Manifest) -> dict[str, str]:
    return {} if manifest.notes == ABSENT else json.loads(records.read(f"{part}/notes", manifest.notes))
