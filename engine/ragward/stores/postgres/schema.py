"""The tables, and the collections that they record.

A tenant index is named by its `scope`, a hash of the tenant and the collection, which leads every key.
Transactions put the store's schema first on their search path, so statements name tables plainly.
"""

import json
from hashlib import sha256

from psycopg import sql

from ragward.model.errors import CredentialError, InvalidInputError, StoreError
from ragward.model.identity import framed, key_of
from ragward.stores.census import index_name
from ragward.stores.listing import Listing
from ragward.stores.postgres.pool import Connection
from ragward.stores.records import Collection

VERSION = 2
UPGRADING = -2  # the version while an upgrade rebuilds the terms
UPGRADABLE = (1, UPGRADING)
MAX_DIMENSIONS = 16_000
LISTING = b""  # the subject of the lock for changes to the tables, the collections and the aliases

_TABLES = """
CREATE TABLE schema_version (version integer NOT NULL);
CREATE TABLE collections (
    key bytea PRIMARY KEY, name text NOT NULL, embedder text NOT NULL, dimensions integer NOT NULL,
    language text NOT NULL, recipe text NOT NULL, chunk_size integer NOT NULL, chunk_overlap integer NOT NULL,
    incarnation bigint NOT NULL, is_dropped boolean NOT NULL DEFAULT false
);
CREATE TABLE documents (
    scope bytea, key bytea, chunks integer NOT NULL, tokens bigint NOT NULL, bytes bigint NOT NULL,
    access bytea[] NOT NULL,  -- a hash of each principal and each metadata term
    id text COLLATE "C" NOT NULL, version text NOT NULL, title text NOT NULL, source text NOT NULL,
    heading text NOT NULL, digest text NOT NULL, chunking text NOT NULL, pages bigint[], sequence bigint,
    principals text[] NOT NULL, metadata text NOT NULL, access_sequence bigint,
    history text NOT NULL, origin text NOT NULL, rules text NOT NULL, locations text NOT NULL,
    PRIMARY KEY (scope, key)
);
CREATE INDEX ON documents USING gin (access) WITH (fastupdate = off);
CREATE TABLE contents (scope bytea, key bytea, content bytea NOT NULL, PRIMARY KEY (scope, key));
CREATE TABLE chunks (
    scope bytea, key bytea, chunk integer, byte_start integer NOT NULL, byte_end integer NOT NULL,
    start integer NOT NULL, "end" integer NOT NULL, first_line integer NOT NULL, last_line integer NOT NULL,
    length integer NOT NULL, terms bigint[] NOT NULL, frequencies bytea NOT NULL, structure text NOT NULL,
    PRIMARY KEY (scope, key, chunk)
) WITH (toast_tuple_target = 8160);
CREATE INDEX ON chunks USING gin (terms) WITH (gin_pending_list_limit = 1024);  -- each search reads that list
CREATE TABLE graphed_parts (scope bytea PRIMARY KEY);
CREATE TABLE tombstones (
    scope bytea, key bytea, sequence bigint, access_sequence bigint, history text NOT NULL,
    PRIMARY KEY (scope, key)
);
CREATE TABLE notes (scope bytea, key bytea, note bytea NOT NULL, PRIMARY KEY (scope, key));
"""
ADDED_IN_VERSION_2 = """
CREATE TABLE aliases (key bytea PRIMARY KEY, name text NOT NULL, collection text NOT NULL);
CREATE TABLE tenant_indexes (scope bytea PRIMARY KEY, tenant text, revision xid8 NOT NULL);
"""
# ANALYZE would copy samples of these columns into the system catalog, where no wipe reaches them.
_UNSAMPLED = {
    "contents": {"content": "bytea"},
    "documents": {
        "id": 'text COLLATE "C"',
        "principals": "text[]",
        **dict.fromkeys(("version", "title", "source", "heading", "locations"), "text"),
        **dict.fromkeys(("metadata", "history", "origin", "rules"), "text"),
    },
    "chunks": {"structure": "text"},
    "tombstones": {"history": "text"},
    "notes": {"note": "bytea"},
    "tenant_indexes": {"tenant": "text"},
}
_VECTORS = """
CREATE TABLE {vectors} (
    scope bytea, key bytea, chunk integer,
    text_key bytea NOT NULL,  -- the scope, then the key of what the embedder saw
    graphed boolean NOT NULL, vector vector({dimensions}) NOT NULL,
    PRIMARY KEY (scope, key, chunk)
) WITH (toast_tuple_target = 8160);
CREATE INDEX ON {vectors} (text_key);
"""
_GRAPH = "CREATE INDEX ON {vectors} USING hnsw ((vector::{type}) {operators}) WHERE graphed"
TENANT_TABLES = ("documents", "contents", "chunks", "graphed_parts", "tombstones", "notes")


