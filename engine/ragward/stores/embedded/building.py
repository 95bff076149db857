"""Turns a batch of documents into the sections of a segment."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ragward.kernels.arrays import Matrix, Table
from ragward.kernels.intrinsics import LANES
from ragward.kernels.tokens import FREQUENCY_BITS, MAX_FREQUENCY
from ragward.kernels.vectors import encode, rotation_for
from ragward.model.threads import ThreadPool
from ragward.stores.records import Batch, Entries, Record
from ragward.text.analyzer import Analyzer
from ragward.text.column import buffers, offsets_of

Sections = dict[str, NDArray[Any]]

_MIN_ROWS_FOR_TWO_THREADS = 512
_MIN_CODED_ROWS = 64  # fewer are scored faster than a query's tables are made
_DENSE_SHARE, _MIN_DENSE_ROWS = 32, 64  # a term is dense if one row in 32 holds it, and at least 64 do


def build_sections(batch: Batch, analyzer: Analyzer) -> Sections:
    def all_but_words() -> Sections:
        return _document_sections(batch) | _vector_sections(batch.vectors)

    if len(batch.chunks) < _MIN_ROWS_FOR_TWO_THREADS:
        return _lexical_sections(batch, analyzer) | all_but_words()
    with ThreadPool(1, "ragward-encode") as pool:
        others = pool.submit(all_but_words)
        return _lexical_sections(batch, analyzer) | others.result()


def _document_sections(batch: Batch) -> Sections:
    data, offsets = buffers(batch.content)
    entries = Entries.of(batch.entries)
    records = [encode_record(record).encode() for record in entries.records]
    return {
        "shape": np.array([len(records), *batch.vectors.shape]),
        "first_rows": batch.first_rows(),
        "record_offsets": offsets_of(np.fromiter(map(len, records), np.int64, len(records))),
        "content_offsets": offsets - offsets[0],
        "document_keys": key_directory(key_table(entries.keys)),
        "text_keys": key_directory(batch.text_keys),
        "chunks": batch.chunks,
        "records": np.frombuffer(b"".join(records), np.uint8),
        "content": data[offsets[0] : offsets[-1]],
    }


def key_table(keys: list[bytes]) -> Table:
    return np.frombuffer(b"".join(keys), np.int64).reshape(-1, 2)


def key_directory(keys: Table) -> Table:
    """Three rows: the keys' high halves in order, their low halves, and their positions in `keys`."""
    order = np.argsort(keys[:, 0])
    return np.stack([keys[order, 0], keys[order, 1], order])


def encode_record(record: Record) -> str:
    id, version, title, source, heading, digest, chunking, pages, sequence = record
    offsets, number = ",".join(map(str, pages)) if pages else "", "" if sequence is None else sequence
    return f"{id}\0{version}\0{title}\0{source}\0{heading}\0{digest}\0{chunking}\0{offsets}\0{number}"


def parse_record(fields: list[Any]) -> Record:
    """From an encoded record's fields, which it may change. Raises ValueError if they are malformed."""
    _, _, _, _, _, _, _, pages, sequence = fields
    fields[-2:] = tuple(map(int, pages.split(","))) if pages else None, int(sequence) if sequence else None
    return tuple.__new__(Record, fields)


def _lexical_sections(batch: Batch, analyzer: Analyzer) -> Sections:
    index = batch.postings(analyzer)
    rows, holders = len(index.lengths), np.diff(index.offsets)
    dense = holders >= max(rows // _DENSE_SHARE, _MIN_DENSE_ROWS)
    frequencies = np.zeros((np.count_nonzero(dense), -(-rows // LANES) * LANES), np.uint8)
    for by_row, term in zip(frequencies, np.flatnonzero(dense), strict=True):
        postings = index.postings[index.offsets[term] : index.offsets[term + 1]]
        by_row[postings >> FREQUENCY_BITS] = postings & MAX_FREQUENCY
    return {
        "token_offsets": offsets_of(index.lengths.astype(np.int64))[batch.first_rows()],
        "lengths": index.lengths,
        "terms": index.terms[~dense],
        "posting_offsets": offsets_of(holders[~dense]),
        "postings": index.postings[np.repeat(~dense, holders)],
        "dense_terms": index.terms[dense],
        "dense_bitmaps": np.packbits(frequencies, bitorder="little").view(np.int64),
        "dense_frequencies": frequencies,
    }


def _vector_sections(vectors: Matrix) -> Sections:
    rotation = rotation_for(vectors.shape[1])
    padded = rotation.shape[1]
    blocks = -(-len(vectors) // LANES) if len(vectors) >= _MIN_CODED_ROWS else 0
    centres = np.zeros((2 if blocks else 0, padded), np.float32)
    codes, factors = (
        np.zeros(blocks * LANES * padded // 8, np.uint8),
        np.zeros(blocks * 2 * LANES, np.float32),
    )
    fine_codes = np.zeros(len(vectors) * padded // 2 if blocks else 0, np.uint8)
    if blocks:
        encode(
            vectors, rotation, centres, codes, factors, fine_codes, np.empty((2, LANES * padded), np.float32)
        )
    return {
        "centres": centres,
        "codes": codes,
        "factors": factors,
        "fine_codes": fine_codes,
        "vectors": vectors,
    }
