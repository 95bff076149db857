"""Finds a query's terms in a text, to show them to a person."""

from itertools import groupby

import numpy as np

from ragward.kernels.characters import UNSPACED, WORD_CLASS, character_table
from ragward.text.analyzer import Analyzer, token_spans


class Highlighter:
    """Marks what the lexical index would match, by asking its analyzer."""

    def __init__(self, analyzer: Analyzer, query: str) -> None:
        self._analyzer, self._wanted = analyzer, analyzer.query(query)[0]
        runs = ("".join(run) for is_unspaced, run in groupby(query, _count_unspaced) if is_unspaced)
        self._asked_alone = analyzer.query(" ".join(run for run in runs if len(run) == 1))[0]

    def spans(self, text: str) -> list[tuple[int, int]]:
        """Returns, in order, the character ranges of the matching tokens that lie inside no other."""
        data = np.frombuffer(text.encode(), np.uint8)
        tokens = token_spans(data)
        matching = tokens[np.isin(self._analyzer.terms_of(data, tokens), self._wanted).any(axis=1)]
        first_bytes = np.flatnonzero(data & 0xC0 != 0x80)
        spans: list[tuple[int, int]] = []
        for start, stop in sorted(
            first_bytes.searchsorted(matching).tolist(), key=lambda at: (at[0], -at[1])
        ):
            if not spans or stop > spans[-1][1]:
                spans.append((start, stop))

        # In a script without spaces, single characters match nearly everywhere, so pairs are preferred.
        if not any(_count_unspaced(text[start:stop]) == 2 for start, stop in spans):
            return spans
        return [(start, stop) for start, stop in spans if not self._is_stray(text[start:stop])]

    def _is_stray(self, token: str) -> bool:
        """Whether it is a single character that the query has only within a longer word."""
        if _count_unspaced(token) != 1:
            return False
        return not np.isin(self._analyzer.query(token)[0], self._asked_alone).any()


def _count_unspaced(token: str) -> int:
    return sum(int(character_table()[ord(character)]) & WORD_CLASS == UNSPACED for character in token)
