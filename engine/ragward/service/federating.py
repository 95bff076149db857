"""Searches several collections as if they were one.

Cosines of one model compare as they are. BM25 scores don't, because each collection has its own statistics.
So the readable rows of all are counted together, and every candidate is scored again with those counts.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from ragward.kernels.arrays import Float64s, Int64s, Scores, Table
from ragward.kernels.bm25 import BM25_UNIT
from ragward.kernels.fusion import LEXICAL, VECTOR
from ragward.model.checks import show
from ragward.model.errors import InvalidInputError
from ragward.service.phrases import search_with_phrases
from ragward.service.ranking import Window, plan_windows, window_of
from ragward.service.refining import ScoredPassage
from ragward.service.scopes import Target
from ragward.stores.protocol import CountsTerms, KnowledgeStore, SearchRequest, TermsRequest
from ragward.stores.records import NO_CANDIDATES, Candidates, Passage, postings_of_passages
from ragward.text.analyzer import Analyzer
from ragward.text.scoring import TermCounts, bm25, count_terms

# A collection picks its candidates by its own statistics, so it is asked for twice the first places.
_STAGES = (Window(20, 40), Window(50, 100), *plan_windows(50, False)[2:])

_Key = tuple[str, int]  # a passage's document id and chunk index

_analyzer = cache(Analyzer)


class _Found(NamedTuple):
    """The candidates of one target."""

    candidates: Candidates
    passages: list[Passage]
    analyzer: Analyzer


class Federation:
    """Stands in for the store during one search of several collections. It ignores a request's own scope.

    The ranks of a leg don't depend on the depth that was asked for. A passage's document id is followed by a
    NUL and its collection, until `separated` takes that off. So the later steps tell equal ids apart, and
    break ties by id and then by collection.
    """

    def __init__(self, store: KnowledgeStore, targets: list[Target]) -> None:
        first = targets[0].scope.collection
        for other in (target.scope.collection for target in targets):
            if (other.embedder, other.dimensions) != (first.embedder, first.dimensions):
                raise InvalidInputError(
                    f"collections {show(first.label)} and {show(other.label)} were built with different "
                    "embedders, so their scores don't compare; search them apart, or reindex one"
                )
        self._store, self._targets = store, {target.scope.collection.name: target for target in targets}
        self._counts: dict[str, TermCounts] = {}  # by query text, so that going deeper changes no score
        self._unlowered: dict[str | None, dict[_Key, float]] = {}  # by query text
        self.lexical = store.lexical
        # Either way, a BM25 score is unfit for judging relevance.
        self.shares_statistics = getattr(store, "shares_statistics", False) or not isinstance(
            store, CountsTerms
        )

    def search(self, request: SearchRequest) -> Candidates:
        text = request.text
        deep = request if text is None else request._replace(depth=window_of(_STAGES, request.depth).depth)
        found = [each for target in self._targets.values() if (each := self._search(target, deep)).passages]
        if not found:
            return NO_CANDIDATES
        passages = [passage for each in found for passage in each.passages]
        scores = np.concatenate([each.candidates.scores for each in found])
        own_ranks = np.concatenate([each.candidates.ranks for each in found])
        if text is not None:
            scores[:, LEXICAL] = self._rescored(found, text)

        ranks = _merged_ranks(passages, scores, own_ranks, request.depth)
        rows = sorted(np.flatnonzero(ranks.any(axis=1)).tolist(), key=lambda at: ranks[at].max())
        scores, passages = scores[rows], [passages[at] for at in rows]
        if not request.by_vector:
            self._unlowered[text] = _lower_latecomers(passages, scores[:, LEXICAL])
        matches_quotes = any(each.candidates.matches_quotes for each in found)
        return Candidates(scores, ranks[rows], lambda chosen: [passages[at] for at in chosen], matches_quotes)

    def separated(
        self, ranking: Sequence[ScoredPassage], text: str
    ) -> Iterator[tuple[Target, list[ScoredPassage]]]:
        """Yields each target that has passages in the ranking, and those with their own document ids."""
        by_collection = defaultdict[str, list[ScoredPassage]](list)
        for scored in ranking:
            id, _, collection = scored.passage.record.id.partition("\0")
            lexical_score = self._unlowered.get(text, {}).get(_key(scored.passage), scored.lexical_score)
            passage = _with_id(scored.passage, id)
            by_collection[collection].append(replace(scored, passage=passage, lexical_score=lexical_score))
        return ((self._targets[name], passages) for name, passages in by_collection.items())

    def _search(self, target: Target, request: SearchRequest) -> _Found:
        request, collection = request._replace(**target._asdict()), target.scope.collection
        request.scope.cancellation.check()
        store = self._store
        candidates = search_with_phrases(store, request) if request.phrases else store.search(request)
        passages = candidates.passages(list(range(len(candidates.scores))))
        named = [_with_id(each, f"{each.record.id}\0{collection.name}") for each in passages]
        return _Found(candidates, named, _analyzer(collection.language))

    def _rescored(self, found: list[_Found], text: str) -> Float64s:
        """Returns each candidate's BM25 score under the statistics of all targets."""
        if text not in self._counts:
            self._counts[text] = self._count(found, text)
        scores = np.concatenate(
            [
                bm25(
                    postings_of_passages(each.passages, each.analyzer),
                    *each.analyzer.query(text),
                    self._counts[text],
                )
                for each in found
            ]
        )
        # The store decides what matches at all, since it may heed quotes or stem in its own way.
        matches = np.concatenate([each.candidates.scores[:, LEXICAL] > 0 for each in found])
        return np.where(matches, np.maximum(scores, 1 / BM25_UNIT), 0)

    def _count(self, found: list[_Found], text: str) -> TermCounts:
        """Counts the query's terms in all readable rows; or, if the store can't, in the first candidates."""
        languages = {target.scope.collection.language for target in self._targets.values()}
        terms = np.unique(np.concatenate([_analyzer(each).query(text)[0] for each in languages]))
        if isinstance(self._store, CountsTerms):
            counts = [self._store.count_terms(TermsRequest(*each, terms)) for each in self._targets.values()]
        else:
            counts = [_count_in_first_window(each, terms) for each in found]
        return TermCounts(
            sum(each.rows for each in counts),
            sum(each.tokens for each in counts),
            {term: sum(each.doc_freqs.get(term, 0) for each in counts) for term in terms.tolist()},
        )


