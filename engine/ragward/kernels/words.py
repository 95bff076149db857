"""Finds the tokens of a text: its words, the words inside a camelCase name, and the compounds of words.

A word is a run of letters, digits and marks. Scripts without spaces give each character and each pair.
Tokens overlap, so `Node.js-based` gives its three words, `Node.js`, and the whole.

A token is written as two numbers of `bounds`, where it starts and where it stops. Each function takes the
count of numbers written so far, and returns the new count.
"""

from ragward.kernels.arrays import Bytes, Int64sOut, UInt16s
from ragward.kernels.characters import (
    DIGIT,
    LETTER,
    LOWER,
    MARK,
    SPACE,
    UNSPACED,
    UPPER,
    WORD_CLASS,
    find_bytes,
    read,
)
from ragward.kernels.intrinsics import shift_left, shift_right, trailing_zeros, wide, without_lowest_bit
from ragward.kernels.jit import brief_kernel, helper

BOUNDS_PER_BYTE = 8  # all kinds of token together give at most four for each byte

# The punctuation that can link two words, or end one.
_DOT, _DASH, _PLUS, _AT, _COLON, _SHARP = 1, 2, 4, 8, 16, 32
# Each kind of compound has the links that may join its words, and the links that it must hold.
_COMPOUNDS = (
    (_DOT, _DOT),  # Node.js, 10.0.0.1
    (_DASH, _DASH),  # E-4410, max_size
    (_DOT | _DASH, _DOT | _DASH),  # release-notes.md
    (_DOT | _DASH | _PLUS | _AT, _AT),  # an e-mail address
    (_COLON, _COLON),  # an IPv6 address or a time, so only between hexadecimal numbers
)
_ZERO, _NINE, _UPPER_A, _UPPER_F, _UPPER_Z, _LOWER_A, _LOWER_F, _LOWER_Z = b"09AFZafz"
_FULL_STOP, _HYPHEN, _UNDERSCORE, _PLUS_SIGN, _AT_SIGN, _COLON_SIGN, _NUMBER_SIGN, _EXCLAMATION = b".-_+@:#!"
_OPENING_BRACKET, _CLOSING_BRACKET, _COMMA = b"(),"
# UTF-8, read as a number.
_WIDE_EXCLAMATION, _WIDE_UNDERSCORE, _UNICODE_HYPHEN, _UNBREAKABLE_HYPHEN, _MUSIC_SHARP = (
    int.from_bytes(character.encode()) for character in "！＿\u2010\u2011♯"
)


@helper
def _add(bounds: Int64sOut, count: int, start: int, stop: int) -> int:
    bounds[count], bounds[count + 1] = start, stop
    return count + 2


@helper
def _find_alphanumerics(text: Bytes, at: int, stop: int) -> tuple[int, int]:
    """Works like `find_bytes`, for ASCII letters and digits, and for the capitals alone."""
    capitals = find_bytes(text, at, stop, _UPPER_A, _UPPER_Z)
    others = find_bytes(text, at, stop, _ZERO, _NINE) | find_bytes(text, at, stop, _LOWER_A, _LOWER_Z)
    return capitals | others, capitals


@helper
def _run_end(table: UInt16s, text: Bytes, at: int, stop: int, lowest: int) -> tuple[int, int]:
    """Skips characters whose class is from `lowest` to MARK. Also returns the union of their properties."""
    seen = 0
    while at < stop:
        properties, after = read(table, text, at)
        if not lowest <= properties & WORD_CLASS <= MARK:
            break
        seen |= properties
        at = after
    return min(at, stop), seen


@helper
def _properties(table: UInt16s, text: Bytes, at: int, stop: int) -> int:
    return read(table, text, at)[0] if at < stop else 0


@helper
def _punctuation(text: Bytes, at: int, stop: int) -> tuple[int, int]:
    """Returns the kind of punctuation at `at`, or 0, and where it ends. Its width does not matter."""
    code, after = wide(text[at]) if at < stop else 0, at + 1
    if code >= 0xE0 and at + 3 <= stop:
        code, after = code << 16 | wide(text[at + 1]) << 8 | wide(text[at + 2]), at + 3
        if _WIDE_EXCLAMATION <= code <= _WIDE_UNDERSCORE:
            code -= _WIDE_EXCLAMATION - _EXCLAMATION
    kind = _DOT * (code == _FULL_STOP) | _PLUS * (code == _PLUS_SIGN) | _AT * (code == _AT_SIGN)
    kind |= _DASH * (code in (_HYPHEN, _UNDERSCORE, _UNICODE_HYPHEN, _UNBREAKABLE_HYPHEN))
    return kind | _COLON * (code == _COLON_SIGN) | _SHARP * (code in (_NUMBER_SIGN, _MUSIC_SHARP)), after


