"""The catalog's records for one tenant index.

INDEX                    the manifest, which holds the checksums of the next three
INDEX/SEGMENT/pages      the checksums of the segment's access pages
INDEX/tombstones         the checksums of the 256 buckets of tombstones
INDEX/notes
INDEX/SEGMENT/N          an access page
INDEX/tombstones/N       the tombstones whose key starts with the byte N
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
ABSENT = 0  # the checksum of a record that was never needed

# The key; whether each sequence is set, and its value; the size of the history that follows.
_TOMBSTONE = struct.Struct("<16s?q?qI")


def index_name(tenant: str, collection: str) -> str:
    """Returns the name of a tenant index's folder and records. No user's text is in it."""
    return sha256(framed(tenant, collection)).hexdigest()[:32]


class SegmentInfo(NamedTuple):
    """What a manifest records of a segment."""

    name: str
    size: int
    first_checksum: int
    pages_checksum: int  # of the list of its access pages
    live_documents: int
    estimated_bytes: int
    dead_bytes: int
    rows: int  # dead ones included


class Manifest(NamedTuple):
    segments: tuple[SegmentInfo, ...] = ()
    tombstones: int = ABSENT
    notes: int = ABSENT

    def encode(self) -> bytes:
        return json.dumps(self, separators=(",", ":")).encode()

    @classmethod
    def decode(cls, body: bytes) -> Self:
        segments, tombstones, notes = json.loads(body)
        return cls(tuple(map(SegmentInfo._make, segments)), tombstones, notes)


def encode_checksums(checksums: Sequence[int]) -> bytes:
    return struct.pack(f"<{len(checksums)}q", *checksums)


def read_checksums(records: Records, key: str, checksum: int) -> tuple[int, ...]:
    body = records.read(key, checksum)
    return struct.unpack_from(f"<{len(body) // 8}q", body)


class Tombstones:
    """Some of a tenant index's buckets of tombstones."""

    def __init__(
        self, records: Records, index: str, manifest: Manifest, keys: Iterable[bytes] | None
    ) -> None:
        """Reads the buckets of these keys, or with None all."""
        self.checksums = [ABSENT] * BUCKETS
        self.buckets: dict[int, dict[bytes, Tombstone]] = {}
        if manifest.tombstones == ABSENT:
            return
        self.checksums = list(read_checksums(records, f"{index}/tombstones", manifest.tombstones))
        for number in range(BUCKETS) if keys is None else {key[0] for key in keys}:
            if self.checksums[number] != ABSENT:
                body = records.read(f"{index}/tombstones/{number}", self.checksums[number])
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


def read_notes(records: Records, index: str, manifest: Manifest) -> dict[str, str]:
    return {} if manifest.notes == ABSENT else json.loads(records.read(f"{index}/notes", manifest.notes))
