"""Makes one order of the two legs' candidates."""

import math

from ragward.kernels.arrays import Float64sOut, Int64sOut, Scores, Table
from ragward.kernels.jit import brief_kernel

VECTOR, LEXICAL = 0, 1
RRF_K = 60

_VECTOR_SCALE = 3.5  # the middle of the range in which no set was hurt: see docs/quality.md
_LEAST_TRUST = 0.02  # a model that reads nothing of the query still orders what the words leave level
_LEAST_DISTANCE = 0.05  # or slight differences between near copies of the query would decide all


def vector_weight(query: str, readable: float) -> float:
    """The BM25 points that a perfect cosine is worth, given the share of the query that the model reads.

    Chance matches spread BM25 by the root of the query's length. The share counts twice, since the
    passages that answer a query are about as readable as it is.
    """
    return _VECTOR_SCALE * math.sqrt(len(query.encode())) * (readable * readable + _LEAST_TRUST)


@brief_kernel
def fuse(
    scores: Scores,
    ranks: Table,
    by_rank: bool,
    weight: float,
    top_k: int,
    fused: Float64sOut,
    order: Int64sOut,
) -> int:
    """Fuses by reciprocal rank, or adds `weight` times each candidate's closeness to its BM25 score.

    Closeness is 0 at the candidates' mean cosine and 1 at a cosine of 1, so a model whose cosines crowd
    together counts the same. Neither leg is stretched to a common spread: weak evidence stays weak.

    A rank of 0 means that the leg did not find the candidate. `order` gets the best `top_k`, and all that
    tie with the last of them, for the caller to settle; their number is returned.
    """
    count = len(fused)
    total = 0.0
    for index in range(count):
        total += scores[index, VECTOR]
    mean = total / count
    slope = weight / max(1 - mean, _LEAST_DISTANCE)
    for index in range(count):
        if by_rank:
            fused[index] = 0
            for leg in range(2):
                fused[index] += 1 / (RRF_K + ranks[index, leg]) if ranks[index, leg] else 0
        else:
            fused[index] = scores[index, LEXICAL] + slope * (scores[index, VECTOR] - mean)

    kept = 0
    for index in range(count):
        if kept < top_k or fused[index] >= fused[order[top_k - 1]]:
            at = kept
            while at > 0 and fused[order[at - 1]] < fused[index]:
                order[at] = order[at - 1]
                at -= 1
            order[at] = index
            kept += 1
    while kept > top_k and fused[order[kept - 1]] < fused[order[top_k - 1]]:
        kept -= 1
    return kept
