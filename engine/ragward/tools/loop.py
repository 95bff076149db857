"""Runs a model's tool calls until it answers, or until a call needs approval.

`Run.steps` makes every decision and does no I/O. `updates_of` and `aupdates_of` carry its steps out, and a
whole response is built from their updates.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field, replace
from secrets import token_hex
from typing import Any, NamedTuple

from ragward.model.checks import check_integer
from ragward.model.context import CapturedContext
from ragward.model.errors import InvalidInputError, RagError
from ragward.model.threads import ThreadPool
from ragward.tools.approvals import (
    Approvals,
    MemoryApprovals,
    check_decided,
    key_of,
    passed_over,
    take_all,
    waiting_in,
)
from ragward.tools.base import ServiceProvider
from ragward.tools.chat import ChatClient, ChatOptions, ChatResponse, ChatUpdate, check_options
from ragward.tools.errors import ToolLoopError
from ragward.tools.history import History, Request
from ragward.tools.invocation import Attempt, Invocation, unknown_tool
from ragward.tools.messages import Message, Messages, check_messages, refusal, rounds_of
from ragward.tools.running import Captured, current_cancellation, on_thread


@dataclass(frozen=True)
class ToolLoop(ChatClient):
    """A chat client that runs the tools for another. Conversations and tenants may share it.

    After `max_rounds` of calls the model is asked once more, without tools. One round more than
    `max_consecutive_errors` in which a tool fails is a `ToolLoopError`. `max_history_characters` bounds what
    is sent of earlier turns. `approvals` records the calls that wait for a decision.
    """

    client: ChatClient
    _: KW_ONLY
    services: ServiceProvider | None = None
    max_rounds: int = 40
    max_consecutive_errors: int = 3
    max_concurrent_calls: int = 1
    detailed_errors: bool = False
    max_history_characters: int | None = None
    approvals: Approvals = field(default_factory=MemoryApprovals, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not hasattr(self.client, "complete"):
            raise InvalidInputError(
                f"client must be a ChatClient such as OpenAIChat, not {type(self.client).__name__}"
            )
        if self.services is not None and not hasattr(self.services, "get"):
            raise InvalidInputError(
                f"services must have get(key), as a dict has, unlike a {type(self.services).__name__}"
            )
        if not (hasattr(self.approvals, "add") and hasattr(self.approvals, "take")):
            raise InvalidInputError("approvals must have add(key) and take(key), as SqliteApprovals has")
        check_integer("max_rounds", self.max_rounds, 1, 2**31)
        check_integer("max_consecutive_errors", self.max_consecutive_errors, 0, 2**31)
        check_integer("max_concurrent_calls", self.max_concurrent_calls, 1, 2**31)
        if self.max_history_characters is not None:
            check_integer("max_history_characters", self.max_history_characters, 0, 2**62)

    def complete(self, messages: Messages, options: ChatOptions | None = None) -> ChatResponse:
        return ChatResponse.of(updates_of(Run(self, messages, options, streaming=False)))

    def stream(
        self, messages: Messages, options: ChatOptions | None = None
    ) -> Generator[ChatUpdate, None, None]:
        return Captured().iterate(updates_of(Run(self, messages, options, streaming=True)))

    def acomplete(
        self, messages: Messages, options: ChatOptions | None = None
    ) -> Coroutine[Any, Any, ChatResponse]:
        run = Run(self, messages, options, streaming=False)

        async def gathered() -> ChatResponse:
            return ChatResponse.of([update async for update in aupdates_of(run)])

        return Captured().run(gathered)

    def astream(
        self, messages: Messages, options: ChatOptions | None = None
    ) -> AsyncGenerator[ChatUpdate, None]:
        return Captured().aiterate(aupdates_of(Run(self, messages, options, streaming=True)))


class _Ask(NamedTuple):
    """Send a request, and give each update of the reply to `Run.receive`."""

    messages: list[Message]
    options: ChatOptions


class _Call(NamedTuple):
    """Run these calls, as many at once as the loop allows."""

    attempts: list[Attempt]


class _Block(NamedTuple):
    """Do work that may wait for a store."""

    work: Callable[[], None]


_Step = _Ask | _Call | _Block | ChatUpdate


def updates_of(run: "Run") -> Generator[ChatUpdate, None, None]:
    client, at_once = run.loop.client, run.loop.max_concurrent_calls
    with run.reporting():
        for step in run.steps():
            match step:
                case _Ask() if run.streaming:
                    for update in client.stream(*step):
                        yield from run.receive(update)
                case _Ask():
                    run.receive(client.complete(*step).as_update())
                case _Call([attempt]) if at_once == 1:
                    CapturedContext().run(attempt.run)
                case _Call(attempts):
                    with ThreadPool(at_once, "ragward-tool") as pool:
                        for future in [pool.submit(CapturedContext().run, each.run) for each in attempts]:
                            future.result()
                case _Block(work):
                    work()
                case _:
                    yield step


async def aupdates_of(run: "Run") -> AsyncGenerator[ChatUpdate, None]:
    client, slots = run.loop.client, asyncio.Semaphore(run.loop.max_concurrent_calls)

    async def in_turn(attempt: Attempt) -> None:
        async with slots:
            await attempt.arun()

    with run.reporting():
        for step in run.steps():
            match step:
                case _Ask() if run.streaming:
                    # asyncio closes a dropped stream. `aclosing` would race with it when the event loop ends.
                    async for update in client.astream(*step):
                        for shown in run.receive(update):
                            yield shown
                case _Ask():
                    run.receive((await client.acomplete(*step)).as_update())
                case _Call(attempts):
                    async with asyncio.TaskGroup() as group:
                        for attempt in attempts:
                            group.create_task(in_turn(attempt))
                case _Block(work):
                    await on_thread(work)
                case _:
                    yield step


class Run:
    """The state of one run of a loop, which starts with a request or with the calls that had paused."""

    def __init__(
        self, loop: ToolLoop, messages: Messages, options: ChatOptions | None, *, streaming: bool
    ) -> None:
        self.loop, self.streaming, self._options = loop, streaming, check_options(options)
        self.history = History(check_messages(messages), self._options)
        self._tools = {each.name: each for each in self._options.tools}
        self._paused = waiting_in(self.history.messages)
        self._passed_over = passed_over(self.history.messages)
        check_decided(self._options.decisions, self._paused)
        self._request = Request([], ())
        self._received: list[ChatUpdate] = []
        self._rounds: list[ChatUpdate] = []

    @property
    def response(self) -> ChatResponse:
        """The rounds that are whole."""
        return ChatResponse.of(self._rounds)

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Gives an error the messages so far, since their tools have run."""
        try:
            yield
        except RagError as error:
            vars(error)["response"] = self.response
            raise

    def receive(self, update: ChatUpdate) -> list[ChatUpdate]:
        """Records an update, and returns the text to pass on. Messages wait for their calls' answers."""
        current_cancellation().check()
        self._received.append(update)
        return [ChatUpdate(text=update.text)] if update.text else []

    def steps(self) -> Iterator[_Step]:
        options, failed_rounds = self._options, 0
        current_cancellation().check()
        if self._passed_over:
            yield _Block(self._withdraw)
        while True:
            is_resuming = self._paused and not self._rounds
            ended = yield from (self._resumed_round() if is_resuming else self._round(options))
            current_cancellation().check()
            if ended:
                return
            errors = [each.error for each in self._rounds[-1].messages if each.error is not None]
            failed_rounds = failed_rounds + 1 if errors else 0
            if failed_rounds > self.loop.max_consecutive_errors:
                raise self._too_many(errors)
            if len(self._rounds) == self.loop.max_rounds:
                options = replace(options, tools=(), tool_choice="auto")
            elif options.tool_choice != "none":  # a forced call would be forced for ever
                options = replace(options, tool_choice="auto")

    def _round(self, options: ChatOptions) -> Generator[_Step, None, bool]:
        """Asks the model and answers its calls. Returns whether the run has ended."""
        if self.history.has_passages:
            yield _Block(self._prepare)
        else:
            self._prepare()
        yield _Ask(self._request.messages, replace(options, decisions={}) if options.decisions else options)
        reply, self._received = ChatResponse.of(self._received), []
        said = [self._with_seen(each) for each in reply.messages]
        calls = said[-1].tool_calls if said else ()
        is_last = len(self._rounds) == self.loop.max_rounds
        if is_last or self._options.tool_choice == "none":
            plan: dict[int, Attempt | Message] = {
                at: refusal(call, "no tool may be called now.") for at, call in enumerate(calls)
            }
        else:
            so_far = (*self.history.messages, *said)
            plan = {at: self._plan(so_far, at) for at in range(len(calls))}
        waiting = {at for at, each in plan.items() if _needs_approval(each)}
        if waiting:  # recorded before any call runs, whose result a failure to record would lose
            paused = replace(said[-1], awaiting={calls[at].id: token_hex(16) for at in sorted(waiting)})
            yield _Block(lambda: self._record(paused))
        at_once = {at: each for at, each in plan.items() if at not in waiting}
        is_terminated = yield from self._run(at_once)
        if waiting and not is_terminated:  # or else they are answered as not run
            said[-1], plan = paused, at_once
        ended_by = "terminated" if is_terminated else "max_rounds" if is_last else None
        yield self._end(replace(reply, messages=said), plan, ended_by)
        return not calls or bool(ended_by or waiting)

    def _resumed_round(self) -> Generator[_Step, None, bool]:
        """Answers the paused calls that the host has decided. Returns whether the run has ended."""
        decisions, messages = self._options.decisions, self.history.messages
        so_far = tuple(messages[: len(messages) + 1 - len(rounds_of(messages)[-1])])
        paused, plan = dict(self._paused), dict[int, Attempt | Message]()
        for at, call in enumerate(so_far[-1].tool_calls):
            pending = paused.pop(call, None)  # once, even if an edited message lists it twice
            if pending and pending.id in decisions:
                declined = refusal(call, "the call was declined, and was not run.")
                plan[at] = self._plan(so_far, at) if decisions[pending.id] else declined
        yield _Block(self._take_decided)
        is_terminated = yield from self._run(plan)
        yield self._end(ChatResponse(messages=[]), plan, "terminated" if is_terminated else None)
        return is_terminated or bool(self._rounds[-1].pending)

    def _prepare(self) -> None:
        self._request = self.history.request(self.loop.max_history_characters)

    def _with_seen(self, message: Message) -> Message:
        has_private_words = message.tool_calls or message.provider_data
        return replace(message, seen=self._request.seen) if has_private_words else message

    def _record(self, message: Message) -> None:
        for pending in waiting_in([message]).values():
            self.loop.approvals.add(key_of(pending.id, self._options.subject))

    def _take_decided(self) -> None:
        """Goes in the calls' order, so that of two resumptions at once the loser takes nothing."""
        decided = (each.id for each in self._paused.values() if each.id in self._options.decisions)
        take_all(self.loop.approvals, [key_of(id, self._options.subject) for id in decided])

    def _withdraw(self) -> None:
        """Sees to it that an older copy of the conversation cannot run what the user has passed over."""
        for pending in self._passed_over:
            self.loop.approvals.take(key_of(pending.id, self._options.subject))

    def _plan(self, messages: tuple[Message, ...], index: int) -> Attempt | Message:
        calls = messages[-1].tool_calls
        if calls[index].name not in self._tools:
            return unknown_tool(calls[index])
        invocation = Invocation(
            tool=self._tools[calls[index].name],
            call=calls[index],
            options=self._options,
            messages=messages,
            iteration=len(self._rounds),
            index=index,
            count=len(calls),
            streaming=self.streaming,
            state=self.history.state,
        )
        attempt = Attempt(invocation, self.loop.services, self.loop.detailed_errors)
        # Nobody is asked to approve arguments that the tool would refuse, or would ignore.
        return attempt if not _needs_approval(attempt) or attempt.can_run() else attempt.answer

    def _run(self, plan: dict[int, Attempt | Message]) -> Generator[_Step, None, bool]:
        """Runs the calls, and returns whether one ends the loop. If they run singly, none runs after it."""
        attempts = [each for each in plan.values() if isinstance(each, Attempt)]
        for batch in [attempts] if self.loop.max_concurrent_calls > 1 else ([each] for each in attempts):
            yield _Call(batch)
            if any(each.invocation.terminate for each in batch):
                return True
        return False

    def _end(
        self, reply: ChatResponse, plan: dict[int, Attempt | Message], ended_by: str | None
    ) -> ChatUpdate:
        answers = (each.answer if isinstance(each, Attempt) else each for _, each in sorted(plan.items()))
        messages = [*reply.messages, *answers]
        self.history.messages += messages
        pending = list(waiting_in(self.history.messages).values())
        reason = "approval" if pending else ended_by or reply.finish_reason
        self._rounds.append(
            ChatUpdate(messages=messages, usage=reply.usage, finish_reason=reason, pending=pending)
        )
        return self._rounds[-1]

    def _too_many(self, errors: list[Exception]) -> ToolLoopError:
        error = ToolLoopError(
            f"tools failed in more than {self.loop.max_consecutive_errors} rounds in a row, last with "
            f"{type(errors[-1]).__name__}; see its cause, or raise max_consecutive_errors"
        )
        error.__cause__ = errors[0] if len(errors) == 1 else ExceptionGroup("the last round", errors)
        return error


def _needs_approval(planned: Attempt | Message) -> bool:
    return isinstance(planned, Attempt) and planned.invocation.tool.needs_approval
