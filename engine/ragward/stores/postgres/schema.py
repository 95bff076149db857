"""The tables, and the collections that they record.

A tenant's part of a collection is named by a hash, which leads every key. Transactions put the store's
schema first on their search path, so statements name tables plainly.
"""

import json
from hashlib import sha256

from psycopg import sql

from ragward.model.errors import CredentialError, InvalidInputError, StoreError
from ragward.model.identity import KEY_BYTES, framed, key_of
from ragward.stores.postgres.pool import Connection
from ragward.stores.records import Collection

VERSION = 1
MAX_DIMENSIONS = 16_000

_TABLES = """
CREATE TABLE schema_version (version integer NOT NULL);
CREATE TABLE collections (
    key bytea PRIMARY KEY, name text NOT NULL, embedder text NOT NULL, dimensions integer NOT NULL,
    language text NOT NULL, recipe text NOT NULL
);
CREATE TABLE documents (
    part bytea, key bytea, chunks integer NOT NULL, tokens bigint NOT NULL, bytes bigint NOT NULL,
    access bytea[] NOT NULL,  -- a hash of each principal and each metadata term
    id text COLLATE "C" NOT NULL, version text NOT NULL, title text NOT NULL, source text NOT NULL,
    heading text NOT NULL, digest text NOT NULL, chunking text NOT NULL, pages bigint[], sequence bigint,
    principals text[] NOT NULL, metadata text NOT NULL, access_sequence bigint,
    PRIMARY KEY (part, key)
);
CREATE INDEX ON documents USING gin (access) WITH (fastupdate = off);
CREATE TABLE contents (part bytea, key bytea, content bytea NOT NULL, PRIMARY KEY (part, key));
ALTER TABLE contents ALTER content SET STORAGE EXTERNAL;  -- uncompressed, so a chunk is read without the rest
CREATE TABLE chunks (
    part bytea, key bytea, chunk integer, byte_start integer NOT NULL, byte_end integer NOT NULL,
    start integer NOT NULL, "end" integer NOT NULL, first_line integer NOT NULL, last_line integer NOT NULL,
    length integer NOT NULL, terms bigint[] NOT NULL, frequencies bytea NOT NULL,
    PRIMARY KEY (part, key, chunk)
) WITH (toast_tuple_target = 8160);
CREATE INDEX ON chunks USING gin (terms) WITH (gin_pending_list_limit = 1024);  -- each search reads that list
CREATE TABLE graphed_parts (part bytea PRIMARY KEY);
CREATE TABLE tombstones (
    part bytea, key bytea, sequence bigint NOT NULL, access_sequence bigint, PRIMARY KEY (part, key)
);
CREATE TABLE notes (part bytea, key bytea, note bytea NOT NULL, PRIMARY KEY (part, key));
"""
_VECTORS = """
CREATE TABLE {vectors} (
    part bytea, key bytea, chunk integer,
    text_key bytea NOT NULL,  -- the part, then the key of what the embedder saw
    graphed boolean NOT NULL, vector vector({dimensions}) NOT NULL,
    PRIMARY KEY (part, key, chunk)
) WITH (toast_tuple_target = 8160);
CREATE INDEX ON {vectors} (text_key);
"""
_GRAPH = "CREATE INDEX ON {vectors} USING hnsw ((vector::{type}) {operators}) WHERE graphed"
PART_TABLES = ("documents", "contents", "chunks", "graphed_parts", "tombstones", "notes")


def part_key(tenant: str, collection: str) -> bytes:
    return sha256(framed(tenant, collection)).digest()[:KEY_BYTES]


def vectors_table(collection: Collection) -> sql.Identifier:
    return sql.Identifier(f"vectors_{key_of(collection.name).hex()}")


def graph_type(dimensions: int) -> str | None:
    """The type as which HNSW can index vectors of this width, if there is one."""
    return "vector" if dimensions <= 2000 else "halfvec" if dimensions <= 4000 else None


