"""Finds the headings, fenced blocks and tables of Markdown, reStructuredText and AsciiDoc.

The readers of HTML and DOCX write Markdown's headings, and table rows with bars between the cells. One scan
finds the few lines that have telling punctuation, 64 bytes at a time, and only those are examined.
"""

from typing import NamedTuple

from ragward.kernels.arrays import Bytes, Int64s, Table, TableOut
from ragward.kernels.characters import NEWLINE, SPACE, advance, count_bytes, find_bytes
from ragward.kernels.intrinsics import (
    LANES,
    bytes_between,
    bytes_equal,
    load32,
    shift_left,
    shift_right,
    trailing_zeros,
    wide,
)
from ragward.kernels.jit import helper, inlined_helper, kernel
from ragward.kernels.lines import (
    find_byte,
    follows_blank_line,
    line_end,
    line_start,
    precedes_blank_line,
    skip_indent,
    skip_run,
    skip_space,
    trim_space,
)

# Columns of a block. Blocks are in order and do not overlap. No cut belongs between FROM and JOINED_TO.
# The label is a heading's words or a table's header row.
KIND, FROM, TO, JOINED_TO, LABEL_FROM, LABEL_TO, LEVEL, BLOCK_COLUMNS = range(8)
# A CAPTION is the heading of a box such as a note. It opens no section, as nothing marks where the box ends.
HEADING, FENCE, TABLE, CAPTION = range(1, 5)
# The markup of a text, where its name tells. HTML stands for a page's text. CODE has no blocks.
UNKNOWN, MARKDOWN, HTML, CODE = range(4)

_MAX_HEADING_BYTES = 400
_MAX_HEADER_BYTES = 2048
_MAX_LISTING_BYTES = 4096
_MAX_LEVEL = 7
_STRIDE = LANES - 4  # the last bytes of a window only complete the marks that start before them
_HASH, _EQUALS, _DASH, _TILDE, _TICK, _BAR, _PLUS, _COLON, _DOT, _DOLLAR, _SLASH = b"#=-~`|+:.$/"
_RULE_MARKS = tuple(b"=-~^\"'*+#._`")
_NEVER_END_TITLES = tuple(b":;,")
_DELIMITER_MARKS = tuple(b"|+-=: ")
_BULLETS, _NUMBER_ENDS = tuple(b"-*+:"), tuple(b".)")
_QUOTE, _UNDERSCORE = b'"_'  # with a backtick and a tilde, the bytes between these include all rule marks
_ZERO, _NINE, _LOWER_A, _LOWER_Z, _BRACKET, _ANGLE = b"09az]>"
_ANCHORS = tuple(int.from_bytes(opening, "little") for opening in (b".. _", b"<a i", b"<a n"))
_ASCIIDOC_ANCHOR = int.from_bytes(b"[[", "little")
# DocBook's HTML titles its boxes with these words. They are padded with zeros.
_CAPTION_BYTES = 10
_CAPTIONS = tuple(
    tuple(word.ljust(_CAPTION_BYTES, b"\0"))
    for word in (b"Caution", b"Important", b"Note", b"Tip", b"Warning")
)

# What the blocks so far have shown of a document's habits.
_HAS_HASHES, _HAS_EQUALS, _HAS_SUBHEADINGS, _HAS_UNSPACED, _HAS_LOWER_CASE, _HAS_LISTINGS = 1, 2, 4, 8, 16, 32
_HAS_MARKED_HEADINGS = _HAS_HASHES | _HAS_EQUALS


class Found(NamedTuple):
    """A block, or none if its kind is 0."""

    kind: int
    start: int
    end: int
    label_start: int
    label_end: int


_NONE = Found(0, 0, 0, 0, 0)


@helper
def _triples(found: int) -> int:
    return found & shift_right(found, 1) & shift_right(found, 2)


@helper
def _may_be_mark(text: Bytes, at: int) -> bool:
    """Returns whether a byte is printable ASCII other than a letter."""
    return bool(SPACE < text[at] <= _TILDE and not _LOWER_A <= text[at] | SPACE <= _LOWER_Z)


