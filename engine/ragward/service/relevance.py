"""Judges whether a search found anything relevant, from the scores of its legs.

A cosine means something only for one model, so each has its own constants. `benches/relevance.py` fits them.
"""

import math
from typing import NamedTuple

from ragward.kernels.fusion import LEXICAL, VECTOR
from ragward.stores.records import Candidates

BACKGROUND_RANK = 20  # the vector leg must go this deep
MIN_COVERAGE = 0.9  # a model that reads less of a query can't judge it


class Calibration(NamedTuple):
    """The constants of one model.

    The best cosine of an off-topic question rises with the size of the collection. So does the *background*,
    the cosine at `BACKGROUND_RANK`, and a share of that is taken off.
    """

    min_background: float  # also stands in for the background of a smaller collection
    max_background: float  # a higher one comes from many relevant chunks, and not from chance
    background_weight: float
    lexical_weight: float
    threshold: float
    vector_threshold: float  # for when no BM25 score counts


CALIBRATIONS = {  # by the embedder's identity
    "all-MiniLM-L6-v2 int8 (ONNX, 302b999bf2ad47ae3c8f54a2), mean pooling": (
        Calibration(
            min_background=-0.247,
            max_background=0.172,
            background_weight=0.4,
            lexical_weight=0.04,
            threshold=0.313,
            vector_threshold=0.278,
        )
    ),
    "granite-embedding-107m-multilingual int8 (safetensors, 2dd8ee807867ea9fd7bbd866), cls pooling": (
        Calibration(
            min_background=0.378,
            max_background=0.603,
            background_weight=0.4,
            lexical_weight=0.04,
            threshold=0.455,
            vector_threshold=0.426,
        )
    ),
}


def match_strength(lexical_score: float, query: str) -> float:
    """Scales a BM25 score for a verdict. Chance matches grow with the root of the query's length.

    The outer root evens out scripts, since a Chinese query has several times the terms of an English one.
    """
    return math.sqrt(lexical_score / math.sqrt(len(query.encode())))


def is_relevant(calibration: Calibration, candidates: Candidates, query: str, by_both_legs: bool) -> bool:
    """Judges a search's candidates. Nothing beyond `BACKGROUND_RANK` counts, so `top_k` changes nothing."""
    if not len(candidates.scores):
        return False
    best: list[float] = candidates.scores.max(axis=0).tolist()
    if candidates.matches_quotes and best[LEXICAL]:
        return True
    at_rank: list[float] = candidates.scores[candidates.ranks[:, VECTOR] == BACKGROUND_RANK, VECTOR].tolist()
    background = min(max([calibration.min_background, *at_rank]), calibration.max_background)
    evidence = best[VECTOR] - calibration.background_weight * background
    if not by_both_legs:
        return evidence >= calibration.vector_threshold
    return (
        evidence + calibration.lexical_weight * match_strength(best[LEXICAL], query) >= calibration.threshold
    )
