"""Finds a query's terms in a text, to show them to a person."""

import numpy as np

from ragward.kernels.characters import UNSPACED, WORD_CLASS, character_table
from ragward.text.analyzer import Analyzer, token_spans


class Highlighter:
    """Marks what the lexical index would match, by asking its analyzer."""

    def __init__(self, analyzer: Analyzer, query: str) -> None:
        self._analyzer, self._wanted = analyzer, analyzer.query(query)[0]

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
        unspaced = {span: _count_unspaced(text[span[0] : span[1]]) for span in spans}
        return [span for span in spans if unspaced[span] != 1] if 2 in unspaced.values() else spans


def _count_unspaced(token: str) -> int:
    return sum(int(character_table()[ord(character)]) & WORD_CLASS == UNSPACED for character in token)
