"""Ragward: a fast retrieval engine that is safe for many tenants."""

from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING

from ragward.model.access import NOBODY, PUBLIC, TENANT
from ragward.model.acting import acting
from ragward.model.audit import AuditedDocument, AuditEvent, AuditFile
from ragward.model.context import context
from ragward.model.document import Document
from ragward.model.errors import (
    AuditError,
    CollectionNotFoundError,
    CorruptStoreError,
    CredentialError,
    EmbedderMismatchError,
    EmbeddingError,
    InvalidInputError,
    MissingContextError,
    OperationCancelledError,
    OutOfMemoryError,
    RagError,
    SharedCollectionError,
    StoreError,
    TenantNotFoundError,
    VersionConflictError,
)
from ragward.model.explanation import Explanation
from ragward.model.locations import Location
from ragward.model.options import Options
from ragward.model.results import (
    BackupReport,
    DocumentInfo,
    EraseReport,
    Excerpt,
    FacetValue,
    Hit,
    IndexFailure,
    IndexProgress,
    IndexReport,
    PatchFailure,
    PatchReport,
    SearchResult,
    SwitchReport,
    Tenants,
    UpdateReport,
    Usage,
    VerifyReport,
    WipeReport,
)
from ragward.model.sharing import Share

# These need NumPy, Arrow or numba, which take a while to import, so they load on first use.
_LAZY_MODULES = {
    "AsyncRag": "service.async_rag",
    "CrossEncoderReranker": "embedders.cross_encoder",
    "Embedder": "embedders.protocol",
    "ExternalEmbedder": "embedders.external",
    "KnowledgeStore": "stores.protocol",
    "OnnxEmbedder": "embedders.onnx",
    "Rag": "service.rag",
    "Reranker": "embedders.protocol",
    "SentenceTransformerEmbedder": "embedders.transformer",
    "StaticEmbedder": "embedders.static",
    "chunk": "text.chunking",
    "clean": "text.cleaning",
    "connect": "factory",
}

if TYPE_CHECKING:
    from ragward.embedders.cross_encoder import CrossEncoderReranker
    from ragward.embedders.external import ExternalEmbedder
    from ragward.embedders.onnx import OnnxEmbedder
    from ragward.embedders.protocol import Embedder, Reranker
    from ragward.embedders.static import StaticEmbedder
    from ragward.embedders.transformer import SentenceTransformerEmbedder
    from ragward.factory import connect
    from ragward.service.async_rag import AsyncRag
    from ragward.service.rag import Rag
    from ragward.stores.protocol import KnowledgeStore
    from ragward.text.chunking import chunk
    from ragward.text.cleaning import clean

    __version__: str
else:

    def __getattr__(name: str) -> object:
        if name == "__version__":  # importlib.metadata is slow to import too
            return import_module("importlib.metadata").version("ragward")
        if name not in _LAZY_MODULES:
            raise AttributeError(f"module 'ragward' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"ragward.{_LAZY_MODULES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return __all__


# The libraries that Ragward loads on first use import this module, and Python refuses to load it once the
# main thread has ended.
with suppress(RuntimeError):
    import_module("concurrent.futures.thread")

__all__ = [
    "NOBODY",
    "PUBLIC",
    "TENANT",
    "AsyncRag",
    "AuditError",
    "AuditEvent",
    "AuditFile",
    "AuditedDocument",
    "BackupReport",
    "CollectionNotFoundError",
    "CorruptStoreError",
    "CredentialError",
    "CrossEncoderReranker",
    "Document",
    "DocumentInfo",
    "Embedder",
    "EmbedderMismatchError",
    "EmbeddingError",
    "EraseReport",
    "Excerpt",
    "Explanation",
    "ExternalEmbedder",
    "FacetValue",
    "Hit",
    "IndexFailure",
    "IndexProgress",
    "IndexReport",
    "InvalidInputError",
    "KnowledgeStore",
    "Location",
    "MissingContextError",
    "OnnxEmbedder",
    "OperationCancelledError",
    "Options",
    "OutOfMemoryError",
    "PatchFailure",
    "PatchReport",
    "Rag",
    "RagError",
    "Reranker",
    "SearchResult",
    "SentenceTransformerEmbedder",
    "Share",
    "SharedCollectionError",
    "StaticEmbedder",
    "StoreError",
    "SwitchReport",
    "TenantNotFoundError",
    "Tenants",
    "UpdateReport",
    "Usage",
    "VerifyReport",
    "VersionConflictError",
    "WipeReport",
    "acting",
    "chunk",
    "clean",
    "connect",
    "context",
]