@inlined_helper
def _next_mark(text: Bytes, at: int, stop: int) -> int:
    """Returns the next bar, fence, or start of a line that may be a heading, rule or border; or else `stop`.

    Neighbouring bytes are loaded again, as shifted bitmaps would have to leave the vector registers.
    """
    while at < stop and at + LANES + 3 <= len(text):
        first = at + 1
        starts, repeats = bytes_between(text, at, NEWLINE, NEWLINE), bytes_equal(text, first, first + 2)
        headings = bytes_between(text, first, _HASH, _HASH) | bytes_between(text, first, _EQUALS, _EQUALS)
        fences = bytes_between(text, first, _TICK, _TICK) | bytes_between(text, first, _TILDE, _TILDE)
        rules = repeats & bytes_between(text, first, _QUOTE, _UNDERSCORE)
        borders = bytes_between(text, first, _PLUS, _PLUS) & bytes_between(text, first + 2, _DASH, _DASH)
        marks = starts & (headings | rules | borders) | repeats & fences
        marks |= bytes_between(text, first, _BAR, _BAR)
        if marks:
            return min(first + trailing_zeros(marks), stop)
        at += LANES
    # The last few lines are all examined.
    return min(at + 1, stop) if at < stop and text[at] == NEWLINE else at


@inlined_helper
def _rule_length(text: Bytes, line: int, end: int) -> int:
    """Returns the length of a line that repeats one punctuation mark three times or more, or else 0."""
    if end - line < 3 or wide(text[line]) not in _RULE_MARKS:
        return 0
    after = skip_run(text, line, end, wide(text[line]))
    return after - line if after - line >= 3 and skip_indent(text, after, end) == end else 0


@helper
def _is_lower_case(text: Bytes, at: int) -> bool:
    return bool(_LOWER_A <= text[at] <= _LOWER_Z or text[at] == _SLASH)


@inlined_helper
def _marked_heading(text: Bytes, line: int, end: int) -> Found:
    """Finds `## Title`, or AsciiDoc's `== Title`."""
    mark = wide(text[line])
    if (mark in (_HASH, _EQUALS)) and end - line <= _MAX_HEADING_BYTES:
        after = skip_run(text, line, end, mark)
        label = skip_indent(text, after, end)
        if (mark == _EQUALS) < after - line <= 6 and after < label < end and text[label] != _EQUALS:
            return Found(HEADING, line, end, label, end)
    return _NONE


@inlined_helper
def _is_caption(text: Bytes, label: int, end: int, stop: int) -> bool:
    """Returns whether a heading's words are those of a box, and the box's text follows."""
    length = trim_space(text, label, end) - label
    if length < _CAPTION_BYTES:
        for caption in _CAPTIONS:
            at = 0
            while at < length and text[label + at] == caption[at]:
                at += 1
            if at == length and not caption[at]:
                below = skip_space(text, end, stop)
                return bool(below < stop and text[below] != _HASH)
    return False


@inlined_helper
def _habits_of(text: Bytes, start: int, line: int, end: int, label: int, stop: int) -> int:
    """Returns what a marked heading shows of its document's habits."""
    is_spaced = follows_blank_line(text, start, line) and precedes_blank_line(text, end, stop)
    shown = (_HAS_HASHES if text[line] == _HASH else _HAS_EQUALS) | _HAS_UNSPACED * (not is_spaced)
    if text[line + 1] == text[line]:
        return shown | _HAS_SUBHEADINGS
    return shown | _HAS_LOWER_CASE * _is_lower_case(text, label)


@inlined_helper
def _is_comment(
    text: Bytes, start: int, line: int, end: int, stop: int, shown: int, habits: int, markup: int
) -> bool:
    """Tells a line of code that starts with one `#` from a heading, where no fence does, as in HTML's text.

    A comment has another next to it, or is set out unlike every heading above it. The reader of HTML puts
    blank lines around each heading. People often leave out the one below, so elsewhere that is not enough.
    """
    if shown & _HAS_SUBHEADINGS or markup == MARKDOWN:
        return False
    if skip_run(text, line + 2, end, _DASH) >= line + 5:
        return True  # a banner, such as `# --- Setup ---`
    above = line_start(text, start, max(line - 1, start))
    for other in (above, end + 1):
        if other != line and other + 1 < stop and text[other] == _HASH and text[other + 1] <= SPACE:
            return True
    unlike = shown & ~habits
    if markup == HTML and habits & _HAS_MARKED_HEADINGS and unlike & _HAS_UNSPACED:
        return True
    if not habits & _HAS_SUBHEADINGS:
        return False
    if unlike & _HAS_UNSPACED:
        is_punctuated = find_byte(text, line, end, _COLON) < end or text[end - 1] == _DOT
        if is_punctuated or not follows_blank_line(text, start, line):
            return True
    return bool(unlike & _HAS_LOWER_CASE)


