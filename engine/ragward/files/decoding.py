"""Opens files as text, and refuses what would be garbled. It never guesses an encoding."""

import codecs
import io
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO

from ragward.model.checks import check_name, show
from ragward.model.errors import InvalidInputError

logger = logging.getLogger("ragward")

_MARKS = {  # UTF-32 first, since its mark begins with that of UTF-16
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_UNDECODED = re.compile("[\udc80-\udcff]")
_CONTROL = re.compile("[\x01-\x06\x0e-\x1a\x1c-\x1f\x7f-\x9f]")  # less those that terminal logs hold
_WIDE = re.compile("\0[^\0\n,;\t|]\0")  # padding has no lone letter in it
_COLOUR_CODE = re.compile("\x1b\\[[0-9;]*m")
_CONTINUATIONS = bytes(range(0x80, 0xC0)).decode("cp1252", "ignore") + "\x80-\x9f"
_GARBLED = re.compile(
    f"\ufffd|(?<![A-Z])Ã[{_CONTINUATIONS}]|â€"
)  # UTF-8's accents and quotes, read as Western
_SAMPLE_CHARACTERS, _FEW_CONTROLS = 2**13, 8
_ADVICE = (
    "name its encoding with --encoding (such as cp1252, cp1250, gb18030 or utf-16-le), or save it as UTF-8"
)


def check_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError) as error:
        raise InvalidInputError(f"{show(name)} is not a text encoding; try cp1252 or gb18030") from error
    return codecs.lookup(name).name


def check_path(path: Path) -> None:
    """It becomes an id."""
    if _UNDECODED.search(str(path)):
        raise InvalidInputError("its path does not decode; rename it in UTF-8, and run under a UTF-8 locale")
    check_name("its path", str(path))


@contextmanager
def open_text(stream: BinaryIO, encoding: str) -> Iterator[TextIO]:
    """From the start, leaving `stream` open. A byte-order mark overrules `encoding`.

    Bytes that do not decode are left for `check_text` to find, so that a table loses only their row.
    """
    stream.seek(0)
    start = stream.read(4)
    encoding = next((name for mark, name in _MARKS.items() if start.startswith(mark)), encoding)
    if not encoding.startswith("utf") and _is_utf8(stream):
        raise InvalidInputError(
            f"it is UTF-8, which {encoding} would garble; "
            "index it without --encoding, or correct the charset that it declares"
        )
    stream.seek(0)
    text = io.TextIOWrapper(stream, encoding, "surrogateescape")
    try:
        yield text
    except UnicodeError as error:
        raise _undecodable(encoding) from error
    finally:
        text.detach()


def decode(data: bytes, encoding: str) -> str:
    with open_text(io.BytesIO(data), encoding) as stream:
        text = stream.read()
        check_text(text, stream.encoding)
    return text.lstrip("\ufeff")


def _is_utf8(stream: BinaryIO) -> bool:
    """And not just ASCII. Asked of a whole file, since a few Chinese characters often pass for UTF-8."""
    stream.seek(0)
    pieces = codecs.iterdecode(iter(lambda: stream.read(2**16), b""), "utf-8")
    try:
        return False in set(map(str.isascii, pieces))
    except UnicodeError:
        return False


def _undecodable(encoding: str, place: str = "") -> InvalidInputError:
    return InvalidInputError(f"it is not {encoding.removesuffix('-sig').upper()} text{place}; {_ADVICE}")


def check_text(text: str, encoding: str) -> None:
    """Raises unless what `open_text` gave is plausibly what was written."""
    if "\0" in text and (_WIDE.search(text) or _CONTROL.search(text) or not text.strip("\0\n")):
        raise InvalidInputError(
            f"its NUL bytes show binary data, or UTF-16 without a byte-order mark; if it is text, {_ADVICE}"
        )
    if not text.isascii() and (undecoded := _UNDECODED.search(text)):
        line = text.count("\n", 0, undecoded.start()) + 1
        byte = f"byte {ord(undecoded[0]) & 0xFF:#x}"
        raise _undecodable(encoding, f" ({byte} in line {line:,})" if line > 1 else f" ({byte})")
    sample = text[:_SAMPLE_CHARACTERS]
    if len(_CONTROL.findall(sample)) > max(len(sample) // 20, _FEW_CONTROLS):
        raise InvalidInputError(
            f"it is full of control characters, so it is binary; if it is text, {_ADVICE}"
        )


def without_colours(text: str) -> str:
    """The tail of a terminal's colour code would join the next word."""
    return _COLOUR_CODE.sub("", text) if "\x1b" in text else text


def looks_garbled(text: str) -> bool:
    """Whether an earlier program seems to have damaged this text. It may only be quoting such damage."""
    return not text.isascii() and bool(_GARBLED.search(text) or _is_utf8_read_as(text, "cp1252"))


def warn_of_garbling(place: str) -> None:
    logger.warning(
        "%s is indexed, but looks garbled by an earlier conversion (as in 'Ã©' or '\ufffd')", place
    )


def _is_utf8_read_as(text: str, encoding: str) -> bool:
    try:
        return not text.encode(encoding).decode().isascii()
    except UnicodeError:
        return False
