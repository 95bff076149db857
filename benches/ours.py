"""Ragward, through its public calls alone. Every search builds its hits and its context."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
from corpus.workload import ROLES, Workload

import ragward as rw
from benches.cases import TOP_K, Query, Scope

COLLECTION = "bench"


class _Rows(dict):
    def __missing__(self, text: str) -> int:
        """A passage that starts with a heading arrives behind a line that names its section."""
        if (row := self.get(text.partition("\n")[2])) is None:
            raise KeyError(text)
        return row


class LookupEmbedder:
    """An ordinary embedder whose vectors are ready."""

    identity = "ready vectors"

    def __init__(self, texts: Iterable[str], vectors: np.ndarray) -> None:
        self.dimensions = vectors.shape[1]
        self._rows = _Rows((text, row) for row, text in enumerate(texts))
        self._vectors = vectors

    @classmethod
    def of(cls, workload: Workload) -> "LookupEmbedder":
        texts = workload.passages["text"].to_pylist() + workload.queries
        return cls(texts, np.concatenate([workload.vectors, workload.query_vectors]))

    def embed(self, texts: list[str], purpose: str) -> np.ndarray:
        return self._vectors.take([self._rows[text] for text in texts], axis=0)


def as_arrow(passages: pa.Table) -> pa.Table:
    """One document for each passage, with its row number as the id."""
    return pa.table(
        {
            "id": passages["row"].cast(pa.string()),
            "content": passages["text"],
            "principals": passages["roles"],
            "metadata": passages.select(["category"]).to_struct_array(),
        }
    )


def as_documents(table: pa.Table) -> list[rw.Document]:
    return [rw.Document(**fields) for fields in table.to_pylist()]


def with_vectors(documents: pa.Table, workload: Workload) -> pa.Table:
    vectors = workload.vectors[documents["id"].cast(pa.int64()).to_numpy()]
    column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    return documents.append_column("vector", column)


def ready_model(table: pa.Table) -> rw.ExternalEmbedder:
    return rw.ExternalEmbedder(LookupEmbedder.identity, table["vector"].type.list_size)


def ingest(folder: Path, embedder, documents_by_tenant: dict, *, compact: bool = False, **options) -> None:
    with rw.connect(folder, embedder=embedder) as rag:
        for tenant, documents in documents_by_tenant.items():
            with rw.context(tenant=tenant):
                report = rag.index(COLLECTION, documents, **options)
                if compact:
                    rag.compact(COLLECTION)
            assert report.indexed == report.chunks == len(documents), report


def ingest_ready(folder: Path, tables: dict[str, pa.Table], *, compact: bool = False) -> None:
    """Takes what `with_vectors` returns, by tenant."""
    model = ready_model(next(iter(tables.values())))
    ingest(folder, model, tables, compact=compact, vector_column="vector")


def warm_up(folder: Path, embedder, documents: pa.Table) -> None:
    """Loads the compiled kernels, which no measurement should include."""
    with rw.connect(folder, embedder=embedder) as rag, rw.context(tenant="warm"):
        rag.index(COLLECTION, documents)
        rag.search(COLLECTION, documents["content"][0].as_py(), principals=ROLES)


def searcher(rag: rw.Rag, mode: str, scope: Scope):
    principals = list(scope.roles or ROLES)
    where = {"category": scope.category} if scope.category else None

    def search(query: Query) -> list[int]:
        with rw.context(tenant=scope.tenant):
            result = rag.search(
                COLLECTION,
                query.text,
                vector=None if mode == "lexical" else query.vector,
                principals=principals,
                where=where,
                top_k=TOP_K,
                mode=mode,
            )
        return [int(hit.document_id) for hit in result.hits]

    return search
