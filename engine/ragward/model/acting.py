"""Who makes a call, and for which request. It goes into audit events and logs, and grants nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from ragward.model.checks import check_name


class Actor(NamedTuple):
    subject: str | None = None
    request_id: str | None = None


_UNKNOWN = Actor()
ambient_actor = ContextVar("ragward.actor", default=_UNKNOWN)


@contextmanager
def acting(subject: str | None = None, request_id: str | None = None) -> Iterator[None]:
    """Names the subject and the request in the audit events of the calls inside a `with` block.

    What is left out comes from the enclosing block. A generator must leave the block before it yields.
    """
    outer = ambient_actor.get()
    inner = Actor(
        outer.subject if subject is None else check_name("subject", subject),
        outer.request_id if request_id is None else check_name("request_id", request_id),
    )
    token = ambient_actor.set(inner)
    try:
        yield
    finally:
        ambient_actor.reset(token)
