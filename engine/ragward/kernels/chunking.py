"""Cuts cleaned text into chunks.

A cut is the strongest boundary in the second half of a chunk's new text. Among equals it is the one
whose preceding bytes hash highest, not the last: the choice then hardly depends on where the chunk
began, so after an edit the cuts fall back into step and later chunks keep their vectors.

A paragraph is about one thing, and so is an *entry*, which is a term with its definition. So a chunk ends
early sooner than inside a paragraph, and the next one repeats nothing of a paragraph that was whole.

The blocks of `kernels/outline.py` rule some cuts out. No chunk holds text of two sections.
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
    bytes_between,
    copy_bytes,
    leading_zeros,
    load64,
    multiply_add,
    popcount,
    shift_left,
    shift_right,
    trailing_zeros,
    wide,
    without_lowest_bit,
)
from ragward.kernels.jit import helper, inlined_helper, kernel
from ragward.kernels.lines import (
    TAB,
    follows_blank_line,
    line_end,
    line_start,
    skip_indent,
    skip_space,
    trim_space,
)
from ragward.kernels.outline import FENCE, FROM, HEADING, JOINED_TO, KIND, TABLE, TO, block_before

# Columns of a span to split, and of a chunk. OWNER is the text that the bytes belong to.
OWNER, BYTE_START, BYTE_END = range(3)
# A last chunk under SHORT_TAIL bytes is avoided. With IS_ESTIMATE, a fenced block may exceed SIZE.
SIZE, OVERLAP, SHORT_TAIL, IS_ESTIMATE, SPAN_COLUMNS = range(3, 8)
START, END, FIRST_LINE, LAST_LINE, CHUNK_COLUMNS = range(3, 8)

# The levels of a boundary, weakest first. Level 0 is a cut inside a word. A _PARTING cut parts a term from
# its definition, or the cells of a row.
_WORD, _PARTING, _SENTENCE, _LINE, _SENTENCE_LINE, _PARAGRAPH = range(1, 7)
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
    if level == _WORD:
        return found | find_bytes(text, at, stop, 0, SPACE)
    found |= find_bytes(text, at, stop, _DOT, _DOT) | find_bytes(text, at, stop, _QUESTION, _QUESTION)
    return found | find_bytes(text, at, stop, _EXCLAMATION, _EXCLAMATION)


@inlined_helper
def _line_level(table: UInt16s, text: Bytes, at: int) -> int:
    """Returns the level of the newline at `at`."""
    if text[at - 1] == NEWLINE:
        return 0  # the one before it stands for both
    if text[at + 1] == NEWLINE:
        return _PARAGRAPH
    if text[at - 1] == _PLUS:
        return _SENTENCE_LINE  # the rows of a grid table end at its borders
    last = previous(text, at - (text[at - 1] == SPACE))
    return _SENTENCE_LINE if read(table, text, last)[0] & FULL_STOP else _LINE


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
            if level < _LINE:
                return min(level, _PARTING)
            return _SENTENCE_LINE if text[at - 1] == _PLUS else _LINE
        return level
    is_parting = text[at] == NEWLINE and _leads_in(table, text, start, at, stop)
    return min(level, _PARTING) if is_parting else level


@inlined_helper
def _boundary_in_line(table: UInt16s, text: Bytes, start: int, at: int, high: int, level: int) -> int:
    """Returns the end of the sentence or word that the character at `at` closes, or -1 if none by `high`."""
    properties, after = read(table, text, at)
    if level == _WORD and properties & BLANK:
        return at
    if not properties & (PAUSE if level == _WORD else FULL_STOP):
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
                and _level_in_place(table, text, blocks, start, at, stop, _PARAGRAPH) == _PARAGRAPH
            ):
                if is_entry and at <= tail:
                    return at
                best, cut = strength, at
        high = window - 1
    return cut


@helper
def _best_cut(
    table: UInt16s, text: Bytes, blocks: Table, start: int, low: int, high: int, stop: int, weakest: int
) -> tuple[int, int]:
    """Returns the strongest boundary from `low` to `high` inclusive, and its level, which is 0 if none.

    It does not look for boundaries that are weaker than `weakest`.
    """
    best, cut = 0, _paragraph_cut(table, text, blocks, start, low, high, stop)
    if cut:
        return cut, _PARAGRAPH
    for sought in (_LINE, _SENTENCE, _WORD):
        window = low if sought >= _LINE else previous(text, low)
        while window <= high:
            if sought >= _LINE:
                candidates = find_bytes(text, window, high + 1, NEWLINE, NEWLINE)
            else:
                candidates = _find_in_line(text, window, high + 1, sought)
            while candidates:
                at, level = window + trailing_zeros(candidates), sought
                candidates = without_lowest_bit(candidates)
                if sought >= _LINE:
                    level = _line_level(table, text, at)
                else:
                    at = _boundary_in_line(table, text, start, at, high, sought)
                if level >= sought and at >= low:
                    strength = _strength(text, start, at, level)
                    if strength >= best and (sought >= _LINE or is_boundary(table, text, start, at)):
                        level = _level_in_place(table, text, blocks, start, at, stop, level)
                        strength = _strength(text, start, at, level)
                        if level and strength >= best:
                            best, cut = strength, at
            window += LANES
        if sought == weakest or best >> _LEVEL_SHIFT >= (sought if sought > _SENTENCE else _PARTING):
            break
    return cut, best >> _LEVEL_SHIFT


@inlined_helper
def _skip_blanks(table: UInt16s, text: Bytes, at: int, stop: int) -> int:
    """Skips white space, but not a blank that carries a combining mark, since the two are one grapheme."""
    while at < stop:
        properties, after = read(table, text, at)
        if not properties & BLANK or (after < stop and not is_boundary(table, text, at, after)):
            break
        at = after
    return at


@inlined_helper
def _trim_blanks(table: UInt16s, text: Bytes, start: int, end: int) -> int:
    while end > start:
        last = previous(text, end)
        if not read(table, text, last)[0] & BLANK or not is_boundary(table, text, start, last):
            break
        end = last
    return end


@inlined_helper
def _sentence_start(table: UInt16s, text: Bytes, start: int, low: int, end: int) -> int:
    """Returns the first start of a sentence or a paragraph from `low` on, or else `end`."""
    window = max(previous(text, previous(text, low)), start)
    while window < end:
        newlines = find_bytes(text, window, end, NEWLINE, NEWLINE)
        paragraphs = newlines & find_bytes(text, window + 1, end, NEWLINE, NEWLINE)
        candidates = paragraphs | _find_in_line(text, window, end, _SENTENCE)
        while candidates:
            at = window + trailing_zeros(candidates)
            candidates = without_lowest_bit(candidates)
            if text[at] != NEWLINE:
                at = _boundary_in_line(table, text, start, at, end, _SENTENCE)
            if at >= 0 and is_boundary(table, text, start, at):
                at = _skip_blanks(table, text, at, end)
                if at >= low:
                    return at
        window += LANES
    return end


@inlined_helper
def _overlap_start(
    table: UInt16s, text: Bytes, blocks: Table, start: int, end: int, overlap: int, level: int
) -> int:
    """Returns where the next chunk starts: after `start` and within `overlap` characters of `end`.

    That is at a sentence. If none starts there, a cut inside a sentence overlaps from a word, and any other
    not at all. A cut between paragraphs has no overlap, and an overlap holds no piece of a heading, a table
    or a fenced block that is whole.
    """
    if level == _PARAGRAPH:
        return end
    at = end
    while overlap > 0 and at > start:
        reach = max(at - overlap, start)
        overlap = count_bytes(text, reach, at, 0x80, 0xBF)
        at = reach
    block = block_before(blocks, end)
    if block >= 0 and (blocks[block, KIND] != FENCE or blocks[block, TO] <= end):
        at = max(at, blocks[block, TO])
    if at <= start or at >= end:
        return end
    sentence = _sentence_start(table, text, start, at, end)
    if sentence < end or level in (_SENTENCE, _SENTENCE_LINE):
        return sentence
    before = read(table, text, previous(text, at))[0]
    while at < end:
        properties, after = read(table, text, at)
        opens_word = level == 0 or before & BLANK or properties & WORD_CLASS == UNSPACED
        if opens_word and not properties & BLANK and is_boundary(table, text, start, at):
            break
        before, at = properties, after
    return at


@helper
def _in_table(blocks: Table, at: int) -> bool:
    block = block_before(blocks, at)
    return bool(block >= 0 and blocks[block, KIND] == TABLE and at < blocks[block, TO])


@inlined_helper
def _cut_between(
    table: UInt16s,
    text: Bytes,
    blocks: Table,
    span: Int64s,
    start: int,
    fresh: int,
    middle: int,
    limit: int,
    stop: int,
) -> tuple[int, int]:
    """Returns the best cut up to `limit`, and its level.

    One before `middle` is the last resort, unless it ends a paragraph or a line of whole sentences.
    """
    earliest = read(table, text, fresh)[1]
    middle, latest = max(middle, earliest), min(limit, stop - span[SHORT_TAIL])
    cut, level = limit, 0
    # A short chunk is better than a broken word, or than a parting.
    for low, high in ((middle, latest), (max(middle, latest + 1), limit), (earliest, middle - 1)):
        if low <= high and (level in (0, _PARTING) or (level == _WORD and _in_table(blocks, limit))):
            other, other_level = _best_cut(table, text, blocks, start, low, high, stop, _WORD)
            if other_level > level:
                cut, level = other, other_level
    early = max(start + (limit - start) // 4, earliest)
    if level < _PARAGRAPH and early < middle:
        other, other_level = _best_cut(table, text, blocks, start, early, middle - 1, stop, _LINE)
        if other_level > max(level, _LINE):
            return other, other_level
    return cut, level


@helper
def _opens_section(blocks: Table, block: int) -> bool:
    """Returns whether the block is a heading with no other directly above it."""
    is_stacked = (
        block > 0
        and blocks[block - 1, KIND] == HEADING
        and blocks[block - 1, JOINED_TO] >= blocks[block, FROM]
    )
    return bool(blocks[block, KIND] == HEADING and not is_stacked)


@inlined_helper
def _split_section(
    table: UInt16s,
    text: Bytes,
    blocks: Table,
    span: Int64s,
    start: int,
    stop: int,
    owner: int,
    chunks: TableOut,
    count: int,
) -> int:
    """Adds a section's chunks to the `count` that there are, and returns the new count."""
    size, overlap = span[SIZE], span[OVERLAP]
    start = _skip_blanks(table, text, start, stop)
    stop = _trim_blanks(table, text, start, stop)
    fresh = start  # the first character that no chunk holds yet
    while fresh < stop:
        middle = limit = stop
        if stop - start > size:
            middle = advance(text, start, stop, (size + overlap) // 2)
            limit = advance(text, middle, stop, size - (size + overlap) // 2)
        cut, level = limit, 0
        if limit < stop:
            cut, level = _cut_between(table, text, blocks, span, start, fresh, middle, limit, stop)
        if limit < stop and level <= _PARTING:
            block = block_before(blocks, limit)
            is_joined = block >= 0 and limit < blocks[block, JOINED_TO]
            if start < fresh and (is_joined or _in_table(blocks, limit)):
                start = fresh  # the block may fit without the overlap
                continue
            if level == 0 and is_joined:
                if span[IS_ESTIMATE] and blocks[block, KIND] == FENCE and blocks[block, TO] < stop:
                    cut, level = blocks[block, TO], _PARAGRAPH
                else:
                    cut, level = _best_cut(
                        table,
                        text,
                        blocks[:0],
                        start,
                        max(middle, read(table, text, fresh)[1]),
                        limit,
                        stop,
                        _WORD,
                    )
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
                chunks[count, OWNER] = owner
                chunks[count, BYTE_START] = start
                chunks[count, BYTE_END] = end
            count += 1
        fresh = _skip_blanks(table, text, cut, stop)
        if fresh < stop:
            start = _overlap_start(table, text, blocks, start, end, overlap, level)
            if start >= end:
                start = fresh
    return count


@kernel
def split(table: UInt16s, text: Bytes, spans: Table, blocks: Table, chunks: TableOut) -> int:
    """Fills in each chunk's span (as OWNER) and bytes. Returns their number, even if they did not fit.

    The spans are in order of their starts.
    """
    count, reached = 0, 0
    for span in range(len(spans)):
        start, end = spans[span, BYTE_START], spans[span, BYTE_END]
        while reached < len(blocks) and blocks[reached, TO] <= start:
            reached += 1
        first = reached
        while start < end:
            last = first
            while last < len(blocks) and blocks[last, FROM] < end:
                if blocks[last, FROM] > start and _opens_section(blocks, last):
                    break
                last += 1
            stop = min(blocks[last, FROM], end) if last < len(blocks) else end
            count = _split_section(
                table, text, blocks[first:last], spans[span], start, stop, span, chunks, count
            )
            start, first = stop, last
    return count


@inlined_helper
def _count_positions(text: Bytes, at: int, stop: int) -> tuple[int, int]:
    """Returns the numbers of characters and of line ends from `at` to `stop`."""
    characters, lines = stop - at, 0
    while at + LANES <= stop:
        characters -= popcount(bytes_between(text, at, 0x80, 0xBF))
        lines += popcount(bytes_between(text, at, NEWLINE, NEWLINE))
        at += LANES
    characters -= popcount(find_bytes(text, at, stop, 0x80, 0xBF))
    return characters, lines + popcount(find_bytes(text, at, stop, NEWLINE, NEWLINE))


@kernel
def locate(text: Bytes, offsets: Int64s, chunks: TableOut) -> None:
    """Fills in each chunk's characters and lines within its text. Chunks are in order of their starts."""
    owner, at, character, line = -1, 0, 0, 0
    for index in range(len(chunks)):
        if chunks[index, OWNER] != owner:
            owner = chunks[index, OWNER]
            at, character, line = offsets[owner], 0, 1
        start, end = chunks[index, BYTE_START], chunks[index, BYTE_END]
        characters, lines = _count_positions(text, min(at, start), max(at, start))
        direction = 1 if at <= start else -1  # back over the overlap
        character, line = character + direction * characters, line + direction * lines
        chunks[index, START], chunks[index, FIRST_LINE] = character, line
        characters, lines = _count_positions(text, start, end)
        at, character, line = end, character + characters, line + lines
        chunks[index, END], chunks[index, LAST_LINE] = character, line


@kernel
def gather(text: Bytes, starts: Int64s, sizes: Int64s, targets: Int64s, gathered: BytesOut) -> None:
    """Copies each span of `text` to its target in `gathered`."""
    for index in range(len(starts)):
        copy_bytes(gathered, targets[index], text, starts[index], sizes[index])
