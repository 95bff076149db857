"""Where a chunk stands in its document: under which headings, and in which table."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ragward.kernels.arrays import Int64s
from ragward.text.column import buffers, joined_lines, take

ENCODED_STRUCTURE = r"^([^\x00]*\x1f[^\x00]*)?$"  # matches what can be stored and decoded

_SEPARATOR = "\x1f"  # cleaned text holds no such character
_CODE = re.compile(r"(?::[\w:.-]+:)?`+[~!]?([^`]+)`+")  # with its reST role
_LINK = re.compile(r"(!?)\[([^\[\]]*)\]\([^()]*\)")


class Structure(NamedTuple):
    """A chunk's place in its document. Stores keep it as the one string that `encode` returns."""

    prefix: str = ""  # as much of the other two as the embedder saw, between the title and the chunk
    section: tuple[str, ...] = ()  # the headings above the chunk, outermost first
    table_header: str = ""  # the header row of the table that the chunk continues

    def encode(self) -> str:
        """Returns a string without NUL, which is empty for a chunk under no heading and in no table."""
        return _SEPARATOR.join([self.prefix, self.table_header, *self.section]) if any(self) else ""

    @staticmethod
    def decode(encoded: str) -> "Structure":
        if not encoded:
            return _NONE
        prefix, _, rest = encoded.partition(_SEPARATOR)
        table_header, *section = rest.split(_SEPARATOR)
        return Structure(prefix, tuple(section), table_header)


_NONE = Structure()


def plain_heading(heading: str) -> str:
    """Returns a heading's words, without the marks of links and code."""
    heading = _LINK.sub(lambda link: "" if link[1] else link[2], heading)
    return " ".join(_CODE.sub(r"\1", heading).split())


def leads_of(titles: pa.Array, owners: Int64s, structures: pa.Array) -> pa.Array:
    """Returns what goes in front of each chunk: its owner's title, then the prefix in its structure."""
    data, offsets = buffers(structures)
    first, last = offsets[0], offsets[-1]
    if first == last:
        return take(titles, owners)
    separators = np.append(np.flatnonzero(data[first:last] == ord(_SEPARATOR)) + first, last)
    ends = np.minimum(separators[np.searchsorted(separators, offsets[:-1])], offsets[1:])
    return joined_lines(take(titles, owners), data, offsets[:-1], ends)
