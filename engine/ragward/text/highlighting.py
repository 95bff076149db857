"""Finds a query's terms in a text, to show them to a person."""

import re
from functools import cache

import numpy as np

from ragward.kernels.characters import DIGIT, LETTER, MARK, UNSPACED, WORD_CLASS, character_table
from ragward.text.analyzer import Analyzer


def _pattern(template: str) -> re.Pattern[bytes]:
    classes = {"letter": LETTER, "digit": DIGIT, "mark": MARK, "unspaced": UNSPACED}
    return re.compile(template.format(**{name: chr(code) for name, code in classes.items()}).encode())


# These match the classes of a text's characters, a byte for each.
_WORD = _pattern("([{letter}{digit}][{letter}{digit}{mark}]*)")
_CHARACTER = _pattern("({unspaced}{mark}*)")
_PAIR = _pattern("(?=({unspaced}{mark}*{unspaced}{mark}*))")


class Highlighter:
    """Marks what the lexical index would match, by asking its analyzer."""

    def __init__(self, analyzer: Analyzer, query: str) -> None:
        self._terms = cache(lambda text: frozenset(analyzer.query(text)[0].tolist()))
        self._wanted = self._terms(query)

    def spans(self, text: str) -> list[tuple[int, int]]:
        """Returns the character ranges of the words that match the query."""
        codes = np.frombuffer(text.encode("utf-32-le"), np.uint32)
        classes = (character_table()[codes] & WORD_CLASS).astype(np.uint8).tobytes()

        def matching(pattern: re.Pattern[bytes]) -> list[tuple[int, int]]:
            spans = [match.span(1) for match in pattern.finditer(classes)]
            return [(a, b) for a, b in spans if (terms := self._terms(text[a:b])) and terms <= self._wanted]

        # In a script without spaces, single characters match nearly everywhere.
        return matching(_WORD) + (matching(_PAIR) or matching(_CHARACTER))
