"""Where a retrieval tool's passages come from, and how they are numbered and packed."""

import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ragward.model.access import Access, check_caller, meets, to_json
from ragward.model.checks import check_collections, check_list
from ragward.model.conditions import Condition
from ragward.model.context import CapturedContext
from ragward.model.errors import CollectionNotFoundError, InvalidInputError, MissingContextError
from ragward.model.options import Options
from ragward.model.packing import passage_numbers, renumbered, with_doubt
from ragward.model.results import Hit
from ragward.model.where import both, check_where, is_collection
from ragward.tools.base import DelegatingTool, Tool
from ragward.tools.citing import marks_in
from ragward.tools.errors import ToolError
from ragward.tools.invocation import Invocation, current_invocation
from ragward.tools.messages import Message, references_in
from ragward.tools.references import SOURCE, Fetched, PassageKey, Reference, Retrieved

if TYPE_CHECKING:
    from ragward.service.methods.base import Where
    from ragward.service.rag import Rag

Principals = Collection[str] | Callable[[Invocation], Collection[str]]
RefOf = Callable[[Hit], str]

CALLERS_WHERE = "ragward.where"  # among the options' properties: a filter that a protocol's caller sent
_FARTHEST_CITATION = 1000  # beyond the last passage; a larger number in brackets is a year or the like


class Source:
    """The collections, principals and metadata filter to which the host limits a tool."""

    def __init__(
        self,
        rag: "Rag",
        collection: str | Collection[str],
        principals: Principals,
        where: "Where | None",
        ref_of: RefOf | None,
    ) -> None:
        if not hasattr(rag, "options"):
            raise InvalidInputError(
                f"rag must be a Rag (an AsyncRag's is its `rag`), not {type(rag).__name__}"
            )
        self.rag, self.collections, self._ref_of = rag, check_collections(collection), ref_of
        self._principals = (
            principals if callable(principals) else check_caller(principals, rag.options.max_principals)
        )
        check_where(where, rag.options.max_metadata_characters)
        self._where = _copied(where or {})

    def reader(self) -> "Reader":
        """Binds the source to the present tenant, and to the caller of the running tool."""
        principals, invocation = self._principals, current_invocation()
        if callable(principals):
            if invocation is None:
                raise MissingContextError(
                    "principals is a function of the invocation; run the tool in a ToolLoop"
                )
            principals = check_caller(principals(invocation), self.rag.options.max_principals)
        wanted = invocation.options.properties.get(CALLERS_WHERE) if invocation else None
        return Reader(self, principals, self.narrowed(self._where, wanted))

    def narrowed(self, where: "Where", wanted: Any) -> "Where":
        """Adds a filter that came with a call, so that a document must pass both."""
        try:
            if check_where(wanted, limit := self.rag.options.max_metadata_characters):
                check_where(where := both(where, wanted) if where else wanted, limit)
        except InvalidInputError as error:
            raise ToolError(str(error)) from error
        return where

    def pack(self, hits: Sequence[Hit], numbers: list[int], relevant: bool | None) -> Retrieved:
        return packed(hits, numbers, self.rag.options, self._ref_of, len(self.collections) > 1, relevant)


def source_of(tool: Tool) -> Source | None:
    """Returns the source through which a tool's passages may be fetched again.

    A wrapper that overrides `invoke` has none, since a fetch would bypass whatever it refuses or redacts.
    """
    if isinstance(tool, DelegatingTool):
        return source_of(tool.inner) if type(tool).invoke is DelegatingTool.invoke else None
    source = tool.properties.get(SOURCE)
    return source if isinstance(source, Source) else None


def _copied(value: Any) -> Any:
    """Copies a checked filter, so that the host cannot change it by accident."""
    if isinstance(value, Mapping):
        return {key: _copied(each) for key, each in value.items()}
    return list(map(_copied, value)) if is_collection(value) else value


