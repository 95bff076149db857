"""Runs a model's tool calls until it answers.

`_Run` makes every decision and does no I/O. `_updates` and `_aupdates` carry its decisions out, and a
whole response is built from their updates.
"""

import asyncio
from collections.abc import AsyncGenerator, Coroutine, Generator, Iterator
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from ragward.model.checks import check_integer
from ragward.model.context import CapturedContext
from ragward.model.errors import InvalidInputError
from ragward.model.threads import ThreadPool
from ragward.tools.base import ServiceProvider
from ragward.tools.chat import (
    ChatClient,
    ChatOptions,
    ChatResponse,
    ChatUpdate,
    Message,
    Messages,
    check_messages,
    check_options,
)
from ragward.tools.errors import ToolLoopError
from ragward.tools.invocation import Attempt, Invocation, refusal, unknown_tool
from ragward.tools.running import Captured, current_cancellation


@dataclass(frozen=True)
class ToolLoop(ChatClient):
    """A chat client that runs the tools for another. It keeps no state, so conversations may share it.

    After `max_rounds` of calls the model is asked once more, without tools. One round more than
    `max_consecutive_errors` in which a tool fails is a `ToolLoopError`.
    """

    client: ChatClient
    _: KW_ONLY
    services: ServiceProvider | None = None
    max_rounds: int = 40
    max_consecutive_errors: int = 3
    max_concurrent_calls: int = 1
    detailed_errors: bool = False

    def __post_init__(self) -> None:
        if not hasattr(self.client, "complete"):
            raise InvalidInputError(
                f"client must be a ChatClient such as OpenAIChat, not {type(self.client).__name__}"
            )
        if self.services is not None and not hasattr(self.services, "get"):
            raise InvalidInputError(
                f"services must have get(key), as a dict has, unlike a {type(self.services).__name__}"
            )
        check_integer("max_rounds", self.max_rounds, 1, 2**31)
        check_integer("max_consecutive_errors", self.max_consecutive_errors, 0, 2**31)
        check_integer("max_concurrent_calls", self.max_concurrent_calls, 1, 2**31)

    def complete(self, messages: Messages, options: ChatOptions | None = None) -> ChatResponse:
        return ChatResponse.of(self._updates(_Run(self, messages, options, streaming=False)))

    def stream(
        self, messages: Messages, options: ChatOptions | None = None
    ) -> Generator[ChatUpdate, None, None]:
        return Captured().iterate(self._updates(_Run(self, messages, options, streaming=True)))

    def acomplete(
        self, messages: Messages, options: ChatOptions | None = None
    ) -> Coroutine[Any, Any, ChatResponse]:
        run = _Run(self, messages, options, streaming=False)

        async def gathered() -> ChatResponse:
            return ChatResponse.of([update async for update in self._aupdates(run)])

        return Captured().run(gathered)

    def astream(
        self, messages: Messages, options: ChatOptions | None = None
    ) -> AsyncGenerator[ChatUpdate, None]:
        return Captured().aiterate(self._aupdates(_Run(self, messages, options, streaming=True)))

    def _updates(self, run: "_Run") -> Generator[ChatUpdate, None, None]:
        for request in run.requests():
            if run.streaming:
                for update in self.client.stream(*request):
                    yield from run.receive(update)
            else:
                run.receive(self.client.complete(*request).as_update())
            for attempts in run.batches():
                if self.max_concurrent_calls == 1:
                    CapturedContext().run(attempts[0].run)
                    continue
                with ThreadPool(self.max_concurrent_calls, "ragward-tool") as pool:
                    for future in [pool.submit(CapturedContext().run, each.run) for each in attempts]:
                        future.result()
            yield run.end_round()

    async def _aupdates(self, run: "_Run") -> AsyncGenerator[ChatUpdate, None]:
        slots = asyncio.Semaphore(self.max_concurrent_calls)

        async def in_turn(attempt: Attempt) -> None:
            async with slots:
                await attempt.arun()

        for request in run.requests():
            if run.streaming:
                # asyncio closes a dropped stream. `aclosing` would race with it when the event loop ends.
                async for update in self.client.astream(*request):
                    for shown in run.receive(update):
                        yield shown
            else:
                run.receive((await self.client.acomplete(*request)).as_update())
            for attempts in run.batches():
                async with asyncio.TaskGroup() as group:
                    for attempt in attempts:
                        group.create_task(in_turn(attempt))
            yield run.end_round()