@helper
def _link(table: UInt16s, text: Bytes, at: int, stop: int) -> tuple[int, int]:
    """Returns the link between a word that ends at `at` and the next, or 0, and where the next starts."""
    kind, after = _punctuation(text, at, stop)
    if kind == _COLON and after < stop and text[after] == _COLON_SIGN:
        after += 1
    if kind and kind != _SHARP and LETTER <= _properties(table, text, after, stop) & WORD_CLASS <= DIGIT:
        return kind, after
    return 0, at


@helper
def _add_signed(
    table: UInt16s, text: Bytes, start: int, end: int, stop: int, bounds: Int64sOut, count: int
) -> int:
    """Adds the word that was added last once more, with its `+`, `++` or `#`.

    A single letter with `++` or `#` is another name than the letter, so it takes the letter's place.
    """
    kind, after = _punctuation(text, end, stop)
    if kind != _PLUS and kind != _SHARP:
        return count
    second, after_second = _punctuation(text, after, stop)
    is_name = kind == _SHARP or second == _PLUS
    if kind == second == _PLUS:
        after = after_second
    following = _properties(table, text, after, stop) & WORD_CLASS
    if following == LETTER or (following == DIGIT and not is_name):  # a+b and a+1, but not C++17
        return count
    properties, after_first = read(table, text, start)
    if is_name and after_first == end and properties & WORD_CLASS == LETTER:
        count -= 2
    return _add(bounds, count, start, after)


@helper
def _add_humps(table: UInt16s, text: Bytes, start: int, end: int, bounds: Int64sOut, count: int) -> int:
    """Adds the words inside a camelCase name, less those of one character.

    A capital starts one after a small letter, and also before two small letters, as in `HTTPServer`.
    """
    hump, size = start, 1
    before, at = read(table, text, start)
    while at < end:
        properties, after = read(table, text, at)
        if properties & UPPER:
            starts_hump = before & LOWER != 0
            if not starts_hump and after < end:
                second, third = read(table, text, after)
                starts_hump = second & _properties(table, text, third, end) & LOWER != 0
            if starts_hump:
                if size > 1:
                    count = _add(bounds, count, hump, at)
                hump, size = at, 0
        before, at, size = properties, after, size + 1
    return _add(bounds, count, hump, end) if hump > start and size > 1 else count


@helper
def _is_hexadecimal(text: Bytes, start: int, end: int) -> bool:
    """Returns whether a word is one to four hexadecimal digits."""
    letters = find_bytes(text, start, end, _UPPER_A, _UPPER_F) | find_bytes(
        text, start, end, _LOWER_A, _LOWER_F
    )
    return trailing_zeros(~(letters | find_bytes(text, start, end, _ZERO, _NINE))) == end - start <= 4


@helper
def _add_compounds(
    table: UInt16s, text: Bytes, start: int, stop: int, links: int, bounds: Int64sOut, count: int
) -> int:
    """Adds each longest compound of each kind, in a chain of words that are joined by these links."""
    for allowed, required in _COMPOUNDS:
        first, at, seen = start, start, 0
        while at < stop and links & required == required:
            end = _run_end(table, text, at, stop, LETTER)[0]
            link, after = _link(table, text, end, stop)
            if link == _COLON:
                next_end = _run_end(table, text, after, stop, LETTER)[0]
                link *= _is_hexadecimal(text, at, end) and _is_hexadecimal(text, after, next_end)
            if not link & allowed:
                if seen & required == required:
                    count = _add(bounds, count, first, end)
                first, seen = after, 0
            seen |= link & allowed
            at = after
    return count


@helper
def _ends_dotted(text: Bytes, at: int, start: int, stop: int) -> bool:
    """Returns whether a byte beside a number is outside the chain, or is an ASCII link other than a dot."""
    return not start <= at < stop or wide(text[at]) in (
        _HYPHEN,
        _UNDERSCORE,
        _PLUS_SIGN,
        _AT_SIGN,
        _COLON_SIGN,
    )


