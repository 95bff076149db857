"""The store behind `postgresql://`: each call is one transaction, under the calling tenant's credential."""

import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any, Self, TypeVar
from urllib.parse import unquote

import numpy as np
import psycopg
from numpy.typing import NDArray
from psycopg import sql

from ragward.credentials.clients import Clients
from ragward.credentials.protocol import CredentialResolver
from ragward.model.checks import INT64_MAX, check_integer, check_name, show
from ragward.model.context import Context, current_context
from ragward.model.errors import CorruptStoreError, CredentialError, InvalidInputError, RagError, StoreError
from ragward.model.results import Tenants, Usage
from ragward.stores import protocol
from ragward.stores.listing import Listing
from ragward.stores.ordering import Outcome, Stored
from ragward.stores.postgres import administering, naming, upgrading, wiping, writing
from ragward.stores.postgres import schema as tables
from ragward.stores.postgres.address import parse_address
from ragward.stores.postgres.pool import Connection, Pool, Pools
from ragward.stores.postgres.querying import MAX_EF_SEARCH, Search, count_terms
from ragward.stores.postgres.tenant_index import TenantIndex
from ragward.stores.records import Batch, Candidates, Collection, Entry, Span, Tombstone
from ragward.text.analyzer import Analyzer
from ragward.text.scoring import TermCounts

Result = TypeVar("Result")

_TEXT_OPTIONS = ("provider_id", "credential_name", "schema")
_NUMBER_OPTIONS = ("pool_size", "max_connections", "idle_timeout", "timeout", "hnsw_above", "ef_search")
_PAUSE = 0.05  # seconds that a writer waits for a switch or a drop before it asks again

# Every setting ends with the transaction, so nothing follows a connection to its next user.
# A reader keeps one snapshot. A writer must see what was committed while it waited for its lock, and
# must not keep that lock if its process hangs.
_BEGIN_READING = """BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
SET LOCAL statement_timeout = {timeout}; SET LOCAL enable_nestloop = off; SET LOCAL work_mem = '32MB';"""
_BEGIN_WRITING = """BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = {timeout};"""
_SETTINGS = """SET LOCAL jit = off; SELECT set_config('search_path', concat_ws(', ', quote_ident({schema}),
    (SELECT extnamespace::regnamespace FROM pg_extension WHERE extname = 'vector')), true);"""
# The search path skips a schema that is missing or closed to the role, and would find another's tables.
_NEED_TABLES = "SELECT FROM {schema_version}"

# libpq gives no SQLSTATE for a failure to connect.
_REFUSED_LOGIN = re.compile(
    r"authentication (failed|method)|no password supplied|pg_hba\.conf|permission denied|FATAL: +role "
)
_LASTING_FAULT = re.compile(r"certificate|does not exist|does not support SSL|invalid ")


