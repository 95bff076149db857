"""The inverted index. A frequent term has what `kernels.frequent_terms` describes. Any other has postings."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from ragward.kernels.arrays import Int32s, Int64s
from ragward.kernels.bm25 import average_length
from ragward.kernels.frequent_terms import encode_frequent_terms, list_rows
from ragward.kernels.segments import BLOCK_ROWS, PostingSections
from ragward.kernels.tokens import FREQUENCY_BITS, MAX_FREQUENCY, MAX_ROWS
from ragward.model.checks import check_integer
from ragward.model.errors import StoreError
from ragward.stores.embedded.segment.component import Build, Component, ComponentWriter, Shape, Source
from ragward.stores.embedded.segment.file import Section
from ragward.stores.embedded.segment.sorting import Run, RunMerger, bucket_offsets
from ragward.stores.embedded.segment.spooling import OffsetSpool
from ragward.stores.records import Batch, CopiedRows
from ragward.text.analyzer import Analyzer
from ragward.text.column import offsets_of

ANALYZER = Section("analyzer", "u1")  # its version, then the languages that the terms suit, with spaces
LENGTHS = Section("lengths", "<i4")  # each row's tokens
TOKEN_OFFSETS = Section("token_offsets", "<i8")  # the tokens before each document, then all
INFREQUENT_TERMS = Section("infrequent_terms", "<i8")  # sorted hashes
POSTING_OFFSETS = Section("posting_offsets", "<i8")  # where each infrequent term's postings start
POSTINGS = Section("postings", "<u4")  # 24 bits of row above 8 of frequency
FREQUENT_TERMS = Section("frequent_terms", "<i8")  # sorted hashes
FREQUENT_BITMAPS = Section("frequent_bitmaps", "<i8")  # for each frequent term, one for every block
FREQUENT_RANKS = Section("frequent_ranks", "<u4")  # likewise
FREQUENT_SHARES = Section("frequent_shares", "u1")  # likewise
FREQUENCY_OFFSETS = Section("frequency_offsets", "<i8")  # where each frequent term's frequencies start
FREQUENCIES = Section("frequencies", "u1")

_BY_BLOCK = FREQUENT_BITMAPS, FREQUENT_RANKS, FREQUENT_SHARES
_FREQUENT_SHARE, _MIN_FREQUENT_ROWS = 128, 64  # a frequent term is in one row of 128, and in at least 64


class PostingsWriter(ComponentWriter):
    def __init__(self, build: Build) -> None:
        super().__init__(build)
        self._token_offsets, self._merger = (
            OffsetSpool(self.spools[TOKEN_OFFSETS]),
            RunMerger(build.spill_area),
        )
        self._sound: dict[Source, bool] = {}
        self._run: _StoredRun | None = None  # that of the last rows, if they were copied

    def add(self, batch: Batch, before: Shape) -> None:
        check_integer("the number of rows", before.rows + len(batch.chunks), 0, MAX_ROWS)
        if batch.copied and all(map(self._can_copy, batch.copied)):
            lengths = self._copy(batch.copied, before.rows)
        else:
            terms, offsets, postings, lengths = batch.postings(self.build.analyzer)
            if before.rows and len(postings):
                postings = postings + np.uint32(before.rows << FREQUENCY_BITS)
            self._merger.add(Run(terms, offsets, postings))
            self._run = None
        self.spools[LENGTHS].append(lengths)
        self._token_offsets.append(offsets_of(lengths.astype(np.int64))[batch.first_rows()])

    def _can_copy(self, rows: CopiedRows) -> bool:
        """Tells whether these rows' stored postings serve, so that their text need not be analysed again."""
        source = rows.source
        if not isinstance(source, Source):
            return False
        if source not in self._sound:
            self._sound[source] = Postings(*source).is_sound_for(self.build.analyzer)
        return self._sound[source]

    def _copy(self, copied: Sequence[CopiedRows], first: int) -> Int32s:
        """Has the merger read these rows' postings where they are stored, and returns their lengths."""
        lengths = []
        for source, row_ids in cast(Sequence[tuple[Source, Int64s]], copied):
            if not (self._run and self._run.can_add(source, row_ids)):
                self._merger.add_bucketed(run := _StoredRun(source))
                self._run = run
            self._run.add(row_ids, first)
            lengths.append(source.file.array(LENGTHS)[row_ids])
            first += len(row_ids)
        return np.concatenate(lengths)

    def finish(self, shape: Shape) -> None:
        spools, posting_offsets = self.spools, OffsetSpool(self.spools[POSTING_OFFSETS])
        frequency_offsets, blocks = OffsetSpool(spools[FREQUENCY_OFFSETS]), -(-shape.rows // BLOCK_ROWS)
        analyzer = " ".join([str(self.build.analyzer.version), *self.build.languages])
        spools[ANALYZER].append(np.frombuffer(analyzer.encode(), np.uint8))
        lengths = np.concatenate(list(spools[LENGTHS]))
        mean_length = average_length(int(lengths.sum(dtype=np.int64)), max(shape.rows, 1))
        for terms, offsets, postings in self._merger.merged():
            doc_freq = np.diff(offsets)
            frequent = doc_freq >= max(shape.rows // _FREQUENT_SHARE, _MIN_FREQUENT_ROWS)
            spools[INFREQUENT_TERMS].append(terms[~frequent])
            posting_offsets.append(offsets_of(doc_freq[~frequent]))
            spools[POSTINGS].append(postings[np.repeat(~frequent, doc_freq)])
            spools[FREQUENT_TERMS].append(terms[frequent])

            starts, stops = offsets[:-1][frequent], offsets[1:][frequent]
            frequency_offsets.append(offsets_of(stops - starts))
            sizes = dict.fromkeys(_BY_BLOCK, len(starts) * blocks) | {FREQUENCIES: (stops - starts).sum()}
            arrays = [np.zeros(size, section.element) for section, size in sizes.items()]
            if len(starts):
                encode_frequent_terms(postings, starts, stops, lengths, mean_length, *arrays)
            for section, array in zip(sizes, arrays, strict=True):
                spools[section].append(array)


class Postings(Component):
    sections = (
        *(ANALYZER, LENGTHS, TOKEN_OFFSETS, INFREQUENT_TERMS, POSTING_OFFSETS, POSTINGS),
        *(FREQUENT_TERMS, *_BY_BLOCK, FREQUENCY_OFFSETS, FREQUENCIES),
    )
    writer = PostingsWriter

    def suit(self, analyzer: Analyzer) -> bool:
        """Tells whether these are the terms that an analyzer gives. Raises if a newer one made them."""
        version, languages = self._analyzer()
        if version > analyzer.version:
            raise StoreError(
                f"{self.file.path} has the terms of analyzer {version}, newer than analyzer "
                f"{analyzer.version} of this release; upgrade Ragward"
            )
        return version == analyzer.version and analyzer.language in languages

    def is_sound_for(self, analyzer: Analyzer) -> bool:
        """Tells whether these are an analyzer's terms, and whole. If not, a merge makes them anew."""
        try:
            self.check()
            for section in self.sections:
                self.file.array(section)
            is_sorted = all(
                (terms[:-1] < terms[1:]).all()
                for terms in map(self.file.array, (INFREQUENT_TERMS, FREQUENT_TERMS))
            )
            is_in_range = self.file.array(POSTINGS).max(initial=0) >> FREQUENCY_BITS < self.shape.rows
            return bool(is_sorted and is_in_range and self.suit(analyzer))
        except StoreError:
            return False

    def view(self) -> PostingSections:
        self.check()
        return PostingSections(
            lengths=self.file.buffer(LENGTHS),
            token_offsets=self.file.buffer(TOKEN_OFFSETS),
            infrequent_terms=self.file.buffer(INFREQUENT_TERMS),
            posting_offsets=self.file.buffer(POSTING_OFFSETS),
            postings=self.file.lazy_buffer(POSTINGS),
            frequent_terms=self.file.buffer(FREQUENT_TERMS),
            frequent_bitmaps=self.file.lazy_buffer(FREQUENT_BITMAPS),
            frequent_ranks=self.file.lazy_buffer(FREQUENT_RANKS),
            frequent_shares=self.file.lazy_buffer(FREQUENT_SHARES),
            frequency_offsets=self.file.buffer(FREQUENCY_OFFSETS),
            frequencies=self.file.lazy_buffer(FREQUENCIES),
        )

    def check(self) -> None:
        file, lengths = self.file, self.file.array(LENGTHS)
        self._analyzer()
        file.require(len(lengths) == self.shape.rows and lengths.min(initial=0) >= 0, LENGTHS)
        file.offsets(TOKEN_OFFSETS, self.shape.documents, lengths.sum(dtype=np.int64))
        file.offsets(POSTING_OFFSETS, file.length(INFREQUENT_TERMS), file.length(POSTINGS))
        blocks = file.length(FREQUENT_TERMS) * -(-self.shape.rows // BLOCK_ROWS)
        for section in _BY_BLOCK:
            file.require_length(section, blocks)
        file.offsets(FREQUENCY_OFFSETS, file.length(FREQUENT_TERMS), file.length(FREQUENCIES))

    def _analyzer(self) -> tuple[int, list[str]]:
        version, *languages = self.file.array(ANALYZER).tobytes().decode("ascii", "replace").split(" ")
        self.file.require(version.isdecimal() and len(version) < 10, ANALYZER)
        return int(version), languages


class _StoredRun:
    """The postings of some of a segment's rows, read where they are, under those rows' new numbers."""

    def __init__(self, source: Source) -> None:
        self._source, file = source, source.file
        self._new_rows = np.full(
            source.shape.rows + -source.shape.rows % BLOCK_ROWS, -1, np.int32
        )  # -1 leaves a row out
        self._last_row = -1
        self._terms, self._offsets = file.array(INFREQUENT_TERMS), file.array(POSTING_OFFSETS)
        self._frequent_terms, self._frequency_offsets = map(file.array, (FREQUENT_TERMS, FREQUENCY_OFFSETS))
        self._firsts, self._frequent_firsts = map(bucket_offsets, (self._terms, self._frequent_terms))
        self.bytes_before = 16 * self._firsts + 4 * self._offsets[self._firsts]
        self.bytes_before += 4 * self._frequency_offsets[self._frequent_firsts]

    def can_add(self, source: Source, row_ids: Int64s) -> bool:
        return source == self._source and bool((row_ids[:1] > self._last_row).all())

    def add(self, row_ids: Int64s, first: int) -> None:
        """Includes some more rows, and numbers them from `first`."""
        self._new_rows[row_ids] = np.arange(first, first + len(row_ids))
        self._last_row = row_ids.max(initial=self._last_row)

    def read(self, first_bucket: int, stop_bucket: int) -> list[Run]:
        file, blocks = self._source.file, len(self._new_rows) // BLOCK_ROWS
        start, stop = self._firsts[first_bucket], self._firsts[stop_bucket]
        offsets = self._offsets[start : stop + 1]
        postings = file.slice(POSTINGS, offsets[0], offsets[-1])
        rows, frequencies = postings >> FREQUENCY_BITS, postings & MAX_FREQUENCY
        infrequent = self._renumbered(self._terms[start:stop], offsets - offsets[0], rows, frequencies)

        start, stop = self._frequent_firsts[first_bucket], self._frequent_firsts[stop_bucket]
        offsets = self._frequency_offsets[start : stop + 1]
        frequencies, offsets = file.slice(FREQUENCIES, offsets[0], offsets[-1]), offsets - offsets[0]
        rows = np.zeros(len(frequencies), np.uint32)
        if len(rows):
            list_rows(file.slice(FREQUENT_BITMAPS, start * blocks, stop * blocks), blocks, offsets, rows)
        frequent = self._renumbered(self._frequent_terms[start:stop], offsets, rows, frequencies)
        file.release()
        return [infrequent, frequent]

    def _renumbered(
        self, terms: Int64s, offsets: Int64s, rows: NDArray[Any], frequencies: NDArray[Any]
    ) -> Run:
        """A term that only rows left out had is left out too, so that nothing remains of deleted text."""
        new_rows = self._new_rows.take(rows)
        postings = new_rows.view(np.uint32) << FREQUENCY_BITS | frequencies
        if len(left_out := np.flatnonzero(new_rows < 0)):
            offsets, postings = offsets - left_out.searchsorted(offsets), np.delete(postings, left_out)
        is_used = offsets[:-1] < offsets[1:]
        return Run(terms[is_used], np.append(offsets[:-1][is_used], len(postings)), postings)
