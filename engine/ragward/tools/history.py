"""Decides what each request tells the model of its conversation.

Passages are fetched under the caller's present access, shown once, and fitted to a budget. No text of a
document that came in with the messages is trusted, whether they were stored or kept in memory.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain, pairwise
from typing import Any, NamedTuple

from pydantic_core import to_json

from ragward.model.errors import InvalidInputError
from ragward.model.options import Options
from ragward.model.packing import keeping_passages, passage_numbers
from ragward.model.results import Hit
from ragward.tools.chat import ChatOptions, check_options
from ragward.tools.invocation import Invocation, invoking
from ragward.tools.messages import (
    UNREFERENCED,
    Message,
    Messages,
    ToolCall,
    check_messages,
    references_in,
    retrieval_of,
    rounds_of,
    settled,
    without_private_words,
)
from ragward.tools.references import SOURCE, Fetched, PassageKey, Reference, Retrieval, Retrieved
from ragward.tools.running import current_cancellation
from ragward.tools.sources import Ledger, Reader, Source, packed, source_of

# The most that one request fetches for earlier runs, newest first, since a client may write the references.
MOST_PASSAGES, MOST_CHARACTERS = 512, 2**24
_SCANNED_PER_CHARACTER = 64  # the text before a passage is only scanned for lines, so it counts for less
_CACHED_DOCUMENTS = 32
_MESSAGE_CHARACTERS = 16  # about what the frame of a message or a call costs


class Request(NamedTuple):
    """The messages to send, and the numbers of the passages that they show."""

    messages: list[Message]
    seen: tuple[int, ...]


class History:
    """The messages of one run: those that it was given, then its own."""

    def __init__(self, messages: list[Message], options: ChatOptions) -> None:
        self.messages, self.options, self.given = messages, options, len(messages)
        self.ledger = Ledger(messages, remembers=True)
        self.state: dict[Any, Any] = {Ledger: self.ledger}
        self.sources = {source: each for each in options.tools if (source := source_of(each))}
        self.searches = {
            each.name for each in options.tools if SOURCE in each.properties
        }  # also wrapped ones

    @property
    def has_passages(self) -> bool:
        return any(map(retrieval_of, self.messages))

    def request(self, budget: int | None) -> Request:
        """Returns what to send now. `budget` bounds the characters of the turns before the present one."""
        return _Writer(self).request(budget)

    def hits(self, is_wanted: Callable[[int], bool], *, is_limited: bool = True) -> dict[int, Hit]:
        """Returns the passages that are still readable, by number.

        A number that a context without references also has may mean either passage, so it is left out.
        """
        access = _Access(self, is_limited=is_limited)
        taken = _numbers_in(filter(_is_unreferenced, self.messages))
        latest = {each.number: each for each in references_in(self.messages) if is_wanted(each.number)}
        return {n: hit for n, each in latest.items() if n not in taken and (hit := access.hit(each))}


def passages(messages: Messages, options: ChatOptions | None = None) -> dict[int, Hit]:
    """Returns the hits that the tools among these messages showed the model, by passage number.

    With `options` it fetches them through the retrieval tools there, and leaves out those that have changed
    or that the caller may no longer read. Without, it returns them as they were found, which loaded messages
    cannot give.
    """
    listed = check_messages(messages)
    if options is not None:
        return History(listed, check_options(options)).hits(lambda _: True, is_limited=False)
    if any(references_in(each for each in listed if not isinstance(each.result, Retrieved))):
        raise InvalidInputError("stored passages must be fetched; pass the ChatOptions with the search tool")
    return dict(chain.from_iterable(each.passages.items() for each in _results(listed)))


def _results(messages: Iterable[Message]) -> Iterator[Retrieved]:
    return (each.result for each in messages if isinstance(each.result, Retrieved))


class _Access:
    """Which passages the caller may read at this moment. It lasts for one request."""

    def __init__(self, history: History, *, is_limited: bool = True) -> None:
        self._history, self._is_limited = history, is_limited
        own = history.messages[history.given :]
        self._own = {Reference.of(hit).key: hit for each in _results(own) for hit in each.passages.values()}
        self._hits: dict[PassageKey, Hit | None] = {}
        # What the last round found has just been checked, unless another tool may have changed it since.
        if own and all(each.retrieval for each in rounds_of(own)[-1][1:]):
            self._hits = {each.key: self._own.get(each.key) for each in references_in(rounds_of(own)[-1])}
        self._passages = self._characters = 0
        self._readers: dict[Source, Reader] = {}
        self._fetch = lru_cache(_CACHED_DOCUMENTS)(Reader.fetch_again)

    def hit(self, reference: Reference) -> Hit | None:
        if (key := reference.key) not in self._hits:
            current_cancellation().check()
            self._hits[key] = self._own_hit(reference) if key in self._own else self._earlier_hit(reference)
        return self._hits[key]

    def _own_hit(self, reference: Reference) -> Hit | None:
        """The host's own retrieval, through `pack_context`, has no reader. It holds for this run."""
        reader = self._history.ledger.readers.get(reference.key)
        return self._own[reference.key] if reader is None or self._holder(reader, reference) else None

    def _earlier_hit(self, reference: Reference) -> Hit | None:
        self._passages += 1
        self._characters += max(reference.end - reference.start, 0) + reference.end // _SCANNED_PER_CHARACTER
        if self._is_limited and (self._passages > MOST_PASSAGES or self._characters > MOST_CHARACTERS):
            return None
        for source in self._history.sources:
            is_offered = reference.collection in source.collections
            if is_offered and (fetched := self._holder(self._reader(source), reference)):
                return fetched.hit(reference)
        return None

    def _holder(self, reader: Reader, reference: Reference) -> Fetched | None:
        fetched = self._fetch(reader, reference.collection, reference.document_id)
        return fetched if fetched and fetched.holds(reference) else None

    def _reader(self, source: Source) -> Reader:
        if source in self._readers:
            return self._readers[source]
        history, tool = self._history, self._history.sources[source]
        invocation = Invocation(
            tool=tool,
            call=ToolCall("", tool.name, "{}"),
            options=history.options,
            messages=tuple(history.messages),
            state=history.state,
        )
        with invoking(invocation):
            return self._readers.setdefault(source, source.reader())


