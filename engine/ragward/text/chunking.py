"""Cuts cleaned text into chunks. The choice of boundaries is described in `kernels/chunking.py`."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from ragward.kernels import chunking as kernels
from ragward.kernels.arrays import Bytes, Table
from ragward.kernels.characters import character_table
from ragward.kernels.chunking import BYTE_END, BYTE_START, CHUNK_COLUMNS, END, OWNER, SPAN_COLUMNS, START
from ragward.model.checks import check_list
from ragward.model.errors import InvalidInputError
from ragward.model.options import Options
from ragward.text.cleaning import clean_column
from ragward.text.column import as_column, buffers, from_strings, slices

CHUNKER_VERSION = 1  # raise it whenever the same text and settings would give other chunks

_DEFAULTS = Options()


class Chunking(NamedTuple):
    """The settings and the chunker that cut a document. Every store keeps them, as `Record.chunking`."""

    size: int
    overlap: int
    max_tokens: int  # 0 if the model has no limit
    version: int = 1

    @classmethod
    def current(cls, size: int, overlap: int, max_tokens: int) -> Self:
        return cls(size, overlap, max_tokens, CHUNKER_VERSION)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reverses `encode`. Raises ValueError if the text is malformed."""
        numbers = list(map(int, text.split("/")))
        if len(numbers) not in (3, 4):
            raise ValueError("expected three or four numbers")
        return cls(*numbers)

    def encode(self) -> str:
        """Joins the numbers with slashes. Version 1 is left out, as it is in what its releases stored."""
        return "/".join(map(str, self[:3] if self.version == 1 else self))


def have_same_settings(left: str, right: str) -> bool:
    """Tells whether two encoded `Chunking` differ at most in the chunker's version."""
    return left.split("/")[:3] == right.split("/")[:3]


def chunk(texts: Iterable[str] | pa.Array | pa.ChunkedArray, options: Options | None = None) -> pa.Table:
    """Cleans the texts and cuts them into chunks.

    Each row has `document` (the position of its text in the input), `start`, `end` and `text`, such
    that `clean(texts[document])[start:end] == text`.
    """
    options = _DEFAULTS if options is None else options
    if not isinstance(options, Options):
        raise InvalidInputError(f"options must be an Options, not {type(options).__name__}")
    content = clean_column(_checked_column(texts))
    chunks = split(content, options.max_chunk_characters, options.chunk_overlap_characters)
    text = slices(buffers(content)[0], chunks[:, BYTE_START], chunks[:, BYTE_END])
    return pa.table(
        {"document": chunks[:, OWNER], "start": chunks[:, START], "end": chunks[:, END], "text": text}
    )


def _checked_column(texts: object) -> pa.Array:
    if isinstance(texts, pa.Array | pa.ChunkedArray):
        column = as_column(texts)
        if column.null_count:
            raise InvalidInputError("texts holds nulls; drop them, or fill them with empty strings")
        return column
    strings = check_list("texts", texts)
    for position, text in enumerate(strings):
        if not isinstance(text, str):
            raise InvalidInputError(f"texts[{position}] must be a string, not {type(text).__name__}")
    return from_strings(strings)


def split(content: pa.Array, size: int, overlap: int) -> Table:
    """Returns the chunks of a cleaned column, in order. Their bytes are offsets in `buffers(content)[0]`."""
    data, offsets = buffers(content)
    spans = np.zeros((len(content), SPAN_COLUMNS), np.int64)
    spans[:, BYTE_START], spans[:, BYTE_END] = offsets[:-1], offsets[1:]
    spans[:, kernels.SIZE], spans[:, kernels.OVERLAP] = size, overlap
    chunks = split_spans(data, spans)
    kernels.locate(data, offsets, chunks)
    return chunks


def split_spans(data: Bytes, spans: Table) -> Table:
    """Cuts spans into chunks. It fills in only their bytes, and their span's position as OWNER."""
    stride = np.maximum((spans[:, kernels.SIZE] - spans[:, kernels.OVERLAP]) // 2, 32)
    room = len(spans) + int(((spans[:, BYTE_END] - spans[:, BYTE_START]) // stride).sum())
    while True:
        chunks = np.empty((room, CHUNK_COLUMNS), np.int64)
        room = kernels.split(character_table(), data, spans, chunks)
        if room <= len(chunks):
            return chunks[:room]
