"""Cuts cleaned text into chunks.

A cut is the strongest boundary in the second half of a chunk's new text. Among equals it is the one
whose preceding bytes hash highest, not the last: the choice then hardly depends on where the chunk
began, so after an edit the cuts fall back into step and later chunks keep their vectors.

A paragraph is about one thing, and so is an *entry*, which is a term with its definition. So a chunk ends
early sooner than inside a paragraph, and the next one repeats nothing of a paragraph that was whole.

The blocks of `kernels/outline.py` rule some cuts out. No chunk holds text of two sections.
"""

from ragward.kernels.arrays import Bytes, BytesOut, Int64s, Table, TableOut, UInt16s
from ragward.kernels.boundaries import (
    LINE,
    PARAGRAPH,
    PARTING,
    SENTENCE,
    SENTENCE_LINE,
    WORD,
    best_cut,
    sentence_start,
    skip_blanks,
    trim_blanks,
)
from ragward.kernels.characters import (
    BLANK,
    NEWLINE,
    UNSPACED,
    WORD_CLASS,
    advance,
    count_bytes,
    find_bytes,
    is_boundary,
    previous,
    read,
)
from ragward.kernels.intrinsics import (
    LANES,
    bytes_between,
    copy_bytes,
    popcount,
)
from ragward.kernels.jit import helper, inlined_helper, kernel
from ragward.kernels.outline import FENCE, FROM, HEADING, JOINED_TO, KIND, TABLE, TO, block_before

# Columns of a span to split, and of a chunk. OWNER is the number of its document, in a batch or a segment.
OWNER, BYTE_START, BYTE_END = range(3)
# A last chunk under SHORT_TAIL bytes is avoided. With IS_ESTIMATE, a fenced block may exceed SIZE.
SIZE, OVERLAP, SHORT_TAIL, IS_ESTIMATE, SPAN_COLUMNS = range(3, 8)
START, END, FIRST_LINE, LAST_LINE, CHUNK_COLUMNS = range(3, 8)


@inlined_helper
def _overlap_start(
    table: UInt16s, text: Bytes, blocks: Table, start: int, end: int, overlap: int, level: int
) -> int:
    """Returns where the next chunk starts: after `start` and within `overlap` characters of `end`.

    That is at a sentence. If none starts there, a cut inside a sentence overlaps from a word, and any other
    not at all. A cut between paragraphs has no overlap, and an overlap holds no piece of a heading, a table
    or a fenced block that is whole.
    """
    if level == PARAGRAPH:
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
    sentence = sentence_start(table, text, start, at, end)
    if sentence < end or level in (SENTENCE, SENTENCE_LINE):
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
        if low <= high and (level in (0, PARTING) or (level == WORD and _in_table(blocks, limit))):
            other, other_level = best_cut(table, text, blocks, start, low, high, stop, WORD)
            if other_level > level:
                cut, level = other, other_level
    early = max(start + (limit - start) // 4, earliest)
    if level < PARAGRAPH and early < middle:
        other, other_level = best_cut(table, text, blocks, start, early, middle - 1, stop, LINE)
        if other_level > max(level, LINE):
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
    start = skip_blanks(table, text, start, stop)
    stop = trim_blanks(table, text, start, stop)
    fresh = start  # the first character that no chunk holds yet
    while fresh < stop:
        middle = limit = stop
        if stop - start > size:
            middle = advance(text, start, stop, (size + overlap) // 2)
            limit = advance(text, middle, stop, size - (size + overlap) // 2)
        cut, level = limit, 0
        if limit < stop:
            cut, level = _cut_between(table, text, blocks, span, start, fresh, middle, limit, stop)
        if limit < stop and level <= PARTING:
            block = block_before(blocks, limit)
            is_joined = block >= 0 and limit < blocks[block, JOINED_TO]
            if start < fresh and (is_joined or _in_table(blocks, limit)):
                start = fresh  # the block may fit without the overlap
                continue
            if level == 0 and is_joined:
                if span[IS_ESTIMATE] and blocks[block, KIND] == FENCE and blocks[block, TO] < stop:
                    cut, level = blocks[block, TO], PARAGRAPH
                else:
                    cut, level = best_cut(
                        table,
                        text,
                        blocks[:0],
                        start,
                        max(middle, read(table, text, fresh)[1]),
                        limit,
                        stop,
                        WORD,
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
        end = trim_blanks(table, text, start, cut)
        if end > fresh:
            if count < len(chunks):
                chunks[count, OWNER] = owner
                chunks[count, BYTE_START] = start
                chunks[count, BYTE_END] = end
            count += 1
        fresh = skip_blanks(table, text, cut, stop)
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
