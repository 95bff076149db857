"""Unites the top rows of the two legs, and scores each of them in both."""

from ragward.kernels.arrays import Float32s, Int64sOut, ScoresOut, TableOut
from ragward.kernels.bm25 import BM25_UNIT
from ragward.kernels.buffers import is_damaged
from ragward.kernels.fusion import LEXICAL, VECTOR
from ragward.kernels.jit import brief_kernel
from ragward.kernels.lexical import LexicalScratch, lexical_score
from ragward.kernels.segments import NO_ROW, Segments, split_address
from ragward.kernels.similarity import cosine, prefetch_vector
from ragward.kernels.term_plan import Plan
from ragward.kernels.top_k import TopK, position_of
from ragward.kernels.vectors import COSINE_UNIT


@brief_kernel
def score_candidates(
    segments: Segments,
    query: Float32s,
    nearest: TopK,
    matches: TopK,
    plan: Plan,
    scratch: LexicalScratch,
    addresses: Int64sOut,
    scores: ScoresOut,
    ranks: TableOut,
) -> int:
    """Lists the vector leg's rows in their order, then the rows that only the lexical leg found.

    `nearest` is what `top_by_vector` found. `matches`, `plan` and `scratch` are as `top_by_terms` left them.
    The top k of a leg that did not run is empty. The outputs have room for both, and are described at
    `stores.records.Candidates`.

    Returns the number of rows, or `~number` of a segment in which any step of the search has met damage.
    """
    # The lexical leg's rows wait here, and each that the vector leg also found is struck out.
    lexical_only = addresses[len(nearest) : len(nearest) + len(matches)]
    for index in range(len(matches)):
        lexical_only[index] = matches[index].address

    count = 0
    while count < len(nearest) and nearest[count].address != NO_ROW:
        address = nearest[count].address
        addresses[count] = address
        ranks[count, VECTOR], ranks[count, LEXICAL] = count + 1, 0
        scores[count, VECTOR], scores[count, LEXICAL] = nearest[count].score / COSINE_UNIT, 0
        if len(matches):
            number, row = split_address(address)
            score = lexical_score(segments[number], row, plan[number], scratch)
            scores[count, LEXICAL] = score / BM25_UNIT
            at = position_of(segments, matches, score, address)
            if at >= 0:
                lexical_only[at], ranks[count, LEXICAL] = NO_ROW, at + 1
        count += 1

    for index in range(len(matches)):
        if index + 2 < len(matches) and lexical_only[index + 2] != NO_ROW:
            prefetch_vector(segments, lexical_only[index + 2], len(query))
        address = lexical_only[index]
        if address != NO_ROW:
            number, row = split_address(address)
            addresses[count], ranks[count, VECTOR], ranks[count, LEXICAL] = address, 0, index + 1
            scores[count, VECTOR] = cosine(segments[number], row, query) / COSINE_UNIT if len(query) else 0
            scores[count, LEXICAL] = matches[index].score / BM25_UNIT
            count += 1

    for number in range(len(segments)):
        if is_damaged(segments[number].file):
            return ~number
    return count
