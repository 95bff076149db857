"""Packs hits into the escaped, budgeted context that a language model reads."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise

import numpy as np

from ragward.kernels.arrays import Bytes
from ragward.kernels.packing import Excerpt, Excerpts, pack_excerpts, packed_size
from ragward.kernels.structs import dtype_of
from ragward.model.packing import SECTION_SEPARATOR, AnySpan, frame

EXCERPT = dtype_of(Excerpt)

Layout = tuple[Bytes, Bytes, Excerpts]  # the first arguments of `pack_excerpts`


def pack(
    hits: Sequence[AnySpan],
    notice: str,
    budget: int,
    first: int = 1,
    ref_of: Callable[[AnySpan], str] | None = None,
    names_collections: bool = False,
) -> tuple[str, bool]:
    """Returns the context, of at most `budget` characters, and whether something was cut to fit.

    Each hit becomes a `<passage>` element, numbered from `first`, without the text that is shown already. A
    piece of a table follows its header line. `ref_of` gives each element a `ref` attribute, and
    `names_collections` a `collection`. Neither is ever clipped.
    """
    fields: list[bytes] = []
    rows, size = [], 0
    for hit in hits:
        document, section = f"{hit.collection}\0{hit.document_id}", SECTION_SEPARATOR.join(hit.section)
        ref, collection = ref_of(hit) if ref_of else "", hit.collection if names_collections else ""
        strings = document, hit.title, hit.table_header, hit.text, hit.citation, section, ref, collection
        encoded = list(map(str.encode, strings))
        offsets = list(accumulate(map(len, encoded), initial=size))
        rows.append((*pairwise(offsets), hit.start, hit.end, -1))
        fields += encoded
        size = offsets[-1]
    data = np.frombuffer(b"".join(fields), np.uint8)
    return context_of((data, data, np.array(rows, EXCERPT)), notice, budget, first)


def context_of(layout: Layout, notice: str, budget: int, first: int = 1) -> tuple[str, bool]:
    """Does what `pack` does, for hits that are laid out already."""
    data, labels, excerpts = layout
    opening, closing = frame(notice)
    out = np.empty(packed_size(len(excerpts), len(data)), np.uint8)
    written = pack_excerpts(data, labels, excerpts, first, budget - len(opening) - len(closing), out)
    return f"{opening}{out[: max(written, ~written)].tobytes().decode()}{closing}", written < 0
