"""The Parquet file that carries a tenant's collection: a row for each document, tombstone and note."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ragward.kernels.chunking import BYTE_END, BYTE_START, END, START
from ragward.kernels.vectors import MAX_DIMENSIONS
from ragward.model.access import NOBODY, Access, to_json
from ragward.model.checks import check_integer, check_label, check_name, show
from ragward.model.errors import InvalidInputError
from ragward.model.identity import KEY_BYTES, key_of
from ragward.model.options import Options
from ragward.service.notes import Note
from ragward.stores.records import SETTINGS, Batch, Collection, Entries, Record, Tombstone
from ragward.text.analyzer import Analyzer
from ragward.text.column import buffers

FORMAT_VERSION = 2
SPAN_FIELDS = {"start": START, "end": END, "byte_start": BYTE_START, "byte_end": BYTE_END}
MAX_GROUP_ROWS = 2**15

GROUP_BYTES = 2**26  # unless one document needs more
_VERSION, _SETTINGS, _CHECKSUM = b"ragward.format", b"ragward.collection", b"ragward.checksum"
_MAX_RECIPE_KEYS = 64
_FORMAT_1_SETTINGS = ("name", "embedder", "dimensions", "language", "recipe")
_ADDED_IN_FORMAT_2 = [
    pa.field("history", pa.large_string()),
    pa.field("origin", pa.string()),
    pa.field("locations", pa.large_string()),
    pa.field("rules", pa.large_string()),
    pa.field("note_key", pa.binary(KEY_BYTES)),
    pa.field("note", pa.large_string()),
    pa.field("structures", pa.list_(pa.large_string())),  # one for each chunk
]


class Header(NamedTuple):
    """What an export says about itself."""

    collection: Collection
    tenant: str | None  # format 1 does not name it


def schema_for(collection: Collection, tenant: str) -> pa.Schema:
    settings = to_json(collection.settings() | {"tenant": tenant})
    # Parquet has checksums for its pages, but none for its footer.
    header = {_VERSION: str(FORMAT_VERSION), _SETTINGS: settings, _CHECKSUM: key_of(settings).hex()}
    return pa.schema([*_format_1_fields(collection.dimensions), *_ADDED_IN_FORMAT_2], header)


def is_export(path: Path) -> bool:
    """Says whether the file's footer is that of an export, in any format."""
    try:
        with path.open("rb") as stream:
            return _VERSION in (pq.read_metadata(stream).metadata or {})
    except (OSError, pa.ArrowException):
        return False


def header_of(schema: pa.Schema, name: str) -> Header:
    """Returns the checked header of a file, with the settings for a collection of this name."""
    stated = schema.metadata or {}
    if _VERSION not in stated:
        raise InvalidInputError("it is not a Ragward export; to add plain documents, index them")
    if (version := stated[_VERSION].decode()) not in ("1", "2"):
        raise InvalidInputError(
            f"it has format {show(version)}, and this release reads up to {FORMAT_VERSION}; upgrade Ragward"
        )
    text = stated.get(_SETTINGS, b"").decode()
    if stated.get(_CHECKSUM) != key_of(text).hex().encode():
        raise InvalidInputError("its collection settings fail their checksum")
    settings, keys = (
        json.loads(text),
        _FORMAT_1_SETTINGS if version == "1" else (*SETTINGS, "tenant"),
    )
    if not isinstance(settings, dict) or set(settings) != set(keys):
        raise InvalidInputError(f"its collection settings must have the keys {', '.join(keys)}")
    collection = Collection(
        name,
        check_name("its embedder", settings["embedder"]),
        check_integer("its dimensions", settings["dimensions"], 1, MAX_DIMENSIONS),
        Analyzer(settings["language"]).language,
        _checked_recipe(settings["recipe"]),
        *_checked_sizes(settings.get("chunk_size", 0), settings.get("chunk_overlap", 0)),
    )
    fields = _format_1_fields(collection.dimensions) + _ADDED_IN_FORMAT_2 * (version != "1")
    if not schema.equals(pa.schema(fields)):
        raise InvalidInputError(f"its columns are not those of format {version}")
    return Header(collection, None if version == "1" else check_name("its tenant", settings["tenant"]))


def migrated(rows: pa.RecordBatch) -> pa.RecordBatch:
    """Returns rows of any format as rows of the present one."""
    for field in _ADDED_IN_FORMAT_2:
        if field.name not in rows.schema.names:
            rows = rows.append_column(field, pa.nulls(len(rows), field.type))
    return rows


