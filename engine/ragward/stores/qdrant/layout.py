"""The points in a Qdrant collection, and the conditions that select them. All of this is stored.

A document is one *head*, which says what is current, and the *chunks* and content *pieces* of one *write*.
A write has a random name and points of its own, so no two ever overwrite each other. A head admits
readers only while its *permit* exists, so that a deletion can close a document on a server that is full.
"""

import json
import secrets
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple, cast
from uuid import UUID

from qdrant_client import models

from ragward.model.access import (
    NOBODY,
    Access,
    Filter,
    Rules,
    decode_rules,
    to_json,
)
from ragward.model.conditions import Condition
from ragward.model.identity import framed, key_of
from ragward.model.values import Interval
from ragward.stores.ordering import Stored
from ragward.stores.records import Entry, Record, Tombstone
from ragward.stores.terms import (
    RULED,
    Translator,
    covering_terms,
    denying_terms,
    prefix_terms,
    rule_terms,
    terms_and_ordinals,
)

FORMAT = 2
PAGE = 256  # points in one request or reply
DENSE, SPARSE = "dense", "sparse"
HEAD, GONE = "head", "gone"  # GONE is a head with no document
CHUNK, PIECE, PERMIT, NOTE = "chunk", "piece", "permit", "note"

_REMEMBERED_COMMITS = 16
_KEYWORD = models.KeywordIndexParams(type=models.KeywordIndexType.KEYWORD, enable_hnsw=False)
_ORDERED = models.IntegerIndexParams(
    type=models.IntegerIndexType.INTEGER, lookup=True, range=True, enable_hnsw=False
)

# Every field that a filter names. Graphs are built for each tenant, and for nothing else.
INDEXES: dict[str, models.KeywordIndexParams | models.IntegerIndexParams] = {
    "scope": models.KeywordIndexParams(type=models.KeywordIndexType.KEYWORD, is_tenant=True),
    **dict.fromkeys(("kind", "document", "write", "commit", "readers", "terms", "text_key"), _KEYWORD),
    **dict.fromkeys(("prefixes", "rules", "require[].names"), _KEYWORD),
    **dict.fromkeys(("stamp", "revision"), _ORDERED),  # "stamp" holds the generation
}

Payload = dict[str, Any]

UNSCOPED = models.IsEmptyCondition(is_empty=models.PayloadField(key="scope"))  # a point of format 1


class Write(NamedTuple):
    name: str
    chunks: int
    pieces: int


class Head(NamedTuple):
    """A document's state. Replacing it, if nobody has since it was read, is the commit."""

    key: bytes
    entry: Entry | None = None
    write: Write | None = None  # given with the entry
    tombstone: Tombstone | None = None  # it outlasts later documents of this id
    revision: int = 0  # counts commits; at 0 there is no point yet
    generation: int = (
        0  # counts the commits that change the content. No other write up to it can still commit
    )
    commits: tuple[str, ...] = ()  # random names of the latest, by which a writer learns that it won
    settled: bool = True  # the chunks have this access, and older writes are gone
    withheld: bool = False  # the entry has no permit. This is read from the permit, and is not stored

    @property
    def served(self) -> Entry | None:
        """The document with the access that is in force."""
        if self.entry and self.withheld:
            return self.entry._replace(access=self.entry.access._replace(principals=(NOBODY,)))
        return self.entry

    @property
    def stored(self) -> Stored:
        return self.served or self.tombstone

    def successor(self, **changes: Any) -> "Head":
        commits = (secrets.token_hex(8), *self.commits)[:_REMEMBERED_COMMITS]
        return self._replace(revision=self.revision + 1, commits=commits, **{"settled": False, **changes})

    def to_payload(self) -> Payload:
        """Returns the point's payload. Its state is one JSON string, which keeps every int64 exact."""
        entry, tombstone = self.entry, self.tombstone
        state = {
            "record": entry and entry.record._asdict(),
            "access": entry and entry.access._asdict(),
            "write": self.write and self.write._asdict(),
            "tombstone": tombstone and {k: v for k, v in tombstone._asdict().items() if k != "key"},
            "commits": self.commits,
        }
        return {
            "kind": HEAD if entry else GONE,
            "document": self.key.hex(),
            "state": to_json(state),
            "commit": self.commits[0],
            "revision": self.revision,
            "stamp": self.generation,
            "settled": self.settled,
            **(access_fields(entry.access) if entry else {}),
        }

    @classmethod
    def from_payload(cls, payload: Payload) -> "Head":
        return cls.from_state(json.loads(payload["state"]), payload)

    @classmethod
    def from_state(cls, state: dict[str, Any], payload: Payload) -> "Head":
        key, entry = bytes.fromhex(payload["document"]), None
        if state["record"]:
            record, access = Record(**state["record"]), Access(**state["access"])
            pages = None if record.pages is None else tuple(record.pages)
            entry = Entry(
                key, record._replace(pages=pages), access._replace(principals=tuple(access.principals))
            )
        return cls(
            key=key,
            entry=entry,
            write=state["write"] and Write(**state["write"]),
            tombstone=state["tombstone"] and Tombstone(key=key, **state["tombstone"]),
            revision=payload["revision"],
            generation=payload["stamp"],
            commits=tuple(state["commits"]),
            settled=payload["settled"],
        )


