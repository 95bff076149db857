"""Tells why a search did or did not return a document.

The verdict comes from running that very search. Only its cause is worked out here, by trying the search's
steps in their order.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter

import numpy as np

from ragward.kernels.arrays import Float32s
from ragward.kernels.fusion import VECTOR
from ragward.model.access import ANYONE, NOBODY, Access, Filter, decode_rules
from ragward.model.checks import show
from ragward.model.conditions import And, AnyOf, Condition, Ids, Not, Or, holds
from ragward.model.errors import StoreError
from ragward.model.explanation import Explanation, Reason, Rule
from ragward.model.identity import key_of
from ragward.model.options import Options
from ragward.model.results import Hit
from ragward.service import searching
from ragward.service.embedding import Embedders
from ragward.service.phrases import search_with_phrases
from ragward.service.query import Query, check_vector
from ragward.service.scopes import Target
from ragward.stores.protocol import KnowledgeStore, LookupRequest, ScanRequest, SearchRequest
from ragward.stores.records import Entry

_GROWTH = 8
_PLACES = 200  # how far down a document's rank is looked for
# Of equal ids in several collections, the document that got furthest is explained.
_PROGRESS: tuple[Reason, ...] = ("missing", "unreadable", "filtered", "below_similarity", "outranked")


@dataclass(frozen=True)
class Explainer:
    """Explains one search by the `tenant`. The other fields are the arguments of `searching.search`."""

    tenant: str
    store: KnowledgeStore
    targets: list[Target]
    embedders: Embedders
    options: Options
    query: Query
    ready: object

    def explain(self, name: str) -> Explanation:
        """`name` is an id, or else the source that citations show for one of the tenant's own documents."""
        hits = self._hits(self.query)
        explanation = self._of_id(name, hits)
        if explanation.reason != "missing" or not (ids := self._ids_with_source(name)):
            return explanation
        if len(ids) == 1:
            return self._of_id(ids[0], hits)
        detail = f"That is no id, but the source of {len(ids):,} documents. Name one, such as {show(ids[0])}."
        return replace(explanation, detail=detail)

    def _ids_with_source(self, source: str) -> list[str]:
        own = (scope for scope, _ in self.targets if scope.context.tenant == self.tenant)
        entries = (entry for scope in own for entry in self.store.scan(ScanRequest(scope, ())))
        return sorted({entry.record.id for entry in entries if entry.record.source == source})

    def _of_id(self, id: str, hits: list[Hit]) -> Explanation:
        for rank, hit in enumerate(hits, 1):
            if hit.document_id == id:
                return _of_hit(hit, rank, "returned", None, f"It is hit {rank:,}.")
        return max(
            (self._absence(target, id) for target in self.targets),
            key=lambda each: (_PROGRESS.index(each.reason), -(each.rank or np.inf)),
        )

    def _hits(self, query: Query) -> list[Hit]:
        return searching.search(
            self.store, self.targets, self.embedders, self.options, query, self.ready
        ).hits

    def _absence(self, target: Target, id: str) -> Explanation:
        scope, filter = target
        [entry] = self.store.lookup(LookupRequest(scope, [key_of(id)]))
        barred = _access_rule(entry.access, filter) if isinstance(entry, Entry) else None
        is_guest = scope.context.tenant != self.tenant
        if not isinstance(entry, Entry) or (barred and is_guest):  # to a guest, the two look alike
            detail = "no readable document" if is_guest else "no document"
            return Explanation(id=id, reason="missing", detail=f"The collection has {detail} with this id.")

        name = scope.collection.label  # as in a hit
        stored = partial(Explanation, id=id, collection=name, version=entry.record.version)
        if barred:
            return stored(reason="unreadable", rule=barred[0], detail=barred[1])
        if unmet := _unmet_condition(entry, filter):
            return stored(reason="filtered", rule=unmet[0], detail=unmet[1])
        return self._further_down(id, name) or self._unranked(target, entry, stored)

    def _further_down(self, id: str, collection: str) -> Explanation | None:
        """Asks for more hits, which never reorders the earlier ones."""
        query = replace(self.query, top_k=self._places(), neighbours=0)
        hits = self._hits(query)
        at = _position(hits, id, collection)
        if query.distinct:
            with_copies = self._hits(replace(query, distinct=False, reranker=None))
            if (own := _position(with_copies, id, collection)) is not None:
                best = with_copies[own]
                if original := next((each for each in with_copies[:own] if _is_copy(best, each)), None):
                    detail = (
                        f"Its best chunk is a copy of one in {show(original.document_id)}, "
                        "and copies fill only the places left over."
                    )
                    if at is None:
                        return replace(_of_hit(best, None, "outranked", "distinct", detail), score=None)
                    return _of_hit(hits[at], at + 1, "outranked", "distinct", detail)
        if at is None:
            return None
        if at < self.query.top_k:
            detail = (
                f"A deeper search ranks it {at + 1:,}, so the approximate search missed it, "
                "or it has just been written."
            )
            return _of_hit(hits[at], at + 1, "outranked", "exact", detail)
        detail = f"It ranks {at + 1:,}, and top_k is {self.query.top_k:,}."
        return _of_hit(hits[at], at + 1, "outranked", "top_k", detail)

    def _places(self) -> int:
        most = self.options.max_top_k
        return most if self.query.reranker else max(most, _PLACES)  # a reranker is slow

    def _unranked(self, target: Target, entry: Entry, stored: partial[Explanation]) -> Explanation:
        """Searches the document alone, adding one of the search's conditions on chunks at a time.

        That gives its true cosine, but no BM25 score, whose statistics depend on the filter.
        """
        query, vector = self.query, self._vector()
        best_chunk = partial(self._best_chunk, entry)
        any_vector = np.eye(1, target.scope.collection.dimensions, dtype=np.float32)[0]
        request = SearchRequest(*target, 1, any_vector if vector is None else vector, True, None, None, True)
        if not best_chunk(request):
            return stored(reason="filtered", rule="content", detail="Its content has no text to search.")

        request = request._replace(phrases=query.phrases)
        if not (best := best_chunk(request)):
            detail = "None of its chunks has every phrase of must_contain."
            return stored(reason="filtered", rule="must_contain", detail=detail)
        if vector is not None:
            stored = partial(stored, chunk_index=best[0], similarity=best[1])

        request = request._replace(min_similarity=query.min_similarity)
        if not best_chunk(request):
            detail = f"Its best cosine is {best[1]:.4f}, and min_similarity is {query.min_similarity:g}."
            return stored(reason="below_similarity", rule="min_similarity", detail=detail)

        by_words = request._replace(vector=vector, by_vector=False, text=query.text)
        if query.mode == "lexical" and not best_chunk(by_words):
            detail = "A lexical search needs a word of the query, and none of its admitted chunks has one."
            return stored(reason="filtered", rule="mode", detail=detail, lexical_score=0.0)
        detail = f"It is not among the first {self._places():,} hits."
        return stored(reason="outranked", rule="top_k", detail=detail)

    def _vector(self) -> Float32s | None:
        """Returns the query's vector, if the search uses one."""
        query, collection = self.query, self.targets[0].scope.collection
        if query.mode == "lexical" and query.min_similarity is None:
            return None
        if self.ready is not None:
            return check_vector("the vector", self.ready, collection)
        return self.embedders.of(collection).embed_query(query.text, query.filter.principals)

    def _best_chunk(self, entry: Entry, request: SearchRequest) -> tuple[int, float] | None:
        """Returns the index and the cosine of the document's nearest chunk that the request can find."""
        alone = request.filter._replace(conditions=(Ids(frozenset([entry.key])),))
        try:
            return self._deepening(entry, request._replace(filter=alone))
        except StoreError:  # a store may refuse that condition; if it has failed, it fails again
            return self._deepening(entry, request._replace(depth=_PLACES))

    def _deepening(self, entry: Entry, request: SearchRequest) -> tuple[int, float] | None:
        while True:
            found = search_with_phrases(self.store, request)
            chunks = zip(found.passages(list(range(len(found.scores)))), found.scores[:, VECTOR], strict=True)
            own = [
                (each.chunk_index, float(cosine))
                for each, cosine in chunks
                if each.record.id == entry.record.id
            ]
            if own or len(found.scores) < request.depth:
                return max(own, key=itemgetter(1), default=None)
            request.scope.cancellation.check()
            request = request._replace(depth=_GROWTH * request.depth)


