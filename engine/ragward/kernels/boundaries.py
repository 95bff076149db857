"""Finds and ranks the boundaries at which to cut a text: between words, sentences, lines and paragraphs."""

from ragward.kernels.arrays import Bytes, Table, UInt16s
from ragward.kernels.characters import (
    BLANK,
    CLOSER,
    FULL_STOP,
    NEWLINE,
    PAUSE,
    SPACE,
    find_bytes,
    find_uncommon,
    is_boundary,
    previous,
    read,
)
from ragward.kernels.intrinsics import (
    LANES,
    leading_zeros,
    load64,
    multiply_add,
    shift_left,
    shift_right,
    trailing_zeros,
    wide,
    without_lowest_bit,
)
from ragward.kernels.jit import helper, inlined_helper
from ragward.kernels.lines import (
    TAB,
    follows_blank_line,
    line_end,
    line_start,
    skip_indent,
    skip_space,
    trim_space,
)
from ragward.kernels.outline import HEADING, JOINED_TO, KIND, TABLE, TO, block_before

# The levels of a boundary, weakest first. Level 0 is a cut inside a word. A PARTING cut parts a term from
# its definition, or the cells of a row.
WORD, PARTING, SENTENCE, LINE, SENTENCE_LINE, PARAGRAPH = range(1, 7)
_LEVEL_SHIFT = 32
_MAX_TERM_BYTES = 100
_NEVER_OPEN_TERMS, _NEVER_END_TERMS = tuple(b"#$*.>[|~"), tuple(b":,;")
_TICK = ord("`")
_DOT, _EXCLAMATION, _QUESTION, _COLON, _DASH, _PLUS, _LOWER_A, _LOWER_Z = b".!?:-+az"
_MIXER = 0x2545F4914F6CDD1D


@helper
def _strength(text: Bytes, start: int, at: int, level: int) -> int:
    """Returns what orders boundaries: the level, and below it a hash of the 8 bytes before `at`."""
    tie_break = (
        shift_right(multiply_add(load64(text, at - 8), _MIXER, 0), _LEVEL_SHIFT) if at - 8 >= start else 0
    )
    return level << _LEVEL_SHIFT | tie_break


@inlined_helper
def _find_in_line(text: Bytes, at: int, stop: int, level: int) -> int:
    """Works like `find_bytes`, for the characters that may end a sentence, or a word."""
    found = find_uncommon(text, at, stop)
    if level == WORD:
        return found | find_bytes(text, at, stop, 0, SPACE)
    found |= find_bytes(text, at, stop, _DOT, _DOT) | find_bytes(text, at, stop, _QUESTION, _QUESTION)
    return found | find_bytes(text, at, stop, _EXCLAMATION, _EXCLAMATION)


@inlined_helper
def _line_level(table: UInt16s, text: Bytes, at: int) -> int:
    """Returns the level of the newline at `at`."""
    if text[at - 1] == NEWLINE:
        return 0  # the one before it stands for both
    if text[at + 1] == NEWLINE:
        return PARAGRAPH
    if text[at - 1] == _PLUS:
        return SENTENCE_LINE  # the rows of a grid table end at its borders
    last = previous(text, at - (text[at - 1] == SPACE))
    return SENTENCE_LINE if read(table, text, last)[0] & FULL_STOP else LINE


@inlined_helper
def _ends_sentence(table: UInt16s, text: Bytes, start: int, end: int) -> bool:
    """Returns whether a full stop, perhaps with closing marks, ends at `end`. An ellipsis is none."""
    while end > start:
        end = previous(text, end)
        properties = read(table, text, end)[0]
        if not properties & CLOSER:
            return bool(properties & FULL_STOP and (end == start or text[end - 1] != _DOT))
    return False


