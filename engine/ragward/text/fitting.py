"""Fits chunks, titles and queries to a model's token limit, so that the model never truncates them."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from ragward.kernels.arrays import Int64s, Table
from ragward.kernels.characters import NEWLINE
from ragward.kernels.chunking import (
    BYTE_END,
    BYTE_START,
    OVERLAP,
    OWNER,
    SHORT_TAIL,
    SIZE,
    SPAN_COLUMNS,
    gather,
    locate,
)
from ragward.model.checks import show
from ragward.model.errors import EmbeddingError
from ragward.text.chunking import split_spans
from ragward.text.cleaning import clean_column
from ragward.text.column import buffers, from_buffers, from_strings, offsets_of

Count = Callable[[list[str]], Sequence[int]]
"""How many tokens the model would see for each text, special tokens included."""

_BATCH_TEXTS, _BATCH_CHARACTERS = 1024, 2**19
_MARGIN = 0.95  # tokens are not spread evenly, and a piece that is still too long is counted in vain


def cut_to_tokens(text: str, limit: int, count: Count) -> str:
    """Returns the text if it fits, or else a long prefix that does, which ends at a word if it can."""
    return text if count([text])[0] <= limit else _fitting_prefix(text, limit, count)


def _fitting_prefix(text: str, limit: int, count: Count) -> str:
    fits, over = 0, len(text)
    while over - fits > 1:
        middle = (fits + over) // 2
        fits, over = (middle, over) if count([text[:middle]])[0] <= limit else (fits, middle)
    words = text[: text.rfind(" ", 0, fits + 1) + 1].rstrip()
    return words if 2 * len(words) > fits and count([words])[0] <= limit else text[:fits]


def headings(titles: list[str], limit: int | None, count: Count) -> list[str]:
    """Returns each title as it goes in front of its chunks: cleaned, and cut to a quarter of the limit."""
    cleaned: list[str] = clean_column(from_strings(titles)).to_pylist()
    fitted = {title: title for title in cleaned if title.strip()}
    if limit is not None:
        distinct = list(fitted)
        for title, tokens in zip(distinct, _count_all(distinct, count), strict=True):
            if tokens > limit // 4:
                fitted[title] = _fitting_prefix(title, limit // 4, count).rstrip()
    return [fitted.get(title, "") for title in cleaned]


def _count_all(texts: list[str], count: Count) -> list[int]:
    return [n for at in range(0, len(texts), _BATCH_TEXTS) for n in count(texts[at : at + _BATCH_TEXTS])]


def model_inputs(content: pa.Array, chunks: Table, headings: pa.Array) -> pa.Array:
    """Returns what the embedder sees of each chunk: the heading and a newline, if any, then the chunk."""
    heading_data, heading_offsets = buffers(headings)
    heading_starts = heading_offsets[chunks[:, OWNER]]
    heading_sizes = heading_offsets[chunks[:, OWNER] + 1] - heading_starts
    sizes = chunks[:, BYTE_END] - chunks[:, BYTE_START]
    offsets = offsets_of(heading_sizes + (heading_sizes > 0) + sizes)
    joined = np.full(offsets[-1], NEWLINE, np.uint8)
    gather(heading_data, heading_starts, heading_sizes, offsets, joined)
    gather(buffers(content)[0], chunks[:, BYTE_START].copy(), sizes, offsets[1:] - sizes, joined)
    return from_buffers(joined, offsets)


def fit(
    content: pa.Array, chunks: Table, headings: pa.Array, size: int, overlap: int, limit: int, count: Count
) -> Table:
    """Splits chunks further until every model input has at most `limit` tokens.

    Where a chunk is cut depends on its own text and heading only, so boundaries stay as stable as they were.
    """
    data, offsets = buffers(content)
    fitted = [chunks[:0]]
    # From its bound on, a chunk's text is also in later chunks, so no piece needs to start there.
    bounds = np.append(chunks[1:, BYTE_START], len(data))
    while len(chunks):
        tokens, characters = _measure(content, chunks, headings, size, count)
        over = tokens > limit
        fitted.append(chunks[~over])
        if not over.any():
            break
        chunks, bounds, tokens, characters = chunks[over], bounds[over], tokens[over], characters[over]

        # What the model sees of an empty chunk: the heading and the special tokens.
        empty = chunks[np.flatnonzero(np.diff(chunks[:, OWNER], prepend=-1))]
        empty[:, BYTE_END] = empty[:, BYTE_START]
        fixed, heading_characters = np.take(
            _measure(content, empty, headings, 1, count),
            np.searchsorted(empty[:, OWNER], chunks[:, OWNER]),
            1,
        )
        characters -= heading_characters
        if characters.min() == 1:
            text = model_inputs(content, chunks[characters == 1][:1], headings)[0].as_py()
            raise EmbeddingError(
                f"{show(text)} is over the model's limit of {limit} tokens, and cannot be split further; "
                "check the embedder's max_tokens"
            )

        spans = np.empty((len(chunks), SPAN_COLUMNS), np.int64)
        spans[:, :SIZE] = chunks[:, :SIZE]
        share = _MARGIN * np.maximum(limit - fixed, 0) / np.maximum(tokens - fixed, 1)
        spans[:, SIZE] = np.maximum(characters * share, 1)
        spans[:, OVERLAP] = spans[:, SIZE] * overlap // size
        spans[:, SHORT_TAIL] = (chunks[:, BYTE_END] - chunks[:, BYTE_START]) * share / 4
        pieces = split_spans(data, spans)
        bounds = bounds[pieces[:, OWNER]]
        pieces[:, OWNER] = chunks[pieces[:, OWNER], OWNER]
        needed = pieces[:, BYTE_START] < bounds
        chunks, bounds = pieces[needed], bounds[needed]
        bounds[:-1] = np.minimum(bounds[:-1], chunks[1:, BYTE_START])

    chunks = np.concatenate(fitted)
    chunks = chunks[np.argsort(chunks[:, BYTE_START], kind="stable")]
    locate(data, offsets, chunks)
    return chunks


def _measure(content: pa.Array, chunks: Table, headings: pa.Array, size: int, count: Count) -> Int64s:
    """Returns two rows: the tokens and the characters of each model input."""
    measures = np.empty((2, len(chunks)), np.int64)
    step = min(_BATCH_CHARACTERS // size + 1, _BATCH_TEXTS)
    for at in range(0, len(chunks), step):
        texts = model_inputs(content, chunks[at : at + step], headings).to_pylist()
        measures[:, at : at + step] = count(texts), list(map(len, texts))
    return measures
