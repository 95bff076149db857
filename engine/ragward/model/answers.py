"""The parts of a chat model's answer that the library, the service and its client share."""

from dataclasses import dataclass, field
from typing import Any

from ragward.model.results import Hit


@dataclass(frozen=True, kw_only=True)
class Citation:
    """One cited number. `text[start:end]` of the answer is its brackets, which may hold other numbers too.

    `hit` is None if the number names no passage that the caller may read.
    """

    number: int
    start: int
    end: int
    hit: Hit | None = None


@dataclass(frozen=True, kw_only=True)
class CitedText:
    """What a model said. `citations` name a passage, and `unresolved` ones don't.

    `relevant` is True if a search of this turn found something relevant, False if each found nothing, and
    None if there was no search or no verdict.
    """

    text: str
    citations: list[Citation]
    unresolved: list[Citation]
    searched: bool
    relevant: bool | None
    finish_reason: str | None

    @property
    def passages(self) -> dict[int, Hit]:
        """The passages that are cited, by number."""
        cited = {each.number: each.hit for each in self.citations if each.hit}
        return dict(sorted(cited.items()))


@dataclass(frozen=True, kw_only=True)
class ServedAnswer(CitedText):
    """An answer over HTTP. `history` is the whole conversation, to send with the next question."""

    usage: dict[str, int]
    history: list[dict[str, Any]] = field(repr=False)
