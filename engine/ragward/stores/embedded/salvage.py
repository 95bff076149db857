"""Reads the rows of a damaged SQLite file, page by page.

SQLite reaches a row only through the pages above it, so one lost page can hide them all. This module needs
only the pages that hold the row. It follows https://www.sqlite.org/fileformat2.html.
"""

import struct
from collections.abc import Iterator
from contextlib import suppress

PAGE_BYTES = 4096

_TABLE_LEAF = 13
_MAX_LOCAL = PAGE_BYTES - 35  # a longer row continues on overflow pages
_MIN_LOCAL = (PAGE_BYTES - 12) * 32 // 255 - 23
_INTEGER_BYTES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8}  # by serial type
_FIRST_BLOB_TYPE = 12


def salvage_rows(image: bytes) -> Iterator[tuple[str, int, bytes]]:
    """Yields each row of text, integer and blob that it can parse, from any table. Check what it yields."""
    for start in range(PAGE_BYTES, len(image) - PAGE_BYTES + 1, PAGE_BYTES):
        page = image[start : start + PAGE_BYTES]
        kind, _, cells = struct.unpack_from(">BHH", page)
        if kind == _TABLE_LEAF and 8 + 2 * cells <= PAGE_BYTES:
            for offset in struct.unpack_from(f">{cells}H", page, 8):
                with suppress(LookupError, ValueError):
                    yield _row(_payload(image, page, offset))


def _payload(image: bytes, page: bytes, offset: int) -> bytes:
    size, offset = _varint(page, offset)
    _, offset = _varint(page, offset)  # the row id
    if size <= _MAX_LOCAL:
        return page[offset : offset + size]
    if size > len(image):
        raise ValueError("a row is longer than the file")
    local = _MIN_LOCAL + (size - _MIN_LOCAL) % (PAGE_BYTES - 4)
    local = local if local <= _MAX_LOCAL else _MIN_LOCAL
    pieces, link = [page[offset : offset + local]], page[offset + local : offset + local + 4]
    for _ in range(local, size, PAGE_BYTES - 4):
        start = (int.from_bytes(link) - 1) * PAGE_BYTES
        link = image[start : start + 4]
        pieces.append(image[start + 4 : start + PAGE_BYTES])
    return b"".join(pieces)[:size]


def _row(payload: bytes) -> tuple[str, int, bytes]:
    key_start, offset = _varint(payload, 0)
    key_type, offset = _varint(payload, offset)
    integer_type, _ = _varint(payload, offset)
    key_stop = key_start + (key_type - _FIRST_BLOB_TYPE) // 2
    integer_stop = key_stop + _INTEGER_BYTES[integer_type]
    integer = int.from_bytes(payload[key_stop:integer_stop], signed=True)
    return payload[key_start:key_stop].decode(), integer, payload[integer_stop:]


def _varint(data: bytes, offset: int) -> tuple[int, int]:
    """Returns the number at `offset`, and the offset after it."""
    number = 0
    for at in range(offset, offset + 8):
        number = number << 7 | data[at] & 0x7F
        if data[at] < 0x80:
            return number, at + 1
    return number << 8 | data[offset + 8], offset + 9
