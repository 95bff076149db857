"""Fits chunks and titles to a model's token limit, so that the model never truncates them."""

import numpy as np
import pyarrow as pa

from ragward.kernels.arrays import Int64s, Table
from ragward.kernels.chunking import (
    BYTE_END,
    BYTE_START,
    IS_ESTIMATE,
    OVERLAP,
    OWNER,
    SHORT_TAIL,
    SIZE,
    SPAN_COLUMNS,
    locate,
)
from ragward.model.checks import show
from ragward.model.errors import EmbeddingError
from ragward.text.chunking import split_spans
from ragward.text.cleaning import clean_column
from ragward.text.column import buffers, from_strings, joined_lines
from ragward.text.placing import Outline
from ragward.text.tokens import BATCH_TEXTS, Count, count_all, fitting_prefix

_BATCH_CHARACTERS = 2**19
_MARGIN = 0.95  # tokens are not spread evenly, and a piece that is still too long is counted in vain


def headings(titles: list[str], limit: int | None, count: Count) -> list[str]:
    """Returns each title as it goes in front of its chunks: cleaned, and cut to a quarter of the limit."""
    cleaned: list[str] = clean_column(from_strings(titles)).to_pylist()
    fitted = {title: title for title in cleaned if title.strip()}
    if limit is not None:
        distinct = list(fitted)
        for title, tokens in zip(distinct, count_all(distinct, count), strict=True):
            if tokens > limit // 4:
                fitted[title] = fitting_prefix(title, limit // 4, count).rstrip()
    return [fitted.get(title, "") for title in cleaned]


def model_inputs(content: pa.Array, chunks: Table, leads: pa.Array) -> pa.Array:
    """Returns what the embedder sees of each chunk: its lead and a newline, if any, then the chunk."""
    return joined_lines(leads, buffers(content)[0], chunks[:, BYTE_START], chunks[:, BYTE_END])


def fit(outline: Outline, chunks: Table, size: int, overlap: int, limit: int, count: Count) -> Table:
    """Splits chunks further until every model input has at most `limit` tokens.

    Where a chunk is cut depends on its own text and lead only, so boundaries stay as stable as they were.
    """
    data, offsets = buffers(outline.content)
    fitted = [chunks[:0]]
    # From its bound on, a chunk's text is also in later chunks, so no piece needs to start there.
    bounds = np.append(chunks[1:, BYTE_START], len(data))
    while len(chunks):
        tokens, characters = _measure(outline, chunks, size, count)
        over = tokens > limit
        fitted.append(chunks[~over])
        if not over.any():
            break
        chunks, bounds, tokens, characters = chunks[over], bounds[over], tokens[over], characters[over]

        # What the model sees of an empty chunk: the lead and the special tokens.
        leads = outline.leads(chunks)
        texts = [lead and f"{lead}\n" for lead in leads.to_pylist()]
        distinct = list(dict.fromkeys(texts))
        tokens_of = dict(zip(distinct, count_all(distinct, count), strict=True))
        fixed = np.array([tokens_of[text] for text in texts])
        characters -= np.array(list(map(len, texts)))
        if characters.min() == 1:
            text = model_inputs(outline.content, chunks, leads)[int(characters.argmin())].as_py()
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
        spans[:, IS_ESTIMATE] = True
        pieces = split_spans(data, spans, outline.blocks)
        bounds = bounds[pieces[:, OWNER]]
        pieces[:, OWNER] = chunks[pieces[:, OWNER], OWNER]
        needed = pieces[:, BYTE_START] < bounds
        chunks, bounds = pieces[needed], bounds[needed]
        bounds[:-1] = np.minimum(bounds[:-1], chunks[1:, BYTE_START])

    chunks = np.concatenate(fitted)
    chunks = chunks[np.argsort(chunks[:, BYTE_START], kind="stable")]
    locate(data, offsets, chunks)
    return chunks


def _measure(outline: Outline, chunks: Table, size: int, count: Count) -> Int64s:
    """Returns two rows: the tokens and the characters of each model input."""
    measures = np.empty((2, len(chunks)), np.int64)
    step = min(_BATCH_CHARACTERS // size + 1, BATCH_TEXTS)
    for at in range(0, len(chunks), step):
        some = chunks[at : at + step]
        texts = model_inputs(outline.content, some, outline.leads(some)).to_pylist()
        measures[:, at : at + step] = count(texts), list(map(len, texts))
    return measures
