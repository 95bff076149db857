"""Finds the ends and the indentation of lines. Positions are byte offsets."""

from ragward.kernels.arrays import Bytes
from ragward.kernels.characters import NEWLINE, SPACE, find_bytes
from ragward.kernels.intrinsics import LANES, leading_zeros, trailing_zeros
from ragward.kernels.jit import inlined_helper

TAB = ord("\t")


@inlined_helper
def find_byte(text: Bytes, at: int, stop: int, byte: int) -> int:
    """Returns the first position of the byte from `at` on, or `stop`."""
    while at < stop:
        found = find_bytes(text, at, stop, byte, byte)
        if found:
            return at + trailing_zeros(found)
        at += LANES
    return stop


@inlined_helper
def line_end(text: Bytes, at: int, stop: int) -> int:
    return find_byte(text, at, stop, NEWLINE)


@inlined_helper
def line_start(text: Bytes, start: int, at: int) -> int:
    """Returns where the line that holds `at` starts, or `start` if that is later."""
    while at > start:
        window = max(at - LANES, start)
        found = find_bytes(text, window, at, NEWLINE, NEWLINE)
        if found:
            return window + LANES - leading_zeros(found)
        at = window
    return at


@inlined_helper
def skip_run(text: Bytes, at: int, stop: int, byte: int) -> int:
    step = LANES
    while step == LANES and at < stop:
        step = trailing_zeros(~find_bytes(text, at, stop, byte, byte))
        at += step
    return at


@inlined_helper
def skip_indent(text: Bytes, at: int, stop: int) -> int:
    while at < stop and (text[at] == SPACE or text[at] == TAB):
        at += 1
    return at


@inlined_helper
def skip_space(text: Bytes, at: int, stop: int) -> int:
    """Skips ASCII white space, line ends included."""
    while at < stop and text[at] <= SPACE:
        at += 1
    return at


@inlined_helper
def trim_space(text: Bytes, start: int, end: int) -> int:
    while end > start and text[end - 1] <= SPACE:
        end -= 1
    return end


@inlined_helper
def follows_blank_line(text: Bytes, start: int, line: int) -> bool:
    """Returns whether the line that starts at `line` is the first, or the one above it is blank."""
    at = line - 1
    while at > start and (text[at - 1] == SPACE or text[at - 1] == TAB):
        at -= 1
    return bool(at <= start or text[at - 1] == NEWLINE)


@inlined_helper
def precedes_blank_line(text: Bytes, end: int, stop: int) -> bool:
    """Returns whether the line that ends at `end` is the last, or the one below it is blank."""
    at = skip_indent(text, end + 1, stop)
    return bool(at >= stop or text[at] == NEWLINE)
