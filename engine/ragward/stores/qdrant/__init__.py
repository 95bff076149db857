"""The store behind `qdrant+https://` addresses."""

from ragward.model.extras import needs_extra

with needs_extra("qdrant"):
    from ragward.stores.qdrant.store import QdrantStore

__all__ = ["QdrantStore"]
