"""Finds blobs: long runs of base64, hexadecimal and the like, which no one can search for or read.

Digests, keys, paths and addresses are shorter than a blob or are spelled otherwise, and stay searchable.
"""

from ragward.kernels.arrays import Bytes, Int64s, TableOut
from ragward.kernels.characters import NEWLINE, count_bytes, find_bytes
from ragward.kernels.intrinsics import (
    LANES,
    bytes_between,
    leading_zeros,
    popcount,
    shift_right,
    trailing_zeros,
    wide,
)
from ragward.kernels.jit import helper, inlined_helper, kernel
from ragward.kernels.lines import skip_indent, skip_run

_MIN_BYTES = 200
_MIN_WIDTH = 64  # of a wrapped blob's lines, so that each covers a whole half of some window
_MIN_LAST_WIDTH = 16  # a shorter last line without padding cannot be told from a word
_HALF = LANES // 2
_HALF_MASK = 2**_HALF - 1
_MAX_MEDIA_TYPE_BYTES = 100
_PLUS, _COMMA, _DASH, _SLASH, _COLON, _EQUALS, _UNDERSCORE, _BACKSLASH, _LETTER_N = b"+,-/:=_\\n"
_ZERO, _NINE, _UPPER_A, _UPPER_Z, _LOWER_A, _LOWER_Z = b"09AZaz"
_DATA = tuple(b"data:")
_CLOSERS = tuple(b")\"'>")


@inlined_helper
def _find_code(text: Bytes, at: int, stop: int) -> int:
    """Works like `find_bytes`, for the characters of base64 and of its variant for URLs."""
    letters = find_bytes(text, at, stop, _UPPER_A, _UPPER_Z) | find_bytes(text, at, stop, _LOWER_A, _LOWER_Z)
    marks = find_bytes(text, at, stop, _PLUS, _PLUS) | find_bytes(text, at, stop, _DASH, _DASH)
    marks |= find_bytes(text, at, stop, _UNDERSCORE, _UNDERSCORE)
    return letters | marks | find_bytes(text, at, stop, _SLASH, _NINE)


@inlined_helper
def _run_start(text: Bytes, start: int, at: int) -> int:
    while at > start:
        window = max(at - LANES, start)
        others = ~_find_code(text, window, at) & shift_right(-1, LANES - (at - window))
        if others:
            return window + LANES - leading_zeros(others)
        at = window
    return at


@inlined_helper
def _next_unspaced(text: Bytes, at: int, stop: int) -> int:
    """Skips, half a window at a time, the halves that hold a byte which is in no blob."""
    while at < stop and at + LANES <= len(text):
        others = ~bytes_between(text, at, _PLUS, _LOWER_Z)
        if not others & _HALF_MASK:
            break
        if not shift_right(others, _HALF):
            return at + _HALF
        at += LANES
    return at


@inlined_helper
def _skip_code(text: Bytes, at: int, stop: int) -> int:
    step = LANES
    while step == LANES and at < stop:
        step = trailing_zeros(~_find_code(text, at, stop))
        at += step
    return at


@helper
def _next_line(text: Bytes, at: int, stop: int) -> int:
    """Skips a line end and the indentation after it, or JSON's spelling of a line end."""
    if at + 1 < stop and text[at] == _BACKSLASH and text[at + 1] == _LETTER_N:
        return at + 2
    return skip_indent(text, at + 1, stop) if at < stop and text[at] == NEWLINE else at


@helper
def _is_like_base64(text: Bytes, first: int, end: int) -> bool:
    """Returns whether capitals and small letters are mixed as in base64, and not as in words.

    In random base64, two characters of five are capitals, and one of eight starts three letters of one case.
    """
    upper = count_bytes(text, first, end, _UPPER_A, _UPPER_Z)
    lower = count_bytes(text, first, end, _LOWER_A, _LOWER_Z)
    total = upper + lower + count_bytes(text, first, end, _ZERO, _NINE)
    triples = 0
    for at in range(first, end, LANES - 2):
        for low, high in ((_LOWER_A, _LOWER_Z), (_UPPER_A + 1, _UPPER_Z)):  # zero bytes give runs of "A"
            found = find_bytes(text, at, end, low, high)
            triples += popcount(found & shift_right(found, 1) & shift_right(found, 2))
    return lower > 0 and 5 * upper >= total and 4 * triples < total


@helper
def _wrapped_end(text: Bytes, first: int, end: int, stop: int) -> int:
    """Returns the end of the lines of code that continue the run from `first` to `end`."""
    width = 0
    while end - first >= _MIN_WIDTH:
        line = _next_line(text, end, stop)
        after = _skip_code(text, line, stop)
        padded = skip_run(text, after, stop, _EQUALS)
        is_whole_line = (
            padded == stop or text[padded] in (NEWLINE, _BACKSLASH) or wide(text[padded]) in _CLOSERS
        )
        is_last = width > after - line and (padded - line) % 4 == 0
        if after == line or not is_whole_line:
            break
        if is_last:
            is_code = 0 < padded - after <= 2 or (
                after - line >= _MIN_LAST_WIDTH and _is_like_base64(text, line, after)
            )
            return after if is_code else end
        if after - line < _MIN_WIDTH or width not in (0, after - line):
            break
        width, end = after - line, after
    return end


@helper
def _is_blob(text: Bytes, first: int, line_end: int, end: int) -> bool:
    if end - first < _MIN_BYTES:
        return False
    digits = count_bytes(text, first, end, _ZERO, _NINE)
    upper = count_bytes(text, first, end, _UPPER_A, _UPPER_Z)
    lower = count_bytes(text, first, end, _LOWER_A, _LOWER_Z)
    marks = count_bytes(text, first, end, _DASH, _SLASH) + count_bytes(
        text, first, end, _UNDERSCORE, _UNDERSCORE
    )
    if upper and lower:
        return digits > 0 and 12 * marks < end - first and _is_like_base64(text, first, end)
    # Hexadecimal and base32 have one case and many digits. Lists and paths of digests are broken more often.
    letters, breaks = upper + lower, end - first - upper - lower - digits
    return line_end - first >= _MIN_BYTES and 0 < letters < 10 * digits and 70 * breaks < end - first


@helper
def _data_url_start(text: Bytes, start: int, first: int) -> int:
    """Returns where `data:image/png;base64,` starts, if such a thing ends at `first`."""
    if first > start and text[first - 1] == _COMMA:
        for at in range(first - len(_DATA), max(first - _MAX_MEDIA_TYPE_BYTES, start) - 1, -1):
            if (text[at], text[at + 1], text[at + 2], text[at + 3], text[at + 4]) == _DATA:
                return at
    return first


@kernel
def find_blobs(text: Bytes, offsets: Int64s, blobs: TableOut) -> int:
    """Fills in the start and end of each blob, in order. Returns their number, even if they did not fit."""
    count = 0
    for index in range(len(offsets) - 1):
        at, stop = offsets[index], offsets[index + 1]
        free = at
        while at + _HALF <= stop:
            at = _next_unspaced(text, at, stop)
            if at + _HALF > stop:
                break
            first, line_end = at, _skip_code(text, at, stop)
            if line_end < at + _HALF:
                at += _HALF
                continue
            first = _run_start(text, free, first)
            at = end = _wrapped_end(text, first, line_end, stop)
            if _is_blob(text, first, line_end, end):
                first, at = _data_url_start(text, free, first), skip_run(text, end, stop, _EQUALS)
                while at < stop and wide(text[at]) in _CLOSERS:
                    at += 1
                if count < len(blobs):
                    blobs[count, 0], blobs[count, 1] = first, at
                count, free = count + 1, at
    return count
