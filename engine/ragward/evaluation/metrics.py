"""Scores one query's ranking as trec_eval does. A document is relevant if its grade is above 0."""

from collections.abc import Iterable, Mapping, Sequence
from math import log2

CUTOFF = 10


def score_ranking(ranking: Sequence[str], grades: Mapping[str, int]) -> dict[str, float]:
    """Returns nDCG and recall at the cutoff, and the reciprocal rank of the first relevant document."""
    relevant = {id: grade for id, grade in grades.items() if grade > 0}
    gains = [relevant.get(id, 0) for id in ranking]
    ideal = _dcg(sorted(relevant.values(), reverse=True)[:CUTOFF])
    return {
        "ndcg@10": _dcg(gains[:CUTOFF]) / (ideal or 1),
        "recall@10": sum(map(bool, gains[:CUTOFF])) / (len(relevant) or 1),
        "mrr": next((1 / rank for rank, gain in enumerate(gains, 1) if gain), 0.0),
    }


def _dcg(gains: Iterable[int]) -> float:
    return sum(gain / log2(rank + 1) for rank, gain in enumerate(gains, 1))
