"""Gives each text of a column its key."""

from hashlib import sha256

import numpy as np
import pyarrow as pa

from ragward.kernels.arrays import Bytes, Int64s, Table
from ragward.kernels.sha256 import BLOCK_BYTES, LANES, WORK_WORDS, hash_texts
from ragward.model.identity import KEY_BYTES, key_of
from ragward.text.column import buffers, from_strings

_SHORT_BYTES = 2047  # `hashlib` holds the GIL up to here, and its call costs about as much as the work
_MIN_TEXTS = 4 * LANES


def keys_of_texts(texts: pa.Array) -> Table:
    """Returns the `key_of` each text, as two int64."""
    data, offsets = buffers(texts)
    starts, stops = offsets[:-1], offsets[1:]
    if len(texts) < _MIN_TEXTS:
        return _one_by_one(data, starts, stops)
    keys, is_short = np.empty((len(texts), 2), np.int64), stops - starts <= _SHORT_BYTES
    for chosen, hash_spans in (is_short, _side_by_side), (~is_short, _one_by_one):
        keys[chosen] = hash_spans(data, starts[chosen], stops[chosen])
    return keys


def keys_of_strings(texts: list[str]) -> Table:
    """Does what `keys_of_texts` does, for a list."""
    if len(texts) < _MIN_TEXTS:
        return np.frombuffer(b"".join(map(key_of, texts)), np.int64).reshape(-1, 2)
    return keys_of_texts(from_strings(texts))


def hex_of(keys: Table) -> list[str]:
    """Returns each key in hexadecimal."""
    return keys.tobytes().hex(" ", KEY_BYTES).split()


def _one_by_one(data: Bytes, starts: Int64s, stops: Int64s) -> Table:
    text, spans = data.data, zip(starts.tolist(), stops.tolist(), strict=True)
    keys = b"".join([sha256(text[start:stop]).digest()[:KEY_BYTES] for start, stop in spans])
    return np.frombuffer(keys, np.int64).reshape(-1, 2)


def _side_by_side(data: Bytes, starts: Int64s, stops: Int64s) -> Table:
    keys = np.empty(KEY_BYTES * len(starts), np.uint8)
    work, padded = np.zeros(WORK_WORDS, np.uint32), np.empty(BLOCK_BYTES, np.uint8)
    texts, positions = np.empty((2, LANES), np.int64)
    hash_texts(data, starts, stops, work, texts, positions, padded, keys)
    return keys.view(np.int64).reshape(-1, 2)
