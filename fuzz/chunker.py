"""Chunks match their definition, cover the text, and keep graphemes whole."""

from fuzz._texts import texts_from
from tests.text.properties import check_chunking


def check(data: bytes) -> None:
    size, overlap = data[:2].ljust(2)
    size = 1 + size * size // 400  # mostly small
    check_chunking(texts_from(data[2:]), size, overlap % size)
