"""The inverted index. A frequent term has a bitmap and a byte for every row. Any other has postings."""

import numpy as np

from ragward.kernels.segments import BLOCK_ROWS, PostingSections
from ragward.kernels.tokens import FREQUENCY_BITS, MAX_ROWS, spread_frequencies
from ragward.model.checks import check_integer
from ragward.model.errors import StoreError
from ragward.stores.embedded.segment.component import Build, Component, ComponentWriter, Shape
from ragward.stores.embedded.segment.file import Section
from ragward.stores.embedded.segment.sorting import Run, RunMerger
from ragward.stores.embedded.segment.spooling import OffsetSpool
from ragward.stores.records import Batch
from ragward.text.analyzer import Analyzer
from ragward.text.column import offsets_of

ANALYZER = Section("analyzer", "u1")  # its version, then the languages that the terms suit, with spaces
LENGTHS = Section("lengths", "<i4")  # each row's tokens
TOKEN_OFFSETS = Section("token_offsets", "<i8")  # the tokens before each document, then all
INFREQUENT_TERMS = Section("infrequent_terms", "<i8")  # sorted hashes
POSTING_OFFSETS = Section("posting_offsets", "<i8")  # where each infrequent term's postings start
POSTINGS = Section("postings", "<u4")  # 24 bits of row above 8 of frequency
FREQUENT_TERMS = Section("frequent_terms", "<i8")  # sorted hashes
FREQUENT_BITMAPS = Section("frequent_bitmaps", "<i8")  # for each frequent term, a bit for every row
FREQUENT_FREQUENCIES = Section("frequent_frequencies", "u1")  # likewise, a byte

_FREQUENT_SHARE, _MIN_FREQUENT_ROWS = 32, 64  # a frequent term is in one row of 32, and in at least 64


class PostingsWriter(ComponentWriter):
    def __init__(self, build: Build) -> None:
        super().__init__(build)
        self._token_offsets, self._merger = (
            OffsetSpool(self.spools[TOKEN_OFFSETS]),
            RunMerger(build.spill_area),
        )

    def add(self, batch: Batch, before: Shape) -> None:
        check_integer("the number of rows", before.rows + len(batch.chunks), 0, MAX_ROWS)
        terms, offsets, postings, lengths = batch.postings(self.build.analyzer)
        self.spools[LENGTHS].append(lengths)
        self._token_offsets.append(offsets_of(lengths.astype(np.int64))[batch.first_rows()])
        if before.rows and len(postings):
            postings = postings + np.uint32(before.rows << FREQUENCY_BITS)
        self._merger.add(Run(terms, offsets, postings))

    def finish(self, shape: Shape) -> None:
        spools, posting_offsets = self.spools, OffsetSpool(self.spools[POSTING_OFFSETS])
        analyzer = " ".join([str(self.build.analyzer.version), *self.build.languages])
        spools[ANALYZER].append(np.frombuffer(analyzer.encode(), np.uint8))
        for terms, offsets, postings in self._merger.merged():
            doc_freq = np.diff(offsets)
            frequent = doc_freq >= max(shape.rows // _FREQUENT_SHARE, _MIN_FREQUENT_ROWS)
            spools[INFREQUENT_TERMS].append(terms[~frequent])
            posting_offsets.append(offsets_of(doc_freq[~frequent]))
            spools[POSTINGS].append(postings[np.repeat(~frequent, doc_freq)])
            spools[FREQUENT_TERMS].append(terms[frequent])

            frequencies = np.zeros((frequent.sum(), shape.rows + -shape.rows % BLOCK_ROWS), np.uint8)
            for by_row, term in zip(frequencies, np.flatnonzero(frequent), strict=True):
                spread_frequencies(postings[offsets[term] : offsets[term + 1]], by_row)
            spools[FREQUENT_BITMAPS].append(np.packbits(frequencies, bitorder="little").view(np.int64))
            spools[FREQUENT_FREQUENCIES].append(frequencies)


class Postings(Component):
    sections = (
        *(ANALYZER, LENGTHS, TOKEN_OFFSETS, INFREQUENT_TERMS, POSTING_OFFSETS, POSTINGS),
        *(FREQUENT_TERMS, FREQUENT_BITMAPS, FREQUENT_FREQUENCIES),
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

    def view(self) -> PostingSections:
        self.check()
        return PostingSections(
            lengths=self.file.buffer(LENGTHS),
            token_offsets=self.file.buffer(TOKEN_OFFSETS),
            infrequent_terms=self.file.buffer(INFREQUENT_TERMS),
            posting_offsets=self.file.buffer(POSTING_OFFSETS),
            postings=self.file.lazy_buffer(POSTINGS),
            frequent_terms=self.file.buffer(FREQUENT_TERMS),
            frequent_bitmaps=self.file.buffer(FREQUENT_BITMAPS),
            frequent_frequencies=self.file.lazy_buffer(FREQUENT_FREQUENCIES),
        )

    def check(self) -> None:
        file, lengths = self.file, self.file.array(LENGTHS)
        self._analyzer()
        file.require(len(lengths) == self.shape.rows and lengths.min(initial=0) >= 0, LENGTHS)
        file.offsets(TOKEN_OFFSETS, self.shape.documents, lengths.sum(dtype=np.int64))
        file.offsets(POSTING_OFFSETS, file.length(INFREQUENT_TERMS), file.length(POSTINGS))
        blocks = file.length(FREQUENT_TERMS) * -(-self.shape.rows // BLOCK_ROWS)
        file.require_length(FREQUENT_BITMAPS, blocks)
        file.require_length(FREQUENT_FREQUENCIES, blocks * BLOCK_ROWS)

    def _analyzer(self) -> tuple[int, list[str]]:
        version, *languages = self.file.array(ANALYZER).tobytes().decode("ascii", "replace").split(" ")
        self.file.require(version.isdecimal() and len(version) < 10, ANALYZER)
        return int(version), languages
