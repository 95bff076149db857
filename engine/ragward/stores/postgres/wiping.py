"""Takes the bytes of deleted rows out of the files of tables, their TOAST tables and their indexes.

A plain VACUUM only marks their room as free, so each table is rewritten with VACUUM FULL. That holds up
every call that needs the table, whatever its tenant. So tables go one at a time, a wipe never queues for
long behind a running transaction, and a tenant that has not written since its last wipe needs none.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import psycopg
from psycopg import sql

from ragward.model.context import CancellationToken
from ragward.stores.postgres.pool import Connection
from ragward.stores.postgres.schema import vectors_table_name
from ragward.stores.postgres.tenant_index import TenantIndex
from ragward.stores.records import Collection

BEYOND_REACH = (
    "Copies remain in PostgreSQL's write-ahead log until it is recycled, and in any archive or backup."
)

_TABLES = ("contents", "documents", "tombstones", "notes", "tenant_indexes", "chunks")
_RECORD = "scope = %(scope)s AND key = ''"  # a tenant's last wipe is a row of `notes` with an empty key
_LOCK_WAIT = "250ms"  # other tenants' calls queue behind a rewrite that waits for its lock
_PAUSE = 0.25  # seconds, in which they catch up

# A rewrite keeps the deleted rows that a transaction, a standby or a replication slot may still read.
_IS_STILL_NEEDED = """
SELECT pg_snapshot_xmin(pg_current_snapshot()) <= %(id)s::xid8 OR EXISTS (
    SELECT FROM (
        SELECT backend_xmin FROM pg_stat_activity
        WHERE coalesce(datname = current_database(), true) AND pid <> pg_backend_pid()
        UNION ALL SELECT xmin FROM pg_replication_slots
    ) AS readers (oldest) WHERE age(oldest) >= age(%(id)s::xid8::xid)
)
"""


def transaction_id(connection: Connection) -> str:
    """Returns the id of this transaction. It holds the writers' lock, so every earlier write has ended."""
    [(id,)] = connection.execute("SELECT pg_current_xact_id()::text")
    return str(id)


def begin(index: TenantIndex) -> str | None:
    """Records that a wipe begins and returns its transaction's id, or None if the last wipe still holds."""
    if index.run(f"SELECT FROM notes WHERE {_RECORD} AND note = 'finished'").rowcount:
        return None
    invalidate(index)
    began = transaction_id(index.connection)
    index.run("INSERT INTO notes VALUES (%(scope)s, '', %(began)s)", began=began.encode())
    return began


def finish(index: TenantIndex, began: str) -> None:
    """Records that a wipe has ended, unless the tenant has written since it began."""
    index.run(
        f"UPDATE notes SET note = 'finished' WHERE {_RECORD} AND note = %(began)s", began=began.encode()
    )


def invalidate(index: TenantIndex) -> None:
    """Forgets the tenant's last wipe. Every write calls this."""
    index.run(f"DELETE FROM notes WHERE {_RECORD}")


class Rewrite:
    """One wipe, on a connection of its own that is outside any transaction."""

    def __init__(
        self, connection: Connection, schema: str, seconds: int, cancellation: CancellationToken
    ) -> None:
        self._connection, self._schema = connection, schema
        self._seconds, self._cancellation = seconds, cancellation

    def run(self, collection: Collection | None, began: str) -> list[str]:
        """Wipes the rows deleted up to transaction `began`. Returns a sentence if any table is left out."""
        tables = [*_TABLES, *([vectors_table_name(collection)] if collection else [])]
        if not all(map(self._may_rewrite, tables)):
            return self._left(tables, "this role does not own the tables; run `compact` as their owner")
        if not self._soon(lambda: self._is_forgotten(began)):
            return self._left(
                tables, "an older transaction or a standby may still read them; `compact` later"
            )
        self._connection.execute(sql.SQL("SET lock_timeout = {}").format(_LOCK_WAIT))
        self._connection.execute("SET statement_timeout = 0")
        for done, table in enumerate(tables):
            try:
                if not self._soon(partial(self._rewrite, table)):
                    return self._left(tables[done:], "other transactions kept them busy; `compact` later")
            except psycopg.errors.DiskFull:
                return self._left(
                    tables[done:], "the disk has no room for a rewrite; make some, and `compact`"
                )
        return []

    def _may_rewrite(self, table: str) -> bool:
        """VACUUM only warns about a table that the role may not rewrite."""
        owned = "SELECT FROM pg_class WHERE oid = %s::regclass AND pg_has_role(relowner, 'USAGE')"
        return bool(self._connection.execute(owned, [self._name(table).as_string(self._connection)]).rowcount)

    def _is_forgotten(self, transaction: str) -> bool:
        [(is_needed,)] = self._connection.execute(_IS_STILL_NEEDED, {"id": transaction})
        return not is_needed

    def _rewrite(self, table: str) -> bool:
        with suppress(psycopg.errors.LockNotAvailable):
            self._connection.execute(sql.SQL("VACUUM FULL {}").format(self._name(table)))
            return True
        return False

    def _soon(self, attempt: Callable[[], bool]) -> bool:
        """Repeats an attempt until it succeeds or the time is up, and returns which."""
        deadline = time.monotonic() + self._seconds
        while True:
            self._cancellation.check()
            if attempt():
                return True
            if time.monotonic() > deadline:
                return False
            time.sleep(_PAUSE)

    def _name(self, table: str) -> sql.Identifier:
        return sql.Identifier(self._schema, table)

    def _left(self, tables: list[str], reason: str) -> list[str]:
        return [
            f"Deleted rows remain in the files of {', '.join(tables)} in schema {self._schema}: {reason}."
        ]
