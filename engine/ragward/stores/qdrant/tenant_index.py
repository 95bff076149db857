"""A tenant index: one tenant's points in one collection. Every filter made here names the tenant.

Reads other than `query` return what a majority of the replicas agree on. Qdrant leaves out a point on which
they differ, so a point counts as missing only if its bare id is absent too.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from qdrant_client import QdrantClient, models

from ragward.model.errors import CollectionNotFoundError, InvalidInputError, StoreError
from ragward.stores.protocol import Scope
from ragward.stores.qdrant.catalog import Catalog
from ragward.stores.qdrant.connection import Connection, Reply, by_majority, pause, send
from ragward.stores.qdrant.layout import (
    DENSE,
    HEAD,
    PAGE,
    PERMIT,
    SPARSE,
    Head,
    Payload,
    equals,
    point_id,
    tenant_fields,
    with_ids,
)

Item = TypeVar("Item")

WITHOUT_ACCESS = models.PayloadSelectorExclude(
    exclude=["scope", "tenant", "readers", "terms", "prefixes", "rules", "require"]
)

_MAX_DISAGREEMENTS = 6
_ENVELOPE_BYTES = 8192  # of an operation around its points; it may name the tenant
_NUMBER_BYTES = 26  # the longest float64 in JSON, and a comma


class TenantIndex:
    def __init__(self, connection: Connection, catalog: Catalog, scope: Scope) -> None:
        self._connection, self._catalog = connection, catalog
        self.scope, self.settings = scope, connection.settings
        self._tenant, self._name = scope.context.tenant, catalog.qdrant_name(scope.collection.name)

    def where(self, *conditions: models.Condition) -> models.Filter:
        return models.Filter(must=[equals("scope", self._tenant), *conditions])

    def id(self, kind: str, name: str, number: int = 0) -> str:
        return point_id(self._tenant, kind, name, number)

    def head_id(self, key: bytes) -> str:
        return self.id(HEAD, key.hex())

    def permit_id(self, key: bytes) -> str:
        return self.id(PERMIT, key.hex())

    def point(
        self, id: str, payload: Payload, vectors: dict[str, models.Vector] | None = None
    ) -> models.PointStruct:
        """Makes a point without validating it, since checking each float would cost more than sending it."""
        payload = {**payload, **tenant_fields(self._tenant)}
        return models.PointStruct.model_construct(id=id, vector=vectors or {}, payload=payload)

    # Reading.

    def page(
        self,
        *conditions: models.Condition,
        limit: int = PAGE,
        offset: models.ExtendedPointId | None = None,
        fields: list[str] | None = None,
        vector: str | None = None,
    ) -> list[models.Record]:
        """Returns the first points that meet the conditions, from the id `offset` on.

        They have the given fields, or all but the access. Only fields that never change are safe from
        being left out.
        """

        def read(client: QdrantClient, consistency: models.ReadConsistencyType) -> list[models.Record]:
            return client.scroll(
                self._name,
                self.where(*conditions),
                limit=limit,
                offset=offset,
                with_payload=WITHOUT_ACCESS if fields is None else fields or False,
                with_vectors=[vector] if vector else False,
                consistency=consistency,
            )[0]

        return self._call(partial(by_majority, read))

    def records(self, *conditions: models.Condition, fields: list[str]) -> Iterator[models.Record]:
        """Yields every point that meets the conditions, with fields that never change."""
        last = None
        # Qdrant takes a page that lost points to a disagreement for the last, so only an empty one ends this.
        while page := [
            each for each in self.page(*conditions, offset=last, fields=fields) if each.id != last
        ]:
            yield from page
            last = page[-1].id

    def payloads(self, *conditions: models.Condition) -> Iterator[Payload]:
        """Yields the payload of every point that meets the conditions."""
        ids = (str(record.id) for record in self.records(*conditions, fields=[]))
        return (record.payload or {} for record in self.fetch(ids, *conditions) if record)

    def fetch(
        self, ids: Iterable[str], *conditions: models.Condition, vector: str | None = None, size: int = PAGE
    ) -> Iterator[models.Record | None]:
        """Yields each id's point, or None if no such point meets the conditions."""
        for group in groups(ids, size):
            yield from map(self._agreed(group, conditions, vector).get, group)

    def heads(self, keys: Sequence[bytes], *conditions: models.Condition) -> list[Head]:
        """Returns each key's head, which is blank if it is missing or fails the conditions."""
        heads = []
        for group in groups(keys, PAGE // 2):
            head_ids, permit_ids = list(map(self.head_id, group)), list(map(self.permit_id, group))
            either = models.Filter(should=[with_ids(permit_ids), models.Filter(must=list(conditions))])
            found = self._agreed(head_ids, [either] if conditions else [], beside=permit_ids)
            for key, head_id, permit_id in zip(group, head_ids, permit_ids, strict=True):
                head = (
                    Head.from_payload(record.payload or {}) if (record := found.get(head_id)) else Head(key)
                )
                heads.append(head._replace(withheld=bool(head.entry) and permit_id not in found))
        return heads

    def with_permits(self, heads: list[Head]) -> list[Head]:
        """Returns heads that were listed, each marked as withheld if its permit is missing."""
        permits = self.fetch(self.permit_id(head.key) for head in heads if head.entry)
        return [head._replace(withheld=bool(head.entry) and not next(permits)) for head in heads]

    def count(self, *conditions: models.Condition) -> int:
        """Counts on one replica, so a low count proves nothing."""
        return self._call(lambda client: client.count(self._name, self.where(*conditions), exact=True)).count

    def _agreed(
        self,
        ids: list[str],
        conditions: Sequence[models.Condition],
        vector: str | None = None,
        beside: Sequence[str] = (),
    ) -> dict[models.ExtendedPointId, models.Record]:
        """Reads points by id, and waits for the replicas to agree on those that exist.

        The points `beside` never change, so their absence needs no second look.
        """
        for attempt in range(_MAX_DISAGREEMENTS):
            wanted = [*ids, *beside]
            page = self.page(with_ids(wanted), *conditions, limit=len(wanted), vector=vector)
            found = {record.id: record for record in page}
            absent = [id for id in ids if id not in found]
            if not absent or not self.page(with_ids(absent), *conditions, limit=len(absent), fields=[]):
                return found
            pause(attempt - 1, self.scope.cancellation)
        raise StoreError("Qdrant's replicas disagree about a document; try again", retryable=True)

    def query(self, requests: list[models.QueryRequest]) -> list[list[models.ScoredPoint]]:
        replies = (
            self._call(lambda client: client.query_batch_points(self._name, requests)) if requests else []
        )
        return [reply.points for reply in replies]

    # Writing. Each method returns once its changes are visible.

    def upsert(
        self, points: Iterable[models.PointStruct], mode: models.UpdateMode, *conditions: models.Condition
    ) -> None:
        """Writes points. One that exists and fails the conditions is skipped silently."""
        guard = self.where(*conditions) if conditions else None
        for group in self._within_limits(points, _point_bytes):
            listed = models.PointsList(points=group, update_mode=mode, update_filter=guard)
            self._call(partial(send, self._name, self.settings, [models.UpsertOperation(upsert=listed)]))

    def setting(self, payload: Payload, *conditions: models.Condition) -> models.UpdateOperation:
        return models.SetPayloadOperation(
            set_payload=models.SetPayload(payload=payload, filter=self.where(*conditions))
        )

    def deleting(self, *conditions: models.Condition) -> models.UpdateOperation:
        return models.DeleteOperation(delete=models.FilterSelector(filter=self.where(*conditions)))

    def apply(self, operations: Iterable[models.UpdateOperation]) -> None:
        """Applies the operations in order, and not atomically."""
        for group in self._within_limits(operations, lambda each: len(each.model_dump_json().encode())):
            self._call(partial(send, self._name, self.settings, group))

    def _within_limits(self, items: Iterable[Item], measure: Callable[[Item], int]) -> Iterator[list[Item]]:
        room = self.settings.max_request_bytes - _ENVELOPE_BYTES - 4 * len(self._tenant)
        group: list[Item] = []
        used = 0
        for item in items:
            size = measure(item) + 1
            if size > room:
                raise InvalidInputError(
                    f"a chunk, a note, or a document's principals, metadata and pages need {size:,} bytes; "
                    f"shorten it, or raise max_request_bytes ({self.settings.max_request_bytes:,})"
                )
            if used + size > room or len(group) == PAGE:
                yield group
                group, used = [], 0
            group.append(item)
            used += size
        if group:
            yield group

    def _call(self, request: Callable[[QdrantClient], Reply]) -> Reply:
        try:
            return self._connection.call(self.scope.context, self.scope.cancellation, request)
        except CollectionNotFoundError:
            self._catalog.forget(self._name)
            raise


def groups(items: Iterable[Item], size: int = PAGE) -> Iterator[list[Item]]:
    remaining = iter(items)
    while group := list(islice(remaining, size)):
        yield group


def _point_bytes(point: models.PointStruct) -> int:
    """Returns an upper bound on the size of a point's JSON."""
    vectors: Any = point.vector
    numbers = len(vectors[DENSE]) + 2 * len(vectors[SPARSE].values) if vectors else 0
    return len(point.model_dump_json(exclude={"vector"}).encode()) + _NUMBER_BYTES * numbers + 128