def lock(connection: Connection, schema: str, subject: bytes) -> None:
    """Waits for the subject's lock, which lasts until the transaction ends. A transaction takes only one."""
    number = int.from_bytes(sha256(framed(schema) + subject).digest()[:8], signed=True)
    connection.execute("SELECT pg_advisory_xact_lock(%s::bigint)", [number])


def read_collections(connection: Connection, schema: str) -> list[Collection]:
    if not _exists(connection, schema):
        return []
    rows = connection.execute("SELECT name, embedder, dimensions, language, recipe FROM collections")
    return [Collection._make((*settings, json.loads(recipe))) for *settings, recipe in rows]


def add_collection(connection: Connection, schema: str, collection: Collection) -> Collection:
    """Creates the schema too, if this is the first."""
    if collection.dimensions > MAX_DIMENSIONS:
        raise InvalidInputError(
            f"pgvector stores at most {MAX_DIMENSIONS:,} dimensions, not {collection.dimensions:,}"
        )
    lock(connection, schema, b"")
    for recorded in read_collections(connection, schema):
        if recorded.name == collection.name:
            return recorded
    _check_server(connection)
    _act_as_owner(connection, schema)
    if not _exists(connection, schema):
        connection.execute(_TABLES)
        connection.execute("INSERT INTO schema_version VALUES (%s)", [VERSION])

    vectors, dimensions = vectors_table(collection), collection.dimensions
    connection.execute(sql.SQL(_VECTORS).format(vectors=vectors, dimensions=dimensions))
    if kind := graph_type(dimensions):
        type, operators = sql.SQL(f"{kind}({dimensions:d})"), sql.Identifier(f"{kind}_ip_ops")
        connection.execute(sql.SQL(_GRAPH).format(vectors=vectors, type=type, operators=operators))
    connection.execute(
        "INSERT INTO collections VALUES (%s, %s, %s, %s, %s, %s)",
        [key_of(collection.name), *collection[:-1], json.dumps(collection.recipe)],
    )
    return collection


def _exists(connection: Connection, schema: str) -> bool:
    """Refuses another version. The table is named in full, so a lack of rights is an error, not absence."""
    listed = "SELECT FROM pg_tables WHERE schemaname = %s AND tablename = 'schema_version'"
    if not connection.execute(listed, [schema]).rowcount:
        return False
    table = sql.Identifier(schema, "schema_version")
    [(version,)] = connection.execute(sql.SQL("SELECT max(version) FROM {}").format(table))
    if version != VERSION:
        raise StoreError(f"schema {schema} has version {version}, not {VERSION}; use a newer Ragward")
    return True


def _check_server(connection: Connection) -> None:
    [(encoding, has_pgvector)] = connection.execute(
        """SELECT current_setting('server_encoding'), EXISTS (
            SELECT FROM pg_extension
            WHERE extname = 'vector' AND string_to_array(extversion, '.')::integer[] >= '{0, 8}')"""
    )
    if encoding != "UTF8":
        raise StoreError(f"the database's encoding is {encoding}; create one with ENCODING 'UTF8'")
    if not has_pgvector:
        raise StoreError(
            "the database lacks pgvector 0.8 or later; have an administrator run CREATE EXTENSION vector"
        )


def _act_as_owner(connection: Connection, schema: str) -> None:
    """Tables go to the schema's owner, so that they serve every role that is a member of it."""
    owned = """SELECT CASE WHEN pg_has_role(nspowner, 'USAGE')
        THEN set_config('role', pg_get_userbyid(nspowner), true) END FROM pg_namespace WHERE nspname = %s"""
    if not connection.execute(owned, [schema]).rowcount:
        connection.execute(sql.SQL("CREATE SCHEMA {}").format(sql.Identifier(schema)))
    if not connection.execute("SELECT WHERE current_schema() = %s", [schema]).rowcount:
        raise CredentialError(f"permission denied for schema {schema}; grant it to the tenant's role")