class _Run:
    """The state of one run. For each of its `requests`, call `receive`, run `batches`, then `end_round`."""

    def __init__(
        self, loop: ToolLoop, messages: Messages, options: ChatOptions | None, *, streaming: bool
    ) -> None:
        self.streaming = streaming
        self._loop, self._options = loop, check_options(options)
        self._messages = check_messages(messages)
        self._state: dict[Any, Any] = {}
        self._rounds: list[ChatUpdate] = []
        self._received: list[ChatUpdate] = []
        self._answers: list[Attempt | Message] = []  # for the calls of this round, in their order
        self._ended_by: str | None = None

    def requests(self) -> Iterator[tuple[list[Message], ChatOptions]]:
        options, failed_rounds = self._options, 0
        current_cancellation().check()
        while True:
            yield list(self._messages), options
            current_cancellation().check()
            if not self._answers or self._ended_by:
                return
            errors = [each.error for each in self._rounds[-1].messages if each.error is not None]
            failed_rounds = failed_rounds + 1 if errors else 0
            if failed_rounds > self._loop.max_consecutive_errors:
                raise self._too_many(errors)
            if len(self._rounds) == self._loop.max_rounds:
                options = replace(options, tools=(), tool_choice="auto")
            elif options.tool_choice != "none":  # a forced call would be forced for ever
                options = replace(options, tool_choice="auto")

    def receive(self, update: ChatUpdate) -> list[ChatUpdate]:
        """Records an update, and returns the text to pass on. Messages wait for their calls' answers."""
        current_cancellation().check()
        self._received.append(update)
        return [ChatUpdate(text=update.text)] if update.text else []

    def batches(self) -> Iterator[list[Attempt]]:
        """Yields the calls to run together. If they run singly, none runs after one that ends the loop."""
        reply = ChatResponse.of(self._received).messages
        self._messages += reply
        self._answers = self._plan(reply[-1]) if reply else []
        attempts = [each for each in self._answers if isinstance(each, Attempt)]
        if self._loop.max_concurrent_calls > 1:
            yield attempts
            return
        for attempt in attempts:
            yield [attempt]
            if attempt.invocation.terminate:
                return

    def end_round(self) -> ChatUpdate:
        reply, self._received = ChatResponse.of(self._received), []
        answers = [each.answer if isinstance(each, Attempt) else each for each in self._answers]
        self._messages += answers
        if any(isinstance(each, Attempt) and each.invocation.terminate for each in self._answers):
            self._ended_by = "terminated"
        elif len(self._rounds) == self._loop.max_rounds:
            self._ended_by = "max_rounds"
        messages, reason = [*reply.messages, *answers], self._ended_by or reply.finish_reason
        self._rounds.append(ChatUpdate(messages=messages, usage=reply.usage, finish_reason=reason))
        return self._rounds[-1]

    def _plan(self, reply: Message) -> list[Attempt | Message]:
        if len(self._rounds) == self._loop.max_rounds or self._options.tool_choice == "none":
            return [refusal(call, "no tool may be called now.") for call in reply.tool_calls]
        tools, messages = {each.name: each for each in self._options.tools}, tuple(self._messages)
        planned: list[Attempt | Message] = []
        for index, call in enumerate(reply.tool_calls):
            if call.name not in tools:
                planned.append(unknown_tool(call))
                continue
            invocation = Invocation(
                tool=tools[call.name],
                call=call,
                options=self._options,
                messages=messages,
                iteration=len(self._rounds),
                index=index,
                count=len(reply.tool_calls),
                streaming=self.streaming,
                state=self._state,
            )
            planned.append(Attempt(invocation, self._loop.services, self._loop.detailed_errors))
        return planned

    def _too_many(self, errors: list[Exception]) -> ToolLoopError:
        error = ToolLoopError(
            f"tools failed in more than {self._loop.max_consecutive_errors} rounds in a row, last with "
            f"{type(errors[-1]).__name__}; see its cause, or raise max_consecutive_errors"
        )
        error.response = ChatResponse.of(self._rounds)
        error.__cause__ = errors[0] if len(errors) == 1 else ExceptionGroup("the last round", errors)
        return error
