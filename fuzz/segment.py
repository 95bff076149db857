"""A forged segment, with valid checksums, is refused as damaged or read within its bounds.

Kernels read raw memory through `as_array`. While their Python bodies run, each such array must be exactly one
section, page or table. Indexing within an array is checked in both phases.
"""

import os
import struct
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numba
import numpy as np
import xxhash

import ragward as rw
from ragward.kernels import hashing, intrinsics, nearest
from ragward.kernels.buffers import Buffer
from ragward.kernels.chunking import BYTE_END, CHUNK_COLUMNS
from ragward.model.access import Access, Filter
from ragward.model.context import CancellationToken, Context
from ragward.model.identity import key_of
from ragward.stores.embedded import querying
from ragward.stores.embedded.disk import Disk
from ragward.stores.embedded.manifest import Manifest, SegmentInfo, encode_checksums
from ragward.stores.embedded.segment import partitions, vectors
from ragward.stores.embedded.segment.checked_file import write_checked
from ragward.stores.embedded.segment.file import DIRECTORY_ENTRY, FOOTER, write_sections
from ragward.stores.embedded.segment.filters import PageEncoder
from ragward.stores.embedded.segment.keys import key_directory
from ragward.stores.embedded.segment.segment import Segment, write_segment
from ragward.stores.embedded.segment.text import CHUNKS
from ragward.stores.embedded.snapshot import LiveSegment, Snapshot
from ragward.stores.memory import MemoryStore
from ragward.stores.protocol import Request, Scope, SearchRequest
from ragward.testing import FakeEmbedder
from ragward.text.analyzer import Analyzer

_EDIT = struct.Struct("<BBhh")  # a section, a kind of edit, a position and a value
_KINDS = 6
_MAX_EDITS = 6
_NAME = "0" * 32
_ANALYZER = Analyzer("english")
_buffers: set[Buffer] = set()  # every section, page and table that a kernel may read


def _guarded_as_array(buffer, element, as_array=intrinsics.as_array):
    if _buffers:
        assert (buffer.pointer, buffer.byte_count) in _buffers, "a kernel reads memory that it was not given"
    return as_array(buffer, element)


def _quick_xxh64(data, at, stop, seed):
    return (xxhash.xxh64_intdigest(data[at:stop], int(seed) % 2**64) + 2**63) % 2**64 - 2**63


def _original():
    """Enough rows for codes and for a frequent term, with ties, labels and characters of each length."""
    store = MemoryStore()
    options = rw.Options(max_chunk_characters=12, chunk_overlap_characters=0)
    texts = ["all same\n" * 4, "".join(f"all w{n}\n" for n in range(62)), " ", "# H\n\nall é 发票 🙂"]
    with rw.context(tenant="acme"):
        documents = [rw.Document(f"{n}", text, title="T", principals=["p"]) for n, text in enumerate(texts)]
        rw.Rag(store, FakeEmbedder(4), options).index("kb", documents)
    scope = Scope(Context(tenant="acme"), store.collection("kb"), CancellationToken())
    batches = list(store.dump(Request(scope)))
    return scope, batches[0].concatenate(batches)


if numba.config.DISABLE_JIT:
    _replacements = {
        "as_array": (intrinsics.as_array, _guarded_as_array),
        "xxh64": (hashing.xxh64, _quick_xxh64),
    }
    for _module in [module for name, module in sys.modules.items() if name.startswith("ragward.kernels.")]:
        for _name, (_old, _new) in _replacements.items():
            if getattr(_module, _name, None) is _old:
                setattr(_module, _name, _new)
    nearest.MIN_PARTITIONS, nearest.PARTITION_COST = 0.1, 1  # so that a search reads the one partition
os.environ["RAGWARD_SCAN"] = "numba"  # C checks no bounds, and reads just what the numba scan does
querying.EXACT_ROWS = 0

_SCOPE, _BATCH = _original()
_FOLDER = tempfile.TemporaryDirectory()
_PATH = Path(_FOLDER.name, f"{_NAME}.seg")
with patch.object(vectors, "MIN_PARTITIONED_ROWS", 0), patch.object(partitions, "MIN_ROWS_PER_CENTRE", 64):
    _FILE = Segment(_PATH, write_segment(Disk(), _PATH, [_BATCH], _ANALYZER, partitions=True).seal).file
