"""What an audit hook is given, and a hook that writes it to a file."""

import fcntl
import json
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal, NamedTuple

from ragward.model.checks import check_name, show
from ragward.model.errors import AuditError

Action = Literal["shown", "written", "access", "deleted"]

_ERASURES = ("erase", "erase_tenant", "drop")  # their events list no documents


class AuditedDocument(NamedTuple):
    """A document that a call showed or changed. `access` means that only its access or metadata changed."""

    collection: str
    id: str
    version: str
    action: Action


@dataclass(frozen=True, kw_only=True)
class AuditEvent:
    """One search, read or commit. It holds no document's text, and no principal.

    `operation` is the method of `Rag`, or "sync". `error` is the type of the error with which the call ended.
    """

    time: datetime  # in UTC
    operation: str
    tenant: str | None  # None for a call that reaches all tenants, or has no context
    subject: str | None
    request_id: str | None
    collections: tuple[str, ...]
    documents: tuple[AuditedDocument, ...] = ()
    query: str | None = None
    error: str | None = None

    def to_json(self) -> str:
        """Returns the event as one line of ASCII."""
        documents = [each._asdict() for each in self.documents]
        fields = vars(self) | {"time": self.time.isoformat(timespec="microseconds"), "documents": documents}
        return json.dumps(fields, separators=(",", ":"))


AuditHook = Callable[[AuditEvent], object]


class AuditFile:
    """An audit hook that appends JSON lines to a file, which only its owner may read if it is new.

    Threads and processes may share the file. It is opened for each event, so it can be rotated by renaming.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        name = check_name("the audit file", os.fspath(path) if isinstance(path, os.PathLike) else path)
        self.path = Path(name).expanduser().absolute()
        try:
            os.close(self._open())
        except OSError as error:
            raise AuditError(
                f"cannot open the audit file {show(str(self.path))}: {error.strerror}"
            ) from error

    def __call__(self, event: AuditEvent) -> None:
        rest, descriptor = memoryview(f"{event.to_json()}\n".encode()), self._open()
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            before = os.fstat(descriptor)
            try:
                while rest:
                    rest = rest[os.write(descriptor, rest) :]
                if stat.S_ISREG(before.st_mode) and _tells_of_change(event):
                    os.fsync(descriptor)  # as the store did for that change
            except OSError:
                with suppress(OSError):  # half a line would spoil the next one too
                    os.ftruncate(descriptor, before.st_size)
                raise
            finally:
                fcntl.flock(descriptor, fcntl.LOCK_UN)  # a child that was forked meanwhile would keep it
        finally:
            os.close(descriptor)

    def _open(self) -> int:
        return os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)


def _tells_of_change(event: AuditEvent) -> bool:
    return event.operation in _ERASURES or any(each.action != "shown" for each in event.documents)
