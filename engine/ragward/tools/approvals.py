"""Calls that wait for the host's approval, and the record that lets each be decided once.

A paused conversation is only data, which can be copied, edited and replayed. So a pause also adds a key to
a record that the host keeps. The key covers the call, the tenant and the subject, and a decision takes it.
"""

import sqlite3
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from hashlib import sha256
from json import dumps
from os import PathLike
from pathlib import Path
from typing import Any, Protocol

from ragward.model.checks import check_integer
from ragward.model.context import current_context
from ragward.model.errors import InvalidInputError, MissingContextError, StoreError
from ragward.tools.errors import ApprovalError, ToolError
from ragward.tools.messages import Message, Messages, ToolCall, check_messages, rounds_of

_WEEK = 7 * 86_400


@dataclass(frozen=True)
class PendingCall:
    """A call that waits for a decision. Its `id` changes if anything in it does."""

    id: str
    name: str
    arguments: dict[str, Any]


class Approvals(Protocol):
    """The keys of the calls that have been paused and not yet decided. Any thread may call it."""

    def add(self, key: str) -> None: ...

    def take(self, key: str) -> bool:
        """Removes the key atomically, and returns whether it was there. The removal must be durable."""


class MemoryApprovals(Approvals):
    """Keeps the keys in this process, each for `seconds`. After a restart no earlier call can be decided."""

    def __init__(self, *, seconds: int = _WEEK) -> None:
        self._seconds = check_integer("seconds", seconds, 1, 2**31)
        self._expiries: dict[str, float] = {}
        self._size_to_sweep = 0

    def add(self, key: str) -> None:
        now = time.time()
        if len(self._expiries) >= self._size_to_sweep:
            for each, expiry in self._expiries.copy().items():
                if expiry <= now:
                    self._expiries.pop(each, None)
            self._size_to_sweep = 2 * len(self._expiries)
        self._expiries[key] = now + self._seconds

    def take(self, key: str) -> bool:
        return self._expiries.pop(key, 0) > time.time()


class SqliteApprovals(Approvals):
    """Keeps the keys in a file, each for `seconds`. The processes of one machine may share it."""

    def __init__(self, path: str | PathLike[str], *, seconds: int = _WEEK) -> None:
        self._path, self._seconds = Path(path).absolute(), check_integer("seconds", seconds, 1, 2**31)
        self._execute("CREATE TABLE IF NOT EXISTS ragward_approvals (key TEXT PRIMARY KEY, expiry REAL)")
        self._execute("CREATE INDEX IF NOT EXISTS ragward_approvals_expiry ON ragward_approvals (expiry)")

    def add(self, key: str) -> None:
        self._execute("DELETE FROM ragward_approvals WHERE expiry <= ?", time.time())
        self._execute("INSERT INTO ragward_approvals VALUES (?, ?)", key, time.time() + self._seconds)

    def take(self, key: str) -> bool:
        return (
            self._execute("DELETE FROM ragward_approvals WHERE key = ? AND expiry > ?", key, time.time()) > 0
        )

    def _execute(self, statement: str, *values: object) -> int:
        try:
            with closing(sqlite3.connect(self._path, timeout=30, isolation_level=None)) as database:
                return database.execute(statement, values).rowcount
        except sqlite3.Error as error:
            raise StoreError(f"the approvals in {self._path} cannot be used: {error}") from error


def pending_calls(messages: Messages) -> list[PendingCall]:
    """Returns the calls for which a conversation has paused, as when it has been stored and loaded."""
    return list(waiting_in(check_messages(messages)).values())


def waiting_in(messages: Sequence[Message]) -> dict[ToolCall, PendingCall]:
    """Returns the calls of the last round that need approval and have no answer."""
    if not messages:
        return {}
    first, *answers = rounds_of(messages)[-1]
    salts = first.awaiting or {}
    unanswered = salts.keys() - {each.tool_call_id for each in answers}
    return {call: pending(call, salts[call.id]) for call in first.tool_calls if call.id in unanswered}


def passed_over(messages: Sequence[Message]) -> list[PendingCall]:
    """Returns the calls that were waiting when the last messages, which are a new question, were added."""
    end = len(messages)
    while end and messages[end - 1].role in ("user", "system"):
        end -= 1
    return list(waiting_in(messages[:end]).values()) if end < len(messages) else []


def pending(call: ToolCall, salt: str) -> PendingCall:
    try:
        return PendingCall(_digest(salt, call.id, call.name, call.arguments), call.name, call.values())
    except ToolError as error:
        raise InvalidInputError(f"a call that awaits approval is damaged: {error}") from None


def key_of(id: str, subject: str) -> str:
    """Binds a pending call to whom it is for. A host that uses only handles has no ambient tenant."""
    with suppress(MissingContextError):
        return _digest(id, subject, *vars(current_context()).values())
    return _digest(id, subject)


def check_decided(decisions: Mapping[str, bool], waiting: Mapping[ToolCall, PendingCall]) -> None:
    if not decisions.keys() <= {each.id for each in waiting.values()}:
        raise ApprovalError(
            "a decision names no call that this conversation has paused for; send decisions with the paused "
            "history and no new question; nothing was run"
        )


def take_all(approvals: Approvals, keys: Iterable[str]) -> None:
    """Takes every key, or puts back those that it took, so that their calls can still be decided."""
    with ExitStack() as undo:
        for key in keys:
            if not approvals.take(key):
                raise ApprovalError(
                    "the call is not pending: it was decided already, was passed over by a new question, has "
                    "expired, or was paused for another tenant or subject, or with other `approvals`; "
                    "nothing was run"
                )
            undo.callback(approvals.add, key)
        undo.pop_all()


def _digest(*parts: str | None) -> str:
    return sha256(dumps(parts).encode()).hexdigest()[:32]
