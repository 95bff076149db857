"""Cleaning: line ends become LF, leading BOMs go, other controls but tab become spaces; then NFC."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pyarrow as pa

from ragward.kernels.characters import character_table
from ragward.kernels.cleaning import NEEDS_NORMALISING, NEEDS_REWRITING, rewrite, survey
from ragward.model.errors import InvalidInputError
from ragward.text.column import buffers, from_buffers, from_strings, offsets_of

# `unicodedata` orders combining marks by insertion sort, so longer runs are handed to it in order.
_SHORT_RUN = 64
_LONG_RUN = re.compile(rf"[^\w\x00-\u02ff]{{{_SHORT_RUN},}}")  # marks are among these
_COMPOSED_FROM = 3  # the most characters that NFC joins into one, combining marks aside


def clean(text: str) -> str:
    """The text as Ragward stores it, which is what the offsets of chunks and hits refer to."""
    if not isinstance(text, str):
        raise InvalidInputError(f"clean takes a string, not {type(text).__name__}")
    column = from_strings([text])
    cleaned = clean_column(column)
    return text if cleaned is column else str(buffers(cleaned)[0].data, "utf-8")


def clean_column(column: pa.Array) -> pa.Array:
    """Cleans each text. Returns the same column if none changes."""
    data, offsets = buffers(column)
    needs = np.empty(len(column), np.uint8)
    any_needs = survey(character_table(), data, offsets, needs)
    if any_needs & NEEDS_REWRITING:
        cleaned, cleaned_offsets = np.empty(offsets[-1] - offsets[0], np.uint8), np.empty_like(offsets)
        rewrite(data, offsets, cleaned, cleaned_offsets)
        column = from_buffers(cleaned[: cleaned_offsets[-1]], cleaned_offsets)
    if any_needs & NEEDS_NORMALISING:
        column = _normalise_rows(column, np.flatnonzero(needs & NEEDS_NORMALISING).tolist())
    return column


def _normalise_rows(column: pa.Array, rows: list[int]) -> pa.Array:
    data, offsets = buffers(column)
    sizes = np.diff(offsets)
    parts, copied = [], offsets[0]
    for row in rows:
        text = str(data[offsets[row] : offsets[row + 1]].data, "utf-8")
        if (normal := normalise("NFC", text)) != text:
            parts += [data[copied : offsets[row]], np.frombuffer(normal.encode(), np.uint8)]
            sizes[row], copied = len(parts[-1]), offsets[row + 1]
    if not parts:
        return column
    return from_buffers(np.concatenate([*parts, data[copied : offsets[-1]]]), offsets_of(sizes))


def normalise(form: Literal["NFC", "NFKD"], text: str) -> str:
    """`unicodedata.normalize`, without its quadratic time on long runs of combining marks."""
    if unicodedata.is_normalized(form, text):
        return text
    if form == "NFKD":  # half-width voicing signs are letters that decompose into marks
        text = text.replace("\uff9e", "\u3099").replace("\uff9f", "\u309a")
    return unicodedata.normalize(form, _LONG_RUN.sub(_in_canonical_order, text))


def _in_canonical_order(match: re.Match[str]) -> str:
    run = match[0]
    pieces = (run[at : at + _SHORT_RUN] for at in range(0, len(run), _SHORT_RUN))
    run = "".join(unicodedata.normalize("NFD", piece) for piece in pieces)
    classes = np.fromiter(map(unicodedata.combining, run), np.uint8, len(run))
    order = np.lexsort((classes, np.cumsum(classes == 0)))
    return np.frombuffer(run.encode("utf-32-le"), np.uint32)[order].tobytes().decode("utf-32-le")


def cleaned_offsets(raw: str, offsets: Sequence[int]) -> list[int]:
    """Where non-decreasing character offsets into `raw` fall in `clean(raw)`.

    One inside something that cleaning treats as a whole (CRLF, a letter and its marks) moves to its end.
    """
    mapped = []
    at, length = len(raw) - len(raw.lstrip("\ufeff")), 0
    first = at
    for offset in offsets:
        stop = max(offset, at)
        while first < stop < len(raw) and _joins(raw[max(stop - _COMPOSED_FROM, 0) : stop], raw[stop]):
            stop += 1
        length += len(normalise("NFC", raw[at:stop])) - raw.count("\r\n", at, stop)
        mapped.append(length)
        at = stop
    return mapped


def _joins(before: str, character: str) -> bool:
    if character == "\n":
        return before.endswith("\r")
    if unicodedata.combining(unicodedata.normalize("NFD", character)[0]):
        return True
    return normalise("NFC", before + character) != normalise("NFC", before) + normalise("NFC", character)
