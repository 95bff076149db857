"""Where a chunk stands in its document: under which headings, and in which table."""

from typing import NamedTuple

_SEPARATOR = "\x1f"  # cleaned text holds no such character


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
        prefix, table_header, *section = encoded.split(_SEPARATOR)
        return Structure(prefix, tuple(section), table_header)


_NONE = Structure()
