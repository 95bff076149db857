"""Access pages: the access of 256 of a segment's documents, with a bitmap for each value.

A document without an access is deleted. Changing access rewrites a page in the catalog, never a segment.
Each document has two spans of the page's text: its attributes, which searches read, and its provenance
(history and origin). They are apart so that documents of different origins share their attributes.

A page holds, in this order:

1. The header that `kernels/filtering.py` describes.
2. The sorted keys of the principals and of the terms of rules and metadata, and a 256-bit bitmap for each.
   A number or a time also has a key whose low half is its ordinal, so a range of values is a run of keys.
3. Each document's attributes, as a span of the text: its metadata, access sequence, rules and principals,
   NUL-separated. An empty span is a deleted document.
4. The text.
5. Each document's provenance, likewise. An empty span means that history and origin are both empty.
"""

import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial

import numpy as np

from ragward.kernels.filtering import PAGE_DOCUMENTS
from ragward.model.access import MAX_REQUIRED_LISTS, Access, decode_rules
from ragward.model.identity import key_of
from ragward.stores.terms import rule_terms, terms_and_ordinals

NO_RULES = -1  # in place of the number of required lists

_BITMAP_BYTES = PAGE_DOCUMENTS // 8
_HEADER = struct.Struct(f"<qqq{_BITMAP_BYTES}s")
_KEY = struct.Struct("<qq")
_SPAN = struct.Struct("<II")

Key = tuple[int, int]
_Attributes = tuple[tuple[str, ...], str, int | None, str]  # principals, metadata, access sequence and rules


def principal_keys(principals: Iterable[str]) -> list[Key]:
    return [_KEY.unpack(key_of("p" + principal)) for principal in principals]


def term_keys(terms: Iterable[str]) -> list[Key]:
    return list(map(term_key, terms))


def term_key(term: str) -> Key:
    return _KEY.unpack(key_of("m" + term))


def _metadata_keys(key_of_term: Callable[[str], Key], metadata: str) -> list[Key]:
    terms, ordinals = terms_and_ordinals(metadata)
    keys = list(map(key_of_term, terms))
    for name, ordinal in ordinals:
        keys.append((key_of_term(name)[0], ordinal))
    return keys


class PageEncoder:
    """Remembers the keys that it has worked out, so keep one for a commit and no longer."""

    def __init__(self) -> None:
        self._principal_keys = cache(principal_keys)
        self._metadata_keys = cache(partial(_metadata_keys, cache(term_key)))
        self._rule_keys = cache(lambda rules: term_keys(rule_terms(decode_rules(rules))))

    def encode(self, accesses: Sequence[Access | None]) -> bytes:
        """Returns the page of these documents. Equal texts are stored once."""
        by_slot = [
            access and (access.principals, access.metadata, access.sequence, access.rules)
            for access in accesses
        ]
        slots_of: defaultdict[_Attributes | None, int] = defaultdict(int)
        for slot, attributes in enumerate(by_slot):
            slots_of[attributes] |= 1 << slot
        bitmaps: defaultdict[Key, int] = defaultdict(int)
        texts: dict[object, bytes] = {None: b""}
        live, lists = 0, NO_RULES
        for attributes, slots in slots_of.items():
            if attributes:
                principals, metadata, sequence, rules = attributes
                live |= slots
                if rules and (rule_keys := self._rule_keys(rules)):
                    lists = max(lists, len(decode_rules(rules).require or ()))
                    for key in rule_keys:
                        bitmaps[key] |= slots
                for key in self._principal_keys(principals) + self._metadata_keys(metadata):
                    bitmaps[key] |= slots
                number = "" if sequence is None else str(sequence)
                texts[attributes] = "\0".join((metadata, number, rules, *principals)).encode()
        provenances = [access and f"{access.history}\0{access.origin}" for access in accesses]
        texts.update((text, text.encode()) for text in dict.fromkeys(provenances) if text)
        spans, size = {}, 0
        for owner, text in texts.items():
            spans[owner] = _SPAN.pack(size, size := size + len(text))
        keys = sorted(bitmaps)
        return b"".join(
            [
                _HEADER.pack(len(keys), len(accesses), lists, live.to_bytes(_BITMAP_BYTES, "little")),
                np.array(keys, "<i8").T.tobytes(),
                *(bitmaps[key].to_bytes(_BITMAP_BYTES, "little") for key in keys),
                *map(spans.__getitem__, by_slot),
                *texts.values(),
                *map(spans.__getitem__, provenances),
            ]
        )


class Page:
    """A stored access page. Raises ValueError if `body` is not a page of that many documents."""

    __slots__ = ("_body", "_provenance_spans", "_spans", "_texts", "documents", "extent", "required_lists")

    def __init__(self, body: bytes, documents: int) -> None:
        self._body = body
        terms, self.documents, self.required_lists, _ = _HEADER.unpack_from(body.ljust(_HEADER.size))
        self._spans = _HEADER.size + terms * (_KEY.size + _BITMAP_BYTES)
        self._texts = self._spans + self.documents * _SPAN.size
        self._provenance_spans = len(body) - self.documents * _SPAN.size
        is_in_range = terms >= 0 and NO_RULES <= self.required_lists <= MAX_REQUIRED_LISTS
        if not is_in_range or self.documents != documents or self._texts > self._provenance_spans:
            raise ValueError("an access page is malformed")
        self.extent: tuple[int, int] = np.frombuffer(body, np.uint8).ctypes.data, len(body)

    def access(self, slot: int) -> Access | None:
        """Returns a document's access, or None if the document is deleted."""
        if not (attributes := self._text(self._spans, slot)):
            return None
        metadata, sequence, rules, *principals = attributes.split("\0")
        history, _, origin = self._text(self._provenance_spans, slot).partition("\0")
        return Access(
            principals=tuple(principals),
            metadata=metadata,
            sequence=int(sequence) if sequence else None,
            history=history,
            origin=origin,
            rules=rules,
        )

    def accesses(self) -> list[Access | None]:
        """Returns every document's access. Documents with the same spans are decoded once."""
        attributes = _SPAN.iter_unpack(self._body[self._spans : self._texts])
        spans = list(zip(attributes, _SPAN.iter_unpack(self._body[self._provenance_spans :]), strict=True))
        slots = {pair: slot for slot, pair in enumerate(spans)}
        decoded = {pair: self.access(slot) for pair, slot in slots.items()}
        return [decoded[pair] for pair in spans]

    def live_documents(self) -> int:
        spans = np.frombuffer(self._body, "<u4", 2 * self.documents, self._spans)
        return int(np.count_nonzero(spans[::2] != spans[1::2]))

    def _text(self, spans: int, slot: int) -> str:
        start, stop = _SPAN.unpack_from(self._body, spans + slot * _SPAN.size)
        return self._body[self._texts + start : self._texts + stop].decode()
