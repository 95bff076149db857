"""A store of format 1, which release 0.1.0 wrote and every later release must open. Never change it."""

from hashlib import shake_128
from pathlib import Path

import numpy as np

import ragward as rw

FOLDER = Path(__file__).parent / "store"
OPTIONS = rw.Options(max_chunk_characters=20, chunk_overlap_characters=0)
SECTIONS, RULES = 10, 30


class HashEmbedder:
    """Frozen with the store: the sum of each word's noise."""

    identity, dimensions = "format 1 fixture", 16

    def embed(self, texts, purpose):
        noise = [[list(shake_128(word.encode()).digest(16)) for word in text.split()] for text in texts]
        return np.array([(np.array(rows) - 127.5).sum(axis=0) for rows in noise], np.float32)


def section(number):
    return "\n\n".join(f"rules r{number * RULES + rule:03} t{rule % 7}" for rule in range(RULES))


TRAVEL = rw.Document(
    "travel",
    "Claims need a bill.\n出差需要发票",
    title="Travel",
    source="policies/travel.pdf",
    principals=["role:employee"],
    metadata={"year": 2024, "tags": ["money"]},
    version="v1",
    sequence=3,
    access_sequence=4,
    pages=[0, 20],
)
