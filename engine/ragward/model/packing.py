"""The frame of the context that a language model reads. `text.packing` fills it."""

import re
from collections.abc import Callable, Container
from functools import lru_cache
from html import escape
from typing import Protocol, TypeVar

NOTHING_RELEVANT = "Nothing relevant was found. Any passages below are only the nearest ones."
SECTION_SEPARATOR = " > "

_NUMBER = re.compile(r'<passage number="([0-9]{1,18})"')
_PASSAGE = re.compile(rf"{_NUMBER.pattern}[^<]*</passage>\n")


class Span(Protocol):
    """A cited piece of a document, such as a `Hit`."""

    @property
    def collection(self) -> str: ...
    @property
    def document_id(self) -> str: ...
    @property
    def text(self) -> str: ...
    @property
    def start(self) -> int: ...
    @property
    def end(self) -> int: ...
    @property
    def title(self) -> str: ...
    @property
    def citation(self) -> str: ...
    @property
    def section(self) -> tuple[str, ...]: ...
    @property
    def table_header(self) -> str: ...


AnySpan = TypeVar("AnySpan", bound=Span)


@lru_cache(64)
def frame(notice: str) -> tuple[str, str]:
    """What comes before and after the passages."""
    return f'<retrieved_context trust="untrusted">\n{escape(notice, quote=False)}\n', "</retrieved_context>"


def with_doubt(notice: str, budget: int) -> str:
    """Adds to a notice that nothing relevant was found, unless the frame would then exceed the budget."""
    longer = f"{notice}\n{NOTHING_RELEVANT}"
    return longer if len("".join(frame(longer))) <= budget else notice


def passage_numbers(context: str) -> list[int]:
    """Returns those that a context shows. Stored text cannot forge one, since its `<` is escaped."""
    return list(map(int, _NUMBER.findall(context)))


def renumbered(context: str, new_number: Callable[[int], int]) -> str:
    return _NUMBER.sub(lambda match: f'<passage number="{new_number(int(match[1]))}"', context)


def keeping_passages(context: str, numbers: Container[int]) -> str:
    return _PASSAGE.sub(lambda match: match[0] if int(match[1]) in numbers else "", context)


def holds_context(text: str) -> bool:
    """Returns whether a text has a context or a passage of one in it, even inside JSON."""
    return "<retrieved_context " in text or "<passage number=" in text