def _access_rule(access: Access, filter: Filter) -> tuple[Rule, str] | None:
    """Returns the first part of a document's access that shuts the caller out, and a sentence about it."""
    held, (require, deny) = filter.principals, decode_rules(access.rules)
    if access.principals == (NOBODY,):
        return "principals", "It is closed: its only principal is NOBODY."
    if held.isdisjoint(access.principals):
        return "principals", f"The caller holds none of its principals, {show(list(access.principals))}."
    if denied := sorted({*held, *filter.denied_as, ANYONE}.intersection(deny or ())):
        return "deny", f"It denies {show(denied[0])}."
    for names in require or ():
        if held.isdisjoint(names):
            return "require", f"It requires one of {show(list(names))}, and the caller holds none."
    return None


def _unmet_condition(entry: Entry, filter: Filter) -> tuple[Rule, str] | None:
    metadata = json.loads(entry.access.metadata)
    for condition in filter.conditions:
        if holds(condition, metadata, entry.key):
            continue
        if isinstance(condition, Ids):
            return "ids", "Its id is not in ids."
        facts = [
            f"{show(key)} is {show(metadata[key]) if key in metadata else 'not set'}"
            for key in dict.fromkeys(_metadata_keys(condition))
        ]
        return "where", f"It does not match where: {', '.join(facts) or 'that admits nothing'}."
    return None


def _metadata_keys(condition: Condition) -> Iterator[str]:
    if isinstance(condition, And | Or):
        for each in condition.conditions:
            yield from _metadata_keys(each)
    elif isinstance(condition, Not):
        yield from _metadata_keys(condition.condition)
    elif isinstance(condition, AnyOf):
        yield from condition.ends_by_key()
    elif not isinstance(condition, Ids):
        yield condition.key


def _position(hits: list[Hit], id: str, collection: str) -> int | None:
    places = (at for at, hit in enumerate(hits) if (hit.document_id, hit.collection) == (id, collection))
    return next(places, None)


def _is_copy(hit: Hit, other: Hit) -> bool:
    embedded = ("text", "title", "section", "table_header")
    return all(getattr(hit, name) == getattr(other, name) for name in embedded)


def _of_hit(hit: Hit, rank: int | None, reason: Reason, rule: Rule | None, detail: str) -> Explanation:
    return Explanation(
        id=hit.document_id,
        reason=reason,
        rule=rule,
        detail=detail,
        collection=hit.collection,
        version=hit.version,
        chunk_index=hit.chunk_index,
        rank=rank,
        score=hit.score,
        similarity=hit.similarity,
        lexical_score=hit.lexical_score,
    )