def _lower_latecomers(passages: list[Passage], scores: Float64s) -> dict[_Key, float]:
    """Keeps a leg's scores falling where a later window found a better match. Returns the replaced scores."""
    replaced = {}
    for at in range(1, len(passages)):
        key = _key(passages[at])
        if (-scores[at], key) < (-scores[at - 1], _key(passages[at - 1])):
            replaced[key], scores[at] = float(scores[at]), np.nextafter(scores[at - 1], 0)
    return replaced


def _merged_ranks(passages: list[Passage], scores: Scores, own_ranks: Table, depth: int) -> Table:
    """Ranks each leg's best `depth`. A window fills its places from the targets' best within its depth."""
    ranks = np.zeros_like(own_ranks)
    by_id = np.array(sorted(range(len(passages)), key=lambda at: _key(passages[at])))
    for leg in (VECTOR, LEXICAL):
        order = by_id[np.argsort(-scores[by_id, leg], kind="stable")]
        order, filled = order[own_ranks[order, leg] > 0], 0
        for window in _STAGES:
            unplaced = order[(own_ranks[order, leg] <= window.depth) & (ranks[order, leg] == 0)]
            placed = unplaced[: min(window.places, depth) - filled]
            ranks[placed, leg] = filled + 1 + np.arange(len(placed))
            filled += len(placed)
            if window.places >= depth:
                break
    return ranks


def _count_in_first_window(found: _Found, terms: Int64s) -> TermCounts:
    ranks = found.candidates.ranks
    first = np.flatnonzero(((ranks > 0) & (ranks <= _STAGES[0].depth)).any(axis=1))
    return count_terms(postings_of_passages([found.passages[at] for at in first], found.analyzer), terms)


def _key(passage: Passage) -> _Key:
    return passage.record.id, passage.chunk_index


def _with_id(passage: Passage, id: str) -> Passage:
    return passage._replace(record=passage.record._replace(id=id))
