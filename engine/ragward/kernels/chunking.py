"""Cuts cleaned text into chunks.

A cut is the strongest boundary in the second half of a chunk's new text. Among equals it is the one
whose preceding bytes hash highest, not the last: the choice then hardly depends on where the chunk
began, so after an edit the cuts fall back into step and later chunks keep their vectors.
"""

from ragward.kernels.arrays import Bytes, BytesOut, Int64s, Table, TableOut, UInt16s
from ragward.kernels.characters import (
    BLANK,
    CLOSER,
    FULL_STOP,
    NEWLINE,
    PAUSE,
    SPACE,
    UNSPACED,
    WORD_CLASS,
    advance,
    count_bytes,
    find_bytes,
    find_uncommon,
    is_boundary,
    previous,
    read,
)
from ragward.kernels.intrinsics import (
    LANES,
    copy_bytes,
    load64,
    multiply_add,
    shift_right,
    trailing_zeros,
    wide,
    without_lowest_bit,
)
from ragward.kernels.jit import helper, kernel

# Columns of a span to split, and of a chunk. OWNER is the text that the bytes belong to.
OWNER, BYTE_START, BYTE_END = range(3)
SIZE, OVERLAP, SHORT_TAIL, SPAN_COLUMNS = range(3, 7)  # a last chunk under SHORT_TAIL bytes is avoided
START, END, FIRST_LINE, LAST_LINE, CHUNK_COLUMNS = range(3, 8)

# The levels of a boundary, weakest first. Level 0 is a cut inside a word.
_WORD, _SENTENCE, _LINE, _SENTENCE_LINE, _PARAGRAPH, _HEADING = range(1, 7)
_LEVEL_SHIFT = 32
_MAX_HEADING_BYTES = 128
_HASH, _DOT, _EXCLAMATION, _QUESTION = b"#.!?"
_RULE_MARKS = tuple(b"=-~*^")
_MIXER = 0x2545F4914F6CDD1D


@helper
def _strength(text: Bytes, start: int, at: int, level: int) -> int:
    """Returns what orders boundaries: the level, and below it a hash of the 8 bytes before `at`."""
    tie_break = (
        shift_right(multiply_add(load64(text, at - 8), _MIXER, 0), _LEVEL_SHIFT) if at - 8 >= start else 0
    )
    return level << _LEVEL_SHIFT | tie_break


@helper
def _is_heading(text: Bytes, at: int, stop: int) -> bool:
    """Returns whether the line at `at` opens with Markdown's hashes, or is a rule, or has one under it."""
    if text[at] == _HASH:
        while at < stop and text[at] == _HASH:
            at += 1
        return bool(at < stop and text[at] == SPACE)
    reach = min(at + _MAX_HEADING_BYTES, stop)
    for _ in range(2):
        if at + 3 > stop:
            break
        mark = text[at]
        if mark == text[at + 1] and mark == text[at + 2]:
            return wide(mark) in _RULE_MARKS
        step = LANES
        while step == LANES and at < reach:
            step = trailing_zeros(find_bytes(text, at, reach, NEWLINE, NEWLINE))
            at += step
        if step == LANES:
            break
        at += 1
    return False


@helper
def _find_in_line(text: Bytes, at: int, stop: int, level: int) -> int:
    """Works like `find_bytes`, for the characters that may end a sentence, or a word."""
    found = find_uncommon(text, at, stop)
    if level == _WORD:
        return found | find_bytes(text, at, stop, 0, SPACE)
    found |= find_bytes(text, at, stop, _DOT, _DOT) | find_bytes(text, at, stop, _QUESTION, _QUESTION)
    return found | find_bytes(text, at, stop, _EXCLAMATION, _EXCLAMATION)


@helper
def _line_level(table: UInt16s, text: Bytes, at: int, stop: int) -> int:
    """Returns the level of the newline at `at`."""
    if text[at + 1] == NEWLINE:
        return _HEADING if text[at + 2] != NEWLINE and _is_heading(text, at + 2, stop) else _PARAGRAPH
    if text[at - 1] == NEWLINE:
        return 0  # the one before it stands for both
    if text[at + 1] == _HASH and _is_heading(text, at + 1, stop):
        return _HEADING
    return _SENTENCE_LINE if read(table, text, previous(text, at))[0] & FULL_STOP else _LINE


@helper
def _boundary_in_line(table: UInt16s, text: Bytes, at: int, high: int, level: int) -> int:
    """Returns the end of the sentence or word that the character at `at` closes, or -1 if none by `high`."""
    properties, after = read(table, text, at)
    if level == _WORD and properties & BLANK:
        return at
    if not properties & (PAUSE if level == _WORD else FULL_STOP):
        return -1
    needs_blank = after - at == 1  # as "3.14" is one word
    while after <= high:
        at = after
        properties, after = read(table, text, at)
        if not properties & CLOSER:
            return -1 if properties & FULL_STOP or (needs_blank and not properties & BLANK) else at
    return -1


