"""Turns the fuzzer's bytes into texts."""

import unicodedata

from tests.text.properties import PIECES

_MAX_BYTES = 200  # the references are slow


def texts_from(data: bytes) -> list[str]:
    """0xFF separates the texts. Each is UTF-8 if it starts with a high byte, else a byte picks a piece."""
    return [
        _decode(part[1:]) if part[:1] >= b"\xe0" else "".join(PIECES[byte % len(PIECES)] for byte in part)
        for part in data[:_MAX_BYTES].split(b"\xff")
    ]


def _decode(data: bytes) -> str:
    """Without unassigned characters, which a later Unicode may class otherwise than the kernels' table."""
    return "".join(char for char in data.decode(errors="ignore") if unicodedata.category(char) != "Cn")
