"""Plain definitions of what the text kernels compute. They work on `str` and share no code with them."""

import re
import unicodedata
from collections import Counter
from functools import cache, lru_cache
from pathlib import Path

import regex
import Stemmer
import xxhash

import ragward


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
_DOT, _DASH, _PLUS, _AT, _SHARP = "[.．]", "[-_－＿\u2010\u2011]", "[+＋]", "[@＠]", "[#＃♯]"
_COLON = "[:：]:?"
_LINK = f"(?:{_DOT}|{_DASH}|{_PLUS}|{_AT}|{_COLON})"
_LETTER = rf"(?:(?={_SPACED})\p{{L}})"
_HUMP = r"(?<=\p{Ll})(?=\p{Lu})|(?<=.)(?=\p{Lu}\p{Ll}\p{Ll})"
_HEXADECIMAL = f"(?<!{_SPACED}|{MARK})[0-9a-fA-F]{{1,4}}(?!{_SPACED}|{MARK})"
# The links that may join the words of each kind of compound, and those that it must hold.
_COMPOUNDS = [
    ([_DOT], [_DOT]),
    ([_DASH], [_DASH]),
    ([_DOT, _DASH], [_DOT, _DASH]),
    ([_DOT, _DASH, _PLUS, _AT], [_AT]),
]


def _forms(word, rest):
    """The tokens that one word gives, where `rest` is the text after it."""
    humps = regex.split(_HUMP, word)
    found = [hump for hump in humps if len(hump) > 1] if len(humps) > 1 else []
    sign = regex.match(f"(?P<name>{_PLUS}{_PLUS}|{_SHARP})(?!{_LETTER})|{_PLUS}(?!{_PLUS}|{_SPACED})", rest)
    if not (sign and sign["name"] and regex.fullmatch(_LETTER, word)):
        found.append(word)
    return [*found, word + sign[0]] if sign else found


def _compounds(chain):
    found = regex.findall(f"{_HEXADECIMAL}(?:{_COLON}{_HEXADECIMAL})+", chain)
    for allowed, required in _COMPOUNDS:
        runs = regex.findall(f"{_WORD}(?:(?:{'|'.join(allowed)}){_WORD})*", chain)
        found += [run for run in runs if all(regex.search(link, run) for link in required)]
    for number in re.finditer(r"[0-9]+(?:\.[0-9]+)+", chain):
        sides, digits = (chain[: number.start()][-1:], chain[number.end() :][:1]), number[0].split(".")
        ends = [end for end, side in zip((digits[0], digits[-1]), sides, strict=True) if side.strip("-_+@:")]
        found += [*ends, number[0]] if ends else []
    return found


def words(text):
    found = []
    for match in regex.finditer(
        rf"(?P<unit>{UNSPACED}{MARK}*)+|(?P<word>{_WORD})(?:{_LINK}(?P<word>{_WORD}))*", text
    ):
        units = match.captures("unit")
        found += units + list(map(str.__add__, units, units[1:])) + _compounds(match[0])
        for start, end in match.spans("word"):
            found += _forms(text[start:end], text[end : end + 3])
    return found


_HAN_GROUPS = (Path(ragward.__file__).parent / "text/tables/han_variants.txt").read_text().splitlines()[1:]
_FIRST_VARIANT = {variant: group[0] for group in _HAN_GROUPS for variant in group}


def _as_written(word, language):
    word = word.replace("I", "ı") if language == "turkish" else word
    word = regex.sub(r"[\u00ad\u034f\u200c\u200d\u2060\ufe00-\ufe0f\U000e0100-\U000e01ef]", "", word)
    word = unicodedata.normalize("NFKD", word).casefold().replace("i\u0307", "i")
    word = word.translate(str.maketrans("یک\u2010♯", "يك-#"))
    word = "".join(
        _FIRST_VARIANT.get(mark, mark)
        for before, mark in zip(" " + word, word, strict=False)
        if not (
            (mark == "\u0301" and before in "аеиоуыэюя")
            or (mark == "\u0308" and before == "е")
            or (mark == "\u0654" and before not in "\u0648\u064a\u06c1\u06d2\u06d5")
            or re.match("[\u0591-\u05c7\u0640\u064b-\u0653\u0655\u0670]", mark)
        )
    )
    return unicodedata.normalize("NFC", word)


def _unaccented(word):
    word = unicodedata.normalize("NFKD", word).translate(str.maketrans("łøđðħŧıةى", "loddhtiهي"))
    word = word.replace("æ", "ae").replace("œ", "oe").replace("þ", "th")
    return unicodedata.normalize("NFC", re.sub("([a-zα-ω])[\u0300-\u036f]+", r"\1", word))


@cache
def _stemmer(language):
    return Stemmer.Stemmer(language) if language in Stemmer.algorithms() else None


def _stem(word, language):
    if "@" in word:
        return word
    word = re.sub(r"(?<![0-9])\.|\.(?![0-9])", "", re.sub("[-_]", "", word))
    if not _stemmer(language):
        return word
    for letters, *languages in (
        ("а-џ", "russian", "serbian"),
        ("ά-ώ", "greek"),
        ("ء-ي", "arabic", "persian"),
    ):
        if language not in languages and (first := re.search(f"[{letters}]", word)):
            head, tail = word[: first.start()], word[first.start() :]
            word = head + (_stemmer(languages[0]).stemWord(tail) or tail)
    return _stemmer(language).stemWord(word)


def terms_of(word, language="english"):
    """A word's one or two terms: that of its stem, and that of its stem when typed without accents."""
    word = _as_written(word, language)
    stems = [_unaccented(_stem(spelling, language)) for spelling in {word, _unaccented(word)}]
    return {int.from_bytes(xxhash.xxh64_digest(stem.encode()), signed=True) for stem in stems}


def terms(text, language="english"):
    """How often each term occurs in a row."""
    return Counter(term for word in words(text) for term in terms_of(word, language))


def query_terms(text, language="english"):
    """What each term weighs in a query."""
    weights = Counter()
    for word in words(text):
        found = terms_of(word, language)
        weight = 0.5 if "-" in word and not re.search("[0-9._@]", word) else 1
        weights.update(dict.fromkeys(found, weight / len(found)))
    return weights
