"""The catalog's records for one tenant index.

INDEX                    the manifest, which holds the checksums of the next three
INDEX/SEGMENT/pages      the checksums of the segment's access pages
INDEX/tombstones         the root of the trie that `tombstones.py` describes
INDEX/notes
INDEX/SEGMENT/N          an access page
"""

import json
import struct
from collections.abc import Sequence
from itertools import starmap
from typing import NamedTuple, Self

from ragward.stores.embedded.catalog import Records

ABSENT = 0  # the checksum of a record that was never needed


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
    is_partitioned: bool = False


class Manifest(NamedTuple):
    segments: tuple[SegmentInfo, ...] = ()
    tombstones: int = ABSENT
    notes: int = ABSENT
    tenant: str | None = None  # its name, which format 1 did not record

    def encode(self) -> bytes:
        return json.dumps(self, separators=(",", ":")).encode()

    @classmethod
    def decode(cls, body: bytes) -> Self:
        segments, *others = json.loads(body)
        return cls(tuple(starmap(SegmentInfo, segments)), *others)


def encode_checksums(checksums: Sequence[int]) -> bytes:
    return struct.pack(f"<{len(checksums)}q", *checksums)


def read_checksums(records: Records, key: str, checksum: int) -> tuple[int, ...]:
    body = records.read(key, checksum)
    return struct.unpack_from(f"<{len(body) // 8}q", body)


def read_notes(records: Records, index: str, manifest: Manifest) -> dict[str, str]:
    return {} if manifest.notes == ABSENT else json.loads(records.read(f"{index}/notes", manifest.notes))