class NeedsUpgradeError(Exception):
    """The schema has an older version. The store catches this, and upgrades it in other transactions."""


def scope_key(tenant: str, collection: Collection) -> bytes:
    return bytes.fromhex(index_name(tenant, collection.name, collection.incarnation))


def vectors_table_name(collection: Collection) -> str:
    return f"vectors_{key_of(collection.name).hex()}"


def graph_type(dimensions: int) -> str | None:
    """Returns the type as which HNSW can index vectors of this width, if there is one."""
    return "vector" if dimensions <= 2000 else "halfvec" if dimensions <= 4000 else None


def lock(connection: Connection, schema: str, subject: bytes) -> None:
    """Waits for the subject's lock, which lasts until the transaction ends."""
    connection.execute("SELECT pg_advisory_xact_lock(%s::bigint)", [lock_number(schema, subject)])


def lock_number(schema: str, subject: bytes) -> int:
    return int.from_bytes(sha256(framed(schema) + subject).digest()[:8], signed=True)


def read_listing(connection: Connection, schema: str) -> Listing:
    return list_names(connection) if _is_current(connection, schema) else Listing()


def list_names(connection: Connection) -> Listing:
    """Returns the collections and the aliases, also while the schema is being upgraded."""
    live, dropped = {}, []
    for is_dropped, *row in connection.execute(
        """SELECT is_dropped, name, embedder, dimensions, language, recipe::json, chunk_size, chunk_overlap,
        incarnation FROM collections"""
    ):
        if is_dropped:
            dropped.append(Collection(*row))
        else:
            live[row[0]] = Collection(*row)
    aliases = dict[str, str](connection.execute("SELECT name, collection FROM aliases").fetchall())
    return Listing(live, dropped, aliases=aliases)


def add_collection(connection: Connection, schema: str, collection: Collection) -> Collection:
    """Records a collection unless its name is taken. The first one creates the schema and its tables."""
    if collection.dimensions > MAX_DIMENSIONS:
        raise InvalidInputError(
            f"pgvector stores at most {MAX_DIMENSIONS:,} dimensions, not {collection.dimensions:,}"
        )
    lock(connection, schema, LISTING)
    if recorded := read_listing(connection, schema).named.get(collection.name):
        return recorded
    _check_server(connection)
    _act_as_owner(connection, schema)
    if not _is_current(connection, schema):
        connection.execute(_TABLES + ADDED_IN_VERSION_2)
        stop_sampling_text(connection)
        connection.execute("INSERT INTO schema_version VALUES (%s)", [VERSION])

    vectors, dimensions = sql.Identifier(vectors_table_name(collection)), collection.dimensions
    connection.execute(sql.SQL(_VECTORS).format(vectors=vectors, dimensions=dimensions))
    if kind := graph_type(dimensions):
        type, operators = sql.SQL(f"{kind}({dimensions:d})"), sql.Identifier(f"{kind}_ip_ops")
        connection.execute(sql.SQL(_GRAPH).format(vectors=vectors, type=type, operators=operators))
    stop_sampling_vectors(connection, vectors_table_name(collection))
    connection.execute(
        "INSERT INTO collections VALUES (%s, %s, %s, %s, %s, %s, %s, %s, pg_current_xact_id()::text::bigint)",
        [key_of(collection.name), *collection[:4], json.dumps(collection.recipe), *collection[5:7]],
    )
    return list_names(connection).named[collection.name]