@helper
def _add_numbers(text: Bytes, start: int, stop: int, bounds: Int64sOut, count: int) -> int:
    """Adds each dotted number that is only a piece of a compound, such as the `2.4.1` of `v2.4.1`.

    The digits on the side where the compound goes on are added too, since they may be no word.
    """
    at = start
    while at < stop:
        first, first_dot, last_dot = at, -1, -1
        while at < stop and _ZERO <= text[at] <= _NINE:
            at += 1
            if at + 1 < stop and text[at] == _FULL_STOP and _ZERO <= text[at + 1] <= _NINE:
                first_dot, last_dot, at = at if first_dot < 0 else first_dot, at, at + 1
        if first_dot >= 0:
            before = count
            if not _ends_dotted(text, first - 1, start, stop):
                count = _add(bounds, count, first, first_dot)
            if not _ends_dotted(text, at, start, stop):
                count = _add(bounds, count, last_dot + 1, at)
            if count > before:
                count = _add(bounds, count, first, at)
        at += 1
    return count


@helper
def _find_breaks(text: Bytes, at: int, stop: int) -> int:
    """Works like `find_bytes`, for the usual ends of a word: blanks, commas, brackets and full stops."""
    blanks = find_bytes(text, at, stop, 0, SPACE)
    full_stops = find_bytes(text, at, stop, _FULL_STOP, _FULL_STOP) & shift_right(blanks, 1)
    brackets = find_bytes(text, at, stop, _OPENING_BRACKET, _CLOSING_BRACKET)
    return blanks | full_stops | brackets | find_bytes(text, at, stop, _COMMA, _COMMA)


@helper
def _add_plain_words(
    at: int, alphanumerics: int, capitals: int, breaks: int, bounds: Int64sOut, count: int
) -> int:
    """Adds the words from `at` on, for as long as each is ASCII, has no hump, and is followed by a break.

    Most words are. The three bitmaps describe the 64 bytes from `at`, where a word starts.
    """
    follows_alphanumeric = shift_left(alphanumerics, 1)
    starts, stops = alphanumerics & ~follows_alphanumeric, breaks & follows_alphanumeric
    limit = trailing_zeros(~(alphanumerics | breaks) | (capitals & ~starts))
    while trailing_zeros(stops) < limit:
        count = _add(bounds, count, at + trailing_zeros(starts), at + trailing_zeros(stops))
        starts, stops = without_lowest_bit(starts), without_lowest_bit(stops)
    return count


@brief_kernel
def find_tokens(table: UInt16s, text: Bytes, at: int, stop: int, bounds: Int64sOut) -> int:
    """Writes the bounds of each token of a span, and returns how many numbers that took.

    `bounds` holds `BOUNDS_PER_BYTE` for each byte of the span.
    """
    count = links = 0
    chain = pair = -1  # where the first of some linked words starts, and the previous unspaced character
    while at < stop:
        properties, after = read(table, text, at)
        kind = properties & WORD_CLASS
        if kind == 0 or kind == MARK:
            after = min(after, stop)
            openers = _find_alphanumerics(text, after, stop)[0] | find_bytes(text, after, stop, 0xC0, 0xFF)
            pair, at = -1, after + trailing_zeros(openers)
        elif kind == UNSPACED:
            end = _run_end(table, text, after, stop, MARK)[0]
            count = _add(bounds, count, at, end)
            if pair >= 0:
                count = _add(bounds, count, pair, end)
            pair, at = at, end
        else:
            alphanumerics, capitals = _find_alphanumerics(text, at, stop)
            if not links:
                breaks, before = _find_breaks(text, at, stop), count
                count = _add_plain_words(at, alphanumerics, capitals, breaks, bounds, count)
                if count > before:
                    pair, at = -1, bounds[count - 1]
                    continue
            size = trailing_zeros(~alphanumerics)
            end, seen = _run_end(table, text, at + size, stop, LETTER)
            if seen & UPPER or trailing_zeros(capitals & ~1) < size:
                count = _add_humps(table, text, at, end, bounds, count)
            count = _add(bounds, count, at, end)
            link, after = 0, end
            if end < stop and text[end] > SPACE:
                count = _add_signed(table, text, at, end, stop, bounds, count)
                link, after = _link(table, text, end, stop)
            if link:
                chain, links = chain if links else at, links | link
            elif links:
                count = _add_compounds(table, text, chain, end, links, bounds, count)
                count, links = _add_numbers(text, chain, end, bounds, count), 0
            pair, at = -1, after
    return count
