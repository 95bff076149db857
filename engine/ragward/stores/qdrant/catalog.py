"""Our collections as Qdrant's. Their settings are the collection's metadata, and are created with it."""

import json
import re
from functools import partial

from qdrant_client import QdrantClient, models

from ragward.model.access import to_json
from ragward.model.checks import check_integer, show
from ragward.model.context import CancellationToken, Context, ambient_cancellation
from ragward.model.errors import CredentialError, StoreError
from ragward.model.identity import key_of
from ragward.stores.qdrant import upgrading
from ragward.stores.qdrant.connection import CLIENT_ERRORS, QdrantConnection
from ragward.stores.qdrant.points import DENSE, FORMAT, INDEXES, SPARSE
from ragward.stores.records import Collection

_OLDEST_SERVER = (1, 19)  # older ones may ignore the scope of IDF and the conditions of a commit, silently
_MAX_DIMENSIONS = 65536
_INDEXED_FILTERS_ONLY = models.StrictModeConfig(
    enabled=True, unindexed_filtering_retrieve=False, unindexed_filtering_update=False
)


class Catalog:
    def __init__(self, connection: QdrantConnection) -> None:
        self._connection, self._settings = connection, connection.settings
        self._known: dict[str, Collection] = {}  # by Qdrant's name
        self._server_checked = False

    def qdrant_name(self, name: str) -> str:
        """Returns Qdrant's name for a collection, which is legible, valid and distinct for any name."""
        legible = re.sub(r"\W+", "_", name, flags=re.ASCII)[:40]
        return f"{self._settings.prefix}-{legible}-{key_of(name).hex()}"

    def find(self, context: Context, name: str) -> Collection | None:
        return self._load(context, self.qdrant_name(name))

    def ensure(self, context: Context, collection: Collection) -> Collection:
        if found := self.find(context, collection.name):
            return found
        check_integer("the dimensions of a Qdrant collection", collection.dimensions, 1, _MAX_DIMENSIONS)
        self._connection.call(context, _cancellation(), partial(self._create, collection))
        if found := self.find(context, collection.name):
            return found
        raise StoreError(
            f"collection {show(collection.name)} was dropped just now; try again", retryable=True
        )

    def all(self, context: Context) -> list[Collection]:
        listed = self._connection.call(context, _cancellation(), lambda client: client.get_collections())
        ours = re.compile(rf"{self._settings.prefix}-\w*-[0-9a-f]{{32}}").fullmatch
        loaded = [self._load(context, each.name) for each in listed.collections if ours(each.name)]
        return [collection for collection in loaded if collection]

    def forget(self, qdrant_name: str) -> None:
        self._known.pop(qdrant_name, None)

    def _load(self, context: Context, name: str) -> Collection | None:
        if known := self._known.get(name):
            return known
        call = partial(self._connection.call, context, _cancellation())
        if not self._server_checked:
            _check_version(call(lambda client: client.info()).version)
            self._server_checked = True
        if not call(lambda client: client.collection_exists(name)):
            return None
        info = call(lambda client: client.get_collection(name))
        format, collection = _settings_of(name, info.config)
        try:
            for field in INDEXES.keys() - info.payload_schema.keys():  # its creator may have stopped short
                call(partial(_create_index, name, field))
            if format != FORMAT or "tenant" in info.payload_schema:
                call(partial(_shut_out_format_1, name, collection))
            upgrading.convert_points(call, name, self._settings, collection.language)
        except CredentialError as error:
            raise CredentialError(
                f"collection {show(collection.name)} must be upgraded to format {FORMAT}, and this key "
                f"may not do that; use it once with a key that may manage collections. {error}"
            ) from error
        self._known[name] = collection
        return collection

    def _create(self, collection: Collection, client: QdrantClient) -> None:
        name, replicas = self.qdrant_name(collection.name), self._settings.replication_factor
        try:
            client.create_collection(
                name,
                # The vectors are of unit length already. Under cosine, Qdrant would round them again.
                vectors_config={
                    DENSE: models.VectorParams(size=collection.dimensions, distance=models.Distance.DOT)
                },
                sparse_vectors_config={SPARSE: models.SparseVectorParams(modifier=models.Modifier.IDF)},
                hnsw_config=models.HnswConfigDiff(m=0, payload_m=16),
                shard_number=self._settings.shard_number,
                replication_factor=replicas,
                write_consistency_factor=replicas // 2 + 1,
                strict_mode_config=_INDEXED_FILTERS_ONLY,
                metadata=_metadata(collection),
            )
        except CLIENT_ERRORS:
            if not client.collection_exists(name):  # else another writer was first
                raise


def _create_index(name: str, field: str, client: QdrantClient) -> None:
    client.create_payload_index(name, field, INDEXES[field], wait=True)


def _shut_out_format_1(name: str, collection: Collection, client: QdrantClient) -> None:
    """Makes the server refuse a process that still speaks format 1, whose every filter names `tenant`."""
    client.update_collection(name, strict_mode_config=_INDEXED_FILTERS_ONLY, metadata=_metadata(collection))
    client.delete_payload_index(name, "tenant", wait=True)


def _metadata(collection: Collection) -> dict[str, str]:
    return {"ragward": to_json({"format": FORMAT, **collection.settings()})}


def _settings_of(name: str, config: models.CollectionConfig) -> tuple[int, Collection]:
    """Returns a collection's format and settings."""
    stated = json.loads((config.metadata or {}).get("ragward", "{}"))
    if (format := stated.pop("format", None)) not in (1, FORMAT):
        raise StoreError(
            f"Qdrant's collection {show(name)} is not in Ragward's format {FORMAT}; "
            "upgrade Ragward, or choose another `prefix`"
        )
    return format, Collection(**stated)


def _check_version(version: str) -> None:
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_SERVER:
        raise StoreError(f"the server is Qdrant {show(version)}; upgrade it to 1.19 or later")


def _cancellation() -> CancellationToken:
    return ambient_cancellation.get() or CancellationToken()
