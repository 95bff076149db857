"""Removes the differences between spellings of one word, in two steps with the stemmer between them.

Both steps take many words at once, one on each line.
"""

import re
import unicodedata
from functools import cache
from pathlib import Path

import numpy as np

from ragward.kernels.arrays import UInt32s
from ragward.text.cleaning import normalise

TABLES = Path(__file__).with_name("tables")  # from scripts/word_tables.py

_INVISIBLE = re.compile("[\u00ad\u034f\u200c\u200d\u2060\ufe00-\ufe0f\U000e0100-\U000e01ef]")
# Marks that writers leave out at will. A leading set scans fastest.
_ACCENTS = re.compile("[\u0300-\u036f](?<=[a-zα-ω].)[\u0300-\u036f]*")
_POINTS = re.compile(
    "[\u0301\u0308\u0591-\u05c7\u0640\u064b-\u0655\u0670]"
    "(?<!(?<![аеиоуыэюя])\u0301)"  # Cyrillic stress, but not the stroke of ѓ
    "(?<!(?<!е)\u0308)"  # the dots of ё, but not of ї
    "(?<![\u0648\u064a\u06c1\u06d2\u06d5]\u0654)"  # hamza on alef alone
)
_MAY_HAVE_ACCENTS = re.compile("[\u00c0-\u03ff\u1e00-\u1fff\u0629\u0649]")  # in the result of `fold_forms`
_HAN = re.compile("[\u3400-\u9fff\U00020000-\U0003ffff]")
_HAN_STOP = 0x40000
_SAME_CHARACTERS = {
    "\N{ARABIC LETTER FARSI YEH}": "\N{ARABIC LETTER YEH}",
    "\N{ARABIC LETTER KEHEH}": "\N{ARABIC LETTER KAF}",
    "\N{HYPHEN}": "-",
    "\N{MUSIC SHARP SIGN}": "#",
    "i\N{COMBINING DOT ABOVE}": "i",  # the lower case of İ
}
# Letters that have no marks to remove, and what people type in their place.
_PLAIN_LETTERS = {
    **dict(zip("łøđðħŧıæœþ", [*"loddhti", "ae", "oe", "th"], strict=True)),
    "\N{ARABIC LETTER TEH MARBUTA}": "\N{ARABIC LETTER HEH}",
    "\N{ARABIC LETTER ALEF MAKSURA}": "\N{ARABIC LETTER YEH}",
}


def read_table(name: str) -> list[str]:
    """Returns the lines of a committed table, less the first, which credits its source."""
    return (TABLES / name).read_text("utf-8").splitlines()[1:]


def fold_forms(text: str) -> str:
    """Removes what no stemmer reads: case, width, invisible marks, vowel points, and variants of Han."""
    text = _replaced(normalise("NFKD", _INVISIBLE.sub("", text)).casefold(), _SAME_CHARACTERS)
    if _HAN.search(text):
        codes = np.frombuffer(text.encode("utf-32-le"), "<u4")
        text = (codes - _han_offsets().take(codes, mode="clip")).tobytes().decode("utf-32-le")
    return normalise("NFC", _POINTS.sub("", text))


def fold_accents(text: str) -> str:
    """Removes what a stemmer reads but people leave out: accents, and the dots of Arabic final letters."""
    if not _MAY_HAVE_ACCENTS.search(text):
        return text
    text = _replaced(normalise("NFKD", text), _PLAIN_LETTERS)
    return unicodedata.normalize("NFC", _ACCENTS.sub("", text))


def _replaced(text: str, replacements: dict[str, str]) -> str:
    for old, new in replacements.items():  # much faster than `str.translate`
        text = text.replace(old, new)
    return text


@cache
def _han_offsets() -> UInt32s:
    """Returns how far each code point lies above the first of its traditional and simplified forms."""
    offsets = np.zeros(_HAN_STOP + 1, np.uint32)  # the last stands for all that are higher
    for group in read_table("han_variants.txt"):
        for variant in group:
            offsets[ord(variant)] = ord(variant) - ord(group[0])
    return offsets
