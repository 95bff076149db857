"""The rows' vectors, and the codes that `kernels.vectors` derives from them."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ragward.kernels.arrays import Int64s, Matrix
from ragward.kernels.segments import BLOCK_ROWS, VectorSections
from ragward.kernels.vectors import encode, padded_dimensions
from ragward.stores.embedded.segment.component import Build, Component, ComponentWriter, Shape, Source
from ragward.stores.embedded.segment.file import Section, SectionFile
from ragward.stores.embedded.segment.partitions import (
    MIN_PARTITIONED_ROWS,
    PARTITION_SECTIONS,
    PartitionsWriter,
    check_partitions,
    view_partitions,
)
from ragward.stores.embedded.segment.spooling import in_multiples
from ragward.stores.records import Batch

VECTORS = Section("vectors", "<f4", early=True)  # of unit length
# The fields of `kernels.vectors.Codes`. They are empty in a segment of under _MIN_CODED_ROWS rows.
CENTROIDS = Section("centroids", "<f4")
CODES = Section("codes", "u1")
FACTORS = Section("factors", "<f4")
FINE_CODES = Section("fine_codes", "u1")

_MIN_CODED_ROWS = 64  # fewer rows are scored exactly in less time than a query's tables take to make
_MAX_COORDINATE = 2.0  # of a mean of unit vectors, with ample room for rounding


class VectorsWriter(ComponentWriter):
    def __init__(self, build: Build) -> None:
        super().__init__(build)
        self._sum = np.zeros(1)

    def add(self, batch: Batch, before: Shape) -> None:
        self._sum = self._sum + batch.vectors.sum(axis=0)
        if self.build.spill_area.is_on_disk and len(batch.copied) == 1:
            ((source, row_ids),) = batch.copied
            if isinstance(source, Source) and len(row_ids):
                self.spools[VECTORS].append_stored(
                    partial(_read_again, source, row_ids), batch.vectors.nbytes
                )
                return
        self.spools[VECTORS].append(batch.vectors)

    def finish(self, shape: Shape) -> None:
        if shape.rows < _MIN_CODED_ROWS:
            return
        centroid, partitions = self._sum / shape.rows, None
        if self.build.partitions and shape.rows >= MIN_PARTITIONED_ROWS:
            partitions = PartitionsWriter(self.build, shape, self.spools[VECTORS])
        for vectors in filter(len, in_multiples(self.spools[VECTORS], BLOCK_ROWS)):
            encoded = encode(vectors, centroid)
            self.spools[CODES].append(encoded.codes)
            self.spools[FACTORS].append(encoded.factors)
            self.spools[FINE_CODES].append(encoded.fine_codes)
            if partitions:
                partitions.add(vectors, encoded)
        if partitions:
            partitions.finish(centroid)
        self.spools[CENTROIDS].append(encoded.centroids)


def _read_again(source: Source, row_ids: Int64s) -> Iterator[Matrix]:
    vectors = Vectors(*source).read(int(row_ids[0]), int(row_ids[-1]) + 1)
    yield vectors if len(vectors) == len(row_ids) else vectors[row_ids - row_ids[0]]
    source.file.release()


class Vectors(Component):
    sections = (CENTROIDS, CODES, FACTORS, VECTORS, FINE_CODES, *PARTITION_SECTIONS)
    writer = VectorsWriter

    def __init__(self, file: SectionFile, shape: Shape) -> None:
        super().__init__(file, shape)
        file.require_length(VECTORS, shape.rows * shape.dimensions)

    def read(self, start: int, stop: int) -> Matrix:
        """Returns the vectors of a range of rows, which share the file's memory."""
        width = self.shape.dimensions
        return self.file.slice(VECTORS, start * width, stop * width).reshape(-1, width)

    def take(self, rows: Int64s) -> Matrix:
        """Returns a copy of the vectors of one or more rows."""
        runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
        return np.concatenate([self.read(int(run[0]), int(run[-1]) + 1) for run in runs])

    def view(self) -> VectorSections:
        self.check()
        return VectorSections(
            vectors=self.file.lazy_buffer(VECTORS),
            centroids=self.file.buffer(CENTROIDS),
            codes=self.file.buffer(CODES),
            factors=self.file.buffer(FACTORS),
            fine_codes=self.file.lazy_buffer(FINE_CODES),
            partitions=view_partitions(self.file),
        )

    def check(self) -> None:
        file, padded = self.file, padded_dimensions(self.shape.dimensions)
        rows = self.shape.rows if file.length(CODES) else 0
        padded_rows = rows + -rows % BLOCK_ROWS
        file.require_length(CENTROIDS, 2 * padded if rows else 0)
        file.require_length(CODES, padded_rows * padded // 8)
        file.require_length(FACTORS, 2 * padded_rows)
        file.require_length(FINE_CODES, rows * padded // 2)
        check_partitions(file, rows, padded)
        file.require((np.abs(file.array(CENTROIDS)) <= _MAX_COORDINATE).all(), CENTROIDS)
