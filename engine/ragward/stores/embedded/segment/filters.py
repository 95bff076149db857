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
4. The text.
5. Each document's provenance, likewise.
6. The labels of the `TermTable`, which are the names in long ACLs, and then their size.
"""

import struct
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ragward.kernels.filtering import PAGE_BITMAP_INTS, PAGE_DOCUMENTS, PAGE_KEY_INTS
from ragward.model.access import MAX_REQUIRED_LISTS, Access, Rules, decode_rules
from ragward.model.identity import key_of
from ragward.stores.embedded.segment.term_table import BITMAP_BYTES, PRINCIPAL, TERM, KeysAfter, TermTable
from ragward.stores.terms import RULED, list_term, metadata_term_groups, rule_markers, rule_term_groups

NO_RULES = -1  # in place of the number of required lists

_SHORT_ACL_CHARACTERS = 512
_HEADER = struct.Struct(f"<qqq{BITMAP_BYTES}s")
_SPAN = struct.Struct("<II")
_FOOTER = struct.Struct("<I")
_BITS = [1 << slot for slot in range(PAGE_DOCUMENTS)]

_Acl = tuple[tuple[str, ...], str]  # principals and rules


class _Contents(NamedTuple):
    table: TermTable
    live: int  # a bit for each slot
    required_lists: int
    attributes: list[bytes]  # by slot
    provenances: list[bytes]

    def encode(self) -> bytes:
        """Returns the page. Equal texts are stored once."""
        spans, size = dict.fromkeys(self.attributes + self.provenances, b""), 0
        for text in spans:
            spans[text] = _SPAN.pack(size, size := size + len(text))
        keys, bitmaps, labels = self.table
        live = self.live.to_bytes(BITMAP_BYTES, "little")
        return b"".join(
            [
                _HEADER.pack(len(keys), len(self.attributes), self.required_lists, live),
                keys.T.tobytes(),
                bitmaps.data,
                *map(spans.__getitem__, self.attributes),
                *spans,
                *map(spans.__getitem__, self.provenances),
                labels,
                _FOOTER.pack(len(labels)),
            ]
        )


class PageEncoder:
    """Remembers the keys that it has worked out, so keep one for a commit and no longer."""

    def __init__(self) -> None:
        self._keys: dict[str, KeysAfter] = {}
        self._metadata_keys: dict[str, list[bytes]] = {}

    def encode(self, accesses: Sequence[Access | None]) -> bytes:
        """Returns the page of these documents."""
        return self._contents(accesses).encode()

    def edit(self, page: "Page", accesses: Mapping[int, Access | None]) -> bytes:
        """Returns the page with other accesses in some slots. It decodes none of the rest."""
        old, new = page.contents(), self._contents(list(map(accesses.get, range(page.documents))))
        slots = sum(_BITS[slot] for slot in accesses)
        for slot in accesses:
            old.attributes[slot], old.provenances[slot] = new.attributes[slot], new.provenances[slot]
        table = old.table.replacing(slots, new.table)
        markers = [RULED, *map(list_term, range(max(old.required_lists, new.required_lists)))]
        required_lists = NO_RULES + sum(table.has(self._keys_after(TERM)[marker]) for marker in markers)
        return old._replace(
            table=table, live=old.live & ~slots | new.live, required_lists=required_lists
        ).encode()

    def _contents(self, accesses: Sequence[Access | None]) -> _Contents:
        # Documents share their `Access` objects, and an id is cheaper to hash than what it stands for.
        ids = list(map(id, accesses))
        slots_by_id = dict.fromkeys(ids, 0)
        for each, bit in zip(ids, _BITS, strict=False):
            slots_by_id[each] |= bit
        slots_by_acl: defaultdict[_Acl, int] = defaultdict(int)
        slots_by_metadata: defaultdict[str, int] = defaultdict(int)
        acl_texts: dict[_Acl, str] = {}
        attributes, provenances = {id(None): b""}, {id(None): b""}
        for each, slots in slots_by_id.items():
            if access := accesses[slots.bit_length() - 1]:
                slots_by_acl[acl := (access.principals, access.rules)] |= slots
                slots_by_metadata[access.metadata] |= slots
                text = acl_texts.get(acl) or acl_texts.setdefault(acl, _acl_text(*acl))
                sequence = "" if access.sequence is None else access.sequence
                attributes[each] = f"{access.metadata}\0{sequence}\0{text}".encode()
                provenances[each] = f"{access.history}\0{access.origin}".encode()

        slots_by_key: defaultdict[bytes, int] = defaultdict(int)
        for metadata, slots in slots_by_metadata.items():
            for key in self._keys_of_metadata(metadata):
                slots_by_key[key] |= slots
        required_lists, labels = self._add_acls(slots_by_acl, acl_texts, slots_by_key)
        return _Contents(
            TermTable.of(slots_by_key, labels),
            sum(slots_by_metadata.values()),
            required_lists,
            list(map(attributes.__getitem__, ids)),
            list(map(provenances.__getitem__, ids)),
        )

    def _add_acls(
        self, acls: dict[_Acl, int], texts: dict[_Acl, str], slots_by_key: defaultdict[bytes, int]
    ) -> tuple[int, dict[bytes, str]]:
        """Adds the keys of ACLs. Returns the most lists that one requires, and the labels of long ones."""
        required_lists = NO_RULES
        groups: dict[tuple[str, bool], defaultdict[str, int]] = {}
        for acl, slots in acls.items():
            if acl[1] and any(rules := decode_rules(acl[1])):
                required_lists = max(required_lists, len(rules.require or ()))
                for marker in rule_markers(rules):
                    slots_by_key[self._keys_after(TERM)[marker]] |= slots
            is_long = not texts[acl].startswith("\0")
            for start, names in _name_lists(*acl):
                slots_by_name = groups.get((start, is_long)) or groups.setdefault(
                    (start, is_long), defaultdict(int)
                )
                for name in names:
                    slots_by_name[name] |= slots
        labels = {}
        for (start, is_long), slots_by_name in groups.items():
            keys = self._keys_after(start)
            for name, slots in slots_by_name.items():
                slots_by_key[key := keys[name]] |= slots
                if is_long:
                    labels[key] = start + name
        return required_lists, labels

    def _keys_of_metadata(self, metadata: str) -> list[bytes]:
        if (keys := self._metadata_keys.get(metadata)) is None:
            keys = self._metadata_keys[metadata] = []
            groups, ordinals = metadata_term_groups(metadata)
            for start, ends in groups:
                keys += map(self._keys_after(TERM + start).__getitem__, ends)
            for name, ordinal in ordinals:
                keys.append(self._keys_after(TERM)[name][:8] + ordinal.to_bytes(8, "little", signed=True))
        return keys

    def _keys_after(self, start: str) -> KeysAfter:
        if start not in self._keys:
            self._keys[start] = KeysAfter(start)
        return self._keys[start]


def _name_lists(principals: tuple[str, ...], rules: str) -> list[tuple[str, Sequence[str]]]:
    """Returns the principals, then `deny` and each list of `require`, each with the start of its labels."""
    groups = rule_term_groups(decode_rules(rules)) if rules else []
    return [(PRINCIPAL, principals), *[(TERM + start, names) for start, names in groups]]


def _acl_text(principals: tuple[str, ...], rules: str) -> str:
    text = "\0".join(("", rules, *principals))
    if len(text) <= _SHORT_ACL_CHARACTERS:
        return text
    require, deny = decode_rules(rules)
    return f"{key_of(text).hex()}\0{Rules(require and ((),) * len(require), deny and ()).encode()}"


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
        spans = [(self._span(self._spans, slot), self._span(self._provenance_spans, slot)) for slot in slots]
        slot_of = dict(zip(spans, slots, strict=True))
        fields = {pair: text.decode().split("\0") for pair in slot_of if (text := self._text(pair[0]))}
        long_acls = self._long_acls(
            {each[2]: (slot_of[pair], each[3]) for pair, each in fields.items() if each[2]}
        )
        decoded = {}
        for pair, (metadata, sequence, fingerprint, rules, *names) in fields.items():
            principals, rules = long_acls[fingerprint] if fingerprint else (tuple(names), rules)
            history, _, origin = self._text(pair[1]).decode().partition("\0")
            decoded[pair] = Access(
                principals=principals,
                metadata=metadata,
                sequence=int(sequence) if sequence else None,
                history=history,
                origin=origin,
                rules=rules,
            )
        return list(map(decoded.get, spans))

    def live_documents(self) -> int:
        return self._live().bit_count()

    def contents(self) -> _Contents:
        return _Contents(
            self._table(),
            self._live(),
            self.required_lists,
            self._all_texts(self._body[self._spans : self._texts]),
            self._all_texts(self._body[self._provenance_spans : self._labels]),
        )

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

    def _all_texts(self, table: bytes) -> list[bytes]:
        spans = list(_SPAN.iter_unpack(table))
        texts = {span: self._text(span) for span in set(spans)}
        return list(map(texts.__getitem__, spans))
