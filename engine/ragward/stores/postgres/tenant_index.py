"""A tenant index inside a transaction, and what can be read from it by key."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import psycopg
import pyarrow as pa
from numpy.typing import NDArray
from psycopg import sql

from ragward.kernels.arrays import Matrix
from ragward.kernels.chunking import CHUNK_COLUMNS
from ragward.model.access import ANYONE, Access
from ragward.model.conditions import Condition
from ragward.model.identity import KEY_BYTES, key_of
from ragward.stores.ordering import Stored
from ragward.stores.postgres.pool import Connection
from ragward.stores.postgres.schema import scope_key, vectors_table_name
from ragward.stores.protocol import Scope, VectorsRequest
from ragward.stores.records import Batch, Entry, Record, Tombstone
from ragward.stores.terms import Translator, index_terms
from ragward.text.column import from_strings

ENTRY_COLUMNS = (
    "key, id, version, title, source, heading, digest, chunking, pages, sequence, locations,"
    " principals, metadata, access_sequence, history, origin, rules"
)
TOMBSTONE_COLUMNS = "key, sequence, access_sequence, history"
PIECE_BYTES, PIECE_DOCUMENTS = 2**25, 4096

_FEW_TERMS = 64  # `&&` has an index but compares every pair, while `= ANY` looks each up in a hash table
_PASSES_RULES = """CASE WHEN rules = '' THEN true ELSE
    NOT coalesce(rules::jsonb -> 'deny' ?| %(deniable)s::text[], false) AND NOT EXISTS (
        SELECT FROM jsonb_array_elements(rules::jsonb -> 'require') AS names
        WHERE NOT names ?| %(caller)s::text[]
    ) END"""


class TenantIndex:
    def __init__(self, connection: Connection, scope: Scope, key: bytes | None = None) -> None:
        """Only an upgrade gives `key`, since it visits tenant indexes without knowing their tenants."""
        self.connection, self.scope = connection, scope
        self.key = key or scope_key(scope.context.tenant, scope.collection)
        # Stored terms are mixed with the scope's key, so that tenants share no list in a GIN index.
        self.salt = int.from_bytes(self.key[:8], signed=True)

    def compose(self, statement: str) -> sql.Composed:
        return sql.SQL(statement).format(vectors=sql.Identifier(vectors_table_name(self.scope.collection)))

    def run(self, statement: str, **values: object) -> psycopg.Cursor[tuple[Any, ...]]:
        """Runs a statement, with `%(scope)s` as this index's key and `{vectors}` as its table of vectors."""
        self.scope.cancellation.check()
        return self.connection.execute(self.compose(statement), {"scope": self.key, **values}, binary=True)

    def access_keys(self, access: Access) -> list[bytes]:
        return self.hashes("principal", access.principals) + self.hashes(
            "metadata", index_terms(access.metadata)
        )

    def admits(
        self,
        principals: frozenset[str] | None,
        conditions: tuple[Condition, ...],
        denied_as: frozenset[str] = frozenset(),
    ) -> tuple[str, dict[str, object]]:
        """Returns a condition on a row of `documents`, and the values to bind to it."""
        translator = _Translator(self)
        tests = ["scope = %(scope)s", *map(translator.translate, conditions)]
        if principals is not None:
            tests += [f"access && {translator.bound(self.hashes('principal', principals))}", _PASSES_RULES]
            translator.values |= {"caller": list(principals), "deniable": [ANYONE, *principals, *denied_as]}
        return " AND ".join(tests), translator.values

    def entries(self, condition: str, **values: object) -> list[Entry]:
        rows = self.run(f"SELECT {ENTRY_COLUMNS} FROM documents WHERE {condition}", **values)
        return [_entry(*row) for row in rows]

    def stream_entries(self, condition: str, **values: object) -> Iterator[Entry]:
        """Yields what `entries` returns, a page at a time."""
        for rows in self._pages(f"SELECT {ENTRY_COLUMNS} FROM documents WHERE {condition}", **values):
            yield from (_entry(*row) for row in rows)

    def entries_of(self, keys: list[bytes]) -> dict[bytes, Entry]:
        found = self.entries("scope = %(scope)s AND key = ANY(%(keys)b::bytea[])", keys=keys)
        return {entry.key: entry for entry in found}

    def lookup(self, keys: list[bytes]) -> list[Stored]:
        entries = self.entries_of(keys)
        rows = self.run(
            f"""SELECT {TOMBSTONE_COLUMNS} FROM tombstones
            WHERE scope = %(scope)s AND key = ANY(%(keys)b::bytea[])""",
            keys=[key for key in keys if key not in entries],
        )
        tombstones = {row[0]: _tombstone(*row) for row in rows}
        return [entries.get(key) or tombstones.get(key) for key in keys]

    def contents(self, keys: list[bytes]) -> list[bytes]:
        """Returns the documents' contents, in the order of their keys' bytes."""
        statement = (
            "SELECT content FROM contents WHERE scope = %(scope)s AND key = ANY(%(keys)b) ORDER BY key"
        )
        return [content for (content,) in self.run(statement, keys=keys)]

    def is_graphed(self) -> bool:
        return bool(self.run("SELECT FROM graphed_parts WHERE scope = %(scope)s").rowcount)

    def fill_vectors(self, request: VectorsRequest) -> NDArray[np.bool_]:
        rows = self.run(
            """SELECT at - 1, vector FROM unnest(%(keys)b::bytea[]) WITH ORDINALITY AS wanted (suffix, at),
            LATERAL (SELECT vector FROM {vectors} WHERE text_key = %(scope)s || suffix LIMIT 1) AS found""",
            keys=np.frombuffer(request.text_keys.tobytes(), f"V{KEY_BYTES}").tolist(),
        ).fetchall()
        found = np.zeros(len(request.text_keys), bool)
        if rows:
            positions, vectors = zip(*rows, strict=True)
            request.vectors[list(positions)], found[list(positions)] = to_matrix(vectors), True
        return found

    def tombstones(self) -> Iterator[Tombstone]:
        for rows in self._pages(f"SELECT {TOMBSTONE_COLUMNS} FROM tombstones WHERE scope = %(scope)s"):
            yield from (_tombstone(*row) for row in rows)

    def pieces(self, condition: str = "", **values: object) -> Iterator[list[bytes]]:
        """Yields the documents' keys in ascending order, in lists that each make a bounded batch."""
        keys: list[bytes] = []
        size, vector_bytes = 0, 4 * self.scope.collection.dimensions
        statement = (
            f"SELECT key, bytes, chunks FROM documents WHERE scope = %(scope)s {condition} ORDER BY key"
        )
        for rows in self._pages(statement, **values):
            for key, content_bytes, chunks in rows:
                keys.append(key)
                size += content_bytes + chunks * vector_bytes
                if size >= PIECE_BYTES or len(keys) == PIECE_DOCUMENTS:
                    yield keys
                    keys, size = [], 0
        if keys:
            yield keys

    def dump(self) -> Iterator[Batch | list[Tombstone]]:
        yield from map(self.batch, self.pieces())
        for rows in self._pages(f"SELECT {TOMBSTONE_COLUMNS} FROM tombstones WHERE scope = %(scope)s"):
            revived = self.entries_of([row[0] for row in rows])
            if gone := [_tombstone(*row) for row in rows if row[0] not in revived]:
                yield gone

    def _pages(self, statement: str, **values: object) -> Iterator[list[tuple[Any, ...]]]:
        with self.connection.cursor("dump", binary=True) as cursor:
            cursor.execute(self.compose(statement), {"scope": self.key, **values})
            while rows := cursor.fetchmany(PIECE_DOCUMENTS):
                yield rows

    def batch(self, keys: list[bytes]) -> Batch:
        """Returns the documents of these ascending keys."""
        chosen = "WHERE scope = %(scope)s AND key = ANY(%(keys)b) ORDER BY key, chunk"
        entries = self.entries_of(keys)
        chunks = self.run(
            f"""SELECT key, byte_start, byte_end, start, "end", first_line, last_line, structure
            FROM chunks {chosen}""",
            keys=keys,
        ).fetchall()
        owner_of = {key: owner for owner, key in enumerate(keys)}
        rows = self.run(f"SELECT text_key, vector FROM {{vectors}} {chosen}", keys=keys).fetchall()
        text_keys, vectors = zip(*rows, strict=True) if rows else ((), ())
        return Batch(
            [entries[key] for key in keys],
            pa.array(self.contents(keys), pa.large_binary()).cast(pa.large_string()),
            np.array([(owner_of[key], *position) for key, *position, _ in chunks], np.int64).reshape(
                -1, CHUNK_COLUMNS
            ),
            np.frombuffer(b"".join(text_keys), np.int64).reshape(-1, 4)[:, 2:].copy(),
            to_matrix(vectors) if rows else np.empty((0, self.scope.collection.dimensions), np.float32),
            from_strings([row[-1] for row in chunks]),
        )

    def hashes(self, kind: str, names: Iterable[str]) -> list[bytes]:
        prefix = self.key.hex() + kind
        return [key_of(prefix + name) for name in names]