class _Writer:
    """Writes one request, from the newest message to the oldest. A passage stands where it was last found."""

    def __init__(self, history: History) -> None:
        self._history, self._access = history, _Access(history)
        messages = list(settled(history.messages))
        starts = [at for at, each in enumerate(messages) if at and each.role == "user"]
        *self._earlier, self._present = (messages[a:b] for a, b in pairwise([0, *starts, len(messages)]))
        # What the host retrieved itself and put into the present turn is as fresh as this run's own results.
        is_resumed = any(each.awaiting for each in self._present)
        by_host = [] if is_resumed else [each for each in self._present if each.retrieval is None]
        own = history.messages[history.given :]
        self._own, self._by_host = set(map(id, own)), set(map(id, by_host)) - set(map(id, own))
        self._references = defaultdict[int, list[Reference]](list)
        for reference in references_in(each for each in messages if id(each) not in self._by_host):
            self._references[reference.number].append(reference)
        self._shows_unreferenced = any(map(_is_unreferenced, [*own, *by_host]))
        self._numbers: dict[PassageKey, int] = {}  # of the passages written so far
        self._uncut = defaultdict[tuple[str, str], list[Reference]](list)  # the whole ones, by document
        self._verdicts: dict[int, bool] = {}

    def request(self, budget: int | None) -> Request:
        present, room = self._whole(self._present), float("inf") if budget is None else budget
        turns: list[list[Message]] = []  # newest first
        for turn in reversed(self._earlier):
            room -= _size(bare := self._bare(turn))
            turns.append(bare if room >= 0 else [each for each in turn if each.role == "system"])
        has_room = room >= 0
        for at, turn in enumerate(reversed(self._earlier)):
            if has_room:
                room -= _size(whole := self._whole(turn)) - _size(turns[at])
                has_room = room >= 0
            turns[at] = whole if has_room else list(map(self._said, turns[at]))
        messages = [*chain.from_iterable(reversed(turns)), *present]
        seen = _numbers_in(messages) | ({UNREFERENCED} if self._shows_unreferenced else set())
        return Request(messages, tuple(sorted(seen)))

    def _whole(self, turn: list[Message]) -> list[Message]:
        return [self._told(each) if each.role == "tool" else self._said(each) for each in turn[::-1]][::-1]

    def _bare(self, turn: list[Message]) -> list[Message]:
        """Returns a turn without its reasoning, and without its searches: both the calls and the results."""
        kept: list[Message] = []
        for first, *answers in rounds_of(turn):
            dropped = {each.tool_call_id for each in answers if retrieval_of(each)}
            dropped |= {call.id for call in first.tool_calls if call.name in self._history.searches}
            calls = tuple(call for call in first.tool_calls if call.id not in dropped)
            if (first.content or calls or not first.tool_calls) and not retrieval_of(first):
                seen = first.seen if calls else ()
                kept.append(replace(without_private_words(first), tool_calls=calls, seen=seen))
            kept += (each for each in answers if each.tool_call_id not in dropped)
        return kept

    def _said(self, message: Message) -> Message:
        """Withholds the model's reasoning and arguments if they may quote a passage that is now closed."""
        if not message.seen:
            return message
        is_own = id(message) in self._own  # what has no reference holds for the run that was shown it
        if all(self._is_readable(n) if n in self._references else is_own for n in message.seen):
            return replace(message, seen=())
        return without_private_words(message)

    def _is_readable(self, number: int) -> bool:
        if number not in self._verdicts:
            self._verdicts[number] = all(map(self._access.hit, self._references[number]))
        return self._verdicts[number]

    def _told(self, message: Message) -> Message:
        """Writes a tool's result with those of its passages that are readable and not shown further on."""
        retrieval, is_own = retrieval_of(message), id(message) in self._own
        if retrieval is None or id(message) in self._by_host:
            return message
        told = partial(Message, "tool", tool_call_id=message.tool_call_id)
        if not retrieval.references:
            return told(message.content if is_own else _without_references(retrieval))
        shown, later, closed = dict[int, Reference](), dict[int, int](), list[int]()
        for reference in retrieval.references:
            if not self._access.hit(reference):
                closed.append(reference.number)
            elif (cover := self._cover(reference)) is not None:
                later[reference.number] = cover
            else:
                shown[reference.number], self._numbers[reference.key] = reference, reference.number
        lines = list(_notes(later, closed))
        if shown:
            is_at_hand = is_own and isinstance(message.result, Retrieved)
            block = message.result if is_at_hand else self._packed(shown, retrieval)
            lines.insert(0, keeping_passages(block, shown))
            uncut = list(block.passages)[: -1 if block.truncated else None]
            for number in shown.keys() & uncut:
                self._uncut[shown[number].key[:2]].append(shown[number])
        return told("\n".join(lines))

    def _cover(self, reference: Reference) -> int | None:
        """Returns the number of a passage further on that has all of this one's text."""
        wider = (each.number for each in self._uncut[reference.key[:2]] if each.contains(reference))
        return self._numbers.get(reference.key) or next(wider, None)

    def _packed(self, shown: dict[int, Reference], retrieval: Retrieval) -> Retrieved:
        hits = {number: hit for number, each in shown.items() if (hit := self._access.hit(each))}
        collection, sources = next(iter(hits.values())).collection, self._history.sources
        source = next((each for each in sources if collection in each.collections), None)
        if source is None:  # they are readable because this run found them again, by other means
            return packed(list(hits.values()), list(hits), Options(), None, False, retrieval.relevant)
        return source.pack(list(hits.values()), list(hits), retrieval.relevant)


