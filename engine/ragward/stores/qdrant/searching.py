"""Both legs run in Qdrant, under the caller's filter. The heads then confirm what they found.

A chunk is served only if its head names its write and admits the caller. Any other is a *stray*: staged,
outdated, or behind on a change of access. The search then runs again with those writes filtered out.
"""

from typing import NamedTuple

import numpy as np
from qdrant_client import models

from ragward.kernels.fusion import LEXICAL, VECTOR
from ragward.model.errors import InvalidInputError, StoreError
from ragward.stores.protocol import SearchRequest
from ragward.stores.qdrant.layout import (
    CHUNK,
    DENSE,
    SPARSE,
    Head,
    Payload,
    admitted_by,
    among,
    equals,
    outside,
    with_ids,
)
from ragward.stores.qdrant.sparse import query_vector
from ragward.stores.qdrant.tenant_index import TenantIndex
from ragward.stores.records import NO_CANDIDATES, Candidates, Passage
from ragward.text.analyzer import Analyzer

MAX_TIES = 4096  # beyond this many equal scores at a cut, Qdrant's order decides
_SLACK = 8  # chunks fetched past the cut, to see whether it falls in a tie
_MAX_RACES = 32
_ROUNDING = 1e-6  # Qdrant compares its threshold in float32, so it gets a lower one and we decide
_FIELDS = ["document", "write", "stamp", "index", "span", "text", "structure"]


class _Leg(NamedTuple):
    ids: list[str]  # best first
    floor: float | None  # no chunk left out scores more; None if none was left out


class _Found(NamedTuple):
    legs: dict[int, _Leg]
    payloads: dict[str, Payload]
    scores: tuple[dict[str, float], dict[str, float]]  # for each leg


