"""What the reader of one format returns."""

from typing import NamedTuple

from ragward.model.errors import InvalidInputError

MAX_TITLE_CHARACTERS = 300
UNSPACED = "[\u3040-\u30ff\u3400-\u9fff]"  # kana and Han: a line may end in the middle of a word


class Extracted(NamedTuple):
    text: str
    title: str  # empty if the file has none
    pages: list[int] | None = None
    warning: str = ""


def too_large(what: str, size: int, limit: int) -> InvalidInputError:
    return InvalidInputError(
        f"{what} {size:,} bytes, and the limit is {limit:,}; split it, or raise max_document_bytes"
    )
