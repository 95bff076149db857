"""Plain definitions of what the text kernels compute. They work on `str` and share no code with them."""

import re
import unicodedata
from collections import Counter
from functools import lru_cache

import regex
import Stemmer
import xxhash


def clean(text):
    text = re.sub("\r\n?", "\n", text.lstrip("\ufeff"))
    return unicodedata.normalize("NFC", re.sub("[\0-\x08\x0b-\x1f\x7f-\x9f]", " ", text))


@lru_cache(maxsize=64)
def graphemes(text):
    return [match.span() for match in regex.finditer(r"\X", text)]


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