@helper
def _best_cut(table: UInt16s, text: Bytes, start: int, low: int, high: int, stop: int) -> tuple[int, int]:
    """Returns the strongest boundary from `low` to `high` inclusive, and its level, which is 0 if none."""
    best, cut = 0, 0
    for sought in (_PARAGRAPH, _LINE, _SENTENCE, _WORD):
        window = low if sought >= _LINE else previous(text, low)
        while window <= high:
            if sought >= _LINE:
                candidates = find_bytes(text, window, high + 1, NEWLINE, NEWLINE)
            else:
                candidates = _find_in_line(text, window, high + 1, sought)
            if sought == _PARAGRAPH:
                blank_lines = find_bytes(text, window + 1, stop, NEWLINE, NEWLINE)
                candidates &= blank_lines | find_bytes(text, window + 1, stop, _HASH, _HASH)
            while candidates:
                at, level = window + trailing_zeros(candidates), sought
                candidates = without_lowest_bit(candidates)
                if sought >= _LINE:
                    level = _line_level(table, text, at, stop)
                else:
                    at = _boundary_in_line(table, text, at, high, sought)
                if level >= sought and at >= low:
                    strength = _strength(text, start, at, level)
                    if strength >= best and (sought >= _LINE or is_boundary(table, text, start, at)):
                        best, cut = strength, at
            window += LANES
        if best:
            break
    return cut, best >> _LEVEL_SHIFT


@helper
def _skip_blanks(table: UInt16s, text: Bytes, at: int, stop: int) -> int:
    """Skips white space, but not a blank that carries a combining mark, since the two are one grapheme."""
    while at < stop:
        properties, after = read(table, text, at)
        if not properties & BLANK or (after < stop and not is_boundary(table, text, at, after)):
            break
        at = after
    return at


@helper
def _trim_blanks(table: UInt16s, text: Bytes, start: int, end: int) -> int:
    while end > start:
        last = previous(text, end)
        if not read(table, text, last)[0] & BLANK or not is_boundary(table, text, start, last):
            break
        end = last
    return end


@helper
def _overlap_start(table: UInt16s, text: Bytes, start: int, end: int, overlap: int, level: int) -> int:
    """Returns the first word start within `overlap` characters of `end` and after `start`, or `end`."""
    at = end
    while overlap > 0 and at > start:
        reach = max(at - overlap, start)
        overlap = count_bytes(text, reach, at, 0x80, 0xBF)
        at = reach
    if at <= start:
        return end
    before = read(table, text, previous(text, at))[0]
    while at < end:
        properties, after = read(table, text, at)
        opens_word = level == 0 or before & BLANK or properties & WORD_CLASS == UNSPACED
        if opens_word and not properties & BLANK and is_boundary(table, text, start, at):
            break
        before, at = properties, after
    return at


@kernel
def split(table: UInt16s, text: Bytes, spans: Table, chunks: TableOut) -> int:
    """Fills in each chunk's span (as OWNER) and bytes. Returns their number, even if they did not fit."""
    count = 0
    for span in range(len(spans)):
        size, overlap = spans[span, SIZE], spans[span, OVERLAP]
        start = _skip_blanks(table, text, spans[span, BYTE_START], spans[span, BYTE_END])
        stop = _trim_blanks(table, text, start, spans[span, BYTE_END])
        fresh = start  # the first character that no chunk holds yet
        while fresh < stop:
            middle = advance(text, start, stop, (size + overlap) // 2)
            limit = advance(text, middle, stop, size - (size + overlap) // 2)
            cut, level = limit, 0
            if limit < stop:
                earliest = read(table, text, fresh)[1]
                middle = max(middle, earliest)
                latest = min(limit, stop - spans[span, SHORT_TAIL])
                # A short chunk is better than a broken word.
                for low, high in ((middle, latest), (max(middle, latest + 1), limit), (earliest, middle - 1)):
                    if level == 0 and low <= high:
                        cut, level = _best_cut(table, text, start, low, high, stop)
                if level == 0:
                    cut = limit
                    while cut > fresh and not is_boundary(table, text, start, cut):
                        cut = previous(text, cut)
                    if cut <= fresh:
                        if start < fresh:  # the overlap leaves no room for anything new
                            start = fresh
                            continue
                        cut = limit
            end = _trim_blanks(table, text, start, cut)
            if end > fresh:
                if count < len(chunks):
                    chunks[count, OWNER] = span
                    chunks[count, BYTE_START] = start
                    chunks[count, BYTE_END] = end
                count += 1
            fresh = _skip_blanks(table, text, cut, stop)
            if fresh < stop:
                start = end if level == _HEADING else _overlap_start(table, text, start, end, overlap, level)
                if start >= end:
                    start = fresh
    return count


@kernel
def locate(text: Bytes, offsets: Int64s, chunks: TableOut) -> None:
    """Fills in each chunk's characters and lines within its text. Chunks are in order of their starts."""
    owner, at, character, line = -1, 0, 0, 0
    for index in range(len(chunks)):
        if chunks[index, OWNER] != owner:
            owner = chunks[index, OWNER]
            at, character, line = offsets[owner], 0, 1
        start, end = chunks[index, BYTE_START], chunks[index, BYTE_END]
        character += start - at - count_bytes(text, at, start, 0x80, 0xBF)
        line += count_bytes(text, at, start, NEWLINE, NEWLINE)
        at = start
        chunks[index, START] = character
        chunks[index, END] = character + end - start - count_bytes(text, start, end, 0x80, 0xBF)
        chunks[index, FIRST_LINE] = line
        chunks[index, LAST_LINE] = line + count_bytes(text, start, end, NEWLINE, NEWLINE)


@kernel
def gather(text: Bytes, starts: Int64s, sizes: Int64s, targets: Int64s, gathered: BytesOut) -> None:
    """Copies each span of `text` to its target in `gathered`."""
    for index in range(len(starts)):
        copy_bytes(gathered, targets[index], text, starts[index], sizes[index])
