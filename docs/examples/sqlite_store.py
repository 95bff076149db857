"""A store adapter on SQLite, with a vector leg only. docs/adapters.md explains its rules."""

import json
import sqlite3
import threading
from contextlib import contextmanager

import numpy as np

from ragward import StoreError
from ragward.model.access import Access, metadata_terms, required_terms
from ragward.stores.ordering import resolve_change, resolve_deletion, resolve_write
from ragward.stores.records import NO_CANDIDATES, Candidates, Collection, Entry, Passage, Record, Tombstone

SCHEMA = """
    PRAGMA foreign_keys = ON;
    CREATE TABLE IF NOT EXISTS collections (name PRIMARY KEY, settings);
    CREATE TABLE IF NOT EXISTS tombstones (
        tenant, collection, key, sequences, UNIQUE (tenant, collection, key));
    CREATE TABLE IF NOT EXISTS documents (
        row INTEGER PRIMARY KEY, tenant, collection, key, id, record, content, access, principals, terms,
        UNIQUE (tenant, collection, key));
    CREATE TABLE IF NOT EXISTS chunks (
        row REFERENCES documents ON DELETE CASCADE, number, passage, vector, PRIMARY KEY (row, number));
"""
SCOPE = "tenant = ? AND collection = ?"
OVERLAPS = "EXISTS (SELECT 1 FROM json_each({}) WHERE value IN (SELECT value FROM json_each(?)))"


def scope_of(request):
    return request.scope.context.tenant, request.scope.collection.name


def where(request, conditions, principals=None):
    """The scope, the metadata conditions and the ACL, as SQL and its parameters."""
    tests = [("terms", terms) for terms in required_terms(conditions)]
    if principals is not None:
        tests.append(("principals", principals))
    sql = " AND ".join([SCOPE, *(OVERLAPS.format(column) for column, _ in tests)])
    return sql, [*scope_of(request), *(json.dumps(list(values)) for _, values in tests)]


def to_entry(key, record, access):
    record, (principals, *rest) = Record(*json.loads(record)), json.loads(access)
    pages = None if record.pages is None else tuple(record.pages)
    return Entry(key, record._replace(pages=pages), Access(tuple(principals), *rest))


