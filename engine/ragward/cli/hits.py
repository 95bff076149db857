"""Shows hits to a person, with the query's terms highlighted."""

import re
import sys
from functools import cache

import numpy as np
from rich.console import Console
from rich.text import Text

from ragward.cli.output import encodable, safe_line, safe_text
from ragward.kernels.characters import DIGIT, LETTER, MARK, UNSPACED, WORD_CLASS, character_table
from ragward.model.results import Hit
from ragward.text.analyzer import Analyzer

_INDENT = "   "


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
        codes = np.frombuffer(text.encode("utf-32-le"), np.uint32)
        classes = (character_table()[codes] & WORD_CLASS).astype(np.uint8).tobytes()

        def matching(pattern: re.Pattern[bytes]) -> list[tuple[int, int]]:
            spans = [match.span(1) for match in pattern.finditer(classes)]
            return [(a, b) for a, b in spans if (terms := self._terms(text[a:b])) and terms <= self._wanted]

        # In a script without spaces, single characters match nearly everywhere.
        return matching(_WORD) + (matching(_PAIR) or matching(_CHARACTER))


def show_hits(hits: list[Hit], query: str, language: str) -> None:
    console = Console(soft_wrap=True, markup=False, highlight=False, emoji=False)
    highlighter = Highlighter(Analyzer(language), query) if console.is_terminal else None

    def marked(text: str, style: str = "") -> Text:
        shown = Text(text := encodable(sys.stdout, text), style)
        for start, end in highlighter.spans(text) if highlighter else []:
            shown.stylize("bold yellow", start, end)
        return shown

    for rank, hit in enumerate(hits, 1):
        citation = encodable(sys.stdout, safe_line(hit.citation))
        console.print(
            Text.assemble(f"{rank}. ", (citation, "bold cyan"), (f"  score {hit.score:.3f}", "dim"))
        )
        if hit.title:
            console.print(marked(_INDENT + safe_line(hit.title), "bold"))
        lines = [(_INDENT + line).rstrip() for line in safe_text(hit.text).split("\n")]
        console.print(marked("\n".join(lines)), end="\n" if rank == len(hits) else "\n\n")
