"""Our collections as Qdrant's. Their settings are the collection's metadata, and are created with it."""

import json
import re
from functools import partial

from qdrant_client import QdrantClient, models

from ragward.model.access import to_json
from ragward.model.checks import check_integer, show
from ragward.model.context import CancellationToken, Context, ambient_cancellation
from ragward.model.errors import StoreError
from ragward.model.identity import key_of
from ragward.stores.qdrant.connection import Connection
from ragward.stores.qdrant.failures import CLIENT_ERRORS
from ragward.stores.qdrant.layout import DENSE, FORMAT, INDEXES, SPARSE
from ragward.stores.records import Collection

_OLDEST_SERVER = (1, 19)  # older ones may ignore the scope of IDF and the conditions of a commit, silently
_MAX_DIMENSIONS = 65536


class Catalog:
    def __init__(self, connection: Connection) -> None:
        self._connection, self._settings = connection, connection.settings
        self._known: dict[str, Collection] = {}  # by Qdrant's name
        self._server_checked = False

    def qdrant_name(self, name: str) -> str:
        """Readable, and safe and distinct for any name."""
        readable = re.sub(r"\W+", "_", name, flags=re.ASCII)[:40]
        return f"{self._settings.prefix}-{readable}-{key_of(name).hex()}"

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
        collection = _settings_of(name, info.config)
        for field in INDEXES.keys() - info.payload_schema.keys():  # its creator may have stopped short
            call(partial(_create_index, name, field))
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
                metadata={"ragward": to_json({"format": FORMAT, **collection._asdict()})},
            )
        except CLIENT_ERRORS:
            if not client.collection_exists(name):  # else another writer was first
                raise


def _create_index(name: str, field: str, client: QdrantClient) -> None:
    client.create_payload_index(name, field, INDEXES[field], wait=True)


def _settings_of(name: str, config: models.CollectionConfig) -> Collection:
    stated = json.loads((config.metadata or {}).get("ragward", "{}"))
    if stated.pop("format", None) != FORMAT:
        raise StoreError(
            f"Qdrant's collection {show(name)} is not in Ragward's format {FORMAT}; "
            "upgrade Ragward, or choose another `prefix`"
        )
    return Collection(**stated)


def _check_version(version: str) -> None:
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_SERVER:
        raise StoreError(f"the server is Qdrant {show(version)}; upgrade it to 1.19 or later")


def _cancellation() -> CancellationToken:
    return ambient_cancellation.get() or CancellationToken()
