"""Keeps a model's vectors on disk by text, so that a benchmark embeds only what it has never seen."""

import hashlib
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np

import ragward as rw
from ragward.embedders.protocol import Purpose
from ragward.kernels.arrays import Matrix


class CachedEmbedder:
    """Stands in for `model`. Several models and processes may share the folder."""

    def __init__(self, model: rw.Embedder, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._model, self._path = model, folder / "vectors.sqlite"
        with closing(self._connect()) as database:
            database.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)")

    def __getattr__(self, name: str) -> object:
        return getattr(self._model, name)

    def embed(self, texts: list[str], purpose: Purpose) -> Matrix:
        keys = [hashlib.sha256(f"{self.identity}\0{purpose}\0{text}".encode()).digest() for text in texts]
        with closing(self._connect()) as database, database:
            select = f"SELECT key, vector FROM vectors WHERE key IN ({','.join('?' * len(keys))})"
            known = dict(database.execute(select, keys))
            if new := {key: text for key, text in zip(keys, texts, strict=True) if key not in known}:
                vectors = np.asarray(self._model.embed(list(new.values()), purpose), np.float32)
                rows = list(zip(new, map(np.ndarray.tobytes, vectors), strict=True))
                database.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", rows)
                known.update(rows)
        return np.array([np.frombuffer(known[key], np.float32) for key in keys])

    def _connect(self) -> sqlite3.Connection:
        database = sqlite3.connect(self._path, timeout=60)
        database.execute("PRAGMA synchronous = OFF")
        return database
