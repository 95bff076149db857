"""Packs hits into the escaped, budgeted block that a language model reads."""

from collections.abc import Sequence

from ragward.model.results import Hit

_CUT = "…"
_GAP = " … "
_PASSAGE_END = "\n</passage>\n"


def frame(notice: str) -> tuple[str, str]:
    """What comes before and after the passages."""
    return f'<retrieved_context trust="untrusted">\n{_escape(notice)}\n', "</retrieved_context>"


def pack(hits: Sequence[Hit], notice: str, budget: int) -> tuple[str, bool]:
    """The block, of at most `budget` characters, and whether something was cut to fit.

    Passage n is `hits[n - 1]`, less the text that earlier passages already hold.
    """
    opening, closing = frame(notice)
    parts = [opening]
    room = budget - len(opening) - len(closing)
    shown: dict[str, list[Hit]] = {}
    for number, hit in enumerate(hits, 1):
        earlier = shown.setdefault(hit.document_id, [])
        text = _escape(_unseen_text(hit, earlier) if earlier else hit.text)
        earlier.append(hit)
        if not text:
            continue
        citation, title = _escape_attribute(hit.citation), _escape_attribute(hit.title)
        passage = f"{_passage_start(number, citation, title)}{text}{_PASSAGE_END}"
        if len(passage) > room:
            return "".join([*parts, _cut_passage(number, citation, title, text, room), closing]), True
        parts.append(passage)
        room -= len(passage)
    return "".join([*parts, closing]), False


def _passage_start(number: int, citation: str, title: str) -> str:
    if title:
        return f'<passage number="{number}" citation="{citation}" title="{title}">\n'
    return f'<passage number="{number}" citation="{citation}">\n'


def _cut_passage(number: int, citation: str, title: str, text: str, room: int) -> str:
    """As much of a passage as fits, or nothing. Long labels give way to the text."""
    start = _passage_start(number, _clip(citation, room // 3), _clip(title, room // 6))
    text = _clip(text, room - len(start) - len(_PASSAGE_END))
    return f"{start}{text}{_PASSAGE_END}" if text else ""


def _clip(escaped: str, limit: int) -> str:
    """At most `limit` characters of escaped text, never ending inside an entity."""
    if len(escaped) <= limit:
        return escaped
    kept = escaped[: max(limit - len(_CUT), 0)]
    if kept.rfind("&") > kept.rfind(";"):
        kept = kept[: kept.rfind("&")]
    return kept and kept + _CUT


def _unseen_text(hit: Hit, earlier: list[Hit]) -> str:
    pieces = []
    at = hit.start
    for start, end in sorted((other.start, other.end) for other in earlier):
        if start > at:
            pieces.append(hit.text[at - hit.start : start - hit.start].strip())
        at = max(at, end)
    pieces.append(hit.text[at - hit.start :].strip())
    return _GAP.join(filter(None, pieces))


def _escape(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _escape_attribute(text: str) -> str:
    return _escape(text).replace('"', "&quot;").replace("'", "&#39;").replace("\n", "&#10;")