def stop_sampling_text(connection: Connection) -> None:
    for table, columns in _UNSAMPLED.items():
        # Restating a column's type drops the samples that it has, and rewrites nothing.
        changes = (
            f"ALTER {name} TYPE {type}, ALTER {name} SET STATISTICS 0" for name, type in columns.items()
        )
        connection.execute(f"ALTER TABLE {table} {', '.join(changes)}")
    # Uncompressed, so that a chunk is read without the rest. Restating the type has reset this.
    connection.execute("ALTER TABLE contents ALTER content SET STORAGE EXTERNAL")


def stop_sampling_vectors(connection: Connection, table: str) -> None:
    connection.execute(sql.SQL("ALTER TABLE {} ALTER vector SET STATISTICS 0").format(sql.Identifier(table)))
    on_expressions = """SELECT relname FROM pg_index JOIN pg_class ON oid = indexrelid
        WHERE indrelid = %s::regclass AND indexprs IS NOT NULL"""
    for (index,) in connection.execute(on_expressions, [table]).fetchall():
        connection.execute(sql.SQL("ALTER INDEX {} ALTER 1 SET STATISTICS 0").format(sql.Identifier(index)))


def _is_current(connection: Connection, schema: str) -> bool:
    """Returns whether the tables exist, and raises if they have another version."""
    version = read_version(connection, schema)
    if version in UPGRADABLE:
        raise NeedsUpgradeError
    if version not in (None, VERSION):
        raise StoreError(f"schema {schema} has version {version}, not {VERSION}; use a newer Ragward")
    return version is not None


def read_version(connection: Connection, schema: str) -> int | None:
    """Returns None if there are no tables. They are named in full, so a lack of rights is an error."""
    listed = "SELECT FROM pg_tables WHERE schemaname = %s AND tablename = 'schema_version'"
    if not connection.execute(listed, [schema]).rowcount:
        return None
    table = sql.Identifier(schema, "schema_version")
    [(version,)] = connection.execute(sql.SQL("SELECT coalesce(max(version), 0) FROM {}").format(table))
    return int(version)


def _check_server(connection: Connection) -> None:
    [(encoding, has_pgvector)] = connection.execute(
        """SELECT current_setting('server_encoding'), EXISTS (
            SELECT FROM pg_extension
            WHERE extname = 'vector'  -- a vendor may add a suffix to the version
            AND regexp_match(extversion, '^([0-9]+)[.]([0-9]+)')::integer[] >= '{0, 8}')"""
    )
    if encoding != "UTF8":
        raise StoreError(f"the database's encoding is {encoding}; create one with ENCODING 'UTF8'")
    if not has_pgvector:
        raise StoreError(
            "the database lacks pgvector 0.8 or later; have an administrator run CREATE EXTENSION vector"
        )


def _act_as_owner(connection: Connection, schema: str) -> None:
    """Takes the role of the schema's owner, so that new tables serve all its members."""
    owned = """SELECT CASE WHEN pg_has_role(nspowner, 'USAGE')
        THEN set_config('role', pg_get_userbyid(nspowner), true) END FROM pg_namespace WHERE nspname = %s"""
    if not connection.execute(owned, [schema]).rowcount:
        connection.execute(sql.SQL("CREATE SCHEMA {}").format(sql.Identifier(schema)))
    if not connection.execute("SELECT WHERE current_schema() = %s", [schema]).rowcount:
        raise CredentialError(f"permission denied for schema {schema}; grant it to the tenant's role")
