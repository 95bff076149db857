"""Makes one order of the two legs' candidates."""

import math

from ragward.kernels.arrays import Float64sOut, Int64sOut, Scores, Table
from ragward.kernels.jit import brief_kernel

VECTOR, LEXICAL = 0, 1
RRF_K = 60


@brief_kernel
def fuse(
    scores: Scores, ranks: Table, by_rank: bool, readable: float, top_k: int, fused: Float64sOut, order: Int64sOut
) -> int:
    """Fuses by reciprocal rank, or by the sum of each leg's standard scores among the candidates.

    Standard scores let a leg that singles a candidate out overrule one that finds them all alike. A rank
    of 0 means that the leg did not find the candidate. `order` gets the best `top_k`, and all that tie
    with the last of them, for the caller to settle; their number is returned.
    """
    count = len(fused)
    for index in range(count):
        fused[index] = 0
    for leg in range(2):
        # Measured from one of the scores, equal scores have no spread at all.
        total = square = 0.0
        for index in range(count):
            total += scores[index, leg] - scores[0, leg]
        mean = scores[0, leg] + total / count
        for index in range(count):
            square += (scores[index, leg] - mean) ** 2
        for index in range(count):
            if by_rank:
                fused[index] += 1 / (RRF_K + ranks[index, leg]) if ranks[index, leg] else 0
            elif square > 0:
                fused[index] += (scores[index, leg] - mean) / math.sqrt(square / count)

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
