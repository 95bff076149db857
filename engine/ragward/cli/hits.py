"""Shows hits to a person, with the query's terms highlighted."""

import sys

from rich.console import Console
from rich.text import Text

from ragward.cli.output import encodable, safe_line, safe_text
from ragward.model.packing import SECTION_SEPARATOR
from ragward.model.results import Hit
from ragward.text.analyzer import Analyzer
from ragward.text.highlighting import Highlighter

_INDENT = "   "


def show_hits(hits: list[Hit], query: str, languages: dict[str, str]) -> None:
    """`languages` has that of each collection that was searched."""
    console = Console(soft_wrap=True, markup=False, highlight=False, emoji=False)
    highlighter: Highlighter | None = None

    def marked(text: str, style: str = "") -> Text:
        shown = Text(text := encodable(sys.stdout, text), style)
        for start, end in highlighter.spans(text) if highlighter else []:
            shown.stylize("bold yellow", start, end)
        return shown

    for rank, hit in enumerate(hits, 1):
        highlighter = Highlighter(Analyzer(languages[hit.collection]), query) if console.is_terminal else None
        citation = f"{hit.collection}: {hit.citation}" if len(languages) > 1 else hit.citation
        citation = encodable(sys.stdout, safe_line(citation))
        console.print(
            Text.assemble(f"{rank}. ", (citation, "bold cyan"), (f"  score {hit.score:.3f}", "dim"))
        )
        place = [hit.title, *hit.section[hit.section[:1] == (hit.title,) :]]
        if any(place):
            console.print(marked(_INDENT + safe_line(SECTION_SEPARATOR.join(filter(None, place))), "bold"))
        is_headless = hit.table_header not in hit.text
        text = f"{hit.table_header}\n{hit.text}" if is_headless else hit.text
        lines = [(_INDENT + line).rstrip() for line in safe_text(text).split("\n")]
        console.print(marked("\n".join(lines)), end="\n" if rank == len(hits) else "\n\n")