class _Translator(Translator[str]):
    """Makes SQL in which no test is ever null, and gathers the values to bind to it."""

    def __init__(self, index: TenantIndex) -> None:
        self._index = index
        self.values: dict[str, object] = {}

    def bound(self, keys: list[bytes]) -> str:
        self.values[name := f"any_{len(self.values)}"] = keys
        return f"%({name})s::bytea[]"

    def holding(self, terms: Collection[str]) -> str:
        keys = self.bound(self._index.hashes("metadata", terms))
        if len(terms) <= _FEW_TERMS:
            return f"access && {keys}"
        return f"EXISTS (SELECT FROM unnest(access) AS term WHERE term = ANY({keys}))"

    def among(self, keys: Collection[bytes]) -> str:
        return f"key = ANY({self.bound(list(keys))})"

    def all_of(self, queries: list[str]) -> str:
        return f"({' AND '.join(queries or ['true'])})"

    def any_of(self, queries: list[str]) -> str:
        return f"({' OR '.join(queries)})"

    def negated(self, query: str) -> str:
        return f"(NOT {query})"


def _entry(key: bytes, *columns: Any) -> Entry:
    """Makes an entry from a row of `ENTRY_COLUMNS`."""
    id, version, title, source, heading, digest, chunking, pages, sequence, locations = columns[:10]
    principals, metadata, access_sequence, history, origin, rules = columns[10:]
    record = Record(
        id=id,
        version=version,
        title=title,
        source=source,
        heading=heading,
        digest=digest,
        chunking=chunking,
        pages=None if pages is None else tuple(pages),
        sequence=sequence,
        locations=locations,
    )
    access = Access(
        principals=tuple(principals),
        metadata=metadata,
        sequence=access_sequence,
        history=history,
        origin=origin,
        rules=rules,
    )
    return Entry(key, record, access)


def _tombstone(key: bytes, sequence: int | None, access_sequence: int | None, history: str) -> Tombstone:
    return Tombstone(key=key, sequence=sequence, access_sequence=access_sequence, history=history)


def to_matrix(vectors: Sequence[bytes]) -> Matrix:
    """Decodes pgvector's binary form, which is four bytes of header and then big-endian floats."""
    return np.frombuffer(b"".join(vectors), ">f4").reshape(len(vectors), -1)[:, 1:].astype(np.float32)
