"""Access pages: the principals and metadata of 256 of a segment's documents, with a bitmap for each term.

A document without an access is deleted. Changing access rewrites a page in the catalog, never a segment.
"""

import struct
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np

from ragward.kernels.filtering import PAGE_DOCUMENTS
from ragward.model.access import Access, metadata_terms
from ragward.model.identity import key_of

_COUNTS = struct.Struct("<qq")  # terms and documents
_KEY = struct.Struct("<qq")
_SPAN = struct.Struct("<II")
_BITMAP_BYTES = PAGE_DOCUMENTS // 8

Key = tuple[int, int]


def principal_keys(principals: Iterable[str]) -> list[Key]:
    return [_KEY.unpack(key_of("p" + principal)) for principal in principals]


def metadata_keys(terms: Iterable[str]) -> list[Key]:
    return [_KEY.unpack(key_of("m" + term)) for term in terms]


class PageEncoder:
    """Remembers the keys that it has worked out, so keep one for a commit and no longer."""

    def __init__(self) -> None:
        self._principal_keys = cache(principal_keys)
        self._metadata_keys = cache(lambda metadata: metadata_keys(metadata_terms(metadata)))

    def encode(self, accesses: Sequence[Access | None]) -> bytes:
        holders: defaultdict[Access | None, int] = defaultdict(int)
        for slot, access in enumerate(accesses):
            holders[access] |= 1 << slot
        bitmaps: defaultdict[Key, int] = defaultdict(int)
        spans, texts, size = {}, [], 0
        for access, slots in holders.items():
            text = b""
            if access:
                principals, metadata, sequence = access[:3]
                for key in self._principal_keys(principals) + self._metadata_keys(metadata):
                    bitmaps[key] |= slots
                text = "\0".join((metadata, "" if sequence is None else str(sequence), *principals)).encode()
            spans[access] = _SPAN.pack(size, size := size + len(text))
            texts.append(text)
        keys = sorted(bitmaps)
        return b"".join(
            [
                _COUNTS.pack(len(keys), len(accesses)),
                np.array(keys, "<i8").T.tobytes(),
                *(bitmaps[key].to_bytes(_BITMAP_BYTES, "little") for key in keys),
                *map(spans.__getitem__, accesses),
                *texts,
            ]
        )


class Page:
    """Raises ValueError if `body` is not a page of that many documents."""

    __slots__ = ("_body", "_spans", "_texts", "documents", "extent")

    def __init__(self, body: bytes, documents: int) -> None:
        self._body = body
        terms, self.documents = _COUNTS.unpack_from(body.ljust(_COUNTS.size))
        self._spans = _COUNTS.size + terms * (_KEY.size + _BITMAP_BYTES)
        self._texts = self._spans + self.documents * _SPAN.size
        if terms < 0 or self.documents != documents or self._texts > len(body):
            raise ValueError("an access page is malformed")
        self.extent: tuple[int, int] = np.frombuffer(body, np.uint8).ctypes.data, len(body)

    def access(self, slot: int) -> Access | None:
        start, stop = _SPAN.unpack_from(self._body, self._spans + slot * _SPAN.size)
        if start == stop:
            return None
        metadata, sequence, *principals = (
            self._body[self._texts + start : self._texts + stop].decode().split("\0")
        )
        return Access(tuple(principals), metadata, int(sequence) if sequence else None)

    def accesses(self) -> list[Access | None]:
        return [self.access(slot) for slot in range(self.documents)]
