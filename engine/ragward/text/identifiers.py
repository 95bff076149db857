"""Finds the words of a query that name one thing exactly: codes, versions, symbols and the like.

A model reads `E-4410` and `E-4411` as nearly the same word, and only their spelling tells them apart. So an
identifier is any word that is not spelled as prose. Prose is a run of letters with at most a leading capital,
a short abbreviation, a number that more likely counts or dates something than names it, or several of those
joined by hyphens.
"""

import re
from functools import cache, lru_cache
from typing import NamedTuple

from ragward.text.analyzer import Analyzer

MAX_IDENTIFIERS = 16  # of one query

_CACHED_WORDS = 2**14
_ABBREVIATION_LETTERS = 4  # a model knows `EU` or `mRNA`, and a text may well spell it out
# What ends a word: white space, brackets, quotes, and scripts that put no space before or after one.
_WORD = re.compile(
    r"[^\s\"'`‘’“”«»()\[\]{}<>;!?¿¡（）；！？，："
    r"\u200b\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3000-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff]{2,256}"
)
_PUNCTUATION = ".,:*~$%€£§-–—…।؟،"
_PROSE_LINKS = re.compile(r"[-–—/]")
_NOT_A_LETTER = re.compile(r"[\d!-@\[-`{-~]")  # a digit or ASCII punctuation; combining marks pass
_INITIALS = re.compile(r"([^\W\d]\.)+[^\W\d]")
_FRACTION = re.compile(r"\d/\d+")
# A small, round or grouped number or a year, with any short unit or ending.
_QUANTITY = re.compile(r"(\d{1,2}|1\d{3}|20\d\d|\d{1,2}00+|\d{1,3}(,\d{1,3})+)[a-z]{0,2}")

_analyzer = cache(Analyzer)


class Identifier(NamedTuple):
    word: str
    terms: list[int]  # a chunk holds the word whole if it has them all, since the whole is one of them


def find_identifiers(query: str, language: str) -> list[Identifier]:
    """Returns the first `MAX_IDENTIFIERS` distinct identifiers of a query."""
    words = _WORD.findall(query)
    if len(words) > 2 and query.isupper():  # capitals mark nothing here
        words = _WORD.findall(query.lower())
    return [found for word in dict.fromkeys(words) if (found := _identifier(word, language))][
        :MAX_IDENTIFIERS
    ]


@lru_cache(_CACHED_WORDS)
def _identifier(word: str, language: str) -> Identifier | None:
    if _is_prose(word.strip(_PUNCTUATION)):
        return None
    terms = _analyzer(language).query(word)[0].tolist()
    return Identifier(word, terms) if terms else None


def _is_prose(word: str) -> bool:
    if _FRACTION.fullmatch(word):
        return True
    first, *others = _PROSE_LINKS.split(word)
    return (_is_plain(first) or bool(_QUANTITY.fullmatch(first))) and all(map(_is_plain, others))


def _is_plain(word: str) -> bool:
    is_cased_as_prose = word[1:] == word[1:].lower() or len(word.removesuffix("s")) <= _ABBREVIATION_LETTERS
    return (is_cased_as_prose and not _NOT_A_LETTER.search(word)) or bool(_INITIALS.fullmatch(word))
