"""Puts the candidates of a search in an order that does not depend on how many hits were asked for.

A search for more hits needs deeper legs, and those find chunks that could displace earlier hits. So places
are filled in stages. The first ten are filled from each leg's best 20 chunks, however deep the legs went,
and each later stage fills only its own places.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ragward.kernels.arrays import Int64s
from ragward.kernels.fusion import LEXICAL, VECTOR, fuse
from ragward.service.refining import ScoredPassage, best_first, followed_by
from ragward.stores.records import Candidates, Passage, postings_of_passages
from ragward.text.analyzer import Analyzer
from ragward.text.identifiers import MAX_IDENTIFIERS
from ragward.text.scoring import bm25

MAX_DEPTH = 10_000  # how far copies and caps make a search look; top-k insertion makes a leg quadratic
NO_PRIORITIES = np.empty(0, np.int64)

_FIRST_PLACES, _FIRST_DEPTH, _SECOND_DEPTH = 10, 20, 50
_GROWTH = 4
_QUOTE_PRIORITY = MAX_IDENTIFIERS + 1
_MAX_PLACES = 2**31


class Stage(NamedTuple):
    """The places up to `places` are filled from each leg's best `depth` chunks."""

    places: int
    depth: int


Stages = tuple[Stage, ...]


@lru_cache
def plan_stages(max_candidates: int, by_rank: bool) -> Stages:
    """Returns the stages of every search with these settings, enough for any `top_k`."""
    if by_rank:  # ranks say nothing of a chunk that a leg did not find, so RRF needs deep legs at once
        stages = [Stage(max_candidates, max_candidates)]
    else:
        first, second = min(_FIRST_DEPTH, max_candidates), min(_SECOND_DEPTH, max_candidates)
        stages = [Stage(min(_FIRST_PLACES, first), first), Stage(second, second)]
    while stages[-1].places < _MAX_PLACES:
        places = _GROWTH * stages[-1].places
        places = MAX_DEPTH if stages[-1].places < MAX_DEPTH < places else places
        stages.append(Stage(places, places))
    return tuple(stages)


def stage_of(stages: Stages, place: int) -> Stage:
    """Returns the stage that fills a place. Places count from 1."""
    for stage in stages:
        if stage.places >= place:
            break
    return stage


def in_stages(
    stages: Stages, count: int, best: Callable[[int, int], list[ScoredPassage]]
) -> list[ScoredPassage]:
    """Fills up to `count` places. `best(depth, n)` returns the best n of the passages within a depth."""
    ranking: list[ScoredPassage] = []
    for places, depth in stages:
        found = best(depth, min(places, count))
        if ranking:
            placed = {(each.passage.record.id, each.passage.chunk_index) for each in ranking}
            new = [each for each in found if (each.passage.record.id, each.passage.chunk_index) not in placed]
            found = followed_by(ranking, new[: len(found) - len(ranking)])
        ranking = found
        if places >= count or len(ranking) < places:
            break
    return ranking


def ranked_by_leg(candidates: Candidates, leg: int, count: int) -> list[ScoredPassage]:
    """Returns the first `count` candidates of a search with one leg."""
    by_leg = candidates.scores[:count].T.tolist()
    passages = candidates.passages(list(range(len(by_leg[leg]))))
    return _scored(passages, by_leg[leg], by_leg)


def ranked_by_fusion(
    candidates: Candidates, priorities: Int64s, stages: Stages, by_rank: bool, weight: float, count: int
) -> list[ScoredPassage]:
    """Returns the best `count` candidates of a hybrid search. `fuse` describes the other arguments."""
    scores, ranks, first_depth = candidates.scores, candidates.ranks, stages[0].depth
    fused, order = np.empty(len(scores)), np.empty(len(scores), np.int64)

    if candidates.matches_quotes:  # the user asked for these, so they outrank any other priority
        priorities = _QUOTE_PRIORITY * (scores[:, LEXICAL] > 0) + (priorities if len(priorities) else 0)

    def best(depth: int, places: int) -> list[ScoredPassage]:
        kept = order[
            : fuse(scores, ranks, priorities, by_rank, weight, first_depth, depth, places, fused, order)
        ]
        passages = candidates.passages(kept.tolist())
        return _scored(passages, fused[kept].tolist(), scores.take(kept, 0).T.tolist())[:places]

    return in_stages(stages, count, best) if len(scores) else []


def _scored(passages: list[Passage], scores: list[float], by_leg: list[list[float]]) -> list[ScoredPassage]:
    """Joins passages, which come best first, with their scores, and breaks the ties."""
    ranking = list(map(ScoredPassage, passages, scores, by_leg[VECTOR], by_leg[LEXICAL]))
    if len(set(scores)) < len(scores):
        ranking.sort(key=best_first)
    return ranking


def with_lexical_leg(candidates: Candidates, analyzer: Analyzer, text: str, stages: Stages) -> Candidates:
    """Stands in for the lexical leg of a store that has none, by scoring its candidates with BM25.

    Each is scored with the statistics of its stage's candidates, so that a deeper search changes no score.
    """
    passages = candidates.passages(list(range(len(candidates.scores))))
    scores, ranks, scored = candidates.scores.copy(), candidates.ranks.copy(), 0
    for _, depth in stages:
        if scored >= len(passages):
            break
        matches = bm25(postings_of_passages(passages[:depth], analyzer), *analyzer.query(text))
        scores[scored:depth, LEXICAL], scored = matches[scored:], depth
    order = sorted(
        np.flatnonzero(scores[: stages[0].depth, LEXICAL]),
        key=lambda at: (-scores[at, LEXICAL], passages[at].record.id, passages[at].chunk_index),
    )
    ranks[order, LEXICAL] = np.arange(len(order)) + 1
    return Candidates(scores, ranks, lambda chosen: [passages[at] for at in chosen])
