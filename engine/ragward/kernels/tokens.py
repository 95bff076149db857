"""Numbers the tokens of a text, and inverts them into postings."""

from ragward.kernels.arrays import (
    Bytes,
    BytesOut,
    Int32sOut,
    Int64s,
    Int64sOut,
    TableOut,
    UInt16s,
    UInt32s,
    UInt32sOut,
)
from ragward.kernels.characters import NEWLINE
from ragward.kernels.hashing import xxh64
from ragward.kernels.intrinsics import (
    copy_bytes,
    load64,
    multiply_add,
    prefetch,
    shift_left,
    shift_right,
    wide,
)
from ragward.kernels.jit import brief_kernel, helper, kernel
from ragward.kernels.words import find_tokens

# A posting is a row and the term's frequency there, in one uint32.
FREQUENCY_BITS = 8
MAX_FREQUENCY = (1 << FREQUENCY_BITS) - 1
MAX_ROWS = 1 << (32 - FREQUENCY_BITS)

_MIXER = 0x2545F4914F6CDD1D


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
    bounds: Int64sOut,
    keys: Int64sOut,
    slots: TableOut,
    spellings: BytesOut,
    word_spans: TableOut,
    tokens: UInt32sOut,
    token_offsets: Int64sOut,
) -> int:
    """Numbers the distinct words, copies each to `spellings`, and writes each token's number to `tokens`.

    `word_spans` gets where each word lies in `spellings`. `bounds` is scratch for `find_tokens`, and `keys`
    is half as long. `slots` is a zeroed hash table, a power of two long, and twice as long as `word_spans`.
    Returns the number of words, or -1 if `slots`, `spellings` or `tokens` is too small.
    """
    count = words = spelled = 0
    token_offsets[0] = 0
    for span in range(len(starts)):
        found = find_tokens(table, text, starts[span], stops[span], bounds)
        if count + found // 2 > len(tokens):
            return -1
        for index in range(found // 2):  # apart from the look-ups, so that their cache misses overlap
            keys[index] = key = _word_key(text, bounds[2 * index], bounds[2 * index + 1], seed)
            prefetch(slots[(key >> 1) & (len(slots) - 1)], 0)
        for index in range(found // 2):
            key = keys[index]
            slot = (key >> 1) & (len(slots) - 1)
            while slots[slot, 0] != key and slots[slot, 0] != 0:
                slot = (slot + 1) & (len(slots) - 1)
            if slots[slot, 0] == 0:
                first, end = bounds[2 * index], bounds[2 * index + 1]
                if words == len(word_spans) or spelled + end - first > len(spellings):
                    return -1
                slots[slot, 0], slots[slot, 1] = key, words
                copy_bytes(spellings, spelled, text, first, end - first)
                word_spans[words, 0], word_spans[words, 1] = spelled, spelled + end - first
                words, spelled = words + 1, spelled + end - first
            tokens[count] = slots[slot, 1]
            count += 1
        token_offsets[span + 1] = count
    return words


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
    tokens: UInt32s,
    token_offsets: Int64s,
    heading_tokens: UInt32s,
    heading_offsets: Int64s,
    heading_of_row: Int64s,
    terms_of_word: UInt32s,
    last_row: Int32sOut,
    cursors: Int64sOut,
    postings: UInt32sOut,
) -> None:
    """Appends each row to its terms' postings, advancing `cursors`. With no `postings`, it only counts.

    Word i has the terms at 2i and 2i + 1 of `terms_of_word`, which are nearly always the same one.
    `last_row` is scratch for each term, and starts at -1. Numbers are unsigned, which spares the test for a
    negative index.
    """
    for row in range(len(heading_of_row)):
        heading = heading_of_row[row]
        for words in (
            heading_tokens[heading_offsets[heading] : heading_offsets[heading + 1]],
            tokens[token_offsets[row] : token_offsets[row + 1]],
        ):
            for index in range(len(words)):
                at = 2 * wide(words[index])
                term, second = terms_of_word[at], terms_of_word[at + 1]
                while True:
                    if last_row[term] != row:
                        last_row[term] = row
                        if len(postings):
                            postings[cursors[term]] = row << FREQUENCY_BITS | 1
                        cursors[term] += 1
                    elif len(postings) and postings[cursors[term] - 1] & MAX_FREQUENCY < MAX_FREQUENCY:
                        postings[cursors[term] - 1] += 1
                    if term == second:
                        break
                    term = second
