"""The points in a Qdrant collection, and the conditions that select them. All of this is stored.

A document is one *head*, which says what is current, and the *chunks* and content *pieces* of one *write*.
A write has a random name and points of its own, so no two ever overwrite each other.
"""

import json
import secrets
from collections.abc import Iterable
from typing import Any, NamedTuple
from uuid import UUID

from qdrant_client import models

from ragward.model.access import Access, AnyOf, Filter, metadata_terms, required_terms, to_json
from ragward.model.identity import framed, key_of
from ragward.stores.ordering import Stored
from ragward.stores.records import Entry, Record, Tombstone

FORMAT = 1
DENSE, SPARSE = "dense", "sparse"
HEAD, GONE, CHUNK, PIECE, NOTE = "head", "gone", "chunk", "piece", "note"  # GONE is a head with no document

_REMEMBERED_COMMITS = 16
_KEYWORD = models.KeywordIndexParams(type=models.KeywordIndexType.KEYWORD, enable_hnsw=False)
_ORDERED = models.IntegerIndexParams(
    type=models.IntegerIndexType.INTEGER, lookup=True, range=True, enable_hnsw=False
)

# Every field that a filter names. Graphs are built for each tenant, and for nothing else.
INDEXES: dict[str, models.KeywordIndexParams | models.IntegerIndexParams] = {
    "tenant": models.KeywordIndexParams(type=models.KeywordIndexType.KEYWORD, is_tenant=True),
    **dict.fromkeys(("kind", "document", "write", "readers", "terms", "text_key"), _KEYWORD),
    **dict.fromkeys(("stamp", "revision"), _ORDERED),
}

Payload = dict[str, Any]


class Write(NamedTuple):
    name: str
    chunks: int
    pieces: int


class Head(NamedTuple):
    """A document's state. Replacing it, if its revision is still the one that was read, is the commit."""

    key: bytes
    entry: Entry | None = None
    write: Write | None = None  # given with the entry
    tombstone: Tombstone | None = None  # it outlasts later documents of this id
    revision: int = 0  # counts commits; at 0 there is no point yet
    stamp: int = 0  # counts the commits that change the content. No other write up to it can still commit
    commits: tuple[str, ...] = ()  # random names of the latest, by which a writer learns that it won
    settled: bool = True  # the chunks have this access, and older writes are gone

    @property
    def stored(self) -> Stored:
        return self.entry or self.tombstone

    def successor(self, **changes: Any) -> "Head":
        commits = (secrets.token_hex(8), *self.commits)[:_REMEMBERED_COMMITS]
        return self._replace(revision=self.revision + 1, commits=commits, settled=False, **changes)

    def to_payload(self) -> Payload:
        """The state is one JSON string, which keeps every int64 and every key as it is."""
        entry, tombstone = self.entry, self.tombstone
        state = [entry and entry[1:], self.write, tombstone and tombstone[1:], self.commits]
        return {
            "kind": HEAD if entry else GONE,
            "document": self.key.hex(),
            "state": to_json(state),
            "revision": self.revision,
            "stamp": self.stamp,
            "settled": self.settled,
            **(access_fields(entry.access) if entry else {}),
        }

    @classmethod
    def from_payload(cls, payload: Payload) -> "Head":
        key = bytes.fromhex(payload["document"])
        entry, write, tombstone, commits = json.loads(payload["state"])
        if entry:
            record, access = Record(*entry[0]), Access(tuple(entry[1][0]), *entry[1][1:])
            pages = None if record.pages is None else tuple(record.pages)
            entry = Entry(key, record._replace(pages=pages), access)
        return cls(
            key,
            entry,
            write and Write(*write),
            tombstone and Tombstone(key, *tombstone),
            payload["revision"],
            payload["stamp"],
            tuple(commits),
            payload["settled"],
        )


def point_id(tenant: str, kind: str, name: str, index: int = 0) -> str:
    """Ids are shared by the whole collection, so the tenant is part of each."""
    return str(UUID(bytes=key_of(framed(tenant, kind, name, str(index)).hex())))


def access_fields(access: Access) -> Payload:
    return {"readers": _hashed(access.principals), "terms": _hashed(metadata_terms(access.metadata))}


def equals(field: str, value: str | int) -> models.Condition:
    return models.FieldCondition(key=field, match=models.MatchValue(value=value))


def among(field: str, values: Iterable[str]) -> models.Condition:
    """With no values it matches nothing."""
    return models.FieldCondition(key=field, match=models.MatchAny(any=list(values)))


def at_most(field: str, value: int) -> models.Condition:
    return models.FieldCondition(key=field, range=models.Range(lte=value))


def with_ids(ids: Iterable[str]) -> models.Condition:
    return models.HasIdCondition(has_id=list(ids))


def outside(condition: models.Condition) -> models.Condition:
    return models.Filter(must_not=[condition])


def meeting(conditions: tuple[AnyOf, ...]) -> list[models.Condition]:
    return [among("terms", _hashed(terms)) for terms in required_terms(conditions)]


def admitted_by(filter: Filter) -> list[models.Condition]:
    return [among("readers", _hashed(filter.principals)), *meeting(filter.conditions)]


def _hashed(terms: Iterable[str]) -> list[str]:
    """Every chunk repeats these, so they are short whatever they stand for."""
    return sorted(key_of(term).hex() for term in terms)