@inlined_helper
def _is_title(text: Bytes, line: int, end: int) -> bool:
    """Returns whether a line could be the words of a heading."""
    label, label_end = skip_indent(text, line, end), trim_space(text, line, end)
    if label == end or end - line > _MAX_HEADING_BYTES or _rule_length(text, line, end):
        return False
    spaces, bars = (
        find_bytes(text, label, label_end, SPACE, SPACE),
        find_bytes(text, label, label_end, _BAR, _BAR),
    )
    if spaces & shift_right(spaces | bars, 1) & shift_right(spaces, 2):
        return False  # the header of a table in a terminal's output
    return bool(text[label] != _DOLLAR and wide(text[label_end - 1]) not in _NEVER_END_TITLES)


@inlined_helper
def _characters(text: Bytes, line: int, end: int) -> int:
    end = trim_space(text, line, end)
    return end - line - count_bytes(text, line, end, 0x80, 0xBF)


@inlined_helper
def _underlined_heading(text: Bytes, start: int, rule: int, length: int, end: int, stop: int) -> Found:
    """Finds a title above the rule. It lies after `start`, where the last block ended."""
    mark = wide(text[rule])
    if rule - 2 < start or text[rule - 2] == NEWLINE:
        return _NONE
    title = line_start(text, start, rule - 1)
    if text[title] > SPACE and _is_title(text, title, rule - 1):
        characters = _characters(text, title, rule - 1)
        is_long_enough = length >= characters or mark in (_EQUALS, _DASH)
        stands_alone = follows_blank_line(text, start, title) or length == characters
        if is_long_enough and stands_alone and (mark != _TICK or precedes_blank_line(text, end, stop)):
            return Found(HEADING, title, end, title, rule - 1)
    return _NONE


@inlined_helper
def _overlined_heading(text: Bytes, start: int, rule: int, length: int, end: int, stop: int) -> Found:
    """Finds a title between this rule and an equal one."""
    if end + 1 < stop and text[rule] != _TICK and follows_blank_line(text, start, rule):
        title_end = line_end(text, end + 1, stop)
        if title_end + 1 >= stop or text[title_end + 1] != text[rule]:
            return _NONE
        under_end = line_end(text, title_end + 1, stop)
        if _rule_length(text, title_end + 1, under_end) == length and _is_title(text, end + 1, title_end):
            spare = length - _characters(text, end + 1, title_end)
            opens_like_code = _is_lower_case(text, end + 1) or text[end + 1] == _HASH
            may_be_code = (text[rule] == _DASH or text[rule] == _TILDE) and opens_like_code
            if spare == 0 or (spare > 0 and not may_be_code):
                return Found(HEADING, rule, under_end, end + 1, title_end)
    return _NONE


@inlined_helper
def _find_triple(text: Bytes, at: int, stop: int, mark: int) -> int:
    """Returns where the mark first stands three times in a row, or `stop`."""
    while at < stop:
        found = _triples(find_bytes(text, at, stop, mark, mark))
        if found:
            return at + trailing_zeros(found)
        at += _STRIDE
    return stop


@inlined_helper
def _skip_list_markers(text: Bytes, line: int, end: int) -> int:
    """Returns where a line's own text starts, after its indentation and any markers such as `-` or `1.`."""
    while True:
        at = line = skip_indent(text, line, end)
        while at < end and _ZERO <= text[at] <= _NINE:
            at += 1
        if at + 1 >= end or text[at + 1] > SPACE:
            return line
        if not (wide(text[at]) in _NUMBER_ENDS if at > line else wide(text[at]) in _BULLETS):
            return line
        line = at + 1


@helper
def _end_in_item(text: Bytes, end: int, stop: int, mark: int, length: int) -> int:
    """Returns the end of a fence that opens on a list item. If nothing closes it, it ends with the list."""
    while end < stop:
        first = skip_space(text, end, stop)
        if first == stop or (text[first - 1] == NEWLINE and first > end + 1):
            break
        after, end = skip_run(text, first, stop, mark), line_end(text, first, stop)
        if after - first >= length and skip_indent(text, after, end) == end:
            break
    return end


@helper
def _may_have_listings(habits: int, markup: int) -> bool:
    """Returns whether the text may be AsciiDoc. In Markdown, a line of dashes is only a rule."""
    return bool(markup != MARKDOWN and (habits & (_HAS_EQUALS | _HAS_LISTINGS) or not habits & _HAS_HASHES))