class SqliteStore:
    lexical = False

    def __init__(self, path):
        self.db, self.lock = sqlite3.connect(path, check_same_thread=False), threading.Lock()
        self.db.executescript(SCHEMA)

    @contextmanager
    def transaction(self, begin="BEGIN"):
        try:
            with self.lock, self.db:
                self.db.execute(begin)
                yield self.db.execute
        except sqlite3.Error as error:
            raise StoreError(f"SQLite failed: {error}") from error

    def collection(self, name):
        with self.transaction() as sql:
            row = sql("SELECT settings FROM collections WHERE name = ?", [name]).fetchone()
        return row and Collection(*json.loads(row[0]))

    def ensure_collection(self, collection):
        with self.transaction() as sql:
            sql("INSERT OR IGNORE INTO collections VALUES (?, ?)", [collection.name, json.dumps(collection)])
        return self.collection(collection.name)

    def collections(self, context):
        with self.transaction() as sql:
            rows = sql("SELECT DISTINCT collection FROM documents WHERE tenant = ?", [context.tenant])
            return [name for (name,) in rows]

    def lookup(self, request):
        with self.transaction() as sql:
            return [self.stored(sql, request, key) for key in request.keys]

    def replace(self, request):
        batch, outcomes = request.batch, []
        passages, first_rows = list(batch.passages()), batch.first_rows()
        with self.transaction("BEGIN IMMEDIATE") as sql:
            for n, stated in enumerate(batch.entries):
                outcome = resolve_write(self.stored(sql, request, stated.key), stated)
                if outcome.new_content:
                    key, record, _ = outcome.entry
                    sql(f"DELETE FROM documents WHERE {SCOPE} AND key = ?", [*scope_of(request), key])
                    row = sql(
                        "INSERT INTO documents (tenant, collection, key, id, record, content) "
                        "VALUES (?, ?, ?, ?, ?, ?)",
                        [*scope_of(request), key, record.id, json.dumps(record), batch.content[n].as_py()],
                    ).lastrowid
                    for at in range(first_rows[n], first_rows[n + 1]):
                        _, _, number, *passage = passages[at]
                        vector = batch.vectors[at].tobytes()
                        sql(
                            "INSERT INTO chunks VALUES (?, ?, ?, ?)",
                            [row, number, json.dumps(passage), vector],
                        )
                outcomes.append(self.set_access(sql, request, outcome))
        return outcomes

    def update(self, request):
        with self.transaction("BEGIN IMMEDIATE") as sql:
            return [
                self.set_access(sql, request, resolve_change(self.stored(sql, request, change.key), change))
                for change in request.changes
            ]

    def delete(self, request):
        count = 0
        with self.transaction("BEGIN IMMEDIATE") as sql:
            for deletion in request.deletions:
                removed, tombstone = resolve_deletion(self.stored(sql, request, deletion.key), deletion)
                keys = [*scope_of(request), deletion.key]
                if removed:
                    sql(f"DELETE FROM documents WHERE {SCOPE} AND key = ?", keys)
                if tombstone:
                    sql("REPLACE INTO tombstones VALUES (?, ?, ?, ?)", [*keys, json.dumps(tombstone[1:])])
                count += removed
        return count

    def search(self, request):
        allowed, parameters = where(request, request.filter.conditions, request.filter.principals)
        with self.transaction() as sql:
            rows = sql(
                "SELECT vector, number, passage, key, record, access FROM documents JOIN chunks USING (row) "
                f"WHERE {allowed} ORDER BY id, number",
                parameters,
            ).fetchall()
        if not rows:
            return NO_CANDIDATES
        cosines = np.array([np.frombuffer(row[0], np.float32) @ request.vector for row in rows], np.float64)
        best = np.argsort(-cosines, kind="stable")[: request.depth]
        if request.min_similarity is not None:
            best = best[cosines[best] >= request.min_similarity]

        def passage(candidate):
            _, number, position, *state = rows[best[candidate]]
            _, record, access = to_entry(*state)
            return Passage(record, access.metadata, number, *json.loads(position))

        # A column for each leg. The lexical one stays 0.
        scores, ranks = np.zeros((len(best), 2)), np.zeros((len(best), 2), np.int64)
        scores[:, 0], ranks[:, 0] = cosines[best], np.arange(len(best)) + 1
        return Candidates(scores, ranks, lambda chosen: [passage(candidate) for candidate in chosen])

    def get(self, request):
        allowed, parameters = where(request, request.filter.conditions, request.filter.principals)
        with self.transaction() as sql:
            query = f"SELECT key, record, access, content FROM documents WHERE {allowed} AND key = ?"
            row = sql(query, [*parameters, request.key]).fetchone()
        return row and (to_entry(*row[:3]), row[3])

    def scan(self, request):
        matching, parameters = where(request, request.conditions)
        with self.transaction() as sql:
            rows = sql(f"SELECT key, record, access FROM documents WHERE {matching}", parameters).fetchall()
        return (to_entry(*row) for row in rows)

    def erase(self, request):
        with self.transaction() as sql:
            sql(f"DELETE FROM documents WHERE {SCOPE}", scope_of(request))
            sql(f"DELETE FROM tombstones WHERE {SCOPE}", scope_of(request))

    def close(self):
        self.db.close()

    def stored(self, sql, request, key):
        keys = [*scope_of(request), key]
        if row := sql(
            f"SELECT key, record, access FROM documents WHERE {SCOPE} AND key = ?", keys
        ).fetchone():
            return to_entry(*row)
        row = sql(f"SELECT sequences FROM tombstones WHERE {SCOPE} AND key = ?", keys).fetchone()
        return row and Tombstone(key, *json.loads(row[0]))

    def set_access(self, sql, request, outcome):
        if outcome.new_content or outcome.new_access:
            key, _, access = outcome.entry
            values = map(json.dumps, [access, access.principals, list(metadata_terms(access.metadata))])
            query = f"UPDATE documents SET access = ?, principals = ?, terms = ? WHERE {SCOPE} AND key = ?"
            sql(query, [*values, *scope_of(request), key])
        return outcome
