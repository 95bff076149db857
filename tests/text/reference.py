"""Plain definitions of what the text kernels compute. They work on `str` and share no code with them."""

import re
import unicodedata
from collections import Counter
from functools import lru_cache

import regex
import Stemmer
import xxhash

WORD, SENTENCE, LINE, SENTENCE_LINE, PARAGRAPH, HEADING = range(1, 7)


def clean(text):
    text = re.sub("\r\n?", "\n", text.lstrip("\ufeff"))
    return unicodedata.normalize("NFC", re.sub("[\0-\x08\x0b-\x1f\x7f-\x9f]", " ", text))


@lru_cache(maxsize=64)
def graphemes(text):
    return [match.span() for match in regex.finditer(r"\X", text)]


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


def is_heading(rest):
    if rest.startswith("#"):
        return bool(re.match("#+ ", rest))
    line, _, under = rest.partition("\n")
    for candidate in (line, under if len(line.encode()) < 128 else ""):
        if re.match(r"([\0-\x7f])\1\1", candidate):
            return candidate[0] in "=-~*^"
    return False


def rank_of(text, low, at):
    """How good a place `at` is for a cut, in a window that begins at `low`."""
    before, rest = text[low - 1 : at], text[at:]
    if rest.startswith("\n\n"):
        return HEADING if rest[2] != "\n" and is_heading(rest[2:]) else PARAGRAPH
    if rest.startswith("\n") and not before.endswith("\n"):
        if re.match("\n#+ ", rest):
            return HEADING
        return SENTENCE_LINE if regex.match(r"\p{STerm}", before[-1]) else LINE
    closers = r"""[\p{Pe}\p{Pf}"']"""
    if not regex.match(rf"\p{{STerm}}|{closers}", rest):
        stop = regex.search(rf"\p{{STerm}}{closers}*\Z", before)
        if stop and (not stop[0][0].isascii() or rest[0].isspace()):
            return SENTENCE
        if regex.search(rf"[，、；：\u0f0b]{closers}*\Z", before):
            return WORD
    return WORD if rest[0].isspace() else 0


def lot(chunk):
    """What decides between cuts of one rank: a hash of the chunk's last 8 bytes."""
    tail = chunk.encode()[-8:]
    return int.from_bytes(tail, "little") * 0x2545F4914F6CDD1D % 2**64 >> 32 if len(tail) == 8 else 0


def best_cut(text, start, fresh, size, overlap):
    limit = start + size
    if limit >= len(text):
        return len(text), 0
    middle = max(start + (size + overlap) // 2, fresh + 1)
    for window in (range(middle, limit + 1), range(fresh + 1, middle)):
        cuts = [
            (rank, lot(text[start:at]), at)
            for at in window
            if at <= limit and (rank := rank_of(text, window.start, at)) and is_boundary(text, start, at)
        ]
        if cuts:
            rank, _, at = max(cuts)
            return at, rank
    whole = [at for at in range(fresh + 1, limit + 1) if is_boundary(text, start, at)]
    return max(whole, default=limit if start == fresh else None), 0


def split(text, size, overlap):
    """The (start, end) of each chunk of cleaned text."""
    start = fresh = skip_blanks(text, 0)
    text = text[: trim_blanks(text, start, len(text))]
    spans = []
    while fresh < len(text):
        cut, rank = best_cut(text, start, fresh, size, overlap)
        if cut is None:
            start = fresh
            continue
        end = trim_blanks(text, start, cut)
        if end > fresh:
            spans.append((start, end))
        fresh = skip_blanks(text, cut)
        shared = range(end - overlap, end) if rank != HEADING and end - overlap > start else ()
        openings = (
            at
            for at in shared
            if not text[at].isspace()
            and (rank == 0 or text[at - 1].isspace() or regex.match(UNSPACED, text[at]))
            and is_boundary(text, start, at)
        )
        start = next(openings, fresh)
    return spans


_SCRIPTS = r"\p{Han}\p{Hira}\p{Kana}\p{Bopo}\p{Hang}\p{Yi}\p{Tibt}\p{lb=SA}ーｰ〆"
MARK = r"[\p{M}\u00ad\u200c\u200d\u2060\uff9e\uff9f]"
UNSPACED = rf"(?:(?!{MARK})(?=[{_SCRIPTS}])[\p{{L}}\p{{Nl}}\u2e80-\u2fd5])"
_SPACED = rf"(?:(?!{UNSPACED}|{MARK})[\p{{L}}\p{{N}}])"
_WORD = rf"{_SPACED}(?:{_SPACED}|{MARK})*"


def words(text):
    found = []
    for match in regex.finditer(
        rf"(?P<unit>{UNSPACED}{MARK}*)+|(?P<part>{_WORD})(?:[-._](?P<part>{_WORD}))*", text
    ):
        units, parts = match.captures("unit"), match.captures("part")
        found += units + list(map(str.__add__, units, units[1:])) + parts
        if len(parts) > 1 and regex.search(r"[\p{N}_]", match[0]):
            found.append(match[0])
    return found


def term(word, language="english"):
    word = regex.sub(r"[\u00ad\u034f\u200c\u200d\u2060\ufe00-\ufe0f\U000e0100-\U000e01ef]", "", word)
    word = unicodedata.normalize("NFKD", word).casefold()
    word = word.translate(str.maketrans("łøđðħŧı", "loddhti"))
    word = word.replace("æ", "ae").replace("œ", "oe").replace("þ", "th")
    word = re.sub("([a-zα-ω])[\u0300-\u036f]+", r"\1", word.replace("ی", "ي").replace("ک", "ك"))
    word = "".join(
        mark
        for before, mark in zip(" " + word, word, strict=False)
        if not (
            (mark == "\u0301" and before in "аеиоуыэюя")
            or (mark == "\u0308" and before == "е")
            or (mark == "\u0654" and before not in "\u0648\u064a\u06c1\u06d2\u06d5")
            or re.match("[\u0591-\u05c7\u0640\u064b-\u0653\u0655\u0670]", mark)
        )
    )
    word = unicodedata.normalize("NFC", word)
    for letters, *languages in (
        ("а-џ", "russian", "serbian"),
        ("α-ω", "greek"),
        ("ء-ي", "arabic", "persian"),
    ):
        if language not in languages and (first := re.search(f"[{letters}]", word)):
            head, tail = word[: first.start()], word[first.start() :]
            word = head + (Stemmer.Stemmer(languages[0]).stemWord(tail) or tail)
    stem = Stemmer.Stemmer(language).stemWord(re.sub("[-_]", "", word))
    return int.from_bytes(xxhash.xxh64_digest(stem.encode()), signed=True)


def terms(text, language="english"):
    return Counter(term(word, language) for word in words(text))
