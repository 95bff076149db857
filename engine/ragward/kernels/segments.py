"""How kernels see a snapshot: a table with a row of addresses for each segment.

One call can then cover every segment without the GIL. Whoever builds the table keeps the memory alive,
and has checked all sizes, and every array except those that kernels pass to `verify`.
"""

import numpy as np

from ragward.kernels.arrays import Int64s
from ragward.kernels.hashing import CHECKED_BLOCK, xxh64
from ragward.kernels.intrinsics import view
from ragward.kernels.jit import helper, kernel

# Each of these columns holds an address, and the next one a size in bytes.
(
    BODY,  # all that the checksums cover
    CHECKSUMS,
    VERIFIED,  # a flag for each block, then one that says that some block was damaged
    FIRST_ROWS,
    RECORD_OFFSETS,
    RECORDS,
    CHUNKS,
    CONTENT_OFFSETS,
    CONTENT,
    VECTORS,
    CENTRES,
    CODES,
    FACTORS,
    FINE_CODES,
    LENGTHS,
    TOKEN_OFFSETS,
    TERMS,
    POSTING_OFFSETS,
    POSTINGS,
    DENSE_TERMS,
    DENSE_BITMAPS,
    DENSE_FREQUENCIES,
    PAGES,  # the address and size of each access page
) = range(0, 46, 2)

# The sections of a segment's file that fill the columns from FIRST_ROWS to DENSE_FREQUENCIES.
SECTION_COLUMNS = (
    *("first_rows", "record_offsets", "records", "chunks", "content_offsets", "content"),
    *("vectors", "centres", "codes", "factors", "fine_codes"),
    *("lengths", "token_offsets", "terms", "posting_offsets", "postings"),
    *("dense_terms", "dense_bitmaps", "dense_frequencies"),
)

# A snapshot's rows are numbered in words of 64, and each segment starts a new word.
WORDS, FIRST_WORD = 46, 47

# A place names a row: its segment, then this many bits of its number there.
ROW_BITS = 32
ROW_MASK = (1 << ROW_BITS) - 1


@helper
def verify(segment: Int64s, address: int, size: int) -> None:
    """Checks the blocks under a range, once each. Damage is flagged, and the caller may read on."""
    verified = view(segment[VERIFIED], segment[VERIFIED + 1], np.uint8)
    start = address - segment[BODY]
    for block in range(start // CHECKED_BLOCK, (start + size + CHECKED_BLOCK - 1) // CHECKED_BLOCK):
        if not verified[block]:
            body = view(segment[BODY], segment[BODY + 1], np.uint8)
            checksum = xxh64(body, block * CHECKED_BLOCK, min((block + 1) * CHECKED_BLOCK, len(body)), 0)
            expected = view(segment[CHECKSUMS], segment[CHECKSUMS + 1], np.int64)[block]
            verified[block if checksum == expected else len(verified) - 1] = 1


@kernel
def verify_range(segment: Int64s, start: int, stop: int) -> None:
    """`verify` for offsets in the body. It reads no column after VERIFIED."""
    verify(segment, segment[BODY] + start, stop - start)
