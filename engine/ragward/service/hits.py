"""Turns a ranking into hits, with their ids and citations."""

import json
from functools import lru_cache
from typing import Any

import numpy as np

from ragward.kernels.arrays import Bytes
from ragward.kernels.hits import (
    ID,
    LOCATIONS,
    METADATA,
    PASSAGE_FIELDS,
    SOURCE,
    STRUCTURE,
    label_hits,
    labels_size,
    scratch_size,
)
from ragward.model.citations import cite_located
from ragward.model.errors import CorruptStoreError
from ragward.model.identity import framed
from ragward.model.results import Hit
from ragward.service.refining import Ranking
from ragward.stores.passages import Passages
from ragward.stores.protocol import Scope
from ragward.text.packing import EXCERPT, Layout
from ragward.text.structure import Structure

_parse_json = json.JSONDecoder().raw_decode


class _OpenHit:
    """Becomes a `Hit` once it has the fields. A frozen dataclass's constructor takes four times as long."""


def make_hits(
    ranking: Ranking, scope: Scope, has_similarity: bool, has_lexical_score: bool
) -> tuple[list[Hit], Layout]:
    """Returns the hits of one collection, and the same passages laid out for `context_of`."""
    collection, passages = scope.collection.label, ranking.passages
    if any(passages.fields[LOCATIONS::PASSAGE_FIELDS]):
        passages = _with_citations(passages)
    fields, data, count = passages.fields, passages.encoded(), len(passages.positions)
    prefix = _id_prefix(scope.context.tenant, collection)
    excerpts = np.frombuffer(bytearray(count * EXCERPT.itemsize), EXCERPT)  # `empty` would walk the dtype
    labels = np.empty(labels_size(count, len(data), len(prefix)), np.uint8)
    scratch = np.empty(scratch_size(count), np.int64)
    size = label_hits(data, passages.positions, prefix, scratch, excerpts, labels)
    names = labels[:size].tobytes().decode().split("\0")
    all_metadata = _parse_metadata(fields[METADATA::PASSAGE_FIELDS])
    hits, by_passage = [], zip(*[iter(fields)] * PASSAGE_FIELDS, strict=True)
    columns = by_passage, passages.positions.tolist(), all_metadata, names, names[count:], *ranking.columns
    for stored, position, metadata, id, citation, score, similarity, lexical_score in zip(*columns):  # noqa: B905
        hit: Any = _OpenHit()
        hit.id = id
        hit.document_id, hit.version, title, source, _, _, _, _, _, _, _, structure, text = stored
        hit.chunk_index, start, end, _, _ = position
        hit.text, hit.start, hit.end = text, start, end
        hit.title, hit.source, hit.metadata = title, source, metadata
        hit.citation, hit.score = citation, score
        hit.similarity = similarity if has_similarity else None
        hit.lexical_score = lexical_score if has_lexical_score else None
        _, hit.section, hit.table_header = Structure.decode(structure) if structure else ("", (), "")
        hit.collection, hit.__class__ = collection, Hit
        hits.append(hit)
    return hits, (data, labels, excerpts)


def _with_citations(passages: Passages) -> Passages:
    """Puts each located passage's citation in place of its locations, as `label_hits` takes them."""
    fields = list(passages.fields)
    for index, (_, start, end, *lines) in enumerate(passages.positions.tolist()):
        at = index * PASSAGE_FIELDS
        if locations := fields[at + LOCATIONS]:
            section = Structure.decode(fields[at + STRUCTURE]).section
            source, heading = fields[at + SOURCE] or fields[at + ID], section[-1] if section else ""
            try:
                fields[at + LOCATIONS] = cite_located(source, locations, start, end, tuple(lines), heading)
            except ValueError as error:
                raise CorruptStoreError("the store returned malformed locations") from error
    return Passages(fields, passages.positions)


def _parse_metadata(encoded: list[str]) -> list[Any]:
    """Parses them as one list, which is several times faster than a call of the parser for each."""
    try:
        parsed: list[Any] = _parse_json(f"[{','.join(encoded)}]")[0]
        if len(parsed) != len(encoded):  # a hit would be lost, or get another's metadata
            raise ValueError(f"{len(encoded)} passages have {len(parsed)} values")
    except ValueError as error:
        raise CorruptStoreError("the store returned a passage whose metadata is malformed") from error
    return parsed


@lru_cache(1024)
def _id_prefix(tenant: str, collection: str) -> Bytes:
    return np.frombuffer(framed(tenant, collection), np.uint8)
