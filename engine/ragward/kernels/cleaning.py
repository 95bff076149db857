"""Finds the texts that need cleaning, and rewrites their line ends and control characters."""

from ragward.kernels.arrays import Bytes, BytesOut, Int64s, Int64sOut, UInt16s
from ragward.kernels.characters import NEWLINE, SPACE, UNSTABLE, find_bytes, read
from ragward.kernels.intrinsics import LANES, trailing_zeros, wide, without_lowest_bit
from ragward.kernels.jit import helper, kernel

NEEDS_REWRITING, NEEDS_NORMALISING = 1, 2

_TAB, _RETURN, _DELETE = 9, 13, 0x7F


@helper
def _starts_with_bom(text: Bytes, at: int, stop: int) -> bool:
    return bool(at + 3 <= stop and text[at] == 0xEF and text[at + 1] == 0xBB and text[at + 2] == 0xBF)


@kernel
def survey(table: UInt16s, text: Bytes, offsets: Int64s, needs: BytesOut) -> int:
    """Notes what each text needs, and returns what any of them does."""
    any_needs = 0
    for index in range(len(needs)):
        at, stop = offsets[index], offsets[index + 1]
        found = NEEDS_REWRITING if _starts_with_bom(text, at, stop) else 0
        while at < stop:
            plain = find_bytes(text, at, stop, SPACE, _DELETE - 1) | find_bytes(text, at, stop, _TAB, NEWLINE)
            suspects = find_bytes(text, at, stop, 0, 0xFF) & ~plain
            if suspects:
                # Continuation bytes say nothing, and U+4000 to U+9FFF are all stable.
                suspects &= ~(find_bytes(text, at, stop, 0x80, 0xBF) | find_bytes(text, at, stop, 0xE4, 0xE9))
            while suspects:
                lead = at + trailing_zeros(suspects)
                suspects = without_lowest_bit(suspects)
                if text[lead] <= _DELETE or (
                    text[lead] == 0xC2 and lead + 1 < stop and text[lead + 1] < 0xA0
                ):
                    found |= NEEDS_REWRITING
                elif read(table, text, lead)[0] & UNSTABLE:
                    found |= NEEDS_NORMALISING
            at += LANES
        needs[index] = found
        any_needs |= found
    return any_needs


@kernel
def rewrite(text: Bytes, offsets: Int64s, cleaned: BytesOut, cleaned_offsets: Int64sOut) -> None:
    """Drops leading BOMs, and turns line ends into LF and other controls into spaces. Nothing grows."""
    size = 0
    cleaned_offsets[0] = 0
    for index in range(len(offsets) - 1):
        at, stop = offsets[index], offsets[index + 1]
        while _starts_with_bom(text, at, stop):
            at += 3
        while at < stop:
            byte = wide(text[at])
            at += 1
            if byte < SPACE or byte == _DELETE:
                if byte == _RETURN:
                    if at < stop and text[at] == NEWLINE:
                        continue
                    byte = NEWLINE
                elif byte != NEWLINE and byte != _TAB:
                    byte = SPACE
            elif byte == 0xC2 and at < stop and text[at] < 0xA0:
                byte = SPACE
                at += 1
            cleaned[size] = byte
            size += 1
        cleaned_offsets[index + 1] = size
