"""A plain definition of where the chunker cuts, given a text's blocks and blobs. It works on `str`."""

import re
from itertools import pairwise
from typing import NamedTuple

import regex

from tests.text.reference import UNSPACED, graphemes

WORD, PARTING, SENTENCE, LINE, SENTENCE_LINE, PARAGRAPH = range(1, 7)
HEADING, FENCE, TABLE = range(1, 4)
CLOSERS = r"""[\p{Pe}\p{Pf}"']"""
SPACES = " \t\n"


class Block(NamedTuple):
    start: int = -1
    end: int = -1
    joined_to: int = -1
    kind: int = 0


def block_before(blocks, at):
    return max((block for block in blocks if block.start < at), default=Block())


def is_boundary(text, start, at):
    return at <= start or any(first == at - start for first, _ in graphemes(text[start : at + 1]))


def skip_blanks(text, at):
    while at < len(text) and text[at].isspace() and (at + 1 == len(text) or is_boundary(text, at, at + 1)):
        at += 1
    return at


def trim_blanks(text, start, end):
    while end > start and text[end - 1].isspace() and is_boundary(text, start, end - 1):
        end -= 1
    return end


def lot(chunk):
    """What decides between cuts of one rank: a hash of the chunk's last 8 bytes."""
    tail = chunk.encode()[-8:]
    return int.from_bytes(tail, "little") * 0x2545F4914F6CDD1D % 2**64 >> 32 if len(tail) == 8 else 0


def closes_sentence(text, start, low, at):
    """Whether a sentence ends at `at`, with its full stop at `low` or later."""
    stop = regex.search(rf"\p{{STerm}}{CLOSERS}*\Z", text[low:at])
    if not stop or regex.match(rf"\p{{STerm}}|{CLOSERS}", text[at:]):
        return False
    if re.search(r"\.[a-z]\.\Z", text[start : low + stop.start() + 1]):
        return False
    return not stop[0][0].isascii() or text[at].isspace()


def plain_rank(text, start, low, at):
    """How good a place `at` is for a cut, in a window that begins at `low`, whatever lies around it."""
    if text[at] == "\n" and text[at - 1] != "\n":
        if text.startswith("\n\n", at):
            return PARAGRAPH
        return SENTENCE_LINE if regex.search(r"(\p{STerm} ?|\+)\Z", text[max(at - 2, 0) : at]) else LINE
    if closes_sentence(text, start, low - 1, at):
        return SENTENCE
    is_pause = regex.search(rf"[，、；：\u0f0b]{CLOSERS}*\Z", text[low - 1 : at])
    if is_pause and not regex.match(rf"\p{{STerm}}|{CLOSERS}", text[at:]):
        return WORD
    return WORD if text[at].isspace() else 0


def ends_sentence(chunk):
    return bool(regex.search(rf"(?<!\.)\p{{STerm}}{CLOSERS}*\Z", chunk))


def leads_in(chunk, rest):
    chunk = chunk.rstrip(SPACES)
    if not chunk or ends_sentence(chunk):
        return False
    above, _, line = chunk.rpartition("\n")
    if line.endswith(":") or len(line.encode()) >= 100:
        return line.endswith(":")
    term, below = line.lstrip(SPACES), rest.lstrip(SPACES)
    indent = rest[: -len(below)].rpartition("\n")[2]
    return bool(
        below.startswith(":")
        or re.match(r"-[^ \t]", term)
        or len(indent) > len(line) - len(term)
        or (indent.endswith("\t") and not line.startswith("\t"))
        or not above.rpartition("\n")[2].strip(SPACES)
        or ends_sentence(above)
    )


def rank_of(text, blocks, start, low, at):
    rank, block = plain_rank(text, start, low, at), block_before(blocks, at)
    if not rank or at < block.joined_to:
        return 0
    if block.kind == TABLE and at < block.end:
        return min(rank, PARTING) if rank < LINE else SENTENCE_LINE if text[at - 1] == "+" else LINE
    if block.kind != HEADING and at <= block.end:
        return rank
    return min(rank, PARTING) if text[at] == "\n" and leads_in(text[start:at], text[at:]) else rank


def opens_with_term(rest):
    line, _, below = re.sub(r"\A[ \t\n]*\n", "", rest).partition("\n")
    if not below or len(line.encode()) >= 100 or line[0] in SPACES:
        return False
    head = f"{line}\n{below}".encode()
    if line[0] == "-":
        return head[1] > ord(" ") and head[2] != ord("-")
    if below[0] not in SPACES or line[0] in "#$*.>[|~" or head[0:3:2] == b"``":
        return False
    if line.endswith("::"):
        return below[0] != "\n"
    return not (line[-1] in ":,;" or ends_sentence(line))


