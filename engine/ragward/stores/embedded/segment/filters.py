"""Access pages: the access of 256 of a segment's documents, with a bitmap for each value.

A document without an access is deleted. Changing access rewrites a page in the catalog, never a segment.
Each document has two spans of the page's text: its attributes, which searches read, and its provenance
(history and origin). They are apart so that documents of different origins share their attributes.

An ACL is a document's principals and rules. A short one is written out in its attributes. A long one is read
back from the bitmaps, so the page holds each of its names once, however many documents have that name.

A page holds, in this order:

1. The header that `kernels/filtering.py` describes.
2. The sorted keys of the principals and of the terms of rules and metadata, and a 256-bit bitmap for each.
   A number or a time also has a key whose low half is its ordinal, so a range of values is a run of keys.
3. Each document's attributes, as a span of the text: its metadata, access sequence, fingerprint, rules and
   principals, NUL-separated. An empty span is a deleted document. Only a long ACL has a fingerprint; it has
   no principals there, and its rules have only empty lists.
4. The text, and in a large page some padding.
5. Each document's provenance, likewise.
6. The labels of the `TermTable`, which are the names in long ACLs, and then their size.
"""

import struct
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from ragward.kernels.filtering import PAGE_BITMAP_INTS, PAGE_DOCUMENTS, PAGE_KEY_INTS
from ragward.model.access import MAX_REQUIRED_LISTS, Access, Rules, decode_rules
from ragward.model.identity import key_of
from ragward.stores.embedded.segment.term_table import BITMAP_BYTES, PRINCIPAL, TERM, KeysAfter, TermTable
from ragward.stores.terms import RULED, list_term, metadata_term_groups, rule_markers, rule_term_groups

NO_RULES = -1  # in place of the number of required lists

_SHORT_ACL_CHARACTERS = 512
_PADDED_TO = 4096
_HEADER = struct.Struct(f"<qqq{BITMAP_BYTES}s")
_SPAN = struct.Struct("<II")
_FOOTER = struct.Struct("<I")
_BITS = [1 << slot for slot in range(PAGE_DOCUMENTS)]

_Acl = tuple[tuple[str, ...], str]  # principals and rules


class _Contents(NamedTuple):
    table: TermTable
    live: int  # a bit for each slot
    required_lists: int
    owners: list[Hashable]  # by slot; it is equal for slots that are known to have the same texts
    texts: dict[Hashable, tuple[bytes, bytes]]  # each owner's attributes and provenance

    def encode(self) -> bytes:
        """Returns the page. Equal texts are stored once."""
        spans, size = dict.fromkeys(chain.from_iterable(self.texts.values()), b""), 0
        for text in spans:
            spans[text] = _SPAN.pack(size, size := size + len(text))
        pairs = {owner: spans[first] + spans[second] for owner, (first, second) in self.texts.items()}
        by_slot = memoryview(b"".join(map(pairs.__getitem__, self.owners))).cast("Q")
        keys, bitmaps, labels = self.table
        live = self.live.to_bytes(BITMAP_BYTES, "little")
        header = _HEADER.pack(len(keys), len(self.owners), self.required_lists, live)
        front = [header, keys.T.tobytes(), bitmaps.tobytes(), by_slot[::2].tobytes(), *spans]
        back = [by_slot[1::2].tobytes(), labels, _FOOTER.pack(len(labels))]
        size = sum(map(len, front + back))
        # If a record keeps its size, SQLite writes only the parts of it that changed.
        padding = bytes(-size % _PADDED_TO if size > 16 * _PADDED_TO else 0)
        return b"".join([*front, padding, *back])


@dataclass(eq=False, slots=True)
class _Field:
    """An ACL or some metadata, as pages hold it."""

    text: str
    keys: list[bytes]
    required_lists: int = NO_RULES
    is_long: bool = False


class _Encoded(NamedTuple):
    acl: _Field
    metadata: _Field
    texts: tuple[bytes, bytes]
    access: Access  # kept so that no other object takes its id