def _without_references(retrieval: Retrieval) -> str:
    if retrieval.relevant is False:
        return "Nothing relevant was found."
    return "This result is no longer available. Search again if you need it."


def _notes(later: dict[int, int], closed: list[int]) -> Iterator[str]:
    if again := [number for number, cover in later.items() if number == cover]:
        yield f"Shown further on: {_listed(again)}."
    yield from (f"[{number}] is part of [{cover}]." for number, cover in later.items() if number != cover)
    if closed:
        yield f"No longer available, so neither use nor cite: {_listed(closed)}."


def _listed(numbers: Iterable[int]) -> str:
    return ", ".join(f"[{number}]" for number in numbers)


def _is_unreferenced(message: Message) -> bool:
    """Returns whether a tool's message stands for text of documents that cannot be fetched again."""
    retrieval = retrieval_of(message)
    return retrieval is not None and not retrieval.references and retrieval.relevant is not False


def _numbers_in(messages: Iterable[Message]) -> set[int]:
    return {number for each in messages if each.role == "tool" for number in passage_numbers(each.content)}


def _size(messages: Sequence[Message]) -> int:
    """Counts characters. The host's instructions are outside the budget."""
    size = 0
    for each in (each for each in messages if each.role != "system"):
        size += _MESSAGE_CHARACTERS + len(each.content) + len(each.tool_call_id or "")
        size += sum(_MESSAGE_CHARACTERS + len(c.id + c.name + c.arguments) for c in each.tool_calls)
        size += len(to_json(each.provider_data)) if each.provider_data else 0
    return size
