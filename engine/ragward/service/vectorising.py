"""Finds a vector for every chunk of a batch, embedding only the texts that have none yet."""

from collections.abc import Callable, Iterator
from contextlib import closing

import numpy as np
import pyarrow as pa

from ragward.embedders.overlapping import overlapped
from ragward.kernels.arrays import Matrix, MatrixOut, Table
from ragward.model.identity import key_of
from ragward.stores.protocol import KnowledgeStore, ReusesVectors, Scope, VectorsRequest
from ragward.text.fitting import model_inputs

_ROWS_AT_A_TIME = 2**15  # bounds the Python strings of a huge document


class Vectoriser:
    """Fills `text_keys`, `vectors`, `embedded` and `unusable` for its chunks, in their order."""

    def __init__(self, content: pa.Array, chunks: Table, headings: pa.Array, dimensions: int) -> None:
        self._content, self._chunks, self._headings = content, chunks, headings
        self.text_keys = np.zeros((len(chunks), 2), np.int64)
        self.vectors: Matrix = np.empty((len(chunks), dimensions), np.float32)
        self.embedded = np.zeros(len(chunks), bool)
        self.unusable = np.zeros(len(chunks), bool)
        self.any_unusable = False

    def run(
        self,
        store: KnowledgeStore,
        scope: Scope,
        embed: Callable[[list[str], MatrixOut], int],
        batch_size: int,
        concurrency: int = 1,
    ) -> Iterator[int]:
        """After each call of the embedder, yields how many of the first rows are done."""

        def embed_batch(texts: list[str]) -> tuple[Matrix, int]:
            scope.cancellation.check()
            unit = np.empty((len(texts), self.vectors.shape[1]), np.float32)
            return unit, embed(texts, unit) if texts else 0

        first_row_of: dict[bytes, int] = {}
        for start in range(0, len(self._chunks), _ROWS_AT_A_TIME):
            stop = min(start + _ROWS_AT_A_TIME, len(self._chunks))
            texts = model_inputs(self._content, self._chunks[start:stop], self._headings).to_pylist()
            keys = list(map(key_of, texts))
            self.text_keys[start:stop] = np.frombuffer(b"".join(keys), np.int64).reshape(-1, 2)
            rows = np.arange(start, stop)
            origins = np.fromiter(map(first_row_of.setdefault, keys, range(start, stop)), np.int64)
            is_new = origins == rows
            repeats, origins = rows[~is_new], origins[~is_new]
            if isinstance(store, ReusesVectors):
                request = VectorsRequest(scope, self.text_keys[start:stop], self.vectors[start:stop])
                is_new &= ~store.stored_vectors(request)
            self.embedded[start:stop] = is_new

            new = rows[is_new]
            firsts = range(0, len(new) or 1, batch_size)
            batches = [[texts[row] for row in (new[at : at + batch_size] - start).tolist()] for at in firsts]
            copied = 0
            with closing(overlapped(embed_batch, batches, concurrency)) as answers:
                for at, (unit, unusable) in zip(firsts, answers, strict=True):
                    chosen = new[at : at + batch_size]
                    self.vectors[chosen] = unit
                    if unusable:
                        self.unusable[chosen] = ~unit.any(axis=1)
                        self.any_unusable = True
                    done = int(new[at + batch_size]) if at + batch_size < len(new) else stop
                    if copied < len(repeats) and repeats[copied] < done:
                        ready = slice(copied, copied := int(np.searchsorted(repeats, done)))
                        self.vectors[repeats[ready]] = self.vectors[origins[ready]]
                        self.unusable[repeats[ready]] = self.unusable[origins[ready]]
                    yield done
