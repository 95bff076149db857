"""The Parquet file that carries a tenant's collection: a row for each document and for each tombstone."""

import json
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from ragward.kernels.chunking import BYTE_END, BYTE_START, END, START
from ragward.kernels.vectors import MAX_DIMENSIONS
from ragward.model.access import to_json
from ragward.model.checks import check_integer, check_label, check_name, show
from ragward.model.errors import InvalidInputError
from ragward.model.identity import KEY_BYTES, key_of
from ragward.stores.records import Batch, Collection, Tombstone
from ragward.text.analyzer import Analyzer
from ragward.text.column import buffers

FORMAT_VERSION = 1
SPAN_FIELDS = {"start": START, "end": END, "byte_start": BYTE_START, "byte_end": BYTE_END}
MAX_GROUP_ROWS = 2**15

_GROUP_BYTES = 2**26  # unless one document needs more
_VERSION, _SETTINGS, _CHECKSUM = b"ragward.format", b"ragward.collection", b"ragward.checksum"
_MAX_RECIPE_KEYS = 64


def schema_for(collection: Collection) -> pa.Schema:
    vector = pa.list_(_required("element", pa.float32()), collection.dimensions)
    chunk = pa.struct([*(_required(name, pa.int64()) for name in SPAN_FIELDS), _required("vector", vector)])
    settings = to_json(collection._asdict())
    return pa.schema(
        [
            ("id", pa.string()),
            ("content", pa.large_string()),
            ("principals", pa.list_(pa.string())),
            ("title", pa.string()),
            ("source", pa.string()),
            ("metadata", pa.large_string()),
            ("version", pa.string()),
            ("sequence", pa.int64()),
            ("access_sequence", pa.int64()),
            ("pages", pa.list_(pa.int64())),
            ("heading", pa.string()),
            ("chunking", pa.string()),
            _required("chunks", pa.list_(_required("element", chunk))),
            ("tombstone", pa.binary(KEY_BYTES)),
        ],
        # Parquet has checksums for its pages, but none for its footer.
        {_VERSION: str(FORMAT_VERSION), _SETTINGS: settings, _CHECKSUM: key_of(settings).hex()},
    )


def settings_of(schema: pa.Schema, name: str) -> Collection:
    """The checked settings that a file states, for a collection of this name."""
    stated = schema.metadata or {}
    if _VERSION not in stated:
        raise InvalidInputError("it is not a Ragward export; to add plain documents, index them")
    if (version := stated[_VERSION].decode()) != str(FORMAT_VERSION):
        raise InvalidInputError(
            f"it has format {show(version)}, and this release reads {FORMAT_VERSION}; upgrade Ragward"
        )
    text = stated.get(_SETTINGS, b"").decode()
    if stated.get(_CHECKSUM) != key_of(text).hex().encode():
        raise InvalidInputError("its collection settings fail their checksum")
    settings = json.loads(text)
    if not isinstance(settings, dict) or set(settings) != set(Collection._fields):
        raise InvalidInputError(f"its collection settings must have the keys {', '.join(Collection._fields)}")
    collection = Collection(
        name,
        check_name("its embedder", settings["embedder"]),
        check_integer("its dimensions", settings["dimensions"], 1, MAX_DIMENSIONS),
        Analyzer(settings["language"]).language,
        _checked_recipe(settings["recipe"]),
    )
    if not schema.equals(schema_for(collection)):
        raise InvalidInputError(f"its columns are not those of format {FORMAT_VERSION}")
    return collection


def row_groups(piece: Batch | list[Tombstone], schema: pa.Schema) -> Iterator[pa.Table]:
    """A piece of a store's dump, as tables of bounded size."""
    if isinstance(piece, list):
        for start in range(0, len(piece), MAX_GROUP_ROWS):
            yield _tombstone_rows(piece[start : start + MAX_GROUP_ROWS], schema)
        return
    weights = buffers(piece.content)[1] + piece.first_rows() * 4 * piece.vectors.shape[1]
    start = 0
    while start < len(piece.entries):
        fitting = int(np.searchsorted(weights, weights[start] + _GROUP_BYTES, "right")) - 1
        stop = min(max(fitting, start + 1), start + MAX_GROUP_ROWS)
        yield _document_rows(piece.select(range(start, stop)), schema)
        start = stop


def _document_rows(batch: Batch, schema: pa.Schema) -> pa.Table:
    _, records, accesses = zip(*batch.entries, strict=True)
    list_type = schema.field("chunks").type
    *_, vector = fields = list(list_type.value_type)
    spans = [batch.chunks[:, column].copy() for column in SPAN_FIELDS.values()]
    vectors = pa.FixedSizeListArray.from_arrays(batch.vectors.ravel(), type=vector.type)
    chunks = pa.StructArray.from_arrays([*spans, vectors], fields=fields)
    principals, metadata, access_sequences, _, _ = zip(*accesses, strict=True)
    columns = {
        **dict(zip(records[0]._fields, zip(*records, strict=True), strict=True)),
        "content": batch.content,
        "principals": principals,
        "metadata": metadata,
        "access_sequence": access_sequences,
        "chunks": pa.ListArray.from_arrays(batch.first_rows().astype(np.int32), chunks, list_type),
        "tombstone": [None] * len(records),
    }
    return pa.table(columns, schema)


def _tombstone_rows(tombstones: list[Tombstone], schema: pa.Schema) -> pa.Table:
    keys, sequences, access_sequences, _ = zip(*tombstones, strict=True)
    columns = {
        **{name: [None] * len(keys) for name in schema.names},
        "sequence": sequences,
        "access_sequence": access_sequences,
        "chunks": [[]] * len(keys),
        "tombstone": keys,
    }
    return pa.table(columns, schema)


def _required(name: str, type: pa.DataType) -> pa.Field:
    return pa.field(name, type, nullable=False)


def _checked_recipe(recipe: object) -> dict[str, str] | None:
    """Only strings. The embedder that later reads them takes names of weights and settings, never code."""
    if recipe is None:
        return None
    if not isinstance(recipe, dict) or len(recipe) > _MAX_RECIPE_KEYS:
        raise InvalidInputError(f"its recipe must be a small object of strings, not {show(recipe)}")
    return {check_name("its recipe", key): check_label("its recipe", value) for key, value in recipe.items()}
