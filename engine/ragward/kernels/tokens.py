"""Splits text into words, and inverts them into postings."""

from ragward.kernels.arrays import (
    Bytes,
    BytesOut,
    Int32s,
    Int32sOut,
    Int64s,
    Int64sOut,
    TableOut,
    UInt16s,
    UInt32sOut,
)
from ragward.kernels.characters import DIGIT, LETTER, MARK, NEWLINE, UNSPACED, WORD_CLASS, find_bytes, read
from ragward.kernels.hashing import xxh64
from ragward.kernels.intrinsics import (
    copy_bytes,
    load64,
    multiply_add,
    shift_left,
    shift_right,
    trailing_zeros,
    wide,
)
from ragward.kernels.jit import brief_kernel, helper, kernel

# A posting is a row and the term's frequency there, in one uint32.
FREQUENCY_BITS = 8
MAX_FREQUENCY = (1 << FREQUENCY_BITS) - 1
MAX_ROWS = 1 << (32 - FREQUENCY_BITS)

_LINKS, _UNDERSCORE = tuple(b"-._"), ord("_")
_ZERO, _NINE, _UPPER_A, _UPPER_Z, _LOWER_A, _LOWER_Z = b"09AZaz"
_MIXER = 0x2545F4914F6CDD1D


@helper
def _find_alphanumerics(text: Bytes, at: int, stop: int) -> tuple[int, int]:
    """Works like `find_bytes`, for ASCII letters and digits, and for the digits alone."""
    digits = find_bytes(text, at, stop, _ZERO, _NINE)
    letters = find_bytes(text, at, stop, _UPPER_A, _UPPER_Z) | find_bytes(text, at, stop, _LOWER_A, _LOWER_Z)
    return letters | digits, digits


@helper
def _run_end(table: UInt16s, text: Bytes, at: int, stop: int, lowest: int) -> tuple[int, bool]:
    """Skips characters whose class is from `lowest` to MARK. Also says whether one was a digit."""
    has_digit = False
    while at < stop:
        properties, after = read(table, text, at)
        if not lowest <= properties & WORD_CLASS <= MARK:
            break
        has_digit |= properties & WORD_CLASS == DIGIT
        at = after
    return min(at, stop), has_digit


@helper
def _word_key(text: Bytes, at: int, stop: int, seed: int) -> int:
    """Returns a word's hash, never zero. Most words fit one load, which spares XXH64's loop."""
    if stop - at > 8:
        return xxh64(text, at, stop, seed) | 1
    word = 0
    if at + 8 <= len(text):
        word = load64(text, at) & shift_right(-1, 64 - 8 * (stop - at))
    else:
        while stop > at:
            stop -= 1
            word = shift_left(word, 8) | wide(text[stop])
    word = multiply_add(word ^ seed, _MIXER, 0)
    word = multiply_add(word ^ shift_right(word, 32), _MIXER, 0)
    return word ^ shift_right(word, 32) | 1


@kernel
def tokenize(
    table: UInt16s,
    text: Bytes,
    starts: Int64s,
    stops: Int64s,
    seed: int,
    slots: TableOut,
    spellings: BytesOut,
    tokens: Int32sOut,
    token_offsets: Int64sOut,
) -> tuple[int, int]:
    """Numbers the distinct words, writes each to a line of `spellings`, and each token's to `tokens`.

    A word is a run of letters, digits and marks. Scripts without spaces give each character and each
    pair. Words joined by `-`, `.` or `_` also count as a whole if they hold a digit or an underscore.

    `slots` is a zeroed hash table, a power of two long. For n bytes of spans, `tokens` holds n and
    `spellings` 5n. Returns the number of words and the bytes spelled, or -1 if `slots` filled up.
    """
    count = words = spelled = 0
    token_offsets[0] = 0
    for span in range(len(starts)):
        at, stop = starts[span], stops[span]
        chain = -1  # where the previous unspaced character began, or the first of some joined words
        chain_kind, is_code = 0, False
        while at < stop:
            properties, after = read(table, text, at)
            kind = properties & WORD_CLASS
            if kind == 0 or kind == MARK:
                after = min(after, stop)
                openers = _find_alphanumerics(text, after, stop)[0] | find_bytes(
                    text, after, stop, 0xC0, 0xFF
                )
                chain, at = -1, after + trailing_zeros(openers)
                continue
            whole = -1  # where a second token starts that ends with this one
            if kind == UNSPACED:
                end = resume = _run_end(table, text, after, stop, MARK)[0]
                if chain_kind == UNSPACED:
                    whole = chain
                chain, chain_kind = at, UNSPACED
            else:
                alphanumerics, digits = _find_alphanumerics(text, at, stop)
                size = trailing_zeros(~alphanumerics)
                end, has_digit = _run_end(table, text, at + size, stop, LETTER)
                has_digit |= trailing_zeros(digits) < size
                if chain < 0 or chain_kind == UNSPACED:
                    chain, chain_kind, is_code = at, LETTER, False
                is_code |= has_digit
                link = wide(text[end]) if end + 1 < stop else 0
                if link in _LINKS and (LETTER <= read(table, text, end + 1)[0] & WORD_CLASS <= DIGIT):
                    is_code |= link == _UNDERSCORE
                    resume = end + 1
                else:
                    whole = chain if is_code and chain < at else -1
                    chain, resume = -1, end

            for first in (at, whole):
                if first < 0:
                    break
                key = _word_key(text, first, end, seed)
                slot = (key >> 1) & (len(slots) - 1)
                while slots[slot, 0] != key and slots[slot, 0] != 0:
                    slot = (slot + 1) & (len(slots) - 1)
                if slots[slot, 0] == 0:
                    if 2 * words >= len(slots):
                        return -1, 0
                    slots[slot, 0], slots[slot, 1] = key, words
                    words += 1
                    copy_bytes(spellings, spelled, text, first, end - first)
                    spelled += end - first + 1
                    spellings[spelled - 1] = NEWLINE
                tokens[count] = slots[slot, 1]
                count += 1
            at = resume
        token_offsets[span + 1] = count
    return words, spelled


@brief_kernel
def hash_lines(lines: Bytes, seed: int, hashes: Int64sOut) -> None:
    """Writes the XXH64 of each line."""
    at = 0
    for index in range(len(hashes)):
        end = at
        while end < len(lines) and lines[end] != NEWLINE:
            end += 1
        hashes[index] = xxh64(lines, at, end, seed)
        at = min(end + 1, len(lines))


@kernel
def invert(
    tokens: Int32s,
    token_offsets: Int64s,
    heading_tokens: Int32s,
    heading_offsets: Int64s,
    heading_of_row: Int64s,
    term_of_word: Int32s,
    last_row: Int32sOut,
    cursors: Int64sOut,
    postings: UInt32sOut,
) -> None:
    """Appends each row to its terms' postings, advancing `cursors`. With no `postings`, it only counts.

    `last_row` is scratch for each term, and starts at -1.
    """
    for row in range(len(heading_of_row)):
        heading = heading_of_row[row]
        for words in (
            heading_tokens[heading_offsets[heading] : heading_offsets[heading + 1]],
            tokens[token_offsets[row] : token_offsets[row + 1]],
        ):
            for index in range(len(words)):
                term = term_of_word[words[index]]
                if last_row[term] != row:
                    last_row[term] = row
                    if len(postings):
                        postings[cursors[term]] = row << FREQUENCY_BITS | 1
                    cursors[term] += 1
                elif len(postings) and postings[cursors[term] - 1] & MAX_FREQUENCY < MAX_FREQUENCY:
                    postings[cursors[term] - 1] += 1
