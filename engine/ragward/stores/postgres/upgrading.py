"""Upgrades a schema of version 1, in steps that are a transaction each.

The first step converts the tables, and lists every document in `stale_terms`. Each later one rebuilds the
terms of some of those from their text and metadata, and the last sets the version. So the work can stop
anywhere and be taken up again, by any number of processes at once. Each finishes it before using the schema.
"""

from collections.abc import Callable

from psycopg import sql

from ragward.model.context import CancellationToken, Context, ambient_cancellation
from ragward.model.errors import CredentialError
from ragward.stores.postgres import schema as tables
from ragward.stores.postgres import writing
from ragward.stores.postgres.pool import Connection
from ragward.stores.postgres.tenant_index import TenantIndex
from ragward.stores.protocol import Scope
from ragward.text.analyzer import Analyzer

_FROM_VERSION_1 = """
ALTER TABLE documents ADD history text NOT NULL DEFAULT '', ADD origin text NOT NULL DEFAULT '',
    ADD rules text NOT NULL DEFAULT '', ADD locations text NOT NULL DEFAULT '';
ALTER TABLE tombstones ADD history text NOT NULL DEFAULT '', ALTER sequence DROP NOT NULL;
ALTER TABLE collections
    ADD chunk_size integer NOT NULL DEFAULT 0, ADD chunk_overlap integer NOT NULL DEFAULT 0,
    ADD incarnation bigint NOT NULL DEFAULT 0, ADD is_dropped boolean NOT NULL DEFAULT false;
ALTER TABLE chunks ADD structure text NOT NULL DEFAULT '';
CREATE TABLE stale_terms (scope bytea, key bytea, collection text NOT NULL, PRIMARY KEY (scope, key));
"""
# A scope is a hash, so only the table that holds its vectors tells its collection.
_LIST_DOCUMENTS = "INSERT INTO stale_terms SELECT scope, key, %s FROM {} WHERE chunk = 0"
# A document without chunks has only its metadata to rebuild, for which any collection will do.
_LIST_BLANK_DOCUMENTS = """
INSERT INTO stale_terms SELECT scope, key, coalesce(known.collection, (SELECT min(name) FROM collections))
FROM documents LEFT JOIN (SELECT DISTINCT scope, collection FROM stale_terms) AS known USING (scope)
WHERE chunks = 0
"""
_LIST_TENANT_INDEXES = """
INSERT INTO tenant_indexes SELECT scope, NULL, pg_current_xact_id() FROM (
    SELECT scope FROM documents UNION SELECT scope FROM tombstones UNION SELECT scope FROM notes
) AS scopes
"""
_TAKE_DOCUMENTS = """
WITH next AS (
    SELECT key, (SELECT bytes FROM documents WHERE scope = stale.scope AND key = stale.key) AS bytes
    FROM stale_terms AS stale WHERE scope = %(scope)s ORDER BY key LIMIT %(documents)s
), sized AS (SELECT key, sum(bytes) OVER (ORDER BY key) - bytes AS earlier FROM next)
DELETE FROM stale_terms
WHERE scope = %(scope)s AND key = ANY(ARRAY(SELECT key FROM sized WHERE earlier < %(bytes)s)) RETURNING key
"""
_STEP_DOCUMENTS, _STEP_BYTES = 1024, 2**22


def take_step(
    connection: Connection,
    schema: str,
    wait_seconds: int,
    context: Context,
    analyzer: Callable[[str], Analyzer],
) -> bool:
    """Does the next step in this transaction. Returns False if there was none left to do."""
    connection.execute(sql.SQL("SET LOCAL lock_timeout = {}").format(1000 * wait_seconds))
    tables.lock(connection, schema, tables.LISTING)
    if (version := tables.read_version(connection, schema)) not in tables.UPGRADABLE:
        return False
    _act_as_owner_of_tables(connection, schema)
    if version == 1:
        _convert_tables(connection)
    elif not _rebuild_some_terms(connection, context, analyzer):
        connection.execute("DROP TABLE stale_terms")
        connection.execute("UPDATE schema_version SET version = %s", [tables.VERSION])
    return True


def _act_as_owner_of_tables(connection: Connection, schema: str) -> None:
    [(owner, is_member)] = connection.execute(
        """SELECT pg_get_userbyid(relowner), pg_has_role(relowner, 'USAGE')
        FROM pg_class WHERE oid = 'documents'::regclass"""
    )
    if not is_member:
        raise CredentialError(
            f"schema {schema} has version 1, and this role may not upgrade it; "
            f"run any Ragward command once as {owner}, who owns its tables, or as a member of that role"
        )
    connection.execute("SELECT set_config('role', %s, true)", [owner])


def _convert_tables(connection: Connection) -> None:
    """Every statement of version 1 names the column `part`, so a process that still speaks it now fails."""
    # Every transaction reads this table first, so the locks that follow cannot deadlock with one.
    connection.execute("LOCK TABLE schema_version")
    collections = connection.execute("SELECT key, name FROM collections")
    vectors = {f"vectors_{key.hex()}": name for key, name in collections}
    for table in (*tables.TENANT_TABLES, *vectors):
        connection.execute(sql.SQL("ALTER TABLE {} RENAME part TO scope").format(sql.Identifier(table)))
    connection.execute(_FROM_VERSION_1 + tables.ADDED_IN_VERSION_2 + _LIST_TENANT_INDEXES)
    _grant_new_tables(connection)
    for table, collection in vectors.items():
        tables.stop_sampling_vectors(connection, table)
        connection.execute(sql.SQL(_LIST_DOCUMENTS).format(sql.Identifier(table)), [collection])
    connection.execute(_LIST_BLANK_DOCUMENTS)
    tables.stop_sampling_text(connection)
    connection.execute("ANALYZE stale_terms")
    connection.execute("UPDATE schema_version SET version = %s", [tables.UPGRADING])


def _grant_new_tables(connection: Connection) -> None:
    """Gives each role the rights that it has to `documents`, so that none is locked out."""
    rights = connection.execute(
        """SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
        FROM pg_class, aclexplode(relacl) WHERE oid = 'documents'::regclass"""
    )
    for right, role in rights.fetchall():  # the server has quoted the role
        connection.execute(
            sql.SQL("GRANT {} ON aliases, tenant_indexes TO {}").format(sql.SQL(right), sql.SQL(role))
        )


def _rebuild_some_terms(
    connection: Connection, context: Context, analyzer: Callable[[str], Analyzer]
) -> bool:
    """Rebuilds the terms of some documents of one tenant index. Returns False if none was left."""
    first = connection.execute("SELECT scope, collection FROM stale_terms ORDER BY scope LIMIT 1").fetchone()
    if first is None:
        return False
    collection = tables.list_names(connection).live[first[1]]
    scope = Scope(context, collection, ambient_cancellation.get() or CancellationToken())
    index = TenantIndex(connection, scope, key=first[0])
    keys = sorted(key for (key,) in index.run(_TAKE_DOCUMENTS, documents=_STEP_DOCUMENTS, bytes=_STEP_BYTES))
    writing.rebuild_terms(index, index.batch(keys), analyzer(collection.language))
    return True
