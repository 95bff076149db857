"""Cleans text for storage.

Line ends become LF, leading BOMs are dropped, and other control characters except tab become spaces. The
result is then normalised to NFC.
"""

import re
import unicodedata
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pyarrow as pa

from ragward.kernels.characters import character_table
from ragward.kernels.cleaning import NEEDS_NORMALISING, NEEDS_REWRITING, move_to_stable, rewrite, survey
from ragward.model.errors import InvalidInputError
from ragward.model.exhaustion import reporting_exhaustion
from ragward.text.column import buffers, from_buffers, from_strings, replace_rows

NORMALISED_PIECE_BYTES = 2048  # about how much text around an unnormalised character goes through Python

# `unicodedata` orders combining marks by insertion sort, so longer runs are handed to it in order.
_SHORT_RUN = 64
_MAYBE_MARK = r"[^\x00-\u02ff\w]"
_LONG_RUN = re.compile(f"{_MAYBE_MARK}{_MAYBE_MARK}{{{_SHORT_RUN},}}")  # a leading set scans fastest
_COMPOSED_FROM = 3  # the most characters that NFC joins into one, combining marks aside


@reporting_exhaustion
def clean(text: str) -> str:
    """Returns the text as Ragward stores it. The offsets of chunks and hits refer to this form."""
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
    if not any_needs:
        return column
    rows = np.flatnonzero(needs)
    starts, stops = offsets[rows], offsets[rows + 1]
    cleaned, bounds = np.empty((stops - starts).sum(), np.uint8), np.empty(len(rows) + 1, np.int64)
    rewrite(data, starts, stops, cleaned, bounds)
    rewritten = from_buffers(cleaned[: bounds[-1]], bounds)
    normal = _normalise_column(rewritten) if any_needs & NEEDS_NORMALISING else rewritten
    if normal is rewritten and not any_needs & NEEDS_REWRITING:
        return column
    return replace_rows(column, rows, normal)


def _normalise_column(column: pa.Array) -> pa.Array:
    """Normalises a column, which must not be a slice, to NFC.

    It works in pieces, so that one stray accent does not send a whole book through Python.
    """
    data, offsets = buffers(column)
    cuts = np.arange(0, len(data), NORMALISED_PIECE_BYTES)
    move_to_stable(character_table(), data, cuts)
    cuts = np.union1d(cuts, offsets)
    needs = np.empty(len(cuts) - 1, np.uint8)
    survey(character_table(), data, cuts, needs)
    changed = {}
    for piece in np.flatnonzero(needs & NEEDS_NORMALISING).tolist():
        text = str(data[cuts[piece] : cuts[piece + 1]].data, "utf-8")
        if (normal := normalise("NFC", text)) != text:
            changed[piece] = normal
    if not changed:
        return column
    pieces = replace_rows(from_buffers(data, cuts), np.array(list(changed)), from_strings(changed.values()))
    data, moved_cuts = buffers(pieces)
    return from_buffers(data, moved_cuts[np.searchsorted(cuts, offsets)])


def normalise(form: Literal["NFC", "NFKD"], text: str) -> str:
    """Does what `unicodedata.normalize` does, without its quadratic time on long runs of combining marks."""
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
    codes = np.frombuffer(run.encode("utf-32-le", "surrogatepass"), np.uint32)
    return codes[order].tobytes().decode("utf-32-le", "surrogatepass")


def cleaned_offsets(raw: str, offsets: Sequence[int]) -> list[int]:
    """Maps non-decreasing character offsets in `raw` to offsets in `clean(raw)`.

    An offset inside a unit of cleaning, such as CRLF or a letter with its marks, moves to that unit's end.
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
