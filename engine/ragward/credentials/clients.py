"""One client for each credential, so that no tenant ever uses another's key or connection."""

import os
import random
import re
import threading
import time
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from ragward.credentials.protocol import CredentialKey, CredentialResolver, check_resolver
from ragward.model.context import Context
from ragward.model.errors import CredentialError, RagError

Client = TypeVar("Client")

_HEADER_VALUE = re.compile(r"[!-~]([ -~]*[!-~])?")


@dataclass(eq=False, repr=False)
class _Entry(Generic[Client]):
    fields: dict[str, str] | None
    opened: list[Client] = field(default_factory=list)  # empty, or the one client
    opening: threading.Lock = field(default_factory=threading.Lock)
    ref_count: int = 1  # its leases, and the cache
    used_at: float = 0
    process: int = field(default_factory=os.getpid)


class Clients(Generic[Client]):
    """A thread-safe cache of one client for each credential.

    `open` gets the named `fields`, or None if there is no credential and none is `required`. Each lease
    evicts the clients that were unused for `idle_seconds`, and a random one if there are over `capacity`.
    A client that is rotated out or evicted is closed when its last lease ends.
    """

    def __init__(
        self,
        *,
        credentials: CredentialResolver | None,
        provider: str,
        credential_name: str,
        fields: tuple[str, ...],
        required: bool,
        open: Callable[[Mapping[str, str] | None], Client],
        close: Callable[[Client], None],
        capacity: int = 256,
        idle_seconds: float = 300,
    ) -> None:
        check_resolver(credentials)
        self._credentials, self._fields, self._required = credentials, fields, required is not False
        self._template = CredentialKey(tenant="-", provider=provider, name=credential_name)
        self._open, self._close, self._capacity = open, close, capacity
        self._idle_seconds, self._random = idle_seconds, random.Random(0)
        self._entries: OrderedDict[CredentialKey, _Entry[Client]] = OrderedDict()
        self._live: set[_Entry[Client]] = set()
        self._former: deque[dict[str, str] | None] = deque(maxlen=capacity)  # an error can outlive its lease
        self._lock = threading.Lock()
        _instances.add(self)

    def key(self, context: Context) -> CredentialKey:
        return replace(
            self._template, tenant=context.tenant, region=context.region, environment=context.environment
        )

    @contextmanager
    def lease(self, context: Context) -> Iterator[Client]:
        """Lends the client of the context's current credential. Several threads may hold the same one."""
        key = self.key(context)
        entry, dropped = self._acquire(key, self._resolve(key))
        try:
            self._release_all(dropped)
            with entry.opening:
                if not entry.opened:
                    entry.opened.append(self._open(entry.fields))
            yield entry.opened[0]
        finally:
            self._release(entry)

    def redacted(self, text: str) -> str:
        """Replaces each current or recent secret in the text, also where `repr` has escaped it."""
        with self._lock:
            known = [*self._former, *(entry.fields for entry in self._live)]
        secrets = {value for fields in known if fields for name, value in fields.items() if name != "user"}
        for secret in sorted(secrets | {repr(secret)[1:-1] for secret in secrets}, key=len, reverse=True):
            text = text.replace(secret, "[redacted]")
        return text

    def close(self) -> None:
        """Closes every client, each once it is idle. A later lease opens a new one."""
        with self._lock:
            entries, self._entries = self._entries, OrderedDict()
        self._release_all(entries.values())

    def _resolve(self, key: CredentialKey) -> dict[str, str] | None:
        try:
            found = None if self._credentials is None else self._credentials.resolve(key)
            fields = None if found is None else {name: found.get(name, "") for name in self._fields}
        except RagError:
            raise
        except Exception as error:
            raise CredentialError(
                f"the resolver failed to give {key}: {type(error).__name__}",
                retryable=isinstance(error, ConnectionError | TimeoutError),
            ) from error
        if problem := self._problem(fields):
            with self._lock:
                revoked = self._entries.pop(key, None)
            if revoked is not None:
                self._release(revoked)
            raise CredentialError(f"{key} {problem}; {self._advice(key)}")
        return fields

    def _problem(self, fields: dict[str, str] | None) -> str | None:
        if fields is None:
            return "is missing" if self._required else None
        for name, value in fields.items():
            if not isinstance(value, str) or not value.strip():
                return f"has no text in its field {name!r}"
            # An HTTP library would refuse it too, but in words that quote it.
            if name == "api_key" and not _HEADER_VALUE.fullmatch(value):
                return "has an api_key with a line end, a space at either end, or a character outside ASCII"
        return None

    def _advice(self, key: CredentialKey) -> str:
        if self._credentials is None:
            return "pass `credentials`, or for a loopback address that takes none, require_api_key=False"
        if locate := getattr(self._credentials, "locate", None):
            return f"set {locate(key, self._fields)}"
        return f"give the resolver its {' and '.join(self._fields)}"

    def _acquire(
        self, key: CredentialKey, fields: dict[str, str] | None
    ) -> tuple[_Entry[Client], list[_Entry[Client]]]:
        """Returns the entry to use, and those that left the cache, which the caller must release."""
        with self._lock:
            entry, dropped, now = self._entries.pop(key, None), [], time.monotonic()
            if entry is None or entry.fields != fields:
                dropped += [entry] if entry else []
                self._live.add(entry := _Entry(fields))
            while self._entries and now - next(iter(self._entries.values())).used_at > self._idle_seconds:
                dropped.append(self._entries.popitem(last=False)[1])
            if len(self._entries) >= self._capacity:
                # The least recently used is the next one needed when tenants take turns.
                dropped.append(self._entries.pop(self._random.choice(list(self._entries))))
            entry.ref_count, entry.used_at = entry.ref_count + 1, now
            self._entries[key] = entry
            return entry, dropped

    def _release_all(self, entries: Collection[_Entry[Client]]) -> None:
        """Releases every entry, even if closing one of them fails."""
        with ExitStack() as closing:
            for entry in entries:
                closing.callback(self._release, entry)

    def _release(self, entry: _Entry[Client]) -> None:
        with self._lock:
            entry.ref_count -= 1
            if entry.ref_count or entry.process != os.getpid():
                return
            self._live.remove(entry)
            self._former.append(entry.fields)
        for client in entry.opened:
            self._close(client)


def _after_fork() -> None:
    """Keeps the parent's clients open and unused, since closing one could end the parent's session."""
    for clients in _instances:
        _inherited.extend(clients._live)
        clients._entries, clients._lock = OrderedDict(), threading.Lock()


_inherited: list[_Entry[Any]] = []
_instances: weakref.WeakSet[Clients[Any]] = weakref.WeakSet()
os.register_at_fork(after_in_child=_after_fork)