class Reader:
    """A source as one caller may read it. Nothing is cached, so each call sees the latest revocation."""

    def __init__(self, source: Source, principals: Collection[str], where: "Where") -> None:
        self.source, self.principals, self.where, self._context = source, principals, where, CapturedContext()

    @cached_property
    def _conditions(self) -> tuple[Condition, ...]:
        return check_where(self.where, self.source.rag.options.max_metadata_characters)

    def fetch(self, collection: str, id: str) -> Fetched | None:
        """Returns a document, or None if it is missing, unreadable or outside the filter."""
        found = self._context.run(self.source.rag.get, collection, id, principals=self.principals)
        if found and meets(Access((), to_json(found.metadata), None), self._conditions):
            return Fetched(collection, found)
        return None

    def fetch_again(self, collection: str, id: str) -> Fetched | None:
        """Does what `fetch` does, for a document whose whole collection may have been dropped since."""
        try:
            return self.fetch(collection, id)
        except CollectionNotFoundError:
            return None

    def show(self, hits: Sequence[Hit], relevant: bool | None = None) -> Retrieved:
        """Packs what a tool has just found, under the conversation's numbers."""
        return self.source.pack(hits, _ledger().numbers(hits, self), relevant)


class Ledger:
    """Hands out the passage numbers that follow those in a conversation.

    Those that the model has cited count too, since the history may have lost their passages.

    If it `remembers`, a passage that is found again keeps its number, and `readers` has who found it.
    """

    def __init__(self, messages: Sequence[Message] = (), *, remembers: bool = False) -> None:
        known = {each.number: each.key for each in references_in(messages)}
        written = (n for each in messages if each.role == "tool" for n in passage_numbers(each.content))
        last = max([0, *known, *written, *(number for each in messages for number in each.seen)])
        marks = (mark for each in messages if each.role == "assistant" for mark in marks_in(each.content))
        cited = (max(ends) for mark in marks for ends in mark.ranges)
        self._last = max([last, *(number for number in cited if number < last + _FARTHEST_CITATION)])
        self._numbers = {key: number for number, key in known.items() if remembers}
        self._remembers, self._lock = remembers, threading.Lock()
        self.readers: dict[PassageKey, Reader] = {}

    def numbers(self, hits: Sequence[Hit], reader: Reader | None = None) -> list[int]:
        numbers = []
        with self._lock:
            for key in (Reference.of(hit).key for hit in hits):
                if (number := self._numbers.get(key)) is None:
                    number = self._last = self._last + 1
                if self._remembers:
                    self._numbers[key] = number
                    if reader:
                        self.readers[key] = reader
                numbers.append(number)
        return numbers


def _ledger() -> Ledger:
    if (invocation := current_invocation()) is None:
        return Ledger()
    state = invocation.state
    ledger: Ledger = state.get(Ledger) or state.setdefault(Ledger, Ledger(invocation.messages))
    return ledger


def pack_context(
    hits: Iterable[Hit], *, options: Options | None = None, ref_of: RefOf | None = None
) -> Retrieved:
    """Packs any hits, in their order, into the escaped and budgeted context that `search` gives.

    Passages are numbered from 1, or inside a tool as the conversation numbers them. `options` give the
    budget and the notice. Hits of several collections name theirs.
    """
    listed = check_list("hits", hits)
    if not all(isinstance(each, Hit) for each in listed) or not isinstance(options, Options | None):
        raise InvalidInputError("hits must be a list of Hit, and options an Options")
    are_several = len({hit.collection for hit in listed}) > 1
    return packed(listed, _ledger().numbers(listed), options or Options(), ref_of, are_several, None)


def packed(
    hits: Sequence[Hit],
    numbers: list[int],
    options: Options,
    ref_of: RefOf | None,
    names_collections: bool,
    relevant: bool | None,
) -> Retrieved:
    from ragward.text.packing import pack  # not at the top, since it loads numba

    notice, budget = options.context_notice, options.max_context_characters
    notice = with_doubt(notice, budget) if relevant is False else notice
    first = min(numbers, default=1)
    if numbers != list(range(first, first + len(numbers))):
        first = max(numbers)  # the real numbers are then no longer, so the budget holds
    block, truncated = pack(hits, notice, budget, first, ref_of, names_collections)
    result = Retrieved(renumbered(block, lambda number: numbers[number - first]))
    result.hits, result.truncated, result.relevant = list(hits), truncated, relevant
    result.passages = {numbers[each - first]: hits[each - first] for each in passage_numbers(block)}
    return result
