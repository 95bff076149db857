"""Finds the words of a query that name one thing exactly: codes, versions, symbols and the like.

A model reads `E-4410` and `E-4411` as nearly the same word, and only their spelling tells them apart. So an
identifier is any word that is not spelled as prose. Prose is a run of letters with at most a leading capital,
a short abbreviation, a number that more likely counts or dates something than names it, or several of those
joined by hyphens.

A short number may do either: `error 413`, `150 people`. It counts only together with a long word beside it.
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
_QUANTITY = re.compile(r"(\d{1,2}|19\d\d|20\d\d|[1-9]\d?00+|\d{1,3}(,\d{1,3})+)[a-z]{0,2}")
_SHORT_NUMBER = re.compile(r"\d{3}|1\d{3}|\d{1,3}[.:/]\d{1,2}")
_LONG_WORD_LETTERS = 5  # in most languages, shorter ones are mainly articles, prepositions and the like
# Most queries are words in this form, and are not worth taking apart.
_ONLY_PROSE = re.compile(r"(?:[A-Z]?[a-z]*+(?:[ ,'?!]|-(?=[A-Za-z])|\. ))*[A-Z]?[a-z]*+\.?")
_LIST_COMMA = re.compile(r"(?<!\d),|,(?!\d)")
_FLAG = re.compile(r"--\w+-\w")  # only one of several words has a term for the whole

_analyzer = cache(Analyzer)


class Identifier(NamedTuple):
    word: str
    terms: list[int]  # a chunk holds the word whole if it has them all, since the whole is one of them
    is_short_number: bool


def find_identifiers(query: str, language: str) -> list[Identifier]:
    """Returns the first `MAX_IDENTIFIERS` distinct identifiers of a query."""
    if _ONLY_PROSE.fullmatch(query):
        return []
    query = _LIST_COMMA.sub(" ", query) if "," in query else query
    words = _WORD.findall(query)
    if len(words) > 2 and query.isupper():  # capitals mark nothing here
        words = _WORD.findall(query.lower())
    found = {}
    for at, word in enumerate(words):
        bare = word.strip(_PUNCTUATION)
        is_plain = bare.isalpha() and bare[1:].islower()  # most are, and need no closer look
        if not is_plain and (identifier := _identifier(word, language)):
            beside = words[max(at - 1, 0) : at] + words[at + 1 : at + 2] if identifier.is_short_number else []
            long = [each for each in beside if len(each.strip(_PUNCTUATION)) >= _LONG_WORD_LETTERS]
            for text in [f"{word} {each}" for each in long]:
                found[text] = identifier._replace(word=text, terms=_terms(text, language))
            if not long:
                found[word] = identifier
    return list(found.values())[:MAX_IDENTIFIERS]


@lru_cache(_CACHED_WORDS)
def _identifier(word: str, language: str) -> Identifier | None:
    bare = word.strip(_PUNCTUATION)
    if (_is_prose(bare) and not _FLAG.match(word)) or not (terms := _terms(word, language)):
        return None
    return Identifier(word, terms, bool(_SHORT_NUMBER.fullmatch(bare)))


def _terms(text: str, language: str) -> list[int]:
    terms: list[int] = _analyzer(language).query(text)[0].tolist()
    return terms


def _is_prose(word: str) -> bool:
    if _FRACTION.fullmatch(word):
        return True
    first, *others = _PROSE_LINKS.split(word)
    return (_is_plain(first) or bool(_QUANTITY.fullmatch(first))) and all(map(_is_plain, others))


def _is_plain(word: str) -> bool:
    is_cased_as_prose = word[1:] == word[1:].lower() or len(word.removesuffix("s")) <= _ABBREVIATION_LETTERS
    return (is_cased_as_prose and not _NOT_A_LETTER.search(word)) or bool(_INITIALS.fullmatch(word))
