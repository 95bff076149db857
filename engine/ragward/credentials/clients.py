"""One client for each credential, so that no tenant ever uses another's key or connection."""

import os
import re
import threading
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Mapping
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
    holders: int = 1  # its leases, and the cache
    process: int = field(default_factory=os.getpid)


class Clients(Generic[Client]):
    """Keeps the clients of the `capacity` credentials used last.

    `open` gets the named `fields`, or None if there is no credential and none is `required`. A client
    that is rotated out or evicted is closed when its last lease ends.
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
        capacity: int = 32,
    ) -> None:
        check_resolver(credentials)
        self._credentials, self._fields, self._required = credentials, fields, required is not False
        self._template = CredentialKey(tenant="-", provider=provider, name=credential_name)
        self._open, self._close, self._capacity = open, close, capacity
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
        """The client for the context's credential as it is now. Several threads may hold the same one."""
        key = self.key(context)
        entry, dropped = self._hold(key, self._resolve(key))
        try:
            if dropped is not None:
                self._let_go(dropped)
            with entry.opening:
                if not entry.opened:
                    entry.opened.append(self._open(entry.fields))
            yield entry.opened[0]
        finally:
            self._let_go(entry)

    def redacted(self, text: str) -> str:
        """The text without any secret in use or lately used, also as `repr` would escape it."""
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
        with ExitStack() as closing:
            for entry in entries.values():
                closing.callback(self._let_go, entry)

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
                self._let_go(revoked)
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

    def _hold(
        self, key: CredentialKey, fields: dict[str, str] | None
    ) -> tuple[_Entry[Client], _Entry[Client] | None]:
        """The entry to use, and the one that it pushed out of the cache."""
        with self._lock:
            entry, dropped = self._entries.pop(key, None), None
            if entry is None or entry.fields != fields:
                entry, dropped = _Entry(fields), entry
                self._live.add(entry)
            entry.holders += 1
            self._entries[key] = entry
            if len(self._entries) > self._capacity:
                _, dropped = self._entries.popitem(last=False)
            return entry, dropped

    def _let_go(self, entry: _Entry[Client]) -> None:
        with self._lock:
            entry.holders -= 1
            if entry.holders or entry.process != os.getpid():
                return
            self._live.remove(entry)
            self._former.append(entry.fields)
        for client in entry.opened:
            self._close(client)


def _after_fork() -> None:
    """The parent's clients stay open and uncollected: closing one could end the parent's session."""
    for clients in _instances:
        _inherited.extend(clients._live)
        clients._entries, clients._lock = OrderedDict(), threading.Lock()


_inherited: list[_Entry[Any]] = []
_instances: weakref.WeakSet[Clients[Any]] = weakref.WeakSet()
os.register_at_fork(after_in_child=_after_fork)
