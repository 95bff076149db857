"""Fuses the candidates of the two legs into one ranking."""

import math

from ragward.kernels.arrays import Float64sOut, Int64s, Int64sOut, Scores, ScoresOut, Table
from ragward.kernels.jit import brief_kernel, helper

VECTOR, LEXICAL = 0, 1  # the columns of candidates' scores and ranks
RRF_K = 60

# docs/quality.md shows how these were fitted. A model of unknown quality gets the lower one.
_VECTOR_SCALE = 3.5
_VECTOR_SCALES = {"granite-embedding-107m-multilingual": 5.0}  # by the first word of an embedder's identity
_MIN_TRUST = 0.02  # so that a model with no coverage of the query still breaks ties in BM25
_MIN_DISTANCE = 0.05  # so that slight differences between near copies of the query are not magnified


def vector_weight(query: str, embedder: str, model_coverage: float) -> float:
    """Returns how many BM25 points a perfect cosine is worth, for the embedder with this identity.

    The weight grows with the square root of the query's length, as the BM25 scores of chance matches do.
    `model_coverage` is the share of the query in scripts that the model knows. It is squared, because the
    model covers about the same share of the passages that answer the query.
    """
    scale = _VECTOR_SCALES.get(embedder.partition(" ")[0], _VECTOR_SCALE)
    return scale * math.sqrt(len(query.encode())) * (model_coverage * model_coverage + _MIN_TRUST)


@helper
def is_within(ranks: Table, index: int, depth: int) -> bool:
    """Returns whether a candidate is among the best `depth` of either leg."""
    return bool(0 < ranks[index, VECTOR] <= depth or 0 < ranks[index, LEXICAL] <= depth)


@helper
def _reciprocal_rank(ranks: Table, index: int, depth: int) -> float:
    """Adds up the legs that rank a candidate within `depth`. If neither did, only its better rank counts."""
    total = best = 0.0
    for leg in range(2):
        if ranks[index, leg]:
            share = 1 / (RRF_K + ranks[index, leg])
            total += share if ranks[index, leg] <= depth else 0
            best = max(best, share)
    return max(total, best)


@helper
def _sort(order: Int64sOut, scores: Float64sOut) -> None:
    """Shellsorts positions by falling score, and then by position."""
    gap = 1
    while 9 * gap < len(order):
        gap = 3 * gap + 1
    while gap:
        for start in range(gap, len(order)):
            index, at = order[start], start
            while at >= gap and (-scores[order[at - gap]], order[at - gap]) > (-scores[index], index):
                order[at] = order[at - gap]
                at -= gap
            order[at] = index
        gap //= 3


@brief_kernel
def fuse(
    scores: Scores,
    ranks: Table,
    priorities: Int64s,
    by_rank: bool,
    cosine_weight: float,
    first_depth: int,
    depth: int,
    top_k: int,
    fused: Float64sOut,
    order: Int64sOut,
    best: ScoresOut,
) -> int:
    """Writes each candidate's fused score to `fused`, and the positions of the best to `order`.

    With `by_rank` the score is reciprocal rank fusion, where a rank of 0 means that the leg did not find the
    candidate. Otherwise it is BM25 plus `cosine_weight` times the rescaled cosine, which is 0 at the
    candidates' mean and 1 at a cosine of 1. A model whose cosines crowd together then counts as much as any
    other. The legs are not normalised to a common range, so a leg that finds only weak matches has little
    say.

    `priorities` is empty, or has a number for each candidate. Each unit of it adds more than the whole range
    of the scores, so a candidate comes before all of a lower priority.

    No score depends on what the legs found beyond `first_depth`. Of the candidates within `depth`, `order`
    gets the best `top_k` and all that tie with the last of them, so that the caller can break the ties by
    id. Returns how many that is. The rows of `best` get their fused, vector and lexical scores.
    """
    count = 0
    total = best_match = 0.0
    for index in range(len(fused)):
        if is_within(ranks, index, first_depth):
            count += 1
            total += scores[index, VECTOR]
            best_match = max(best_match, scores[index, LEXICAL])
    mean = total / max(count, 1)
    slope = cosine_weight / max(1 - mean, _MIN_DISTANCE)
    step = 1 if by_rank else 1 + best_match + 2 * slope
    for index in range(len(fused)):
        if by_rank:
            fused[index] = _reciprocal_rank(ranks, index, first_depth)
        else:
            fused[index] = scores[index, LEXICAL] + slope * (scores[index, VECTOR] - mean)
        if len(priorities):
            fused[index] += step * priorities[index]

    within = 0
    for index in range(len(fused)):
        if is_within(ranks, index, depth):
            order[within] = index
            within += 1
    _sort(order[:within], fused)
    kept = min(top_k, within)
    while 0 < kept < within and fused[order[kept]] == fused[order[kept - 1]]:
        kept += 1
    for place in range(kept):
        index = order[place]
        best[0, place], best[1, place], best[2, place] = (
            fused[index],
            scores[index, VECTOR],
            scores[index, LEXICAL],
        )
    return kept