def paragraph_merit(text, start, window, at):
    """What decides between the ends of paragraphs. Lengths are in bytes."""
    length, longest, whole = (len(text[start:end].encode()) for end in (at, window[-1], None))
    is_entry, leaves_enough = opens_with_term(text[at:]), whole - length >= longest // 4
    if is_entry and leaves_enough:
        return True, True, at
    return leaves_enough, is_entry, lot(text[start:at])


def best_in(text, blocks, start, window):
    cuts = [
        (rank, paragraph_merit(text, start, window, at) if rank == PARAGRAPH else lot(text[start:at]), at)
        for at in window
        if (rank := rank_of(text, blocks, start, window.start, at)) and is_boundary(text, start, at)
    ]
    rank, _, at = max(cuts, default=(0, 0, None))
    return at, rank


def best_cut(text, blocks, start, fresh, size, overlap):
    """The cut and its rank. No cut means that the overlap must go."""
    limit = start + size
    if limit >= len(text):
        return len(text), 0
    middle = max(start + (size + overlap) // 2, fresh + 1)
    cut, rank = best_in(text, blocks, start, range(middle, limit + 1))
    block = block_before(blocks, limit)
    is_joined, in_table = limit < block.joined_to, block.kind == TABLE and limit < block.end
    if rank in (0, PARTING) or (rank == WORD and in_table):
        earlier = best_in(text, blocks, start, range(fresh + 1, middle))
        cut, rank = earlier if earlier[1] > rank else (cut, rank)
    if rank < PARAGRAPH:
        quarter = len(text[start:limit].encode()) // 4
        ends = [at for at in range(fresh + 1, middle) if len(text[start:at].encode()) >= quarter]
        early = best_in(text, blocks, start, range(ends[0], middle)) if ends else (None, 0)
        cut, rank = early if early[1] > max(rank, LINE) else (cut, rank)
    if rank <= PARTING and start < fresh and (is_joined or in_table):
        return None, 0
    if not rank and is_joined:
        cut, rank = best_in(text, [], start, range(middle, limit + 1))
    if rank:
        return cut, rank
    whole = [at for at in range(fresh + 1, limit + 1) if is_boundary(text, start, at)]
    return max(whole, default=limit if start == fresh else None), 0


def overlap_start(text, blocks, start, end, overlap, rank):
    low, block = end - overlap, block_before(blocks, end)
    if block.kind != FENCE or block.end <= end:
        low = max(low, block.end)
    if rank == PARAGRAPH or not start < low < end:
        return None
    reach = max(low - 2, start)
    for at in range(reach, end):
        is_end = text[:end].startswith("\n\n", at) or closes_sentence(text, start, reach, at)
        if is_end and is_boundary(text, start, at) and low <= (first := skip_blanks(text[:end], at)) < end:
            return first
    openings = (
        at
        for at in range(low, end)
        if not text[at].isspace()
        and (rank == 0 or text[at - 1].isspace() or regex.match(UNSPACED, text[at]))
        and is_boundary(text, start, at)
    )
    return None if rank in (SENTENCE, SENTENCE_LINE) else next(openings, None)


def split_section(text, blocks, start, size, overlap):
    blocks = [block for block in blocks if block.end > start]
    start = fresh = skip_blanks(text, start)
    text = text[: trim_blanks(text, start, len(text))]
    while fresh < len(text):
        cut, rank = best_cut(text, blocks, start, fresh, size, overlap)
        if cut is None:
            start = fresh
            continue
        end = trim_blanks(text, start, cut)
        if end > fresh:
            yield start, end
        fresh = skip_blanks(text, cut)
        start = (fresh < len(text) and overlap_start(text, blocks, start, end, overlap, rank)) or fresh


def split(text, blocks, blobs, size, overlap):
    """The (start, end) of each chunk of cleaned text."""
    blocks = [Block(*block) for block in blocks]
    stacked = {block.joined_to for block in blocks if block.kind == HEADING}
    sections = [block.start for block in blocks if block.kind == HEADING and block.start not in stacked]
    edges = [0, *(edge for blob in blobs for edge in blob), len(text)]
    return [
        span
        for first, last in zip(edges[::2], edges[1::2], strict=True)
        for start, stop in pairwise([first, *(at for at in sections if first < at < last), last])
        for span in split_section(text[:stop], blocks, start, size, overlap)
    ]