def point_id(tenant: str, kind: str, name: str, number: int = 0) -> str:
    """Returns a point's id. All tenants share the ids, so each is made from the tenant too."""
    return str(UUID(bytes=key_of(framed(tenant, kind, name, str(number)).hex())))


def dense_vector(record: models.Record) -> list[float]:
    return cast(dict[str, list[float]], record.vector)[DENSE]


def tenant_fields(tenant: str) -> Payload:
    """Returns the fields that name a point's tenant.

    Filters use `scope`. `tenant` has no index, and is there so that a process of format 1 that gets past
    strict mode fails on the heads, rather than take the collection for empty.
    """
    return {"scope": tenant, "tenant": tenant}


def permit_payload(key: bytes) -> Payload:
    return {"kind": PERMIT, "document": key.hex()}


def access_fields(access: Access) -> Payload:
    """Returns what filters test. An empty field is there too, so that it replaces an older one."""
    require, deny = decode_rules(access.rules)
    terms, ordinals = terms_and_ordinals(access.metadata)
    # Qdrant tests a condition against each of a point's values, so every kind has a field of its own.
    return {
        "readers": _hashed(access.principals),
        "terms": _hashed(set(terms)),
        "prefixes": _hashed(prefix_terms(ordinals)),
        "rules": _hashed({RULED, *rule_terms(Rules(deny=deny))}) if access.has_rules else [],
        "require": [{"names": _hashed(names)} for names in require or ()],
    }


def equals(field: str, value: str | int) -> models.Condition:
    return models.FieldCondition(key=field, match=models.MatchValue(value=value))


def among(field: str, values: Iterable[str]) -> models.Condition:
    """Matches any of the values, and so nothing if there are none."""
    return models.FieldCondition(key=field, match=models.MatchAny(any=list(values)))


def at_most(field: str, value: int) -> models.Condition:
    return models.FieldCondition(key=field, range=models.Range(lte=value))


def with_ids(ids: Iterable[str]) -> models.Condition:
    return models.HasIdCondition(has_id=list(ids))


def outside(condition: models.Condition) -> models.Condition:
    return models.Filter(must_not=[condition])


class _Translator(Translator[models.Condition]):
    def holding(self, terms: Collection[str]) -> models.Condition:
        return among("terms", _hashed(terms))

    def within(self, key: str, intervals: tuple[Interval, ...]) -> models.Condition:
        return among("prefixes", _hashed(covering_terms(key, intervals)))

    def among(self, keys: Collection[bytes]) -> models.Condition:
        return among("document", (key.hex() for key in keys))

    def all_of(self, queries: list[models.Condition]) -> models.Condition:
        return models.Filter(must=queries) if queries else outside(self.holding([]))

    def any_of(self, queries: list[models.Condition]) -> models.Condition:
        return models.Filter(should=queries)

    def negated(self, query: models.Condition) -> models.Condition:
        return outside(query)


def meeting(conditions: tuple[Condition, ...]) -> list[models.Condition]:
    return list(map(_Translator().translate, conditions))


def admitted_by(filter: Filter) -> list[models.Condition]:
    held = _hashed(filter.principals)
    lacking = models.Nested(key="require", filter=models.Filter(must_not=[among("names", held)]))
    denied = among("rules", _hashed(denying_terms(filter)))
    broken = models.Filter(should=[denied, models.NestedCondition(nested=lacking)])
    # The first condition spares Qdrant the payload of each point that has no rule.
    shut = models.Filter(must=[equals("rules", *_hashed([RULED])), broken])
    return [among("readers", held), outside(shut), *meeting(filter.conditions)]


def _hashed(terms: Iterable[str]) -> list[str]:
    """Hashes principals or metadata terms, to keep short what every chunk repeats."""
    return sorted(key_of(term).hex() for term in terms)
