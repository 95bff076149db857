"""A second and third copy of the rows' 1-bit codes, grouped so that a search can read only those near it.

A partition is the rows that have one centre as a home. It fills whole blocks, whose lanes are called slots.
"""

import math
from collections.abc import Iterable

import numpy as np

from ragward.kernels.arrays import Bytes, Float64s, Int64s, Matrix
from ragward.kernels.segments import BLOCK_ROWS, PartitionSections
from ragward.kernels.vectors import Codes, encode, padded_dimensions
from ragward.stores.embedded.segment.clustering import Clustering, Sample, as_sample
from ragward.stores.embedded.segment.component import Build, Shape
from ragward.stores.embedded.segment.file import Section, SectionFile
from ragward.stores.embedded.segment.sorting import Run, RunMerger
from ragward.stores.embedded.segment.spooling import OffsetSpool
from ragward.text.column import offsets_of

MIN_PARTITIONED_ROWS = 2**16  # fewer are scanned in less time than the rest of a search takes

CENTRE_CODES = Section("centre_codes", "u1", optional=True)  # the fine code of each partition's centre
CENTRE_FACTORS = Section("centre_factors", "<f4", optional=True)
FIRST_BLOCKS = Section("partition_first_blocks", "<i8", optional=True)  # where each starts, then the end
CODES = Section("partition_codes", "u1", optional=True)  # laid out like those of the rows, as are the factors
FACTORS = Section("partition_factors", "<f4", optional=True)
ROWS = Section("partition_rows", "<i4", optional=True)  # each slot's row, or -1 for padding
PARTITION_SECTIONS = (CENTRE_CODES, CENTRE_FACTORS, FIRST_BLOCKS, CODES, FACTORS, ROWS)

# Finer partitions let a search read fewer rows, but it scores every centre, and each pads its last block.
_CENTRES_PER_ROOT_OF_ROWS, MIN_ROWS_PER_CENTRE = 6, 128
_SAMPLE_PER_CENTRE, _MIN_SAMPLE_PER_CENTRE, _MAX_SAMPLE_BYTES = 64, 8, 2**27
_HALF = BLOCK_ROWS // 2


class PartitionsWriter:
    """Trains centres on all of a segment's `vectors`. Then it takes them again, with their codes."""

    def __init__(self, build: Build, shape: Shape, vectors: Iterable[Matrix]) -> None:
        count = min(_CENTRES_PER_ROOT_OF_ROWS * math.isqrt(shape.rows), shape.rows // MIN_ROWS_PER_CENTRE)
        size = min(_SAMPLE_PER_CENTRE * count, _MAX_SAMPLE_BYTES // shape.dimensions)
        count = min(count, size // _MIN_SAMPLE_PER_CENTRE)
        self._clustering = Clustering(_sample(vectors, shape, size), count)
        self._spools, self._merger, self._rows = build.spools, RunMerger(build.spill_area), 0
        code = ("code", "u1", padded_dimensions(shape.dimensions) // 8)
        self._slot = np.dtype([code, ("factors", "<f4", 2), ("row", "<i4")])
        # The merger takes keys that are spread over all 64 bits.
        centres = len(self._clustering.centres)
        self._keys = (np.arange(centres) - centres // 2) * (2**63 // (centres // 2 + 1) - 1)

    def add(self, vectors: Matrix, encoded: Codes) -> None:
        count, code_bytes = len(vectors), self._slot["code"].itemsize
        slots = np.empty(count, self._slot)
        codes = encoded.codes.reshape(-1, code_bytes, _HALF, 2).transpose(0, 3, 2, 1)
        slots["code"] = codes.reshape(-1, code_bytes)[:count]
        slots["factors"] = (
            encoded.factors.reshape(-1, 2, BLOCK_ROWS).transpose(0, 2, 1).reshape(-1, 2)[:count]
        )
        slots["row"] = np.arange(self._rows, self._rows + count)
        self._rows += count

        homes, rows = np.divmod(np.unique(self._clustering.homes(vectors) * count + np.c_[:count]), count)
        used, sizes = np.unique(homes, return_counts=True)
        self._merger.add(
            Run(self._keys[used], offsets_of(sizes), slots[rows].view(np.uint8).reshape(len(rows), -1))
        )

    def finish(self, centroid: Float64s) -> None:
        first_blocks, keys = OffsetSpool(self._spools[FIRST_BLOCKS]), []
        for run in self._merger.merged():
            keys.append(run.hashes)
            first_blocks.append(self._write_blocks(run.offsets, run.values))
        centres = encode(self._clustering.centres[np.isin(self._keys, np.concatenate(keys))], centroid)
        self._spools[CENTRE_CODES].append(centres.fine_codes)
        self._spools[CENTRE_FACTORS].append(centres.factors)

    def _write_blocks(self, offsets: Int64s, values: Bytes) -> Int64s:
        """Writes some partitions, each padded to whole blocks. Returns their offsets in blocks."""
        sizes = np.diff(offsets)
        first_blocks = offsets_of(-(-sizes // BLOCK_ROWS))
        slots = np.zeros(first_blocks[-1] * BLOCK_ROWS, self._slot)
        slots["row"] = -1
        shifts = np.repeat(first_blocks[:-1] * BLOCK_ROWS - offsets[:-1], sizes)
        slots[np.arange(len(values)) + shifts] = values.ravel().view(self._slot)
        codes = slots["code"].reshape(-1, 2, _HALF, self._slot["code"].itemsize)
        self._spools[CODES].append(codes.transpose(0, 3, 2, 1).ravel())
        self._spools[FACTORS].append(slots["factors"].reshape(-1, BLOCK_ROWS, 2).transpose(0, 2, 1).ravel())
        self._spools[ROWS].append(slots["row"].copy())
        return first_blocks


def _sample(vectors: Iterable[Matrix], shape: Shape, size: int) -> Sample:
    """Returns `size` of a segment's vectors, in random order."""
    rows = np.random.default_rng(0).choice(shape.rows, size, replace=False)
    sample, first = np.empty((size, shape.dimensions), np.int8), 0
    for piece in vectors:
        here = (first <= rows) & (rows < first + len(piece))
        sample[here] = as_sample(piece[rows[here] - first])
        first += len(piece)
    return sample


def view_partitions(file: SectionFile) -> PartitionSections:
    """Returns the sections for a kernel. `check_partitions` must have passed."""
    return PartitionSections(
        centre_codes=file.buffer(CENTRE_CODES),
        centre_factors=file.buffer(CENTRE_FACTORS),
        first_blocks=file.buffer(FIRST_BLOCKS),
        codes=file.lazy_buffer(CODES),
        factors=file.lazy_buffer(FACTORS),
        rows=file.lazy_buffer(ROWS),
    )


def check_partitions(file: SectionFile, coded_rows: int, padded: int) -> None:
    count, blocks = max(file.length(FIRST_BLOCKS) - 1, 0), file.length(ROWS) // BLOCK_ROWS
    if count:
        file.offsets(FIRST_BLOCKS, count, blocks)
    file.require(count * BLOCK_ROWS <= coded_rows, FIRST_BLOCKS)
    file.require_length(CENTRE_CODES, count * padded // 2)
    file.require_length(CENTRE_FACTORS, 2 * (count + -count % BLOCK_ROWS))
    file.require_length(CODES, blocks * BLOCK_ROWS * padded // 8)
    file.require_length(FACTORS, 2 * blocks * BLOCK_ROWS)
