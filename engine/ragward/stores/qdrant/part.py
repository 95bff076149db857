"""One tenant's part of one collection. Every filter is made here, and so every one names the tenant."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, TypeVar, cast

from qdrant_client import QdrantClient, models
from qdrant_client.http.exceptions import ResponseHandlingException

from ragward.model.errors import CollectionNotFoundError, InvalidInputError
from ragward.stores.protocol import Scope
from ragward.stores.qdrant.catalog import Catalog
from ragward.stores.qdrant.connection import Connection, Reply
from ragward.stores.qdrant.layout import DENSE, HEAD, SPARSE, Head, Payload, equals, point_id, with_ids

Item = TypeVar("Item")

PAGE = 256  # points in one request or reply
WITHOUT_ACCESS = models.PayloadSelectorExclude(exclude=["tenant", "readers", "terms"])

_ENVELOPE_BYTES = 8192  # of an operation around its points; it may name the tenant
_NUMBER_BYTES = 26  # the longest float64 in JSON, and a comma


class Part:
    def __init__(self, connection: Connection, catalog: Catalog, scope: Scope) -> None:
        self._connection, self._catalog = connection, catalog
        self.scope, self.settings = scope, connection.settings
        self._tenant, self._name = scope.context.tenant, catalog.qdrant_name(scope.collection.name)

    def where(self, *conditions: models.Condition) -> models.Filter:
        return models.Filter(must=[equals("tenant", self._tenant), *conditions])

    def id(self, kind: str, name: str, index: int = 0) -> str:
        return point_id(self._tenant, kind, name, index)

    def head_id(self, key: bytes) -> str:
        return self.id(HEAD, key.hex())

    def point(
        self, id: str, payload: Payload, vectors: dict[str, models.Vector] | None = None
    ) -> models.PointStruct:
        """Unvalidated, since checking each float would cost more than sending it."""
        payload = {**payload, "tenant": self._tenant}
        return models.PointStruct.model_construct(id=id, vector=vectors or {}, payload=payload)

    # Reading.

    def page(
        self,
        *conditions: models.Condition,
        limit: int = PAGE,
        offset: models.ExtendedPointId | None = None,
        fields: list[str] | None = None,
        vector: str | None = None,
    ) -> tuple[list[models.Record], models.ExtendedPointId | None]:
        """Some of the points that meet the conditions, and the offset of the rest."""
        return self._call(
            lambda client: client.scroll(
                self._name,
                self.where(*conditions),
                limit=limit,
                offset=offset,
                with_payload=fields or WITHOUT_ACCESS,
                with_vectors=[vector] if vector else False,
            )
        )

    def payloads(self, *conditions: models.Condition, fields: list[str] | None = None) -> Iterator[Payload]:
        offset = None
        while True:
            records, offset = self.page(*conditions, offset=offset, fields=fields)
            yield from (record.payload or {} for record in records)
            if offset is None:
                return

    def fetch(
        self, ids: Iterable[str], *conditions: models.Condition, vector: str | None = None, size: int = PAGE
    ) -> Iterator[models.Record | None]:
        """For each id its point. Qdrant's own `retrieve` takes no filter."""
        for group in groups(ids, size):
            records, _ = self.page(with_ids(group), *conditions, limit=len(group), vector=vector)
            yield from map({record.id: record for record in records}.get, group)

    def heads(self, keys: Sequence[bytes], *conditions: models.Condition) -> list[Head]:
        records = self.fetch(map(self.head_id, keys), *conditions)
        return [
            Head.from_payload(record.payload or {}) if record else Head(key)
            for key, record in zip(keys, records, strict=True)
        ]

    def count(self, *conditions: models.Condition) -> int:
        return self._call(lambda client: client.count(self._name, self.where(*conditions), exact=True)).count

    def query(self, requests: list[models.QueryRequest]) -> list[list[models.ScoredPoint]]:
        replies = (
            self._call(lambda client: client.query_batch_points(self._name, requests)) if requests else []
        )
        return [reply.points for reply in replies]

    # Writing. Each method returns once its changes are visible.

    def upsert(
        self, points: Iterable[models.PointStruct], mode: models.UpdateMode, *conditions: models.Condition
    ) -> None:
        """The conditions guard the points that exist: one that fails them is skipped silently."""
        guard = self.where(*conditions) if conditions else None
        for group in self._within_limits(points, _point_bytes):
            listed = models.PointsList(points=group, update_mode=mode, update_filter=guard)
            self._call(partial(self._send, [models.UpsertOperation(upsert=listed)]))

    def setting(self, payload: Payload, *conditions: models.Condition) -> models.UpdateOperation:
        return models.SetPayloadOperation(
            set_payload=models.SetPayload(payload=payload, filter=self.where(*conditions))
        )

    def deleting(self, *conditions: models.Condition) -> models.UpdateOperation:
        return models.DeleteOperation(delete=models.FilterSelector(filter=self.where(*conditions)))

    def apply(self, operations: Iterable[models.UpdateOperation]) -> None:
        """In order, and not atomically."""
        for group in self._within_limits(operations, lambda each: len(each.model_dump_json().encode())):
            self._call(partial(self._send, group))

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

    def _send(self, operations: list[models.UpdateOperation], client: QdrantClient) -> None:
        ordering = models.WriteOrdering(self.settings.ordering)
        for result in client.batch_update_points(self._name, operations, wait=True, ordering=ordering):
            if result.status != models.UpdateStatus.COMPLETED:
                raise ResponseHandlingException(TimeoutError(f"the write's status is {result.status.value}"))

    def _call(self, request: Callable[[QdrantClient], Reply]) -> Reply:
        try:
            return self._connection.call(self.scope.context, self.scope.cancellation, request)
        except CollectionNotFoundError:
            self._catalog.forget(self._name)
            raise


def dense_vector(record: models.Record) -> list[float]:
    return cast(dict[str, list[float]], record.vector)[DENSE]


def groups(items: Iterable[Item], size: int = PAGE) -> Iterator[list[Item]]:
    remaining = iter(items)
    while group := list(islice(remaining, size)):
        yield group


def _point_bytes(point: models.PointStruct) -> int:
    """An upper bound on its JSON."""
    vectors: Any = point.vector
    numbers = len(vectors[DENSE]) + 2 * len(vectors[SPARSE].values) if vectors else 0
    return len(point.model_dump_json(exclude={"vector"}).encode()) + _NUMBER_BYTES * numbers + 128