class Search:
    def __init__(self, index: TenantIndex, request: SearchRequest, analyzer: Analyzer) -> None:
        dimensions = request.scope.collection.dimensions
        if request.vector is not None and len(request.vector) != dimensions:
            raise InvalidInputError(f"the query has {len(request.vector)} dimensions, not {dimensions}")
        self._index, self._request = index, request
        self._readable = [equals("kind", CHUNK), *admitted_by(request.filter)]
        self._vector = None if request.vector is None else request.vector.tolist()
        self._terms = None if request.text is None else query_vector(analyzer, request.text)
        self._excluded: set[str] = set()  # writes
        self._awaited: dict[str, Head] = {}  # excluded writes that may yet commit, with the head they follow

    def run(self) -> Candidates:
        if not self._request.by_vector and self._terms is None:
            return NO_CANDIDATES
        limit, races = self._request.depth + _SLACK, 0
        while races < _MAX_RACES:
            found = self._find(limit)
            passages, strays, raced = self._confirm(found.payloads)
            legs = {
                number: self._cut(leg, found.scores[number], passages, limit)
                for number, leg in found.legs.items()
            }
            if None in legs.values():
                limit *= 4
            # Strays weigh on the IDF, so the first ones earn another try. A busy writer always has more.
            elif not raced and (races or not strays):
                return _candidates({number: ids or [] for number, ids in legs.items()}, found, passages)
            races += raced or strays
        raise StoreError("the documents that this query finds keep changing; try again", retryable=True)

    def _find(self, limit: int) -> _Found:
        """Finds each leg's best chunks that are near enough, with their scores in both legs."""
        request = self._request
        scope = [*self._readable, *([outside(among("write", self._excluded))] if self._excluded else [])]
        queries = {}
        if self._vector is not None:
            queries[VECTOR] = self._dense(scope, limit, request.exact)
        if self._terms is not None:
            queries[LEXICAL] = self._sparse(scope, scope, limit)
        points = dict(zip(queries, self._index.query(list(queries.values())), strict=True))
        if VECTOR in points and len(points[VECTOR]) < limit and not request.exact:
            [points[VECTOR]] = self._index.query([self._dense(scope, limit, True)])  # a graph may fall short

        payloads = {str(point.id): point.payload or {} for each in points.values() for point in each}
        scores = _scores(points.get(VECTOR, [])), _scores(points.get(LEXICAL, []))
        legs = {
            number: _Leg(list(scores[number]), each[-1].score if len(each) == limit else None)
            for number, each in points.items()
        }
        if len(legs) == 2:
            self._score_across(scope, legs, scores)
            if legs[VECTOR].floor is None:  # it holds every chunk that is near enough
                legs[LEXICAL] = _Leg([id for id in legs[VECTOR].ids if id in scores[LEXICAL]], None)
        cosines = scores[VECTOR]
        cosines.update({id: min(max(cosine, -1.0), 1.0) for id, cosine in cosines.items()})
        if (least := request.min_similarity) is not None:
            # A chunk with no cosine was deleted just now. It stays, so that `_confirm` sees the race.
            payloads = {id: payload for id, payload in payloads.items() if cosines.get(id, least) >= least}
        if not request.by_vector:
            legs.pop(VECTOR, None)
        return _Found(legs, payloads, scores)

    def _score_across(
        self, scope: list[models.Condition], legs: dict[int, _Leg], scores: tuple[dict[str, float], ...]
    ) -> None:
        queries = {}
        if ids := [id for id in legs[LEXICAL].ids if id not in scores[VECTOR]]:
            queries[VECTOR] = self._dense([with_ids(ids)], len(ids), True)
        if ids := [id for id in legs[VECTOR].ids if id not in scores[LEXICAL]]:
            queries[LEXICAL] = self._sparse([with_ids(ids)], scope, len(ids))
        only_scores = {"with_payload": False, "score_threshold": None}
        bare = [query.model_copy(update=only_scores) for query in queries.values()]
        for number, points in zip(queries, self._index.query(bare), strict=True):
            scores[number].update(_scores(points))

    def _dense(self, conditions: list[models.Condition], limit: int, exact: bool) -> models.QueryRequest:
        least = self._request.min_similarity
        return models.QueryRequest(
            query=self._vector,
            using=DENSE,
            filter=self._index.where(*conditions),
            params=models.SearchParams(exact=exact, hnsw_ef=self._index.settings.hnsw_ef),
            score_threshold=None if least is None else least - _ROUNDING,
            limit=limit,
            with_payload=_FIELDS,
        )

    def _sparse(
        self, conditions: list[models.Condition], corpus: list[models.Condition], limit: int
    ) -> models.QueryRequest:
        return models.QueryRequest(
            query=self._terms,
            using=SPARSE,
            filter=self._index.where(*conditions),
            params=models.SearchParams(idf=models.IdfCorpusParams(corpus=self._index.where(*corpus))),
            limit=limit,
            with_payload=_FIELDS,
        )

    def _confirm(self, payloads: dict[str, Payload]) -> tuple[dict[str, Passage], bool, bool]:
        """Returns the chunks that may be served, whether there were strays, and whether a version is missing.

        One may be missing if it was committed after the query ran, or while it was excluded.
        """
        keys = {bytes.fromhex(payload["document"]) for payload in payloads.values()}
        keys.update(head.key for head in self._awaited.values())
        heads = {head.key: head for head in self._index.heads(list(keys))}
        overtaken = [
            write for write, head in self._awaited.items() if heads[head.key].generation != head.generation
        ]
        for write in overtaken:
            self._excluded.remove(write)
            del self._awaited[write]

        admits = self._request.filter.admits
        served = {
            head.write.name: head.served
            for head in heads.values()
            if head.write and head.served and admits(head.served.access, head.key)
        }
        passages, raced = {}, bool(overtaken)
        for id, payload in payloads.items():
            if entry := served.get(payload["write"]):
                passages[id] = Passage(
                    entry.record,
                    entry.access.metadata,
                    payload["index"],
                    payload["text"],
                    *payload["span"][2:],
                )._replace(structure=payload.get("structure", ""))
                continue
            self._excluded.add(payload["write"])
            head = heads[bytes.fromhex(payload["document"])]
            if head.write and payload["stamp"] > head.generation:
                self._awaited[payload["write"]] = head
            elif head.write and head.write.name != payload["write"]:
                raced = True
        return passages, len(passages) < len(payloads), raced

    def _cut(
        self, leg: _Leg, scores: dict[str, float], passages: dict[str, Passage], limit: int
    ) -> list[str] | None:
        """Returns the leg's best in order, or None if chunks that were left out could belong among them."""
        depth = self._request.depth
        ids = [id for id in leg.ids if id in passages]
        ids.sort(key=lambda id: (-scores[id], passages[id].record.id, passages[id].chunk_index))
        if leg.floor is None:
            return ids[:depth]
        if len(ids) >= depth and (scores[ids[depth - 1]] > leg.floor or limit >= depth + MAX_TIES):
            return ids[:depth]
        return None


def _scores(points: list[models.ScoredPoint]) -> dict[str, float]:
    return {str(point.id): point.score for point in points}


def _candidates(legs: dict[int, list[str]], found: _Found, passages: dict[str, Passage]) -> Candidates:
    ids = list(dict.fromkeys(id for leg in legs.values() for id in leg))
    row_of = {id: row for row, id in enumerate(ids)}
    scores = np.array([[each.get(id, 0.0) for each in found.scores] for id in ids]).reshape(-1, 2)
    ranks = np.zeros(scores.shape, np.int64)
    for number, leg in legs.items():
        ranks[[row_of[id] for id in leg], number] = np.arange(len(leg)) + 1
    return Candidates(scores, ranks, lambda chosen: [passages[ids[row]] for row in chosen])
