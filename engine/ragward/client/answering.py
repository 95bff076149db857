"""The request for an answer, and the reading of its server-sent events."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import httpx

from ragward.client.errors import ServiceError, error_of
from ragward.client.wire import REQUEST_ID, Request, encode, parsed, parser, path_of, stated
from ragward.model.answers import ServedAnswer
from ragward.model.errors import RagError

History = Sequence[Mapping[str, Any]]


def request(collection: str, question: str, history: History, where: Mapping[str, Any] | None) -> Request:
    body = encode(stated(question=question, history=history, where=where))
    return Request("POST", path_of(collection, "answer"), body, "application/json")


def is_stream(response: httpx.Response) -> bool:
    return response.status_code == 200 and response.headers.get("content-type", "").startswith(
        "text/event-stream"
    )


def raise_refusal(response: httpx.Response) -> None:
    """Raises the error of a reply that is no stream, and has been read."""

    def refuse(_: object) -> None:
        raise ValueError("only a stream is an answer")

    parsed(response, refuse)


class Events:
    """Reads a stream from its bytes, since httpx would also end a line at characters that JSON may hold."""

    def __init__(self, response: httpx.Response) -> None:
        self._request_id, self._unread = response.headers.get(REQUEST_ID), bytearray()
        self._is_answered = False

    def add(self, received: bytes) -> Iterator[str | ServedAnswer]:
        searched = max(len(self._unread) - 1, 0)
        self._unread += received
        while (end := self._unread.find(b"\n\n", searched)) >= 0:
            event, searched = bytes(self._unread[:end]), 0
            del self._unread[: end + 2]
            try:
                meant = self._meaning(event)
            except (ValueError, LookupError, TypeError):
                meant = ServiceError("an event is not Ragward's; check the address")
            if isinstance(meant, RagError):
                meant.request_id = self._request_id
                raise meant
            if meant is not None:
                self._is_answered |= isinstance(meant, ServedAnswer)
                yield meant

    def end(self) -> None:
        if not self._is_answered:
            error = ServiceError("the stream ended before the answer did", retryable=True)
            error.request_id = self._request_id
            raise error

    def _meaning(self, event: bytes) -> str | ServedAnswer | RagError | None:
        """Returns None for a comment, and for an event that a newer server adds."""
        fields = dict(line.partition(b": ")[::2] for line in event.split(b"\n"))
        match fields.get(b"event"):
            case b"text":
                return str(json.loads(fields[b"data"])["text"])
            case b"answer":
                return parser(ServedAnswer)(json.loads(fields[b"data"]))
            case b"error":
                return error_of(json.loads(fields[b"data"])["error"])
        return None
