"""Puts the candidates of a search in an order that does not depend on how many hits were asked for.

A search for more hits needs deeper legs, and those find chunks that could displace earlier hits. So places
are filled in windows. The first ten are filled from each leg's best 20 chunks, however deep the legs went,
and each later window fills only its own places.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ragward.kernels.arrays import Int64s
from ragward.kernels.fusion import LEXICAL, fuse
from ragward.service.refining import Ranking, ScoredPassage
from ragward.stores.passages import Passages
from ragward.stores.records import Candidates, postings_of_passages
from ragward.text.analyzer import Analyzer
from ragward.text.identifiers import MAX_IDENTIFIERS
from ragward.text.scoring import bm25

MAX_DEPTH = 10_000  # how far copies and caps make a search look
NO_PRIORITIES = np.empty(0, np.int64)

_FIRST_PLACES, _FIRST_DEPTH, _SECOND_DEPTH = 10, 20, 50
_GROWTH = 4
_QUOTE_PRIORITY = MAX_IDENTIFIERS + 1
_MAX_PLACES = 2**31


class Window(NamedTuple):
    """A rank window: the places up to `places` are filled from each leg's best `depth` chunks."""

    places: int
    depth: int


Windows = tuple[Window, ...]


@lru_cache
def plan_windows(max_candidates: int, by_rank: bool) -> Windows:
    """Returns the windows of every search with these settings, enough for any `top_k`."""
    if by_rank:  # ranks say nothing of a chunk that a leg did not find, so RRF needs deep legs at once
        windows = [Window(max_candidates, max_candidates)]
    else:
        first, second = min(_FIRST_DEPTH, max_candidates), min(_SECOND_DEPTH, max_candidates)
        windows = [Window(min(_FIRST_PLACES, first), first), Window(second, second)]
    while windows[-1].places < _MAX_PLACES:
        places = _GROWTH * windows[-1].places
        places = MAX_DEPTH if windows[-1].places < MAX_DEPTH < places else places
        windows.append(Window(places, places))
    return tuple(windows)


def window_of(windows: Windows, place: int) -> Window:
    """Returns the window that fills a place. Places count from 1."""
    for window in windows:
        if window.places >= place:
            break
    return window


def in_windows(windows: Windows, count: int, best: Callable[[int, int], Ranking]) -> Ranking:
    """Fills up to `count` places. `best(depth, n)` returns the best n of the passages within a depth."""
    places, depth = windows[0]
    ranking = best(depth, min(places, count))
    for window in windows[1:]:
        if places >= count or len(ranking) < places:
            break
        places = window.places
        found, placed = best(window.depth, min(places, count)), set(ranking.keys())
        new = [at for at, key in enumerate(found.keys()) if key not in placed]
        ranking = ranking.followed_by(found.take(new[: len(found) - len(ranking)]))
    return ranking


def ranked_by_leg(candidates: Candidates, leg: int, count: int) -> Sequence[ScoredPassage]:
    """Returns the first `count` candidates of a search with one leg."""
    by_leg = candidates.scores[:count].T.tolist()
    passages = Passages.of(candidates.passages(list(range(len(by_leg[leg])))))
    return Ranking(passages, [by_leg[leg], *by_leg]).best(count)


def ranked_by_fusion(
    candidates: Candidates,
    priorities: Int64s,
    windows: Windows,
    by_rank: bool,
    cosine_weight: float,
    count: int,
) -> Sequence[ScoredPassage]:
    """Returns the best `count` candidates of a hybrid search. `fuse` describes the other arguments."""
    scores, ranks, first_depth = candidates.scores, candidates.ranks, windows[0].depth
    room = len(scores)
    fused, order, columns = np.empty(room), np.empty(room, np.int64), np.empty((3, room))

    if candidates.matches_quotes:  # a phrase that the user quoted outranks any other priority
        priorities = _QUOTE_PRIORITY * (scores[:, LEXICAL] > 0) + (priorities if len(priorities) else 0)

    def best(depth: int, places: int) -> Ranking:
        kept = fuse(
            scores,
            ranks,
            priorities,
            by_rank,
            cosine_weight,
            first_depth,
            depth,
            places,
            fused,
            order,
            columns,
        )
        passages = Passages.of(candidates.passages(order[:kept].tolist()))
        return Ranking(passages, columns[:, :kept].tolist()).best(places)

    return in_windows(windows, count, best) if room else []


def with_lexical_leg(candidates: Candidates, analyzer: Analyzer, text: str, windows: Windows) -> Candidates:
    """Stands in for the lexical leg of a store that has none, by scoring its candidates with BM25.

    Each is scored with the statistics of its window's candidates, so that a deeper search changes no score.
    """
    passages = candidates.passages(list(range(len(candidates.scores))))
    scores, ranks, scored = candidates.scores.copy(), candidates.ranks.copy(), 0
    for _, depth in windows:
        if scored >= len(passages):
            break
        matches = bm25(postings_of_passages(passages[:depth], analyzer), *analyzer.query(text))
        scores[scored:depth, LEXICAL], scored = matches[scored:], depth
    order = sorted(
        np.flatnonzero(scores[: windows[0].depth, LEXICAL]).tolist(),
        key=lambda at: (-scores[at, LEXICAL], passages[at].record.id, passages[at].chunk_index),
    )
    ranks[order, LEXICAL] = np.arange(len(order)) + 1
    return Candidates(scores, ranks, lambda chosen: [passages[at] for at in chosen])
