"""Writes the `<passage>` elements of a context: escaped, without repeated text, and within a budget.

A helper that takes `out` and `at` writes there, and returns where it stopped. Limits count characters.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ragward.kernels.arrays import Bytes, BytesOut
from ragward.kernels.characters import advance, count_bytes, find_bytes
from ragward.kernels.intrinsics import copy_bytes, trailing_zeros, wide
from ragward.kernels.jit import brief_kernel, helper
from ragward.kernels.structs import array_of, struct


def literal(text: str) -> Bytes:
    """Returns a string in the form that `put` writes."""
    return np.frombuffer(text.encode(), np.uint8)


_NO_LIMIT = 2**62
_AMPERSAND, _LESS, _GREATER, _QUOTE, _APOSTROPHE, _NEWLINE, _SEMICOLON = b"&<>\"'\n;"
_ESCAPES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&#39;", "\n": "&#10;"}
_ENTITY_ROOM = 6
_ENTITIES = literal("".join(_ESCAPES.get(chr(byte), "").ljust(_ENTITY_ROOM) for byte in range(_GREATER + 1)))
_ENTITY_SIZES = np.array([len(_ESCAPES.get(chr(byte), "")) for byte in range(_GREATER + 1)])
# Those of `str.isspace`, each as its UTF-8 read as a big-endian number.
_SPACES = np.array([int.from_bytes(chr(code).encode()) for code in range(0x3001) if chr(code).isspace()])

_OPENING, _OPENED, _CLOSING = literal('<passage number="'), literal('">\n'), literal("\n</passage>\n")
_REF, _COLLECTION, _CITATION = literal('" ref="'), literal('" collection="'), literal('" citation="')
_TITLE, _SECTION = literal('" title="'), literal('" section="')
_CUT, _GAP = literal("…"), literal(" … ")


@struct
class Range(NamedTuple):
    """Some bytes of an array."""

    start: int
    stop: int


@struct
class Excerpt(NamedTuple):
    """What `pack_excerpts` shows of one hit. An empty range is left out, but for the citation."""

    # In the array `data`:
    document: Range  # the same bytes for the same document
    title: Range
    table_header: Range
    text: Range
    # In the array `labels`:
    citation: Range
    section: Range
    ref: Range
    collection: Range
    # Where the text lies in its document, in characters:
    start: int
    end: int
    previous: int  # for `pack_excerpts` to fill in: the latest earlier excerpt of the document, or -1


Excerpts = Annotated[NDArray[Any], array_of(Excerpt, writable=True)]


def packed_size(excerpts: int, field_bytes: int) -> int:
    """Returns the most that `pack_excerpts` can write. At worst a byte becomes an entity and a gap."""
    return 10 * field_bytes + 256 * excerpts


@helper
def put(text: Bytes, out: BytesOut, at: int) -> int:
    copy_bytes(out, at, text, 0, len(text))
    return at + len(text)


@helper
def put_number(number: int, out: BytesOut, at: int) -> int:
    """Writes a number that is not negative, in at most 19 digits."""
    stop, rest = at + 1, number
    while rest >= 10:
        stop, rest = stop + 1, rest // 10
    for digit in range(stop - 1, at - 1, -1):
        out[digit], number = 0x30 + number % 10, number // 10
    return stop


@helper
def _characters(text: Bytes, start: int, stop: int) -> int:
    return stop - start - count_bytes(text, start, stop, 0x80, 0xBF)


@helper
def _is_at(text: Bytes, start: int, stop: int, at: int) -> bool:
    """Returns whether a range of the text also stands at `at`. Ids mostly differ near their end."""
    while stop > start and text[stop - 1] == text[at + stop - 1 - start]:
        stop -= 1
    return stop == start


@helper
def _escape(text: Bytes, start: int, stop: int, is_attribute: bool, out: BytesOut, at: int) -> int:
    while start < stop:
        special = find_bytes(text, start, stop, _AMPERSAND, _AMPERSAND)
        special |= find_bytes(text, start, stop, _LESS, _LESS)
        special |= find_bytes(text, start, stop, _GREATER, _GREATER)
        if is_attribute:
            for byte in (_QUOTE, _APOSTROPHE, _NEWLINE):
                special |= find_bytes(text, start, stop, byte, byte)
        plain = min(trailing_zeros(special), stop - start)
        copy_bytes(out, at, text, start, plain)
        start, at = start + plain, at + plain
        if special:
            copy_bytes(out, at, _ENTITIES, _ENTITY_ROOM * wide(text[start]), _ENTITY_ROOM)
            start, at = start + 1, at + _ENTITY_SIZES[text[start]]
    return at


@helper
def _clip(limit: int, out: BytesOut, start: int, stop: int) -> int:
    """Shortens escaped text to `limit`, with a mark and never inside an entity. Returns where it stops."""
    if stop - start <= limit or _characters(out, start, stop) <= limit:
        return stop
    stop = advance(out, start, stop, limit - 1)
    for at in range(stop - 1, max(stop - _ENTITY_ROOM, start - 1), -1):
        if out[at] == _SEMICOLON:
            break
        if out[at] == _AMPERSAND:
            stop = at
    return put(_CUT, out, stop) if stop > start else start


@helper
def _attribute(name: Bytes, text: Bytes, value: Range, limit: int, out: BytesOut, at: int) -> int:
    """Ends the attribute before, and writes this one without its closing quote; or nothing if it is empty."""
    start = put(name, out, at)
    stop = _clip(limit, out, start, _escape(text, value.start, value.stop, True, out, start))
    return stop if stop > start else at


@helper
def _is_space(text: Bytes, start: int, stop: int) -> bool:
    """Returns whether the one character in a range is white space."""
    character, is_space = 0, False
    for at in range(start, stop):
        character = character << 8 | wide(text[at])
    for index in range(len(_SPACES)):
        is_space |= _SPACES[index] == character
    return is_space


@helper
def _stripped(text: Bytes, start: int, stop: int) -> tuple[int, int]:
    """Returns a range without the white space at its ends."""
    for before in range(stop - 1, start - 1, -1):
        if text[before] & 0xC0 != 0x80:
            if not _is_space(text, before, stop):
                break
            stop = before
    for after in range(start + 1, stop):
        if text[after] & 0xC0 != 0x80:
            if not _is_space(text, start, after):
                break
            start = after
    return start, stop


@helper
def _unseen_text(data: Bytes, excerpts: Excerpts, index: int, out: BytesOut, at: int) -> int:
    """Writes the pieces of an excerpt's text that no earlier excerpt of its document covers."""
    excerpt, first = excerpts[index], at
    start, stop, position = excerpt.text.start, excerpt.text.stop, excerpt.start
    if excerpt.previous < 0:
        return _escape(data, start, stop, False, out, at)
    while start < stop:
        seen_until, unseen_until, other = position, position + stop - start, excerpt.previous
        while other >= 0:
            if excerpts[other].start <= position:
                seen_until = max(seen_until, excerpts[other].end)
            else:
                unseen_until = min(unseen_until, excerpts[other].start)
            other = excerpts[other].previous
        until = seen_until if seen_until > position else unseen_until
        after = advance(data, start, stop, min(until - position, stop - start))  # a span may be forged
        if seen_until == position:
            piece_start, piece_stop = _stripped(data, start, after)
            if piece_start < piece_stop:
                at = _escape(
                    data, piece_start, piece_stop, False, out, put(_GAP, out, at) if at > first else at
                )
        start, position = after, until
    return at


