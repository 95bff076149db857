"""HTTP/1.1 as bytes, for what is answered without ASGI."""

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from starlette.responses import Response
from uvicorn.protocols.http.httptools_impl import STATUS_LINE

Headers = dict[bytes, bytes]

_UNUSUAL_HEADERS = frozenset([b"content-encoding", b"expect", b"transfer-encoding", b"upgrade"])
_ANSWER = b"HTTP/1.1 200 OK\r\n%scontent-type: application/json\r\ncontent-length: %d\r\n\r\n%s"


class Unusual(Exception):
    """The bytes need the whole server. They may be wrong, or only use more of HTTP."""


def is_plain(method: bytes, headers: Headers) -> bool:
    return method == b"POST" and _UNUSUAL_HEADERS.isdisjoint(headers)


def header_lines(headers: list[tuple[bytes, bytes]]) -> bytes:
    return b"".join(map(b"%s: %s\r\n".__mod__, headers))


def answer(lines: bytes, json: bytes) -> bytes:
    return _ANSWER % (lines, len(json), json)


def response(lines: bytes, response: Response) -> bytes:
    head = STATUS_LINE[response.status_code] + lines + header_lines(response.raw_headers)
    return head + b"\r\n" + response.body


class RequestReader:
    """Reads plain requests that come one at a time, with uvicorn's parser so that the two never disagree.

    Its user empties `unanswered` on answering. Until then uvicorn can start over from those bytes.
    """

    target: bytes
    headers: Headers
    body: bytes

    def __init__(self) -> None:
        self.unanswered = b""
        self._parser = HttpRequestParser(self)

    def feed(self, data: bytes) -> bool:
        """Whether a request is now whole. After `Unusual` the reader is spent."""
        self.unanswered += data
        self._is_whole = False
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):  # the first also stands for a callback's error
            raise Unusual from None
        return self._is_whole

    def on_message_begin(self) -> None:
        if self._is_whole:
            raise Unusual
        self.target, self.headers, self.body = b"", {}, b""

    def on_url(self, piece: bytes) -> None:
        self.target += piece

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower()] = value.rstrip(b" \t")

    def on_headers_complete(self) -> None:
        parser = self._parser
        stays_open = parser.should_keep_alive() and parser.get_http_version() == "1.1"
        if not (stays_open and is_plain(parser.get_method(), self.headers)):
            raise Unusual

    def on_body(self, piece: bytes) -> None:
        self.body += piece

    def on_message_complete(self) -> None:
        self._is_whole = True