@helper
def _leads_in(table: UInt16s, text: Bytes, start: int, at: int, stop: int) -> bool:
    """Returns whether the line that ends at `at` introduces what follows, as a term does its definition."""
    end = trim_space(text, start, at)
    if end == start or _ends_sentence(table, text, start, end):
        return False
    if text[end - 1] == _COLON:
        return True
    line = line_start(text, max(end - _MAX_TERM_BYTES, start), end)
    if end - line == _MAX_TERM_BYTES:
        return False
    term, below = skip_indent(text, line, end), skip_space(text, at, stop)
    if text[below] == _COLON or (text[term] == _DASH and text[term + 1] > SPACE):
        return True
    if below - line_start(text, at, below) > term - line or (text[below - 1] == TAB and text[line] != TAB):
        return True
    return follows_blank_line(text, start, line) or _ends_sentence(table, text, start, line - 1)


@inlined_helper
def _is_term(table: UInt16s, text: Bytes, line: int, stop: int) -> bool:
    """Returns whether a paragraph's first line is an option, or a short phrase that is set off."""
    end = line_end(text, line, min(line + _MAX_TERM_BYTES, stop))
    if end == stop or text[end] != NEWLINE or text[line - 1] != NEWLINE:
        return False
    if text[line] == _DASH:
        return bool(text[line + 1] > SPACE and text[line + 2] != _DASH)
    if (
        text[end + 1] > SPACE
        or wide(text[line]) in _NEVER_OPEN_TERMS
        or text[line] == text[line + 2] == _TICK
    ):
        return False
    if text[end - 1] == text[end - 2] == _COLON:
        return bool(text[end + 1] != NEWLINE)  # AsciiDoc's term, and not reStructuredText's lead-in to code
    return not (wide(text[end - 1]) in _NEVER_END_TERMS or _ends_sentence(table, text, line, end))


@inlined_helper
def _level_in_place(
    table: UInt16s, text: Bytes, blocks: Table, start: int, at: int, stop: int, level: int
) -> int:
    """Lowers the level of a boundary that parts what belongs together."""
    block = block_before(blocks, at)
    if block >= 0 and at < blocks[block, JOINED_TO]:
        return 0
    if block >= 0 and at <= blocks[block, TO] and blocks[block, KIND] != HEADING:
        if at < blocks[block, TO] and blocks[block, KIND] == TABLE:
            if level < LINE:
                return min(level, PARTING)
            return SENTENCE_LINE if text[at - 1] == _PLUS else LINE
        return level
    is_parting = text[at] == NEWLINE and _leads_in(table, text, start, at, stop)
    return min(level, PARTING) if is_parting else level


@inlined_helper
def _boundary_in_line(table: UInt16s, text: Bytes, start: int, at: int, high: int, level: int) -> int:
    """Returns the end of the sentence or word that the character at `at` closes, or -1 if none by `high`."""
    properties, after = read(table, text, at)
    if level == WORD and properties & BLANK:
        return at
    if not properties & (PAUSE if level == WORD else FULL_STOP):
        return -1
    if text[at] == _DOT and at - 2 >= start and text[at - 2] == _DOT and _LOWER_A <= text[at - 1] <= _LOWER_Z:
        return -1  # "e.g."
    needs_blank = after - at == 1  # as "3.14" is one word
    while after <= high:
        at = after
        properties, after = read(table, text, at)
        if not properties & CLOSER:
            return -1 if properties & FULL_STOP or (needs_blank and not properties & BLANK) else at
    return -1


