"""Tests texts for the phrases of `must_contain`."""

import re
from collections.abc import Callable, Iterable

from ragward.text.cleaning import normalise


def phrase_test(phrases: Iterable[str]) -> Callable[[str], bool]:
    """Returns a function that tells whether a text contains each phrase.

    Case and width are folded, and any run of white space matches any other. A phrase may start or end inside
    a word, since many scripts mark no words.
    """
    patterns = [re.compile(r"\s+".join(map(re.escape, _fold(phrase).split()))) for phrase in phrases]

    def has_phrases(text: str) -> bool:
        folded = _fold(text)
        return all(pattern.search(folded) for pattern in patterns)

    return has_phrases


def _fold(text: str) -> str:
    return text.lower() if text.isascii() else normalise("NFC", normalise("NFKD", text).casefold())