class PageEncoder:
    """Remembers what it has worked out, so keep one for a commit and no longer."""

    def __init__(self) -> None:
        self._encoded: dict[
            int, _Encoded
        ] = {}  # by id: documents share their `Access`, which is slow to hash
        self._acls: dict[_Acl, _Field] = {}
        self._metadata: dict[str, _Field] = {}
        self._keys: dict[str, KeysAfter] = {}
        self._term_keys = self._keys_after(TERM)
        self._labels: dict[bytes, str] = {}  # of the keys of names

    def encode(self, accesses: Sequence[Access | None]) -> bytes:
        """Returns the page of these documents."""
        return self._contents(accesses).encode()

    def edit(self, page: "Page", accesses: Mapping[int, Access | None]) -> bytes:
        """Returns the page with other accesses in some slots. It decodes none of the rest."""
        old, new = page.contents(), self._contents(list(map(accesses.get, range(page.documents))))
        slots = sum(_BITS[slot] for slot in accesses)
        table = old.table.replacing(slots, new.table)
        markers = [RULED, *map(list_term, range(max(old.required_lists, new.required_lists)))]
        required_lists = NO_RULES + sum(table.has(self._term_keys[marker]) for marker in markers)
        owners = [new.owners[slot] if slot in accesses else owner for slot, owner in enumerate(old.owners)]
        known = old.texts | new.texts
        texts = {owner: known[owner] for owner in owners}
        return _Contents(table, old.live & ~slots | new.live, required_lists, owners, texts).encode()

    def _contents(self, accesses: Sequence[Access | None]) -> _Contents:
        owners: list[Any] = list(map(id, accesses))
        slots_by_owner: defaultdict[int, int] = defaultdict(int)
        for owner, bit in zip(owners, _BITS, strict=False):
            slots_by_owner[owner] |= bit
        deleted = slots_by_owner.pop(id(None), 0)
        texts: dict[Hashable, tuple[bytes, bytes]] = {id(None): (b"", b"")}
        slots_by_field: defaultdict[_Field, int] = defaultdict(int)
        for owner, slots in slots_by_owner.items():
            encoded = self._encoded.get(owner) or self._encode(cast(Access, accesses[slots.bit_length() - 1]))
            acl, metadata, texts[owner], _ = encoded
            slots_by_field[acl] |= slots
            slots_by_field[metadata] |= slots
        slots_by_key: defaultdict[bytes, int] = defaultdict(int)
        for field, slots in slots_by_field.items():
            for key in field.keys:
                slots_by_key[key] |= slots
        long = sum([slots for field, slots in slots_by_field.items() if field.is_long])
        labelled = slots_by_key.items() if long else ()
        labels = [self._labels.get(key, "") if long & slots else "" for key, slots in labelled]
        required_lists = max([field.required_lists for field in slots_by_field], default=NO_RULES)
        live = (1 << len(owners)) - 1 - deleted
        return _Contents(TermTable.of(slots_by_key, labels), live, required_lists, owners, texts)

    def _encode(self, access: Access) -> _Encoded:
        acl = self._acls.get((access.principals, access.rules)) or self._index_acl(
            access.principals, access.rules
        )
        metadata = self._metadata.get(access.metadata) or self._index_metadata(access.metadata)
        sequence = "" if access.sequence is None else access.sequence
        attributes, provenance = (
            f"{metadata.text}\0{sequence}\0{acl.text}",
            f"{access.history}\0{access.origin}",
        )
        encoded = _Encoded(acl, metadata, (attributes.encode(), provenance.encode()), access)
        return self._encoded.setdefault(id(access), encoded)

    def _index_acl(self, principals: tuple[str, ...], rules: str) -> _Field:
        field = self._acls[principals, rules] = _Field("\0".join(("", rules, *principals)), [])
        for start, names in _name_lists(principals, rules):
            field.keys += map(self._keys_after(start, self._labels).__getitem__, names)
        require, deny = decoded = decode_rules(rules)
        if require or deny:
            field.keys += map(self._term_keys.__getitem__, rule_markers(decoded))
            field.required_lists = len(require or ())
        if len(field.text) > _SHORT_ACL_CHARACTERS:
            empty_rules = Rules(require and ((),) * len(require), deny and ()).encode()
            field.text, field.is_long = f"{key_of(field.text).hex()}\0{empty_rules}", True
        return field

    def _index_metadata(self, metadata: str) -> _Field:
        field = self._metadata[metadata] = _Field(metadata, [])
        groups, ordinals = metadata_term_groups(metadata)
        for start, ends in groups:
            field.keys += map(self._keys_after(TERM + start).__getitem__, ends)
        for name, ordinal in ordinals:
            field.keys.append(self._term_keys[name][:8] + ordinal.to_bytes(8, "little", signed=True))
        return field

    def _keys_after(self, start: str, labels: dict[bytes, str] | None = None) -> KeysAfter:
        if start not in self._keys:
            self._keys[start] = KeysAfter(start, labels)
        return self._keys[start]


def _name_lists(principals: tuple[str, ...], rules: str) -> list[tuple[str, Sequence[str]]]:
    """Returns the principals, then `deny` and each list of `require`, each with the start of its labels."""
    groups = rule_term_groups(decode_rules(rules)) if rules else []
    return [(PRINCIPAL, principals), *[(TERM + start, names) for start, names in groups]]


def _long_acl(empty_rules: str, lists: list[tuple[str, ...]]) -> _Acl:
    """Puts an ACL together from its `_name_lists`."""
    require, deny = decode_rules(empty_rules)
    return lists[0], Rules(require and tuple(lists[2:]), None if deny is None else lists[1]).encode()