@inlined_helper
def _fence(text: Bytes, line: int, end: int, stop: int, rule_length: int, may_be_listing: bool) -> Found:
    """Finds a block between backticks or tildes, or a listing of AsciiDoc between dashes."""
    first = line if rule_length else _skip_list_markers(text, line, end)
    mark = wide(text[min(first, end - 1)])
    if mark not in (_TICK, _TILDE) and not rule_length:
        return _NONE
    after = first + rule_length if rule_length else skip_run(text, first, end, mark)
    length = after - first
    if mark == _TICK:
        opens = length >= 3 and find_byte(text, after, end, _TICK) == end
    elif mark == _TILDE:
        opens = length >= 3 and find_byte(text, after, end, _TILDE) == end
        opens = opens and not precedes_blank_line(text, end, stop)
    else:
        opens = may_be_listing and mark == _DASH and rule_length > 3
        opens = opens and not precedes_blank_line(text, end, stop)
        opens = opens and skip_run(text, end + 1, stop, _HASH) != end + 3  # a rule above `## Title`
    if not opens:
        return _NONE
    if first > skip_indent(text, line, end):
        return Found(FENCE, line, _end_in_item(text, end, stop, mark, length), line, line)
    # As in CommonMark, a fence that is never closed runs to the end, unless it may be a mere rule.
    may_be_rule = mark != _TICK and length > 3 and skip_indent(text, after, end) == end
    reach = min(end + _MAX_LISTING_BYTES, stop) if may_be_rule else stop
    at = _find_triple(text, end, reach, mark)
    while at < reach:
        after, closing_end = skip_run(text, at, stop, mark), line_end(text, at, stop)
        is_alone = after - at >= length and skip_indent(text, after, closing_end) == closing_end
        if is_alone and skip_indent(text, line_start(text, end, at), at) == at:
            if mark != _DASH or (after - at == length and text[at - 2] != NEWLINE):
                return Found(FENCE, line, closing_end, line, line)
            break
        at = _find_triple(text, closing_end, reach, mark)
    if not may_be_rule:
        return Found(FENCE, line, stop, line, line)
    return _NONE


@inlined_helper
def _has_cells(text: Bytes, line: int, end: int) -> bool:
    """Returns whether a bar stands between spaces, after the line's first character."""
    bar = find_byte(text, skip_indent(text, line, end) + 1, end, _BAR)
    return bool(bar < end and text[bar - 1] == SPACE and (bar + 1 == end or text[bar + 1] == SPACE))


@inlined_helper
def _is_delimiter_row(text: Bytes, line: int, end: int) -> bool:
    """Returns whether the line is like `|---|:-:|`, `+===+===+` or `===  ===`."""
    at = line
    while at < end and wide(text[at]) in _DELIMITER_MARKS:
        at += 1
    if at < end:
        return False
    has_dashes, has_equals = (
        find_byte(text, line, end, _DASH) < end,
        find_byte(text, line, end, _EQUALS) < end,
    )
    return (has_dashes or has_equals) and not _rule_length(text, line, end)


@inlined_helper
def _table(text: Bytes, line: int, end: int, stop: int) -> Found:
    """Finds a table whose first line this is."""
    header, header_end = line, end
    is_grid = end - line > 3 and text[line] == _PLUS and text[line + 1] == text[line + 2] == _DASH
    has_border = (is_grid or text[line] == _EQUALS) and _is_delimiter_row(text, line, end)
    if has_border:
        header, header_end = end + 1, line_end(text, end + 1, stop)
    has_bars = find_byte(text, header, header_end, _BAR) < header_end
    if not (has_bars or has_border) or header >= header_end or header_end - header > _MAX_HEADER_BYTES:
        return _NONE
    is_delimited = _is_delimiter_row(text, header_end + 1, line_end(text, header_end + 1, stop))
    if not (is_delimited or _has_cells(text, header, header_end)):
        return _NONE

    # From HTML, a cell may hold several lines, and cells of paragraphs leave a blank line after each row.
    is_spaced = not is_delimited and precedes_blank_line(text, header_end, stop)
    to, rows = header_end, 0
    while (is_spaced and to < stop) or not precedes_blank_line(text, to, stop):
        row = skip_space(text, to, stop)
        row_end = line_end(text, row, stop)
        if row == stop:
            break
        if is_delimited:
            is_row = not has_bars or text[row] == _PLUS or find_byte(text, row, row_end, _BAR) < row_end
        else:
            is_row = _has_cells(text, row, row_end) or text[row] == _BAR or text[row] == _PLUS
        may_continue_cell = not is_delimited and text[row] != _HASH and text[row] != _TICK
        if not (is_row or (may_continue_cell and not precedes_blank_line(text, to, stop))):
            break
        to, rows = row_end, rows + is_row
    return Found(TABLE * (rows >= 2), line, to, header, header_end)


