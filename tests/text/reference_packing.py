"""The plain Python that the kernel which packs a context is held to."""

import re

_CUT = "…"
_GAP = " … "
_PASSAGE_END = "\n</passage>\n"
_SPECIAL = re.compile("[&<>\"'\n]")


def frame(notice: str) -> tuple[str, str]:
    """What comes before and after the passages."""
    return f'<retrieved_context trust="untrusted">\n{_escape(notice)}\n', "</retrieved_context>"


def pack(hits, notice, budget, first=1, ref_of=None, names_collections=False):
    opening, closing = frame(notice)
    parts = [opening]
    room = budget - len(opening) - len(closing)
    shown = {}
    for number, hit in enumerate(hits, first):
        earlier = shown.setdefault((hit.collection, hit.document_id), [])
        text = _escape(_unseen_text(hit, earlier) if earlier else hit.text)
        earlier.append(hit)
        if not text:
            continue
        header = f"{_escape(hit.table_header)}\n" if hit.table_header else ""
        header = "" if header and header in text else header
        attributes = (
            f'number="{number}" ref="{_escape_attribute(ref_of(hit))}"' if ref_of else f'number="{number}"'
        )
        if names_collections:
            attributes += f' collection="{_escape_attribute(hit.collection)}"'
        citation, title = _escape_attribute(hit.citation), _escape_attribute(hit.title)
        section = _escape_attribute(" > ".join(hit.section)) if hit.section else ""
        passage = f"{_passage_start(attributes, citation, title, section)}{header}{text}{_PASSAGE_END}"
        if len(passage) > room:
            cut = _cut_passage(attributes, citation, title, section, header, text, room)
            return "".join([*parts, cut, closing]), True
        parts.append(passage)
        room -= len(passage)
    return "".join([*parts, closing]), False


def _passage_start(attributes: str, citation: str, title: str, section: str) -> str:
    title, section = title and f' title="{title}"', section and f' section="{section}"'
    return f'<passage {attributes} citation="{citation}"{title}{section}>\n'


def _cut_passage(
    attributes: str, citation: str, title: str, section: str, header: str, text: str, room: int
) -> str:
    """Returns as much of a passage as fits, or nothing. Long labels give way to the text."""
    start = _passage_start(
        attributes, _clip(citation, room // 3), _clip(title, room // 6), _clip(section, room // 6)
    )
    start += header if len(header) <= room // 6 else ""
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


def _unseen_text(hit, earlier) -> str:
    pieces = []
    at = hit.start
    for start, end in sorted((other.start, other.end) for other in earlier):
        if start > at:
            pieces.append(hit.text[at - hit.start : start - hit.start].strip())
        at = max(at, end)
    pieces.append(hit.text[at - hit.start :].strip())
    return _GAP.join(filter(None, pieces))


def _escape(text: str) -> str:
    if "&" not in text and "<" not in text and ">" not in text:  # several times faster than replacing nothing
        return text
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _escape_attribute(text: str) -> str:
    if not text or not _SPECIAL.search(text):
        return text
    return _escape(text).replace('"', "&quot;").replace("'", "&#39;").replace("\n", "&#10;")