class PostgresStore:
    """Opens no socket until it is used. `docs/postgres.md` describes the options."""

    lexical = enforces_rules = True

    def __init__(
        self,
        url: str,
        *,
        credentials: CredentialResolver | None = None,
        provider_id: str = "postgres",
        credential_name: str = "default",
        require_api_key: bool = True,
        schema: str = "ragward",
        pool_size: int = 8,
        max_connections: int | None = None,
        idle_timeout: int = 30,
        timeout: int = 60,
        hnsw_above: int = 10_000,
        ef_search: int = 200,
    ) -> None:
        if not isinstance(require_api_key, bool):
            raise InvalidInputError(f"require_api_key must be True or False, not {show(require_api_key)}")
        self._address = parse_address(url, require_api_key=require_api_key)
        if len(check_name("schema", schema).encode()) > 63:
            raise InvalidInputError("schema is over 63 bytes, where PostgreSQL would cut it short")
        self._schema = schema
        self._timeout = check_integer("timeout", timeout, 1, 86_400)
        self._hnsw_above = check_integer("hnsw_above", hnsw_above, 0, INT64_MAX - 1)
        self._ef_search = check_integer("ef_search", ef_search, 1, MAX_EF_SEARCH)
        pools = Pools(
            self._address,
            pool_size=pool_size,
            max_connections=max_connections,
            timeout=self._timeout,
            idle_timeout=idle_timeout,
        )
        self._pools = Clients(
            credentials=credentials,
            provider=f"AI.VectorStore:{check_name('provider_id', provider_id)}",
            credential_name=credential_name,
            fields=("user", "password"),
            required=require_api_key,
            open=pools.open,
            close=Pool.close,
        )
        self._analyzer = cache(Analyzer)
        self._listing = Listing()  # as it was last read

    @classmethod
    def from_url(cls, url: str, credentials: CredentialResolver | None = None) -> Self:
        """Takes the keyword options from the query string, and leaves the rest of it to libpq."""
        address, _, query = check_name("the URL", url).partition("?")
        options: dict[str, Any] = {}
        rest = []
        for pair in filter(None, query.split("&")):
            name, _, value = map(unquote, pair.partition("="))
            if name in options:
                raise InvalidInputError(f"the URL gives {name} twice")
            if name in _TEXT_OPTIONS:
                options[name] = value
            elif name in _NUMBER_OPTIONS:
                options[name] = int(value) if re.fullmatch("[0-9]{1,19}", value) else value
            elif name == "require_api_key":
                options[name] = {"true": True, "false": False}.get(value.lower(), value)
            else:
                rest.append(pair)
        return cls(f"{address}?{'&'.join(rest)}" if rest else address, credentials=credentials, **options)

    def __repr__(self) -> str:
        host, port, database = (self._address[name] for name in ("host", "port", "dbname"))
        return f"PostgresStore(host={host!r}, port={port!r}, database={database!r}, schema={self._schema!r})"

    def collection(self, name: str) -> Collection | None:
        return self._listing.named.get(name) or self.current(name)

    def current(self, name: str) -> Collection | None:
        return self._read_listing(current_context()).named.get(name)

    def ensure_collection(self, collection: Collection) -> Collection:
        def add(connection: Connection) -> Collection:
            return tables.add_collection(connection, self._schema, collection)

        return self._upgrading(current_context(), _BEGIN_WRITING, add)

    def collections(self, context: Context) -> list[str]:
        def find(connection: Connection) -> list[str]:
            named = tables.read_listing(connection, self._schema).named
            if not (keys := {name: tables.scope_key(context.tenant, each) for name, each in named.items()}):
                return []
            held = """SELECT wanted FROM unnest(%s::bytea[]) AS wanted
                WHERE (SELECT true FROM documents WHERE scope = wanted ORDER BY key LIMIT 1)"""
            found = {key for (key,) in connection.execute(held, [list(keys.values())])}
            return [name for name, key in keys.items() if key in found]

        return self._upgrading(context, _BEGIN_READING, find)

    def lookup(self, request: protocol.LookupRequest) -> list[Stored]:
        with self._reading(request.scope) as index:
            return index.lookup(request.keys)

    def replace(self, request: protocol.ReplaceRequest) -> list[Outcome]:
        analyzer = self._analyzer(request.scope.collection.language)
        with self._writing(request.scope) as index:
            return writing.replace(index, request.batch, analyzer, self._hnsw_above)

    def update(self, request: protocol.UpdateRequest) -> list[Outcome]:
        with self._writing(request.scope) as index:
            return writing.update(index, request.changes)

    def delete(self, request: protocol.DeleteRequest) -> int:
        with self._writing(request.scope) as index:
            return writing.delete(index, request.deletions)

    def search(self, request: protocol.SearchRequest) -> Candidates:
        analyzer = self._analyzer(request.scope.collection.language)
        with self._reading(request.scope) as index:
            return Search(index, request, self._hnsw_above, self._ef_search).run(analyzer)

    def get(self, request: protocol.GetRequest) -> tuple[Entry, str] | None:
        with self._reading(request.scope) as index:
            admits, values = index.admits(*request.filter)
            found = index.entries(f"{admits} AND key = %(key)s", key=request.key, **values)
            return (found[0], index.contents([request.key])[0].decode()) if found else None

    def scan(self, request: protocol.ScanRequest) -> Iterator[Entry]:
        if request.is_read_at_once:
            return self._stream(request)
        with self._reading(request.scope) as index:
            admits, values = index.admits(None, request.conditions)
            return iter(index.entries(admits, **values))

    def scan_page(self, request: protocol.PageRequest) -> list[Entry]:
        """No index has the ids, since one may be too long for a B-tree. Only the page leaves the server."""
        with self._reading(request.scope) as index:
            admits, values = index.admits(None, request.conditions)
            first = f"{admits} AND id > %(after)s ORDER BY id LIMIT %(limit)s"
            return index.entries(first, after=request.after, limit=request.limit, **values)

    def erase(self, request: protocol.Request) -> list[str]:
        with self._locked(request.scope) as index:
            writing.erase(index)
            administering.begin_erasure(index)
            began = wiping.transaction_id(index.connection)
        left = self._rewrite(request.scope, request.scope.collection, began)
        with self._locked(request.scope) as index:
            administering.finish_erasure(index)
        return [*left, wiping.BEYOND_REACH]

    def compact(self, request: protocol.Request) -> list[str]:
        with self._locked(request.scope) as index:
            administering.note_write(index)  # so a tenant from version 1 gets its name
            began = wiping.begin(index)
        left = self._rewrite(request.scope, request.scope.collection, began) if began else []
        if began and not left:
            with self._locked(request.scope) as index:
                wiping.finish(index, began)
        return [*left, wiping.BEYOND_REACH]

    def close(self) -> None:
        self._pools.close()

    def stored_vectors(self, request: protocol.VectorsRequest) -> NDArray[np.bool_]:
        with self._reading(request.scope) as index:
            return index.fill_vectors(request)

    def spans(self, request: protocol.SpansRequest) -> dict[int, Span]:
        with self._reading(request.scope) as index:
            if not any(map(request.is_met_by, index.entries_of([request.key]).values())):
                return {}
            rows = index.run(
                """SELECT chunk, start, "end", first_line, last_line FROM chunks
                WHERE scope = %(scope)s AND key = %(key)s AND chunk = ANY(%(chunks)s::integer[])""",
                key=request.key,
                chunks=request.chunk_indexes,
            )
            return {chunk: Span(*span) for chunk, *span in rows}

    def count_metadata(self, request: protocol.CountRequest) -> list[tuple[str, int]]:
        with self._reading(request.scope) as index:
            admits, values = index.admits(*request.filter)
            statement = f"SELECT metadata, count(*) FROM documents WHERE {admits} GROUP BY metadata"
            return index.run(statement, **values).fetchall()

    def count_terms(self, request: protocol.TermsRequest) -> TermCounts:
        with self._reading(request.scope) as index:
            return count_terms(index, request)

    def dump(self, request: protocol.Request) -> Iterator[Batch | list[Tombstone]]:
        with self._reading(request.scope) as index:
            yield from index.dump()

    def tombstones(self, request: protocol.Request) -> Iterator[Tombstone]:
        with self._reading(request.scope) as index:
            yield from index.tombstones()

    def notes(self, request: protocol.NotesRequest) -> dict[bytes, str]:
        with self._reading(request.scope) as index:
            wanted = "key <> ''" if request.keys is None else "key = ANY(%(keys)b::bytea[])"
            rows = index.run(
                f"SELECT key, note FROM notes WHERE scope = %(scope)s AND {wanted}", keys=request.keys
            )
            return {key: str(note, "utf-8", "surrogatepass") for key, note in rows}

    def set_notes(self, request: protocol.Request, notes: Mapping[bytes, str]) -> None:
        with self._writing(request.scope) as index:
            index.run(
                """INSERT INTO notes SELECT %(scope)s, * FROM unnest(%(keys)b::bytea[], %(notes)b::bytea[])
                ON CONFLICT (scope, key) DO UPDATE SET note = excluded.note""",
                keys=list(notes),
                notes=[text.encode(errors="surrogatepass") for text in notes.values()],
            )

    def all_collections(self, context: Context) -> list[Collection]:
        return list(self._read_listing(context).live.values())

    def usage(self, request: protocol.Request) -> Usage | None:
        with self._reading(request.scope) as index:
            return administering.usage(index)

    def tenants(self, request: protocol.StoreRequest) -> Tenants:
        listing = self._read_listing(request.context)
        with self._transaction(request.context, _BEGIN_READING) as connection:
            return administering.tenants(connection, listing)

    def drop(self, request: protocol.StoreRequest, name: str) -> list[str] | None:
        self._read_listing(request.context)  # which upgrades an older schema
        with self._transaction(request.context, _BEGIN_WRITING) as connection:
            if (
                removal := administering.drop(connection, self._schema, name, request.context.tenant)
            ) is None:
                return None
            began = wiping.transaction_id(connection)
        if not (left := self._rewrite(request, None, began)):
            with self._transaction(request.context, _BEGIN_WRITING) as connection:
                administering.forget(connection, removal.collections)
        return [*removal.remaining, *left, wiping.BEYOND_REACH]

    def sweep(self, request: protocol.StoreRequest) -> tuple[list[str], list[str]]:
        listing = self._read_listing(request.context)
        with self._transaction(request.context, _BEGIN_WRITING) as connection:
            found, remaining = administering.sweep(connection, listing, request.context.tenant)
            if not found:
                return [], []
            began = wiping.transaction_id(connection)
        left = self._rewrite(request, None, began)
        return [each.name for each in found], [*remaining, *left, wiping.BEYOND_REACH]

    def aliases(self, context: Context) -> dict[str, str]:
        return dict(self._read_listing(context).aliases)

    def revisions(
        self, request: protocol.StoreRequest, collections: list[Collection]
    ) -> dict[str, list[object]]:
        with self._transaction(request.context, _BEGIN_READING, _NEED_TABLES) as connection:
            return administering.revisions(connection, collections)

    def dump_some(self, request: protocol.LookupRequest) -> Iterator[Batch]:
        with self._reading(request.scope) as index:
            pieces = list(index.pieces("AND key = ANY(%(keys)b::bytea[])", keys=request.keys))
        for keys in pieces:
            with self._reading(request.scope) as index:
                batch = index.batch(left) if (left := sorted(index.entries_of(keys))) else None
            if batch is not None:
                yield batch

    def switch(self, request: protocol.SwitchRequest) -> None:
        with self._transaction(request.context, _BEGIN_WRITING, _NEED_TABLES) as connection:
            naming.switch(connection, self._schema, request)
        self._listing = Listing()

    def _stream(self, request: protocol.ScanRequest) -> Iterator[Entry]:
        with self._reading(request.scope) as index:
            admits, values = index.admits(None, request.conditions)
            yield from index.stream_entries(admits, **values)

    def _read_listing(self, context: Context) -> Listing:
        read = partial(tables.read_listing, schema=self._schema)
        listing = self._listing = self._upgrading(context, _BEGIN_READING, read)
        return listing

    def _upgrading(self, context: Context, opening: str, work: Callable[[Connection], Result]) -> Result:
        """Runs `work` in a transaction. If it meets an older schema, that is upgraded and it runs again."""
        with suppress(tables.NeedsUpgradeError), self._transaction(context, opening) as connection:
            return work(connection)
        is_due = True
        while is_due:
            with self._transaction(context, _BEGIN_WRITING) as connection:
                is_due = upgrading.take_step(connection, self._schema, self._timeout, context, self._analyzer)
        with self._transaction(context, opening) as connection:
            return work(connection)

    def _rewrite(
        self, caller: protocol.Scope | protocol.StoreRequest, collection: Collection | None, began: str
    ) -> list[str]:
        with self._pool(caller.context) as pool, pool.session() as connection:
            rewrite = wiping.Rewrite(connection, self._schema, self._timeout, caller.cancellation)
            return rewrite.run(collection, began)

    @contextmanager
    def _reading(self, scope: protocol.Scope) -> Iterator[TenantIndex]:
        with self._transaction(scope.context, _BEGIN_READING, _NEED_TABLES) as connection:
            naming.require(connection, scope.collection)
            try:
                yield TenantIndex(connection, scope)
            except psycopg.errors.UndefinedTable:  # no snapshot keeps a dropped collection's vectors
                raise protocol.dropped(scope.collection.name) from None

    @contextmanager
    def _writing(self, scope: protocol.Scope) -> Iterator[TenantIndex]:
        with self._locked(scope) as index:
            wiping.invalidate(index)
            yield index
            administering.note_write(index)

    @contextmanager
    def _locked(self, scope: protocol.Scope) -> Iterator[TenantIndex]:
        """The writers of a tenant index take turns. Each waits only for that one lock, so none deadlocks."""
        while True:
            with self._transaction(scope.context, _BEGIN_WRITING, _NEED_TABLES) as connection:
                if naming.admit_writer(connection, self._schema, scope.collection):
                    index = TenantIndex(connection, scope)
                    tables.lock(connection, self._schema, index.key)
                    yield index
                    return
            scope.cancellation.check()
            time.sleep(_PAUSE)

    @contextmanager
    def _transaction(self, context: Context, opening: str, check: str = "") -> Iterator[Connection]:
        begin = sql.SQL(opening + _SETTINGS + check).format(
            timeout=1000 * self._timeout,
            schema=self._schema,
            schema_version=sql.Identifier(self._schema, "schema_version"),
        )
        with self._pool(context) as pool, pool.transaction(begin) as connection:
            yield connection

    @contextmanager
    def _pool(self, context: Context) -> Iterator[Pool]:
        """Lends the pool of the tenant's credential, and turns psycopg's errors into ours."""
        with self._pools.lease(context) as pool:
            try:
                yield pool
                return
            except psycopg.Error as error:
                cause = type(error)(self._pools.redacted(str(error)))  # the original holds the password
        raise _typed(cause) from cause


def _typed(error: psycopg.Error) -> RagError:
    message, state = " ".join(str(error).partition("\nLINE ")[0].split()), error.sqlstate or ""
    if state == "42501":
        return CredentialError(
            f"PostgreSQL refused the tenant's role: {message}; grant it the store's schema"
        )
    if state.startswith("28") or (not state and _REFUSED_LOGIN.search(message)):
        return CredentialError(f"PostgreSQL refused the login: {message}; check the tenant's credential")
    if state in ("XX001", "XX002"):
        return CorruptStoreError(f"PostgreSQL found damaged data: {message}")
    if not state and "session is read-only" in message:
        message += (
            "; a standby may serve revoked text, and a read-only role needs target_session_attrs=primary"
        )
    passing = (
        state[:2] in ("08", "25", "40", "53", "55", "57") if state else not _LASTING_FAULT.search(message)
    )
    return StoreError(f"PostgreSQL failed: {message}", retryable=passing)