@inlined_helper
def _with_anchors(text: Bytes, start: int, line: int) -> int:
    """Returns where the link targets start that stand above a heading, or else the heading's own start."""
    while True:
        end = trim_space(text, start, line)
        if end - start < 4 or text[end - 1] not in (_COLON, _BRACKET, _ANGLE):
            return line
        above = line_start(text, start, end)
        opening = load32(text, above) if end - above >= 4 else 0
        if opening not in _ANCHORS and opening & 0xFFFF != _ASCIIDOC_ANCHOR:
            return line
        line = above


@inlined_helper
def _joined_to(text: Bytes, found: Found, stop: int, size: int) -> int:
    """Keeps a heading with its text, a header with the first row, and a fenced block whole if it fits."""
    kind, first, to, _, label_end = found
    if kind in (HEADING, CAPTION):
        return skip_space(text, to, stop)
    if kind == FENCE:
        fits = to - first <= size or advance(text, skip_indent(text, first, to), to, size) == to
        return to if fits else first
    below_end = line_end(text, label_end + 1, to)
    return skip_space(text, below_end if _is_delimiter_row(text, label_end + 1, below_end) else label_end, to)


@helper
def _level_of_style(styles: int, style: int) -> tuple[int, int]:
    """Ranks kinds of underline by their first use. `styles` holds a byte for each, and is returned too."""
    level = 1
    while level < _MAX_LEVEL and shift_right(styles, 8 * level) & 0xFF not in (0, style):
        level += 1
    return level, styles | shift_left(style, 8 * level)


@kernel
def outline(text: Bytes, offsets: Int64s, markups: Int64s, size: int, blocks: TableOut) -> int:
    """Fills in the blocks, for chunks of `size`. Returns their number, even if they did not fit."""
    count = 0
    for index in range(len(offsets) - 1):
        start, stop, markup = offsets[index], offsets[index + 1], markups[index]
        if markup == CODE:
            continue
        at, free, habits, styles = start, start, 0, 0  # no block holds the lines from `free` on
        while at < stop:
            if at > start or not _may_be_mark(text, at):  # the scan starts after `at`
                at = _next_mark(text, at, stop)
            if at >= stop:
                break
            line = at if at == start or text[at - 1] == NEWLINE else line_start(text, start, at)
            end = line_end(text, at, stop)
            at, level = end, 0
            if line == end:
                continue

            found, length = _marked_heading(text, line, end), _rule_length(text, line, end)
            if found.kind:
                shown = _habits_of(text, start, line, end, found.label_start, stop)
                if _is_comment(text, start, line, end, stop, shown, habits, markup):
                    continue
                level, habits = skip_run(text, line, end, wide(text[line])) - line, habits | shown
                if level >= 3 and _is_caption(text, found.label_start, end, stop):
                    found = Found(CAPTION, line, end, line, line)
            elif length:
                found = _underlined_heading(text, free, line, length, end, stop)
                if not found.kind:
                    found = _overlined_heading(text, free, line, length, end, stop)
                if found.kind:
                    mark, is_overlined = wide(text[line]), found.start == line
                    if habits & _HAS_MARKED_HEADINGS and not is_overlined and (mark in (_EQUALS, _DASH)):
                        level = 1 if mark == _EQUALS else 2  # beside hashes they are Markdown's
                    else:
                        level, styles = _level_of_style(styles, mark + 0x80 * is_overlined)
            if not found.kind:
                found = _fence(text, line, end, stop, length, _may_have_listings(habits, markup))
                if found.kind and length and text[line] == _DASH:
                    habits |= _HAS_LISTINGS
            if not found.kind and not length:
                found = _table(text, line, end, stop)
            if found.kind:
                if count < len(blocks):
                    block = blocks[count]
                    block[KIND], block[FROM], block[TO], block[LABEL_FROM], block[LABEL_TO] = found
                    block[JOINED_TO], block[LEVEL] = _joined_to(text, found, stop, size), level
                    if found.kind == HEADING:
                        block[FROM] = _with_anchors(text, free, found.start)
                count += 1
                at, free = found.end, found.end + 1
    return count


@inlined_helper
def block_before(blocks: Table, at: int) -> int:
    """Returns the last block that starts before `at`, or -1."""
    low, high = 0, len(blocks)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if blocks[middle, FROM] < at else (low, middle)
    return low - 1
