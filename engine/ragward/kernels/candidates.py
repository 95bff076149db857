"""Unites the top rows of the two legs, and scores each of them in both."""

from ragward.kernels.arrays import Float32s, Int64sOut, ScoresOut, TableOut
from ragward.kernels.bm25 import BM25_UNIT
from ragward.kernels.buffers import is_damaged
from ragward.kernels.fusion import LEXICAL, VECTOR
from ragward.kernels.jit import brief_kernel
from ragward.kernels.lexical import LexicalScratch, Plan, lexical_score
from ragward.kernels.segments import NO_ROW, Segments, split_address
from ragward.kernels.similarity import cosine, prefetch_vector
from ragward.kernels.top_k import TopK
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
    count = 0
    while count < len(nearest) and nearest[count].address != NO_ROW:
        addresses[count] = nearest[count].address
        ranks[count, VECTOR], ranks[count, LEXICAL] = count + 1, 0
        scores[count, VECTOR], scores[count, LEXICAL] = nearest[count].score / COSINE_UNIT, 0
        if len(matches):
            number, row = split_address(addresses[count])
            score = lexical_score(segments[number], row, plan[number], scratch)
            scores[count, LEXICAL] = score / BM25_UNIT
        count += 1

    from_vector_leg = count
    for index in range(len(matches)):
        address = matches[index].address
        if address == NO_ROW:
            break
        if index + 2 < len(matches) and matches[index + 2].address != NO_ROW:
            prefetch_vector(segments, matches[index + 2].address, len(query))
        at = 0
        while at < from_vector_leg and addresses[at] != address:
            at += 1
        if at == from_vector_leg:
            at, count = count, count + 1
            number, row = split_address(address)
            addresses[at], ranks[at, VECTOR] = address, 0
            scores[at, VECTOR] = cosine(segments[number], row, query) / COSINE_UNIT if len(query) else 0
        scores[at, LEXICAL], ranks[at, LEXICAL] = matches[index].score / BM25_UNIT, index + 1

    for number in range(len(segments)):
        if is_damaged(segments[number].file):
            return ~number
    return count