_SECTIONS = {section: _FILE.array(section) for section in _FILE.spans}
assert all(array.size for array in _SECTIONS.values())
_PAGE = PageEncoder().encode([Access(("p",), "{}", None)] * len(_BATCH.entries))
_RECORDS = SimpleNamespace(read=lambda key, _: encode_checksums([1]) if key.endswith("pages") else _PAGE)


def seeds():
    """Edits to each section, and a last chunk that ends within a character."""
    last_end = _BATCH.chunks.size - CHUNK_COLUMNS + BYTE_END
    changes = ((0, 1, 1), (3, 1, 1), (3, -1, 1), (0, -1, -1), (4, 0, -1))
    edits = [(section, *change) for section in range(len(_SECTIONS)) for change in changes]
    return [_EDIT.pack(*edit) for edit in (*edits, (list(_SECTIONS).index(CHUNKS), 1, last_end, -1))]


def check(data: bytes) -> None:
    edits = list(_EDIT.iter_unpack(data[: min(len(data) // _EDIT.size, _MAX_EDITS) * _EDIT.size]))
    info = SegmentInfo(_NAME, *_forge(_PATH, edits), 1, 0, 0, 0, 0)
    _buffers.clear()
    try:
        live = LiveSegment(_RECORDS, _PATH.parent, info, None)
    except rw.CorruptStoreError:
        assert edits
        return
    if live.segment.shape.dimensions != _SCOPE.collection.dimensions:  # a `TenantIndex` refuses it
        return
    file = live.segment.file
    _buffers.update(file.mapped, map(file.lazy_buffer, file.spans), live.filters, [live.pages[0].extent])
    for use in (_search, _look_up, _merge):
        with suppress(*[rw.CorruptStoreError] if edits else []), np.errstate(all="ignore"):
            use(Snapshot(1, Manifest((info,)), [live]))


def _forge(path, edits):
    sections = {section: array.copy() for section, array in _SECTIONS.items()}
    for section, kind, position, value in edits:
        name = list(_SECTIONS)[section % len(_SECTIONS)]
        sections[name] = _edited(sections[name], kind % _KINDS, position, value)
    path.unlink(missing_ok=True)  # it may still be mapped
    size, _ = write_sections(Disk(), path, [(section, [array]) for section, array in sections.items()])

    body = bytearray(path.read_bytes()[:size])
    for section, kind, position, value in edits:
        if kind % _KINDS == 5:  # moves the start or the stop, with which an entry of the directory ends
            entry_end = size - FOOTER.size - section % len(_SECTIONS) * DIRECTORY_ENTRY.size
            struct.pack_into("<q", body, entry_end - 8 * (1 + position % 2), value)
    return write_checked(Disk(), path, [np.frombuffer(body, np.uint8)])


def _edited(array, kind, position, value):
    if kind == 4:
        return np.resize(array, max(len(array) + min(value, 256), 0))
    if len(array) and kind < 4:
        bits, at = array.view(f"<u{array.itemsize}"), position % len(array)
        width = 8 * array.itemsize
        old = int(bits[at])
        bits[at] = (value, old + value, old ^ 1 << value % width, value << max(width - 16, 0))[
            kind
        ] % 2**width
    return array


def _search(snapshot):
    for exact, min_similarity in ((False, None), (True, 0.9)):
        request = SearchRequest(
            _SCOPE,
            Filter(("p",)),
            3,
            _BATCH.vectors[0],
            not exact,
            "all same w1 w7 é 票 T",
            min_similarity,
            exact,
        )
        candidates = querying.search_snapshot(snapshot, _ANALYZER, request)
        list(candidates.passages(list(range(len(candidates.scores)))))


def _look_up(snapshot):
    (live,) = snapshot.segments
    for location in filter(None, snapshot.locate([key_of("0"), key_of("3"), key_of("absent")])):
        live.segment.text.content(location.document)
        live.estimated_bytes(location.document)
    rows = live.segment.keys.find_texts(key_directory(_BATCH.text_keys[-3:]))[:, 1]
    if len(rows):
        live.segment.vectors.take(rows)


def _merge(snapshot):
    (live,) = snapshot.segments
    for batch in live.batches():
        batch.select([3]).postings(_ANALYZER)
    live.segment.check_all()