def row_groups(piece: Batch | list[Tombstone], schema: pa.Schema) -> Iterator[pa.Table]:
    """Turns a piece of a store's dump into tables of bounded size."""
    if isinstance(piece, list):
        for start in range(0, len(piece), MAX_GROUP_ROWS):
            yield _tombstone_rows(piece[start : start + MAX_GROUP_ROWS], schema)
        return
    weights = buffers(piece.content)[1] + piece.first_rows() * 4 * piece.vectors.shape[1]
    start = 0
    while start < len(piece.entries):
        fitting = int(np.searchsorted(weights, weights[start] + GROUP_BYTES, "right")) - 1
        stop = min(max(fitting, start + 1), start + MAX_GROUP_ROWS)
        yield _document_rows(piece.select(range(start, stop)), schema)
        start = stop


def note_rows(notes: Mapping[bytes, Note], schema: pa.Schema) -> pa.Table:
    return _table(schema, len(notes), note_key=list(notes), note=list(map(to_json, notes.values())))


def _format_1_fields(dimensions: int) -> list[pa.Field]:
    vector = pa.list_(_required("element", pa.float32()), dimensions)
    chunk = pa.struct([*(_required(name, pa.int64()) for name in SPAN_FIELDS), _required("vector", vector)])
    return [
        pa.field("id", pa.string()),
        pa.field("content", pa.large_string()),
        pa.field("principals", pa.list_(pa.string())),
        pa.field("title", pa.string()),
        pa.field("source", pa.string()),
        pa.field("metadata", pa.large_string()),
        pa.field("version", pa.string()),
        pa.field("sequence", pa.int64()),
        pa.field("access_sequence", pa.int64()),
        pa.field("pages", pa.list_(pa.int64())),
        pa.field("heading", pa.string()),
        pa.field("chunking", pa.string()),
        _required("chunks", pa.list_(_required("element", chunk))),
        pa.field("tombstone", pa.binary(KEY_BYTES)),
    ]


def _document_rows(batch: Batch, schema: pa.Schema) -> pa.Table:
    entries, list_type = Entries.of(batch.entries), schema.field("chunks").type
    *_, vector = fields = list(list_type.value_type)
    spans = [batch.chunks[:, column].copy() for column in SPAN_FIELDS.values()]
    vectors = pa.FixedSizeListArray.from_arrays(batch.vectors.ravel(), type=vector.type)
    chunks = pa.StructArray.from_arrays([*spans, vectors], fields=fields)
    first_rows = batch.first_rows().astype(np.int32)
    return _table(
        schema,
        len(entries),
        **{name: entries.field(name) for name in Record._fields if name in schema.names},
        content=batch.content,
        chunks=pa.ListArray.from_arrays(first_rows, chunks, list_type),
        structures=pa.ListArray.from_arrays(first_rows, batch.structures),
        principals=[(NOBODY,) if access.has_rules else access.principals for access in entries.accesses],
        metadata=[access.metadata for access in entries.accesses],
        access_sequence=[access.sequence for access in entries.accesses],
        history=[access.history or None for access in entries.accesses],
        rules=list(map(_rules_cell, entries.accesses)),
        origin=[access.origin or None for access in entries.accesses],
    )


def _rules_cell(access: Access) -> str | None:
    """The principals go with the rules, so that a reader that knows no rules finds the document closed."""
    if access.has_rules:
        return to_json(json.loads(access.rules) | {"principals": access.principals})
    return access.rules or None


def _tombstone_rows(tombstones: list[Tombstone], schema: pa.Schema) -> pa.Table:
    return _table(
        schema,
        len(tombstones),
        tombstone=[each.key for each in tombstones],
        sequence=[each.sequence for each in tombstones],
        access_sequence=[each.access_sequence for each in tombstones],
        history=[each.history or None for each in tombstones],
    )


def _table(schema: pa.Schema, count: int, **columns: Any) -> pa.Table:
    absent: dict[str, Any] = {field.name: pa.nulls(count, field.type) for field in schema}
    return pa.table(absent | {"chunks": [[]] * count} | columns, schema)


def _required(name: str, type: pa.DataType) -> pa.Field:
    return pa.field(name, type, nullable=False)


def _checked_recipe(recipe: object) -> dict[str, str] | None:
    """Only strings. The embedder that later reads them takes names of weights and settings, never code."""
    if recipe is None:
        return None
    if not isinstance(recipe, dict) or len(recipe) > _MAX_RECIPE_KEYS:
        raise InvalidInputError(f"its recipe must be a small object of strings, not {show(recipe)}")
    return {check_name("its recipe", key): check_label("its recipe", value) for key, value in recipe.items()}


def _checked_sizes(size: Any, overlap: Any) -> tuple[int, int]:
    if (size, overlap) == (0, 0):
        return 0, 0
    options = Options(max_chunk_characters=size, chunk_overlap_characters=overlap)
    return options.max_chunk_characters, options.chunk_overlap_characters
