"""The store in PostgreSQL, with pgvector."""

from ragward.model.extras import needs_extra

with needs_extra("postgres"):
    from ragward.stores.postgres.store import PostgresStore

__all__ = ["PostgresStore"]
