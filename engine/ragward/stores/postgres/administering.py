"""The table `tenant_indexes`, which tells whose each scope is; and the removal of a dropped collection's.

A tenant index has a row from its first write until its erasure has been wiped. The tenant is null in a row
from version 1, and in that of an unfinished erasure.
"""

from typing import NamedTuple

from psycopg import sql

from ragward.model.identity import key_of
from ragward.model.results import Tenants, Usage
from ragward.stores import copies
from ragward.stores.census import Census, index_name
from ragward.stores.listing import Listing
from ragward.stores.postgres import naming
from ragward.stores.postgres import schema as tables
from ragward.stores.postgres.pool import Connection
from ragward.stores.postgres.tenant_index import TenantIndex
from ragward.stores.records import Collection

_NOTE_WRITE = """
INSERT INTO tenant_indexes SELECT %(scope)s, %(tenant)s, pg_current_xact_id()
WHERE EXISTS (SELECT FROM tenant_indexes WHERE scope = %(scope)s)
    OR EXISTS (SELECT FROM documents WHERE scope = %(scope)s)
    OR EXISTS (SELECT FROM tombstones WHERE scope = %(scope)s)
    OR EXISTS (SELECT FROM notes WHERE scope = %(scope)s AND key <> '')
ON CONFLICT (scope) DO UPDATE SET tenant = excluded.tenant, revision = excluded.revision
"""


class Removal(NamedTuple):
    """Rows that a transaction has deleted, and that are still to be wiped."""

    collections: list[Collection]  # the dropped ones of which they were the last
    remaining: list[str]


def note_write(index: TenantIndex) -> None:
    """Records the tenant's name and a new revision, unless the tenant index holds nothing."""
    index.run(_NOTE_WRITE, tenant=index.scope.context.tenant)


def begin_erasure(index: TenantIndex) -> None:
    """Takes the name away with the rows, so that one wipe covers both."""
    index.run(
        "UPDATE tenant_indexes SET tenant = NULL, revision = pg_current_xact_id() WHERE scope = %(scope)s"
    )


def finish_erasure(index: TenantIndex) -> None:
    index.run("DELETE FROM tenant_indexes WHERE scope = %(scope)s AND tenant IS NULL")
    note_write(index)  # the notes of copies may have outlasted it


def revisions(connection: Connection, collections: list[Collection]) -> dict[str, list[object]]:
    for collection in collections:
        naming.require(connection, collection)
    rows = connection.execute("SELECT encode(scope, 'hex'), revision::text FROM tenant_indexes").fetchall()
    return Census(_tenants_by_index(connection), ()).revisions(collections, dict[str, str](rows).get)


def usage(index: TenantIndex) -> Usage | None:
    if not index.run("SELECT FROM tenant_indexes WHERE scope = %(scope)s").rowcount:
        return None
    [counts] = index.run(
        """SELECT count(*), coalesce(sum(chunks), 0), coalesce(sum(bytes), 0)
        FROM documents WHERE scope = %(scope)s"""
    )
    return Usage(*map(int, counts))


def tenants(connection: Connection, listing: Listing) -> Tenants:
    collections = [*listing.live.values(), *listing.dropped]
    return Census(_tenants_by_index(connection) if collections else {}, collections).to_tenants()


def drop(connection: Connection, schema: str, name: str, tenant: str) -> Removal | None:
    """Takes a collection off the list, and deletes the rows of every dropped one. `tenant` is the caller."""
    tables.lock(connection, schema, tables.LISTING)
    listing = tables.read_listing(connection, schema)
    if name not in listing.live and all(each.name != name for each in listing.dropped):
        return None
    collection, listing = listing.live.get(name), listing.dropping(name)
    remaining = _delete(connection, _take_off(connection, schema, collection)) if collection else []
    census = Census(_tenants_by_index(connection), [*listing.live.values(), *listing.dropped], [tenant])
    finished = []
    for each in listing.dropped:
        indexes, doubts = census.of_dropped(each, listing.live.values())
        remaining += _delete(connection, indexes) + doubts
        finished += [] if doubts else [each]
    return Removal(finished, remaining)


def forget(connection: Connection, wiped: list[Collection]) -> None:
    connection.execute("DELETE FROM collections WHERE key = ANY(%s)", [list(map(_dropped_key, wiped))])


def sweep(connection: Connection, listing: Listing, tenant: str) -> Removal:
    """Deletes what the tenant has in dropped collections. The result names those in which it had rows."""
    found, remaining = [], []
    for each in listing.dropped:
        index = index_name(tenant, each.name, each.incarnation)
        if connection.execute("SELECT FROM tenant_indexes WHERE scope = %s", [bytes.fromhex(index)]).rowcount:
            found.append(each)
            remaining += _delete(connection, [index])
    return Removal(found, remaining)


def _take_off(connection: Connection, schema: str, collection: Collection) -> list[str]:
    """Marks a collection as dropped and drops its vectors. Returns the tenant indexes that had any."""
    tables.lock(connection, schema, naming.collection_lock(collection.name))
    connection.execute(
        "UPDATE collections SET key = %s, is_dropped = true WHERE key = %s",
        [_dropped_key(collection), key_of(collection.name)],
    )
    vectors = sql.Identifier(tables.vectors_table_name(collection))
    scopes = connection.execute(sql.SQL("SELECT DISTINCT scope FROM {}").format(vectors)).fetchall()
    connection.execute(sql.SQL("DROP TABLE {}").format(vectors))
    return [scope.hex() for (scope,) in scopes]


def _delete(connection: Connection, indexes: list[str]) -> list[str]:
    """Deletes tenant indexes and their recorded copies. Returns a sentence for each copy that remains."""
    scopes = list(map(bytes.fromhex, indexes))
    notes = connection.execute(
        "SELECT scope, note FROM notes WHERE scope = ANY(%s) AND position(%s IN note) = 1",
        [scopes, copies.RECORD.encode()],
    )
    remaining = [sentence for scope, note in notes for sentence in copies.drop(scope.hex(), [note.decode()])]
    for table in (*tables.TENANT_TABLES, "tenant_indexes"):
        connection.execute(f"DELETE FROM {table} WHERE scope = ANY(%s)", [scopes])
    return remaining


def _tenants_by_index(connection: Connection) -> dict[str, str | None]:
    return {
        scope.hex(): tenant
        for scope, tenant in connection.execute("SELECT scope, tenant FROM tenant_indexes")
    }


def _dropped_key(collection: Collection) -> bytes:
    return key_of(collection.name) + collection.incarnation.to_bytes(8)
