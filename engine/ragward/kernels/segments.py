"""How kernels see a snapshot: an array with one `SegmentView` for each segment.

Each component in `stores/embedded/segment` declares its own sections. The structs here are what kernels
take as arguments, so they list only the sections that a kernel reads.
"""

from typing import Annotated, Any, NamedTuple

from numpy.typing import NDArray

from ragward.kernels.buffers import Buffer, LazyBuffer, MappedFile
from ragward.kernels.jit import helper
from ragward.kernels.structs import array_of, struct

BLOCK_ROWS = 64  # the rows of a block share one int64 of a bitmap, and one step of the vector scan


@struct
class TextSections(NamedTuple):
    """The documents' stored fields and text, and where each chunk lies in that text."""

    first_rows: Buffer  # int64
    record_offsets: Buffer  # int64
    records: LazyBuffer  # uint8
    content_offsets: Buffer  # int64
    content: LazyBuffer  # uint8
    chunks: LazyBuffer  # int64
    structure_offsets: LazyBuffer  # int64
    structures: LazyBuffer  # uint8


@struct
class PartitionSections(NamedTuple):
    """The codes again, grouped by nearest centre. All are empty in a segment that has no partitions."""

    centre_codes: Buffer  # uint8
    centre_factors: Buffer  # float32
    first_blocks: Buffer  # int64
    codes: LazyBuffer  # uint8
    factors: LazyBuffer  # float32
    rows: LazyBuffer  # int32


@struct
class VectorSections(NamedTuple):
    """The vectors and their codes. In a segment of very few rows, all but `vectors` are empty."""

    vectors: LazyBuffer  # float32
    centroids: Buffer  # float32
    codes: Buffer  # uint8
    factors: Buffer  # float32
    fine_codes: LazyBuffer  # uint8
    partitions: PartitionSections


@struct
class PostingSections(NamedTuple):
    """The inverted index. A frequent term has what `frequent_terms` describes. Any other has postings."""

    lengths: Buffer  # int32
    token_offsets: Buffer  # int64
    infrequent_terms: Buffer  # int64
    posting_offsets: Buffer  # int64
    postings: LazyBuffer  # uint32
    frequent_terms: Buffer  # int64
    frequent_bitmaps: LazyBuffer  # int64
    frequent_ranks: LazyBuffer  # uint32
    frequent_shares: LazyBuffer  # uint8
    frequency_offsets: Buffer  # int64
    frequencies: LazyBuffer  # uint8


@struct
class FilterSections(NamedTuple):
    """What filters are evaluated against. It changes with a document's access, so it is not in the file."""

    pages: Buffer  # a `Buffer` for each access page


@struct
class SegmentView(NamedTuple):
    file: MappedFile
    text: TextSections
    vectors: VectorSections
    postings: PostingSections
    filters: FilterSections
    first_block: int  # where the segment starts in a bitmap of the snapshot
    blocks: int


Segments = Annotated[NDArray[Any], array_of(SegmentView)]

# A *slot* is a lane in the blocks of a segment's partitions, and a slot address is made like a row address.
# A row has three names. `row` counts within its segment. A row address adds the segment's number above
# those bits. A row id counts through the whole snapshot, and is the row's index in bitmaps and scratch.
ROW_BITS = 32
NO_ROW = -1  # not a row address


@helper
def row_address(number: int, row: int) -> int:
    """Returns the address of a row of the segment with this number."""
    return number << ROW_BITS | row


@helper
def split_address(address: int) -> tuple[int, int]:
    """Returns a row address's segment number and row."""
    return address >> ROW_BITS, address & ((1 << ROW_BITS) - 1)


@helper
def row_id(segment: SegmentView, row: int) -> int:
    return segment.first_block * BLOCK_ROWS + row
