"""UTF-8 and Unicode for the text kernels: decoding, counting, properties and grapheme boundaries.

Positions are byte offsets. Callers pass valid UTF-8; anything else gives nonsense, but stays in bounds.
"""

from functools import cache
from pathlib import Path

import numpy as np

from ragward.kernels.arrays import Bytes, UInt16s
from ragward.kernels.intrinsics import LANES, bytes_between, popcount, shift_left, wide
from ragward.kernels.jit import helper

CODE_POINTS = 0x110000
TABLE_PATH = Path(__file__).with_name("characters.npy")  # run lengths and values, from scripts/

NEWLINE, SPACE = ord("\n"), ord(" ")

# A character's properties: its class in graphemes (UAX #29 of Unicode 18), its class in words, and flags.
GRAPHEME_CLASS = 0xF
CONTROL, EXTEND, JOINER, SPACING_MARK, PREPEND, REGIONAL, PICTOGRAPH, CONSONANT = range(1, 9)
JAMO_L, JAMO_V, SYLLABLE_LV, SYLLABLE_LVT, JAMO_T = range(9, 14)
WORD_CLASS = 0x70
LETTER, DIGIT, MARK, UNSPACED = 0x10, 0x20, 0x30, 0x40
BLANK = 0x80  # as str.isspace
FULL_STOP = 0x100
CLOSER = 0x200  # a bracket or quote that may follow a full stop
PAUSE = 0x400  # punctuation that separates words in a script without spaces
LINKER = 0x800
CONJUNCT_EXTEND = 0x1000
UNSTABLE = 0x2000  # normalising to NFC may change text that holds it
UPPER, LOWER = 0x4000, 0x8000


@cache
def character_table() -> UInt16s:
    """Returns the properties of every code point."""
    lengths, values = np.load(TABLE_PATH)
    table: UInt16s = np.repeat(values.astype(np.uint16), lengths)
    return table


@helper
def read(table: UInt16s, text: Bytes, at: int) -> tuple[int, int]:
    """Returns the properties of the character at `at`, and where the next one starts."""
    code, after = wide(text[at]), at + 1
    if code >= 0xC0:
        after = min(at + 2 + (code >= 0xE0) + (code >= 0xF0), len(text))
        # Four bytes are decoded without a loop, which keeps this small enough to be inlined.
        code = (code & 0x7F >> after - at) << 18 | (wide(text[min(at + 1, after - 1)]) & 0x3F) << 12
        code |= (wide(text[min(at + 2, after - 1)]) & 0x3F) << 6 | wide(text[after - 1]) & 0x3F
        code = min(code >> 6 * (at + 4 - after), CODE_POINTS - 1)
    return wide(table[code]), after


@helper
def previous(text: Bytes, at: int) -> int:
    """Returns where the character before `at` starts."""
    at -= 1
    while at > 0 and text[at] & 0xC0 == 0x80:
        at -= 1
    return at


@helper
def find_bytes(text: Bytes, at: int, stop: int, low: int, high: int) -> int:
    """Returns a bitmap whose bit i says that `low <= text[at + i] <= high`, for 64 bytes up to `stop`."""
    if at + LANES <= len(text):
        found = bytes_between(text, at, low, high)
        return found if stop - at >= LANES else found & ~shift_left(-1, stop - at)
    found, bit = 0, 1
    while at < stop and bit:  # with one exit LLVM would vectorise this, and then not inline the function
        found |= bit if low <= text[at] <= high else 0
        at, bit = at + 1, shift_left(bit, 1)
    return found


@helper
def find_uncommon(text: Bytes, at: int, stop: int) -> int:
    """Works like `find_bytes`, for the starts of characters other than ASCII and U+4000 to U+9FFF.

    That range is nearly all Han, and holds no blank, punctuation or mark.
    """
    return find_bytes(text, at, stop, 0xC0, 0xE3) | find_bytes(text, at, stop, 0xEA, 0xFF)


@helper
def count_bytes(text: Bytes, at: int, stop: int, low: int, high: int) -> int:
    count = 0
    while at + LANES <= stop:
        count += popcount(bytes_between(text, at, low, high))
        at += LANES
    return count + popcount(find_bytes(text, at, stop, low, high))


@helper
def advance(text: Bytes, at: int, stop: int, characters: int) -> int:
    """Returns the position `characters` after `at`, or `stop`."""
    while characters > 0 and at < stop:
        reach = min(at + characters, stop)
        characters = count_bytes(text, at, reach, 0x80, 0xBF)  # these bytes started no character
        at = reach
    while at < stop and text[at] & 0xC0 == 0x80:
        at += 1
    return at


@helper
def is_boundary(table: UInt16s, text: Bytes, start: int, at: int) -> bool:
    """Returns whether a grapheme starts at `at`, given that one starts at `start`. The text holds no CR."""
    if at <= start or text[at] | text[at - 1] < 0x80:
        return True
    after = read(table, text, at)[0] & GRAPHEME_CLASS
    at = previous(text, at)
    properties = read(table, text, at)[0]
    before = properties & GRAPHEME_CLASS
    if before == CONTROL or after == CONTROL:
        return True
    if EXTEND <= after <= SPACING_MARK or before == PREPEND:
        return False
    if before >= JAMO_L and after >= JAMO_L:
        if before == JAMO_L:
            return after == JAMO_T
        return after != JAMO_T and (after != JAMO_V or before > SYLLABLE_LV)

    # The remaining rules look back over a run: of flag halves, of a conjunct's marks, or of an emoji's.
    flag_halves = 0
    in_emoji = after == PICTOGRAPH and before == JOINER
    skip = in_emoji
    while True:
        kind = properties & GRAPHEME_CLASS
        if after == REGIONAL and kind == REGIONAL:
            flag_halves += 1
        elif after == CONSONANT and properties & (LINKER | CONJUNCT_EXTEND):
            if properties & LINKER:
                return False
        elif not (skip or (in_emoji and kind == EXTEND)):
            if in_emoji and kind == PICTOGRAPH:
                return False
            break
        if at <= start:
            break
        skip = False
        at = previous(text, at)
        properties = read(table, text, at)[0]
    return flag_halves & 1 == 0