@inlined_helper
def _paragraph_cut(
    table: UInt16s, text: Bytes, blocks: Table, start: int, low: int, high: int, stop: int
) -> int:
    """Returns the best end of a paragraph from `low` to `high` inclusive, or 0 if there is none.

    One that leaves no short tail is best, and among those the last that comes before an entry.
    """
    tail = stop - (high - start) // 4
    best, cut = 0, 0
    while high >= low:
        window = max(high + 2 - LANES, low)
        newlines = find_bytes(text, window, min(high + 2, stop), NEWLINE, NEWLINE)
        candidates = newlines & shift_right(newlines, 1)
        while candidates:
            bit = LANES - 1 - leading_zeros(candidates)
            at, candidates = window + bit, candidates ^ shift_left(1, bit)
            if text[at - 1] == NEWLINE:
                continue
            is_entry = _is_term(table, text, skip_space(text, at, stop), stop)
            strength = _strength(text, start, at, 1 + is_entry + 2 * (at <= tail))
            if (
                strength > best
                and _level_in_place(table, text, blocks, start, at, stop, PARAGRAPH) == PARAGRAPH
            ):
                if is_entry and at <= tail:
                    return at
                best, cut = strength, at
        high = window - 1
    return cut


@helper
def best_cut(
    table: UInt16s, text: Bytes, blocks: Table, start: int, low: int, high: int, stop: int, weakest: int
) -> tuple[int, int]:
    """Returns the strongest boundary from `low` to `high` inclusive, and its level, which is 0 if none.

    It does not look for boundaries that are weaker than `weakest`.
    """
    best, cut = 0, _paragraph_cut(table, text, blocks, start, low, high, stop)
    if cut:
        return cut, PARAGRAPH
    for sought in (LINE, SENTENCE, WORD):
        window = low if sought >= LINE else previous(text, low)
        while window <= high:
            if sought >= LINE:
                candidates = find_bytes(text, window, high + 1, NEWLINE, NEWLINE)
            else:
                candidates = _find_in_line(text, window, high + 1, sought)
            while candidates:
                at, level = window + trailing_zeros(candidates), sought
                candidates = without_lowest_bit(candidates)
                if sought >= LINE:
                    level = _line_level(table, text, at)
                else:
                    at = _boundary_in_line(table, text, start, at, high, sought)
                if level >= sought and at >= low:
                    strength = _strength(text, start, at, level)
                    if strength >= best and (sought >= LINE or is_boundary(table, text, start, at)):
                        level = _level_in_place(table, text, blocks, start, at, stop, level)
                        strength = _strength(text, start, at, level)
                        if level and strength >= best:
                            best, cut = strength, at
            window += LANES
        if sought == weakest or best >> _LEVEL_SHIFT >= (sought if sought > SENTENCE else PARTING):
            break
    return cut, best >> _LEVEL_SHIFT


@inlined_helper
def skip_blanks(table: UInt16s, text: Bytes, at: int, stop: int) -> int:
    """Skips white space, but not a blank that carries a combining mark, since the two are one grapheme."""
    while at < stop:
        properties, after = read(table, text, at)
        if not properties & BLANK or (after < stop and not is_boundary(table, text, at, after)):
            break
        at = after
    return at


@inlined_helper
def trim_blanks(table: UInt16s, text: Bytes, start: int, end: int) -> int:
    while end > start:
        last = previous(text, end)
        if not read(table, text, last)[0] & BLANK or not is_boundary(table, text, start, last):
            break
        end = last
    return end


@inlined_helper
def sentence_start(table: UInt16s, text: Bytes, start: int, low: int, end: int) -> int:
    """Returns the first start of a sentence or a paragraph from `low` on, or else `end`."""
    window = max(previous(text, previous(text, low)), start)
    while window < end:
        newlines = find_bytes(text, window, end, NEWLINE, NEWLINE)
        paragraphs = newlines & find_bytes(text, window + 1, end, NEWLINE, NEWLINE)
        candidates = paragraphs | _find_in_line(text, window, end, SENTENCE)
        while candidates:
            at = window + trailing_zeros(candidates)
            candidates = without_lowest_bit(candidates)
            if text[at] != NEWLINE:
                at = _boundary_in_line(table, text, start, at, end, SENTENCE)
            if at >= 0 and is_boundary(table, text, start, at):
                at = skip_blanks(table, text, at, end)
                if at >= low:
                    return at
        window += LANES
    return end
