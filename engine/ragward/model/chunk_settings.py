"""How a collection's documents are cut into chunks, and when stored chunks stay as they are."""

from functools import lru_cache
from typing import NamedTuple

CHUNKER_VERSION = 2  # raise it when the same text and settings give other chunks


class ChunkSettings(NamedTuple):
    """What decides a text's chunks. A record stores it encoded."""

    size: int  # in characters, as is the overlap
    overlap: int
    max_tokens: int  # 0 if the model states no limit
    chunker: int = CHUNKER_VERSION

    def encode(self) -> str:
        return "/".join(map(str, self))

    @staticmethod
    @lru_cache(64)
    def decode(encoded: str) -> "ChunkSettings":
        """Raises ValueError or TypeError for anything but encoded settings. The first chunker named none."""
        size, overlap, max_tokens, *chunker = map(int, encoded.split("/"))
        return ChunkSettings(size, overlap, max_tokens, *chunker or [1])


class Chunking(NamedTuple):
    """The settings of one run of indexing."""

    settings: ChunkSettings
    is_stated: bool  # by the caller, rather than taken from the collection

    def keeps(self, stored: str) -> bool:
        """Returns whether an unchanged text keeps the chunks that these other settings gave it.

        A newer chunker alone is no reason to embed again. Stated sizes and another token limit are.
        """
        old, new = ChunkSettings.decode(stored), self.settings
        has_same_sizes = (old.size, old.overlap) == (new.size, new.overlap)
        return old.max_tokens == new.max_tokens and (has_same_sizes or not self.is_stated)
