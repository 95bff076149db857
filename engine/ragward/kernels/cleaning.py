"""Finds the texts that need cleaning, and rewrites their line ends and control characters."""

from ragward.kernels.arrays import Bytes, BytesOut, Int64s, Int64sOut, UInt16s
from ragward.kernels.characters import NEWLINE, SPACE, UNSTABLE, find_bytes, find_uncommon, read
from ragward.kernels.intrinsics import LANES, bytes_between, copy_bytes, trailing_zeros, without_lowest_bit
from ragward.kernels.jit import helper, kernel

NEEDS_REWRITING, NEEDS_NORMALISING = 1, 2

_TAB, _RETURN, _DELETE = 9, 13, 0x7F
_LATIN_1 = 0xC2  # the first byte of U+0080 to U+00BF


@helper
def _starts_with_bom(text: Bytes, at: int, stop: int) -> bool:
    return bool(at + 3 <= stop and text[at] == 0xEF and text[at + 1] == 0xBB and text[at + 2] == 0xBF)


@helper
def _find_controls(text: Bytes, at: int, stop: int) -> int:
    """Works like `find_bytes`, for the ASCII controls other than tab and LF."""
    controls = find_bytes(text, at, stop, 0, SPACE - 1) & ~find_bytes(text, at, stop, _TAB, NEWLINE)
    return controls | find_bytes(text, at, stop, _DELETE, _DELETE)


@helper
def _is_high_control(text: Bytes, at: int, stop: int) -> bool:
    return bool(text[at] == _LATIN_1 and at + 1 < stop and text[at + 1] < 0xA0)


@kernel
def survey(table: UInt16s, text: Bytes, offsets: Int64s, needs: BytesOut) -> int:
    """Sets each text's NEEDS_ flags in `needs`, and returns the union of them all."""
    any_needs = 0
    for index in range(len(needs)):
        at, stop = offsets[index], offsets[index + 1]
        found = NEEDS_REWRITING if _starts_with_bom(text, at, stop) else 0
        while at < stop:
            while at + LANES < stop and (
                bytes_between(text, at, SPACE, _DELETE - 1) | bytes_between(text, at, _TAB, NEWLINE) == -1
            ):
                at += LANES
            if _find_controls(text, at, stop):
                found |= NEEDS_REWRITING
            suspects = find_uncommon(text, at, stop)
            while suspects:
                lead = at + trailing_zeros(suspects)
                suspects = without_lowest_bit(suspects)
                if _is_high_control(text, lead, stop):
                    found |= NEEDS_REWRITING
                elif read(table, text, lead)[0] & UNSTABLE:
                    found |= NEEDS_NORMALISING
            at += LANES
        needs[index] = found
        any_needs |= found
    return any_needs


@kernel
def rewrite(
    text: Bytes, starts: Int64s, stops: Int64s, cleaned: BytesOut, cleaned_offsets: Int64sOut
) -> None:
    """Drops leading BOMs, and turns line ends into LF and other controls into spaces. Nothing grows."""
    size = 0
    cleaned_offsets[0] = 0
    for index in range(len(starts)):
        at, stop = starts[index], stops[index]
        while _starts_with_bom(text, at, stop):
            at += 3
        copied = at
        while at < stop:
            suspects = _find_controls(text, at, stop) | find_bytes(text, at, stop, _LATIN_1, _LATIN_1)
            while suspects:
                lead = at + trailing_zeros(suspects)
                suspects = without_lowest_bit(suspects)
                is_high = _is_high_control(text, lead, stop)
                if is_high or text[lead] != _LATIN_1:
                    copy_bytes(cleaned, size, text, copied, lead - copied)
                    size += lead - copied
                    copied = lead + 1 + is_high
                    cleaned[size] = NEWLINE if text[lead] == _RETURN else SPACE
                    size += not (text[lead] == _RETURN and copied < stop and text[copied] == NEWLINE)
            at += LANES
        copy_bytes(cleaned, size, text, copied, stop - copied)
        size += stop - copied
        cleaned_offsets[index + 1] = size


@kernel
def move_to_stable(table: UInt16s, text: Bytes, cuts: Int64sOut) -> None:
    """Moves ascending positions forward to where the text on either side can be normalised alone."""
    at = 0
    for index in range(len(cuts)):
        at = max(at, cuts[index])
        while at < len(text) and (text[at] & 0xC0 == 0x80 or read(table, text, at)[0] & UNSTABLE):
            at += 1
        cuts[index] = at
