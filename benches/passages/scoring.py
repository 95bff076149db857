"""Scores hits against the spans of the answers."""

from statistics import fmean
from typing import NamedTuple

from benches.passages.questions import Span

DEPTH = 10  # how many hits are ranked, and so how far MRR looks


class Outcome(NamedTuple):
    """What one question got."""

    rank: int | None  # of the first hit that overlaps an answer, from 1
    lengths: list[int]  # of the first five hits, in characters


class Scores(NamedTuple):
    first: float
    top_five: float
    mrr: float
    hit_length: float


def judge(hits: list[Span], answers: list[Span]) -> Outcome:
    ranks = (rank for rank, hit in enumerate(hits, 1) if any(_overlap(hit, each) for each in answers))
    return Outcome(next(ranks, None), [hit.end - hit.start for hit in hits[:5]])


def score(outcomes: list[Outcome]) -> Scores:
    ranks = [outcome.rank or float("inf") for outcome in outcomes]
    return Scores(
        first=fmean(rank == 1 for rank in ranks),
        top_five=fmean(rank <= 5 for rank in ranks),
        mrr=fmean(1 / rank for rank in ranks),
        hit_length=fmean(length for outcome in outcomes for length in outcome.lengths),
    )


def _overlap(one: Span, other: Span) -> bool:
    return one.file == other.file and one.start < other.end and other.start < one.end