class Page:
    """A stored access page. Raises ValueError if `body` is not a page of that many documents."""

    __slots__ = (
        *("_body", "_labels", "_provenance_spans", "_spans", "_texts"),
        *("documents", "extent", "required_lists"),
    )

    def __init__(self, body: bytes, documents: int) -> None:
        self._body = body
        keys, self.documents, self.required_lists, _ = _HEADER.unpack_from(body.ljust(_HEADER.size))
        (labels,) = _FOOTER.unpack(body[-_FOOTER.size :].ljust(_FOOTER.size))
        self._spans = _HEADER.size + 8 * PAGE_KEY_INTS * keys
        self._texts = self._spans + self.documents * _SPAN.size
        self._labels = len(body) - _FOOTER.size - labels
        self._provenance_spans = self._labels - self.documents * _SPAN.size
        is_in_range = keys >= 0 and NO_RULES <= self.required_lists <= MAX_REQUIRED_LISTS
        if not is_in_range or self.documents != documents or self._texts > self._provenance_spans:
            raise ValueError("an access page is malformed")
        self.extent: tuple[int, int] = np.frombuffer(body, np.uint8).ctypes.data, len(body)

    def accesses(self, slots: Sequence[int] | None = None) -> list[Access | None]:
        """Returns the access in each slot, or None for a deleted document. What is equal is decoded once."""
        slots = range(self.documents) if slots is None else slots
        attributes, provenances = (
            memoryview(self._body)[start : start + self.documents * _SPAN.size].cast("Q")
            for start in (self._spans, self._provenance_spans)
        )
        spans = [(attributes[slot], provenances[slot]) for slot in slots]  # each span as one number
        slot_of = dict(zip(spans, slots, strict=True))
        texts = {pair: self._text(self._span(self._spans, slot)) for pair, slot in slot_of.items()}
        fields = {pair: text.decode().split("\0") for pair, text in texts.items() if text}
        long_acls = self._long_acls(
            {each[2]: (slot_of[pair], each[3]) for pair, each in fields.items() if each[2]}
        )
        decoded = {}
        for pair, (metadata, sequence, fingerprint, rules, *names) in fields.items():
            principals, rules = long_acls[fingerprint] if fingerprint else (tuple(names), rules)
            history, _, origin = (
                self._text(self._span(self._provenance_spans, slot_of[pair])).decode().partition("\0")
            )
            decoded[pair] = Access(
                principals=principals,
                metadata=metadata,
                sequence=int(sequence) if sequence else None,
                history=history,
                origin=origin,
                rules=rules,
            )
        return list(map(decoded.get, spans))

    def count_metadata(self, slots: Sequence[int]) -> list[tuple[str, int]]:
        """Returns the metadata in some live slots, each with a count. The same may come more than once."""
        spans = list(_SPAN.iter_unpack(self._body[self._spans : self._texts]))
        counts = Counter(map(spans.__getitem__, slots))
        return [(self._text(span).partition(b"\0")[0].decode(), count) for span, count in counts.items()]

    def live_documents(self) -> int:
        return self._live().bit_count()

    def live_slots(self) -> NDArray[np.bool_]:
        """Tells for each document whether it is live."""
        bitmap = np.frombuffer(self._live().to_bytes(BITMAP_BYTES, "little"), np.uint8)
        return np.unpackbits(bitmap, count=self.documents, bitorder="little").astype(bool)

    def contents(self) -> _Contents:
        attributes = _SPAN.iter_unpack(self._body[self._spans : self._texts])
        provenances = _SPAN.iter_unpack(self._body[self._provenance_spans : self._labels])
        owners: list[Any] = list(zip(attributes, provenances, strict=True))
        texts = {owner: (self._text(owner[0]), self._text(owner[1])) for owner in set(owners)}
        return _Contents(self._table(), self._live(), self.required_lists, owners, texts)

    def _long_acls(self, wanted: dict[str, tuple[int, str]]) -> dict[str, _Acl]:
        """Returns each fingerprint's ACL, given a slot that has it and its rules with empty lists."""
        if not wanted:
            return {}
        starts = {slot: [start for start, _ in _name_lists((), rules)] for slot, rules in wanted.values()}
        found = zip(wanted.items(), self._table().names(starts), strict=True)
        return {fingerprint: _long_acl(rules, lists) for (fingerprint, (_, rules)), lists in found}

    def _live(self) -> int:
        return int.from_bytes(_HEADER.unpack_from(self._body)[-1], "little")

    def _table(self) -> TermTable:
        numbers = np.frombuffer(self._body, "<i8", (self._spans - _HEADER.size) // 8, _HEADER.size)
        halves = 2 * len(numbers) // PAGE_KEY_INTS
        keys, bitmaps = numbers[:halves].reshape(2, -1).T, numbers[halves:].reshape(-1, PAGE_BITMAP_INTS)
        return TermTable(keys, bitmaps, self._body[self._labels : -_FOOTER.size])

    def _span(self, spans: int, slot: int) -> tuple[int, int]:
        return _SPAN.unpack_from(self._body, spans + slot * _SPAN.size)

    def _text(self, span: tuple[int, int]) -> bytes:
        return self._body[self._texts + span[0] : self._texts + span[1]]
