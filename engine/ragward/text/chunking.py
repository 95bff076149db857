"""Cuts cleaned text into chunks. The choice of boundaries is described in `kernels/chunking.py`."""

from collections.abc import Callable, Iterable
from itertools import pairwise, repeat
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from ragward.kernels import chunking as kernels
from ragward.kernels.arrays import Bytes, Table
from ragward.kernels.blobs import find_blobs
from ragward.kernels.characters import character_table
from ragward.kernels.chunking import BYTE_END, BYTE_START, CHUNK_COLUMNS, END, OWNER, SPAN_COLUMNS, START
from ragward.kernels.outline import BLOCK_COLUMNS, UNKNOWN, outline
from ragward.model.checks import check_list
from ragward.model.errors import InvalidInputError
from ragward.model.exhaustion import reporting_exhaustion
from ragward.model.options import Options
from ragward.model.threads import ThreadPool, usable_cores
from ragward.text.cleaning import clean_column
from ragward.text.column import as_column, buffers, from_strings, slices
from ragward.text.markup import markups_of

CHUNKER_VERSION = 2  # raise it whenever the same text and settings would give other chunks
READY = "ready/"  # starts the `Record.chunking` of a document that came with its vector, and was never cut

_DEFAULTS = Options()
_BATCH_BYTES = 2**22
_NO_BLOCKS = np.empty((0, BLOCK_COLUMNS), np.int64)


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


class ChunkPolicy(NamedTuple):
    """How one run of indexing cuts documents, and which stored chunks it leaves as they are."""

    chunking: Chunking
    is_stated: bool  # the sizes are the caller's, and not the collection's

    def keeps(self, stored: str) -> bool:
        """Returns whether an unchanged text keeps the chunks of this encoded `Chunking`.

        A newer chunker alone is no reason to embed again. Stated sizes and another token limit are.
        """
        if stored.startswith(READY):
            return False
        old, new = Chunking.parse(stored), self.chunking
        has_same_sizes = (old.size, old.overlap) == (new.size, new.overlap)
        return old.max_tokens == new.max_tokens and (has_same_sizes or not self.is_stated)


@reporting_exhaustion
def chunk(texts: Iterable[str] | pa.Array | pa.ChunkedArray, options: Options | None = None) -> pa.Table:
    """Cleans the texts and cuts them into chunks.

    Each row has `document` (the position of its text in the input), `start`, `end` and `text`, such
    that `clean(texts[document])[start:end] == text`. Long runs of base64 and the like are in no chunk.
    A large input is cut on all cores.
    """
    options = _DEFAULTS if options is None else options
    if not isinstance(options, Options):
        raise InvalidInputError(f"options must be an Options, not {type(options).__name__}")
    column = _checked_column(texts)
    # Each of the several passes over a batch then finds it in the CPU's cache.
    offsets = buffers(column)[1]
    cuts = offsets.searchsorted(range(offsets[0] + _BATCH_BYTES, offsets[-1], _BATCH_BYTES)).tolist()
    if not cuts:
        return _chunk_batch(column, 0, options)
    with ThreadPool(usable_cores(), "ragward-chunk") as pool:
        batches = [column[first:stop] for first, stop in pairwise([0, *cuts, len(column)])]
        return pa.concat_tables(list(pool.map(_chunk_batch, batches, [0, *cuts], repeat(options))))


def _chunk_batch(column: pa.Array, first: int, options: Options) -> pa.Table:
    content = clean_column(column)
    chunks, _ = split(content, options.max_chunk_characters, options.chunk_overlap_characters)
    text = slices(buffers(content)[0], chunks[:, BYTE_START], chunks[:, BYTE_END])
    return pa.table(
        {"document": chunks[:, OWNER] + first, "start": chunks[:, START], "end": chunks[:, END], "text": text}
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


def split(content: pa.Array, size: int, overlap: int, names: list[str] | None = None) -> tuple[Table, Table]:
    """Returns the chunks of a cleaned column and its blocks, each in order.

    Their bytes are offsets in `buffers(content)[0]`. `names` has a path or URL for each text, which may tell
    its markup.
    """
    data, offsets = buffers(content)
    markups = np.full(len(content), UNKNOWN, np.int64) if names is None else markups_of(names)
    room = 64 + int(offsets[-1] - offsets[0]) // 256
    blocks = _filled(lambda table: outline(data, offsets, markups, size, table), room, BLOCK_COLUMNS)
    starts, stops, blobs = offsets[:-1], offsets[1:], blobs_of(content)
    if len(blobs):  # the spans to cut lie between them
        starts, stops = np.sort(np.append(starts, blobs[:, 1])), np.sort(np.append(stops, blobs[:, 0]))
    spans = np.zeros((len(starts), SPAN_COLUMNS), np.int64)
    spans[:, BYTE_START], spans[:, BYTE_END] = starts, stops
    spans[:, kernels.SIZE], spans[:, kernels.OVERLAP] = size, overlap
    chunks = split_spans(data, spans, blocks)
    if len(blobs):
        chunks[:, OWNER] = (np.searchsorted(offsets, starts, "right") - 1)[chunks[:, OWNER]]
    kernels.locate(data, offsets, chunks)
    return chunks, blocks


def blobs_of(content: pa.Array) -> Table:
    """Returns the start and end of each blob in `buffers(content)[0]`."""
    return _filled(lambda table: find_blobs(*buffers(content), table), 256, 2)


def split_spans(data: Bytes, spans: Table, blocks: Table = _NO_BLOCKS) -> Table:
    """Cuts spans into chunks. It fills in only their bytes, and their span's position as OWNER."""
    stride = np.maximum((spans[:, kernels.SIZE] - spans[:, kernels.OVERLAP]) // 2, 32)
    room = len(spans) + len(blocks) + int(((spans[:, BYTE_END] - spans[:, BYTE_START]) // stride).sum())
    return _filled(
        lambda table: kernels.split(character_table(), data, spans, blocks, table), room, CHUNK_COLUMNS
    )


def _filled(fill: Callable[[Table], int], room: int, columns: int) -> Table:
    """Runs a kernel that returns how many rows it has, and again with room for them if they did not fit."""
    while True:
        table = np.empty((room, columns), np.int64)
        room = fill(table)
        if room <= len(table):
            return table[:room]
