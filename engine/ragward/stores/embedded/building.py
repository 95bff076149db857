"""Turns a batch of documents into the sections of a segment."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ragward.kernels.arrays import Matrix, Table
from ragward.kernels.segments import BLOCK_ROWS
from ragward.kernels.tokens import FREQUENCY_BITS, MAX_FREQUENCY
from ragward.kernels.vectors import encode
from ragward.model.threads import ThreadPool
from ragward.stores.records import Batch, Entries, Record
from ragward.text.analyzer import Analyzer
from ragward.text.column import buffers, offsets_of

Sections = dict[str, NDArray[Any]]

RECORD_FIELDS = 9  # in an encoded record

_MIN_ROWS_FOR_TWO_THREADS = 512
_MIN_CODED_ROWS = 64  # fewer rows are scored exactly in less time than a query's tables take to make
_FREQUENT_SHARE, _MIN_FREQUENT_ROWS = 32, 64  # a frequent term is in one row of 32, and in at least 64


def build_sections(batch: Batch, analyzer: Analyzer) -> Sections:
    """Returns every section of a segment that holds the batch. Some share the batch's memory."""

    def text_and_vectors() -> Sections:
        return _text_sections(batch) | _vector_sections(batch.vectors)

    if len(batch.chunks) < _MIN_ROWS_FOR_TWO_THREADS:
        return _posting_sections(batch, analyzer) | text_and_vectors()
    with ThreadPool(1, "ragward-encode") as pool:
        others = pool.submit(text_and_vectors)
        return _posting_sections(batch, analyzer) | others.result()


def _text_sections(batch: Batch) -> Sections:
    data, offsets = buffers(batch.content)
    entries = Entries.of(batch.entries)
    records = _encode_records(entries)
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
    """Returns a row for each key, with its high and its low half."""
    return np.frombuffer(b"".join(keys), np.int64).reshape(-1, 2)


def key_directory(keys: Table) -> Table:
    """Sorts a `key_table` for searching. Returns three rows: high halves, low halves and former positions."""
    order = np.argsort(keys[:, 0])
    return np.stack([keys[order, 0], keys[order, 1], order])


def _encode_records(entries: Entries) -> list[bytes]:
    """Returns each record with NULs between its fields. The id is first, so that records sort by id."""
    columns = (
        *map(entries.field, ("id", "version", "title", "source", "heading", "digest", "chunking")),
        [",".join(map(str, pages)) if pages else "" for pages in entries.field("pages")],
        ["" if sequence is None else str(sequence) for sequence in entries.field("sequence")],
    )
    return ["\0".join(fields).encode() for fields in zip(*columns, strict=True)]


def parse_record(fields: list[str]) -> Record:
    """Returns the record that has these encoded fields. Raises ValueError if they are malformed."""
    id, version, title, source, heading, digest, chunking, pages, sequence = fields
    page_offsets = tuple(map(int, pages.split(","))) if pages else None
    number = int(sequence) if sequence else None
    return Record._make((id, version, title, source, heading, digest, chunking, page_offsets, number))


def _posting_sections(batch: Batch, analyzer: Analyzer) -> Sections:
    index = batch.postings(analyzer)
    rows, doc_freq = len(index.lengths), np.diff(index.offsets)
    frequent = doc_freq >= max(rows // _FREQUENT_SHARE, _MIN_FREQUENT_ROWS)
    frequencies = np.zeros((np.count_nonzero(frequent), -(-rows // BLOCK_ROWS) * BLOCK_ROWS), np.uint8)
    for by_row, term in zip(frequencies, np.flatnonzero(frequent), strict=True):
        postings = index.postings[index.offsets[term] : index.offsets[term + 1]]
        by_row[postings >> FREQUENCY_BITS] = postings & MAX_FREQUENCY
    return {
        "token_offsets": offsets_of(index.lengths.astype(np.int64))[batch.first_rows()],
        "lengths": index.lengths,
        "rare_terms": index.terms[~frequent],
        "posting_offsets": offsets_of(doc_freq[~frequent]),
        "postings": index.postings[np.repeat(~frequent, doc_freq)],
        "frequent_terms": index.terms[frequent],
        "frequent_bitmaps": np.packbits(frequencies, bitorder="little").view(np.int64),
        "frequent_frequencies": frequencies,
    }


def _vector_sections(vectors: Matrix) -> Sections:
    encoded = encode(vectors if len(vectors) >= _MIN_CODED_ROWS else vectors[:0])
    return {"vectors": vectors, **encoded._asdict()}