@helper
def _element(
    data: Bytes, labels: Bytes, excerpts: Excerpts, index: int, number: int, room: int, out: BytesOut, at: int
) -> int:
    """Writes as much of an element as fits, or nothing if none of its text does. Long labels give way."""
    excerpt, start = excerpts[index], at
    at = put_number(number, out, put(_OPENING, out, at))
    at = _attribute(_REF, labels, excerpt.ref, _NO_LIMIT, out, at)
    at = _attribute(_COLLECTION, labels, excerpt.collection, _NO_LIMIT, out, at)
    at = max(_attribute(_CITATION, labels, excerpt.citation, room // 3, out, at), at + len(_CITATION))
    at = _attribute(_TITLE, data, excerpt.title, room // 6, out, at)
    at = _attribute(_SECTION, labels, excerpt.section, room // 6, out, at)
    header = put(_OPENED, out, at)
    text = _escape(data, excerpt.table_header.start, excerpt.table_header.stop, False, out, header)
    if text > header:
        out[text] = _NEWLINE
        text += 1
    at = _unseen_text(data, excerpts, index, out, text)
    if text > header:
        is_dropped = _characters(out, header, text) > room // 6
        for place in range(text, at - (text - header) + 1):
            is_dropped |= _is_at(out, header, text, place)
        if is_dropped:
            text, at = header, _unseen_text(data, excerpts, index, out, header)
    at = _clip(room - _characters(out, start, text) - len(_CLOSING), out, text, at)
    return put(_CLOSING, out, at) if at > text else start


@brief_kernel
def pack_excerpts(
    data: Bytes, labels: Bytes, excerpts: Excerpts, first: int, room: int, out: BytesOut
) -> int:
    """Writes an element for each excerpt, numbered from `first`, in at most `room` characters.

    `out` has `packed_size` bytes. Returns how many were written, or `~size` if something was cut to fit.
    """
    at = 0
    for index in range(len(excerpts)):
        start, stop, previous = excerpts[index].document.start, excerpts[index].document.stop, index - 1
        while previous >= 0:
            other = excerpts[previous].document
            if other.stop - other.start == stop - start and _is_at(data, start, stop, other.start):
                break
            previous -= 1
        excerpts[index].previous = previous
        end = _element(data, labels, excerpts, index, first + index, _NO_LIMIT, out, at)
        size = _characters(out, at, end)
        if size > room:
            return ~_element(data, labels, excerpts, index, first + index, room, out, at)
        at, room = end, room - size
    return at
