"""Receives a request's body within limits of size and time."""

import asyncio
import io
from typing import Any

from starlette.types import Receive

from ragward.server.errors import Refusal, too_large

_PROGRESS_BYTES = 2**16


class Body:
    """A request's body, of at most `limit` bytes, of which each 64 KiB must arrive within `seconds`.

    Only the time spent waiting for the client counts, so slow indexing never times an upload out.
    """

    def __init__(self, receive: Receive, declared: bytes | None, limit: int, seconds: float) -> None:
        self._receive, self._limit, self._seconds = receive, limit, seconds
        self._size, self._seconds_left, self._more = 0, seconds, True
        self._loop = asyncio.get_running_loop()
        if declared and declared.isdigit() and (len(declared) > 20 or int(declared) > limit):
            raise self._too_large()

    async def whole(self) -> bytes:
        pieces = []
        while self._more:
            pieces.append(await self._piece())
        return b"".join(pieces)

    def as_file(self) -> io.BufferedReader:
        """Returns the body as a blocking file for a worker thread, whose reads set the pace of the upload."""
        return io.BufferedReader(_File(self), _PROGRESS_BYTES)

    def wait_for_piece(self) -> bytes:
        """Blocks a worker thread until more of the body arrives. Returns no bytes at its end."""
        while self._more:
            if piece := asyncio.run_coroutine_threadsafe(self._piece(), self._loop).result():
                return piece
        return b""

    async def _piece(self) -> bytes:
        deadline = self._loop.time() + self._seconds_left
        try:
            async with asyncio.timeout_at(deadline):
                message = await self._receive()
        except TimeoutError:
            raise too_slow(f"each 64 KiB of the body must arrive in {self._seconds:g} seconds") from None
        if message["type"] != "http.request":
            raise Refusal(400, "bad_request", "the connection closed before the body ended")
        piece: bytes = message.get("body", b"")
        before, self._size, self._more = self._size, self._size + len(piece), message.get("more_body", False)
        if self._size > self._limit:
            raise self._too_large()
        progressed = self._size // _PROGRESS_BYTES > before // _PROGRESS_BYTES
        self._seconds_left = self._seconds if progressed else deadline - self._loop.time()
        return piece

    def _too_large(self) -> Refusal:
        return too_large("the body", self._limit, "send less at a time")


def too_slow(message: str) -> Refusal:
    return Refusal(408, "too_slow", message)


class _File(io.RawIOBase):
    def __init__(self, body: Body) -> None:
        self._body, self._rest = body, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(self._body.wait_for_piece())
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        return size
