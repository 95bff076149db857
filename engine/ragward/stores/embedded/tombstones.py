"""A tenant index's tombstones, as a trie of catalog records over the hex digits of their keys.

A node's record is `INDEX/tombstones` for the root, and `INDEX/tombstones/DIGITS` below it. After a byte for
its kind, a branch has the checksums of its 16 children, and a leaf has tombstones. A leaf that overflows
becomes a branch, so a look-up or a write touches only a few small records for each key.
"""

import struct
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Self, TypeVar

from ragward.stores.embedded.catalog import Records
from ragward.stores.embedded.manifest import ABSENT
from ragward.stores.records import Tombstone

Item = TypeVar("Item")
Put = Callable[[str, bytes], int]  # writes a record below the tenant index, and returns its checksum

DIGITS = "0123456789abcdef"

_LEAF_TOMBSTONES = 64
_BRANCH, _LEAF = b"B", b"L"
_CHILDREN = struct.Struct(f"<{len(DIGITS)}q")
# The key; whether each sequence is set, and its value; the size of the history that follows.
_TOMBSTONE = struct.Struct("<16s?q?qI")


class Tombstones:
    """The nodes that lead to some keys, or with None to all. `found` has those keys' tombstones."""

    def __init__(self) -> None:
        self.found: dict[bytes, Tombstone] = {}
        self._nodes: dict[str, bytes] = {}

    @classmethod
    def read(cls, records: Records, index: str, root: int, keys: Collection[bytes] | None) -> Self:
        tombstones = cls()
        if root != ABSENT:
            tombstones._read(records, index, "", root, keys)
        return tombstones

    def write(self, put: Put, new: Collection[Tombstone], digits: str = "") -> int:
        """Sets tombstones below a node, and returns its checksum. Their keys must have been read."""
        body = self._nodes.get(digits, _LEAF)
        if body.startswith(_LEAF):
            return write_node(put, digits, {each.key: each for each in (*_decode(body), *new)}.values())
        children = list(_CHILDREN.unpack_from(body, 1))
        for digit, group in _by_digit(len(digits), ((each.key, each) for each in new)).items():
            children[digit] = self.write(put, group, digits + DIGITS[digit])
        return write_branch(put, digits, children)

    def _read(
        self, records: Records, index: str, digits: str, checksum: int, keys: Collection[bytes] | None
    ) -> None:
        body = records.read(f"{index}/{_name(digits)}", checksum)
        if keys is not None:
            self._nodes[digits] = body
        if body.startswith(_BRANCH):
            groups = None if keys is None else _by_digit(len(digits), zip(keys, keys, strict=True))
            for digit, child in enumerate(_CHILDREN.unpack_from(body, 1)):
                if child != ABSENT and (groups is None or digit in groups):
                    self._read(
                        records, index, digits + DIGITS[digit], child, groups[digit] if groups else None
                    )
        elif keys is None:
            self.found.update((each.key, each) for each in _decode(body))
        elif any(key in body for key in keys):  # most keys have no tombstone, and decoding costs more
            wanted = set(keys)
            self.found.update((each.key, each) for each in _decode(body) if each.key in wanted)


def write_node(put: Put, digits: str, tombstones: Collection[Tombstone]) -> int:
    """Writes a node with all that lies below it, and returns its checksum. The keys are distinct."""
    if len(tombstones) <= _LEAF_TOMBSTONES:
        return put(_name(digits), _encode(tombstones))
    children = [ABSENT] * len(DIGITS)
    for digit, group in _by_digit(len(digits), ((each.key, each) for each in tombstones)).items():
        children[digit] = write_node(put, digits + DIGITS[digit], group)
    return write_branch(put, digits, children)


def write_branch(put: Put, digits: str, children: Sequence[int]) -> int:
    return put(_name(digits), _BRANCH + _CHILDREN.pack(*children))


def _name(digits: str) -> str:
    return f"tombstones/{digits}" if digits else "tombstones"


def _by_digit(depth: int, items: Iterable[tuple[bytes, Item]]) -> dict[int, list[Item]]:
    """Groups items by one hex digit of their keys."""
    groups: defaultdict[int, list[Item]] = defaultdict(list)
    byte, shift = depth // 2, 0 if depth % 2 else 4
    for key, item in items:
        groups[key[byte] >> shift & 15].append(item)
    return groups


def _encode(tombstones: Iterable[Tombstone]) -> bytes:
    pieces = [_LEAF]
    for each in tombstones:
        history = each.history.encode()
        sequence = each.sequence is not None, each.sequence or 0
        access_sequence = each.access_sequence is not None, each.access_sequence or 0
        pieces += [_TOMBSTONE.pack(each.key, *sequence, *access_sequence, len(history)), history]
    return b"".join(pieces)


def _decode(leaf: bytes) -> Iterator[Tombstone]:
    at = len(_LEAF)
    while at < len(leaf):
        key, has_sequence, sequence, has_access_sequence, access_sequence, size = _TOMBSTONE.unpack_from(
            leaf, at
        )
        at += _TOMBSTONE.size + size
        yield Tombstone(
            key=key,
            sequence=sequence if has_sequence else None,
            access_sequence=access_sequence if has_access_sequence else None,
            history=leaf[at - size : at].decode(),
        )
